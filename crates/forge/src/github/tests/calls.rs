use landfall_core::{CommentId, MergeMethod, PullState, Status, StatusState, Verdict};
use landfall_testbed::{
    REPO,
    hub::{BOT, MANIFEST_CODE, Team, WEBHOOK_SECRET},
};
use serde_json::Value;

use super::{Fixture, status};
use crate::{Forge, ForgeError, github::site::Site};

#[test]
fn each_kind_of_host_has_its_own_addresses() {
    let client = super::trusting([]);
    for (hostname, host, rest, graphql) in [
        (
            "github.com",
            "github.com",
            "https://api.github.com/user",
            "https://api.github.com/graphql",
        ),
        (
            "GitHub.com:443",
            "github.com",
            "https://api.github.com/user",
            "https://api.github.com/graphql",
        ),
        (
            "acme.ghe.com",
            "acme.ghe.com",
            "https://api.acme.ghe.com/user",
            "https://api.acme.ghe.com/graphql",
        ),
        (
            "api.acme.ghe.com",
            "acme.ghe.com",
            "https://api.acme.ghe.com/user",
            "https://api.acme.ghe.com/graphql",
        ),
        (
            "git.test:8443",
            "git.test",
            "https://git.test:8443/api/v3/user",
            "https://git.test:8443/api/graphql",
        ),
    ] {
        let site = Site::new(hostname, client.clone()).unwrap();
        assert_eq!(site.host(), host);
        assert_eq!(site.rest(["user"]).url.as_str(), rest);
        assert_eq!(site.graphql(Value::Null).url.as_str(), graphql);
    }
    for hostname in ["", "https://github.com", "git.test/api", "me@git.test"] {
        assert!(Site::new(hostname, client.clone()).is_err(), "{hostname}");
    }
}

#[tokio::test]
async fn pull_requests_are_read_in_each_state() {
    let hub = Fixture::new();
    let github = hub.client();
    hub.in_pull(|pull| (pull.labels, pull.fork) = (vec!["hold".into()], true));
    let pull = github.pull(&hub.pull).await.unwrap();
    assert!(pull.is_open() && pull.is_fork() && pull.has_label(Some("hold")));
    assert_eq!(
        (&pull.id, &pull.head, &*pull.head_branch, &*pull.base_branch),
        (&hub.pull, &hub.head, "change-1", "main")
    );
    assert_eq!(github.open_pulls(&hub.repo).await.unwrap(), [pull]);

    hub.in_pull(|pull| pull.closed = true);
    assert_eq!(
        github.pull(&hub.pull).await.unwrap().state,
        PullState::Closed
    );
    hub.in_repo(|repo| repo.merge_as(1, "maintainer")).unwrap();
    let commit = github.branch_head(&hub.repo, "main").await.unwrap();
    assert_eq!(
        github.pull(&hub.pull).await.unwrap().state,
        PullState::Merged {
            commit,
            by: Some("maintainer".into())
        }
    );
    assert_eq!(github.open_pulls(&hub.repo).await.unwrap(), []);
}

#[tokio::test]
async fn odd_names_stay_names() {
    let hub = Fixture::new();
    let github = hub.client();
    for branch in ["feature/a#b", "100%25", "é+&=", "--upload-pack=x"] {
        let commit = hub
            .in_repo(|repo| repo.commit(branch, [("file", branch)]))
            .unwrap();
        assert_eq!(
            github
                .branch_head(&hub.repo, branch)
                .await
                .unwrap()
                .as_str(),
            commit
        );
    }
    for missing in ["gone", "../pulls/1", "main?x"] {
        assert!(
            matches!(
                github.branch_head(&hub.repo, missing).await,
                Err(ForgeError::NotFound(_))
            ),
            "{missing}"
        );
    }
}

#[tokio::test]
async fn writers_and_admins_can_write() {
    let hub = Fixture::new();
    let github = hub.client();
    for (level, expected) in [
        ("admin", true),
        ("write", true),
        ("read", false),
        ("none", false),
    ] {
        hub.state().permissions.insert("someone[bot]".into(), level);
        assert_eq!(
            github.can_write(&hub.repo, "someone[bot]").await,
            Ok(expected)
        );
    }
}

