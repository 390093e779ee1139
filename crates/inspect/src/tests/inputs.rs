use landfall_core::inputs::Inputs;

use super::*;
use crate::first_touched;

#[track_caller]
pub fn assert_inputs(repo: &Repo, dir: &str, inputs: &[&str], others: &[&str]) {
    let stored: Inputs =
        serde_json::from_str(&serde_json::to_string(&repo.facts(dir).inputs).unwrap()).unwrap();
    for file in inputs.iter().chain(others) {
        assert_eq!(
            first_touched(&stored, &owned(&[file])).is_some(),
            inputs.contains(file),
            "{file} in {stored:?}"
        );
    }
}

#[test]
fn inputs_cover_files_that_do_not_exist_yet() {
    let repo = Repo::new(&[
        ("live/a/main.tf", &module("m", "../../m")),
        ("m/main.tf", ""),
        ("live/.tfswitchrc", "1.5.7"),
    ]);
    let inputs = [
        "live/a/new.tf",
        "live/a/x.auto.tfvars",
        "live/a/env/default.tfvars",
        "m/new.tf.json",
        "live/a/.terraform-version",
        "live/.tfswitchrc",
    ];
    let others = [
        "live/a/README.md",
        "m/README.md",
        "m/x.tfvars",
        "live/a/env/other.tfvars",
        "live/ab/main.tf",
        ".terraform-version",
    ];
    assert_inputs(&repo, "live/a", &inputs, &others);
}

