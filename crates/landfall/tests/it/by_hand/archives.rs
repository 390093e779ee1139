//! A plan builds an archive, and the apply uploads it.

use serde_json::json;

use super::*;
use crate::harness::Result;

/// It packs the caller's code into its own folder.
fn function_module() -> String {
    at_plan("tar -cf ${path.module}/function.tar -C src .")
        + &at_apply("tar -xOf ${path.module}/function.tar")
}

pub fn built_by_the_plan() -> Setup {
    Setup::by_hand("deploy app")
        .root(
            "app",
            at_plan("mkdir -p builds; cp src/* builds; tar -cf builds.tar --sort=name builds")
                + &at_apply("tar -xOf builds.tar"),
        )
        .file("app/src/index.py", "@EDITION@")
        .draft_file("app/src/debug.py", "@EDITION@")
        .file(".gitignore", "builds\n*.tar\n")
}

#[test]
fn in_an_ignored_folder() -> Result<()> {
    built_by_the_plan().compare()
}

#[test]
fn two_projects_write_one_path_of_a_shared_module_in_parallel() -> Result<()> {
    Setup::by_hand("deploy staging; deploy prod")
        .flag("parallel-plan", "true")
        .flag("parallel-apply", "true")
        .file("modules/function/main.tf", function_module())
        .root("staging", calls("../modules/function"))
        .file("staging/src/index.py", "staging, @EDITION@")
        .root("prod", calls("../modules/function"))
        .file("prod/src/index.py", "prod, @EDITION@")
        .compare()
}

#[test]
fn two_projects_scripts_write_one_path_at_the_root() -> Result<()> {
    Setup::by_hand("for dir in staging prod; do (cd $dir; ../build); deploy $dir; done")
        .plan(json!([{"run": "../build"}, "init", "plan"]))
        .script(
            "build",
            "mkdir -p ../dist; cat code >> ../dist/all; mv ../dist/all ../dist/bundle",
        )
        .root("staging", at_apply("cat ../dist/bundle"))
        .file("staging/code", "staging, @EDITION@")
        .root("prod", at_apply("cat ../dist/bundle"))
        .file("prod/code", "prod, @EDITION@")
        .compare()
}

#[test]
fn inside_a_downloaded_module() -> Result<()> {
    Setup::by_hand("deploy app")
        .flag("write-git-creds", "true")
        .library("function/main.tf", function_module())
        .root(
            "app",
            calls("git::https://@HOST@/acme/library.git//function?ref=draft"),
        )
        .file("app/src/index.py", "@EDITION@")
        .compare()
}

#[test]
fn over_one_that_was_committed() -> Result<()> {
    Setup::by_hand("deploy app")
        .root("app", function_module())
        .file("app/function.tar", "committed by mistake")
        .file("app/src/index.py", "@EDITION@")
        .compare()
}

#[test]
fn in_a_temporary_folder_whose_name_the_plan_holds() -> Result<()> {
    let build = r#"
data "external" "build" {
  program = ["./build"]
}
"#;
    // The state would hold the folder's name, which is random.
    let forget = "terraform state rm data.external.build";
    Setup::by_hand(&format!("deploy app; cd app; {forget}"))
        .apply(json!(["apply", {"run": forget}]))
        .root(
            "app",
            at_apply("tar -xOf ${data.external.build.result.dir}/function.tar") + build,
        )
        .script(
            "app/build",
            r#"dir=$(mktemp -d); tar -cf "$dir/function.tar" index.py; printf '{"dir": "%s"}' "$dir""#,
        )
        .file("app/index.py", "@EDITION@")
        .compare()
}

#[test]
fn in_the_home() -> Result<()> {
    Setup::by_hand("deploy app")
        .root(
            "app",
            at_plan("mkdir -p ~/.builds; tar -rf ~/.builds/function.tar index.py")
                + &at_apply(r#"tar -xOf ${pathexpand("~/.builds/function.tar")}"#),
        )
        .file("app/index.py", "@EDITION@")
        .compare()
}

#[test]
fn of_many_megabytes_and_named_by_its_absolute_path() -> Result<()> {
    Setup::by_hand("deploy app")
        .root(
            "app",
            at_plan("{ seq 1500000; cat ../EDITION; } > layer")
                + &at_apply("cksum < ${abspath(path.module)}/layer; tail -n 1 layer"),
        )
        .compare()
}
