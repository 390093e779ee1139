//! Who is told about applies and drift.

use std::{collections::BTreeMap, str::FromStr};

use clap::Args;
use regex::Regex;
use serde::{Deserialize, de::IgnoredAny};

use super::syntax;
use crate::{Secret, Workspace, config::compile_regex, suggest};

#[derive(Debug, Clone, Args)]
pub struct NotificationSettings {
    /// A Slack bot token, for the config file's `webhooks` of kind `slack`.
    #[arg(long, value_name = "SECRET")]
    pub slack_token: Option<Secret>,
    /// Where Slack's Web API is, for GovSlack or a proxy.
    #[arg(long, value_name = "URL", default_value = "https://slack.com/api")]
    pub slack_api_url: String,
    /// Headers for `webhooks` of kind `http`, as a JSON object of strings or lists of strings.
    #[arg(
        long,
        value_name = "JSON",
        default_value = "{}",
        hide_default_value = true
    )]
    pub webhook_http_headers: Headers,
    /// The config file's `webhooks`.
    #[arg(skip)]
    pub webhooks: Vec<Webhook>,
}

impl NotificationSettings {
    /// A line for each key of a `webhooks` entry that has no effect. Atlantis starts with these, so they are no errors.
    pub fn idle_keys(&self) -> impl Iterator<Item = String> {
        self.webhooks.iter().zip(1..).flat_map(|(webhook, number)| {
            let notes = webhook.notes.iter();
            notes.map(move |note| format!("entry {number} of `webhooks`: {note}"))
        })
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let urls = self
            .webhooks
            .iter()
            .filter_map(|webhook| match &webhook.destination {
                Destination::Http { url } => Some(url),
                Destination::Slack { .. } => None,
            });
        self.slack_token
            .iter()
            .chain(self.webhook_http_headers.secrets())
            .chain(urls)
    }
}

/// Names and values. A name with several values comes several times.
#[derive(Debug, Clone, Default)]
pub struct Headers(pub Vec<(String, Secret)>);

impl Headers {
    pub(super) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let is_credential = |name: &str| {
            ["auth", "token", "key", "secret", "cookie"]
                .iter()
                .any(|word| name.contains(word))
        };
        self.0
            .iter()
            .filter(move |(name, _)| is_credential(&name.to_lowercase()))
            .map(|(_, value)| value)
    }
}

impl FromStr for Headers {
    type Err = &'static str;

    fn from_str(json: &str) -> Result<Self, &'static str> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Values {
            One(String),
            Several(Vec<String>),
        }
        let map: BTreeMap<String, Values> = serde_json::from_str(json)
            .or(Err("expected a JSON object of strings or lists of strings"))?;
        let mut headers = Vec::new();
        for (name, values) in map {
            let values = match values {
                Values::One(value) => vec![value],
                Values::Several(values) => values,
            };
            let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
            if name.is_empty()
                || !name.chars().all(is_token)
                || values.concat().contains(char::is_control)
            {
                return Err("a header's name or value holds a character that HTTP forbids");
            }
            headers.extend(
                values
                    .into_iter()
                    .map(|value| (name.clone(), Secret::new(value))),
            );
        }
        Ok(Self(headers))
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "RawWebhook")]
pub struct Webhook {
    pub destination: Destination,
    event: Event,
    workspace: Regex,
    branch: Regex,
    notes: Vec<String>,
}

#[derive(Debug, Clone)]
pub enum Destination {
    Slack {
        channel: String,
    },
    /// Such an address often is its own credential.
    Http {
        url: Secret,
    },
}

impl Webhook {
    /// Whether an apply in this workspace, for a pull request into this branch, is announced.
    pub fn matches(&self, workspace: &Workspace, base_branch: &str) -> bool {
        self.is_for_applies()
            && self.workspace.is_match(workspace.as_str())
            && self.branch.is_match(base_branch)
    }

    pub fn is_for_applies(&self) -> bool {
        self.event == Event::Apply
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct RawWebhook {
    event: Event,
    kind: Kind,
    channel: Option<String>,
    url: Option<String>,
    workspace_regex: Option<String>,
    branch_regex: Option<String>,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

impl RawWebhook {
    fn notes(&self) -> Vec<String> {
        let is_drift = self.event == Event::Drift;
        let is_slack = matches!(self.kind, Kind::Slack);
        let optional = [
            ("channel", &self.channel, !is_slack, "kind: http"),
            ("url", &self.url, is_slack, "kind: slack"),
            (
                "workspace-regex",
                &self.workspace_regex,
                is_drift,
                "event: drift",
            ),
            ("branch-regex", &self.branch_regex, is_drift, "event: drift"),
        ];
        let idle = (optional.iter())
            .filter(|(_, value, is_idle, _)| {
                *is_idle && value.as_ref().is_some_and(|it| !it.is_empty())
            })
            .map(|(key, _, _, why)| format!("`{key}` has no effect with `{why}`"));
        let unknown = self.unknown.keys().map(|key| {
            let hint = suggest::hint(key, optional.iter().map(|(key, ..)| *key));
            format!("the unknown key `{key}` is ignored{hint}")
        });
        idle.chain(unknown).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Apply,
    Drift,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Slack,
    Http,
}

impl TryFrom<RawWebhook> for Webhook {
    type Error = String;

    fn try_from(raw: RawWebhook) -> Result<Self, String> {
        let notes = raw.notes();
        let destination = match raw.kind {
            Kind::Slack => {
                let channel = raw.channel.filter(|channel| !channel.is_empty());
                Destination::Slack {
                    channel: channel.ok_or("a webhook of kind `slack` needs a `channel`")?,
                }
            }
            Kind::Http => {
                let url = raw
                    .url
                    .filter(|url| syntax::http_url(url).is_ok())
                    .map(Secret::new);
                Destination::Http {
                    url: url
                        .ok_or("a webhook of kind `http` needs an http:// or https:// `url`")?,
                }
            }
        };
        Ok(Self {
            destination,
            notes,
            event: raw.event,
            workspace: compile_regex(&raw.workspace_regex.unwrap_or_default())?,
            branch: compile_regex(&raw.branch_regex.unwrap_or_default())?,
        })
    }
}
