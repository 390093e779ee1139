//! One pull request or branch run, for the length of a transaction.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use landfall_core::{ProjectId, Scope, ScopeId, Sha, StatusState, comment::CommandName};

use crate::{
    AuditAction, AuditEntry, Command, CommandId, CommandKind, CommandSpec, Effect, Message, Notice,
    ProjectSnapshot, PullProject, Ran, Rules, Shown, TrackedScope,
    project::{LockEffect, ProjectEvent},
    status::{self, Recorded},
    survey::Projects,
};

/// What the database holds of a scope.
#[derive(Debug, Clone)]
pub struct Stored {
    pub tracked: TrackedScope,
    pub projects: Projects,
    /// Those that have not ended, in order.
    pub commands: Vec<Command>,
    /// The statuses that it stands behind.
    pub statuses: Recorded,
}

impl Stored {
    pub fn new(tracked: TrackedScope) -> Self {
        Self {
            tracked,
            projects: Projects::new(),
            commands: vec![],
            statuses: Recorded::new(),
        }
    }

    pub fn command(&self, id: CommandId) -> Option<&Command> {
        self.commands.iter().find(|command| command.id == id)
    }

    /// A branch run is open until its last command has ended.
    pub fn is_open(&self) -> bool {
        match self.tracked.scope() {
            Scope::Pull(pull) => pull.is_open(),
            Scope::Branch(_) => !self.commands.is_empty(),
        }
    }

    /// The commands whose results the projects rest on.
    pub(crate) fn reporting_commands(&self) -> impl Iterator<Item = CommandId> {
        self.projects.values().flat_map(|project| {
            let plan = match project.plan().map(|plan| plan.shown) {
                Some(Shown::By(command)) => Some(command),
                _ => None,
            };
            plan.into_iter()
                .chain(project.interruption().map(|it| it.reported_by))
        })
    }

    /// A result that the next command may refer to is still on its way to the pull request.
    pub fn awaits_publication(&self) -> bool {
        self.reporting_commands()
            .any(|command| !self.tracked.is_published(command))
    }
}

/// Takes facts through its methods, and answers through [`ScopeState::next_effect`].
pub struct ScopeState {
    pub(crate) stored: Stored,
    pub(crate) id: ScopeId,
    pub(crate) rules: Arc<Rules>,
    /// Unix milliseconds.
    pub(crate) now: i64,
    effects: VecDeque<Effect>,
    changed_projects: BTreeSet<ProjectId>,
    pub(crate) lock_effects: Vec<(ProjectId, LockEffect)>,
    /// The plans that a push keeps, until their wave is released.
    pub(crate) kept: BTreeMap<ProjectId, Ran>,
    /// A run of this command has ended.
    pub(crate) wave_due: Option<CommandId>,
    /// A command or a lock came or went, so there may be something to start or to free.
    pub(crate) is_unsettled: bool,
    are_statuses_current: bool,
}

impl ScopeState {
    pub fn new(stored: Stored, rules: Arc<Rules>, now: i64) -> Self {
        Self {
            id: stored.tracked.scope.id(),
            stored,
            rules,
            now,
            effects: VecDeque::new(),
            changed_projects: BTreeSet::new(),
            lock_effects: vec![],
            kept: BTreeMap::new(),
            wave_due: None,
            is_unsettled: false,
            are_statuses_current: false,
        }
    }

    /// Call it until it gives `None`, and then commit. The statuses always come last.
    pub fn next_effect(&mut self) -> Option<Effect> {
        if let Some(effect) = self.effects.pop_front() {
            return Some(effect);
        }
        if let Some(command) = self.wave_due.take()
            && self
                .stored
                .command(command)
                .is_some_and(|it| it.phase.running().is_some())
        {
            return Some(Effect::NextWave(command));
        }
        // A scope that has ended is about to forget its projects, so their last statuses go first.
        let statuses_go_first = !self.are_statuses_current && !self.stored.is_open();
        if self.is_unsettled && !statuses_go_first {
            self.is_unsettled = false;
            self.are_statuses_current = false;
            return Some(Effect::Settle);
        }
        (!std::mem::replace(&mut self.are_statuses_current, true)).then_some(Effect::UpdateStatuses)
    }

    pub fn id(&self) -> &ScopeId {
        &self.id
    }

