//! One task at a time for each key.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// The tasks that queue for one key share a `T`, which is forgotten when the queue is empty.
pub(crate) struct Turns<K, T = ()>(Mutex<HashMap<K, Weak<AsyncMutex<T>>>>);

impl<K, T> Default for Turns<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Default> Turns<K, T> {
    pub async fn wait(&self, key: K) -> OwnedMutexGuard<T> {
        self.queue(key).lock_owned().await
    }

    fn queue(&self, key: K) -> Arc<AsyncMutex<T>> {
        let mut queues = self.0.lock().expect("nothing panics under this lock");
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(key, Arc::downgrade(&queue));
        queue
    }
}
