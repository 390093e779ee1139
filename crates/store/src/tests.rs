//! Each test runs on SQLite and on Postgres.

use std::{collections::HashSet, time::Duration};

use landfall_core::{ProjectId, PullId, RepoId, Secret};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use crate::*;

fn key(letter: &str) -> Secret {
    Secret::new(letter.repeat(32))
}

async fn stores() -> [(Store, TempDir); 2] {
    let admin =
        std::env::var("LANDFALL_TEST_POSTGRES").expect("scripts/test sets LANDFALL_TEST_POSTGRES");
    let name = format!("store_{}", uuid::Uuid::new_v4().simple());
    let mut connection = PgConnection::connect(&admin).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(&mut connection)
        .await
        .unwrap();
    let url = format!("{}/{name}", admin.rsplit_once('/').unwrap().0);
    let open = async |database_url| {
        let dir = TempDir::new().unwrap();
        let options = Options {
            data_dir: dir.path().into(),
            database_url,
            encryption_keys: vec![key("a")],
            bucket: None,
        };
        (Store::open(options).await.unwrap(), dir)
    };
    [open(None).await, open(Some(Secret::new(url))).await]
}

fn pull(number: i64) -> PullId {
    PullId {
        repo: RepoId {
            host: "github.com".into(),
            name: "acme/infra".parse().unwrap(),
        },
        number,
    }
}

fn work(lane: &str, task: u32) -> Work<u32> {
    let (queue, delay) = (Queue::Outbox, Duration::ZERO);
    Work {
        queue,
        pull: pull(1),
        lane: lane.into(),
        priority: 0,
        command: None,
        calls_forge: true,
        delay,
        task,
    }
}

fn replica(dir: &TempDir, name: &str) -> ReplicaId {
    ReplicaId::of(&dir.path().join(name)).unwrap()
}

async fn claim(store: &Store, me: &ReplicaId) -> Option<Owned<u32>> {
    store.claim(Queue::Outbox, me).await.unwrap()
}

#[tokio::test]
async fn a_delivery_is_stored_once_and_a_lane_keeps_its_order() {
    for (store, dir) in stores().await {
        let me = replica(&dir, "a");
        for (delivery, lane, task, fresh) in [
            ("x", "a", 1, true),
            ("x", "a", 9, false),
            ("y", "a", 2, true),
            ("z", "b", 3, true),
        ] {
            assert_eq!(
                store.accept(delivery, work(lane, task)).await.unwrap(),
                fresh
            );
        }
        let first = claim(&store, &me).await.unwrap();
        assert_eq!((first.task, claim(&store, &me).await.unwrap().task), (1, 3));
        assert!(claim(&store, &me).await.is_none());
        store.complete(&pull(1), &first.lease).await.unwrap();
        assert_eq!(claim(&store, &me).await.unwrap().task, 2);
    }
}

#[tokio::test]
async fn a_lost_replica_cannot_record_what_another_took_over() {
    for (store, dir) in stores().await {
        let (lost, heir) = (replica(&dir, "a"), replica(&dir, "b"));
        let beat = store.beat(&lost).await.unwrap()[0].1;
        store.beat(&heir).await.unwrap();
        store.accept("x", work("a", 1)).await.unwrap();
        let old = claim(&store, &lost).await.unwrap();
        store.adopt_orphans(&heir).await.unwrap();
        assert!(claim(&store, &heir).await.is_none());
        store.declare_lost(lost.as_str(), beat).await.unwrap();
        store.adopt_orphans(&heir).await.unwrap();
        let new = claim(&store, &heir).await.unwrap();
        let mut tx = store.begin(&pull(1)).await.unwrap();
        assert!(
            !tx.may_go_on(&old.lease).await.unwrap() && !tx.complete(&old.lease).await.unwrap()
        );
        assert!(tx.complete(&new.lease).await.unwrap());
    }
}

