//! The surroundings of one run or hook: its own folders, environment, sandbox and processes.

mod home;
mod process;
mod process_tree;

use std::{
    env,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use landfall_core::GitRemote;
pub use process::{Launch, Listen, Ran};

use self::process_tree::ProcessTree;
use crate::{
    Checkout, Io, disk,
    error::{At, Result},
    host::{Env, Host, add_git_config, vars},
    output::Mask,
    sandbox::{Access, Policy},
};

/// Providers put their sockets in `TMPDIR`, and a socket's whole path may have about 100 bytes.
const LONGEST_TMPDIR: usize = 80;

/// What happens to a program that goes on after it was interrupted.
#[derive(Clone, Copy, PartialEq)]
pub enum KillPolicy {
    KillAfterGrace,
    /// It may be writing state.
    NeverKill,
}

pub struct Session {
    host: Arc<Host>,
    io: Io,
    /// What every program of this session inherits.
    pub env: Env,
    /// What its programs may reach.
    pub policy: Policy,
    /// What the server may reach while it handles their files.
    pub files: Policy,
    pub mask: Mask,
    pub time_limit: Option<Duration>,
    kill_policy: KillPolicy,
    process_tree: Arc<ProcessTree>,
    dir: PathBuf,
    tmp: PathBuf,
    /// Tells the folder from one that a dead server left.
    _alive: File,
}

impl Session {
    pub async fn open(
        host: &Arc<Host>,
        checkout: Option<&Checkout>,
        io: Io,
        kill_policy: KillPolicy,
    ) -> Result<Self> {
        let make = |parent: PathBuf| {
            let mut builder = tempfile::Builder::new();
            builder
                .prefix("")
                .rand_bytes(10)
                .permissions(fs::Permissions::from_mode(0o700));
            builder
                .tempdir_in(&parent)
                .map(|dir| dir.keep())
                .at(&parent)
        };
        let dir = make(host.layout.tmp())?;
        let alive = File::open(&dir)
            .and_then(|file| file.lock().map(|()| file))
            .at(&dir)?;
        let tmp = if dir.as_os_str().len() < LONGEST_TMPDIR {
            dir.join("t")
        } else {
            make(env::temp_dir())?
        };
        let mut session = Self {
            host: host.clone(),
            env: host.env.clone(),
            policy: host
                .run_policy()
                .with(&dir, Access::Write)
                .with(&tmp, Access::Write),
            files: host
                .policy(Access::None)
                .with(&dir, Access::Write)
                .with(&tmp, Access::Write),
            mask: io
                .git_credentials
                .iter()
                .fold(host.mask.clone(), Mask::with_credentials),
            time_limit: host.settings.step_timeout,
            io,
            kill_policy,
            process_tree: Arc::new(ProcessTree::new(disk::name(&dir))),
            dir,
            tmp,
            _alive: alive,
        };
        if let Some(checkout) = checkout {
            checkout.grant(&mut session.policy);
            session.files.set(checkout.path(), Access::Write);
        }
        session
            .populate_home(checkout.map(|checkout| checkout.hook_home().to_owned()))
            .await?;
        Ok(session)
    }

    async fn populate_home(&mut self, hook_home: Option<PathBuf>) -> Result<()> {
        let layout = &self.host.layout;
        let settings = &self.host.settings;
        let home = self.home();
        let inherited = self
            .env
            .get("PATH")
            .map_or("/usr/local/bin:/usr/bin:/bin", String::as_str);
        let path = format!(
            "{inherited}:{}:{}",
            layout.root().join("bin").display(),
            layout.helpers().display()
        );
        self.env.extend(vars([
            ("PATH", &path),
            ("HOME", &home.display()),
            ("TMPDIR", &self.tmp.display()),
            ("GIT_TERMINAL_PROMPT", &0),
            (process_tree::MARKER, &disk::name(&self.dir)),
        ]));
        // Terraform remembers its version check in the home, and so would repeat it for every run.
        self.env
            .entry("CHECKPOINT_DISABLE".to_owned())
            .or_insert_with(|| "1".to_owned());
        // A shared cache that runs could write would let one pull request plant code for another.
        self.env
            .retain(|name, _| !["TF_PLUGIN_CACHE_DIR", "XDG_CACHE_HOME"].contains(&name.as_str()));
        let own_config = self.dir.join("cli.tfrc");
        if let Some(named) = self.env.get_mut("TF_CLI_CONFIG_FILE")
            && home::drop_plugin_cache(Path::new(named), &own_config).at(&own_config)?
        {
            *named = own_config.display().to_string();
        }

        let mut additions = Vec::new();
        if let Some(remote) = &self.io.git_credentials {
            additions.extend(
                git_credentials(remote, &mut self.env).map(|line| (home::GIT_CREDENTIALS, line)),
            );
        }
        if let Some(token) = &settings.tfe_token {
            let host = &settings.tfe_hostname;
            let token = token.expose();
            additions.push((
                ".terraformrc",
                format!("credentials {host:?} {{\n  token = {token:?}\n}}\n"),
            ));
        }
        // Listed out here: a folder with the server's secrets in it cannot be listed from within.
        let originals: Vec<_> = self
            .host
            .home()
            .iter()
            .flat_map(|home| disk::entries(home))
            .collect();
        let tmp = self.tmp.clone();
        let populate = move || {
            fs::create_dir_all(&tmp).at(&tmp)?;
            home::populate_home(&home, hook_home.as_deref(), &originals, &additions).at(&home)?;
            let configs = [".terraformrc", ".tofurc"].map(|name| home.join(name));
            configs
                .iter()
                .try_for_each(|config| home::drop_plugin_cache(config, config).map(drop).at(config))
        };
        self.policy.within(populate).await
    }

    pub fn home(&self) -> PathBuf {
        self.dir.join("home")
    }

    pub fn tmp(&self) -> &Path {
        &self.tmp
    }

    /// The file system's time, as [`disk::changed_at`] gives it.
    pub fn now(&self) -> Result<i64> {
        let probe = tempfile::tempfile_in(self.host.layout.tmp()).and_then(|file| file.metadata());
        probe
            .map(|metadata| disk::changed_at(&metadata))
            .at(self.host.layout.tmp())
    }

    /// Keeps what a hook wrote to its home for the pull request's later hooks and runs.
    pub async fn keep_home(&self, checkout: &Checkout) -> Result<()> {
        let home = self.home();
        let kept = checkout.hook_home().to_owned();
        fs::create_dir_all(&kept).at(&kept)?;
        let policy = self.files.clone().with(&kept, Access::Write);
        policy
            .within(move || home::keep_changes(&home, &kept).at(&home))
            .await
    }

    /// Ends whatever the programs left running.
    pub async fn end_processes(&self) {
        let process_tree = self.process_tree.clone();
        let _ = tokio::task::spawn_blocking(move || process_tree.kill()).await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Processes are left only if the caller gave up on the run.
        if self.kill_policy == KillPolicy::KillAfterGrace {
            self.process_tree.kill();
        }
        let process_tree = self.process_tree.clone();
        let dirs = [self.tmp.clone(), self.dir.clone()];
        std::thread::spawn(move || {
            process_tree.wind_down();
            dirs.iter().for_each(|dir| drop(disk::remove(dir)));
        });
    }
}

/// Points git at the credential file, and returns that file's line.
fn git_credentials(remote: &GitRemote, env: &mut Env) -> Option<String> {
    let (scheme, rest) = remote.url.split_once("://")?;
    let host = rest.split('/').next()?;
    add_git_config(env, "credential.helper", "store");
    add_git_config(
        env,
        format!("url.{scheme}://{host}/.insteadOf"),
        format!("ssh://git@{host}/"),
    );
    let escape = |text| percent_encoding::utf8_percent_encode(text, USERINFO);
    Some(format!(
        "{scheme}://{}:{}@{host}\n",
        escape(&remote.user),
        escape(remote.token.expose())
    ))
}

const USERINFO: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC
    .remove(b'_')
    .remove(b'-')
    .remove(b'.');

/// Interrupts what a dead server left running, and removes its folders, in the background.
pub fn clear_leftovers(tmp: &Path) {
    let dirs: Vec<_> = disk::entries(tmp).collect();
    std::thread::spawn(move || {
        for dir in dirs
            .iter()
            .filter(|dir| File::open(dir).is_ok_and(|file| file.try_lock().is_ok()))
        {
            ProcessTree::orphaned(disk::name(dir)).wind_down();
            let _ = disk::remove(dir);
        }
    });
}
