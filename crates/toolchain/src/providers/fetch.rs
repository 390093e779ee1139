//! The only way into the store: Terraform installs one provider in an empty folder, with the operator's settings.
//!
//! So mirrors, credentials, signatures and the choice of version are Terraform's own, and all that a pull request
//! contributes is a name, a constraint and checksums to meet.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use landfall_core::version::{Constraints, Version};
use serde_json::json;
use tokio::{process::Command, time::timeout};

use super::{
    Address, Env, LOCK_FILE, Package, lockfile,
    package::{layout, write_stand_in},
};

const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

pub(super) struct Request<'a> {
    pub terraform: &'a Path,
    pub address: &'a Address,
    pub want: &'a Want,
    /// Versions that need no download if they are the ones chosen.
    pub stored: &'a [Package],
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Want {
    Newest(Constraints),
    /// From an archive with one of these checksums, if there are any.
    Exactly(Version, BTreeSet<String>),
}

pub(super) struct Fetched {
    pub version: Version,
    /// The unpacked package, a link into a filesystem mirror, or a stored version's stand-in.
    pub path: PathBuf,
    /// Checksums among which Terraform found the archive's. May be empty.
    pub archives: BTreeSet<String>,
}

pub(super) async fn fetch(request: Request<'_>, env: &Env, scratch: &Path) -> io::Result<Fetched> {
    let Request {
        terraform,
        address,
        want,
        stored,
    } = request;
    let cache = scratch.join("cache");
    fs::create_dir(&cache)?;
    for package in stored {
        write_stand_in(&cache, address, &package.version)?;
    }
    let mut requirement = json!({"source": address.as_str()});
    let mut checked = BTreeSet::new();
    match want {
        Want::Newest(constraints) if *constraints == Constraints::default() => {}
        Want::Newest(constraints) => requirement["version"] = constraints.to_string().into(),
        Want::Exactly(version, archives) => {
            requirement["version"] = version.to_string().into();
            let hashes: String = archives
                .iter()
                .map(|hash| lockfile::list_item(hash))
                .collect();
            if !hashes.is_empty() {
                let lock = format!(
                    "provider \"{address}\" {{\nversion = \"{version}\"\nhashes = [{hashes}\n]\n}}\n"
                );
                fs::write(scratch.join(LOCK_FILE), lock)?;
                checked.clone_from(archives);
            }
        }
    }
    let config = json!({"terraform": {"required_providers": {"wanted": requirement}}});
    fs::write(scratch.join("main.tf.json"), config.to_string())?;

    let steers_a_project = |name: &str| {
        name.starts_with("TF_CLI_ARGS") || ["TF_DATA_DIR", "TF_WORKSPACE"].contains(&name)
    };
    let mut command = Command::new(terraform);
    command
        .args(["init", "-backend=false", "-input=false", "-no-color"])
        .current_dir(scratch)
        .env_clear();
    command.envs(env.iter().filter(|(name, _)| !steers_a_project(name)));
    command
        .env("TF_PLUGIN_CACHE_DIR", &cache)
        .env("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "1");
    command
        .env("TMPDIR", scratch)
        .env("CHECKPOINT_DISABLE", "1")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = timeout(TIME_LIMIT, command.output()).await??;
    if !output.status.success() {
        return Err(io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        ));
    }

    // Terraform 0.13 installs under `plugins` and writes no lock file.
    let installed = ["providers", "plugins"].map(|folder| {
        scratch
            .join(".terraform")
            .join(folder)
            .join(address.as_str())
    });
    let mut versions = installed.iter().flat_map(fs::read_dir).flatten().flatten();
    let version = versions.find_map(|entry| entry.file_name().to_str()?.parse().ok());
    let version = version.ok_or_else(|| io::Error::other("nothing was installed"))?;
    if checked.is_empty() {
        // Terraform records archives' checksums only from a signed list that the download matched.
        let lock = fs::read_to_string(scratch.join(LOCK_FILE))
            .ok()
            .and_then(|text| lockfile::parse(&text));
        checked = lock
            .into_iter()
            .flatten()
            .flat_map(|locked| locked.archive_hashes())
            .collect();
    }
    Ok(Fetched {
        path: cache.join(layout(address, &version)),
        version,
        archives: checked,
    })
}
