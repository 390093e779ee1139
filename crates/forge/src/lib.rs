//! Turns a code host's webhooks into events, and messages into its API calls.

mod event;
pub mod github;
mod http;

use std::time::Duration;

use async_trait::async_trait;
use landfall_core::{
    CommentId, GitRemote, MergeMethod, Mergeability, PullId, PullRequest, RepoId, Review, Sha, Status,
};
use reqwest::header::HeaderMap;

pub use event::*;
pub use github::GitHub;
pub use http::client as http_client;

/// A code host. No method repeats a request that may have had an effect: retrying is the caller's decision.
#[async_trait]
pub trait Forge: Send + Sync {
    /// The host's name without a port, as in [`RepoId`].
    fn host(&self) -> &str;

    /// The `Type` by which API requests name this kind of host.
    fn kind(&self) -> &'static str;

    /// The names under which the bot can be addressed.
    fn bot_names(&self) -> Vec<String>;

    /// The most bytes that one comment may have.
    fn comment_limit(&self) -> usize;

    /// Verifies and translates a webhook. `None` means that another kind of host sent it.
    fn receive(&self, headers: &HeaderMap, body: &[u8]) -> Option<Result<Webhook, BadWebhook>>;

    /// Tries the credentials, and says whose they are.
    async fn check(&self) -> Result<String>;

    async fn git_remote(&self, repo: &RepoId, access: Access) -> Result<GitRemote>;

    async fn pull(&self, pull: &PullId) -> Result<PullRequest>;

    async fn open_pulls(&self, repo: &RepoId) -> Result<Vec<PullRequest>>;

    async fn branch_head(&self, repo: &RepoId, branch: &str) -> Result<Sha>;

    async fn can_write(&self, repo: &RepoId, login: &str) -> Result<bool>;

    /// Decides what somebody who has signed in with this host sees on the pages.
    async fn can_read(&self, _repo: &RepoId, _login: &str) -> Result<bool> {
        Ok(false)
    }

    async fn default_branch(&self, _repo: &RepoId) -> Result<String> {
        Err(ForgeError::Refused("on this host, `drift` in repos.yaml must name its `branch`".to_owned()))
    }

    /// The user's own teams, and those of `named` that they belong to through a child team.
    async fn teams(&self, repo: &RepoId, login: &str, named: &[String]) -> Result<Vec<String>>;

    /// Oldest first.
    async fn reviews(&self, pull: &PullId) -> Result<Vec<Review>>;

    async fn dismiss_approvals(&self, pull: &PullId) -> Result<()>;

    /// `own_status_name` is what this server's status contexts start with.
    async fn mergeability(&self, pull: &PullId, own_status_name: &str) -> Result<Mergeability>;

    /// The latest status of each context.
    async fn statuses(&self, repo: &RepoId, commit: &Sha) -> Result<Vec<Status>>;

    async fn set_status(&self, repo: &RepoId, commit: &Sha, status: &Status) -> Result<()>;

    async fn comment(&self, pull: &PullId, body: &str) -> Result<CommentId>;

    /// The bot's comments, oldest first.
    async fn own_comments(&self, pull: &PullId) -> Result<Vec<OwnComment>>;

    async fn hide(&self, pull: &PullId, comments: &[OwnComment]) -> Result<()>;

    async fn react(&self, pull: &PullId, comment: CommentId, emoji: &str) -> Result<()>;

    /// Merges `head` and no other commit. Succeeds if that has been done already.
    async fn merge(&self, pull: &PullId, head: &Sha, method: Option<MergeMethod>, delete_branch: bool) -> Result<()>;
}

/// What a git credential must be good for. A personal token cannot be narrowed, and serves for both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    Read,
    Write,
}

#[derive(Debug, Clone, PartialEq)]
pub struct OwnComment {
    pub id: CommentId,
    pub body: String,
    /// What the host needs in order to hide it.
    pub handle: String,
}

/// Why a call failed. The text holds no secret.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ForgeError {
    /// Nothing was done, and nothing should be sent until `wait` has passed.
    #[error("the code host's rate limit is reached for another {} s", wait.as_secs())]
    RateLimited { wait: Duration },
    /// Worth another try. A write may have happened.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    NotFound(String),
    /// Trying again will not help.
    #[error("{0}")]
    Refused(String),
}

pub type Result<T, E = ForgeError> = std::result::Result<T, E>;

/// Turns "not found" into `None`, for questions to which it is an answer.
fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(ForgeError::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}
