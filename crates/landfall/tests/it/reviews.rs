//! An approval covers the plan that its reviewer saw.

use landfall_testbed::Files;
use serde_json::json;

use crate::{flags::projects, green::calling, harness::*};

const VARIABLE: &str = r#"variable "command" { default = "true" }
resource "terraform_data" "run" {
  provisioner "local-exec" { command = var.command }
}"#;

fn with_variable(world: &Scene) -> Files {
    projects(world, "a").with("a/run.tf", VARIABLE)
}

#[test]
fn another_value_for_a_variable_needs_another_review_even_with_comments_silenced() -> Result<()> {
    let world = Scene::with_repos(rules(
        json!({"apply_requirements": ["approved"], "silence_pr_comments": ["plan"]}),
    ))?;
    let pull = world.open(with_variable(&world))?;
    assert_eq!(pull.news()?, "");
    pull.review("reviewer", "APPROVED");
    assert_says(
        &pull.say("atlantis plan -- -var command=date")?,
        ["command=date"],
    );
    assert_says(&pull.say("atlantis apply")?, ["Apply Failed", "variable"]);
    pull.review("reviewer", "APPROVED");
    assert_says(&pull.say("atlantis apply")?, ["Apply complete"]);
    Ok(())
}

#[test]
fn a_plan_that_replaces_the_one_on_the_page_is_not_silenced() -> Result<()> {
    let world = Scene::with_repos(rules(
        json!({"apply_requirements": ["approved"], "silence_pr_comments": ["plan"]}),
    ))?;
    let pull = world.open(with_variable(&world))?;
    pull.say("atlantis plan -- -var command=date")?;
    assert_says(&pull.say("atlantis plan")?, ["Ran Plan"]);
    Ok(())
}

#[test]
fn a_review_of_the_code_covers_no_project_outside_it_nor_one_that_the_base_brings() -> Result<()> {
    let world = Scene::with_repos(rules(json!({"apply_requirements": ["approved"]})))?;
    world.commit(projects(&world, "a b").with("modules/m/main.tf", resource("old")))?;
    let pull = world.open([("modules/m/new.tf", resource("new"))])?;
    pull.news()?;
    pull.review("reviewer", "APPROVED");
    world.commit([("a/m.tf", calling("m"))])?;
    pull.say("atlantis plan")?;
    pull.say("atlantis plan -d b")?;
    assert_says(&pull.say("atlantis apply")?, ["approved again"]);
    assert_eq!([world.resources("a"), world.resources("b")], [NONE, NONE]);
    pull.review("reviewer", "APPROVED");
    pull.say("atlantis apply")?;
    assert_eq!(pull.status("apply"), "success");
    Ok(())
}

#[test]
fn a_review_that_the_forge_moves_to_a_new_head_still_stands_for_the_old_plan() -> Result<()> {
    let world = Scene::with_repos(rules(json!({"apply_requirements": ["approved"]})))?;
    let pull = world.open(projects(&world, "a"))?;
    pull.news()?;
    pull.review("reviewer", "APPROVED");
    pull.commit([("a/more.tf", resource("more"))])?
        .move_reviews_to_head();
    pull.announce("synchronize")?;
    assert_says(
        &pull.say("atlantis apply")?,
        ["Apply Failed", "terraform_data.more"],
    );
    assert_eq!(world.resources("a"), NONE);
    Ok(())
}

#[test]
fn the_merger_is_who_applied() -> Result<()> {
    let world = Scene::with_repos(rules(json!({"apply_mode": "after_merge"})))?;
    let pull = world.open(projects(&world, "a"))?;
    pull.news()?;
    assert_says(&pull.merge_as("maintainer")?.news()?, ["Apply complete"]);
    let (_, audit) = world.front()?.api(
        reqwest::Method::GET,
        "/api/v1/audit?action=apply",
        &json!(null),
    )?;
    assert_eq!(audit["entries"]["items"][0]["actor"], "maintainer");
    assert_eq!(world.locks()?, NONE);
    Ok(())
}

/// The base brings a resource into the reviewed project, and GitHub lets the approval name the updated head.
fn apply_after_update_branch(is_planned: bool, is_announced: bool) -> Result<()> {
    let world = Scene::new()?;
    let repos = rules(json!({"apply_requirements": ["approved"]}));
    world
        .server()
        .repos(repos)
        .flag("disable-autoplan", !is_planned)
        .start()?;
    world.commit(projects(&world, "a"))?;
    let pull = world.open([("a/own.tf", resource("own"))])?;
    pull.news()?;
    pull.review("reviewer", "APPROVED");
    world.commit([("a/more.tf", resource("more"))])?;
    pull.update_branch()?;
    if is_announced {
        pull.announce("synchronize")?.news()?;
    }
    assert_says(&pull.say("atlantis plan")?, ["terraform_data.more"]);
    assert_says(&pull.say("atlantis apply")?, ["Apply Failed", "approved"]);
    assert_eq!(world.resources("a"), NONE);
    pull.review("reviewer", "APPROVED");
    assert_says(&pull.say("atlantis apply")?, ["Apply complete"]);
    Ok(())
}

#[test]
fn update_branch_gets_no_unseen_plan_approved() -> Result<()> {
    apply_after_update_branch(true, true)
}

#[test]
fn update_branch_gets_no_unseen_plan_approved_if_its_webhook_is_lost() -> Result<()> {
    apply_after_update_branch(true, false)
}

#[test]
fn update_branch_gets_no_unseen_plan_approved_if_the_review_came_before_any() -> Result<()> {
    apply_after_update_branch(false, true)?;
    apply_after_update_branch(false, false)
}
