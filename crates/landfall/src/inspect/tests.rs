use std::process::Command;

use clap::Parser;
use serde_json::json;
use tempfile::TempDir;

use super::*;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    args: InspectArgs,
}

struct Repo(TempDir);

impl Repo {
    fn committed(files: &[(&str, &str)]) -> Self {
        let repo = Self(TempDir::new().unwrap());
        repo.write(files);
        for args in [
            &["init", "-qb", "main"][..],
            &["add", "-A"],
            &["commit", "-qm", "first"],
        ] {
            let mut git = Command::new("git");
            git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
                .args(args);
            assert!(git.current_dir(repo.0.path()).status().unwrap().success());
        }
        repo
    }

    fn write(&self, files: &[(&str, &str)]) {
        for (name, text) in files {
            let file = self.0.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
    }

    fn inspect(&self, dir: &str, flags: &[&str]) -> Report {
        let dir = self.0.path().join(dir);
        let data = TempDir::new().unwrap();
        let line = [
            "inspect",
            dir.to_str().unwrap(),
            "--tf-download=false",
            "--data-dir",
            data.path().to_str().unwrap(),
        ];
        inspect(&Line::parse_from(line.iter().chain(flags)).args).unwrap()
    }
}

const CALLER: &str = "module \"m\" {\n  source = \"../lib\"\n}\n";

fn requires(constraint: &str) -> String {
    format!("terraform {{\n  required_version = \"{constraint}\"\n}}\n")
}

#[test]
fn json_gives_paths_from_the_top_of_the_repository() {
    let yaml = "version: 3\nprojects:\n- {dir: app, name: app, depends_on: [net]}\n- {dir: net, name: net}\n";
    let repo = Repo::committed(&[
        ("atlantis.yaml", yaml),
        ("app/main.tf", CALLER),
        ("net/main.tf", ""),
        ("lib/main.tf", &requires("~> 1.5.0")),
    ]);
    let project = json!({
        "dir": "app", "workspace": "default", "name": "app", "distribution": "terraform", "version": "1.5.7",
        "constraints": [{"constraint": "~> 1.5.0", "file": "lib/main.tf", "line": 2}],
        "modules": ["lib"], "depends_on": ["net"], "reasons": [], "unknown_inputs": [],
    });
    assert_eq!(
        json!(repo.inspect("app", &[])),
        json!({"projects": [project], "findings": []})
    );
}

#[test]
fn base_shows_what_uncommitted_work_reaches() {
    let old = "resource \"terraform_data\" \"x\" {}\n";
    let repo = Repo::committed(&[
        (".gitignore", "tmp/"),
        ("app/main.tf", CALLER),
        ("net/main.tf", ""),
        ("old/main.tf", old),
        ("lib/main.tf", ""),
    ]);
    repo.write(&[("lib/new.tf", &requires("1.9.8")), ("tmp/main.tf", CALLER)]);
    fs::remove_dir_all(repo.0.path().join("old")).unwrap();
    let expected = "DIR  WORKSPACE  VERSION          MODULES  REASON\n\
                    app  default    terraform 1.9.8  1        lib/new.tf → app\n\n\
                    old is deleted, and leaves behind terraform_data.x.\n";
    let report = repo.inspect(".", &["--base", "main"]);
    assert_eq!(
        (&*report.table(), &json!(report)["deleted"][0]["resources"]),
        (expected, &json!(["terraform_data.x"]))
    );
}

#[test]
fn only_a_contradiction_makes_a_missing_version_a_finding() {
    let repo = Repo::committed(&[
        ("app/main.tf", &(requires(">= 99") + CALLER)),
        ("lib/main.tf", ""),
    ]);
    let report = repo.inspect(".", &[]);
    assert_eq!(
        (&report.projects[0].version, report.findings.len()),
        (&None, 0)
    );
    repo.write(&[("lib/main.tf", &requires("< 2"))]);
    assert!(
        repo.inspect(".", &[])
            .table()
            .contains("`>= 99` at app/main.tf:2 and `< 2` at lib/main.tf:2")
    );
}

#[test]
fn fix_leaves_nothing_to_report() {
    let source =
        "terraform {\n  required_providers {\n    acme = { source = \"example/acme\" }\n  }\n}\n";
    let repo = Repo::committed(&[
        ("app/main.tf", &[source, CALLER].concat()),
        ("lib/main.tf", "resource \"acme_thing\" \"x\" {}\n"),
    ]);
    assert_eq!(
        repo.inspect(".", &[]).findings[0].code,
        "missing-provider-source"
    );
    assert_eq!(repo.inspect(".", &["--fix"]).findings, []);
    assert!(
        fs::read_to_string(repo.0.path().join("lib/versions.tf"))
            .unwrap()
            .contains("example/acme")
    );
}

#[test]
fn it_says_why_inputs_are_not_complete() {
    let repo = Repo::committed(&[("app/main.tf", "\ndata \"external\" \"x\" {}\n")]);
    let report = repo.inspect(".", &[]);
    let reason = "`external.x` runs a program";
    assert_eq!(
        json!(report)["projects"][0]["unknown_inputs"],
        json!([{"file": "app/main.tf", "line": 2, "reason": reason}])
    );
    let text = report.table();
    assert!(
        text.ends_with(&format!(
            "The inputs of app are not complete:\n  app/main.tf:2: {reason}\n"
        )),
        "{text}"
    );
}

#[test]
fn findings_cover_listed_dirs_and_downloaded_modules() {
    let manifest =
        r#"{"Modules": [{"Key": "m", "Source": "a/b/c", "Dir": ".terraform/modules/m"}]}"#;
    let repo = Repo::committed(&[
        (".gitignore", ".terraform/"),
        (
            "atlantis.yaml",
            "version: 3\nprojects:\n- dir: app\n- dir: gone\n",
        ),
        ("app/main.tf", &CALLER.replace("../lib", "a/b/c")),
        ("app/.terraform/modules/modules.json", manifest),
        (
            "app/.terraform/modules/m/main.tf",
            "resource \"acme_thing\" \"x\" {}\n",
        ),
    ]);
    let codes: Vec<_> = repo
        .inspect(".", &[])
        .findings
        .into_iter()
        .map(|it| it.code)
        .collect();
    assert_eq!(codes, ["missing-provider-source", "missing-dir"]);
}
