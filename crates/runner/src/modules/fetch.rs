//! Finds which edition a call means now, proves that the run may have it, and downloads it if need be.
//!
//! All that happens in a sandbox of its own, with the operator's home and the credential that the run was given. No code
//! of a pull request runs there. It contributes only an address.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use landfall_core::{
    module_source::{GitPackage, Package},
    version::Constraints,
};
use regex::Regex;
use serde_json::json;
use tokio::{sync::OnceCell, time::timeout};

use super::{
    Request,
    calls::Remote,
    store::{Entry, Record},
};
use crate::{
    Io,
    configuration::{DATA_DIR, Manifest},
    disk,
    error::{At, Result},
    output::pattern,
    session::{KillPolicy, Launch, Listen, Ran, Session},
};

/// After this, `init` is left to wait for the host and to explain.
const LONGEST_QUESTION: Duration = Duration::from_secs(30);
const CALL: &str = "m";
const DOWNLOADS: &str = "downloads";

pub struct Fetcher<'a> {
    request: Request<'a>,
    session: OnceCell<Session>,
}

/// One state of a package, which never changes.
enum Edition<'a> {
    /// Without a commit, the `ref` is one.
    Git(&'a GitPackage, Option<String>),
    Registry(&'a str, String),
}

impl<'a> Fetcher<'a> {
    pub fn new(request: Request<'a>) -> Self {
        Self {
            request,
            session: OnceCell::new(),
        }
    }

    /// `None` leaves the call to Terraform.
    pub async fn obtain(&self, call: &Remote) -> Option<Entry> {
        let edition = match &call.source.package {
            Package::Git(_) if call.version.is_some() => return None,
            Package::Git(git) => Edition::Git(
                git,
                commit_in(&self.list(&git.url, git.reference.as_deref()).await?, git)?,
            ),
            Package::Registry(address) => {
                Edition::Registry(address, self.version(call, address).await?)
            }
        };
        let (store, name) = (&self.request.runner.modules, self.name(&edition));
        let download = async {
            let _turn = store.downloads.take(&name).await;
            if store.get(&name).is_none() {
                self.download(call, &edition).await;
            }
            None
        };
        if store.get(&name).is_none() {
            self.once(format!("download {name}"), download).await;
        }
        let entry = store.get(&name).filter(|it| !it.record.has_submodules)?;
        // A registry's own credentials are the operator's, and so every run's. Git's may be one repository's.
        if let (Edition::Registry(..), Some(origin)) = (&edition, &entry.record.origin) {
            self.list(origin, None).await?;
        }
        Some(entry)
    }

    fn name(&self, edition: &Edition) -> String {
        disk::sha256(match edition {
            Edition::Git(git, commit) => {
                format!("{:?}", (&git.url, &git.reference, git.depth, commit))
            }
            Edition::Registry(address, version) => {
                format!(
                    "{} {address} {version}",
                    self.request.distribution.binary_name()
                )
            }
        })
    }

    /// The runs of one command share an answer.
    async fn once(
        &self,
        question: String,
        ask: impl Future<Output = Option<String>>,
    ) -> Option<String> {
        let Request {
            runner,
            repo,
            asked_at,
            ..
        } = self.request;
        let answer = runner.modules.answer(repo, question, asked_at);
        answer.text.get_or_init(|| Box::pin(ask)).await.clone()
    }

    /// `None` unless the repository can be read.
    async fn list(&self, url: &str, reference: Option<&str>) -> Option<String> {
        let name = reference.unwrap_or("HEAD");
        let ask = async {
            let peeled = format!("{name}^{{}}");
            let args = ["ls-remote", "--", url, name, &peeled];
            timeout(LONGEST_QUESTION, self.git(None, &args))
                .await
                .ok()?
        };
        self.once(format!("list {url} {name}"), ask).await
    }

    /// Terraform chooses it, and says so before it starts to clone.
    async fn version(&self, call: &Remote, address: &str) -> Option<String> {
        static CHOICE: LazyLock<Regex> =
            LazyLock::new(|| pattern(&format!(r"Downloading \S+ (\S+) for {CALL}\.\.\.")));
        let constraints = call
            .version
            .as_deref()
            .and_then(|it| it.parse::<Constraints>().ok());
        if let Some(exact) = constraints.as_ref().and_then(Constraints::exact) {
            return Some(exact.to_string());
        }
        let ask = async {
            let folder = self.free_folder().await?;
            let get = self.get(&folder, call, call.version.as_deref(), false);
            let output = timeout(LONGEST_QUESTION, get)
                .await
                .ok()??
                .transcript
                .text
                .to_string();
            let version = CHOICE.captures(&output)?[1].to_owned();
            // An archive has come with the answer.
            self.keep(&folder, call, &Edition::Registry(address, version.clone()))
                .await;
            Some(version)
        };
        let question = format!(
            "choose {:?}",
            (self.request.terraform, address, &call.version)
        );
        self.once(question, ask).await
    }

    async fn download(&self, call: &Remote, edition: &Edition<'_>) -> Option<()> {
        let version = match edition {
            Edition::Registry(_, version) => Some(version.as_str()),
            Edition::Git(..) => None,
        };
        let folder = self.free_folder().await?;
        self.get(&folder, call, version, true).await?;
        self.keep(&folder, call, edition).await
    }

    /// It may fail for what the call leaves out, such as providers. The manifest says whether the package has come.
    async fn get(
        &self,
        folder: &Path,
        call: &Remote,
        version: Option<&str>,
        may_clone: bool,
    ) -> Option<Ran> {
        let mut block = json!({"source": call.written});
        version
            .iter()
            .for_each(|version| block["version"] = json!(version));
        let configuration = json!({"module": {CALL: block}}).to_string();
        disk::write_atomically(&folder.join("main.tf.json"), configuration).ok()?;
        let session = self.session().await?;
        let mut launch = launch(
            session,
            self.request.terraform,
            &["get", "-no-color"],
            folder,
        );
        launch
            .env
            .retain(|name, _| !name.starts_with("TF_CLI_ARGS") && name != "TF_DATA_DIR");
        launch
            .env
            .extend((!may_clone).then(|| ("GIT_ALLOW_PROTOCOL".to_owned(), "none".to_owned())));
        Some(session.exec(launch, Listen::Quiet).await)
    }

    async fn keep(&self, folder: &Path, call: &Remote, edition: &Edition<'_>) -> Option<()> {
        let manifest = Manifest::read(&folder.join(DATA_DIR))?;
        let installed = manifest.modules.into_iter().find(|it| it.key == CALL)?;
        let relative = Path::new(DATA_DIR).join("modules").join(CALL);
        let package = folder.join(&relative);
        let module = installed.dir.strip_prefix(&relative).ok()?;
        let depth = Path::new(&call.source.subdir).iter().count();
        let mut record = Record {
            inner: module
                .ancestors()
                .nth(depth)
                .filter(|_| module.ends_with(&call.source.subdir))?
                .to_owned(),
            version: installed.version,
            origin: None,
            has_submodules: package.join(".gitmodules").symlink_metadata().is_ok(),
        };
        match edition {
            // The branch may have moved since it was listed.
            Edition::Git(_, Some(commit)) => {
                let head = self.git(Some(&package), &["rev-parse", "HEAD"]).await?;
                (head.trim() == commit).then_some(())?
            }
            Edition::Registry(..) if package.join(".git").exists() => {
                let origin = self
                    .git(Some(&package), &["config", "remote.origin.url"])
                    .await?;
                record.origin = Some(origin.trim().to_owned());
            }
            Edition::Git(_, None) | Edition::Registry(..) => {}
        }
        let (store, name, draft) = (
            self.request.runner.modules.clone(),
            self.name(edition),
            folder.join("entry"),
        );
        let keep = move || match disk::is_real_dir(&package) && store.get(&name).is_none() {
            true => store.keep(&name, &record, &package, &draft),
            false => Ok(()),
        };
        let kept = tokio::task::spawn_blocking(keep).await.ok()?;
        kept.inspect_err(|error| tracing::warn!(%error, "could not store a module"))
            .ok()
    }

    async fn git(&self, dir: Option<&Path>, args: &[&str]) -> Option<String> {
        let session = self.session().await?;
        let launch = launch(
            session,
            "git".as_ref(),
            args,
            dir.unwrap_or(&session.scratch()),
        );
        let ran = session.exec(launch, Listen::Value).await;
        ran.result.ok().map(|()| ran.value)
    }

    /// On the store's disk.
    async fn free_folder(&self) -> Option<PathBuf> {
        Some(
            self.session()
                .await?
                .room()
                .dir
                .join(DOWNLOADS)
                .join(disk::random_name()),
        )
    }

    async fn session(&self) -> Option<&Session> {
        let Request { runner, around, .. } = self.request;
        let open = async || -> Result<Session> {
            let io = Io {
                git_credentials: around.git_credentials.clone(),
                ..Io::nowhere()
            };
            let mut session = Session::new(
                &runner.host,
                runner.rooms.any().await?,
                io,
                KillPolicy::KillAfterGrace,
            )?;
            let downloads = session.room().dir.join(DOWNLOADS);
            fs::create_dir(&downloads).at(&downloads)?;
            session.open_folder(&downloads);
            session.furnish(Vec::new()).await?;
            Ok(session)
        };
        self.session.get_or_try_init(|| Box::pin(open())).await.ok()
    }
}

fn launch(session: &Session, program: &Path, args: &[&str], dir: &Path) -> Launch {
    Launch {
        title: disk::name(program).to_owned(),
        program: program.to_owned(),
        args: args.iter().map(|arg| (*arg).to_owned()).collect(),
        dir: dir.to_owned(),
        env: session.env.clone(),
        is_script: false,
        on_start: None,
    }
}

/// What `git checkout` would make of the package's `ref`, given the remote's listing. `None` if that is in doubt.
fn commit_in(listing: &str, git: &GitPackage) -> Option<Option<String>> {
    let find = |wanted: String| {
        let mut lines = listing.lines().filter_map(|line| line.split_once('\t'));
        lines
            .find(|(_, name)| *name == wanted)
            .map(|(commit, _)| commit.to_owned())
    };
    let Some(name) = &git.reference else {
        return find("HEAD".to_owned()).map(Some);
    };
    let tag = find(format!("refs/tags/{name}^{{}}")).or_else(|| find(format!("refs/tags/{name}")));
    match (tag, find(format!("refs/heads/{name}")), git.names_commit()) {
        (None, None, true) => Some(None),
        (Some(commit), None, false) | (None, Some(commit), false) => Some(Some(commit)),
        _ => None,
    }
}
