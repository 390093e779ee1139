//! What is going on across scopes: unfinished commands, locks and their lines.

use std::collections::HashMap;

use landfall_core::{ProjectId, ScopeId};
use landfall_model::{
    Command, CommandSpec, HookStatus, Phase, Run, RunId, RunState, Stop, TrackedScope, locks::Claim,
};
use sqlx::Row;

use crate::{
    Page, Repos, Result, Store, Window,
    commands::{Progress, command},
    document,
    keys::project_of_key,
    listing::Select,
    locks::{PROJECT_LOCKS, claim},
    runs::run,
    variant,
};

pub struct Underway {
    pub command: Command,
    pub runs: i64,
    pub runs_done: i64,
    /// Some of those that are started or queued.
    pub live: Vec<(RunId, ProjectId, RunState)>,
    /// The hook that it is running.
    pub hook: Option<HookStatus>,
    pub cancelled_by: Option<String>,
}

pub struct FoundRun {
    pub run: Run,
    pub command: CommandSpec,
    /// Why its command is to stop, if it is.
    pub stop: Option<Stop>,
    pub cancelled_by: Option<String>,
    pub started_at: Option<i64>,
    pub finished_at: Option<i64>,
    /// When its command's comment had arrived.
    pub published_at: Option<i64>,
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
    Of(&'a ScopeId),
    /// By its id in Atlantis's routes.
    Named(&'a str),
}

impl Store {
    /// The commands that somebody or something has asked for, oldest first.
    pub async fn underway(
        &self,
        repos: &Repos,
        scope: Option<&ScopeId>,
        window: Window,
    ) -> Result<Page<Underway>> {
        let select = Select::new(
            "SELECT c.id, c.created_at, c.document, c.progress, s.document AS tracked FROM commands c CROSS JOIN scopes s
             WHERE c.state <> 'done' AND c.action <> 'survey' AND s.id = c.scope",
        );
        let select = select
            .and("c.scope = ?", scope.map(ScopeId::to_string))
            .within("s.repo", repos);
        let page = select.then("ORDER BY c.id").counted(self, window).await?;
        let mut items = Vec::new();
        for row in &page.items {
            let command = command(row)?;
            let mut hook = None;
            if matches!(command.phase, Phase::Preparing | Phase::Finishing(_)) {
                let tracked: TrackedScope = document(row, "tracked")?;
                hook = tracked
                    .running_hooks()
                    .find(|it| it.command == command.id)
                    .cloned();
            }
            let mut cancelled_by = None;
            if command.stop == Some(Stop::Cancelled) {
                cancelled_by = self.last_to_cancel(&command.spec.scope.id(), None).await?;
            }
            items.push(Underway {
                command,
                hook,
                cancelled_by,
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
            if variant::<RunState>(&row, "state")? == RunState::Done {
                item.runs_done += runs;
            }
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

    pub async fn find_run(&self, id: RunId) -> Result<Option<FoundRun>> {
        let query = sqlx::query(
            "SELECT r.*, c.document, c.progress, c.published_at FROM runs r JOIN commands c ON c.id = r.command WHERE r.id = $1",
        );
        let Some(row) = query
            .bind(id.to_string())
            .fetch_optional(&self.0.reader)
            .await?
        else {
            return Ok(None);
        };
        let command: CommandSpec = document(&row, "document")?;
        let stop = document::<Progress>(&row, "progress")?.stop;
        let finished_at = row.try_get("finished_at")?;
        Ok(Some(FoundRun {
            run: run(&row)?,
            cancelled_by: match stop {
                Some(Stop::Cancelled) => {
                    self.last_to_cancel(&command.scope.id(), finished_at)
                        .await?
                }
                _ => None,
            },
            command,
            stop,
            started_at: row.try_get("started_at")?,
            finished_at,
            published_at: row.try_get("published_at")?,
        }))
    }

    /// Project locks, newest first. Their lines, too, have only those of `repos`.
    pub async fn held_locks(
        &self,
        repos: &Repos,
        which: WhichLocks<'_>,
        window: Window,
    ) -> Result<Page<HeldLock>> {
        let select = Select::new(PROJECT_LOCKS);
        let select = match which {
            WhichLocks::All => select,
            WhichLocks::WithLine => select.then(
                "AND (scope, project) IN (SELECT h.scope, h.project FROM locks w CROSS JOIN locks h
                                          WHERE w.hold IS NULL AND h.resource = w.resource AND h.hold IS NOT NULL)",
            ),
            WhichLocks::Of(scope) => select.and("scope = ?", Some(scope.to_string())),
            WhichLocks::Named(id) => select.and("lock_id = ?", Some(id.to_owned())),
        };
        let page = select.skipping_others(repos).newest(self, window).await?;
        let held = |row| {
            Ok(HeldLock {
                claim: claim(row)?,
                line: vec![],
            })
        };
        let mut items: Vec<_> = page.items.iter().map(held).collect::<Result<_>>()?;

        let waiting = Select::new(
            "SELECT w.*, h.scope AS holder, h.project AS held_project,
                    row_number() OVER (PARTITION BY w.resource ORDER BY w.position) AS turn
             FROM locks h CROSS JOIN locks w
             WHERE w.resource = h.resource AND h.hold IS NOT NULL AND w.hold IS NULL",
        );
        let holders: Vec<_> = items
            .iter()
            .map(|it| it.claim.by.scope.to_string())
            .collect();
        let waiting = waiting
            .among("h.scope", holders)
            .within("w.repo || ''", repos);
        // From the back, since one who stands in several lines waits as long as in the worst.
        for row in waiting
            .then("ORDER BY turn DESC, w.id DESC")
            .rows(self)
            .await?
        {
            let waiter = claim(&row)?;
            let holder = crate::keys::scope(&row, "holder")?;
            let project = project_of_key(&row.try_get::<String, _>("held_project")?);
            let is_held = |it: &&mut HeldLock| {
                it.claim.by.scope == holder && Some(&it.claim.by.project) == project.as_ref()
            };
            if let Some(HeldLock { line, .. }) = items.iter_mut().find(is_held)
                && !line.iter().any(|other| other.by.scope == waiter.by.scope)
            {
                line.insert(0, waiter);
            }
        }
        Ok(Page {
            items,
            next: page.next,
        })
    }
}
