//! Claims, which were unique within a repository, become locks, which are so across all.

use landfall_core::{Scope, ScopeId};
use landfall_model::{
    TrackedScope,
    locks::{Claim, Claimant},
};
use serde_json::json;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{checked, failed_on, old};
use crate::{
    Result, document, json, keys::project_key, locks::insert_merged, now, scopes::kind, variant,
};

/// There are only as many as there is open work, so all are read at once.
pub async fn convert(db: &mut AnyConnection) -> Result<()> {
    let select = "SELECT id, resource, hold, since, claimant FROM claims ORDER BY abs(id)";
    let mut claims = Vec::new();
    for row in sqlx::query(select).fetch_all(&mut *db).await? {
        let id: i64 = row.try_get("id")?;
        let claim = claim(&row, db).await;
        claims.push(claim.map_err(|error| failed_on(format!("row {id} of `claims`"), error))?);
    }
    insert_merged(db, claims).await
}

async fn claim(row: &AnyRow, db: &mut AnyConnection) -> Result<Claim> {
    let by: old::Claimant = document(row, "claimant")?;
    let scope = old::scope_id(by.pull)?;
    let record = sqlx::query("SELECT document FROM projects WHERE scope = $1 AND project = $2")
        .bind(scope.to_string())
        .bind(project_key(&by.project));
    let state = match record.fetch_optional(db).await? {
        Some(row) => {
            let record: old::Record = document(&row, "document")?;
            record.subject.snapshot(&scope)?.state
        }
        None => None,
    };
    // The ids were the order of the line, and a negative one had been moved to the front.
    let position: i64 = row.try_get("id")?;
    let since = row.try_get("since")?;
    Ok(Claim {
        resource: old::resource(row.try_get("resource")?, &scope, &by.project)?,
        hold: variant(row, "hold")?,
        position,
        promoted_at: (position < 0).then_some(since),
        since,
        by: Claimant {
            scope,
            pull_url: by.pull_url,
            project: by.project,
            state,
            user: by.user,
        },
    })
}

/// The sweep deleted a run on a branch even while its interrupted apply held a lock, and then
/// nobody could free that. Each such lock gets a scope again, whose branch and commit are unknown.
pub async fn adopt_stranded(db: &mut AnyConnection) -> Result<()> {
    let select = "SELECT DISTINCT scope FROM locks WHERE scope NOT IN (SELECT id FROM scopes)";
    for row in sqlx::query(select).fetch_all(&mut *db).await? {
        let id = crate::keys::scope(&row, "scope")?;
        let ScopeId::Branch(run) = &id else { continue };
        let head = "0".repeat(40);
        let scope: Scope = checked(
            json!({"branch": {"id": run, "git_ref": "", "head": head, "base_branch": ""}}),
        )?;
        sqlx::query(
            "INSERT INTO scopes (id, repo, kind, touched_at, head, base_branch, document)
             VALUES ($1, $2, $3, $4, $5, '', $6)",
        )
        .bind(id.to_string())
        .bind(id.repo().to_string())
        .bind(kind(&id))
        .bind(now())
        .bind(head)
        .bind(json(&TrackedScope::new(scope, None))?)
        .execute(&mut *db)
        .await?;
    }
    Ok(())
}
