//! Server-wide switches and turns.

use crate::{Result, Store, now};

const APPLIES_OFF: &str = "applies off";

impl Store {
    pub(crate) async fn mark(&self, name: &str) -> Result<Option<i64>> {
        let query = sqlx::query_scalar("SELECT at FROM marks WHERE name = $1");
        Ok(query.bind(name).fetch_optional(&self.0.reader).await?)
    }

    /// Since when the global apply lock has been on.
    pub async fn applies_off_since(&self) -> Result<Option<i64>> {
        self.mark(APPLIES_OFF).await
    }

    /// False when it was in that position already.
    pub async fn switch_applies(&self, on: bool) -> Result<bool> {
        let query = if on {
            sqlx::query("DELETE FROM marks WHERE name = $1").bind(APPLIES_OFF)
        } else {
            sqlx::query("INSERT INTO marks (name, at) VALUES ($1, $2) ON CONFLICT DO NOTHING")
                .bind(APPLIES_OFF)
                .bind(now())
        };
        Ok(query.execute(&self.0.writer).await?.rows_affected() == 1)
    }

    /// True for one replica per `interval` milliseconds, which then does the named chore.
    pub async fn take_turn(&self, chore: &str, interval: i64) -> Result<bool> {
        let upsert = sqlx::query(
            "INSERT INTO marks (name, at) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET at = $2 WHERE marks.at <= $3",
        );
        let now = now();
        Ok(upsert
            .bind(chore)
            .bind(now)
            .bind(now - interval)
            .execute(&self.0.writer)
            .await?
            .rows_affected()
            == 1)
    }
}
