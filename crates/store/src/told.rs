//! What a command's comment needs to know of runs, beyond their results.

use std::collections::BTreeMap;

use landfall_core::ProjectId;
use landfall_model::{CommandId, Run, RunId};
use sqlx::any::AnyRow;

use crate::{Result, View, runs::run, variant};

impl View {
    /// For each project, the last run before this command that has planned or changed it, if its result was published.
    pub async fn last_told(&mut self, before: CommandId) -> Result<BTreeMap<ProjectId, Run>> {
        let query = sqlx::query(
            "SELECT r.id, r.command, r.position, r.state, r.created_at, r.request, r.result
             FROM runs r JOIN (
                 SELECT project, max(command) AS command FROM runs JOIN commands c ON c.id = runs.command
                 WHERE runs.scope = $1 AND command < $2 AND c.publication IS NOT NULL AND outcome IS NOT NULL
                   AND (outcome <> 'refused' OR runs.kind = 'plan') AND runs.kind NOT IN ('version', 'approve_policies')
                 GROUP BY project
             ) told ON told.project = r.project AND told.command = r.command
             WHERE r.scope = $1 AND r.outcome IS NOT NULL ORDER BY r.wave",
        );
        let rows = query
            .bind(self.key.clone())
            .bind(before.0)
            .fetch_all(self.db())
            .await?;
        let keyed = |row: &AnyRow| run(row).map(|run| (run.project().clone(), run));
        rows.iter().map(keyed).collect()
    }

    /// Each of the command's runs, with its place in the order in which they were let go.
    pub async fn run_order(&mut self, of: CommandId) -> Result<BTreeMap<RunId, usize>> {
        let query = sqlx::query("SELECT id FROM runs WHERE command = $1 ORDER BY wave, position");
        let rows = query.bind(of.0).fetch_all(self.db()).await?;
        let placed = |(place, row): (usize, &AnyRow)| Ok((variant(row, "id")?, place));
        rows.iter().enumerate().map(placed).collect()
    }
}
