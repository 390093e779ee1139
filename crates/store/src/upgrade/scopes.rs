//! A pull request's document, and all that has to be worked out from its rows taken together.

use std::collections::{BTreeMap, BTreeSet};

use landfall_core::{Scope, StatusState, comment::CommandName};
use landfall_model::{
    ApiStep, Command, CommandId, CommandKind, Event, Phase, ProjectState, PullProject, Shown,
    TrackedScope,
    approval::Publication,
    locks::{Claim, Resource},
};
use serde_json::{Value, json};
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    batch::{Cell, Rewrite},
    checked, locks,
    old::{self, Known},
    projects::{self, Converted},
    statuses,
};
use crate::{
    Result,
    commands::{Progress, command},
    document, json, work,
};

const SCOPES: Rewrite = Rewrite {
    table: "scopes",
    key: &["id"],
    reads: "document,
            (SELECT count(*) FROM commands c WHERE c.scope = scopes.id AND c.state <> 'done') AS unfinished,
            (SELECT count(*) FROM projects p WHERE p.scope = scopes.id) AS records,
            (SELECT count(*) FROM locks l WHERE l.scope = scopes.id) AS claims",
    writes: &["head", "base_branch", "document"],
};

/// What has been converted of a scope before its projects are.
pub struct Context {
    pub scope: Scope,
    pub commands: BTreeMap<CommandId, Command>,
    publications: BTreeMap<CommandId, Publication>,
    pub claims: Vec<Claim>,
}

pub async fn convert(db: &mut AnyConnection) -> Result<()> {
    let mut rows = SCOPES.rows_after(None, db).await?;
    while !rows.is_empty() {
        let mut values = Vec::new();
        for row in &rows {
            let converted = convert_row(row, db).await;
            values.push(converted.map_err(|error| SCOPES.blame(row, error))?);
        }
        SCOPES.write(&rows, values, db).await?;
        rows = SCOPES.rows_after(rows.last(), db).await?;
    }
    locks::adopt_stranded(db).await
}

async fn convert_row(row: &AnyRow, db: &mut AnyConnection) -> Result<Vec<Cell>> {
    let Some(known) = document::<Option<Known>>(row, "document")? else {
        return Ok(vec![Cell::Text(None); 3]);
    };
    let scope = old::scope(known.pull.clone())?;
    let has = |what| row.try_get::<i64, _>(what).map(|count| count > 0);
    let is_busy = has("unfinished")?;
    let may_reopen = scope.pull().is_some() && !scope.is_merged();
    let tracked = if may_reopen || is_busy || has("records")? || has("claims")? {
        let context = Context::read(scope, db).await?;
        context.convert(&known, is_busy, db).await?
    } else {
        TrackedScope::new(scope, None)
    };
    Ok(vec![
        tracked.scope().head().to_string().into(),
        tracked.scope().base_branch().to_owned().into(),
        json(&tracked)?.into(),
    ])
}

impl Context {
    async fn read(scope: Scope, db: &mut AnyConnection) -> Result<Self> {
        let key = scope.id().to_string();
        let mut commands = BTreeMap::new();
        let mut publications = BTreeMap::new();
        let select = sqlx::query("SELECT * FROM commands WHERE scope = $1 AND action <> ''");
        for row in select.bind(&key).fetch_all(&mut *db).await? {
            let command = command(&row)?;
            if let Some(publication) = document(&row, "publication")? {
                publications.insert(command.id, publication);
            }
            commands.insert(command.id, command);
        }
        let select = sqlx::query("SELECT * FROM locks WHERE scope = $1 ORDER BY id");
        let claims = select.bind(&key).fetch_all(db).await?;
        Ok(Self {
            scope,
            commands,
            publications,
            claims: claims
                .iter()
                .map(crate::locks::claim)
                .collect::<Result<_>>()?,
        })
    }

    /// `is_busy` counts the unlock that may have been waiting to close it.
    async fn convert(
        &self,
        known: &Known,
        is_busy: bool,
        db: &mut AnyConnection,
    ) -> Result<TrackedScope> {
        let projects = if known.without_statuses {
            projects::delete(&self.scope.id(), db).await?;
            vec![]
        } else {
            projects::convert(self, db).await?
        };
        self.complete_commands(&projects, db).await?;

        // Settling starts a queued command, closes what has ended, and has an open pull request
        // surveyed. Its statuses are then what the model says.
        let settles = is_busy || self.scope.is_open_pull() || !known.pending.is_empty();
        statuses::seed(known, self, &projects, settles, db).await?;
        if settles {
            work::tell(db, &self.scope.id(), Event::LockGranted).await?;
        }

        let coverage = self.coverage(known, &projects);
        let commands = || self.commands.values();
        let is_for_head = |it: &Command| it.spec.scope.head() == self.scope.head();
        checked(json!({
            "scope": self.scope,
            "autoplanned": known.autoplanned,
            "was_planned": coverage.get("known").is_some(),
            "plan_was_asked": self.plans().any(|it| it.spec.request().is_some()),
            "coverage": coverage,
            "published": self.published(&projects),
            // After a push, the forge may have moved an earlier review to the head.
            "review_heads": {
                "earlier": {},
                "is_complete": !self.commands.is_empty() && commands().all(is_for_head),
            },
            "refused": [],
            "hooks": [],
            "must_yield": false,
            "unlocking": [],
            "told_of_kept_locks": !self.scope.is_open_pull() && !is_busy,
        }))
    }