#[tokio::test]
async fn teams_are_paged_and_inherited_from_children() {
    let hub = Fixture::new();
    let team = |slug: &str, parent: Option<&str>, member: &str| Team {
        slug: slug.into(),
        parent: parent.map(Into::into),
        members: vec![member.into()],
    };
    hub.state().teams = (0..120)
        .map(|n| team(&format!("t{n}"), None, "joiner"))
        .collect();
    hub.state().teams.extend([
        team("all", None, "boss"),
        team("ops", Some("all"), "lead"),
        team("db", Some("ops"), "dba"),
    ]);
    let github = hub.client();
    let named = ["All", "db", "t1", "*", "no such"].map(String::from);
    assert_eq!(
        github.teams(&hub.repo, "dba", &named).await.unwrap(),
        ["db", "all"]
    );
    assert_eq!(
        github.teams(&hub.repo, "boss", &named).await.unwrap(),
        ["all"]
    );
    assert_eq!(
        github.teams(&hub.repo, "stranger", &named).await.unwrap(),
        [""; 0]
    );
    assert_eq!(
        github.teams(&hub.repo, "joiner", &[]).await.unwrap().len(),
        120
    );
}

#[tokio::test]
async fn reviews_are_paged_and_approvals_dismissed() {
    let hub = Fixture::new();
    let github = hub.client();
    for state in ["COMMENTED"; 100]
        .into_iter()
        .chain(["APPROVED", "CHANGES_REQUESTED"])
    {
        hub.state().add_review(REPO, 1, "reviewer", state);
    }
    let verdicts = async || {
        Vec::from_iter(
            github
                .reviews(&hub.pull)
                .await
                .unwrap()
                .iter()
                .map(|review| review.verdict),
        )
    };
    assert_eq!(
        verdicts().await,
        [Verdict::Approved, Verdict::ChangesRequested]
    );
    github.dismiss_approvals(&hub.pull).await.unwrap();
    assert_eq!(
        verdicts().await,
        [Verdict::Dismissed, Verdict::ChangesRequested]
    );
}

#[tokio::test]
async fn the_latest_status_of_every_context_is_read() {
    let hub = Fixture::new();
    let github = hub.client();
    let last = Status {
        url: Some("https://ci.test/1".into()),
        ..status("c100", StatusState::Failure)
    };
    for status in (0..=100)
        .map(|n| status(&format!("c{n:03}"), StatusState::Pending))
        .chain([last.clone()])
    {
        github
            .set_status(&hub.pull.clone().into(), &hub.head, &status)
            .await
            .unwrap();
    }
    let statuses = github.statuses(&hub.repo, &hub.head).await.unwrap();
    assert_eq!((statuses.len(), statuses.last()), (101, Some(&last)));
}

#[tokio::test]
async fn statuses_are_made_to_fit_and_stay_apart() {
    let hub = Fixture::new();
    let github = hub.client();
    let long = "é".repeat(300);
    for context in [
        format!("{long}a"),
        format!("{long}b"),
        "🚀".into(),
        "🐢".into(),
    ] {
        let status = Status {
            description: format!("🎉{long}"),
            ..status(&context, StatusState::Success)
        };
        github
            .set_status(&hub.pull.clone().into(), &hub.head, &status)
            .await
            .unwrap();
    }
    assert_eq!(
        github.statuses(&hub.repo, &hub.head).await.unwrap().len(),
        4
    );
}

#[tokio::test]
async fn only_the_bots_comments_are_listed_and_hidden() {
    let hub = Fixture::new();
    // The token decides who writes, whatever `--gh-user` says.
    let github = hub.client_with(|settings| settings.gh_user = Some("someone".into()));
    for author in [BOT, "someone"].repeat(60) {
        hub.state().add_comment(REPO, 1, author, "Ran Plan");
    }
    assert_eq!(
        github.last_comment(&hub.pull).await.unwrap(),
        hub.in_pull(|pull| pull.comments.last().map(|it| CommentId(it.id)))
    );
    let posted = github.comment(&hub.pull, "last").await.unwrap();
    let own = github.own_comments(&hub.pull).await.unwrap();
    assert_eq!(
        (own.len(), own[60].id, &*own[60].body),
        (61, posted.id, "last")
    );
    assert_eq!(own[60].created_at, posted.created_at);
    let written_at = hub.in_pull(|pull| pull.comments[120].created_at);
    assert_eq!(posted.created_at.as_second(), written_at.as_second());

    github.hide(&hub.pull, &own[..60]).await.unwrap();
    hub.in_pull(|pull| {
        assert!(
            pull.comments
                .iter()
                .all(|it| it.hidden == (it.author == BOT && it.body != "last"))
        )
    });
}

