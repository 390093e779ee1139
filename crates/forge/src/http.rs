//! One request, one reply, and what a failure means for the caller.

use std::time::{Duration, Instant};

use bytes::Bytes;
use landfall_https::causes;
use landfall_telemetry::metrics;
use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode, header::HeaderMap};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{ForgeError, Limited, Result};

/// GitHub asks for a minute when it names no time.
const DEFAULT_WAIT: u64 = 60;
/// No limit lasts longer than an hour, whatever a clock or a proxy says.
const LONGEST_WAIT: u64 = 3600;

pub fn client(builder: ClientBuilder) -> Result<Client> {
    landfall_https::client(builder)
        .map_err(|error| ForgeError::Refused(format!("cannot set up HTTPS: {}", causes(error))))
}

pub struct Reply {
    /// Names the request in errors.
    what: String,
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: Bytes,
    /// What a limit on this request holds back, unless the reply says more.
    pub kind: Limited,
}

/// Sends the request once. Errors call it `what` and leave out its URL.
pub async fn send(request: RequestBuilder, what: String) -> Result<Reply> {
    let failed = |error| ForgeError::Unavailable(format!("{what} failed: {}", causes(error)));
    let start = Instant::now();
    let response = request.send().await;
    let status = response.as_ref().map(|response| response.status());
    metrics::count(
        "forge_requests_total",
        &[("status", status.as_ref().map_or("none", StatusCode::as_str))],
    );
    metrics::time("forge_request_seconds", &[], start.elapsed());
    let mut response = response.map_err(failed)?;
    let status = response.status();
    let headers = std::mem::take(response.headers_mut());
    let body = response.bytes().await.map_err(failed)?;
    tracing::debug!(status = status.as_u16(), "{what}");
    let reply = Reply {
        what,
        status,
        headers,
        body,
        kind: Limited::All,
    };
    reply.note_quota();
    Ok(reply)
}

impl Reply {
    pub fn success(self) -> Result<Self> {
        if self.status.is_success() || self.is_unchanged() {
            return Ok(self);
        }
        let message = self.message();
        let text = format!("{} got {}: {message}", self.what, self.status.as_u16());
        let limited = self.number("retry-after").is_some()
            || self.quota_is_spent()
            || message.contains("rate limit");
        Err(match self.status.as_u16() {
            429 => self.rate_limited(),
            403 if limited => self.rate_limited(),
            422 if message.contains("submitted too quickly") => self.rate_limited(),
            404 | 410 => ForgeError::NotFound(text),
            // An operator can mend a credential, and the work must last until then.
            401 | 408 | 500.. => ForgeError::Unavailable(text),
            _ => ForgeError::Refused(text),
        })
    }

    /// A reply that does not parse is taken for a proxy's page or a cut connection.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| self.unexpected(&error))
    }

    pub fn unexpected(&self, error: &serde_json::Error) -> ForgeError {
        ForgeError::Unavailable(format!("{} got an unexpected reply: {error}", self.what))
    }

    pub fn is_unchanged(&self) -> bool {
        self.status == StatusCode::NOT_MODIFIED
    }

    pub fn has_next_page(&self) -> bool {
        self.header("link")
            .is_some_and(|link| link.contains("rel=\"next\""))
    }

    pub fn rate_limited(&self) -> ForgeError {
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let reset = if self.quota_is_spent() {
            self.number("x-ratelimit-reset")
        } else {
            None
        };
        let seconds = self
            .number("retry-after")
            .or(reset.map(|reset| reset.saturating_add(1).saturating_sub(now)));
        ForgeError::RateLimited {
            wait: Duration::from_secs(seconds.unwrap_or(DEFAULT_WAIT).clamp(1, LONGEST_WAIT)),
            calls: match (self.quota_is_spent(), self.is_graphql()) {
                (true, true) => Limited::GraphQl,
                (true, false) => Limited::All,
                (false, _) => self.kind,
            },
        }
    }

    fn note_quota(&self) {
        if let Some(remaining) = self.number("x-ratelimit-remaining") {
            let labels = [(
                "resource",
                if self.is_graphql() { "graphql" } else { "core" },
            )];
            metrics::gauge("forge_rate_limit_remaining", &labels, remaining as f64);
        }
    }

    pub fn is_graphql(&self) -> bool {
        self.header("x-ratelimit-resource") == Some("graphql")
    }

    fn quota_is_spent(&self) -> bool {
        self.number("x-ratelimit-remaining") == Some(0)
    }

    pub fn number(&self, header: &str) -> Option<u64> {
        self.header(header)?.parse().ok()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The host's own words. Any other body is left out, since a proxy's page may echo the request.
    fn message(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        // GitLab may give the faults of each field in an object, or speak under another key.
        let by_field = body["message"]
            .is_object()
            .then(|| body["message"].to_string());
        let summary = body["message"]
            .as_str()
            .or(by_field.as_deref())
            .or(body["error"].as_str());
        let summary = summary.or(self.status.canonical_reason());
        let errors = body["errors"].as_array().into_iter().flatten();
        let details = errors.filter_map(|error| error["message"].as_str().or(error.as_str()));
        summary
            .into_iter()
            .chain(details)
            .collect::<Vec<_>>()
            .join("; ")
    }
}
