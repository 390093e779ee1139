//! What all runs on this machine start from: the folders, the environment, the mask and the sandbox.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
};

use landfall_core::{
    ScopeId,
    config::SecretSource,
    settings::{RunSettings, Sandbox},
};

use crate::{
    Options, checkout,
    disk::{self, Layout},
    error::{At, Result},
    output::Mask,
    sandbox::{self, Access, Confinement, Policy},
    session::ssh,
};

pub type Env = BTreeMap<String, String>;

const SYSTEM: [&str; 13] = [
    "/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/nix", "/opt", "/proc", "/root", "/sbin",
    "/sys", "/usr",
];
const DEVICES: [&str; 9] = [
    "null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm",
];

pub struct Host {
    pub layout: Layout,
    pub settings: RunSettings,
    /// The server's environment, less its secrets.
    pub env: Env,
    pub mask: Mask,
    confinement: Confinement,
    options: Options,
    run_policy: OnceLock<Policy>,
    read_only: Mutex<BTreeSet<PathBuf>>,
    /// Where the secrets of the operator's rules come from.
    pub secret_sources: Mutex<BTreeSet<SecretSource>>,
}

impl Host {
    pub fn new(options: Options, confinement: Confinement) -> Result<Self> {
        let layout = Layout::create(&options.data_dir)?;
        let mut settings = options.runs.clone();
        if let Some(dir) = &mut settings.share_plan_dir {
            fs::create_dir_all(dir.join("repos")).at(&dir)?;
            *dir = dir.canonicalize().at(&dir)?;
        }
        install_helpers(&layout, &options)?;

        let mask = Mask::new(&options.secrets);
        // A short secret may be part of an innocent value, as a password `postgres` is of a `PATH`.
        let holds = |name: &str, value: &str, secret: &str| {
            if name.starts_with("ATLANTIS_") {
                return !secret.is_empty() && value.contains(secret);
            }
            match secret.len() {
                0..8 => false,
                8..16 => value.trim() == secret,
                _ => value.contains(secret),
            }
        };
        let is_secret = |name: &String, value: &str| {
            options.secret_env_names.contains(name)
                || options
                    .secrets
                    .iter()
                    .any(|secret| holds(name, value, secret.expose().trim()))
        };
        let inherited = options.env.iter().cloned();
        let mut env: Env = inherited
            .filter(|(name, value)| {
                settings.run_env_passthrough.contains(name) || !is_secret(name, value)
            })
            .collect();
        if let Some(token) = &settings.tfe_token {
            // For the provider store, and for when the operator names another configuration file.
            let host = settings.tfe_hostname.replace('-', "__").replace('.', "_");
            env.insert(format!("TF_TOKEN_{host}"), token.expose().to_owned());
        }
        sandbox::shield_this_process(&options.secrets);

        Ok(Self {
            layout,
            settings,
            env,
            mask,
            confinement,
            options,
            run_policy: OnceLock::new(),
            read_only: Mutex::default(),
            secret_sources: Mutex::default(),
        })
    }

