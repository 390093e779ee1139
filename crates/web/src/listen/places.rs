//! The bound on connections. When every place is taken, a newcomer gets that of the client who has kept the server
//! waiting longest, so idle and slow clients keep nobody out. A client that waits for the server keeps its place.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

/// Time for a handshake and a request. It also sets the pace at which a flood in the kernel's backlog is worked off.
const GRACE: Duration = Duration::from_millis(250);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// Since when, and a number to tell equal times apart.
type Ticket = (Instant, u64);

pub struct Places {
    free: Arc<Semaphore>,
    for_logs: Arc<Semaphore>,
    /// What evicts each client that the server is waiting for.
    awaited: Mutex<BTreeMap<Ticket, CancellationToken>>,
    tickets: AtomicU64,
}

impl Places {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self {
            free: Arc::new(Semaphore::new(count)),
            for_logs: Arc::new(Semaphore::new(count / 2)),
            awaited: Mutex::default(),
            tickets: AtomicU64::default(),
        })
    }

    fn awaited(&self) -> MutexGuard<'_, BTreeMap<Ticket, CancellationToken>> {
        self.awaited.lock().expect("no holder panics")
    }

    pub async fn admit(self: &Arc<Self>) -> Arc<Place> {
        let permit = loop {
            if self.free.available_permits() == 0
                && let Some(slowest) = self.awaited().first_entry()
                && slowest.key().0.elapsed() >= GRACE
            {
                slowest.remove().cancel();
            }
            if let Ok(Ok(permit)) = timeout(LOOK_AGAIN, self.free.clone().acquire_owned()).await {
                break permit;
            }
        };
        let place = Place {
            places: self.clone(),
            evicted: CancellationToken::new(),
            clients_turn: Mutex::default(),
            is_for_run: AtomicBool::default(),
            _permit: permit,
        };
        place.await_request();
        Arc::new(place)
    }
}

/// One connection's place. Each of its requests has it as an extension.
pub struct Place {
    places: Arc<Places>,
    pub evicted: CancellationToken,
    clients_turn: Mutex<Option<Wait>>,
    is_for_run: AtomicBool,
    _permit: OwnedSemaphorePermit,
}

impl Place {
    pub fn is_in_demand(&self) -> bool {
        self.places.free.available_permits() == 0
    }

    pub fn wait(&self) -> Wait {
        let places = self.places.clone();
        let number = places.tickets.fetch_add(1, Ordering::Relaxed);
        let ticket = (Instant::now(), number);
        places.awaited().insert(ticket, self.evicted.clone());
        Wait { places, ticket }
    }

    /// The client takes nothing of what is written.
    pub fn wait_for_reader(&self) -> Option<Wait> {
        (!self.is_for_run.load(Ordering::Relaxed)).then(|| self.wait())
    }

    pub fn await_request(&self) {
        self.is_for_run.store(false, Ordering::Relaxed);
        *self.clients_turn.lock().expect("no holder panics") = Some(self.wait());
    }

    /// Keeps the place until this request is answered.
    pub fn keep(&self) {
        *self.clients_turn.lock().expect("no holder panics") = None;
    }

    /// Keeps it however slowly this request and its answer travel, so that no flood fails a run.
    pub fn keep_for_run(&self) {
        self.is_for_run.store(true, Ordering::Relaxed);
        self.keep();
    }

    /// Anybody with a log's link can follow it for hours, so only half of the places may be used for that.
    pub fn leave_to_follow(&self) -> Option<OwnedSemaphorePermit> {
        self.places.for_logs.clone().try_acquire_owned().ok()
    }
}

/// While this lives, the server is waiting for the client, who may be evicted.
pub struct Wait {
    places: Arc<Places>,
    ticket: Ticket,
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.places.awaited().remove(&self.ticket);
    }
}
