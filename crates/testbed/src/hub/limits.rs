//! GitHub's rate limits, and the conditional requests that spare them.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{Answer, Call, State};

/// What one token or installation may do. The defaults are the numbers that GitHub documents.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// For REST, and as many again for GraphQL.
    pub requests_per_hour: u64,
    /// For each endpoint. A read is one point, and a write five.
    pub points_per_minute: u64,
    /// Comments, reactions and mutations. Statuses pass while these are blocked, so they do not count.
    pub content_per_minute: u64,
    pub content_per_hour: u64,
    /// A test may shorten it. An hour is sixty of them.
    pub minute: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            requests_per_hour: 5000,
            points_per_minute: 900,
            content_per_minute: 80,
            content_per_hour: 500,
            minute: Duration::from_secs(60),
        }
    }
}

#[derive(Default)]
pub(super) struct Usage {
    /// By account and by what is counted.
    windows: HashMap<(String, String), Window>,
    requests: u64,
}

#[derive(Clone, Copy)]
struct Window {
    used: u64,
    ends: Timestamp,
}

impl Usage {
    fn window(&mut self, account: &str, counted: &str, length: Duration) -> &mut Window {
        let now = Timestamp::now();
        let fresh = Window {
            used: 0,
            ends: now + length,
        };
        let key = (account.to_owned(), counted.to_owned());
        let window = self.windows.entry(key).or_insert(fresh);
        if window.ends <= now {
            *window = fresh;
        }
        window
    }
}

const SECONDARY: &str =
    "You have exceeded a secondary rate limit. Please wait a few minutes before you try again.";
const CONTENT: &str = "You have exceeded a secondary rate limit and have been temporarily blocked from content creation. Please retry your request again later.";

impl State {
    /// The REST requests that have counted against any account's quota, with or without `limits`.
    pub fn quota_used(&self) -> u64 {
        self.usage.requests
    }

    /// Answers as GitHub, within the limits.
    pub(super) fn metered(&mut self, call: &Call, authorization: &str, etag: &str) -> Answer {
        let Some(grant) = self.grant(authorization) else {
            return self.answer(call, authorization).unless_match(call, etag);
        };
        let account = &grant.account.clone().unwrap_or_default();
        let limits = self.limits.unwrap_or_default();
        let hour = limits.minute * 60;
        let resource = if call.path == "/graphql" {
            "graphql"
        } else {
            "core"
        };
        let spent = self.usage.window(account, resource, hour).used >= limits.requests_per_hour;
        let refusal = match self.limits {
            None => None,
            Some(_) if spent => Some(quota_spent(resource)),
            Some(limits) => self.secondary_limit(call, account, &limits),
        };
        let is_refused = refusal.is_some();
        let answer =
            refusal.unwrap_or_else(|| self.answer(call, authorization).unless_match(call, etag));
        let cost = u64::from(!is_refused && answer.status != 304);
        if resource == "core" {
            self.usage.requests += cost;
        }
        let window = self.usage.window(account, resource, hour);
        window.used += cost;
        if self.limits.is_none() {
            return answer;
        }
        answer
            .header("x-ratelimit-limit", limits.requests_per_hour)
            .header(
                "x-ratelimit-remaining",
                limits.requests_per_hour.saturating_sub(window.used),
            )
            .header("x-ratelimit-used", window.used)
            .header("x-ratelimit-reset", window.ends.as_second())
            .header("x-ratelimit-resource", resource)
    }

    fn secondary_limit(&mut self, call: &Call, account: &str, limits: &Limits) -> Option<Answer> {
        let is_query = call.body["query"]
            .as_str()
            .is_some_and(|it| !it.starts_with("mutation"));
        let writes = call.method != "GET" && !is_query;
        let endpoint = endpoint(call);
        let points = if writes { 5 } else { 1 };
        let mut charges = vec![(
            &*endpoint,
            limits.minute,
            limits.points_per_minute,
            points,
            SECONDARY,
        )];
        if writes && call.method == "POST" && !endpoint.contains("statuses") {
            charges.push((
                "content",
                limits.minute,
                limits.content_per_minute,
                1,
                CONTENT,
            ));
            charges.push((
                "hourly content",
                limits.minute * 60,
                limits.content_per_hour,
                1,
                CONTENT,
            ));
        }
        for &(counted, length, most, cost, message) in &charges {
            if self.usage.window(account, counted, length).used + cost > most {
                return Some(
                    Answer::error(403, message)
                        .header("retry-after", limits.minute.as_secs().max(1)),
                );
            }
        }
        for (counted, length, _, cost, _) in charges {
            self.usage.window(account, counted, length).used += cost;
        }
        None
    }
}

/// The method and the route, less the repository, numbers and commits.
fn endpoint(call: &Call) -> String {
    let skipped = if call.segments[0] == "repos" { 3 } else { 0 };
    let words = call.segments.iter().skip(skipped).map(String::as_str);
    let words = words.filter(|word| !word.chars().all(|c| c.is_ascii_hexdigit()));
    format!("{} {}", call.method, words.collect::<Vec<_>>().join("/"))
}

fn quota_spent(resource: &str) -> Answer {
    let message = "API rate limit exceeded for user ID 1.";
    match resource {
        "graphql" => Answer::new(
            200,
            json!({"errors": [{"type": "RATE_LIMITED", "message": message}]}),
        ),
        _ => Answer::error(403, message),
    }
}

impl Answer {
    /// The tag covers the body alone, and a 304 has no links.
    fn unless_match(self, call: &Call, known: &str) -> Self {
        if call.method != "GET" || self.status != 200 {
            return self;
        }
        let hash = digest(&SHA256, self.body.to_string().as_bytes());
        let etag = format!("W/\"{}\"", hex::encode(hash));
        let answer = if etag == known {
            Self::new(304, Value::Null)
        } else {
            self
        };
        answer.header("etag", etag)
    }
}