    pub fn read_only(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.read_only
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn notes(&self) -> Vec<String> {
        let gap = self.confinement.gap().map(str::to_owned);
        let token = (self.settings.write_git_creds && self.options.personal_token).then(|| {
            "--write-git-creds hands the personal token to every run; with a GitHub App, runs get a read-only token"
                .to_owned()
        });
        gap.into_iter().chain(token).collect()
    }

    pub fn shim_program(&self) -> Option<&Path> {
        self.options.shim_program.as_deref()
    }

    pub fn scope_path(&self, scope: &ScopeId) -> PathBuf {
        disk::scope_path(scope, self.options.first_host.as_deref())
    }

    /// Folders that may lie in the operator's home, and are the same ones in a private home.
    pub fn shared_folders(&self) -> Vec<PathBuf> {
        let writable = self.settings.sandbox_allow_write.iter();
        (writable.chain(&self.settings.share_plan_dir))
            .flat_map(|path| path.canonicalize())
            .chain([self.layout.root().to_owned()])
            .collect()
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.env
            .get("HOME")
            .map(PathBuf::from)
            .filter(|home| home.parent().is_some())
    }

    /// A policy that gives `everywhere`, and is enforced if this server confines at all.
    pub fn policy(&self, everywhere: Access) -> Policy {
        Policy::new(everywhere, self.confinement.clone())
    }

    /// What every run inherits.
    pub fn run_env(&self) -> Env {
        let mut env = self.env.clone();
        for source in crate::lock(&self.secret_sources).iter() {
            if let SecretSource::Variable(name) = source {
                env.remove(name);
            }
        }
        env
    }

    /// What every run may reach, before its own folders are added.
    pub fn run_policy(&self) -> Policy {
        let mut policy = self
            .run_policy
            .get_or_init(|| self.lasting_policy())
            .clone();
        // Resolved for each run, because a mounted secret moves when it is rotated.
        self.read_only()
            .iter()
            .for_each(|path| policy.limit(path, Access::Read));
        self.options
            .secret_files
            .iter()
            .for_each(|path| policy.limit(path, Access::None));
        for source in crate::lock(&self.secret_sources).iter() {
            if let SecretSource::File(path) = source {
                policy.limit(path, Access::None);
            }
        }
        policy
    }

    fn lasting_policy(&self) -> Policy {
        let mut policy = self.policy(Access::Write);
        let path = self.env.get("PATH").map_or("", String::as_str);
        let programs: Vec<_> = env::split_paths(path)
            .filter(|dir| dir.is_absolute())
            .collect();
        let linked_programs = programs
            .iter()
            .flat_map(|dir| fs::read_dir(dir).into_iter().flatten().flatten());
        let linked_programs =
            linked_programs.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let configuration = [
            "TF_CLI_CONFIG_FILE",
            "TF_PLUGIN_CACHE_DIR",
            "GIT_CONFIG_GLOBAL",
            "SSL_CERT_FILE",
        ];
        let read_only = (SYSTEM.map(PathBuf::from).into_iter())
            .chain([self.layout.root().to_owned()])
            .chain(self.home())
            .chain(env::current_exe())
            .chain(
                configuration
                    .into_iter()
                    .filter_map(|name| self.env.get(name))
                    .map(PathBuf::from),
            )
            .chain(self.settings.var_file_allowlist.iter().cloned())
            .chain(programs.iter().cloned())
            .chain(linked_programs.map(|entry| entry.path()));
        read_only.for_each(|path| policy.limit(&path, Access::Read));

        policy.set("/dev", Access::None);
        DEVICES
            .iter()
            .for_each(|name| policy.set(format!("/dev/{name}"), Access::Write));
        self.settings
            .sandbox_allow_read
            .iter()
            .for_each(|path| policy.set(path, Access::Read));
        self.settings
            .sandbox_allow_write
            .iter()
            .for_each(|path| policy.set(path, Access::Write));
        Layout::PRIVATE
            .iter()
            .for_each(|name| policy.set(self.layout.root().join(name), Access::None));
        self.settings
            .share_plan_dir
            .iter()
            .for_each(|dir| policy.set(dir.join("repos"), Access::None));
        policy
    }
}

/// The server's own programs on a run's `PATH`.
fn install_helpers(layout: &Layout, options: &Options) -> Result<()> {
    let path = options.env.iter().find(|(name, _)| name == "PATH");
    let path = path.filter(|_| options.runs.sandbox == Sandbox::On);
    let wrappers =
        ssh::PROGRAMS.map(|name| (name, path.and_then(|(_, it)| ssh::wrapper(name, it))));
    let remote = (
        checkout::REMOTE_HELPER_NAME,
        Some(checkout::REMOTE_HELPER.to_owned()),
    );
    for (name, text) in wrappers.into_iter().chain([remote]) {
        let file = layout.helpers().join(name);
        match text {
            Some(text) => {
                disk::write_atomically(&file, text)?;
                fs::set_permissions(&file, fs::Permissions::from_mode(0o755))
            }
            None => disk::remove(&file),
        }
        .at(&file)?;
    }
    Ok(())
}

/// Adds to the git configuration that `env` carries.
pub fn add_git_config(env: &mut Env, key: impl Into<String>, value: impl Into<String>) {
    let index: u32 = env
        .get("GIT_CONFIG_COUNT")
        .and_then(|count| count.parse().ok())
        .unwrap_or(0);
    env.insert(format!("GIT_CONFIG_KEY_{index}"), key.into());
    env.insert(format!("GIT_CONFIG_VALUE_{index}"), value.into());
    env.insert("GIT_CONFIG_COUNT".to_owned(), (index + 1).to_string());
}

pub fn vars<const N: usize>(pairs: [(&str, &dyn std::fmt::Display); N]) -> Env {
    pairs
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.to_string()))
        .collect()
}
