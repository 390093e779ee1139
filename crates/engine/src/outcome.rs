//! What the end of a run means for its project.

use anyhow::Result;
use landfall_core::{
    ApplyMode, Locking,
    comment::CommandName,
    outcome::{Finding, PlanSummary},
    version::{Choice, Version},
};
use landfall_report::{Conclusion, Note, Refusal};
use landfall_runner::{End, RunReport};
use landfall_store::{CommandState, Hold, RunState};

use crate::{
    decision::Decision,
    documents::{Act, Command, Identity, Job, Origin, Plan, Record, Run, RunResult, Standing},
};

/// A run's report, once its files are in the store.
pub struct Ran {
    pub report: RunReport,
    pub bundle: Option<String>,
    pub notes: Vec<Note>,
    pub findings: Vec<Finding>,
}

/// How Terraform and Terragrunt say that another project's state or outputs are not there yet.
const MISSING_UPSTREAM: [&str; 5] = [
    "Unable to find remote state",
    "data.terraform_remote_state.",
    "detected no outputs",
    "has not been applied yet",
    "dependency.",
];

impl Ran {
    fn result(&self) -> RunResult {
        let RunReport {
            end,
            output,
            choice,
            phases,
            remote_url,
            providers,
            ..
        } = self.report.clone();
        let conclusion = match end {
            End::Succeeded => Conclusion::Succeeded { output },
            End::Failed { error } => Conclusion::Errored { error, output },
            End::TimedOut => Conclusion::Errored {
                error: "a step took longer than --step-timeout".into(),
                output,
            },
            End::Cancelled => Conclusion::Cancelled { output },
            End::PlanAgain { why } => Refusal::PlanUnusable { why }.into(),
        };
        RunResult {
            conclusion,
            choice,
            notes: self.notes.clone(),
            findings: self.findings.clone(),
            policies: vec![],
            phases,
            has_log: true,
            remote_url,
            providers,
        }
    }

    /// Without the plan's JSON its text tells, if it was printed by a version that lists outputs.
    fn may_change_outputs(&self, choice: &Choice) -> bool {
        let (summary, lists_outputs) = (
            self.summary(),
            choice.release.version >= Version::new(0, 14, 0),
        );
        match &self.report.changes {
            Some(changes) => changes
                .by_address
                .keys()
                .any(|address| address.starts_with("output.")),
            None => {
                summary.has_changes
                    && (summary.changes_outputs || summary.counts.is_none() || !lists_outputs)
            }
        }
    }

    /// A workflow that prints no plan may have planned anything.
    fn summary(&self) -> PlanSummary {
        self.report.summary.clone().unwrap_or(PlanSummary {
            has_changes: true,
            ..PlanSummary::default()
        })
    }
}

