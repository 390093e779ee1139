//! Reading and changing one pull request.

use std::ops::{Deref, DerefMut};

use landfall_core::PullId;
use sqlx::{Any, AnyConnection, Transaction, pool::PoolConnection};

use crate::{Dialect, Result, Store, Topic, now};

/// Reads one pull request.
pub struct View {
    connection: Connection,
    pub(crate) pull: PullId,
    pub(crate) key: String,
}

enum Connection {
    Plain(PoolConnection<Any>),
    Writing(Transaction<'static, Any>),
}

impl View {
    pub(crate) fn db(&mut self) -> &mut AnyConnection {
        match &mut self.connection {
            Connection::Plain(connection) => connection,
            Connection::Writing(transaction) => transaction,
        }
    }

    pub fn pull_id(&self) -> &PullId {
        &self.pull
    }
}

/// Changes one pull request. It holds that pull request's row, so changes to it never interleave.
///
/// SQLite has one writer: nothing that holds a `Tx` may write through the [`Store`], or wait for the network.
pub struct Tx {
    view: View,
    pub(crate) store: Store,
    wakes: u8,
}

impl Store {
    pub async fn view(&self, pull: &PullId) -> Result<View> {
        let connection = Connection::Plain(self.0.reader.acquire().await?);
        Ok(View {
            connection,
            pull: pull.clone(),
            key: pull.to_string(),
        })
    }

    pub async fn begin(&self, pull: &PullId) -> Result<Tx> {
        let mut tx = self.begin_unlocked(pull).await?;
        sqlx::query(
            "INSERT INTO pulls (id, repo, touched_at) VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET touched_at = $3",
        )
        .bind(tx.key.clone())
        .bind(pull.repo.to_string())
        .bind(now())
        .execute(tx.db())
        .await?;
        Ok(tx)
    }

    /// For what only adds to the queue or takes from it, and must not wait for the pull request.
    pub(crate) async fn begin_unlocked(&self, pull: &PullId) -> Result<Tx> {
        let statement = if self.0.dialect == Dialect::Sqlite {
            "BEGIN IMMEDIATE"
        } else {
            "BEGIN"
        };
        let connection = Connection::Writing(self.0.writer.begin_with(statement).await?);
        Ok(Tx {
            view: View {
                connection,
                pull: pull.clone(),
                key: pull.to_string(),
            },
            store: self.clone(),
            wakes: 0,
        })
    }
}

impl Tx {
    pub(crate) fn wake(&mut self, topic: Topic) {
        self.wakes |= topic.bit();
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.wakes != 0 && self.store.0.dialect == Dialect::Postgres {
            // The cast hides the function's `void` result, which the driver cannot carry.
            let notify =
                sqlx::query("SELECT pg_notify('landfall', $1)::text").bind(self.wakes.to_string());
            notify.execute(self.db()).await?;
        }
        if let Connection::Writing(transaction) = self.view.connection {
            transaction.commit().await?;
        }
        self.store.0.wakers.wake(self.wakes);
        Ok(())
    }
}

impl Deref for Tx {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut View {
        &mut self.view
    }
}
