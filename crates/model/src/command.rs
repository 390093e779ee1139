//! A command: what was asked, by whom, and how far it has come.

use std::{fmt, sync::Arc};

use landfall_core::{
    CommentId, MergeMethod, ProjectId, Review, Revision, Scope, Sha,
    comment::{Action, CommandName, Repair, Request, Target},
    config::Reason,
    outcome::PhaseTime,
};
use serde::{Deserialize, Serialize};

use crate::{DeletedProject, PullProject, Refusal, Rules, RunId, Shown};

/// The commands of a scope run one at a time, in the order of these. Only a recheck goes out of turn.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct CommandId(pub i64);

impl fmt::Display for CommandId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Ties the commands of one API call together.
pub type CallId = uuid::Uuid;

#[derive(Debug, Clone)]
pub struct Command {
    pub id: CommandId,
    pub created_at: i64,
    pub spec: Arc<CommandSpec>,
    pub phase: Phase,
    pub stop: Option<Stop>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandSpec {
    pub kind: CommandKind,
    /// Empty when no person asked.
    pub user: String,
    /// As it was when the command was given.
    pub scope: Scope,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandKind {
    Autoplan,
    /// Plans the projects whose locks have come.
    Turn {
        projects: Vec<ProjectId>,
    },
    /// `teams` are the author's, where teams decide.
    Comment {
        id: CommentId,
        request: Request,
        teams: Vec<String>,
    },
    Api {
        call: CallId,
        targets: Vec<Target>,
        step: ApiStep,
    },
    /// Previews the targets or, with none, every project. A scheduled check has no call, and covers the projects
    /// of its schedule, which [`Drift::key`](landfall_core::config::Drift::key) names.
    Drift {
        call: Option<CallId>,
        targets: Vec<Target>,
        #[serde(default)]
        schedule: Option<String>,
    },
    /// Plans the default branch for a page or, with `applies`, applies that command's plan. `teams` are as in a comment.
    Reconcile {
        targets: Vec<Target>,
        applies: Option<CommandId>,
        teams: Vec<String>,
    },
    /// Applies what waited for the merge.
    Merge,
    /// Applies those of them that a freeze has held up.
    Thaw {
        projects: Vec<ProjectId>,
    },
    /// Plans again for an apply that waits, since the base has moved and these projects' inputs are
    /// not complete. `others` have not been turned back, but belong to the same apply.
    Recheck {
        held: Vec<Held>,
        others: Vec<ProjectId>,
    },
    /// Finds out what the change reaches now that the base has moved, and runs nothing. Without
    /// `tip`, the forge is asked for it.
    Survey {
        tip: Option<Sha>,
        then_merge: Option<Automerge>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApiStep {
    /// A plan for its caller to read, which leaves the pull request as it is.
    Preview,
    /// The plan that the same call goes on to apply.
    Plan,
    Apply,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Automerge {
    pub method: Option<MergeMethod>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Queued,
    /// Fetching, running the pre hooks and choosing projects.
    Preparing,
    Running(Running),
    /// Its result is out, and its post hooks are running.
    Finishing(Ending),
    Done(Ending),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub setup: Arc<Setup>,
    /// The earliest execution order group in which a run has failed.
    pub failed_group: Option<i64>,
    /// One of its applies has passed the gate.
    pub has_applied: bool,
    #[serde(default)]
    pub rechecks: Rechecks,
}

/// How an apply stands with the projects whose inputs are not complete.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rechecks {
    /// All such projects that it is to apply.
    pub incomplete: Vec<ProjectId>,
    /// Those that wait for the next recheck.
    pub held: Vec<Held>,
    pub count: u8,
}

/// A project that the gate has turned back, only because the base had moved on to `tip`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub project: ProjectId,
    pub tip: Sha,
}

/// What preparing has found out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub revision: Revision,
    pub automerge: bool,
    pub abort_on_failure: bool,
    /// Whether the configuration has projects planned or applied at the same time, if it says.
    #[serde(default)]
    pub parallel: Option<bool>,
    /// For scripts' environment.
    pub approved: bool,
    pub mergeable: bool,
    pub deleted: Vec<DeletedProject>,
    /// For a push, the run of each plan that the pull request showed until then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shown_before: Vec<(ProjectId, RunId)>,
    /// For a push, the reviews that it may have ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reviews: Vec<Review>,
    /// A digest of what the server and the hooks bring to its plans. `None` where that is not known.
    #[serde(default)]
    pub circumstances: Option<String>,
    /// The time that preparing took, which each run counts as its own.
    pub phases: Vec<PhaseTime>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// `None` when it ended before anything was fetched.
    pub revision: Option<Revision>,
    /// Why it came to no project.
    pub failure: Option<Failure>,
    pub has_failed_runs: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Refused(Refusal),
    Errored(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Cancelled,
    /// By a push, a change of base or closing.
    Superseded,
}

impl Phase {
    /// It may be at work on a project.
    pub fn is_active(&self) -> bool {
        matches!(self, Self::Preparing | Self::Running(_))
    }

    /// It has no result yet.
    pub fn is_pending(&self) -> bool {
        *self == Self::Queued || self.is_active()
    }

    pub fn running(&self) -> Option<&Running> {
        match self {
            Self::Running(running) => Some(running),
            _ => None,
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        match self {
            Self::Finishing(ending) | Self::Done(ending) => Some(ending),
            _ => None,
        }
    }
}

impl Command {
    pub(crate) fn replaces_plans(&self) -> bool {
        let spec = &self.spec;
        spec.name() == CommandName::Plan
            && !spec.is_survey()
            && !spec.is_recheck()
            && !spec.is_read_only()
    }

    /// Whether its [`RunKind::Replan`](crate::RunKind::Replan) of the project is due.
    pub(crate) fn replans(&self, project: &PullProject) -> bool {
        match self.spec.is_recheck() {
            true => project.can_be_rechecked(),
            false => project.awaits_replan(),
        }
    }

    /// Where its results can be read.
    pub(crate) fn shown(&self) -> Shown {
        self.spec.call().map_or(Shown::By(self.id), Shown::ToCaller)
    }
}

impl CommandSpec {
    /// Its name in comments and to hooks. A survey is the first half of a plan.
    pub fn name(&self) -> CommandName {
        match &self.kind {
            CommandKind::Comment { request, .. } => request.name(),
            CommandKind::Merge
            | CommandKind::Thaw { .. }
            | CommandKind::Reconcile {
                applies: Some(_), ..
            }
            | CommandKind::Api {
                step: ApiStep::Apply,
                ..
            } => CommandName::Apply,
            CommandKind::Autoplan
            | CommandKind::Turn { .. }
            | CommandKind::Api { .. }
            | CommandKind::Reconcile { .. }
            | CommandKind::Drift { .. }
            | CommandKind::Recheck { .. }
            | CommandKind::Survey { .. } => CommandName::Plan,
        }
    }

    pub fn request(&self) -> Option<&Request> {
        match &self.kind {
            CommandKind::Comment { request, .. } => Some(request),
            _ => None,
        }
    }

    pub fn call(&self) -> Option<CallId> {
        match self.kind {
            CommandKind::Api { call, .. } => Some(call),
            CommandKind::Drift { call, .. } => call,
            _ => None,
        }
    }

    pub fn targets(&self) -> &[Target] {
        match &self.kind {
            CommandKind::Api { targets, .. }
            | CommandKind::Drift { targets, .. }
            | CommandKind::Reconcile { targets, .. } => targets,
            CommandKind::Comment { request, .. } => &request.targets,
            _ => &[],
        }
    }

    /// The words after `--`.
    pub fn extra_args(&self) -> &[String] {
        self.request().map_or(&[], |request| &request.extra_args)
    }

    /// The words after `--`, and then the operands of `import` or `state`.
    pub fn comment_args(&self) -> Vec<String> {
        let mut words = self.extra_args().to_vec();
        match self.request().map(|request| &request.action) {
            Some(Action::Import { address, id }) => words.extend([address.clone(), id.clone()]),
            Some(Action::StateRm { addresses }) => words.extend(addresses.iter().cloned()),
            Some(Action::Repair(repair)) => words.extend(repair.operands()),
            _ => {}
        }
        words
    }

    /// Whether it answers on the pull request. An API call is answered over HTTP instead.
    pub fn comments(&self) -> bool {
        matches!(
            self.kind,
            CommandKind::Autoplan
                | CommandKind::Turn { .. }
                | CommandKind::Comment { .. }
                | CommandKind::Merge
                | CommandKind::Thaw { .. }
                | CommandKind::Recheck { .. }
        )
    }

    /// The name that its hooks are given.
    pub fn hook_name(&self) -> CommandName {
        match self.name() {
            CommandName::Skip => CommandName::Plan,
            other => other,
        }
    }

    /// It works on plans as they were made, and makes none of its own choosing.
    pub fn uses_stored_plans(&self) -> bool {
        !self.is_merge()
            && matches!(
                self.name(),
                CommandName::Apply | CommandName::ApprovePolicies | CommandName::Version
            )
    }

    /// A plan of all that the change reaches.
    pub fn is_whole_plan(&self) -> bool {
        match &self.kind {
            CommandKind::Autoplan => true,
            CommandKind::Comment { request, .. } => {
                request.action == Action::Plan && request.is_for_all()
            }
            _ => false,
        }
    }

    /// A plan of all that the change reaches, but for what it excludes.
    pub fn is_untargeted_plan(&self) -> bool {
        let is_one = |it: &Request| it.action == Action::Plan && it.targets.is_empty();
        self.kind == CommandKind::Autoplan || self.request().is_some_and(is_one)
    }

    /// It leaves every project, and so every status, as it is.
    pub fn is_read_only(&self) -> bool {
        matches!(
            self.kind,
            CommandKind::Drift { .. }
                | CommandKind::Api {
                    step: ApiStep::Preview,
                    ..
                }
        )
    }

    /// It applies because the pull request has been merged.
    pub fn is_merge(&self) -> bool {
        matches!(self.kind, CommandKind::Merge | CommandKind::Thaw { .. })
    }

    /// Any plan on a pull request that was closed unmerged takes back what that has applied.
    pub fn reverts(&self) -> bool {
        let is_plan = self.request().is_some_and(|it| it.action == Action::Plan);
        is_plan && self.scope.is_on_base() && !self.scope.is_merged()
    }

    pub fn repair(&self) -> Option<&Repair> {
        match &self.request()?.action {
            Action::Repair(repair) => Some(repair),
            _ => None,
        }
    }

    /// Why it is to go on during a freeze.
    pub fn break_glass(&self) -> Option<&Reason> {
        self.request()?.break_glass.as_ref()
    }

    /// Whether a drift check without targets is about this project.
    pub fn schedule_covers(&self, rules: &Rules, project: &ProjectId) -> bool {
        match &self.kind {
            CommandKind::Drift {
                schedule: Some(key),
                ..
            } => rules.repo.drift(project).is_some_and(|it| it.key() == *key),
            _ => true,
        }
    }

    pub fn is_survey(&self) -> bool {
        matches!(self.kind, CommandKind::Survey { .. })
    }

    pub fn is_recheck(&self) -> bool {
        matches!(self.kind, CommandKind::Recheck { .. })
    }

    pub fn checks_drift(&self) -> bool {
        matches!(self.kind, CommandKind::Drift { .. })
    }

    pub fn is_scheduled(&self) -> bool {
        matches!(self.kind, CommandKind::Drift { call: None, .. })
    }

    /// Who the audit log names. The parentheses keep these apart from any login.
    pub fn actor(&self) -> &str {
        match self.kind {
            CommandKind::Drift { call: None, .. } => "(schedule)",
            CommandKind::Api { .. } | CommandKind::Drift { .. } if self.user.is_empty() => {
                "(API token)"
            }
            CommandKind::Recheck { .. } if self.user.is_empty() => "(apply)",
            CommandKind::Merge | CommandKind::Thaw { .. } if self.user.is_empty() => "(merge)",
            _ => &self.user,
        }
    }
}
