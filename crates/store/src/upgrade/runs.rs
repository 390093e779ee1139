//! A run's job, its result, and what its plan showed.

use landfall_model::{CommandId, Outcome, RunKind, RunRequest, RunResult};
use serde_json::{Value, json};
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    batch::{Cell, Rewrite},
    checked,
    old::{Identity, Job},
};
use crate::{Result, document, json, keys, variant_name};

pub async fn convert(db: &mut AnyConnection) -> Result<()> {
    let rewrite = Rewrite {
        table: "runs",
        key: &["id"],
        reads: "scope, command, request, result, shown,
                (SELECT action FROM commands WHERE commands.id = runs.command) AS action",
        writes: &["kind", "outcome", "request", "result", "shown"],
    };
    rewrite.run(db, convert_row).await
}

fn convert_row(row: &AnyRow) -> Result<Vec<Cell>> {
    let Job { subject, act } = document(row, "request")?;
    let checks_drift = row.try_get::<String, _>("action")? == "drift_check";
    let request = RunRequest {
        project: subject.snapshot(&keys::scope(row, "scope")?)?.into(),
        kind: kind(act, checks_drift)?,
    };
    let result = document::<Option<Value>>(row, "result")?
        .map(result)
        .transpose()?;
    // Such a plan is posted now, since nobody can tell from the code what it does.
    let was_hidden =
        request.project.project.silence_plan_comments && !request.project.extra_args.is_empty();
    let shown = match document::<Option<Identity>>(row, "shown")? {
        Some(_) if was_hidden => None,
        Some(identity) => Some(json(
            &identity.fingerprint(&request.project, CommandId(row.try_get("command")?))?,
        )?),
        None => None,
    };
    let outcome = result.as_ref().map(|it| Outcome::from(&it.conclusion));
    Ok(vec![
        variant_name(&request.kind)?.into(),
        variant_name(outcome)?.into(),
        json(&request)?.into(),
        json(&result)?.into(),
        shown.into(),
    ])
}

fn kind(mut act: Value, checks_drift: bool) -> Result<RunKind> {
    if act == "refresh" {
        return Ok(RunKind::Replan);
    }
    let Some(preview) = act.get_mut("preview") else {
        return checked(act);
    };
    if checks_drift {
        Ok(RunKind::DriftCheck)
    } else if preview["line"].is_null() {
        Ok(RunKind::Shadow)
    } else {
        convert_holder(&mut preview["line"]["holder"]);
        checked(json!({"preview_in_line": preview}))
    }
}

fn result(mut result: Value) -> Result<RunResult> {
    if let Some(words) = result.pointer_mut("/conclusion/refused") {
        *words = json!({"recorded": words});
    }
    if let Some(holder) = result.pointer_mut("/conclusion/in_line/line/holder") {
        convert_holder(holder);
    }
    for place in ["/conclusion/planned/summary", "/conclusion/in_line/preview"] {
        if let Some(summary) = result.pointer_mut(place).filter(|it| it.is_object()) {
            convert_summary(summary);
        }
    }
    if result.get("providers").is_none() {
        result["providers"] = json!({});
    }
    checked(result)
}

/// It named only what is destroyed or replaced.
fn convert_summary(summary: &mut Value) {
    let mut changes = Vec::new();
    for (list, action) in [("destroyed", "destroy"), ("replaced", "replace")] {
        let addresses = summary[list].as_array().into_iter().flatten();
        changes.extend(addresses.map(|address| json!({"action": action, "address": address})));
    }
    summary["changes"] = changes.into();
}

/// It was a sigil and a number.
fn convert_holder(holder: &mut Value) {
    *holder = match holder["number"].as_i64() {
        Some(number @ 1..) => json!({"pull": number}),
        _ => json!("api_call"),
    };
}
