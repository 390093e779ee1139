//! Has a released binary write the fixtures. `format-1/README.md` says how to run it.

use std::{env, fs, process::Command, thread, time::Duration};

use anyhow::{Context, ensure};
use landfall_testbed::{
    Pull, REPO, eventually,
    hub::{Answer, Fault},
    output,
};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::setting::{OTHER_REPO, ROUTES, Stage, number::*};
use crate::{
    harness::*,
    pages::{INFRA, Visitor},
};

#[test]
#[ignore = "writes the fixtures, with the binary that LANDFALL_RELEASED names"]
fn record() -> Result<()> {
    let binary = env::var("LANDFALL_RELEASED").context("LANDFALL_RELEASED is not set")?;
    let stage = Stage::new(&binary)?;
    let scene = &stage.scene;
    for number in [IN_LINE, MOVED_TO_FRONT, PLANNING] {
        scene.allow_pending(number);
    }
    let projects = json!([
        {"dir": "net", "apply_requirements": ["approved"], "policy_check": true},
        {"dir": "refused", "apply_requirements": ["approved"]},
        {"dir": "slow", "workflow": "gated"},
    ]);
    let config = json!({"version": 3, "projects": projects});
    scene.commit([
        ("atlantis.yaml".to_owned(), config.to_string()),
        scene.main_tf("reverted", "zero"),
        scene.main_tf("drifted", "zero"),
    ])?;
    scene.hub.state().create_repo(OTHER_REPO)?;
    let server = stage.launch()?.start()?;
    let mut admin = Visitor::admin(scene)?;

    let drift = json!({"repository": REPO, "type": "Github", "ref": "main", "paths": [{"directory": "drifted"}]});
    for route in ["/api/drift/detect", "/api/drift/remediate"] {
        let (status, answer) = server.api(Method::POST, route, &drift)?;
        ensure!(status == 200, "{route}: {answer}");
    }
    leave_at_rest(scene, &mut admin)?;
    let mut answers = Map::new();
    for route in ROUTES {
        answers.insert(
            route.into(),
            server.api(Method::GET, route, &Value::Null)?.1,
        );
    }
    leave_in_flight(scene)?;
    server.kill();

    let mut states = Map::new();
    for file in fs::read_dir(scene.root().join("state"))? {
        let file = file?;
        let name = file.file_name().display().to_string();
        if name.ends_with(".tfstate") {
            states.insert(name, fs::read_to_string(file.path())?.into());
        }
    }
    let rest = json!({
        "forge": scene.hub.state().snapshot()?,
        "states": states,
        "cookies": admin.cookies,
        "answers": answers,
    });
    fs::write(stage.fixture("json"), format!("{rest}\n"))?;
    fs::write(stage.fixture("sql"), dump(scene)?)?;
    Ok(())
}

fn open(scene: &Scene, number: usize, file: (String, String)) -> Result<Pull<'_>> {
    let pull = scene.open([file])?;
    ensure!(pull.number == number);
    pull.news()?;
    Ok(pull)
}

/// A project whose second resource runs a command as it is made.
fn provisioned(scene: &Scene, dir: &str, command: &str) -> (String, String) {
    let (path, project) = scene.main_tf(dir, "one");
    let provisioner = format!(
        "provisioner \"local-exec\" {{\n command = {}\n}}",
        json!(command)
    );
    let second = format!(
        "resource \"terraform_data\" \"second\" {{\n depends_on = [terraform_data.main]\n {provisioner}\n}}\n"
    );
    (path, project + &second)
}

