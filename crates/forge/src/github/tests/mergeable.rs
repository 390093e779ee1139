use landfall_core::{Mergeability, StatusState};
use landfall_testbed::{
    REPO,
    hub::{CheckRun, Demands},
};

use super::{Fixture, status};
use crate::{Forge, GitHub};

const MERGEABLE: &str = "mergeable";

impl Fixture {
    async fn verdict(&self, github: &GitHub) -> String {
        match github.mergeability(&self.pull, "atlantis").await.unwrap() {
            Mergeability::Mergeable => MERGEABLE.to_owned(),
            Mergeability::Blocked { reason } => reason,
        }
    }

    fn bypassing(&self) -> GitHub {
        self.client_with(|settings| {
            settings.gh_allow_mergeable_bypass_apply = true;
            settings.ignore_vcs_status_names = vec!["staging".into()];
        })
    }

    fn run(&self, name: &str, conclusion: Option<&'static str>, workflow_of: Option<&str>) {
        let workflow = workflow_of.map(|repo| (repo.to_owned(), name.to_owned()));
        let run = CheckRun {
            commit: self.head.to_string(),
            name: name.to_owned(),
            conclusion,
            workflow,
        };
        self.in_repo(|repo| repo.check_runs.push(run));
    }
}

fn checks(names: &[&str]) -> Demands {
    Demands {
        checks: names.iter().map(ToString::to_string).collect(),
        ..Demands::default()
    }
}

#[tokio::test]
async fn unknown_is_asked_again_and_plain_states_are_named() {
    let hub = Fixture::new();
    let github = hub.bypassing();
    hub.in_pull(|pull| pull.unknown_for = 2);
    assert_eq!(hub.verdict(&github).await, MERGEABLE);
    assert_eq!(hub.calls_to("/pulls/1"), 3);
    hub.in_repo(|repo| repo.commit("main", [("main.tf", "# other\n")]))
        .unwrap();
    assert_eq!(
        hub.verdict(&github).await,
        "the branch conflicts with `main`"
    );
    hub.in_pull(|pull| pull.draft = true);
    assert_eq!(hub.verdict(&github).await, "the pull request is a draft");
}

#[tokio::test]
async fn the_bypass_excuses_only_apply_and_ignored_names() {
    let hub = Fixture::new();
    let strict = hub.client();
    let github = hub.bypassing();
    hub.in_repo(|repo| {
        repo.protection = Some(checks(&[
            "atlantis/apply",
            "atlantis/apply: net/default",
            "atlantis/plan",
        ]));
        repo.ruleset = Some(checks(&["ci", "staging/plan"]));
    });
    let set = async |context, state| {
        github
            .set_status(&hub.pull.clone().into(), &hub.head, &status(context, state))
            .await
            .unwrap()
    };
    assert_eq!(
        hub.verdict(&github).await,
        "the required check `atlantis/plan` has not run"
    );
    set("atlantis/plan", StatusState::Success).await;
    hub.run("ci", Some("success"), None);
    hub.run("ci", None, None);
    assert_eq!(
        hub.verdict(&github).await,
        "the required check `ci` has not finished"
    );
    hub.run("ci", Some("timed_out"), None);
    assert_eq!(hub.verdict(&github).await, "the required check `ci` failed");
    hub.run("ci", Some("skipped"), None);
    assert_eq!(hub.verdict(&github).await, MERGEABLE);

    assert_eq!(
        hub.verdict(&strict).await,
        "the required check `staging/plan` has not run"
    );
    set("staging/plan", StatusState::Success).await;
    assert!(
        hub.verdict(&strict)
            .await
            .contains("--gh-allow-mergeable-bypass-apply")
    );
    set("ci", StatusState::Failure).await;
    assert_eq!(hub.verdict(&github).await, "the required check `ci` failed");
}

#[tokio::test]
async fn the_bypass_excuses_no_review() {
    let hub = Fixture::new();
    let github = hub.bypassing();
    hub.in_repo(|repo| {
        repo.protection = Some(Demands {
            approvals: 1,
            ..checks(&["atlantis/apply"])
        });
        repo.ruleset = Some(Demands {
            approvals: 2,
            ..Demands::default()
        });
    });
    hub.state().permissions.insert("reader".into(), "read");
    assert_eq!(hub.verdict(&github).await, "a required review is missing");
    let one_short = "it has 1 of the 2 approvals that a ruleset requires";
    for (reviewer, state, expected) in [
        (
            "first",
            "CHANGES_REQUESTED",
            "a reviewer has requested changes",
        ),
        ("first", "APPROVED", one_short),
        ("first", "APPROVED", one_short),
        ("reader", "APPROVED", one_short),
        ("second", "APPROVED", MERGEABLE),
    ] {
        hub.state().add_review(REPO, 1, reviewer, state);
        assert_eq!(hub.verdict(&github).await, expected);
    }
}

#[tokio::test]
async fn a_required_workflow_must_pass_in_its_latest_run_from_its_own_repository() {
    let hub = Fixture::new();
    let github = hub.bypassing();
    hub.state().create_repo("acme/other").unwrap();
    hub.in_repo(|repo| {
        repo.ruleset = Some(Demands {
            workflows: vec!["ci.yml".into()],
            ..checks(&["atlantis/apply"])
        })
    });
    for (repo, conclusion, expected) in [
        (
            "acme/other",
            "success",
            "the required workflow `ci.yml` has not run",
        ),
        (REPO, "success", MERGEABLE),
        (REPO, "failure", "the required workflow `ci.yml` failed"),
    ] {
        hub.run("ci.yml", Some(conclusion), Some(repo));
        assert_eq!(hub.verdict(&github).await, expected);
    }
}
