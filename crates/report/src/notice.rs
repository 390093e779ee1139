//! Comments that are not a command's results.

use std::slice;

use landfall_core::{ProjectId, comment::CommandName};
use landfall_model::{Failure, Notice};

use crate::{
    Reporter,
    markdown::{code, fenced, label, names, sentence},
};

impl Reporter {
    /// Follows the notice of a closing. `urls` are where the pull request's state files can be fetched.
    pub fn kept_states(&self, urls: &[String]) -> String {
        let list: String = urls
            .iter()
            .map(|url| format!("- {}\n", code(url)))
            .collect();
        format!("\nState that has no backend is kept. Fetch it with the API token:\n\n{list}")
    }

    /// Follows the notice of a cancelling.
    pub fn cancelled_hook(&self, url: &str) -> String {
        format!(" A workflow hook was running: [its log]({url}).")
    }

    fn unlocked(&self, only: Option<&[ProjectId]>, kept: &[ProjectId]) -> String {
        let freed = match only {
            None if kept.is_empty() => {
                "All projects of this pull request are unlocked and plans discarded.".into()
            }
            None => "Any other projects are unlocked and plans discarded.".into(),
            Some([]) => String::new(),
            Some(only) => format!(
                "These projects are unlocked and plans discarded: {}. Any others stay as they are. Comment {} to see \
                 what is left.",
                names(only),
                self.to_paste("status")
            ),
        };
        if kept.is_empty() {
            return freed;
        }
        format!(
            ":warning: The lock stays for {}: a change there was interrupted, which had not been reported when this was \
             asked for. Read that report, then comment {}. {freed}",
            names(kept),
            self.to_paste_for("unlock", kept)
        )
    }

