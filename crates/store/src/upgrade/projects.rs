//! A record becomes a project. What the record did not keep is read from the project's runs.

use std::sync::Arc;

use landfall_core::{Locking, ProjectId, ScopeId};
use landfall_model::{
    ApiStep, CommandId, CommandKind, Conclusion, Outline, ProjectSnapshot, PullProject, Run, RunId,
    RunKind, RunLink, RunState, destroys_all,
    locks::{Claim, Hold, Resource},
};
use serde_json::{Value, json};
use sqlx::{AnyConnection, Row};

use super::{
    checked,
    old::{Plan, Record, Standing},
    scopes::Context,
};
use crate::{Result, document, keys, runs::run, scopes::save_project};

/// How Terraform says that it has begun a change, or that the plan can never be applied.
const SIGNS_OF_CHANGE: [&str; 9] = [
    ": Creating...",
    ": Modifying...",
    ": Destroying...",
    ": Importing...",
    " complete after ",
    "Apply complete!",
    "Import successful!",
    "Saved plan is stale",
    "Saved plan does not match the given state",
];

pub struct Converted {
    pub project: PullProject,
    /// The command that reports its interruption.
    pub interrupted_in: Option<CommandId>,
    /// The last command that has started an apply of it.
    pub applied_in: Option<CommandId>,
    /// The runs whose ends its two statuses show.
    pub plan_status: Option<RunEnd>,
    pub apply_status: Option<RunEnd>,
}

pub struct RunEnd {
    /// `Some` for a plan that was made.
    pub outline: Option<Outline>,
    pub falls_short: bool,
    pub link: Option<RunLink>,
}

struct PastRun {
    run: Run,
    has_started: bool,
}

/// One project of a scope.
struct Past<'a> {
    context: &'a Context,
    id: ProjectId,
    record: Option<Record>,
    /// Oldest first.
    runs: Vec<PastRun>,
}

pub async fn delete(scope: &ScopeId, db: &mut AnyConnection) -> Result<()> {
    let delete = sqlx::query("DELETE FROM projects WHERE scope = $1");
    delete.bind(scope.to_string()).execute(db).await?;
    Ok(())
}

/// Also brings back the projects that had changed a state, and whose records were dropped.
pub async fn convert(context: &Context, db: &mut AnyConnection) -> Result<Vec<Converted>> {
    let scope = context.scope.id();
    let select = sqlx::query_scalar(
        "SELECT project FROM projects WHERE scope = $1 UNION
         SELECT project FROM runs WHERE scope = $1 AND kind IN ('apply', 'import', 'state_rm')
         ORDER BY 1",
    );
    let project_keys: Vec<String> = select.bind(scope.to_string()).fetch_all(&mut *db).await?;
    let mut all = Vec::new();
    for key in project_keys {
        let past = Past::read(context, &key, db).await?;
        if let Some(converted) = past.convert(db).await? {
            save_project(db, &scope, 0, &converted.project).await?;
            all.push(converted);
        }
    }
    Ok(all)
}

impl PastRun {
    fn conclusion(&self) -> Option<&Conclusion> {
        self.run.result.as_ref().map(|result| &result.conclusion)
    }

    fn is_plan(&self) -> bool {
        matches!(
            self.run.request.kind,
            RunKind::Plan { .. }
                | RunKind::Replan
                | RunKind::PreviewInLine { .. }
                | RunKind::Shadow
        )
    }

    fn is_apply(&self) -> bool {
        self.run.request.kind == RunKind::Apply
    }

    /// It has run to some end, and the runner did not turn it down.
    fn took_place(&self) -> bool {
        self.has_started && !matches!(self.conclusion(), None | Some(Conclusion::Refused(_)))
    }

    fn shows_change(&self) -> bool {
        let output = self.conclusion().map_or("", Conclusion::output);
        SIGNS_OF_CHANGE.iter().any(|sign| output.contains(sign))
    }

    /// An apply that fails without a word may still have done something.
    fn may_have_changed_state(&self) -> bool {
        let has_failed = matches!(self.conclusion(), Some(Conclusion::Errored { .. }));
        self.run.request.kind.changes_state()
            && self.took_place()
            && (self.is_apply() || !has_failed || self.shows_change())
    }

