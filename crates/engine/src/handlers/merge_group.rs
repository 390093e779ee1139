//! Statuses for the commits of a merge queue.

use std::sync::Arc;

use anyhow::{Context, Result};
use landfall_core::{Scope, Sha};
use landfall_inspect::first_touched;
use landfall_model::{
    Message, Presence, PullProject, Stored,
    status::{self, Queued},
};

use super::resurvey::reached_otherwise;
use crate::{
    Engine,
    git::Git,
    queue::{self, LeasedTask, StepError},
    tx,
};

/// Nothing is planned here. The queued commit passes if each project's inputs in it are those that were applied.
pub async fn handle(engine: &Arc<Engine>, head: &Sha, task: &LeasedTask) -> Result<()> {
    let verdict = match compare(engine, head, task).await {
        Ok(verdict) => verdict,
        Err(error) => task.failure(error).map(|_| Queued::Unapplied)?,
    };
    answer(engine, head, verdict, task).await
}

/// What cannot be compared does not pass.
pub async fn fail(engine: &Engine, head: &Sha, task: &LeasedTask) -> Result<()> {
    answer(engine, head, Queued::Unapplied, task).await
}

async fn answer(engine: &Engine, head: &Sha, verdict: Queued, task: &LeasedTask) -> Result<()> {
    let mut db = engine.store.begin(&task.scope).await?;
    if db.complete(&task.lease).await? {
        let scope = db.scope_id().clone();
        for (context, status) in status::for_merge_group(&verdict) {
            let status = engine.reporter.status(&context, &status, None);
            db.supersede(queue::work(
                engine,
                &scope,
                Message::Status {
                    commit: head.clone(),
                    status,
                },
            ))
            .await?;
        }
    }
    Ok(db.commit().await?)
}

async fn compare(engine: &Arc<Engine>, head: &Sha, task: &LeasedTask) -> Result<Queued, StepError> {
    let repo = task.scope.repo();
    let pull = task.scope.pull().context("only a pull request is queued")?;
    let live = Scope::Pull(engine.forge(repo)?.pull(pull).await?);
    let Some(stored) = tx::peek(engine, &task.scope, Stored::clone).await? else {
        return Ok(Queued::Unapplied);
    };
    let rules = engine.rules(repo);
    let is_green =
        stored.tracked.scope().has_same_change(&live) && status::is_green(&stored, &rules);
    if !is_green {
        return Ok(Queued::Unapplied);
    }
    let base = stored
        .tracked
        .surveyed_base()
        .context("what is green has been surveyed")?;
    let git = Git::new(engine, repo);
    git.fetch(std::slice::from_ref(head)).await?;
    // One that is applied after the merge is planned again then, and a deleted one has no inputs left.
    let counts = |it: &&PullProject| {
        it.is_settled(&live)
            && !it.snapshot().applies_after_merge()
            && it.snapshot().presence == Presence::Head
    };
    for project in stored
        .projects
        .values()
        .filter(counts)
        .map(PullProject::snapshot)
    {
        git.ensure(&project.revision).await?;
        let changed = git
            .mirror
            .changed_files(&project.revision.commit, head)
            .await?;
        if let Some(file) = first_touched(&project.inputs, &changed) {
            return Ok(Queued::Changed(file.to_owned()));
        }
    }
    let surveyed = git.revision_on(&live, base.clone()).await?;
    let mut applied = stored.projects.values().filter(counts);
    if let Some(project) = applied.find(|it| !it.snapshot().has_complete_inputs())
        && rules.merges_base()
        && !git
            .mirror
            .changed_files(&surveyed.commit, head)
            .await?
            .is_empty()
    {
        return Ok(Queued::Unchecked(project.id().clone()));
    }
    Ok(reached_otherwise(engine, &live, &surveyed, head)
        .await?
        .map_or(Queued::AsApplied, Queued::Reaches))
}
