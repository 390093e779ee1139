//! Why something was not done, and what to do about it.

use std::collections::BTreeMap;

use landfall_core::{
    ProjectId, Requirement,
    comment::{CommandName, Exclusion},
};
use landfall_model::{
    Attempt, Failure, Lack, Refusal,
    approval::Difference,
    locks::{Holder, Line},
};

use crate::{
    Reporter,
    markdown::{capped, code, codes, names, selector, sentence, short_name},
    next_step::flags_of,
};

/// How many differences one sentence names.
const MOST_DIFFERENCES: usize = 30;

/// Where a refusal is read, which decides what it can offer.
#[derive(Clone, Copy)]
enum Place<'a> {
    /// About these projects or, with none, about the command as a whole.
    Comment(&'a [ProjectId]),
    /// A page or the API's answer, whose reader may have no pull request to comment on.
    Elsewhere,
}

impl Reporter {
    pub fn failure(&self, failure: &Failure) -> String {
        match failure {
            Failure::Refused(refusal) => self.refusal(refusal),
            Failure::Errored(error) => error.clone(),
        }
    }

    /// For a page or the API.
    pub fn refusal(&self, refusal: &Refusal) -> String {
        self.refusal_at(Place::Elsewhere, refusal)
    }

    /// With the command to comment next, for `projects` if the refusal is about some.
    pub fn refusal_in_comment(&self, refusal: &Refusal, projects: &[ProjectId]) -> String {
        self.refusal_at(Place::Comment(projects), refusal)
    }

