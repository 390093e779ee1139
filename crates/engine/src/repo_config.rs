//! The server's `repos.yaml`, read again whenever it changes.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use landfall_core::{
    config::{ConfigError, ServerConfig},
    settings::Settings,
};
use landfall_runner::Runner;
use tokio::sync::watch;

use crate::secrets;

const READ_EVERY: Duration = Duration::from_millis(200);
const SETTLING: Duration = Duration::from_millis(100);

pub struct RepoConfigSource {
    /// With the text that it had at the start.
    file: Option<(PathBuf, String)>,
    config: watch::Sender<Arc<ServerConfig>>,
    has_slack_token: bool,
}

impl RepoConfigSource {
    pub fn load(settings: &Settings) -> Result<Self> {
        let has_slack_token = settings.notifications.slack_token.is_some();
        let settings = &settings.server;
        let mut file = None;
        let config = match (&settings.repo_config, &settings.repo_config_json) {
            (Some(path), _) => {
                let text = std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read --repo-config {}", path.display()))?;
                let config = ServerConfig::parse(&text, &path.display().to_string())?;
                file = Some((path.clone(), text));
                config
            }
            (None, Some(json)) => ServerConfig::parse_json(json, "--repo-config-json")?,
            (None, None) => ServerConfig::default(),
        };
        check_needs(&config, has_slack_token)?;
        Ok(Self {
            file,
            has_slack_token,
            config: watch::Sender::new(Arc::new(config)),
        })
    }

    pub fn current(&self) -> Arc<ServerConfig> {
        self.config.borrow().clone()
    }

    /// Follows the file, and never returns. A broken edit leaves the last good version in force.
    pub(crate) async fn follow(&self, runner: &Runner) {
        let Some((path, mut last_text)) = self.file.clone() else {
            return std::future::pending().await;
        };
        // It has been read, and waits for a secret's file, which may be mounted a moment later.
        let mut waiting = None;
        // A file that is missing reads as empty, which does not parse.
        let read = async || tokio::fs::read_to_string(&path).await.unwrap_or_default();
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let text = read().await;
            let is_edited = text != last_text;
            if is_edited {
                // The start of a file that is still being written may parse, and lack the strictest rules.
                tokio::time::sleep(SETTLING).await;
                if read().await != text {
                    continue;
                }
                let parsed = ServerConfig::parse(&text, &path.display().to_string());
                waiting = parsed.inspect_err(keep_earlier).ok();
                last_text = text;
            }
            let Some(config) = waiting.take() else {
                continue;
            };
            withhold_secrets(&config, runner);
            match check_needs(&config, self.has_slack_token) {
                Ok(()) => {
                    tracing::info!("{} has changed and is now in force", path.display());
                    self.config.send_replace(Arc::new(config));
                }
                Err(error) => {
                    if is_edited {
                        keep_earlier(&error);
                    }
                    waiting = Some(config);
                }
            }
        }
    }
}

fn keep_earlier(error: &impl std::fmt::Display) {
    tracing::error!("keeping the earlier repo config: {error}");
}

fn check_needs(config: &ServerConfig, has_slack_token: bool) -> Result<(), ConfigError> {
    config.check_needs(has_slack_token, |source| secrets::read(source).map(drop))
}

pub(crate) fn withhold_secrets(config: &ServerConfig, runner: &Runner) {
    let sources = config
        .project_rules()
        .flat_map(|(_, rule)| rule.secret_sources());
    runner.withhold(sources.map(|it| it.value.clone()));
}