#[test]
fn what_functions_read_is_an_input() {
    for (expr, input, other) in [
        (r#"file("${path.module}/a.json")"#, "m/a.json", "m/b.json"),
        (
            r#"templatefile("t/a.tpl", {})"#,
            "root/t/a.tpl",
            "m/t/a.tpl",
        ),
        (
            r#"filebase64sha256("${path.root}/../data/a")"#,
            "data/a",
            "data/b",
        ),
        (r#"file(abspath("${path.cwd}/a"))"#, "root/a", "m/a"),
        (
            r#"file("${path.module}/policies/${var.name}.json")"#,
            "m/policies/deep/x",
            "m/x.json",
        ),
        (
            r#"file(format("%s/p/%s", path.module, var.name))"#,
            "m/p/x",
            "m/x",
        ),
        (
            r#"file(join("/", [local.dir, "a"]))"#,
            "m/files/a",
            "m/files/b",
        ),
        (r#"file(var.on ? "x/a" : "y/b")"#, "root/y/b", "root/y/a"),
        (r#"file(var.path)"#, "root/default.txt", "root/README.md"),
        (r#"file("${dirname(path.module)}/top")"#, "top", "m/top"),
        (
            r#"fileset(path.module, "sql/**/*.sql")"#,
            "m/sql/a/b.sql",
            "m/sql/a.md",
        ),
        (
            r#"fileset(path.module, "sql/*.{a,b}")"#,
            "m/sql/x.a",
            "m/x.a",
        ),
        (
            "<<EOT\n%{ if var.on }${file(\"in/heredoc\")}%{ endif }\nEOT",
            "root/in/heredoc",
            "root/in/x",
        ),
    ] {
        let rest = "locals {\n  dir = \"${path.module}/files\"\n}\nvariable \"path\" {\n  default = \"default.txt\"\n}\n";
        let repo = Repo::new(&[
            ("root/main.tf", &module("m", "../m")),
            ("m/main.tf", &(local(expr) + rest)),
        ]);
        assert_inputs(&repo, "root", &[input], &[other]);
        assert_eq!(repo.reached(&[input]), ["root"], "{expr}");
    }
}

#[test]
fn paths_given_to_providers_and_scripts_are_inputs() {
    let main = r#"
        data "archive_file" "code" {
          source_dir  = "${path.module}/src"
          output_path = "${path.module}/code.zip"
        }
        resource "terraform_data" "run" {
          provisioner "local-exec" {
            command     = "sh ${path.module}/run.sh --now"
            working_dir = "${path.module}/.."
          }
        }
        module "m" {
          source = "org/name/aws"
          policy = "policy.json"
        }"#;
    assert_inputs(
        &Repo::new(&[("a/main.tf", main)]),
        "a",
        &["a/src/x.py", "a/run.sh", "a/policy.json"],
        &["a/code.zip", "README.md"],
    );
}

#[test]
fn links_and_their_targets_are_inputs() {
    let repo = Repo::new(&[
        (
            "a/main.tf",
            &(module("m", "./linked") + &local(r#"file("data/${var.x}")"#)),
        ),
        ("a/linked", "-> ../lib/m"),
        ("a/x.auto.tfvars", "-> ../hop"),
        ("a/data/far", "-> ../../far.txt"),
        ("a/loop.tf", "-> loop.tf"),
        ("hop", "-> shared.tfvars"),
        ("shared.tfvars", ""),
        ("lib/m/main.tf", &module("n", "../n")),
        ("lib/n/main.tf", ""),
    ]);
    assert_inputs(
        &repo,
        "a",
        &[
            "a/linked",
            "lib/n/main.tf",
            "hop",
            "shared.tfvars",
            "far.txt",
        ],
        &["a/n/main.tf"],
    );
}

#[test]
fn the_workflow_and_when_modified_add_inputs() {
    let yaml = "version: 3\nprojects:\n- {dir: a, workspace: prod, workflow: w, autoplan: {when_modified: ['../docs/*.yaml']}}\n\
                workflows:\n  w:\n    plan:\n      steps:\n      - init: {extra_args: [-backend-config=../b.hcl]}\n      \
                - plan: {extra_args: [-var-file, '../vars/${WORKSPACE}.tfvars']}\n";
    let repo = Repo::new(&[("atlantis.yaml", yaml), ("a/main.tf", &backend("a"))]);
    assert_inputs(
        &repo,
        "a",
        &["docs/x.yaml", "b.hcl", "vars/prod.tfvars", "a/main.tf"],
        &["docs/x.md", "vars/dev.tfvars"],
    );
    assert_eq!(repo.facts("a").state_address, None);
}

#[test]
fn the_fingerprint_ignores_comments_and_layout_only() {
    let main = module("m", "../m") + &local(r#"{ a = [1, "${var.x}"], b = file("data") }"#);
    let fingerprint = |changes: &[(&str, &str)]| {
        let repo = Repo::new(&[
            ("a/main.tf", &main),
            ("a/data", "one"),
            ("a/x.tfvars", "x = 1"),
            ("m/main.tf", RESOURCE),
        ]);
        repo.write(changes);
        repo.facts("a").fingerprint
    };
    let reformatted = format!(
        "\u{feff}# why\n{}",
        module("m", "../m") + &local("{\n\"a\" = [1, (var.x),] // so\nb = file( \"data\" )\n}")
    );
    let original = fingerprint(&[]);
    for same in [
        ("a/main.tf", &*reformatted.replace('\n', "\r\n")),
        ("a/README.md", "x"),
        ("a/x.tfvars", "x=1 # one\n"),
    ] {
        assert_eq!(fingerprint(&[same]), original, "{same:?}");
    }
    for different in [
        ("a/main.tf", &*main.replace("var.x", "var.y")),
        ("a/data", "two"),
        ("a/x.tfvars", "x = 2"),
        ("m/more.tf", RESOURCE),
        ("a/b.tf", &backend("b")),
    ] {
        assert_ne!(fingerprint(&[different]), original, "{different:?}");
    }
}

#[test]
fn a_state_address_is_given_only_when_it_is_certain() {
    let block = |text: &str| format!("terraform {{\n  backend {text}\n}}\n");
    let repo = Repo::new(&[
        ("a/main.tf", &backend("k")),
        ("b/main.tf", &backend("other")),
        ("b/override.tf", &backend("k")),
        ("c/main.tf", &backend("c")),
        ("partial/main.tf", &block(r#""s3" { key = "k" }"#)),
        (
            "inside/main.tf",
            &block(r#""local" { path = "x.tfstate" }"#),
        ),
        (
            "outside/main.tf",
            &block(r#""local" { path = "/srv//x.tfstate" }"#),
        ),
        ("none/main.tf", RESOURCE),
    ]);
    let address = |dir| repo.facts(dir).state_address;
    assert!(address("a").is_some() && address("a") == address("b") && address("a") != address("c"));
    assert_eq!(
        [address("partial"), address("inside"), address("none")],
        [None, None, None]
    );
    assert_eq!(address("outside").unwrap(), "local:/srv/x.tfstate");
    assert!(repo.facts("partial").has_backend && !repo.facts("none").has_backend);
    let index = repo.index();
    let staging = catalog(&index).unlisted("a".parse().unwrap(), "staging".parse().unwrap());
    assert_ne!(index.facts(&staging).state_address, address("a"));
    assert_eq!(index.state_address(&project(&index, "a")), address("a"));
    assert_eq!(index.state_address(&project(&index, "partial")), None);
}
