//! Wake-ups. They are hints: whoever waits for one also polls.

use std::time::Duration;

use landfall_core::Secret;
use sqlx::postgres::PgListener;
use tokio::sync::watch;

use crate::{Queue, Store};

#[derive(Clone, Copy)]
pub enum Topic {
    /// Work may be ready in this queue.
    Ready(Queue),
    /// Running work was cancelled.
    Cancelled,
    /// A command ended.
    Finished,
}

impl Topic {
    const COUNT: usize = 6;

    fn index(self) -> usize {
        match self {
            Self::Ready(queue) => queue as usize,
            Self::Cancelled => 4,
            Self::Finished => 5,
        }
    }

    pub(crate) fn bit(self) -> u8 {
        1 << self.index()
    }
}

pub(crate) struct Wakers {
    topics: [watch::Sender<()>; Topic::COUNT],
    pub postgres: Option<Secret>,
}

impl Wakers {
    pub fn new(postgres: Option<Secret>) -> Self {
        Self {
            topics: Default::default(),
            postgres,
        }
    }

    pub fn wake(&self, bits: u8) {
        for (index, topic) in self.topics.iter().enumerate() {
            if bits & (1 << index) != 0 {
                topic.send_replace(());
            }
        }
    }
}

impl Store {
    /// Subscribe before looking, and no change is missed.
    pub fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        self.0.wakers.topics[topic.index()].subscribe()
    }

    /// Passes on the wake-ups of other replicas. Never returns.
    pub async fn relay_wake_ups(&self) {
        let Some(url) = &self.0.wakers.postgres else {
            return std::future::pending().await;
        };
        loop {
            let Err(error) = self.listen(url).await;
            tracing::debug!(%error, "not listening to the database; polling meanwhile");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn listen(&self, url: &Secret) -> sqlx::Result<std::convert::Infallible> {
        let mut listener = PgListener::connect(url.expose()).await?;
        listener.listen("landfall").await?;
        loop {
            self.0
                .wakers
                .wake(listener.recv().await?.payload().parse().unwrap_or(u8::MAX));
        }
    }
}
