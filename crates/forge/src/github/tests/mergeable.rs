use landfall_core::{Mergeability, Secret, StatusState};
use landfall_testbed::{
    REPO,
    hub::{Answer, CheckRun, Demands, Fault, Grant, Team},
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

#[tokio::test]
async fn a_fine_grained_token_reads_jobs_in_place_of_checks() {
    let hub = Fixture::new();
    hub.state()
        .tokens
        .insert("github_pat_1".into(), Grant::personal(&[]));
    let github = hub.client_with(|settings| {
        settings.gh_allow_mergeable_bypass_apply = true;
        settings.gh_token = Some(Secret::new("github_pat_1"));
    });
    hub.in_repo(|repo| repo.protection = Some(checks(&["atlantis/apply", "ci"])));
    hub.run("ci", Some("success"), None);
    assert!(hub.verdict(&github).await.contains("Checks permission"));
    hub.run("ci", Some("failure"), Some(REPO));
    assert_eq!(hub.verdict(&github).await, "the required check `ci` failed");
    hub.run("ci", Some("success"), Some(REPO));
    assert_eq!(hub.verdict(&github).await, MERGEABLE);
    hub.in_repo(|repo| {
        repo.ruleset = Some(Demands {
            workflows: vec!["ci".into()],
            ..Demands::default()
        })
    });
    assert!(
        hub.verdict(&github)
            .await
            .contains("workflows cannot be read")
    );
}

#[tokio::test]
async fn the_bypass_waits_for_code_owners_and_required_teams_though_github_gives_no_decision() {
    let hub = Fixture::new();
    let github = hub.bypassing();
    for (slug, member) in [("ops", "olga"), ("security", "sam")] {
        hub.state().teams.push(Team {
            slug: slug.into(),
            parent: None,
            members: vec![member.into()],
        });
    }
    hub.in_repo(|repo| {
        repo.commit(
            "main",
            [(".github/CODEOWNERS", "*.tf @tess @acme/ops\n/docs/ @dora\n")],
        )
        .unwrap();
        let reviewers = vec![("docs/**".into(), 0), ("**/*.tf".into(), 1)];
        repo.ruleset = Some(Demands {
            code_owners: true,
            reviewers,
            ..checks(&["atlantis/apply"])
        });
    });
    for (reviewer, state, expected) in [
        (
            "dora",
            "APPROVED",
            "a review by a code owner is missing: `@tess` or `@acme/ops`",
        ),
        (
            "olga",
            "APPROVED",
            "it has 0 of the 1 approvals that a ruleset requires from `security`",
        ),
        ("sam", "APPROVED", MERGEABLE),
        (
            "tess",
            "CHANGES_REQUESTED",
            "a reviewer has requested changes",
        ),
    ] {
        hub.state().add_review(REPO, 1, reviewer, state);
        assert_eq!(hub.verdict(&github).await, expected);
    }
}

#[tokio::test]
async fn an_apps_approval_counts_if_it_is_an_allowed_bot() {
    let hub = Fixture::new();
    hub.in_repo(|repo| {
        repo.ruleset = Some(Demands {
            approvals: 1,
            ..checks(&["atlantis/apply"])
        })
    });
    hub.state().add_review(REPO, 1, "approver[bot]", "APPROVED");
    assert!(hub.verdict(&hub.bypassing()).await.contains("0 of the 1"));
    assert_eq!(
        hub.verdict(&hub.bypassing().trusting_bots(vec!["Approver".into()]))
            .await,
        MERGEABLE
    );
}

#[tokio::test]
async fn the_bypass_excuses_no_check_whose_name_only_starts_like_the_applys() {
    let hub = Fixture::new();
    hub.in_repo(|repo| {
        repo.protection = Some(checks(&["atlantis/apply", "atlantis/apply-window"]))
    });
    assert_eq!(
        hub.verdict(&hub.bypassing()).await,
        "the required check `atlantis/apply-window` has not run"
    );
}

#[tokio::test]
async fn rules_that_a_new_token_does_not_find_are_not_taken_for_none() {
    let hub = Fixture::new();
    hub.state().install_app(&["acme"]).unwrap();
    hub.in_repo(|repo| repo.ruleset = Some(checks(&["ci"])));
    let mut misses = 0..3;
    hub.fault(move |call| {
        (call.path.contains("/rules/") && misses.next().is_some())
            .then(|| Fault::Instead(Answer::not_found()))
    });
    assert_eq!(
        hub.verdict(&hub.bypassing()).await,
        "the required check `ci` has not run"
    );
}
