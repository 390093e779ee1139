//! Project locks and the lines that wait for them.

use landfall_core::{ProjectId, PullId, RepoId};
use serde::{Deserialize, Serialize};
use sqlx::{Row, any::AnyRow};

use crate::{Result, Store, Tx, View, document, json, now, variant, variant_name};

/// What the holder has done with a lock, which decides what may free it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// Nothing was changed, so the lock goes when its plan does.
    Planned,
    /// The infrastructure is ahead of the base branch until the pull request is merged.
    Applied,
    /// An apply's outcome is unknown. Only a person frees it.
    Interrupted,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claimant {
    pub pull: PullId,
    pub pull_url: String,
    pub project: ProjectId,
    pub user: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    /// What is locked, within the repository.
    pub resource: String,
    /// `None` while it waits in line.
    pub hold: Option<Hold>,
    pub since: i64,
    pub by: Claimant,
}

impl Claim {
    /// It is held, and is the lock on a project's name, not one on its state or on a name that it had before.
    pub fn is_project_lock(&self) -> bool {
        self.hold.is_some() && self.resource == self.by.project.lock_id(&self.by.pull.repo.name)
    }
}

pub(crate) fn claims(rows: &[AnyRow]) -> Result<Vec<Claim>> {
    let claim = |row: &AnyRow| {
        Ok(Claim {
            resource: row.try_get("resource")?,
            hold: variant(row, "hold")?,
            since: row.try_get("since")?,
            by: document(row, "claimant")?,
        })
    };
    rows.iter().map(claim).collect()
}

macro_rules! select_claims {
    ($filter:literal) => {
        concat!(
            "SELECT resource, hold, since, claimant FROM claims ",
            $filter,
            " ORDER BY id"
        )
    };
}

impl Store {
    /// Every holder and waiter, oldest first.
    pub async fn all_claims(&self) -> Result<Vec<Claim>> {
        claims(
            &sqlx::query(select_claims!(""))
                .fetch_all(&self.0.reader)
                .await?,
        )
    }

    /// The locks of pull requests on which nothing has happened since `time`, and from which nothing was applied.
    pub async fn idle_locks(&self, time: i64) -> Result<Vec<Claim>> {
        let query = sqlx::query(select_claims!(
            "WHERE hold = 'planned' AND since < $1
             AND NOT EXISTS (SELECT 1 FROM commands c WHERE c.pull = claims.pull AND c.created_at >= $1)"
        ));
        claims(&query.bind(time).fetch_all(&self.0.reader).await?)
    }
}

impl View {
    pub async fn own_claims(&mut self) -> Result<Vec<Claim>> {
        claims(
            &sqlx::query(select_claims!("WHERE pull = $1"))
                .bind(self.key.clone())
                .fetch_all(self.db())
                .await?,
        )
    }

    /// The holder of a resource and those who wait for it.
    pub async fn claims_on(&mut self, resource: &str) -> Result<Vec<Claim>> {
        let query = sqlx::query(select_claims!("WHERE repo = $1 AND resource = $2"));
        claims(
            &query
                .bind(self.pull.repo.to_string())
                .bind(resource)
                .fetch_all(self.db())
                .await?,
        )
    }
}

/// The only way to change locks. It holds the repository's row, always taken after the pull request's, so that two
/// transactions cannot deadlock and each sees the whole graph of who waits for whom.
pub struct Locks<'a> {
    tx: &'a mut Tx,
    repo: RepoId,
}

impl Tx {
    pub async fn locks(&mut self) -> Result<Locks<'_>> {
        let repo = self.pull.repo.clone();
        let take = sqlx::query(
            "INSERT INTO repos (id) VALUES ($1) ON CONFLICT (id) DO UPDATE SET id = $1",
        );
        take.bind(repo.to_string()).execute(self.db()).await?;
        Ok(Locks { tx: self, repo })
    }
}

impl Locks<'_> {
    /// Takes the lock if it is free, else joins its line. A claim that exists stays as it is. True when held.
    pub async fn claim(&mut self, resource: &str, by: &Claimant) -> Result<bool> {
        let insert = sqlx::query_scalar(
            "INSERT INTO claims (repo, resource, pull, since, claimant, hold)
             VALUES ($1, $2, $3, $4, $5,
                     CASE WHEN EXISTS (SELECT 1 FROM claims WHERE repo = $1 AND resource = $2) THEN NULL ELSE 'planned' END)
             ON CONFLICT (repo, resource, pull) DO UPDATE SET claimant = $5
             RETURNING hold",
        );
        let insert = insert
            .bind(self.repo.to_string())
            .bind(resource)
            .bind(self.tx.key.clone());
        let hold: Option<String> = insert
            .bind(now())
            .bind(json(by)?)
            .fetch_one(self.tx.db())
            .await?;
        Ok(hold.is_some())
    }

    /// Records what was done with a lock, if this pull request holds it and it is marked `from`.
    pub async fn mark(&mut self, resource: &str, from: Hold, to: Hold) -> Result<()> {
        let update = sqlx::query(
            "UPDATE claims SET hold = $4 WHERE pull = $1 AND resource = $2 AND hold = $3",
        );
        let update = update
            .bind(self.tx.key.clone())
            .bind(resource)
            .bind(variant_name(from)?)
            .bind(variant_name(to)?);
        update.execute(self.tx.db()).await?;
        Ok(())
    }

    /// Frees the lock or leaves its line. Returns who has become the holder by that, and must be told.
    pub async fn release(&mut self, resource: &str) -> Result<Option<Claimant>> {
        let delete = sqlx::query("DELETE FROM claims WHERE pull = $1 AND resource = $2");
        delete
            .bind(self.tx.key.clone())
            .bind(resource)
            .execute(self.tx.db())
            .await?;
        let promote = sqlx::query(
            "UPDATE claims SET hold = 'planned', since = $3
             WHERE id = (SELECT min(id) FROM claims WHERE repo = $1 AND resource = $2)
               AND NOT EXISTS (SELECT 1 FROM claims WHERE repo = $1 AND resource = $2 AND hold IS NOT NULL)
             RETURNING claimant",
        );
        let rows = promote
            .bind(self.repo.to_string())
            .bind(resource)
            .bind(now())
            .fetch_all(self.tx.db())
            .await?;
        rows.first()
            .map(|row| document(row, "claimant"))
            .transpose()
    }

    /// Puts this pull request's waiting claim ahead of all others. A fresh id, negated, is the lowest there is.
    pub async fn move_to_front(&mut self, claim: &Claim) -> Result<()> {
        let delete =
            sqlx::query("DELETE FROM claims WHERE pull = $1 AND resource = $2 AND hold IS NULL");
        delete
            .bind(self.tx.key.clone())
            .bind(claim.resource.as_str())
            .execute(self.tx.db())
            .await?;
        self.claim(&claim.resource, &claim.by).await?;
        let update = sqlx::query(
            "UPDATE claims SET id = -abs(id), since = $3 WHERE pull = $1 AND resource = $2",
        );
        update
            .bind(self.tx.key.clone())
            .bind(claim.resource.as_str())
            .bind(claim.since)
            .execute(self.tx.db())
            .await?;
        Ok(())
    }

    /// Every claim on a resource that has a line.
    pub async fn contended(&mut self) -> Result<Vec<Claim>> {
        let query = sqlx::query(select_claims!(
            "WHERE repo = $1 AND resource IN (SELECT resource FROM claims WHERE repo = $1 AND hold IS NULL)"
        ));
        claims(
            &query
                .bind(self.repo.to_string())
                .fetch_all(self.tx.db())
                .await?,
        )
    }
}
