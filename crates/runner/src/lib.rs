//! Mirrors, checkouts, the sandbox and workflow steps: a [`RunSpec`] in, a [`RunOutcome`] out.

mod checkout;
mod disk;
mod error;
mod externals;
mod git;
mod host;
mod output;
mod run;
mod sandbox;
mod scripts;
mod session;
mod spec;
#[cfg(test)]
mod tests;
mod tidy;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

pub use checkout::Checkout;
pub use error::Error;
pub use externals::{Address, Externals, Need, Route, Routes};
pub use git::{GitError, Mirror, Remote};
use landfall_core::{
    RepoId, ScopeId, Secret, Workspace,
    settings::{RunSettings, Settings},
};
use landfall_toolchain::{Toolchains, providers::ProviderStore};
pub use output::{ESCAPES, without_colours, without_terragrunt_prefix};
pub use spec::*;
use tokio_util::sync::CancellationToken;

use crate::{checkout::Checkouts, git::Mirrors, host::Host};

pub struct Options {
    pub data_dir: PathBuf,
    pub runs: RunSettings,
    /// The server's environment, which runs inherit less its secrets.
    pub env: Vec<(String, String)>,
    /// Masked in all output. A variable that holds one is kept from runs.
    pub secrets: Vec<Secret>,
    /// Further variables that are kept from runs.
    pub secret_env_names: Vec<String>,
    /// Files that runs cannot read.
    pub secret_files: Vec<PathBuf>,
    /// The server signs in with a personal token, which `--write-git-creds` hands to runs.
    pub personal_token: bool,
    /// The checkouts of any other code host get a folder of their own.
    pub first_host: Option<String>,
}

impl Options {
    /// All that the settings tell. The caller adds the config file to `secret_files`.
    pub fn new(settings: &Settings) -> Self {
        let github = &settings.github;
        let env = std::env::vars_os();
        Self {
            data_dir: settings.server.data_dir.clone(),
            runs: settings.runs.clone(),
            env: env
                .filter_map(|(name, value)| {
                    Some((name.into_string().ok()?, value.into_string().ok()?))
                })
                .collect(),
            secrets: settings.secrets(),
            secret_env_names: Vec::new(),
            secret_files: github
                .gh_token_file
                .iter()
                .chain(&github.gh_app_key_file)
                .cloned()
                .collect(),
            personal_token: [
                &github.gh_user,
                &settings.gitlab.gitlab_user,
                &settings.gitea.gitea_user,
            ]
            .iter()
            .any(|user| user.is_some()),
            first_host: None,
        }
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Runner {
    host: Arc<Host>,
    mirrors: Arc<Mirrors>,
    checkouts: Arc<Checkouts>,
    toolchains: Arc<Toolchains>,
    providers: Arc<ProviderStore>,
    broker: landfall_broker::Broker,
    next_measure: Arc<tokio::sync::Mutex<Instant>>,
}

impl Runner {
    pub fn new(options: Options, toolchains: Arc<Toolchains>) -> Result<Self, Error> {
        let host = Arc::new(Host::new(options)?);
        let mirrors = Arc::new(Mirrors::new(host.clone()));
        let checkouts = Arc::new(Checkouts::new(host.clone()));
        session::clear_leftovers(&host.layout.tmp());
        let providers = Arc::new(ProviderStore::new(host.layout.root(), host.env.clone()));
        let next_measure = Arc::new(Instant::now().into());
        Ok(Self {
            host,
            mirrors,
            checkouts,
            toolchains,
            providers,
            broker: Default::default(),
            next_measure,
        })
    }

    /// What the operator should hear at start-up, a line each.
    pub fn notes(&self) -> Vec<String> {
        self.host.notes()
    }

    /// From now on runs can read these but not change them, as for policies and `repos.yaml`.
    pub fn keep_read_only(&self, paths: impl IntoIterator<Item = PathBuf>) {
        self.host.read_only().extend(paths);
    }

    pub fn data_dir(&self) -> &Path {
        self.host.layout.root()
    }

    /// `text` without the server's secrets.
    pub fn mask(&self, text: &str) -> String {
        self.host.mask.apply(text).into_owned()
    }

    pub fn mirror(&self, repo: &RepoId) -> Mirror {
        self.mirrors.get(repo)
    }

    /// The default workspace's checkout, which keeps its commit until the guard is dropped.
    pub async fn checkout(&self, context: &Context) -> Result<Checkout, Error> {
        self.checkout_in(context, &Workspace::default()).await
    }

    async fn checkout_in(
        &self,
        context: &Context,
        workspace: &Workspace,
    ) -> Result<Checkout, Error> {
        let checkouts = self.checkouts.clone();
        let mirror = self.mirror(context.scope.repo());
        let context = context.clone();
        let workspace = workspace.clone();
        // A task of its own, so that a caller who gives up leaves no half-made checkout.
        tokio::spawn(async move { checkouts.acquire(mirror, &context, &workspace).await }).await?
    }

    async fn checkout_unless_cancelled(
        &self,
        context: &Context,
        workspace: &Workspace,
        cancel: &CancellationToken,
    ) -> Result<Checkout, End> {
        Ok(cancel
            .run_until_cancelled(self.checkout_in(context, workspace))
            .await
            .ok_or(End::Cancelled)??)
    }

    /// Deletes a scope's checkouts in the background, once nothing runs in them.
    pub fn forget(&self, scope: &ScopeId) {
        let checkouts = self.checkouts.clone();
        let scope = scope.clone();
        tokio::spawn(async move { checkouts.forget(&scope).await });
    }

    pub async fn scopes_on_disk(&self) -> Vec<ScopeId> {
        let mut scopes: Vec<_> = self
            .checkouts
            .list()
            .await
            .into_iter()
            .map(|record| record.scope)
            .collect();
        scopes.sort();
        scopes.dedup();
        scopes
    }
}
