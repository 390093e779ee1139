//! The middle unit of a command: one project's run.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use landfall_core::{
    PolicyMode, RepoId, comment::CommandName, outcome::PhaseTime, settings::GitCredsScope,
};
use landfall_forge::Access;
use landfall_report::{Conclusion, Refusal};
use landfall_runner::{End, Io, PolicyRun, RunSpec, Stage, TerragruntUnit};
use landfall_store::{Hold, RunId, RunState};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Engine,
    decision::Decision,
    documents::{Act, Command, Job, Plan, Run, Standing},
    halt::{Halt, TRIES},
    logs::Log,
    outcome::Ran,
    worker::{Held, insist},
};

enum Executed {
    Here(Box<Ran>),
    /// The pod has its errand, and will bring its outcome to any replica.
    InPod(uuid::Uuid),
}

impl Engine {
    pub(crate) async fn run(self: &Arc<Self>, id: RunId, held: &Held) -> Result<()> {
        let mut view = self.store.view(&held.pull).await?;
        let run: Run = view.run(id).await?;
        let command: Command = view.command(run.command).await?;
        drop(view);
        tracing::Span::current().record("project", tracing::field::display(run.job.subject.id()));

        if let Some(pod) = self.pod_at_work(&run).await? {
            return self.watch_pod(pod, &run, held).await;
        }
        let conclusion = match run.state {
            RunState::Done => return Ok(self.store.complete(&held.pull, &held.lease).await?),
            // Whoever started it is gone, and it is never started twice.
            RunState::Started if run.job.act.changes_state() => Conclusion::Interrupted,
            RunState::Started if held.lease.attempt() > 2 * TRIES => Conclusion::Errored {
                error: "the server that ran this has died again and again; it may need more memory"
                    .into(),
                output: String::new(),
            },
            _ => match self.execute(&command, &run, held).await {
                Ok(Executed::Here(ran)) => return insist(|| self.record(id, held, &ran)).await,
                Ok(Executed::InPod(pod)) => return self.watch_pod(pod, &run, held).await,
                Err(halt) => halt.conclusion(held)?,
            },
        };
        self.end_with(&run, held, conclusion).await
    }

    /// Ends a run that has no outcome of its own.
    pub(crate) async fn end_with(
        &self,
        run: &Run,
        held: &Held,
        conclusion: Conclusion,
    ) -> Result<()> {
        let Some(mut decision) = self.conclude_work(held).await? else {
            return Ok(());
        };
        let (mut command, run): (Command, Run) = (
            decision.tx.command(run.command).await?,
            decision.tx.run(run.id).await?,
        );
        if run.state != RunState::Done {
            decision
                .end_run(&mut command, &run, conclusion.into())
                .await?;
            decision.go_on(command).await?;
        }
        decision.commit().await
    }

