//! What is going on across pull requests: unfinished commands, locks and their lines.

use std::collections::HashMap;

use landfall_core::{ProjectId, PullId};
use serde::de::DeserializeOwned;
use sqlx::Row;

use crate::{
    Claim, Claimant, Command, Page, Result, Run, RunId, RunState, Scope, Store, Window,
    commands::command, document, listing::Select, locks::claims, pulls::project_of_key, runs::run,
    variant,
};

pub struct Underway<C> {
    pub command: Command<C>,
    pub runs: i64,
    pub runs_done: i64,
    /// Some of those that are started or queued.
    pub live: Vec<(RunId, ProjectId, RunState)>,
}

pub struct FoundRun<J, R, C> {
    pub run: Run<J, R>,
    pub command: C,
    pub started_at: Option<i64>,
    pub finished_at: Option<i64>,
}

pub struct HeldLock {
    pub claim: Claim,
    /// Those who wait for any lock that the holder has for this project, the next first.
    pub line: Vec<Claim>,
}

#[derive(Clone, Copy)]
pub enum WhichLocks<'a> {
    All,
    WithLine,
    Of(&'a PullId),
    Named(&'a str),
}

impl Store {
    /// Oldest first.
    pub async fn underway<C: DeserializeOwned>(
        &self,
        scope: &Scope,
        pull: Option<&PullId>,
        window: Window,
    ) -> Result<Page<Underway<C>>> {
        let select = Select::new(
            "SELECT c.id, c.state, c.created_at, c.document FROM commands c CROSS JOIN pulls p
             WHERE c.state <> 'done' AND p.id = c.pull",
        );
        let select = select
            .and("c.pull = ?", pull.map(PullId::to_string))
            .within("p.repo", scope);
        let page = select.then("ORDER BY c.id").counted(self, window).await?;
        let mut items = Vec::new();
        for row in &page.items {
            items.push(Underway {
                command: command(row)?,
                runs: 0,
                runs_done: 0,
                live: vec![],
            });
        }
        let ids: Vec<_> = items.iter().map(|it| it.command.id.0).collect();
        let mut by_id: HashMap<_, _> = ids.iter().copied().zip(&mut items).collect();
        let counts = Select::new("SELECT command, state, count(*) AS runs FROM runs WHERE 1 = 1");
        for row in counts
            .among("command", ids.clone())
            .then("GROUP BY command, state")
            .rows(self)
            .await?
        {
            let Some(item) = by_id.get_mut(&row.try_get::<i64, _>("command")?) else {
                continue;
            };
            let runs: i64 = row.try_get("runs")?;
            item.runs += runs;
            item.runs_done += if variant::<RunState>(&row, "state")? == RunState::Done {
                runs
            } else {
                0
            };
        }
        let live = Select::new(
            "SELECT id, command, project, state FROM runs WHERE state IN ('started', 'queued')",
        );
        for row in live
            .among("command", ids)
            .then("ORDER BY state DESC, position LIMIT 300")
            .rows(self)
            .await?
        {
            let project = project_of_key(&row.try_get::<String, _>("project")?);
            if let Some((item, project)) = by_id
                .get_mut(&row.try_get::<i64, _>("command")?)
                .zip(project)
            {
                item.live
                    .push((variant(&row, "id")?, project, variant(&row, "state")?));
            }
        }
        Ok(Page {
            items,
            next: page.next,
        })
    }

    pub async fn find_run<J, R, C>(&self, id: RunId) -> Result<Option<FoundRun<J, R, C>>>
    where
        J: DeserializeOwned,
        R: DeserializeOwned,
        C: DeserializeOwned,
    {
        let query = sqlx::query(
            "SELECT r.*, c.document FROM runs r JOIN commands c ON c.id = r.command WHERE r.id = $1",
        );
        let Some(row) = query
            .bind(id.to_string())
            .fetch_optional(&self.0.reader)
            .await?
        else {
            return Ok(None);
        };
        Ok(Some(FoundRun {
            run: run(&row)?,
            command: document(&row, "document")?,
            started_at: row.try_get("started_at")?,
            finished_at: row.try_get("finished_at")?,
        }))
    }

    /// Project locks, newest first.
    pub async fn held_locks(
        &self,
        scope: &Scope,
        which: WhichLocks<'_>,
        window: Window,
    ) -> Result<Page<HeldLock>> {
        // A lock on a state has a digest for its name, and is shown with its project's.
        let select = Select::new(
            "SELECT id, resource, hold, since, claimant FROM claims WHERE hold IS NOT NULL AND resource LIKE '%/%'",
        );
        let select = match which {
            WhichLocks::All => select,
            WhichLocks::WithLine => {
                select.then("AND (repo, resource) IN (SELECT w.repo, w.resource FROM claims w WHERE w.hold IS NULL)")
            }
            WhichLocks::Of(pull) => select.and("pull = ?", Some(pull.to_string())),
            WhichLocks::Named(id) => select.and("resource = ?", Some(id.to_owned())),
        };
        let page = select.skipping_others(scope).newest(self, window).await?;
        let held = claims(&page.items)?
            .into_iter()
            .filter(Claim::is_project_lock);
        let mut items: Vec<_> = held
            .map(|claim| HeldLock {
                claim,
                line: vec![],
            })
            .collect();

        let waiting = Select::new(
            "SELECT w.resource, w.hold, w.since, w.claimant, h.claimant AS holder FROM claims h CROSS JOIN claims w
             WHERE w.repo = h.repo AND w.resource = h.resource AND h.hold IS NOT NULL AND w.hold IS NULL",
        );
        let holders: Vec<_> = items
            .iter()
            .map(|it| it.claim.by.pull.to_string())
            .collect();
        let rows = waiting
            .among("h.pull", holders)
            .then("ORDER BY w.id")
            .rows(self)
            .await?;
        for (row, waiter) in rows.iter().zip(claims(&rows)?) {
            let holder: Claimant = document(row, "holder")?;
            let is_held = |it: &&mut HeldLock| {
                it.claim.by.pull == holder.pull && it.claim.by.project == holder.project
            };
            if let Some(HeldLock { line, .. }) = items.iter_mut().find(is_held)
                && !line.iter().any(|other| other.by.pull == waiter.by.pull)
            {
                line.push(waiter);
            }
        }
        Ok(Page {
            items,
            next: page.next,
        })
    }
}
