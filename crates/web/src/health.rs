//! Probes.

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::App;

fn indented(status: StatusCode, body: Value) -> Response {
    (
        status,
        [(CONTENT_TYPE, "application/json")],
        format!("{body:#}"),
    )
        .into_response()
}

pub async fn alive() -> Response {
    indented(StatusCode::OK, json!({"status": "ok"}))
}

pub async fn ready(State(engine): App) -> Response {
    let error = if engine.is_draining() {
        "shutting down"
    } else if !engine.queries().database_answers().await {
        "the database does not answer"
    } else {
        return alive().await;
    };
    indented(
        StatusCode::SERVICE_UNAVAILABLE,
        json!({"status": "error", "error": error}),
    )
}

/// Counts the work of all replicas: undecided events, unfinished runs and unsent messages.
pub async fn status(State(engine): App) -> Json<Value> {
    Json(json!({
        "shutting_down": engine.is_draining(),
        "in_progress_operations": engine.queries().backlog().await,
        "version": env!("CARGO_PKG_VERSION"),
    }))
}
