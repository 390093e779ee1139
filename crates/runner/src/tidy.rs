//! Keeps the caches within `--disk-budget`.

use std::{
    cmp::Reverse,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::{Runner, disk};

/// A mirror is needed from the fetch until the run starts, and nothing holds it in between.
const MIRROR_IDLE: Duration = Duration::from_secs(3600);
/// After this a pull request keeps one idle checkout, and after the next none, since each takes memory too.
const SPARE_TREES_IDLE: Duration = Duration::from_secs(60);
const POOL_IDLE: Duration = Duration::from_secs(4 * 3600);
/// A module that has not been used for this long goes in any case, and such a provider before any checkout.
const OUTDATED: Duration = Duration::from_secs(7 * 24 * 3600);
/// With less free space than this, caches go whatever the budget says.
const RESERVE: u64 = 512 << 20;
/// Many checkouts are millions of files, so measuring them gets at most one part in this many of the time.
const MEASURE_REST: u32 = 50;

impl Runner {
    /// Removes idle checkouts, oldest first, then modules, spares, mirrors and providers, until the data directory fits
    /// its budget.
    pub async fn tidy(&self) {
        let layout = &self.host.layout;
        let trash = layout.trash();
        let _ = tokio::task::spawn_blocking(move || {
            disk::entries(&trash).for_each(|path| drop(disk::remove(&path)))
        })
        .await;

        let free = disk::free_space(layout.root());
        let over_budget = self.measure().await.map_or(0, |size| {
            size.saturating_sub(self.host.settings.disk_budget)
        });
        let mut excess = over_budget.max(RESERVE.saturating_sub(free));

        excess = self.evict_providers(excess, OUTDATED).await;

        let mut pools: Vec<_> = (self.checkouts.pools().into_iter())
            .map(|(scope, pool)| {
                let unused = pool.unused_for();
                if unused > SPARE_TREES_IDLE {
                    pool.shrink();
                }
                (unused, scope, pool.dir().to_owned(), pool.borrowed())
            })
            .collect();
        pools.sort_by_key(|(unused, ..)| Reverse(*unused));
        let mut borrowed = Vec::new();
        for (unused, scope, dir, mirrors) in pools {
            let bytes = if excess > 0 { size(dir).await } else { 0 };
            if (excess > 0 || unused > POOL_IDLE) && self.checkouts.evict(&scope) {
                excess = excess.saturating_sub(bytes);
            } else {
                borrowed.extend(mirrors);
            }
        }
        let mut modules: Vec<_> = disk::entries(&layout.modules())
            .map(|dir| (disk::age(&dir), dir))
            .collect();
        modules.sort_by_key(|(unused, _)| Reverse(*unused));
        for (unused, dir) in modules {
            if excess > 0 || unused > OUTDATED {
                let bytes = size(dir.clone()).await;
                excess = excess.saturating_sub(layout.discard(&dir).map_or(0, |()| bytes));
            }
        }
        for spare in disk::entries(&layout.spares()) {
            if excess > 0 {
                let bytes = size(spare.clone()).await;
                excess = excess.saturating_sub(
                    self.checkouts
                        .spares
                        .evict(&spare)
                        .await
                        .map_or(0, |()| bytes),
                );
            }
        }
        let mut mirrors = self.mirrors.on_disk();
        mirrors.sort_by_key(|mirror| Reverse(disk::age(mirror.git_dir())));
        for mirror in mirrors {
            let dir = mirror.git_dir().to_owned();
            if excess > 0 && !borrowed.contains(&dir) {
                let bytes = size(dir.clone()).await;
                if mirror.evict(MIRROR_IDLE).await.unwrap_or(false) {
                    excess = excess.saturating_sub(bytes);
                    continue;
                }
            }
            if let Err(error) = mirror.collect_garbage().await {
                tracing::warn!(mirror = %dir.display(), %error, "cannot pack a mirror");
            }
        }
        excess = self.evict_providers(excess, Duration::ZERO).await;
        if excess > 0 {
            tracing::warn!(
                bytes = excess,
                "the data directory is too large, and what is left in it is in use"
            );
        }
    }

    /// The data directory's size, unless it is too soon to walk through it again.
    async fn measure(&self) -> Option<u64> {
        let mut due = self.next_measure.lock().await;
        let start = Instant::now();
        if start < *due {
            return None;
        }
        let size = size(self.data_dir().to_owned()).await;
        *due = start + start.elapsed() * MEASURE_REST;
        Some(size)
    }

    /// Returns what is left of `excess`.
    async fn evict_providers(&self, excess: u64, idle: Duration) -> u64 {
        let store = self.providers.clone();
        let evicted = tokio::task::spawn_blocking(move || store.evict(excess, idle)).await;
        let freed = evicted
            .unwrap_or(Ok(0))
            .inspect_err(|error| tracing::warn!(%error, "cannot evict a provider"));
        excess.saturating_sub(freed.unwrap_or(0))
    }
}

async fn size(path: PathBuf) -> u64 {
    let measure = move || {
        let mut total = 0;
        let mut pending = vec![path];
        while let Some(path) = pending.pop() {
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            total += metadata.blocks() * 512;
            if metadata.is_dir() {
                pending.extend(disk::entries(&path));
            }
        }
        total
    };
    tokio::task::spawn_blocking(measure).await.unwrap_or(0)
}
