//! Why something was not done, and what to do about it.

use std::fmt;

use landfall_core::{ProjectId, comment::CommandName};

use crate::{
    Line, Mention,
    markdown::{capped, code, names, sentence},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    NotApproved(CommandName),
    /// There are approvals, but none for this plan. Holds what differs, as far as is known.
    ApprovalLapsed {
        command: CommandName,
        differences: Vec<String>,
    },
    NotMergeable {
        command: CommandName,
        reason: String,
    },
    Diverged {
        command: CommandName,
        file: String,
    },
    NeedsPullRequest {
        requirement: &'static str,
    },
    BaseChanged {
        file: String,
    },
    HeadMoved,
    PullClosed,
    NoPlan,
    PlanUnseen,
    PlanRunning,
    PlanOutdated,
    MockOutputs,
    PlanUnusable {
        why: String,
    },
    AlreadyApplied,
    AppliesAfterMerge,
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
}

const NOT_SEEN: &str = "was not published when this apply was asked for";

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::NotApproved(command) => format!(
                "This pull request must be approved before {command} can run. Each reviewer's latest review counts \
                 (`--approval-scope=pull` counts any approval)."
            ),
            Self::ApprovalLapsed {
                command,
                differences,
            } => format!(
                "This pull request must be approved again before {command} can run: the approval was given for \
                 something else{}. (`--approval-scope=pull` counts any approval.)",
                if differences.is_empty() {
                    String::new()
                } else {
                    format!(
                        ". Since then, these differ: {}",
                        capped(differences.clone(), 30)
                    )
                }
            ),
            Self::NotMergeable { command, reason } => {
                format!(
                    "This pull request must be mergeable before {command} can run, and {}.",
                    sentence(reason)
                )
            }
            Self::Diverged { command, file } => format!(
                "This branch must be rebased onto its base before {command} can run: the base has changed {}.",
                code(file)
            ),
            Self::NeedsPullRequest { requirement } => {
                format!(
                    "This project must be {requirement}, which only a pull request can be. Name one in `PR`."
                )
            }
            Self::BaseChanged { file } => format!(
                "The base branch has changed {} since this plan was made, so applying it could undo merged work. \
                 Plan again. (`--checkout-strategy=branch` ignores the base.)",
                code(file)
            ),
            Self::HeadMoved => {
                "The plan was made for an earlier commit or another base branch. Plan again.".into()
            }
            Self::PullClosed => "The pull request was closed before this could run.".into(),
            Self::NoPlan => "There is no plan to apply. Plan first.".into(),
            Self::PlanUnseen => format!("The current plan {NOT_SEEN}. Read it, then apply again."),
            Self::PlanRunning => {
                format!("A plan is still running, so it {NOT_SEEN}. Read it, then apply again.")
            }
            Self::PlanOutdated => {
                "Outputs that this project reads have changed since its plan. Plan again.".into()
            }
            Self::MockOutputs => {
                "This plan was made with a dependency's `mock_outputs`, so it cannot be applied. \
                                  Apply that dependency, then plan again."
                    .into()
            }
            Self::PlanUnusable { why } => format!(
                "The stored plan cannot be used: {}. Plan again.",
                sentence(why)
            ),
            Self::AlreadyApplied => {
                "This plan has been applied already. Plan again for a new one.".into()
            }
            Self::AppliesAfterMerge => {
                "This project has `apply_mode: after_merge`: merging applies it.".into()
            }
            Self::Unplanned(projects) => format!(
                "There is no plan to apply for {}: it is waiting, has failed or was interrupted, as its last comment \
                 says. Projects that have a plan can be applied with `-d` or `-p`.",
                names(projects)
            ),
            Self::Dependencies(projects) => {
                format!(
                    "This project cannot be applied until you apply its dependencies: {}.",
                    names(projects)
                )
            }
            Self::EarlierGroupFailed => {
                "Skipped, because a project in an earlier execution order group failed.".into()
            }
            Self::PoliciesFailed => {
                "All policies must pass, or be approved by their owners, before apply can run."
                    .into()
            }
            Self::NotPolicyOwner { user, set } => {
                format!(
                    "{} is not an owner of policy set {}.",
                    code(user),
                    code(set)
                )
            }
            Self::SelfApproval { set } => {
                format!("Policy set {} cannot be approved by the author.", code(set))
            }
            Self::NoSuchPolicySet { set } => {
                format!("This plan has no result for policy set {}.", code(set))
            }
            Self::Locked(line) => {
                format!("{} Merge, close or unlock that one first.", locked_by(line))
            }
            Self::InLine => {
                "This project is in line for its lock, and will be planned when its turn comes."
                    .into()
            }
            Self::LockLost => {
                "This pull request no longer holds the project's lock. Plan again.".into()
            }
            Self::AppliesOff => {
                "Applying is disabled for the whole server, by the global apply lock.".into()
            }
            Self::NotAllowed(command) => {
                format!("`{command}` is disabled on this server, by `--allow-commands`.")
            }
            Self::ApplyAllDisabled => {
                "Applying everything at once is disabled. Choose with `-d`, `-w` or `-p`.".into()
            }
            Self::SeveralProjects(projects) => {
                format!(
                    "This would run in several projects: {}. Choose one with `-d`, `-w` or `-p`.",
                    names(projects)
                )
            }
            Self::TooManyProjects { count, limit } => format!(
                "This change reaches {count} projects, and autoplan stops at {limit} (`--autoplan-max-projects`). \
                 Comment a plan command to plan them."
            ),
            Self::Conflict { base, files } => format!(
                "This branch has a merge conflict with {} in {}. Resolve it and push. (`--checkout-strategy=branch` \
                 plans the branch without merging.)",
                code(base),
                capped(files.clone(), 20)
            ),
        };
        f.write_str(&text)
    }
}

pub(crate) fn holder_name(holder: Mention) -> String {
    if holder.number > 0 {
        format!("pull {holder}")
    } else {
        "an API call".to_owned()
    }
}

/// Scripts know any lock by Atlantis's phrase, so it stays, hidden, where it would be untrue.
pub(crate) fn locked_by(line: &Line) -> String {
    let holder = holder_name(line.holder);
    let marker = format!("locked by an unapplied plan from {holder}");
    match line.may_be_applied {
        false => format!("This project is {marker}."),
        true => format!(
            "This project is locked by {holder}, whose unmerged changes may be live.<!-- {marker} -->"
        ),
    }
}
