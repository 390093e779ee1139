//! How quick the pages and the engine's queries are on a full database.

use std::time::{Duration, Instant};

use landfall_core::{PullId, RepoId, Secret};
use landfall_store::{Options, Queue, ReplicaId, Store};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection};

use crate::{
    harness::*,
    pages::{INFRA, Visitor, with_github},
};

/// Copies the rows of one real plan: 100,000 runs, in 10,000 open pull requests of 20 repositories, each of which
/// holds the lock of a project of its own. One in ten has a line.
const FILL: &str = r#"
CREATE TABLE copies AS WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99999)
    SELECT i, 'acme/r' || (i % 20) AS name, 'localhost/acme/r' || (i % 20) AS repo, 'p' || (i % 10000) AS dir,
           'localhost/acme/r' || (i % 20) || '#' || (i % 10000 + 1) AS pull, '"number":' || (i % 10000 + 1) AS number FROM n;
INSERT INTO repos (id) SELECT repo FROM copies WHERE i < 20;
INSERT INTO pulls SELECT c.pull, c.repo, 1, touched_at, COPY(document) FROM copies c, pulls WHERE i < 10000;
INSERT INTO projects SELECT c.pull, dir || '/default:', 'b' || i, COPY(document) FROM copies c, projects WHERE i < 10000;
INSERT INTO bundles SELECT 'b' || i, 'r' || i, c.pull, created_at, NULL FROM copies c, bundles WHERE i < 10000;
INSERT INTO commands (id, pull, state, created_at, document)
    SELECT i + 1000, c.pull, state, created_at, COPY(document) FROM copies c, commands;
INSERT INTO runs (id, command, pull, project, position, wave, state, created_at, job, result)
    SELECT 'r' || i, i + 1000, c.pull, dir || '/default:', 0, 0, state, created_at, job, result FROM copies c, runs;
INSERT INTO logs (log, written_at, chunk) SELECT 'r' || i, written_at, chunk FROM copies, logs WHERE length(chunk) = 0;
INSERT INTO audit (repo, pull, project, actor, action, document)
    SELECT c.repo, c.pull, dir || '/default:', actor, action, COPY(document) FROM copies c, audit WHERE action = 'plan';
INSERT INTO estate SELECT c.repo, dir || '/default:', versions || 'hashicorp/aws 6.' || (i % 40) || '.0|', COPY(document)
    FROM copies c, estate WHERE i < 10000;
INSERT INTO drift SELECT c.repo, ref, dir || '/default:', i % 3, COPY(document) FROM copies c, drift WHERE i < 10000;
INSERT INTO claims (repo, resource, pull, hold, since, claimant)
    SELECT c.repo, name || '/' || dir || '/default/', c.pull || suffix, holds, since, COPY(claimant)
    FROM copies c, claims, (SELECT '' AS suffix, 'planned' AS holds UNION SELECT '00000', NULL) kinds
    WHERE i < 10000 AND resource LIKE 'acme/%' AND (suffix = '' OR i % 10 = 0);
DROP TABLE copies"#;

fn median(what: &str, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
    let time = |_| Ok(Instant::now()).and_then(|start| work().map(|()| start.elapsed()));
    let mut times: Vec<_> = (0..9).map(time).collect::<Result<_>>()?;
    times.sort();
    println!("{:>8.1} ms  {what}", times[4].as_secs_f64() * 1000.0);
    Ok(times[4])
}

