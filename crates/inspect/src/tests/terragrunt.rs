use std::collections::BTreeMap;

use super::{versions::required, *};

const ROOT: &str = r#"
terragrunt_version_constraint = ">= 0.50"
terraform_version_constraint  = ">= 1.3"
locals {
  env = read_terragrunt_config(find_in_parent_folders("env.hcl"))
}
remote_state {
  backend = "s3"
  config  = { bucket = "states-${local.env.locals.name}", key = "${path_relative_to_include()}/state" }
}
terraform {
  extra_arguments "vars" {
    commands           = ["plan"]
    optional_var_files = ["${get_parent_terragrunt_dir()}/common.tfvars"]
  }
}
"#;

fn unit(source: &str, rest: &str) -> String {
    let include =
        "include \"root\" {\n  path   = find_in_parent_folders(\"root.hcl\")\n  expose = true\n}\n";
    format!("{include}terraform {{\n  source = \"{source}\"\n}}\n{rest}")
}

fn live() -> Repo {
    let mocked = "dependency \"vpc\" {\n  config_path  = \"../../${include.root.locals.env.locals.name}/vpc\"\n  mock_outputs = { id = 1 }\n}\n";
    let ordered = "locals {\n  data = yamldecode(file(\"data.yaml\"))\n}\ndependencies {\n  paths = [for name in local.data.after : \"../${name}\"]\n}\n\
                   dependency \"off\" {\n  config_path = \"../vpc\"\n  enabled = false\n}\n";
    Repo::new(&[
        ("live/root.hcl", ROOT),
        (
            "live/prod/env.hcl",
            "locals {\n  name = basename(get_terragrunt_dir())\n}\n",
        ),
        ("live/dev/env.hcl", "locals {\n  name = \"dev\"\n}\n"),
        (
            "live/prod/vpc/terragrunt.hcl",
            &unit("../../../catalog//vpc", ""),
        ),
        (
            "live/prod/db/terragrunt.hcl",
            &unit("${get_parent_terragrunt_dir()}/../catalog/db", mocked),
        ),
        (
            "live/prod/app/terragrunt.hcl",
            &unit("git::https://example.com/app.git?ref=v1", ordered),
        ),
        ("live/prod/app/data.yaml", "after: [db]\n"),
        (
            "live/dev/vpc/terragrunt.hcl",
            &unit("../../../catalog//vpc", ""),
        ),
        (
            "catalog/vpc/main.tf",
            &(requires("< 1.6") + "terraform {\n  backend \"s3\" {}\n}\n"),
        ),
        ("catalog/db/main.tf", &module("inner", "../inner")),
        ("catalog/inner/main.tf", &requires(">= 1.9")),
    ])
}

#[test]
fn units_and_edges_are_those_of_terragrunt_find() {
    let repo = live();
    let mut find = Command::new("terragrunt");
    find.args(["find", "--json", "--dependencies"])
        .env("CHECKPOINT_DISABLE", "1")
        .env("AWS_EC2_METADATA_DISABLED", "true");
    let output = find.current_dir(repo.path()).output().unwrap();
    let found: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    let needs = |unit: &serde_json::Value| {
        serde_json::from_value::<Vec<String>>(unit["dependencies"].clone()).unwrap_or_default()
    };
    let theirs: BTreeMap<_, _> = found
        .iter()
        .map(|unit| (unit["path"].as_str().unwrap(), needs(unit)))
        .collect();
    assert_eq!(repo.all(), theirs.keys().copied().collect::<Vec<_>>());
    let edges = theirs
        .iter()
        .filter(|(_, needs)| !needs.is_empty())
        .map(|(dir, needs)| format!("{dir}: {}", needs.join(" ")));
    assert_eq!(repo.edges().unwrap(), edges.collect::<Vec<_>>());
    assert_eq!(repo.edges().unwrap().len(), 2);
}

#[test]
fn all_that_a_unit_reads_is_an_input() {
    let repo = live();
    assert_eq!(repo.reached(&["live/root.hcl"]), repo.all());
    assert_eq!(repo.reached(&["live/common.tfvars"]), repo.all());
    assert_eq!(repo.reached(&["live/dev/env.hcl"]), ["live/dev/vpc"]);
    assert_eq!(
        repo.reached(&["live/prod/app/data.yaml"]),
        ["live/prod/app"]
    );
    assert_eq!(
        repo.reached(&["catalog/inner/main.tf"]),
        ["live/prod/app", "live/prod/db"]
    );
    assert_eq!(
        repo.reached(&["live/README.md", "live/prod/app/README.md"]),
        NONE
    );
}

#[test]
fn a_unit_has_its_own_versions_and_state() {
    let repo = live();
    assert_eq!(
        required(&repo, "live/prod/db"),
        ["live/root.hcl:3 >= 1.3", "catalog/inner/main.tf:2 >= 1.9"]
    );
    let facts = repo.facts("live/prod/db");
    let terragrunt = facts.terragrunt.unwrap();
    let address = facts.state_address.unwrap();
    assert_eq!(terragrunt.version_constraint.unwrap().constraint, ">= 0.50");
    assert_eq!(
        terragrunt.mocked_dependencies,
        ["live/prod/vpc".parse().unwrap()]
    );
    assert!(
        facts.has_backend && address.contains("prod/db/state") && address.contains("states-prod"),
        "{address}"
    );
}

