//! Pull requests as every forge has them.

use serde::{Deserialize, Serialize};

use crate::{PullId, RepoName, Sha};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PullRequest {
    pub id: PullId,
    pub url: String,
    pub author: String,
    pub body: String,
    pub state: PullState,
    pub draft: bool,
    pub labels: Vec<String>,
    pub head: Sha,
    pub head_branch: String,
    /// `None` when the fork has been deleted.
    pub head_repo: Option<RepoName>,
    pub base_branch: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PullState {
    Open,
    Closed,
    Merged {
        commit: Sha,
        /// Who merged it, if the forge says.
        by: Option<String>,
    },
}

impl PullRequest {
    pub fn is_open(&self) -> bool {
        self.state == PullState::Open
    }

    pub fn is_merged(&self) -> bool {
        matches!(self.state, PullState::Merged { .. })
    }

    /// Whether both ask to merge the same commit into the same branch.
    pub fn has_same_change(&self, other: &Self) -> bool {
        self.head == other.head && self.base_branch == other.base_branch
    }

    pub fn is_fork(&self) -> bool {
        self.head_repo
            .as_ref()
            .is_none_or(|head| head.owner() != self.id.repo.name.owner())
    }

    pub fn has_label(&self, label: Option<&str>) -> bool {
        label.is_some_and(|label| self.labels.iter().any(|own| own == label))
    }
}

/// What a webhook says has happened to a pull request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PullChange {
    Opened,
    Reopened,
    ReadyForReview,
    Pushed,
    BaseChanged,
    Closed,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub login: String,
    pub is_bot: bool,
}

/// A forge numbers comments in the order in which they were written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CommentId(pub i64);

/// A comment that has arrived on the forge.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PostedComment {
    pub id: CommentId,
    /// By the forge's clock.
    pub created_at: jiff::Timestamp,
}

/// A review that takes a side. Remarks and unsent reviews are not among them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub id: i64,
    pub author: String,
    pub verdict: Verdict,
    /// A forge may move this to a later head.
    pub commit: Option<Sha>,
    pub submitted_at: jiff::Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approved,
    ChangesRequested,
    Dismissed,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Mergeability {
    Mergeable,
    /// The reason names the rule that blocks, as a phrase such as "the required check `ci` failed".
    Blocked {
        reason: String,
    },
}

/// From the reason that blocks, if there is one.
impl From<Option<String>> for Mergeability {
    fn from(reason: Option<String>) -> Self {
        reason.map_or(Self::Mergeable, |reason| Self::Blocked { reason })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MergeMethod {
    Merge,
    Rebase,
    Squash,
}

impl std::str::FromStr for MergeMethod {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word.to_lowercase().as_str() {
            "merge" => Ok(Self::Merge),
            "rebase" => Ok(Self::Rebase),
            "squash" => Ok(Self::Squash),
            _ => Err(format!(
                "the merge method must be merge, rebase or squash, not {word:?}"
            )),
        }
    }
}

/// A commit status. The forge shortens what is too long for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub context: String,
    pub state: StatusState,
    pub description: String,
    pub url: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatusState {
    Pending,
    Success,
    Failure,
}

/// Where git fetches a repository from.
#[derive(Debug, Clone)]
pub struct GitRemote {
    /// Holds no credential.
    pub url: String,
    pub user: String,
    pub token: crate::Secret,
}