    async fn execute(
        self: &Arc<Self>,
        command: &Command,
        run: &Run,
        held: &Held,
    ) -> Result<Executed, Halt> {
        let (order, Job { subject, act }) = (&command.document, &run.job);
        let setup = order
            .setup
            .as_ref()
            .context("a run's command has been prepared")?;
        let (pull, began) = (&order.pull, Instant::now());
        let queued = PhaseTime::new("queue", landfall_store::since(run.created_at));
        if held.unwanted.is_cancelled() {
            return Err(Halt::Stopped);
        }
        // After a restart or a takeover, this disk has not seen the hooks yet.
        self.pre_hooks(command, &order.context(&setup.revision), held)
            .await?;
        let booked = Instant::now();
        let pod = self.book_pod(command, run, held).await?;
        let pod_wait = booked.elapsed();
        let checks = async {
            let cleared = if act.changes_state() {
                self.gate(command, &run.job).await?
            } else {
                None
            };
            let revision = cleared
                .as_ref()
                .map_or(&subject.revision, |cleared| &cleared.revision);
            self.ensure(pull, revision).await?;
            Ok::<_, Halt>((order.context(revision), cleared.map(|cleared| cleared.plan)))
        };
        let (mut context, plan) = held
            .unwanted
            .run_until_cancelled(checks)
            .await
            .ok_or(Halt::Stopped)??;
        if !act.changes_state() && *act != Act::Version {
            context.comment_args.clone_from(&subject.extra_args);
        }
        let mut files = self.files_for(&pull.id, subject, plan.as_ref()).await?;
        let spec = RunSpec {
            context,
            project: subject.id().clone(),
            workflow: subject.project.workflow.clone(),
            terragrunt: subject
                .facts
                .terragrunt
                .as_ref()
                .map(|unit| TerragruntUnit {
                    version_constraint: unit.version_constraint.clone(),
                    stack: unit.stack.clone(),
                }),
            has_backend: subject.facts.has_backend,
            approved: setup.approved,
            mergeable: setup.mergeable,
            stage: self
                .stage(&run.job, plan.as_ref())
                .context("there is nothing to run")?,
        };
        let stop = if act.changes_state() {
            &held.cancelled
        } else {
            &held.unwanted
        };
        let (io, log) = self.io(&pull.id.repo, run.id, stop).await?;
        if run.state == RunState::Started {
            self.store.clear_log(run.id).await?;
        }
        let mut phases = setup.phases.clone();
        phases.push(queued);
        phases.extend(pod.is_some().then(|| PhaseTime::new("pod", pod_wait)));
        phases.push(PhaseTime::new("checks", began.elapsed() - pod_wait));
        let mut errand = Vec::new();
        if pod.is_some() {
            errand = self
                .errand(&spec, std::mem::take(&mut files), &io, phases.clone())
                .await?;
        }
        let mut decision = self.begin(&pull.id).await?;
        decision.start(command, run, plan.as_ref(), held).await?;
        decision.commit().await?;

        tracing::info!(command = %order.name(), log = %self.log_url(run.id), "running");
        if let Some(pod) = pod {
            self.hand_over(pod, &errand).await?;
            return Ok(Executed::InPod(pod));
        }
        let (mut outcome, ()) = tokio::join!(self.runner.run(&spec, files, io), log.store());
        outcome.report.phases.splice(0..0, phases);
        if outcome.report.end == End::Cancelled && !stop_was_asked(held, act) {
            return Err(Halt::Stopped);
        }
        Ok(Executed::Here(Box::new(
            self.keep(command, run, outcome, !held.unwanted.is_cancelled())
                .await?,
        )))
    }

    fn stage(&self, job: &Job, plan: Option<&Plan>) -> Option<Stage> {
        let (version, mode) = (
            job.subject.facts.version.clone(),
            job.subject.project.policy_check,
        );
        let policies = || {
            let policies = &self.repo_config.current().policies;
            let run = PolicyRun {
                mode,
                sets: policies.sets.clone(),
                conftest_version: policies.conftest_version.clone(),
            };
            (mode != PolicyMode::Off).then_some(run)
        };
        Some(match job.act.clone() {
            Act::Apply => Stage::Apply {
                choice: plan?.choice.clone(),
            },
            Act::Plan { want_changes } => Stage::Plan {
                version,
                preview: false,
                want_changes,
                policies: policies(),
            },
            Act::Refresh => Stage::Plan {
                version,
                preview: false,
                want_changes: true,
                policies: policies(),
            },
            Act::Preview { want_changes, .. } => Stage::Plan {
                version,
                preview: true,
                want_changes,
                policies: None,
            },
            Act::Import { address, id } => Stage::Import {
                version,
                address,
                id,
            },
            Act::StateRm { addresses } => Stage::StateRm { version, addresses },
            Act::Version => Stage::Version { version },
            Act::ApprovePolicies => return None,
        })
    }

