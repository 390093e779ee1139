//! An apply meets a base that has moved, with a project whose inputs are not complete.
//!
//! Only a new plan can tell whether that project's plan still holds. So the apply pauses between two
//! waves, a [`CommandKind::Recheck`] plans at the tip as any plan command would, hooks included, and the
//! apply takes up its waves again.

use std::sync::Arc;

use landfall_core::{ProjectId, Revision, Sha};

use crate::{
    Command, CommandId, CommandKind, Effect, Ending, Held, NewRun, Phase, Presence,
    ProjectSnapshot, ProjectState, PullProject, Run, RunRequest, Running, ScopeState,
    project::ProjectEvent,
    survey::{Pick, Survey},
    waves::NEXT_WAVE,
};

/// For one apply, so that it ends on a base that keeps moving.
const MOST_RECHECKS: u8 = 3;

impl ScopeState {
    /// Keeps an apply that the gate has turned back at `tip` for after a recheck, if one may follow.
    pub(super) fn hold_for_recheck(&mut self, command: &Command, run: &Run, tip: &Sha) -> bool {
        let running = command.phase.running();
        if command.stop.is_some() || running.is_none_or(|it| it.rechecks.count >= MOST_RECHECKS) {
            return false;
        }
        self.update_running(command.id, |running| {
            running.rechecks.held.push(Held {
                project: run.project().clone(),
                tip: tip.clone(),
            })
        });
        self.reissue(command, run.clone(), run.request.project.clone());
        true
    }

    /// Whether the command's next wave has to wait for a recheck, which this starts if it is due.
    pub(super) fn pauses_for_recheck(&mut self, command: &Command) -> bool {
        let spec = &command.spec;
        if spec.is_recheck() {
            return false;
        }
        if self.stored.commands.iter().any(|it| it.spec.is_recheck()) {
            return true;
        }
        let Some(Running { rechecks, .. }) = command.phase.running() else {
            return false;
        };
        let is_overtaken = !spec.scope.has_same_change(self.scope())
            || spec.scope.is_open_pull() != self.scope().is_open_pull();
        if rechecks.held.is_empty() || command.stop.is_some() || is_overtaken {
            return false;
        }
        let goes_along = |id: &&ProjectId| match self.project(id).map(PullProject::state) {
            // The gate would turn it back too, a wave later.
            Some(ProjectState::Planned(plan)) => {
                !plan.is_exempt_from_recheck && self.stored.tracked.was_seen(plan.shown, spec)
            }
            // An earlier wave has applied it, which no longer counts without a plan.
            Some(ProjectState::Applied(_)) => true,
            _ => false,
        };
        let kind = CommandKind::Recheck {
            held: rechecks.held.clone(),
            others: rechecks
                .incomplete
                .iter()
                .filter(goes_along)
                .cloned()
                .collect(),
        };
        self.update_running(command.id, |running| {
            running.rechecks.held.clear();
            running.rechecks.count += 1;
        });
        self.add_command(kind, &spec.user);
        true
    }

    /// Lets the apply go on that has waited for this recheck.
    pub(super) fn resume_after(&mut self, recheck: &Command, ending: &Ending) {
        let mut commands = self.stored.commands.iter();
        let Some(apply) = commands.find(|it| it.id != recheck.id && it.phase.running().is_some())
        else {
            return;
        };
        let id = apply.id;
        let base = ending.revision.as_ref().map(|it| &it.base);
        let is_left_behind = |held: &Held| {
            self.project(&held.project).is_some_and(|it| {
                let planned_on = &it.snapshot().revision.base;
                it.plan().is_some() && *planned_on != held.tip && Some(planned_on) != base
            })
        };
        // What has stopped it, such as a conflict or a lock, would stop the next one.
        let was_in_vain = matches!(&recheck.spec.kind, CommandKind::Recheck { held, .. } if held.iter().any(is_left_behind));
        self.update_running(id, |running| {
            if let Some(revision) = &ending.revision {
                Arc::make_mut(&mut running.setup).revision = revision.clone();
            }
            if was_in_vain {
                running.rechecks.count = MOST_RECHECKS;
            }
        });
        self.wave_due = Some(id);
    }

    /// The project as a recheck has read it, if the run was drafted before that.
    pub(super) fn as_rechecked(
        &self,
        command: &Command,
        run: &Run,
    ) -> Option<Arc<ProjectSnapshot>> {
        let project = self.project(run.project())?;
        let (drafted, now) = (&run.request.project, project.snapshot());
        let was_rechecked = command.phase.running()?.rechecks.count > 0
            && project.has_plan_of_this_base()
            && now.is_for_same_change(drafted)
            && now.revision != drafted.revision;
        was_rechecked.then(|| now.clone())
    }

    /// Ends a run with no result, and has one like it go next.
    pub(super) fn reissue(&mut self, command: &Command, run: Run, project: Arc<ProjectSnapshot>) {
        let kind = run.request.kind.clone();
        self.emit(Effect::AddRun(NewRun {
            command: command.id,
            position: run.position,
            wave: NEXT_WAVE,
            request: RunRequest { project, kind },
            result: None,
        }));
        self.emit(Effect::EndRun {
            command: command.spec.clone(),
            run,
            has_started: false,
        });
        self.wave_due = Some(command.id);
    }

    /// The projects on record have been found to be all, with the base at `tip`.
    pub(super) fn note_base(&mut self, tip: &Sha) {
        if !self.scope().is_open_pull() || !self.rules.merges_base() {
            return;
        }
        for id in self.ids_where(|it| it.is_unchecked() != it.is_unchecked_at(tip)) {
            self.happen(&id, ProjectEvent::BaseSeen(tip.clone()));
        }
    }

    pub(super) fn update_running(&mut self, id: CommandId, change: impl FnOnce(&mut Running)) {
        self.update_command(id, |command| {
            if let Phase::Running(running) = &mut command.phase {
                change(running)
            }
        });
    }
}

/// What a recheck plans, for each project that still has a plan or an apply to check.
pub(crate) fn pick(
    project: &PullProject,
    held_at: Option<&Sha>,
    survey: Option<&Survey>,
    renew: &dyn Fn(&Arc<ProjectSnapshot>) -> Arc<ProjectSnapshot>,
) -> Option<Pick> {
    let planned = project.snapshot();
    let is_still_there = survey.is_none_or(|survey| {
        let found = survey.get(planned.id());
        found.is_some_and(|it| it.snapshot.presence == Presence::Head)
    });
    let fresh = match planned.presence {
        Presence::Head if is_still_there => renew(planned),
        // It is read from the base, in which the gate has just found its known inputs unchanged.
        Presence::Base => Arc::new(ProjectSnapshot {
            revision: Revision {
                head: planned.revision.head.clone(),
                base: held_at?.clone(),
                commit: held_at?.clone(),
            },
            ..ProjectSnapshot::clone(planned)
        }),
        Presence::Head | Presence::EarlierPush => return None,
    };
    project.can_be_rechecked().then(|| fresh.into())
}
