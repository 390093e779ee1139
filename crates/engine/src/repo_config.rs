//! The server's `repos.yaml`, read again whenever it changes.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use landfall_core::{
    RepoId,
    config::{RepoRules, ServerConfig},
    settings::ServerSettings,
};

use crate::Engine;

const FRESH_FOR: Duration = Duration::from_millis(200);

pub struct RepoConfigSource {
    path: Option<PathBuf>,
    state: Mutex<State>,
}

struct State {
    config: Arc<ServerConfig>,
    /// The text that was last tried, good or bad, so that a mistake is logged once.
    text: String,
    read_at: Instant,
}

impl RepoConfigSource {
    pub fn load(settings: &ServerSettings) -> Result<Self> {
        let mut text = String::new();
        let config = match (&settings.repo_config, &settings.repo_config_json) {
            (Some(path), _) => {
                text = std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read --repo-config {}", path.display()))?;
                ServerConfig::parse(&text, &path.display().to_string())?
            }
            (_, Some(json)) => ServerConfig::parse_json(json, "--repo-config-json")?,
            _ => ServerConfig::default(),
        };
        let state = State {
            config: Arc::new(config),
            text,
            read_at: Instant::now(),
        };
        Ok(Self {
            path: settings.repo_config.clone(),
            state: Mutex::new(state),
        })
    }

    /// A broken edit leaves the last good version in force.
    pub fn current(&self) -> Arc<ServerConfig> {
        let mut state = self.state.lock().expect("no holder panics");
        if let Some(path) = self
            .path
            .as_ref()
            .filter(|_| state.read_at.elapsed() > FRESH_FOR)
        {
            state.read_at = Instant::now();
            // A file that is missing for a moment, as while it is replaced, reads as empty, which does not parse.
            let text = std::fs::read_to_string(path).unwrap_or_default();
            if text != state.text {
                match ServerConfig::parse(&text, &path.display().to_string()) {
                    Ok(config) => {
                        tracing::info!("{} has changed and is now in force", path.display());
                        state.config = Arc::new(config);
                    }
                    Err(error) => tracing::error!("keeping the earlier repo config: {error}"),
                }
                state.text = text;
            }
        }
        state.config.clone()
    }
}

impl Engine {
    pub(crate) fn rules(&self, repo: &RepoId) -> RepoRules {
        self.repo_config
            .current()
            .rules(repo, self.settings.pulls.enable_policy_checks)
    }
}
