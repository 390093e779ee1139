//! Chores: missed webhooks, idle locks, drift checks, old plans and logs, and this replica's disk.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use landfall_core::{RepoId, ScopeId};
use landfall_model::{Event, TrackedScope};
use landfall_store::{Extent, KnownRepo, now};

use tokio::time::timeout;

use super::{drift, repos, retention};
use crate::{
    Engine,
    executor::states,
    queue::{self, LeasedTask},
    tx::ScopeTx,
};

const ROUND: Duration = Duration::from_secs(60);
const RESCUE_PATIENCE: Duration = Duration::from_secs(20);

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

pub async fn run_maintenance(engine: &Engine) {
    let flags = &engine.settings.pulls;
    let round = ROUND
        .min(flags.reconcile_interval)
        .min(flags.lock_expiry.unwrap_or(ROUND))
        .min(engine.settings.store.retention);
    tokio::time::sleep(round.min(Duration::from_secs(1))).await;
    loop {
        for outcome in [
            reconcile(engine).await,
            expire_locks(engine).await,
            drift::start_due_checks(engine).await,
            retention::sweep(engine, round).await,
            tidy_disk(engine).await,
        ] {
            if let Err(error) = outcome {
                tracing::warn!("a chore is put off: {error:#}");
            }
        }
        engine.scope_cache.clear();
        tokio::time::sleep(round).await;
    }
}

async fn reconcile(engine: &Engine) -> Result<()> {
    let flags = &engine.settings.pulls;
    // A little short of the interval, so that a round which comes just early is not skipped.
    if !engine
        .store
        .take_turn("reconcile", millis(flags.reconcile_interval) / 10 * 9)
        .await?
    {
        return Ok(());
    }
    for repo in engine.store.repos().await? {
        if flags.repo_allowlist.allows(&repo.id)
            && engine.store.host_pause(&repo.id.host).await?.is_none()
            && let Err(error) = reconcile_repo(engine, &repo).await
        {
            tracing::warn!(repo = %repo.id, "cannot list the open pull requests: {error:#}");
        }
    }
    Ok(())
}

/// Pull requests from before this server's time are left alone until somebody touches them.
async fn reconcile_repo(engine: &Engine, repo: &KnownRepo) -> Result<()> {
    let forge = engine.forge(&repo.id)?;
    let known = engine.store.open_pulls(&repo.id).await?;
    let mut unlisted: HashMap<_, _> = known.iter().map(|it| (it.scope().id(), it)).collect();
    let mut differing = Vec::new();
    let mut unchanged = Vec::new();
    for live in forge.open_pulls(&repo.id).await? {
        let id = ScopeId::from(live.id.clone());
        let tracked = unlisted.remove(&id);
        let differs = match tracked.map(|it| (it.autoplanned(), it.scope().head())) {
            Some((Some((head, base_branch)), _)) => {
                *head != live.head || *base_branch != live.base_branch
            }
            Some((None, head)) if *head != live.head => true,
            _ => repo
                .first_opened
                .is_some_and(|first| live.id.number > first),
        };
        if differs {
            differing.push(id)
        } else {
            unchanged.extend(tracked)
        }
    }
    differing.extend(unlisted.into_keys());
    // A rename may be among what was missed. The next round finds the repository under its new name.
    let may_be_renamed = !differing.is_empty() || !engine.store.is_identified(&repo.id).await?;
    if may_be_renamed && repos::identify(&engine.store, forge, &repo.id).await? != repo.id {
        return Ok(());
    }
    for pull in differing {
        tracing::info!(%pull, "catching up on a missed webhook");
        engine
            .store
            .enqueue(queue::work(&pull, Event::Reconcile))
            .await?;
    }
    notice_moved_bases(engine, &repo.id, &unchanged).await
}

/// A webhook may not be set up to report pushes.
async fn notice_moved_bases(engine: &Engine, repo: &RepoId, pulls: &[&TrackedScope]) -> Result<()> {
    if !engine.rules(repo).merges_base() {
        return Ok(());
    }
    let mut tips = HashMap::new();
    for pull in pulls {
        let Some(surveyed) = pull.surveyed_base() else {
            continue;
        };
        let branch = pull.scope().base_branch();
        if !tips.contains_key(branch) {
            tips.insert(branch, engine.forge(repo)?.branch_head(repo, branch).await?);
        }
        if tips[branch] != *surveyed {
            let event = Event::BaseMoved {
                tip: tips[branch].clone(),
            };
            engine
                .store
                .enqueue(queue::work(&pull.scope().id(), event))
                .await?;
        }
    }
    Ok(())
}

async fn expire_locks(engine: &Engine) -> Result<()> {
    let Some(expiry) = engine.settings.pulls.lock_expiry else {
        return Ok(());
    };
    let idle_since = now() - millis(expiry);
    for scope in engine.store.idle_scopes(idle_since).await? {
        let mut tx = ScopeTx::begin(engine, &scope).await?;
        tx.with_locks(&[], Extent::OwnAndContended, |state, locks| {
            state.expire_locks(idle_since, locks)
        })
        .await?;
        tx.commit().await?;
    }
    Ok(())
}

/// Another replica may have handled the end of a scope that has a checkout here.
async fn tidy_disk(engine: &Engine) -> Result<()> {
    for scope in engine.runner.scopes_on_disk().await {
        // That waits for a dead server's Terraform, which the next round may find gone.
        let stored = timeout(RESCUE_PATIENCE, states::store_rescued(engine, &scope)).await;
        if let Ok(Err(error)) = stored {
            tracing::warn!(%scope, "cannot store the states that lie on the disk: {error:#}");
        }
        forget_if_ended(engine, &scope).await?;
    }
    engine.runner.tidy().await;
    Ok(())
}

async fn forget_if_ended(engine: &Engine, scope: &ScopeId) -> Result<()> {
    let mut view = engine.store.view(scope).await?;
    let has_ended = view
        .tracked()
        .await?
        .is_some_and(|it| !it.scope().is_open_pull());
    let seen = engine.pre_hook_runs.latest(scope);
    if view.unfinished_commands().await?.is_empty() {
        engine.pre_hook_runs.forget(scope, seen);
        if has_ended {
            engine.runner.forget(scope);
        }
    }
    Ok(())
}

pub async fn tidy(engine: &Engine, task: &LeasedTask) -> Result<()> {
    forget_if_ended(engine, &task.scope).await?;
    task.ack(engine).await
}
