//! Chores: missed webhooks, idle locks, drift checks, old plans and logs, and this replica's disk.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::Result;
use landfall_core::{PullId, RepoId};
use landfall_store::{Claim, now};

use crate::{Engine, documents::Known, tasks::Event, worker::Held};

const ROUND: Duration = Duration::from_secs(60);

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Engine {
    pub(crate) async fn keep_house(&self) {
        let settings = &self.settings.pulls;
        let round = ROUND
            .min(settings.reconcile_interval)
            .min(settings.lock_expiry.unwrap_or(ROUND))
            .min(self.settings.store.retention);
        tokio::time::sleep(round.min(Duration::from_secs(1))).await;
        loop {
            for outcome in [
                self.reconcile().await,
                self.expire_locks().await,
                self.start_due_checks().await,
                self.sweep(round).await,
                self.tidy_disk().await,
            ] {
                if let Err(error) = outcome {
                    tracing::warn!("a chore is put off: {error:#}");
                }
            }
            tokio::time::sleep(round).await;
        }
    }

    async fn reconcile(&self) -> Result<()> {
        // A little short of the interval, so that a round which comes just early is not skipped.
        if self
            .store
            .take_turn(
                "reconcile",
                millis(self.settings.pulls.reconcile_interval) * 9 / 10,
            )
            .await?
        {
            for (repo, first_opened) in self.store.repos().await? {
                if !self.settings.pulls.repo_allowlist.allows(&repo)
                    || self.store.host_pause(&repo.host).await?.is_some()
                {
                    continue;
                }
                if let Err(error) = self.reconcile_repo(&repo, first_opened).await {
                    tracing::warn!(%repo, "cannot list the open pull requests: {error:#}");
                }
            }
        }
        Ok(())
    }

    /// Pull requests from before this server's time are left alone until somebody touches them.
    async fn reconcile_repo(&self, repo: &RepoId, first_opened: Option<i64>) -> Result<()> {
        let known: Vec<Known> = self.store.open_pulls(repo).await?;
        let mut known: HashMap<_, _> = known
            .into_iter()
            .map(|known| (known.pull.id.clone(), known))
            .collect();
        let mut differing = Vec::new();
        for live in self.forge(repo)?.open_pulls(repo).await? {
            let differs = match known.remove(&live.id) {
                Some(Known {
                    autoplanned: Some(seen),
                    ..
                }) => seen != (live.head, live.base_branch),
                Some(Known { pull, .. }) if pull.head != live.head => true,
                _ => first_opened.is_some_and(|first| live.id.number > first),
            };
            differing.extend(differs.then_some(live.id));
        }
        // The old name of a renamed repository still answers, but the webhooks under its new one were not missed.
        if !differing.is_empty() && self.forge(repo)?.repository(repo).await?.name != repo.name {
            differing.clear();
        }
        for pull in differing
            .into_iter()
            .chain(known.into_keys().filter(PullId::exists_on_forge))
        {
            tracing::info!(%repo, pull = pull.number, "catching up on a missed webhook");
            self.store
                .accept(
                    &uuid::Uuid::new_v4().to_string(),
                    Event::Reconcile.on(&pull),
                )
                .await?;
        }
        Ok(())
    }

    async fn expire_locks(&self) -> Result<()> {
        let Some(expiry) = self.settings.pulls.lock_expiry else {
            return Ok(());
        };
        let mut by_pull = BTreeMap::<PullId, Vec<Claim>>::new();
        for claim in self.store.idle_locks(now() - millis(expiry)).await? {
            by_pull
                .entry(claim.by.pull.clone())
                .or_default()
                .push(claim);
        }
        for (pull, claims) in by_pull {
            self.expire(&pull, &claims).await?;
        }
        Ok(())
    }

    async fn sweep(&self, round: Duration) -> Result<()> {
        if self.store.take_turn("sweep", millis(round) / 2).await? {
            let horizon = now() - millis(self.settings.store.retention);
            self.store.sweep_bundles(horizon).await?;
            self.store.sweep_history(horizon).await?;
        }
        Ok(())
    }

    /// Another replica may have handled the closing of a pull request that has a checkout here.
    async fn tidy_disk(&self) -> Result<()> {
        for pull in self.runner.pulls_on_disk().await {
            self.forget_if_closed(&pull).await?;
        }
        self.runner.tidy().await;
        Ok(())
    }

    async fn forget_if_closed(&self, pull: &PullId) -> Result<()> {
        let mut view = self.store.view(pull).await?;
        let known: Option<Known> = view.pull().await?;
        let is_busy = !view
            .unfinished_commands::<serde::de::IgnoredAny>()
            .await?
            .is_empty();
        drop(view);
        if !is_busy && known.is_some_and(|known| !known.pull.is_open()) {
            self.hooked.forget(pull);
            self.runner.forget(pull);
        }
        Ok(())
    }

    pub(crate) async fn tidy(&self, held: &Held) -> Result<()> {
        self.forget_if_closed(&held.pull).await?;
        Ok(self.store.complete(&held.pull, &held.lease).await?)
    }
}
