//! Content that a commit only points to.

use landfall_testbed::Entry;
use serde_json::json;

use super::*;
use crate::harness::Result;

const UPDATE: &str = "git submodule update --init --recursive";
const ZIPS_IN_LFS: &str = "*.zip filter=lfs diff=lfs merge=lfs -text\n";

/// It reads the file `function.zip`, at the plan and at the apply.
fn uploads(look: &str) -> String {
    keeps(r#"file("${path.module}/function.zip")"#)
        + &at_apply(&format!("cd ${{path.module}}; cat function.zip; {look}"))
}

fn large_file() -> Entry {
    Entry::Lfs("@EDITION@".into())
}

#[test]
fn the_push_moves_a_submodule_in_which_the_plan_builds() -> Result<()> {
    let module =
        at_plan("cd ${path.module}; cat code >> built") + &at_apply("cat ${path.module}/built");
    Setup::by_hand(&format!("{UPDATE}; deploy app"))
        .library("main.tf", module)
        .library("code", "@EDITION@")
        .submodule("vendor/library", "https://@HOST@/acme/library.git")
        .root("app", calls("../vendor/library"))
        .compare()
}

fn with_submodule() -> Setup {
    Setup::by_hand(&format!("{UPDATE}; deploy app"))
        .flag("write-git-creds", "true")
        .library(
            "main.tf",
            uploads("git rev-parse HEAD; git submodule status"),
        )
        .library("function.zip", "@EDITION@")
        .submodule("library", "../library.git")
        .root("app", calls("../library"))
}

#[test]
fn a_hook_updates_the_submodules() -> Result<()> {
    with_submodule().hook(UPDATE).compare()
}

#[test]
fn a_step_of_the_plan_updates_the_submodules() -> Result<()> {
    with_submodule()
        .plan(json!([{"run": UPDATE}, "init", "plan"]))
        .compare()
}

fn with_large_file() -> Setup {
    Setup::by_hand("git lfs install; git lfs pull; deploy app")
        .file(".gitattributes", ZIPS_IN_LFS)
        .file("app/function.zip", large_file())
        .root("app", uploads(""))
}

#[test]
fn a_functions_code_is_in_lfs() -> Result<()> {
    with_large_file().compare()
}

#[test]
fn a_hook_pulls_from_lfs() -> Result<()> {
    with_large_file()
        .flag("write-git-creds", "true")
        .hook("git lfs install --local && git lfs pull")
        .compare()
}

#[test]
fn a_submodule_has_a_file_in_lfs() -> Result<()> {
    Setup::by_hand(&format!("git lfs install; {UPDATE}; deploy app"))
        .library(".gitattributes", ZIPS_IN_LFS)
        .library("function.zip", large_file())
        .library("main.tf", uploads(""))
        .submodule("library", "https://@HOST@/acme/library.git")
        .root("app", calls("../library"))
        .compare()
}

#[test]
fn a_downloaded_module_has_a_file_in_lfs() -> Result<()> {
    Setup::by_hand("git lfs install; deploy app")
        .flag("write-git-creds", "true")
        .hook("git lfs install --skip-repo")
        .library(".gitattributes", ZIPS_IN_LFS)
        .library("function.zip", large_file())
        .library("main.tf", uploads(""))
        .root("app", calls("git::https://@HOST@/acme/library.git"))
        .compare()
}
