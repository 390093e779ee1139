//! Reads a repository's default branch into the estate. It runs no hook and plans nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use landfall_core::{
    BranchRun, BranchRunId, Project, ProjectId, RepoId, Scope, ScopeId, Sha, comment::CommandName,
    digest, version::VersionRequest,
};
use landfall_forge::ForgeError;
use landfall_model::{
    Failure, StateRef, Task, committed_fingerprint,
    estate::{BranchProject, DefaultBranch},
    ledger::{End, Entry},
};
use landfall_store::{Work, now};

use super::module_files::{self, Comparison};
use crate::{
    Engine,
    git::Git,
    queue::{self, LeasedTask, StepError},
    services::repos,
    source::{self, Source},
};

/// Of the commits that the audit log has brought to the ledger, in one reading.
const MOST_OLD_COMMITS: usize = 200;

pub fn work(engine: &Engine, repo: &RepoId) -> Work {
    queue::work(engine, &ScopeId::of_repo(repo), Task::FollowBranch)
}

struct Reading {
    branch: DefaultBranch,
    /// The default branch of the last reading, if this one carries on from it under another name.
    former_name: Option<String>,
    projects: Vec<BranchProject>,
    /// As in [`Entry::unread_commit`].
    old_fingerprints: Vec<(StateRef, Sha, Option<String>)>,
    module_files: Vec<Comparison>,
}

pub async fn follow(engine: &Arc<Engine>, task: &LeasedTask) -> Result<()> {
    let repo = task.scope.repo();
    if !engine.settings.pulls.repo_allowlist.allows(repo) || engine.forge(repo).is_err() {
        return task.ack(engine).await;
    }
    let reading = match task.while_wanted(read(engine, repo)).await {
        Ok(Some(reading)) => reading,
        Ok(None) => return task.ack(engine).await,
        Err(StepError::Unavailable(error))
            if matches!(
                error.downcast_ref(),
                Some(ForgeError::NotFound(_) | ForgeError::Refused(_))
            ) =>
        {
            return fail(engine, &error.to_string(), task).await;
        }
        Err(error) => {
            let failure = task
                .failure(error)?
                .unwrap_or(Failure::Errored("it was stopped".to_owned()));
            return fail(engine, &engine.reporter.failure(&failure), task).await;
        }
    };
    let mut db = engine.store.begin_unlocked(&task.scope).await?;
    if !db.complete(&task.lease).await? {
        return Ok(());
    }
    let Reading {
        branch,
        former_name,
        mut projects,
        old_fingerprints,
        module_files,
    } = reading;
    let is_first = db
        .default_branch()
        .await?
        .is_none_or(|it| it.name != branch.name && former_name.is_none());
    if let Some(former) = &former_name {
        for Entry { state, .. } in db.ledger().await? {
            let rename = |entry: &mut Entry| entry.rename_branch(former, &branch.name);
            db.correct_ledger(&state, rename).await?;
        }
    }
    let before = db.estate().await?;
    for (from, to) in carry_over(&before, &mut projects, is_first) {
        db.correct_ledger(&from, |entry| entry.state.project = to)
            .await?;
    }
    for (state, commit, fingerprint) in old_fingerprints {
        let note = |entry: &mut Entry| {
            if entry.unread_commit() == Some(&commit) {
                entry.fingerprint = fingerprint;
                if let Some(last) = entry.last.as_mut().filter(|_| entry.fingerprint.is_none()) {
                    last.end = End::Unknown;
                }
            }
        };
        db.correct_ledger(&state, note).await?;
    }
    for comparison in module_files {
        let state = comparison.state.clone();
        db.correct_ledger(&state, |entry| comparison.note(entry))
            .await?;
    }
    db.replace_estate(projects).await?;
    db.save_default_branch(&branch).await?;
    Ok(db.commit().await?)
}

/// Its projects stay, and none is known to be in sync any more.
pub async fn fail(engine: &Engine, error: &str, task: &LeasedTask) -> Result<()> {
    tracing::warn!("cannot read the default branch: {error}");
    let mut db = engine.store.begin_unlocked(&task.scope).await?;
    if db.complete(&task.lease).await? {
        let unread = |it| BranchProject {
            fingerprint: None,
            ..it
        };
        let projects = db.estate().await?.into_iter().map(unread).collect();
        db.replace_estate(projects).await?;
        if let Some(branch) = db.default_branch().await? {
            db.save_default_branch(&DefaultBranch {
                error: Some(error.to_owned()),
                ..branch
            })
            .await?;
        }
    }
    Ok(db.commit().await?)
}

