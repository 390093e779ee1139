//! Headless Chromium, over WebDriver.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use landfall_testbed::{World, eventually, output};
use reqwest::{Client, Method};
use serde_json::{Value, json};

use crate::harness::Result;

pub struct Browser<'w> {
    world: &'w World,
    client: Client,
    driver: Child,
    session: String,
}

impl<'w> Browser<'w> {
    pub fn start(world: &'w World) -> Result<Self> {
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("HOME", world.root())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(world.patience)
            .build()?;
        let driver = command.spawn().context("cannot run chromedriver")?;
        let mut browser = Self {
            world,
            client,
            driver,
            session: String::new(),
        };
        let mut lines = BufReader::new(browser.driver.stdout.as_mut().context("no output")?)
            .lines()
            .map_while(Result::ok);
        let port = lines.find_map(|line| {
            Some(
                line.split_once("successfully on port ")?
                    .1
                    .trim_end_matches('.')
                    .to_owned(),
            )
        });
        browser.session = format!(
            "http://127.0.0.1:{}/session",
            port.context("chromedriver did not start")?
        );

        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --hide-scrollbars";
        let mut args: Vec<_> = flags.split(' ').map(str::to_owned).collect();
        args.push(
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
                .to_owned(),
        );
        args.push(format!(
            "--user-data-dir={}",
            world.scratch("browser").display()
        ));
        // Chromium's sandbox refuses to run as root.
        args.extend(
            (output(Command::new("id").arg("-u"))?.trim() == "0")
                .then(|| "--no-sandbox".to_owned()),
        );
        let wishes = json!({
            "acceptInsecureCerts": true, "goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"},
            "timeouts": {"implicit": world.patience.as_millis() as u64 / 2},
        });
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wishes}}))?;
        browser.session += &format!("/{}", session["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    fn send(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let request = self
            .client
            .request(method, format!("{}{path}", self.session))
            .json(&body);
        let mut reply: Value = self
            .world
            .hub
            .wait(async { Ok(request.send().await?.json().await?) })?;
        ensure!(
            reply["value"]["error"].is_null(),
            "{path} with {body}: {}",
            reply["value"]["message"]
        );
        Ok(reply["value"].take())
    }

    pub fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.send(Method::POST, path, body)
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    pub fn open(&self, path: &str) -> Result<()> {
        let url = reqwest::Url::parse(&self.world.front()?.url)?.join(path)?;
        self.post("/url", json!({"url": url})).map(drop)
    }

    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.post(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    fn element(&self, xpath: &str) -> Result<String> {
        let found = self.post("/element", json!({"using": "xpath", "value": xpath}))?;
        let id = found
            .as_object()
            .and_then(|it| it.values().next()?.as_str())
            .context("no element")?;
        Ok(format!("/element/{id}"))
    }

    /// Presses Enter on the first link or button with this text, as somebody without a mouse would.
    pub fn press(&self, label: &str) -> Result<()> {
        self.type_into(
            &format!("(//a|//button)[normalize-space() = '{label}']"),
            "\u{E007}",
        )
    }

    pub fn type_into(&self, xpath: &str, text: &str) -> Result<()> {
        // A page that keeps itself fresh may replace the element at that very moment.
        let attempt = || {
            self.post(
                &format!("{}/value", self.element(xpath)?),
                json!({"text": text}),
            )
        };
        attempt().or_else(|_| attempt()).map(drop)
    }

    pub fn confirm(&self) -> Result<()> {
        self.post("/alert/accept", json!({})).map(drop)
    }

    pub fn text(&self) -> Result<String> {
        Ok(self
            .evaluate("document.body?.innerText")?
            .as_str()
            .unwrap_or_default()
            .to_owned())
    }

    pub fn await_text(&self, phrase: &str) -> Result<String> {
        eventually(phrase, self.world.patience, || {
            Ok(self.text().ok().filter(|text| text.contains(phrase)))
        })
    }

    /// Uncaught errors, and what the content security policy has blocked.
    pub fn complaints(&self) -> Result<Vec<Value>> {
        let log = self.post("/se/log", json!({"type": "browser"}))?;
        Ok(log
            .as_array()
            .into_iter()
            .flatten()
            .filter(|entry| entry["source"] != "network")
            .cloned()
            .collect())
    }

    pub fn resize(&self, width: u64, height: u64) -> Result<()> {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen)
            .map(drop)
    }

    pub fn photograph(&self, file: &Path) -> Result<()> {
        let picture = self.devtools("Page.captureScreenshot", json!({}))?;
        Ok(fs::write(
            file,
            BASE64_STANDARD.decode(picture["data"].as_str().context("no picture")?)?,
        )?)
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- the page\n{:?}", self.text());
        }
        let _ = self.send(Method::DELETE, "", json!({}));
        let _ = self.driver.kill().and_then(|()| self.driver.wait());
    }
}