#[tokio::test]
async fn a_reaction_is_added_and_an_unknown_one_refused() {
    let hub = Fixture::new();
    let github = hub.client();
    let id = CommentId(
        hub.state()
            .add_comment(REPO, 1, "author", "atlantis plan")
            .id,
    );
    github.react(&hub.pull, id, "eyes").await.unwrap();
    assert!(matches!(
        github.react(&hub.pull, id, "nose").await,
        Err(ForgeError::Refused(_))
    ));
    assert_eq!(
        hub.in_pull(|pull| pull.comments[0].reactions.clone()),
        ["eyes"]
    );
}

#[tokio::test]
async fn only_the_named_commit_is_merged_and_only_once() {
    let hub = Fixture::new();
    let github = hub.client();
    hub.in_repo(|repo| repo.merge_methods = vec!["squash"]);
    let refused = |result| matches!(result, Err(ForgeError::Refused(_)));
    assert!(refused(
        github
            .merge(&hub.pull, &"0".repeat(40).parse().unwrap(), None, true)
            .await
    ));
    assert!(refused(
        github
            .merge(&hub.pull, &hub.head, Some(MergeMethod::Rebase), true)
            .await
    ));
    assert!(hub.in_repo(|repo| !repo.pull(1).closed && repo.branches.contains_key("change-1")));

    for _ in 0..2 {
        github
            .merge(&hub.pull, &hub.head, None, true)
            .await
            .unwrap();
    }
    assert_eq!(hub.calls_to("/merge"), 3);
    assert!(hub.in_repo(
        |repo| repo.pull(1).merge_commit.is_some() && !repo.branches.contains_key("change-1")
    ));
}

#[tokio::test]
async fn merging_a_fork_deletes_no_branch_of_the_same_name() {
    let hub = Fixture::new();
    hub.in_pull(|pull| pull.fork = true);
    hub.client()
        .merge(&hub.pull, &hub.head, None, true)
        .await
        .unwrap();
    assert!(hub.in_repo(|repo| repo.branches.contains_key("change-1")));
}

#[tokio::test]
async fn an_app_is_created_from_a_manifest() {
    let hub = Fixture::new();
    let github = hub.client_with(|settings| settings.gh_org = Some("acme".into()));
    let form = github.app_form(&"https://ci.test/landfall/".parse().unwrap());
    assert_eq!(form.action.path(), "/organizations/acme/settings/apps/new");
    let state = form.action.query().unwrap().strip_prefix("state=").unwrap();
    let manifest: Value = serde_json::from_str(&form.manifest).unwrap();
    assert_eq!(
        manifest["hook_attributes"]["url"],
        "https://ci.test/landfall/events"
    );

    assert!(github.exchange_code(MANIFEST_CODE, "guess").await.is_err());
    let app = github.exchange_code(MANIFEST_CODE, state).await.unwrap();
    assert!(
        app.pem.expose().contains("PRIVATE KEY") && app.webhook_secret.expose() == *WEBHOOK_SECRET
    );
    assert!(
        !github
            .exchange_code("stale-code", state)
            .await
            .unwrap_err()
            .to_string()
            .contains("stale-code")
    );
}

#[tokio::test]
async fn a_renamed_repository_keeps_its_id_and_tells_its_new_name() {
    let hub = Fixture::new();
    let github = hub.client();
    let before = github.repository(&hub.repo).await.unwrap();
    hub.state().rename_repo(REPO, "acme/platform").unwrap();
    let after = github.repository(&hub.repo).await.unwrap();
    assert_eq!(
        (after.id, after.name.as_str()),
        (before.id, "acme/platform")
    );
    assert_eq!(github.pull(&hub.pull).await.unwrap().head, hub.head);
}