/// Gives each project its first fingerprint. Returns the states whose projects have another name now.
fn carry_over(
    before: &[BranchProject],
    now: &mut [BranchProject],
    is_first: bool,
) -> Vec<(StateRef, ProjectId)> {
    let by_id: BTreeMap<_, _> = before.iter().map(|it| (it.id(), it)).collect();
    let ids: BTreeSet<_> = now.iter().map(|it| it.id().clone()).collect();
    let gone: Vec<_> = before.iter().filter(|it| !ids.contains(it.id())).collect();
    let new: Vec<_> = now
        .iter()
        .filter(|it| !by_id.contains_key(it.id()))
        .map(|it| it.state.clone())
        .collect();
    let is_renamed = |from: &StateRef, to: &StateRef| match (&from.state, &to.state) {
        (Some(from), Some(to)) => from == to,
        _ => from.project.has_same_place(&to.project),
    };
    let mut renamed = Vec::new();
    for project in now {
        let mut earlier = by_id.get(project.id()).copied();
        // Where several have come or gone in one place, nothing says which is which.
        if earlier.is_none()
            && let [former] = Vec::from_iter(
                gone.iter()
                    .filter(|it| is_renamed(&it.state, &project.state)),
            )[..]
            && new
                .iter()
                .filter(|it| is_renamed(&former.state, it))
                .count()
                == 1
        {
            earlier = Some(former);
            renamed.push((former.state.clone(), project.id().clone()));
        }
        let names = earlier
            .iter()
            .flat_map(|it| it.former_ids.iter().chain([it.id()]));
        project.former_ids = names.filter(|it| *it != project.id()).cloned().collect();
        project.first_fingerprint = match is_first {
            true => project.fingerprint.clone(),
            false => earlier.and_then(|it| it.first_fingerprint.clone()),
        };
    }
    renamed
}

/// `None` for a repository that is empty, or has another name now.
async fn read(engine: &Arc<Engine>, repo: &RepoId) -> Result<Option<Reading>, StepError> {
    let forge = engine.forge(repo)?;
    let found = forge.repository(repo).await?;
    // A push may be the first that is heard of a repository, or of its new name.
    if found.name != repo.name || !engine.store.is_identified(repo).await? {
        let present = repos::identify(&engine.store, forge, repo).await?;
        if present != *repo {
            engine.store.enqueue(work(engine, &present)).await?;
            return Ok(None);
        }
    }
    let Some(name) = found.default_branch else {
        return Ok(None);
    };
    let tip = forge.branch_head(repo, &name).await?;
    let git = Git::new(engine, repo);
    git.fetch(std::slice::from_ref(&tip)).await?;
    let last = engine
        .store
        .view(&ScopeId::of_repo(repo))
        .await?
        .default_branch()
        .await?;
    let mut former_name = None;
    if let Some(last) = last.filter(|it| it.name != name)
        // The mirror has it, if the new tip descends from it.
        && git.mirror.is_ancestor(&last.tip, &tip).await.unwrap_or(false)
    {
        former_name = Some(last.name);
    }
    let scope = Scope::Branch(BranchRun {
        id: BranchRunId {
            repo: repo.clone(),
            number: 0,
        },
        git_ref: name.clone(),
        head: tip.clone(),
        base_branch: name.clone(),
        reconciles: false,
    });
    let ledger = engine.store.view(&scope.id()).await?.ledger().await?;
    let old_fingerprints = old_fingerprints(engine, &scope, &ledger).await;
    let module_files = module_files::compare(engine, &scope, &ledger).await?;
    let found = source::read(engine, move |engine| {
        let source = Source::at(engine, &scope, scope.head())?;
        let projects = projects(engine, &scope, &source, &ledger);
        Ok(source
            .index
            .for_each_project(&projects, |it| describe(&scope, &source, it)))
    });
    let mut projects = Vec::new();
    let mut failures = BTreeMap::<String, String>::new();
    for (mut project, request) in found.await? {
        // What has failed may have waited for a mirror, which is not done a thousand times.
        let wishes = request
            .version_file
            .iter()
            .chain(&request.required)
            .map(|it| &it.constraint);
        let key = format!(
            "{:?} {:?} {:?}",
            request.distribution,
            request.pinned,
            Vec::from_iter(wishes)
        );
        project.choice = match failures.get(&key) {
            Some(error) => Err(error.clone()),
            None => engine
                .runner
                .toolchains()
                .choose(&request)
                .await
                .map_err(|it| it.to_string()),
        };
        if let Err(error) = &project.choice {
            failures.insert(key, error.clone());
        }
        projects.push(project);
    }
    let branch = DefaultBranch {
        name,
        tip,
        read_at: now(),
        error: None,
    };
    Ok(Some(Reading {
        branch,
        former_name,
        projects,
        old_fingerprints,
        module_files,
    }))
}

