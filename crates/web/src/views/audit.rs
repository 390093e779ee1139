use askama::{Template, filters::HtmlSafe};
use landfall_core::RepoId;
use landfall_engine::history::{Deed, Verb};
use landfall_store::AuditKeys;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::*;
use crate::{
    Problem,
    site::{View, Visit},
};

/// Who did what, at which commit, newest first.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "audit.html")]
pub struct Audit {
    entries: Paged<Entry>,
    #[serde(skip)]
    filter: Filter,
}

#[derive(Deserialize, JsonSchema)]
pub struct Filter {
    /// `host/owner/name`.
    repo: Option<String>,
    actor: Option<String>,
    action: Option<Verb>,
    /// The `next` of the page before.
    from: Option<i64>,
}

#[derive(Serialize, JsonSchema, Template)]
#[template(path = "parts/entry.html")]
pub struct Entry {
    at: Time,
    actor: String,
    action: Verb,
    pull: Option<PullLink>,
    project: Option<ProjectLink>,
    commit: Option<Commit>,
    run: Option<String>,
    status: Option<Status>,
    counts: Tally,
}

impl HtmlSafe for Entry {}

impl From<Deed> for Entry {
    fn from(deed: Deed) -> Self {
        let status = deed
            .outcome
            .map(|outcome| match (deed.verb, outcome.into()) {
                (Verb::DriftCheck, Status::Changes) => Status::Drifted,
                (Verb::DriftCheck, Status::NoChanges) => Status::InSync,
                (_, status) => status,
            });
        Self {
            at: deed.at.into(),
            actor: deed.actor,
            action: deed.verb,
            project: deed
                .pull
                .as_ref()
                .zip(deed.project)
                .map(|(pull, project)| ProjectLink::new(&pull.repo, &project)),
            pull: deed.pull.as_ref().map(Into::into),
            commit: deed.commit.as_ref().map(Into::into),
            run: deed.run.map(|run| run.to_string()),
            status,
            counts: Tally(deed.counts),
        }
    }
}

impl Audit {
    fn is_chosen(&self, verb: &Verb) -> bool {
        self.filter.action == Some(*verb)
    }
}

impl View for Audit {
    type Parameters = Filter;

    async fn load(visit: &Visit, filter: Filter) -> Result<Self, Problem> {
        let scope = match filter
            .repo
            .as_deref()
            .map(|repo| repo.trim().parse::<RepoId>())
            .transpose()?
        {
            Some(repo) => visit.admit(&repo).await.map(|()| (&repo).into())?,
            None => visit.scope().await?,
        };
        let (actor, action) = (
            filter.actor.as_deref().map(str::trim),
            filter.action.map(Verb::as_str),
        );
        let keys = AuditKeys {
            actor,
            action,
            ..AuditKeys::default()
        };
        let page = visit
            .engine
            .store
            .audit_log::<Deed>(&scope, keys, window(filter.from))
            .await?;
        Ok(Self {
            entries: Paged::new(visit, page),
            filter,
        })
    }

    fn title(&self) -> String {
        "Audit log".to_owned()
    }
}
