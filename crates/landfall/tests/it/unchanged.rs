//! A plan with no changes keeps nobody waiting.

use landfall_testbed::{Entry, Files};
use serde_json::json;

use crate::{flags::with_flags, harness::*};

const REMARK: (&str, &str) = ("a/note.tf", "# a remark\n");

/// Applies and merges these files.
pub fn deploy(world: &Scene, files: impl Into<Files>) -> Result<()> {
    let pull = world.open(files)?;
    let said = pull.news()? + &pull.say("atlantis apply")?;
    assert_eq!(pull.status("apply"), "success", "{said}");
    if !pull.with(|it| it.closed) {
        pull.merge()?;
    }
    world.settle()
}

#[test]
fn the_next_pull_request_plans_and_applies_at_once_and_ends_the_green() -> Result<()> {
    let world = Scene::serving()?;
    deploy(&world, [world.main_tf("a", "one")])?;
    let bot = world.open([REMARK])?;
    bot.news()?;
    let urgent = world.open([world.main_tf("a", "urgent")])?;
    urgent.news()?;
    assert_eq!(urgent.replies().len(), 1);
    assert_eq!(urgent.status("plan"), "success");
    assert_eq!(bot.status("apply"), "success");

    urgent.say("atlantis apply")?;
    assert_eq!(world.applied("a").as_deref(), Some("urgent"));
    assert_eq!(bot.status("apply"), "pending");
    bot.say("atlantis apply")?;
    assert_eq!(bot.status("apply"), "pending");
    Ok(())
}

#[test]
fn an_automerge_needs_no_lock_for_a_plan_without_changes() -> Result<()> {
    let world = Scene::new()?;
    with_flags(&world, "automerge=true").start()?;
    deploy(&world, [world.main_tf("a", "one")])?;
    let bot = world.open([REMARK])?;
    bot.news()?;
    let holder = world.open([world.main_tf("a", "two")])?;
    holder.news()?;
    assert_says(
        &bot.say("atlantis status")?,
        ["Comment `atlantis apply` to have it merged"],
    );

    assert_says(&bot.say("atlantis apply")?, ["Terraform was not run"]);
    assert!(bot.with(|it| it.closed));
    assert_eq!(world.locks()?.len(), 1);
    assert_eq!(holder.status("plan"), "success");
    Ok(())
}

#[test]
fn only_a_script_in_the_apply_keeps_the_lock() -> Result<()> {
    for (stages, locks) in [
        (json!({"plan": ["init", "plan", {"run": "true"}]}), 0),
        (json!({"apply": ["apply", {"run": "true"}]}), 1),
    ] {
        let world = Scene::with_repos(workflow(stages))?;
        deploy(&world, [world.main_tf("a", "one")])?;
        let bot = world.open([REMARK])?;
        bot.news()?;
        assert_eq!(bot.status("apply"), "success");
        assert_eq!(world.locks()?.len(), locks);
    }
    Ok(())
}

#[test]
fn an_apply_of_every_plan_leaves_an_unchanged_project_free() -> Result<()> {
    let world = Scene::serving()?;
    deploy(&world, [world.main_tf("a", "one")])?;
    let pull =
        world.open(Files::from([world.main_tf("b", "one")]).with("a/note.tf", "# A remark\n"))?;
    pull.news()?;
    assert_says(&pull.say("atlantis apply")?, ["0 added", "2 successful"]);
    assert_eq!(
        (pull.status("apply"), world.locks()?.len()),
        ("success".into(), 1)
    );
    Ok(())
}

#[test]
fn the_green_ends_when_the_state_is_changed_under_a_new_directory() -> Result<()> {
    let world = Scene::new()?;
    let address = format!(
        "-backend-config=path={}",
        world.scratch("a.tfstate").display()
    );
    let stages = json!({"plan": [{"init": {"extra_args": [address]}}, "plan"]});
    world.server().repos(workflow(stages)).start()?;
    let code = |value| world.project("a", value) + &"# It shows as a rename.\n".repeat(20);
    deploy(&world, [("a/main.tf", code("one"))])?;
    let bot = world.open([("a/note.tf", "# A remark\n")])?;
    bot.news()?;
    assert_eq!(bot.status("apply"), "success");
    let other =
        world.open(Files::from([("b/main.tf", code("two"))]).with("a/main.tf", Entry::Deleted))?;
    other.news()?;
    assert_says(&other.say("atlantis apply")?, ["Apply complete"]);
    assert_eq!(bot.status("apply"), "pending");
    Ok(())
}

#[test]
fn a_plan_whose_state_was_rewritten_meanwhile_asks_for_a_new_one() -> Result<()> {
    let world = Scene::serving()?;
    deploy(&world, [world.main_tf("a", "one")])?;
    let bot = world.open([REMARK])?;
    bot.news()?;
    let mut state = world.state("a");
    state["serial"] = 99.into();
    std::fs::write(world.root().join("state/a.tfstate"), state.to_string())?;
    assert_says(
        &bot.say("atlantis apply")?,
        ["changed this project's state", "`atlantis plan -d a`"],
    );
    assert_eq!(
        (bot.status("apply"), world.locks()?.len()),
        ("pending".into(), 0)
    );
    Ok(())
}
