//! Terraform state that lies in a checkout. The database keeps it for the scope, under a name that says whose it is:
//!
//! - `dir/workspace/[name/]terraform.tfstate` for a project with no backend;
//! - `dir/workspace/[name/]/path` for one at another path of the checkout, or at another [`State::location`];
//! - `workspace//path` for one that was found in a clone, and is not known to be any project's.

use std::path::{Path, PathBuf};

use anyhow::Result;
use landfall_core::{ProjectId, ScopeId, digest};
use landfall_model::{Presence, ProjectSnapshot, RunId, Stored};
use landfall_runner::{Rescued, State};

use crate::{Engine, queue::retry_while_db_down, tx};

const DEFAULT_FILE: &str = "terraform.tfstate";

/// The name of a project's file that is never laid out by a path of its own.
pub fn name(project: &ProjectId, file: &str) -> String {
    let name = project.name.as_ref().map(|name| format!("{name}/"));
    format!(
        "{}/{}/{}{file}",
        project.dir,
        project.workspace,
        name.unwrap_or_default()
    )
}

/// Where Terraform keeps the state of a project with no backend.
fn default_path(project: &ProjectId) -> PathBuf {
    let mut path = PathBuf::new();
    path.extend((!project.dir.is_root()).then(|| project.dir.as_str()));
    if !project.workspace.is_default() {
        path.extend(["terraform.tfstate.d", project.workspace.as_str()]);
    }
    path.join(DEFAULT_FILE)
}

fn name_by_path(project: &ProjectId, state: &State) -> String {
    name(project, &format!("/{}", state.location().display()))
}

async fn names(engine: &Engine, scope: &ScopeId) -> Result<Vec<String>> {
    let files = engine.store.view(scope).await?.state_files().await?;
    Ok(files.into_iter().map(|file| file.name).collect())
}

/// Those of `names` that begin with `prefix`, with the path that follows it.
fn by_path(names: &[String], prefix: String) -> impl Iterator<Item = (String, PathBuf)> {
    let split = move |name: &String| Some((name.clone(), name.strip_prefix(&prefix)?.into()));
    names.iter().filter_map(split)
}

/// A project's own, with their paths.
fn owned(names: &[String], project: &ProjectId, with_default: bool) -> Vec<(String, PathBuf)> {
    let default = (name(project, DEFAULT_FILE), default_path(project));
    let default = Some(default).filter(|(name, _)| with_default && names.contains(name));
    default
        .into_iter()
        .chain(by_path(names, name(project, "/")))
        .collect()
}

/// Under which name a project's states are kept. One that has none yet may have had another name.
async fn owner(
    engine: &Engine,
    scope: &ScopeId,
    names: &[String],
    project: &ProjectId,
) -> Result<ProjectId> {
    let former = |stored: &Stored| -> Vec<_> {
        let all = stored.projects.values().map(|it| it.snapshot());
        all.filter(|it| it.presence != Presence::Head || !it.is_for(stored.tracked.scope()))
            .map(|it| it.id().clone())
            .filter(|it| (&it.dir, &it.workspace) == (&project.dir, &project.workspace))
            .collect()
    };
    let former = tx::peek(engine, scope, former).await?.unwrap_or_default();
    let unnamed = ProjectId {
        name: None,
        ..project.clone()
    };
    let mut candidates = [project.clone()].into_iter().chain(former).chain([unnamed]);
    let owner = candidates.find(|it| !owned(names, it, true).is_empty());
    Ok(owner.unwrap_or_else(|| project.clone()))
}

async fn read(
    engine: &Engine,
    scope: &ScopeId,
    name: &str,
    path: PathBuf,
) -> Result<Option<State>> {
    let content = engine.store.state(scope, name).await?;
    let content = content.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(content.and_then(|content| State::new(&path, content)))
}

