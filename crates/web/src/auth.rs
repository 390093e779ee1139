//! Who a request comes from, and who may use which route.

use axum::{
    extract::{Request, State},
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, COOKIE, WWW_AUTHENTICATE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use landfall_core::settings::WebSettings;
use landfall_engine::Engine;
use landfall_model::Viewer;

use crate::{App, Problem, sign_in, site::Visit};

pub const SESSION_COOKIE: &str = "landfall_session";
/// No answer makes a browser forget a password from its own prompt. With this cookie it is ignored, and not asked for.
pub const SIGNED_OUT_COOKIE: &str = "landfall_signed_out";

fn has_token(settings: &WebSettings, headers: &HeaderMap) -> bool {
    let offered = headers.get("x-atlantis-token");
    settings
        .api_secret
        .as_ref()
        .zip(offered)
        .is_some_and(|(secret, offered)| secret.matches(offered.as_bytes()))
}

pub fn by_password(settings: &WebSettings, name_and_password: &[u8]) -> Option<Viewer> {
    let password = name_and_password
        .strip_prefix(settings.web_username.as_bytes())?
        .strip_prefix(b":")?;
    let is_right = settings.web_basic_auth && settings.web_password.as_ref()?.matches(password);
    is_right.then(|| Viewer::Operator {
        name: settings.web_username.clone(),
    })
}

pub fn takes_basic_auth(settings: &WebSettings, headers: &HeaderMap) -> bool {
    settings.web_basic_auth && cookie(headers, SIGNED_OUT_COOKIE).is_none()
}

pub fn by_basic_auth(settings: &WebSettings, headers: &HeaderMap) -> Option<Viewer> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") || !takes_basic_auth(settings, headers) {
        return None;
    }
    by_password(settings, &STANDARD.decode(encoded).ok()?)
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // Another site's cookie on the same host need not be text.
    let pairs = headers
        .get_all(COOKIE)
        .iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs
        .filter_map(|pair| str::from_utf8(pair).ok())
        .find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

pub async fn identify(engine: &Engine, headers: &HeaderMap) -> Result<Option<Viewer>, Problem> {
    let settings = &engine.settings.web;
    if has_token(settings, headers) {
        return Ok(Some(Viewer::Operator {
            name: "(API token)".to_owned(),
        }));
    }
    let session = match cookie(headers, SESSION_COOKIE) {
        Some(token) => engine.sessions().viewer(token).await?,
        None => None,
    };
    Ok(session.or_else(|| by_basic_auth(settings, headers)))
}

pub fn check_token(settings: &WebSettings, headers: &HeaderMap) -> Result<(), Problem> {
    match settings.api_secret {
        None => Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the API is disabled: set --api-secret",
        )),
        Some(_) if has_token(settings, headers) => Ok(()),
        Some(_) => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "header X-Atlantis-Token did not match --api-secret",
        )),
    }
}

pub async fn require_token(
    State(engine): App,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    check_token(&engine.settings.web, request.headers())?;
    Ok(next.run(request).await)
}

pub fn unknown() -> Problem {
    Problem::new(
        StatusCode::UNAUTHORIZED,
        "sign in, or send --api-secret in X-Atlantis-Token",
    )
}

pub fn ask_for_password() -> Response {
    (
        [(
            WWW_AUTHENTICATE,
            r#"Basic realm="restricted", charset="UTF-8""#,
        )],
        unknown(),
    )
        .into_response()
}

pub async fn require_sign_in(visit: Visit, request: Request, next: Next) -> Response {
    // The browser's password prompt would hide the other ways in.
    let has_choice = crate::wants_page(request.headers()) && sign_in::has_provider(&visit.engine);
    let may_ask = takes_basic_auth(&visit.engine.settings.web, request.headers());
    match visit.viewer {
        Some(_) => next.run(request).await,
        None if may_ask && !has_choice => ask_for_password(),
        None => unknown().into_response(),
    }
}

pub async fn require_admin(visit: Visit, request: Request, next: Next) -> Response {
    match &visit.viewer {
        Some(viewer) if !visit.engine.is_admin(viewer) => {
            Problem::new(StatusCode::FORBIDDEN, "only an admin may use this").into_response()
        }
        _ => require_sign_in(visit, request, next).await,
    }
}

/// A log opens by its unguessable link, unless the operator has put the pages behind a password.
pub async fn require_basic_auth_if_on(visit: Visit, request: Request, next: Next) -> Response {
    match visit.engine.settings.web.web_basic_auth {
        true => require_sign_in(visit, request, next).await,
        false => next.run(request).await,
    }
}
