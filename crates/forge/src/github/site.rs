//! Where github.com, a ghe.com tenant or an Enterprise Server keeps its pages and its APIs.

use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use url::Url;

use crate::{
    ForgeError, Result,
    http::{self, Reply},
    rest::{Call, below},
};

pub struct Site {
    client: Client,
    web: Url,
    rest: Url,
    graphql: Url,
}

impl Site {
    pub fn new(hostname: &str, client: Client) -> Result<Self> {
        let invalid = || {
            ForgeError::Refused(format!(
                "--gh-hostname={hostname:?} must be a host such as github.com"
            ))
        };
        let parse = |text: String| Url::parse(&text).map_err(|_| invalid());
        let given = parse(format!("https://{hostname}"))?;
        if given.path() != "/" || !given.username().is_empty() {
            return Err(invalid());
        }
        let authority = given.authority();
        let host = given.host_str().unwrap_or_default();
        let is_cloud =
            matches!(host, "github.com" | "api.github.com") || host.ends_with(".ghe.com");
        let (web, rest, graphql) = if is_cloud {
            let web = authority.strip_prefix("api.").unwrap_or(authority);
            (web, format!("api.{web}"), format!("api.{web}/graphql"))
        } else {
            (
                authority,
                format!("{authority}/api/v3"),
                format!("{authority}/api/graphql"),
            )
        };
        let https = |rest: &str| parse(format!("https://{rest}"));
        Ok(Self {
            client,
            web: https(web)?,
            rest: https(&rest)?,
            graphql: https(&graphql)?,
        })
    }

    pub fn host(&self) -> &str {
        self.web.host_str().unwrap_or_default()
    }

    pub fn page<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        below(&self.web, segments)
    }

    /// A GET of the REST API. Each segment is percent-encoded.
    pub fn rest<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Call {
        Call::get(below(&self.rest, segments))
    }

    pub fn graphql(&self, body: Value) -> Call {
        Call::get(self.graphql.clone()).post(body)
    }

    pub fn request(&self, call: &Call) -> RequestBuilder {
        call.request(&self.client)
            .header("accept", "application/vnd.github+json")
    }

    pub async fn send(&self, call: &Call, token: &str) -> Result<Reply> {
        http::send(
            self.request(call).bearer_auth(token),
            call.describe(self.host()),
        )
        .await
    }
}
