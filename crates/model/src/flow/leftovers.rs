//! What a pull request leaves behind: applied and not merged, or merged and not applied.
//!
//! Such a project stays on record and holds no lock. Its plans are of the base branch, and its apply takes the lock.

use std::collections::BTreeSet;

use landfall_core::{
    ProjectId, PullState, Scope,
    comment::{Action, CommandName, Repair, Request},
};

use crate::{
    Effect, Notice, Presence, ProjectSnapshot, ProjectState, PullProject, Refusal, ScopeState,
    asks_to_destroy, destroys_all,
    ledger::{Origin, Posting},
    project::ProjectEvent,
    survey::Survey,
    tracked::Absorbed,
};

impl ScopeState {
    /// Whether a leftover has moved on to the base branch's files. One that was interrupted still has the pull request's,
    /// whose apply may yet report its success.
    pub(super) fn is_mending(&self, project: &PullProject) -> bool {
        project.is_leftover() && Origin::of_run(self.scope(), project.snapshot()) == Origin::Branch
    }

    /// Its files have more than the pull request's merge has brought, which its reviewers could not know of.
    pub(super) fn is_past_merge(&self, project: &ProjectSnapshot) -> bool {
        let state = self.scope().pull().map(|pull| &pull.state);
        matches!(state, Some(PullState::Merged { commit, .. }) if *commit != project.revision.commit)
    }

    /// A plan of all that a merge has left is followed by an apply of all, which must destroy no deleted project.
    pub(super) fn discard_destroys(&mut self) {
        for id in self.ids_where(|it| it.is_undestroyed(self.scope()) && it.plan().is_some()) {
            self.happen(&id, ProjectEvent::LeftOver { keeps_state: false });
        }
    }

    /// Whether a pull request that has ended takes this comment.
    pub(super) fn mends_leftovers(&self, request: &Request) -> bool {
        let mut leftovers = self.stored.projects.values().filter(|it| it.is_leftover());
        let is_mending = matches!(
            request.action,
            Action::Plan
                | Action::Apply { .. }
                | Action::ApprovePolicies { .. }
                | Action::Repair(Repair::List { .. } | Repair::ForceUnlock { .. })
        );
        // On one that was not merged, a plain `plan` must not be taken for a plan of its change.
        let is_meant = request.reverts || self.scope().is_merged();
        is_mending
            && leftovers
                .any(|it| is_meant || *it.state() != ProjectState::Closed || it.is_interrupted())
    }

    pub(super) fn admit_revert(&self) -> Result<(), Refusal> {
        match self.scope().is_on_base() && !self.scope().is_merged() {
            true => Ok(()),
            false => Err(Refusal::NothingToRevert),
        }
    }

    pub(super) fn has_leftovers(&self) -> bool {
        self.stored.projects.values().any(PullProject::is_leftover)
    }

    /// It was merged while it was not known what it reaches. The plan's hooks are run to find out only if they have never
    /// seen this head.
    pub(super) fn may_leave_unknown_projects(&self) -> bool {
        let (rules, tracked) = (&self.rules, &self.stored.tracked);
        let was_surveyed = tracked.surveyed_head.as_ref() == Some(self.scope().head());
        tracked.surveyed_base().is_none()
            && rules.repo.allows_branch(self.scope().base_branch())
            && (rules.pre_hooks(CommandName::Plan).is_empty() || !was_surveyed)
            && self
                .scope()
                .pull()
                .is_some_and(|pull| !rules.refuses_fork(pull))
    }

    /// Takes the last look at a pull request that was merged. `survey` is `None` if that has failed.
    pub(super) fn take_merged_survey(&mut self, survey: Option<&Survey>) {
        let is_unknown = self.may_leave_unknown_projects();
        match survey {
            Some(survey) if is_unknown => self.take_survey(survey, false),
            Some(survey) => self.note_deletions(survey),
            None if is_unknown && self.current_projects().next().is_none() => {
                self.notice(Notice::MergedUnsurveyed)
            }
            None => {}
        }
    }

    /// Once the deletion of a project is merged, what it has left can still be destroyed from here.
    pub(super) fn note_deletions(&mut self, survey: &Survey) {
        if !self.scope().is_merged() {
            self.stored.tracked.deletes_projects |= !survey.deleted.is_empty();
            return;
        }
        let mut undestroyed = Vec::new();
        for snapshot in &survey.deleted {
            let id = snapshot.id();
            let is_seen_to = |it: &PullProject| {
                let is_done_or_due = it.is_settled(self.scope())
                    || (it.is_merged_unapplied(self.scope()) && it.plan().is_some());
                it.is_leftover()
                    || it.is_interrupted()
                    || (is_done_or_due && destroys_all(&it.snapshot().extra_args))
            };
            if !self.project(id).is_some_and(is_seen_to) {
                self.forget(id);
                self.track(snapshot);
                self.happen(id, ProjectEvent::LeftOver { keeps_state: false });
                undestroyed.push(id.clone());
            }
        }
        if !undestroyed.is_empty() {
            self.notice(Notice::Undestroyed(undestroyed));
        }
    }

