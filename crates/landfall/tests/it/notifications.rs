//! Slack and HTTP announcements of applies.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpListener},
    sync::mpsc,
    thread,
};

use landfall_testbed::{REPO, hub::TOKEN};
use serde_json::{Value, json};

use crate::{
    flags::{atlantis_yaml, projects, with_flags},
    harness::*,
};

/// A loopback server that gives these answers in turn, and then the last again.
pub struct Listener {
    pub url: String,
    /// Each request's head, in lower case, and its body.
    pub requests: mpsc::Receiver<(String, Value)>,
}

impl Listener {
    pub fn start(answers: Vec<(u16, Value)>) -> Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let url = format!("http://{}", socket.local_addr()?);
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || -> Result<()> {
            for (turn, stream) in socket.incoming().enumerate() {
                let mut stream = BufReader::new(stream?);
                let mut head = String::new();
                while stream.read_line(&mut head)? > 2 {}
                let head = head.to_lowercase();
                let length = head
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let body = serde_json::from_reader((&mut stream).take(length.unwrap_or(0)))
                    .unwrap_or_default();
                sender.send((head, body))?;
                let (status, body) = &answers[turn.min(answers.len() - 1)];
                write!(
                    stream.get_mut(),
                    "HTTP/1.1 {status} \r\nconnection: close\r\n\r\n{body}"
                )?;
            }
            Ok(())
        });
        Ok(Self { url, requests })
    }
}

#[test]
fn each_apply_is_announced_to_the_receivers_that_it_matches() -> Result<()> {
    let world = Scene::new()?;
    let slack = Listener::start(vec![(200, json!({"ok": true}))])?;
    let http = Listener::start(vec![(503, Value::Null), (200, Value::Null)])?;
    let webhooks = json!({"webhooks": [
        {"event": "apply", "kind": "slack", "channel": "ops", "workspace-regex": "^prod$"},
        {"event": "apply", "kind": "http", "url": format!("{}/main", http.url), "branch-regex": "^main$"},
        {"event": "apply", "kind": "http", "url": format!("{}/release", http.url), "branch-regex": "^release"},
    ]});
    fs::write(world.root().join("config.json"), webhooks.to_string())?;
    with_flags(
        &world,
        r#"config=config.json slack-token=xoxb-secret webhook-http-headers={"X-Team":["a","b"]}"#,
    )
    .flag("slack-api-url", &slack.url)
    .repos(workflow(
        json!({"plan": [{"run": "true"}], "apply": [{"run": "test $WORKSPACE != prod"}]}),
    ))
    .start()?;
    let config =
        atlantis_yaml(json!({"projects": [{"dir": "a"}, {"dir": "b", "workspace": "prod"}]}));
    let pull = world.open(projects(&world, "a b").with("atlantis.yaml", config))?;
    pull.say("atlantis apply -d a")?;
    pull.say("atlantis apply -d b -w prod")?;

    let posts: Vec<_> = http.requests.try_iter().collect();
    let outcomes: Vec<_> = posts
        .iter()
        .map(|(_, body)| format!("{} {}", body["Directory"], body["Success"]))
        .collect();
    assert_eq!(
        outcomes,
        [r#""a" true"#, r#""a" true"#, r#""b" false"#],
        "the first is sent again after its 503"
    );
    for (head, body) in &posts {
        assert_says(head, ["post /main ", "x-team: a", "x-team: b"]);
        assert!(
            body["Repo"]["FullName"] == REPO
                && body["Pull"]["Num"] == 1
                && !body.to_string().contains(TOKEN)
        );
    }
    let messages: Vec<_> = slack.requests.try_iter().collect();
    let [(head, message)] = &messages[..] else {
        panic!("{messages:?}")
    };
    assert_says(head, ["post /chat.postmessage ", "bearer xoxb-secret"]);
    assert!(
        message["channel"] == "ops" && message["attachments"][0]["color"] == "danger",
        "{message}"
    );
    Ok(())
}
