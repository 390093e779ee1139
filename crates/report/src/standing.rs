//! The answer to `status`, and why a command had nothing to do.

#[cfg(test)]
mod tests;

use landfall_core::comment::CommandName;
use landfall_model::{
    Outdated,
    standing::{Group, NothingRan, Reach, Standing, Summary, Wait, Work},
};

use crate::{
    Reporter,
    markdown::{capped, code, codes, names, row, sentence},
    next_step::{MOST_SELECTED, flags_of},
};

impl Reporter {
    /// Says why a comment's command ran for no project, and what to do in its place.
    pub fn nothing_ran(&self, command: CommandName, why: &NothingRan) -> String {
        match why {
            NothingRan::NoProjects => format!(
                "This pull request changes no project. To plan one all the same, comment {}.",
                self.to_paste("plan -d DIRECTORY")
            ),
            NothingRan::Unmatched(targets) => format!(
                "No project that {} can run for matches {}. Comment {} to see those of this pull request.",
                code(command),
                capped(targets.iter().map(flags_of).collect(), 20),
                self.to_paste("status")
            ),
            NothingRan::NoneDue(groups) => {
                let line = |group: &Group| {
                    let next = self.next_for(group, None);
                    let next = next.map(|next| format!(" {next}.")).unwrap_or_default();
                    format!(
                        "\n- {}: {}.{next}",
                        names(&group.projects),
                        self.stands(group)
                    )
                };
                let lead = match command {
                    CommandName::Plan => "No project is left to plan",
                    CommandName::Apply => "No plan is left to apply",
                    _ => "No project has a plan",
                };
                format!("{lead}:\n{}", groups.iter().map(line).collect::<String>())
            }
        }
    }

    pub(crate) fn standing(&self, summary: &Summary) -> String {
        let mut parts = vec![format!("**Status**: {}", self.progress(summary))];
        if !summary.work.is_empty() {
            parts.push(work(&summary.work));
        }
        if !summary.groups.is_empty() {
            let line = |group: &Group| {
                let next = self.next_for(group, Some(summary)).unwrap_or_default();
                row(&[names(&group.projects), self.stands(group), next])
            };
            let rows: String = summary.groups.iter().map(line).collect();
            parts.push(format!(
                "| Projects | Standing | Next |\n|---|---|---|\n{}",
                rows.trim_end()
            ));
        }
        parts.join("\n\n")
    }

    pub fn progress(&self, summary: &Summary) -> String {
        let count = |test: fn(&Standing) -> bool| -> usize {
            let groups = summary.groups.iter().filter(|it| test(&it.standing));
            groups.map(|it| it.projects.len()).sum()
        };
        let total = count(|_| true);
        let done = count(|it| {
            matches!(
                it,
                Standing::Applied | Standing::Unchanged | Standing::Skipped
            )
        });
        let plan = self.to_paste("plan");
        match summary.reach {
            Reach::Coming => "the projects that this change reaches are being worked out.".into(),
            Reach::Unknown => {
                format!("this pull request has not been planned as it is now. Comment {plan}.")
            }
            Reach::Failed => format!(
                "the last plan failed before it came to any project. Mend what its comment names, then push or comment {plan}."
            ),
            Reach::Ended if done == total => {
                "this pull request is closed, and nothing is left to do.".into()
            }
            Reach::Ended => "this pull request is closed, but not all is finished.".into(),
            Reach::Known if total == 0 => "this pull request changes no project.".into(),
            Reach::Known
                if done == total
                    && summary.automerges
                    && self.apply_allowed
                    && !self.disable_apply_all =>
            {
                format!(
                    "nothing is left to change. Comment {} to have it merged.",
                    self.to_paste("apply")
                )
            }
            Reach::Known if done == total => "nothing is left to plan or apply.".into(),
            Reach::Known if total == 1 => "the one project is not done yet.".into(),
            Reach::Known => format!("{done} of {total} projects done."),
        }
    }

    /// In Markdown, as the next one is.
    pub fn stands(&self, group: &Group) -> String {
        let planned = match group.narrowing {
            Some(narrowing) => format!("Planned with `{}`", narrowing.flag()),
            None => "Planned".to_owned(),
        };
        let text = match &group.standing {
            Standing::Interrupted => "A change was interrupted, and nobody knows how far it got",
            Standing::Spent => "The apply failed part of the way",
            Standing::Retryable => "The apply failed before it changed anything",
            Standing::PlanFailed => "The plan failed",
            Standing::PlanCancelled => "The plan was cancelled",
            Standing::PlanRefused => "The plan was refused",
            Standing::Unplanned => "Not planned",
            Standing::Superseded => "Not planned since the last push or change of base",
            Standing::Discarded => "The plan was discarded",
            Standing::Outdated(Outdated::Upstream) => "Outputs that it reads have changed",
            Standing::Outdated(Outdated::Base | Outdated::Merged) => {
                "The base branch has changed its inputs"
            }
            Standing::Outdated(Outdated::State) => "Another run has changed its state",
            Standing::Outdated(Outdated::Gone) => "Its stored plan is gone",
            Standing::Unchecked => "The base branch has moved, and may have changed what it reads",
            Standing::Narrowed(narrowing) => {
                return format!("Done only as far as `{}` goes", narrowing.flag());
            }
            Standing::Ready => return format!("{planned}, ready to apply"),
            Standing::Waits(wait) => {
                return format!("{planned}, waiting for {}", self.awaited(wait, group));
            }
            Standing::InLine(holder) => {
                return format!("In line for the lock of {}", self.holder(*holder));
            }
            Standing::AwaitsUpstream => {
                return format!("Waiting for the outputs of {}", names(&group.upstream));
            }
            Standing::Planning => "Being planned",
            Standing::Applying => "Being applied",
            Standing::Skipped => "Skipped",
            Standing::Applied => "Applied already",
            Standing::Unchanged => "No changes",
        };
        text.to_owned()
    }

