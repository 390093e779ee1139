//! The status that each scope wants on each commit.

use landfall_core::ScopeId;
use landfall_model::status::{Changes, Key, Other, Recorded, Update};
use sqlx::{AnyConnection, Row, any::AnyRow};

use crate::{Result, Tx, document, json, keys, variant};

fn key(row: &AnyRow) -> Result<Key> {
    Ok(Key {
        commit: variant(row, "sha")?,
        context: document(row, "context")?,
    })
}

impl Tx {
    pub(crate) async fn read_statuses_since(
        &mut self,
        version: i64,
        statuses: &mut Recorded,
    ) -> Result<()> {
        let query = sqlx::query(
            "SELECT sha, context, live, document FROM statuses WHERE scope = $1 AND version > $2 AND (live = 1 OR $2 >= 0)",
        );
        for row in query
            .bind(self.key.clone())
            .bind(version)
            .fetch_all(self.db())
            .await?
        {
            if row.try_get::<i64, _>("live")? == 1 {
                statuses.insert(key(&row)?, document(&row, "document")?);
            } else {
                statuses.remove(&key(&row)?);
            }
        }
        Ok(())
    }

    /// All records in the repository for the commits that change, but those that this scope stands
    /// behind.
    pub async fn other_statuses(&mut self, changes: &Changes) -> Result<Vec<Other>> {
        if changes.has_combined() {
            self.go_alone().await?;
        }
        let mut others = Vec::new();
        for commit in changes.commits() {
            let query = sqlx::query(
                "SELECT t.scope, t.sha, t.context, t.live * s.open AS live, t.document
                 FROM statuses t JOIN scopes s ON s.id = t.scope
                 WHERE t.sha = $2 AND (t.scope <> $1 OR t.live = 0)",
            );
            for row in query
                .bind(self.key.clone())
                .bind(commit.to_string())
                .fetch_all(self.db())
                .await?
            {
                if keys::scope(&row, "scope")?.repo() == self.scope.repo() {
                    let is_live = row.try_get::<i64, _>("live")? == 1;
                    others.push(Other {
                        key: key(&row)?,
                        record: document(&row, "document")?,
                        is_live,
                    });
                }
            }
        }
        Ok(others)
    }

    pub async fn save_status(&mut self, update: &Update) -> Result<()> {
        let scope = self.scope.clone();
        let version = self.version;
        save_status(self.db(), &scope, version, update).await
    }
}

pub(crate) async fn save_status(
    db: &mut AnyConnection,
    scope: &ScopeId,
    version: i64,
    update: &Update,
) -> Result<()> {
    sqlx::query(
        "INSERT INTO statuses (scope, sha, context, live, version, document) VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (scope, sha, context) DO UPDATE SET live = $4, version = $5, document = $6",
    )
    .bind(scope.to_string())
    .bind(update.key.commit.to_string())
    .bind(json(&update.key.context)?)
    .bind(i64::from(update.is_live))
    .bind(version)
    .bind(json(&update.record)?)
    .execute(db)
    .await?;
    Ok(())
}
