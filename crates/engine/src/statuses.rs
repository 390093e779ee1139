//! Which commit statuses are set, and that none is left pending.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use landfall_core::{ApplyMode, PullRequest, Sha, Status, StatusState, comment::CommandName};
use landfall_report::{Conclusion, status::Tally};
use landfall_store::Work;

use crate::{
    decision::Decision,
    documents::{Command, Standing, Subject},
    tasks::Message,
};

/// A run that ends sooner needs no pending status.
pub const PENDING_AFTER: Duration = Duration::from_secs(5);

const COMBINED: [CommandName; 3] = [
    CommandName::Plan,
    CommandName::Apply,
    CommandName::PolicyCheck,
];

impl Decision<'_> {
    /// Replaces what has not been sent yet for the same context. Combined statuses and comments go before `minor` ones.
    pub async fn set_status(
        &mut self,
        commit: &Sha,
        status: Status,
        minor: bool,
        delay: Duration,
    ) -> Result<()> {
        if self.known.without_statuses {
            return Ok(());
        }
        let key = (commit.clone(), status.context.clone());
        if status.state == StatusState::Pending {
            self.known.pending.insert(key);
        } else {
            self.known.pending.remove(&key);
        }
        let work = Message::Status {
            commit: commit.clone(),
            status,
        }
        .on(&self.id());
        Ok(self
            .tx
            .supersede(Work {
                priority: minor.into(),
                delay,
                ..work
            })
            .await?)
    }

    pub async fn set_combined(
        &mut self,
        name: CommandName,
        pull: &PullRequest,
        status: Status,
    ) -> Result<()> {
        if !pull.id.exists_on_forge() {
            return Ok(());
        }
        if pull.head == self.known.pull.head {
            self.known
                .combined
                .insert(name, (pull.head.clone(), status.state));
        }
        self.set_status(&pull.head, status, false, Duration::ZERO)
            .await
    }

    pub fn combined(&self, name: CommandName, head: &Sha) -> Option<StatusState> {
        self.known
            .combined
            .get(&name)
            .filter(|(commit, _)| commit == head)
            .map(|&(_, state)| state)
    }

    /// `conclusion` is `None` when the run starts.
    pub async fn project_status(
        &mut self,
        name: CommandName,
        subject: &Subject,
        conclusion: Option<&Conclusion>,
        url: Option<String>,
    ) -> Result<()> {
        let status = Status {
            url,
            ..self
                .engine
                .statuses()
                .project(name, subject.id(), conclusion)
        };
        self.set_status(
            &subject.revision.head,
            status,
            true,
            if conclusion.is_none() {
                PENDING_AFTER
            } else {
                Duration::ZERO
            },
        )
        .await
    }

    /// Says that a command has begun.
    pub async fn announce(&mut self, command: &Command) -> Result<()> {
        let (name, pull) = (command.document.name(), &command.document.pull);
        let is_green = self.combined(name, &pull.head) == Some(StatusState::Success);
        let is_silenced = self.engine.settings.pulls.silence_vcs_status_no_projects && !is_green;
        if matches!(name, CommandName::Plan | CommandName::Apply) && !is_silenced {
            self.set_combined(name, pull, self.engine.statuses().in_progress(name))
                .await?;
        }
        if name == CommandName::Plan {
            self.apply_status(pull, false).await
        } else {
            Ok(())
        }
    }

    pub async fn tally(&mut self, pull: &PullRequest) -> Result<Tally> {
        let mut tally = Tally::default();
        for record in self.records_for(pull).await? {
            let project = &record.subject.project;
            let is_cleared = |plan| {
                self.engine
                    .policies_allow(project, plan, &record.policy_approvals)
            };
            tally.total += 1;
            tally.policy_failed +=
                usize::from(record.standing.plan().is_some_and(|plan| !is_cleared(plan)));
            match &record.standing {
                Standing::Planning | Standing::InLine | Standing::AwaitsUpstream => {
                    tally.waiting += 1
                }
                Standing::PlanFailed => tally.plan_failed += 1,
                Standing::Discarded | Standing::Shadowed(_) => tally.discarded += 1,
                Standing::ApplyFailed(_) | Standing::Interrupted => tally.apply_failed += 1,
                _ if record.outdated => {}
                Standing::Applied => tally.applied += 1,
                Standing::Planned(plan) if !plan.has_changes => tally.unchanged += 1,
                Standing::Planned(_) => {
                    tally.after_merge +=
                        usize::from(project.apply_mode == ApplyMode::AfterMerge && pull.is_open())
                }
            }
        }
        Ok(tally)
    }

    /// All that a change of plans touches.
    pub async fn plan_statuses(&mut self, pull: &PullRequest) -> Result<()> {
        let status = self.engine.statuses().plan(self.tally(pull).await?);
        self.set_combined(CommandName::Plan, pull, status).await?;
        self.apply_status(pull, false).await?;
        if self.engine.settings.pulls.enable_policy_checks {
            self.policy_status(pull).await
        } else {
            Ok(())
        }
    }

    /// Until somebody applies, the status is absent and not pending, unless it had been set on this commit before.
    pub async fn apply_status(&mut self, pull: &PullRequest, even_if_pending: bool) -> Result<()> {
        let status = self.engine.statuses().apply(self.tally(pull).await?);
        let is_wanted = even_if_pending || self.engine.traits(&pull.id.repo)?.holds_apply_pending;
        if status.state != StatusState::Pending
            || is_wanted
            || self.combined(CommandName::Apply, &pull.head).is_some()
        {
            self.set_combined(CommandName::Apply, pull, status).await?;
        }
        Ok(())
    }

    pub async fn policy_status(&mut self, pull: &PullRequest) -> Result<()> {
        let status = self.engine.statuses().policy_check(self.tally(pull).await?);
        self.set_combined(CommandName::PolicyCheck, pull, status)
            .await
    }

    /// What was green on this commit is no longer known to be true.
    pub async fn withdraw_combined(&mut self, names: &[CommandName]) -> Result<()> {
        let pull = self.known.pull.clone();
        for &name in names {
            if self.combined(name, &pull.head) == Some(StatusState::Success) {
                self.set_combined(name, &pull, self.engine.statuses().superseded(name))
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn withdraw_combined_statuses(&mut self) -> Result<()> {
        self.withdraw_combined(&COMBINED).await
    }

    /// With no command left, ends every pending status that nothing is going to end.
    pub async fn settle_statuses(&mut self) -> Result<()> {
        if self.known.pending.is_empty() {
            return Ok(());
        }
        let (pull, statuses) = (self.known.pull.clone(), self.engine.statuses());
        let mut awaited = HashSet::new();
        for record in self.records_for(&pull).await? {
            awaited.insert(statuses.in_progress(CommandName::Apply).context);
            if matches!(record.standing, Standing::InLine | Standing::AwaitsUpstream) {
                awaited.insert(
                    statuses
                        .project(CommandName::Plan, record.subject.id(), None)
                        .context,
                );
                awaited.extend(COMBINED.map(|name| statuses.in_progress(name).context));
            }
        }
        for (commit, context) in self.known.pending.clone() {
            if commit != pull.head || !awaited.contains(&context) {
                let status = Status {
                    context,
                    ..statuses.superseded(CommandName::Plan)
                };
                match COMBINED.into_iter().find(|&name| {
                    statuses.in_progress(name).context == status.context && commit == pull.head
                }) {
                    Some(name) => self.set_combined(name, &pull, status).await?,
                    None => {
                        self.set_status(&commit, status, true, Duration::ZERO)
                            .await?
                    }
                }
            }
        }
        Ok(())
    }
}
