//! Moving over from Atlantis: `--shadow` and `landfall import-locks`.

use landfall_testbed::{REPO, hub::Status};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    check::landfall,
    flags::{projects, quick, with_flags},
    harness::*,
    notifications::Listener,
};

#[test]
fn a_shadow_changes_nothing_and_lists_where_it_disagrees() -> Result<()> {
    let world = Scene::new()?;
    let server = with_flags(&world, "shadow emoji-reaction=eyes").start()?;
    let pull = world.open(projects(&world, "same other missed"))?;
    assert_eq!(
        pull.news()? + &pull.say("atlantis apply")? + &pull.say("atlantis help")?,
        ""
    );
    assert!(
        pull.statuses().is_empty() && world.locks()?.is_empty() && world.applied("same").is_none()
    );
    assert!(
        world
            .hub
            .state()
            .calls
            .iter()
            .all(|call| call.method == "GET")
    );

    for (dir, added) in [("same", 1), ("other", 2)] {
        let context = format!("atlantis/plan: {dir}/default");
        let state = "success".to_owned();
        let description = format!("Plan: {added} to add, 0 to change, 0 to destroy.").into();
        let status = Status {
            id: added,
            commit: pull.head(),
            context,
            state,
            description,
            url: Value::Null,
        };
        world.hub.state().repo(REPO).statuses.push(status);
    }
    let (_, differences) = server.api(Method::GET, "/api/shadow", &Value::Null)?;
    let listed: Vec<_> = differences
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["project"].as_str().unwrap(), it["atlantis"].is_null()))
        .collect();
    assert_eq!(listed, [("missed/default", true), ("other/default", false)]);
    Ok(())
}

#[test]
fn imported_locks_hold_until_their_pull_requests_end() -> Result<()> {
    let world = Scene::new()?;
    let holder = world.prepare(REPO, projects(&world, "a"), |_| {})?;
    world.prepare(REPO, projects(&world, "b"), |pull| pull.closed = true)?;
    let lock = |dir: &str, number: usize| {
        json!({
            "Name": format!("{REPO}/{dir}/default/"), "ProjectName": "", "ProjectRepo": REPO, "ProjectRepoPath": dir,
            "PullID": number.to_string(), "PullURL": format!("https://{}/{REPO}/pull/{number}", world.hub.hostname),
            "User": "author", "Workspace": "default", "Time": "2026-01-01T00:00:00Z",
        })
    };
    let atlantis = Listener::start(vec![(200, json!({"Locks": [lock("a", 1), lock("b", 2)]}))])?;
    for _ in 0..2 {
        let (code, text) = landfall(&world, &format!("import-locks --from={}", atlantis.url))?;
        assert_eq!(code, Some(0), "{text}");
        assert_says(&text, ["held by #1", "#2 is closed"]);
    }
    world.server().repos(quick(json!({}))).start()?;
    assert_eq!(world.locks()?, ["a#1"]);
    let next = world.open([world.main_tf("a", "two")])?;
    assert_says(&next.news()?, ["locked by an unapplied plan from pull #1"]);
    holder.close()?.news()?;
    assert_eq!(world.locks()?, ["a#3"]);
    Ok(())
}
