//! Why something was not done, and what to do about it.

use landfall_core::Requirement;
use landfall_model::{
    Failure, Refusal,
    approval::Difference,
    locks::{Holder, Line},
};

use crate::{
    Reporter,
    markdown::{capped, code, names, sentence, short_name},
};

const NOT_SEEN: &str = "was not published when this apply was asked for";

impl Reporter {
    pub fn failure(&self, failure: &Failure) -> String {
        match failure {
            Failure::Refused(refusal) => self.refusal(refusal),
            Failure::Errored(error) => error.clone(),
        }
    }

    pub fn refusal(&self, refusal: &Refusal) -> String {
        match refusal {
            Refusal::NotApproved(command) => format!(
                "This pull request must be approved before {command} can run. Each reviewer's latest review counts \
                 (`--approval-scope=pull` counts any approval)."
            ),
            Refusal::ApprovalLapsed { command, differences } => {
                let why = match differences.as_slice() {
                    [] => "the approval was given before its latest push or plan".to_owned(),
                    all => format!("since the approved plan, these differ: {}", capped(all.iter().map(difference).collect(), 30)),
                };
                format!("This pull request must be approved again before {command} can run: {why}.")
            }
            Refusal::NotMergeable { command, reason } => {
                format!("This pull request must be mergeable before {command} can run, and {}.", sentence(reason))
            }
            Refusal::Diverged { command, file } => {
                format!("This branch must be rebased onto its base before {command} can run: the base has changed {}.", code(file))
            }
            Refusal::NeedsPullRequest(requirement) => {
                let wanted = match requirement {
                    Requirement::Approved => "approved",
                    Requirement::Mergeable => "mergeable",
                    Requirement::Undiverged => "undiverged",
                };
                format!("This project must be {wanted}, which only a pull request can be. Name one in `PR`.")
            }
            Refusal::BaseChanged { file } => format!(
                "The base branch has changed {} since this plan was made, so applying it could undo merged work. \
                 Plan again. (`--checkout-strategy=branch` ignores the base.)",
                code(file)
            ),
            Refusal::InputsChanged => "The base branch has changed this project's inputs since its plan. Plan again.".into(),
            Refusal::BaseMoved { .. } => "The base branch has moved since this plan was made. Not all of this project's \
                inputs are known, so only a plan on the base's tip can be applied, and the base has moved again or that \
                plan could not be made. Apply again. (`landfall inspect` says which inputs are not known.)".into(),
            Refusal::PlanReplaced => "The base branch has moved and not all of this project's inputs are known, so it \
                was planned again. It has a new plan, in a comment of its own. Read that, then apply again.".into(),
            Refusal::HeadMoved => "The plan was made for an earlier commit or another base branch. Plan again.".into(),
            Refusal::PullClosed => "The pull request was closed before this could run.".into(),
            Refusal::NoPlan => "There is no plan to apply. Plan first.".into(),
            Refusal::PlanFailed => "There is no plan to apply, since the last one failed. Plan again.".into(),
            Refusal::PlanDiscarded => "There is no plan to apply, since it was discarded. Plan again.".into(),
            Refusal::PlanUnseen => "The current plan was not published when this was asked for. Read it, then ask again. \
                                    If it is not on this page, plan again."
                .into(),
            Refusal::PlanRunning => format!("A plan is still running, so it {NOT_SEEN}. Read it, then apply again."),
            Refusal::PlanOutdated => "Outputs that this project reads have changed since its plan. Plan again.".into(),
            Refusal::StateChanged => "Another run has changed this project's state since its plan. Plan again.".into(),
            Refusal::PlanSpent => "This plan is spent: an apply of it has changed the state and then failed. Plan again to see \
                                   what is left."
                .into(),
            Refusal::PlanNarrowed(narrowing) => format!(
                "The last plan was made with `{}`, and a merge applies only a full one. Plan again, then apply.",
                narrowing.flag()
            ),
            Refusal::MockOutputs => "This plan was made with a dependency's `mock_outputs`, so it cannot be applied. \
                                     Apply that dependency, then plan again."
                .into(),
            Refusal::PlanUnusable { why } => format!("The stored plan cannot be used: {}. Plan again.", sentence(why)),
            Refusal::NotAnApply { argument } => format!(
                "An apply cannot run with {}, since a saved plan is applied whole and as it is. What should change the plan \
                 goes to `plan`.",
                code(argument)
            ),
            Refusal::AlreadyApplied => "This plan has been applied already. Plan again for a new one.".into(),
            Refusal::AppliesAfterMerge => "This project has `apply_mode: after_merge`: merging applies it.".into(),
            Refusal::Skipped => "This project is skipped. Plan it by its name or directory to take it up again.".into(),
            Refusal::NotInChange => "This pull request does not reach this project, so there is nothing to skip.".into(),
            Refusal::Interrupted => "A change to this project was interrupted, and nobody knows how far it got. Check its \
                                     state, then comment a plan or an unlock."
                .into(),
            Refusal::InterruptionUnseen => "A change to this project was interrupted, which had not been reported when this \
                                            was asked for. Read that report first."
                .into(),
            Refusal::MayHaveMoved { to } => format!(
                "This project was applied from this pull request and is gone now, but {} may have taken over its state. \
                 If it has, skip this project. If not, plan it with `-- -destroy` to undo it.",
                code(short_name(to))
            ),
            Refusal::MayHoldMore => "This project was applied from this pull request and is gone now. Its state may \
                hold more than this pull request has created, so it is not destroyed unasked. Plan it \
                with `-- -destroy` to see what that would remove, or skip it to leave it as it is.".into(),
            Refusal::DestroyIgnored => "The workflow's scripts did not plan to destroy this project, so what was applied \
                is still live. Have them pass on `$COMMENT_ARGS`, or destroy it by hand and skip it.".into(),
            Refusal::StateMoved => "This project was applied from this pull request with another backend address, and \
                what it made is still in that state. Move that state here or clean it up. Then plan \
                this project by its name or directory to go on.".into(),
            Refusal::Unplanned(projects) => format!(
                "There is no plan to apply for {}: it is waiting, has failed or was interrupted, as its last comment \
                 says. Projects that have a plan can be applied with `-d` or `-p`.",
                names(projects)
            ),
            Refusal::Dependencies(projects) => {
                format!("This project cannot be applied until you apply its dependencies: {}.", names(projects))
            }
            Refusal::EarlierGroupFailed => "Skipped, because a project in an earlier execution order group failed.".into(),
            Refusal::PoliciesFailed => "All policies must pass, or be approved by their owners, before apply can run.".into(),
            Refusal::NotPolicyOwner { user, set } => format!("{} is not an owner of policy set {}.", code(user), code(set)),
            Refusal::SelfApproval { set } => format!("Policy set {} cannot be approved by the author.", code(set)),
            Refusal::NoSuchPolicySet { set } => format!("This plan has no result for policy set {}.", code(set)),
            Refusal::Locked(line) => format!("{} Merge, close or unlock that one first.", self.locked_by(line)),
            Refusal::InLine => "This project is in line for its lock, and will be planned when its turn comes.".into(),
            Refusal::LockLost => "This pull request no longer holds the project's lock. Plan again.".into(),
            Refusal::AppliesOff => "Applying is disabled for the whole server, by the global apply lock.".into(),
            Refusal::NotAllowed(command) => format!("`{command}` is disabled on this server, by `--allow-commands`."),
            Refusal::ApplyAllDisabled => "Applying everything at once is disabled. Choose with `-d`, `-w` or `-p`.".into(),
            Refusal::SeveralProjects(projects) => {
                format!("This would run in several projects: {}. Choose one with `-d`, `-w` or `-p`.", names(projects))
            }
            Refusal::TooManyProjects { count, limit } => format!(
                "This change reaches {count} projects, and autoplan stops at {limit} (`--autoplan-max-projects`). \
                 Comment a plan command to plan them."
            ),
            Refusal::Conflict { base, files } => format!(
                "This branch has a merge conflict with {} in {}. Resolve it and push. (`--checkout-strategy=branch` \
                 plans the branch without merging.)",
                code(base),
                capped(files.clone(), 20)
            ),
            Refusal::Recorded(text) => text.clone(),
        }
    }

