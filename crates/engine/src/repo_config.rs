//! The server's `repos.yaml`, read again whenever it changes.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use landfall_core::{config::ServerConfig, settings::ServerSettings};
use tokio::sync::watch;

const READ_EVERY: Duration = Duration::from_millis(200);

pub struct RepoConfigSource {
    /// With the text that it had at the start.
    file: Option<(PathBuf, String)>,
    config: watch::Sender<Arc<ServerConfig>>,
}

impl RepoConfigSource {
    pub fn load(settings: &ServerSettings) -> Result<Self> {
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
        Ok(Self {
            file,
            config: watch::Sender::new(Arc::new(config)),
        })
    }

    pub fn current(&self) -> Arc<ServerConfig> {
        self.config.borrow().clone()
    }

    /// Follows the file, and never returns. A broken edit leaves the last good version in force.
    pub(crate) async fn follow(&self) {
        let Some((path, mut last_text)) = self.file.clone() else {
            return std::future::pending().await;
        };
        loop {
            tokio::time::sleep(READ_EVERY).await;
            // A file that is missing for a moment reads as empty, which does not parse.
            let text = tokio::fs::read_to_string(&path).await.unwrap_or_default();
            if text == last_text {
                continue;
            }
            match ServerConfig::parse(&text, &path.display().to_string()) {
                Ok(config) => {
                    tracing::info!("{} has changed and is now in force", path.display());
                    self.config.send_replace(Arc::new(config));
                }
                Err(error) => tracing::error!("keeping the earlier repo config: {error}"),
            }
            last_text = text;
        }
    }
}
