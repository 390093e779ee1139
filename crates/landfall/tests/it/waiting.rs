//! Commands and pull requests wait for each other instead of failing.

use std::fs;

use insta::assert_snapshot;
use landfall_testbed::{Files, REPO, eventually};
use reqwest::Method;
use serde_json::json;

use crate::harness::*;

/// Adds the resource `name` to each of these projects.
fn adding(name: &str, dirs: &[&str]) -> Files {
    dirs.iter().fold(Files::default(), |files, dir| {
        files.with(format!("{dir}/{name}.tf"), resource(name))
    })
}

fn with_projects(world: Scene, dirs: &[&str]) -> Result<Scene> {
    world.commit(
        dirs.iter()
            .map(|dir| world.main_tf(dir, "old"))
            .collect::<Vec<_>>(),
    )?;
    Ok(world)
}

#[test]
fn the_line_is_first_come_first_served_and_previews_take_no_state_lock() -> Result<()> {
    let world = with_projects(Scene::new()?, &["db"])?;
    let note = format!(
        "echo \"$PULL_NUM $TF_CLI_ARGS_plan\" >> {}",
        world.scratch("plans").display()
    );
    world
        .server()
        .repos(workflow(json!({"plan": [{"run": note}, "init", "plan"]})))
        .start()?;
    let mut pulls = Vec::new();
    for name in ["first", "second", "third"] {
        pulls.push(world.open(adding(name, &["db"]))?);
        world.settle()?;
    }
    assert_snapshot!("in_line", world.steady(&pulls[2].news()?));
    assert_eq!(
        [pulls[2].status("plan"), pulls[2].status("plan: db/default")],
        ["pending", "pending"]
    );
    assert_says(
        &pulls[2].say("atlantis apply -d db")?,
        ["Apply Failed", "in line for its lock"],
    );
    assert_eq!(
        fs::read_to_string(world.scratch("plans"))?.replace(' ', ""),
        "1\n2-lock=false\n3-lock=false\n"
    );

    // Leaving the line ends its pending statuses, and the others move up.
    pulls[1].say("atlantis unlock")?;
    assert_eq!(pulls[1].status("plan"), "failure");
    pulls[0].say("atlantis apply")?;
    assert_says(
        &pulls[2].say("atlantis plan")?,
        ["locked by pull #1, whose unmerged changes may be live"],
    );
    pulls[0].merge()?;
    assert_says(&pulls[2].news()?, ["1 to add", "atlantis apply -d db"]);
    assert_eq!(world.locks()?, ["db#3"]);
    pulls[2].say("atlantis apply")?;
    assert_eq!(world.resources("db"), ["first", "main", "third"]);
    Ok(())
}

#[test]
fn in_a_cycle_of_three_the_youngest_gives_way() -> Result<()> {
    let world = with_projects(Scene::serving()?, &["a", "b", "c"])?;
    let pulls = [
        world.open(adding("one", &["a"]))?,
        world.open(adding("two", &["b"]))?,
        world.open(adding("three", &["c"]))?,
    ];
    for (pull, name, dir) in [
        (&pulls[2], "three", "a"),
        (&pulls[1], "two", "c"),
        (&pulls[0], "one", "b"),
    ] {
        world.settle()?;
        pull.push(adding(name, &[dir]))?;
    }
    assert_says(
        &pulls[2].news()?,
        [
            "#1, pull #2 were waiting for each other",
            "back in line for `c`",
        ],
    );
    assert_eq!(world.locks()?, ["a#1", "b#2", "c#2"]);
    assert_says(&pulls[2].say("atlantis apply -d c")?, ["Apply Failed"]);
    for pull in [&pulls[1], &pulls[0], &pulls[2]] {
        assert_says(&pull.say("atlantis apply")?, ["2 successful"]);
        pull.merge()?;
    }
    world.settle()?;
    assert_eq!(
        (world.locks()?, world.resources("c")),
        (vec![], ["main", "three", "two"].map(String::from).into())
    );
    Ok(())
}

