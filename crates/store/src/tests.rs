//! Each test runs on SQLite and on Postgres.

mod errors;
mod locks;
mod queue;
mod renames;
mod resources;
mod retention;
mod scopes;
mod support;
mod sweeps;
mod take_over;
mod upgrades;

use landfall_model::RunId;
use support::*;
use tempfile::TempDir;

use crate::*;

#[tokio::test]
async fn a_log_keeps_any_bytes_and_knows_its_end() {
    for db in databases().await {
        let store = db.open().await;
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
