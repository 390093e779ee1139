//! A scope's repository at one commit. Reading it blocks.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use landfall_core::{
    Locking, Project, ProjectId, RepoDir, Revision, Scope, Sha, StateAddress, config::Catalog,
    digest,
};
use landfall_inspect::{Error, Options, RepoIndex, Selected, Tree, first_touched};
use landfall_model::{Presence, ProjectSnapshot, Terragrunt, committed_fingerprint, ledger::Entry};

use crate::{Engine, queue::StepError};

pub struct Source {
    pub index: RepoIndex,
    pub catalog: Catalog,
    head: Sha,
    base_branch: String,
    disables_locking: bool,
    /// What hooks have written. Nothing is known of what they made it from.
    written: Vec<String>,
    /// The commit alone, where this has more than that.
    committed: Option<Box<Self>>,
}

impl Source {
    fn new(engine: &Engine, scope: &Scope, tree: Tree) -> Result<Self, Error> {
        let index = Self::index(engine, tree)?;
        let catalog = index.catalog(&engine.rules(scope.repo()).repo, scope.base_branch())?;
        Ok(Self::of(engine, scope, index, catalog))
    }

    fn index(engine: &Engine, tree: Tree) -> Result<RepoIndex, Error> {
        let options = Options {
            environment: engine.runner.terraform_variables().collect(),
            is_environment_certain: engine.cluster.is_none(),
            ..Options::from(&*engine.settings)
        };
        RepoIndex::new(tree, &engine.parse_cache, options)
    }

    fn of(engine: &Engine, scope: &Scope, index: RepoIndex, catalog: Catalog) -> Self {
        Self {
            index,
            catalog,
            head: scope.head().clone(),
            base_branch: scope.base_branch().to_owned(),
            disables_locking: engine.settings.pulls.disable_repo_locking,
            written: Vec::new(),
            committed: None,
        }
    }

    pub fn at(engine: &Engine, scope: &Scope, commit: &Sha) -> Result<Self, Error> {
        Self::with_submodules(engine, scope, commit, &[])
    }

    /// As [`Source::at`], and without its `atlantis.yaml` if that is broken.
    pub fn leniently_at(engine: &Engine, scope: &Scope, commit: &Sha) -> Result<Self, Error> {
        Self::at(engine, scope, commit).or_else(|_| {
            let tree = Tree::from_git(engine.runner.mirror(scope.repo()).git_dir(), commit)?;
            let index = Self::index(engine, tree)?;
            let catalog = index.bare_catalog(&engine.rules(scope.repo()).repo)?;
            Ok(Self::of(engine, scope, index, catalog))
        })
    }

    /// The commit with the files of these submodules.
    pub fn with_submodules(
        engine: &Engine,
        scope: &Scope,
        commit: &Sha,
        submodules: &[(String, PathBuf, Sha)],
    ) -> Result<Self, Error> {
        let mirror = engine.runner.mirror(scope.repo());
        let tree = Tree::from_git(mirror.git_dir(), commit)?;
        if tree.is_self_contained() {
            mirror.note_self_contained(commit);
        }
        let committed = (!submodules.is_empty()).then(|| Self::leniently_at(engine, scope, commit));
        Ok(Self {
            committed: committed.transpose()?.map(Box::new),
            ..Self::new(engine, scope, tree.with_files_of(submodules)?)?
        })
    }

    /// The commit with what hooks have made of it.
    pub fn in_checkout(
        engine: &Engine,
        scope: &Scope,
        root: &Path,
        commit: &Sha,
        mut written: Vec<String>,
    ) -> Result<Self, Error> {
        let mut tree = Tree::from_dir(root)?;
        if root.join(".gitmodules").exists() {
            let mirror = engine.runner.mirror(scope.repo());
            tree = tree.with_submodules_of(&Tree::from_git(mirror.git_dir(), commit)?);
        }
        // What this says of a project is compared as its settings.
        let rules = engine.rules(scope.repo());
        written.retain(|file| file != rules.repo.config_file());
        Ok(Self {
            written,
            committed: Self::leniently_at(engine, scope, commit).ok().map(Box::new),
            ..Self::new(engine, scope, tree)?
        })
    }

    pub fn has_project(&self, id: &ProjectId) -> bool {
        self.index.has_project(&self.catalog, id)
    }

    pub fn is_unlisted_workspace(&self, id: &ProjectId) -> bool {
        self.index.is_unlisted_workspace(&self.catalog, id)
    }

    pub fn all(&self) -> Vec<Selected> {
        self.index.all(&self.catalog)
    }

