//! What the threads of a storm share, and how they wait and end.

use std::{
    collections::{BTreeMap, HashSet},
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Error, anyhow, ensure};
use landfall_testbed::hub::Hook;

use super::{counts::Counts, green::Change, history::Asked, journal::Journal};
use crate::harness::*;

/// The longest that no author may get any further.
const STALL: Duration = Duration::from_secs(150);

pub struct Storm<'w> {
    pub world: &'w Scene,
    pub journal: Journal,
    pub counts: Arc<Counts>,
    /// The changes whose green has been found true.
    pub vouched: Mutex<HashSet<Change>>,
    /// By the number of the pull request.
    pub asked: Mutex<BTreeMap<usize, Asked>>,
    moved_at: Mutex<Instant>,
    is_calm: AtomicBool,
    failure: Mutex<Option<Error>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'w> Storm<'w> {
    pub fn new(world: &'w Scene) -> Result<Self> {
        Ok(Self {
            world,
            journal: Journal::create(world.scratch("journal"))?,
            counts: Arc::default(),
            vouched: Mutex::default(),
            asked: Mutex::default(),
            moved_at: Mutex::new(Instant::now()),
            is_calm: AtomicBool::new(false),
            failure: Mutex::default(),
        })
    }

    /// Runs one thread's job. The first that fails ends the storm.
    pub fn run(&self, job: impl FnOnce() -> Result<()>) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(job));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a thread has panicked"))) {
            lock(&self.failure).get_or_insert(error);
            self.calm_down();
        }
    }

    pub fn outcome(&self) -> Result<()> {
        lock(&self.failure).take().map_or(Ok(()), Err)
    }

    pub fn calm_down(&self) {
        self.is_calm.store(true, Ordering::Relaxed);
    }

    pub fn is_raging(&self) -> bool {
        !self.is_calm.load(Ordering::Relaxed)
    }

    /// Hands a webhook to the post, along with those that GitHub sends by itself.
    pub fn post(&self, hook: Hook) {
        self.world.hub.state().unsent.push(hook);
        *lock(&self.moved_at) = Instant::now();
    }

    /// Polls until `probe` gives a value. A line may be long, so it waits while others get on.
    pub fn wait<T>(&self, what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        loop {
            ensure!(self.is_raging(), "the storm is over");
            if let Some(value) = probe()? {
                return Ok(value);
            }
            ensure!(
                lock(&self.moved_at).elapsed() < STALL,
                "an event was lost, or a lock: stuck waiting for {what}"
            );
            thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn wait_until(&self, what: &str, mut test: impl FnMut() -> Result<bool>) -> Result<()> {
        self.wait(what, || Ok(test()?.then_some(())))
    }
}
