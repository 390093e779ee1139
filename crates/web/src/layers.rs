//! What stands around the routes: time limits, headers, the check against other sites, and the request log.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{MatchedPath, Request},
    http::{
        HeaderName, HeaderValue, StatusCode,
        header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS},
    },
    middleware::map_response,
    response::{IntoResponse, Response},
};
use landfall_engine::Engine;
use tower_http::{
    catch_panic::CatchPanicLayer,
    csrf::CsrfLayer,
    set_header::SetResponseHeaderLayer,
    timeout::{RequestBodyDeadlineLayer, TimeoutLayer},
    trace::TraceLayer,
};
use tracing::Span;
use url::Url;

use crate::{Problem, site::Routes};

/// For a request's body to arrive.
pub const BODY_TIME: Duration = Duration::from_secs(30);
/// For an answer to begin, unless it waits for Terraform.
const ANSWER_TIME: Duration = Duration::from_secs(120);

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'self'; form-action 'self'; frame-ancestors 'none'";

/// A route may set another value.
const HEADERS: [(HeaderName, &str); 4] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // A log's address is its key.
    (REFERRER_POLICY, "same-origin"),
    (CACHE_CONTROL, "no-store"),
];

/// For routes that answer when Terraform has ended.
pub fn patient(routes: Routes) -> Routes {
    routes.route_layer(RequestBodyDeadlineLayer::new(BODY_TIME))
}

pub fn prompt(routes: Routes) -> Routes {
    const LATE: StatusCode = StatusCode::GATEWAY_TIMEOUT;
    patient(routes)
        .route_layer(TimeoutLayer::with_status_code(LATE, ANSWER_TIME))
        .route_layer(map_response(async |response: Response| {
            match response.status() {
                LATE => Err(Problem::new(LATE, "the server took too long to answer")),
                _ => Ok(response),
            }
        }))
}

/// As a browser writes it in `Origin`.
pub fn own_origin(engine: &Engine) -> Option<String> {
    let url = Url::parse(&engine.settings.server.atlantis_url).ok()?;
    Some(url.origin().ascii_serialization())
}

pub fn from_another_site() -> Problem {
    Problem::new(
        StatusCode::FORBIDDEN,
        "this request comes from another site",
    )
}

/// A browser may send its cookie or saved password along with any site's request, and says where that came from.
pub fn for_browsers(routes: Routes, engine: &Arc<Engine>) -> Routes {
    // A proxy may have changed `Host`.
    let check = own_origin(engine)
        .and_then(|origin| CsrfLayer::new().add_trusted_origin(origin).ok())
        .unwrap_or_default();
    routes.route_layer(check.with_rejection_response(|_| from_another_site().into_response()))
}

pub fn outermost(router: Router) -> Router {
    let apology = |_| {
        Problem::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the server has met a fault of its own; its log says where",
        )
        .into_response()
    };
    // The route and not the address, which may hold a token or a log's key.
    let span = |request: &Request| {
        let route = request.extensions().get().map(MatchedPath::as_str);
        tracing::debug_span!("request", method = %request.method(), route)
    };
    let log = TraceLayer::new_for_http()
        .make_span_with(span)
        .on_response(|response: &Response, took: Duration, _: &Span| {
            tracing::debug!(status = response.status().as_u16(), ?took, "answered");
        })
        .on_failure(());
    HEADERS
        .into_iter()
        .map(|(name, value)| {
            SetResponseHeaderLayer::if_not_present(name, HeaderValue::from_static(value))
        })
        .fold(
            router.layer(CatchPanicLayer::custom(apology)),
            Router::layer,
        )
        .layer(log)
}