#[test]
fn includes_samples_and_skipped_files_are_no_units() {
    let root = format!(
        "generate \"versions\" {{\n  contents = <<EOF\n{}EOF\n}}\n",
        requires("~> 1.5.0")
    );
    let repo = Repo::new(&[
        ("terragrunt.hcl", &root),
        (
            "a/terragrunt.hcl",
            "include {\n  path = find_in_parent_folders()\n}\n",
        ),
    ]);
    repo.write(&[
        ("modules/x/terragrunt.hcl", "inputs = {}\n"),
        ("skipped/terragrunt.hcl", "skip = true\n"),
    ]);
    assert_eq!(
        [repo.all(), repo.reached(&["terragrunt.hcl"])],
        [["a"], ["a"]]
    );
    assert_eq!(required(&repo, "a"), ["terragrunt.hcl:1 ~> 1.5.0"]);
}

#[test]
fn a_stack_generates_projects() {
    let stack = r#"
        unit "vpc" {
          source = "../../units/vpc"
          path   = "vpc"
        }
        unit "db" {
          source = "${get_repo_root()}/units/db"
          path   = "data/db"
          values = { vpc = "../../vpc" }
        }"#;
    let repo = live();
    repo.write(&[
        ("live/dev/terragrunt.stack.hcl", stack),
        (
            "units/vpc/terragrunt.hcl",
            &unit("${get_repo_root()}/catalog/vpc", ""),
        ),
        (
            "units/db/terragrunt.hcl",
            "dependency \"vpc\" {\n  config_path = values.vpc\n}\n",
        ),
        ("units/db/main.tf", &requires("1.9.8")),
    ]);
    let db = "live/dev/.terragrunt-stack/data/db";
    let vpc = "live/dev/.terragrunt-stack/vpc";
    assert_eq!(repo.reached(&["live/dev/terragrunt.stack.hcl"]), [db, vpc]);
    assert_eq!(
        repo.reached(&["units/db/terragrunt.hcl", "units/db/main.tf"]),
        [db]
    );
    assert!(repo.edges().unwrap().contains(&format!("{db}: {vpc}")));
    assert_eq!(required(&repo, db), ["units/db/main.tf:2 1.9.8"]);
    assert_eq!(
        repo.facts(vpc).terragrunt.unwrap().stack.unwrap().as_str(),
        "live/dev"
    );
}

#[test]
fn a_dependency_cycle_is_named() {
    let needs = |dir: &str| format!("dependencies {{\n  paths = [\"../{dir}\"]\n}}\n");
    let repo = Repo::new(&[
        ("a/terragrunt.hcl", &needs("b")),
        ("b/terragrunt.hcl", &needs("a")),
    ]);
    assert!(repo.edges().unwrap_err().ends_with("a → b → a"));
}

#[test]
fn evaluation_is_bounded_and_then_assumes_the_worst() {
    let loops = (0..9).fold("1".to_owned(), |inner, _| {
        format!("[for x in [0,1,2,3,4,5,6,7,8,9] : {inner}]")
    });
    let chain = |link: fn(usize) -> String| {
        format!(
            "locals {{\n{}v999 = \"ab\"\n}}\n",
            (0..999).map(link).collect::<String>()
        )
    };
    let doubling = (0..60)
        .map(|at| format!("v{at} = \"${{local.v{0}}}${{local.v{0}}}\"\n", at + 1))
        .collect::<String>();
    for text in [
        local(&loops),
        chain(|at| format!("v{at} = [local.v{}]\n", at + 1)),
        format!("locals {{\n{doubling}v60 = \"ab\"\n}}\n"),
    ] {
        let repo = Repo::new(&[("a/terragrunt.hcl", &text)]);
        assert!(
            repo.facts("a").findings[0]
                .message
                .contains("too many steps")
        );
        assert_eq!(repo.reached(&["anything"]), ["a"]);
    }
}

#[test]
fn what_cannot_be_known_is_unknown_and_nothing_is_run() {
    let text = "locals {\n  a = local.b\n  b = local.a\n  c = 1 % 0\n  d = run_cmd(\"touch\", \"ran\")\n  e = read_terragrunt_config(\"terragrunt.hcl\")\n}\n\
                terraform {\n  source = \"../lib/${get_env(\"NAME\")}\"\n}\n";
    let repo = Repo::new(&[("a/terragrunt.hcl", text)]);
    assert_eq!(
        [repo.reached(&["lib/x/main.tf"]), repo.reached(&["other/x"])],
        [vec!["a"], vec![]]
    );
    assert!(!repo.path().join("a/ran").exists() && !Path::new("ran").exists());
}

#[test]
fn each_outcome_of_an_unknown_choice_counts() {
    let text = r#"
        locals {
          base = get_env("ENV") == "prod" ? "git::https://example.com/x//lib" : "../lib"
          vars = read_terragrunt_config(find_in_parent_folders("${get_env("ENV")}.hcl"))
        }
        terraform {
          source = "${local.base}/app"
        }
        dependency "db" {
          config_path = { prod = "../db", dev = "../toy" }[get_env("ENV", "dev")]
        }"#;
    let units = [
        ("a/terragrunt.hcl", text),
        ("db/terragrunt.hcl", ""),
        ("toy/terragrunt.hcl", ""),
    ];
    let repo = Repo::new(&units);
    repo.write(&[("lib/app/main.tf", RESOURCE)]);
    assert_eq!(
        [
            repo.reached(&["lib/app/main.tf"]),
            repo.reached(&["prod.hcl"])
        ],
        [["a"], ["a"]]
    );
    assert_eq!(repo.reached(&["lib/other/x"]), NONE);
    assert_eq!(repo.edges().unwrap(), ["a: db toy"]);
}
