//! The old commands and statuses of pull requests that are still open.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use landfall_core::{ScopeId, Sha};
use landfall_model::{CommandSpec, PlanFingerprint, approval::ShownPlan, status::Context};
use sqlx::Row;

use super::Status;
use crate::{Result, Store, Tx, document, runs::shown_plan};

/// A command that is spared is looked at again when the next one of its scope grows old.
pub const DUE: &str = "SELECT scope FROM commands c WHERE is_spared = 0 AND finished_at < $1
    AND (SELECT open FROM scopes WHERE id = c.scope) = 1 LIMIT 200";

const COMMANDS_AT_ONCE: usize = 20;
const STATUSES_AT_ONCE: usize = 500;

impl Store {
    pub(super) async fn sweep_open(&self, scope: ScopeId, horizon: i64) -> Result<()> {
        let (mut commands, mut statuses) = (Vec::new(), Vec::new());
        let mut seen_at = None;
        loop {
            let mut tx = self.begin_unlocked(&scope).await?;
            let hold = sqlx::query_scalar(
                "UPDATE scopes SET version = version WHERE id = $1 RETURNING version",
            );
            let versions: Vec<i64> = hold.bind(tx.key.clone()).fetch_all(tx.db()).await?;
            // What was found holds until another transaction changes the scope.
            if seen_at.as_ref() != Some(&versions) {
                commands = tx.needless_commands(horizon).await?;
                statuses = tx.needless_statuses(horizon).await?;
                seen_at = Some(versions);
            }
            for id in commands.split_off(commands.len().saturating_sub(COMMANDS_AT_ONCE)) {
                sqlx::query("DELETE FROM commands WHERE id = $1")
                    .bind(id)
                    .execute(tx.db())
                    .await?;
            }
            for status in statuses.split_off(statuses.len().saturating_sub(STATUSES_AT_ONCE)) {
                tx.delete_status(&status).await?;
            }
            if commands.is_empty() && statuses.is_empty() {
                sqlx::query("UPDATE commands SET is_spared = 1 WHERE scope = $1 AND is_spared = 0 AND finished_at < $2")
                    .bind(tx.key.clone())
                    .bind(horizon)
                    .execute(tx.db())
                    .await?;
                return tx.commit().await;
            }
            tx.commit().await?;
        }
    }
}

impl Tx {
    /// The newest command stays, since it tells for how long the scope's locks have been idle.
    async fn needless_commands(&mut self, horizon: i64) -> Result<Vec<i64>> {
        let old = sqlx::query_scalar(
            "SELECT id FROM commands WHERE scope = $1 AND finished_at < $2
             AND id < (SELECT max(id) FROM commands WHERE scope = $1 AND action <> 'survey') ORDER BY id",
        );
        let mut old: Vec<i64> = old
            .bind(self.key.clone())
            .bind(horizon)
            .fetch_all(self.db())
            .await?;
        let mut needed = self.commands_of_linked_runs().await?;
        needed.extend(self.commands_that_reviews_rest_on().await?);
        old.retain(|id| !needed.contains(id));
        Ok(old)
    }

    /// Those with a run that a project names, for whatever reason.
    async fn commands_of_linked_runs(&mut self) -> Result<BTreeSet<i64>> {
        let projects = sqlx::query_scalar("SELECT document FROM projects WHERE scope = $1");
        let projects: Vec<String> = projects.bind(self.key.clone()).fetch_all(self.db()).await?;
        let named: HashSet<_> = projects.iter().flat_map(|it| it.split('"')).collect();
        let runs = sqlx::query_as("SELECT id, command FROM runs WHERE scope = $1");
        let runs: Vec<(String, i64)> = runs.bind(self.key.clone()).fetch_all(self.db()).await?;
        let linked = runs
            .into_iter()
            .filter(|(id, _)| named.contains(id.as_str()));
        Ok(linked.map(|(_, command)| command).collect())
    }

    async fn commands_that_reviews_rest_on(&mut self) -> Result<BTreeSet<i64>> {
        let query = sqlx::query(
            r#"SELECT r.project, r.command, c.publication, r.shown,
                      CAST(CASE WHEN r.request LIKE '%"approved"%' THEN 1 ELSE 0 END AS BIGINT) AS needs_approval
               FROM runs r JOIN commands c ON c.id = r.command
               WHERE r.scope = $1 AND r.shown IS NOT NULL ORDER BY r.finished_at, c.id"#,
        );
        let mut by_project = BTreeMap::<String, Vec<(i64, ShownPlan)>>::new();
        for row in query.bind(self.key.clone()).fetch_all(self.db()).await? {
            let plans = by_project.entry(row.try_get("project")?).or_default();
            let plan = shown_plan(&row)?;
            if came_before_reviews(&plan, row.try_get::<i64, _>("needs_approval")? == 1) {
                plans.clear();
            }
            plans.push((row.try_get("command")?, plan));
        }
        let mut needed = BTreeSet::new();
        for plans in by_project.values() {
            needed.extend(plans.first().map(|(command, _)| command));
            let news = plans
                .windows(2)
                .filter(|pair| !repeats(&pair[1].1, &pair[0].1));
            needed.extend(news.map(|pair| pair[1].0));
        }
        Ok(needed)
    }

    /// Those of commits that the pull request left long ago. A force-push may bring one back, so the greens that guard a
    /// merge stay on record.
    async fn needless_statuses(&mut self, horizon: i64) -> Result<Vec<Status>> {
        let recent = sqlx::query(
            "SELECT document FROM commands WHERE scope = $1 AND coalesce(finished_at, $2) >= $2",
        );
        let mut heads = BTreeSet::<Sha>::new();
        for row in recent
            .bind(self.key.clone())
            .bind(horizon)
            .fetch_all(self.db())
            .await?
        {
            heads.insert(
                document::<CommandSpec>(&row, "document")?
                    .scope
                    .head()
                    .clone(),
            );
        }
        heads.extend(self.tracked().await?.map(|it| it.scope().head().clone()));
        let guards = |it: &Status| {
            it.is_green_apply() || (it.is_green && matches!(it.key.context, Context::Combined(_)))
        };
        let mut retired = self.statuses(0).await?;
        retired.retain(|it| !heads.contains(&it.key.commit) && !guards(it));
        Ok(retired)
    }
}

/// Then no approval rests on the plans that it has replaced.
fn came_before_reviews(shown: &ShownPlan, needs_approval: bool) -> bool {
    let Some(publication) = &shown.publication else {
        return false;
    };
    match &publication.earlier_reviews {
        Some(reviews) => reviews.is_empty(),
        // Either no approval goes by plans here, or the plan is of storage format 1, which did not list reviews.
        None => !(needs_approval && shown.plan.changes.is_some()),
    }
}

/// Whoever has seen `later` has seen the same in `earlier`. Without its changes, a plan equals no other.
fn repeats(later: &ShownPlan, earlier: &ShownPlan) -> bool {
    let of_earlier_run = || PlanFingerprint {
        run: earlier.plan.run,
        ..(*later.plan).clone()
    };
    earlier.publication.is_some()
        && later.plan.changes.is_some()
        && of_earlier_run() == *earlier.plan
}
