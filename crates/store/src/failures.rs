//! Work that fails: while it is tried again, and once it has been given up.

use std::time::Duration;

use landfall_core::ScopeId;
use landfall_model::Task;
use sqlx::{Row, any::AnyRow};

use crate::{
    Lease, Page, Repos, Result, Store, Tx, Window, after, document, json, keys, listing::Select,
    now, work::Envelope,
};

/// A host's or a database's message is short, unless it quotes what it was sent.
const LONGEST_ERROR: usize = 2000;

/// A failed attempt, after which there is to be another.
pub struct Setback<'a> {
    pub error: &'a str,
    pub pause: Duration,
    /// It has outlasted its time, and no longer counts as under way.
    pub is_owed: bool,
}

/// A task that has been given up, or that is owed.
pub struct Undone {
    pub id: i64,
    pub scope: ScopeId,
    /// When it was given up. For one that is owed, when it first failed.
    pub at: i64,
    pub error: String,
    pub task: Task,
}

fn storable(error: &str) -> String {
    error[..error.floor_char_boundary(LONGEST_ERROR)].replace('\0', "")
}

fn undone(row: &AnyRow, task: Task) -> Result<Undone> {
    Ok(Undone {
        id: row.try_get("id")?,
        scope: keys::scope(row, "scope")?,
        at: row.try_get("at")?,
        error: row.try_get("error")?,
        task,
    })
}

fn given_up(row: &AnyRow) -> Result<Undone> {
    undone(row, document(row, "task")?)
}

impl Store {
    pub async fn hand_back_failed(&self, lease: &Lease, setback: Setback<'_>) -> Result<()> {
        sqlx::query(
            "UPDATE work SET owner = NULL, not_before = CASE WHEN cancelled = 0 THEN $3 ELSE 0 END, failures = failures + 1,
                 failing_since = coalesce(failing_since, $4), error = $5, is_owed = $6
             WHERE id = $1 AND attempt = $2",
        )
        .bind(lease.id)
        .bind(lease.attempt)
        .bind(after(setback.pause))
        .bind(now())
        .bind(storable(setback.error))
        .bind(i64::from(setback.is_owed))
        .execute(&self.0.writer)
        .await?;
        Ok(())
    }

    /// Since when urgent work in its lane, or an `unlock` behind its command, has been waiting for this work.
    pub async fn holds_up_since(&self, lease: &Lease) -> Result<Option<i64>> {
        let query = sqlx::query_scalar(
            "SELECT e.due_at AS at FROM work w JOIN work e ON e.lane = w.lane AND e.id > w.id
             WHERE w.id = $1 AND e.is_urgent = 1
             UNION ALL
             SELECT c.created_at FROM work w JOIN commands c ON c.scope = w.scope AND c.id > w.command
             WHERE w.id = $1 AND c.action = 'unlock' AND c.state <> 'done'
             ORDER BY at LIMIT 1",
        );
        Ok(query.bind(lease.id).fetch_optional(&self.0.reader).await?)
    }

    /// Whether later work has been added to its lane.
    pub async fn has_successor(&self, lease: &Lease) -> Result<bool> {
        let query = sqlx::query(
            "SELECT e.id FROM work w JOIN work e ON e.lane = w.lane AND e.id > w.id WHERE w.id = $1 LIMIT 1",
        );
        let row = query.bind(lease.id).fetch_optional(&self.0.reader).await?;
        Ok(row.is_some())
    }

    /// Newest first.
    pub async fn given_up(&self, repos: &Repos, window: Window) -> Result<Page<Undone>> {
        let select = Select::new("SELECT * FROM given_up WHERE 1 = 1").within("repo", repos);
        let Page { items, next } = select.newest(self, window).await?;
        let items = items.iter().map(given_up).collect::<Result<_>>()?;
        Ok(Page { items, next })
    }

    /// The oldest of each scope, with how many it has.
    pub async fn owed(&self, repos: &Repos, most: usize) -> Result<Vec<(Undone, i64)>> {
        let select = Select::new(
            "SELECT w.id, w.scope, w.failing_since AS at, w.error, w.task, o.count
             FROM (SELECT min(id) AS id, count(*) AS count FROM work WHERE is_owed = 1 GROUP BY scope) o
             JOIN work w ON w.id = o.id LEFT JOIN scopes s ON s.id = w.scope WHERE w.failing_since IS NOT NULL",
        );
        let select = select.within("s.repo", repos).then("ORDER BY w.id");
        let window = Window {
            from: None,
            size: most as u32,
        };
        let read = |row: &AnyRow| {
            let Envelope { task, .. } = document(row, "task")?;
            Ok((undone(row, task)?, row.try_get("count")?))
        };
        let rows = select.counted(self, window).await?.items;
        rows.iter().map(read).collect()
    }

    /// How many tasks have been given up, and how many are owed.
    pub async fn undone_counts(&self) -> Result<(i64, i64)> {
        let query = sqlx::query_as(
            "SELECT (SELECT count(*) FROM given_up), (SELECT count(*) FROM work WHERE is_owed = 1)",
        );
        Ok(query.fetch_one(&self.0.reader).await?)
    }
}

impl Tx {
    /// It takes the place of the same task, if that has been given up before.
    pub async fn keep_given_up(&mut self, task: &Task, error: &str) -> Result<()> {
        let task = json(task)?;
        sqlx::query("DELETE FROM given_up WHERE scope = $1 AND task = $2")
            .bind(self.key.clone())
            .bind(&task)
            .execute(self.db())
            .await?;
        sqlx::query(
            "INSERT INTO given_up (scope, repo, at, error, task) VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(self.key.clone())
        .bind(self.scope.repo().to_string())
        .bind(now())
        .bind(storable(error))
        .bind(task)
        .execute(self.db())
        .await?;
        Ok(())
    }

    /// `None` if somebody else has taken it.
    pub async fn take_given_up(&mut self, id: i64) -> Result<Option<Undone>> {
        let delete = sqlx::query("DELETE FROM given_up WHERE id = $1 AND scope = $2 RETURNING *");
        let delete = delete.bind(id).bind(self.key.clone());
        let rows = delete.fetch_all(self.db()).await?;
        rows.first().map(given_up).transpose()
    }

    pub async fn has_command_since(&mut self, time: i64) -> Result<bool> {
        let query = sqlx::query(
            "SELECT id FROM commands WHERE scope = $1 AND created_at >= $2 AND action <> 'survey' LIMIT 1",
        );
        let query = query.bind(self.key.clone()).bind(time);
        Ok(query.fetch_optional(self.db()).await?.is_some())
    }

    /// Ends the pauses of what is owed to this scope. False if nothing is.
    pub async fn hurry_owed(&mut self) -> Result<bool> {
        let update = sqlx::query("UPDATE work SET not_before = 0 WHERE scope = $1 AND is_owed = 1");
        let done = update.bind(self.key.clone()).execute(self.db()).await?;
        Ok(done.rows_affected() > 0)
    }
}
