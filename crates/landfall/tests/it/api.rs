//! The HTTP routes other than the webhook, and who may use them.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    process::{Child, Stdio},
};

use landfall_testbed::{API_SECRET, REPO, Server, eventually};
use reqwest::{Certificate, Method};
use serde_json::{Value, json};

use crate::{
    check::command,
    flags::{projects, quick, serving_quickly, with_flags},
    harness::*,
};

/// A call for the project `a` on `main`, unless `changes` says otherwise.
fn call(world: &Scene, route: &str, changes: Value) -> Result<(u16, Value)> {
    let mut body =
        json!({"Repository": REPO, "Ref": "main", "Type": "Github", "Paths": [{"Directory": "a"}]});
    changes
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| body[key] = value.clone());
    world
        .front()?
        .api(Method::POST, &format!("/api/{route}"), &body)
}

fn with_token(server: &Server, method: Method, path: &str) -> Result<u16> {
    Ok(server
        .send(
            server
                .request(method, path)
                .header("x-atlantis-token", *API_SECRET),
        )?
        .0)
}

#[test]
fn a_workspace_that_was_applied_from_another_ref_counts_for_the_base_branch() -> Result<()> {
    let world = Scene::serving()?;
    let commit = world.commit(projects(&world, "a"))?;
    let paths = json!([{"Directory": "a", "Workspace": "prod"}]);
    let asked = json!({"Ref": commit.to_uppercase(), "base_branch": "main", "Paths": paths});
    assert_eq!(call(&world, "apply", asked)?.0, 200);
    let pull = world.open([world.main_tf("a", "two")])?;
    assert_says(&pull.news()?, ["plan -d a -w prod"]);
    Ok(())
}

#[test]
fn a_branch_is_planned_and_applied_and_left_unlocked() -> Result<()> {
    let world = Scene::serving()?;
    world.commit(projects(&world, "a"))?;
    let (status, plan) = call(&world, "plan", json!({}))?;
    assert_says(
        plan["ProjectResults"][0]["PlanSuccess"]["TerraformOutput"]
            .as_str()
            .unwrap(),
        ["1 to add"],
    );
    assert_eq!((status, world.applied("a")), (200, None));
    let (status, apply) = call(&world, "apply", json!({"base_branch": "main"}))?;
    assert_says(
        apply["ProjectResults"][0]["ApplySuccess"].as_str().unwrap(),
        ["Apply complete"],
    );
    assert_eq!(
        (status, world.applied("a"), world.locks()?.len()),
        (200, Some("one".into()), 0)
    );

    for (changes, expected) in [
        (json!({"Repository": "elsewhere/infra"}), 403),
        (json!({"Repository": "acme/Infra"}), 400),
        (json!({"Type": "Subversion"}), 400),
        (json!({"Ref": "--upload-pack=x"}), 400),
        (json!({"Ref": "refs/pull/1/head"}), 400),
        (json!({"Paths": [{"Directory": "../up"}]}), 400),
        (json!({"Ref": "missing"}), 500),
        (json!({"Paths": []}), 200),
    ] {
        assert_eq!(
            call(&world, "plan", changes.clone())?.0,
            expected,
            "{changes}"
        );
    }
    Ok(())
}

#[test]
fn the_api_passes_the_same_gates_as_a_comment() -> Result<()> {
    let world = Scene::with_repos(rules(json!({"apply_requirements": ["approved"]})))?;
    world.commit(projects(&world, "a"))?;
    let (status, reply) = call(&world, "apply", json!({}))?;
    assert!(
        status == 500 && reply.to_string().contains("must be approved"),
        "{reply}"
    );

    let pull = world.open([world.main_tf("a", "two")])?;
    pull.news()?;
    assert_says(
        &call(&world, "plan", json!({}))?.1.to_string(),
        ["locked by an unapplied plan"],
    );
    pull.review("reviewer", "APPROVED");
    assert_eq!(call(&world, "apply", json!({"PR": pull.number}))?.0, 400);
    let (status, reply) = call(
        &world,
        "apply",
        json!({"PR": pull.number, "Ref": pull.head()}),
    )?;
    assert!(
        status == 200 && reply.to_string().contains("Apply complete"),
        "{reply}"
    );

    for flags in [
        "allow-commands=plan",
        "gh-team-allowlist=@api:plan,ops:apply",
    ] {
        let world = serving_quickly(flags, json!({}))?;
        world.commit(projects(&world, "a"))?;
        assert_eq!(
            [
                call(&world, "plan", json!({}))?.0,
                call(&world, "apply", json!({}))?.0
            ],
            [200, 403],
            "{flags}"
        );
    }
    Ok(())
}

