//! How much is waiting, across all replicas.

use std::time::Duration;

use landfall_model::locks::Hold;

use crate::{Queue, Result, Store, now, variant_name};

/// The work of one queue, or the project locks.
pub struct Load {
    pub held: i64,
    pub waiting: i64,
    pub longest_wait: Duration,
}

/// The time from `then`, which another replica's clock may have given, until now.
pub fn since(then: i64) -> Duration {
    Duration::from_millis(now().saturating_sub(then).try_into().unwrap_or(0))
}

fn load((held, waiting, earliest): (i64, i64, i64)) -> Load {
    Load {
        held,
        waiting,
        longest_wait: if waiting == 0 {
            Duration::ZERO
        } else {
            since(earliest)
        },
    }
}

impl Store {
    /// Work that has failed and will be tried again counts as waiting since it was first due. A minor message is
    /// never late, since it is meant to wait.
    pub async fn queue_load(&self, queue: Queue) -> Result<Load> {
        let query = sqlx::query_as(
            "SELECT count(owner), count(*) - count(owner), 
                    coalesce(min(CASE WHEN owner IS NULL AND (queue <> 'outbox' OR priority = 0) THEN due_at END), $2)
             FROM work WHERE queue = $1 AND is_owed = 0 AND (due_at <= $2 OR owner IS NOT NULL)",
        );
        Ok(load(
            query
                .bind(variant_name(queue)?)
                .bind(now())
                .fetch_one(&self.0.reader)
                .await?,
        ))
    }

    /// A project may claim several resources, and counts once.
    pub async fn lock_load(&self) -> Result<Load> {
        let query = sqlx::query_as(
            "SELECT count(DISTINCT CASE WHEN hold IS NOT NULL THEN scope || ' ' || project END),
                    count(DISTINCT CASE WHEN hold IS NULL THEN scope || ' ' || project END),
                    coalesce(min(CASE WHEN hold IS NULL THEN since END), $1)
             FROM locks",
        );
        Ok(load(query.bind(now()).fetch_one(&self.0.reader).await?))
    }

    /// The locks whose apply was cut off, and which wait for a person.
    pub async fn interrupted_locks(&self) -> Result<i64> {
        let query = sqlx::query_scalar(
            "SELECT count(DISTINCT scope || ' ' || project) FROM locks WHERE hold = $1",
        );
        Ok(query
            .bind(variant_name(Hold::Interrupted)?)
            .fetch_one(&self.0.reader)
            .await?)
    }
}
