//! Forgetting what is old. States and locks are never forgotten.
//!
//! All of it goes in small batches, since on SQLite a webhook waits for the writer.

mod ended;
mod open;

use landfall_core::{ScopeId, StatusState};
use landfall_model::status::{Key, Record};

use crate::{Result, Store, Tx, document, json, keys, now, variant};

/// GitHub can deliver a webhook again for three days, however short the retention.
const DELIVERIES_KEPT: i64 = 7 * 24 * 3600 * 1000;

// In each statement, `$1` is the time before which things go.
pub(crate) const HISTORY: [&str; 6] = [
    "DELETE FROM logs WHERE id IN (SELECT id FROM logs WHERE written_at < $1 LIMIT 100)",
    "DELETE FROM remediations WHERE id IN (SELECT id FROM remediations WHERE created_at < $1 LIMIT 20)",
    "DELETE FROM given_up WHERE id IN (SELECT id FROM given_up WHERE at < $1 LIMIT 100)",
    // A worker may take the row between the choice and the deletion.
    "DELETE FROM work WHERE owner IS NULL AND id IN (
         SELECT id FROM work WHERE is_owed = 1 AND failing_since < $1 AND owner IS NULL LIMIT 100)",
    // A pod that has never told of its run's end.
    "DELETE FROM pods WHERE id IN (
         SELECT id FROM pods p WHERE (SELECT finished_at FROM runs WHERE id = p.run) < $1 LIMIT 20)",
    // The API can check any ref. A project's latest result stays, however old.
    "DELETE FROM drift WHERE (repo, project, ref) IN (
         SELECT repo, project, ref FROM drift d WHERE checked_at < $1 AND EXISTS (
             SELECT 1 FROM drift n WHERE n.repo = d.repo AND n.project = d.project AND n.checked_at > d.checked_at)
         LIMIT 100)",
];
pub(crate) const DELIVERIES: &str = "DELETE FROM deliveries WHERE id IN (SELECT id FROM deliveries WHERE received_at < $1 LIMIT 500)";
pub(crate) const EXPIRED: [&str; 2] = [
    "DELETE FROM sessions WHERE id IN (SELECT id FROM sessions WHERE expires_at < $1 LIMIT 500)",
    "DELETE FROM quotas WHERE opens_at < $1 AND slow_until < $1 AND spare_at < $1",
];
/// A drift check learns from an open pull request's applies that the cloud is ahead of the branch.
pub(crate) const AUDIT: &str = "DELETE FROM audit WHERE id IN (
    SELECT id FROM audit a WHERE at < $1
    AND NOT (action = 'apply' AND coalesce((SELECT open FROM scopes WHERE id = a.scope), 0) = 1) LIMIT 200)";
#[cfg(test)]
pub(crate) const CHOICES: [&str; 2] = [ended::DUE, open::DUE];

impl Store {
    /// Deletes what ended before `horizon` and is not needed any more, apart from the audit log.
    pub async fn sweep_history(&self, horizon: i64) -> Result<()> {
        for statement in HISTORY {
            self.delete_all(statement, horizon).await?;
        }
        for statement in EXPIRED {
            self.delete_all(statement, now()).await?;
        }
        self.delete_all(DELIVERIES, horizon.min(now() - DELIVERIES_KEPT))
            .await?;
        self.sweep_scopes(ended::DUE, horizon, |scope| {
            self.sweep_ended(scope, horizon)
        })
        .await?;
        self.sweep_scopes(open::DUE, horizon, |scope| self.sweep_open(scope, horizon))
            .await
    }

    pub async fn sweep_audit(&self, horizon: i64) -> Result<()> {
        self.delete_all(AUDIT, horizon).await
    }

    async fn delete_all(&self, batch: &'static str, horizon: i64) -> Result<()> {
        let delete = || sqlx::query(batch).bind(horizon).execute(&self.0.writer);
        while delete().await?.rows_affected() > 0 {}
        Ok(())
    }

    /// Goes on until `due` finds no scope. One that cannot be swept holds up no other of its batch.
    async fn sweep_scopes<F: Future<Output = Result<()>>>(
        &self,
        due: &'static str,
        horizon: i64,
        sweep: impl Fn(ScopeId) -> F,
    ) -> Result<()> {
        loop {
            let rows = sqlx::query(due)
                .bind(horizon)
                .fetch_all(&self.0.reader)
                .await?;
            let mut scopes: Vec<_> = rows
                .iter()
                .map(|row| keys::scope(row, "scope"))
                .collect::<Result<_>>()?;
            scopes.sort();
            scopes.dedup();
            let (mut has_swept, mut outcome) = (false, Ok(()));
            for scope in scopes {
                match sweep(scope).await {
                    Ok(()) => has_swept = true,
                    Err(error) if error.is_outage() => return Err(error),
                    failed => outcome = failed,
                }
            }
            if !has_swept {
                return outcome;
            }
        }
    }
}

/// A status on record.
struct Status {
    key: Key,
    /// The forge shows it as passed. Nothing would correct that once the record is gone.
    is_green: bool,
}

impl Status {
    fn is_green_apply(&self) -> bool {
        use landfall_core::comment::CommandName::Apply;
        use landfall_model::status::Context::{Combined, Project};
        self.is_green && matches!(self.key.context, Combined(Apply) | Project(Apply, _))
    }
}

impl Tx {
    /// With `live` at 0, only those that the scope no longer stands behind; at 1, all.
    async fn statuses(&mut self, live: i64) -> Result<Vec<Status>> {
        let query = sqlx::query(
            "SELECT sha, context, document FROM statuses WHERE scope = $1 AND live <= $2",
        );
        let rows = query
            .bind(self.key.clone())
            .bind(live)
            .fetch_all(self.db())
            .await?;
        let read = |row| {
            let record: Record = document(row, "document")?;
            Ok(Status {
                key: Key {
                    commit: variant(row, "sha")?,
                    context: document(row, "context")?,
                },
                is_green: record.is_on_forge && record.status.state == StatusState::Success,
            })
        };
        rows.iter().map(read).collect()
    }

    async fn delete_status(&mut self, status: &Status) -> Result<()> {
        sqlx::query("DELETE FROM statuses WHERE scope = $1 AND sha = $2 AND context = $3")
            .bind(self.key.clone())
            .bind(status.key.commit.to_string())
            .bind(json(&status.key.context)?)
            .execute(self.db())
            .await?;
        Ok(())
    }
}
