//! A server under test, as a child process.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Method, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{
    API_SECRET, Hub, World, eventually,
    hub::{APP_ID, APP_SLUG, BOT, Hook, TOKEN, WEBHOOK_SECRET},
};

/// The settings of a server that is yet to start. They already point it at the stand-in.
#[must_use]
pub struct Launch<'w> {
    world: &'w World,
    flags: BTreeMap<String, String>,
    env: BTreeMap<String, OsString>,
    repos: Option<String>,
    own_disk: bool,
    is_unprivileged: bool,
    file_limits: Option<[u32; 2]>,
}

impl<'w> Launch<'w> {
    pub(crate) fn new(world: &'w World) -> Self {
        let launch = Self {
            world,
            flags: BTreeMap::new(),
            env: world.env(),
            repos: None,
            own_disk: false,
            is_unprivileged: false,
            file_limits: None,
        }
        .flag("gh-hostname", &world.hub.hostname)
        .flag("repo-allowlist", "localhost/acme/*")
        .flag("data-dir", world.data_dir().display())
        .flag("tf-download", false)
        .env("ATLANTIS_GH_WEBHOOK_SECRET", *WEBHOOK_SECRET)
        .env("ATLANTIS_API_SECRET", *API_SECRET)
        .env(
            "ATLANTIS_ENCRYPTION_KEY",
            "testbed-encryption-key-0123456789abcdef",
        );
        let launch = world
            .database_url
            .iter()
            .fold(launch, |launch, url| launch.flag("database-url", url));
        match &world.hub.state().app {
            Some(app) => launch
                .flag("gh-app-id", APP_ID)
                .flag("gh-app-slug", APP_SLUG)
                .flag("write-git-creds", true)
                .env("ATLANTIS_GH_APP_KEY", &app.pem),
            None => launch.flag("gh-user", BOT).env("ATLANTIS_GH_TOKEN", TOKEN),
        }
    }

    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.flags.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.insert(name.to_owned(), value.into());
        self
    }

    /// Leaves out a flag or a variable.
    pub fn without(mut self, name: &str) -> Self {
        self.flags.remove(name);
        self.env.remove(name);
        self
    }

    pub fn without_github(self) -> Self {
        [
            "gh-hostname",
            "gh-user",
            "ATLANTIS_GH_TOKEN",
            "ATLANTIS_GH_WEBHOOK_SECRET",
        ]
        .into_iter()
        .fold(self, Self::without)
    }

    /// The text of `repos.yaml`, which is kept at [`World::repo_config`].
    pub fn repos(mut self, yaml: impl ToString) -> Self {
        self.repos = Some(yaml.to_string());
        let path = self.world.repo_config();
        self.flag("repo-config", path.display())
    }

    /// Mounts a disk of its own at the data directory, as a pod has. Needs Linux and user namespaces.
    pub fn own_disk(mut self) -> Self {
        self.own_disk = true;
        self
    }

    /// Like [`Launch::own_disk`], and permissions bind the server as they bind a pod's user.
    pub fn own_disk_unprivileged(mut self) -> Self {
        self.is_unprivileged = true;
        self.own_disk()
    }

    /// How many files it may have open.
    pub fn file_limits(mut self, soft: u32, hard: u32) -> Self {
        self.file_limits = Some([soft, hard]);
        self
    }

    /// Starts the server and waits until it answers.
    pub fn start(self) -> Result<Arc<Server>> {
        let world = self.world;
        let server = Arc::new(self.prepare()?);
        server.start()?;
        world.adopt(Arc::clone(&server));
        Ok(server)
    }

    /// Expects the server not to start, and returns what it printed.
    pub fn refusal(self) -> Result<String> {
        let server = self.prepare()?;
        server.spawn()?;
        ensure!(
            !server.exit()?.success(),
            "the server exited with success:\n{}",
            server.log()
        );
        Ok(server.log())
    }

    fn prepare(mut self) -> Result<Server> {
        let world = self.world;
        if let Some(yaml) = &self.repos {
            fs::write(world.repo_config(), yaml)?;
        }
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let certificate = self.flags.get("ssl-cert-file").map(fs::read).transpose()?;
        let trusted = Certificate::from_pem_bundle(certificate.as_deref().unwrap_or_default())?;
        let scheme = certificate.map_or("http", |_| "https");
        let url = format!("{scheme}://127.0.0.1:{port}");
        self.flags
            .entry("port".to_owned())
            .or_insert(port.to_string());
        self.flags
            .entry("atlantis-url".to_owned())
            .or_insert(url.clone());

        let mut command = Command::new(&world.binary);
        let mut disk = world.data_dir();
        if self.own_disk {
            disk = world.root().join(format!("disk-{port}"));
            fs::create_dir_all(&disk).and(fs::create_dir_all(world.data_dir()))?;
            let mount = r#"mount --bind "$1" "$2" && shift 2 && exec "$@""#;
            command = Command::new("unshare");
            command.args(["--map-root-user", "--mount", "sh", "-c", mount, "sh"]);
            command.args([&disk, &world.data_dir()]);
            if self.is_unprivileged {
                command.args(["setpriv", "--bounding-set=-all", "--inh-caps=-all"]);
            }
            command.arg(&world.binary);
        }
        if let Some([soft, hard]) = self.file_limits {
            let limit = format!(r#"ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@""#);
            let inner = std::mem::replace(&mut command, Command::new("sh"));
            command.args(["-c", &limit, "sh"]);
            command.arg(inner.get_program()).args(inner.get_args());
        }
        command.arg("server").args(
            self.flags
                .iter()
                .map(|(name, value)| format!("--{name}={value}")),
        );
        // Coverage tools find their output file by this variable.
        command
            .env_clear()
            .envs(self.env)
            .envs(env::var_os("LLVM_PROFILE_FILE").map(|it| ("LLVM_PROFILE_FILE", it)));
        let log = world.root().join(format!("server-{port}.log"));
        let file = fs::File::options().create(true).append(true).open(&log)?;
        command
            .current_dir(world.root())
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file);

        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only(trusted)
            .timeout(world.patience)
            .build()?;
        let process = Mutex::new(Process {
            command,
            child: None,
        });
        Ok(Server {
            url,
            disk,
            log,
            process,
            client,
            hub: Arc::clone(&world.hub),
            patience: world.patience,
        })
    }
}

