//! Where github.com, a ghe.com tenant or an Enterprise Server keeps its pages and its APIs.

use landfall_core::RepoName;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use url::Url;

use super::{cache::Cache, quota::Quotas};
use crate::{
    ForgeError, Limited, Result,
    http::{self, Reply},
    rest::{Call, below},
};

/// A call that names none gets a later one in time, and the next has no `merge_commit_sha`.
const API_VERSION: &str = "2022-11-28";

pub struct Site {
    client: Client,
    web: Url,
    rest: Url,
    graphql: Url,
    cache: Cache,
    pub quotas: Quotas,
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
            cache: Cache::new(),
            quotas: Quotas::default(),
        })
    }

    /// Only that has its API at the host of its pages.
    pub fn is_enterprise_server(&self) -> bool {
        self.rest.host() == self.web.host()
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
            .header("x-github-api-version", API_VERSION)
    }

    /// Makes git's first request, which changes nothing. `service` is `git-upload-pack` or `git-receive-pack`.
    pub async fn greet_git(&self, repo: &RepoName, service: &str, token: &str) -> Result<Reply> {
        let url = self.page([
            repo.owner(),
            &format!("{}.git", repo.name()),
            "info",
            "refs",
        ]);
        let call = Call::get(url).query("service", service);
        let request = call
            .request(&self.client)
            .basic_auth("x-access-token", Some(token));
        http::send(
            request.header("git-protocol", "version=2"),
            call.describe(self.host()),
        )
        .await?
        .success()
    }

    /// A GET is conditional, and a reply that says "unchanged" is given the earlier body.
    pub async fn send(&self, account: &str, call: &Call, token: &str) -> Result<Reply> {
        let key = (call.method == Method::GET).then(|| (account.to_owned(), call.url.to_string()));
        let kept = key.as_ref().and_then(|key| self.cache.get(key));
        let mut request = self.request(call).bearer_auth(token);
        if let Some(kept) = &kept {
            request = request.header("if-none-match", &kept.etag);
        }
        let mut reply = http::send(request, call.describe(self.host())).await?;
        reply.kind = kind(call);
        self.quotas.note(account, &reply);
        match (key, kept) {
            (_, Some(kept)) if reply.is_unchanged() => reply.body = kept.body,
            (Some(key), _) => self.cache.keep(key, &reply),
            _ => {}
        }
        Ok(reply)
    }
}

fn kind(call: &Call) -> Limited {
    let field = |name| call.body.as_ref().and_then(|body| body[name].as_str());
    if call.method == Method::GET || field("query").is_some_and(|it| it.starts_with("query")) {
        Limited::Reads
    } else if call.url.path().rsplit('/').nth(1) == Some("statuses") {
        Limited::Statuses
    } else {
        Limited::Comments
    }
}
