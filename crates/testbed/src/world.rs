//! One stand-in, one repository and the servers that listen to it.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Files, Hub, Launch, Pull, Server, eventually,
    hub::{Hook, PullState},
};

pub const REPO: &str = "acme/infra";
/// The host name under which Terraform finds the stand-in's module registry.
pub const REGISTRY: &str = "registry.test";
pub static API_SECRET: LazyLock<&str> = LazyLock::new(crate::new_secret);

pub struct World {
    pub hub: Arc<Hub>,
    pub binary: PathBuf,
    /// Given to every server that starts from now on.
    pub database_url: Option<String>,
    /// How long the servers must have been idle, and GitHub unasked, before work counts as done.
    pub quiet: Duration,
    /// How long anything may take.
    pub patience: Duration,
    servers: Mutex<Vec<Arc<Server>>>,
    root: TempDir,
}

impl World {
    /// Serves providers from the folder that `LANDFALL_TEST_PROVIDERS` names.
    pub fn new(binary: impl AsRef<Path>) -> Result<Self> {
        let root = tempfile::Builder::new().prefix("landfall-").tempdir()?;
        Self::in_root(binary.as_ref(), root)
    }

    /// A world whose folder is `/tmp/<name>`, for files that hold absolute paths. It must not exist.
    pub fn named(binary: impl AsRef<Path>, name: &str) -> Result<Self> {
        let mut folder = tempfile::Builder::new();
        let root = folder.prefix(name).rand_bytes(0).tempdir_in("/tmp")?;
        Self::in_root(binary.as_ref(), root)
    }

    fn in_root(binary: &Path, root: TempDir) -> Result<Self> {
        let hub = Hub::start()?;
        hub.state().create_repo(REPO)?;
        hub.state().providers = env::var_os("LANDFALL_TEST_PROVIDERS").map(PathBuf::from);
        for folder in ["home", "state", "scratch"] {
            fs::create_dir(root.path().join(folder))?;
        }
        let mirror = format!(
            "network_mirror {{\n    url = \"https://{}/providers/\"\n  }}",
            hub.hostname
        );
        let services = format!(
            r#"services = {{ "modules.v1" = "https://{}/modules/" }}"#,
            hub.hostname
        );
        fs::write(
            root.path().join("home/.terraformrc"),
            format!(
                "provider_installation {{\n  {mirror}\n}}\nhost \"{REGISTRY}\" {{\n  {services}\n}}\n"
            ),
        )?;
        fs::write(root.path().join("home/authority.pem"), &hub.authority)?;
        Ok(Self {
            hub: Arc::new(hub),
            binary: std::path::absolute(binary)?,
            database_url: None,
            quiet: Duration::from_millis(50),
            patience: Duration::from_secs(120),
            servers: Mutex::default(),
            root,
        })
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.root().join("data")
    }

    pub fn repo_config(&self) -> PathBuf {
        self.root().join("repos.yaml")
    }

