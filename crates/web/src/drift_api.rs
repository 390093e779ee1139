//! Atlantis's `/api/drift` routes.

mod request;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Request, State},
    http::StatusCode,
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use jiff::Timestamp;
use landfall_core::{ProjectId, outcome::Counts};
use landfall_engine::{Engine, Remedy, RemedyCall, summarise_drift};
use landfall_model::drift::Check;
use serde_json::{Value, json};
use uuid::Uuid;

use self::request::{Body, Lookup, Mistake};
use crate::{
    App, Problem, auth,
    locks::time,
    parameters::{in_body, in_query},
    site::Visit,
};

pub fn routes(engine: &Arc<Engine>) -> Router<Arc<Engine>> {
    let lookup = |own: &[&str], route| in_query(&[&["repository", "type"], own].concat(), route);
    let filters = ["project", "path", "workspace", "ref", "base_branch"];
    Router::new()
        .route("/api/drift/detect", in_body(post(detect)))
        .route("/api/drift/status", lookup(&filters, get(status)))
        .route("/api/drift/remediate", in_body(post(remediate)))
        .route(
            "/api/drift/remediate",
            lookup(&["limit"], get(remediations)),
        )
        .route("/api/drift/remediate/{id}", lookup(&[], get(remediations)))
        .route_layer(from_fn_with_state(engine.clone(), envelop))
}

/// What goes into the envelope: its `data`, or its error's `details`.
#[derive(Clone)]
struct Content(Value);

fn content(status: StatusCode, value: Value) -> Response {
    (status, axum::Extension(Content(value))).into_response()
}

enum Failure {
    Mistake(Mistake),
    Problem(Problem),
}

impl<P: Into<Problem>> From<P> for Failure {
    fn from(problem: P) -> Self {
        Self::Problem(problem.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Problem(problem) => problem.into_response(),
            Self::Mistake(Mistake { field, message }) => {
                let details = Content(json!([{"field": field, "message": message}]));
                (
                    axum::Extension(details),
                    Problem::bad_request(format!("{field}: {message}")),
                )
                    .into_response()
            }
        }
    }
}

async fn envelop(State(engine): App, request: Request, next: Next) -> Response {
    let id = request
        .headers()
        .get("x-request-id")
        .and_then(|id| id.to_str().ok());
    let id = id.map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
    let mut reply = match auth::check_token(&engine.settings.web, request.headers()) {
        Err(problem) => problem.into_response(),
        Ok(()) if !engine.settings.web.enable_drift_detection => {
            off("--enable-drift-detection").into_response()
        }
        Ok(()) => next.run(request).await,
    };
    let status = reply.status();
    let content = reply.extensions_mut().remove().map(|Content(value)| value);
    let mut body =
        json!({"success": status.is_success(), "request_id": id, "timestamp": Timestamp::now()});
    if status.is_success() {
        body["data"] = content.into();
        body["error"] = Value::Null;
    } else {
        let code = match status.as_u16() {
            401 => "UNAUTHORIZED",
            403 => "FORBIDDEN",
            404 => "NOT_FOUND",
            409 => "CONFLICT",
            503 => "SERVICE_UNAVAILABLE",
            500.. => "INTERNAL_ERROR",
            _ => "VALIDATION_ERROR",
        };
        let message = reply
            .extensions_mut()
            .remove()
            .map_or(status.to_string(), |Problem(_, message)| message);
        body["data"] = Value::Null;
        body["error"] =
            without_nulls(json!({"code": code, "message": message, "details": content}));
    }
    (status, Json(body)).into_response()
}

fn off(flag: &str) -> Problem {
    Problem::new(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("this is off: set {flag}"),
    )
}

fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

fn name_of(project: &ProjectId) -> &str {
    project.name.as_ref().map_or("", |name| name.as_str())
}

fn drift_of(check: &Check) -> Value {
    let Counts {
        import,
        add,
        change,
        destroy,
        forget,
        ..
    } = check.counts;
    let total = check.counts.resources();
    json!({
        "to_add": add, "to_change": change, "to_destroy": destroy, "to_import": import, "to_forget": forget,
        "total_changes": total, "summary": summarise_drift(check), "changes_outside": check.changed_outside,
    })
}

fn describe(engine: &Engine, check: &Check, output: Option<&str>) -> Value {
    without_nulls(json!({
        "project_name": name_of(&check.project), "directory": check.project.dir, "workspace": check.project.workspace,
        "ref": check.git_ref, "base_branch": check.base_branch, "resolved_commit": check.commit,
        "detection_id": check.detection, "has_drift": check.has_drift(), "last_checked": time(check.at),
        "drift": check.has_drift().then(|| drift_of(check)), "plan_output": output, "error": check.failure().map(|it| engine.reporter(&check.repo).failure(it)),
    }))
}

fn summarise(projects: &[Value]) -> Value {
    let drifted = projects
        .iter()
        .filter(|project| project["has_drift"] == true)
        .count();
    let failed = projects
        .iter()
        .filter(|project| !project["error"].is_null())
        .count();
    json!({
        "total_projects": projects.len(), "projects_with_drift": drifted, "projects_with_errors": failed,
        "projects_without_drift": projects.len() - drifted - failed,
    })
}

