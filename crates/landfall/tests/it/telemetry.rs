//! Metrics as a real Prometheus reads them, statsd's datagrams, and traces.

use std::{
    collections::BTreeSet,
    fs,
    net::{TcpListener, UdpSocket},
    process::Command,
    sync::{Arc, Mutex},
};

use anyhow::{Context, ensure};
use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use landfall_testbed::eventually;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use prost::Message;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    daemon::{Daemon, REPOSITORY, free_port},
    harness::*,
};

#[test]
fn prometheus_takes_the_metrics_the_alerts_and_the_dashboard() -> Result<()> {
    let world = Scene::new()?;
    let statsd = UdpSocket::bind("127.0.0.1:0")?;
    let sinks = json!({"prometheus": {"endpoint": "/metrics"}, "statsd": {"host": "127.0.0.1", "port": statsd.local_addr()?.port()}});
    let server = world.server().repos(json!({"metrics": sinks})).start()?;
    let port = free_port()?;
    let config = world.scratch("prometheus.yml");
    let target = json!({"targets": [server.url.trim_start_matches("http://")]});
    let scrape =
        json!({"job_name": "landfall", "scrape_interval": "1s", "static_configs": [target]});
    fs::write(
        &config,
        json!({"rule_files": [format!("{REPOSITORY}/deploy/alerts.yml")], "scrape_configs": [scrape]}).to_string(),
    )?;
    let mut prometheus = Command::new("prometheus");
    prometheus
        .arg("--config.file")
        .arg(config)
        .arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let _prometheus = Daemon::start(
        prometheus.current_dir(world.scratch("")),
        world.scratch("prometheus.log"),
    )?;

    let first = world.open([
        world.main_tf("net", "one"),
        ("broken/main.tf".into(), "nonsense {}".into()),
    ])?;
    first.say("atlantis apply -d net")?;
    let second = world.open([world.main_tf("net", "two")])?;
    world.allow_pending(second.number);
    second.news()?;

    let (_, text) = server.get("/metrics")?;
    let counted = [
        "\natlantis_project_plan_execution_error 1\n",
        "\natlantis_project_apply_execution_success 1\n",
        "\natlantis_project_apply_execution_error 0\n",
        "\natlantis_cmd_autoplan_execution_time_count 2\n",
        "\natlantis_github_event_success_200 3\n",
        "\natlantis_github_create_comment_execution_success 3\n",
        "\natlantis_run_phase_seconds_bucket{phase=\"apply\",le=\"+Inf\"} 1\n",
        "\natlantis_queue_depth{queue=\"runs\"} 0\n",
        "\natlantis_locks_waiting 1\n",
        "\natlantis_forge_rate_limit_remaining{resource=\"core\"} 5000\n",
    ];
    assert_says(&text, counted);
    assert!(
        !text.contains("acme") && !text.contains("net\""),
        "a label names a repository or a project:\n{text}"
    );

    statsd.set_nonblocking(true)?;
    let mut datagram = [0; 512];
    let mut next = || {
        statsd
            .recv(&mut datagram)
            .ok()
            .map(|size| String::from_utf8_lossy(&datagram[..size]).into_owned())
    };
    let heard: Vec<_> = std::iter::from_fn(&mut next).collect();
    assert_says(
        &heard.join("\n"),
        [
            "atlantis_queue_depth_runs:0|g",
            "atlantis_github_event_success_200:1|c",
            "|ms",
        ],
    );

    let client = landfall_https::client(reqwest::Client::builder().no_proxy())?;
    let ask = |query: &str| -> Result<Value> {
        let request = client.request(Method::GET, format!("http://127.0.0.1:{port}/api/v1/query"));
        let (status, answer) = server.send(request.query(&[("query", query)]))?;
        ensure!(status == 200, "{query}: {answer}");
        Ok(serde_json::from_str::<Value>(&answer)?["data"]["result"].take())
    };
    let scraped = || {
        Ok(ask("atlantis_locks_waiting == 1")
            .ok()
            .filter(|series| *series != json!([])))
    };
    eventually("a scrape", world.patience, scraped)?;
    let [dashboard, alerts] = ["dashboard.json", "alerts.yml"]
        .map(|name| fs::read_to_string(format!("{REPOSITORY}/deploy/{name}")));
    let dashboard = dashboard?;
    let alerts = alerts?;
    for name in regex::Regex::new(r"atlantis_\w+")?.find_iter(&(alerts + &dashboard)) {
        assert_ne!(
            ask(name.as_str())?,
            json!([]),
            "there is no {}",
            name.as_str()
        );
    }
    for panel in serde_json::from_str::<Value>(&dashboard)?["panels"]
        .as_array()
        .context("no panels")?
    {
        for target in panel["targets"].as_array().context("no queries")? {
            ask(&target["expr"]
                .as_str()
                .context("no query")?
                .replace("$job", "landfall")
                .replace("$__rate_interval", "1m"))?;
        }
    }
    Ok(())
}