    pub fn reached(&self, changed: &[String]) -> Result<Vec<Selected>, Error> {
        self.index.reached(&self.catalog, changed)
    }

    /// Today's settings of a project that was chosen earlier.
    pub fn project(&self, id: &ProjectId) -> Project {
        self.with_flags(self.index.project(&self.catalog, id))
    }

    fn with_flags(&self, mut project: Project) -> Project {
        if self.disables_locking {
            project.locking = Locking::Disabled;
        }
        project
    }

    /// As the ledger knows it, for a source that is a commit alone.
    pub fn fingerprint(&self, id: &ProjectId) -> String {
        let project = self.project(id);
        committed_fingerprint(&project, self.index.facts(&project).fingerprint)
    }

    /// As in [`ProjectSnapshot::state`].
    pub fn state_of(&self, project: &Project) -> Option<String> {
        self.index.state_address(project).as_deref().map(digest)
    }

    pub fn heirs(&self) -> Heirs {
        let address = |it: Selected| {
            let project = it.project;
            (
                self.state_of(&project),
                self.index.likely_address(&project),
                project.id,
            )
        };
        Heirs(self.all().into_iter().map(address).collect())
    }

    /// `revision` is the one that this source was read from.
    pub fn snapshot(&self, selected: Selected, revision: &Revision) -> ProjectSnapshot {
        let facts = self.index.facts(&selected.project);
        let likely_state = self.index.likely_address(&selected.project);
        let is_fed_by_hooks = first_touched(&facts.inputs, &self.written).is_some();
        let committed = match &self.committed {
            Some(source) => source.fingerprint(&selected.project.id),
            None => committed_fingerprint(&selected.project, facts.fingerprint.clone()),
        };
        ProjectSnapshot {
            committed: Some(committed).filter(|it| *it != facts.fingerprint),
            reads: self.index.reads(&selected.project),
            is_unlisted: self.is_unlisted_workspace(&selected.project.id),
            project: self.with_flags(selected.project),
            head: self.head.clone(),
            base_branch: self.base_branch.clone(),
            revision: revision.clone(),
            presence: Presence::Head,
            reasons: selected.reasons,
            extra_args: vec![],
            version: facts.version,
            inputs: facts.inputs,
            inputs_are_complete: facts.unknown_inputs.is_empty() && !is_fed_by_hooks,
            fingerprint: facts.fingerprint,
            findings: facts.findings,
            has_backend: facts.has_backend,
            state: facts.state_address.as_deref().map(digest),
            likely_state,
            reported: None,
            former_ids: vec![],
            edits: Default::default(),
            terragrunt: facts.terragrunt.map(|unit| Terragrunt {
                version_constraint: unit.version_constraint,
                stack: unit.stack,
                has_dependencies: !unit.dependencies.is_empty(),
                origin: unit.origin,
            }),
        }
    }
}

/// Each project's certain and likely address.
pub struct Heirs(Vec<(Option<String>, Option<StateAddress>, ProjectId)>);

impl Heirs {
    /// The directory that has the state of a project which is gone.
    pub fn of(&self, gone: &ProjectSnapshot, ledger: &[Entry]) -> Option<&RepoDir> {
        let is_sure = |(state, ..): &&(_, _, _)| gone.state.is_some() && *state == gone.state;
        let whole = gone.likely_state.as_ref().filter(|it| it.is_complete());
        let mut alike = self
            .0
            .iter()
            .filter(|it| whole.is_some() && it.1.as_ref() == whole);
        // An address that several have is a placeholder, which their scripts replace. So is one that applies have belied.
        let applied_to = |id: &ProjectId| {
            ledger
                .iter()
                .find(|it| it.state.project == *id)?
                .state
                .address()
        };
        let is_belied = |id| {
            applied_to(id)
                .zip(applied_to(gone.id()))
                .is_some_and(|(one, other)| one != other)
        };
        let only = alike
            .next()
            .filter(|it| alike.next().is_none() && !is_belied(&it.2));
        self.0.iter().find(is_sure).or(only).map(|it| &it.2.dir)
    }
}

/// Reads sources on a thread where that may block.
pub async fn read<T: Send + 'static>(
    engine: &Arc<Engine>,
    work: impl FnOnce(&Engine) -> Result<T, StepError> + Send + 'static,
) -> Result<T, StepError> {
    let engine = engine.clone();
    blocking(move || work(&engine)).await
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StepError> + Send + 'static,
) -> Result<T, StepError> {
    let span = tracing::Span::current();
    let read = tokio::task::spawn_blocking(move || span.in_scope(work)).await;
    read.map_err(|error| StepError::Errored(format!("reading the repository failed: {error}")))?
}
