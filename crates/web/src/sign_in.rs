//! Signing in and out. A session is a row in the database, so any replica serves any browser.

mod claims;
mod oidc;
mod provider;

use std::time::Duration;

use askama::Template;
use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, HeaderName, StatusCode, header::SET_COOKIE},
    response::{AppendHeaders, IntoResponse, Response},
    routing::{get, post},
};
use landfall_engine::{Engine, Pass, Sessions, encode};
use landfall_model::Viewer;
use serde::Deserialize;
use url::form_urlencoded;

use crate::{
    Problem,
    auth::{self, SESSION_COOKIE, SIGNED_OUT_COOKIE},
    layout,
    site::{self, Routes, View, Visit},
};

const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
const ATTEMPT_LIFE: Duration = Duration::from_secs(15 * 60);
const ATTEMPT_COOKIE: &str = "landfall_sign_in";
const LARGEST_FORM: usize = 16 << 10;

pub fn routes() -> Routes {
    Router::new()
        .route("/sign-in", get(choose))
        .route("/sign-in/link", get(offer_link).post(use_link))
        .route(
            "/sign-in/password",
            get(use_basic_auth)
                .post(use_password)
                .layer(DefaultBodyLimit::max(LARGEST_FORM)),
        )
        .route("/sign-in/{provider}", get(provider::depart))
        .route("/sign-in/{provider}/callback", get(provider::arrive))
        .route("/sign-out", post(sign_out))
}

pub fn has_provider(engine: &Engine) -> bool {
    engine.settings.sign_in.gh_oauth_client_id.is_some()
        || engine.settings.sign_in.oidc_issuer.is_some()
}

/// An address that signs one browser in as an admin, once, within a quarter of an hour.
pub async fn admin_link(sessions: Sessions<'_>, server: &str) -> anyhow::Result<String> {
    let token = sessions.admin_link(ATTEMPT_LIFE).await?;
    Ok(format!(
        "{}/sign-in/link?token={token}",
        server.trim_end_matches('/')
    ))
}

