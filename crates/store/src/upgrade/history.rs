//! The audit log, the estate, and the results of drift checks.

use landfall_core::PullId;
use landfall_model::{AuditEntry, Versions, drift::Check};
use serde_json::{Value, json};
use sqlx::{AnyConnection, any::AnyRow};

use super::{
    batch::{Cell, Rewrite},
    checked, old,
};
use crate::{Result, document, json, variant_name};

pub async fn convert(db: &mut AnyConnection) -> Result<()> {
    let documents = |table, key, writes| Rewrite {
        table,
        key,
        reads: "document",
        writes,
    };
    documents("audit", &["id"], &["at", "outcome", "document"])
        .run(db, audit_entry)
        .await?;
    documents("estate", &["repo", "project"], &["document"])
        .run(db, versions)
        .await?;
    documents("drift", &["repo", "project", "ref"], &["document"])
        .run(db, check)
        .await
}

fn audit_entry(row: &AnyRow) -> Result<Vec<Cell>> {
    let mut deed = with_scope(row)?;
    deed["action"] = deed["verb"].take();
    let entry: AuditEntry = checked(deed)?;
    Ok(vec![
        Cell::Number(entry.at),
        variant_name(entry.outcome)?.into(),
        json(&entry)?.into(),
    ])
}

fn versions(row: &AnyRow) -> Result<Vec<Cell>> {
    let versions: Versions = checked(with_scope(row)?)?;
    Ok(vec![json(&versions)?.into()])
}

fn check(row: &AnyRow) -> Result<Vec<Cell>> {
    let mut check: Value = document(row, "document")?;
    if let Some(failed) = check.pointer_mut("/state/failed") {
        *failed = json!({"errored": failed["error"]});
    }
    let check: Check = checked(check)?;
    Ok(vec![json(&check)?.into()])
}

/// The row's document, with a `scope` for its `pull`.
fn with_scope(row: &AnyRow) -> Result<Value> {
    let mut old = Value::Object(document(row, "document")?);
    let pull: Option<PullId> = checked(old["pull"].take())?;
    old["scope"] = json!(pull.map(old::scope_id).transpose()?);
    Ok(old)
}
