//! Finds all that a pull request's head reaches, and what has become of the projects that it has applied.

mod fate;
mod workspaces;

use std::{
    cell::{LazyCell, OnceCell},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use landfall_core::{
    Project, ProjectId, Revision, Scope,
    comment::{CommandName, Target},
    upgrade::Edits,
};
use landfall_inspect::{Deleted, Selected};
use landfall_model::{
    DeletedProject, Presence, ProjectSnapshot, Refusal,
    ledger::Entry,
    survey::{Pick, Projects, Survey, Surveyed},
};

use self::fate::Fate;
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
            let Some(own) = tracked.get(found.snapshot.id()) else {
                continue;
            };
            if let Some(arguments) = self.destroying(&found.snapshot, own) {
                Arc::make_mut(&mut found.snapshot).extra_args = arguments;
            }
            let applied_to = own.last_change().and_then(|it| it.state.as_ref());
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