    fn refusal_at(&self, place: Place, refusal: &Refusal) -> String {
        // Ends a sentence that says what to do with the command for it.
        let with = |verb: &str, arguments: &str| match place {
            Place::Comment([project]) => {
                let words = format!("{verb} {}{arguments}", selector(project));
                format!(": comment {}.", self.to_paste(&words))
            }
            Place::Comment(projects) if verb == "plan" && arguments.is_empty() => {
                format!(": comment {}.", self.plan_to_paste(projects))
            }
            Place::Comment(projects @ [_, ..]) if arguments.is_empty() => {
                format!(": comment {}.", self.to_paste_for(verb, projects))
            }
            // Without its targets, a command would do more than was asked for.
            Place::Comment(_) | Place::Elsewhere => ".".to_owned(),
        };
        let by = |verb: &str| with(verb, "");
        let plan = by("plan");
        let apply = by("apply");
        let again = |command: &CommandName| match command {
            // Their operands are not known here.
            CommandName::Import | CommandName::State => "ask again.".to_owned(),
            _ => format!("ask again{}", by(command.as_str())),
        };
        match refusal {
            Refusal::NotApproved(command) => format!(
                "This pull request must be approved before {command} can run. Get a review, then {}",
                again(command)
            ),
            Refusal::NeedsSignOff(approvers) => format!(
                "This plan of the base branch must be approved, and no review can be given. It needs {}, other than whoever \
                 asked for the plan{}",
                approvers.as_ref().map_or("an approval by somebody with write access".to_owned(), |it| self.approvals_by(it)),
                match place {
                    Place::Comment(_) => format!(": they comment {}.", self.to_paste("approve")),
                    Place::Elsewhere => ".".to_owned(),
                }
            ),
            Refusal::NeedsOpenPull => "This needs a pull request that is approved or mergeable, and this one has ended. Give the command on an open one.".into(),
            Refusal::StillManaged => "This project is gone from here, but its state now belongs to a project on the base branch or in another repository. Change it from there.".into(),
            Refusal::OnlyDestroy => format!(
                "This project was deleted, so all that can be planned is to destroy what it has left{}",
                with("plan", " -- -destroy")
            ),
            Refusal::OwnPlan => "It takes a second person: neither whoever asked for the plan nor the pull request's author can approve it.".into(),
            Refusal::NothingToApprove => "No plan of the base branch waits for approval here. An open pull request is approved by a review.".into(),
            Refusal::NothingToRevert => "Only a pull request that was closed without being merged can be reverted here. For any other, push the change that undoes it.".into(),
            Refusal::StateInUse => "One of this server's own runs is at work on this state, and the lock may be its. Wait for it to end, or cancel it, and ask again.".into(),
            Refusal::NeedsApprovers { command, approvers, given } => format!(
                "This pull request must be approved before {command} can run: this project needs {}, and has {given}. The \
                 author's does not count. Get a review, then {}",
                self.approvals_by(approvers),
                again(command)
            ),
            Refusal::Frozen { command, freeze, attempt } => {
                let breakers = self.people(&freeze.break_glass);
                let next = match attempt {
                    Attempt::Merge => "It is applied when the freeze ends.",
                    Attempt::Plain => "Ask again when the freeze has ended.",
                    Attempt::BreakGlass => "It does not name you for `--break-glass`.",
                };
                let way_round = match command {
                    _ if breakers.is_empty() => String::new(),
                    CommandName::Apply => format!(
                        " In an emergency, {breakers} can go on with `--break-glass`{}",
                        with("apply", " --break-glass REASON")
                    ),
                    _ => format!(" In an emergency, {breakers} can add `--break-glass REASON`."),
                };
                format!(
                    "This project is frozen {}: {}. {next}{way_round}",
                    self.span(freeze),
                    sentence(freeze.reason.as_str().trim_end_matches('.'))
                )
            }
            Refusal::ChangesRequested { command, by } => format!(
                "This pull request must be approved before {command} can run, and {} requested changes. Get their \
                 approval, then {}",
                codes(by),
                again(command)
            ),
            Refusal::ApprovalLapsed { command, differences } => {
                let why = match differences.as_slice() {
                    [] => "the approval came before the latest push or plan".to_owned(),
                    all => format!("since the approved plan, these differ: {}", list_differences(all)),
                };
                format!(
                    "This pull request must be approved again before {command} can run: {why}. Get a new review, then {}",
                    again(command)
                )
            }
            Refusal::NotMergeable { command, reason } => format!(
                "This pull request must be mergeable before {command} can run, and {}. See to that, then {}",
                sentence(reason),
                again(command)
            ),
            Refusal::Diverged { command, file } => format!(
                "This branch must be rebased onto its base before {command} can run: the base has changed {}. Rebase \
                 or merge the base in, and push.",
                code(file)
            ),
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
                 Plan again{plan}",
                code(file)
            ),
            Refusal::InputsChanged => {
                format!("The base branch has changed this project's inputs since its plan. Plan again{plan}")
            }
            Refusal::BaseMoved { .. } => format!(
                "The base branch has moved since this plan was made. Not all of this project's inputs are known \
                 (`landfall inspect` says which), so only a plan on the base's tip can be applied, and this apply did \
                 not get one. Apply again{apply}"
            ),
            Refusal::PlanReplaced => format!(
                "The base branch has moved and not all of this project's inputs are known, so it was planned again. It \
                 has a new plan, in a comment of its own. Read that, then apply again{apply}"
            ),
            Refusal::HeadMoved => {
                format!("The plan was made for an earlier commit or another base branch. Plan again{plan}")
            }
            Refusal::PullClosed => "The pull request was closed before this could run. Reopen it to go on.".into(),
            Refusal::NoPlan => format!("There is no plan to apply. Plan first{plan}"),
            Refusal::PlanFailed => format!("There is no plan to apply, since the last one failed. Plan again{plan}"),
            Refusal::PlanDiscarded => format!("There is no plan to apply, since it was discarded. Plan again{plan}"),
            Refusal::PlanUnseen => format!(
                "The current plan was not published when this was asked for. Read it, then ask again. If it is not on \
                 this page, plan again{plan}"
            ),
            Refusal::PlanRunning => "A plan is still running, so it was not published when this apply was asked for. \
                                     Read it when it comes, then apply again."
                .into(),
            Refusal::PlanOutdated => {
                format!("Outputs that this project reads have changed since its plan. Plan again{plan}")
            }
            Refusal::StateChanged => {
                format!("Another run has changed this project's state since its plan. Plan again{plan}")
            }
            Refusal::PlanSpent => format!(
                "This plan is spent: an apply of it has changed the state and then failed. Plan again to see what is \
                 left{plan}"
            ),
            Refusal::PlanNarrowed(narrowing) => format!(
                "The last plan was made with `{}`, and a merge applies only a full one. Plan again before you apply{plan}",
                narrowing.flag()
            ),
            Refusal::MockOutputs => format!(
                "This plan was made with a dependency's `mock_outputs`, so it cannot be applied. Apply that dependency, \
                 then plan again{plan}"
            ),
            Refusal::PlanGone => format!(
                "The stored plan cannot be used: it is older than this server keeps plans, or gone from the plan store. Plan again{plan}"
            ),
            Refusal::PlanUnusable { why } => format!("The stored plan cannot be used: {}. Plan again{plan}", sentence(why)),
            Refusal::NotAnApply { argument } => format!(
                "An apply cannot run with {}, since a saved plan is applied whole and as it is. What should change the plan \
                 goes to `plan`.",
                code(argument)
            ),
            Refusal::AlreadyApplied => format!("This plan has been applied already. Plan again for a new one{plan}"),
            Refusal::AppliesAfterMerge => "This project has `apply_mode: after_merge`: merging applies it.".into(),
            Refusal::Skipped => format!("This project is skipped. Plan it by its name or directory to take it up again{plan}"),
            Refusal::NotInChange => "This pull request does not reach this project, so there is nothing to skip.".into(),
            Refusal::Interrupted => format!(
                "A change to this project was interrupted, and nobody knows how far it got. Check its state, then plan \
                 it on the pull request{plan} Or give it up with an unlock{}",
                by("unlock")
            ),
            Refusal::InterruptionUnseen => "A change to this project was interrupted, which had not been reported when this \
                                            was asked for. Read that report, then ask again."
                .into(),
            Refusal::MayHaveMoved { to } => format!(
                "This project was applied from this pull request and is gone now, but {} may have taken over its state. \
                 If it has, skip this project{} If not, plan it with `-- -destroy` to undo it{}",
                code(short_name(to)),
                by("skip"),
                with("plan", " -- -destroy")
            ),
            Refusal::MayHoldMore => format!(
                "This project was applied from this pull request and is gone now. Its state may hold more than this pull \
                 request has created, so it is not destroyed unasked. Plan it with `-- -destroy` to see what that would \
                 remove{} Or skip it to leave it as it is{}",
                with("plan", " -- -destroy"),
                by("skip")
            ),
            Refusal::DestroyIgnored => format!(
                "The workflow's scripts did not plan to destroy this project, so what was applied is still live. Have \
                 them pass on `$COMMENT_ARGS`, or destroy it by hand and skip it{}",
                by("skip")
            ),
            Refusal::NeedsVariables { giver, reverts } => format!(
                "This workspace was given `-var` or `-var-file` in a comment on {}, and would get other values without \
                 them. Name it on a pull request, with those after `--`{} To drop them on purpose, give it any other \
                 argument, such as `-- -input=false`.",
                self.holder(*giver),
                by(if *reverts { "revert" } else { "plan" })
            ),
            Refusal::StateMoved => format!(
                "This project was applied from this pull request with another backend address, and what it made is still \
                 in that state. Move that state here or clean it up. Then plan this project by its name or directory to \
                 go on{plan}"
            ),
            Refusal::Unplanned { projects, excluded, has_other_plans } => {
                self.lacking_plans(projects, excluded, *has_other_plans)
            }
            Refusal::Dependencies(projects) => format!(
                "This project cannot be applied until you apply its dependencies: {}.{}",
                names(projects),
                match place {
                    Place::Comment(_) => format!(" Comment {} to see what they wait for.", self.to_paste("status")),
                    Place::Elsewhere => String::new(),
                }
            ),
            Refusal::EarlierGroupFailed => {
                "Skipped, because a project in an earlier execution order group failed. Mend that one, then ask again.".into()
            }
            Refusal::PoliciesFailed => format!(
                "All policies must pass, or be approved by their owners, before apply can run. Push a fix, or have an \
                 owner approve them{}",
                by("approve_policies")
            ),
            Refusal::NotPolicyOwner { user, set } => {
                format!("{} is not an owner of policy set {}. One of its owners has to do this.", code(user), code(set))
            }
            Refusal::SelfApproval { set } => {
                format!("Policy set {} cannot be approved by the author. Ask another of its owners.", code(set))
            }
            Refusal::NoSuchPolicySet { set } => format!(
                "This plan has no result for policy set {}. The policy check's comment names those that it has.",
                code(set)
            ),
            Refusal::Locked(line) => format!("{} Merge, close or unlock that one first.", self.locked_by(line)),
            Refusal::InLine => "This project is in line for its lock, and will be planned when its turn comes.".into(),
            Refusal::LockLost => format!("This pull request no longer holds the project's lock. Plan again{plan}"),
            Refusal::AppliesOff => "Applying is disabled for the whole server, as is every other change to a state, by the global apply lock. Ask again once \
                                    whoever runs the server has lifted it."
                .into(),
            Refusal::NotAllowed(command) => format!("`{command}` is disabled on this server. Whoever runs it can allow that."),
            Refusal::Forbidden { user, command, projects } => format!(
                "User {} does not have permissions to run `{command}` for {}. Ask somebody whose team may.",
                code(user),
                names(projects)
            ),
            Refusal::ApplyAllDisabled => format!(
                "Applying everything at once is disabled, with or without `--exclude`. Name the projects with `-d` or \
                 `-p`, each as often as you need. {} lists the commands.",
                self.to_paste("status")
            ),
            Refusal::SeveralProjects(projects) => {
                format!("This would run in several projects: {}. Choose one with `-d`, `-w` or `-p`.", names(projects))
            }
            Refusal::Unmatched { targets, excluded, among } => {
                let excluded = excluded.iter().map(|it| format!("--exclude {it}"));
                let words = capped(targets.iter().map(flags_of).chain(excluded).collect(), 20);
                let known = match among.as_slice() {
                    [] => "This pull request has no plans or locks.".to_owned(),
                    _ => format!("Correct that and ask again. The projects here are {}.", names(among)),
                };
                format!("Nothing was done, since no project matches {words}. {known}")
            }
            Refusal::AllExcluded => format!(
                "Nothing was done, since `--exclude` leaves no project for this command. Comment {} to see where each stands.",
                self.to_paste("status")
            ),
            Refusal::SharesLock(projects) => format!(
                "Nothing was unlocked, since the same lock is held for {}, which you did not name. Name them all to free it.",
                names(projects)
            ),
            Refusal::TooManyProjects { count, limit } => {
                format!("This change reaches {count} projects, and autoplan stops at {limit}. Ask for their plans{plan}")
            }
            Refusal::Conflict { base, files } => format!(
                "This branch has a merge conflict with {} in {}. Resolve it and push.",
                code(base),
                capped(files.clone(), 20)
            ),
            Refusal::Recorded(text) => text.clone(),
        }
    }

    fn lacking_plans(
        &self,
        projects: &[(ProjectId, Lack)],
        excluded: &[Exclusion],
        has_other_plans: bool,
    ) -> String {
        let mut by_lack = BTreeMap::<_, Vec<_>>::new();
        for (project, lack) in projects {
            by_lack.entry(*lack).or_default().push(project.clone());
        }
        let mut text =
            "Nothing was applied, since there is no plan to apply for some projects.\n".to_owned();
        for (lack, projects) in by_lack {
            let plan = self.plan_to_paste(&projects);
            let why = match lack {
                Lack::Interrupted => {
                    format!("a change was interrupted. Check its state, then comment {plan}")
                }
                Lack::PlanFailed => format!("the plan failed. Push a fix, or comment {plan}"),
                Lack::PlanCancelled => format!("the plan was cancelled. Comment {plan}"),
                Lack::InLine(holder) => {
                    format!(
                        "in line for the lock of {}, and planned when its turn comes",
                        self.holder(holder)
                    )
                }
            };
            text += &format!("\n- {}: {why}.", names(&projects));
        }
        if has_other_plans {
            let lacking: Vec<_> = projects
                .iter()
                .map(|(project, _)| project.clone())
                .collect();
            text += &match self.apply_all_but(&lacking, excluded) {
                Some(apply) => format!("\n\nTo apply the others now, comment {apply}."),
                None => format!(
                    "\n\nComment {} to see how to apply the others.",
                    self.to_paste("status")
                ),
            };
        }
        text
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

pub(crate) fn list_differences(all: &[Difference]) -> String {
    let mut listed: Vec<_> = all.iter().take(MOST_DIFFERENCES).map(difference).collect();
    if all.len() > MOST_DIFFERENCES {
        listed.push(format!("and {} more", all.len() - MOST_DIFFERENCES));
    }
    listed.join(", ")
}

fn difference(difference: &Difference) -> String {
    match difference {
        Difference::Change { address, is, was } => {
            let address = code(address);
            let [is, was] = [is, was].map(|it| sentence(it.as_deref().unwrap_or("no change")));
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
        Difference::State => "the backend's address".to_owned(),
        Difference::Unknown => {
            "perhaps its changes, which cannot be compared without the plan's JSON".to_owned()
        }
    }
}