    /// What a run or a hook is given, and the other end of its log.
    pub(crate) async fn io(
        &self,
        repo: &RepoId,
        log: RunId,
        stop: &CancellationToken,
    ) -> Result<(Io, Log<'_>), Halt> {
        self.runner.keep_read_only(
            self.repo_config
                .current()
                .policies
                .sets
                .iter()
                .map(|set| set.path.clone().into()),
        );
        let settings = &self.settings.runs;
        let access = if settings.git_creds_scope == GitCredsScope::Write {
            Access::Write
        } else {
            Access::Read
        };
        let git_credentials = if settings.write_git_creds {
            Some(self.forge(repo)?.git_remote(repo, access).await?)
        } else {
            None
        };
        let (sender, log) = Log::new(&self.store, log);
        Ok((
            Io {
                log: sender,
                cancel: stop.clone(),
                git_credentials,
            },
            log,
        ))
    }

    async fn record(&self, id: RunId, held: &Held, ran: &Ran) -> Result<()> {
        let mut decision = self.begin(&held.pull).await?;
        let has_lease = decision.tx.complete(&held.lease).await?;
        decision.record_run(id, has_lease, ran).await
    }
}

fn stop_was_asked(held: &Held, act: &Act) -> bool {
    act.changes_state() || held.cancelled.is_cancelled()
}

impl Decision<'_> {
    /// An apply's outcome is taken however late it comes; any other only from the run's current attempt.
    pub async fn record_run(mut self, id: RunId, is_current: bool, ran: &Ran) -> Result<()> {
        let run: Run = self.tx.run(id).await?;
        let mut command: Command = self.tx.command(run.command).await?;
        let was_given_up = run
            .result
            .as_ref()
            .is_some_and(|result| result.conclusion == Conclusion::Interrupted);
        if run.state == RunState::Started && (is_current || run.job.act.changes_state()) {
            self.take_outcome(&mut command, &run, ran).await?;
            self.go_on(command).await?;
        } else if was_given_up {
            self.take_late_outcome(command, &run, ran).await?;
        }
        self.commit().await
    }

    /// The last word before a run begins. For an apply it is also the point of no return.
    async fn start(
        &mut self,
        command: &Command,
        run: &Run,
        plan: Option<&Plan>,
        held: &Held,
    ) -> Result<(), Halt> {
        let (order, Job { subject, act }) = (&command.document, &run.job);
        if held.unwanted.is_cancelled() || !self.tx.may_go_on(&held.lease).await? {
            return Err(Halt::Stopped);
        }
        if act.changes_state() {
            let record = self.record(subject.id()).await?;
            if !subject.is_for(&self.known.pull) {
                Err(Refusal::HeadMoved)?;
            }
            if plan.is_some_and(|plan| {
                record
                    .as_ref()
                    .and_then(|it| it.standing.plan())
                    .is_none_or(|now| now.bundle != plan.bundle)
            }) {
                Err(Refusal::LockLost)?;
            }
            if let Some(refusal) = self.try_lock(subject, &order.user).await? {
                Err(refusal)?;
            }
            self.mark_locks(subject, Hold::Planned, Hold::Applied)
                .await?;
            // From here on the outputs may change, even if the apply then fails.
            if plan.is_some_and(|plan| plan.may_change_outputs)
                && order.setup.as_ref().is_some_and(|it| it.has_dependants)
            {
                for mut dependant in self.records_for(&order.pull).await? {
                    let was_planned = dependant.standing.plan().is_some()
                        || matches!(
                            dependant.standing,
                            Standing::AwaitsUpstream | Standing::Applied
                        );
                    if was_planned && dependant.upstream.contains(subject.id()) {
                        dependant.outdated = true;
                        self.save(&dependant).await?;
                    }
                }
            }
        }
        self.tx.advance_run(run.id, RunState::Started).await?;
        if let Some(name) = act.status_name() {
            self.project_status(name, subject, None, Some(self.engine.log_url(run.id)))
                .await?;
        }
        Ok(())
    }
}

impl Act {
    /// Which of the project's statuses this run sets.
    pub fn status_name(&self) -> Option<CommandName> {
        match self {
            Self::Plan { .. } | Self::Preview { .. } | Self::Refresh => Some(CommandName::Plan),
            Self::Apply => Some(CommandName::Apply),
            _ => None,
        }
    }
}