#[test]
#[ignore = "a benchmark"]
fn each_page_answers_in_under_100_ms_with_100_000_runs() -> Result<()> {
    let scene = Scene::new()?;
    scene.commit([scene.main_tf("net", "zero")])?;
    let server = with_github(scene.server())
        .flag("enable-drift-detection", true)
        .flag("reconcile-interval", "24h")
        .start()?;
    scene.open([scene.main_tf("net", "one")])?.news()?;
    let mut admin = Visitor::admin(&scene)?;
    let run = admin.last_run()?;
    server.api(
        reqwest::Method::POST,
        "/api/drift/detect",
        &json!({"repository": "acme/infra", "type": "Github", "ref": "main"}),
    )?;
    scene.settle()?;
    server.kill();

    let runtime = tokio::runtime::Runtime::new()?;
    let database_url = scene.database_url.clone();
    let keys = vec![Secret::new("unused")];
    let options = Options {
        data_dir: scene.data_dir(),
        database_url: database_url.clone().map(Secret::new),
        encryption_keys: keys,
        bucket: None,
    };
    let store = runtime.block_on(Store::open(options))?;
    let copy = r#"replace(replace(replace($1, 'acme/infra', name), '"net"', '"' || dir || '"'), '"number":1', number)"#;
    let fill = regex::Regex::new(r"COPY\((\w+)\)")?.replace_all(FILL, copy);
    let analyse = if database_url.is_some() {
        "ANALYZE"
    } else {
        ""
    };
    let sql = format!(
        "DELETE FROM commands WHERE pull LIKE '%#-%'; DELETE FROM pulls WHERE open = 0; DELETE FROM logs WHERE log <> '{run}'; {fill}; {analyse}"
    );
    runtime.block_on(async {
        let url = database_url
            .unwrap_or_else(|| format!("sqlite://{}/landfall.db", scene.data_dir().display()));
        let mut connection = sqlx::AnyConnection::connect(&url).await?;
        sqlx::raw_sql(AssertSqlSafe(sql))
            .execute(&mut connection)
            .await?;
        let runs: i64 = sqlx::query_scalar("SELECT count(*) FROM runs")
            .fetch_one(&mut connection)
            .await?;
        assert_eq!(runs, 100_001);
        connection.close().await
    })?;

    let (repo, replica): (RepoId, _) = (
        "localhost/acme/r10".parse()?,
        ReplicaId::of(&scene.scratch("replica"))?,
    );
    let pull = PullId {
        repo: repo.clone(),
        number: 11,
    };
    median("a decision's reads and lock queries", || {
        runtime.block_on(async {
            let mut tx = store.begin(&pull).await?;
            tx.unfinished_commands::<Value>().await?;
            assert_eq!(
                (
                    tx.projects::<Value>().await?.len(),
                    tx.own_claims().await?.len()
                ),
                (1, 1)
            );
            assert_eq!(tx.claims_on("acme/r10/p10/default/").await?.len(), 2);
            Ok(tx.commit().await?)
        })
    })?;
    median("looking for a cycle among 500 lines", || {
        runtime.block_on(async {
            Ok(store
                .begin(&pull)
                .await?
                .locks()
                .await?
                .contended()
                .await
                .map(drop)?)
        })
    })?;
    median("claiming work", || {
        Ok(runtime
            .block_on(store.claim::<Value>(Queue::Runs, &replica))
            .map(drop)?)
    })?;
    median("a repository's open pull requests", || {
        Ok(runtime
            .block_on(store.open_pulls::<Value>(&repo))
            .map(drop)?)
    })?;
    median("finding idle locks", || {
        Ok(runtime.block_on(store.idle_locks(0)).map(drop)?)
    })?;
    median("sweeping plans", || {
        Ok(runtime.block_on(store.sweep_bundles(0))?)
    })?;
    median("sweeping history", || {
        Ok(runtime.block_on(store.sweep_history(0))?)
    })?;

    for number in 0..10 {
        scene.hub.state().create_repo(&format!("acme/r{number}"))?;
    }
    runtime.block_on(store.take_turn("reconcile", 0))?;
    server.start()?;
    let some = "repo=localhost/acme/r0";
    let pages = [
        "/".to_owned(),
        "/locks".to_owned(),
        "/lock?id=acme/r0/p20/default/".to_owned(),
        "/estate".to_owned(),
        "/estate?q=p998&uses=hashicorp/aws+6.20.0".to_owned(),
        "/drift?from=4000".to_owned(),
        "/audit?from=50000".to_owned(),
        format!("/audit?{INFRA}&actor=author&action=plan"),
        "/audit?actor=author&action=cancel".to_owned(),
        format!("/pull?{some}&number=21"),
        format!("/project?{some}&dir=p20"),
        format!("/jobs/{run}"),
        format!("/jobs/{run}/plan"),
    ];
    let mut slowest = Duration::ZERO;
    for (who, mut visitor) in [
        ("admin", admin),
        ("member", Visitor::signed_in(&scene, "github", "member")?),
    ] {
        for page in &pages {
            let load = || {
                visitor
                    .get(page)
                    .map(|reply| assert_eq!(reply.status, 200, "{page}: {}", reply.text))
            };
            slowest = slowest.max(median(&format!("{page} as {who}"), load)?);
        }
    }
    assert!(slowest < Duration::from_millis(100));
    Ok(())
}
