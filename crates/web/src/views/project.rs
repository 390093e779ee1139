use askama::Template;
use landfall_core::RepoId;
use landfall_engine::queries::{AuditFilter, WhichLocks};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{audit::Entry, drift::DriftResult, estate::ProjectVersions, locks::Lock, parts::*};
use crate::{
    Problem,
    site::{View, Visit},
};

/// A project: its versions, lock, drift and history.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "project.html")]
pub struct Project {
    project: ProjectLink,
    versions: Option<ProjectVersions>,
    lock: Option<Lock>,
    drift: Vec<DriftResult>,
    history: Paged<Entry>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Which {
    /// `host/owner/name`.
    repo: String,
    dir: String,
    workspace: Option<String>,
    name: Option<String>,
    /// The `next` of the history's page before.
    from: Option<i64>,
}

impl View for Project {
    type Parameters = Which;

    async fn load(visit: &Visit, which: Which) -> Result<Self, Problem> {
        let repo: RepoId = which.repo.parse()?;
        let id = project_id(&which.dir, which.workspace, which.name)?;
        visit.admit(&repo).await?;
        let queries = visit.engine.queries();
        let repos = (&repo).into();
        let locks = queries
            .held_locks(&repos, WhichLocks::Named(&id.lock_id(&repo.name)), first(1))
            .await?;
        let its_own = AuditFilter {
            project: Some(&id),
            ..AuditFilter::default()
        };
        Ok(Self {
            project: ProjectLink::new(&repo, &id),
            versions: queries.versions_of(&repo, &id).await?.map(Into::into),
            lock: Lock::all(visit, locks.items).pop(),
            drift: DriftResult::all(visit, queries.drift_in(&repo, Some(&id)).await?),
            history: Paged::new(
                visit,
                queries
                    .audit_log(&repos, its_own, window(which.from))
                    .await?,
            ),
        })
    }

    fn title(&self) -> String {
        self.project.label()
    }
}
