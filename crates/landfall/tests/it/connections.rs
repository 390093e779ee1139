//! Clients that open connections and then keep the server waiting.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use landfall_testbed::{Server, eventually, hub::Hook};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

/// A quarter of it is for connections.
const FILES: u32 = 256;
const FLOOD: usize = 300;

fn send(server: &Server, bytes: &[u8]) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(server.url.rsplit('/').next().unwrap())?;
    stream.set_read_timeout(Some(Duration::from_secs(100)))?;
    stream.write_all(bytes)?;
    Ok(stream)
}

fn status_line(stream: &TcpStream) -> Result<String> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(line)
}

fn rest(mut stream: TcpStream) -> Result<String> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn assert_answers_despite(server: &Server, opening: &[u8]) -> Result<Vec<TcpStream>> {
    let flood: Result<Vec<_>> = (0..FLOOD).map(|_| send(server, opening)).collect();
    let start = Instant::now();
    assert_eq!(server.get("/readyz")?.0, 200);
    assert_eq!(server.deliver(&Hook::signed("ping", b"{}".into()))?.0, 200);
    // The time limits alone would take ten seconds for each round of 64.
    assert!(start.elapsed() < Duration::from_secs(20));
    flood
}

fn running_log(server: &Server) -> Result<String> {
    let run = regex::Regex::new("[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")?;
    eventually("a log", Duration::from_secs(60), || {
        let overview = server.api(Method::GET, "/api/v1/overview", &Value::Null)?.1;
        let overview = overview.to_string();
        let is_logged = |id: &&str| {
            let request = server.request(Method::HEAD, &format!("/jobs/{id}/log"));
            server.send(request).is_ok_and(|(status, _)| status == 200)
        };
        let id = run
            .find_iter(&overview)
            .map(|id| id.as_str())
            .find(is_logged);
        Ok(id.map(|id| format!("/jobs/{id}")))
    })
}

fn open_websocket(server: &Server, log: &str, more_headers: &str) -> Result<TcpStream> {
    let head = format!(
        "GET {log}/ws HTTP/1.1\r\nhost: x\r\nconnection: upgrade\r\nupgrade: websocket\r\n{more_headers}\
         sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    );
    send(server, head.as_bytes())
}

#[test]
fn floods_keep_out_no_webhook_and_cut_off_no_call_or_log() -> Result<()> {
    let scene = Scene::new()?;
    let gate = scene.gate("plan");
    let script = format!("echo before; {}; echo files=$(ulimit -n)", gate.command());
    let server = scene
        .server()
        .file_limits(FILES / 2, FILES)
        .flag("websocket-check-origin", true)
        .repos(workflow(json!({"plan": [{"run": script}]})))
        .start()?;
    let pull = scene.prepare("acme/infra", [scene.main_tf("net", "one")], |_| {})?;
    let call = json!({
        "Repository": "acme/infra", "Ref": pull.with(|pull| pull.branch.clone()), "Type": "Github",
        "Paths": [{"Directory": "net"}],
    });
    let caller = server.clone();
    let call = thread::spawn(move || caller.api(Method::POST, "/api/plan", &call));
    gate.await_arrivals(1)?;
    let log = running_log(&server)?;
    let follow = format!("GET {log}/log HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n");
    let followers = [
        send(&server, follow.as_bytes())?,
        open_websocket(&server, &log, "origin: http://x\r\n")?,
    ];
    let lured = open_websocket(&server, &log, "origin: http://elsewhere.test\r\n")?;
    assert_says(&status_line(&lured)?, ["403"]);

    // Followers cannot be evicted, so they get only a share, and give it back as they leave.
    let crowd: Result<Vec<_>> = (0..FILES / 4)
        .map(|_| open_websocket(&server, &log, ""))
        .collect();
    let crowd = crowd?;
    let answers: Result<String> = crowd.iter().map(status_line).collect();
    assert_says(&answers?, ["101", "503"]);
    drop(crowd);
    eventually("room to follow", scene.patience, || {
        let answer = status_line(&open_websocket(&server, &log, "")?)?;
        Ok(answer.contains("101").then_some(()))
    })?;

    let mut flood = Vec::new();
    for opening in [
        "GET /healthz HTTP/1.1\r\nhost",
        "GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n",
        "POST /events HTTP/1.1\r\nhost: x\r\ncontent-length: 9\r\n\r\n{",
        &follow,
        "",
    ] {
        flood = assert_answers_despite(&server, opening.as_bytes())?;
    }
    gate.open()?;
    let (status, answer) = call.join().unwrap()?;
    assert_eq!(status, 200, "{answer}");
    for follower in followers {
        assert_says(&rest(follower)?, ["before", &format!("files={FILES}")]);
    }
    drop(flood);
    Ok(())
}

#[test]
fn unfinished_handshakes_keep_nobody_out() -> Result<()> {
    let scene = Scene::new()?;
    let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let (chain, key) = (scene.scratch("chain.pem"), scene.scratch("key.pem"));
    fs::write(&chain, tls.cert.pem())?;
    fs::write(&key, tls.signing_key.serialize_pem())?;
    let server = scene
        .server()
        .file_limits(FILES, FILES)
        .flag("ssl-cert-file", chain.display())
        .flag("ssl-key-file", key.display())
        .start()?;
    let start_of_a_record = [22, 3, 1, 1, 0];
    assert_answers_despite(&server, &[])?;
    let mut flood = assert_answers_despite(&server, &start_of_a_record)?;
    assert_eq!(rest(flood.pop().unwrap())?, "", "the last one times out");
    Ok(())
}

#[test]
fn a_request_that_is_too_large_or_too_slow_is_told_so() -> Result<()> {
    let scene = Scene::serving()?;
    let server = scene.front()?;
    let post = |framing: &str, body: &str| {
        let request = format!("POST /events HTTP/1.1\r\nhost: x\r\n{framing}\r\n\r\n{body}");
        send(&server, request.as_bytes())
    };
    let slow = post("content-length: 9", "{")?;
    // These send all of it before they read.
    let body = " ".repeat(40 << 20);
    let chunked = format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    let length = format!("content-length: {}", body.len());
    for (framing, body) in [
        (&*length, &*body),
        (&length, ""),
        ("transfer-encoding: chunked", &chunked),
    ] {
        assert_says(&rest(post(framing, body)?)?, ["413", "25 MiB"]);
    }
    let header = format!("cookie: {}", "a".repeat(1 << 20));
    assert_says(&rest(post(&header, "")?)?, ["431"]);
    assert_says(&rest(slow)?, ["408", "too long"]);
    Ok(())
}
