//! Prometheus's endpoint, and the start of each trace.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::header::CONTENT_TYPE,
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use landfall_engine::Engine;
use landfall_telemetry::{metrics, trace::Span};

use crate::{App, auth, layers};

/// Adds the endpoint that `repos.yaml` names. It has a router of its own, since its path may be any.
pub fn ahead_of(others: Router, engine: Arc<Engine>) -> Router {
    let Some(prometheus) = engine
        .metrics_config()
        .and_then(|metrics| metrics.prometheus)
    else {
        return others;
    };
    let scrape = get(scrape).route_layer(from_fn_with_state(
        engine.clone(),
        auth::require_basic_auth_if_on,
    ));
    let routes = layers::prompt(Router::new().route(prometheus.endpoint.path(), scrape));
    layers::outermost(routes.with_state(engine)).fallback_service(others)
}

async fn scrape(State(engine): App) -> impl IntoResponse {
    engine.read_gauges().await;
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4")],
        metrics::exposition(),
    )
}

pub async fn observe_webhook(request: Request, next: Next) -> Response {
    let is_from_github = request.headers().contains_key("x-github-event");
    let span = Span::new("webhook", None);
    let response = span
        .cover(next.run(request), |response| {
            !response.status().is_success()
        })
        .await;
    let status = response.status();
    metrics::count("webhooks_total", &[("status", status.as_str())]);
    if is_from_github {
        let ending = if status.is_success() {
            "success"
        } else {
            "error"
        };
        metrics::count(&format!("github_event_{ending}_{}", status.as_str()), &[]);
    }
    response
}
