//! Terragrunt works in a copy of the module, which it keeps from one command to the next.

use serde_json::json;

use super::*;
use crate::harness::Result;

const ROOT: &str = r#"
remote_state {
  backend  = "local"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config   = { path = "@STATES@/${basename(path_relative_to_include())}.tfstate" }
}
"#;
const LOCAL: &str = "../../modules//service";
const REMOTE: &str = "git::https://@HOST@/acme/library.git//service?ref=main";

/// By hand, the units in `live` are deployed in this order, with this program.
fn units(program: &str, names: &str) -> Setup {
    Setup::by_hand(&format!(
        "export TG_TF_PATH={program}
        for unit in {names}; do (cd live/$unit; terragrunt plan -out=$PWD/tfplan; terragrunt apply $PWD/tfplan); done"
    ))
    .file("live/root.hcl", ROOT)
}

fn unit(source: &str, rest: &str) -> String {
    format!(
        r#"include "root" {{
  path = find_in_parent_folders("root.hcl")
}}
terraform {{
  source = "{source}"
}}
{rest}
"#
    )
}

/// It builds with a provider, in the copy.
fn service() -> String {
    at_plan("echo @EDITION@ > built") + &at_apply("cat built")
}

pub fn generated_files() -> Setup {
    let generate = r#"
generate "release" {
  path      = "@EDITION@.tf"
  if_exists = "overwrite"
  contents  = "output \"@EDITION@\" { value = 1 }"
}"#;
    units("terraform", "app")
        .file("modules/service/main.tf", at_apply("ls *.tf"))
        .file("live/app/terragrunt.hcl", unit(LOCAL, generate))
}

#[test]
fn the_push_renames_a_generated_file() -> Result<()> {
    generated_files().compare()
}

#[test]
fn a_remote_source_follows_a_branch() -> Result<()> {
    units("terraform", "app")
        .flag("write-git-creds", "true")
        .library("service/main.tf", service())
        .file("live/app/terragrunt.hcl", unit(REMOTE, ""))
        .compare()
}

#[test]
fn the_source_lies_in_a_submodule() -> Result<()> {
    let mut setup = units("terraform", "app");
    setup.by_hand.insert_str(0, "git submodule update --init; ");
    setup
        .library("service/main.tf", service())
        .submodule("modules", "../library.git")
        .file("live/app/terragrunt.hcl", unit(LOCAL, ""))
        .compare()
}

#[test]
fn with_opentofu() -> Result<()> {
    units("tofu", "app")
        .flag("default-tf-distribution", "opentofu")
        .file("modules/service/main.tf", service())
        .file("live/app/terragrunt.hcl", unit(LOCAL, ""))
        .compare()
}

#[test]
fn the_plan_builds_over_an_archive_that_was_committed() -> Result<()> {
    units("terraform", "app")
        .file("modules/service/main.tf", service())
        .file("modules/service/built", "committed by mistake")
        .file("live/app/terragrunt.hcl", unit(LOCAL, ""))
        .compare()
}

#[test]
fn a_hook_of_its_own_builds_beside_the_unit() -> Result<()> {
    let config = r#"
include "root" {
  path = find_in_parent_folders("root.hcl")
}
terraform {
  source = "../../modules//service"
  before_hook "build" {
    commands = ["plan"]
    execute  = ["sh", "-c", "cat ${get_repo_root()}/EDITION >> ${get_terragrunt_dir()}/built"]
  }
}
inputs = { archive = "${get_terragrunt_dir()}/built" }
"#;
    units("terraform", "app")
        .file(
            "modules/service/main.tf",
            at_apply("cat ${var.archive}") + "variable \"archive\" {}",
        )
        .file("live/app/terragrunt.hcl", config)
        .compare()
}

