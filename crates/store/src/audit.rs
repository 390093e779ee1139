//! The audit log. Where a query says `action || ''`, that keeps SQLite from choosing the index on `action`.

use landfall_core::{ProjectId, PullId, RepoId};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Any, any::AnyArguments, query::Query};

use crate::{Page, Result, Scope, Store, Tx, Window, json, listing::Select, pulls::project_key};

/// What an entry is found by. In a search, `None` matches everything.
#[derive(Default, Clone, Copy)]
pub struct AuditKeys<'a> {
    pub pull: Option<&'a PullId>,
    pub project: Option<&'a ProjectId>,
    pub actor: Option<&'a str>,
    pub action: Option<&'a str>,
}

fn insert(
    keys: AuditKeys,
    once: Option<&str>,
    entry: &impl Serialize,
) -> Result<Query<'static, Any, AnyArguments>> {
    let insert = sqlx::query(
        "INSERT INTO audit (repo, pull, project, actor, action, once, document) VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (once) DO NOTHING",
    );
    Ok(insert
        .bind(keys.pull.map(|pull| pull.repo.to_string()))
        .bind(keys.pull.map(PullId::to_string))
        .bind(keys.project.map(project_key))
        .bind(keys.actor.unwrap_or_default().to_lowercase())
        .bind(keys.action.unwrap_or_default().to_owned())
        .bind(once.map(str::to_owned))
        .bind(json(entry)?))
}

impl Tx {
    pub async fn audit(&mut self, keys: AuditKeys<'_>, entry: &impl Serialize) -> Result<()> {
        insert(keys, None, entry)?.execute(self.db()).await?;
        Ok(())
    }

    /// The entries for a project's applies in pull requests that are open, or were still at `since`. Newest first.
    pub async fn unmerged_applies<T: DeserializeOwned>(
        &mut self,
        project: &ProjectId,
        since: i64,
    ) -> Result<Vec<T>> {
        let query = sqlx::query(
            "SELECT a.document FROM audit a JOIN pulls p ON p.id = a.pull
             WHERE a.repo = $1 AND a.project = $2 AND a.action || '' = 'apply' AND (p.open = 1 OR p.touched_at >= $3)
             ORDER BY a.id DESC",
        );
        let query = query
            .bind(self.pull.repo.to_string())
            .bind(project_key(project))
            .bind(since);
        query
            .fetch_all(self.db())
            .await?
            .iter()
            .map(|row| crate::document(row, "document"))
            .collect()
    }
}

impl Store {
    /// Of entries with the same `once`, the first is kept.
    pub async fn audit(
        &self,
        keys: AuditKeys<'_>,
        once: Option<&str>,
        entry: &impl Serialize,
    ) -> Result<()> {
        insert(keys, once, entry)?.execute(&self.0.writer).await?;
        Ok(())
    }

    /// Newest first. Entries about the whole server are in [`Scope::All`] alone.
    pub async fn audit_log<T: DeserializeOwned>(
        &self,
        scope: &Scope,
        keys: AuditKeys<'_>,
        window: Window,
    ) -> Result<Page<T>> {
        Select::new("SELECT id, document FROM audit WHERE 1 = 1")
            .and("pull = ?", keys.pull.map(PullId::to_string))
            .and("project = ?", keys.project.map(project_key))
            .and("actor = ?", keys.actor.map(str::to_lowercase))
            .and("action = ?", keys.action.map(str::to_owned))
            .within("repo", scope)
            .newest(self, window)
            .await?
            .documents()
    }

    /// The last plan or apply of each project in a pull request.
    pub async fn last_runs<T: DeserializeOwned>(&self, pull: &PullId) -> Result<Vec<T>> {
        Select::new(
            "SELECT document FROM audit WHERE id IN (SELECT max(id) FROM audit WHERE action || '' IN ('plan', 'apply')",
        )
        .and("pull = ?", Some(pull.to_string()))
        .then("GROUP BY project) ORDER BY project")
        .documents(self)
        .await
    }
}

impl From<&RepoId> for Scope {
    fn from(repo: &RepoId) -> Self {
        Self::Only(vec![repo.clone()])
    }
}
