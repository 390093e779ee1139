//! Why something was not done. A refusal changes nothing, so it is no failure of the project.

use landfall_core::{ProjectId, Requirement, Sha, comment::CommandName};
use serde::{Deserialize, Serialize};

use crate::{Narrowing, approval::Difference, locks::Line};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    NotApproved(CommandName),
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
    /// The workflow's scripts were given `-destroy`, and have planned something else.
    DestroyIgnored,
    /// The project was applied to another state than the one that it names now.
    StateMoved,
    Unplanned(Vec<ProjectId>),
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
    ApplyAllDisabled,
    SeveralProjects(Vec<ProjectId>),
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