    pub fn notice(&self, notice: &Notice) -> String {
        let ask = |command: &str| self.to_paste(command);
        let denied = |user: &str, command: &CommandName| {
            format!(
                "**Error:** User {} does not have permissions to run `{command}`",
                code(user)
            )
        };
        match notice {
            Notice::NotAllowlisted => "**Error:** This repository is not allowlisted. Whoever runs this server can add it.".into(),
            Notice::ForkRefused => "**Error:** Commands do not run on fork pull requests. Have the change pushed to a branch \
                                    of this repository, and open a pull request from that."
                .into(),
            Notice::PullIsClosed => "**Error:** Commands do not run on closed pull requests. Open another, or reopen this one if it was not merged.".into(),
            Notice::NoWriteAccess { user, command } => format!(
                "{}: that takes write access to this repository. Ask somebody who has it.",
                denied(user, command)
            ),
            Notice::BotMayOnlyPlan { user, command } => {
                format!("{}: a bot may only plan. A person has to ask for this.", denied(user, command))
            }
            Notice::TeamForbids { user, command } => {
                format!("{}: none of their teams may. Ask somebody whose team may.", denied(user, command))
            }
            // The results that follow would hide these two, if their first lines named the command.
            Notice::NoAutomerge => ":information_source: Automerge is off here, so `--auto-merge-method` has no effect. \
                                    The rest goes on, and merging is up to you."
                .into(),
            Notice::LeftOut { user, command, projects } => format!(
                ":warning: **Not for every project**\n\nThis `{command}` leaves out {}, for which {} may not run it. Ask somebody whose team may.",
                names(projects),
                code(user)
            ),
            Notice::UnlockForbidden { label } => {
                format!("Not allowed to unlock while this pull request has the label {}. Remove it, then ask again.", code(label))
            }
            Notice::Unlocked { only, kept } => self.unlocked(only.as_deref(), kept),
            Notice::Undestroyed(projects) => self.undestroyed(projects),
            Notice::MergedUnsurveyed => ":warning: **Merged without a plan,** and it could not be worked out which projects \
                 that reaches. Whatever it changes is not applied."
                .to_owned(),
            Notice::RevertFirst => format!(
                "**Error:** Commands do not run on closed pull requests, but for {}, which takes back what this one has applied. \
                 Reopen it for anything else.",
                ask("revert")
            ),
            Notice::SignedOff { by, projects } => {
                format!(":white_check_mark: {} has approved the plan for {}. Comment {} to go on.", code(by), names(projects), ask("apply"))
            }
            Notice::NotSignedOff(refusal) => format!("**Not approved**: {}", self.refusal_in_comment(refusal, &[])),
            Notice::Closed { freed, kept, left, is_merged } => {
                let list = |projects: &[ProjectId]| -> String {
                    projects.iter().map(|project| format!("- {}\n", label(project))).collect()
                };
                let mut parts = Vec::new();
                if !freed.is_empty() {
                    parts.push(format!("Locks and plans deleted for these projects:\n\n{}", list(freed)));
                }
                if !kept.is_empty() {
                    parts.push(format!(
                        ":warning: These projects stay locked, because they have not been applied to the end. Finish them, or \
                         check them and comment {}:\n\n{}",
                        ask("unlock"),
                        list(kept)
                    ));
                }
                if !left.is_empty() {
                    parts.push(self.left_behind(left, *is_merged));
                }
                parts.join("\n")
            }
            Notice::Discarded(project) => format!(
                ":warning: The plan for {} was **discarded** via the Atlantis UI. Plan again before you apply: comment {}.",
                label(project),
                self.plan_to_paste(slice::from_ref(project))
            ),
            Notice::Expired(projects) => format!(
                ":hourglass: This pull request was idle for too long, so it is unlocked and plans discarded for {}. \
                 Comment {} to go on.",
                names(projects),
                ask("plan")
            ),
            Notice::Yielded { projects, others } => format!(
                ":arrows_counterclockwise: This pull request and {} were waiting for each other's locks. It is this one's \
                 turn to give way, so it is back in line for {}, and will be planned again when the lock comes.",
                others.iter().map(|other| self.holder(*other)).collect::<Vec<_>>().join(", "),
                names(projects)
            ),
            Notice::BaseMoved(projects) if projects.is_empty() => format!(
                ":warning: The base branch has moved, and it is not known what this change reaches now. Comment {}.",
                ask("plan")
            ),
            Notice::BaseMoved(projects) => format!(
                ":warning: The base branch has moved, so this pull request no longer counts as fully applied. Plan {} again: comment {}.",
                names(projects),
                self.plan_to_paste(projects)
            ),
            Notice::MergeSkips(projects) => format!("The merge does not apply what was skipped: {}.", names(projects)),
            Notice::Overtaken(projects) => format!(
                ":warning: Another pull request or an API call has changed the state of {}, so what was planned or applied \
                 here may no longer be live. Comment {} to see.",
                names(projects),
                ask("plan")
            ),
            Notice::StillCancelling => "That is being cancelled already. Terraform and hooks get time to stop by themselves.".into(),
            Notice::Cancelled { commands: 0, .. } => "Nothing is queued or running, so nothing was cancelled.".into(),
            Notice::Cancelled { by, .. } => format!(
                "Cancelled all queued and running commands of this pull request, for {}. Terraform is being asked to stop, and \
                 keeps the state of what it has finished. Comment {} to see what is left.",
                code(by),
                ask("status")
            ),
            Notice::Superseded => {
                format!("The branch changed before the plan was done. Comment {} to plan it as it is now.", ask("plan"))
            }
            Notice::Standing(summary) => self.standing(summary),
            Notice::NoStanding(error) => format!(
                "**Status Error**\n{}\nThe server has stopped trying. Comment {} to ask again.",
                fenced("", error),
                ask("status")
            ),
            Notice::PlansDeletedForAutomerge => format!(
                "A plan failed, and automerge needs all of them, so the other plans are deleted and their locks freed. \
                 Push a fix, or comment {}.",
                ask("plan")
            ),
            Notice::Automerging => "Automatically merging, since every project has been applied.".into(),
            Notice::GaveUp { command, error } => format!(
                "{}\n\nThe server has stopped trying, and nothing was done. Comment {} to ask again.",
                self.errored(*command, error).trim_end(),
                ask(&command.to_string())
            ),
            Notice::Unposted { url } => format!(":warning: A comment could not be posted here. [Read it on the server.]({url})"),
            Notice::AutomergeFailed(why) => format!("Automerging failed: {}\n\nSee to that, then merge by hand.", sentence(why)),
            Notice::Failed(command, Failure::Refused(refusal)) => {
                let why = self.refusal_in_comment(refusal, &[]);
                let call = |body: &str| Some(self.problem_call("failureWithLog", *command, &why, body));
                self.overridden(self.failed(*command, &why), &[], call)
            }
            Notice::Failed(command, Failure::Errored(error)) => {
                let call = |body: &str| Some(self.problem_call("unwrappedErrWithLog", *command, error, body));
                self.overridden(self.errored(*command, error), &[], call)
            }
        }
    }
}