    /// A path outside the servers' folders, where a script can leave a trace.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.root().join("scratch").join(name)
    }

    /// An environment in which Terraform and git trust the stand-in and call nothing else.
    pub fn env(&self) -> BTreeMap<String, OsString> {
        let authority = self.root().join("home/authority.pem");
        let variables: [(_, OsString); _] = [
            ("PATH", env::var_os("PATH").unwrap_or_default()),
            ("HOME", self.root().join("home").into()),
            ("SSL_CERT_FILE", authority.clone().into()),
            ("GIT_SSL_CAINFO", authority.into()),
            ("CHECKPOINT_DISABLE", "1".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ];
        variables
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    pub fn server(&self) -> Launch<'_> {
        Launch::new(self)
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.servers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub(crate) fn adopt(&self, server: Arc<Server>) {
        self.servers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(server);
    }

    /// The first server that is running.
    pub fn front(&self) -> Result<Arc<Server>> {
        self.servers()
            .into_iter()
            .find(|server| server.is_running())
            .context("no server is running")
    }

    /// A link that signs in to the front server's pages, once.
    pub fn admin_link(&self) -> Result<String> {
        let mut settings = serde_json::json!({"data-dir": self.data_dir()});
        if let Some(url) = &self.database_url {
            settings["database-url"] = url.as_str().into();
        }
        let file = self.scratch("admin-link.json");
        let mut command = std::process::Command::new(&self.binary);
        std::fs::write(&file, settings.to_string())?;
        command
            .env_clear()
            .envs(self.env())
            .args(["admin-link", "--atlantis-url", &self.front()?.url])
            .arg("--config")
            .arg(file);
        Ok(crate::output(&mut command)?.trim().to_owned())
    }

    /// Sends a webhook to the front server, which must accept it.
    pub fn deliver(&self, hook: &Hook) -> Result<()> {
        let (status, text) = self.front()?.deliver(hook)?;
        ensure!(
            status == 200,
            "a webhook was answered with {status}: {text}"
        );
        Ok(())
    }

    /// Commits to `main`.
    pub fn commit(&self, files: impl Into<Files>) -> Result<String> {
        self.hub.state().repo(REPO).commit("main", files)
    }

    /// Commits to `main` and sends the push webhook. It does not wait for the servers.
    pub fn push(&self, files: impl Into<Files>) -> Result<String> {
        let commit = self.commit(files)?;
        self.announce_push(REPO, "main")?;
        Ok(commit)
    }

    /// Sends a push webhook with the branch's present tip.
    pub fn announce_push(&self, repo: &str, branch: &str) -> Result<()> {
        let hook = self.hub.state().push_hook(repo, branch);
        self.deliver(&hook)
    }

    /// Opens a pull request, and does not wait for the servers.
    pub fn open(&self, files: impl Into<Files>) -> Result<Pull<'_>> {
        self.open_with(files, |_| {})
    }

    pub fn open_with(
        &self,
        files: impl Into<Files>,
        adjust: impl FnOnce(&mut PullState),
    ) -> Result<Pull<'_>> {
        let pull = self.prepare(REPO, files, adjust)?;
        pull.announce("opened")?;
        Ok(pull)
    }

    /// A pull request that no server has heard of yet.
    pub fn prepare(
        &self,
        repo: &str,
        files: impl Into<Files>,
        adjust: impl FnOnce(&mut PullState),
    ) -> Result<Pull<'_>> {
        let number = self.hub.state().repo(repo).add_pull(files, adjust)?;
        Ok(Pull::new(self, repo, number))
    }

    /// A pull request that is there already. Its replies so far count as read.
    pub fn pull(&self, repo: &str, number: usize) -> Pull<'_> {
        let pull = Pull::new(self, repo, number);
        pull.mark_read();
        pull
    }

    /// Waits until the servers have nothing left to do, and meanwhile sends the webhooks that they cause.
    pub fn settle(&self) -> Result<()> {
        let mut busy_at = Instant::now();
        eventually("the servers to go idle", self.patience, || {
            let asked_at = Instant::now();
            let mut busy = false;
            for server in self.servers() {
                busy |= server.is_busy()?;
            }
            let unsent = std::mem::take(&mut self.hub.state().unsent);
            unsent.iter().try_for_each(|hook| self.deliver(hook))?;
            if busy || !unsent.is_empty() {
                busy_at = Instant::now();
            }
            Ok((asked_at > busy_at.max(self.hub.state().last_request) + self.quiet).then_some(()))
        })
    }

    /// Each lock as `directory#pull`, sorted.
    pub fn locks(&self) -> Result<Vec<String>> {
        let (status, listing) = self.front()?.api(Method::GET, "/api/locks", &Value::Null)?;
        ensure!(status == 200, "/api/locks answered {status}: {listing}");
        let name = |lock: &Value| {
            Some(format!(
                "{}#{}",
                lock["ProjectRepoPath"].as_str()?,
                lock["PullID"].as_str()?
            ))
        };
        let locks = listing["Locks"].as_array().into_iter().flatten().map(name);
        let mut locks: Vec<_> = locks
            .collect::<Option<_>>()
            .with_context(|| format!("odd locks: {listing}"))?;
        locks.sort();
        Ok(locks)
    }

    /// A backend block that keeps the state named `name` outside every checkout.
    pub fn backend(&self, name: &str) -> String {
        let state = self.root().join("state").join(name.replace('/', "-"));
        let settings = format!(
            "path          = \"{0}.tfstate\"\n    workspace_dir = \"{0}\"",
            state.display()
        );
        format!("terraform {{\n  backend \"local\" {{\n    {settings}\n  }}\n}}\n")
    }

    /// A root module that needs no provider. Once it is applied, [`World::applied`] gives `value`.
    pub fn project(&self, name: &str, value: &str) -> String {
        let resource =
            format!("resource \"terraform_data\" \"main\" {{\n  input = \"{value}\"\n}}\n");
        format!(
            "{}{resource}output \"value\" {{\n  value = terraform_data.main.input\n}}\n",
            self.backend(name)
        )
    }

    /// The state of a project with a [`World::backend`], or null. `name@workspace` picks a workspace.
    pub fn state(&self, name: &str) -> Value {
        let file = match name.replace('/', "-").split_once('@') {
            Some((name, workspace)) => format!("{name}/{workspace}/terraform.tfstate"),
            None => format!("{}.tfstate", name.replace('/', "-")),
        };
        serde_json::from_slice(&fs::read(self.root().join("state").join(file)).unwrap_or_default())
            .unwrap_or_default()
    }

    pub fn applied(&self, name: &str) -> Option<String> {
        self.state(name)["outputs"]["value"]["value"]
            .as_str()
            .map(str::to_owned)
    }

    /// The names of the resources in a state, sorted.
    pub fn resources(&self, name: &str) -> Vec<String> {
        let state = self.state(name);
        let resources = state["resources"].as_array().into_iter().flatten();
        let mut names: Vec<_> = resources
            .filter_map(|resource| Some(resource["name"].as_str()?.to_owned()))
            .collect();
        names.sort();
        names
    }

    /// Kills the servers and removes all files, which dropping does too.
    pub fn dismantle(&self) {
        self.servers().iter().for_each(|server| server.kill());
        for folder in [self.root(), &self.hub.state().root] {
            // What cannot be removed is left to the system's care of temporary files.
            let _ = fs::remove_dir_all(folder);
        }
    }

    pub fn gate(&self, name: &str) -> Gate {
        Gate {
            path: self.scratch(name),
            patience: self.patience,
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.dismantle();
    }
}

/// Holds runs at a step, so that a test can stage a race.
pub struct Gate {
    path: PathBuf,
    patience: Duration,
}

impl Gate {
    /// A shell command that notes its arrival and waits until the gate is open or the world is gone.
    pub fn command(&self) -> String {
        format!(
            "echo >> {0}; while [ -e {0} ] && [ ! -e {0}.open ]; do sleep 0.05; done",
            self.path.display()
        )
    }

    pub fn arrivals(&self) -> usize {
        fs::read(&self.path).map_or(0, |lines| lines.len())
    }

    pub fn await_arrivals(&self, count: usize) -> Result<()> {
        eventually("a run to reach the gate", self.patience, || {
            Ok((self.arrivals() >= count).then_some(()))
        })
    }

    pub fn open(&self) -> Result<()> {
        Ok(fs::write(self.path.with_added_extension("open"), "")?)
    }
}