async fn detect(State(engine): App, bytes: Bytes) -> Result<Response, Failure> {
    let body = Body::parse(&bytes, &["include_plan_output"]).map_err(Failure::Mistake)?;
    let found = engine
        .detect_drift(body.detection().map_err(Failure::Mistake)?)
        .await?;
    let describe = |(check, output): &(Check, String)| {
        describe(
            &engine,
            check,
            body.include_plan_output.then_some(output.as_str()),
        )
    };
    let projects: Vec<_> = found.projects.iter().map(describe).collect();
    let summary = summarise(&projects);
    let status = if summary["projects_with_errors"] == 0 {
        StatusCode::OK
    } else {
        StatusCode::MULTI_STATUS
    };
    let data = json!({
        "id": found.id, "repository": body.repository, "projects": projects, "detected_at": Timestamp::now(),
        "summary": summary,
    });
    Ok(content(status, data))
}

async fn status(visit: Visit) -> Result<Response, Failure> {
    let lookup: Lookup = visit.parameters()?;
    let checks: Vec<Check> = visit
        .engine
        .queries()
        .drift_in(&lookup.repo(&visit.engine)?, None)
        .await?;
    let projects: Vec<_> = checks
        .iter()
        .filter(|check| lookup.matches(check))
        .map(|it| describe(&visit.engine, it, None))
        .collect();
    let data = json!({
        "repository": lookup.repository, "summary": summarise(&projects), "projects": projects,
        "checked_at": Timestamp::now(),
    });
    Ok(content(StatusCode::OK, data))
}

async fn remediate(State(engine): App, bytes: Bytes) -> Result<Response, Failure> {
    let body =
        Body::parse(&bytes, &["action", "workspaces", "drift_only"]).map_err(Failure::Mistake)?;
    let asked = body.remedy().map_err(Failure::Mistake)?;
    if asked.call.applies && !engine.settings.web.enable_drift_remediation {
        return Err(off("--enable-drift-remediation").into());
    }
    // On a task of its own, so that the result is stored even if the caller has gone.
    let mut record = tokio::spawn(remediation(engine, asked))
        .await
        .map_err(anyhow::Error::from)??;
    if let Some(warning) = body.warning() {
        record["warnings"] = json!([warning]);
    }
    Ok(match record["status"].as_str() {
        Some("failed") => {
            let problem = Problem::new(
                StatusCode::CONFLICT,
                "the remediation failed for every project",
            );
            (axum::Extension(Content(record)), problem).into_response()
        }
        Some("partial") => content(StatusCode::MULTI_STATUS, record),
        _ => content(StatusCode::OK, record),
    })
}

async fn remediation(engine: Arc<Engine>, asked: RemedyCall) -> Result<Value, Problem> {
    let id = Uuid::new_v4();
    let started_at = Timestamp::now();
    let call = &asked.call;
    let repo = engine.repo_of_call(&call.forge, &call.repo)?;
    let git_ref = call.git_ref.clone();
    let action = if call.applies { "apply" } else { "plan" };
    let remedies = engine.remedy_drift(asked).await?;
    let describe = |Remedy {
                        project,
                        before,
                        after,
                        output,
                    }: &Remedy| {
        let mut described = json!({
            "project_name": name_of(project), "directory": project.dir, "workspace": project.workspace,
            "status": if output.is_ok() { "success" } else { "failed" }, "error": output.as_ref().err(),
            "drift_before": before.as_ref().map(drift_of), "drift_after": after.as_ref().map(drift_of),
        });
        described[format!("{action}_output")] = output.clone().ok().into();
        without_nulls(described)
    };
    let failures = remedies
        .iter()
        .filter(|remedy| remedy.output.is_err())
        .count();
    let status = match failures {
        0 => "success",
        all if all == remedies.len() => "failed",
        _ => "partial",
    };
    let record = json!({
        "id": id, "repository": repo.name, "ref": git_ref, "action": action, "status": status,
        "started_at": started_at, "completed_at": Timestamp::now(),
        "summary": {"total_projects": remedies.len(), "success_count": remedies.len() - failures, "failure_count": failures},
        "projects": remedies.iter().map(describe).collect::<Value>(),
    });
    engine.save_remediation(id, &repo, &record).await?;
    Ok(record)
}

async fn remediations(visit: Visit) -> Result<Response, Failure> {
    let lookup: Lookup = visit.parameters()?;
    let repo = lookup.repo(&visit.engine)?;
    let missing = || Problem::not_found("there is no such remediation");
    let id = lookup
        .id
        .as_deref()
        .map(|id| id.parse().map_err(|_| missing()))
        .transpose()?;
    let mut results: Vec<Value> = visit
        .engine
        .queries()
        .remediations(&repo, id, lookup.limit.unwrap_or(10).clamp(1, 100))
        .await?;
    let data = match id {
        Some(_) => results.pop().ok_or_else(missing)?,
        None => json!({"repository": repo.name, "count": results.len(), "results": results}),
    };
    Ok(content(StatusCode::OK, data))
}