#[derive(Default, Template)]
#[template(path = "sign_in.html")]
pub struct Choices {
    /// Each with its label and address.
    ways: Vec<(&'static str, String)>,
    /// Where the password's form goes.
    password: Option<String>,
    /// Why the last try failed.
    notice: Option<String>,
    /// An admin link's token.
    link: Option<String>,
}

impl Choices {
    pub fn new(engine: &Engine, next: &str) -> Self {
        let settings = &engine.settings;
        // A step of an earlier try is no place to go on to.
        let next = encode(if next.starts_with("sign-") { "" } else { next });
        let ways = [
            (
                "Sign in with GitHub",
                "github",
                settings.sign_in.gh_oauth_client_id.is_some(),
            ),
            (
                "Sign in with single sign-on",
                "oidc",
                settings.sign_in.oidc_issuer.is_some(),
            ),
        ];
        let ways = ways
            .into_iter()
            .filter(|way| way.2)
            .map(|(label, way, _)| (label, format!("sign-in/{way}?next={next}")));
        Self {
            ways: ways.collect(),
            password: settings
                .web
                .web_basic_auth
                .then(|| format!("sign-in/password?next={next}")),
            ..Self::default()
        }
    }
}

#[derive(Deserialize)]
struct Onward {
    #[serde(default)]
    next: String,
}

#[derive(Deserialize)]
struct Link {
    token: String,
}

/// Without a `life`, it lasts until the browser is closed.
fn set_cookie(
    engine: &Engine,
    name: &str,
    value: &str,
    life: Option<Duration>,
) -> (HeaderName, String) {
    let secure = if engine.settings.server.atlantis_url.starts_with("https:") {
        "; Secure"
    } else {
        ""
    };
    // Without its last slash, a prefix also covers the address that is just the prefix.
    let root = layout::root(engine);
    let path = root
        .strip_suffix('/')
        .filter(|it| !it.is_empty())
        .unwrap_or(&root);
    let age = life.map_or(String::new(), |life| {
        format!("; Max-Age={}", life.as_secs())
    });
    (
        SET_COOKIE,
        format!("{name}={value}; Path={path}{age}; HttpOnly; SameSite=Lax{secure}"),
    )
}

async fn begin_session(visit: &Visit, viewer: Viewer, next: &str) -> Result<Response, Problem> {
    let engine = &visit.engine;
    let user = viewer.name().to_owned();
    let token = engine.sessions().begin(viewer, SESSION_LIFE).await?;
    tracing::info!(user, "signed in to the pages");
    let cookies = [
        set_cookie(engine, SESSION_COOKIE, &token, Some(SESSION_LIFE)),
        set_cookie(engine, ATTEMPT_COOKIE, "", Some(Duration::ZERO)),
    ];
    Ok((AppendHeaders(cookies), visit.redirect(next)).into_response())
}

/// Shows a stranger the ways in, with status 200: load balancers probe `/`, and take a 401 for a dead server.
pub async fn before<V: View>(visit: Visit) -> Result<Response, Problem> {
    match visit.viewer {
        Some(_) => site::page::<V>(visit).await,
        None => choose(visit).await,
    }
}

async fn choose(visit: Visit) -> Result<Response, Problem> {
    visit.show(
        "Sign in",
        &Choices::new(&visit.engine, &visit.parameters::<Onward>()?.next),
    )
}

/// Asks for a click, since a chat program that previews the link must not use it up.
async fn offer_link(visit: Visit) -> Result<Response, Problem> {
    visit.show(
        "Sign in",
        &Choices {
            link: Some(visit.parameters::<Link>()?.token),
            ..Choices::default()
        },
    )
}

async fn use_link(visit: Visit) -> Result<Response, Problem> {
    let holder = visit
        .engine
        .sessions()
        .take(Pass::Link, &visit.parameters::<Link>()?.token)
        .await?;
    let spent =
        || refusal("this link has been used or has expired; `landfall admin-link` prints another");
    begin_session(&visit, holder.ok_or_else(spent)?, "").await
}

async fn use_basic_auth(visit: Visit, headers: HeaderMap) -> Result<Response, Problem> {
    let settings = &visit.engine.settings.web;
    match auth::by_basic_auth(settings, &headers) {
        Some(viewer) => begin_session(&visit, viewer, &visit.parameters::<Onward>()?.next).await,
        None if auth::takes_basic_auth(settings, &headers) => Ok(auth::ask_for_password()),
        None => Err(auth::unknown()),
    }
}

async fn use_password(visit: Visit, form: Bytes) -> Result<Response, Problem> {
    let Onward { next } = visit.parameters()?;
    let field = |wanted| {
        let value = form_urlencoded::parse(&form).find(|(name, _)| name == wanted);
        value.unwrap_or_default().1
    };
    let pair = format!("{}:{}", field("username"), field("password"));
    match auth::by_password(&visit.engine.settings.web, pair.as_bytes()) {
        Some(viewer) => begin_session(&visit, viewer, &next).await,
        None => try_again(&visit, refusal("the name or the password is wrong"), &next),
    }
}

async fn sign_out(visit: Visit, headers: HeaderMap) -> Result<Response, Problem> {
    let engine = &visit.engine;
    if let Some(token) = auth::cookie(&headers, SESSION_COOKIE) {
        engine.sessions().take(Pass::Session, token).await?;
    }
    let mut cookies = vec![set_cookie(engine, SESSION_COOKIE, "", Some(Duration::ZERO))];
    if engine.settings.web.web_basic_auth {
        cookies.push(set_cookie(engine, SIGNED_OUT_COOKIE, "1", None));
    }
    Ok((AppendHeaders(cookies), visit.redirect("sign-in")).into_response())
}

fn refusal(why: impl ToString) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, why)
}

/// The ways in again, with the reason, so that a second try leads where the first would have.
fn try_again(
    visit: &Visit,
    Problem(status, why): Problem,
    next: &str,
) -> Result<Response, Problem> {
    let choices = Choices {
        notice: Some(why),
        ..Choices::new(&visit.engine, next)
    };
    Ok((status, visit.show("Sign in", &choices)?).into_response())
}