    fn awaited(&self, wait: &Wait, group: &Group) -> String {
        match wait {
            Wait::Policies => "its failed policies to be approved".into(),
            Wait::Approval => "an approval".into(),
            Wait::Approvers(approvers, 0) => self.approvals_by(approvers),
            Wait::Approvers(approvers, given) => {
                format!("{}, of which it has {given}", self.approvals_by(approvers))
            }
            Wait::Freeze(freeze) => format!(
                "the end of a freeze, {}: {}",
                self.span(freeze),
                sentence(freeze.reason.as_str())
            ),
            Wait::NewApproval => "a new approval, since none covers this plan".into(),
            Wait::ChangesRequested(by) => format!("{}, who requested changes", codes(by)),
            Wait::Mergeable(reason) => {
                format!("the pull request to be mergeable: {}", sentence(reason))
            }
            Wait::Forge => "the code host to say whether its requirements are met".into(),
            Wait::Upstream => format!("the apply of {}", names(&group.upstream)),
            Wait::Lock(holder) => format!("the lock of {}", self.holder(*holder)),
            Wait::AppliesOff => "the global apply lock to be lifted".into(),
            Wait::Publication => "the plan's comment to be posted".into(),
        }
    }

    /// `None` where nothing is asked of anybody.
    pub fn next_for(&self, group: &Group, summary: Option<&Summary>) -> Option<String> {
        let projects = &group.projects;
        let plan = match group.is_deleted {
            true => self.destroy_to_paste(projects),
            false => self.plan_to_paste(projects),
        };
        let apply = || {
            // These must not be offered what applies other plans too.
            let is_all = |it: &&Summary| {
                let is_ready =
                    |it: &Group| matches!(it.standing, Standing::Ready | Standing::Retryable);
                it.groups.contains(group) && !it.groups.iter().any(|it| it != group && is_ready(it))
            };
            let summary = summary
                .filter(|_| projects.len() > MOST_SELECTED)
                .filter(is_all);
            let all = summary.and_then(|it| self.apply_all_but(&it.in_the_way, &[""; 0]));
            all.unwrap_or_else(|| self.to_paste_for("apply", projects))
        };
        let before_apply = |first: &str| match self.apply_allowed {
            _ if group.is_applied_by_merge => format!("{first}, then merge"),
            true => format!("{first}, then comment {}", apply()),
            false => first.to_owned(),
        };
        let is_over = summary.is_some_and(|it| it.reach == Reach::Ended);
        Some(match &group.standing {
            Standing::Interrupted if is_over => {
                format!(
                    "Check its state, then comment {}",
                    self.to_paste_for("unlock", projects)
                )
            }
            Standing::Interrupted => format!("Check its state, then comment {plan}"),
            Standing::PlanRefused => "The comment that refused it says what to do".into(),
            Standing::PlanFailed if is_over => {
                format!("Mend what its comment names, then comment {plan}")
            }
            Standing::PlanFailed => format!("Push a fix, or comment {plan}"),
            Standing::Spent
            | Standing::PlanCancelled
            | Standing::Unplanned
            | Standing::Superseded
            | Standing::Discarded
            | Standing::Outdated(_)
            | Standing::Unchecked
            | Standing::Narrowed(_) => format!("Comment {plan}"),
            Standing::Ready if group.is_applied_by_merge => "Merge, which applies it".into(),
            Standing::Ready | Standing::Retryable if self.apply_allowed => {
                format!("Comment {}", apply())
            }
            Standing::Waits(Wait::Policies) => {
                format!(
                    "Push a fix, or have an owner comment {}",
                    self.to_paste_for("approve_policies", projects)
                )
            }
            Standing::Waits(Wait::Approval | Wait::Approvers(..) | Wait::NewApproval) => {
                before_apply("Get a review")
            }
            Standing::Waits(Wait::ChangesRequested(_)) => before_apply("Get their approval"),
            Standing::Waits(Wait::Mergeable(_)) => before_apply("See to that"),
            Standing::Waits(Wait::Forge) => format!("Comment {} again", self.to_paste("status")),
            Standing::Waits(_) => before_apply("Wait for that"),
            Standing::InLine(_) => "It is planned when its turn comes".into(),
            Standing::AwaitsUpstream => "It is planned once that is applied".into(),
            Standing::Skipped => format!(
                "To take it up again, comment {}",
                self.to_paste_for("plan", projects)
            ),
            Standing::Ready
            | Standing::Retryable
            | Standing::Planning
            | Standing::Applying
            | Standing::Applied
            | Standing::Unchanged => return None,
        })
    }
}

fn work(all: &[Work]) -> String {
    const MOST_LISTED: usize = 5;
    let one = |work: &Work| {
        let by = match work.user.as_str() {
            "" => String::new(),
            user => format!(" for {}", code(user)),
        };
        let phase = if work.has_begun { "running" } else { "queued" };
        format!("{}{by} is {phase}", code(work.command))
    };
    let mut listed: Vec<_> = all.iter().take(MOST_LISTED).map(one).collect();
    if all.len() > MOST_LISTED {
        listed.push(format!("{} more are queued", all.len() - MOST_LISTED));
    }
    format!(":hourglass: {}.", listed.join("; "))
}