#[test]
fn metrics_are_off_until_asked_for_and_heed_basic_authentication() -> Result<()> {
    let world = Scene::new()?;
    let plain = world.server().start()?;
    assert_eq!(plain.get("/metrics")?.0, 404);
    plain.kill();

    let at = |endpoint: &str| json!({"metrics": {"prometheus": {"endpoint": endpoint}}});
    assert_says(
        &world.server().repos(at("{metrics")).refusal()?,
        ["expected a path such as /metrics"],
    );
    let launch = world
        .server()
        .repos(at("/stats"))
        .flag("stats-namespace", "infra.bot");
    let server = launch
        .flag("web-basic-auth", true)
        .flag("web-password", "open-sesame")
        .start()?;
    assert_eq!(server.get("/stats")?.0, 401);
    let (_, text) = server.send(
        server
            .request(Method::GET, "/stats")
            .basic_auth("atlantis", Some("open-sesame")),
    )?;
    assert_says(&text, ["\ninfra_bot_database_up 1\n"]);
    Ok(())
}

#[test]
fn one_trace_leads_from_the_webhook_to_the_comment() -> Result<()> {
    let world = Scene::new()?;
    let spans = Arc::new(Mutex::new(Vec::<Span>::new()));
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let kept = spans.clone();
    let endpoint = format!("http://{}", listener.local_addr()?);
    let collect = move |headers: HeaderMap, body: Bytes| async move {
        assert_eq!(headers["x-api-key"], "the-collectors-100%25-key");
        let resources = ExportTraceServiceRequest::decode(body)
            .unwrap()
            .resource_spans;
        kept.lock().unwrap().extend(
            resources
                .into_iter()
                .flat_map(|it| it.scope_spans)
                .flat_map(|it| it.spans),
        );
    };
    let runtime = tokio::runtime::Runtime::new()?;
    listener.set_nonblocking(true)?;
    runtime.spawn(async {
        axum::serve(
            tokio::net::TcpListener::from_std(listener)?,
            Router::new().route("/v1/traces", post(collect)),
        )
        .await
    });
    let headers = json!({"x-api-key": "the-collectors-100%25-key"});
    world
        .server()
        .flag("otlp-endpoint", endpoint)
        .flag("otlp-headers", headers)
        .start()?;
    world.open([world.main_tf("net", "one")])?.news()?;

    let comment = || {
        Ok(spans
            .lock()
            .unwrap()
            .iter()
            .find(|span| span.name == "create_comment")
            .cloned())
    };
    let mut path = vec![eventually("the comment's span", world.patience, comment)?];
    while !path[0].parent_span_id.is_empty() {
        let parent = || {
            Ok(spans
                .lock()
                .unwrap()
                .iter()
                .find(|span| span.span_id == path[0].parent_span_id)
                .cloned())
        };
        path.insert(0, eventually("a span's parent", world.patience, parent)?);
    }
    let names: Vec<_> = path.iter().map(|span| &span.name).collect();
    assert_eq!(
        names,
        ["webhook", "decide", "prepare", "run", "create_comment"]
    );
    let traces: BTreeSet<_> = path.iter().map(|span| &span.trace_id).collect();
    assert_eq!(traces.iter().map(|id| id.len()).collect::<Vec<_>>(), [16]);
    Ok(())
}