fn leave_at_rest(scene: &Scene, admin: &mut Visitor) -> Result<()> {
    let (path, project) = scene.main_tf("net", "one");
    let approved = open(scene, APPROVED, (path, project + &resource("banned")))?;
    // With a second head, only the time of the review can tell what it saw.
    approved.push([("README.md", "Read me")])?.news()?;
    let policies = approved.comment("admin", "atlantis approve_policies")?;
    assert_says(&policies.news()?, ["Approved Policies"]);
    thread::sleep(Duration::from_secs(1));
    approved.review("reviewer", "APPROVED");
    open(scene, IN_LINE, scene.main_tf("net", "two"))?;
    open(scene, MOVED_TO_FRONT, scene.main_tf("net", "three"))?;
    let jump = format!("/do/move-to-front?{INFRA}&number={MOVED_TO_FRONT}&dir=net");
    ensure!(admin.post(&jump)?.status == 200);

    let without_backend = ("local/main.tf".to_owned(), resource("kept"));
    open(scene, WITHOUT_BACKEND, without_backend)?.say("atlantis apply")?;

    let files = [scene.main_tf("a", "one"), scene.main_tf("b", "one")];
    let half_planned = scene.open_with(files, |pull| pull.draft = true)?;
    half_planned.say("atlantis plan -d a")?;
    half_planned.say("atlantis apply")?;
    ensure!(half_planned.number == HALF_PLANNED && half_planned.status("apply") == "success");

    let taken_back = open(scene, TAKEN_BACK, scene.main_tf("reverted", "one"))?;
    taken_back.say("atlantis apply")?;
    taken_back
        .force_push([("README.md", "Never mind")])?
        .news()?;
    ensure!(taken_back.status("apply") == "success");

    let refused = open(scene, REFUSED, scene.main_tf("refused", "one"))?;
    refused.say("atlantis apply")?;
    ensure!(refused.status("apply") == "failure");
    open(scene, HALF_APPLIED, provisioned(scene, "half", "exit 1"))?.say("atlantis apply")?;

    let gate = scene.gate("cut").command();
    let cut = open(
        scene,
        INTERRUPTED_AND_CLOSED,
        provisioned(scene, "cut", &gate),
    )?;
    cut.comment("author", "atlantis apply")?;
    scene.gate("cut").await_arrivals(1)?;
    let server = scene.front()?;
    server.kill();
    server.start()?;
    cut.news()?;
    cut.close()?.news()?;

    // The same state as `a` has, under a lock of its own.
    let twin = [("twin/main.tf", scene.project("a", "other"))];
    let twin = scene.prepare(OTHER_REPO, twin, |_| {})?;
    assert_says(&twin.announce("opened")?.news()?, ["1 to change"]);
    Ok(())
}

fn leave_in_flight(scene: &Scene) -> Result<()> {
    let gate = scene.gate("apply");
    let applying = open(scene, APPLYING, provisioned(scene, "db", &gate.command()))?;
    let planning = scene.prepare(REPO, [scene.main_tf("slow", "one")], |_| {})?;
    let unanswered = scene.prepare(REPO, [scene.main_tf("dns", "one")], |_| {})?;
    let undecided = open(scene, UNDECIDED, scene.main_tf("mail", "one"))?;

    let unavailable = [
        format!("POST /repos/{REPO}/issues/{UNANSWERED}/comments"),
        format!("GET /repos/{REPO}/pulls/{UNDECIDED}"),
    ];
    let refused = unavailable.clone();
    scene.hub.fault(move |call| {
        let is_refused = refused.contains(&format!("{} {}", call.method, call.path));
        is_refused.then(|| Fault::Instead(Answer::error(503, "Unavailable")))
    });
    applying.comment("author", "atlantis apply")?;
    gate.await_arrivals(1)?;
    applying.comment("author", "atlantis plan")?;
    planning.announce("opened")?;
    scene.gate("plan").await_arrivals(1)?;
    unanswered.announce("opened")?;
    undecided.comment("author", "atlantis apply")?;
    eventually("both calls to fail", scene.patience, || {
        let state = scene.hub.state();
        let failed = || state.calls.iter().filter(|call| call.answer.status == 503);
        let has_failed = |wanted: &String| {
            failed().any(|call| format!("{} {}", call.method, call.path) == *wanted)
        };
        Ok(unavailable.iter().all(has_failed).then_some(()))
    })
}

/// As SQL that any client can run.
fn dump(scene: &Scene) -> Result<String> {
    let Some(url) = &scene.database_url else {
        let database = scene.data_dir().join("landfall.db");
        return output(Command::new("sqlite3").arg(database).arg(".dump"));
    };
    let options = ["--inserts", "--no-owner", "--no-privileges"];
    let dump = output(Command::new("pg_dump").args(options).arg(url))?;
    let noise = ["--", "\\", "SET ", "SELECT pg_catalog.set_config"];
    let is_kept = |line: &&str| !line.is_empty() && !noise.iter().any(|it| line.starts_with(it));
    Ok(dump
        .lines()
        .filter(is_kept)
        .map(|line| format!("{line}\n"))
        .collect())
}
