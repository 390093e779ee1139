//! A wide change's comment as a real Gitea renders it, to be looked at.

use std::path::Path;

use landfall_testbed::Gitea;

use super::{MODULE, module, tenants};
use crate::{
    browser::Browser,
    harness::*,
    hosts::{Talk, serve},
};

#[test]
#[ignore = "writes the picture target/tmp/plan-comment.png"]
fn picture() -> Result<()> {
    let world = Scene::new()?;
    let gitea = Gitea::start(&world)?;
    gitea.commit("author", "main", "refs/heads/main", &tenants(&world, 25))?;
    let launch = world.server().without_github();
    serve(&gitea, launch.flag("parallel-apply", true))?;
    let first = Talk::open(&world, &gitea, [(MODULE, module("small", "on") + "\n")])?;
    first.hear("Plan Summary")?;
    first.ask("author", "atlantis apply", "25 successful")?;
    first.ask("author", "atlantis unlock", "unlocked")?;
    let pull = Talk::open(&world, &gitea, [(MODULE, module("large", "off"))])?;
    pull.hear("Plan Summary")?;
    pull.ask("author", "atlantis status", "ready to apply")?;

    let browser = Browser::start(&world)?;
    browser.open(&format!("{}/user/login", gitea.url))?;
    browser.type_into("//input[@name = 'user_name']", "reviewer")?;
    browser.type_into(
        "//input[@name = 'password']",
        &format!("{}\u{E007}", gitea.password),
    )?;
    browser.await_text("Pull Requests")?;
    browser.resize(1280, 3000)?;
    browser.open(&format!("{}/acme/infra/pulls/{}", gitea.url, pull.number))?;
    browser.await_text("Plan Summary")?;
    browser.photograph(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("plan-comment.png"))
}