pub struct Server {
    pub url: String,
    /// Where its data directory is seen from outside.
    pub disk: PathBuf,
    log: PathBuf,
    process: Mutex<Process>,
    client: reqwest::Client,
    hub: Arc<Hub>,
    patience: Duration,
}

struct Process {
    command: Command,
    child: Option<Child>,
}

impl Server {
    fn process(&self) -> MutexGuard<'_, Process> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(&self) -> Result<()> {
        let Process { command, child } = &mut *self.process();
        *child = Some(
            command
                .spawn()
                .with_context(|| format!("cannot run {}", command.get_program().display()))?,
        );
        Ok(())
    }

    /// Starts it again after [`Server::kill`] or [`Server::exit`].
    pub fn start(&self) -> Result<()> {
        ensure!(!self.is_running(), "the server is running already");
        self.spawn()?;
        eventually("the server to be ready", self.patience, || {
            ensure!(self.is_running(), "the server exited:\n{}", self.log());
            Ok(matches!(self.get("/readyz"), Ok((200, _))).then_some(()))
        })
    }

    pub fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    pub fn pid(&self) -> Option<Pid> {
        let mut process = self.process();
        let child = process.child.as_mut()?;
        matches!(child.try_wait(), Ok(None)).then(|| Pid::from_child(child))
    }

    /// The server and, on Linux, every process below it.
    pub fn family(&self) -> Vec<Pid> {
        let mut family = Vec::from_iter(self.pid());
        let mut next = 0;
        while let Some(parent) = family.get(next) {
            for task in fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero()))
                .into_iter()
                .flatten()
                .flatten()
            {
                let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
                family.extend(
                    children
                        .split_whitespace()
                        .filter_map(|pid| Pid::from_raw(pid.parse().ok()?)),
                );
            }
            next += 1;
        }
        family
    }

    /// Ends the server and all that it started, as the loss of its machine would.
    pub fn kill(&self) {
        for pid in self.family() {
            // It may have ended by itself since.
            let _ = kill_process(pid, Signal::KILL);
        }
        if let Some(child) = &mut self.process().child {
            let _ = child.wait();
        }
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&self) -> Result<()> {
        Ok(kill_process(
            self.pid().context("the server is not running")?,
            Signal::TERM,
        )?)
    }

    /// Waits until it has ended by itself.
    pub fn exit(&self) -> Result<ExitStatus> {
        eventually("the server to exit", self.patience, || {
            Ok(self
                .process()
                .child
                .as_mut()
                .context("the server never started")?
                .try_wait()?)
        })
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// A request without credentials, for [`Server::send`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// Returns the status and the body.
    pub fn send(&self, request: RequestBuilder) -> Result<(u16, String)> {
        self.hub.wait(async {
            let response = request.send().await?;
            Ok((response.status().as_u16(), response.text().await?))
        })
    }

    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        self.send(self.request(Method::GET, path))
    }

    /// Calls the JSON API with its token. A null `body` sends none.
    pub fn api(&self, method: Method, path: &str, body: &Value) -> Result<(u16, Value)> {
        let request = self
            .request(method, path)
            .header("x-atlantis-token", *API_SECRET);
        let (status, text) = self.send(if body.is_null() {
            request
        } else {
            request.json(body)
        })?;
        Ok((
            status,
            serde_json::from_str(&text)
                .with_context(|| format!("{path} answered {status}: {text}"))?,
        ))
    }

    pub fn deliver(&self, hook: &Hook) -> Result<(u16, String)> {
        let request = self
            .request(Method::POST, "/events")
            .body(hook.body.clone());
        self.send(hook.headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, value)
        }))
    }

    pub fn is_busy(&self) -> Result<bool> {
        match self.api(Method::GET, "/status", &Value::Null) {
            Ok((_, status)) => Ok(status["in_progress_operations"] != 0),
            Err(_) if !self.is_running() => Ok(false),
            // It has closed its port and is about to exit.
            Err(error) if error.is::<reqwest::Error>() => Ok(true),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
