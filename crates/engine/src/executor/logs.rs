//! Carries a run's output to the store.

use std::time::Duration;

use bytes::Bytes;
use landfall_model::RunId;
use landfall_store::Store;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use crate::queue::retry_while_db_down;

const FLUSH_EVERY: Duration = Duration::from_millis(700);
const CHUNK: usize = 256 << 10;

/// What is held in memory while the database is away, and what one log may grow to.
const MOST_HELD: usize = 16 << 20;
pub const MOST_STORED: usize = 256 << 20;

pub struct Log<'a> {
    store: &'a Store,
    id: RunId,
    output: mpsc::Receiver<Bytes>,
}

impl<'a> Log<'a> {
    pub fn new(store: &'a Store, id: RunId) -> (mpsc::Sender<Bytes>, Self) {
        let (sender, output) = mpsc::channel(256);
        (sender, Self { store, id, output })
    }

    /// Returns when the sender is gone and all is stored. A database that is away does not hold the run up.
    pub async fn store(mut self) {
        let mut held = Vec::new();
        let mut stored = 0;
        let mut dropped = 0;
        let mut due = Instant::now() + FLUSH_EVERY;
        let mut healthy = true;
        loop {
            match timeout_at(due, self.output.recv()).await {
                Ok(None) => break,
                Ok(Some(bytes)) if held.len() >= MOST_HELD || stored >= MOST_STORED => {
                    dropped += bytes.len()
                }
                Ok(Some(bytes)) => held.extend_from_slice(&bytes),
                Err(_) => {}
            }
            if Instant::now() >= due || (healthy && held.len() >= CHUNK) {
                healthy = self.store.append_log(self.id, &held, false).await.is_ok();
                if healthy {
                    stored += std::mem::take(&mut held).len();
                }
                due = Instant::now()
                    + if healthy {
                        FLUSH_EVERY
                    } else {
                        10 * FLUSH_EVERY
                    };
            }
        }
        if dropped > 0 {
            held.extend_from_slice(
                format!("\n[{dropped} bytes of this log could not be kept]\n").as_bytes(),
            );
        }
        if let Err(error) =
            retry_while_db_down(|| async { Ok(self.store.append_log(self.id, &held, true).await?) })
                .await
        {
            tracing::error!("the end of a log is lost: {error:#}");
        }
    }
}
