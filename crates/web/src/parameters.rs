//! The API refuses what it would otherwise ignore. Pages do not, since links pick up parameters on their way.

use std::sync::Arc;

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::MethodRouter,
};
use landfall_core::suggest;
use landfall_engine::Engine;
use schemars::{JsonSchema, schema_for};
use url::form_urlencoded;

use crate::Problem;

type Route = MethodRouter<Arc<Engine>>;

#[derive(Clone)]
struct Takes {
    query: Arc<[String]>,
    has_body: bool,
}

/// A route with these parameters in its query, and no body.
pub fn in_query(names: &[impl ToString], route: Route) -> Route {
    let takes = Takes {
        query: names.iter().map(ToString::to_string).collect(),
        has_body: false,
    };
    route.route_layer(from_fn_with_state(takes, check))
}

/// The same for the fields of a type, but those that `path` holds.
pub fn of<P: JsonSchema>(path: &str, route: Route) -> Route {
    let schema = schema_for!(P).to_value();
    let fields = schema["properties"].as_object().into_iter().flatten();
    let names = fields.map(|(name, _)| name);
    let names = names.filter(|name| !path.contains(&format!("{{{name}}}")));
    in_query(&names.collect::<Vec<_>>(), route)
}

pub fn none(route: Route) -> Route {
    in_query(&[""; 0], route)
}

/// A route whose handler checks its body.
pub fn in_body(route: Route) -> Route {
    let takes = Takes {
        query: Arc::default(),
        has_body: true,
    };
    route.route_layer(from_fn_with_state(takes, check))
}

/// How a refusal of the name `given` goes on.
pub fn advice(given: &str, known: &[&str]) -> String {
    match suggest::closest(given, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "it takes none".to_owned(),
        None => format!("it takes `{}`", known.join("`, `")),
    }
}

async fn check(
    State(takes): State<Takes>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let known: Vec<_> = takes.query.iter().map(String::as_str).collect();
    let query = request.uri().query().unwrap_or_default();
    let mut given = form_urlencoded::parse(query.as_bytes()).map(|(name, _)| name);
    if let Some(name) = given.find(|name| !known.contains(&&**name)) {
        return Err(Problem::bad_request(format!(
            "this route has no query parameter `{name}`; {}",
            advice(&name, &known)
        )));
    }
    if !takes.has_body {
        // Some clients send one of these with every request.
        let body = to_bytes(std::mem::take::<Body>(request.body_mut()), 16).await;
        if !body.is_ok_and(|body| matches!(body.trim_ascii(), b"" | b"null" | b"{}")) {
            return Err(Problem::bad_request(
                "this route takes no body; its parameters go in the query",
            ));
        }
    }
    Ok(next.run(request).await)
}
