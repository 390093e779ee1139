//! Comments that are not a command's results.

use landfall_core::{ProjectId, comment::CommandName};

use crate::{
    Mention, Refusal, Reporter,
    markdown::{code, label, names, sentence},
};

#[derive(Debug, Clone)]
pub enum Notice {
    NotAllowlisted,
    ForkRefused,
    PullIsClosed,
    /// `flag` is the team allowlist of this host.
    NoWriteAccess {
        flag: &'static str,
        user: String,
        command: CommandName,
    },
    BotMayOnlyPlan {
        user: String,
        command: CommandName,
    },
    TeamForbids {
        user: String,
        command: CommandName,
    },
    UnlockForbidden {
        label: String,
    },
    Unlocked,
    /// `kept` are locks that stay; `states` are where the pull request's state files can be fetched.
    Closed {
        freed: Vec<ProjectId>,
        kept: Vec<ProjectId>,
        states: Vec<String>,
    },
    Discarded(ProjectId),
    Expired(Vec<ProjectId>),
    Yielded {
        projects: Vec<ProjectId>,
        cycle: Vec<Mention>,
    },
    Cancelled {
        commands: usize,
    },
    Superseded,
    PlansDeletedForAutomerge,
    Automerging,
    AutomergeFailed(String),
    /// The command as a whole was refused.
    Refused(CommandName, Refusal),
    /// The command as a whole went wrong.
    Errored(CommandName, String),
}

impl Reporter {
    pub fn notice(&self, notice: &Notice) -> String {
        let ask = |command: &str| code(format!("{} {command}", self.executable_name));
        let denied = |user: &str, command: &CommandName| {
            format!(
                "**Error:** User {} does not have permissions to run `{command}`",
                code(user)
            )
        };
        match notice {
            Notice::NotAllowlisted => "**Error:** This repository is not allowlisted (`--repo-allowlist`).".into(),
            Notice::ForkRefused => "**Error:** Commands do not run on fork pull requests (`--allow-fork-prs`).".into(),
            Notice::PullIsClosed => "**Error:** Commands do not run on closed pull requests.".into(),
            Notice::NoWriteAccess { flag, user, command } => format!(
                "{}: that takes write access to this repository. (`{flag}='*:*'` lets everyone.)",
                denied(user, command)
            ),
            Notice::BotMayOnlyPlan { user, command } => {
                format!("{}: a bot may only plan, unless `--allow-bots` names it.", denied(user, command))
            }
            Notice::TeamForbids { user, command } => format!("{}: none of their teams may.", denied(user, command)),
            Notice::UnlockForbidden { label } => {
                format!("Not allowed to unlock while this pull request has the label {}.", code(label))
            }
            Notice::Unlocked => "All projects of this pull request are unlocked and plans discarded.".into(),
            Notice::Closed { freed, kept, states } => {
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
                if !states.is_empty() {
                    let urls: String = states.iter().map(|url| format!("- {}\n", code(url))).collect();
                    parts.push(format!("State that has no backend is kept. Fetch it with the API token:\n\n{urls}"));
                }
                parts.join("\n")
            }
            Notice::Discarded(project) => format!(
                ":warning: The plan for {} was **discarded** via the Atlantis UI. Plan again before you apply.",
                label(project)
            ),
            Notice::Expired(projects) => format!(
                ":hourglass: This pull request was idle for longer than `--lock-expiry`, so it is unlocked and plans \
                 discarded for {}. Comment {} to go on.",
                names(projects),
                ask("plan")
            ),
            Notice::Yielded { projects, cycle } => format!(
                ":arrows_counterclockwise: Pull requests {} were waiting for each other's locks. This one is the \
                 youngest that could give way, so it is back in line for {}, and will be planned again in its turn.",
                cycle.iter().map(Mention::to_string).collect::<Vec<_>>().join(", "),
                names(projects)
            ),
            Notice::Cancelled { commands: 0 } => "Nothing is queued or running, so nothing was cancelled.".into(),
            Notice::Cancelled { .. } => "Cancelled all queued and running commands of this pull request. Terraform is \
                                         being asked to stop, and keeps the state of what it has finished."
                .into(),
            Notice::Superseded => {
                format!("The branch changed before the plan was done. Comment {} to plan it as it is now.", ask("plan"))
            }
            Notice::PlansDeletedForAutomerge => "A plan failed, and automerge needs all of them, so the other plans \
                                                 are deleted and their locks freed."
                .into(),
            Notice::Automerging => "Automatically merging, since every project has been applied.".into(),
            Notice::AutomergeFailed(why) => format!("Automerging failed: {}", sentence(why)),
            Notice::Refused(command, refusal) => {
                let why = refusal.to_string();
                let call = |body: &str| Some(self.problem_call("failureWithLog", *command, &why, body));
                self.overridden(self.failed(*command, &why), &[], call)
            }
            Notice::Errored(command, error) => {
                let call = |body: &str| Some(self.problem_call("unwrappedErrWithLog", *command, error, body));
                self.overridden(self.errored(*command, error), &[], call)
            }
        }
    }
}
