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
    files::Listing,
    host::Host,
};

/// The size of an index with about 500 files. Fewer are written as quickly as a spare is taken over.
const WORTHWHILE: u64 = 40_000;

pub struct Spares {
    host: Arc<Host>,
    /// Each has the spare's listing, unless an earlier server has made it.
    busy: Mutex<HashMap<PathBuf, Arc<tokio::sync::Mutex<Option<Listing>>>>>,
}

impl Spares {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            host,
            busy: Mutex::default(),
        }
    }

    fn busy(&self, dir: &Path) -> Arc<tokio::sync::Mutex<Option<Listing>>> {
        self.busy
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(dir.to_owned())
            .or_default()
            .clone()
    }

    fn dir(&self, tree: &Tree) -> PathBuf {
        let name = disk::name(tree.mirror.git_dir());
        self.host.layout.spares().join(name)
    }

    /// Puts `commit` into a new tree, from the spare if there is one.
    pub(super) async fn fill(&self, tree: &mut Tree, commit: &Sha) -> Result<()> {
        let dir = self.dir(tree);
        // One that is being made is ready sooner than a new one.
        let mut busy = self.busy(&dir).lock_owned().await;
        let note = dir.join("commit");
        if let Some(held) = disk::read_text(&note).and_then(|text| text.parse().ok()) {
            fs::remove_file(&note)
                .and_then(|()| tree.adopt(&dir, held, busy.take()))
                .at(&dir)?;
        }
        drop(busy);
        tree.check_out(commit).await
    }

    pub(super) fn renew(self: &Arc<Self>, like: &Tree, base: Sha) {
        let dir = self.dir(like);
        if dir.join("commit").exists()
            || !fs::metadata(like.index()).is_ok_and(|index| index.len() > WORTHWHILE)
        {
            return;
        }
        let Ok(mut busy) = self.busy(&dir).try_lock_owned() else {
            return;
        };
        let (host, mirror) = (self.host.clone(), like.mirror.clone());
        tokio::spawn(async move {
            let make = async {
                host.layout.discard(&dir)?;
                fs::create_dir_all(host.layout.spares()).at(&dir)?;
                let draft = host.layout.idle().join(disk::random_name());
                let mut spare = Tree::new(host.clone(), mirror, draft)?;
                spare.check_out(&base).await?;
                // Git would read again every file that is as young as the index, in case it had changed since.
                let later = SystemTime::now() + Duration::from_secs(1);
                fs::File::open(spare.index())
                    .and_then(|index| index.set_modified(later))
                    .at(&dir)?;
                *busy = Some(spare.hand_over(&dir).await?);
                disk::write_atomically(&dir.join("commit"), base.as_str())
            };
            if let Err(error) = make.await {
                tracing::warn!(%error, "cannot prepare a spare checkout");
            }
            drop(busy);
        });
    }

    pub async fn evict(&self, dir: &Path) -> Result<()> {
        let mut busy = self.busy(dir).lock_owned().await;
        *busy = None;
        self.host.layout.discard(dir)
    }
}
