//! Commit statuses.

use landfall_core::{ProjectId, Status, StatusState, comment::CommandName, outcome::PlanSummary};

use crate::{Conclusion, markdown::short_name, refusal::holder_name, title};

/// How the projects of a commit stand.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    pub total: usize,
    /// For a lock, for an upstream project or for a run.
    pub waiting: usize,
    pub plan_failed: usize,
    pub discarded: usize,
    pub unchanged: usize,
    pub applied: usize,
    pub apply_failed: usize,
    /// Planned, to be applied by the merge.
    pub after_merge: usize,
    pub policy_failed: usize,
}

/// Makes the statuses of a server whose `--vcs-status-name` is this.
#[derive(Debug, Clone, Copy)]
pub struct Statuses<'a>(pub &'a str);

fn word(command: CommandName) -> &'static str {
    if command == CommandName::PolicyCheck {
        "Policy_check"
    } else {
        title(command)
    }
}

/// Terraform's own summary line.
pub fn summary_line(summary: &PlanSummary) -> String {
    match summary.counts {
        _ if !summary.has_changes => {
            "No changes. Your infrastructure matches the configuration.".to_owned()
        }
        None => "Plan succeeded.".to_owned(),
        Some(counts) => {
            let import = if counts.import > 0 {
                format!("{} to import, ", counts.import)
            } else {
                String::new()
            };
            let forget = if counts.forget > 0 {
                format!(", {} to forget", counts.forget)
            } else {
                String::new()
            };
            format!(
                "Plan: {import}{} to add, {} to change, {} to destroy{forget}.",
                counts.add, counts.change, counts.destroy
            )
        }
    }
}

impl Statuses<'_> {
    fn make(
        self,
        context: impl std::fmt::Display,
        state: StatusState,
        description: impl Into<String>,
    ) -> Status {
        Status {
            context: format!("{}/{context}", self.0),
            state,
            description: description.into(),
            url: None,
        }
    }

    pub fn in_progress(self, command: CommandName) -> Status {
        self.make(
            command,
            StatusState::Pending,
            format!("{} in progress...", word(command)),
        )
    }

    pub fn failed(self, command: CommandName) -> Status {
        self.make(
            command,
            StatusState::Failure,
            format!("{} failed.", word(command)),
        )
    }

    pub fn superseded(self, command: CommandName) -> Status {
        self.make(
            command,
            StatusState::Failure,
            "Stopped, because the pull request changed.",
        )
    }

    pub fn plan(self, tally: Tally) -> Status {
        let Tally {
            total,
            waiting,
            plan_failed,
            discarded,
            ..
        } = tally;
        let planned = total - waiting - plan_failed - discarded;
        let (state, description) = match (plan_failed, waiting, discarded) {
            (1.., _, _) => (
                StatusState::Failure,
                format!("{plan_failed}/{total} projects failed to plan."),
            ),
            (_, 1.., _) => (
                StatusState::Pending,
                format!("{planned}/{total} projects planned, {waiting} waiting."),
            ),
            _ => (
                StatusState::Success,
                format!("{planned}/{total} projects planned successfully."),
            ),
        };
        self.make(CommandName::Plan, state, description)
    }

    pub fn apply(self, tally: Tally) -> Status {
        let Tally {
            total,
            unchanged,
            applied,
            apply_failed,
            after_merge,
            ..
        } = tally;
        let up_to_date = if unchanged > 0 {
            format!(" ({unchanged} up to date)")
        } else {
            String::new()
        };
        let (state, description) = if apply_failed > 0 {
            (
                StatusState::Failure,
                format!("{apply_failed}/{total} projects failed to apply."),
            )
        } else if applied + unchanged + after_merge < total {
            (
                StatusState::Pending,
                format!("{applied}/{total} projects applied{up_to_date}."),
            )
        } else if after_merge > 0 {
            (
                StatusState::Success,
                format!("{after_merge}/{total} projects will be applied after the merge."),
            )
        } else if unchanged == total && total > 0 {
            (
                StatusState::Success,
                format!("{total}/{total} projects up to date."),
            )
        } else {
            (
                StatusState::Success,
                format!("{applied}/{total} projects applied successfully{up_to_date}."),
            )
        };
        self.make(CommandName::Apply, state, description)
    }

    pub fn policy_check(self, tally: Tally) -> Status {
        let Tally {
            total,
            policy_failed,
            ..
        } = tally;
        let checked = total - tally.waiting - tally.plan_failed - tally.discarded;
        let (state, description) = if policy_failed + tally.plan_failed > 0 {
            let failed = policy_failed + tally.plan_failed;
            (
                StatusState::Failure,
                format!("{failed}/{total} projects failed policy checks."),
            )
        } else {
            let state = if tally.waiting > 0 {
                StatusState::Pending
            } else {
                StatusState::Success
            };
            (
                state,
                format!("{checked}/{total} projects had policies checked successfully."),
            )
        };
        self.make(CommandName::PolicyCheck, state, description)
    }

    /// `None` stands for a run that has not ended.
    pub fn project(
        self,
        command: CommandName,
        project: &ProjectId,
        conclusion: Option<&Conclusion>,
    ) -> Status {
        use StatusState::{Failure, Pending, Success};
        let word = word(command);
        let (state, description) = match conclusion {
            None => (Pending, format!("{word} in progress...")),
            Some(Conclusion::Planned { summary, .. }) => (Success, summary_line(summary)),
            Some(Conclusion::InLine { line, .. }) => (
                Pending,
                format!("Waiting for the lock of {}.", holder_name(line.holder)),
            ),
            Some(Conclusion::AwaitsUpstream { upstream, .. }) => (
                Pending,
                format!(
                    "Waiting for {}.",
                    upstream
                        .iter()
                        .map(short_name)
                        .collect::<Vec<_>>()
                        .join(", ")
                ),
            ),
            Some(Conclusion::Cancelled { .. }) => (Failure, format!("{word} cancelled.")),
            Some(Conclusion::Interrupted) => (
                Failure,
                format!("{word} interrupted: its outcome is unknown."),
            ),
            Some(conclusion) if conclusion.is_failure() => (Failure, format!("{word} failed.")),
            Some(_) => (Success, format!("{word} succeeded.")),
        };
        self.make(format_args!("{command}: {project}"), state, description)
    }

    /// `stage` is `pre` or `post`.
    pub fn hook(
        self,
        stage: &str,
        description: &str,
        state: StatusState,
        text: Option<String>,
    ) -> Status {
        let standard = match state {
            StatusState::Pending => "in progress...",
            StatusState::Success => "succeeded.",
            StatusState::Failure => "failed.",
        };
        self.make(
            format_args!("{stage}_workflow_hook: {description}"),
            state,
            text.unwrap_or(standard.to_owned()),
        )
    }

    pub fn merge_group(self, command: CommandName, verdict: &Queued) -> Status {
        match verdict {
            Queued::AsApplied => self.make(
                command,
                StatusState::Success,
                "The queued commit matches what was applied.",
            ),
            Queued::Changed(file) => self.make(
                command,
                StatusState::Failure,
                format!("Changed since the plan: {file}"),
            ),
            Queued::Unapplied => self.make(
                command,
                StatusState::Failure,
                "Not every project is planned and applied.",
            ),
        }
    }
}

/// The verdict on a commit in a merge queue.
pub enum Queued {
    AsApplied,
    /// This input of a project differs.
    Changed(String),
    Unapplied,
}
