//! The process itself, its forge, its database and its pages.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};

use super::syntax;
use crate::Secret;

#[derive(Debug, Clone, Args)]
pub struct ServerSettings {
    /// A YAML, JSON or TOML file whose keys are these flags' names.
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The TCP port, on all interfaces.
    #[arg(long, value_name = "N", default_value = "4141")]
    pub port: u16,
    /// The public address that links start with. Default: `http://HOSTNAME:PORT`.
    #[arg(long, value_name = "URL", value_parser = syntax::base_url, default_value = "http://localhost:4141", hide_default_value = true)]
    pub atlantis_url: String,
    /// Holds mirrors, checkouts, programs and, without `--database-url`, the database. The same path on every replica.
    #[arg(long, value_name = "DIR", default_value = "~/.atlantis")]
    pub data_dir: PathBuf,
    /// The least severe messages that are logged.
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    pub log_level: LogLevel,
    /// The server's `repos.yaml`. It is read again when it changes.
    #[arg(long, value_name = "FILE")]
    pub repo_config: Option<PathBuf>,
    /// The content of `repos.yaml` as JSON, in place of `--repo-config`.
    #[arg(long, value_name = "JSON")]
    pub repo_config_json: Option<String>,
    /// A PEM certificate chain. With its key, the port serves HTTPS only.
    #[arg(long, value_name = "FILE")]
    pub ssl_cert_file: Option<PathBuf>,
    /// The PEM key of `--ssl-cert-file`.
    #[arg(long, value_name = "FILE")]
    pub ssl_key_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogLevel {
    Debug,
    Info,
    Warn,
    Error,
}

#[derive(Debug, Clone, Args)]
pub struct GithubSettings {
    /// `github.com`, `TENANT.ghe.com`, or the host of a GitHub Enterprise Server.
    #[arg(long, value_name = "HOST", value_parser = syntax::host, default_value = "github.com")]
    pub gh_hostname: String,
    /// The account to act as, with a token. It outranks an App.
    #[arg(long, value_name = "LOGIN", value_parser = syntax::login)]
    pub gh_user: Option<String>,
    /// The token of `--gh-user`.
    #[arg(long, value_name = "SECRET")]
    pub gh_token: Option<Secret>,
    /// A file that holds the token, read at each use.
    #[arg(long, value_name = "FILE")]
    pub gh_token_file: Option<PathBuf>,
    /// The GitHub App to act as.
    #[arg(long, value_name = "N")]
    pub gh_app_id: Option<u64>,
    /// The App's private key, as PEM text.
    #[arg(long, value_name = "SECRET")]
    pub gh_app_key: Option<Secret>,
    /// A file that holds the App's private key.
    #[arg(long, value_name = "FILE")]
    pub gh_app_key_file: Option<PathBuf>,
    /// Use this installation alone. Default: each repository's own.
    #[arg(long, value_name = "N")]
    pub gh_app_installation_id: Option<u64>,
    /// The App's name in URLs, by which its own comments are known.
    #[arg(long, value_name = "NAME")]
    pub gh_app_slug: Option<String>,
    /// The organisation that owns an App made at `/github-app/setup`.
    #[arg(long, value_name = "NAME")]
    pub gh_org: Option<String>,
    /// The secret that webhooks are signed with. Required.
    #[arg(long, value_name = "SECRET")]
    pub gh_webhook_secret: Option<Secret>,
    /// Count a pull request as `mergeable` when only this server's apply status blocks it.
    #[arg(long)]
    pub gh_allow_mergeable_bypass_apply: bool,
    /// Other servers' `--vcs-status-name`s, whose statuses that check also leaves out.
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub ignore_vcs_status_names: Vec<String>,
}

#[derive(Debug, Clone, Args)]
pub struct StoreSettings {
    /// A `postgres://` URL, which replicas share. Default: SQLite in the data directory.
    #[arg(long, value_name = "SECRET")]
    pub database_url: Option<Secret>,
    /// Keys for stored plans, each of 32 characters or more. The first encrypts and all decrypt. Required with Postgres.
    #[arg(long, value_name = "SECRETS", value_delimiter = ',')]
    pub encryption_key: Vec<Secret>,
    /// Keep plans in the bucket that `external_stores` in `repos.yaml` names.
    #[arg(long)]
    pub enable_external_stores: bool,
    /// How long logs, plans, finished commands and closed pull requests are kept.
    #[arg(long, value_name = "TIME", value_parser = syntax::duration, default_value = "30d")]
    pub retention: Duration,
    /// How long the audit log's entries are kept. Default: for ever.
    #[arg(long, value_name = "TIME", value_parser = syntax::duration)]
    pub audit_retention: Option<Duration>,
    /// How long a replica may be silent before another takes over its work.
    #[arg(long, value_name = "TIME", value_parser = syntax::duration, default_value = "15s")]
    pub lease: Duration,
}

impl StoreSettings {
    /// The password inside `--database-url`, as it is written there.
    pub fn database_password(&self) -> Option<Secret> {
        let url = url::Url::parse(self.database_url.as_ref()?.expose()).ok()?;
        let in_query = || {
            url.query_pairs()
                .find(|(key, _)| key == "password")
                .map(|(_, value)| Secret::new(value))
        };
        url.password().map(Secret::new).or_else(in_query)
    }
}

#[derive(Debug, Clone, Args)]
pub struct WebSettings {
    /// The token that API calls send as `X-Atlantis-Token`. Without one the API is off.
    #[arg(long, value_name = "SECRET")]
    pub api_secret: Option<Secret>,
    /// Let people sign in to the pages with `--web-username` and `--web-password`.
    #[arg(long)]
    pub web_basic_auth: bool,
    /// The name to sign in with.
    #[arg(long, value_name = "NAME", default_value = "atlantis")]
    pub web_username: String,
    /// The password to sign in with. `atlantis` is refused.
    #[arg(long, value_name = "SECRET")]
    pub web_password: Option<Secret>,
    /// Remove the switch that stops all applies from the pages and routes.
    #[arg(long)]
    pub disable_global_apply_lock: bool,
    /// Refuse a log's WebSocket when its `Origin` is another host.
    #[arg(long)]
    pub websocket_check_origin: bool,
    /// Serve the `/api/drift` routes. A `drift` schedule in `repos.yaml` runs without it.
    #[arg(long)]
    pub enable_drift_detection: bool,
    /// Let `/api/drift/remediate` apply.
    #[arg(long)]
    pub enable_drift_remediation: bool,
}
