use landfall_testbed::{
    REPO,
    hub::{Answer, Fault},
};

use super::Fixture;
use crate::{Forge, ForgeError};

#[tokio::test]
async fn a_write_follows_a_renamed_repository() {
    let hub = Fixture::new();
    let github = hub.client();
    hub.state().rename_repo(REPO, "acme/platform").unwrap();
    github.comment(&hub.pull, "hello").await.unwrap();
    assert_eq!(
        github.own_comments(&hub.pull).await.unwrap()[0].body,
        "hello"
    );
    github
        .merge(&hub.pull, &hub.head, None, true)
        .await
        .unwrap();
    assert!(github.pull(&hub.pull).await.unwrap().is_merged());
}

#[tokio::test]
async fn a_write_never_turns_into_a_read_nor_leaves_the_host() {
    let hub = Fixture::new();
    let github = hub.client();
    let elsewhere = Fixture::new();
    for (status, host, is_sent) in [
        (301, &hub.hostname, true),
        (302, &hub.hostname, false),
        (303, &hub.hostname, false),
        (307, &elsewhere.hostname, false),
    ] {
        let location = format!("https://{host}/api/v3/repos/{REPO}/issues/1/comments");
        hub.fail_once(
            "POST",
            "/comments",
            Fault::Instead(Answer::error(status, "Moved").header("location", location)),
        );
        match github.comment(&hub.pull, "hello").await {
            Err(ForgeError::Unavailable(text)) => {
                assert!(!is_sent && text.contains(host), "{text}")
            }
            other => assert!(is_sent && other.is_ok(), "{other:?}"),
        }
    }
    assert_eq!(hub.in_pull(|pull| pull.comments.len()), 1);
    assert!(hub.state().calls.iter().all(|call| call.method == "POST"));
}
