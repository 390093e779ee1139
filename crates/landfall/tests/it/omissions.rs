//! What a green plan has passed over is said.

use landfall_testbed::{Entry, Files};
use serde_json::json;

use crate::harness::*;

#[test]
fn a_plan_says_that_other_workspaces_are_not_planned() -> Result<()> {
    let world = Scene::serving()?;
    let pull = world.open([world.main_tf("a", "${terraform.workspace}")])?;
    assert_says(&pull.news()?, ["1 to add", "only in the workspace"]);
    Ok(())
}

#[test]
fn a_mistyped_dir_is_pointed_out_to_whoever_changes_the_list() -> Result<()> {
    let world = Scene::serving()?;
    let list = (
        "atlantis.yaml".to_owned(),
        "version: 3\nprojects: [{dir: prdo}]\n".to_owned(),
    );
    let pull = world.open([list.clone(), world.main_tf("prod", "one")])?;
    assert_says(&pull.news()?, ["atlantis.yaml:2", "prdo", "does not exist"]);
    world.commit([list])?;
    assert!(!world.open([("notes.md", "x")])?.news()?.contains("prdo"));
    Ok(())
}

/// `a` is live in `default`, and in `prod` with these arguments.
fn with_prod(arguments: &str) -> Result<Scene> {
    let world = Scene::serving()?;
    let variable = (
        "a/stage.tf".into(),
        "variable \"stage\" { default = \"\" }".into(),
    );
    let first = world.open([world.main_tf("a", "one${var.stage}"), variable])?;
    first.news()?;
    first.say(&format!("atlantis plan -d a -w prod {arguments}"))?;
    first.say("atlantis apply")?;
    first.merge()?.news()?;
    Ok(world)
}

#[test]
fn a_workspace_that_was_applied_by_name_counts_until_it_is_destroyed() -> Result<()> {
    let world = with_prod("")?;
    let moved = ("b/main.tf".to_owned(), world.project("a", "two"));
    let deleted = ["a/main.tf", "a/stage.tf"].into_iter();
    let pull =
        world.open(deleted.fold(Files::from([moved]), |all, it| all.with(it, Entry::Deleted)))?;
    let by_name = "atlantis plan -d b -w prod";
    assert_says(&pull.news()?, [by_name]);
    assert_says(&pull.say("atlantis apply")?, [by_name]);
    assert_eq!(pull.status("apply"), "pending");
    assert_eq!(world.applied("a@prod").as_deref(), Some("one"));

    pull.say(&format!("{by_name} -- -destroy"))?;
    pull.say("atlantis apply")?;
    assert_eq!(pull.status("apply"), "success");
    pull.push([("notes.md", "x")])?.news()?;
    pull.say("atlantis apply")?;
    assert_eq!(world.resources("a@prod"), NONE);
    assert!(!pull.merge()?.news()?.contains("not applied"));
    let next = world.open([("b/main.tf", world.project("a", "three"))])?;
    assert!(!next.news()?.contains("prod"));
    Ok(())
}

#[test]
fn a_workspace_that_had_variables_is_not_planned_without_them() -> Result<()> {
    let world = with_prod("-- -var stage=-prod")?;
    let pull = world.open([world.main_tf("a", "two${var.stage}")])?;
    pull.news()?;
    pull.merge()?.news()?;
    for command in ["atlantis plan", "atlantis plan -d a -w prod"] {
        let said = pull.say(command)?;
        assert_says(&said, ["plan -d a -w prod", "`-var`", "pull #1,"]);
        assert!(!said.contains("stage=-prod"), "{said}");
    }
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("a@prod").as_deref(), Some("one-prod"));
    pull.say("atlantis plan -d a -w prod -- -var stage=-prod")?;
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("a@prod").as_deref(), Some("two-prod"));
    Ok(())
}

#[test]
fn a_push_does_not_destroy_a_workspace_that_somebody_has_built_again() -> Result<()> {
    let world = with_prod("")?;
    let first = world.open([("a/notes.tf", "# one")])?;
    first.news()?;
    for command in ["plan -d a -w prod -- -destroy", "apply", "unlock"] {
        first.say(&format!("atlantis {command}"))?;
    }
    let second = world.open([("a/more.tf", "# two")])?;
    second.news()?;
    second.say("atlantis plan -d a -w prod")?;
    second.say("atlantis apply")?;
    second.merge()?.news()?;
    first.push([("notes.md", "x")])?.news()?;
    first.say("atlantis apply")?;
    assert_eq!(world.applied("a@prod").as_deref(), Some("one"));
    Ok(())
}

