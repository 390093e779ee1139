//! Gets the Terraform releases that the sample needs.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use landfall_core::{
    settings::{Settings, TerraformSettings},
    version::{Distribution, Release},
};
use landfall_toolchain::Toolchains;
use url::Url;

pub const VERSIONS: [&str; 3] = ["1.5.7", "1.9.8", "1.15.5"];

/// Returns a `PATH` that has them all. What is lacking is kept in the user's cache folder for the next time.
pub async fn provide(download_url: Option<Url>) -> Result<OsString> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|cache| cache.is_absolute());
    let cache = cache
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("HOME is not set")?
        .join("landfall-demo");
    let bin = cache.join("bin");
    fs::create_dir_all(&bin).with_context(|| format!("cannot create {}", bin.display()))?;

    let defaults = Settings::default().terraform;
    let installed = Toolchains::new(
        &cache,
        &TerraformSettings {
            tf_download: false,
            ..defaults.clone()
        },
    );
    let tf_download_url = download_url.unwrap_or(defaults.tf_download_url.clone());
    let downloads = Toolchains::new(
        &cache,
        &TerraformSettings {
            tf_download_url,
            ..defaults
        },
    );
    for version in VERSIONS {
        let release = Release {
            distribution: Distribution::Terraform,
            version: version.parse()?,
        };
        if installed.install(&release).await.is_ok() {
            continue;
        }
        eprintln!("Getting {release} into {}", bin.display());
        if let Err(first) = from_conda_forge(version, &bin) {
            let downloaded = downloads.install(&release).await;
            downloaded.with_context(|| {
                format!("cannot get {release} from conda-forge ({first:#}), nor download it")
            })?;
        }
    }
    Ok(env::join_paths(
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).chain([bin]),
    )?)
}

fn from_conda_forge(version: &str, bin: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(bin)?;
    let prefix = scratch.path().join("package");
    let mut create = Command::new("micromamba");
    create.args([
        "create",
        "--yes",
        "--quiet",
        "--no-deps",
        "--override-channels",
        "--channel",
        "conda-forge",
    ]);
    landfall_testbed::output(
        create
            .arg("--prefix")
            .arg(&prefix)
            .arg(format!("terraform={version}")),
    )?;
    Ok(fs::rename(
        prefix.join("bin/terraform"),
        bin.join(format!("terraform{version}")),
    )?)
}
