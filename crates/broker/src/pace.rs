//! Lets a plan's calls through: ten at a time as ever, and more reads where a cloud has room for them.

use std::{
    collections::HashMap,
    io,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    grpc::{self, Reply},
    protobuf, service,
    window::{ORDINARY, Read, Window},
};

const KEEP_UNUSED: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_SERVICES: usize = 10_000;

// Field numbers, the same for both kinds of read and in protocols 5 and 6.
const TYPE_NAME: u64 = 1;
const STATE: u64 = 2;
const DIAGNOSTICS: u64 = 2;
const SEVERITY_ERROR: (u64, &[u8]) = (1, &[1]);

/// What this server has learnt of each service.
#[derive(Clone, Default)]
pub struct Services(Arc<Mutex<HashMap<String, Known>>>);

/// With the time of its last use.
type Known = (Arc<Service>, Instant);

#[derive(Default)]
struct Service {
    window: Mutex<Window>,
    has_answered: Notify,
}

impl Services {
    fn get(&self, name: String) -> Arc<Service> {
        let mut all = self.0.lock().expect("nothing panics under this lock");
        if !all.contains_key(&name) {
            let is_full = all.len() >= MAX_SERVICES;
            all.retain(|_, (service, used)| {
                Arc::strong_count(service) > 1 || (!is_full && used.elapsed() < KEEP_UNUSED)
            });
        }
        let (service, used) = all
            .entry(name)
            .or_insert_with(|| (Arc::default(), Instant::now()));
        *used = Instant::now();
        service.clone()
    }
}

impl Service {
    fn window(&self) -> MutexGuard<'_, Window> {
        self.window.lock().expect("nothing panics under this lock")
    }

    async fn begin_extra(&self, kind: &str) -> Read {
        loop {
            let answered = self.has_answered.notified();
            {
                let mut window = self.window();
                if window.has_room() {
                    return window.begin(kind, true);
                }
            }
            answered.await;
        }
    }
}

/// One command's calls.
pub struct Pace {
    services: Services,
    project: String,
    /// Set once Terraform no longer keeps to ten by itself.
    turns: OnceLock<Turns>,
    stopping: CancellationToken,
}

/// Apart, so that a call which takes no time does not wait behind reads.
struct Turns {
    reads: Semaphore,
    others: Semaphore,
}

pub struct Answer {
    pub reply: Reply,
    /// The read has failed, and may not have at ten.
    pub blames_width: bool,
}

struct InFlight<'a> {
    service: &'a Service,
    read: Read,
    _turn: Option<SemaphorePermit<'a>>,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.service.window().end(&self.read);
        self.service.has_answered.notify_waiters();
    }
}

impl Pace {
    pub fn new(services: Services, project: String, stopping: CancellationToken) -> Self {
        Self {
            services,
            project,
            turns: OnceLock::new(),
            stopping,
        }
    }

    pub fn take_over(&self) {
        self.turns.get_or_init(|| Turns {
            reads: Semaphore::new(ORDINARY),
            others: Semaphore::new(ORDINARY),
        });
    }

    /// Makes `call` when it is its turn. `request` is its protobuf.
    pub async fn pass(
        &self,
        method: &str,
        is_cloud: bool,
        request: &[u8],
        call: impl Future<Output = io::Result<Reply>>,
    ) -> io::Result<Answer> {
        let is_read = matches!(method, "ReadResource" | "ReadDataSource");
        if is_read && is_cloud {
            return self.read(request, call).await;
        }
        let turns = match (method, self.turns.get()) {
            // An interrupted Terraform waits for each call that it has made, and holds its state's lock meanwhile.
            ("Stop" | "StopProvider", _) => {
                self.stopping.cancel();
                None
            }
            (_, turns) => turns.map(|it| if is_read { &it.reads } else { &it.others }),
        };
        let Some(_turn) = self.unless_stopping(wait_for(turns)).await else {
            return Ok(Reply::failure(grpc::CANCELLED).into());
        };
        Ok(call.await?.into())
    }

    async fn read(
        &self,
        request: &[u8],
        call: impl Future<Output = io::Result<Reply>>,
    ) -> io::Result<Answer> {
        let fields = protobuf::fields(request).unwrap_or_default();
        let field = |wanted| {
            fields
                .iter()
                .find(|(number, _)| *number == wanted)
                .map_or(&[][..], |it| it.1)
        };
        let kind = String::from_utf8_lossy(field(TYPE_NAME));
        let service = &*self
            .services
            .get(service::name(&self.project, &kind, field(STATE)));
        let begin = async {
            let (read, turn) = tokio::select! {
                biased;
                turn = wait_for(self.turns.get().map(|it| &it.reads)) => (service.window().begin(&kind, false), turn),
                read = service.begin_extra(&kind) => (read, None),
            };
            InFlight {
                service,
                read,
                _turn: turn,
            }
        };
        let Some(flight) = self.unless_stopping(begin).await else {
            return Ok(Reply::failure(grpc::CANCELLED).into());
        };

        let began = Instant::now();
        let mut call = pin!(call);
        let reply = match timeout(flight.read.due.unwrap_or(Duration::MAX), &mut call).await {
            Ok(reply) => reply?,
            Err(_) => {
                service.window().back_off();
                call.await?
            }
        };
        let mut window = service.window();
        let mut blames_width = false;
        if has_failed(&reply) {
            window.back_off();
            blames_width =
                (flight.read.is_crowded || window.is_crowded()) && !self.stopping.is_cancelled();
        } else {
            window.answered(&flight.read, began.elapsed());
        }
        drop(window);
        Ok(Answer {
            reply,
            blames_width,
        })
    }