/// Those that the branch lists, and those that were run there by name or listed by a hook.
fn projects(engine: &Engine, scope: &Scope, source: &Source, ledger: &[Entry]) -> Vec<Project> {
    let rules = engine.rules(scope.repo());
    if !rules.repo.allows_branch(scope.base_branch()) {
        return vec![];
    }
    let mut listed: Vec<_> = source.all().into_iter().map(|it| it.project).collect();
    let has_hooks = !rules.pre_hooks(CommandName::Plan).is_empty();
    let is_destroyed = |it: &Entry| {
        it.is_empty
            && it.last.is_some()
            && !has_hooks
            && source.is_unlisted_workspace(&it.state.project)
    };
    let run = ledger
        .iter()
        .filter(|it| it.is_of_branch())
        .filter(|it| !is_destroyed(it))
        .map(|it| &it.state.project);
    let mut run: BTreeSet<_> = run
        .filter(|id| source.index.has_dir(&source.catalog, id))
        .collect();
    if has_hooks && source.catalog.configured().is_empty() {
        let dirs: BTreeSet<_> = run.iter().map(|id| &id.dir).collect();
        listed.retain(|it| !dirs.contains(&it.id.dir));
    } else {
        let places: BTreeSet<_> = listed
            .iter()
            .map(|it| (&it.id.dir, &it.id.workspace))
            .collect();
        run.retain(|id| !places.contains(&(&id.dir, &id.workspace)) && source.has_project(id));
    }
    listed.extend(run.into_iter().map(|id| source.project(id)));
    listed
}

fn describe(scope: &Scope, source: &Source, project: &Project) -> (BranchProject, VersionRequest) {
    let facts = source.index.facts(project);
    let asked = source.index.asked(project);
    let or_any = |version: &str| if version.is_empty() { "any" } else { version }.to_owned();
    let modules = asked.modules.values().map(|it| {
        (
            it.package().to_owned(),
            or_any(it.wanted().unwrap_or_default()),
        )
    });
    let described = BranchProject {
        state: StateRef {
            repo: scope.repo().clone(),
            project: project.id.clone(),
            state: facts.state_address.as_deref().map(digest),
            reported: None,
        },
        likely: source.index.likely_address(project),
        branch: scope.base_branch().to_owned(),
        fingerprint: Some(committed_fingerprint(project, facts.fingerprint)),
        first_fingerprint: None,
        former_ids: vec![],
        has_local_state: !facts.has_backend && project.workflow.is_none(),
        choice: Err(String::new()),
        providers: asked
            .providers
            .iter()
            .map(|(name, version)| (name.clone(), or_any(version)))
            .collect(),
        modules: Vec::from_iter(BTreeSet::from_iter(modules)),
        reads: source.index.reads(project),
    };
    (described, facts.version)
}

/// `None` for what cannot be fetched or read any more, and for a project without a backend.
async fn old_fingerprints(
    engine: &Arc<Engine>,
    scope: &Scope,
    ledger: &[Entry],
) -> Vec<(StateRef, Sha, Option<String>)> {
    let mut by_commit = BTreeMap::<_, Vec<_>>::new();
    for entry in ledger {
        if let Some(commit) = entry.unread_commit() {
            by_commit
                .entry(commit.clone())
                .or_default()
                .push(entry.state.clone());
        }
    }
    let mut found = Vec::new();
    for (commit, states) in by_commit.into_iter().take(MOST_OLD_COMMITS) {
        let (scope, at, asked) = (scope.clone(), commit.clone(), states.clone());
        let read = async {
            Git::new(engine, scope.repo())
                .fetch(std::slice::from_ref(&at))
                .await?;
            source::read(engine, move |engine| {
                let source = Source::leniently_at(engine, &scope, &at)?;
                let fingerprint = |state: &StateRef| {
                    let project = source.project(&state.project);
                    let has_state =
                        project.workflow.is_some() || source.index.facts(&project).has_backend;
                    has_state.then(|| source.fingerprint(&project.id))
                };
                Ok(Vec::from_iter(asked.iter().map(fingerprint)))
            })
            .await
        };
        let fingerprints = match read.await {
            Ok(fingerprints) => fingerprints,
            Err(StepError::Unavailable(_)) => break,
            Err(_) => vec![None; states.len()],
        };
        found.extend(
            states
                .into_iter()
                .zip(fingerprints)
                .map(|(state, it)| (state, commit.clone(), it)),
        );
    }
    found
}
