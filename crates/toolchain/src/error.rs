//! What can go wrong. Each message is complete, since it may be all that a pull request is shown.

use std::{
    io,
    path::{Path, PathBuf},
};

use landfall_core::version::{Distribution, LocatedConstraint, Release, Version};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no {distribution} version meets these constraints:\n{}{why}",
        located(constraints)
    )]
    NoFit {
        distribution: Distribution,
        constraints: Vec<LocatedConstraint>,
        why: String,
    },
    #[error("{}:{}: {:?} is not a version, a constraint, latest, latest:<regex>, latest-allowed or min-required", .0.file, .0.line, .0.constraint)]
    VersionFile(LocatedConstraint),
    #[error("{} is not on PATH: install it, or set --default-tf-version", .0.binary_name())]
    NoDefault(Distribution),
    #[error("{0} is not installed and downloads are off: whoever runs the server can put it on PATH as {name}{version}", name = .0.distribution.binary_name(), version = .0.version)]
    DownloadsOff(Release),
    #[error("conftest is not on PATH: install it, or set policies.conftest_version")]
    NoConftest,
    #[error("no terragrunt or terragrunt<version> on PATH will do (installed: {})\n{}", listed(installed), located(wanted.as_slice()))]
    NoTerragrunt {
        wanted: Option<LocatedConstraint>,
        installed: Vec<Version>,
    },
    #[error("could not install {what}: {cause}")]
    Install { what: String, cause: Box<Error> },
    #[error("{url}: {cause}")]
    Download { url: String, cause: String },
    #[error("{0} is not signed by a trusted key (--tf-download-key adds a mirror's own)")]
    Signature(String),
    #[error("{list} does not list {archive}")]
    NotListed { list: String, archive: String },
    #[error("{0} does not match its published checksum")]
    Checksum(String),
    #[error("--tf-download-key: {} holds no usable OpenPGP public key", .0.display())]
    Key(PathBuf),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

fn located(constraints: &[LocatedConstraint]) -> String {
    constraints
        .iter()
        .map(|each| format!("  {}:{}: {}\n", each.file, each.line, each.constraint))
        .collect()
}

pub(crate) fn listed(versions: &[Version]) -> String {
    if versions.is_empty() {
        return "none".to_owned();
    }
    versions
        .iter()
        .map(Version::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io {
            path: path.to_owned(),
            cause,
        })
    }
}