    fn outline(&self) -> Option<Outline> {
        match self.conclusion()? {
            Conclusion::Planned { summary, .. } => Some(Outline {
                has_changes: summary.has_changes,
                counts: summary.counts,
            }),
            _ => None,
        }
    }

    fn link(&self) -> Option<RunLink> {
        let result = self.run.result.as_ref();
        match result.and_then(|result| result.details.remote_url.clone()) {
            Some(url) => Some(RunLink::Remote(url)),
            None => self.has_started.then_some(RunLink::Log(self.run.id)),
        }
    }

    fn end(&self) -> Option<RunEnd> {
        Some(RunEnd {
            outline: self.outline(),
            falls_short: self.conclusion()?.falls_short(),
            link: self.link(),
        })
    }
}

impl<'a> Past<'a> {
    async fn read(context: &'a Context, key: &str, db: &mut AnyConnection) -> Result<Self> {
        let scope = context.scope.id().to_string();
        let record = sqlx::query("SELECT document FROM projects WHERE scope = $1 AND project = $2");
        let record = record.bind(&scope).bind(key).fetch_optional(&mut *db);
        let record = record.await?.map(|row| document(&row, "document"));
        let select = sqlx::query(
            "SELECT * FROM runs WHERE scope = $1 AND project = $2 ORDER BY command, wave",
        );
        let mut runs = Vec::new();
        for row in select.bind(&scope).bind(key).fetch_all(db).await? {
            runs.push(PastRun {
                run: run(&row)?,
                has_started: row.try_get::<Option<i64>, _>("started_at")?.is_some(),
            });
        }
        Ok(Self {
            context,
            id: keys::project_of_key(key)
                .ok_or_else(|| super::unreadable(format!("{key:?} names no project")))?,
            record: record.transpose()?,
            runs,
        })
    }

    /// `None` for a project that had no record and needs none.
    async fn convert(&self, db: &mut AnyConnection) -> Result<Option<Converted>> {
        let scope = &self.context.scope;
        let last_change = self.last(PastRun::may_have_changed_state);
        let interruption = self.interruption();
        let may_reopen = scope.pull().is_some() && !scope.is_merged();
        let snapshot = match (&self.record, last_change) {
            (Some(record), _) => Arc::new(record.subject.snapshot(&scope.id())?),
            (None, Some(change)) if may_reopen || interruption.is_some() => {
                change.run.request.project.clone()
            }
            (None, _) => return Ok(None),
        };
        // The runs may have been swept, or the lock imported.
        let is_known_as_applied = self.hold() >= Some(Hold::Applied)
            || matches!(
                self.standing(),
                Some(Standing::Applied | Standing::Interrupted)
            );
        let changed_from = match last_change {
            Some(change) => Some(&change.run.request.project),
            None => is_known_as_applied.then_some(&snapshot),
        };
        let is_of_head = |it: &PastRun| it.run.request.project.head == snapshot.head;
        let plan_run = self.last(|it| it.is_plan() && is_of_head(it) && !is_needless(it));
        let apply_run = self
            .since_plan()
            .rfind(|it| it.is_apply() && it.took_place());
        let apply_run = self.apply_underway().or(apply_run);
        let record = self.record.as_ref();
        let project = checked(json!({
            "snapshot": snapshot,
            "state": self.state(&snapshot, db).await?,
            "is_reached": record.is_some() && snapshot.is_for(scope),
            "upstream": record.map_or(&json!([]), |it| &it.upstream),
            "outdated": self.outdated(),
            "last_change": changed_from.map(|it| json!({
                "revision": it.revision,
                "destroyed": destroys_all(&it.extra_args),
                "state": it.state,
                "owns_all": false,
            })),
            "interruption": interruption.map(|(run, by)| json!({"run": run, "reported_by": by})),
            "locks": self.locks(&snapshot),
            "policy_approvals": record.map_or(&json!([]), |it| &it.policy_approvals),
            "plan_link": plan_run.and_then(PastRun::link),
            "apply_link": apply_run.and_then(PastRun::link),
        }))?;

        // A refusal set the status only where it also changed the record.
        let has_failed = matches!(self.standing(), Some(Standing::ApplyFailed(_)));
        let shown_apply =
            self.last(|it| it.is_apply() && is_of_head(it) && (it.has_started || has_failed));
        let shown_plan =
            self.last(|it| it.is_plan() && is_of_head(it) && it.conclusion().is_some());
        let started_apply = self.last(|it| it.is_apply() && it.has_started);
        Ok(Some(Converted {
            project,
            interrupted_in: interruption.map(|(_, command)| command),
            applied_in: started_apply.map(|it| it.run.command),
            plan_status: shown_plan.and_then(PastRun::end),
            apply_status: shown_apply.and_then(PastRun::end),
        }))
    }

