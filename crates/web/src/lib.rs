//! Webhooks, the API and pages.

mod api;
mod auth;
mod events;
mod github_app;
mod health;
mod jobs;
mod listen;
mod locks;
mod metrics;
mod pages;
mod tls;

use std::sync::Arc;

use axum::{
    Json, Router,
    http::StatusCode,
    middleware::{from_fn, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use landfall_engine::Engine;
pub use listen::Listener;
use serde_json::json;
pub use tls::acceptor as tls_acceptor;

type App = axum::extract::State<Arc<Engine>>;

pub fn router(engine: Arc<Engine>) -> Router {
    let mut signed_in = Router::new()
        .route("/", get(pages::index))
        .route("/lock", get(pages::lock))
        .route("/github-app/setup", get(github_app::setup))
        .route("/github-app/exchange-code", get(github_app::exchange_code))
        .route("/locks", delete(locks::discard))
        .route("/api/locks", get(locks::list));
    if !engine.settings.web.disable_global_apply_lock {
        signed_in = signed_in
            .route("/apply/lock", post(locks::stop_applies))
            .route("/apply/unlock", delete(locks::allow_applies));
    }
    let with_token = Router::new()
        .route("/api/plan", post(api::plan))
        .route("/api/apply", post(api::apply))
        .route("/api/states", get(api::states))
        .route("/api/shadow", get(api::shadow));
    let by_link = Router::new().route("/jobs/{id}", get(jobs::page)).route("/jobs/{id}/ws", get(jobs::socket));
    let router = Router::new()
        .route("/events", post(events::receive).layer(from_fn(metrics::observe_webhook)))
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .route("/status", get(health::status))
        .route("/static/{name}", get(pages::asset))
        .merge(signed_in.route_layer(from_fn_with_state(engine.clone(), auth::require_sign_in)))
        .merge(with_token.route_layer(from_fn_with_state(engine.clone(), auth::require_token)))
        .merge(by_link.route_layer(from_fn_with_state(engine.clone(), auth::require_basic_auth_if_on)))
        .with_state(engine.clone());
    metrics::ahead_of(router, engine)
}

/// A request that was not served, answered as `{"error": …}`.
struct Problem(StatusCode, String);

impl Problem {
    fn new(status: StatusCode, text: impl ToString) -> Self {
        Self(status, text.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

/// The cause goes to the log only: the caller may be anybody.
impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        tracing::warn!("a request failed: {error:#}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server cannot do that now; its log says why")
    }
}

impl From<landfall_store::Error> for Problem {
    fn from(error: landfall_store::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}
