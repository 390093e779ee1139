//! An order becomes what was asked, and how far that has come.

use landfall_core::comment::Action;
use landfall_model::{AuditAction, CallId, CommandSpec, approval::Publication};
use serde_json::{Value, json};
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    batch::{Cell, Rewrite},
    checked,
    old::{self, Order, Origin},
};
use crate::{Result, commands::Progress, document, json, variant_name};

const COMMANDS: Rewrite = Rewrite {
    table: "commands",
    key: &["id"],
    reads: "scope, state, published_at, published_as, document",
    writes: &[
        "state",
        "action",
        "api_call",
        "document",
        "progress",
        "publication",
    ],
};

/// An order that is no command any more is left with an empty `action`.
pub async fn convert(db: &mut AnyConnection) -> Result<()> {
    keep_silenced_plans_unseen(db).await?;
    COMMANDS.run(db, convert_row).await
}

/// A comment knew which results had not been out when it was written. Now a result knows which
/// comments it came after, and one that was silenced has to be told.
async fn keep_silenced_plans_unseen(db: &mut AnyConnection) -> Result<()> {
    let unfinished =
        "SELECT id, scope, document FROM commands WHERE state <> 'done' ORDER BY id DESC";
    for row in sqlx::query(unfinished).fetch_all(&mut *db).await? {
        let order: Order =
            document(&row, "document").map_err(|error| COMMANDS.blame(&row, error))?;
        let Origin::Comment {
            id: comment,
            unseen_from: Some(unseen_from),
            ..
        } = order.origin
        else {
            continue;
        };
        sqlx::query(
            "UPDATE commands SET published_as = $1
             WHERE scope = $2 AND id >= $3 AND published_at IS NOT NULL AND published_as IS NULL",
        )
        .bind(comment)
        .bind(row.try_get::<String, _>("scope")?)
        .bind(unseen_from)
        .execute(&mut *db)
        .await?;
    }
    Ok(())
}

fn convert_row(row: &AnyRow) -> Result<Vec<Cell>> {
    let order: Order = document(row, "document")?;
    let state: String = row.try_get("state")?;
    let Some(kind) = kind(row.try_get("id")?, &order) else {
        let empty = || Cell::from(String::new());
        let null = || Cell::from(None);
        return Ok(vec![
            state.into(),
            empty(),
            null(),
            empty(),
            empty(),
            null(),
        ]);
    };
    let progress: Progress = checked(json!({"phase": phase(&state, &order), "stop": order.stop}))?;
    // A merge was put down to the pull request's author, and who merged is not on record.
    let is_merge_to_come = matches!(order.origin, Origin::Merge) && state != "done";
    let user = if is_merge_to_come { "" } else { &order.user };
    let spec: CommandSpec =
        checked(json!({"kind": kind, "user": user, "scope": old::scope(order.pull)?}))?;
    Ok(vec![
        variant_name(&progress.phase)?.into(),
        AuditAction::from(&spec).as_str().to_owned().into(),
        spec.call().map(|call| call.to_string()).into(),
        json(&spec)?.into(),
        json(&progress)?.into(),
        publication(row)?.into(),
    ])
}

/// `None` for the unlock that followed a closing or an API call. Settling does that now.
fn kind(id: i64, order: &Order) -> Option<Value> {
    // Calls had no ids. That of a call's first command tells it from all others.
    let call = |first: i64| CallId::from_u128(first as u128);
    Some(match (&order.origin, &order.request.action) {
        (Origin::Close, _) | (Origin::Api { .. }, Action::Unlock) => return None,
        (Origin::Autoplan, _) => json!("autoplan"),
        (Origin::Merge, _) => json!("merge"),
        (Origin::Turn, _) => json!({"turn": {"projects": []}}),
        (Origin::Comment { id, teams, .. }, _) => {
            json!({"comment": {"id": id, "request": order.request.converted(), "teams": teams}})
        }
        (Origin::Api { targets, after }, _) => json!({"api": {
            "call": call(after.unwrap_or(id)),
            "targets": targets,
            "step": if after.is_some() { "apply" } else { "plan" },
        }}),
        (Origin::Drift { targets, scheduled }, _) => {
            json!({"drift": {"call": (!scheduled).then(|| call(id)), "targets": targets}})
        }
    })
}

fn phase(state: &str, order: &Order) -> Value {
    match (state, &order.setup) {
        ("queued", _) => json!("queued"),
        ("active", None) => json!("preparing"),
        ("active", Some(setup)) => json!({"running": {
            "setup": setup,
            "failed_group": order.failed_group,
            "has_applied": false,
        }}),
        (ended, setup) => json!({ended: {
            "revision": setup.as_ref().map(|setup| &setup["revision"]),
            "failure": order.failure.as_ref().map(|text| json!({"errored": text})),
            "has_failed_runs": order.failed_group.is_some(),
        }}),
    }
}

/// The time is the server's, which is all there is.
fn publication(row: &AnyRow) -> Result<Option<String>> {
    let Some(at) = row.try_get::<Option<i64>, _>("published_at")? else {
        return Ok(None);
    };
    let comment: Option<i64> = row.try_get("published_as")?;
    let publication: Publication = checked(json!({"comment": comment, "posted_at": at}))?;
    json(&publication).map(Some)
}
