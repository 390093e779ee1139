//! What a green plan has passed over is said.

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

#[test]
fn a_workspace_that_was_applied_by_name_counts_in_later_changes() -> Result<()> {
    let world = Scene::serving()?;
    let first = world.open([world.main_tf("a", "one")])?;
    first.news()?;
    first.say("atlantis plan -d a -w prod")?;
    first.say("atlantis apply")?;
    first.merge()?.news()?;

    let pull = world.open([world.main_tf("a", "two")])?;
    assert_says(&pull.news()?, ["is live", "atlantis plan -d a -w prod"]);
    pull.say("atlantis apply")?;
    assert_eq!(pull.status("apply"), "pending");
    pull.say("atlantis plan -d a -w prod")?;
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("a@prod").as_deref(), Some("two"));
    assert_eq!(pull.status("apply"), "success");
    Ok(())
}
