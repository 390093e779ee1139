//! The client against the stand-in. Every call that a test causes is also held against GitHub's OpenAPI description.

mod calls;
mod credentials;
mod failures;
mod limits;
mod mergeable;
mod openapi;
mod webhooks;

use std::{env, fs, ops::Deref, path::Path, thread};

use landfall_core::{
    PullId, RepoId, Secret, Sha, Status, StatusState,
    settings::{GithubSettings, Settings},
};
use landfall_testbed::{
    Hub, REPO,
    hub::{APP_ID, BOT, PullState, Repo, TOKEN, WEBHOOK_SECRET},
};
use reqwest::{Certificate, ClientBuilder};
use serde_json::Value;

use super::GitHub;

/// A stand-in with one pull request.
struct Fixture {
    hub: Hub,
    repo: RepoId,
    pull: PullId,
    head: Sha,
}

impl Fixture {
    fn new() -> Self {
        let hub = Hub::start().unwrap();
        hub.state()
            .create_repo(REPO)
            .unwrap()
            .add_pull([("main.tf", "\n")], |_| {})
            .unwrap();
        let head = hub.state().repo(REPO).pull(1).head.parse().unwrap();
        Self {
            hub,
            repo: repo_id(REPO),
            pull: PullId {
                repo: repo_id(REPO),
                number: 1,
            },
            head,
        }
    }

    fn trusting(&self) -> ClientBuilder {
        ClientBuilder::new()
            .no_proxy()
            .tls_certs_only(Certificate::from_pem(self.authority.as_bytes()))
    }

    fn settings(&self) -> GithubSettings {
        let given = [
            ("gh-hostname", self.hostname.as_str()),
            ("gh-webhook-secret", *WEBHOOK_SECRET),
        ];
        let settings = Settings::from_values(given).unwrap().github;
        match &self.state().app {
            Some(app) => {
                let gh_app_id = APP_ID.try_into().ok();
                let gh_app_key = Some(Secret::new(&app.pem));
                GithubSettings {
                    gh_app_id,
                    gh_app_key,
                    ..settings
                }
            }
            None => GithubSettings {
                gh_user: Some(BOT.to_owned()),
                gh_token: Some(Secret::new(TOKEN)),
                ..settings
            },
        }
    }

    fn client(&self) -> GitHub {
        self.client_with(|_| {})
    }

    fn client_with(&self, adjust: impl FnOnce(&mut GithubSettings)) -> GitHub {
        let mut settings = self.settings();
        adjust(&mut settings);
        GitHub::with_client(&settings, self.trusting()).unwrap()
    }

    fn in_repo<T>(&self, act: impl FnOnce(&mut Repo) -> T) -> T {
        act(self.state().repo(REPO))
    }

    fn in_pull<T>(&self, act: impl FnOnce(&mut PullState) -> T) -> T {
        self.in_repo(|repo| act(repo.pull(1)))
    }

    fn calls_to(&self, ending: &str) -> usize {
        self.state()
            .calls
            .iter()
            .filter(|call| call.path.ends_with(ending))
            .count()
    }
}

impl Deref for Fixture {
    type Target = Hub;

    fn deref(&self) -> &Hub {
        &self.hub
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if !thread::panicking() {
            let state = self.state();
            assert_eq!(state.unknown, [""; 0]);
            assert_eq!(
                state
                    .calls
                    .iter()
                    .find_map(|call| openapi::check(call).err()),
                None
            );
        }
    }
}

fn repo_id(name: &str) -> RepoId {
    RepoId {
        host: "localhost".to_owned(),
        name: name.parse().unwrap(),
    }
}

fn status(context: &str, state: StatusState) -> Status {
    Status {
        context: context.to_owned(),
        state,
        description: "text".to_owned(),
        url: None,
    }
}

/// A file of one of GitHub's npm packages.
fn published(file: &str) -> Value {
    let folder =
        env::var_os("LANDFALL_TEST_OCTOKIT").expect("scripts/test sets LANDFALL_TEST_OCTOKIT");
    serde_json::from_slice(&fs::read(Path::new(&folder).join(file)).unwrap()).unwrap()
}
