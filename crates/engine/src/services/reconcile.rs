//! Makes up for lost webhooks, by comparing open pull requests with the forge's.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use anyhow::Result;
use landfall_core::{RepoId, ScopeId};
use landfall_forge::ForgeError;
use landfall_model::{Event, TrackedScope};
use landfall_store::{KnownRepo, RepoActivity, since};

use super::repos;
use crate::{
    Engine,
    handlers::branch,
    queue::{self, quota},
};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// In intervals: twelve hours by default.
const LONGEST_REST: u32 = 72;
/// Of the repositories that have had that rest, in one round. They would all be due together after a long stop.
const MOST_RESTED: usize = 30;

/// For how long a repository is left alone: a quarter of the time for which nothing has happened there.
fn rest(activity: &RepoActivity, interval: Duration) -> Duration {
    match activity.has_open_projects {
        true => Duration::ZERO,
        false => (since(activity.touched_at) / 4).min(interval * LONGEST_REST),
    }
}

/// Those that are to be looked at in this round.
fn due(mut all: Vec<RepoActivity>, interval: Duration) -> Vec<KnownRepo> {
    all.retain(|it| since(it.reconciled_at) >= rest(it, interval));
    all.sort_by_key(|it| it.reconciled_at);
    let (active, rested): (Vec<_>, Vec<_>) =
        (all.into_iter()).partition(|it| rest(it, interval) < interval * LONGEST_REST);
    let due = active
        .into_iter()
        .chain(rested.into_iter().take(MOST_RESTED));
    due.map(|it| it.repo).collect()
}

pub async fn reconcile(engine: &Engine) -> Result<()> {
    let flags = &engine.settings.pulls;
    let interval = flags.reconcile_interval;
    // A little short of the interval, so that a round which comes just early is not skipped.
    let turn = i64::try_from(interval.as_millis()).unwrap_or(i64::MAX) / 10 * 9;
    if !engine.store.take_turn("reconcile", turn).await? {
        return Ok(());
    }
    meet_repos_with_rules(engine).await?;
    let mut all = engine.store.repo_activity().await?;
    all.retain(|it| flags.repo_allowlist.allows(&it.repo.id));
    for repo in due(all, interval) {
        if !quota::can_spare_reads(engine, &repo.id).await? {
            continue;
        }
        let outcome = reconcile_repo(engine, &repo).await;
        match outcome.as_ref().map_err(anyhow::Error::downcast_ref) {
            Err(Some(ForgeError::RateLimited { wait, calls })) => {
                quota::pause(engine, &repo.id, *calls, *wait).await?
            }
            Err(Some(ForgeError::Unavailable(_))) => {}
            _ => engine.store.note_reconciled(&repo.id).await?,
        }
        if let Err(error) = outcome {
            tracing::warn!(repo = %repo.id, "cannot list the open pull requests: {error:#}");
        }
    }
    Ok(())
}

/// A rule follows its states into other repositories, which takes their addresses, so these cannot wait for a webhook.
async fn meet_repos_with_rules(engine: &Engine) -> Result<()> {
    let config = engine.repo_config.current();
    for repo in BTreeSet::from_iter(config.project_rules().filter_map(|it| it.0)) {
        if !engine.store.knows_repo(&repo).await? {
            read_default_branch(engine, &repo).await?;
        }
    }
    Ok(())
}

/// Pull requests from before this server's time are left alone until somebody touches them.
async fn reconcile_repo(engine: &Engine, repo: &KnownRepo) -> Result<()> {
    let forge = engine.forge(&repo.id)?;
    notice_moved_default(engine, &repo.id).await?;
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
            .enqueue(queue::work(engine, &pull, Event::Reconcile))
            .await?;
    }
    notice_moved_bases(engine, &repo.id, &unchanged).await
}

/// Once a day it is read in any case, since another branch may have become the default, or a newer release may fit.
async fn notice_moved_default(engine: &Engine, repo: &RepoId) -> Result<()> {
    let known = engine
        .store
        .view(&ScopeId::of_repo(repo))
        .await?
        .default_branch()
        .await?;
    if let Some(known) = known.filter(|it| it.error.is_none() && since(it.read_at) < DAY) {
        match engine.forge(repo)?.branch_head(repo, &known.name).await {
            Ok(tip) if tip == known.tip => return Ok(()),
            Ok(_) | Err(ForgeError::NotFound(_) | ForgeError::Refused(_)) => {}
            Err(other) => return Err(other.into()),
        }
    }
    read_default_branch(engine, repo).await
}

async fn read_default_branch(engine: &Engine, repo: &RepoId) -> Result<()> {
    let work = branch::work(engine, repo);
    let mut db = engine.store.begin_unlocked(&work.scope).await?;
    db.supersede(work).await?;
    Ok(db.commit().await?)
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
                .enqueue(queue::work(engine, &pull.scope().id(), event))
                .await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use landfall_store::now;

    use super::*;

    const INTERVAL: Duration = Duration::from_secs(600);

    fn idle(number: usize, minutes: i64, since_looked_at: i64) -> RepoActivity {
        RepoActivity {
            repo: KnownRepo {
                id: format!("forge.test/acme/r{number}").parse().unwrap(),
                first_opened: None,
            },
            has_open_projects: false,
            touched_at: now() - minutes * 60_000,
            reconciled_at: now() - since_looked_at * 60_000,
        }
    }

    #[test]
    fn the_longer_nothing_has_happened_the_rarer_the_look() {
        let is_due = |activity| !due(vec![activity], INTERVAL).is_empty();
        assert!(is_due(idle(0, 30, 10)));
        assert!(!is_due(idle(0, 120, 20)) && is_due(idle(0, 120, 31)));
        assert!(!is_due(idle(0, 100_000, 710)) && is_due(idle(0, 100_000, 721)));
        assert!(is_due(RepoActivity {
            has_open_projects: true,
            ..idle(0, 100_000, 10)
        }));
    }

    #[test]
    fn a_thousand_at_rest_take_under_a_twentieth_of_a_quota_and_each_gets_its_look() {
        let mut looked_at = vec![-1_000_000; 1000];
        for hour in 0..24 {
            let mut requests = 0;
            for minute in (hour * 60..(hour + 1) * 60).step_by(10) {
                let all = (looked_at.iter().enumerate())
                    .map(|(number, at)| idle(number, 100_000, minute - at));
                for repo in due(all.collect(), INTERVAL) {
                    looked_at[repo.id.name.name()[1..].parse::<usize>().unwrap()] = minute;
                    requests += 1;
                }
            }
            assert!(requests < 5000 / 20, "{requests} in hour {hour}");
        }
        assert!(looked_at.iter().all(|at| *at >= 11 * 60));
    }
}
