//! When the next call of each kind may go to a code host. All replicas go by it.

use std::time::Duration;

use crate::{Result, Store, after, now};

/// A host that has had to limit us gets one write a second, for a minute.
const STEP: Duration = Duration::from_secs(1);
const SLOW_FOR: Duration = Duration::from_secs(60);

/// Minor work may save up so many steps. GitHub takes 180 writes a minute at one endpoint, which leaves 20 for the rest.
const BURST: u32 = 100;

impl Store {
    pub async fn pause(&self, quota: &str, wait: Duration) -> Result<()> {
        sqlx::query(
            "INSERT INTO quotas (name, opens_at, slow_until) VALUES ($1, $2, $3)
             ON CONFLICT (name) DO UPDATE SET opens_at = $2, slow_until = $3 WHERE quotas.opens_at < $2",
        )
        .bind(quota)
        .bind(after(wait))
        .bind(after(wait + SLOW_FOR))
        .execute(&self.0.writer)
        .await?;
        Ok(())
    }

    pub async fn is_paused(&self, quota: &str) -> Result<bool> {
        let query = sqlx::query("SELECT name FROM quotas WHERE name = $1 AND opens_at > $2");
        let row = query.bind(quota).bind(now()).fetch_optional(&self.0.reader);
        Ok(row.await?.is_some())
    }

    /// A write is about to be made. Soon after a pause, the next one waits a step.
    pub async fn note_write(&self, quota: &str) -> Result<()> {
        sqlx::query(
            "UPDATE quotas SET opens_at = $3 WHERE name = $1 AND slow_until > $2 AND opens_at < $3",
        )
        .bind(quota)
        .bind(now())
        .bind(after(STEP))
        .execute(&self.0.writer)
        .await?;
        Ok(())
    }

    /// A minor write is about to be made to a host that has limits. The next one waits for its step, or for `at_least`.
    pub async fn note_minor_write(&self, quota: &str, at_least: Option<Duration>) -> Result<()> {
        let step = STEP.as_millis() as i64;
        let earliest = at_least.map_or(now() - step * i64::from(BURST - 2), after);
        sqlx::query(
            "INSERT INTO quotas (name, spare_at) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE
             SET spare_at = CASE WHEN quotas.spare_at + $3 > $2 THEN quotas.spare_at + $3 ELSE $2 END",
        )
        .bind(quota)
        .bind(earliest)
        .bind(step)
        .execute(&self.0.writer)
        .await?;
        Ok(())
    }
}