    /// What need not wait goes ahead, as the closing of an ephemeral resource must.
    async fn unless_stopping<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = wait => Some(done),
            () = self.stopping.cancelled() => None,
        }
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self {
            reply,
            blames_width: false,
        }
    }
}

async fn wait_for(turns: Option<&Semaphore>) -> Option<SemaphorePermit<'_>> {
    turns?.acquire().await.ok()
}

fn has_failed(read: &Reply) -> bool {
    let is_error = |&(number, diagnostic): &(u64, &[u8])| {
        number == DIAGNOSTICS
            && protobuf::fields(diagnostic).is_none_or(|it| it.contains(&SEVERITY_ERROR))
    };
    read.message()
        .and_then(protobuf::fields)
        .is_none_or(|fields| fields.iter().any(is_error))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures_util::future::join_all;

    use super::*;

    const SUBNET: &[u8] =
        b"\x0a\x0aaws_subnet\x12\x2a\xa3arn\xd9\x24arn:aws:ec2:eu-west-1:111122223333:a";

    /// Answers in 0.4 s, and in 2 s when it has more than `capacity` calls.
    #[derive(Default)]
    struct Cloud {
        capacity: usize,
        width: AtomicUsize,
        widest: AtomicUsize,
        slowed: AtomicUsize,
    }

    impl Cloud {
        fn taking(capacity: usize) -> Self {
            Self {
                capacity,
                ..Self::default()
            }
        }

        async fn call(&self, message: &[u8]) -> io::Result<Reply> {
            let width = self.width.fetch_add(1, Relaxed) + 1;
            self.widest.fetch_max(width, Relaxed);
            let is_slow = width > self.capacity;
            self.slowed.fetch_add(is_slow.into(), Relaxed);
            tokio::time::sleep(Duration::from_millis(if is_slow { 2000 } else { 400 })).await;
            self.width.fetch_sub(1, Relaxed);
            Ok(Reply::success(message))
        }

        /// Eighty workers make five calls each. Returns the most that were in flight.
        async fn plan(&self, pace: &Pace, method: &str, is_cloud: bool) -> usize {
            let worker = async || {
                for _ in 0..5 {
                    pace.pass(method, is_cloud, SUBNET, self.call(&[]))
                        .await
                        .unwrap();
                }
            };
            join_all((0..80).map(|_| worker())).await;
            self.widest.load(Relaxed)
        }
    }

    fn wide(services: &Services, project: &str) -> Pace {
        let pace = Pace::new(
            services.clone(),
            project.to_owned(),
            CancellationToken::new(),
        );
        pace.take_over();
        pace
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_clouds_reads_go_above_ten() {
        for (method, is_cloud, widest) in [
            ("ReadResource", true, 80),
            ("ReadDataSource", false, 10),
            ("PlanResourceChange", true, 10),
        ] {
            let pace = wide(&Services::default(), "a");
            assert_eq!(
                Cloud::taking(1000).plan(&pace, method, is_cloud).await,
                widest
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn projects_on_one_account_share_what_was_learnt() {
        let services = Services::default();
        Cloud::taking(30)
            .plan(&wide(&services, "a"), "ReadResource", true)
            .await;

        let cloud = Cloud::taking(30);
        let [b, c] = ["b", "c"].map(|project| wide(&services, project));
        join_all([&b, &c].map(|pace| cloud.plan(pace, "ReadResource", true))).await;

        assert!((21..60).contains(&cloud.widest.load(Relaxed)));
        assert!(cloud.slowed.load(Relaxed) < 800 / 20);
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_that_fails_blames_the_width_only_above_ten() {
        let error = b"\x12\x02\x08\x01";
        let (pace, cloud) = (wide(&Services::default(), "a"), Cloud::taking(1000));
        cloud.plan(&pace, "ReadResource", true).await;
        for (count, is_blamed) in [(10, false), (20, true)] {
            let reads =
                (0..count).map(|_| pace.pass("ReadResource", true, SUBNET, cloud.call(error)));
            let answers = join_all(reads).await;
            assert_eq!(
                answers.iter().flatten().any(|it| it.blames_width),
                is_blamed
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_interrupt_ends_the_calls_that_wait() {
        let (pace, cloud) = (wide(&Services::default(), "a"), Cloud::taking(1000));
        let methods = ["ReadResource"; 80].into_iter().chain(["Stop"]);
        let answers =
            join_all(methods.map(|it| pace.pass(it, true, SUBNET, cloud.call(&[])))).await;
        let cancelled = answers
            .iter()
            .flatten()
            .filter(|it| it.reply.has_status(grpc::CANCELLED));
        assert_eq!(cancelled.count(), 70);
    }
}
