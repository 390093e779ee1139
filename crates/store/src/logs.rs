//! The output of runs and hooks, as bytes.

use landfall_model::RunId;
use sqlx::{Any, any::AnyArguments, query::Query};

use crate::{Result, Store, Tx, now};

/// A stretch of a log.
pub struct LogPage {
    pub bytes: Vec<u8>,
    /// Where the next page begins.
    pub next: i64,
    pub ended: bool,
}

pub(crate) fn append(log: RunId, bytes: &[u8], ends: bool) -> Query<'static, Any, AnyArguments> {
    let statement = if ends && !bytes.is_empty() {
        "INSERT INTO logs (log, written_at, chunk) VALUES ($1, $2, $3), ($1, $2, substr($3, 1, 0))"
    } else {
        "INSERT INTO logs (log, written_at, chunk) VALUES ($1, $2, $3)"
    };
    sqlx::query(statement)
        .bind(log.to_string())
        .bind(now())
        .bind(bytes.to_vec())
}

impl Tx {
    /// Stores a text that is complete, to be read like a log.
    pub async fn put_log(&mut self, log: RunId, bytes: &[u8]) -> Result<()> {
        append(log, bytes, true).execute(self.db()).await?;
        Ok(())
    }
}

impl Store {
    /// `ends` marks the log as complete, for those who follow it.
    pub async fn append_log(&self, log: RunId, bytes: &[u8], ends: bool) -> Result<()> {
        if ends || !bytes.is_empty() {
            append(log, bytes, ends).execute(&self.0.writer).await?;
        }
        Ok(())
    }

    /// Makes way for another attempt.
    pub async fn clear_log(&self, log: RunId) -> Result<()> {
        sqlx::query("DELETE FROM logs WHERE log = $1")
            .bind(log.to_string())
            .execute(&self.0.writer)
            .await?;
        Ok(())
    }

    /// Start from 0. A page with no bytes that has not ended means: nothing more yet.
    pub async fn read_log(&self, log: RunId, from: i64) -> Result<LogPage> {
        let query = sqlx::query_as(
            "SELECT id, chunk FROM logs WHERE log = $1 AND id >= $2 ORDER BY id LIMIT 16",
        );
        let rows: Vec<(i64, Vec<u8>)> = query
            .bind(log.to_string())
            .bind(from)
            .fetch_all(&self.0.reader)
            .await?;
        Ok(LogPage {
            next: rows.last().map_or(from, |(id, _)| id + 1),
            ended: rows.last().is_some_and(|(_, chunk)| chunk.is_empty()),
            bytes: rows.into_iter().flat_map(|(_, chunk)| chunk).collect(),
        })
    }
}
