//! Nothing in an API call is ignored in silence.

use landfall_testbed::REPO;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{flags::with_flags, harness::*};

fn serving() -> Result<Scene> {
    let world = Scene::new()?;
    let config = "version: 3\nprojects:\n- {name: net, dir: net}\n";
    let config = ("atlantis.yaml".to_owned(), config.to_owned());
    world.commit([world.main_tf("net", "one"), config])?;
    with_flags(&world, "enable-drift-detection enable-drift-remediation").start()?;
    Ok(world)
}

/// A call on `main`, with more fields.
fn post(world: &Scene, route: &str, mut body: Value) -> Result<(u16, Value)> {
    for (key, value) in [("repository", REPO), ("ref", "main"), ("type", "Github")] {
        body.as_object_mut()
            .unwrap()
            .entry(key)
            .or_insert(value.into());
    }
    world.front()?.api(Method::POST, route, &body)
}

#[test]
fn what_a_route_does_not_take_is_refused_by_name() -> Result<()> {
    let world = serving()?;
    let misspelt = json!({"paths": [{"directory": "net", "Worksapce": "prod"}]});
    for (route, body, name) in [
        ("/api/apply", misspelt.clone(), "`worksapce`"),
        (
            "/api/apply",
            json!({"projects": ["net"], "dry_run": true}),
            "`dry_run`",
        ),
        (
            "/api/apply?dry_run",
            json!({"projects": ["net"]}),
            "`dry_run`",
        ),
        ("/api/drift/detect", misspelt, "`worksapce`"),
        (
            "/api/drift/detect",
            json!({"workspaces": ["prod"]}),
            "workspaces",
        ),
        (
            "/api/drift/remediate",
            json!({"project": "net"}),
            "`projects`?",
        ),
        ("/api/drift/remediate?action=apply", json!({}), "`action`"),
        ("/api/v1/applies?on=false", json!({}), "no body"),
    ] {
        let (status, answer) = post(&world, route, body)?;
        assert_eq!(status, 400, "{route}: {answer}");
        assert_says(&answer.to_string(), [name]);
    }

    let drift = format!("repository={REPO}&type=Github");
    let states = format!("/api/states?repository=localhost/{REPO}&pull=1");
    for (method, route, name) in [
        (Method::GET, "/api/locks?repo=a".to_owned(), "`repo`"),
        (Method::GET, "/api/v1/audit?acter=a".into(), "`actor`?"),
        (Method::GET, "/api/v1/runs/1?id=2".into(), "`id`"),
        (Method::GET, "/jobs/1/log?from=2".into(), "`from`"),
        (
            Method::GET,
            format!("/api/drift/status?{drift}&limit=1"),
            "`limit`",
        ),
        (
            Method::GET,
            format!("/api/drift/remediate?{drift}&ref=main"),
            "`ref`",
        ),
        (Method::GET, format!("{states}&branch_run=2"), "not both"),
        (Method::DELETE, "/locks?id=a&force=1".into(), "`force`"),
        (Method::POST, "/apply/lock?repo=a".into(), "`repo`"),
    ] {
        let (status, answer) = world.front()?.api(method, &route, &Value::Null)?;
        assert_eq!(status, 400, "{route}: {answer}");
        assert_says(&answer.to_string(), [name]);
    }
    assert_eq!(world.applied("net"), None);
    Ok(())
}

#[test]
fn a_field_that_means_nothing_in_its_place_gets_a_warning() -> Result<()> {
    let world = serving()?;
    let pull = world.open([("README.md", "text")])?;
    pull.news()?;
    for (body, warning) in [
        (json!({}), "`Paths`"),
        (
            json!({"paths": [{"project_name": "net", "workspace": "prod"}]}),
            "`Workspace`",
        ),
        (
            json!({"projects": ["net"], "PR": 1, "ref": pull.head(), "base_branch": "main"}),
            "`base_branch`",
        ),
    ] {
        let (status, answer) = post(&world, "/api/plan", body)?;
        assert_eq!(status, 200, "{answer}");
        assert_says(&answer["Warnings"].to_string(), [warning]);
    }
    let (_, answer) = post(&world, "/api/plan", json!({"projects": ["net"]}))?;
    assert_eq!(answer.get("Warnings"), None, "{answer}");

    // A project that has never been checked is filtered like any other.
    let filtered = json!({"projects": ["net"], "workspaces": ["prod"]});
    let (_, answer) = post(&world, "/api/drift/remediate", filtered)?;
    assert_eq!(answer["data"]["projects"], json!([]), "{answer}");
    post(&world, "/api/drift/detect", json!({}))?;
    let all = json!({"action": "apply", "drift_only": false});
    let (_, answer) = post(&world, "/api/drift/remediate", all)?;
    assert_says(&answer["data"]["warnings"].to_string(), ["`drift_only`"]);
    Ok(())
}
