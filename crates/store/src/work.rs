//! The one queue behind events, the steps of a command, runs and the outbox.

use std::time::Duration;

use landfall_core::PullId;
use landfall_telemetry::trace;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sqlx::Row;

use crate::{
    CommandId, Dialect, ReplicaId, Result, Store, Topic, Tx, View, document, json, now,
    variant_name,
};

/// Each queue has its own workers, so a long run never holds up a decision or a comment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    Events,
    Steps,
    Runs,
    Outbox,
}

pub struct Work<T> {
    pub queue: Queue,
    pub pull: PullId,
    /// Work in one lane is done one at a time, in the order in which it was added.
    pub lane: String,
    /// The lowest goes first.
    pub priority: i64,
    /// Cancelling the command cancels this, and a command that is pinned to a replica takes this with it.
    pub command: Option<CommandId>,
    /// Held back while the pull request's host is rate limiting us.
    pub calls_forge: bool,
    pub delay: Duration,
    pub task: T,
}

/// The right to record one piece of work's outcome. It is void once the work has been claimed again.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Lease {
    id: i64,
    attempt: i64,
}

impl Lease {
    /// Counts from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt as u32
    }
}

/// Claimed work.
pub struct Owned<T> {
    pub lease: Lease,
    pub pull: PullId,
    pub cancelled: bool,
    /// When it could first have been claimed.
    pub due_at: i64,
    /// The span that added it.
    pub trace: Option<trace::Parent>,
    pub task: T,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    pull: PullId,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<trace::Parent>,
    task: T,
}

macro_rules! claim {
    ($row_lock:literal) => {
        concat!(
            "UPDATE work SET owner = $1, attempt = attempt + 1 WHERE owner IS NULL AND id = (
                SELECT id FROM work w
                WHERE queue = $2 AND owner IS NULL AND not_before <= $3 AND (pin IS NULL OR pin = $1)
                  AND NOT EXISTS (SELECT 1 FROM work e WHERE e.lane = w.lane AND e.id < w.id)
                  AND NOT EXISTS (SELECT 1 FROM work e WHERE e.lane = w.lane AND e.owner IS NOT NULL)
                  AND NOT EXISTS (SELECT 1 FROM marks m WHERE m.name = w.host AND m.at > $3)
                ORDER BY priority, id LIMIT 1 ",
            $row_lock,
            ") RETURNING id, attempt, cancelled, due_at, task"
        )
    };
}

fn rate_limit_mark(host: &str) -> String {
    format!("rate limit of {host}")
}

fn after(delay: Duration) -> i64 {
    // Work that is due at once must not wait for a replica whose clock is behind.
    if delay.is_zero() {
        0
    } else {
        now().saturating_add(delay.as_millis() as i64)
    }
}

impl Store {
    /// Stores a webhook's work. False when that delivery was stored before.
    pub async fn accept<T: Serialize>(&self, delivery: &str, work: Work<T>) -> Result<bool> {
        let mut tx = self.begin_unlocked(&work.pull).await?;
        let insert = sqlx::query(
            "INSERT INTO deliveries (id, received_at) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        );
        let fresh = insert
            .bind(delivery)
            .bind(now())
            .execute(tx.db())
            .await?
            .rows_affected()
            == 1;
        if fresh {
            tx.enqueue(work).await?;
        }
        tx.commit().await?;
        Ok(fresh)
    }

    pub async fn claim<T: DeserializeOwned>(
        &self,
        queue: Queue,
        me: &ReplicaId,
    ) -> Result<Option<Owned<T>>> {
        let statement = match self.0.dialect {
            Dialect::Sqlite => claim!(""),
            Dialect::Postgres => claim!("FOR UPDATE SKIP LOCKED"),
        };
        let query = sqlx::query(statement)
            .bind(me.as_str())
            .bind(variant_name(queue)?)
            .bind(now());
        let row = match query.fetch_all(&self.0.writer).await {
            Ok(mut rows) => rows.pop(),
            // Another replica took that lane at the same moment.
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => None,
            Err(error) => return Err(error.into()),
        };
        let Some(row) = row else { return Ok(None) };
        let lease = Lease {
            id: row.try_get("id")?,
            attempt: row.try_get("attempt")?,
        };
        match document(&row, "task") {
            Ok(Envelope { pull, trace, task }) => {
                let (cancelled, due_at) = (
                    row.try_get::<i64, _>("cancelled")? != 0,
                    row.try_get("due_at")?,
                );
                Ok(Some(Owned {
                    lease,
                    pull,
                    cancelled,
                    due_at,
                    trace,
                    task,
                }))
            }
            // A newer replica wrote it, and a newer one will do it.
            Err(error) => self
                .hand_back(&lease, Duration::from_secs(5))
                .await
                .and(Err(error)),
        }
    }

    /// Puts work back, to be claimed again after `delay`.
    pub async fn hand_back(&self, lease: &Lease, delay: Duration) -> Result<()> {
        sqlx::query("UPDATE work SET owner = NULL, not_before = $3 WHERE id = $1 AND attempt = $2")
            .bind(lease.id)
            .bind(lease.attempt)
            .bind(after(delay))
            .execute(&self.0.writer)
            .await?;
        Ok(())
    }

    /// Ends work that leaves nothing to record.
    pub async fn complete(&self, pull: &PullId, lease: &Lease) -> Result<()> {
        let mut tx = self.begin_unlocked(pull).await?;
        tx.complete(lease).await?;
        tx.commit().await
    }

    /// What this replica holds, each with whether it was cancelled.
    pub async fn leases(&self, me: &ReplicaId) -> Result<Vec<(Lease, bool)>> {
        let rows: Vec<(i64, i64, i64)> =
            sqlx::query_as("SELECT id, attempt, cancelled FROM work WHERE owner = $1")
                .bind(me.as_str())
                .fetch_all(&self.0.reader)
                .await?;
        Ok(rows
            .into_iter()
            .map(|(id, attempt, cancelled)| (Lease { id, attempt }, cancelled != 0))
            .collect())
    }

    /// How much work there is, across all replicas.
    pub async fn backlog(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT count(*) FROM work")
            .fetch_one(&self.0.reader)
            .await?)
    }

