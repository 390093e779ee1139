//! `landfall exec` on a developer's machine.

use std::{fs, process::Command};

use crate::harness::BINARY;

#[test]
fn each_directory_gets_its_own_release_and_terraforms_exit_status() {
    let repo = tempfile::tempdir().unwrap();
    for (name, text) in [
        (
            "atlantis.yaml",
            "version: 3\nprojects:\n- dir: pinned\n  terraform_version: 1.9.8\n",
        ),
        ("pinned/main.tf", "output \"x\" {\n  value = 1\n}\n"),
        (
            "ranged/main.tf",
            "terraform {\n  required_version = \"~> 1.5.0\"\n}\n",
        ),
        (
            "unmet/main.tf",
            "terraform {\n  required_version = \"< 0.1\"\n}\n",
        ),
    ] {
        let path = repo.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    assert!(
        Command::new("git")
            .args(["init", "--quiet"])
            .arg(repo.path())
            .status()
            .unwrap()
            .success()
    );
    let exec = |dir: &str, args: &[&str]| {
        let mut command = Command::new(BINARY);
        command
            .args(["exec", "--tf-download=false", "--data-dir=data", "--"])
            .args(args);
        let output = command
            .current_dir(repo.path().join(dir))
            .env("CHECKPOINT_DISABLE", "1")
            .output()
            .unwrap();
        (
            output.status.code(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };

    for (dir, args, status, phrase) in [
        ("ranged", ["version"].as_slice(), 0, "Terraform v1.5.7"),
        (".", &["-chdir=pinned", "version"], 0, "Terraform v1.9.8"),
        (
            "pinned",
            &["plan", "-detailed-exitcode"],
            2,
            "set by `terraform_version`",
        ),
        ("unmet", &["plan"], 1, "unmet/main.tf:2: < 0.1"),
    ] {
        let (code, text) = exec(dir, args);
        assert!(
            code == Some(status) && text.contains(phrase),
            "{dir} {args:?}: {code:?}\n{text}"
        );
    }
}
