//! A ready checkout of each large repository, which no run has touched. A new pull request takes it over and pays only
//! for the files that differ.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use landfall_core::Sha;

use super::tree::Tree;
use crate::{
    disk,
    error::{At, Result},
    host::Host,
};

/// The size of an index with about 500 files. Fewer are written as quickly as a spare is taken over.
const WORTHWHILE: u64 = 40_000;

pub struct Spares {
    host: Arc<Host>,
    busy: Mutex<HashMap<PathBuf, Arc<tokio::sync::Mutex<()>>>>,
}

impl Spares {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            host,
            busy: Mutex::default(),
        }
    }

    fn busy(&self, dir: &Path) -> Arc<tokio::sync::Mutex<()>> {
        self.busy
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(dir.to_owned())
            .or_default()
            .clone()
    }

    fn spare_for(&self, tree: &Tree) -> (PathBuf, Tree) {
        let dir = self
            .host
            .layout
            .spares()
            .join(disk::name(tree.mirror.git_dir()));
        (
            dir.clone(),
            Tree::new(
                self.host.clone(),
                tree.mirror.clone(),
                dir.join("tree"),
                dir,
            ),
        )
    }

    /// Creates `tree` at `commit`, from the spare if there is one.
    pub(super) async fn fill(&self, tree: &Tree, commit: &Sha) -> Result<()> {
        if let Some(from) = self.take(tree).await
            && tree.advance(&from, commit).await.is_ok()
        {
            return Ok(());
        }
        self.host.layout.discard(&tree.path)?;
        disk::remove(&tree.index()).at(tree.index())?;
        tree.reset(commit).await
    }

    async fn take(&self, tree: &Tree) -> Option<Sha> {
        let (dir, spare) = self.spare_for(tree);
        // One that is being made is ready sooner than a new one.
        let _busy = self.busy(&dir).lock_owned().await;
        let commit = disk::read_text(&dir.join("commit"))?.parse().ok()?;
        fs::remove_file(dir.join("commit")).ok()?;
        fs::create_dir_all(tree.path.parent()?).ok()?;
        fs::rename(spare.index(), tree.index()).ok()?;
        fs::rename(&spare.path, &tree.path).ok()?;
        Some(commit)
    }

    pub(super) fn renew(self: &Arc<Self>, like: &Tree, base: Sha) {
        let (dir, spare) = self.spare_for(like);
        if dir.join("commit").exists()
            || !fs::metadata(like.index()).is_ok_and(|index| index.len() > WORTHWHILE)
        {
            return;
        }
        let Ok(busy) = self.busy(&dir).try_lock_owned() else {
            return;
        };
        let spares = self.clone();
        tokio::spawn(async move {
            let make = async {
                spares.host.layout.discard(&dir)?;
                spare.reset(&base).await?;
                // Git would read again every file that is as young as the index, in case it had changed since.
                let later = SystemTime::now() + Duration::from_secs(1);
                fs::File::open(spare.index())
                    .and_then(|index| index.set_modified(later))
                    .at(&dir)?;
                disk::write_atomically(&dir.join("commit"), base.as_str())
            };
            if let Err(error) = make.await {
                tracing::warn!(%error, "cannot prepare a spare checkout");
                let _ = spares.host.layout.discard(&dir);
            }
            drop(busy);
        });
    }

    pub async fn evict(&self, dir: &Path) -> Result<()> {
        let _busy = self.busy(dir).lock_owned().await;
        self.host.layout.discard(dir)
    }
}
