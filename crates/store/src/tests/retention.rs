//! What is left after the retention period.

use landfall_core::{ProjectId, PullState, ScopeId, StatusState, comment::CommandName};
use landfall_model::{
    AuditAction, AuditEntry, PlanFingerprint, RunId, Task,
    approval::Publication,
    drift::Check,
    status::{Context, Key, Reason, Record, Status, Update},
};
use serde_json::json;
use sqlx::Row;

use super::support::*;
use crate::{retention::*, *};

pub fn check(id: &ScopeId, project: &ProjectId, git_ref: &str) -> Check {
    let check = json!({
        "repo": id.repo(), "git_ref": git_ref, "base_branch": "main", "commit": sha('a'), "project": project,
        "detection": "", "at": 0, "state": "in_sync", "counts": landfall_core::outcome::Counts::default(), "changed_outside": false,
    });
    serde_json::from_value(check).unwrap()
}

async fn set_status(
    store: &Store,
    id: &ScopeId,
    commit: char,
    context: Context,
    state: StatusState,
) {
    let status = Status {
        state,
        reason: Reason::Succeeded,
        link: None,
        is_quiet: false,
    };
    let update = Update {
        key: Key {
            commit: sha(commit),
            context,
        },
        record: Record {
            status,
            is_on_forge: true,
        },
        is_live: false,
        send: None,
    };
    let mut tx = store.begin(id).await.unwrap();
    tx.save_status(&update).await.unwrap();
    tx.commit().await.unwrap();
}

/// The tables that have rows, so that a new one cannot be overlooked.
async fn filled_tables(db: &Database, store: &Store) -> Vec<String> {
    let tables = match store.0.dialect {
        Dialect::Sqlite => {
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY 1"
        }
        Dialect::Postgres => {
            "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"
        }
    };
    let mut filled = Vec::new();
    for table in db.texts(tables).await {
        if !["_sqlx_migrations", "marks"].contains(&table.as_str()) && db.count(&table).await > 0 {
            filled.push(table);
        }
    }
    filled
}

async fn sweep(db: &Database, store: &Store) {
    db.execute("UPDATE commands SET state = 'done', finished_at = 1")
        .await;
    store.sweep_history(now() + 1).await.unwrap();
    store.sweep_bundles(0).await.unwrap();
}

#[tokio::test]
async fn many_closed_pull_requests_leave_only_the_audit_log() {
    for db in databases().await {
        let store = db.open().await;
        for number in 1..=30 {
            let id = pull(number);
            let merged = PullState::Merged {
                commit: sha('f'),
                by: None,
            };
            let mut stored = stored(
                &id,
                if number % 2 == 0 {
                    merged
                } else {
                    PullState::Closed
                },
            );
            stored
                .projects
                .insert(project_id("net"), project("net", "closed".into()));
            put(&store, stored).await;
            set_status(
                &store,
                &id,
                'a',
                Context::Combined(CommandName::Plan),
                StatusState::Success,
            )
            .await;
            let apply = if number % 2 == 0 {
                StatusState::Success
            } else {
                StatusState::Failure
            };
            set_status(
                &store,
                &id,
                'a',
                Context::Combined(CommandName::Apply),
                apply,
            )
            .await;
            let run = add_run(&store, &id).await;
            store.append_log(run, b"output", true).await.unwrap();
            let piece = NewPiece {
                digest: landfall_core::digest(&run.to_string()),
                bytes: vec![1],
            };
            store
                .put_pieces(run, &run.to_string(), 0, &[piece])
                .await
                .unwrap();
            store
                .save_remediation(run, id.repo(), &json!({}))
                .await
                .unwrap();
            let mut tx = store.begin(&id).await.unwrap();
            tx.book_pod(run, run, "ticket").await.unwrap();
            tx.audit(
                &AuditEntry::on(
                    &scope(&id, PullState::Open),
                    1,
                    "author",
                    AuditAction::Apply,
                ),
                None,
            )
            .await
            .unwrap();
            tx.save_drift(&check(&id, &project_id("net"), &format!("v{number}")))
                .await
                .unwrap();
            tx.enqueue(Work {
                scope: id.clone(),
                ..work(&id.to_string(), Task::Tidy)
            })
            .await
            .unwrap();
            tx.commit().await.unwrap();
            db.execute(&format!(
                "INSERT INTO given_up (scope, repo, at, error, task) VALUES ('{id}', '', 1, '', '');
                 INSERT INTO deliveries (id, received_at) VALUES ('{id}', 1);
                 INSERT INTO sessions (id, expires_at, document) VALUES ('{id}', 1, '');
                 INSERT INTO quotas (name, opens_at) VALUES ('{id}', 1);
                 UPDATE drift SET checked_at = {number} WHERE ref = 'v{number}';
                 UPDATE work SET is_owed = 1, failing_since = 1"
            ))
            .await;
        }
        store.sweep_history(0).await.unwrap();
        assert_eq!(
            db.count("scopes").await + db.count("work").await,
            60,
            "none is old yet"
        );

        sweep(&db, &store).await;
        assert_eq!(filled_tables(&db, &store).await, ["audit", "drift"]);
        assert_eq!(db.texts("SELECT ref FROM drift").await, ["v30"]);
        assert_eq!(db.count("audit").await, 30);

        put(&store, stored(&pull(1), PullState::Open)).await;
        store.sweep_audit(2).await.unwrap();
        assert_eq!(
            db.texts("SELECT scope FROM audit").await,
            [pull(1).to_string()]
        );
    }
}

