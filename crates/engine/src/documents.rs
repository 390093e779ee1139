//! What the engine keeps in the store. These shapes are a storage format: a later release must read them, so add
//! fields with a default, and rename or remove none.

use std::collections::{BTreeMap, BTreeSet};

use landfall_core::{
    ApplyMode, CommentId, Project, ProjectId, PullRequest, PullState, Revision, Sha, StatusState,
    comment::{Action, CommandName, Request, Target},
    outcome::{Finding, PhaseTime, PlanChanges, PlanSummary},
    version::Choice,
};
use landfall_inspect::Facts;
use landfall_report::{Conclusion, DeletedProject, Line, Note, PolicyVerdict};
use landfall_store::CommandId;
use serde::{Deserialize, Serialize};

pub type Command = landfall_store::Command<Order>;
pub type Run = landfall_store::Run<Job, RunResult>;

/// A pull request as it was last seen.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Known {
    pub pull: PullRequest,
    /// The head and base branch for which autoplan has been considered.
    pub autoplanned: Option<(Sha, String)>,
    /// The latest of each combined status, with its commit.
    pub combined: BTreeMap<CommandName, (Sha, StatusState)>,
    /// The commits and contexts that we have left pending, so that none is forgotten.
    pub pending: BTreeSet<(Sha, String)>,
    /// It was made up for a drift check, which leaves no trace on the commit.
    #[serde(default)]
    pub without_statuses: bool,
}

/// A command: what was asked, by whom, and how far it has come.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub request: Request,
    pub origin: Origin,
    pub user: String,
    pub pull: PullRequest,
    pub stop: Option<Stop>,
    /// Set once it has been prepared.
    pub setup: Option<Setup>,
    /// Why the command as a whole came to nothing, for an API caller.
    pub failure: Option<String>,
    /// The earliest execution order group in which a run has failed.
    pub failed_group: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Autoplan,
    /// Plans the projects whose locks have come.
    Turn,
    Comment {
        id: CommentId,
        /// The first command that had no result yet when this was written.
        unseen_from: Option<CommandId>,
        teams: Vec<String>,
    },
    /// `after` is the plan command whose plans an apply may use.
    Api {
        targets: Vec<Target>,
        after: Option<CommandId>,
    },
    /// Previews the targets or, with none, every project.
    Drift {
        targets: Vec<Target>,
        scheduled: bool,
    },
    /// Applies what waited for the merge.
    Merge,
    /// The unlock that follows the closing of the pull request.
    Close,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Cancelled,
    /// By a push, a change of base or closing.
    Superseded,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    pub revision: Revision,
    /// Whether the command covers all that the change reaches, so that finding nothing means there is nothing.
    pub complete: bool,
    /// Whether some project of the pull request depends on another.
    pub has_dependants: bool,
    pub automerge: bool,
    pub abort_on_failure: bool,
    /// For scripts' environment.
    pub approved: bool,
    pub mergeable: bool,
    pub deleted: Vec<DeletedProject>,
    /// The time that preparing took, which each run counts as its own.
    pub phases: Vec<PhaseTime>,
}

impl Order {
    pub fn new(action: Action, origin: Origin, user: &str, pull: &PullRequest) -> Self {
        let (stop, setup, failure, failed_group) = Default::default();
        let (request, user, pull) = (Request::new(action), user.to_owned(), pull.clone());
        Self {
            request,
            origin,
            user,
            pull,
            stop,
            setup,
            failure,
            failed_group,
        }
    }

    pub fn name(&self) -> CommandName {
        self.request.name()
    }

    pub fn targets(&self) -> &[Target] {
        match &self.origin {
            Origin::Api { targets, .. } | Origin::Drift { targets, .. } => targets,
            _ if self.request.target.is_all() => &[],
            _ => std::slice::from_ref(&self.request.target),
        }
    }

    /// An API call is answered over HTTP instead.
    pub fn comments(&self) -> bool {
        !matches!(self.origin, Origin::Api { .. } | Origin::Drift { .. })
    }
}

/// A project at one revision.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Subject {
    pub project: Project,
    pub revision: Revision,
    pub base_branch: String,
    pub facts: Facts,
    pub reasons: Vec<String>,
    /// From the comment that asked for the plan.
    pub extra_args: Vec<String>,
    /// The names of the locks that it needs, its own first.
    pub resources: Vec<String>,
    /// The pull request deletes it, and this is the project as the base has it, to be destroyed.
    pub is_deleted: bool,
}

