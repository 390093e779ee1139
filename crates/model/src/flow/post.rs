//! What the end of a change tells the ledger.

use crate::{
    Command, Effect, Presence, PullProject, Ran, Run, ScopeState,
    arguments::reach_the_plan,
    asks_to_destroy, destroys_all,
    ledger::{self, Origin, Posting},
    project::{ChangeEnd, EndedChange},
};

impl ScopeState {
    pub(super) fn post_change(
        &mut self,
        command: &Command,
        run: &Run,
        change: &EndedChange,
        ran: Option<&Ran>,
    ) {
        let project = &change.snapshot;
        let has_succeeded = change.end == ChangeEnd::Complete;
        let is_whole = change.is_apply
            && project.presence == Presence::Head
            && project.narrowing().is_none()
            && !asks_to_destroy(&project.extra_args)
            && !project.has_own_variables();
        let is_opaque = !self
            .project(project.id())
            .is_some_and(PullProject::rests_on_own_files);
        let origin = Origin::of_run(self.scope(), project);
        let counts_anyway = matches!(change.end, ChangeEnd::Interrupted { .. })
            || (has_succeeded && is_whole && origin == Origin::Branch)
            || project.has_scripts();
        // An apply of no changes leaves nothing of its pull request behind.
        let is_idle = !counts_anyway
            && self
                .plan_applied_by(run)
                .is_some_and(|it| !it.outline.has_changes);
        // Terraform has turned the plan down, since somebody else's change has come first.
        let is_void = !project.has_scripts()
            && !change.is_late
            && ran.is_some_and(|it| it.progress.plan_is_stale && !it.progress.touched_state);
        let entered = (change.may_have_changed() && !is_idle && !is_void).then(|| ledger::Change {
            scope: self.id.clone(),
            origin,
            branch: Some(self.scope().base_branch().to_owned()),
            commit: match origin {
                Origin::Branch => project.revision.commit.clone(),
                _ => project.head.clone(),
            },
            by: command.spec.actor().to_owned(),
            began_at: self.now,
            at: self.now,
            run: Some(run.id),
            end: match (has_succeeded, is_whole) {
                (true, true) if is_opaque && origin != Origin::Branch => ledger::End::Opaque,
                (true, true) => ledger::End::Whole,
                (true, false) => ledger::End::Part,
                (false, _) => ledger::End::Failed,
            },
        });
        // A script may have ignored `-destroy`.
        let counts = self.plan_applied_by(run).and_then(|it| it.outline.counts);
        let has_emptied = has_succeeded
            && destroys_all(&project.extra_args)
            && reach_the_plan(project.project.workflow.as_ref())
            && counts.is_some_and(|it| it.only_destroys());
        let posting = Posting::Ended {
            run: run.id,
            change: entered.map(Box::new),
            planned_at: self
                .project(project.id())
                .map_or(0, PullProject::planned_at),
            used: ran
                .filter(|_| has_succeeded && change.is_apply)
                .and_then(|it| it.details.used()),
            inventory: ran.and_then(|it| it.inventory.clone()),
            has_emptied,
        };
        self.emit(Effect::Post(project.clone(), posting));
    }
}