#[tokio::test]
async fn what_is_still_in_use_outlasts_the_period() {
    for db in databases().await {
        let store = db.open().await;
        for number in 1..=3 {
            put(&store, stored(&pull(number), PullState::Closed)).await;
        }
        store.enqueue(work("lane", Task::Tidy)).await.unwrap();
        store.put_state_of(&pull(2), "net", vec![1]).await.unwrap();
        set_status(
            &store,
            &pull(3),
            'b',
            Context::Combined(CommandName::Apply),
            StatusState::Success,
        )
        .await;
        set_status(
            &store,
            &pull(3),
            'b',
            Context::Combined(CommandName::Plan),
            StatusState::Success,
        )
        .await;
        let later = now() + 60_000;
        db.execute(&format!(
            "INSERT INTO sessions (id, expires_at, document) VALUES ('a', {later}, '');
             INSERT INTO quotas (name, spare_at) VALUES ('a', {later})"
        ))
        .await;
        sweep(&db, &store).await;
        for (table, rows) in [
            ("scopes", 3),
            ("work", 1),
            ("states", 1),
            ("statuses", 1),
            ("sessions", 1),
            ("quotas", 1),
        ] {
            assert_eq!(db.count(table).await, rows, "{table}");
        }
    }
}

async fn show_plan(store: &Store, inputs: &str, earlier_reviews: &[i64]) -> String {
    let run: RunId = add_run(store, &pull(1)).await;
    let plan = PlanFingerprint {
        inputs: inputs.into(),
        ..PlanFingerprint::new(&snapshot("net", None), Some(Default::default()), run, true)
    };
    let publication = Publication {
        earlier_reviews: Some(earlier_reviews.iter().copied().collect()),
        ..Publication::default()
    };
    let mut tx = store.begin(&pull(1)).await.unwrap();
    let command = tx.run(run).await.unwrap().command;
    tx.note_shown_plan(run, &plan).await.unwrap();
    tx.publish_command(command, &publication).await.unwrap();
    tx.commit().await.unwrap();
    run.to_string()
}

#[tokio::test]
async fn an_open_pull_request_keeps_what_its_projects_and_reviews_rest_on() {
    for db in databases().await {
        let store = db.open().await;
        let spent = add_run(&store, &pull(1)).await;
        let mut stored = stored(&pull(1), PullState::Open);
        let state = json!({"spent": {"outline": {"has_changes": true}, "run": spent}});
        stored
            .projects
            .insert(project_id("net"), project("net", state));
        put(&store, stored).await;
        for draft in 0..45 {
            show_plan(&store, &draft.to_string(), &[]).await;
        }
        let reviewed = show_plan(&store, "reviewed", &[]).await;
        show_plan(&store, "reviewed", &[7]).await;
        let changed = show_plan(&store, "changed", &[7]).await;
        show_plan(&store, "changed", &[7]).await;
        let newest = show_plan(&store, "changed", &[7]).await;
        for commit in ['a', 'b'] {
            let own = Context::Project(CommandName::Plan, project_id("net"));
            set_status(&store, &pull(1), commit, own, StatusState::Success).await;
            set_status(
                &store,
                &pull(1),
                commit,
                Context::Combined(CommandName::Apply),
                StatusState::Success,
            )
            .await;
        }

        sweep(&db, &store).await;
        assert_eq!(
            db.texts("SELECT id FROM runs ORDER BY command").await,
            [spent.to_string(), reviewed, changed, newest]
        );
        assert_eq!(db.count("statuses").await, 3);
    }
}

#[tokio::test]
async fn a_sweep_finds_its_batches_by_index() {
    for db in databases().await {
        let store = db.open().await;
        let mut connection = store.0.writer.acquire().await.unwrap();
        let (explain, column) = match store.0.dialect {
            Dialect::Sqlite => ("EXPLAIN QUERY PLAN", 3),
            Dialect::Postgres => ("SET enable_seqscan = off; EXPLAIN", 0),
        };
        for statement in HISTORY
            .iter()
            .chain(&EXPIRED)
            .chain(&CHOICES)
            .chain(&[DELIVERIES, AUDIT])
        {
            // These have a row for each account, and for each run that is under way.
            if statement.contains("FROM quotas") || statement.contains("FROM pods") {
                continue;
            }
            assert!(statement.contains(" LIMIT "), "{statement}");
            let sql = sqlx::AssertSqlSafe(format!("{explain} {}", statement.replace("$1", "1")));
            let rows = sqlx::raw_sql(sql)
                .fetch_all(&mut *connection)
                .await
                .unwrap();
            for step in rows.iter().map(|row| row.get::<String, _>(column)) {
                assert!(
                    !step.starts_with("SCAN") && !step.contains("Seq Scan"),
                    "{statement}: {step}"
                );
            }
        }
        drop(connection);

        db.execute(
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
             INSERT INTO audit (actor, action, at, document) SELECT '', 'plan', i, '' FROM n",
        )
        .await;
        store.sweep_audit(4001).await.unwrap();
        assert_eq!(db.count("audit").await, 1000);
    }
}