/// Those that one clone would hold, with the project's own last. It may read the others.
pub async fn load(
    engine: &Engine,
    scope: &ScopeId,
    project: &ProjectSnapshot,
) -> Result<Vec<State>> {
    store_rescued(engine, scope).await?;
    let names = names(engine, scope).await?;
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let id = project.id();
    let of_others = |stored: &Stored| -> Vec<_> {
        let others = stored.projects.values().map(|it| it.snapshot());
        others
            .filter(|it| it.id().dir != id.dir)
            .flat_map(|it| owned(&names, it.id(), !it.has_backend))
            .collect()
    };
    let is_replaced = |path: &Path| project.has_backend && path == default_path(id);
    let mut wanted: Vec<_> = by_path(&names, format!("{}//", id.workspace))
        .filter(|(_, path)| !is_replaced(path))
        .collect();
    wanted.extend(
        tx::peek(engine, scope, of_others)
            .await?
            .unwrap_or_default(),
    );
    let owner = owner(engine, scope, &names, id).await?;
    wanted.extend(owned(&names, &owner, !project.has_backend));
    let mut states = Vec::new();
    for (name, path) in wanted {
        states.extend(read(engine, scope, &name, path).await?);
    }
    Ok(states)
}

pub async fn put(engine: &Engine, run: RunId, name: &str, content: &str) -> Result<()> {
    retry_while_db_down(|| async { Ok(engine.store.put_state(run, name, content.into()).await?) })
        .await
}

pub async fn keep(
    engine: &Engine,
    run: RunId,
    project: &ProjectSnapshot,
    state: &State,
) -> Result<()> {
    let id = project.id();
    let name = match !project.has_backend && state.location() == default_path(id) {
        true => name(id, DEFAULT_FILE),
        false => name_by_path(id, state),
    };
    put(engine, run, &name, &state.content).await
}

/// The name of a kept state of the project's in which there are resources.
pub async fn with_resources(
    engine: &Engine,
    scope: &ScopeId,
    project: &ProjectId,
) -> Result<Option<String>> {
    let names = names(engine, scope).await?;
    let owner = owner(engine, scope, &names, project).await?;
    for (name, path) in owned(&names, &owner, true) {
        if read(engine, scope, &name, path)
            .await?
            .is_some_and(|it| it.has_resources())
        {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Stores what this disk has of the scope's states and the database does not.
pub async fn store_rescued(engine: &Engine, scope: &ScopeId) -> Result<()> {
    for (rescue, rescued) in engine.runner.rescued_states(scope).await? {
        let names = names(engine, scope).await?;
        for state in &rescued.states {
            let name = rescued_name(&rescued, state, &names);
            let stored = read(engine, scope, &name, state.location()).await?;
            let (current, other) = match &stored {
                None => (state, None),
                Some(stored) if state.is_newer_than(&stored.content) == Some(true) => {
                    (state, Some(stored))
                }
                Some(stored) => (stored, Some(state)),
            };
            // Which of two that differ counts is for a person to say.
            let beside = other
                .filter(|it| !current.covers(it))
                .map(|it| (format!("{name}.{}", &digest(&it.content)[..8]), it));
            let newer = (stored.as_ref() != Some(current)).then_some((name, current));
            for (name, state) in beside.into_iter().chain(newer) {
                tracing::warn!(%scope, name, "storing a state that was found on the disk");
                engine
                    .store
                    .put_state_of(scope, &name, state.content.clone().into())
                    .await?;
            }
        }
        rescue.finish();
    }
    Ok(())
}

fn rescued_name(rescued: &Rescued, state: &State, names: &[String]) -> String {
    let path = state.location();
    let Some(project) = &rescued.project else {
        return format!("{}//{}", rescued.workspace, path.display());
    };
    let by_path = name_by_path(project, state);
    if path.ends_with("errored.tfstate") {
        name(project, "errored.tfstate")
    } else if path == default_path(project) && !names.contains(&by_path) {
        name(project, DEFAULT_FILE)
    } else {
        by_path
    }
}
