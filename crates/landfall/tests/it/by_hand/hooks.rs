//! Hooks that generate code, install tools and read plans.

use serde_json::json;

use super::*;
use crate::harness::Result;

/// Its scripts hold its absolute path.
pub fn virtual_environment() -> Setup {
    Setup::by_hand("./install; deploy app")
        .hook("./install")
        .script(
            "install",
            r#"python3 -m venv --without-pip .venv
            . .venv/bin/activate
            cp release.py .venv/lib/python3*/site-packages
            printf '#!%s\nimport release\n' "$VIRTUAL_ENV/bin/python" > .venv/bin/release
            chmod +x .venv/bin/release"#,
        )
        .file("release.py", "print('@EDITION@')")
        .root(
            "app",
            at_apply("../.venv/bin/release; . ../.venv/bin/activate; python -m release"),
        )
}

#[test]
fn a_virtual_environment() -> Result<()> {
    virtual_environment().compare()
}

/// As the CDK for Terraform does. No project is in the repository.
pub fn generated_projects() -> Setup {
    let config = "
version: 3
projects:
  - {dir: out/stacks/app, autoplan: {when_modified: ['../../../templates/**']}}
";
    Setup::by_hand("./synth; deploy out/stacks/app")
        .hook("./synth")
        .script(
            "synth",
            "mkdir -p out/stacks; cp -r templates/app out/stacks; cp templates/projects atlantis.yaml",
        )
        .file("templates/projects", config)
        .root("templates/app", keeps(r#""@EDITION@""#))
        .draft_file("templates/app/more.tf", at_apply("echo @EDITION@"))
}

#[test]
fn projects_and_their_list_are_generated() -> Result<()> {
    generated_projects().compare()
}

#[test]
fn a_tool_is_installed_in_the_home_by_a_version_manager() -> Result<()> {
    let path = json!({"env": {"name": "PATH", "command": "echo $HOME/.local/bin:$PATH"}});
    Setup::by_hand("./install; PATH=$HOME/.local/bin:$PATH; deploy app")
        .hook("./install")
        .apply(json!([path, "apply"]))
        .script(
            "install",
            r#"[ ! -e ~/.local/bin/tool ] || exit 0
            mkdir -p ~/.local/bin ~/.versions/@EDITION@
            cp tool ~/.versions/@EDITION@; ln -s ~/.versions/@EDITION@/tool ~/.local/bin"#,
        )
        .script("tool", "echo @EDITION@")
        .root("app", at_apply("tool"))
        .compare()
}

#[test]
fn a_hook_runs_only_before_plans() -> Result<()> {
    Setup::by_hand("./decrypt; deploy app")
        .rule(
            "pre_workflow_hooks",
            json!([{"run": "./decrypt", "commands": "plan"}]),
        )
        .script(
            "decrypt",
            r#"for place in app ~ "$TMPDIR"; do cat EDITION >> "$place/secret"; done"#,
        )
        .root("app", at_apply("cat secret ~/secret $TMPDIR/secret"))
        .compare()
}

#[test]
fn a_hook_clears_the_folder_in_which_the_plan_builds() -> Result<()> {
    let clear = "rm -rf app/build; mkdir app/build; echo empty > app/build/index";
    Setup::by_hand(&format!("{clear}; deploy app"))
        .hook(clear)
        .root(
            "app",
            at_plan("cp ../EDITION build/function; echo function > build/index")
                + &at_apply("cat build/*"),
        )
        .compare()
}

/// An archive holds the times of its files, and the plan holds the archive's hash.
#[test]
fn a_hook_packs_the_same_archive_for_the_apply() -> Result<()> {
    let pack =
        "tar -cf app/function.tar --format=pax --pax-option=exthdr.name=x,delete=[ac]time EDITION";
    let upload = at_plan("sha256sum function.tar > planned")
        + &at_apply("sha256sum -c planned; tar -xOf function.tar");
    Setup::by_hand(&format!("{pack}; deploy app"))
        .hook(pack)
        .root("app", upload)
        .compare()
}

#[test]
fn a_hook_writes_an_archive_and_its_checksum() -> Result<()> {
    let pack =
        "cd app; { cat ../EDITION; date +%N; } | gzip > function.gz; sha256sum function.gz > sums";
    Setup::by_hand(&format!("({pack}); deploy app"))
        .hook(pack)
        .root(
            "app",
            at_apply("sha256sum -c sums; zcat function.gz | sed 1q"),
        )
        .compare()
}

#[test]
fn variables_are_generated_for_every_workspace() -> Result<()> {
    let config = "
version: 3
projects:
  - {dir: app, workspace: staging}
  - {dir: app, workspace: prod}
";
    Setup::by_hand(
        "./generate; cd app; terraform init
        for name in staging prod; do terraform workspace new $name; plan_and_apply; done",
    )
    .hook("./generate")
    .script(
        "generate",
        r#"echo 'release = "@EDITION@"' > app/@EDITION@.auto.tfvars"#,
    )
    .file("atlantis.yaml", config)
    .root(
        "app",
        keeps_variable("release") + &at_apply("cat *.auto.tfvars"),
    )
    .compare()
}

#[test]
fn a_hook_initialises_the_project_to_validate_it() -> Result<()> {
    let validate = "terraform -chdir=app init -backend=false; terraform -chdir=app validate";
    Setup::by_hand(&format!("{validate}; deploy app"))
        .hook(validate)
        .file(
            "module/main.tf",
            at_plan("cp ../EDITION built") + &at_apply("cat built"),
        )
        .root("app", calls("../module"))
        .compare()
}

/// As a cost estimate does. The plan's JSON needs the providers.
#[test]
fn a_hook_reads_the_plan_files_afterwards() -> Result<()> {
    Setup::by_hand("deploy app; deploy db; ./estimate")
        .rule("post_workflow_hooks", json!([{"run": "./estimate", "commands": "plan"}]))
        .script(
            "estimate",
            r#"for plan in */*tfplan; do
              terraform -chdir="${plan%/*}" show -json "${plan#*/}" | grep -o '"input":"[a-z ]*"' | sort -u
            done > @STATES@/estimate"#,
        )
        .root("app", at_plan("true") + &keeps(r#""app @EDITION@""#))
        .root("db", keeps(r#""db @EDITION@""#))
        .compare()
}

#[test]
fn a_hook_publishes_what_the_apply_wrote() -> Result<()> {
    let publish = "cat app/inventory ~/kubeconfig > @STATES@/published";
    Setup::by_hand(&format!("deploy app; {publish}"))
        .rule(
            "post_workflow_hooks",
            json!([{"run": publish, "commands": "apply"}]),
        )
        .root("app", at_apply("tee inventory ~/kubeconfig < ../EDITION"))
        .compare()
}
