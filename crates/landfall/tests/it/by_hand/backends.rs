//! One folder and several states: workspaces, partial backends and working folders of their own.

use serde_json::json;

use super::*;
use crate::harness::Result;

const PARTIAL: &str = "terraform {\n  backend \"local\" {}\n}\n";
const TWO_NAMES: &str = "
version: 3
projects:
  - {name: staging, dir: app}
  - {name: prod, dir: app}
";

/// Two projects in `app`, which differ in `<name>.backend` and `<name>.tfvars`.
fn environments(by_hand: &str) -> Setup {
    let setup = Setup::by_hand(&format!(
        "cd app; for name in staging prod; do {by_hand}; done"
    ));
    let built = at_plan("echo ${var.size} > built") + &at_apply("cat built");
    setup
        .file("atlantis.yaml", TWO_NAMES)
        .file("app/main.tf", keeps_variable("size") + PARTIAL + &built)
        .file(
            "app/staging.backend",
            r#"path = "@STATES@/staging.tfstate""#,
        )
        .file("app/staging.tfvars", r#"size = "small, @EDITION@""#)
        .file("app/prod.backend", r#"path = "@STATES@/prod.tfstate""#)
        .file("app/prod.tfvars", r#"size = "large, @EDITION@""#)
}

#[test]
fn a_partial_backend_for_each_environment() -> Result<()> {
    environments("terraform init -reconfigure -backend-config=$name.backend; plan_and_apply -var-file=$name.tfvars")
        .plan(json!([
            {"run": "terraform init -reconfigure -backend-config=$PROJECT_NAME.backend"},
            {"run": "terraform plan -var-file=$PROJECT_NAME.tfvars -out $PLANFILE"},
        ]))
        .compare()
}

#[test]
fn a_data_dir_for_each_environment() -> Result<()> {
    let name = json!({"env": {"name": "NAME", "command": "echo $PROJECT_NAME"}});
    let data_dir = json!({"env": {"name": "TF_DATA_DIR", "command": "echo ../.data/$NAME"}});
    environments(
        "export TF_DATA_DIR=../.data/$name; terraform init -backend-config=$name.backend; plan_and_apply -var-file=$name.tfvars",
    )
    .flag("parallel-plan", "true")
    .flag("parallel-apply", "true")
    .plan(json!([
        name,
        data_dir,
        {"init": {"extra_args": ["-backend-config=$NAME.backend"]}},
        {"plan": {"extra_args": ["-var-file=$NAME.tfvars"]}},
    ]))
    .apply(json!([name, data_dir, "apply"]))
    .compare()
}

#[test]
fn a_data_dir_in_the_temporary_folder() -> Result<()> {
    let data_dir = json!({"env": {"name": "TF_DATA_DIR", "command": "echo $TMPDIR/data"}});
    Setup::by_hand("export TF_DATA_DIR=$TMPDIR/data; deploy app")
        .plan(json!([data_dir, "init", "plan"]))
        .apply(json!([data_dir, "apply"]))
        .root(
            "app",
            at_plan("cp ../EDITION built") + &at_apply("cat built"),
        )
        .compare()
}

#[test]
fn the_push_points_the_backend_elsewhere() -> Result<()> {
    Setup::by_hand("cd app; terraform init -backend-config=backend.hcl; plan_and_apply")
        .plan(json!([{"init": {"extra_args": ["-backend-config=backend.hcl"]}}, "plan"]))
        .file("app/main.tf", keeps(r#""@EDITION@""#) + PARTIAL)
        .file("app/backend.hcl", r#"path = "@STATES@/@EDITION@.tfstate""#)
        .compare()
}

#[test]
fn workspaces_with_a_var_file_each() -> Result<()> {
    let config = "
version: 3
parallel_plan: true
parallel_apply: true
projects:
  - {dir: app, workspace: staging}
  - {dir: app, workspace: prod}
";
    let by_hand = "cd app; terraform init
        for name in staging prod; do terraform workspace new $name; plan_and_apply -var-file=env/$name.tfvars; done";
    Setup::by_hand(by_hand)
        .file("atlantis.yaml", config)
        .root(
            "app",
            keeps_variable("size")
                + &at_apply("echo ${terraform.workspace}; terraform workspace show"),
        )
        .file("app/env/staging.tfvars", r#"size = "small, @EDITION@""#)
        .file("app/env/prod.tfvars", r#"size = "large, @EDITION@""#)
        .compare()
}

#[test]
fn a_script_selects_the_workspace() -> Result<()> {
    let select = "terraform init; terraform workspace select -or-create blue";
    Setup::by_hand(&format!("cd app; {select}; plan_and_apply"))
        .plan(json!([{"run": select}, {"run": "terraform plan -out $PLANFILE"}]))
        .apply(json!([{"run": "terraform apply $PLANFILE"}]))
        .root("app", keeps(r#""${terraform.workspace}, @EDITION@""#))
        .compare()
}

#[test]
fn opentofu_takes_its_backend_and_a_module_from_variables() -> Result<()> {
    let main = r#"
variable "state" {}
variable "release" {}
terraform {
  backend "local" {
    path = var.state
  }
}
module "service" {
  source = "git::https://@HOST@/acme/library.git?ref=${var.release}"
}
"#;
    let by_hand = "cd app; tofu init -var-file=prod.tfvars
        tofu plan -var-file=prod.tfvars -out=tfplan; tofu apply tfplan";
    let variables = json!({"extra_args": ["-var-file=prod.tfvars"]});
    Setup::by_hand(by_hand)
        .flag("default-tf-distribution", "opentofu")
        .flag("write-git-creds", "true")
        .plan(json!([{"init": variables}, {"plan": variables}]))
        .library(
            "main.tf",
            at_plan("echo @EDITION@ > built") + &at_apply("cat built"),
        )
        .file("app/main.tf", main)
        .file(
            "app/prod.tfvars",
            "state = \"@STATES@/app.tfstate\"\nrelease = \"@EDITION@\"\n",
        )
        .compare()
}

#[test]
fn each_environment_is_a_folder_of_variables_for_one_root_module() -> Result<()> {
    let plan = "terraform -chdir=../../src init -backend-config=$PWD/backend.hcl
        terraform -chdir=../../src plan -var-file=$PWD/prod.tfvars -out=$PLANFILE";
    let apply = "terraform -chdir=../../src apply $PLANFILE";
    let config = "version: 3\nprojects: [{dir: envs/prod, autoplan: {when_modified: ['*']}}]";
    Setup::by_hand(&format!(
        "cd envs/prod; PLANFILE=$PWD/tfplan; {plan}; {apply}"
    ))
    .flag("use-tf-plugin-cache", "false")
    .plan(json!([{"run": plan}]))
    .apply(json!([{"run": apply}]))
    .file("atlantis.yaml", config)
    .file(
        "src/main.tf",
        keeps_variable("size") + PARTIAL + &at_plan("true"),
    )
    .file("envs/prod/backend.hcl", r#"path = "@STATES@/prod.tfstate""#)
    .file("envs/prod/prod.tfvars", r#"size = "@EDITION@""#)
    .compare()
}
