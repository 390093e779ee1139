//! The words of provisioners, workflows and hooks.

use super::{inputs::assert_inputs, *};
use crate::command::Commands;

const FILES: [&str; 7] = [
    "a/go.sh",
    "a/my file.txt",
    "a/README.md",
    "b/main.tf",
    "scripts/x.sh",
    "scripts/y.py",
    "x.tfvars",
];

fn repo(files: &[(&str, &str)]) -> Repo {
    let repo = Repo::new(&FILES.map(|file| (file, "")));
    repo.write(&[("a/main.tf", RESOURCE)]);
    repo.write(files);
    repo
}

fn running(command: &str) -> String {
    with_steps("", &[&format!("run: {}", serde_json::json!(command))])
}

#[test]
fn a_workflows_words_are_inputs() {
    for (command, inputs) in [
        ("./go.sh", &["a/go.sh"][..]),
        ("sh go.sh # README.md", &["a/go.sh"]),
        ("\"$DIR\"/../scripts/x.sh&&true", &["scripts/x.sh"]),
        (
            "terraform plan -var-file=../x.tfvars -out $PLANFILE",
            &["x.tfvars"],
        ),
        ("cat 'my file.txt'", &["a/my file.txt"]),
        (
            "bash -c 'echo $(python3 ../scripts/y.py)'",
            &["scripts/y.py"],
        ),
        (
            "$(git rev-parse --show-toplevel)/scripts/x.sh",
            &["scripts/x.sh"],
        ),
        ("${DIR%$REPO_REL_DIR}scripts/x.sh", &["scripts/x.sh"]),
        ("cd .. && scripts/x.sh", &["scripts/x.sh"]),
        ("make -C ../scripts", &["scripts/x.sh", "scripts/y.py"]),
        ("../scripts/$STAGE.sh", &["scripts/x.sh"]),
        ("cat ../scr*/*.py", &["scripts/y.py"]),
        ("./deleted.sh", &["a/deleted.sh"]),
        (
            "cd ..; ls . .. ./ ../ * ../* $DIR $DIR/.. ../a ../$X \"$PWD\" / ../../..",
            &[],
        ),
    ] {
        let repo = repo(&[("atlantis.yaml", &running(command))]);
        assert_inputs(&repo, "a", inputs, &FILES);
    }
}

#[test]
fn a_script_and_those_that_it_calls_are_in_the_fingerprint() {
    let steps = ["env: {name: BIN, value: ../scripts/x.sh}", "multienv: $BIN"];
    let repo = repo(&[
        ("atlantis.yaml", &with_steps("", &steps)),
        (
            "scripts/x.sh",
            "# it's b/main.tf\r\n. \"$(dirname \"$0\")/lib\"\r\n",
        ),
        ("scripts/lib", "#!/bin/sh\n./go.sh\n../scripts/x.sh\n"),
    ]);
    let before = repo.facts("a").fingerprint;
    repo.write(&[("scripts/y.py", "new"), ("b/main.tf", RESOURCE)]);
    assert_eq!(repo.facts("a").fingerprint, before);
    repo.write(&[("a/go.sh", "new")]);
    assert_ne!(repo.facts("a").fingerprint, before);
}

#[test]
fn when_modified_still_decides_what_is_planned() {
    let yaml = with_steps(
        "autoplan: {when_modified: ['*.tf']}",
        &["run: ../scripts/x.sh"],
    );
    let repo = repo(&[("atlantis.yaml", &yaml)]);
    assert_inputs(&repo, "a", &["scripts/x.sh"], &[]);
    assert_eq!(repo.reached(&["scripts/x.sh"]), NONE);
    repo.write(&[("atlantis.yaml", &running("../scripts/x.sh"))]);
    assert_eq!(repo.reached(&["scripts/x.sh"]), ["a"]);
}