#[test]
fn a_push_does_not_take_up_a_destroy_that_has_failed() -> Result<()> {
    let world = with_prod("")?;
    let guard = r#"resource "terraform_data" "guard" {
      input = terraform_data.main.id
      provisioner "local-exec" {
        when    = destroy
        command = "false"
      }
    }"#;
    let pull = world.open([("a/guard.tf", guard)])?;
    pull.news()?;
    for arguments in ["", "-- -destroy"] {
        pull.say(&format!("atlantis plan -d a -w prod {arguments}"))?;
        pull.say("atlantis apply -d a -w prod")?;
    }
    assert_eq!(pull.status("apply"), "failure");
    let said = pull.push([("notes.md", "x")])?.news()?;
    assert_says(&said, ["prod"]);
    assert!(!said.contains("2 to destroy"), "{said}");
    Ok(())
}

#[test]
fn a_workspaces_variables_are_needed_until_the_files_are_known_to_be_enough() -> Result<()> {
    let world = with_prod("-- -var stage=-prod")?;
    let by_name = "atlantis plan -d a -w prod";
    let narrowed = world.open([("notes.md", "x")])?;
    narrowed.news()?;
    narrowed.say(&format!("{by_name} -- -refresh-only"))?;
    narrowed.say("atlantis apply")?;
    assert_says(&narrowed.say(by_name)?, ["pull #1,"]);

    narrowed.say(&format!("{by_name} -- -var stage=-trial"))?;
    narrowed.say("atlantis apply")?;
    assert_says(&narrowed.say(by_name)?, ["pull #2,"]);
    narrowed.close()?.news()?;
    let revert = "atlantis revert -d a -w prod";
    assert_says(&narrowed.say("atlantis revert")?, ["pull #1,", revert]);
    narrowed.say(&format!("{revert} -- -var stage=-prod"))?;
    narrowed.say("atlantis apply")?;
    assert_eq!(world.applied("a@prod").as_deref(), Some("one-prod"));

    let values = ("a/env/prod.tfvars".to_owned(), "stage = \"-prod\"".into());
    let abandoned = world.open([values.clone(), world.main_tf("a", "trial${var.stage}")])?;
    abandoned.news()?;
    abandoned.say(&format!("{by_name} -- -input=false"))?;
    abandoned.say("atlantis apply")?;
    abandoned.close()?.news()?;
    let other = world.open([("notes.md", "y")])?;
    other.news()?;
    assert_says(&other.say(by_name)?, ["`-var`", "pull #2,"]);
    abandoned.say(&format!("{revert} -- -var stage=-prod"))?;
    abandoned.say("atlantis apply")?;

    let in_file = world.open([values])?;
    in_file.news()?;
    assert_says(
        &in_file.say(&format!("{by_name} -- -input=false"))?,
        ["No changes"],
    );
    in_file.merge()?.news()?;
    let next = world.open([world.main_tf("a", "two${var.stage}")])?;
    next.news()?;
    assert_says(&next.say(by_name)?, ["two-prod"]);
    Ok(())
}

#[test]
fn a_destroyed_workspace_stays_gone_though_only_its_scripts_can_read_the_state() -> Result<()> {
    let world = Scene::new()?;
    // Its data directory is not the one that the server looks in.
    let run = |command: &str| json!([{"run": format!("export TF_DATA_DIR=.own TF_WORKSPACE=$WORKSPACE; terraform init -input=false && {command}")}]);
    let plan = run("terraform plan -out $PLANFILE $(printf %s \"$COMMENT_ARGS\" | tr -d '\\\\')");
    let steps = json!({"plan": plan, "apply": run("terraform apply $PLANFILE")});
    world.server().repos(workflow(steps)).start()?;
    let first = world.open([world.main_tf("a", "one")])?;
    first.news()?;
    first.say("atlantis plan -d a -w prod")?;
    first.say("atlantis apply")?;
    first.merge()?.news()?;
    assert_eq!(world.applied("a@prod").as_deref(), Some("one"));

    let pull = world.open([("a/notes.tf", "# one")])?;
    pull.news()?;
    pull.say("atlantis plan -d a -w prod -- -destroy")?;
    assert_says(&pull.say("atlantis apply")?, ["1 destroyed"]);
    pull.push([("notes.md", "x")])?.news()?;
    pull.say("atlantis apply")?;
    assert_eq!(world.resources("a@prod"), NONE);
    Ok(())
}

#[test]
fn a_revert_does_not_take_a_workspace_that_was_never_seen_before_to_need_no_variables() -> Result<()>
{
    let world = Scene::serving()?;
    let variable = (
        "a/stage.tf".into(),
        "variable \"stage\" { default = \"\" }".into(),
    );
    world.commit([world.main_tf("a", "one${var.stage}"), variable])?;
    let pull = world.open([("notes.md", "x")])?;
    pull.news()?;
    pull.say("atlantis plan -d a -w prod -- -var stage=-prod")?;
    pull.say("atlantis apply")?;
    pull.close()?.news()?;
    assert_says(&pull.say("atlantis revert")?, ["`-var`", "pull #1,"]);
    Ok(())
}
