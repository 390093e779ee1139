use std::collections::BTreeMap;

use askama::Template;
use landfall_core::{PullId, PullRequest, PullState};
use landfall_engine::{
    documents::{Known, Record, Standing},
    history::{Deed, Outcome, Verb},
};
use landfall_store::{AuditKeys, Scope, WhichLocks};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    audit::Entry,
    graph::Graph,
    locks::Lock,
    overview::{Work, asked_for},
    parts::*,
};
use crate::{
    Problem,
    site::{View, Visit},
};

/// A pull request: its projects and what they depend on, its work, locks and history.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "pull.html")]
pub struct Pull {
    pull: PullLink,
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
    number: i64,
    /// The `next` of the history's page before.
    from: Option<i64>,
}

fn status_of(record: &Record, pull: &PullRequest) -> Status {
    match &record.standing {
        _ if record.outdated || !record.subject.is_for(pull) => Status::Outdated,
        Standing::Planning => Status::Running,
        Standing::InLine => Status::InLine,
        Standing::AwaitsUpstream => Status::AwaitsUpstream,
        Standing::PlanFailed | Standing::ApplyFailed(_) | Standing::Shadowed(None) => {
            Status::Failed
        }
        Standing::Planned(plan) if !plan.has_changes => Status::NoChanges,
        Standing::Planned(_) | Standing::Shadowed(_) => Status::Planned,
        Standing::Applied => Status::Applied,
        Standing::Interrupted => Status::Interrupted,
        Standing::Discarded => Status::Discarded,
    }
}

fn members(pull: &PullRequest, records: &[Record], last_runs: Vec<Deed>) -> Vec<Member> {
    let mut last: BTreeMap<_, _> = last_runs
        .into_iter()
        .filter_map(|it| Some((it.project.clone()?, it)))
        .collect();
    let member = |id: &_, status, deed: Option<Deed>| Member {
        project: ProjectLink::new(&pull.id.repo, id),
        status,
        reasons: vec![],
        upstream: vec![],
        run: deed
            .as_ref()
            .and_then(|deed| deed.run)
            .map(|run| run.to_string()),
        counts: Tally(deed.and_then(|deed| deed.counts)),
    };
    // A closed pull request keeps no records, so its last runs stand in.
    if records.is_empty() && !pull.is_open() {
        let describe = |(id, deed): (_, Deed)| match (deed.verb, deed.outcome) {
            (Verb::Apply, Some(Outcome::Succeeded)) => member(&id, Status::Applied, Some(deed)),
            (_, outcome) => member(&id, outcome.map_or(Status::Skipped, Into::into), Some(deed)),
        };
        return last.into_iter().map(describe).collect();
    }
    let places: BTreeMap<_, _> = records
        .iter()
        .map(|record| record.subject.id())
        .zip(0..)
        .collect();
    let describe = |record: &Record| Member {
        reasons: record
            .subject
            .reasons
            .iter()
            .map(|reason| plain(reason))
            .collect(),
        upstream: record
            .upstream
            .iter()
            .filter_map(|id| places.get(id).copied())
            .collect(),
        ..member(
            record.subject.id(),
            status_of(record, pull),
            last.remove(record.subject.id()),
        )
    };
    records.iter().map(describe).collect()
}

impl View for Pull {
    type Parameters = Which;

    async fn load(visit: &Visit, which: Which) -> Result<Self, Problem> {
        let (store, id) = (
            &visit.engine.store,
            PullId {
                repo: which.repo.parse()?,
                number: which.number,
            },
        );
        visit.admit(&id.repo).await?;
        let mut view = store.view(&id).await?;
        let (known, records): (Option<Known>, Vec<Record>) =
            (view.pull().await?, view.projects().await?);
        drop(view);
        let pull = known
            .ok_or_else(|| Problem::not_found(format!("this server has not seen {id}")))?
            .pull;
        let projects = members(&pull, &records, store.last_runs(&id).await?);
        let keys = AuditKeys {
            pull: Some(&id),
            ..AuditKeys::default()
        };
        Ok(Self {
            pull: (&id).into(),
            url: web_address(&pull.url),
            status: match pull.state {
                PullState::Open => Status::Open,
                PullState::Closed => Status::Closed,
                PullState::Merged { .. } => Status::Merged,
            },
            author: pull.author,
            head: (&pull.head).into(),
            head_branch: pull.head_branch,
            base_branch: pull.base_branch,
            graph: Graph::of(&projects),
            projects,
            work: all(asked_for(
                store.underway(&Scope::All, Some(&id), window(None)).await?,
            )),
            locks: Lock::all(
                visit,
                store
                    .held_locks(&Scope::All, WhichLocks::Of(&id), window(None))
                    .await?
                    .items,
            ),
            history: Paged::new(
                visit,
                store
                    .audit_log::<Deed>(&Scope::All, keys, window(which.from))
                    .await?,
            ),
        })
    }

    fn title(&self) -> String {
        self.pull.label()
    }
}
