//! Who may use which route.

use axum::{
    extract::{Request, State},
    http::{
        HeaderMap, HeaderValue, StatusCode,
        header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use landfall_core::settings::WebSettings;

use crate::{App, Problem};

fn has_token(settings: &WebSettings, headers: &HeaderMap) -> bool {
    let offered = headers.get("x-atlantis-token");
    settings.api_secret.as_ref().zip(offered).is_some_and(|(secret, offered)| secret.matches(offered.as_bytes()))
}

fn has_password(settings: &WebSettings, headers: &HeaderMap) -> bool {
    let check = || {
        let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let pair = STANDARD.decode(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let password = pair.strip_prefix(settings.web_username.as_bytes())?.strip_prefix(b":")?;
        Some(settings.web_password.as_ref()?.matches(password))
    };
    settings.web_basic_auth && check() == Some(true)
}

/// A browser sends a saved password along with any site's request, and says where that request came from.
pub fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text(HOST.as_str()),
        (None, None) => false,
    }
}

pub async fn require_token(State(engine): App, request: Request, next: Next) -> Result<Response, Problem> {
    match &engine.settings.web {
        WebSettings { api_secret: None, .. } => {
            Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the API is disabled: set --api-secret"))
        }
        settings if has_token(settings, request.headers()) => Ok(next.run(request).await),
        _ => Err(Problem::new(StatusCode::UNAUTHORIZED, "header X-Atlantis-Token did not match --api-secret")),
    }
}

pub async fn require_sign_in(State(engine): App, request: Request, next: Next) -> Response {
    let (settings, headers) = (&engine.settings.web, request.headers());
    if has_password(settings, headers) && !request.method().is_safe() && is_from_another_site(headers) {
        return Problem::new(StatusCode::FORBIDDEN, "this request comes from another site").into_response();
    }
    if has_token(settings, headers) || has_password(settings, headers) {
        return next.run(request).await;
    }
    let how = "sign in (--web-basic-auth), or send --api-secret in X-Atlantis-Token";
    let challenge =
        settings.web_basic_auth.then_some([(WWW_AUTHENTICATE, r#"Basic realm="restricted", charset="UTF-8""#)]);
    (challenge, Problem::new(StatusCode::UNAUTHORIZED, how)).into_response()
}

/// A log opens by its unguessable link, unless the operator has put the pages behind a password.
pub async fn require_basic_auth_if_on(app: App, request: Request, next: Next) -> Response {
    if app.settings.web.web_basic_auth { require_sign_in(app, request, next).await } else { next.run(request).await }
}
