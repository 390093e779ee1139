//! What the end of a run means for its project.

use std::sync::Arc;

use landfall_core::{
    inputs::ModuleReads,
    outcome::{Inventory, PlanChanges, PlanSummary, PolicyResult, Progress, Sources},
    version::{Choice, Version},
};

use crate::{
    Command, Conclusion, Effect, LastChange, Note, Outdated, Outline, Plan, PlanFingerprint,
    Presence, ProjectSnapshot, ProjectState, PullProject, Refusal, Results, Run, RunDetails,
    RunKind, RunLink, RunResult, RunState, ScopeState, Shown, arguments,
    ledger::Posting,
    policy,
    project::{ChangeEnd, EndedChange, PlanEnd, ProjectEvent},
};

/// What a run that took place has brought back, once its files are in the store.
#[derive(Debug, Clone)]
pub struct Ran {
    /// `Succeeded`, `Errored`, `Cancelled`, or `Refused` for a stored plan that cannot be used.
    pub conclusion: Conclusion,
    pub details: RunDetails,
    pub bundle: Option<String>,
    pub summary: Option<PlanSummary>,
    pub changes: Option<PlanChanges>,
    pub sources: Sources,
    /// For a plan whose remote modules may read the repository.
    pub module_reads: Option<ModuleReads>,
    pub policies: Vec<PolicyResult>,
    /// Terragrunt stood mock values in for a dependency's outputs.
    pub used_mock_outputs: bool,
    pub progress: Progress,
    /// What the state holds after a change, or at a drift check.
    pub inventory: Option<Inventory>,
}

/// How Terraform and Terragrunt say that another project's state or outputs are not there yet.
const MISSING_UPSTREAM: [&str; 5] = [
    "Unable to find remote state",
    "data.terraform_remote_state.",
    "detected no outputs",
    "has not been applied yet",
    "dependency.",
];

const USES_MOCKS: &str = "this plan has taken values from `mock_outputs`, so it cannot be applied: \
    the end of its output says which";

impl Ran {
    fn has_succeeded(&self) -> bool {
        matches!(self.conclusion, Conclusion::Succeeded { .. })
    }

    /// A workflow that prints no plan may have planned anything.
    fn summary(&self) -> PlanSummary {
        self.summary.clone().unwrap_or(PlanSummary {
            has_changes: true,
            ..PlanSummary::default()
        })
    }

    fn output(&self) -> String {
        match &self.conclusion {
            Conclusion::Errored { error, output } => format!("{error}\n{output}"),
            other => other.output().to_owned(),
        }
    }

    /// The conclusion of a plan that no project keeps.
    fn as_preview(&self) -> Conclusion {
        match self.has_succeeded() {
            true => Conclusion::Planned {
                summary: self.summary(),
                output: self.output(),
            },
            false => self.conclusion.clone(),
        }
    }

    fn lacks_upstream(&self) -> bool {
        self.used_mock_outputs
            || (!self.has_succeeded()
                && MISSING_UPSTREAM
                    .iter()
                    .any(|phrase| self.output().contains(phrase)))
    }

    /// Without the plan's JSON its text tells, if it was printed by a version that lists outputs.
    fn may_change_outputs(&self, choice: &Choice) -> bool {
        if let Some(changes) = &self.changes {
            return changes
                .by_address
                .keys()
                .any(|address| address.starts_with("output."));
        }
        let summary = self.summary();
        let lists_outputs = choice.release.version >= Version::new(0, 14, 0);
        summary.has_changes
            && (summary.changes_outputs || summary.counts.is_none() || !lists_outputs)
    }

    fn starts_empty(&self, project: &ProjectSnapshot) -> bool {
        let summary = self.summary();
        let would_refresh = arguments::of_plan_step(project.project.workflow.as_ref())
            .is_some_and(|args| !arguments::may_skip_refresh(args));
        let only_adds = summary
            .counts
            .is_some_and(|it| it.add > 0 && it.add == it.resources() && it.moves == 0);
        would_refresh && project.extra_args.is_empty() && only_adds && !summary.has_refreshed
    }

    /// A script was told to destroy a project that is gone, and shows no sign of having heard.
    fn ignores_destroy(&self, project: &ProjectSnapshot, last_change: Option<&LastChange>) -> bool {
        let destroys = self
            .summary()
            .counts
            .is_some_and(|counts| counts.only_destroys());
        project.presence == Presence::EarlierPush
            && arguments::of_plan_step(project.project.workflow.as_ref()).is_none()
            && !destroys
            && !last_change.is_some_and(|it| it.destroyed)
    }

