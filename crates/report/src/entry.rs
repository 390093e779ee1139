//! What the engine hands over to be worded.

use landfall_core::{
    ProjectId, PullRequest, RepoDir,
    comment::CommandName,
    outcome::{Finding, PlanSummary},
    version::Choice,
};
use serde::{Deserialize, Serialize};

/// One command's results.
#[derive(Debug, Clone)]
pub struct Report<'a> {
    pub command: CommandName,
    pub pull: &'a PullRequest,
    pub entries: Vec<Entry>,
    pub deleted: &'a [DeletedProject],
    /// Each pair is a project and one that depends on it.
    pub edges: Vec<(ProjectId, ProjectId)>,
    /// For `--verbose`.
    pub log: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub project: ProjectId,
    pub conclusion: Conclusion,
    pub reasons: Vec<String>,
    pub choice: Option<Choice>,
    pub extra_args: Vec<String>,
    pub notes: Vec<Note>,
    pub findings: Vec<Finding>,
    pub log_url: Option<String>,
    pub lock_url: Option<String>,
}

impl Entry {
    pub fn new(project: ProjectId, conclusion: Conclusion) -> Self {
        let (reasons, choice, extra_args, notes, findings, log_url, lock_url) = Default::default();
        Self {
            project,
            conclusion,
            reasons,
            choice,
            extra_args,
            notes,
            findings,
            log_url,
            lock_url,
        }
    }
}

/// How one project's part of a command ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Planned {
        summary: PlanSummary,
        output: String,
    },
    /// Another pull request holds the lock. `preview` is `None` when the preview plan failed.
    InLine {
        line: Line,
        preview: Option<PlanSummary>,
        output: String,
    },
    /// It cannot be planned until these projects have been applied.
    AwaitsUpstream {
        upstream: Vec<ProjectId>,
        output: String,
    },
    Succeeded {
        output: String,
    },
    Policies(Vec<PolicyVerdict>),
    Errored {
        error: String,
        output: String,
    },
    /// Nothing ran. Holds the wording of a [`Refusal`](crate::Refusal).
    Refused(String),
    Cancelled {
        output: String,
    },
    /// It began to change things, and how it ended is not known.
    Interrupted,
}

impl Conclusion {
    pub fn is_failure(&self) -> bool {
        match self {
            Self::Planned { .. }
            | Self::InLine { .. }
            | Self::AwaitsUpstream { .. }
            | Self::Succeeded { .. } => false,
            Self::Policies(verdicts) => !verdicts.iter().all(PolicyVerdict::is_cleared),
            Self::Errored { .. }
            | Self::Refused(_)
            | Self::Cancelled { .. }
            | Self::Interrupted => true,
        }
    }

    pub fn output(&self) -> &str {
        match self {
            Self::Planned { output, .. }
            | Self::InLine { output, .. }
            | Self::AwaitsUpstream { output, .. }
            | Self::Succeeded { output }
            | Self::Errored { output, .. }
            | Self::Cancelled { output } => output,
            Self::Policies(_) | Self::Refused(_) | Self::Interrupted => "",
        }
    }

    pub fn summary(&self) -> Option<&PlanSummary> {
        match self {
            Self::Planned { summary, .. } => Some(summary),
            Self::InLine { preview, .. } => preview.as_ref(),
            _ => None,
        }
    }
}

impl From<crate::Refusal> for Conclusion {
    fn from(refusal: crate::Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

/// A place in the line for a lock.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub holder: Mention,
    /// The holder has begun an apply under the lock, or the lock was imported.
    pub may_be_applied: bool,
    /// The next to get the lock is 1.
    pub place: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyVerdict {
    pub set: String,
    pub passed: bool,
    pub output: String,
    pub approvals: usize,
    pub required: usize,
}

impl PolicyVerdict {
    pub fn is_cleared(&self) -> bool {
        self.passed || self.approvals >= self.required
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    LocalState,
    /// Terraform could not write its state to the backend. It can be fetched from this address.
    ErroredState {
        url: String,
    },
    /// It was planned again during an apply, and the plan is not the reviewed one.
    PlanChanged,
    AppliesAfterMerge,
    /// The apply had been reported as interrupted.
    Late,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeletedProject {
    pub project: ProjectId,
    pub resources: Vec<String>,
    pub moved_to: Option<RepoDir>,
}

/// Another pull request of the same repository, written so that its host makes a link of it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Mention {
    pub sigil: char,
    pub number: i64,
}

impl std::fmt::Display for Mention {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.sigil, self.number)
    }
}