impl Decision<'_> {
    pub async fn take_outcome(
        &mut self,
        command: &mut Command,
        run: &Run,
        ran: &Ran,
    ) -> Result<()> {
        let mut result = ran.result();
        if matches!(
            run.job.act,
            Act::Plan { .. } | Act::Preview { .. } | Act::Refresh
        ) {
            let Some(record) = self.awaiting_plan(run).await? else {
                return self
                    .file(
                        command,
                        run,
                        Some(Conclusion::from(Refusal::LockLost).into()),
                    )
                    .await;
            };
            if !matches!(result.conclusion, Conclusion::Cancelled { .. }) {
                let shown = self
                    .take_plan(command, run, ran, record, &mut result)
                    .await?;
                return self.file(command, run, shown.then_some(result)).await;
            }
        }
        self.end_run(command, run, result).await
    }

    /// The record, unless its plan was discarded while this one was being made.
    async fn awaiting_plan(&mut self, run: &Run) -> Result<Option<Record>> {
        let awaits = |record: &Record| match run.job.act {
            Act::Refresh => !matches!(record.standing, Standing::Discarded | Standing::InLine),
            _ => matches!(record.standing, Standing::Planning),
        };
        Ok(self.record(run.job.subject.id()).await?.filter(awaits))
    }

    /// False when there is nothing to show: it was planned again during an apply, and nothing differs.
    async fn take_plan(
        &mut self,
        command: &Command,
        run: &Run,
        ran: &Ran,
        mut record: Record,
        result: &mut RunResult,
    ) -> Result<bool> {
        let Job { subject, act } = &run.job;
        let (succeeded, summary) = (ran.report.end == End::Succeeded, ran.summary());
        let output = match &result.conclusion {
            Conclusion::Errored { error, output } => format!("{error}\n{output}"),
            other => other.output().to_owned(),
        };
        let identity = Identity {
            head: subject.revision.head.clone(),
            had_arguments: !subject.extra_args.is_empty(),
            fingerprint: subject.facts.fingerprint.clone(),
            changes: ran.report.changes.clone(),
        };
        let line = match act {
            Act::Preview { line: None, .. } => None,
            Act::Preview { line, .. } => self.line(subject).await?.or(line.clone()),
            // It may have given way meanwhile.
            _ if subject.project.locking == Locking::OnPlan => self.line(subject).await?,
            _ => None,
        };
        let lacks_upstream = ran.report.used_mock_outputs
            || (!succeeded
                && MISSING_UPSTREAM
                    .iter()
                    .any(|phrase| output.contains(phrase)));
        let mut shown = true;
        if succeeded && !lacks_upstream {
            self.tx.note_shown_plan(run.id, &identity).await?;
        }
        record.standing = match (line, &ran.bundle, &ran.report.choice) {
            _ if matches!(act, Act::Preview { line: None, .. }) => {
                result.conclusion = if succeeded {
                    Conclusion::Planned {
                        summary: summary.clone(),
                        output,
                    }
                } else {
                    result.conclusion.clone()
                };
                Standing::Shadowed(succeeded.then_some(summary))
            }
            (Some(line), ..) => {
                result.conclusion = Conclusion::InLine {
                    line,
                    preview: succeeded.then_some(summary),
                    output,
                };
                Standing::InLine
            }
            _ if lacks_upstream && !record.upstream.is_empty() => {
                result.conclusion = Conclusion::AwaitsUpstream {
                    upstream: record.upstream.clone(),
                    output,
                };
                Standing::AwaitsUpstream
            }
            _ if succeeded && lacks_upstream => {
                result.conclusion = Refusal::MockOutputs.into();
                Standing::PlanFailed
            }
            (None, Some(bundle), Some(choice)) if succeeded => {
                let reviewed = record
                    .standing
                    .plan()
                    .filter(|reviewed| reviewed.identity.is_same_plan(&identity));
                let (shown_by, same) = (
                    reviewed.map_or(command.id, |reviewed| reviewed.shown_by),
                    reviewed.is_some(),
                );
                let stays_applied =
                    matches!(record.standing, Standing::Applied) && !summary.has_changes;
                let (policies, verdicts) = self.engine.check_policies(
                    &ran.report.policies,
                    &mut record.policy_approvals,
                    same,
                );
                shown = !same && !stays_applied;
                let notes = [
                    (*act == Act::Refresh).then_some(Note::PlanChanged),
                    (!subject.facts.has_backend && subject.project.workflow.is_none())
                        .then_some(Note::LocalState),
                    (subject.project.apply_mode == ApplyMode::AfterMerge
                        && command.document.pull.is_open())
                    .then_some(Note::AppliesAfterMerge),
                ];
                result.notes.extend(notes.into_iter().flatten());
                let plan = Plan {
                    shown_by,
                    bundle: bundle.clone(),
                    choice: choice.clone(),
                    has_changes: summary.has_changes,
                    may_change_outputs: ran.may_change_outputs(choice),
                    identity,
                    policies,
                };
                (result.conclusion, result.policies) =
                    (Conclusion::Planned { summary, output }, verdicts);
                if matches!(command.document.origin, Origin::Comment { .. }) {
                    // Somebody has looked at the project since its apply was cut off.
                    self.mark_locks(subject, Hold::Interrupted, Hold::Applied)
                        .await?;
                }
                if stays_applied {
                    Standing::Applied
                } else {
                    Standing::Planned(plan)
                }
            }
            _ => Standing::PlanFailed,
        };
        self.save(&Record {
            subject: subject.clone(),
            outdated: false,
            ..record
        })
        .await?;
        self.project_status(
            CommandName::Plan,
            subject,
            Some(&result.conclusion),
            self.link(run, result),
        )
        .await?;
        Ok(shown)
    }

    /// Ends a run that made no plan.
    pub async fn end_run(
        &mut self,
        command: &mut Command,
        run: &Run,
        mut result: RunResult,
    ) -> Result<()> {
        let Job { subject, act } = &run.job;
        let started = matches!(run.state, RunState::Started | RunState::Done);
        result.has_log |= started;
        let record = self
            .record(subject.id())
            .await?
            .filter(|record| record.subject.is_for(&command.document.pull));
        let before = record.as_ref().map(|record| &record.standing);
        let after = match (act, &result.conclusion, before) {
            (Act::Plan { .. } | Act::Preview { .. }, _, Some(Standing::Planning)) => {
                Some(Standing::PlanFailed)
            }
            (Act::Apply, Conclusion::Interrupted, Some(_)) => Some(Standing::Interrupted),
            // A late outcome does not speak for a plan that was made since.
            (Act::Apply, _, Some(Standing::Planned(_) | Standing::ApplyFailed(_)))
                if run.state == RunState::Done =>
            {
                None
            }
            (
                Act::Apply,
                Conclusion::Succeeded { .. },
                Some(Standing::Planned(_) | Standing::ApplyFailed(_) | Standing::Interrupted),
            ) => Some(Standing::Applied),
            (Act::Apply, _, _)
                if !started
                    && subject.project.apply_mode == ApplyMode::AfterMerge
                    && command.document.pull.is_open() =>
            {
                None
            }
            (Act::Apply, _, Some(Standing::Planned(plan) | Standing::ApplyFailed(plan))) => {
                Some(Standing::ApplyFailed(plan.clone()))
            }
            (Act::Import { .. } | Act::StateRm { .. }, _, Some(_)) if started => {
                Some(Standing::Discarded)
            }
            _ => None,
        };
        if act.changes_state() && started {
            match result.conclusion {
                Conclusion::Interrupted => {
                    self.mark_locks(subject, Hold::Applied, Hold::Interrupted)
                        .await?
                }
                Conclusion::Refused(_) => {}
                _ => {
                    self.mark_locks(subject, Hold::Interrupted, Hold::Applied)
                        .await?
                }
            }
            if *act == Act::Apply && !matches!(result.conclusion, Conclusion::Refused(_)) {
                self.notify_apply(&command.document, subject, !result.conclusion.is_failure())
                    .await?;
            }
        }
        if let Some(name) = act.status_name().filter(|_| after.is_some() || started) {
            self.project_status(
                name,
                subject,
                Some(&result.conclusion),
                self.link(run, &result),
            )
            .await?;
        }
        if let (Some(record), Some(standing)) = (record, after) {
            self.save(&Record { standing, ..record }).await?;
        }
        self.file(command, run, Some(result)).await
    }

    fn link(&self, run: &Run, result: &RunResult) -> Option<String> {
        result
            .remote_url
            .clone()
            .or_else(|| result.has_log.then(|| self.engine.log_url(run.id)))
    }

    async fn file(
        &mut self,
        command: &mut Command,
        run: &Run,
        result: Option<RunResult>,
    ) -> Result<()> {
        let (order, group) = (
            &mut command.document,
            run.job.subject.project.execution_order_group,
        );
        // A project that is held back for review was not applied either, and later groups may count on it.
        let failed = result
            .as_ref()
            .is_some_and(|it| it.conclusion.is_failure() || it.notes.contains(&Note::PlanChanged));
        tracing::info!(project = %run.job.subject.id(), command = %order.name(), failed, "ended");
        if let Some(result) = &result {
            crate::measure::run_ended(order.name(), &run.job.act, result);
        }
        if failed && order.failed_group.is_none_or(|earliest| group < earliest) {
            order.failed_group = Some(group);
            self.tx.save_command(command).await?;
        }
        if let Some(result) = &result {
            self.audit_run(&command.document, run, result).await?;
        }
        Ok(self.tx.finish_run(run.id, &result).await?)
    }

    /// The apply had been reported as interrupted, and its replica has come back with the truth.
    pub async fn take_late_outcome(
        &mut self,
        mut command: Command,
        run: &Run,
        ran: &Ran,
    ) -> Result<()> {
        let mut result = ran.result();
        let is_reported = command.state != CommandState::Active;
        result.notes.extend(is_reported.then_some(Note::Late));
        self.end_run(&mut command, run, result.clone()).await?;
        if is_reported {
            self.report(
                &command,
                command.document.name(),
                vec![self.entry(&command, run, result)],
                None,
            )
            .await?;
            if self.tally(&command.document.pull).await?.total > 0 {
                self.apply_status(&command.document.pull, true).await?;
            }
            if !self.known.pull.is_open() {
                self.queue_close().await?;
            }
        }
        Ok(())
    }
}
