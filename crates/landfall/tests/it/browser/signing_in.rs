//! Signing in and out, with a real OpenID Connect provider and with the password.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use anyhow::Context;
use serde_json::{Value, json};

use super::driver::Browser;
use crate::harness::*;

struct Provider(Child);

impl Drop for Provider {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn fill_in(browser: &Browser, fields: [(&str, &str); 2], button: &str) -> Result<()> {
    for (name, text) in fields {
        browser.type_into(&format!("//input[@name = '{name}']"), text)?;
    }
    browser.press(button)
}

#[test]
fn people_sign_in_at_a_real_provider_also_after_cancelling_or_being_refused() -> Result<()> {
    let scene = Scene::new()?;
    let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let folder = env::var("LANDFALL_TEST_OIDC").context("scripts/test sets LANDFALL_TEST_OIDC")?;
    let mut node = Command::new("node");
    node.args([
        "--input-type=module",
        "--eval",
        include_str!("provider.mjs"),
    ])
    .current_dir(folder)
    .env("CERTIFICATE", tls.cert.pem())
    .env("KEY", tls.signing_key.serialize_pem())
    .stdin(Stdio::piped())
    .stdout(Stdio::piped())
    .stderr(Stdio::null());
    let mut provider = Provider(node.spawn().context("cannot run node")?);
    let mut said = BufReader::new(provider.0.stdout.take().context("no output")?).lines();
    let issuer = said.next().context("the provider did not start")??;

    let authorities = scene.scratch("authorities.pem");
    fs::write(&authorities, tls.cert.pem() + &scene.hub.authority)?;
    // It must be escaped on its way into a header.
    let secret = "a secret:with+signs%";
    let server = scene
        .server()
        .env("SSL_CERT_FILE", authorities)
        .flag("oidc-issuer", &issuer)
        .flag("oidc-client-id", "landfall")
        .flag("oidc-client-secret", secret)
        .flag("oidc-groups", "ops=read")
        .flag("oidc-roles", "Deployer=admin")
        .flag("oidc-domains", "acme.test=read")
        .start()?;
    let callback = format!("{}/sign-in/oidc/callback", server.url);
    let setup = json!({
        "client": {"client_id": "landfall", "client_secret": secret, "redirect_uris": [callback]},
        "people": {
            "ana": {"email": "ana@acme.test", "email_verified": true},
            "bo": {"email": "bo@acme.test", "email_verified": false},
            "cy": {"roles": ["Deployer"]},
            "di": {"groups": ["ops"]},
        },
    });
    serde_json::to_writer(provider.0.stdin.take().context("no input")?, &setup)?;
    said.find(|line| line.as_ref().is_ok_and(|line| line == "ready"))
        .context("the provider did not take its settings")??;

    let browser = Browser::start(&scene)?;
    let sign_in = |login| {
        // The provider would remember the last person.
        browser.devtools("Network.clearBrowserCookies", json!({}))?;
        browser.press("Sign in with single sign-on")?;
        fill_in(&browser, [("login", login), ("password", "any")], "Sign-in")?;
        browser.press("Continue")
    };
    browser.open("/estate")?;
    browser.press("Sign in with single sign-on")?;
    browser.press("[ Cancel ]")?;
    browser.await_text("was cancelled")?;
    sign_in("bo")?;
    browser.await_text("vouches for no domain")?;
    sign_in("ana")?;
    browser.await_text("ana@acme.test")?;
    assert_eq!(browser.evaluate("location.pathname")?, "/estate");

    for (login, is_admin) in [("cy", true), ("di", false)] {
        browser.press("Sign out")?;
        browser.await_text("Sign in to Landfall")?;
        sign_in(login)?;
        let page = browser.await_text("Sign out")?;
        assert_eq!(page.contains("Stop all applies"), is_admin, "{page}");
    }
    Ok(())
}

#[test]
fn signing_out_holds_though_the_browser_remembers_the_password() -> Result<()> {
    let scene = Scene::new()?;
    let launch = scene.server().flag("web-basic-auth", true);
    let server = launch.flag("web-password", "a+b &é").start()?;
    let browser = Browser::start(&scene)?;
    // This answers the browser's prompt.
    browser.open(&server.url.replace("//", "//atlantis:a+b &é@"))?;
    browser.open("/locks")?;
    browser.await_text("No project is locked")?;

    for _ in 0..2 {
        browser.press("Sign out")?;
        browser.await_text("Sign in to Landfall")?;
        for page in ["/", "/sign-in/password", "/locks"] {
            browser.open(page)?;
            assert_says(&browser.text()?, ["Sign in to Landfall"]);
        }
        let status = "fetch('api/v1/locks').then((reply) => reply.status)";
        assert_eq!(browser.evaluate(status)?, 401);

        let sign_in = |password| {
            let fields = [("username", "atlantis"), ("password", password)];
            fill_in(&browser, fields, "Sign in with the password")
        };
        sign_in("wrong")?;
        browser.await_text("password is wrong")?;
        sign_in("a+b &é")?;
        browser.await_text("No project is locked")?;
    }
    assert_eq!(browser.complaints()?, Vec::<Value>::new());
    Ok(())
}
