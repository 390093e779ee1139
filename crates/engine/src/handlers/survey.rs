//! Finds all that a pull request's head reaches, and what has become of the projects that it has applied.

use std::{
    cell::{LazyCell, OnceCell},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use landfall_core::{
    Project, ProjectId, Revision, Scope, Workspace,
    comment::{CommandName, Target},
    upgrade::Edits,
};
use landfall_inspect::{Deleted, Selected};
use landfall_model::{
    DeletedProject, LastChange, Presence, ProjectSnapshot, PullProject, Refusal, StateRef,
    ledger::Entry,
    survey::{Pick, Projects, Survey, Surveyed},
};

use crate::{Engine, git::Change, queue::StepError, source::Source};

const WAS_APPLIED: &str = "applied from this pull request, and no longer part of its change";
const IS_DELETED: &str = "deleted by this pull request";

pub struct Surveyor<'a> {
    engine: &'a Engine,
    scope: &'a Scope,
    head: &'a Source,
    revision: &'a Revision,
    change: &'a Change,
    ledger: &'a [Entry],
    deleted: Vec<Deleted>,
    /// The commit that the change is measured from.
    before: OnceCell<Option<Source>>,
    base: OnceCell<Option<Source>>,
}

/// What has become of an applied project that the head no longer has.
enum Fate {
    /// Its state is this project's now.
    Succeeded(Box<Project>),
    Undone(Surveyed),
}

impl<'a> Surveyor<'a> {
    pub fn new(
        engine: &'a Engine,
        scope: &'a Scope,
        head: &'a Source,
        revision: &'a Revision,
        change: &'a Change,
        ledger: &'a [Entry],
    ) -> Self {
        let mut surveyor = Self {
            engine,
            scope,
            head,
            revision,
            change,
            ledger,
            deleted: vec![],
            before: OnceCell::new(),
            base: OnceCell::new(),
        };
        if head.index.may_have_deleted(&change.files)
            && let Some(before) = surveyor.before()
        {
            surveyor.deleted = head
                .index
                .deleted(&before.index, &before.catalog, &change.files);
            surveyor.find_earlier_moves();
        }
        surveyor
    }

    /// A project may be moved in two steps, of which this is the one that deletes the old directory.
    fn find_earlier_moves(&mut self) {
        let Some(before) = self.before.get().and_then(Option::as_ref) else {
            return;
        };
        let heirs = LazyCell::new(|| self.head.heirs());
        for deleted in self.deleted.iter_mut().filter(|it| it.moved_to.is_none()) {
            let gone = before.snapshot(before.project(&deleted.id).into(), self.revision);
            deleted.moved_to = heirs.of(&gone, self.ledger).cloned();
        }
    }

    /// It is read only when it is needed. A mistake there is not this pull request's.
    fn before(&self) -> Option<&Source> {
        let read = || Source::at(self.engine, self.scope, &self.change.before).ok();
        self.before.get_or_init(read).as_ref()
    }

    /// Tells each project that is to be planned which versions the pull request asks for anew.
    pub fn note_edits(&self, picks: &mut [Pick]) {
        if !self.scope.is_open_pull() || picks.is_empty() {
            return;
        }
        // What hooks write is not known for the base, so it is left out on both sides.
        let rules = self.engine.rules(self.scope.repo());
        let committed = (!rules.pre_hooks(CommandName::Plan).is_empty())
            .then(|| Source::at(self.engine, self.scope, &self.revision.commit));
        let after = committed.as_ref().map_or(Ok(self.head), Result::as_ref);
        let (Some(before), Ok(after)) = (self.before(), after) else {
            return;
        };
        let asked = |source: &Source, id: &ProjectId| {
            (source.index.has_dir(&source.catalog, id))
                .then(|| source.index.asked(&source.project(id)))
        };
        for Pick { project, .. } in picks {
            let base = project.ids().find_map(|id| asked(before, id));
            let Some((mut base, head)) = base.zip(asked(after, project.id())) else {
                continue;
            };
            // Hooks have had their say in the version, and might on the base too.
            if head.version != project.version {
                base.version.clone_from(&head.version);
            }
            let edits = Edits::between(base, head);
            if edits != project.edits {
                Arc::make_mut(project).edits = edits;
            }
        }
    }

    pub fn snapshot(&self, selected: Selected) -> Arc<ProjectSnapshot> {
        let mut snapshot = self.head.snapshot(selected, self.revision);
        let moved_here = self.deleted.iter().filter(|it| moves_to(it, snapshot.id()));
        snapshot.former_ids = moved_here.map(|it| it.id.clone()).collect();
        Arc::new(snapshot)
    }

