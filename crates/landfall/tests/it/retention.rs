//! Pull requests that outlast `--retention`, open or closed.

use std::{thread, time::Duration};

use landfall_testbed::{Pull, REPO, eventually, hub::Status};
use serde_json::{Value, json};

use crate::{harness::*, pages::Visitor};

fn forgetful(repos: Value) -> Result<Scene> {
    let world = Scene::new()?;
    let server = world
        .server()
        .flag("retention", "1s")
        .flag("audit-retention", "1s");
    server
        .flag("reconcile-interval", "300ms")
        .repos(repos)
        .start()?;
    Ok(world)
}

fn await_sweep(world: &Scene) -> Result<()> {
    world.settle()?;
    thread::sleep(Duration::from_secs(3));
    Ok(())
}

fn page(world: &Scene, pull: &Pull) -> Result<u16> {
    let path = format!("/pull?repo=localhost/{}&number={}", pull.repo, pull.number);
    Ok(Visitor::admin(world)?.get(&path)?.status)
}

#[test]
fn an_old_approval_still_holds_for_its_plan_and_for_no_other() -> Result<()> {
    let needs_approval = rules(json!({"apply_requirements": ["approved"]}));
    let world = forgetful(needs_approval.clone())?;
    let pull = world.open([world.main_tf("a", "x")])?;
    pull.news()?;
    pull.push([world.main_tf("a", "reviewed")])?.news()?;
    pull.review("reviewer", "APPROVED");
    pull.push([world.main_tf("a", "other")])?.news()?;
    await_sweep(&world)?;
    // The next plans must last until they are applied.
    world.front()?.kill();
    world.server().repos(needs_approval).start()?;
    pull.say("atlantis plan")?;
    assert_says(&pull.say("atlantis apply")?, ["approved again"]);
    pull.push([world.main_tf("a", "reviewed")])?.news()?;
    assert_says(&pull.say("atlantis apply")?, ["Apply complete"]);
    Ok(())
}

#[test]
fn a_swept_pull_request_is_no_news_and_comes_back_with_what_it_had_applied() -> Result<()> {
    let world = forgetful(json!({}))?;
    world.commit([world.main_tf("a", "base")])?;
    let applied = world.open([world.main_tf("a", "ahead")])?;
    applied.news()?;
    applied.say("atlantis apply")?;
    let planned = world.open([world.main_tf("b", "x")])?;
    planned.news()?;
    for pull in [&applied, &planned] {
        pull.close()?.news()?;
    }
    eventually("the sweep", world.patience, || {
        Ok((page(&world, &planned)? == 404).then_some(()))
    })?;
    await_sweep(&world)?;
    assert_eq!([applied.news()?, planned.news()?], ["", ""]);
    assert_eq!(
        [page(&world, &applied)?, page(&world, &planned)?],
        [200, 404]
    );

    for path in ["/", "/audit", "/project?repo=localhost/acme/infra&dir=a"] {
        assert_eq!(Visitor::admin(&world)?.get(path)?.status, 200, "{path}");
    }

    assert_says(&planned.reopen()?.news()?, ["1 to add"]);
    // It changes no project any more, and the cloud is still as it left it.
    applied.commit([world.main_tf("a", "base"), ("notes".into(), String::new())])?;
    assert_says(&applied.reopen()?.news()?, ["1 to change"]);
    assert_ne!(applied.status("apply"), "success");
    Ok(())
}

#[test]
fn a_green_that_no_longer_holds_is_taken_back_at_a_late_reopening() -> Result<()> {
    let world = forgetful(json!({}))?;
    world.commit([("a/main.tf", world.backend("a"))])?;
    let pull = world.open([("a/notes.tf", "# nothing\n")])?;
    pull.news()?;
    assert_eq!(pull.status("apply"), "success");
    pull.close()?;
    await_sweep(&world)?;
    world.commit([world.main_tf("a", "x")])?;
    assert_says(&pull.reopen()?.news()?, ["1 to add"]);
    assert_eq!(pull.status("apply"), "pending");
    Ok(())
}

#[test]
fn a_green_of_a_forgotten_pull_request_does_not_pass_for_another_with_its_commit() -> Result<()> {
    let world = forgetful(json!({}))?;
    let pull = world.prepare(REPO, [world.main_tf("a", "x")], |_| {})?;
    let green = Status {
        id: 1,
        commit: pull.head(),
        context: "atlantis/apply".into(),
        state: "success".into(),
        description: Value::Null,
        url: Value::Null,
    };
    world.hub.state().repo(REPO).statuses.push(green);
    await_sweep(&world)?;
    assert_says(&pull.announce("opened")?.news()?, ["1 to add"]);
    assert_eq!(pull.status("apply"), "pending");
    Ok(())
}

#[test]
fn a_plan_that_is_swept_is_no_longer_ready_to_apply() -> Result<()> {
    let world = forgetful(json!({}))?;
    let pull = world.open([world.main_tf("a", "one")])?;
    pull.news()?;
    await_sweep(&world)?;

    assert_says(&pull.say("atlantis status")?, ["Its stored plan is gone"]);
    Ok(())
}
