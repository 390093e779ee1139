//! The pages after ordinary events: a refusal, a failure, a renaming, a cancelling.

use landfall_testbed::Files;
use serde_json::{Value, json};

use crate::{
    harness::*,
    pages::{INFRA, Visitor, with_github},
};

/// The directories of each group, in the page's order.
fn groups(page: &Value) -> Vec<Vec<&str>> {
    let dir = |place: &Value| {
        let project = &page["projects"][place.as_u64().unwrap() as usize];
        project["project"]["dir"].as_str().unwrap()
    };
    let groups = page["groups"].as_array().unwrap().iter();
    groups
        .map(|it| it.as_array().unwrap().iter().map(dir).collect())
        .collect()
}

#[test]
fn a_wide_change_opens_with_what_needs_attention_and_says_what_each_waits_for() -> Result<()> {
    let scene = Scene::new()?;
    scene
        .server()
        .repos(rules(json!({"apply_requirements": ["approved"]})))
        .start()?;
    let check = "check \"c\" {\n assert {\n condition = terraform.workspace == \"x\"\n error_message = \"Too small.\"\n }\n}\n";
    let mut files = Files::default();
    for name in ["a", "b", "c", "odd", "warned", "wrong"] {
        let value = if name == "odd" { "large" } else { "small" };
        let extra = match name {
            "warned" => check,
            "wrong" => "output \"x\" { value = var.nope }\n",
            _ => "",
        };
        files = files.with(
            format!("{name}/main.tf"),
            scene.project(name, value) + extra,
        );
    }
    let pull = scene.open(files)?;
    pull.news()?;
    assert_says(
        &pull.say("atlantis apply --exclude wrong")?,
        ["must be approved"],
    );

    let mut admin = Visitor::admin(&scene)?;
    let page = admin.json(&format!("pull?{INFRA}&number=1"))?;
    assert_eq!(
        groups(&page),
        [
            vec!["wrong"],
            vec!["warned"],
            vec!["odd"],
            vec!["a", "b", "c"]
        ]
    );
    let refused = &page["projects"][0];
    assert_eq!(
        json!([
            refused["status"],
            refused["standing"],
            refused["counts"]["add"]
        ]),
        json!(["planned", "Planned, waiting for an approval", 1])
    );
    let text = admin.get(&format!("/pull?{INFRA}&number=1"))?.text;
    assert_says(
        &text,
        [
            "6 projects",
            "3 projects alike",
            "undeclared input variable",
            "A check has failed: Too small.",
            "Unlike the others",
            "1 with a failed policy or check",
            // A row's command is for that row alone.
            ">atlantis apply -d odd<",
            ">atlantis apply -d a -d b -d c<",
            refused["plan"].as_str().unwrap(),
        ],
    );

    assert_says(&admin.get("/audit")?.text, ["must be approved"]);

    // The audit log is filtered by what its rows show.
    for filter in [
        "repo=acme/infra",
        "repo=INFR",
        "repo=acme/infra%231",
        "actor=auth",
    ] {
        assert!(admin.deeds(filter)?.len() > 6, "{filter}");
    }
    for filter in ["repo=shop", "repo=acme/infra%232", "actor=nobody"] {
        assert_eq!(admin.deeds(filter)?, [""; 0], "{filter}");
    }
    Ok(())
}

