//! What the disk keeps of one pull request between its runs. It is all for speed, and can go at any time.
//!
//! No tree passes to another pull request, since a process that hides might still have one of its files open.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread::available_parallelism,
    time::{Duration, Instant},
};

use landfall_core::{ProjectId, Sha};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{spare::Spares, tree::Tree};
use crate::{Mirror, disk, error::Result, host::Host, lock, run::InitResult};

/// Trees that come back at least this often keep the cores busy.
const STEADY: Duration = Duration::from_millis(500);

pub struct Pool {
    host: Arc<Host>,
    dir: PathBuf,
    idle: Mutex<Vec<Tree>>,
    /// Idle or not. One that an error took still counts, which only slows growth.
    trees: AtomicUsize,
    returned: Notify,
    /// Held while a tree is made, with the time that the last one took.
    growing: tokio::sync::Mutex<Duration>,
    pub(super) recovering: tokio::sync::Mutex<()>,
    usage: Mutex<Usage>,
    inits: Mutex<HashMap<ProjectId, Arc<InitResult>>>,
}

struct Usage {
    paths: HashSet<PathBuf>,
    /// Those whose objects its checkouts borrow.
    mirrors: HashSet<PathBuf>,

    last: Instant,
    /// Counts from 1, for what an earlier server has left.
    abandoned: u64,
    recovered: u64,
}

impl Pool {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            dir: host.layout.idle().join(disk::random_name()),
            host,
            idle: Mutex::default(),
            trees: AtomicUsize::new(0),
            returned: Notify::new(),
            growing: Default::default(),
            recovering: Default::default(),
            usage: Mutex::new(Usage {
                paths: HashSet::new(),
                mirrors: HashSet::new(),
                last: Instant::now(),
                abandoned: 1,
                recovered: 0,
            }),
            inits: Mutex::default(),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// For the providers that runs have downloaded by themselves.
    pub fn packages(&self) -> PathBuf {
        self.dir.join("providers")
    }

    /// A run waits for an idle tree as long as it takes to make one. So many short runs in a large repository share a
    /// few trees, and long ones each get their own.
    pub(super) async fn take(&self, spares: &Spares, mirror: Mirror, commit: &Sha) -> Result<Tree> {
        let idle = async {
            loop {
                let returned = self.returned.notified();
                if let Some(tree) = lock(&self.idle).pop() {
                    return tree;
                }
                returned.await;
            }
        };
        let turn_to_grow = async {
            let cost = self.growing.lock().await;
            if !cost.is_zero() {
                sleep(*cost).await;
            }
            // With the cores busy, another tree helps only runs that wait for something else, and those end rarely.
            while self.has_enough_for_the_cores()
                && timeout((*cost).max(STEADY), self.returned.notified())
                    .await
                    .is_ok()
            {}
            cost
        };
        let mut cost = tokio::select! {
            biased;
            tree = idle => return Ok(tree),
            cost = turn_to_grow => cost,
        };
        let start = Instant::now();
        let dir = self.dir.join(disk::random_name());
        let mut tree = Tree::new(self.host.clone(), mirror, dir)?;
        spares.fill(&mut tree, commit).await?;
        *cost = start.elapsed();
        self.trees.fetch_add(1, Ordering::Relaxed);
        Ok(tree)
    }

    fn has_enough_for_the_cores(&self) -> bool {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| available_parallelism().map_or(1, usize::from));
        self.trees.load(Ordering::Relaxed) >= 2 * *CORES
    }

    /// Cleans the tree in the background, or else lets it go.
    pub(super) fn give_back(self: &Arc<Self>, mut tree: Tree) {
        let pool = self.clone();
        let clean = async move {
            if tree.clean().await.is_ok() {
                lock(&pool.idle).push(tree);
                pool.returned.notify_waiters();
            }
        };
        let _ = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(clean));
    }

    /// Keeps one tree, for the next push.
    pub fn shrink(&self) {
        let mut idle = lock(&self.idle);
        self.trees
            .fetch_sub(idle.len().saturating_sub(1), Ordering::Relaxed);
        idle.truncate(1);
    }

    pub(super) fn borrow(&self, mirrors: impl Iterator<Item = Mirror>) {
        lock(&self.usage)
            .mirrors
            .extend(mirrors.map(|it| it.git_dir().to_owned()));
    }

    pub fn borrowed(&self) -> HashSet<PathBuf> {
        lock(&self.usage).mirrors.clone()
    }

    pub fn unused_for(&self) -> Duration {
        let usage = lock(&self.usage);
        match usage.paths.is_empty() {
            true => usage.last.elapsed(),
            false => Duration::ZERO,
        }
    }

    pub(super) fn note_use(&self, path: &Path, is_in_use: bool) {
        let mut usage = lock(&self.usage);
        usage.last = Instant::now();
        match is_in_use {
            true => usage.paths.insert(path.to_owned()),
            false => usage.paths.remove(path),
        };
    }

    pub(super) fn paths_in_use(&self) -> HashSet<PathBuf> {
        lock(&self.usage).paths.clone()
    }

    pub(super) fn note_abandoned(&self, path: &Path) {
        let mut usage = lock(&self.usage);
        usage.paths.remove(path);
        usage.abandoned += 1;
    }

    /// A mark for [`Pool::note_recovered`], if a checkout may have been abandoned since the last one.
    pub(super) fn unrecovered(&self) -> Option<u64> {
        let usage = lock(&self.usage);
        (usage.abandoned > usage.recovered).then_some(usage.abandoned)
    }

    pub(super) fn note_recovered(&self, mark: u64) {
        lock(&self.usage).recovered = mark;
    }

    pub fn init_result(&self, project: &ProjectId) -> Option<Arc<InitResult>> {
        lock(&self.inits).get(project).cloned()
    }

    pub fn note_init(&self, project: &ProjectId, result: Option<InitResult>) {
        let mut inits = lock(&self.inits);
        match result {
            Some(result) => inits.insert(project.clone(), Arc::new(result)),
            None => inits.remove(project),
        };
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // The next start removes what is left.
        let _ = self.host.layout.discard(&self.dir);
    }
}
