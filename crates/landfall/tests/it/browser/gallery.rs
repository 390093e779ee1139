//! Pictures of every page, to be looked at.

use std::{fs, path::Path};

use serde_json::json;

use super::Browser;
use crate::{
    harness::*,
    pages::{INFRA, Visitor, with_github},
};

#[test]
#[ignore = "writes pictures to target/tmp/gallery"]
fn gallery() -> Result<()> {
    let scene = Scene::new()?;
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gallery");
    fs::create_dir_all(&folder)?;
    let network = |range: &str, size: &str, last: &str| {
        let resources = format!(
            r#"resource "terraform_data" "subnet" {{ triggers_replace = "{range}" }}
resource "terraform_data" "gateway" {{ input = {{ size = "{size}", zone = "eu-west-1a" }} }}
resource "null_resource" "{last}" {{ triggers = {{ key = sensitive("k") }} }}"#
        );
        (
            "network/main.tf".to_owned(),
            scene.backend("network") + &resources,
        )
    };
    let gate = scene.gate("slow");
    let projects = json!({"version": 3, "projects": [
        {"name": "network", "dir": "network"},
        {"name": "database", "dir": "database", "depends_on": ["network"], "terraform_version": "1.5.7"},
        {"name": "cache", "dir": "cache", "depends_on": ["network"], "terraform_version": "1.9.8"},
        {"name": "app", "dir": "app", "depends_on": ["database", "cache"]},
        {"name": "dns", "dir": "dns"},
        {"name": "cluster", "dir": "cluster", "workflow": "slow"},
    ]});
    let mut repos = rules(json!({"allowed_overrides": ["workflow"]}));
    repos["workflows"] = json!({"slow": {"plan": {"steps": ["init", {"run": format!("[ $PULL_NUM -lt 0 ] || {{ {}; }}", gate.command())}, "plan"]}}});
    scene.commit([
        ("atlantis.yaml".to_owned(), projects.to_string()),
        scene.main_tf("dns", "zone"),
        scene.main_tf("cluster", "1"),
    ])?;
    let server = with_github(scene.server())
        .repos(repos)
        .flag("web-admins", "admin")
        .flag("enable-drift-detection", true)
        .start()?;
    scene.hub.state().sign_in.visitor = "admin".into();

    let browser = Browser::start(&scene)?;
    let shoot = |name: &str, page: &str| -> Result<()> {
        browser.open(page)?;
        for (look, width, scheme) in [
            ("light", 1280, "light"),
            ("dark", 1280, "dark"),
            ("phone", 390, "light"),
        ] {
            browser.devtools(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            )?;
            browser.resize(width, 900)?;
            assert_eq!(
                browser.evaluate("document.documentElement.scrollWidth")?,
                width,
                "{name} is too wide"
            );
            browser.photograph(&folder.join(format!("{name}-{look}.png")))?;
        }
        Ok(())
    };
    shoot("sign-in", "/")?;
    browser.open("/sign-in/github")?;
    shoot("empty", "/")?;

    let rest = |value| ["database", "cache", "app"].map(|dir| scene.main_tf(dir, value));
    let files = |network, value| {
        let [database, cache, app] = rest(value);
        [network, database, cache, app]
    };
    let first = scene.open(files(network("10.0.1.0/24", "small", "bastion"), "one"))?;
    assert_says(&first.say("atlantis apply")?, ["Apply complete"]);
    first.merge()?.news()?;
    scene
        .open(files(network("10.0.8.0/22", "large", "vpn"), "two"))?
        .news()?;
    for value in ["three", "hotfix"] {
        let waiting = scene.open([scene.main_tf("app", value)])?;
        waiting.news()?;
        scene.allow_pending(waiting.number);
    }
    server.api(
        reqwest::Method::POST,
        "/api/drift/detect",
        &json!({"repository": "acme/infra", "type": "Github", "ref": "main"}),
    )?;
    scene.open([scene.main_tf("cluster", "2")])?;
    gate.await_arrivals(1)?;

    let project = format!("project?{INFRA}&dir=network&name=network");
    let history = Visitor::admin(&scene)?.json(&project)?;
    let run = history["history"]["items"][0]["run"].as_str().unwrap();
    for name in ["locks", "estate", "drift", "audit"] {
        shoot(name, name)?;
    }
    shoot("overview", "/")?;
    shoot("project", &project)?;
    shoot("pull", &format!("pull?{INFRA}&number=2"))?;
    shoot("run", &format!("jobs/{run}"))?;
    shoot("plan", &format!("jobs/{run}/plan"))?;
    shoot("problem", "lock?id=gone")?;
    gate.open()
}