    pub fn stored(&self) -> &Stored {
        &self.stored
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    pub fn scope(&self) -> &Scope {
        &self.stored.tracked.scope
    }

    /// With the projects that have changed or gone.
    pub fn finish(self) -> (Stored, BTreeSet<ProjectId>) {
        (self.stored, self.changed_projects)
    }

    /// The forge shows these combined statuses as passed. Where none is on record as sent, ours must replace it.
    pub fn on_green_found(&mut self, commit: &Sha, names: &[CommandName]) {
        for name in names {
            let key = status::Key {
                commit: commit.clone(),
                context: status::Context::Combined(*name),
            };
            if !self
                .stored
                .statuses
                .get(&key)
                .is_some_and(|it| it.is_on_forge)
            {
                let status = status::Status::new(StatusState::Success, status::Reason::Succeeded);
                self.stored.statuses.insert(
                    key,
                    status::Record {
                        status,
                        is_on_forge: true,
                    },
                );
            }
        }
    }

    /// The statuses that are due and differ from those on record.
    pub fn status_changes(&self) -> status::Changes {
        status::Changes::between(
            &self.stored.statuses,
            status::desired(&self.stored, &self.rules),
        )
    }

    /// Records the changes. `others` are the database's other rows for the commits concerned.
    pub fn update_statuses(
        &mut self,
        changes: status::Changes,
        others: &[status::Other],
    ) -> Vec<status::Update> {
        changes.record(&mut self.stored.statuses, others)
    }

    pub(crate) fn emit(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub fn notice(&mut self, notice: Notice) {
        if self.id.pull().is_some() {
            self.emit(Effect::Notice(notice));
        }
    }

    pub(crate) fn send(&mut self, message: Message) {
        self.emit(Effect::Enqueue(message.into()));
    }

    pub(crate) fn audit(&mut self, actor: &str, action: AuditAction, project: Option<&ProjectId>) {
        let entry = AuditEntry::on(self.scope(), self.now, actor, action);
        self.emit(Effect::Audit(AuditEntry {
            project: project.cloned(),
            ..entry
        }));
    }

    pub(crate) fn add_command(&mut self, kind: CommandKind, user: &str) {
        let spec = CommandSpec {
            kind,
            user: user.to_owned(),
            scope: self.scope().clone(),
        };
        self.emit(Effect::AddCommand(Arc::new(spec)));
    }

    pub fn command_added(&mut self, command: Command) {
        self.stored.commands.push(command);
        self.is_unsettled = true;
    }

    /// Changes a command that has not ended.
    pub(crate) fn update_command(&mut self, id: CommandId, change: impl FnOnce(&mut Command)) {
        if let Some(command) = self
            .stored
            .commands
            .iter_mut()
            .find(|command| command.id == id)
        {
            change(command);
            let saved = command.clone();
            self.emit(Effect::SaveCommand(saved));
        }
    }

    pub(crate) fn project(&self, id: &ProjectId) -> Option<&PullProject> {
        self.stored.projects.get(id)
    }

    /// Those that were read for the current head and base branch.
    pub(crate) fn current_projects(&self) -> impl Iterator<Item = &PullProject> {
        self.stored
            .projects
            .values()
            .filter(|project| project.snapshot().is_for(self.scope()))
    }

    pub(crate) fn ids_where(&self, test: impl Fn(&PullProject) -> bool) -> Vec<ProjectId> {
        self.stored
            .projects
            .values()
            .filter(|it| test(it))
            .map(|it| it.id().clone())
            .collect()
    }

    /// Puts the project on record, unless it is.
    pub(crate) fn track(&mut self, snapshot: &Arc<ProjectSnapshot>) {
        if self.project(snapshot.id()).is_none() {
            self.stored
                .projects
                .insert(snapshot.id().clone(), PullProject::new(snapshot.clone()));
            self.changed_projects.insert(snapshot.id().clone());
        }
    }

    pub(crate) fn forget(&mut self, id: &ProjectId) -> Option<PullProject> {
        self.changed_projects.insert(id.clone());
        self.is_unsettled = true;
        self.stored.projects.remove(id)
    }

    /// Every change to a project goes through here.
    pub(crate) fn happen(&mut self, id: &ProjectId, event: ProjectEvent) {
        let Some((id, project)) = self.stored.projects.remove_entry(id) else {
            return;
        };
        let (project, effect) = project.transition(event);
        if let Some(effect) = effect {
            self.lock_effects.push((id.clone(), effect));
            self.is_unsettled = true;
        }
        self.changed_projects.insert(id.clone());
        self.stored.projects.insert(id, project);
    }
}
