//! Claims work, keeps its leases, and lets go of it in the end.

use std::{
    collections::{HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use landfall_core::PullId;
use landfall_forge::ForgeError;
use landfall_store::{Lease, Owned, Queue, Topic};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::{Engine, measure, tasks::Task};

/// Backs up the wake-ups, and finds work whose delay has passed.
const POLL: Duration = Duration::from_millis(500);

/// How long a stopping server goes on sending its last messages.
const LAST_MESSAGES: Duration = Duration::from_secs(10);

/// Work that this replica holds.
#[derive(Clone)]
pub struct Held {
    pub pull: PullId,
    pub lease: Lease,
    /// Somebody wants it stopped.
    pub cancelled: CancellationToken,
    /// It is cancelled, or this replica is draining or has lost the lease. An apply does not heed this.
    pub unwanted: CancellationToken,
}

/// Not a fault: the work goes back to the queue for this long.
#[derive(Debug, thiserror::Error)]
#[error("put off")]
pub struct Later(pub Duration);

/// Keeps at it while the database is away, for what must not be lost.
pub async fn insist<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> Result<T> {
    loop {
        match attempt().await {
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(landfall_store::Error::Database(_))
                ) =>
            {
                tracing::warn!("waiting for the database: {error:#}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            other => return other,
        }
    }
}

#[derive(Default)]
pub struct InHand(Mutex<HashMap<Lease, Held>>);

impl InHand {
    fn all(&self) -> MutexGuard<'_, HashMap<Lease, Held>> {
        self.0.lock().expect("no holder panics")
    }
}

impl Engine {
    /// Takes back what an earlier life of this replica held.
    pub async fn join(&self) -> Result<()> {
        self.store.leave(&self.replica).await?;
        self.store.beat(&self.replica).await?;
        Ok(self.store.adopt_orphans(&self.replica).await?)
    }

    pub fn work_in_hand(&self) -> usize {
        self.in_hand.all().len()
    }

    /// Works until [`Engine::drain`] is called and the applies have ended. `runs` is the size of the pool.
    pub async fn work(self: Arc<Self>, runs: usize) {
        let (heavy, light) = (TaskTracker::new(), TaskTracker::new());
        let stopping = CancellationToken::new();
        let serve = |queue, slots, tasks, stop| self.clone().serve(queue, slots, tasks, stop);
        let drain = async {
            tokio::join!(
                serve(Queue::Steps, runs.max(8), &heavy, &self.draining),
                serve(Queue::Runs, runs, &heavy, &self.draining)
            );
            self.in_hand
                .all()
                .values()
                .for_each(|held| held.unwanted.cancel());
            heavy.close();
            heavy.wait().await;
            // Two quiet moments in a row, since a message's successor is claimed just after it ends.
            let quiet = async {
                while !light.is_empty() || sleep(POLL / 5).map(|()| !light.is_empty()).await {
                    sleep(POLL / 5).await
                }
            };
            let _ = timeout(LAST_MESSAGES, quiet).await;
            stopping.cancel();
        };
        let queues = async {
            tokio::join!(
                drain,
                serve(Queue::Events, 32, &light, &stopping),
                serve(Queue::Outbox, 20, &light, &stopping)
            )
        };
        tokio::select! {
            _ = queues => {}
            () = self.keep_beating() => {}
            () = self.watch_leases() => {}
            () = self.keep_house() => {}
            () = self.store.relay_wake_ups() => {}
        }
        if let Err(error) = self.store.leave(&self.replica).await {
            tracing::warn!(%error, "could not hand work back; it is taken over when the lease ends");
        }
    }

    async fn serve(
        self: Arc<Self>,
        queue: Queue,
        slots: usize,
        tasks: &TaskTracker,
        stop: &CancellationToken,
    ) {
        let slots = Arc::new(Semaphore::new(slots));
        let mut ready = self.store.subscribe(Topic::Ready(queue));
        while let Some(Ok(slot)) = stop
            .run_until_cancelled(slots.clone().acquire_owned())
            .await
        {
            ready.mark_unchanged();
            let Owned {
                lease,
                pull,
                cancelled,
                due_at,
                trace,
                task,
            } = match self.store.claim(queue, &self.replica).await {
                Ok(Some(owned)) => owned,
                other => {
                    // `keep_beating` reports a database that is away.
                    if let Some(error) = other
                        .err()
                        .filter(|it| !matches!(it, landfall_store::Error::Database(_)))
                    {
                        tracing::warn!(%error, ?queue, "leaving work to a replica of a newer release");
                    }
                    stop.run_until_cancelled(timeout(POLL, ready.changed()))
                        .await;
                    continue;
                }
            };
            if lease.attempt() == 1 {
                measure::first_claim(queue, due_at);
            }
            let meter = self.meter(&task, &pull, trace);
            let token = CancellationToken::new();
            if cancelled {
                token.cancel();
            }
            let held = Held {
                pull,
                lease,
                unwanted: token.child_token(),
                cancelled: token,
            };
            self.in_hand.all().insert(held.lease.clone(), held.clone());
            let span = tracing::error_span!("work", repo = %held.pull.repo, pull = held.pull.number, project = tracing::field::Empty);
            let engine = self.clone();
            let work = async move {
                let outcome = AssertUnwindSafe(meter.cover(engine.perform(task, &held)))
                    .catch_unwind()
                    .await;
                if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("the worker panicked")))
                {
                    engine.retry_later(&held, error).await;
                }
                engine.in_hand.all().remove(&held.lease);
                drop(slot);
            };
            tasks.spawn(work.instrument(span));
        }
    }

    /// On success the work has been completed, in the transaction that recorded its outcome.
    async fn perform(self: &Arc<Self>, task: Task, held: &Held) -> Result<()> {
        match task {
            Task::Event(event) => self.decide(*event, held).boxed().await,
            Task::Prepare(command) => self.prepare(command, held).boxed().await,
            Task::Run(run) => self.run(run, held).boxed().await,
            Task::Finish(command) => self.finish(command, held).boxed().await,
            Task::MergeGroup { head } => self.judge_merge_group(&head, held).boxed().await,
            Task::Tidy => self.tidy(held).boxed().await,
            Task::Send(message) => self.send(*message, held).boxed().await,
        }
    }

    async fn retry_later(&self, held: &Held, error: anyhow::Error) {
        let delay = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Later(delay)), _) => *delay,
            (_, Some(ForgeError::RateLimited { wait })) => {
                tracing::warn!("{error}");
                let _ = self.store.pause_host(&held.pull.repo.host, *wait).await;
                *wait
            }
            _ => {
                tracing::warn!(attempt = held.lease.attempt(), "will try again: {error:#}");
                Duration::from_millis(250 << held.lease.attempt().min(8))
            }
        };
        // If this fails too, `watch_leases` finds the lease with no worker.
        let _ = self.store.hand_back(&held.lease, delay).await;
    }

    /// Passes cancellations on, stops what this replica no longer owns, and frees what it owns without knowing.
    async fn watch_leases(&self) {
        let mut cancellations = self.store.subscribe(Topic::Cancelled);
        let mut unattended = HashSet::new();
        loop {
            let polled = timeout(POLL * 2, cancellations.changed()).await.is_err();
            let working = self.in_hand.all().clone();
            let Ok(owned) = self.store.leases(&self.replica).await else {
                continue;
            };
            let owned: HashMap<_, _> = owned.into_iter().collect();
            for (lease, held) in &working {
                match owned.get(lease) {
                    Some(true) => held.cancelled.cancel(),
                    Some(false) => {}
                    None => held.unwanted.cancel(),
                }
            }
            if polled {
                // Seen twice, a poll apart, it is no claim that was just being handed to its worker.
                let now: HashSet<_> = owned
                    .into_keys()
                    .filter(|lease| !working.contains_key(lease))
                    .collect();
                for lease in now.intersection(&unattended) {
                    let _ = self.store.hand_back(lease, Duration::ZERO).await;
                }
                unattended = now;
            }
        }
    }

    async fn keep_beating(&self) {
        let lease = self.settings.store.lease;
        // Each replica's last beat, and since when it has stood there.
        let mut seen = HashMap::<String, (i64, Instant)>::new();
        let mut reachable = true;
        loop {
            sleep(lease / 6).await;
            let beat = async {
                let mut now = HashMap::new();
                for (replica, beat) in self.store.beat(&self.replica).await? {
                    let (_, since) = seen
                        .get(&replica)
                        .filter(|last| last.0 == beat)
                        .copied()
                        .unwrap_or((beat, Instant::now()));
                    if since.elapsed() >= lease {
                        tracing::warn!(%replica, "a replica has stopped answering; taking over its work");
                        self.store.declare_lost(&replica, beat).await?;
                    }
                    now.insert(replica, (beat, since));
                }
                if self.is_draining() {
                    self.store.mark_draining(&self.replica).await?;
                }
                self.store.adopt_orphans(&self.replica).await?;
                anyhow::Ok(now)
            };
            // Nobody could beat during an outage, so everybody gets a whole lease afterwards.
            let outcome = timeout(lease / 2, beat)
                .await
                .unwrap_or_else(|_| Err(anyhow!("no answer")));
            match (&outcome, std::mem::replace(&mut reachable, outcome.is_ok())) {
                (Err(error), true) => tracing::warn!("the database cannot be reached: {error:#}"),
                (Ok(_), false) => tracing::info!("the database is back"),
                _ => {}
            }
            seen = outcome.unwrap_or_default();
        }
    }
}
