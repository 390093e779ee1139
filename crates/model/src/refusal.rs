//! Why something was not done. A refusal changes nothing, so it is no failure of the project.

use landfall_core::{
    Approvers, ProjectId, Requirement, Sha,
    comment::{CommandName, Exclusion, Target},
};
use serde::{Deserialize, Serialize};

use crate::{
    Narrowing, ProjectState, PullProject,
    approval::Difference,
    freeze::Frozen,
    locks::{Holder, Line},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    NotApproved(CommandName),
    /// Only `given` of those whom a rule names have approved.
    NeedsApprovers {
        command: CommandName,
        approvers: Approvers,
        given: usize,
    },
    /// No review can be given, so a second person must approve the plan. With a rule, it is one of these.
    NeedsSignOff(Option<Approvers>),
    /// Whoever has asked for a plan, or written its pull request, cannot approve it.
    OwnPlan,
    NothingToApprove,
    NothingToRevert,
    /// A run of this server is at work on the state, and may be what holds its lock.
    StateInUse,
    Frozen {
        command: CommandName,
        freeze: Box<Frozen>,
        attempt: Attempt,
    },
    /// These reviewers' latest word is against it.
    ChangesRequested {
        command: CommandName,
        by: Vec<String>,
    },
    /// There are approvals, but none for this plan. Holds what differs, as far as is known.
    ApprovalLapsed {
        command: CommandName,
        differences: Vec<Difference>,
    },
    /// `reason` is the forge's.
    NotMergeable {
        command: CommandName,
        reason: String,
    },
    Diverged {
        command: CommandName,
        file: String,
    },
    NeedsPullRequest(Requirement),
    BaseChanged {
        file: String,
    },
    /// The plan was made on an earlier base, and its inputs are not complete.
    BaseMoved {
        tip: Sha,
    },
    /// It was planned again on the base's tip, and that plan is not the same.
    PlanReplaced,
    HeadMoved,
    PullClosed,
    NoPlan,
    PlanFailed,
    PlanDiscarded,
    PlanUnseen,
    PlanRunning,
    /// Outputs that it read have changed.
    PlanOutdated,
    /// The base branch has changed its inputs.
    InputsChanged,
    /// Another run has changed its state.
    StateChanged,
    /// An apply of it has changed the state, and then failed.
    PlanSpent,
    /// A merge applies only a full plan.
    PlanNarrowed(Narrowing),
    /// Only in stored results. Such a plan is an error, whose output names the mocks.
    MockOutputs,
    PlanUnusable {
        why: String,
    },
    /// The stored plan is older than `--retention`, or missing from its bucket.
    PlanGone,
    NotAnApply {
        argument: String,
    },
    AlreadyApplied,
    AppliesAfterMerge,
    Skipped,
    /// There is nothing to skip.
    NotInChange,
    Interrupted,
    /// The comment was written before the interruption was reported.
    InterruptionUnseen,
    /// The project is gone, and this one may have taken over its state.
    MayHaveMoved {
        to: ProjectId,
    },
    /// The project is gone, and its state may hold more than this pull request has created.
    MayHoldMore,
    /// It needs approval, and has no plan that a second person could approve in place of a review.
    NeedsOpenPull,
    /// A merge has deleted the project, and the plan is not of its destruction.
    OnlyDestroy,
    /// The project is gone, and its state belongs to one on the base branch, or in another repository.
    StillManaged,
    /// The workflow's scripts were given `-destroy`, and have planned something else.
    DestroyIgnored,
    /// No file lists this workspace, and it was last applied with variables from a comment on the pull request `giver`.
    NeedsVariables {
        giver: Holder,
        reverts: bool,
    },
    /// The project was applied to another state than the one that it names now.
    StateMoved,
    /// An apply of every plan, but for the `excluded`, has met projects that should have one.
    Unplanned {
        projects: Vec<(ProjectId, Lack)>,
        excluded: Vec<Exclusion>,
        has_other_plans: bool,
    },
    Dependencies(Vec<ProjectId>),
    EarlierGroupFailed,
    PoliciesFailed,
    NotPolicyOwner {
        user: String,
        set: String,
    },
    SelfApproval {
        set: String,
    },
    NoSuchPolicySet {
        set: String,
    },
    Locked(Line),
    InLine,
    LockLost,
    AppliesOff,
    NotAllowed(CommandName),
    /// `team_authz` refuses the command for each of its projects.
    Forbidden {
        user: String,
        command: CommandName,
        projects: Vec<ProjectId>,
    },
    ApplyAllDisabled,
    SeveralProjects(Vec<ProjectId>),
    /// These of a comment's targets and exclusions match none of the projects `among`.
    Unmatched {
        targets: Vec<Target>,
        excluded: Vec<Exclusion>,
        among: Vec<ProjectId>,
    },
    AllExcluded,
    /// These were not named, and rest on a lock that was to be freed.
    SharesLock(Vec<ProjectId>),
    TooManyProjects {
        count: usize,
        limit: usize,
    },
    Conflict {
        base: String,
        files: Vec<String>,
    },
    /// One from storage format 1, which kept only the words.
    Recorded(String),
}

impl Refusal {
    /// Nothing is wrong with the project: it only needs a review, or its time.
    pub fn is_wait(&self) -> bool {
        matches!(
            self,
            Self::InLine
                | Self::NotApproved(_)
                | Self::NeedsApprovers { .. }
                | Self::NeedsSignOff(_)
                | Self::ChangesRequested { .. }
                | Self::ApprovalLapsed { .. }
                | Self::Frozen { .. }
        )
    }
}

/// How a command has run into a freeze.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attempt {
    Plain,
    /// By somebody whom the freeze does not name.
    BreakGlass,
    /// It goes on by itself at the freeze's end.
    Merge,
}

/// Why a project that was to be planned has no plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lack {
    Interrupted,
    PlanFailed,
    PlanCancelled,
    InLine(Holder),
}

impl Lack {
    /// `None` for a project that does not stand in the way of applying every plan.
    pub(crate) fn of(project: &PullProject) -> Option<Self> {
        match project.state() {
            ProjectState::InLine(line) => Some(Self::InLine(line.holder)),
            _ if project.is_interrupted() && project.plan().is_none() => Some(Self::Interrupted),
            ProjectState::PlanFailed { was_cancelled } => Some(match was_cancelled {
                true => Self::PlanCancelled,
                false => Self::PlanFailed,
            }),
            _ => None,
        }
    }
}