    /// A project that was chosen before, at this revision and with the arguments that it had.
    pub fn renew(&self, old: &Arc<ProjectSnapshot>) -> Arc<ProjectSnapshot> {
        let is_back = self.scope.is_on_base() && self.head.has_project(old.id());
        if old.presence != Presence::Head && old.is_for(self.scope) && !is_back {
            let mut same = old.clone();
            self.take_todays_settings(&mut same);
            return same;
        }
        let project = if self.head.has_project(old.id()) {
            self.head.project(old.id())
        } else {
            old.project.clone()
        };
        let selected = Selected {
            project,
            reasons: old.reasons.clone(),
        };
        let mut new = self.head.snapshot(selected, self.revision);
        if old.is_for(self.scope) && old.presence == Presence::Head {
            new.extra_args.clone_from(&old.extra_args);
            new.former_ids.clone_from(&old.former_ids);
        }
        Arc::new(new)
    }

    /// A requirement that has been added since the plan holds. All else is as it was planned.
    pub fn take_todays_settings(&self, planned: &mut Arc<ProjectSnapshot>) {
        let own = (planned.presence != Presence::Head)
            .then(|| Source::at(self.engine, self.scope, &planned.revision.commit));
        let source = own.as_ref().map_or(Ok(self.head), Result::as_ref);
        if let Some(source) = source.ok().filter(|it| it.has_project(planned.id())) {
            let project = source.project(planned.id());
            if project != planned.project {
                Arc::make_mut(planned).project = project;
            }
        }
    }

    pub fn deleted_projects(&self) -> Vec<DeletedProject> {
        let announce = |it: &Deleted| DeletedProject {
            project: it.id.clone(),
            resources: it.resources.clone(),
            moved_to: it.moved_to.clone(),
        };
        self.deleted.iter().map(announce).collect()
    }

    pub fn deletes(&self, target: &Target) -> bool {
        self.deleted
            .iter()
            .any(|it| target.dir.as_ref() == Some(&it.id.dir) && it.moved_to.is_none())
    }

    /// Projects that the pull request deletes are planned as the base has them.
    pub fn as_on_base(&self, target: &Target) -> Result<Vec<Arc<ProjectSnapshot>>, StepError> {
        let base = Source::at(self.engine, self.scope, &self.revision.base)?;
        let selected = base.index.targeted(&base.catalog, target, None)?;
        Ok(selected
            .into_iter()
            .map(|it| Arc::new(self.base_snapshot(&base, it.project)))
            .collect())
    }

    fn base_snapshot(&self, base: &Source, project: Project) -> ProjectSnapshot {
        let revision = Revision {
            commit: self.revision.base.clone(),
            ..self.revision.clone()
        };
        ProjectSnapshot {
            presence: Presence::Base,
            ..base.snapshot(because(project, IS_DELETED), &revision)
        }
    }

    pub fn survey(&self, tracked: &Projects) -> Result<Survey, StepError> {
        let found = |snapshot, is_reached| Surveyed {
            snapshot,
            is_reached,
            succeeds: vec![],
            refusal: None,
        };
        let mut reached = self.head.reached(&self.change.files)?;
        reached.extend(self.live_workspaces(&reached));
        let mut projects: Vec<_> = reached
            .into_iter()
            .map(|it| found(self.snapshot(it), true))
            .collect();
        let mut places: BTreeMap<_, _> = projects
            .iter()
            .map(|it| it.snapshot.id().clone())
            .zip(0..)
            .collect();
        let mut gone = Vec::new();
        for (id, project) in tracked {
            if places.contains_key(id) {
                continue;
            }
            if self.head.has_project(id) && !self.was_taken_off_the_list(project) {
                let mut selected = Selected::from(self.head.project(id));
                selected
                    .reasons
                    .extend(project.last_change().map(|_| WAS_APPLIED.to_owned()));
                places.insert(id.clone(), projects.len());
                projects.push(found(self.snapshot(selected), false));
            } else if let Some(last_change) = project.last_change() {
                gone.push((project.snapshot(), last_change));
            }
        }
        for found in &mut projects {
            let last_change = tracked
                .get(found.snapshot.id())
                .and_then(|it| it.last_change());
            // A push must not bring back a workspace that was destroyed on purpose.
            if found.snapshot.is_unlisted
                && self.scope.is_open_pull()
                && last_change.is_some_and(|it| it.destroyed)
            {
                Arc::make_mut(&mut found.snapshot)
                    .extra_args
                    .push(destroy());
            }
            let applied_to = last_change.and_then(|it| it.state.as_ref());
            if applied_to
                .zip(found.snapshot.state.as_ref())
                .is_some_and(|(then, now)| then != now)
            {
                found.refusal = Some(Refusal::StateMoved);
            }
        }
        for (old, last_change) in gone {
            match self.fate(old, last_change) {
                Fate::Undone(undo) => projects.push(undo),
                Fate::Succeeded(successor) => {
                    let place = *places.entry(successor.id.clone()).or_insert_with(|| {
                        projects.push(found(
                            self.snapshot(because(*successor, WAS_APPLIED)),
                            false,
                        ));
                        projects.len() - 1
                    });
                    projects[place].succeeds.push(old.id().clone());
                }
            }
        }
        Ok(Survey {
            base: self.revision.base.clone(),
            projects,
            deleted: self.undestroyed(),
        })
    }