#[test]
fn a_turn_that_cannot_be_planned_passes_to_the_next() -> Result<()> {
    let world = with_projects(Scene::serving()?, &["db"])?;
    let holder = world.open([world.main_tf("db", "merged")])?;
    holder.news()?;
    let conflicting = world.open([world.main_tf("db", "conflicting")])?;
    conflicting.news()?;
    let last = world.open(adding("last", &["db"]))?;
    world.settle()?;
    holder.merge()?;
    assert_says(&conflicting.news()?, ["merge conflict"]);
    assert_eq!(
        [conflicting.status("plan"), last.status("plan")],
        ["failure", "success"]
    );
    assert_eq!(world.locks()?, ["db#3"]);
    Ok(())
}

#[test]
fn a_project_that_leaves_is_unlocked_unless_it_was_applied() -> Result<()> {
    let world = with_projects(Scene::serving()?, &["applied", "planned", "stays"])?;
    let pull = world.open(adding("x", &["applied", "planned", "stays"]))?;
    pull.say("atlantis apply -d applied")?;
    pull.force_push(adding("y", &["stays"]))?.news()?;
    assert_eq!(world.locks()?, ["applied#1", "stays#1"]);
    Ok(())
}

#[test]
fn nothing_disturbs_a_running_apply_or_frees_its_lock() -> Result<()> {
    let world = with_projects(Scene::new()?, &["db"])?;
    let gate = world.gate("apply");
    let server = world
        .server()
        .repos(workflow(
            json!({"apply": [{"run": gate.command()}, "apply"]}),
        ))
        .start()?;
    let pull = world.open([world.main_tf("db", "first")])?;
    pull.news()?;
    pull.comment("author", "atlantis apply")?;
    gate.await_arrivals(1)?;
    pull.push([world.main_tf("db", "second")])?
        .comment("author", "atlantis unlock")?
        .close()?;
    let (status, _) = server.api(
        reqwest::Method::DELETE,
        "/locks?id=acme/infra/db/default/",
        &json!(null),
    )?;
    assert_eq!((status, world.locks()?), (409, vec!["db#1".to_owned()]));
    gate.open()?;
    assert_says(&pull.news()?, ["Apply complete!"]);
    assert_eq!(
        (world.applied("db"), world.locks()?),
        (Some("first".into()), vec![])
    );
    Ok(())
}

#[test]
fn a_push_and_a_close_stop_a_running_plan_and_leave_no_status_pending() -> Result<()> {
    let world = Scene::new()?;
    let gate = world.gate("plan");
    world
        .server()
        .repos(workflow(
            json!({"plan": [{"run": gate.command()}, "init", "plan"]}),
        ))
        .start()?;
    let pull = world.open([world.main_tf("db", "first")])?;
    gate.await_arrivals(1)?;
    let first = pull.head();
    pull.push([world.main_tf("db", "second")])?;
    gate.await_arrivals(2)?;
    assert!(!pull.close()?.news()?.contains("Ran Plan"));
    for commit in [first, pull.head()] {
        let mut hub = world.hub.state();
        let statuses = hub.repo(REPO).latest_statuses(&commit);
        assert!(
            !statuses.is_empty() && statuses.values().all(|status| status.state == "failure"),
            "{statuses:?}"
        );
    }
    assert_eq!(world.locks()?, NONE);
    Ok(())
}

#[test]
fn an_apply_whose_webhook_is_late_does_not_reach_a_newer_plan() -> Result<()> {
    let world = Scene::serving()?;
    let pull = world.open([world.main_tf("db", "reviewed")])?;
    pull.news()?;
    let delayed = pull.write("author", "atlantis apply");
    pull.push([world.main_tf("db", "unseen")])?.news()?;
    world.deliver(&delayed)?;
    assert_says(&pull.news()?, ["was not published when this was asked for"]);
    assert_eq!(world.applied("db"), None);
    Ok(())
}

