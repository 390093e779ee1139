use std::fs;

use futures_util::future::try_join_all;
use jiff::SignedDuration;
use landfall_core::{Secret, settings::GithubSettings};
use landfall_testbed::hub::{APP_SLUG, BOT, TOKEN};

use super::{Fixture, repo_id};
use crate::{Access, Forge, ForgeError, GitHub};

#[tokio::test]
async fn a_token_file_is_read_at_each_use_as_an_editor_saves_it() {
    let hub = Fixture::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    let github =
        hub.client_with(|it| (it.gh_token, it.gh_token_file) = (None, Some(file.path().into())));
    assert!(
        matches!(github.check().await, Err(ForgeError::Unavailable(text)) if text.contains("is empty"))
    );
    fs::write(&file, "ghp_revoked").unwrap();
    let refusal = github.check().await.unwrap_err();
    assert!(
        matches!(refusal, ForgeError::Unavailable(text) if text.contains("Bad credentials") && !text.contains("ghp_"))
    );

    fs::write(&file, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    assert_eq!(github.check().await.unwrap(), BOT);
    let remote = github.git_remote(&hub.repo, Access::Read).await.unwrap();
    assert_eq!(
        (remote.url, remote.token.expose()),
        (format!("https://{}/acme/infra.git", hub.hostname), TOKEN)
    );
}

#[tokio::test]
async fn an_app_serves_each_account_with_its_own_token() {
    let hub = Fixture::new();
    hub.state().install_app(&["other", "acme"]).unwrap();
    for name in ["other/infra", "stranger/infra"] {
        hub.state().create_repo(name).unwrap();
    }
    let github = hub.client();
    let repos = vec![[repo_id("acme/infra"), repo_id("other/infra")]; 5].concat();
    try_join_all(repos.iter().map(|repo| github.branch_head(repo, "main")))
        .await
        .unwrap();
    assert_eq!(hub.calls_to("/access_tokens"), 2);
    let missing = github
        .branch_head(&repo_id("stranger/infra"), "main")
        .await
        .unwrap_err();
    assert_eq!(
        missing.to_string(),
        "GitHub App 31 is not installed on stranger/infra"
    );

    assert_eq!(github.check().await.unwrap(), format!("{APP_SLUG}[bot]"));
    assert_eq!(
        github.bot_names(),
        [APP_SLUG.to_owned(), format!("{APP_SLUG}[bot]")]
    );
    github.comment(&hub.pull, "hello").await.unwrap();
    assert_eq!(github.own_comments(&hub.pull).await.unwrap().len(), 1);
    for (access, read_only) in [(Access::Read, true), (Access::Write, false)] {
        let remote = github.git_remote(&hub.repo, access).await.unwrap();
        assert_eq!(
            hub.state().tokens[remote.token.expose()].read_only,
            read_only
        );
    }

    let pinned = hub.client_with(|settings| settings.gh_app_installation_id = Some(1));
    assert!(
        pinned.branch_head(&repos[1], "main").await.is_ok()
            && pinned.branch_head(&repos[0], "main").await.is_err()
    );
    assert!(
        hub.client_with(|settings| settings.gh_app_installation_id = Some(9))
            .check()
            .await
            .is_err()
    );
}

#[tokio::test]
async fn an_apps_token_is_renewed_before_it_expires_and_when_it_is_revoked() {
    let hub = Fixture::new();
    hub.state().install_app(&["acme"]).unwrap().token_life = SignedDuration::from_secs(4);
    let github = hub.client();
    github.comment(&hub.pull, "first").await.unwrap();
    hub.state().app.as_mut().unwrap().token_life = SignedDuration::from_hours(1);
    tokio::time::sleep(std::time::Duration::from_millis(2100)).await;
    github.comment(&hub.pull, "second").await.unwrap();
    assert_eq!(
        (hub.calls_to("/access_tokens"), hub.calls_to("/comments")),
        (2, 2)
    );

    hub.state().tokens.clear();
    github.comment(&hub.pull, "third").await.unwrap();
    assert_eq!(
        (
            hub.calls_to("/access_tokens"),
            hub.in_pull(|pull| pull.comments.len())
        ),
        (3, 3)
    );
}

#[tokio::test]
async fn an_apps_key_comes_from_a_file_and_a_wrong_one_is_named() {
    let hub = Fixture::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    let pem = hub
        .state()
        .install_app(&["acme"])
        .unwrap()
        .pem
        .replace('\n', "\r\n");
    fs::write(&file, format!("\u{feff}{pem}")).unwrap();
    let from_file = GithubSettings {
        gh_app_key: None,
        gh_app_key_file: Some(file.path().into()),
        ..hub.settings()
    };
    GitHub::with_client(&from_file, hub.trusting())
        .unwrap()
        .check()
        .await
        .unwrap();

    let refusal = |settings| {
        GitHub::with_client(&settings, hub.trusting())
            .err()
            .unwrap()
            .to_string()
    };
    assert!(
        refusal(GithubSettings {
            gh_app_key: Some(Secret::new("no key")),
            ..hub.settings()
        })
        .contains("PEM")
    );
    drop(file);
    assert!(refusal(from_file).starts_with("cannot read /"));
}

#[tokio::test]
async fn a_token_that_is_too_new_is_waited_for() {
    let hub = Fixture::new();
    hub.state().install_app(&["acme"]).unwrap().token_delay = SignedDuration::from_millis(1500);
    let github = hub.client();
    let (remote, comment) = tokio::join!(
        github.git_remote(&hub.repo, Access::Read),
        github.comment(&hub.pull, "hello")
    );
    comment.unwrap();
    assert_eq!(hub.calls_to("/access_tokens"), 2);
    assert_eq!(hub.in_pull(|pull| pull.comments.len()), 1);
    drop(remote.unwrap());

    let remote = hub
        .client()
        .git_remote(&hub.repo, Access::Read)
        .await
        .unwrap();
    assert!(hub.state().tokens[remote.token.expose()].starts <= jiff::Timestamp::now());
}

#[tokio::test]
async fn a_transferred_repository_does_not_take_its_old_neighbours_token() {
    let hub = Fixture::new();
    hub.state().install_app(&["acme", "other"]).unwrap();
    hub.state().create_repo("acme/stays").unwrap();
    hub.state()
        .rename_repo("acme/infra", "other/infra")
        .unwrap();
    let github = hub.client();
    for name in ["acme/infra", "acme/stays"] {
        github.branch_head(&repo_id(name), "main").await.unwrap();
    }
}