#[test]
fn a_lock_tells_how_its_apply_went_and_a_reader_gets_no_button() -> Result<()> {
    let scene = Scene::new()?;
    with_github(scene.server()).start()?;
    let failing = "resource \"terraform_data\" \"x\" {\n provisioner \"local-exec\" { command = \"false\" }\n}\n";
    let pull = scene.open([("a/main.tf", scene.project("a", "one") + failing)])?;
    pull.news()?;
    let mut admin = Visitor::admin(&scene)?;
    assert_says(&admin.get("/locks")?.text, ["do/unlock?", "hold=planned"]);

    pull.say("atlantis apply")?;
    let status = |admin: &mut Visitor| {
        anyhow::Ok(admin.json("locks")?["locks"]["items"][0]["status"].clone())
    };
    assert_eq!(status(&mut admin)?, "failed");
    pull.say("atlantis plan")?;
    assert_eq!(status(&mut admin)?, "failed");

    let unlock = format!("/do/unlock?{INFRA}&number=1&id=acme/infra/a/default/");
    assert_eq!(admin.post(&format!("{unlock}&hold=planned"))?.status, 409);
    assert_eq!(scene.locks()?.len(), 1);

    (scene.hub.state().permissions).insert("reader".into(), "read");
    let mut reader = Visitor::signed_in(&scene, "github", "reader")?;
    for address in [
        "/locks".to_owned(),
        "/".to_owned(),
        format!("/project?{INFRA}&dir=a"),
    ] {
        let page = reader.get(&address)?;
        assert!(
            page.status == 200 && !page.text.contains("action=\"do/"),
            "{address}: {}",
            page.text
        );
    }
    assert_eq!(admin.post(&format!("{unlock}&hold=applied"))?.status, 200);
    assert_eq!(scene.locks()?.len(), 0);
    Ok(())
}

#[test]
fn a_project_keeps_its_history_under_a_new_name_and_a_mistyped_one_is_not_found() -> Result<()> {
    let scene = Scene::new()?;
    scene.server().start()?;
    let pull = scene.open([("a/main.tf", scene.project("a", "one"))])?;
    pull.news()?;
    pull.say("atlantis apply")?;
    pull.merge()?.news()?;
    let mut admin = Visitor::admin(&scene)?;
    for name in ["first", "second"] {
        scene.push([(
            "atlantis.yaml",
            format!("version: 3\nprojects: [{{dir: a, name: {name}}}]"),
        )])?;
        scene.settle()?;
        let estate = admin.json("estate")?;
        assert_eq!(estate["projects"]["items"].as_array().unwrap().len(), 1);
        for asked in [name, ""] {
            let page = admin.json(&format!("project?{INFRA}&dir=a&name={asked}"))?;
            assert_eq!(
                json!([
                    page["project"]["name"],
                    page["estate"]["live"],
                    page["history"]["items"][0]["action"]
                ]),
                json!([name, "in_sync", "apply"])
            );
        }
    }
    for mistyped in ["dir=b", "dir=a&name=secnod", "dir=a&workspace=x"] {
        assert_eq!(
            admin.get(&format!("/project?{INFRA}&{mistyped}"))?.status,
            404,
            "{mistyped}"
        );
    }
    Ok(())
}

#[test]
fn a_hook_that_hangs_is_cancelled_once_and_by_name() -> Result<()> {
    let scene = Scene::new()?;
    let gate = scene.gate("hook");
    let hook = json!({"run": format!("trap '' INT TERM; echo waiting; {}", gate.command())});
    scene
        .server()
        .repos(rules(json!({"pre_workflow_hooks": [hook]})))
        .start()?;
    let pull = scene.open([("a/main.tf", scene.project("a", "one"))])?;
    gate.await_arrivals(1)?;

    let mut admin = Visitor::admin(&scene)?;
    let cancel = format!("/do/cancel?{INFRA}&number=1");
    assert_eq!(admin.post(&cancel)?.status, 200);
    assert_eq!(admin.post(&cancel)?.status, 409);
    let work = admin.json("overview")?["work"]["items"][0].clone();
    assert_eq!(
        json!([work["status"], work["may_cancel"]]),
        json!(["cancelling", false])
    );
    gate.open()?;

    let news = pull.news()?;
    let [by, log] = [&work["cancelled_by"], &work["hook"]["run"]].map(|it| it.as_str().unwrap());
    assert_says(&news, ["Cancelled all", by, &format!("/jobs/{log}")]);
    assert_eq!(pull.replies().len(), 1, "{news}");
    Ok(())
}

