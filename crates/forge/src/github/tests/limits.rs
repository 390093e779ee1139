use landfall_core::{ScopeId, StatusState};
use landfall_testbed::{REPO, hub::Limits};

use super::{Fixture, repo_id, status};
use crate::{Forge, ForgeError, Limited, Result};

fn limited<T>(result: Result<T>) -> Option<Limited> {
    match result {
        Ok(_) => None,
        Err(ForgeError::RateLimited { calls, .. }) => Some(calls),
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test]
async fn an_unchanged_answer_is_free_and_a_changed_one_is_seen() {
    let hub = Fixture::new();
    let github = hub.client();
    github.pull(&hub.pull).await.unwrap();
    assert_eq!(github.quota(&hub.repo), None);
    hub.state().limits = Some(Limits::default());
    assert!(!github.pull(&hub.pull).await.unwrap().draft);
    assert_eq!(hub.state().quota_used(), 1);
    hub.in_pull(|pull| pull.draft = true);
    assert!(github.pull(&hub.pull).await.unwrap().draft);
    let quota = github.quota(&hub.repo).unwrap();
    assert_eq!((quota.limit, quota.remaining), (5000, 4998));
    assert!(quota.resets_in.as_secs() > 3500);
}

#[tokio::test]
async fn an_unchanged_full_page_may_have_gained_a_next_one() {
    let hub = Fixture::new();
    let github = hub.client();
    let say = || hub.state().add_comment(REPO, 1, "author", "hello").id;
    let last = async || github.last_comment(&hub.pull).await.unwrap().unwrap().0;
    let hundredth = (0..100).map(|_| say()).max().unwrap();
    assert_eq!(last().await, hundredth);
    let next = say();
    assert_eq!(last().await, next);
    assert_eq!(last().await, next);
    assert_eq!(hub.state().quota_used(), 2);
}

#[tokio::test]
async fn a_limit_names_the_calls_that_it_holds_back() {
    let hub = Fixture::new();
    let github = hub.client();
    let scope = ScopeId::from(hub.pull.clone());
    let green = status("plan", StatusState::Success);
    let set = async || limited(github.set_status(&scope, &hub.head, &green).await);
    let say = async || limited(github.comment(&hub.pull, "hello").await);
    let read = async || limited(github.pull(&hub.pull).await);
    let ask = async || limited(github.teams(&hub.repo, "author", &[]).await);
    let limit = |adjust: fn(&mut Limits)| adjust(hub.state().limits.insert(Limits::default()));

    limit(|it| it.content_per_minute = 1);
    assert_eq!(
        [say().await, say().await, set().await],
        [None, Some(Limited::Comments), None]
    );
    limit(|it| it.points_per_minute = 9);
    assert_eq!([set().await, read().await], [Some(Limited::Statuses), None]);
    limit(|it| it.points_per_minute = 1);
    assert_eq!(read().await, Some(Limited::Reads));
    limit(|it| it.requests_per_hour = 1);
    assert_eq!(
        [say().await, ask().await, ask().await],
        [Some(Limited::All), None, Some(Limited::GraphQl)]
    );
}

#[tokio::test]
async fn each_installation_has_its_own_quota() {
    let hub = Fixture::new();
    hub.state().install_app(&["acme", "other"]).unwrap();
    hub.state().create_repo("other/infra").unwrap();
    hub.state().limits = Some(Limits {
        requests_per_hour: 1,
        ..Limits::default()
    });
    let (github, other) = (hub.client(), repo_id("other/infra"));
    assert_eq!(github.account(&repo_id("ACME/else")), "localhost/acme");
    assert_eq!(limited(github.pull(&hub.pull).await), None);
    assert_eq!(limited(github.reviews(&hub.pull).await), Some(Limited::All));
    assert_eq!(github.quota(&other), None);
    assert_eq!(limited(github.repository(&other).await), None);
}
