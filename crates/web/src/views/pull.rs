use std::collections::BTreeMap;

use askama::Template;
use landfall_core::{ProjectId, PullState, Scope};
use landfall_engine::queries::{AuditFilter, Repos, WhichLocks};
use landfall_model::{AuditAction, AuditEntry, Outcome, ProjectState, PullProject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{audit::Entry, graph::Graph, locks::Lock, overview::Work, parts::*};
use crate::{
    Problem,
    site::{View, Visit},
};

/// A pull request: its projects and what they depend on, its work, locks and history.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "pull.html")]
pub struct Pull {
    pull: ScopeLink,
    /// Its page on the code host.
    url: Option<String>,
    status: Status,
    author: String,
    head: Commit,
    head_branch: String,
    base_branch: String,
    projects: Vec<Member>,
    work: Vec<Work>,
    /// The first 50.
    locks: Vec<Lock>,
    history: Paged<Entry>,
    #[serde(skip)]
    graph: Option<Graph>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PullProject")]
pub struct Member {
    pub project: ProjectLink,
    pub status: Status,
    /// Why it is part of the pull request.
    reasons: Vec<String>,
    /// The places in this list of the projects that it depends on.
    pub upstream: Vec<usize>,
    /// Its latest plan or apply.
    run: Option<String>,
    counts: Tally,
}

#[derive(Deserialize, JsonSchema)]
pub struct Which {
    /// `host/owner/name`.
    repo: String,
    number: Option<i64>,
    /// In place of `number`, for an API call or a drift check without a pull request.
    branch_run: Option<u32>,
    /// The `next` of the history's page before.
    from: Option<i64>,
}

fn status_of(project: &PullProject, scope: &Scope) -> Status {
    if project.is_interrupted() && project.plan().is_none() {
        return Status::Interrupted;
    }
    if project.outdated().is_some() || !project.snapshot().is_for(scope) {
        return Status::Outdated;
    }
    let is_narrowed = project.snapshot().narrowing().is_some();
    match project.state() {
        ProjectState::Unplanned => Status::NotPlanned,
        ProjectState::Superseded => Status::Outdated,
        ProjectState::Planning | ProjectState::Applying(_) => Status::Running,
        ProjectState::InLine(_) => Status::InLine,
        ProjectState::AwaitsUpstream => Status::AwaitsUpstream,
        ProjectState::PlanFailed { .. }
        | ProjectState::Retryable(_)
        | ProjectState::Spent { .. }
        | ProjectState::Shadowed(None) => Status::Failed,
        ProjectState::Planned(_) | ProjectState::Applied(_) if is_narrowed => Status::Narrowed,
        ProjectState::Planned(plan) if !plan.outline.has_changes => Status::NoChanges,
        ProjectState::Planned(_) | ProjectState::Shadowed(_) => Status::Planned,
        ProjectState::Applied(_) => Status::Applied,
        ProjectState::Discarded => Status::Discarded,
        ProjectState::Skipped { .. } => Status::Skipped,
        ProjectState::Closed => Status::Closed,
    }
}

fn members(scope: &Scope, projects: &[PullProject], last_runs: Vec<AuditEntry>) -> Vec<Member> {
    let mut last: BTreeMap<_, _> = last_runs
        .into_iter()
        .filter_map(|it| Some((it.project.clone()?, it)))
        .collect();
    let member = |id: &ProjectId, status, last: Option<AuditEntry>| Member {
        project: ProjectLink::new(scope.repo(), id),
        status,
        reasons: vec![],
        upstream: vec![],
        run: last
            .as_ref()
            .and_then(|it| it.run)
            .map(|run| run.to_string()),
        counts: Tally(last.and_then(|it| it.counts)),
    };
    // A scope that has ended forgets its projects, so their last runs stand in.
    if !scope.is_open_pull()
        && projects
            .iter()
            .all(|it| *it.state() == ProjectState::Closed)
    {
        let describe = |(id, last): (_, AuditEntry)| match (last.action, last.outcome) {
            (AuditAction::Apply, Some(Outcome::Succeeded)) => {
                member(&id, Status::Applied, Some(last))
            }
            (_, outcome) => member(&id, outcome.map_or(Status::Skipped, Into::into), Some(last)),
        };
        return last.into_iter().map(describe).collect();
    }
    let places: BTreeMap<_, _> = projects.iter().map(PullProject::id).zip(0..).collect();
    let describe = |project: &PullProject| Member {
        reasons: project
            .snapshot()
            .reasons
            .iter()
            .map(|reason| plain(reason))
            .collect(),
        upstream: project
            .upstream()
            .iter()
            .filter_map(|id| places.get(id).copied())
            .collect(),
        ..member(
            project.id(),
            status_of(project, scope),
            last.remove(project.id()),
        )
    };
    projects.iter().map(describe).collect()
}

impl View for Pull {
    type Parameters = Which;

    async fn load(visit: &Visit, which: Which) -> Result<Self, Problem> {
        let id = scope_id(&which.repo, which.number, which.branch_run)?;
        visit.admit(id.repo()).await?;
        let queries = visit.engine.queries();
        let tracked = queries.tracked(&id).await?;
        let unknown = format!("this server has not seen {id}, or not within --retention");
        let tracked = tracked.ok_or_else(|| Problem::not_found(unknown))?;
        let scope = tracked.scope();
        let pull = scope.pull();
        let projects = members(
            scope,
            &queries.projects(&id).await?,
            queries.last_runs(&id).await?,
        );
        let work: Vec<_> = all(queries
            .underway(&Repos::All, Some(&id), window(None))
            .await?);
        let locks = queries
            .held_locks(&Repos::All, WhichLocks::Of(&id), window(None))
            .await?;
        let its_own = AuditFilter {
            scope: Some(&id),
            ..AuditFilter::default()
        };
        Ok(Self {
            pull: (&id).into(),
            url: pull.and_then(|pull| web_address(&pull.url)),
            status: match pull.map(|pull| &pull.state) {
                Some(PullState::Open) => Status::Open,
                Some(PullState::Merged { .. }) => Status::Merged,
                None if !work.is_empty() => Status::Open,
                Some(PullState::Closed) | None => Status::Closed,
            },
            author: pull.map(|pull| pull.author.clone()).unwrap_or_default(),
            head: scope.head().into(),
            head_branch: scope.head_branch().to_owned(),
            base_branch: scope.base_branch().to_owned(),
            graph: Graph::of(&projects),
            projects,
            work,
            locks: Lock::all(visit, locks.items),
            history: Paged::new(
                visit,
                queries
                    .audit_log(&Repos::All, its_own, window(which.from))
                    .await?,
            ),
        })
    }

    fn title(&self) -> String {
        self.pull.label()
    }
}
