//! The apply needs the plan's providers, however the plan came by them.

use std::{env, process::Command};

use landfall_testbed::output;
use serde_json::{Value, json};

use super::*;
use crate::harness::Result;

/// The machine's own mirror does not have it.
const IN_HOUSE: &str = r#"
terraform {
  required_providers {
    null = { source = "acme/null" }
  }
}
resource "null_resource" "none" {
  count = 0
}
"#;

/// A command that unpacks the in-house provider into a mirror.
fn unpack_into(mirror: &str) -> String {
    format!(
        r#"archive=$(ls @PROVIDERS@/null/*_3.2.4_*.zip); platform=$(basename "${{archive##*_3.2.4_}}" .zip)
        mkdir -p {mirror}/registry.terraform.io/acme/null/3.2.4/$platform
        python3 -m zipfile -e "$archive" {mirror}/registry.terraform.io/acme/null/3.2.4/$platform; chmod -R +x {mirror}"#
    )
}

fn in_house(by_hand: &str) -> Setup {
    Setup::by_hand(by_hand).root("app", keeps(r#""@EDITION@""#) + IN_HOUSE)
}

/// It has the checksum of every archive, and that of the unpacked provider for the other platform only.
#[test]
fn a_lock_file_from_another_platform() -> Result<()> {
    let mut checksum = Command::new("sh");
    checksum
        .args(["-c", "sha256sum hashicorp/external/*_2.4.0_*.zip"])
        .current_dir(env::var("LANDFALL_TEST_PROVIDERS")?);
    let lock = format!(
        r#"provider "registry.terraform.io/hashicorp/external" {{
  version = "2.4.0"
  hashes  = ["h1:{}=", "zh:{}"]
}}
"#,
        "A".repeat(43),
        &output(&mut checksum)?[..64]
    );
    Setup::by_hand("deploy app")
        .root(
            "app",
            at_plan("cp ../EDITION built") + &at_apply("cat built"),
        )
        .file("app/.terraform.lock.hcl", lock)
        .compare()
}

#[test]
fn the_push_lifts_a_version_constraint_and_there_is_no_lock_file() -> Result<()> {
    let pin = "terraform {\n  required_providers {\n    random = { version = \"3.5.1\" }\n  }\n}\n";
    let unused = "resource \"random_id\" \"none\" {\n  count = 0\n  byte_length = 1\n}\n";
    Setup::by_hand("deploy app")
        .root(
            "app",
            at_apply("cat ../EDITION; ls .terraform/providers/*/*/random") + unused,
        )
        .draft_file("app/versions.tf", pin)
        .compare()
}

#[test]
fn a_plugin_dir_on_the_machine() -> Result<()> {
    in_house("cd app; terraform init -plugin-dir=@OUTSIDE@; plan_and_apply")
        .outside(&unpack_into("."))
        .plan(json!([{"init": {"extra_args": ["-plugin-dir=@OUTSIDE@"]}}, "plan"]))
        .compare()
}

#[test]
fn a_plugin_dir_that_a_step_fills() -> Result<()> {
    in_house("cd app; ./fetch; terraform init -plugin-dir=providers; plan_and_apply")
        .script("app/fetch", &unpack_into("providers"))
        .plan(json!([{"run": "./fetch"}, {"init": {"extra_args": ["-plugin-dir=providers"]}}, "plan"]))
        .compare()
}

/// Its archives are packed, so `init` leaves a copy and not a link.
fn behind_own_cli_configuration() -> (Setup, Value) {
    let mirror =
        "provider_installation {\n  filesystem_mirror {\n    path = \"@OUTSIDE@\"\n  }\n}\n";
    let setup = in_house("export TF_CLI_CONFIG_FILE=$PWD/app/mirror.tfrc; deploy app")
        .outside("mkdir -p registry.terraform.io/acme/null; cp @PROVIDERS@/null/*.zip registry.terraform.io/acme/null")
        .file("app/mirror.tfrc", mirror);
    let step = json!({"env": {"name": "TF_CLI_CONFIG_FILE", "command": "echo $DIR/mirror.tfrc"}});
    (setup.plan(json!([step, "init", "plan"])), step)
}

#[test]
fn a_cli_configuration_that_both_stages_name() -> Result<()> {
    let (setup, step) = behind_own_cli_configuration();
    setup.apply(json!([step, "apply"])).compare()
}