    pub(crate) fn holder(&self, holder: Holder) -> String {
        match holder {
            Holder::Pull(number) => format!("pull {}{number}", self.pull_sigil.unwrap_or('#')),
            Holder::ApiCall => "an API call".to_owned(),
            Holder::OtherRepository => "another repository with the same state".to_owned(),
        }
    }

    /// Scripts know any lock by Atlantis's phrase, so it stays, hidden, where it would be untrue.
    pub(crate) fn locked_by(&self, line: &Line) -> String {
        let holder = self.holder(line.holder);
        let marker = format!("locked by an unapplied plan from {holder}");
        match line.may_be_applied {
            false => format!("This project is {marker}."),
            true => format!(
                "This project is locked by {holder}, whose unmerged changes may be live.<!-- {marker} -->"
            ),
        }
    }
}

fn difference(difference: &Difference) -> String {
    match difference {
        Difference::Change { address, is, was } => {
            let [is, was] = [is, was].map(|action| action.as_deref().unwrap_or("no change"));
            if is == was {
                format!("{address} ({is}, with other values)")
            } else {
                format!("{address} ({is}, was {was})")
            }
        }
        Difference::Variables => "the variables' values".to_owned(),
        Difference::Configuration => "the project's configuration".to_owned(),
        Difference::Arguments => "the plan's arguments".to_owned(),
        Difference::Workflow => "the workflow".to_owned(),
        Difference::Version => "`terraform_version`".to_owned(),
        Difference::Unknown => {
            "perhaps its changes, which cannot be compared without the plan's JSON".to_owned()
        }
    }
}
