//! The few fields of GitHub's JSON that are read. Webhooks and REST replies share them.

use jiff::Timestamp;
use landfall_core::{self as core, PullId, PullState, RepoId, Sha, StatusState, Verdict};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct User {
    pub login: String,
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// GitHub shows a deleted account as "ghost", and sometimes sends none.
pub fn user(user: Option<User>) -> core::User {
    match user {
        Some(User { login, kind }) => core::User {
            is_bot: kind.as_deref() == Some("Bot") || login.ends_with("[bot]"),
            login,
        },
        None => core::User {
            login: "ghost".to_owned(),
            is_bot: false,
        },
    }
}

#[derive(Deserialize)]
pub struct Pull {
    number: u32,
    #[serde(default)]
    pub node_id: String,
    html_url: String,
    user: Option<User>,
    body: Option<String>,
    state: String,
    #[serde(default)]
    pub draft: bool,
    #[serde(default)]
    labels: Vec<Label>,
    pub merged_at: Option<String>,
    /// Left out in lists.
    merged_by: Option<User>,
    merge_commit_sha: Option<String>,
    pub mergeable_state: Option<String>,
    pub head: Side,
    pub base: Side,
    pub stack: Option<Stack>,
}

/// GitHub's own chain of pull requests, each based on the one below.
#[derive(Deserialize)]
pub struct Stack {
    pub base: Trunk,
}

#[derive(Deserialize)]
pub struct Trunk {
    #[serde(rename = "ref")]
    pub branch: String,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

#[derive(Deserialize)]
pub struct Side {
    #[serde(rename = "ref")]
    pub branch: String,
    pub sha: Sha,
    pub repo: Option<crate::NamedRepository>,
}

impl Pull {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    pub fn within(self, repo: RepoId) -> core::PullRequest {
        let open = self.is_open();
        // Until the merge, this field names a trial merge.
        let merge_commit = self.merged_at.and(self.merge_commit_sha);
        let state = if open {
            PullState::Open
        } else if let Some(commit) = merge_commit.and_then(|sha| sha.parse().ok()) {
            PullState::Merged {
                commit,
                by: self.merged_by.map(|user| user.login),
            }
        } else {
            PullState::Closed
        };
        core::PullRequest {
            id: PullId {
                repo,
                number: self.number.into(),
            },
            url: self.html_url,
            author: user(self.user).login,
            body: self.body.unwrap_or_default(),
            state,
            draft: self.draft,
            labels: self.labels.into_iter().map(|label| label.name).collect(),
            head: self.head.sha,
            head_branch: self.head.branch,
            head_repo: self.head.repo.map(|repo| repo.name),
            base_branch: self.base.branch,
        }
    }
}

#[derive(Deserialize)]
pub struct Comment {
    pub id: i64,
    #[serde(default)]
    pub node_id: String,
    pub body: Option<String>,
    pub user: Option<User>,
    pub created_at: Timestamp,
}

#[derive(Deserialize)]
pub struct Review {
    id: i64,
    user: Option<User>,
    state: String,
    commit_id: Option<Sha>,
    submitted_at: Option<Timestamp>,
}

impl Review {
    pub fn with_verdict(self) -> Option<core::Review> {
        let verdict = match self.state.as_str() {
            "APPROVED" => Verdict::Approved,
            "CHANGES_REQUESTED" => Verdict::ChangesRequested,
            "DISMISSED" => Verdict::Dismissed,
            _ => return None,
        };
        let author = self.user?.login;
        let submitted_at = self.submitted_at?;
        Some(core::Review {
            id: self.id,
            author,
            verdict,
            commit: self.commit_id,
            submitted_at,
        })
    }
}

#[derive(Deserialize)]
pub struct CombinedStatus {
    pub statuses: Vec<Status>,
}

#[derive(Deserialize)]
pub struct Status {
    context: String,
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

impl From<Status> for core::Status {
    fn from(status: Status) -> Self {
        Self {
            context: status.context,
            state: match status.state.as_str() {
                "pending" => StatusState::Pending,
                "success" => StatusState::Success,
                _ => StatusState::Failure,
            },
            description: status.description.unwrap_or_default(),
            url: status.target_url.filter(|url| !url.is_empty()),
        }
    }
}

#[derive(Deserialize)]
pub struct Branch {
    pub commit: Commit,
    #[serde(default)]
    pub protected: bool,
    pub protection: Option<Protection>,
}

#[derive(Deserialize)]
pub struct Commit {
    pub sha: Sha,
}

#[derive(Deserialize)]
pub struct Protection {
    pub required_status_checks: Option<RequiredChecks>,
}

#[derive(Deserialize)]
pub struct RequiredChecks {
    pub enforcement_level: Option<String>,
    pub contexts: Vec<String>,
}

/// The merge settings are left out for a token that may only read.
#[derive(Deserialize)]
pub struct Repository {
    pub id: i64,
    pub allow_merge_commit: Option<bool>,
    pub allow_rebase_merge: Option<bool>,
    pub allow_squash_merge: Option<bool>,
}
