//! Server-wide switches, and forgetting what is no longer needed.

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

    /// Deletes logs from before `horizon`, and the history of scopes that ended before it. One that
    /// still has a lock stays whole, since only it can free that.
    pub async fn sweep_history(&self, horizon: i64) -> Result<()> {
        // In small batches, since on SQLite a webhook waits for the writer.
        let statements = [
            "DELETE FROM logs WHERE id IN (SELECT id FROM logs WHERE written_at < $1 LIMIT 100)",
            "DELETE FROM remediations WHERE id IN (SELECT id FROM remediations WHERE created_at < $1 LIMIT 20)",
            "DELETE FROM deliveries WHERE id IN (SELECT id FROM deliveries WHERE received_at < $1 LIMIT 500)",
            "DELETE FROM commands WHERE id IN (
                 SELECT c.id FROM scopes s CROSS JOIN commands c
                 WHERE s.open = 0 AND s.touched_at < $1 AND c.scope = s.id AND c.state = 'done'
                   AND NOT EXISTS (SELECT 1 FROM locks l WHERE l.scope = s.id) LIMIT 20)",
            // A pull request keeps those of its last head, which it may be reopened with.
            "DELETE FROM statuses WHERE (scope, sha, context) IN (
                 SELECT t.scope, t.sha, t.context FROM scopes s CROSS JOIN statuses t
                 WHERE s.open = 0 AND s.touched_at < $1 AND t.scope = s.id AND t.live = 0
                   AND (s.kind = 'branch' OR t.sha <> s.head) LIMIT 500)",
            "DELETE FROM scopes WHERE id IN (
                 SELECT id FROM scopes s WHERE open = 0 AND touched_at < $1 AND kind = 'branch'
                   AND NOT EXISTS (SELECT 1 FROM commands c WHERE c.scope = s.id)
                   AND NOT EXISTS (SELECT 1 FROM projects p WHERE p.scope = s.id)
                   AND NOT EXISTS (SELECT 1 FROM locks l WHERE l.scope = s.id) LIMIT 100)",
        ];
        // GitHub can deliver a webhook again for three days, however short the retention.
        let week_ago = now() - 7 * 24 * 3600 * 1000;
        for (statement, horizon) in statements
            .into_iter()
            .zip([horizon, horizon, week_ago, horizon, horizon, horizon])
        {
            while sqlx::query(statement)
                .bind(horizon)
                .execute(&self.0.writer)
                .await?
                .rows_affected()
                > 0
            {}
        }
        Ok(())
    }
}
