//! Signing in and out. A session is a row in the database, so any replica serves any browser.

mod oidc;

use std::{sync::Arc, time::Duration};

use askama::Template;
use axum::{
    Router,
    http::{HeaderMap, StatusCode, header::SET_COOKIE},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use landfall_core::Secret;
use landfall_engine::{Engine, Pass, Sessions, encode, new_token};
use landfall_forge::{Forge, ForgeError, GitHub, github::Grant};
use landfall_model::Viewer;
use ring::digest::{SHA256, digest};
use serde::Deserialize;

use crate::{
    Problem,
    auth::{self, SESSION_COOKIE},
    layout,
    site::{self, View, Visit},
};

const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
const ATTEMPT_LIFE: Duration = Duration::from_secs(15 * 60);
const ATTEMPT_COOKIE: &str = "landfall_sign_in";

pub fn routes() -> Router<Arc<Engine>> {
    Router::new()
        .route("/sign-in", get(choose))
        .route("/sign-in/link", get(offer_link).post(use_link))
        .route("/sign-in/password", get(use_password))
        .route("/sign-in/{provider}", get(depart))
        .route("/sign-in/{provider}/callback", get(arrive))
        .route("/sign-out", post(sign_out))
}

pub fn has_provider(engine: &Engine) -> bool {
    engine.settings.sign_in.gh_oauth_client_id.is_some()
        || engine.settings.sign_in.oidc_issuer.is_some()
}

/// An address that signs one browser in as an admin, once, within a quarter of an hour.
pub async fn admin_link(sessions: Sessions<'_>, server: &str) -> anyhow::Result<String> {
    let holder = Viewer::Operator {
        name: "(admin link)".to_owned(),
    };
    let token = sessions.issue(Pass::Link, &holder, ATTEMPT_LIFE).await?;
    Ok(format!(
        "{}/sign-in/link?token={token}",
        server.trim_end_matches('/')
    ))
}

#[derive(Template)]
#[template(path = "sign_in.html")]
pub struct Choices {
    /// Each with its label and address.
    ways: Vec<(&'static str, String)>,
    /// An admin link's token.
    link: Option<String>,
}

impl Choices {
    pub fn new(engine: &Engine, next: &str) -> Self {
        let settings = &engine.settings;
        let next = encode(next);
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
            (
                "Sign in with the password",
                "password",
                settings.web.web_basic_auth,
            ),
        ];
        let ways = ways
            .into_iter()
            .filter(|way| way.2)
            .map(|(label, way, _)| (label, format!("sign-in/{way}?next={next}")));
        Self {
            ways: ways.collect(),
            link: None,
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

fn set_cookie(
    engine: &Engine,
    name: &str,
    value: &str,
    life: Duration,
) -> (axum::http::HeaderName, String) {
    let secure = if engine.settings.server.atlantis_url.starts_with("https:") {
        "; Secure"
    } else {
        ""
    };
    let path = layout::root(engine);
    let seconds = life.as_secs();
    (
        SET_COOKIE,
        format!("{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
    )
}

async fn begin_session(visit: &Visit, viewer: Viewer, next: &str) -> Result<Response, Problem> {
    let engine = &visit.engine;
    let token = engine
        .sessions()
        .issue(Pass::Session, &viewer, SESSION_LIFE)
        .await?;
    tracing::info!(user = viewer.name(), "signed in to the pages");
    let cookies = [
        set_cookie(engine, SESSION_COOKIE, &token, SESSION_LIFE),
        set_cookie(engine, ATTEMPT_COOKIE, "", Duration::ZERO),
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
            ways: vec![],
            link: Some(visit.parameters::<Link>()?.token),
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

async fn use_password(visit: Visit, headers: HeaderMap) -> Result<Response, Problem> {
    match auth::by_password(&visit.engine.settings.web, &headers) {
        Some(viewer) => begin_session(&visit, viewer, &visit.parameters::<Onward>()?.next).await,
        None => Ok(auth::ask_for_password()),
    }
}

async fn sign_out(visit: Visit, headers: HeaderMap) -> Result<Response, Problem> {
    if let Some(token) = auth::cookie(&headers, SESSION_COOKIE) {
        visit.engine.sessions().take(Pass::Session, token).await?;
    }
    Ok((
        [set_cookie(
            &visit.engine,
            SESSION_COOKIE,
            "",
            Duration::ZERO,
        )],
        visit.redirect("sign-in"),
    )
        .into_response())
}

fn refusal(why: impl ToString) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, why)
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Provider {
    Github,
    Oidc,
}

impl Provider {
    fn client_id(self, engine: &Engine) -> Result<&str, Problem> {
        let id = match self {
            Self::Github => &engine.settings.sign_in.gh_oauth_client_id,
            Self::Oidc => &engine.settings.sign_in.oidc_client_id,
        };
        id.as_deref()
            .ok_or_else(|| Problem::not_found("this way of signing in is not set up"))
    }

    fn callback(self, engine: &Engine) -> String {
        format!(
            "{}/sign-in/{}/callback",
            engine.settings.server.atlantis_url,
            format!("{self:?}").to_lowercase()
        )
    }
}

/// One trip to a provider. Its state, nonce and verifier all come from a secret in the browser's cookie, so nothing
/// is stored for somebody who has not signed in yet.
struct Attempt<'a> {
    provider: Provider,
    secret: &'a str,
}

fn hashed(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}

impl Attempt<'_> {
    fn derive(&self, purpose: &str) -> String {
        hashed(&format!("{purpose} {:?} {}", self.provider, self.secret))
    }
}

#[derive(Deserialize)]
struct Departure {
    provider: Provider,
    #[serde(default)]
    next: String,
}

fn github(engine: &Engine) -> Result<GitHub, Problem> {
    Ok(GitHub::new(&engine.settings.github).map_err(anyhow::Error::from)?)
}

async fn depart(visit: Visit) -> Result<Response, Problem> {
    let engine = &visit.engine;
    let Departure { provider, next } = visit.parameters()?;
    let secret = new_token();
    let client_id = provider.client_id(engine)?;
    let attempt = Attempt {
        provider,
        secret: &secret,
    };
    let mut page = match provider {
        Provider::Github => github(engine)?.authorization_page(),
        Provider::Oidc => oidc::Issuer::discover(&engine.settings.sign_in)
            .await?
            .page(&attempt.derive("nonce")),
    };
    page.query_pairs_mut().extend_pairs([
        ("client_id", client_id),
        ("redirect_uri", &provider.callback(engine)),
        ("state", &attempt.derive("state")),
        ("code_challenge", &hashed(&attempt.derive("verifier"))),
        ("code_challenge_method", "S256"),
    ]);
    let cookie = set_cookie(
        engine,
        ATTEMPT_COOKIE,
        &format!("{secret}.{}", encode(&next)),
        ATTEMPT_LIFE,
    );
    Ok(([cookie], Redirect::to(page.as_str())).into_response())
}

#[derive(Deserialize)]
struct Arrival {
    provider: Provider,
    state: String,
    code: Option<String>,
    error: Option<String>,
}

async fn arrive(visit: Visit, headers: HeaderMap) -> Result<Response, Problem> {
    let engine = &visit.engine;
    let Arrival {
        provider,
        state,
        code,
        error,
    } = visit.parameters()?;
    let (secret, next) = auth::cookie(&headers, ATTEMPT_COOKIE)
        .and_then(|it| it.split_once('.'))
        .unwrap_or_default();
    let attempt = Attempt { provider, secret };
    if secret.is_empty() || !Secret::new(attempt.derive("state")).matches(state.as_bytes()) {
        return Err(refusal(
            "this sign-in has expired, or began in another browser or at an address other than --atlantis-url",
        ));
    }
    let code = code.ok_or_else(|| {
        refusal(format!(
            "the provider refused: {}",
            error.unwrap_or_default()
        ))
    })?;
    let settings = &engine.settings.sign_in;
    let verifier = attempt.derive("verifier");
    let callback = provider.callback(engine);
    let client_id = provider.client_id(engine)?;
    let no_secret = Secret::new("");
    let viewer = match provider {
        Provider::Github => {
            let github = github(engine)?;
            let client_secret = settings
                .gh_oauth_client_secret
                .as_ref()
                .unwrap_or(&no_secret);
            let grant = Grant {
                client_id,
                client_secret,
                code: &code,
                verifier: &verifier,
                redirect_uri: &callback,
            };
            let login = github.visitor(grant).await.map_err(|error| match error {
                ForgeError::Refused(why) => refusal(why),
                other => anyhow::Error::from(other).into(),
            })?;
            Viewer::Account {
                host: github.host().to_owned(),
                login,
            }
        }
        Provider::Oidc => {
            let issuer = oidc::Issuer::discover(settings).await?;
            issuer
                .member(
                    client_id,
                    &code,
                    &verifier,
                    &callback,
                    &attempt.derive("nonce"),
                )
                .await?
        }
    };
    begin_session(
        &visit,
        viewer,
        &percent_encoding::percent_decode_str(next).decode_utf8_lossy(),
    )
    .await
}
