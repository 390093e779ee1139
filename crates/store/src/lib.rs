//! All SQL: the work queue, pull requests, runs, locks, plans and logs.
//!
//! One set of queries serves SQLite and Postgres. Documents are the model's types as JSON, and what
//! is filtered or sorted by is a column beside them.

mod activity;
mod audit;
mod bundles;
mod commands;
mod connect;
mod drift;
mod error;
mod estate;
mod failures;
mod freezes;
mod gauges;
mod keys;
mod ledger;
mod listing;
mod locks;
mod logs;
mod maintenance;
mod migrate;
mod module_reads;
mod pods;
mod quotas;
mod rename;
mod replicas;
mod repos;
mod resources;
mod retention;
mod runs;
mod scopes;
mod seal;
mod sessions;
mod signing_keys;
mod states;
mod statuses;
mod take_over;
#[cfg(test)]
mod tests;
mod transaction;
mod upgrade;
mod wake;
mod work;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

pub use activity::{FoundRun, HeldLock, Underway, WhichLocks};
pub use audit::{AuditFilter, AuditedRun};
pub use bundles::NewPiece;
pub use connect::{Options, refuse_network_filesystem};
pub use error::{Error, Result};
pub use estate::{EstateFilter, Standing};
pub use failures::{Setback, Undone};
pub use gauges::{Load, since};
pub use listing::{Page, Repos, Window};
pub use locks::Extent;
pub use logs::LogPage;
pub use pods::Pod;
pub use replicas::{Heart, ReplicaId};
pub use repos::{KnownRepo, RepoActivity};
pub use resources::FoundResource;
pub use runs::StartedRun;
pub use scopes::Cached;
use serde::{Serialize, de::DeserializeOwned};
pub use sessions::{Pass, new_token};
use sqlx::{AnyPool, Row, any::AnyRow};
pub use states::StateFile;
pub use transaction::{Tx, View};
pub use wake::Topic;
pub use work::{Claimed, Lease, Queue, Rank, Work, WorkId};

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    dialect: Dialect,
    /// SQLite has one writer, so this pool then has one connection, and writers queue for it in order.
    writer: AnyPool,
    reader: AnyPool,
    keys: seal::Keys,
    bucket: Option<Arc<dyn object_store::ObjectStore>>,
    wakers: wake::Wakers,
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// Starts a transaction that is going to write.
    fn begin(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN IMMEDIATE",
            Self::Postgres => "BEGIN",
        }
    }
}

/// Unix milliseconds, the store's one unit of time.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as i64)
}

fn after(delay: Duration) -> i64 {
    // Work that is due at once must not wait for a replica whose clock is behind.
    if delay.is_zero() {
        0
    } else {
        now().saturating_add(delay.as_millis() as i64)
    }
}

fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

fn document<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T> {
    let text: Option<String> = row.try_get(column)?;
    Ok(serde_json::from_str(text.as_deref().unwrap_or("null"))?)
}

/// Reads a column that holds the name of an enum's variant.
fn variant<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T> {
    Ok(serde_json::from_value(
        row.try_get::<Option<String>, _>(column)?.into(),
    )?)
}

/// The name of an enum's variant, with or without data.
fn variant_name(value: impl Serialize) -> Result<Option<String>> {
    Ok(match serde_json::to_value(value)? {
        serde_json::Value::String(name) => Some(name),
        serde_json::Value::Object(tagged) => tagged.into_iter().next().map(|(name, _)| name),
        _ => None,
    })
}

impl Store {
    pub async fn ping(&self) -> Result<()> {
        sqlx::query("SELECT 1").execute(&self.0.reader).await?;
        Ok(())
    }

    /// Closes the connections, which lets SQLite fold its log into the database file.
    pub async fn close(&self) {
        self.0.reader.close().await;
        self.0.writer.close().await;
    }
}
