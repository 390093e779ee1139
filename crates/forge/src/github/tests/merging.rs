use landfall_core::{MergeMethod, StatusState};
use landfall_testbed::hub::Demands;

use super::{Fixture, status};
use crate::{Forge, ForgeError, Result};

impl Fixture {
    async fn merge(&self, method: Option<MergeMethod>) -> Result<()> {
        self.client()
            .merge(&self.pull, &self.head, method, true)
            .await
    }

    fn has_branch(&self) -> bool {
        self.in_repo(|repo| repo.branches.contains_key("change-1"))
    }
}

#[tokio::test]
async fn what_can_pass_is_worth_another_try_and_the_rest_is_final() {
    let hub = Fixture::new();
    hub.in_repo(|repo| {
        repo.protection = Some(Demands {
            checks: vec!["ci".into()],
            ..Demands::default()
        })
    });
    let set = async |state| {
        hub.client()
            .set_status(&hub.pull.clone().into(), &hub.head, &status("ci", state))
            .await
    };
    assert!(matches!(
        hub.merge(None).await,
        Err(ForgeError::Unavailable(_))
    ));
    set(StatusState::Pending).await.unwrap();
    assert!(matches!(
        hub.merge(None).await,
        Err(ForgeError::Unavailable(_))
    ));
    set(StatusState::Failure).await.unwrap();
    assert!(matches!(hub.merge(None).await, Err(ForgeError::Refused(_))));
    set(StatusState::Success).await.unwrap();
    hub.in_pull(|pull| pull.unknown_for = 2);
    assert!(matches!(
        hub.merge(None).await,
        Err(ForgeError::Unavailable(_))
    ));
    hub.in_repo(|repo| repo.commit("main", [("main.tf", "# other\n")]))
        .unwrap();
    assert!(
        matches!(hub.merge(None).await, Err(ForgeError::Refused(text)) if text.contains("conflicts"))
    );
}

#[tokio::test]
async fn a_merge_queue_is_joined_once_and_keeps_the_branch() {
    for is_ruleset in [true, false] {
        let hub = Fixture::new();
        hub.in_repo(|repo| {
            let rules = if is_ruleset {
                &mut repo.ruleset
            } else {
                &mut repo.protection
            };
            *rules = Some(Demands {
                merge_queue: true,
                ..Demands::default()
            });
        });
        let other = "0".repeat(40).parse().unwrap();
        assert!(matches!(
            hub.client().merge(&hub.pull, &other, None, true).await,
            Err(ForgeError::Refused(_))
        ));
        assert_eq!(
            [hub.merge(None).await, hub.merge(None).await],
            [Ok(()), Ok(())]
        );
        assert!(hub.in_pull(|pull| pull.is_queued && !pull.closed) && hub.has_branch());
    }
}

#[tokio::test]
async fn a_method_is_chosen_that_every_rule_allows() {
    let hub = Fixture::new();
    hub.in_repo(|repo| {
        repo.protection = Some(Demands {
            linear_history: true,
            ..Demands::default()
        });
        repo.ruleset = Some(Demands {
            merge_methods: Some(vec!["merge", "squash"]),
            ..Demands::default()
        });
    });
    let asked = hub.merge(Some(MergeMethod::Rebase)).await;
    assert!(matches!(asked, Err(ForgeError::Refused(text)) if text.contains("not allowed")));
    hub.merge(None).await.unwrap();
    let state = hub.state();
    let tried: Vec<_> = state
        .calls
        .iter()
        .filter_map(|call| call.body["merge_method"].as_str())
        .collect();
    assert_eq!(tried, ["rebase", "merge", "squash"]);
}

#[tokio::test]
async fn only_the_lowest_of_a_stack_is_merged() {
    let hub = Fixture::new();
    hub.in_pull(|pull| pull.stack = Some("trunk".into()));
    assert!(
        matches!(hub.merge(None).await, Err(ForgeError::Refused(text)) if text.contains("below it"))
    );
    hub.in_pull(|pull| (pull.stack, pull.draft) = (Some("main".into()), true));
    assert!(matches!(hub.merge(None).await, Err(ForgeError::Refused(_))));
    hub.in_pull(|pull| pull.draft = false);
    hub.merge(None).await.unwrap();
    assert!(hub.client().pull(&hub.pull).await.unwrap().is_merged() && hub.has_branch());
}
