//! Mirrors, checkouts, the sandbox and workflow steps: a [`RunSpec`] in, a [`RunOutcome`] out.

mod checkout;
mod circumstances;
mod configuration;
mod disk;
mod error;
mod externals;
mod files;
mod git;
mod hooks;
mod host;
mod modules;
mod output;
mod packages;
mod plan;
mod run;
mod sandbox;
mod scripts;
mod session;
pub mod shim;
mod spec;
mod state;
mod supply;
#[cfg(test)]
mod tests;
mod tidy;
mod turns;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

pub use checkout::Checkout;
pub use error::Error;
pub use externals::{Address, Externals, Kind as ExternalKind, Need, Route, Routes, Want, Wants};
pub use files::{Bundle, LARGEST_PIECE, MOST_PIECES, Name, Piece, Spool};
pub use git::{GitError, Mirror, Remote};
pub use hooks::Hooks;
use landfall_core::{
    RepoId, ScopeId, Secret, Workspace,
    config::SecretSource,
    settings::{RunSettings, Settings},
};
use landfall_toolchain::{Toolchains, providers::ProviderStore};
pub use output::{ESCAPES, without_colours, without_terragrunt_prefix};
pub use plan::listing;
pub use sandbox::Confinement;
pub use session::changes_at_work;
pub use spec::*;
pub use state::{Rescue, Rescued, State};

use crate::{
    checkout::{Checkouts, Wanted},
    files::Roots,
    git::Mirrors,
    host::Host,
    modules::ModuleStore,
    session::Rooms,
};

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
    /// The program that calls [`shim::main`]. Without one, scripts and Terragrunt get the plain Terraform.
    pub shim_program: Option<PathBuf>,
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
            shim_program: std::env::current_exe().ok(),
        }
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Runner {
    host: Arc<Host>,
    mirrors: Arc<Mirrors>,
    checkouts: Arc<Checkouts>,
    rooms: Arc<Rooms>,

    toolchains: Arc<Toolchains>,
    providers: Arc<ProviderStore>,
    modules: Arc<ModuleStore>,
    /// Of downloaded modules.
    parse_cache: landfall_inspect::ParseCache,
    broker: landfall_broker::Broker,
    next_measure: Arc<tokio::sync::Mutex<Instant>>,
}

impl Runner {
    pub fn new(
        options: Options,
        confinement: Confinement,
        toolchains: Arc<Toolchains>,
    ) -> Result<Self, Error> {
        let host = Arc::new(Host::new(options, confinement)?);
        let mirrors = Arc::new(Mirrors::new(host.clone()));
        let checkouts = Arc::new(Checkouts::new(host.clone(), mirrors.clone())?);
        let rooms = Arc::new(Rooms::new(host.layout.clone()));
        let providers = Arc::new(ProviderStore::new(host.layout.root(), host.env.clone()));
        let next_measure = Arc::new(Instant::now().into());
        Ok(Self {
            modules: Arc::new(ModuleStore::new(host.layout.clone())),
            host,
            mirrors,
            checkouts,
            rooms,
            toolchains,
            providers,
            parse_cache: Default::default(),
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

    /// From now on no run or hook can read these. That lasts, since an edit may drop a rule and leave its secret.
    pub fn withhold(&self, sources: impl IntoIterator<Item = SecretSource>) {
        lock(&self.host.secret_sources).extend(sources);
    }

    pub fn withheld(&self) -> Vec<SecretSource> {
        lock(&self.host.secret_sources).iter().cloned().collect()
    }

    /// The `TF_` variables that every run here inherits.
    pub fn terraform_variables(&self) -> impl Iterator<Item = (String, String)> {
        self.host
            .run_env()
            .into_iter()
            .filter(|(name, _)| name.starts_with("TF_"))
    }

    pub fn toolchains(&self) -> &Toolchains {
        &self.toolchains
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

    /// For pieces that come from the store.
    pub fn spool(&self) -> Result<Spool, Error> {
        self.host.layout.spool()
    }

    /// The commit with what hooks have made of it, to be read.
    pub async fn checkout(
        &self,
        context: &Context,
        hooks: Option<&Bundle>,
    ) -> Result<Checkout, Error> {
        let workspace = Workspace::default();
        let path = self.checkouts.shared_path(&context.scope.id(), &workspace);
        let wanted = Wanted {
            context: context.clone(),
            dated: None,
            is_for_scripts: true,
            layers: hooks::layer_of(hooks)?.into_iter().collect(),
            roots: Roots::default(),
        };
        self.check_out(path, workspace, wanted).await
    }

    async fn check_out(
        &self,
        path: PathBuf,
        workspace: Workspace,
        mut wanted: Wanted,
    ) -> Result<Checkout, Error> {
        let checkouts = self.checkouts.clone();

        wanted.roots.checkout = Some(path.clone());
        // A task of its own, so that a caller who gives up leaves no half-made checkout.
        tokio::spawn(async move { checkouts.acquire(path, workspace, wanted).await }).await?
    }

    /// The scope's states that are on this disk and perhaps not in the database, as after a crash.
    pub async fn rescued_states(&self, scope: &ScopeId) -> Result<Vec<(Rescue, Rescued)>, Error> {
        let pool = self.checkouts.pool(scope);
        drop(self.checkouts.recover(scope, &pool).await?);
        let mut rescues = Rescue::all(&self.host.layout);
        rescues.retain(|(_, rescued)| rescued.scope == *scope);
        Ok(rescues)
    }

    /// Deletes a scope's checkouts in the background, once nothing runs in them.
    pub fn forget(&self, scope: &ScopeId) {
        let checkouts = self.checkouts.clone();
        let scope = scope.clone();
        tokio::spawn(async move {
            // One that is in use for longer is forgotten again by the next tidying.
            for _ in 0..50 {
                if checkouts.evict(&scope) {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
    }

    pub async fn scopes_on_disk(&self) -> Vec<ScopeId> {
        let mut scopes = self.checkouts.scopes().await;
        let rescues = Rescue::all(&self.host.layout).into_iter();
        scopes.extend(rescues.map(|(_, rescued)| rescued.scope));
        scopes.sort();
        scopes.dedup();
        scopes
    }
}

/// What these guard stays whole if a holder panics.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
