//! What has become of a project that a pull request has applied, and that its head no longer has.

use std::sync::Arc;

use landfall_core::{Project, Workspace};
use landfall_model::{
    LastChange, Presence, ProjectSnapshot, PullProject, Refusal, survey::Surveyed,
};

use super::{Surveyor, WAS_APPLIED, because, destroy, moves_to};
use crate::source::Source;

pub enum Fate {
    /// Its state is this project's now.
    Succeeded(Box<Project>),
    Undone(Surveyed),
}

impl Surveyor<'_> {
    /// Any workspace can be run by name, but one that the pull request has listed, filled and taken out again is gone.
    pub(super) fn was_taken_off_the_list(&self, project: &PullProject) -> bool {
        let id = project.id();
        let lists = |source: &Source| source.catalog.configured().iter().any(|it| it.id == *id);
        id.workspace != Workspace::default()
            && !lists(self.head)
            && project.last_change().is_some_and(|last| {
                last.owns_all && self.as_applied(last).is_some_and(|it| lists(&it))
            })
    }

    fn as_applied(&self, last_change: &LastChange) -> Option<Source> {
        Source::at(self.engine, self.scope, &last_change.revision.commit).ok()
    }

    pub(super) fn fate(&self, old: &Arc<ProjectSnapshot>, last_change: &LastChange) -> Fate {
        let undo = |snapshot, refusal| {
            Fate::Undone(Surveyed {
                snapshot,
                is_reached: false,
                succeeds: vec![],
                refusal,
            })
        };
        // After the merge, the base no longer says what there was before.
        if self.scope.is_merged() && old.is_for(self.scope) {
            return undo(old.clone(), None);
        }
        let id = old.id();
        let earlier = self.as_applied(last_change);
        let projects: Vec<_> = self.head.all().into_iter().map(|it| it.project).collect();
        // Those that have come since the apply, and whose state may be the same for all that is known.
        let mut newcomers = projects.iter().filter(|it| {
            it.id.workspace == id.workspace
                && earlier
                    .as_ref()
                    .is_none_or(|earlier| !earlier.has_project(&it.id))
                && (old.state.is_none() || self.head.state_of(it).is_none())
        });
        let has_its_address =
            |it: &&Project| old.state.is_some() && self.head.state_of(it) == old.state;
        let is_its_move = |it: &&Project| {
            self.deleted
                .iter()
                .any(|deleted| deleted.id == *id && moves_to(deleted, &it.id))
        };
        let successor = projects
            .iter()
            .find(|it| has_its_address(it) || is_its_move(it));
        if let Some(successor) =
            successor.or_else(|| newcomers.clone().find(|it| it.id.dir == id.dir))
        {
            return Fate::Succeeded(Box::new(successor.clone()));
        }

        // A configuration may stop naming a project whose files stay, as when a hook lists only what has changed.
        let has_files =
            |source: &Source| !last_change.owns_all && source.index.has_dir(&source.catalog, id);
        let base = self
            .base
            .get_or_init(|| Source::at(self.engine, self.scope, &self.revision.base).ok());
        if has_files(self.head) && !last_change.destroyed {
            return undo(
                self.snapshot(because(old.project.clone(), WAS_APPLIED)),
                None,
            );
        }
        if let Some(base) = base
            && !self.head.has_project(id)
            && (base.has_project(id) || has_files(base))
        {
            let project = if base.has_project(id) {
                base.project(id)
            } else {
                old.project.clone()
            };
            let mut snapshot = self.base_snapshot(base, project);
            snapshot
                .extra_args
                .extend(last_change.destroyed.then(destroy));
            return undo(Arc::new(snapshot), None);
        }

        let as_applied = match &earlier {
            Some(earlier) => earlier.snapshot(old.project.clone().into(), &last_change.revision),
            None => ProjectSnapshot::clone(old),
        };
        let snapshot = ProjectSnapshot {
            head: self.scope.head().clone(),
            base_branch: self.scope.base_branch().to_owned(),
            presence: Presence::EarlierPush,
            reasons: vec![WAS_APPLIED.to_owned()],
            extra_args: vec![destroy()],
            ..as_applied
        };
        // Nothing is destroyed unasked that was there before, or that a newcomer may have taken over.
        let refusal = if last_change.destroyed {
            None
        } else if !old.has_local_state()
            && let Some(newcomer) = newcomers.next()
        {
            Some(Refusal::MayHaveMoved {
                to: newcomer.id.clone(),
            })
        } else {
            (!last_change.owns_all).then_some(Refusal::MayHoldMore)
        };
        undo(Arc::new(snapshot), refusal)
    }
}
