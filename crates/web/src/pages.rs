//! The list of locks.

use askama::Template;
use axum::{
    extract::{Path, Query, State},
    http::{
        StatusCode,
        header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
    },
    response::{Html, IntoResponse, Response},
};
use landfall_engine::Engine;
use landfall_store::Claim;

use crate::{
    App, Problem,
    locks::{self, LockQuery},
};

#[derive(Template)]
#[template(path = "locks.html")]
struct LocksPage {
    locks: Vec<Claim>,
    /// `None` when the switch is disabled.
    applies_off: Option<bool>,
}

async fn render(engine: &Engine, locks: Vec<Claim>) -> Result<Response, Problem> {
    let applies_off = engine.store.applies_off_since().await?.is_some();
    let page =
        LocksPage { locks, applies_off: (!engine.settings.web.disable_global_apply_lock).then_some(applies_off) };
    let html = Html(page.render().map_err(anyhow::Error::from)?);
    Ok(([(CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'")], html).into_response())
}

pub async fn index(State(engine): App) -> Result<Response, Problem> {
    render(&engine, engine.store.all_claims().await?.into_iter().rev().filter(Claim::is_project_lock).collect()).await
}

pub async fn lock(State(engine): App, Query(query): Query<LockQuery>) -> Result<Response, Problem> {
    render(&engine, vec![locks::find(&engine, query).await?]).await
}

pub async fn asset(Path(name): Path<String>) -> Response {
    match name.as_str() {
        "app.js" => ([(CONTENT_TYPE, "text/javascript")], include_str!("../assets/app.js")).into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}
