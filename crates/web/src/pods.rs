//! The routes that a run's pod calls. `landfall_pods` describes them.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State},
    http::{HeaderMap, StatusCode, header::AUTHORIZATION, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::StreamExt;
use landfall_engine::Engine;
use landfall_pods::wire::{LARGEST_OUTCOME, LARGEST_PULSE, Orders, Outcome, Pulse};
use landfall_store::{Pod, RunId};
use tokio_util::io::ReaderStream;

use crate::{App, Problem};

pub fn routes(engine: &Engine) -> Router<Arc<Engine>> {
    if !engine.has_pods() {
        return Router::new();
    }
    Router::new()
        .route(
            "/pods/{id}/arrival",
            post(arrival).layer(DefaultBodyLimit::max(256)),
        )
        .route("/pods/{id}/errand", get(errand))
        .route("/pods/{id}/objects", get(objects))
        .route(
            "/pods/{id}/pulse",
            post(pulse).layer(DefaultBodyLimit::max(LARGEST_PULSE)),
        )
        .route(
            "/pods/{id}/outcome",
            post(outcome).layer(DefaultBodyLimit::max(LARGEST_OUTCOME)),
        )
}

fn unknown() -> Problem {
    Problem::new(StatusCode::GONE, "no run is waiting for this pod")
}

fn bearer(headers: &HeaderMap) -> &str {
    headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "))
        .unwrap_or_default()
}

/// A pod that has shown its key, before any of its body is read.
struct Caller(Pod);

impl FromRequestParts<Arc<Engine>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, engine: &Arc<Engine>) -> Result<Self, Problem> {
        let Path(id) = Path::from_request_parts(parts, engine)
            .await
            .map_err(|_| unknown())?;
        engine
            .calling_pod(id, bearer(&parts.headers))
            .await?
            .map(Self)
            .ok_or_else(unknown)
    }
}

async fn arrival(
    State(engine): App,
    Path(id): Path<RunId>,
    headers: HeaderMap,
    key: String,
) -> Result<(), Problem> {
    engine
        .admit_pod(id, bearer(&headers), &key)
        .await?
        .then_some(())
        .ok_or_else(unknown)
}

async fn errand(State(engine): App, Caller(pod): Caller) -> Result<Response, Problem> {
    Ok(engine
        .store
        .errand(pod.id)
        .await?
        .ok_or(StatusCode::NO_CONTENT)
        .into_response())
}

async fn objects(State(engine): App, Caller(pod): Caller) -> Result<Body, Problem> {
    let mut git = engine.pack_for(&pod).await?;
    let pack = git
        .stdout
        .take()
        .ok_or_else(|| anyhow::anyhow!("git has no output"))?;
    // Dropping git ends it, so the stream keeps it.
    Ok(Body::from_stream(
        ReaderStream::with_capacity(pack, 64 << 10).inspect(move |_| _ = git.id()),
    ))
}

async fn pulse(
    State(engine): App,
    Caller(pod): Caller,
    Query(Pulse { offset }): Query<Pulse>,
    log: Bytes,
) -> Result<Json<Orders>, Problem> {
    engine
        .take_pulse(&pod, offset, &log)
        .await?
        .map(Json)
        .ok_or_else(unknown)
}

async fn outcome(
    State(engine): App,
    Caller(pod): Caller,
    Json(outcome): Json<Outcome>,
) -> Result<(), Problem> {
    Ok(engine.take_pod_outcome(&pod, outcome.into()).await?)
}
