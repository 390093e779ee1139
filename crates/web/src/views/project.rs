use askama::Template;
use landfall_core::RepoId;
use landfall_engine::{
    drift::Check,
    history::{Deed, Versions},
};
use landfall_store::{AuditKeys, WhichLocks};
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
        let (repo, id): (RepoId, _) = (
            which.repo.parse()?,
            project_id(&which.dir, which.workspace, which.name)?,
        );
        visit.admit(&repo).await?;
        let (store, scope, lock_id) = (&visit.engine.store, (&repo).into(), id.lock_id(&repo.name));
        let keys = AuditKeys {
            project: Some(&id),
            ..AuditKeys::default()
        };
        Ok(Self {
            project: ProjectLink::new(&repo, &id),
            versions: store
                .versions_of::<Versions>(&repo, &id)
                .await?
                .map(Into::into),
            lock: Lock::all(
                visit,
                store
                    .held_locks(&scope, WhichLocks::Named(&lock_id), first(1))
                    .await?
                    .items,
            )
            .pop(),
            drift: store
                .drift_in::<Check>(&repo, Some(&id))
                .await?
                .into_iter()
                .map(Into::into)
                .collect(),
            history: Paged::new(
                visit,
                store
                    .audit_log::<Deed>(&scope, keys, window(which.from))
                    .await?,
            ),
        })
    }

    fn title(&self) -> String {
        self.project.label()
    }
}