    fn change_end(&self, kind: &RunKind) -> ChangeEnd {
        let is_spent = self.progress.touched_state || self.progress.plan_is_stale;
        match self.conclusion {
            Conclusion::Succeeded { .. } => ChangeEnd::Complete,
            Conclusion::Refused(_) => ChangeEnd::NotRun,
            // These say what they have done only once it is done.
            Conclusion::Cancelled { .. } if *kind != RunKind::Apply => ChangeEnd::Partial,
            Conclusion::Cancelled { .. } | Conclusion::Errored { .. } if is_spent => {
                ChangeEnd::Partial
            }
            _ => ChangeEnd::Untouched,
        }
    }
}

impl ScopeState {
    /// Takes a run's own outcome. That of a change is taken however late it comes, and any other
    /// only if it `is_current`: from the run's latest attempt. `command` is the run's.
    pub fn run_ended(&mut self, command: &Command, run: Run, ran: &Ran, is_current: bool) {
        let changes_state = run.request.kind.changes_state();
        if run.is_interrupted() {
            self.take_late_outcome(command, run, ran);
        } else if run.state == RunState::Started && run.request.kind.writes_state() {
            let result = self.take_change(command, &run, ran);
            self.save_run_result(command, run, Some(result));
        } else if run.state == RunState::Started && (is_current || changes_state) {
            self.take_read_only(command, run, ran);
        }
    }

    /// Ends a run that has no outcome of its own: it was refused, stopped or lost.
    pub fn end_run(&mut self, run: Run, mut result: RunResult) {
        let Some(command) = self.stored.command(run.command).cloned() else {
            return;
        };
        if let Conclusion::Refused(Refusal::BaseMoved { tip }) = &result.conclusion
            && self.hold_for_recheck(&command, &run, tip)
        {
            return;
        }
        if let Conclusion::Refused(refusal) = &result.conclusion {
            self.hold_for_thaw(&command, run.project(), refusal);
        }
        let has_started = run.state == RunState::Started;
        result.details.has_log |= has_started;
        let link = result.link(run.id);
        let kind = &run.request.kind;
        if result.conclusion == Conclusion::Interrupted && !kind.writes_state() {
            result.conclusion = Conclusion::errored(
                "the server that ran this has stopped, and how it ended is not known",
            );
        }
        if kind.is_awaited_plan() {
            let end = PlanEnd::Failed {
                was_cancelled: matches!(result.conclusion, Conclusion::Cancelled { .. }),
            };
            self.happen(
                run.project(),
                ProjectEvent::PlanEnded {
                    reported: None,
                    end,
                    link,
                },
            );
        } else if kind.writes_state() && has_started {
            let end = match result.conclusion {
                Conclusion::Interrupted => ChangeEnd::Interrupted {
                    reported_by: command.id,
                },
                _ => ChangeEnd::NotRun,
            };
            result.details.plan = self.plan_applied_by(&run).map(Plan::shown_in);
            self.change_ended(&command, &run, end, link, None);
        } else if matches!(
            result.conclusion,
            Conclusion::Refused(
                Refusal::BaseChanged { .. } | Refusal::BaseMoved { .. } | Refusal::Diverged { .. }
            )
        ) {
            self.queue_survey(None);
        } else if result.conclusion == Conclusion::Refused(Refusal::PlanGone) {
            self.happen(run.project(), ProjectEvent::Outdated(crate::Outdated::Gone));
        }
        self.save_run_result(&command, run, Some(result));
    }

