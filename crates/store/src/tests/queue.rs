use std::time::Duration;

use landfall_model::{CommandId, Task};

use super::support::*;
use crate::*;

fn numbered(lane: &str, number: i64) -> Work {
    work(lane, Task::Prepare(CommandId(number)))
}

fn number(claimed: &Claimed) -> i64 {
    match claimed.task {
        Task::Prepare(CommandId(number)) => number,
        _ => panic!("no test adds {:?}", claimed.task),
    }
}

async fn claim(store: &Store, me: &ReplicaId) -> Option<Claimed> {
    store.claim(Queue::Outbox, me).await.unwrap()
}

#[tokio::test]
async fn a_delivery_is_stored_once_and_a_lane_keeps_its_order() {
    for db in databases().await {
        let store = db.open().await;
        let me = db.replica("a");
        for (delivery, lane, task, is_new) in [
            ("x", "a", 1, true),
            ("x", "a", 9, false),
            ("y", "a", 2, true),
            ("z", "b", 3, true),
        ] {
            let accepted = store.accept(delivery, numbered(lane, task)).await;
            assert_eq!(accepted.unwrap(), is_new);
        }
        let first = claim(&store, &me).await.unwrap();
        assert_eq!(number(&first), 1);
        assert_eq!(number(&claim(&store, &me).await.unwrap()), 3);
        assert!(claim(&store, &me).await.is_none());
        store.complete(&pull(1), &first.lease).await.unwrap();
        assert_eq!(number(&claim(&store, &me).await.unwrap()), 2);
    }
}

#[tokio::test]
async fn a_lost_replica_cannot_record_what_another_took_over() {
    for db in databases().await {
        let store = db.open().await;
        let lost = db.replica("a");
        let heir = db.replica("b");
        let beat = store.beat(&lost).await.unwrap()[0].1;
        store.beat(&heir).await.unwrap();
        store.accept("x", numbered("a", 1)).await.unwrap();
        let old = claim(&store, &lost).await.unwrap();
        store.adopt_orphans(&heir).await.unwrap();
        assert!(claim(&store, &heir).await.is_none());

        store.declare_lost(lost.as_str(), beat).await.unwrap();
        store.adopt_orphans(&heir).await.unwrap();
        let new = claim(&store, &heir).await.unwrap();
        assert_eq!(new.failures, 1);
        let mut tx = store.begin(&pull(1)).await.unwrap();
        assert!(!tx.may_go_on(&old.lease).await.unwrap());
        assert!(!tx.complete(&old.lease).await.unwrap());
        assert!(tx.complete(&new.lease).await.unwrap());
    }
}

#[tokio::test]
async fn a_rate_limit_holds_back_calls_to_its_host() {
    for db in databases().await {
        let store = db.open().await;
        let me = db.replica("a");
        let local = Work {
            calls_forge: false,
            ..numbered("b", 2)
        };
        store.accept("x", numbered("a", 1)).await.unwrap();
        store.accept("y", local).await.unwrap();
        for wait in [Duration::from_secs(60), Duration::from_millis(1)] {
            store.pause_host("localhost", wait).await.unwrap();
        }
        assert!(store.host_pause("localhost").await.unwrap().unwrap() > Duration::from_secs(50));
        assert_eq!(number(&claim(&store, &me).await.unwrap()), 2);
        assert!(claim(&store, &me).await.is_none());
    }
}

#[tokio::test]
async fn a_ticket_admits_one_process_and_a_repeated_heartbeat_is_logged_once() {
    for db in databases().await {
        let store = db.open().await;
        let id = uuid::Uuid::new_v4();
        let run = add_run(&store, &pull(1)).await;
        let mut tx = store.begin(&pull(1)).await.unwrap();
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
        assert_eq!(store.payload(id).await.unwrap(), None);
        store.put_payload(id, b"apply".to_vec()).await.unwrap();
        assert_eq!(store.payload(id).await.unwrap().unwrap(), b"apply");

        let pod = store.pod_of(run).await.unwrap().unwrap();
        assert!(pod.has_payload && pod.id == id && pod.scope == pull(1));
        for (offset, bytes) in [(0, b"one "), (0, b"one "), (4, b"two.")] {
            assert!(store.heartbeat(&pod, offset, bytes).await.unwrap());
        }
        assert_eq!(store.read_log(run, 0).await.unwrap().bytes, b"one two.");
        let mut tx = store.begin(&pull(1)).await.unwrap();
        assert!(!tx.forget_pod(id, true).await.unwrap());
        assert!(tx.forget_pod(id, false).await.unwrap());
        tx.commit().await.unwrap();
        assert!(!store.heartbeat(&pod, 8, b"late").await.unwrap());
    }
}
