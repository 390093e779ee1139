//! Where github.com, a ghe.com tenant or an Enterprise Server keeps its pages and its APIs.

use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use url::Url;

use crate::{
    ForgeError, Result,
    http::{self, Reply},
};

pub struct Site {
    client: Client,
    web: Url,
    rest: Url,
    graphql: Url,
}

/// A request that is not yet authorised.
#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
}

impl Call {
    pub fn with(self, method: Method, body: Value) -> Self {
        Self { method, body: Some(body), ..self }
    }

    pub fn post(self, body: Value) -> Self {
        self.with(Method::POST, body)
    }

    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }
}

impl Site {
    pub fn new(hostname: &str, client: Client) -> Result<Self> {
        let invalid = || ForgeError::Refused(format!("--gh-hostname={hostname:?} must be a host such as github.com"));
        let parse = |text: String| Url::parse(&text).map_err(|_| invalid());
        let given = parse(format!("https://{hostname}"))?;
        if given.path() != "/" || !given.username().is_empty() {
            return Err(invalid());
        }
        let (authority, host) = (given.authority(), given.host_str().unwrap_or_default());
        let is_cloud = matches!(host, "github.com" | "api.github.com") || host.ends_with(".ghe.com");
        let (web, rest, graphql) = if is_cloud {
            let web = authority.strip_prefix("api.").unwrap_or(authority);
            (web, format!("api.{web}"), format!("api.{web}/graphql"))
        } else {
            (authority, format!("{authority}/api/v3"), format!("{authority}/api/graphql"))
        };
        let https = |rest: &str| parse(format!("https://{rest}"));
        Ok(Self { client, web: https(web)?, rest: https(&rest)?, graphql: https(&graphql)? })
    }

    pub fn host(&self) -> &str {
        self.web.host_str().unwrap_or_default()
    }

    pub fn page<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        below(&self.web, segments)
    }

    /// A GET of the REST API. Each segment is percent-encoded.
    pub fn rest<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Call {
        Call { method: Method::GET, url: below(&self.rest, segments), body: None }
    }

    pub fn graphql(&self, body: Value) -> Call {
        Call { method: Method::POST, url: self.graphql.clone(), body: Some(body) }
    }

    pub fn request(&self, call: &Call) -> RequestBuilder {
        let request = self.client.request(call.method.clone(), call.url.clone());
        let request = request.header("accept", "application/vnd.github+json");
        match &call.body {
            Some(body) => request.json(body),
            None => request,
        }
    }

    pub async fn send(&self, call: &Call, token: &str) -> Result<Reply> {
        let what = format!("{} {} at {}", call.method, call.url.path(), self.host());
        http::send(self.request(call).bearer_auth(token), what).await
    }
}

fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
