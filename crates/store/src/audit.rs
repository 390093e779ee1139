//! The audit log. Where a query says `action || ''`, that keeps SQLite from choosing the index on
//! `action`.

use landfall_core::{
    ProjectId, ScopeId,
    outcome::{PlanSummary, PlannedChange},
};
use landfall_model::{AuditAction, AuditEntry, RunId};
use sqlx::{Any, any::AnyArguments, query::Query};

use crate::{
    Page, Repos, Result, Store, Tx, Window, document, json,
    keys::{project_key, text_key},
    listing::Select,
    variant_name,
};

/// `None` matches everything.
#[derive(Default, Clone, Copy)]
pub struct AuditFilter<'a> {
    pub scope: Option<&'a ScopeId>,
    /// The names that one project has had.
    pub project: Option<&'a [ProjectId]>,
    /// A login or, if nobody has that, a part of one.
    pub actor: Option<&'a str>,
    pub action: Option<AuditAction>,
}

fn actor_key(login: &str) -> String {
    text_key(&login.to_lowercase())
}

pub(crate) fn insert(
    entry: &AuditEntry,
    once: Option<&str>,
) -> Result<Query<'static, Any, AnyArguments>> {
    insert_with_plan(entry, once, None)
}

fn insert_with_plan(
    entry: &AuditEntry,
    once: Option<&str>,
    plan: Option<String>,
) -> Result<Query<'static, Any, AnyArguments>> {
    let insert = sqlx::query(
        "INSERT INTO audit (repo, scope, project, actor, action, at, outcome, once, run, plan, document)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
         ON CONFLICT (once) DO NOTHING",
    );
    Ok(insert
        .bind(entry.scope.as_ref().map(|scope| scope.repo().to_string()))
        .bind(entry.scope.as_ref().map(ScopeId::to_string))
        .bind(entry.project.as_ref().map(project_key))
        .bind(actor_key(&entry.actor))
        .bind(entry.action.as_str())
        .bind(entry.at)
        .bind(variant_name(entry.outcome)?)
        .bind(once.map(str::to_owned))
        .bind(entry.run.map(|run| run.to_string()))
        .bind(plan)
        .bind(json(entry)?))
}

impl Tx {
    /// Of entries with the same `once`, the first is kept.
    pub async fn audit(&mut self, entry: &AuditEntry, once: Option<&str>) -> Result<()> {
        insert(entry, once)?.execute(self.db()).await?;
        Ok(())
    }

    /// Keeps the plan's counts, addresses and actions for as long as the entry.
    pub async fn audit_apply(&mut self, entry: &AuditEntry, plan: &PlanSummary) -> Result<()> {
        let bare = |it: &PlannedChange| PlannedChange::new(it.action, &it.address);
        let plan = PlanSummary {
            has_changes: plan.has_changes,
            counts: plan.counts,
            changes: plan.changes.iter().map(bare).collect(),
            ..PlanSummary::default()
        };
        let insert = insert_with_plan(entry, None, Some(json(&plan)?))?;
        insert.execute(self.db()).await?;
        Ok(())
    }
}

/// What the audit log knows of a run.
pub struct AuditedRun {
    /// The latest, since an outcome may come after a report of an interruption.
    pub entry: AuditEntry,
    /// As [`Tx::audit_apply`] has kept it.
    pub plan: Option<PlanSummary>,
}

impl Store {
    pub async fn audited_run(&self, id: RunId) -> Result<Option<AuditedRun>> {
        let query = sqlx::query(
            "SELECT document, (SELECT max(plan) FROM audit WHERE run = $1) AS plan
             FROM audit WHERE run = $1 ORDER BY id DESC LIMIT 1",
        );
        let query = query.bind(id.to_string());
        let Some(row) = query.fetch_optional(&self.0.reader).await? else {
            return Ok(None);
        };
        Ok(Some(AuditedRun {
            entry: document(&row, "document")?,
            plan: document(&row, "plan")?,
        }))
    }

    pub async fn audit(&self, entry: &AuditEntry) -> Result<()> {
        insert(entry, None)?.execute(&self.0.writer).await?;
        Ok(())
    }

    /// Newest first. Entries about the whole server are in [`Repos::All`] alone.
    pub async fn audit_log(
        &self,
        repos: &Repos,
        filter: AuditFilter<'_>,
        window: Window,
    ) -> Result<Page<AuditEntry>> {
        let mut select = Select::new("SELECT id, document FROM audit WHERE 1 = 1");
        if let Some(names) = filter.project {
            select = select.among("project", names.iter().map(project_key));
        }
        if let Some(text) = filter.actor {
            select = select.among("actor", self.actors_like(&actor_key(text)).await?);
        }
        select
            .and("scope = ?", filter.scope.map(ScopeId::to_string))
            .and(
                "action = ?",
                filter.action.map(|action| action.as_str().to_owned()),
            )
            .within("repo", repos)
            .newest(self, window)
            .await?
            .documents()
    }

    async fn actors_like(&self, text: &str) -> Result<Vec<String>> {
        // It steps through the index from one actor to the next, where `DISTINCT` would read all of it.
        let query = sqlx::query_scalar(
            "WITH RECURSIVE actors (actor) AS (
                SELECT min(actor) FROM audit
                UNION ALL SELECT (SELECT min(actor) FROM audit WHERE actor > a.actor) FROM actors a WHERE a.actor IS NOT NULL
             ) SELECT actor FROM actors WHERE actor IS NOT NULL",
        );
        let mut actors: Vec<String> = query.fetch_all(&self.0.reader).await?;
        let is_whole = actors.iter().any(|it| it == text);
        actors.retain(|it| {
            if is_whole {
                it == text
            } else {
                it.contains(text)
            }
        });
        Ok(actors)
    }

    pub(crate) async fn last_to_cancel(
        &self,
        scope: &ScopeId,
        until: Option<i64>,
    ) -> Result<Option<String>> {
        let select = Select::new("SELECT document FROM audit WHERE action || '' = 'cancel'")
            .and("scope = ?", Some(scope.to_string()))
            .and("at <= ?", until);
        let last: Option<AuditEntry> = select
            .then("ORDER BY id DESC LIMIT 1")
            .documents(self)
            .await?
            .pop();
        Ok(last.map(|it| it.actor))
    }

    /// When the last apply, import or `state rm` after `since` ended, in any repository.
    pub async fn last_state_change(&self, since: i64) -> Result<Option<i64>> {
        let query = sqlx::query_scalar(
            "SELECT at FROM audit WHERE at >= $1 AND action || '' IN ('apply', 'import', 'state_rm', 'state_mv')
             AND coalesce(outcome, '') <> 'refused' ORDER BY at DESC LIMIT 1",
        );
        Ok(query.bind(since).fetch_optional(&self.0.reader).await?)
    }

    /// The last plan and the last apply of each project in a scope, oldest first, leaving out those that were refused.
    pub async fn last_runs(&self, scope: &ScopeId) -> Result<Vec<AuditEntry>> {
        Select::new(
            "SELECT document FROM audit WHERE id IN (
                 SELECT max(id) FROM audit WHERE action || '' IN ('plan', 'apply') AND coalesce(outcome, '') <> 'refused'",
        )
        .and("scope = ?", Some(scope.to_string()))
        .then("GROUP BY project, action) ORDER BY id")
        .documents(self)
        .await
    }
}
