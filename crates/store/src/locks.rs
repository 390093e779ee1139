//! Project locks and the lines that wait for them. The model decides who gets one, and a unique
//! index makes sure that no lock has two holders.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use landfall_core::ScopeId;
use landfall_model::{
    Event,
    locks::{Claim, Claimant, LockTable, Resource},
};
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, Row, any::AnyRow};

use crate::{
    Result, Store, Tx, View, document, json,
    keys::{self, place_key, project_key},
    listing::Select,
    variant, variant_name, work,
};

/// The projects' own locks. A project that has its name and still waits for its state holds nothing yet.
pub(crate) const PROJECT_LOCKS: &str = "SELECT * FROM locks WHERE hold IS NOT NULL AND lock_id IS NOT NULL
    AND (hold <> 'planned' OR NOT EXISTS (
        SELECT 1 FROM locks w WHERE w.hold IS NULL AND w.scope = locks.scope AND w.project = locks.project))";

/// Below the number of arguments that either database takes in one statement.
const PLACES_PER_QUERY: usize = 5000;

#[derive(Serialize, Deserialize)]
struct Document {
    resource: Resource,
    by: Claimant,
}

/// How much of the lock table a transaction needs, beside the resources that it names.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    NamedOnly,
    /// The scope's own locks, and every lock with a line.
    OwnAndContended,
}

pub(crate) fn claim(row: &AnyRow) -> Result<Claim> {
    let Document { resource, by } = document(row, "document")?;
    Ok(Claim {
        resource,
        hold: variant(row, "hold")?,
        position: row.try_get("position")?,
        promoted_at: row.try_get("promoted_at")?,
        since: row.try_get("since")?,
        by,
    })
}

fn place(resource: &Resource) -> String {
    match resource {
        Resource::Project { repo, project } => place_key(repo, project),
        Resource::State(_) => resource.to_string(),
    }
}

impl Store {
    /// Each project's own lock, oldest first.
    pub async fn project_locks(&self) -> Result<Vec<Claim>> {
        let select = Select::new(PROJECT_LOCKS).then("ORDER BY id");
        select.rows(self).await?.iter().map(claim).collect()
    }

    /// The scopes with an unapplied lock, on which nothing has happened since `time`.
    pub async fn idle_scopes(&self, time: i64) -> Result<Vec<ScopeId>> {
        let query = sqlx::query(
            "SELECT DISTINCT scope FROM locks WHERE hold = 'planned' AND since < $1
             AND NOT EXISTS (SELECT 1 FROM commands c WHERE c.scope = locks.scope AND c.created_at >= $1)",
        );
        query
            .bind(time)
            .fetch_all(&self.0.reader)
            .await?
            .iter()
            .map(|row| keys::scope(row, "scope"))
            .collect()
    }
}

impl View {
    pub async fn own_claims(&mut self) -> Result<Vec<Claim>> {
        let query =
            sqlx::query("SELECT * FROM locks WHERE scope = $1 ORDER BY id").bind(self.key.clone());
        query
            .fetch_all(self.db())
            .await?
            .iter()
            .map(claim)
            .collect()
    }
}

impl Tx {
    /// Reads the claims on these resources and on other names in the same places. Nobody else
    /// changes a lock until this transaction has ended.
    pub async fn locks(&mut self, named: &[Resource], extent: Extent) -> Result<LockTable> {
        self.go_alone().await?;
        let mut rows = Vec::new();
        if extent == Extent::OwnAndContended {
            let query = sqlx::query(
                "SELECT * FROM locks WHERE resource IN (SELECT resource FROM locks WHERE scope = $1
                                                        UNION SELECT resource FROM locks WHERE hold IS NULL)",
            );
            rows = query.bind(self.key.clone()).fetch_all(self.db()).await?;
        }
        let places: Vec<_> = named
            .iter()
            .map(place)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        for places in places.chunks(PLACES_PER_QUERY) {
            let select = Select::new("SELECT * FROM locks WHERE 1 = 1")
                .among("place", places.iter().cloned());
            rows.extend(select.rows_in(self.db()).await?);
        }
        let mut by_id = BTreeMap::new();
        for row in &rows {
            by_id.insert(row.try_get::<i64, _>("id")?, row);
        }
        by_id.into_values().map(claim).collect()
    }

    pub async fn save_locks(&mut self, table: &mut LockTable) -> Result<()> {
        for resource in table.take_changed() {
            let mut claims: Vec<_> = table.claims_on(&resource).iter().collect();
            let gone = Select::new("DELETE FROM locks WHERE 1 = 1")
                .and("resource = ?", Some(resource.to_string()));
            gone.not_among(
                "scope",
                claims.iter().map(|claim| claim.by.scope.to_string()),
            )
            .rows_in(self.db())
            .await?;
            // The holder goes last, since the index would refuse it beside the one before it.
            claims.sort_by_key(|claim| claim.hold);
            for claim in claims {
                save_claim(self.db(), claim).await?;
            }
        }
        Ok(())
    }
}

/// Stores claims from lines that were apart until now, so that a resource may have several holders
/// among them. The strongest hold keeps it, or else the oldest, and the others wait at the front of
/// its line. `claims` are oldest first, and none of their resources has a row.
pub(crate) async fn insert_merged(db: &mut AnyConnection, mut claims: Vec<Claim>) -> Result<()> {
    let mut lines = BTreeMap::<Resource, Vec<&mut Claim>>::new();
    for claim in &mut claims {
        lines.entry(claim.resource.clone()).or_default().push(claim);
    }
    let mut displaced = BTreeSet::new();
    for line in lines.values_mut() {
        line.sort_by_key(|claim| match claim.hold {
            Some(_) => (Reverse(claim.hold), claim.since),
            None => (Reverse(None), claim.position),
        });
        for (claim, position) in line.iter_mut().zip(0..) {
            claim.position = position;
            if position > 0 && claim.hold.take().is_some() {
                displaced.insert(claim.by.scope.clone());
            }
        }
    }
    for claim in &claims {
        save_claim(db, claim).await?;
    }
    // Each finds that it has lost a lock, and looks for a cycle, which its waiting may have closed.
    for scope in &displaced {
        work::tell(db, scope, Event::Yield).await?;
    }
    Ok(())
}

async fn save_claim(db: &mut AnyConnection, claim: &Claim) -> Result<()> {
    let Claim { resource, by, .. } = claim;
    let repo = by.scope.repo();
    sqlx::query(
        "INSERT INTO locks (resource, scope, place, repo, lock_id, project, hold, position, promoted_at, since, document)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
         ON CONFLICT (resource, scope) DO UPDATE
         SET lock_id = $5, project = $6, hold = $7, position = $8, promoted_at = $9, since = $10, document = $11",
    )
    .bind(resource.to_string())
    .bind(by.scope.to_string())
    .bind(place(resource))
    .bind(repo.to_string())
    .bind(claim.is_own().then(|| by.project.lock_id(&repo.name)))
    .bind(project_key(&by.project))
    .bind(variant_name(claim.hold)?)
    .bind(claim.position)
    .bind(claim.promoted_at)
    .bind(claim.since)
    .bind(json(&Document { resource: resource.clone(), by: by.clone() })?)
    .execute(db)
    .await?;
    Ok(())
}
