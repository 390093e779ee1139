//! A plan with no changes keeps nobody waiting.

use landfall_testbed::Files;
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