#[test]
fn a_wide_pull_request_starves_nobody_and_applies_go_first() -> Result<()> {
    let world = Scene::new()?;
    let gate = world.gate("wide");
    let order = world.scratch("order");
    let note =
        |stage: &str| json!({"run": format!("echo {stage} $PULL_NUM >> {}", order.display())});
    let hold = json!({"run": format!("[ $PULL_NUM != 2 ] || {{ {}; }}", gate.command())});
    let steps = workflow(json!({"plan": [note("plan"), hold], "apply": [note("apply")]}));
    world
        .server()
        .flag("parallel-pool-size", 1)
        .flag("parallel-plan", true)
        .repos(steps)
        .start()?;
    let ready = world.open([world.main_tf("ready", "x")])?;
    ready.news()?;
    world.open(
        (0..4)
            .map(|index| world.main_tf(&format!("wide{index}"), "x"))
            .collect::<Vec<_>>(),
    )?;
    gate.await_arrivals(1)?;
    world.open([world.main_tf("narrow", "x")])?;
    ready.comment("author", "atlantis apply")?;
    let front = world.front()?;
    let are_queued = || {
        let (_, overview) = front.api(Method::GET, "/api/v1/overview", &json!(null))?;
        let work = overview["work"]["items"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let is_queued = work
            .iter()
            .any(|it| it["runs"] == 1 && it["action"] == "plan");
        Ok((is_queued && ready.status("apply") == "success").then_some(()))
    };
    eventually(
        "the apply to end and the plan to be queued",
        world.patience,
        are_queued,
    )?;
    gate.open()?;
    world.settle()?;
    assert_eq!(
        fs::read_to_string(order)?,
        "plan 1\nplan 2\napply 1\nplan 3\nplan 2\nplan 2\nplan 2\n"
    );
    Ok(())
}

#[test]
fn missed_webhooks_are_made_up_for() -> Result<()> {
    let world = Scene::new()?;
    world.server().flag("reconcile-interval", "1s").start()?;
    let closed = world.open([world.main_tf("a", "x")])?;
    let pushed = world.open([world.main_tf("b", "x")])?;
    eventually("both plans", world.patience, || {
        Ok((closed.planned().len() + pushed.planned().len() == 2).then_some(()))
    })?;
    closed.with(|pull| pull.closed = true);
    pushed.commit([world.main_tf("b", "y")])?;
    world.prepare(REPO, [world.main_tf("c", "x")], |_| {})?;
    let caught_up = || {
        Ok((world.locks()? == ["b#2", "c#3"] && pushed.status("plan") == "success").then_some(()))
    };
    eventually("the server to catch up", world.patience, caught_up)
}

#[test]
fn a_missed_push_is_planned_once_after_a_rename() -> Result<()> {
    let world = Scene::new()?;
    let server = world.server().flag("reconcile-interval", "1s").start()?;
    let pull = world.open([world.main_tf("a", "x")])?;
    pull.news()?;
    server.kill();
    pull.commit([world.main_tf("a", "y")])?;
    let renamed = "acme/platform";
    world.hub.state().rename_repo(REPO, renamed)?;
    let pull = world.pull(renamed, 1);
    server.start()?;
    let is_planned = || Ok((pull.status("plan") == "success").then_some(()));
    eventually("the push to be planned", world.patience, is_planned)?;
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("a").as_deref(), Some("y"));
    assert_eq!(pull.replies().len(), 3);
    Ok(())
}

#[test]
fn idle_locks_expire_and_a_wide_autoplan_asks_first() -> Result<()> {
    let world = Scene::new()?;
    world
        .server()
        .flag("lock-expiry", "2s")
        .flag("autoplan-max-projects", 1)
        .start()?;
    let pull = world.open(["a", "b"].map(|dir| world.main_tf(dir, "x")))?;
    assert_says(
        &pull.news()?,
        ["reaches 2 projects", "comment `atlantis plan`"],
    );
    assert_eq!(
        (pull.status("plan"), world.locks()?),
        ("pending".into(), vec![])
    );
    pull.comment("author", "atlantis plan")?;
    let expired = || {
        Ok(pull
            .replies()
            .iter()
            .any(|reply| reply.body.contains("idle for too long"))
            .then_some(()))
    };
    eventually("the locks to expire", world.patience, expired)?;
    pull.say("atlantis apply")?;
    assert_eq!((world.locks()?, world.applied("a")), (vec![], None));
    Ok(())
}