#[test]
fn what_was_taken_back_or_discarded_is_not_shown_as_if_it_stood() -> Result<()> {
    let scene = Scene::serving()?;
    let mut admin = Visitor::admin(&scene)?;
    scene.push([scene.main_tf("db", "zero")])?;
    let pull = scene.open([
        scene.main_tf("a", "one"),
        ("db/main.tf".into(), "oops {".into()),
    ])?;
    pull.news()?;
    let address = format!("pull?{INFRA}&number=1");
    let page = admin.json(&address)?;
    assert_eq!(
        page["projects"][1]["problems"],
        json!(["Error: Unsupported block type"])
    );

    pull.say("atlantis unlock")?;
    let plan = page["projects"][0]["plan"].as_str().unwrap();
    assert_says(
        &admin.get(&format!("/jobs/{plan}/plan"))?.text,
        ["has been discarded"],
    );

    pull.push([scene.main_tf("db", "zero")])?.news()?;
    pull.say("atlantis apply")?;
    pull.merge()?.news()?;
    assert_eq!(groups(&admin.json(&address)?), [["a"]]);
    Ok(())
}

#[test]
fn a_command_that_fails_before_any_project_shows_and_keeps_its_hooks_words_to_itself() -> Result<()>
{
    let scene = Scene::new()?;
    let broken = scene.scratch("broken");
    let hook = json!({"run": format!("test ! -e {} # inline-key", broken.display())});
    let repos = rules(json!({"pre_workflow_hooks": [hook]}));
    scene.server().repos(repos).start()?;
    let mut admin = Visitor::admin(&scene)?;
    scene.push([scene.main_tf("a", "one")])?;
    scene.settle()?;
    let press = |admin: &mut Visitor, button: &str| {
        admin.post(&format!("/api/v1/{button}?{INFRA}&dir=a"))?;
        scene.settle()?;
        admin.json(&format!("project?{INFRA}&dir=a"))
    };
    assert_eq!(
        press(&mut admin, "check-now")?["drift"][0]["status"],
        "drifted"
    );
    let planned = press(&mut admin, "reconcile")?["reconciliation"].take();
    assert_eq!(planned["is_outdated"], false);
    scene.push([scene.main_tf("a", "two")])?;
    scene.settle()?;

    std::fs::write(broken, "")?;
    let page = press(&mut admin, "check-now")?;
    assert_eq!(
        json!([
            page["drift"][0]["status"],
            page["estate"]["live"],
            page["reconciliation"]["is_outdated"]
        ]),
        json!(["failed", "unknown", true])
    );
    let run = planned["run"].as_str().unwrap();
    assert_says(
        &admin.get(&format!("/jobs/{run}/plan"))?.text,
        ["Outdated."],
    );
    let last = press(&mut admin, "reconcile")?["history"]["items"][0].take();
    assert_eq!(
        json!([last["action"], last["status"]]),
        json!(["plan", "failed"])
    );

    let comment = scene.open([scene.main_tf("b", "one")])?.news()?;
    let page = admin.get(&format!("/pull?{INFRA}&number=1"))?.text;
    assert_says(
        &page,
        [
            "failed before it came to any project",
            "Pre workflow hook #0",
        ],
    );
    assert!(
        !comment.contains("inline-key") && !page.contains("inline-key"),
        "{comment}"
    );
    Ok(())
}

#[test]
fn a_plan_that_fails_in_a_hook_does_not_show_the_counts_of_the_one_before() -> Result<()> {
    let scene = Scene::new()?;
    let broken = scene.scratch("broken");
    let hook = json!({"run": format!("test ! -e {}", broken.display())});
    let repos = rules(json!({"pre_workflow_hooks": [hook]}));
    scene.server().repos(repos).start()?;
    let pull = scene.open([scene.main_tf("a", "one")])?;
    pull.news()?;
    std::fs::write(broken, "")?;
    pull.say("atlantis plan")?;
    let row =
        Visitor::admin(&scene)?.json(&format!("pull?{INFRA}&number=1"))?["projects"][0].take();
    assert_eq!(
        json!([row["status"], row["counts"], row["plan"]]),
        json!(["failed", null, null])
    );
    Ok(())
}
