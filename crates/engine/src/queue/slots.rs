//! How many tasks of one queue a replica works on at once.

use std::{
    collections::HashSet,
    pin::Pin,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use landfall_core::RepoId;
use tokio::{sync::watch, time::timeout};

/// A wait for git that ends sooner is not worth another task's start.
const SHORT_WAIT: Duration = Duration::from_millis(250);
/// A hook may be working hard, so the slots bound how many start in this time.
const LONG_HOOK: Duration = Duration::from_secs(10);

tokio::task_local! {
    static OWN: Arc<Slot>;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Room {
    ForAny,
    /// Other tasks have taken every slot, and may hang.
    ForUrgent,
}

#[derive(Default)]
struct Taken {
    all: usize,
    urgent: usize,
}

pub struct Slots {
    size: usize,
    taken: watch::Sender<Taken>,
    /// The repositories for which a task waits in its slot.
    waiting: Mutex<HashSet<RepoId>>,
}

impl Slots {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self {
            size,
            taken: Default::default(),
            waiting: Default::default(),
        })
    }

    /// Urgent tasks can always have a quarter as many slots, if need be beyond the size.
    fn room_in(&self, taken: &Taken) -> Option<Room> {
        if taken.all < self.size {
            Some(Room::ForAny)
        } else {
            (taken.urgent < self.size.div_ceil(4)).then_some(Room::ForUrgent)
        }
    }

    async fn wait_for(&self, is_enough: impl Fn(Room) -> bool) -> Room {
        let mut changes = self.taken.subscribe();
        loop {
            let room = self.room_in(&changes.borrow_and_update());
            if let Some(room) = room.filter(|it| is_enough(*it)) {
                return room;
            }
            changes.changed().await.expect("the sender is here");
        }
    }

    pub async fn room(&self) -> Room {
        self.wait_for(|_| true).await
    }

    /// Never ends if there is no more to be had.
    pub async fn more_room_than(&self, room: Room) {
        self.wait_for(|it| (room, it) == (Room::ForUrgent, Room::ForAny))
            .await;
    }

    /// The slot is taken from this call on, and until `task` has ended.
    pub fn fill<F: Future>(
        self: &Arc<Self>,
        is_urgent: bool,
        task: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let slot = Slot {
            slots: self.clone(),
            is_urgent,
            is_held: AtomicBool::new(false),
        };
        slot.hold(true);
        OWN.scope(Arc::new(slot), task)
    }

    fn waiting(&self) -> MutexGuard<'_, HashSet<RepoId>> {
        self.waiting.lock().expect("no holder panics")
    }
}

struct Slot {
    slots: Arc<Slots>,
    is_urgent: bool,
    is_held: AtomicBool,
}

impl Slot {
    fn hold(&self, is_held: bool) {
        if self.is_held.swap(is_held, Ordering::Relaxed) != is_held {
            let change = if is_held { 1 } else { -1 };
            self.slots.taken.send_modify(|taken| {
                taken.all = taken.all.wrapping_add_signed(change);
                taken.urgent = taken
                    .urgent
                    .wrapping_add_signed(change * isize::from(self.is_urgent));
            });
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.hold(false);
    }
}

struct Waiting<'a>(&'a Slots, &'a RepoId);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting().remove(self.1);
    }
}

pub fn wait_for_git<F: Future>(repo: &RepoId, git: F) -> impl Future<Output = F::Output> {
    wait(repo, SHORT_WAIT, Box::pin(git))
}

pub fn wait_for_hook<F: Future>(repo: &RepoId, hook: F) -> impl Future<Output = F::Output> {
    wait(repo, LONG_HOOK, Box::pin(hook))
}

/// Of one repository's tasks that wait for longer than `patience`, only the first keeps its slot meanwhile. The future is
/// boxed, since each layer around it would otherwise hold a copy on the stack.
async fn wait<F: Future>(repo: &RepoId, patience: Duration, mut awaited: Pin<Box<F>>) -> F::Output {
    if let Ok(answer) = timeout(patience, &mut awaited).await {
        return answer;
    }
    let Ok(slot) = OWN.try_with(Arc::clone) else {
        return awaited.await;
    };
    if slot.slots.waiting().insert(repo.clone()) {
        let _waiting = Waiting(&slot.slots, repo);
        return awaited.await;
    }
    slot.hold(false);
    let answer = awaited.await;
    (slot.slots)
        .wait_for(|room| slot.is_urgent || room == Room::ForAny)
        .await;
    slot.hold(true);
    answer
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::FutureExt;
    use tokio_util::sync::CancellationToken;

    use super::*;

    #[test]
    fn urgent_tasks_find_room_beside_others_and_not_beside_each_other() {
        let slots = Slots::new(4);
        let fill = |is_urgent| slots.fill(is_urgent, pending::<()>());
        let room = || slots.room().now_or_never();
        let plans = [false; 4].map(fill);
        assert_eq!(room(), Some(Room::ForUrgent));
        let apply = fill(true);
        assert_eq!(room(), None);
        drop(plans);
        assert_eq!(room(), Some(Room::ForAny));
        let _applies = ([true; 3].map(fill), apply);
        assert_eq!(room(), None);
    }

    #[tokio::test]
    async fn a_repository_whose_git_hangs_holds_one_slot() {
        let slots = Slots::new(3);
        let hang = CancellationToken::new();
        let tasks = [(); 3].map(|()| {
            let hang = hang.clone();
            let repo = "forge.test/acme/slow".parse().unwrap();
            tokio::spawn(slots.fill(
                false,
                async move { wait_for_git(&repo, hang.cancelled()).await },
            ))
        });
        let taken = || slots.taken.borrow().all;
        assert_eq!(taken(), 3);
        tokio::time::sleep(SHORT_WAIT * 3).await;
        assert_eq!(taken(), 1);
        hang.cancel();
        futures_util::future::try_join_all(tasks).await.unwrap();
        assert_eq!(taken(), 0);
    }
}