    fn standing(&self) -> Option<&Standing> {
        self.record.as_ref().map(|record| &record.standing)
    }

    fn last(&self, test: impl Fn(&PastRun) -> bool) -> Option<&PastRun> {
        self.runs.iter().rfind(|run| test(run))
    }

    /// The runs that came after the last plan that was made.
    fn since_plan(&self) -> impl DoubleEndedIterator<Item = &PastRun> {
        let has_planned = |it: &PastRun| match it.conclusion() {
            Some(_) => it.outline().is_some(),
            // It planned again during an apply, and found the same.
            None => it.is_plan() && it.has_started,
        };
        let plan = self.runs.iter().rposition(has_planned);
        self.runs[plan.map_or(0, |index| index + 1)..].iter()
    }

    fn apply_underway(&self) -> Option<&PastRun> {
        self.last(|it| it.is_apply() && it.run.state == RunState::Started)
    }

    /// The strongest of those that were taken for this project.
    fn hold(&self) -> Option<Hold> {
        let own = |claim: &&Claim| claim.by.project == self.id;
        let claims = self.context.claims.iter().filter(own);
        claims.filter_map(|claim| claim.hold).max()
    }

    /// The run that was cut off, and its command. Both are nil if they have been swept.
    fn interruption(&self) -> Option<(RunId, CommandId)> {
        let is_cut_off = |it: &PastRun| it.conclusion() == Some(&Conclusion::Interrupted);
        // The record stayed as it was when a late outcome told of a failure.
        let is_still_unknown = matches!(self.standing(), Some(Standing::Interrupted))
            && self
                .last(PastRun::may_have_changed_state)
                .is_none_or(is_cut_off);
        let ids = |it: &PastRun| (it.run.id, it.run.command);
        (is_still_unknown || self.hold() == Some(Hold::Interrupted))
            .then(|| self.last(is_cut_off).map(ids).unwrap_or_default())
    }

