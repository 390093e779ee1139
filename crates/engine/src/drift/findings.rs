//! What a drift check has found, and what has changed since the one before.

use std::collections::BTreeMap;

use anyhow::Result;
use landfall_core::{ProjectId, PullId, RepoId, Sha, outcome::Counts};
use landfall_report::Conclusion;
use landfall_store::{Concern, Hold, RunId, now};
use serde::{Deserialize, Serialize};

use crate::{
    decision::Decision,
    documents::{Command, Run, Subject},
    history::{Deed, Outcome},
};

/// The latest result for a project on a ref. A storage format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Check {
    pub repo: RepoId,
    pub git_ref: String,
    pub base_branch: String,
    pub commit: Sha,
    pub project: ProjectId,
    pub detection: String,
    pub run: Option<RunId>,
    pub at: i64,
    pub state: State,
    pub counts: Counts,
    pub changed_outside: bool,
    /// Whether it had drifted at the last check that could tell.
    pub last_verdict: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    InSync,
    Drifted,
    /// It differs from the branch because it was applied from this pull request, which is not merged yet.
    Ahead {
        pull: PullId,
    },
    Failed {
        error: String,
    },
}

impl Check {
    pub fn has_drift(&self) -> bool {
        self.state == State::Drifted
    }

    pub fn error(&self) -> Option<&str> {
        if let State::Failed { error } = &self.state {
            Some(error)
        } else {
            None
        }
    }

    pub fn summary(&self) -> String {
        let Counts {
            add,
            change,
            destroy,
            ..
        } = self.counts;
        match &self.state {
            State::InSync => "No changes.".to_owned(),
            State::Drifted => {
                format!("Plan: {add} to add, {change} to change, {destroy} to destroy.")
            }
            State::Ahead { pull } => {
                format!("Applied from #{}, which is not merged yet.", pull.number)
            }
            State::Failed { .. } => String::new(),
        }
    }

    fn new(command: &Command, run: &Run) -> Option<Self> {
        let (pull, result) = (&command.document.pull, run.result.as_ref()?);
        let summary = result.conclusion.summary().cloned().unwrap_or_default();
        let state = match &result.conclusion {
            Conclusion::Planned { output, .. } => {
                let resources_change = match summary.counts {
                    Some(counts) => counts != Counts::default(),
                    // A plan that cannot be read is never taken for "no drift".
                    None => summary.has_changes && !output.contains("Changes to Outputs:"),
                };
                if resources_change || summary.changed_outside {
                    State::Drifted
                } else {
                    State::InSync
                }
            }
            Conclusion::Errored { error, .. } | Conclusion::Refused(error) => State::Failed {
                error: error.clone(),
            },
            _ => State::Failed {
                error: "the plan did not finish".to_owned(),
            },
        };
        Some(Self {
            repo: pull.id.repo.clone(),
            git_ref: pull.head_branch.clone(),
            base_branch: pull.base_branch.clone(),
            commit: pull.head.clone(),
            project: run.job.subject.id().clone(),
            detection: command.id.to_string(),
            run: result.has_log.then_some(run.id),
            at: now(),
            state,
            counts: summary.counts.unwrap_or_default(),
            changed_outside: summary.changed_outside,
            last_verdict: None,
        })
    }
}

/// One check's results, each with its plan's text.
pub struct Detection {
    pub id: String,
    pub projects: Vec<(Check, String)>,
}

impl Detection {
    pub(super) fn new(command: &Command, runs: Vec<Run>, stored: Vec<Check>) -> Self {
        let id = command.id.to_string();
        let own = stored.into_iter().filter(|check| check.detection == id);
        let mut own: BTreeMap<_, _> = own.map(|check| (check.project.clone(), check)).collect();
        let describe = |run: Run| {
            // A later check may have replaced the stored result already.
            let check = own
                .remove(run.job.subject.id())
                .or_else(|| Check::new(command, &run))?;
            Some((check, run.result?.conclusion.output().to_owned()))
        };
        Self {
            projects: runs.into_iter().filter_map(describe).collect(),
            id,
        }
    }
}

impl Decision<'_> {
    /// Stores the results of a check that has ended, and announces what is new in them.
    pub async fn record_drift(&mut self, command: &Command) -> Result<()> {
        let (order, git_ref) = (&command.document, &command.document.pull.head_branch);
        if order.stop.is_some() {
            return Ok(());
        }
        let earlier: Vec<Check> = self.tx.drift_on(git_ref).await?;
        let mut earlier: BTreeMap<_, _> = earlier
            .into_iter()
            .map(|check| (check.project.clone(), check))
            .collect();
        let is_whole = order.targets().is_empty();
        if let Some(error) = &order.failure {
            tracing::warn!("the drift check of {git_ref} failed: {error}");
            for check in earlier.into_values().filter(|_| is_whole) {
                let check = Check {
                    state: State::Failed {
                        error: error.clone(),
                    },
                    at: now(),
                    run: None,
                    ..check
                };
                self.tx
                    .save_drift(git_ref, &check.project, Concern::Unknown, &check)
                    .await?;
            }
            return Ok(());
        }
        let (mut checks, mut is_news) = (Vec::new(), false);
        let runs: Vec<Run> = self.tx.runs(command.id).await?;
        for run in &runs {
            let (Some(mut check), Some(result)) = (Check::new(command, run), &run.result) else {
                continue;
            };
            if check.has_drift()
                && let Some(pull) = self
                    .applied_ahead(&run.job.subject, command.created_at)
                    .await?
            {
                check.state = State::Ahead { pull };
            }
            let before = earlier
                .remove(&check.project)
                .and_then(|check| check.last_verdict);
            let (concern, verdict) = match check.state {
                State::Drifted => (Concern::Drifted, Some(true)),
                State::InSync => (Concern::None, Some(false)),
                State::Ahead { .. } => (Concern::None, before),
                State::Failed { .. } => (Concern::Unknown, before),
            };
            check.last_verdict = verdict;
            if (verdict == Some(true)) != (before == Some(true)) {
                is_news = true;
                self.audit(Deed::of_run(order, run, result)).await?;
            }
            self.tx
                .save_drift(git_ref, &check.project, concern, &check)
                .await?;
            checks.push(check);
        }
        for gone in earlier.keys().filter(|_| is_whole) {
            self.tx.forget_drift(git_ref, gone).await?;
            if order.is_scheduled() {
                self.tx.forget_versions(gone).await?;
            }
        }
        if is_news {
            self.announce_drift(command, &checks).await
        } else {
            Ok(())
        }
    }

    /// The pull request that has applied, or is applying, this project ahead of a branch that was read at `since`.
    async fn applied_ahead(&mut self, subject: &Subject, since: i64) -> Result<Option<PullId>> {
        for resource in &subject.resources {
            let claims = self.tx.claims_on(resource).await?;
            let holder = claims
                .into_iter()
                .find(|it| it.hold == Some(Hold::Applied) && it.by.pull.exists_on_forge());
            if let Some(holder) = holder {
                return Ok(Some(holder.by.pull));
            }
        }
        // The lock may have been freed, or never taken.
        let applies: Vec<Deed> = self.tx.unmerged_applies(subject.id(), since).await?;
        let ran = applies
            .into_iter()
            .filter(|deed| deed.outcome != Some(Outcome::Refused));
        Ok(ran
            .filter_map(|deed| deed.pull)
            .find(PullId::exists_on_forge))
    }
}
