//! The base moves under a project whose inputs are not complete.

use std::fs;

use landfall_testbed::{Files, Pull, REPO};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    flags::{projects, serving_quickly, with_flags},
    green::is_green,
    harness::*,
};

/// Each plan reads `data/text` by a computed path, so that nothing knows it for an input.
fn serving(flags: &str, keys: Value) -> Result<Scene> {
    serving_with(Scene::new()?, flags, keys, json!(["apply"]))
}

fn serving_with(world: Scene, flags: &str, keys: Value, apply: Value) -> Result<Scene> {
    let count = format!("echo >> {}", world.scratch("plans").display());
    let command = "cat $(echo __+data+text | tr _+ ./)";
    let read = json!({"env": {"name": "TF_VAR_text", "command": command}});
    let stages = json!({"plan": [{"run": count}, read, "init", "plan"], "apply": apply});
    let mut config = rules(keys);
    config["workflows"] = workflow(stages)["workflows"].take();
    with_flags(&world, flags).repos(config).start()?;
    world.commit([("data/text", "old")])?;
    Ok(world)
}

fn open<'w>(world: &'w Scene, dirs: &str) -> Result<Pull<'w>> {
    let reader = |dir| {
        let (file, text) = world.main_tf(dir, "${var.text}");
        (file, text + "variable \"text\" {}\n")
    };
    let pull = world.open(dirs.split(' ').map(reader).collect::<Files>())?;
    pull.news()?;
    Ok(pull)
}

fn plans(world: &Scene) -> Result<usize> {
    Ok(fs::read_to_string(world.scratch("plans"))?.lines().count())
}

#[test]
fn the_same_plan_is_applied_on_its_approval_and_merged() -> Result<()> {
    let world = serving("automerge", json!({"apply_requirements": ["approved"]}))?;
    let pull = open(&world, "a b")?;
    pull.review("reviewer", "APPROVED");
    world.commit([("notes.md", "x")])?;
    let answer = pull.say("atlantis apply")?;
    assert!(!answer.contains("Ran Plan"), "{answer}");
    assert_eq!(
        ["a", "b"].map(|it| world.applied(it).unwrap()),
        ["old", "old"]
    );
    assert_eq!(plans(&world)?, 4);
    assert!(pull.with(|pull| pull.merge_commit.is_some()));
    Ok(())
}

#[test]
fn another_plan_is_shown_and_waits_for_another_apply() -> Result<()> {
    let world = serving("", json!({"silence_pr_comments": ["plan"]}))?;
    let pull = open(&world, "a")?;
    world.commit([("data/text", "new")])?;
    assert_says(
        &pull.say("atlantis apply")?,
        ["Not applied", "\"new\"", "was planned again"],
    );
    assert_eq!(world.applied("a"), None);
    pull.say("atlantis apply")?;
    assert_eq!(
        (world.applied("a"), plans(&world)?),
        (Some("new".into()), 2)
    );
    Ok(())
}

#[test]
fn the_plans_hooks_run_on_the_revision_that_is_planned_again() -> Result<()> {
    let hook = json!({"run": "cp source data/text", "commands": "plan"});
    let world = serving("", json!({"pre_workflow_hooks": [hook]}))?;
    world.commit([("source", "first")])?;
    let pull = open(&world, "a")?;
    world.commit([("source", "second")])?;
    assert_says(&pull.say("atlantis apply")?, ["Not applied", "\"second\""]);
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("a"), Some("second".into()));
    Ok(())
}

#[test]
fn a_move_between_two_waves_holds_back_the_second() -> Result<()> {
    let world = Scene::new()?;
    let gate = world.gate("apply");
    let world = serving_with(
        world,
        "",
        json!({}),
        json!([{"run": gate.command()}, "apply"]),
    )?;
    let pull = open(&world, "a b")?;
    pull.comment("author", "atlantis apply")?;
    gate.await_arrivals(1)?;
    world.commit([("data/text", "new")])?;
    gate.open()?;
    assert_says(&pull.news()?, ["Apply complete", "Not applied"]);
    assert_eq!(
        (world.applied("a"), world.applied("b")),
        (Some("old".into()), None)
    );
    assert!(!is_green(&pull));
    pull.say("atlantis apply")?;
    assert_eq!(
        ["a", "b"].map(|it| world.applied(it).unwrap()),
        ["new", "new"]
    );
    assert!(is_green(&pull));
    Ok(())
}