#[test]
fn an_operator_stops_applies_and_discards_a_lock() -> Result<()> {
    let world = serving_quickly("", json!({}))?;
    let server = world.front()?;
    let pull = world.open(projects(&world, "a b"))?;
    let lock = || with_token(&server, Method::POST, "/apply/lock");
    assert_eq!([lock()?, lock()?], [200, 500]);
    server.kill();
    server.start()?;
    assert_says(&pull.say("atlantis apply")?, ["is disabled"]);
    assert_eq!(call(&world, "apply", json!({}))?.0, 403);
    assert_eq!(with_token(&server, Method::DELETE, "/apply/unlock")?, 200);
    assert_says(&pull.say("atlantis apply -d a")?, ["applied a"]);

    let id = "id=acme%252Finfra%252Fb%252Fdefault%252F";
    assert_eq!(
        server
            .send(server.request(Method::DELETE, &format!("/locks?{id}")))?
            .0,
        401
    );
    assert_eq!(
        with_token(&server, Method::GET, &format!("/lock?{id}"))?,
        200
    );
    let discard = || with_token(&server, Method::DELETE, &format!("/locks?{id}"));
    assert_eq!([discard()?, discard()?], [200, 404]);
    assert_says(&pull.news()?, ["**discarded** via"]);
    assert!(!pull.say("atlantis apply -d b")?.contains("applied b"));
    assert_eq!(world.locks()?, ["a#1"]);
    Ok(())
}

#[test]
fn pages_open_to_the_password_and_only_from_their_own_site() -> Result<()> {
    let world = Scene::new()?;
    let flags = "web-basic-auth web-username=ops web-password=open-sesame disable-global-apply-lock \
                 websocket-check-origin api-secret=";
    let server = with_flags(&world, flags).repos(quick(json!({}))).start()?;
    let signed = |method, path, password| {
        server
            .request(method, path)
            .basic_auth("ops", Some(password))
    };
    let status = |request| server.send(request).map(|(status, _)| status);
    for path in ["/", "/api/locks"] {
        let tries = [
            server.request(Method::GET, path),
            signed(Method::GET, path, "atlantis"),
            signed(Method::GET, path, "open-sesame"),
        ];
        assert_eq!(
            tries.map(|request| status(request).unwrap()),
            [401, 401, 200],
            "{path}"
        );
    }
    assert_eq!(
        [
            server.get("/healthz")?.0,
            server.get("/jobs/x")?.0,
            call(&world, "plan", json!({}))?.0
        ],
        [200, 401, 503]
    );
    assert_eq!(
        status(signed(Method::POST, "/apply/lock", "open-sesame"))?,
        404
    );
    assert_eq!(
        status(
            signed(Method::DELETE, "/locks?id=x", "open-sesame")
                .header("origin", "https://other.example")
        )?,
        403
    );

    let upgrade = [
        ("connection", "upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "AAAA"),
    ];
    for (origin, expected) in [("https://other.example", 403), (&*server.url, 404)] {
        let request = signed(Method::GET, "/jobs/x/ws", "open-sesame").header("origin", origin);
        assert_eq!(
            status(upgrade.iter().fold(request, |request, (name, value)| {
                request.header(*name, *value)
            }))?,
            expected
        );
    }
    Ok(())
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn the_port_serves_tls_with_the_certificate_of_the_moment() -> Result<()> {
    let world = Scene::new()?;
    let renew = || -> Result<Certificate> {
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        fs::write(world.scratch("key.pem"), issued.signing_key.serialize_pem())?;
        fs::write(world.scratch("chain.pem"), issued.cert.pem())?;
        Ok(Certificate::from_der(issued.cert.der())?)
    };
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
        .local_addr()?
        .port();
    let answers = |scheme: &str, trusted: &Certificate| {
        landfall_https::crypto();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([trusted.clone()])
            .build()?;
        let request = client.get(format!("{scheme}://localhost:{port}/healthz"));
        world.hub.wait(async {
            Ok(request
                .send()
                .await
                .is_ok_and(|reply| reply.status() == 200))
        })
    };
    let first = renew()?;
    let flags = [
        "server",
        "--ssl-cert-file=scratch/chain.pem",
        "--ssl-key-file=scratch/key.pem",
        &format!("--port={port}"),
    ];
    let _server = KilledOnDrop(command(&world).args(flags).stderr(Stdio::null()).spawn()?);
    eventually("HTTPS to be served", world.patience, || {
        Ok(answers("https", &first)?.then_some(()))
    })?;
    assert!(!answers("http", &first)?);
    let second = renew()?;
    assert!(answers("https", &second)? && !answers("https", &first)?);
    Ok(())
}