/// By hand, only `init` needs it.
#[test]
fn a_cli_configuration_that_only_the_plan_names() -> Result<()> {
    behind_own_cli_configuration().0.compare()
}

#[test]
fn a_plugin_cache_of_the_workflows_own() -> Result<()> {
    let cache = "mkdir -p ~/.terraform.d/plugin-cache; export TF_PLUGIN_CACHE_DIR=~/.terraform.d/plugin-cache";
    Setup::by_hand(&format!("{cache}; deploy app"))
        .plan(json!([{"run": format!("{cache}; terraform init && terraform plan -out $PLANFILE")}]))
        .apply(json!([{"run": "terraform apply $PLANFILE"}]))
        .root(
            "app",
            at_plan("cp ../EDITION built") + &at_apply("cat built"),
        )
        .compare()
}

#[test]
fn terraform_from_before_lock_files() -> Result<()> {
    let main = r#"
terraform {
  required_version = "0.13.7"
}
output "built" {
  value = file("../EDITION")
}
"#;
    Setup::by_hand(r#"terraform() { terraform0.13.7 "$@"; }; deploy app"#)
        .root("app", at_plan("true") + main)
        .compare()
}

#[test]
fn a_wrapper_assembles_the_root_module_in_a_temporary_folder() -> Result<()> {
    let plan =
        "cp -r . $TMPDIR/stack; cd $TMPDIR/stack; terraform init; terraform plan -out=$PLANFILE";
    let apply = "cd $TMPDIR/stack; terraform apply $PLANFILE";
    Setup::by_hand(&format!("cd app; PLANFILE=$PWD/tfplan; {plan}; {apply}"))
        .plan(json!([{"run": plan}]))
        .apply(json!([{"run": apply}]))
        .root(
            "app",
            at_plan("echo @EDITION@ > built") + &at_apply("cat built"),
        )
        .compare()
}

#[test]
fn a_hook_installs_a_provider_in_the_home() -> Result<()> {
    let configure = r#"printf 'provider_installation {\n filesystem_mirror { path = "%s" }\n}\n' ~/plugins > ~/.terraformrc"#;
    in_house("./install; deploy app")
        .script(
            "install",
            &format!("{}\n{configure}", unpack_into("~/plugins")),
        )
        .rule(
            "pre_workflow_hooks",
            json!([{"run": "./install", "commands": "plan"}]),
        )
        .compare()
}

#[test]
fn a_private_registrys_provider_that_the_apply_could_not_get() -> Result<()> {
    let fetch = r#"mkdir -p $TMPDIR/@HOST@/acme/null; cp @PROVIDERS@/null/*.zip $TMPDIR/@HOST@/acme/null
        terraform init -plugin-dir=$TMPDIR; rm -r $TMPDIR/@HOST@"#;
    Setup::by_hand(&format!("cd app; {fetch}; plan_and_apply"))
        .plan(json!([{"run": fetch}, "plan"]))
        .root(
            "app",
            keeps(r#""@EDITION@""#) + &IN_HOUSE.replace("acme", "@HOST@/acme"),
        )
        .compare()
}

#[test]
fn a_script_initialises_twice_and_adds_a_provider_in_between() -> Result<()> {
    let plan = r#"terraform init; echo 'resource "null_resource" "none" { count = 0 }' > more.tf; terraform init -upgrade"#;
    Setup::by_hand(&format!("cd app; {plan}; plan_and_apply"))
        .plan(json!([{"run": format!("{plan}; terraform plan -out $PLANFILE")}]))
        .root(
            "app",
            at_plan("cp ../EDITION built") + &at_apply("cat built .terraform.lock.hcl"),
        )
        .compare()
}

#[test]
fn a_scripts_apply_initialises_again() -> Result<()> {
    Setup::by_hand("cd app; terraform init; terraform plan -out tfplan; rm -r .terraform; terraform init; terraform apply tfplan")
        .plan(json!([{"run": "terraform init -no-color > /dev/null; terraform plan -out $PLANFILE | cat"}]))
        .apply(json!([{"run": "rm -r .terraform; terraform init -lockfile=readonly; terraform apply $PLANFILE"}]))
        .root("app", at_plan("cp ../EDITION built") + &at_apply("cat built .terraform.lock.hcl"))
        .compare()
}