    pub(super) fn take_read_only(&mut self, command: &Command, run: Run, ran: &Ran) {
        let mut result = RunResult {
            conclusion: ran.conclusion.clone(),
            details: ran.details.clone(),
        };
        let is_awaited = |project: &PullProject| match run.request.kind {
            RunKind::Replan => command.replans(project),
            _ => *project.state() == ProjectState::Planning,
        };
        let has_read_modules = ran.summary.is_some() && !ran.details.modules.is_empty();
        if has_read_modules || ran.module_reads.is_some() {
            let reads = ran.module_reads.clone().unwrap_or_default();
            self.emit(Effect::AddModuleReads(run.project().clone(), reads));
        }
        let mut is_news = true;
        match (&run.request.kind, self.project(run.project())) {
            (RunKind::Version | RunKind::Repair(_), _) => {}
            (RunKind::DriftCheck | RunKind::Preview, _) => {
                if let Some(inventory) = ran.inventory.clone() {
                    self.emit(Effect::Post(
                        run.request.project.reporting(ran.details.state.as_ref()),
                        Posting::Listed {
                            inventory,
                            since: command.created_at,
                        },
                    ));
                }
                result.conclusion = ran.as_preview();
                let policies = self.rules.policies();
                let verdict = |it: &PolicyResult| {
                    policy::verdict(policies, &policy::check(policies, it), &[], &it.output)
                };
                result.details.policies = ran.policies.iter().map(verdict).collect();
            }
            (_, _) if matches!(ran.conclusion, Conclusion::Cancelled { .. }) => {
                return self.end_run(run, result);
            }
            (_, Some(project)) if is_awaited(project) => {
                is_news = self.take_plan(command, &run, ran, project.clone(), &mut result)
            }
            // It was discarded or overtaken while it was being made.
            (RunKind::Replan, _) => is_news = false,
            (_, _) => result.conclusion = Refusal::LockLost.into(),
        }
        self.save_run_result(command, run, is_news.then_some(result));
    }

    /// False when there is nothing to show: it was planned again during an apply, and nothing differs.
    fn take_plan(
        &mut self,
        command: &Command,
        run: &Run,
        ran: &Ran,
        before: PullProject,
        result: &mut RunResult,
    ) -> bool {
        let snapshot = &run.request.project.reporting(ran.details.state.as_ref());
        let kind = &run.request.kind;
        let is_foreseeable = (before.is_reached() || before.last_change().is_some())
            && !self.stored.tracked.changed_by_base.contains(snapshot.id())
            && !self.is_past_merge(snapshot);
        let mut fingerprint =
            PlanFingerprint::new(snapshot, ran.changes.clone(), run.id, is_foreseeable);
        let reviewed = before
            .plan()
            .filter(|reviewed| reviewed.fingerprint.is_same_plan(&fingerprint));
        fingerprint.is_foreseeable |= reviewed.is_some_and(|it| it.fingerprint.is_foreseeable);
        let fingerprint = Arc::new(fingerprint);
        let ignores_destroy = ran.ignores_destroy(snapshot, before.last_change());
        let is_usable = ran.has_succeeded() && !ran.lacks_upstream() && !ignores_destroy;
        if is_usable {
            result
                .details
                .notes
                .extend(snapshot.narrowing().map(Note::Narrowed));
        }
        let mut is_news = true;
        let end = match (kind, &ran.bundle, &ran.details.choice) {
            (RunKind::Shadow, ..) => {
                result.conclusion = ran.as_preview();
                PlanEnd::Shadowed(result.conclusion.summary().cloned())
            }
            (RunKind::PreviewInLine { line, .. }, ..) => {
                let preview = ran.has_succeeded().then(|| ran.summary());
                result.conclusion = Conclusion::InLine {
                    line: line.clone(),
                    preview,
                    output: ran.output(),
                };
                PlanEnd::InLine(line.clone())
            }
            (_, Some(bundle), Some(choice)) if is_usable => {
                let summary = ran.summary();
                let is_exempt_from_recheck = ran.changes.is_none()
                    && (command.spec.is_recheck()
                        || before.plan().is_some_and(|it| it.is_exempt_from_recheck));
                let stays_applied =
                    matches!(before.state(), ProjectState::Applied(_)) && !summary.has_changes;
                is_news = reviewed.is_none() && !stays_applied;

                let policies = self.rules.policies();
                let checks: Vec<_> = ran
                    .policies
                    .iter()
                    .map(|it| policy::check(policies, it))
                    .collect();
                let policy_approvals = policy::surviving(
                    policies,
                    before.policy_approvals(),
                    &checks,
                    reviewed.is_some(),
                );
                let verdict = |(check, it): (_, &PolicyResult)| {
                    policy::verdict(policies, check, &policy_approvals, &it.output)
                };
                result.details.policies = checks.iter().zip(&ran.policies).map(verdict).collect();
                result
                    .details
                    .notes
                    .extend(self.notes_on_plan(run, &before));
                if is_exempt_from_recheck {
                    result.details.notes.push(Note::NotComparable);
                }
                let plan = Plan {
                    shown: match reviewed {
                        Some(reviewed) => reviewed.shown,
                        // Not even the caller of an API call has asked for this one.
                        None if *kind == RunKind::Replan => Shown::By(command.id),
                        None => command.shown(),
                    },
                    same_as: reviewed.map(|it| it.shown_in()),
                    asked_at: result.kept().map_or(run.created_at, |it| it.made_at),
                    asked_by: reviewed
                        .map_or(&command.spec.user, |it| &it.asked_by)
                        .clone(),
                    bundle: bundle.clone(),
                    choice: choice.clone(),
                    outline: Outline::from(&summary),
                    may_change_outputs: ran.may_change_outputs(choice),
                    starts_empty: ran.starts_empty(snapshot),
                    is_exempt_from_recheck,
                    sources: ran.sources,
                    module_reads: ran.module_reads.clone(),
                    circumstances: command
                        .phase
                        .running()
                        .and_then(|it| it.setup.circumstances.clone()),
                    fingerprint: fingerprint.clone(),
                    policies: checks,
                };
                result.conclusion = Conclusion::Planned {
                    summary,
                    output: ran.output(),
                };
                PlanEnd::Planned {
                    plan: Arc::new(plan),
                    policy_approvals,
                }
            }
            (..) if ran.lacks_upstream() && !before.upstream().is_empty() => {
                result.conclusion = Conclusion::AwaitsUpstream {
                    upstream: before.upstream().to_vec(),
                    output: ran.output(),
                };
                PlanEnd::AwaitsUpstream
            }
            (..) => {
                if ran.has_succeeded() {
                    result.conclusion = match ignores_destroy {
                        true => Refusal::DestroyIgnored.into(),
                        false => Conclusion::Errored {
                            error: USES_MOCKS.to_owned(),
                            output: ran.output(),
                        },
                    };
                }
                PlanEnd::Failed {
                    was_cancelled: false,
                }
            }
        };
        if is_usable && is_news {
            self.emit(Effect::NoteShown(run.id, fingerprint));
        }
        // Somebody who knows of the interruption has looked at what it left.
        if matches!(end, PlanEnd::Planned { .. })
            && before.interruption().is_some_and(|it| {
                self.stored
                    .tracked
                    .was_seen(Shown::By(it.reported_by), &command.spec)
            })
            && command.spec.request().is_some()
        {
            self.happen(snapshot.id(), ProjectEvent::Acknowledged);
        }
        let link = result.link(run.id);
        let event = match kind {
            RunKind::Replan => ProjectEvent::Replanned {
                snapshot: snapshot.clone(),
                end,
                link,
            },
            _ => ProjectEvent::PlanEnded {
                reported: snapshot.reported.clone(),
                end,
                link,
            },
        };
        self.happen(snapshot.id(), event);
        if let Some(state) = &snapshot.reported
            && self
                .stored
                .tracked
                .changed_meanwhile
                .contains(&state.digest)
        {
            self.happen(snapshot.id(), ProjectEvent::Outdated(Outdated::State));
        }
        is_news
    }