impl Subject {
    pub fn id(&self) -> &ProjectId {
        &self.project.id
    }

    pub fn is_for(&self, pull: &PullRequest) -> bool {
        self.revision.head == pull.head && self.base_branch == pull.base_branch
    }
}

/// Where a project of a pull request stands.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub subject: Subject,
    pub standing: Standing,
    /// The projects of this pull request that it depends on.
    pub upstream: Vec<ProjectId>,
    /// What it builds on has changed since it was planned.
    pub outdated: bool,
    pub policy_approvals: Vec<PolicyApproval>,
}

impl Record {
    /// The merge should have applied it, and that has not happened yet. It keeps its lock until then.
    pub fn is_merged_unapplied(&self, pull: &PullRequest) -> bool {
        matches!(pull.state, PullState::Merged { .. })
            && self.subject.project.apply_mode == ApplyMode::AfterMerge
            && !self.standing.is_settled()
            && !matches!(self.standing, Standing::Discarded | Standing::Shadowed(_))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Planning,
    InLine,
    AwaitsUpstream,
    PlanFailed,
    Planned(Plan),
    /// The plan may be applied again, unless Terraform finds it stale.
    ApplyFailed(Plan),
    Applied,
    Interrupted,
    Discarded,
    /// Planned under `--shadow`. `None` when that failed.
    Shadowed(Option<PlanSummary>),
}

impl Standing {
    pub fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Planned(plan) | Self::ApplyFailed(plan) => Some(plan),
            _ => None,
        }
    }

    /// Nothing is left to apply.
    pub fn is_settled(&self) -> bool {
        matches!(
            self,
            Self::Applied
                | Self::Planned(Plan {
                    has_changes: false,
                    ..
                })
        )
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The command whose comment shows this plan.
    pub shown_by: CommandId,
    pub bundle: String,
    pub choice: Choice,
    pub has_changes: bool,
    pub may_change_outputs: bool,
    pub identity: Identity,
    pub policies: Vec<PolicyCheck>,
}

/// What a reviewer saw of a plan.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub head: Sha,
    pub had_arguments: bool,
    /// Of the project's parsed inputs.
    pub fingerprint: String,
    /// `None` when the plan has no JSON form, or nothing needed it.
    pub changes: Option<PlanChanges>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyCheck {
    pub set: String,
    pub passed: bool,
    /// The parts of the output that an approval covers.
    pub items: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyApproval {
    pub set: String,
    pub user: String,
    pub items: BTreeSet<String>,
    pub item_regex: String,
}

/// One run's task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub subject: Subject,
    pub act: Act,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Plan {
        want_changes: bool,
    },
    /// A plan that cannot be applied: for a pull request in line or, with no line, under `--shadow` and
    /// in a drift check.
    Preview {
        line: Option<Line>,
        want_changes: bool,
    },
    /// Plans again within an apply, if the project is outdated by then.
    Refresh,
    Apply,
    Import {
        address: String,
        id: String,
    },
    StateRm {
        addresses: Vec<String>,
    },
    Version,
    /// Has its conclusion from the start, so nothing runs.
    ApprovePolicies,
}

impl Act {
    /// These start at most once, and only `cancel` interrupts them.
    pub fn changes_state(&self) -> bool {
        matches!(
            self,
            Self::Apply | Self::Import { .. } | Self::StateRm { .. }
        )
    }
}

/// A run that turned out not to be needed has none.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunResult {
    pub conclusion: Conclusion,
    pub choice: Option<Choice>,
    pub notes: Vec<Note>,
    pub findings: Vec<Finding>,
    pub policies: Vec<PolicyVerdict>,
    pub phases: Vec<PhaseTime>,
    pub has_log: bool,
    /// The run's page on HCP Terraform, if it ran there.
    pub remote_url: Option<String>,
    #[serde(default)]
    pub providers: BTreeMap<String, String>,
}

impl From<Conclusion> for RunResult {
    fn from(conclusion: Conclusion) -> Self {
        let (choice, notes, findings, policies, phases, has_log, remote_url, providers) =
            Default::default();
        Self {
            conclusion,
            choice,
            notes,
            findings,
            policies,
            phases,
            has_log,
            remote_url,
            providers,
        }
    }
}