fn dependent(setup: Setup) -> Setup {
    let module =
        keeps_variable("name") + "output \"name\" { value = var.name }\n" + &at_plan("true");
    let dependency = r#"
dependency "network" {
  config_path  = "../network"
  mock_outputs = { name = "mock" }
  mock_outputs_allowed_terraform_commands = ["plan"]
}
inputs = { name = "app in ${dependency.network.outputs.name}" }"#;
    setup
        .file("modules/service/main.tf", module)
        .file(
            "live/network/terragrunt.hcl",
            unit(LOCAL, r#"inputs = { name = "@EDITION@" }"#),
        )
        .file("live/app/terragrunt.hcl", unit(LOCAL, dependency))
        .applies(2)
}

#[test]
fn a_unit_reads_the_outputs_of_another() -> Result<()> {
    dependent(units("terraform", "network app")).compare()
}

fn under_run_steps(setup: Setup, program: &str) -> Setup {
    let path = json!({"env": {"name": "TG_TF_PATH", "value": program}});
    setup
        .plan(json!([path, {"run": "terragrunt plan -input=false -out $PLANFILE"}]))
        .apply(json!([path, {"run": "terragrunt apply $PLANFILE"}]))
}

#[test]
fn run_steps_with_a_dependency() -> Result<()> {
    under_run_steps(dependent(units("terraform", "network app")), "terraform").compare()
}

#[test]
fn run_steps_with_opentofu_and_a_remote_source() -> Result<()> {
    under_run_steps(units("tofu", "app"), "tofu")
        .flag("write-git-creds", "true")
        .library("service/main.tf", service())
        .file("live/app/terragrunt.hcl", unit(REMOTE, ""))
        .compare()
}

/// Each unit's plan lies in its copy.
#[test]
fn run_steps_that_take_all_units_at_once() -> Result<()> {
    let [plan, apply] = ["plan -out=tfplan", "apply tfplan"].map(|command| {
        format!("TG_TF_PATH=terraform terragrunt run --all --non-interactive -- {command}")
    });
    Setup::by_hand(&format!("cd live; {plan}; {apply}"))
        .plan(json!([{"run": plan}, {"run": "touch $PLANFILE"}]))
        .apply(json!([{"run": apply}]))
        .file(
            "atlantis.yaml",
            "version: 3\nprojects: [{dir: live, autoplan: {when_modified: ['**/*']}}]",
        )
        .file("live/root.hcl", ROOT)
        .file("modules/service/main.tf", service())
        .file("live/app/terragrunt.hcl", unit(LOCAL, ""))
        .file("live/db/terragrunt.hcl", unit(LOCAL, ""))
        .compare()
}

/// Such lists give each unit a workspace of its own, which Terraform never hears of.
#[test]
fn run_steps_for_units_that_a_hook_lists() -> Result<()> {
    let list = r#"echo 'version: 3
parallel_plan: true
parallel_apply: true
projects:' > atlantis.yaml
        for unit in app db; do
          echo "- {dir: live/$unit, workspace: $unit, autoplan: {when_modified: ['*.hcl']}}" >> atlantis.yaml
        done"#;
    under_run_steps(units("terraform", "app db"), "terraform")
        .hook(list)
        .file("modules/service/main.tf", service())
        .file("live/app/terragrunt.hcl", unit(LOCAL, ""))
        .file("live/db/terragrunt.hcl", unit(LOCAL, ""))
        .compare()
}

#[test]
fn run_steps_that_keep_the_copies_outside_the_checkout() -> Result<()> {
    let terragrunt = "TG_TF_PATH=terraform TG_DOWNLOAD_DIR=$HOME/.terragrunt terragrunt";
    units("terraform", "app")
        .plan(json!([{"run": format!("{terragrunt} plan -out $PLANFILE")}]))
        .apply(json!([{"run": format!("{terragrunt} apply $PLANFILE")}]))
        .file("modules/service/main.tf", service())
        .file("live/app/terragrunt.hcl", unit(LOCAL, ""))
        .compare()
}

#[test]
fn a_stack_generates_the_units() -> Result<()> {
    let stack = r#"
unit "app" {
  source = "../units/service"
  path   = "app"
  values = { name = "@EDITION@" }
}"#;
    let source = "${get_repo_root()}/modules//service";
    Setup::by_hand("cd live; TG_TF_PATH=terraform terragrunt stack run apply --non-interactive")
        .file("live/root.hcl", ROOT)
        .file("live/terragrunt.stack.hcl", stack)
        .file(
            "units/service/terragrunt.hcl",
            unit(source, "inputs = { name = values.name }"),
        )
        .file(
            "atlantis.yaml",
            "version: 3\nautodiscover: {mode: enabled, ignore_paths: ['units/**']}",
        )
        .file(
            "modules/service/main.tf",
            keeps_variable("name") + &service(),
        )
        .compare()
}