    fn notes_on_plan(
        &self,
        run: &Run,
        project: &PullProject,
    ) -> impl Iterator<Item = Note> + use<> {
        let snapshot = &run.request.project;
        let is_deleted_on_request =
            snapshot.presence == Presence::Base && arguments::asks_to_destroy(&snapshot.extra_args);
        let undoes =
            project.last_change().is_some() && !project.is_reached() && !is_deleted_on_request;
        [
            (run.request.kind == RunKind::Replan).then_some(Note::PlanChanged),
            (undoes && self.scope().is_open_pull()).then_some(Note::Undoes),
            snapshot.has_local_state().then_some(Note::LocalState),
            (snapshot.applies_after_merge() && self.scope().is_open_pull())
                .then_some(Note::AppliesAfterMerge),
        ]
        .into_iter()
        .flatten()
    }

    fn take_change(&mut self, command: &Command, run: &Run, ran: &Ran) -> RunResult {
        let mut result = RunResult {
            conclusion: ran.conclusion.clone(),
            details: ran.details.clone(),
        };
        let earlier = run.result.as_ref().and_then(|it| it.details.plan);
        result.details.plan = earlier.or(self.plan_applied_by(run).map(Plan::shown_in));
        // With the lock free, another's apply of no changes may have written the state, and told nobody.
        if ran.progress.plan_is_stale
            && !ran.progress.touched_state
            && !run.request.project.has_scripts()
            && self
                .plan_applied_by(run)
                .is_some_and(|it| !it.outline.has_changes)
        {
            self.change_ended(command, run, ChangeEnd::NotRun, None, None);
            self.happen(run.project(), ProjectEvent::Outdated(Outdated::State));
            result.conclusion = Refusal::StateChanged.into();
            return result;
        }
        let end = ran.change_end(&run.request.kind);
        if run.request.kind == RunKind::Apply {
            let counts = self
                .plan_applied_by(run)
                .and_then(|plan| plan.outline.counts);
            let Progress {
                done, unfinished, ..
            } = ran.progress.clone();
            result.details.notes.extend(match end {
                ChangeEnd::Complete => run.request.project.narrowing().map(Note::Narrowed),
                ChangeEnd::Partial => Some(Note::Spent {
                    done,
                    unfinished,
                    planned: counts,
                }),
                _ => None,
            });
        }
        self.change_ended(command, run, end, result.link(run.id), Some(ran));
        result
    }

