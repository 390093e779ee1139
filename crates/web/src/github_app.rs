//! The two pages that create a GitHub App for this server.

use askama::Template;
use axum::{
    extract::{Query, State},
    http::{
        StatusCode,
        header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY},
    },
    response::{Html, IntoResponse, Response},
};
use landfall_engine::Engine;
use landfall_forge::{
    ForgeError, GitHub,
    github::{AppForm, NewApp},
};
use serde::Deserialize;

use crate::{App, Problem};

#[derive(Template)]
#[template(path = "github_app.html")]
enum Page {
    Form(AppForm),
    Created(NewApp),
}

#[derive(Deserialize)]
pub struct Callback {
    code: String,
    state: String,
}

pub async fn setup(State(engine): App) -> Result<Response, Problem> {
    let server = engine
        .settings
        .server
        .atlantis_url
        .parse()
        .map_err(anyhow::Error::from)?;
    render(&Page::Form(without_app(&engine)?.app_form(&server)))
}

pub async fn exchange_code(
    State(engine): App,
    Query(callback): Query<Callback>,
) -> Result<Response, Problem> {
    let app = without_app(&engine)?
        .exchange_code(&callback.code, &callback.state)
        .await
        .map_err(problem)?;
    render(&Page::Created(app))
}

fn without_app(engine: &Engine) -> Result<GitHub, Problem> {
    let github = GitHub::new(&engine.settings.github).map_err(problem)?;
    if github.is_app() {
        return Err(Problem::new(
            StatusCode::BAD_REQUEST,
            "this server already runs as a GitHub App",
        ));
    }
    Ok(github)
}

fn problem(error: ForgeError) -> Problem {
    match error {
        ForgeError::NotFound(_) | ForgeError::Refused(_) => {
            Problem::new(StatusCode::BAD_REQUEST, error)
        }
        ForgeError::RateLimited { .. } | ForgeError::Unavailable(_) => {
            Problem::new(StatusCode::BAD_GATEWAY, error)
        }
    }
}

fn render(page: &Page) -> Result<Response, Problem> {
    let headers = [
        (
            CONTENT_SECURITY_POLICY,
            "default-src 'none'; frame-ancestors 'none'",
        ),
        (REFERRER_POLICY, "strict-origin"),
    ];
    Ok((headers, Html(page.render().map_err(anyhow::Error::from)?)).into_response())
}
