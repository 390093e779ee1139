//! The programs that are already on this machine.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use landfall_core::version::Version;
use tokio::{process::Command, sync::Mutex, time::timeout};

const PROBE_LIMIT: Duration = Duration::from_secs(30);

/// Changes whenever a file is replaced or rewritten: device, inode, size and time of change.
type Identity = (u64, u64, u64, i64, i64);

/// `terraform1.9.8` is taken at its word. Plain `terraform` is asked, once.
pub(crate) struct Installed {
    dirs: Vec<PathBuf>,
    probed: Mutex<HashMap<PathBuf, (Identity, Option<Version>)>>,
}

impl Installed {
    pub fn new(dirs: impl Iterator<Item = PathBuf>) -> Self {
        // In a run, a relative entry would point into the pull request's checkout.
        Self {
            dirs: dirs.filter(|dir| dir.is_absolute()).collect(),
            probed: Mutex::default(),
        }
    }

    pub fn plain(&self, name: &str) -> Option<PathBuf> {
        self.dirs
            .iter()
            .map(|dir| dir.join(name))
            .find(|path| is_program(path))
    }

    pub async fn plain_version(&self, name: &str) -> Option<(Version, PathBuf)> {
        let binary = self.plain(name)?;
        Some((self.probe(&binary).await?, binary))
    }

    pub async fn find(&self, name: &str, version: &Version) -> Option<PathBuf> {
        if let Some(binary) = self.plain(&format!("{name}{version}")) {
            return Some(binary);
        }
        self.plain_version(name)
            .await
            .filter(|(found, _)| found == version)
            .map(|(_, binary)| binary)
    }

    pub async fn all(&self, name: &str) -> BTreeMap<Version, PathBuf> {
        let mut found: BTreeMap<_, _> = self.plain_version(name).await.into_iter().collect();
        for entry in self
            .dirs
            .iter()
            .rev()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
        {
            let file_name = entry.file_name();
            let version = file_name
                .to_str()
                .and_then(|file_name| file_name.strip_prefix(name)?.parse().ok());
            if let Some(version) = version
                && is_program(&entry.path())
            {
                found.insert(version, entry.path());
            }
        }
        found
    }

    async fn probe(&self, binary: &Path) -> Option<Version> {
        let file = fs::metadata(binary).ok()?;
        let identity = (
            file.dev(),
            file.ino(),
            file.size(),
            file.ctime(),
            file.ctime_nsec(),
        );
        let mut probed = self.probed.lock().await;
        if let Some((_, version)) = probed.get(binary).filter(|(known, _)| *known == identity) {
            return version.clone();
        }
        let mut command = Command::new(binary);
        command
            .arg("--version")
            .current_dir("/")
            .env("CHECKPOINT_DISABLE", "1")
            .env_remove("TF_CLI_ARGS");
        // A failure may pass, so only an answer is remembered.
        let output = timeout(
            PROBE_LIMIT,
            command.stdin(Stdio::null()).kill_on_drop(true).output(),
        )
        .await
        .ok()?
        .ok()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let version = text
            .lines()
            .next()?
            .split_whitespace()
            .find_map(|word| word.trim_start_matches('v').parse().ok());
        probed.insert(binary.to_owned(), (identity, version.clone()));
        version
    }
}

fn is_program(path: &Path) -> bool {
    fs::metadata(path)
        .is_ok_and(|file| file.is_file() && file.len() > 0 && file.mode() & 0o111 != 0)
}
