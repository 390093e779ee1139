//! What the conversations on an upgraded database cannot stage.

use std::time::Duration;

use landfall_core::{BranchRunId, ScopeId};
use landfall_model::{CommandKind, Phase};
use serde_json::{Value, json};

use super::support::*;
use crate::*;

async fn refusal(options: Options) -> String {
    let opened = Store::open(options).await;
    opened.map(drop).unwrap_err().to_string()
}

async fn is_format_1(db: &Database) -> bool {
    db.count("_sqlx_migrations").await == 1 && db.count("pulls").await > 0
}

async fn tracked(store: &Store, id: &ScopeId) -> Value {
    json!(store.view(id).await.unwrap().tracked().await.unwrap())
}

#[tokio::test]
async fn a_live_replica_of_the_last_release_keeps_the_upgrade_off() {
    for db in released_databases().await {
        let options = || Options {
            lease: Duration::from_secs(3),
            ..db.options()
        };
        let keep_beating = async {
            loop {
                tokio::time::sleep(Duration::from_millis(200)).await;
                db.execute("UPDATE replicas SET beat = beat + 1").await;
            }
        };
        let refusal = tokio::select! {
            refusal = refusal(options()) => refusal,
            () = keep_beating => unreachable!(),
        };
        assert!(
            refusal.contains("stop all replicas of the previous release"),
            "{refusal}"
        );
        assert!(is_format_1(&db).await);
    }
}

#[tokio::test]
async fn a_replica_does_not_watch_its_own_earlier_life() {
    for db in released_databases().await {
        let me = db.replica("a");
        db.execute(&format!("UPDATE replicas SET id = '{me}'"))
            .await;
        let options = Options {
            lease: Duration::from_secs(3600),
            replica: Some(me),
            ..db.options()
        };
        let opened = tokio::time::timeout(Duration::from_secs(60), Store::open(options)).await;
        assert!(matches!(opened, Ok(Ok(_))));
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    for db in databases().await {
        db.open().await.close().await;
        db.execute(
            "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
             SELECT max(version) + 1, 'newer', TRUE, '', 0 FROM _sqlx_migrations",
        )
        .await;
        let refusal = refusal(db.options()).await;
        assert!(refusal.contains("run the newer release"), "{refusal}");
    }
}

#[tokio::test]
async fn replicas_that_start_together_upgrade_once() {
    for db in released_databases().await {
        // The released server had set these up.
        seal::Keys::generated(&db.options().data_dir).unwrap();
        if db.options().database_url.is_none() {
            db.execute("PRAGMA journal_mode = WAL").await;
        }
        let claims = db.count("claims").await;
        tokio::join!(db.open(), db.open(), db.open());
        assert_eq!(db.count("locks").await, claims);
        let events = format!("work WHERE lane = 'events {INFRA}#1'");
        assert_eq!(db.count(&events).await, 1);
    }
}

#[tokio::test]
async fn an_upgrade_that_fails_half_way_changes_nothing() {
    for db in released_databases().await {
        let select = "SELECT document FROM commands ORDER BY id";
        let commands = db.texts(select).await;
        db.execute("UPDATE audit SET document = replace(document, 'verb', 'noun') WHERE id = 3")
            .await;
        let refusal = refusal(db.options()).await;
        assert!(
            refusal.contains("cannot upgrade row 3 of `audit`"),
            "{refusal}"
        );
        assert!(is_format_1(&db).await);
        assert_eq!(db.texts(select).await, commands);

        db.execute("UPDATE audit SET document = replace(document, 'noun', 'verb')")
            .await;
        db.open().await;
    }
}

#[tokio::test]
async fn a_table_of_many_batches_is_converted_to_its_last_row() {
    for db in released_databases().await {
        for _ in 0..9 {
            db.execute(
                "INSERT INTO drift
                 SELECT repo, ref || (SELECT count(*) FROM drift) || '.', project, concern, document FROM drift",
            )
            .await;
        }
        let failed = r#"{"failed":{"error":"no credentials"}}"#;
        db.execute(&format!(r#"UPDATE drift SET document = replace(document, '"drifted","counts"', '{failed},"counts"')"#)).await;
        let checks = db
            .open()
            .await
            .drift_in(pull(1).repo(), None)
            .await
            .unwrap();
        assert_eq!(checks.len(), 512);
        assert!(
            checks
                .iter()
                .all(|check| json!(check.failure()) == json!({"errored": "no credentials"}))
        );
    }
}

#[tokio::test]
async fn a_lock_that_the_old_sweep_stranded_gets_a_scope_again() {
    for db in released_databases().await {
        db.execute(
            r#"UPDATE claims SET pull = replace(pull, '#9', '#-9'),
                                 claimant = replace(claimant, '"number":9', '"number":-9')"#,
        )
        .await;
        let store = db.open().await;
        let repo = pull(1).repo().clone();
        let id = ScopeId::Branch(BranchRunId { repo, number: 9 });
        let mut tx = store.begin(&id).await.unwrap();
        assert!(tx.load(None).await.unwrap().is_some());
        assert_eq!(tx.own_claims().await.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_silenced_plan_stays_unseen_by_a_comment_that_was_written_before_it() {
    for db in released_databases().await {
        // The queued comment on #10 now dates from before that pull request's plan.
        db.execute(
            r#"UPDATE commands SET published_as = NULL;
               UPDATE commands SET document = replace(document, '"unseen_from":', '"unseen_from":1,"was":')
               WHERE state = 'queued'"#,
        )
        .await;
        let store = db.open().await;
        let commands = store
            .view(&pull(10))
            .await
            .unwrap()
            .unfinished_commands()
            .await
            .unwrap();
        assert!(matches!(&commands[0].phase, Phase::Running(running) if running.has_applied));
        let CommandKind::Comment { id, .. } = commands[1].spec.kind else {
            panic!("a comment is queued");
        };
        for (number, came_after) in [(10, json!(id)), (7, Value::Null)] {
            let published = tracked(&store, &pull(number)).await["published"].take();
            let comments: Vec<_> = published.as_object().unwrap().values().collect();
            assert_eq!(comments, [&came_after]);
        }
    }
}

#[tokio::test]
async fn a_closing_that_waited_behind_an_apply_is_left_to_settling() {
    for db in released_databases().await {
        db.execute(
            r#"UPDATE commands SET state = 'queued' WHERE document LIKE '%"origin":"close"%'"#,
        )
        .await;
        let store = db.open().await;
        let commands = store
            .view(&pull(9))
            .await
            .unwrap()
            .unfinished_commands()
            .await
            .unwrap();
        assert!(commands.is_empty());
        let events = format!("work WHERE scope = '{INFRA}#9' AND task LIKE '%lock_granted%'");
        assert_eq!(db.count(&events).await, 1);
        assert_eq!(tracked(&store, &pull(9)).await["told_of_kept_locks"], false);
    }
}

#[tokio::test]
async fn reviews_are_put_down_to_the_head_only_where_there_was_no_other() {
    for db in released_databases().await {
        let store = db.open().await;
        for (number, has_one_head) in [(1, false), (7, true)] {
            let heads = tracked(&store, &pull(number)).await["review_heads"].take();
            assert_eq!(heads["is_complete"], has_one_head);
        }
    }
}
