//! The pages of a run: its log and its plan, while it runs and long after.

use std::fs;

use landfall_testbed::{Gate, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    browser::Browser,
    harness::*,
    pages::{INFRA, Visitor, with_github},
};

const ENTER: &str = "\u{E007}";
const TAB: &str = "\u{E004}";

/// The id of the one run that is under way.
fn live_run(scene: &Scene) -> Result<String> {
    let page = Visitor::admin(scene)?.get("/")?.text;
    let (_, rest) = page.split_once("href=\"jobs/").expect("a link to a run");
    Ok(rest[..36].to_owned())
}

fn outline(plan: &Value) -> Vec<String> {
    let changes = plan["changes"]["items"].as_array().into_iter().flatten();
    let name = |it: &Value| format!("{} {}", it["effect"], it["address"]).replace('"', "");
    changes.map(name).collect()
}

#[test]
fn a_plan_has_terraforms_counts_and_marks_one_line_of_a_heredoc() -> Result<()> {
    let scene = Scene::serving()?;
    let yaml = |item| {
        format!(
            "resource \"terraform_data\" \"yaml\" {{\n  triggers_replace = \"- a\\n- {item}\\n\"\n}}\n"
        )
    };
    let file = |dir: &str, text: String| (format!("{dir}/main.tf"), scene.backend(dir) + &text);
    let pull = scene.open([file("a", yaml("b")), file("moves", resource("old"))])?;
    pull.news()?;
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    let mut admin = Visitor::admin(&scene)?;

    let import = |name: &str, body: &str| {
        format!(
            "import {{\n  to = terraform_data.{name}\n  id = \"1\"\n}}\nresource \"terraform_data\" \"{name}\" {{ {body} }}\n"
        )
    };
    let imports = import("x", "") + &import("y", "input = 1") + &import("z", "input = 2");
    let many = "resource \"terraform_data\" \"many\" { count = 501 }\n";
    let moved = "moved {\n  from = terraform_data.old\n  to = terraform_data.new\n}\n";
    pull.push([
        file("a", yaml("c") + &imports + many),
        file("moves", resource("new") + moved),
    ])?
    .news()?;
    let mut run_of = |dir| -> Result<String> {
        let history = &admin.json(&format!("project?{INFRA}&dir={dir}"))?["history"];
        Ok(history["items"][0]["run"].as_str().unwrap().to_owned())
    };
    let (run, moves) = (run_of("a")?, run_of("moves")?);

    let first = admin.get(&format!("/jobs/{run}/plan"))?.text;
    let create = r#"Create <span class="count">501</span> <small>497 of them here"#;
    assert_says(&first, ["3 to import", create]);
    let marked = [
        r#"added">    + - c"#,
        r#"unchanged">      - a"#,
        r#"removed">    - - b"#,
    ];
    assert_says(&first, marked);
    let second = admin.get(&format!("/jobs/{run}/plan?from=500"))?.text;
    assert_says(
        &second,
        [r#"Import <span class="count">3</span> <small>2 of them"#],
    );
    assert_eq!(
        outline(&admin.json(&format!("runs/{run}/plan?q=Import"))?),
        [
            "update terraform_data.y",
            "update terraform_data.z",
            "import terraform_data.x"
        ]
    );
    let page = admin.get(&format!("/jobs/{moves}/plan?q=moved"))?.text;
    assert_says(&page, ["1 to move", "moved from terraform_data.old"]);
    Ok(())
}

#[test]
fn an_old_plan_is_outdated_and_tells_the_new_link_only_to_who_may_see_the_repository() -> Result<()>
{
    let scene = Scene::new()?;
    with_github(scene.server()).start()?;
    let outsider = ("eve@acme/infra".to_owned(), "none");
    scene.hub.state().permissions.extend([outsider]);
    let pull = scene.open([scene.main_tf("a", "one")])?;
    pull.news()?;
    let mut admin = Visitor::admin(&scene)?;
    let old = admin.last_run()?;
    let outdated = |run: &str| -> Result<Value> {
        Ok(admin.clone().json(&format!("runs/{run}"))?["run"]["outdated"].take())
    };
    assert_eq!(outdated(&old)?, Value::Null);

    // A plan that a push keeps still stands.
    pull.push([("README.md", "Words.")])?.news()?;
    assert_eq!(admin.clone().last_run()?, old);
    assert_eq!(outdated(&old)?, Value::Null);

    pull.push([scene.main_tf("a", "two")])?.news()?;
    let new = admin.clone().last_run()?;
    assert_eq!(outdated(&new)?, Value::Null);
    let link = format!("jobs/{new}/plan");
    for address in [format!("/jobs/{old}"), format!("/jobs/{old}/plan")] {
        assert_says(&admin.clone().get(&address)?.text, ["Outdated", &link]);
        for mut other in [
            Visitor::new(&scene)?,
            Visitor::signed_in(&scene, "github", "eve")?,
        ] {
            let page = other.get(&address)?.text;
            assert_says(&page, ["Outdated", "a newer plan", "Open the pull request"]);
            let json = other.json(&format!("runs/{old}"))?.to_string();
            assert!(!page.contains(&new) && !json.contains(&new));
        }
    }

    pull.say("atlantis plan")?;
    let again = admin.clone().last_run()?;
    assert_eq!(outdated(&new)?["newer"], again);
    assert_eq!(outdated(&old)?["newer"], again);

    // This push plans nothing.
    pull.push([(
        "atlantis.yaml",
        "version: 3\nprojects: [{dir: a, autoplan: {enabled: false}}]",
    )])?
    .news()?;
    assert_eq!(outdated(&again)?, json!({"cause": "push", "newer": null}));
    Ok(())
}

#[test]
fn a_failed_policy_and_a_failed_check_show_on_the_plan() -> Result<()> {
    let scene = Scene::new()?;
    let path = scene.scratch("naming.rego");
    fs::write(
        &path,
        "package main\nimport rego.v1\ndeny contains \"no <b>names</b>\" if true\n",
    )?;
    let sets = json!([{"name": "naming", "path": path, "source": "local"}]);
    let config = json!({"policies": {"owners": {"users": ["admin"]}, "policy_sets": sets}});
    let server = scene.server().flag("enable-policy-checks", true);
    server.repos(config).start()?;
    let check = |name: &str, attribute: &str| {
        let condition = format!("condition = terraform_data.main.{attribute} == \"\"");
        format!(
            "check \"{name}\" {{\n  assert {{\n    {condition}\n    error_message = \"It is {name}.\"\n  }}\n}}\n"
        )
    };
    let checks = check("down", "input") + &check("unknown", "id");
    let pull = scene.open([scene.main_tf("a", "one"), ("a/checks.tf".into(), checks)])?;
    pull.news()?;
    let run = Visitor::admin(&scene)?.last_run()?;
    let page = Visitor::new(&scene)?
        .get(&format!("/jobs/{run}/plan"))?
        .text;
    assert_says(
        &page,
        ["<code>naming</code> has failed", "no &#60;b&#62;names"],
    );
    assert_says(&page, ["has failed at <code>checks.tf:3", "It is down."]);
    assert_eq!(page.matches("A check has failed").count(), 1);
    Ok(())
}

#[test]
fn what_a_filter_hides_is_in_no_form_of_the_log_also_while_it_runs() -> Result<()> {
    let scene = Scene::new()?;
    let gate = scene.gate("plan");
    let filters = json!([{"filter_regex": r"(token=)\w+"}, {"filter_regex": r#"(pem: ")[^"]*"#}]);
    let show = format!(
        r#"terraform show $PLANFILE; printf 'so far\npem: "hunter3\n'; {}; echo 'hunter4" done'"#,
        gate.command()
    );
    let steps = json!([
        "init",
        {"run": {"command": "terraform plan -out $PLANFILE", "output": "hide"}},
        {"run": {"command": show, "output": filters}},
    ]);
    scene
        .server()
        .repos(workflow(json!({"plan": steps})))
        .start()?;
    let pull = scene.open([scene.main_tf("a", "token=hunter2")])?;
    gate.await_arrivals(1)?;
    let run = live_run(&scene)?;
    let mut stranger = Visitor::new(&scene)?;
    let live = eventually("the log", scene.patience, || {
        let page = stranger.get(&format!("/jobs/{run}"))?.text;
        Ok(page.contains("so far").then_some(page))
    })?;
    let browser = Browser::start(&scene)?;
    browser.open(&format!("/jobs/{run}"))?;
    browser.evaluate(
        r#"void (window.heard = new Promise((done) => {
            const [socket, frames] = [new WebSocket(`ws://${location.host}${location.pathname}/ws`), []];
            socket.onmessage = ({ data }) => frames.push(data);
            socket.onclose = () => done(new Blob(frames).text());
        }))"#,
    )?;
    gate.open()?;
    let mut texts = vec![live, pull.news()?, browser.evaluate("heard")?.to_string()];
    for address in [
        "jobs/ID",
        "jobs/ID/plan",
        "jobs/ID/log",
        "api/v1/runs/ID",
        "api/v1/runs/ID/plan",
    ] {
        texts.push(stranger.get(&address.replace("ID", &run))?.text);
    }
    for text in texts {
        assert!(
            text.contains("redacted") && !text.contains("hunter"),
            "{text}"
        );
    }
    let log = stranger.get(&format!("/jobs/{run}/log"))?.text;
    assert_says(&log, ["pem: \"<redacted>\" done"]);
    Ok(())
}

#[test]
fn an_apply_shows_what_it_applied_also_after_retention() -> Result<()> {
    let scene = Scene::serving()?;
    let pull = scene.open([scene.main_tf("a", "a-value")])?;
    pull.news()?;
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    let mut admin = Visitor::admin(&scene)?;
    let entry = admin.json("audit?action=apply")?["entries"]["items"][0].take();
    assert_eq!(entry["counts"]["add"], 1);
    let run = entry["run"].as_str().unwrap();
    let changes = ["create terraform_data.main", "output output.value"];
    let plan = admin.json(&format!("runs/{run}/plan"))?;
    assert_eq!(outline(&plan), changes);
    assert_says(&plan.to_string(), ["a-value"]);
    assert_says(
        &admin.get(&format!("/jobs/{run}"))?.text,
        ["1 to add", "Apply complete!"],
    );

    pull.merge()?.news()?;
    scene.front()?.kill();
    let server = scene.server().flag("retention", "1s");
    server.flag("reconcile-interval", "300ms").start()?;
    let mut admin = Visitor::admin(&scene)?;
    let plan = eventually("the sweep", scene.patience, || {
        let plan = admin.json(&format!("runs/{run}/plan"))?;
        Ok((plan["run"]["is_swept"] == true).then_some(plan))
    })?;
    assert_eq!(outline(&plan), changes);
    assert_eq!(plan["run"]["counts"], entry["counts"]);
    assert!(!plan.to_string().contains("a-value"));

    let mut pages = vec!["audit".to_owned()];
    let mut next = 0;
    while let Some(address) = pages.get(next).cloned() {
        let page = admin.get(&address)?;
        assert_eq!(page.status, 200, "{address}");
        for link in page
            .text
            .split("href=\"")
            .filter_map(|it| it.split('"').next())
        {
            let link = link.replace("&#38;", "&");
            if (link.starts_with("jobs/") || link.starts_with("pull?")) && !pages.contains(&link) {
                pages.push(link);
            }
        }
        next += 1;
    }
    assert_eq!(
        pages.len(),
        6,
        "the pull request, and both tabs of the plan and the apply: {pages:?}"
    );
    Ok(())
}

#[test]
fn a_failed_apply_does_not_claim_its_counts() -> Result<()> {
    let scene = Scene::with_repos(workflow(json!({"apply": [{"run": "false"}]})))?;
    let pull = scene.open([scene.main_tf("a", "one")])?;
    pull.news()?;
    pull.say("atlantis apply")?;
    let mut admin = Visitor::admin(&scene)?;
    let entry = admin.json("audit?action=apply")?["entries"]["items"][0].take();
    assert_eq!(entry["counts"], Value::Null);
    let page = admin.get(&format!("/jobs/{}/plan", entry["run"].as_str().unwrap()))?;
    assert_says(&page.text, ["what it set out to do", "terraform_data.main"]);
    Ok(())
}

#[test]
fn cancel_is_offered_to_who_may_press_it_and_then_the_run_is_cancelling() -> Result<()> {
    let scene = Scene::new()?;
    let gate = scene.gate("apply");
    let stubborn = format!("trap '' INT TERM; {}", gate.command());
    let stages = json!({"apply": [{"run": stubborn}]});
    with_github(scene.server())
        .repos(workflow(stages))
        .start()?;
    let reader = ("rita@acme/infra".to_owned(), "read");
    scene.hub.state().permissions.extend([reader]);
    let pull = scene.open([scene.main_tf("a", "one")])?;
    pull.news()?;
    pull.comment("author", "atlantis apply")?;
    gate.await_arrivals(1)?;
    let address = format!("/jobs/{}", live_run(&scene)?);
    let mut admin = Visitor::admin(&scene)?;
    for (mut visitor, is_offered) in [
        (Visitor::new(&scene)?, false),
        (Visitor::signed_in(&scene, "github", "rita")?, false),
        (admin.clone(), true),
    ] {
        let page = visitor.get(&address)?.text;
        assert_says(&page, ["Running"]);
        assert_eq!(page.contains("do/cancel"), is_offered);
    }
    admin.step(Method::POST, &format!("/do/cancel?{INFRA}&number=1"))?;
    let page = admin.get(&address)?.text;
    assert_says(&page, ["Cancelling", "Cancelled by", "data-refresh"]);
    let whole = admin.json(&format!("pull?{INFRA}&number=1"))?;
    assert_eq!(whole["projects"][0]["status"], "cancelling");
    assert!(!page.contains("do/cancel"));
    gate.open()?;
    scene.settle()?;
    assert!(!admin.get(&address)?.text.contains("Cancelling"));
    Ok(())
}

#[test]
fn a_live_log_stays_where_it_is_read_and_a_search_leads_to_the_line() -> Result<()> {
    let scene = Scene::new()?;
    let gates = ["a", "b", "c", "d", "e", "f"].map(|name| scene.gate(name));
    let mut script =
        r"seq -f 'line %g' 700; printf 'a \033[32mneedle\033[0m here\n'; seq 600".to_owned();
    for (index, gate) in gates.iter().enumerate() {
        script += &format!("; {}; echo needle {index}", gate.command());
    }
    let stages = json!({"plan": [{"run": script}]});
    scene.server().repos(workflow(stages)).start()?;
    scene.open([scene.main_tf("a", "one")])?;
    gates[0].await_arrivals(1)?;
    let outcome = read_live_log(&scene, &gates);
    // Otherwise an error would be lost in the wait for the run to end.
    gates.iter().try_for_each(Gate::open)?;
    outcome
}

fn read_live_log(scene: &Scene, gates: &[Gate]) -> Result<()> {
    let browser = Browser::start(scene)?;
    browser.open(&format!("/jobs/{}", live_run(scene)?))?;
    let await_log = |text: &str| {
        eventually(text, scene.patience, || {
            let has_it = browser.evaluate(&format!("log.textContent.includes({text:?})"))?;
            Ok((has_it == true).then_some(()))
        })
    };
    let go_on = |index: usize| {
        gates[index].open()?;
        await_log(&format!("needle {index}"))
    };
    let measure = |what: &str| -> Result<f64> {
        let frames =
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))";
        let value = browser.evaluate(&format!("{frames}.then(() => {what})"))?;
        Ok(value.as_f64().unwrap())
    };
    let below = "document.documentElement.scrollHeight - innerHeight - scrollY";
    await_log("\n600\n")?;

    browser.evaluate("scrollTo(0, 1e7)")?;
    measure(below)?;
    go_on(0)?;
    assert!(measure(below)? < 2.0);

    browser.evaluate("scrollBy(0, -3000)")?;
    let before = measure(below)?;
    (1..4).try_for_each(go_on)?;
    assert!((measure(below)? - before - 3.0 * 20.0).abs() < 2.0);

    let whole = browser.evaluate("log.textContent")?;
    let focused = || browser.evaluate("document.activeElement.textContent");
    let is_in_view = || -> Result<bool> {
        let top = measure("document.activeElement.getBoundingClientRect().top / innerHeight")?;
        Ok((0.1..1.0).contains(&top))
    };
    let search = "//input[@id = 'search']";
    browser.type_into(search, &format!("NEEDLE{ENTER}"))?;
    assert_eq!(focused()?, "a needle here");
    assert!(is_in_view()?);
    assert_eq!(browser.evaluate("log.textContent")?, whole);

    // Past the download, to the second line that was found. More output leaves the keyboard there.
    browser.type_into(search, &TAB.repeat(3))?;
    go_on(4)?;
    browser.await_text("6 lines")?;
    assert_eq!(focused()?, "1302needle 0");
    browser.type_into("(//div[@id = 'matches']/button)[2]", ENTER)?;
    assert_eq!(focused()?, "needle 0");
    assert!(is_in_view()?);
    go_on(5)?;
    assert_eq!(browser.complaints()?, Vec::<Value>::new());
    Ok(())
}