    fn outdated(&self) -> Option<&'static str> {
        let record = self.record.as_ref()?;
        let rests_on_plan = matches!(
            record.standing,
            Standing::Planned(_)
                | Standing::ApplyFailed(_)
                | Standing::Applied
                | Standing::AwaitsUpstream
        );
        let why = if self.context.scope.is_merged() {
            "merged"
        } else {
            "upstream"
        };
        (record.outdated && rests_on_plan).then_some(why)
    }

    /// Those that it keeps on account of its plan.
    fn locks(&self, snapshot: &ProjectSnapshot) -> Vec<Resource> {
        let has_no_plan = matches!(
            self.standing(),
            None | Some(Standing::PlanFailed | Standing::Discarded | Standing::Shadowed(_))
        );
        if has_no_plan || snapshot.project.locking != Locking::OnPlan {
            return vec![];
        }
        let mut resources = Resource::of(self.context.scope.repo(), snapshot);
        let claims = &self.context.claims;
        resources.retain(|resource| claims.iter().any(|claim| claim.resource == *resource));
        resources
    }

    /// Of the last plan that was made.
    fn outline(&self) -> Outline {
        let unknown = Outline {
            has_changes: true,
            counts: None,
        };
        let last = self.runs.iter().rev().find_map(PastRun::outline);
        last.unwrap_or(unknown)
    }

    fn spent(&self) -> Value {
        let run = self.last(PastRun::may_have_changed_state);
        let run = run.map(|it| it.run.id).unwrap_or_default();
        json!({"spent": {"outline": self.outline(), "run": run}})
    }

    async fn state(&self, snapshot: &ProjectSnapshot, db: &mut AnyConnection) -> Result<Value> {
        let scope = &self.context.scope;
        let Some(standing) = self.standing() else {
            return Ok(if self.interruption().is_some() {
                self.spent()
            } else if !scope.is_open_pull() {
                json!("closed")
            } else if snapshot.is_for(scope) {
                json!("unplanned")
            } else {
                json!("superseded")
            });
        };
        Ok(match standing {
            Standing::Planning => json!("planning"),
            Standing::InLine => json!({"in_line": self.line(snapshot, db).await?}),
            Standing::AwaitsUpstream => json!("awaits_upstream"),
            Standing::PlanFailed => {
                let end = self.last(PastRun::is_plan).and_then(PastRun::conclusion);
                let was_cancelled = matches!(end, Some(Conclusion::Cancelled { .. }));
                json!({"plan_failed": {"was_cancelled": was_cancelled}})
            }
            Standing::Planned(plan) | Standing::ApplyFailed(plan) => {
                let plan = self.plan(plan, snapshot)?;
                let applies = || {
                    self.since_plan()
                        .filter(|it| it.is_apply() && it.took_place())
                };
                if self.apply_underway().is_some() {
                    json!({"applying": plan})
                } else if applies().any(PastRun::shows_change) {
                    self.spent()
                } else if applies().next().is_some() {
                    json!({"retryable": plan})
                } else {
                    json!({"planned": plan})
                }
            }
            Standing::Applied => json!({"applied": self.outline()}),
            Standing::Interrupted => self.spent(),
            Standing::Discarded => json!("discarded"),
            Standing::Shadowed(summary) => json!({"shadowed": summary}),
        })
    }

    fn plan(&self, plan: &Plan, snapshot: &ProjectSnapshot) -> Result<Value> {
        let command = self.context.commands.get(&plan.shown_by);
        let shown = match command.map(|it| &it.spec.kind) {
            Some(CommandKind::Api {
                call,
                step: ApiStep::Plan,
                ..
            }) => json!({"to_caller": call}),
            _ => json!({"by": plan.shown_by}),
        };
        Ok(json!({
            "shown": shown,
            "bundle": plan.bundle,
            "choice": plan.choice,
            "outline": {"has_changes": plan.has_changes, "counts": self.outline().counts},
            "may_change_outputs": plan.may_change_outputs,
            "starts_empty": false,
            "fingerprint": plan.identity.fingerprint(snapshot, plan.shown_by)?,
            "policies": plan.policies,
        }))
    }

    /// As the line stands now. If its turn has come, it stood behind somebody who is gone.
    async fn line(&self, snapshot: &ProjectSnapshot, db: &mut AnyConnection) -> Result<Value> {
        let repo = self.context.scope.repo();
        let Some(own) = self.context.awaited(&Resource::of(repo, snapshot)) else {
            let told = self
                .runs
                .iter()
                .rev()
                .find_map(|it| match it.conclusion()? {
                    Conclusion::InLine { line, .. } => Some(json!(line)),
                    _ => None,
                });
            let unknown = json!({"holder": "api_call", "may_be_applied": false, "place": 1});
            return Ok(told.unwrap_or(unknown));
        };
        let select = sqlx::query(
            "SELECT h.*, (SELECT count(*) FROM locks w
                          WHERE w.resource = $1 AND w.hold IS NULL AND w.position <= $2) AS own_place
             FROM locks h WHERE h.resource = $1 AND h.hold IS NOT NULL",
        );
        let select = select.bind(own.resource.to_string()).bind(own.position);
        let row = select.fetch_one(db).await?;
        let held = crate::locks::claim(&row)?;
        let holder = match &held.by.scope {
            other if other.repo() != repo => json!("other_repository"),
            ScopeId::Pull(pull) => json!({"pull": pull.number}),
            ScopeId::Branch(_) => json!("api_call"),
        };
        Ok(json!({
            "holder": holder,
            "may_be_applied": held.hold > Some(Hold::Planned),
            "place": row.try_get::<i64, _>("own_place")?,
        }))
    }
}

/// A plan within an apply that was not needed, or is not known to be yet.
fn is_needless(past: &PastRun) -> bool {
    past.run.request.kind == RunKind::Replan && past.conclusion().is_none()
}