    /// Holds back all calls to a host, on every replica.
    pub async fn pause_host(&self, host: &str, wait: Duration) -> Result<()> {
        sqlx::query(
            "INSERT INTO marks (name, at) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET at = $2 WHERE marks.at < $2",
        )
        .bind(rate_limit_mark(host))
        .bind(after(wait))
        .execute(&self.0.writer)
        .await?;
        Ok(())
    }

    /// How long a host's rate limit still lasts.
    pub async fn host_pause(&self, host: &str) -> Result<Option<Duration>> {
        let until = self.mark(&rate_limit_mark(host)).await?;
        Ok(until
            .and_then(|until| u64::try_from(until - now()).ok())
            .map(Duration::from_millis))
    }
}

impl View {
    /// How much of this pull request's work is left in lanes that start with `prefix`.
    pub async fn count_work(&mut self, queue: Queue, prefix: &str) -> Result<i64> {
        let query = sqlx::query_scalar(
            "SELECT count(*) FROM work WHERE pull = $1 AND queue = $2 AND lane LIKE $3",
        );
        let query = query
            .bind(self.key.clone())
            .bind(variant_name(queue)?)
            .bind(format!("{prefix}%"));
        Ok(query.fetch_one(self.db()).await?)
    }
}

impl Tx {
    pub async fn enqueue<T: Serialize>(&mut self, work: Work<T>) -> Result<()> {
        sqlx::query(
            "INSERT INTO work (queue, lane, pull, command, priority, pin, host, not_before, task, due_at)
             VALUES ($1, $2, $3, $4, $5, (SELECT pin FROM commands WHERE id = $4), $6, $7, $8, $9)",
        )
        .bind(variant_name(work.queue)?)
        .bind(work.lane)
        .bind(work.pull.to_string())
        .bind(work.command.map(|command| command.0))
        .bind(work.priority)
        .bind(work.calls_forge.then(|| rate_limit_mark(&work.pull.repo.host)))
        .bind(after(work.delay))
        .bind(json(&Envelope { pull: work.pull, trace: trace::current(), task: work.task })?)
        .bind(after(work.delay).max(now()))
        .execute(self.db())
        .await?;
        self.wake(Topic::Ready(work.queue));
        Ok(())
    }

    /// Adds work in place of what has not begun in its lane.
    pub async fn supersede<T: Serialize>(&mut self, work: Work<T>) -> Result<()> {
        let unstarted = sqlx::query("DELETE FROM work WHERE lane = $1 AND owner IS NULL");
        unstarted
            .bind(work.lane.as_str())
            .execute(self.db())
            .await?;
        self.enqueue(work).await
    }

    /// Ends the work. False when the lease is void: another worker has it, and this outcome must be dropped.
    pub async fn complete(&mut self, lease: &Lease) -> Result<bool> {
        let delete =
            sqlx::query_scalar("DELETE FROM work WHERE id = $1 AND attempt = $2 RETURNING queue");
        let queue: Vec<String> = delete
            .bind(lease.id)
            .bind(lease.attempt)
            .fetch_all(self.db())
            .await?;
        for known in [Queue::Events, Queue::Steps, Queue::Runs, Queue::Outbox] {
            if variant_name(known)?.as_ref() == queue.first() {
                self.wake(Topic::Ready(known));
            }
        }
        Ok(!queue.is_empty())
    }

    /// Whether the lease still stands and the work has not been cancelled. If so, it stays so until the commit.
    pub async fn may_go_on(&mut self, lease: &Lease) -> Result<bool> {
        let touch = sqlx::query(
            "UPDATE work SET attempt = attempt WHERE id = $1 AND attempt = $2 AND owner IS NOT NULL AND cancelled = 0",
        );
        Ok(touch
            .bind(lease.id)
            .bind(lease.attempt)
            .execute(self.db())
            .await?
            .rows_affected()
            == 1)
    }

    /// Drops a command's runs that nobody has ever claimed, and returns them.
    pub async fn withdraw_runs<T: DeserializeOwned>(
        &mut self,
        command: CommandId,
    ) -> Result<Vec<T>> {
        let delete = sqlx::query(
            "DELETE FROM work WHERE pull = $1 AND queue = 'runs' AND command = $2 AND attempt = 0 RETURNING task",
        );
        let rows = delete
            .bind(self.key.clone())
            .bind(command.0)
            .fetch_all(self.db())
            .await?;
        rows.iter()
            .map(|row| document(row, "task").map(|Envelope { task, .. }| task))
            .collect()
    }

    /// Tells whoever holds a command's work, now or later, to stop.
    pub async fn cancel_work(&mut self, command: CommandId) -> Result<()> {
        let update = sqlx::query(
            "UPDATE work SET cancelled = 1, not_before = 0 WHERE pull = $1 AND command = $2",
        );
        update
            .bind(self.key.clone())
            .bind(command.0)
            .execute(self.db())
            .await?;
        self.wake(Topic::Cancelled);
        Ok(())
    }
}