    /// `None` for a late outcome, since a plan that is being applied by then is another run's.
    pub(super) fn plan_applied_by(&self, run: &Run) -> Option<&Plan> {
        match self.project(run.project())?.state() {
            ProjectState::Applying(plan) if !run.is_interrupted() => Some(plan),
            _ => None,
        }
    }

    fn change_ended(
        &mut self,
        command: &Command,
        run: &Run,
        end: ChangeEnd,
        link: Option<RunLink>,
        ran: Option<&Ran>,
    ) {
        let snapshot = &run.request.project;
        let change = EndedChange {
            run: run.id,
            snapshot: snapshot.clone(),
            end,
            is_apply: run.request.kind == RunKind::Apply,
            is_late: run.is_interrupted(),
            link,
        };
        self.post_change(command, run, &change, ran);
        let had_no_changes = self
            .plan_applied_by(run)
            .is_some_and(|plan| !plan.outline.has_changes);
        // Only now are the modules of earlier plans gone. Another pull request has to plan again, and adds its own.
        if let Some(plan) = self
            .plan_applied_by(run)
            .filter(|_| end == ChangeEnd::Complete && !had_no_changes)
        {
            let reads = plan.module_reads.clone().unwrap_or_default();
            self.emit(Effect::SetModuleReads(run.project().clone(), reads));
        }
        // Others may have planned while it ran.
        if change.may_have_changed() && !had_no_changes {
            self.state_changed(snapshot);
            if change.is_late {
                self.outputs_changed(run.project());
            }
        }
        // The project may have been moved or renamed since it was interrupted.
        let awaits_outcome =
            |it: &PullProject| it.interruption().is_some_and(|it| it.run == run.id);
        let id = self.ids_where(awaits_outcome).pop().unwrap_or_else(|| {
            self.track(snapshot);
            snapshot.id().clone()
        });
        self.happen(&id, ProjectEvent::ChangeEnded(change));
    }

    /// The change had been reported as interrupted, and its replica has come back with the truth.
    fn take_late_outcome(&mut self, command: &Command, mut run: Run, ran: &Ran) {
        let mut result = self.take_change(command, &run, ran);
        self.is_unsettled = true;
        if command.phase.running().is_some() {
            return self.save_run_result(command, run, Some(result));
        }
        result.details.notes.push(Note::Late);
        run.result = Some(result);
        self.emit(Effect::EndRun {
            command: command.spec.clone(),
            run: run.clone(),
            has_started: true,
        });
        if self.id.pull().is_some() {
            let results = Results {
                command: command.clone(),
                title: command.spec.name(),
                runs: vec![run],
                edges: vec![],
                unplanned: vec![],
                nothing_ran: None,
                left: vec![],
                publishes: false,
            };
            self.emit(Effect::Report(Box::new(results)));
        }
    }

    pub(super) fn save_run_result(
        &mut self,
        command: &Command,
        mut run: Run,
        result: Option<RunResult>,
    ) {
        // A project that is held back for review was not applied either, and later groups may count on it.
        let falls_short = result.as_ref().is_some_and(|it| {
            it.conclusion.falls_short() || it.details.notes.contains(&Note::PlanChanged)
        });
        let group = run.request.project.project.execution_order_group;
        if falls_short {
            self.update_running(command.id, |running| {
                running.failed_group = Some(
                    running
                        .failed_group
                        .map_or(group, |earliest| earliest.min(group)),
                );
            });
        }
        let has_started = matches!(run.state, RunState::Started | RunState::Done);
        run.result = result;
        self.emit(Effect::EndRun {
            command: command.spec.clone(),
            run,
            has_started,
        });
        self.wave_due = Some(command.id);
    }
}
