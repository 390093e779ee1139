//! Whatever a plan's scripts do to files, the apply finds it so.

use serde_json::json;

use super::*;
use crate::harness::Result;

/// One step runs `prepare` before the plan, and the apply runs `look`.
fn prepared(prepare: &str, look: &str) -> Setup {
    Setup::by_hand("(cd app; ./prepare); deploy app")
        .plan(json!([{"run": "./prepare"}, "init", "plan"]))
        .script("app/prepare", prepare)
        .root("app", at_apply(look))
}

#[test]
fn links_of_every_kind() -> Result<()> {
    prepared(
        r#"mkdir -p node_modules/.bin node_modules/tool
        cp ../EDITION node_modules/tool/cli
        ln -s ../tool/cli node_modules/.bin/relative
        ln -s "$PWD/node_modules/tool" absolute
        ln -s nowhere dangling
        ln node_modules/tool/cli hard
        cp ../EDITION ~/edition; ln -s ~/edition to-home
        ln -s "$PWD/../EDITION" "$TMPDIR/to-checkout""#,
        "cat node_modules/.bin/relative absolute/cli hard to-home $TMPDIR/to-checkout; readlink dangling",
    )
    .compare()
}

#[test]
fn empty_folders_and_modes() -> Result<()> {
    prepared(
        r#"mkdir -p "out/$(cat ../EDITION)/logs"; mkdir -m 700 out/keys
        (umask 77; touch out/key); touch out/bootstrap; chmod 755 out/bootstrap; chmod +x tracked"#,
        "find out tracked -printf '%p %y %m\\n' | sort",
    )
    .file("app/tracked", "")
    .compare()
}

/// Go keeps its modules so.
#[test]
fn read_only_folders_that_a_hook_makes_and_a_step_adds_to() -> Result<()> {
    Setup::by_hand("./download by-hook; ./download by-step; deploy app; chmod -R u+w . ~")
        .hook("./download by-hook")
        .plan(json!([{"run": "cd .. && ./download by-step"}, "init", "plan"]))
        .script(
            "download",
            r#"for cache in vendor ~/go; do
              mkdir -p "$cache/mod"; chmod u+w "$cache/mod"
              cp EDITION "$cache/mod/$1"; chmod -R a-w "$cache/mod"
            done"#,
        )
        .root(
            "app",
            at_apply("cat ../vendor/mod/* ~/go/mod/*; stat -c %a ../vendor/mod ~/go/mod"),
        )
        .compare()
}

#[test]
fn names_that_are_not_utf_8_or_are_awkward() -> Result<()> {
    prepared(
        r#"mkdir site; cd site
        for name in 'caf\351' 'two\nlines' 'a b' 'back\\slash' '*' 'é' '.git'; do
          mkdir "./$(printf "$name")"; cp ../../EDITION "./$(printf "$name")/$(printf "$name")"
        done"#,
        "find site -type f | LC_ALL=C sort | od -c; find site -type f -exec cat {} +",
    )
    .compare()
}

#[test]
fn tracked_files_that_a_step_rewrites_moves_and_deletes() -> Result<()> {
    prepared(
        r#"cd conf; sed -i "s/VERSION/$(cat ../../EDITION)/" task.json
        mv prod.env .env; rm -r tests; rm was-file; mkdir was-file; rm -r was-folder; echo now > was-folder"#,
        "find conf -printf '%p %y\\n' | sort; cat conf/task.json conf/.env",
    )
    .file("app/conf/task.json", "VERSION")
    .file("app/conf/prod.env", "prod")
    .file("app/conf/tests/one", "")
    .file("app/conf/was-file", "")
    .file("app/conf/was-folder/one", "")
    .compare()
}

#[test]
fn shared_files_that_are_linked_into_each_project() -> Result<()> {
    Setup::by_hand("deploy app")
        .root("app", at_apply("cat current/name"))
        .file("shared/variables.tf", keeps_variable("release"))
        .link("app/variables.tf", "../shared/variables.tf")
        .link("app/release.auto.tfvars", "current/release.tfvars")
        .link("app/current", "../releases/@EDITION@")
        .file("releases/draft/release.tfvars", r#"release = "draft""#)
        .file("releases/draft/name", "draft")
        .file("releases/final/release.tfvars", r#"release = "final""#)
        .file("releases/final/name", "final")
        .compare()
}

#[test]
fn a_repository_that_has_a_file_named_like_the_plans_json() -> Result<()> {
    Setup::by_hand("deploy app")
        .plan(json!(["init", "plan", "show"]))
        .root("app", at_apply("cat default.json"))
        .file("app/default.json", r#"{"edition": "@EDITION@"}"#)
        .compare()
}

/// Were the sources newer than the plan, `make` would plan again, and apply what nobody has seen.
#[test]
fn a_makefile_whose_apply_depends_on_its_plan() -> Result<()> {
    let makefile = "\
tfplan: main.tf
\tterraform init
\tterraform plan -out=tfplan -var release=$(RELEASE)
apply: tfplan
\tterraform apply tfplan
";
    Setup::by_hand("cd app; make tfplan RELEASE=$(cat ../EDITION); make apply")
        .plan(json!([{"run": "make tfplan RELEASE=$(cat ../EDITION) && cp tfplan $PLANFILE"}]))
        .apply(json!([{"run": "make apply"}]))
        .root("app", keeps_variable("release"))
        .file("app/Makefile", makefile)
        .compare()
}

#[test]
fn variables_from_a_credentials_script() -> Result<()> {
    let login = json!({"multienv": "./login"});
    let region = json!({"env": {"name": "REGION", "command": "echo warning >&2; echo north"}});
    Setup::by_hand("export TOKEN='final, with a comma' TF_VAR_role=final REGION=north; deploy app")
        .plan(json!([login, "init", "plan"]))
        .apply(json!([login, region, "apply"]))
        .script(
            "app/login",
            r#"echo Signing in >&2; echo 'TOKEN="@EDITION@, with a comma",TF_VAR_role=@EDITION@'"#,
        )
        .root(
            "app",
            keeps_variable("role") + &at_apply(r#"echo "$TOKEN" "$REGION""#),
        )
        .compare()
}