    /// A survey that comes before the news of the merge finds that the change reaches nothing.
    pub(super) fn note_absorbed(&mut self, survey: &Survey) {
        let absorbed = &mut self.stored.tracked.absorbed;
        absorbed.take_if(|it| it.base != survey.base);
        if absorbed.is_some()
            || !self.scope().is_open_pull()
            || survey.projects.iter().any(|it| it.is_reached)
        {
            return;
        }
        let owed = self.current_projects().filter(|it| {
            it.is_reached() && !it.is_settled(self.scope()) && !it.snapshot().applies_after_merge()
        });
        let projects: Vec<_> = owed.map(|it| it.snapshot().clone()).collect();
        self.stored.tracked.absorbed = (!projects.is_empty()).then(|| Absorbed {
            base: survey.base.clone(),
            projects,
        });
    }

    /// Puts those back on record, if it was this pull request's own merge that had brought them to the base.
    pub(super) fn recall_absorbed(&mut self) {
        let is_own = |it: &Absorbed, scope: &Scope| {
            let state = scope.pull().map(|pull| &pull.state);
            matches!(state, Some(PullState::Merged { commit, .. }) if *commit == it.base)
        };
        let absorbed = self.stored.tracked.absorbed.take();
        let absorbed = absorbed.filter(|it| is_own(it, self.scope()));
        for snapshot in absorbed.into_iter().flat_map(|it| it.projects) {
            let id = snapshot.id().clone();
            self.track(&snapshot);
            let event = ProjectEvent::Surveyed {
                snapshot,
                is_reached: true,
            };
            self.happen(&id, event);
        }
    }

    /// Keeps what a scope that has ended leaves behind, and forgets the rest. Returns what is newly left.
    pub(super) fn sort_out_projects(&mut self) -> Vec<ProjectId> {
        let scope = self.scope().clone();
        let is_merge_unfinished = self
            .stored
            .projects
            .values()
            .any(|it| it.is_merged_unapplied(&scope));
        let may_reopen = scope.pull().is_some() && !scope.is_merged();
        let mut left = Vec::new();
        // What is still to be applied may bring these other outputs.
        let downstream: BTreeSet<_> = self.downstream_of_changes().into_iter().cloned().collect();
        for id in self.ids_where(|it| !(is_merge_unfinished && it.snapshot().applies_after_merge()))
        {
            let project = &self.stored.projects[&id];
            let is_settled = project.is_settled(&scope) && !downstream.contains(&id);
            let snapshot = project.snapshot().clone();
            let is_mending = self.is_mending(project);
            // Its last plan was of files that the base branch has.
            let is_as_base = is_settled
                && match may_reopen {
                    true => {
                        is_mending
                            || (!project.is_reached()
                                && snapshot.presence != Presence::Base
                                && project.rests_on_own_files())
                    }
                    false => true,
                };
            let is_left = match scope.pull() {
                _ if is_as_base => false,
                _ if project.is_leftover() => true,
                None => scope.is_on_base() && project.plan().is_some(),
                Some(_) if may_reopen => project.last_change().is_some(),
                // A person has given up what the merge could not apply.
                Some(_)
                    if snapshot.applies_after_merge()
                        && *project.state() == ProjectState::Closed =>
                {
                    false
                }
                Some(_) => project.is_reached() || project.last_change().is_some(),
            };
            let (is_news, is_interrupted) = (!project.is_leftover(), project.is_interrupted());
            // A plan of the pull request's own files is of no use now.
            let keeps_state = is_mending
                || scope.pull().is_none()
                || (is_interrupted && project.plan().is_none());
            let since = project.planned_at();
            if is_as_base
                && snapshot.presence == Presence::Head
                && !snapshot.has_own_variables()
                && !asks_to_destroy(&snapshot.extra_args)
                && (scope.is_on_base() || project.last_change().is_some())
            {
                self.emit(Effect::Post(snapshot, Posting::Agrees { since }));
            }
            if is_left {
                self.happen(&id, ProjectEvent::LeftOver { keeps_state });
                left.extend(is_news.then_some(id));
            } else if !is_interrupted {
                self.forget(&id);
            }
        }
        // A late outcome may put one project back on record, which must not pass for all.
        if !is_merge_unfinished {
            self.stored.tracked.coverage = crate::Coverage::Unknown;
        }
        left
    }
}
