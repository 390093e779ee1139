//! A prepared command takes its locks and becomes runs, which are let go wave by wave.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use landfall_core::{
    ApplyMode, Locking, ProjectId, Requirement, StatusState,
    comment::{Action, CommandName},
    settings::ApprovalScope,
};
use landfall_report::{Conclusion, Notice, Refusal};
use landfall_store::{NewRun, RunState, Work};

use crate::{
    decision::Decision,
    documents::{Act, Command, Job, Origin, Record, Run, Standing, Subject},
    prepare::{Found, Pick, Prepared},
    tasks::Task,
    waves::{Slot, waves},
};

/// Puts every apply ahead of every plan.
const APPLY_HEAD_START: i64 = 1_000_000;

/// A run to be added. With a conclusion, it is over before it began.
pub struct Draft {
    pub job: Job,
    pub position: usize,
    pub wave: i64,
    pub conclusion: Option<Conclusion>,
}

impl Decision<'_> {
    pub async fn launch(&mut self, mut command: Command, prepared: Prepared) -> Result<()> {
        let Prepared {
            mut setup,
            found,
            teams,
        } = prepared;
        let (order, settings) = (&command.document, &self.engine.settings.pulls);
        let has_scripts = found.picks.iter().any(|pick| pick.subject.has_scripts());
        // Terragrunt writes into the directories of a unit's dependencies.
        let shares_files = |pick: &Pick| {
            pick.subject
                .facts
                .terragrunt
                .as_ref()
                .is_some_and(|unit| !unit.dependencies.is_empty())
        };
        let parallel = match order.name() {
            CommandName::Apply => found
                .options
                .parallel_apply
                .unwrap_or(settings.parallel_apply),
            _ => found
                .options
                .parallel_plan
                .or(settings.parallel_plan)
                .unwrap_or(!has_scripts && !found.picks.iter().any(shares_files)),
        };
        setup.abort_on_failure = parallel && found.options.abort_on_execution_order_fail;
        if (has_scripts || self.engine.has_hooks(&order.pull, order.name()))
            && !settings.spread_script_runs
        {
            self.tx
                .pin_command(command.id, &self.engine.replica)
                .await?;
        }
        if let Some(refusal) = self.refuses_whole_apply(&command).await? {
            return self
                .fail(command, Notice::Refused(CommandName::Apply, refusal))
                .await;
        }
        command.document.setup = Some(setup);
        self.tx.save_command(&command).await?;

        let order = &command.document;
        let drafts = match order.request.action.clone() {
            Action::Plan => self.draft_plans(&command, found, parallel).await?,
            Action::Apply { .. } => self.draft_applies(&command, found, parallel).await?,
            Action::ApprovePolicies { set, clear } => {
                self.approve_policies(order, found, set.as_deref(), clear, &teams)
                    .await?
            }
            Action::Import { address, id } => {
                draft_each(found.picks, &Act::Import { address, id }, parallel)
            }
            Action::StateRm { addresses } => {
                draft_each(found.picks, &Act::StateRm { addresses }, parallel)
            }
            Action::Version | Action::Unlock | Action::Cancel => {
                draft_each(found.picks, &Act::Version, parallel)
            }
        };
        if drafts.iter().any(|draft| draft.conclusion.is_none()) {
            self.announce(&command).await?;
        }
        for Draft {
            job,
            position,
            wave,
            conclusion,
        } in drafts
        {
            let new = NewRun {
                command: command.id,
                project: job.subject.id(),
                position: position as i64,
                wave,
                job: &job,
            };
            let id = self.tx.add_run(new).await?;
            if let Some(conclusion) = conclusion {
                let run = self.tx.run(id).await?;
                self.end_run(&mut command, &run, conclusion.into()).await?;
            }
        }
        self.go_on(command).await
    }

    /// `apply` with no target means everything, so it does not quietly mean less.
    async fn refuses_whole_apply(&mut self, command: &Command) -> Result<Option<Refusal>> {
        let order = &command.document;
        if order.name() != CommandName::Apply || !order.targets().is_empty() {
            return Ok(None);
        }
        let (current, stale): (Vec<_>, Vec<_>) = self
            .records()
            .await?
            .into_iter()
            .partition(|it| it.subject.is_for(&order.pull));
        let found_nothing =
            self.combined(CommandName::Plan, &order.pull.head) == Some(StatusState::Success);
        let unplanned = current.iter().filter(|it| {
            matches!(
                it.standing,
                Standing::InLine | Standing::PlanFailed | Standing::Interrupted
            )
        });
        let unplanned: Vec<_> = unplanned
            .map(|record| record.subject.id().clone())
            .collect();
        Ok(match current.is_empty() {
            true if found_nothing => None,
            true if stale.is_empty() => Some(Refusal::NoPlan),
            true => Some(Refusal::HeadMoved),
            false => (!unplanned.is_empty()).then_some(Refusal::Unplanned(unplanned)),
        })
    }

    async fn draft_plans(
        &mut self,
        command: &Command,
        found: Found,
        parallel: bool,
    ) -> Result<Vec<Draft>> {
        let (order, settings) = (&command.document, &self.engine.settings.pulls);
        let mut records: HashMap<_, _> = self
            .records()
            .await?
            .into_iter()
            .map(|it| (it.subject.id().clone(), it))
            .collect();
        if let Some(reached) = &found.reached {
            let reached: HashSet<_> = reached.iter().collect();
            for (id, _) in records
                .extract_if(|id, _| !reached.contains(id))
                .collect::<Vec<_>>()
            {
                self.tx.delete_project(&id).await?;
            }
        }
        let linked = found
            .upstream
            .iter()
            .filter(|(_, upstream)| !upstream.is_empty());
        let linked: HashSet<_> = linked
            .flat_map(|(id, upstream)| upstream.iter().chain([id]))
            .cloned()
            .collect();
        let mut upstream: HashMap<_, _> = found.upstream.into_iter().collect();
        let mut drafts = draft_each(
            found.picks,
            &Act::Plan {
                want_changes: false,
            },
            parallel,
        );
        for Draft {
            job: Job { subject, act },
            conclusion,
            ..
        } in &mut drafts
        {
            let project = &subject.project;
            let is_reviewed = project.apply_requirements.contains(&Requirement::Approved)
                && settings.approval_scope == ApprovalScope::Plan;
            let want_changes = is_reviewed
                || project.apply_mode == ApplyMode::AfterMerge
                || linked.contains(&project.id);
            *act = Act::Plan { want_changes };
            if settings.shadow || order.checks_drift() {
                *act = Act::Preview {
                    line: None,
                    want_changes: false,
                };
            } else if conclusion.is_none() && project.locking == Locking::OnPlan {
                // An API call is waiting for its answer, so it does not stand in line.
                if !order.comments() {
                    *conclusion = self
                        .try_lock(subject, &order.user)
                        .await?
                        .map(Conclusion::from);
                } else if let Some(line) = self.lock_or_wait(subject, &order.user).await? {
                    *act = Act::Preview {
                        line: Some(line),
                        want_changes,
                    };
                }
            }
            self.save(&Record {
                subject: subject.clone(),
                standing: Standing::Planning,
                upstream: upstream.remove(subject.id()).unwrap_or_default(),
                outdated: false,
                policy_approvals: records
                    .remove(subject.id())
                    .map(|old| old.policy_approvals)
                    .unwrap_or_default(),
            })
            .await?;
        }
        for (id, mut record) in records {
            if let Some(upstream) = upstream
                .remove(&id)
                .filter(|upstream| *upstream != record.upstream)
            {
                record.upstream = upstream;
                self.save(&record).await?;
            }
        }
        Ok(drafts)
    }

    /// Each project that depends on another gets a run before its apply, to plan it again should the need arise.
    async fn draft_applies(
        &mut self,
        command: &Command,
        found: Found,
        parallel: bool,
    ) -> Result<Vec<Draft>> {
        let order = &command.document;
        let records = self.records_for(&order.pull).await?;
        let mut records: HashMap<_, _> = records
            .into_iter()
            .map(|it| (it.subject.id().clone(), it))
            .collect();
        let index: HashMap<ProjectId, usize> = found
            .picks
            .iter()
            .map(|pick| pick.subject.id().clone())
            .zip(0..)
            .collect();
        let among_picks = |record: &Record| -> Vec<usize> {
            record
                .upstream
                .iter()
                .filter_map(|id| index.get(id).copied())
                .collect()
        };
        let slot = |pick: &Pick| Slot {
            group: pick.subject.project.execution_order_group,
            after: records
                .get(pick.subject.id())
                .map(among_picks)
                .unwrap_or_default(),
        };
        let waves = waves(&found.picks.iter().map(slot).collect::<Vec<_>>(), parallel);
        let draft = |subject: &Subject, act, position, wave| Draft {
            job: Job {
                subject: subject.clone(),
                act,
            },
            position,
            wave,
            conclusion: None,
        };

        let mut drafts = Vec::new();
        for (position, (Pick { subject, .. }, wave)) in found.picks.iter().zip(&waves).enumerate() {
            if let Some(mut record) = records.remove(subject.id()) {
                if order.origin == Origin::Merge && !subject.is_deleted {
                    record.outdated = true;
                    self.save(&record).await?;
                }
                if record.outdated || !among_picks(&record).is_empty() {
                    drafts.push(draft(subject, Act::Refresh, position, 2 * wave));
                }
            }
            drafts.push(draft(subject, Act::Apply, position, 2 * wave + 1));
        }
        let mut bystanders: Vec<_> = records
            .values()
            .filter(|record| !among_picks(record).is_empty())
            .collect();
        bystanders.sort_by_key(|record| record.subject.id());
        for (position, record) in (waves.len()..).zip(bystanders) {
            drafts.push(draft(
                &record.subject,
                Act::Refresh,
                position,
                2 * position as i64,
            ));
        }
        Ok(drafts)
    }

    /// Lets the next wave go once the last has ended, and concludes the command after the last of all.
    pub async fn go_on(&mut self, mut command: Command) -> Result<()> {
        while let Some(wave) = self.tx.next_wave(command.id).await? {
            if wave.is_empty() {
                return self.conclude(command).await;
            }
            for run in wave {
                self.release(&mut command, run).await?;
            }
        }
        Ok(())
    }

    async fn release(&mut self, command: &mut Command, run: Run) -> Result<()> {
        let (order, Job { subject, act }) = (&command.document, &run.job);
        let aborts = order
            .setup
            .as_ref()
            .is_some_and(|setup| setup.abort_on_failure);
        let is_aborted = aborts
            && order
                .failed_group
                .is_some_and(|group| group < subject.project.execution_order_group);
        let is_needless = match (
            act,
            if matches!(act, Act::Refresh | Act::Apply) {
                self.record(subject.id()).await?
            } else {
                None
            },
        ) {
            (Act::Refresh, record) => {
                order.stop.is_some() || is_aborted || !record.is_some_and(|record| record.outdated)
            }
            // The run before it has replaced the plan, or failed to, and says so.
            (Act::Apply, Some(record)) => match &record.standing {
                Standing::Planned(plan) => plan.shown_by == command.id,
                Standing::PlanFailed => order.targets().is_empty(),
                _ => false,
            },
            _ => false,
        };
        if is_needless {
            return Ok(self.tx.finish_run(run.id, &()).await?);
        }
        if order.stop.is_some() {
            return self
                .end_run(
                    command,
                    &run,
                    Conclusion::Cancelled {
                        output: String::new(),
                    }
                    .into(),
                )
                .await;
        }
        if is_aborted {
            return self
                .end_run(
                    command,
                    &run,
                    Conclusion::from(Refusal::EarlierGroupFailed).into(),
                )
                .await;
        }
        let (pull, ProjectId { dir, workspace, .. }) = (self.id(), subject.id());
        self.tx.advance_run(run.id, RunState::Queued).await?;
        Ok(self
            .tx
            .enqueue(Work {
                // Projects that share a directory and a workspace share their `.terraform` too.
                lane: format!("runs {pull} {workspace} {dir}"),
                // Every command's first run goes before any command's second, so a wide one starves nobody.
                priority: match order.name() {
                    CommandName::Apply => run.position - APPLY_HEAD_START,
                    _ if order.checks_drift() => run.position + crate::drift::HANDICAP,
                    _ => run.position,
                },
                command: Some(command.id),
                calls_forge: act.changes_state(),
                ..Task::Run(run.id).on(&pull)
            })
            .await?)
    }
}

pub fn draft_each(picks: Vec<Pick>, act: &Act, parallel: bool) -> Vec<Draft> {
    let slots: Vec<_> = picks
        .iter()
        .map(|pick| Slot {
            group: pick.subject.project.execution_order_group,
            after: vec![],
        })
        .collect();
    let draft = |(position, (Pick { subject, refusal }, wave))| Draft {
        job: Job {
            subject,
            act: act.clone(),
        },
        position,
        wave,
        conclusion: Option::map(refusal, Conclusion::from),
    };
    picks
        .into_iter()
        .zip(waves(&slots, parallel))
        .enumerate()
        .map(draft)
        .collect()
}