#[test]
fn an_api_call_applies_nothing_that_the_base_has_overtaken() -> Result<()> {
    let world = Scene::new()?;
    let gate = world.gate("hook");
    let hooks = json!({"pre_workflow_hooks": [{"run": gate.command(), "commands": "apply"}]});
    let world = serving_with(world, "", hooks, json!(["apply"]))?;
    let pull = open(&world, "a")?;
    let call = json!({"Repository": REPO, "Type": "Github", "PR": 1, "Ref": pull.head(), "Paths": [{"Directory": "a"}]});
    let server = world.front()?;
    let (status, answer) = std::thread::scope(|threads| {
        let call = threads.spawn(|| server.api(Method::POST, "/api/apply", &call));
        gate.await_arrivals(1)?;
        world.commit([("data/text", "new")])?;
        gate.open()?;
        call.join().unwrap()
    })?;
    assert_says(&answer.to_string(), ["was planned again"]);
    assert_says(&pull.news()?, ["Not applied", "\"new\""]);
    assert!(status != 200 && world.applied("a").is_none());
    Ok(())
}

#[test]
fn green_lasts_only_until_the_base_moves_and_a_plan_brings_it_back() -> Result<()> {
    let world = serving("", json!({}))?;
    let pull = open(&world, "a")?;
    pull.say("atlantis apply")?;
    assert!(is_green(&pull));
    world.push([("notes.md", "x")])?;
    assert_says(&pull.news()?, ["no longer counts as fully applied"]);
    assert_eq!(pull.status("apply"), "pending");
    pull.say("atlantis plan")?;
    assert!(is_green(&pull));
    Ok(())
}

#[test]
fn the_branch_strategy_plans_nothing_again() -> Result<()> {
    let world = serving("checkout-strategy=branch", json!({}))?;
    let pull = open(&world, "a")?;
    world.push([("data/text", "new")])?;
    pull.say("atlantis apply")?;
    assert!(is_green(&pull));
    assert_eq!(
        (world.applied("a"), plans(&world)?),
        (Some("old".into()), 1)
    );
    Ok(())
}

#[test]
fn a_plan_that_cannot_be_compared_is_shown_once_however_often_the_base_moves() -> Result<()> {
    let world = serving_quickly("", json!({}))?;
    let pull = world.open(projects(&world, "a"))?;
    pull.news()?;
    world.commit([("notes.md", "1")])?;
    let answer = pull.say("atlantis apply")?;
    assert_says(&answer, ["planned a", "The next apply takes this one"]);
    assert!(!answer.contains("applied a"), "{answer}");
    world.push([("notes.md", "2")])?;
    assert_says(&pull.say("atlantis apply")?, ["applied a"]);
    assert!(is_green(&pull));
    Ok(())
}

#[test]
fn a_merge_queue_passes_only_the_files_on_which_it_was_applied() -> Result<()> {
    let world = serving_quickly("", json!({}))?;
    let pull = world.open(projects(&world, "a"))?;
    pull.news()?;
    pull.say("atlantis apply")?;
    let queue = |branch: &str, files: Files| -> Result<String> {
        let mut hub = world.hub.state();
        let head = hub.repo(REPO).commit(branch, files)?;
        let head_ref = format!("refs/heads/gh-readonly-queue/main/pr-1-{head}");
        let group = json!({"head_sha": head, "base_sha": head, "head_ref": head_ref});
        let event = json!({"action": "checks_requested", "merge_group": group});
        let hook = hub.hook("merge_group", REPO, "author", event);
        drop(hub);
        world.deliver(&hook).and(world.settle())?;
        let mut hub = world.hub.state();
        Ok(hub.repo(REPO).latest_statuses(&head)["atlantis/apply"]
            .state
            .clone())
    };
    assert_eq!(queue("alone", projects(&world, "a"))?, "success");
    assert_eq!(
        queue("behind", projects(&world, "a").with("notes.md", "x"))?,
        "failure"
    );
    Ok(())
}