#[test]
fn what_provisioners_programs_and_hooks_name_is_an_input() {
    let provisioner = |kind: &str, body: &str| {
        format!("resource \"terraform_data\" \"x\" {{\nprovisioner \"{kind}\" {{\n{body}\n}}\n}}\n")
    };
    let hook = "terraform {\nbefore_hook \"h\" {\nexecute = [\"sh\", \"${get_repo_root()}/scripts/x.sh\"]\n}\n}\n";
    for (file, text, inputs) in [
        ("a/x.tf", provisioner("local-exec", "command = \"echo ${self.id} && ./go.sh\""), &["a/go.sh"][..]),
        ("a/x.tf", provisioner("local-exec", "command = local.value") + &local("\"x ${y_z.a.id} ../x.tfvars\""), &["x.tfvars"]),
        ("a/x.tf", provisioner("local-exec", "command = \"sh scripts/x.sh .\"\nworking_dir = \"${path.module}/..\""), &["scripts/x.sh"]),
        ("a/x.tf", provisioner("file", "source = \"../scripts/\"\ndestination = \"go.sh\""), &["scripts/x.sh", "scripts/y.py"]),
        ("a/x.tf", provisioner("remote-exec", "scripts = [\"go.sh\"]\ninline = [\"cat README.md\"]"), &["a/go.sh"]),
        ("a/x.tf", "data \"external\" \"x\" {\nprogram = [\"python3\", \"../scripts/y.py\"]\nquery = { f = \"my file.txt\" }\n}\n".into(), &["scripts/y.py", "a/my file.txt"]),
        ("a/terragrunt.hcl", hook.into(), &["scripts/x.sh"]),
        ("a/terragrunt.hcl", local("run_cmd(\"--terragrunt-quiet\", \"./go.sh\", \"..\")"), &["a/go.sh"]),
    ] {
        assert_inputs(&repo(&[(file, &text)]), "a", inputs, &FILES);
    }
}

#[test]
fn plain_words_are_split_as_the_shell_splits_them() {
    let mut rng = fastrand::Rng::with_seed(7);
    let pieces = [
        "a", "../é", " ", "'b c'", "\"d'e\"", "\\ ", "x=y", "\"\\\"\"", "-",
    ];
    for _ in 0..40 {
        let line: String = (0..rng.usize(1..10))
            .map(|_| rng.choice(pieces).unwrap())
            .collect();
        let line = format!("printf '%s|' z{line}");
        let printed = Command::new("sh")
            .args(["-c", &line])
            .output()
            .unwrap()
            .stdout;
        let ours = Commands::parse(&line).0[0][2..].join("|") + "|";
        assert_eq!(ours, String::from_utf8(printed).unwrap(), "{line}");
    }
}

#[test]
fn any_text_is_split_into_no_more_than_a_few_times_its_size() {
    let mut rng = fastrand::Rng::with_seed(8);
    let pieces = [
        "$(", ")", "`", "\"", "'", "\\", "#", "\n", " ", "é", "$", "${", ";", "./x",
    ];
    for _ in 0..3_000 {
        let line: String = (0..rng.usize(..60))
            .map(|_| rng.choice(pieces).unwrap())
            .collect();
        assert!(
            Commands::parse(&line).0.concat().concat().len() <= 5 * line.len(),
            "{line}"
        );
    }
}

#[test]
fn hooks_name_what_their_scripts_name() {
    let repo = Repo::new(&[
        ("pack.sh", "tar cf a/x.tar src\n"),
        ("src/x", ""),
        ("img/y", ""),
        ("docs/z", ""),
    ]);
    let commands = owned(&["sh pack.sh", "cat $DIR/img/* > a/all"]);
    let named = crate::named_by_hooks(
        Tree::from_dir(repo.path()).unwrap(),
        &ParseCache::default(),
        &commands,
    );
    let is_named = |file| crate::first_touched(&named, &owned(&[file])).is_some();
    assert_eq!(
        ["src/x", "img/y", "docs/z"].map(is_named),
        [true, true, false]
    );
}