    /// The unlisted workspaces of discovered projects that were applied for this base branch.
    fn live_workspaces(&self, reached: &[Selected]) -> Vec<Selected> {
        let is_live = |it: &&Entry| {
            it.is_live_on(self.scope.base_branch())
                && self.head.is_unlisted_workspace(&it.state.project)
        };
        let live: Vec<_> = self
            .ledger
            .iter()
            .filter(is_live)
            .map(|it| &it.state)
            .collect();
        let ids: BTreeSet<_> = live.iter().map(|it| &it.project).collect();
        let is_moved = |it: &&&StateRef| !self.head.has_project(&it.project);
        let moved: BTreeSet<_> = live
            .iter()
            .filter(is_moved)
            .filter_map(|it| it.state.as_ref())
            .collect();
        let workspaces: BTreeSet<_> = ids.iter().map(|it| &it.workspace).collect();
        let listed: BTreeSet<_> = self
            .head
            .catalog
            .configured()
            .iter()
            .map(|it| &it.id.dir)
            .collect();

        let mut found = Vec::new();
        for Selected { project, reasons } in reached
            .iter()
            .filter(|it| !listed.contains(&it.project.id.dir))
        {
            for &workspace in workspaces.iter().filter(|it| ***it != project.id.workspace) {
                let id = ProjectId {
                    workspace: workspace.clone(),
                    ..project.id.clone()
                };
                let project = LazyCell::new(|| self.head.project(&id));
                let has_moved_here = || {
                    self.head
                        .state_of(&project)
                        .is_some_and(|it| moved.contains(&it))
                };
                // A state in the checkout has ended with its pull request.
                let is_kept =
                    || project.workflow.is_some() || self.head.index.facts(&project).has_backend;
                if (ids.contains(&id) || (!moved.is_empty() && has_moved_here())) && is_kept() {
                    found.push(Selected {
                        project: project.clone(),
                        reasons: reasons.clone(),
                    });
                }
            }
        }
        found
    }

    /// The ledger knows of the workspaces that only a hook or a comment has named, and which states are empty.
    fn undestroyed(&self) -> Vec<Arc<ProjectSnapshot>> {
        let revision = Revision {
            head: self.revision.head.clone(),
            base: self.change.before.clone(),
            commit: self.change.before.clone(),
        };
        let gone = Vec::from_iter(
            self.deleted
                .iter()
                .filter(|it| it.moved_to.is_none())
                .map(|it| &it.id),
        );
        let mut ids: BTreeSet<_> = gone.iter().copied().collect();
        for entry in self.ledger.iter().filter(|_| self.scope.is_merged()) {
            let id = &entry.state.project;
            if entry.is_empty {
                ids.remove(id);
            } else if gone.iter().any(|it| it.dir == id.dir)
                && !gone.iter().any(|it| it.has_same_place(id))
            {
                ids.insert(id);
            }
        }
        let as_before = |id: &ProjectId| {
            let before = self.before()?;
            Some(ProjectSnapshot {
                presence: Presence::Base,
                ..before.snapshot(because(before.project(id), IS_DELETED), &revision)
            })
        };
        ids.into_iter()
            .filter_map(as_before)
            .filter(|it| !it.has_local_state())
            .map(Arc::new)
            .collect()
    }

    /// Any workspace can be run by name, but one that the pull request has listed, filled and taken out again is gone.
    fn was_taken_off_the_list(&self, project: &PullProject) -> bool {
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

    fn fate(&self, old: &Arc<ProjectSnapshot>, last_change: &LastChange) -> Fate {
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

fn moves_to(deleted: &Deleted, id: &ProjectId) -> bool {
    deleted.moved_to.as_ref() == Some(&id.dir) && deleted.id.workspace == id.workspace
}

fn because(project: Project, reason: &str) -> Selected {
    Selected {
        project,
        reasons: vec![reason.to_owned()],
    }
}

fn destroy() -> String {
    "-destroy".to_owned()
}