#[test]
fn a_live_page_says_that_the_server_is_down_or_the_session_over_and_recovers() -> Result<()> {
    let scene = Scene::new()?;
    let gate = scene.gate("plan");
    let stages = json!({"plan": [{"run": gate.command()}]});
    let server = with_github(scene.server())
        .repos(workflow(stages))
        .start()?;
    let browser = Browser::start(&scene)?;
    let await_recovery = || {
        eventually("the notice to go", scene.patience, || {
            let is_gone = browser.evaluate("!document.getElementById('trouble')")?;
            Ok((is_gone == true).then_some(()))
        })
    };
    browser.open("/")?;
    browser.press("Sign in with GitHub")?;
    browser.await_text("Sign out")?;
    server.kill();
    browser.await_text("The server does not answer")?;
    server.start()?;
    await_recovery()?;

    scene.open([scene.main_tf("a", "one")])?;
    gate.await_arrivals(1)?;
    let run = format!("/jobs/{}", live_run(&scene)?);
    // Without a session these answer with the ways to sign in, with 401, and as before.
    for page in ["/", &format!("/pull?{INFRA}&number=1"), &run] {
        browser.open(page)?;
        browser.devtools("Network.clearBrowserCookies", json!({}))?;
        browser.await_text("Your session has ended")?;
        browser.press("Sign in again")?;
        browser.press("Sign in with GitHub")?;
        browser.await_text("Sign out")?;
        assert_eq!(
            browser.evaluate("location.pathname + location.search")?,
            page
        );
    }
    gate.open()?;
    assert_eq!(browser.complaints()?, Vec::<Value>::new());
    Ok(())
}
