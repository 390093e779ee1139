//! Chooses, downloads and verifies Terraform, OpenTofu and their providers.

mod choose;
mod download;
mod error;
mod index;
mod installed;
pub mod providers;
mod signature;
mod site;
#[cfg(test)]
mod tests;
mod turns;

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

pub use download::Progress;
pub use error::Error;
use landfall_core::{
    settings::TerraformSettings,
    version::{
        Constraints, Distribution, LocatedConstraint, Release, Version, VersionRequest,
        parse_version,
    },
};

use crate::{
    download::Downloader, error::At, index::Index, installed::Installed, site::Site, turns::Turns,
};

/// The programs that runs use: those on `PATH`, and those downloaded into the data directory.
pub struct Toolchains {
    settings: TerraformSettings,
    bin: PathBuf,
    shims: PathBuf,
    installed: Installed,
    downloader: Downloader,
    terraform: Index,
    opentofu: Index,
    conftest: Site,
    installing: Turns<String>,
}

impl Toolchains {
    /// Touches neither the disk nor the network.
    pub fn new(data_dir: &Path, settings: &TerraformSettings) -> Self {
        Self::with_path(data_dir, settings, &env::var_os("PATH").unwrap_or_default())
    }

    /// As [`Toolchains::new`], with `path` in place of this process's `PATH`.
    pub fn with_path(data_dir: &Path, settings: &TerraformSettings, path: &OsStr) -> Self {
        let data_dir = std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.to_owned());
        let bin = data_dir.join("bin");
        let downloader = Downloader::default();
        let index = |site| Index::new(site, downloader.clone(), &data_dir.join("releases"));
        Self {
            settings: settings.clone(),
            installed: Installed::new(env::split_paths(path).chain([bin.clone()])),
            bin,
            shims: data_dir.join("shims"),
            terraform: index(Site::terraform(&settings.tf_download_url)),
            opentofu: index(Site::opentofu(settings.tofu_download_url.as_ref())),
            conftest: Site::conftest(),
            downloader,
            installing: Turns::default(),
        }
    }

    /// For start-up: checks the mirror's key, and that a project with no wishes has a release. Downloads no binary.
    pub async fn check_default(&self) -> Result<Release, Error> {
        if let Some(file) = &self.settings.tf_download_key {
            signature::read_keys(file)?;
        }
        let request = VersionRequest {
            distribution: self.settings.default_tf_distribution,
            ..Default::default()
        };
        let release = self.choose(&request).await?.release;
        if !self.settings.tf_download {
            self.install(&release).await?;
        }
        Ok(release)
    }

    /// The release's binary, downloaded first if need be.
    pub async fn install(&self, release: &Release) -> Result<PathBuf, Error> {
        self.install_with_progress(release, &|_| {}).await
    }

    pub async fn install_with_progress(
        &self,
        release: &Release,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<PathBuf, Error> {
        if self.settings.tf_download {
            return self
                .obtain(
                    self.index(release.distribution).site(),
                    &release.version,
                    progress,
                )
                .await;
        }
        let found = self
            .installed
            .find(release.distribution.binary_name(), &release.version)
            .await;
        found.ok_or_else(|| Error::DownloadsOff(release.clone()))
    }

    /// A folder for the front of `PATH`, in which every name that a script may use for Terraform is this release.
    pub async fn shim_dir(&self, release: &Release) -> Result<PathBuf, Error> {
        let binary = self.install(release).await?;
        let own_name = release.distribution.binary_name();
        let version = &release.version;
        let dir = self.shims.join(format!("{own_name}{version}"));
        for name in ["terraform", own_name] {
            for link in [dir.join(name), dir.join(format!("{name}{version}"))] {
                if fs::read_link(&link).is_ok_and(|target| target == binary) {
                    continue;
                }
                fs::create_dir_all(&dir).at(&dir)?;
                let fresh = tempfile::Builder::new()
                    .make_in(&dir, |path| symlink(&binary, path))
                    .at(&dir)?;
                fresh
                    .into_temp_path()
                    .persist(&link)
                    .map_err(|failure| failure.error)
                    .at(&link)?;
            }
        }
        Ok(dir)
    }

    /// The named version, else `DEFAULT_CONFTEST_VERSION`, else `conftest` on `PATH`.
    pub async fn conftest(&self, version: Option<&Version>) -> Result<PathBuf, Error> {
        let default = || {
            env::var("DEFAULT_CONFTEST_VERSION")
                .ok()
                .and_then(|text| parse_version(&text).ok())
        };
        match version.cloned().or_else(default) {
            Some(version) => self.obtain(&self.conftest, &version, &|_| {}).await,
            None => self.installed.plain("conftest").ok_or(Error::NoConftest),
        }
    }

    /// Plain `terragrunt` if it fits, else the newest installed `terragrunt<version>` that does.
    pub async fn terragrunt(&self, wanted: Option<&LocatedConstraint>) -> Result<PathBuf, Error> {
        const NAME: &str = "terragrunt";
        // Terragrunt itself reports a constraint that it cannot read.
        let constraints = wanted.and_then(|wanted| wanted.constraint.parse::<Constraints>().ok());
        let fits = |version: &Version| {
            constraints
                .as_ref()
                .is_none_or(|constraints| constraints.allows(version))
        };
        let plain = self.installed.plain(NAME);
        if constraints.is_none()
            && let Some(plain) = &plain
        {
            return Ok(plain.clone());
        }
        let plain_version = self
            .installed
            .plain_version(NAME)
            .await
            .map(|(version, _)| version);
        let installed = self.installed.all(NAME).await;
        let newest = installed
            .iter()
            .rfind(|(version, _)| fits(version))
            .map(|(_, binary)| binary.clone());
        let chosen = match plain_version {
            Some(version) if fits(&version) => plain.or(newest),
            Some(_) => newest,
            // Some builds do not know their own version.
            None => newest.or(plain),
        };
        chosen.ok_or_else(|| Error::NoTerragrunt {
            wanted: wanted.cloned(),
            installed: installed.into_keys().collect(),
        })
    }

    fn index(&self, distribution: Distribution) -> &Index {
        match distribution {
            Distribution::Terraform => &self.terraform,
            Distribution::OpenTofu => &self.opentofu,
        }
    }

    async fn obtain(
        &self,
        site: &Site,
        version: &Version,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<PathBuf, Error> {
        let name = format!("{}{version}", site.binary);
        let _turn = self.installing.wait(name.clone()).await;
        if let Some(binary) = self.installed.find(site.binary, version).await {
            return Ok(binary);
        }
        let binary = self.bin.join(name);
        tracing::info!(program = site.binary, %version, "downloading");
        let own_key = self.settings.tf_download_key.as_deref();
        let outcome = self
            .downloader
            .install(site, version, own_key, &binary, progress)
            .await;
        outcome.map_err(|cause| Error::Install {
            what: format!("{} {version}", site.title),
            cause: cause.into(),
        })?;
        Ok(binary)
    }
}
