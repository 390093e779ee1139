//! Modules from other repositories, and scripts that ask git.

use serde_json::json;

use super::*;
use crate::harness::Result;

#[test]
fn a_module_follows_a_branch() -> Result<()> {
    Setup::by_hand("deploy app")
        .flag("write-git-creds", "true")
        .library(
            "main.tf",
            keeps(r#""@EDITION@""#) + &at_apply("cat ${path.module}/policy.json"),
        )
        .library("policy.json", "@EDITION@")
        .root(
            "app",
            calls("git::https://@HOST@/acme/library.git?ref=main"),
        )
        .compare()
}

#[test]
fn a_script_patches_a_module_that_calls_another() -> Result<()> {
    let patch = "terraform init; sed -i s/unpatched/patched/ .terraform/modules/called.called/inner/main.tf";
    let source = "git::https://@HOST@/acme/library.git";
    Setup::by_hand(&format!("cd app; {patch}; plan_and_apply"))
        .flag("write-git-creds", "true")
        .plan(json!([{"run": format!("{patch}; terraform plan -out $PLANFILE")}]))
        .library("main.tf", calls(&format!("{source}//inner?ref=@EDITION@")))
        .library(
            "inner/main.tf",
            keeps(r#""@EDITION@ unpatched ${path.module}""#),
        )
        .root("app", calls(source))
        .compare()
}

#[test]
fn a_module_is_an_archive_whose_address_stays_the_same() -> Result<()> {
    Setup::by_hand("deploy app")
        .outside(r#"echo 'resource "terraform_data" "@EDITION@" {}' > main.tf; tar -czf latest.tgz main.tf"#)
        .root("app", calls("@DOWNLOADS@/latest.tgz"))
        .compare()
}

#[test]
fn a_hook_sends_modules_from_ssh_to_https() -> Result<()> {
    let redirect = "git config --global url.https://@HOST@/.insteadOf ssh://modules@@HOST@/";
    Setup::by_hand(&format!("{redirect}; deploy app"))
        .flag("write-git-creds", "true")
        .hook(redirect)
        .library("main.tf", keeps(r#""@EDITION@""#))
        .root(
            "app",
            calls("git::ssh://modules@@HOST@/acme/library.git?ref=@EDITION@"),
        )
        .compare()
}

#[test]
fn a_module_tags_what_it_builds_with_its_own_commit() -> Result<()> {
    Setup::by_hand("deploy app")
        .flag("write-git-creds", "true")
        .library(
            "main.tf",
            at_apply("git -C ${path.module} rev-parse HEAD; echo @EDITION@"),
        )
        .root(
            "app",
            calls("git::https://@HOST@/acme/library.git?ref=@EDITION@"),
        )
        .compare()
}

#[test]
fn a_script_asks_for_the_commit_and_the_branch() -> Result<()> {
    let ask = "git rev-parse HEAD; git rev-parse --abbrev-ref HEAD; git rev-parse --show-prefix
        git log -1 --format=%ct; git show HEAD:EDITION; git status --porcelain --untracked-files=no";
    Setup::by_hand("deploy app")
        .root("app", at_apply(ask))
        .compare()
}

#[test]
fn a_hook_lists_what_the_branch_has_changed() -> Result<()> {
    let list = "git diff --name-only origin/main...HEAD > app/changed";
    Setup::by_hand(&format!("{list}; deploy app"))
        .hook(list)
        .root("app", at_apply("cat changed ../EDITION"))
        .draft_file("draft.md", "")
        .compare()
}

#[test]
fn a_hook_clones_another_repository_into_the_checkout() -> Result<()> {
    let clone = "[ -e vendor ] || git clone https://@HOST@/acme/library.git vendor";
    Setup::by_hand(&format!("{clone}; deploy app"))
        .flag("write-git-creds", "true")
        .hook(clone)
        .library("main.tf", at_apply("git -C ${path.module} describe --tags"))
        .root("app", calls("../vendor"))
        .compare()
}

#[test]
fn the_push_changes_a_files_line_ends_by_its_attributes() -> Result<()> {
    Setup::by_hand("deploy app")
        .file(".gitattributes", "*.ps1 text eol=crlf\n")
        .draft_file("app/.gitattributes", "*.ps1 eol=lf\n")
        .file("app/start.ps1", "Start-Service app\n")
        .root(
            "app",
            keeps(r#"file("start.ps1")"#) + &at_apply("cat start.ps1 ../EDITION"),
        )
        .compare()
}

/// As for comparing costs.
#[test]
fn a_step_checks_the_base_branch_out_beside_its_own() -> Result<()> {
    let add = "git worktree add --detach $TMPDIR/base origin/main";
    Setup::by_hand(&format!("{add}; deploy app"))
        .plan(json!([{"run": add}, "init", "plan"]))
        .root(
            "app",
            at_apply("git -C $TMPDIR/base ls-files; cat ../EDITION"),
        )
        .compare()
}
