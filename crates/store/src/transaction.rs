//! Reading and changing one scope.

use std::ops::{Deref, DerefMut};

use landfall_core::ScopeId;
use sqlx::{Any, AnyConnection, Transaction, pool::PoolConnection};

use crate::{Dialect, Result, Store, Topic, now, scopes::kind};

/// Reads one scope.
pub struct View {
    connection: Connection,
    pub(crate) scope: ScopeId,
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

    pub fn scope_id(&self) -> &ScopeId {
        &self.scope
    }
}

/// Changes one scope. It holds that scope's row, so changes to it never interleave.
///
/// SQLite has one writer: nothing that holds a `Tx` may write through the [`Store`], or wait for the
/// network.
pub struct Tx {
    view: View,
    store: Store,
    /// The scope's count of transactions, with this one.
    pub(crate) version: i64,
    is_alone: bool,
    wakes: u8,
}

impl Store {
    pub async fn view(&self, scope: &ScopeId) -> Result<View> {
        let connection = Connection::Plain(self.0.reader.acquire().await?);
        Ok(View {
            connection,
            scope: scope.clone(),
            key: scope.to_string(),
        })
    }

    /// A scope whose repository has been renamed since its work was claimed is found under the new
    /// name, which [`View::scope_id`] then gives.
    pub async fn begin(&self, scope: &ScopeId) -> Result<Tx> {
        let mut tx = self.begin_unlocked(scope).await?;
        if !tx.hold_scope().await?
            && let Some(repo) = tx.renamed_to().await?
        {
            sqlx::query("DELETE FROM scopes WHERE id = $1")
                .bind(tx.key.clone())
                .execute(tx.db())
                .await?;
            tx.view.scope = scope.in_repo(repo);
            tx.view.key = tx.scope.to_string();
            tx.hold_scope().await?;
        }
        Ok(tx)
    }

    /// For what only adds to the queue or takes from it, and must not wait for the scope.
    pub async fn begin_unlocked(&self, scope: &ScopeId) -> Result<Tx> {
        let view = View {
            connection: Connection::Writing(self.transaction().await?),
            scope: scope.clone(),
            key: scope.to_string(),
        };
        Ok(Tx {
            view,
            store: self.clone(),
            version: 0,
            is_alone: false,
            wakes: 0,
        })
    }

    pub(crate) async fn transaction(&self) -> Result<Transaction<'static, Any>> {
        Ok(self.0.writer.begin_with(self.0.dialect.begin()).await?)
    }
}

/// Waits until no other transaction is changing locks or combined statuses.
///
/// It is always taken after a scope's row, so two transactions cannot deadlock, and each sees the
/// whole graph of who waits for whom, across repositories.
pub(crate) async fn go_alone(db: &mut AnyConnection) -> Result<()> {
    let take =
        "INSERT INTO marks (name, at) VALUES ('locks', 0) ON CONFLICT (name) DO UPDATE SET at = 0";
    sqlx::query(take).execute(db).await?;
    Ok(())
}

impl Tx {
    /// False when nothing is stored of the scope yet.
    async fn hold_scope(&mut self) -> Result<bool> {
        let upsert = sqlx::query_as(
            "INSERT INTO scopes (id, repo, kind, touched_at, version) VALUES ($1, $2, $3, $4, 1)
             ON CONFLICT (id) DO UPDATE SET touched_at = $4, version = scopes.version + 1
             RETURNING version, head",
        );
        let upsert = upsert
            .bind(self.key.clone())
            .bind(self.scope.repo().to_string())
            .bind(kind(&self.scope))
            .bind(now());
        let (version, head): (i64, Option<String>) = upsert.fetch_one(self.db()).await?;
        self.version = version;
        Ok(head.is_some())
    }

    /// See [`go_alone`]. SQLite has one writer anyway.
    pub(crate) async fn go_alone(&mut self) -> Result<()> {
        if self.store.0.dialect == Dialect::Postgres && !std::mem::replace(&mut self.is_alone, true)
        {
            go_alone(self.db()).await?;
        }
        Ok(())
    }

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
