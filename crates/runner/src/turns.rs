//! Taking turns at something that has a name.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use crate::lock;

pub struct Turns<K>(Mutex<HashMap<K, Weak<Line>>>);

#[derive(Default)]
struct Line {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Of a holder who gives way to anybody who waits.
    give_way: Mutex<Option<CancellationToken>>,
}

pub struct Turn {
    line: Arc<Line>,
    _held: OwnedMutexGuard<()>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        lock(&self.line.give_way).take();
    }
}

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> Turns<K> {
    fn line(&self, key: &K) -> Arc<Line> {
        let mut lines = lock(&self.0);
        lines.retain(|_, line| line.strong_count() > 0);
        let line = lines.get(key).and_then(Weak::upgrade).unwrap_or_default();
        lines.insert(key.clone(), Arc::downgrade(&line));
        line
    }

    pub async fn take(&self, key: &K) -> Turn {
        let line = self.line(key);
        lock(&line.give_way).iter().for_each(|it| it.cancel());
        let held = line.turn.clone().lock_owned().await;
        Turn { line, _held: held }
    }

    /// `give_way` is cancelled when somebody waits.
    pub fn try_take(&self, key: &K, give_way: Option<CancellationToken>) -> Option<Turn> {
        let line = self.line(key);
        let mut slot = lock(&line.give_way);
        // Somebody else may be about to wait.
        let is_alone = Arc::strong_count(&line) == 1;
        let held = line
            .turn
            .clone()
            .try_lock_owned()
            .ok()
            .filter(|_| is_alone)?;
        *slot = give_way;
        drop(slot);
        Some(Turn { line, _held: held })
    }
}
