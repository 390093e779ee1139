//! The end of a command: its comment, its statuses, and what follows from it.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use landfall_core::{
    Locking, ProjectId, StatusState,
    comment::{Action, CommandName},
};
use landfall_report::{Conclusion, Entry, Notice, Refusal, Report};
use landfall_store::CommandState;

use crate::{
    decision::Decision,
    documents::{Act, Command, Origin, Record, Run, RunResult, Standing, Stop},
    tasks::{Message, Task},
};

impl Decision<'_> {
    pub async fn conclude(&mut self, mut command: Command) -> Result<()> {
        if command.document.stop == Some(Stop::Superseded) {
            return self.end(command).await;
        }
        self.fail_needless_waits(&mut command).await?;
        let runs: Vec<Run> = self.tx.runs(command.id).await?;
        let (order, settings) = (&command.document, &self.engine.settings.pulls);
        let name = order.name();
        let (mut entries, mut policies) = (Vec::new(), Vec::new());
        for (run, result) in runs
            .iter()
            .filter_map(|run| Some((run, run.result.clone()?)))
        {
            let project = &run.job.subject.project;
            let checked = Conclusion::Policies(result.policies.clone());
            if !result.policies.is_empty()
                && (checked.is_failure() || !settings.quiet_policy_checks)
            {
                policies.push(self.entry(&command, run, checked.into()));
            }
            let is_silenced = (name == CommandName::Plan && project.silence_plan_comments)
                || (name == CommandName::Apply && project.silence_apply_comments);
            if !is_silenced {
                entries.push(self.entry(&command, run, result));
            }
        }
        let has_deleted = order
            .setup
            .as_ref()
            .is_some_and(|setup| !setup.deleted.is_empty());
        let was_asked =
            matches!(order.origin, Origin::Comment { .. }) && name != CommandName::Version;
        if !entries.is_empty()
            || has_deleted
            || (runs.is_empty() && was_asked && !settings.silence_no_projects)
        {
            let log = order.request.verbose.then(|| verbose_log(&command, &runs));
            self.report(&command, name, entries, log).await?;
        } else if order.comments() {
            self.tx.publish_command(command.id, None).await?;
        }
        if !policies.is_empty() {
            self.report(&command, CommandName::PolicyCheck, policies, None)
                .await?;
        }
        self.final_statuses(&command, &runs).await?;
        self.automerge(&command).await?;
        self.wind_up(command).await
    }

    /// A project was taken to wait for another, but nothing in this pull request is going to bring what it lacks.
    async fn fail_needless_waits(&mut self, command: &mut Command) -> Result<()> {
        let records = self.records_for(&command.document.pull).await?;
        let is_coming = |id: &ProjectId| {
            records
                .iter()
                .any(|it| it.subject.id() == id && !it.standing.is_settled())
        };
        let needless = |it: &&Record| {
            matches!(it.standing, Standing::AwaitsUpstream)
                && !it.outdated
                && !it.upstream.iter().any(is_coming)
        };
        let needless: HashMap<_, _> = records
            .iter()
            .filter(needless)
            .map(|record| (record.subject.id(), record))
            .collect();
        if needless.is_empty() {
            return Ok(());
        }
        let runs: Vec<Run> = self.tx.runs(command.id).await?;
        for run in runs {
            let (Some(&record), Some(result)) =
                (needless.get(run.job.subject.id()), run.result.clone())
            else {
                continue;
            };
            let Conclusion::AwaitsUpstream { output, .. } = result.conclusion else {
                continue;
            };
            let error =
                "this project lacks outputs of another, and nothing in this pull request brings them".to_owned();
            self.save(&Record {
                standing: Standing::PlanFailed,
                ..record.clone()
            })
            .await?;
            self.end_run(
                command,
                &run,
                RunResult {
                    conclusion: Conclusion::Errored { error, output },
                    ..result
                },
            )
            .await?;
        }
        Ok(())
    }

    pub fn entry(&self, command: &Command, run: &Run, result: RunResult) -> Entry {
        let subject = &run.job.subject;
        let is_locked = subject.project.locking == Locking::OnPlan;
        Entry {
            project: subject.id().clone(),
            conclusion: result.conclusion,
            reasons: subject.reasons.clone(),
            choice: result.choice,
            extra_args: if run.job.act.changes_state() {
                vec![]
            } else {
                subject.extra_args.clone()
            },
            notes: result.notes,
            findings: result.findings,
            log_url: result.has_log.then(|| self.engine.log_url(run.id)),
            lock_url: is_locked.then(|| {
                self.engine
                    .lock_url(&command.document.pull.id.repo, subject.id())
            }),
        }
    }

    pub async fn report(
        &mut self,
        command: &Command,
        name: CommandName,
        entries: Vec<Entry>,
        log: Option<String>,
    ) -> Result<()> {
        let (order, reporter) = (&command.document, &self.engine.reporter);
        if !order.comments() {
            return Ok(());
        }
        let mut edges = Vec::new();
        if name == CommandName::Plan {
            for Record {
                subject, upstream, ..
            } in self.records_for(&order.pull).await?
            {
                edges.extend(
                    upstream
                        .into_iter()
                        .map(|upstream| (upstream, subject.id().clone())),
                );
            }
            let shown: HashSet<_> = entries.iter().map(|entry| &entry.project).collect();
            edges.retain(|(from, to)| shown.contains(from) || shown.contains(to));
        }
        let deleted = order
            .setup
            .as_ref()
            .filter(|_| name == CommandName::Plan)
            .map_or(&[][..], |setup| &setup.deleted);
        let report = Report {
            command: name,
            pull: &order.pull,
            entries,
            deleted,
            edges,
            log,
        };
        let publishes =
            (name == order.name() && command.state == CommandState::Active).then_some(command.id);
        let except = self
            .comment(publishes, |limits| reporter.results(&report, limits))
            .await?;
        if self.engine.settings.pulls.hide_prev_plan_comments {
            // After the result and not before, so that the result does not wait for it.
            let dir = order.request.target.dir.as_ref().map(ToString::to_string);
            let words = [Some(reporter.title(name).to_owned()), dir]
                .into_iter()
                .flatten()
                .collect();
            self.send(Message::Hide { words, except }).await?;
        }
        Ok(())
    }

    async fn final_statuses(&mut self, command: &Command, runs: &[Run]) -> Result<()> {
        let (order, settings) = (&command.document, &self.engine.settings.pulls);
        let pull = &order.pull;
        let is_empty = self.tally(pull).await?.total == 0;
        let is_complete = order.setup.as_ref().is_some_and(|setup| setup.complete);
        let is_silenced = settings.silence_vcs_status_no_projects
            || (settings.silence_vcs_status_no_plans && order.origin == Origin::Autoplan);
        if is_empty && (!is_complete || is_silenced) {
            return Ok(());
        }
        match order.name() {
            CommandName::Plan => {
                self.plan_statuses(pull).await?;
                let was_asked =
                    matches!(order.origin, Origin::Comment { .. }) && order.failed_group.is_none();
                if !settings.enable_policy_checks && (is_empty || was_asked) {
                    self.set_combined(
                        CommandName::PolicyCheck,
                        pull,
                        self.engine.statuses().policy_check(Default::default()),
                    )
                    .await?;
                }
            }
            CommandName::Apply
                if runs
                    .iter()
                    .any(|run| run.job.act == Act::Refresh && run.result.is_some()) =>
            {
                self.plan_statuses(pull).await?;
            }
            CommandName::Apply => self.apply_status(pull, !runs.is_empty()).await?,
            CommandName::ApprovePolicies => self.policy_status(pull).await?,
            CommandName::Import | CommandName::State => self.apply_status(pull, false).await?,
            _ => {}
        }
        Ok(())
    }

    async fn automerge(&mut self, command: &Command) -> Result<()> {
        let (order, settings) = (&command.document, &self.engine.settings.pulls);
        if !order.setup.as_ref().is_some_and(|setup| setup.automerge)
            || !order.comments()
            || !self.known.pull.is_open()
        {
            return Ok(());
        }
        let records = self.records_for(&order.pull).await?;
        match order.request.action {
            Action::Plan
                if order.failed_group.is_some()
                    && records
                        .iter()
                        .any(|record| record.standing.plan().is_some()) =>
            {
                self.discard_plans(|record| record.standing.plan().is_some())
                    .await?;
                self.notice(Notice::PlansDeletedForAutomerge).await
            }
            Action::Apply {
                automerge_disabled: false,
                merge_method,
            } if order.failed_group.is_none()
                && order.pull.head == self.known.pull.head
                && !self
                    .known
                    .pull
                    .has_label(settings.disable_automerge_label.as_deref())
                && !records.is_empty()
                && records.iter().all(|record| {
                    matches!(record.standing, Standing::Applied) && !record.outdated
                }) =>
            {
                self.notice(Notice::Automerging).await?;
                self.send(Message::Merge {
                    head: order.pull.head.clone(),
                    method: merge_method.or(settings.automerge_method),
                    delete_branch: records
                        .iter()
                        .any(|record| record.subject.project.delete_source_branch_on_merge),
                })
                .await
            }
            _ => Ok(()),
        }
    }

    /// Ends a command that got to no project.
    pub async fn fail(&mut self, mut command: Command, notice: Notice) -> Result<()> {
        self.report_failure(&mut command, notice).await?;
        self.wind_up(command).await
    }

    pub async fn report_failure(&mut self, command: &mut Command, notice: Notice) -> Result<()> {
        let (order, text) = (&command.document, self.engine.reporter.notice(&notice));
        let (name, pull) = (order.name(), &order.pull);
        tracing::info!(command = %name, "came to nothing: {text}");
        let is_whole_plan = name == CommandName::Plan && order.targets().is_empty();
        if order.origin == Origin::Turn {
            self.forfeit_turn().await?;
        } else if is_whole_plan {
            for record in self
                .records()
                .await?
                .into_iter()
                .filter(|record| !matches!(record.standing, Standing::Applied))
            {
                self.save(&Record {
                    standing: Standing::PlanFailed,
                    ..record
                })
                .await?;
            }
        }
        // A mistyped target says nothing against what is green already.
        let stands = self.combined(name, &pull.head);
        let is_spared =
            stands == Some(StatusState::Success) || (name == CommandName::Plan && stands.is_some());
        let awaits_plans = matches!(
            notice,
            Notice::Refused(
                _,
                Refusal::NoPlan | Refusal::HeadMoved | Refusal::Unplanned(_)
            )
        );
        if is_whole_plan
            || (matches!(name, CommandName::Plan | CommandName::Apply)
                && !is_spared
                && !awaits_plans)
        {
            self.set_combined(name, pull, self.engine.statuses().failed(name))
                .await?;
        }
        if is_whole_plan {
            self.withdraw_combined(&[CommandName::Apply, CommandName::PolicyCheck])
                .await?;
        }
        if order.comments() {
            self.notice(notice).await?;
        }
        command.document.failure = Some(text);
        Ok(())
    }

    /// The result is out; only the post hooks are left.
    pub async fn wind_up(&mut self, mut command: Command) -> Result<()> {
        if self
            .engine
            .post_hooks(&command.document.pull, command.document.name())
            .is_empty()
        {
            return self.end(command).await;
        }
        (command.state, self.unsettled) = (CommandState::Finishing, true);
        self.tx.save_command(&command).await?;
        Ok(self
            .tx
            .enqueue(Task::Finish(command.id).on(&self.id()))
            .await?)
    }
}

fn verbose_log(command: &Command, runs: &[Run]) -> String {
    let mut lines = vec![format!(
        "command {}: {}, asked for by {}",
        command.id,
        command.document.name(),
        command.document.user
    )];
    if let Some(setup) = &command.document.setup {
        let revision = &setup.revision;
        lines.push(format!(
            "head {}, base {}, checked out {}",
            revision.head, revision.base, revision.commit
        ));
    }
    for (run, result) in runs
        .iter()
        .filter_map(|run| Some((run, run.result.as_ref()?)))
    {
        let phases: Vec<_> = result
            .phases
            .iter()
            .map(|it| format!("{} {} ms", it.phase, it.millis))
            .collect();
        lines.push(format!("{}: {}", run.job.subject.id(), phases.join(", ")));
    }
    lines.join("\n")
}