#[tokio::test]
async fn a_rate_limit_holds_back_calls_to_its_host() {
    for (store, dir) in stores().await {
        let me = replica(&dir, "a");
        store.accept("x", work("a", 1)).await.unwrap();
        store
            .accept(
                "y",
                Work {
                    calls_forge: false,
                    ..work("b", 2)
                },
            )
            .await
            .unwrap();
        store
            .pause_host("github.com", Duration::from_secs(60))
            .await
            .unwrap();
        store
            .pause_host("github.com", Duration::from_millis(1))
            .await
            .unwrap();
        assert!(store.host_pause("github.com").await.unwrap().unwrap() > Duration::from_secs(50));
        assert_eq!(claim(&store, &me).await.unwrap().task, 2);
        assert!(claim(&store, &me).await.is_none());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_pull_requests_get_a_lock_one_at_a_time_in_order() {
    for (store, _dir) in stores().await {
        let race = (1..=8).map(|number| {
            let store = store.clone();
            tokio::spawn(async move {
                let (pull_url, user) = Default::default();
                let by = Claimant {
                    pull: pull(number),
                    pull_url,
                    project: ProjectId::default(),
                    user,
                };
                let mut tx = store.begin(&by.pull).await.unwrap();
                let held = tx.locks().await.unwrap().claim("net", &by).await.unwrap();
                tx.commit().await.unwrap();
                held
            })
        });
        let mut winners = 0;
        for task in race.collect::<Vec<_>>() {
            winners += usize::from(task.await.unwrap());
        }
        assert_eq!(winners, 1);
        let line: Vec<_> = store
            .all_claims()
            .await
            .unwrap()
            .into_iter()
            .map(|claim| claim.by.pull)
            .collect();
        assert_eq!(line.iter().collect::<HashSet<_>>().len(), 8);
        for (index, holder) in line.iter().enumerate() {
            let mut tx = store.begin(holder).await.unwrap();
            let next = tx.locks().await.unwrap().release("net").await.unwrap();
            assert_eq!(next.as_ref().map(|next| &next.pull), line.get(index + 1));
            tx.commit().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_log_keeps_any_bytes_and_knows_its_end() {
    for (store, _dir) in stores().await {
        let log = RunId::new_v4();
        store.append_log(log, b"a\0\xff", false).await.unwrap();
        let page = store.read_log(log, 0).await.unwrap();
        assert_eq!(
            (page.bytes.as_slice(), page.ended),
            (&b"a\0\xff"[..], false)
        );
        store.append_log(log, b"z", true).await.unwrap();
        let page = store.read_log(log, page.next).await.unwrap();
        assert_eq!((page.bytes.as_slice(), page.ended), (&b"z"[..], true));
        store.sweep_history(now() + 1).await.unwrap();
        assert!(store.read_log(log, 0).await.unwrap().bytes.is_empty());
    }
}

#[tokio::test]
async fn only_needed_plans_survive_a_sweep_and_state_always_does() {
    for (store, _dir) in stores().await {
        let put = async || {
            store
                .put_bundle(&pull(1), RunId::new_v4(), b"plan".to_vec())
                .await
                .unwrap()
        };
        let (needed, replaced) = (put().await, put().await);
        store
            .put_state(&pull(1), "net", b"state".to_vec())
            .await
            .unwrap();
        let mut tx = store.begin(&pull(1)).await.unwrap();
        tx.save_project(&ProjectId::default(), Some(&needed), &())
            .await
            .unwrap();
        tx.commit().await.unwrap();
        store.sweep_bundles(0).await.unwrap();
        assert_eq!(store.bundle(&needed).await.unwrap().unwrap(), b"plan");
        assert_eq!(store.bundle(&replaced).await.unwrap(), None);
        store.sweep_bundles(now() + 1).await.unwrap();
        store.sweep_history(now() + 1).await.unwrap();
        assert_eq!(store.bundle(&needed).await.unwrap(), None);
        assert_eq!(
            store.state(&pull(1), "net").await.unwrap().unwrap(),
            b"state"
        );
    }
}

#[test]
fn a_sealed_value_opens_only_under_its_name_and_a_known_key() {
    let keys = |letters: &[&str]| {
        seal::Keys::new(&letters.iter().map(|letter| key(letter)).collect::<Vec<_>>()).unwrap()
    };
    let sealed = keys(&["a"]).seal("plan", b"hunter2").unwrap();
    assert!(!sealed.windows(7).any(|window| window == b"hunter2"));
    assert_eq!(keys(&["b", "a"]).open("plan", &sealed).unwrap(), b"hunter2");
    assert!(matches!(
        keys(&["b"]).open("plan", &sealed),
        Err(Error::WrongKey)
    ));
    assert!(matches!(
        keys(&["a"]).open("other", &sealed),
        Err(Error::WrongKey)
    ));
    assert!(matches!(
        keys(&["a"]).open("plan", &sealed[..5]),
        Err(Error::WrongKey)
    ));
}

#[test]
fn a_data_directory_has_one_server_and_keeps_its_identity() {
    let dir = TempDir::new().unwrap();
    let first = ReplicaId::of(dir.path()).unwrap();
    assert!(
        ReplicaId::of(dir.path())
            .unwrap_err()
            .to_string()
            .contains("another server")
    );
    let id = first.to_string();
    drop(first);
    assert_eq!(ReplicaId::of(dir.path()).unwrap().as_str(), id);
}

#[test]
fn network_filesystems_are_told_from_local_ones() {
    let (nfs, ext4, overlay) = (0x6969, 0xEF53, 0x794C_7630);
    assert_eq!(
        [nfs, ext4, overlay].map(connect::network_filesystem),
        [Some("NFS"), None, None]
    );
}

#[tokio::test]
async fn a_ticket_admits_one_process_and_a_repeated_pulse_is_logged_once() {
    for (store, _dir) in stores().await {
        let (id, project) = (uuid::Uuid::new_v4(), ProjectId::default());
        let mut tx = store.begin(&pull(1)).await.unwrap();
        let command = tx.add_command(&()).await.unwrap();
        let run = tx
            .add_run(NewRun {
                command,
                project: &project,
                position: 0,
                wave: 0,
                job: &(),
            })
            .await
            .unwrap();
        assert_eq!(tx.book_pod(run, run, "earlier").await.unwrap(), None);
        assert_eq!(tx.book_pod(id, run, "ticket").await.unwrap(), Some(run));
        tx.commit().await.unwrap();
        for (ticket, key, admitted) in [
            ("earlier", "a", false),
            ("ticket", "a", true),
            ("ticket", "a", true),
            ("ticket", "b", false),
        ] {
            assert_eq!(store.admit_pod(id, ticket, key).await.unwrap(), admitted);
        }
        assert_eq!(store.errand(id).await.unwrap(), None);
        store.put_errand(id, b"apply".to_vec()).await.unwrap();
        assert_eq!(store.errand(id).await.unwrap().unwrap(), b"apply");

        let pod = store.pod_of(run).await.unwrap().unwrap();
        assert!(pod.has_errand && pod.id == id);
        for (offset, bytes) in [(0, "one "), (0, "one "), (4, "two")] {
            assert!(
                store
                    .take_pulse(&pod, offset, bytes.as_bytes())
                    .await
                    .unwrap()
            );
        }
        assert_eq!(store.read_log(run, 0).await.unwrap().bytes, b"one two");
        let mut tx = store.begin(&pull(1)).await.unwrap();
        assert_eq!(
            (
                tx.forget_pod(id, true).await.unwrap(),
                tx.forget_pod(id, false).await.unwrap()
            ),
            (false, true)
        );
        tx.commit().await.unwrap();
        assert!(!store.take_pulse(&pod, 7, b"late").await.unwrap());
    }
}

/// A database refuses a migration that differs from the one it ran, even in a comment.
#[test]
fn the_first_storage_format_stands() {
    let schema = ring::digest::digest(
        &ring::digest::SHA256,
        include_bytes!("../../../migrations/0001_initial.sql"),
    );
    assert_eq!(
        hex::encode(schema),
        "23eaba1aff4cc8a0b4e8c63cd234c946506368b1a8e787a2cf5a07e40b6aecf7"
    );
    let sealed = "01000102030405060708090a0ba7bf3d11623643026e82ccb925757b7423af7328ed5f7bdfe98c87eec1353bb4";
    let opened = seal::Keys::new(&[key("a")])
        .unwrap()
        .open("plan", &hex::decode(sealed).unwrap());
    assert_eq!(opened.unwrap(), b"hunter2");
}
