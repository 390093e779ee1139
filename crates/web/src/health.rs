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
    let error = match engine.is_draining() {
        true => "shutting down",
        false if engine.store.ping().await.is_err() => "the database does not answer",
        false => return alive().await,
    };
    indented(
        StatusCode::SERVICE_UNAVAILABLE,
        json!({"status": "error", "error": error}),
    )
}

/// Counts the work of all replicas: undecided events, unfinished runs and unsent messages.
pub async fn status(State(engine): App) -> Json<Value> {
    // This replica may still be at work that the database has given up on, or cannot tell of.
    let operations = engine
        .store
        .backlog()
        .await
        .unwrap_or(0)
        .max(engine.work_in_hand() as i64);
    Json(json!({
        "shutting_down": engine.is_draining(),
        "in_progress_operations": operations,
        "version": env!("CARGO_PKG_VERSION"),
    }))
}