    /// The plans of the current change that were prepared and not stopped, oldest first.
    fn plans(&self) -> impl DoubleEndedIterator<Item = &Command> {
        self.commands.values().filter(|it| {
            it.spec.name() == CommandName::Plan
                && it.spec.scope.has_same_change(&self.scope)
                && it.stop.is_none()
                && !matches!(it.phase, Phase::Queued | Phase::Preparing)
        })
    }

    /// Only what had been planned was on record, so an open pull request's coverage is stale.
    fn coverage(&self, known: &Known, projects: &[Converted]) -> Value {
        if !self.scope.is_open_pull() && !self.scope.is_merged() {
            return json!("unknown");
        }
        let whole_plan = self
            .plans()
            .next_back()
            .filter(|it| it.spec.is_whole_plan());
        let ending = whole_plan.and_then(|it| it.phase.ending());
        if self.scope.is_open_pull() && ending.is_some_and(|it| it.failure.is_some()) {
            return json!("failed");
        }
        let is_green = known.combined.get(&CommandName::Plan)
            == Some(&(self.scope.head().clone(), StatusState::Success));
        let base = match projects.iter().find(|it| it.project.is_reached()) {
            Some(reached) => Some(&reached.project.snapshot().revision.base),
            // The plan found no project.
            None if is_green => ending.and_then(|it| Some(&it.revision.as_ref()?.base)),
            None => None,
        };
        match base {
            Some(base) => json!({"known": {"base": base, "is_stale": self.scope.is_open_pull()}}),
            None => json!("unknown"),
        }
    }

    fn published(&self, projects: &[Converted]) -> BTreeMap<CommandId, Value> {
        let mut published = BTreeMap::new();
        let comment = |id| self.publications.get(&id).map(|it| json!(it.comment));
        for Converted {
            project,
            interrupted_in,
            ..
        } in projects
        {
            if let ProjectState::Planned(plan)
            | ProjectState::Retryable(plan)
            | ProjectState::Applying(plan) = project.state()
                && let Shown::By(id) = plan.shown
            {
                published.extend(comment(id).map(|comment| (id, comment)));
            }
            if let Some(id) = *interrupted_in {
                // An API call told only its caller, and no comment is going to follow.
                let is_all_said = self
                    .commands
                    .get(&id)
                    .is_none_or(|it| !it.spec.comments() && !it.phase.is_pending());
                let comment = comment(id).or(is_all_said.then_some(Value::Null));
                published.extend(comment.map(|comment| (id, comment)));
            }
        }
        published
    }

    /// Gives the commands that have not ended what their own rows could not tell.
    async fn complete_commands(
        &self,
        projects: &[Converted],
        db: &mut AnyConnection,
    ) -> Result<()> {
        let applying: BTreeSet<_> = projects.iter().filter_map(|it| it.applied_in).collect();
        for command in self.commands.values().filter(|it| it.phase.is_pending()) {
            let mut spec = (*command.spec).clone();
            let mut phase = command.phase.clone();
            match (&mut phase, &mut spec.kind) {
                (Phase::Running(running), _) => {
                    running.has_applied = applying.contains(&command.id);
                }
                (_, CommandKind::Turn { projects: due }) => {
                    let projects = projects.iter().map(|it| &it.project);
                    let has_turn = projects.filter(|it| self.has_turn(it));
                    *due = has_turn.map(|it| it.id().clone()).collect();
                }
                (_, CommandKind::Api { call, step, .. }) => {
                    let applies = |it: &Command| {
                        it.spec.call() == Some(*call) && it.spec.name() == CommandName::Apply
                    };
                    if !self.commands.values().any(applies) {
                        *step = ApiStep::Preview;
                    }
                }
                _ => {}
            }
            let stop = command.stop;
            sqlx::query("UPDATE commands SET document = $2, progress = $3 WHERE id = $1")
                .bind(command.id.0)
                .bind(json(&spec)?)
                .bind(json(&Progress { phase, stop })?)
                .execute(&mut *db)
                .await?;
        }
        Ok(())
    }

    fn has_turn(&self, project: &PullProject) -> bool {
        let needed = Resource::of(self.scope.repo(), project.snapshot());
        matches!(project.state(), ProjectState::InLine(_)) && self.awaited(&needed).is_none()
    }

    /// Its place in the line for one of these.
    pub fn awaited(&self, resources: &[Resource]) -> Option<&Claim> {
        let mut claims = self.claims.iter();
        claims.find(|claim| claim.hold.is_none() && resources.contains(&claim.resource))
    }
}
