//! The one place that decides what happens next.
//!
//! ```text
//! webhook → intake → an event → decide → a command
//! command → prepare → launch → one run per project → conclude → finish
//! message → outbox → forge
//! ```
//!
//! Each arrow that leaves a worker is one database transaction, a [`Decision`](decision::Decision).

mod access;
mod api;
mod approval;
mod conclude;
mod decide;
mod decision;
pub mod documents;
pub mod drift;
mod files;
mod gate;
mod halt;
pub mod history;
mod hooks;
mod intake;
mod launch;
mod locks;
mod logs;
mod measure;
mod merge_group;
mod migration;
mod notify;
mod outbox;
mod outcome;
mod pods;
mod policy;
mod prepare;
mod release;
mod repo_config;
mod requirements;
mod revision;
mod run;
mod select;
mod source;
mod statuses;
mod steering;
#[cfg(test)]
mod stored;
mod tasks;
mod upkeep;
mod viewer;
mod waves;
mod worker;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use api::{ApiCall, ApiError, ApiResult};
pub use intake::Receipt;
use landfall_core::{ProjectId, PullId, RepoId, comment::Grammar, settings::Settings};
use landfall_forge::{Forge, Traits};
use landfall_inspect::ParseCache;
use landfall_pods::Cluster;
use landfall_report::{Mention, Reporter, status::Statuses};
use landfall_runner::Runner;
use landfall_store::{ReplicaId, RunId, Store};
pub use migration::{ShadowDifference, import_lock};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
pub use release::Discard;
pub use repo_config::RepoConfigSource;
pub use steering::SteeringError;
use tokio_util::sync::CancellationToken;
pub use viewer::Viewer;
pub use waves::{Slot, waves};

pub struct Parts {
    pub settings: Arc<Settings>,
    pub repo_config: RepoConfigSource,
    pub forges: Vec<Arc<dyn Forge>>,
    pub store: Store,
    pub replica: ReplicaId,
    pub runner: Runner,
    /// With it, runs take place in pods.
    pub cluster: Option<Cluster>,
    pub reporter: Reporter,
}

pub struct Engine {
    pub settings: Arc<Settings>,
    pub store: Store,
    repo_config: RepoConfigSource,
    forges: Vec<Arc<dyn Forge>>,
    replica: ReplicaId,
    runner: Runner,
    cluster: Option<Cluster>,
    reporter: Reporter,
    parse_cache: ParseCache,
    hooked: hooks::Hooked,
    read_access: std::sync::Mutex<viewer::ReadAccess>,
    in_hand: worker::InHand,
    draining: CancellationToken,
}

impl Engine {
    pub fn new(parts: Parts) -> Arc<Self> {
        let Parts {
            settings,
            repo_config,
            forges,
            store,
            replica,
            runner,
            cluster,
            reporter,
        } = parts;
        let (parse_cache, hooked, in_hand, draining) = Default::default();
        Arc::new(Self {
            settings,
            store,
            repo_config,
            forges,
            replica,
            runner,
            cluster,
            reporter,
            parse_cache,
            hooked,
            read_access: Default::default(),
            in_hand,
            draining,
        })
    }

    /// Starts the end of [`Engine::work`]: applies finish, and everything else is handed back.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    pub fn forges(&self) -> &[Arc<dyn Forge>] {
        &self.forges
    }

    fn forge(&self, repo: &RepoId) -> Result<&dyn Forge> {
        let forge = self.forges.iter().find(|forge| forge.host() == repo.host);
        forge
            .map(Arc::as_ref)
            .with_context(|| format!("this server has no credentials for {}", repo.host))
    }

    fn traits(&self, repo: &RepoId) -> Result<&Traits> {
        Ok(self.forge(repo)?.traits())
    }

    fn mention(&self, repo: &RepoId, number: i64) -> Result<Mention> {
        Ok(Mention {
            sigil: self.traits(repo)?.pull_sigil,
            number,
        })
    }

    fn grammar(&self, forge: &dyn Forge) -> Grammar {
        Grammar {
            bot_users: forge.bot_names(),
            ..self.settings.grammar()
        }
    }

    fn statuses(&self) -> Statuses<'_> {
        Statuses(&self.settings.comments.vcs_status_name)
    }

    fn url(&self, path: std::fmt::Arguments) -> String {
        format!("{}/{path}", self.settings.server.atlantis_url)
    }

    fn log_url(&self, log: RunId) -> String {
        self.url(format_args!("jobs/{log}"))
    }

    /// The id by which the routes know a project's lock.
    pub fn lock_id(&self, repo: &RepoId, project: &ProjectId) -> String {
        let first_host = self.forges.first().map_or("", |forge| forge.host());
        repo.qualifier(first_host) + &project.lock_id(&repo.name)
    }

    pub fn lock_url(&self, repo: &RepoId, project: &ProjectId) -> String {
        self.url(format_args!(
            "lock?id={}",
            encode(&encode(&self.lock_id(repo, project)))
        ))
    }

    fn state_url(&self, pull: &PullId, name: &str) -> String {
        self.url(format_args!(
            "api/states?repository={}&pull={}&name={}",
            pull.repo,
            pull.number,
            encode(name)
        ))
    }
}

fn digest(text: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
}

/// For a query string.
pub fn encode(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}
