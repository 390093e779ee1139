//! A project's lock file and its links into the store.

use std::{
    io,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use landfall_core::version::Release;

use super::{
    Env, LOCK_FILE, Locked, Package, ProviderStore,
    folder::{Folder, read_within},
    lockfile,
    sources::Sources,
};

pub(super) const INSTALLED: &str = ".terraform/providers";
/// Host, namespace, name, version and platform.
const DEEPEST_LINK: usize = 5;
pub(super) const CONCURRENT_FETCHES: usize = 4;

/// The place and the means of one Terraform command.
#[derive(Clone, Copy)]
pub struct Project<'a> {
    pub checkout: &'a Path,
    pub dir: &'a Path,
    pub env: &'a Env,
    pub release: &'a Release,
    pub terraform: &'a Path,
}

impl Project<'_> {
    pub(super) fn folder(&self) -> io::Result<Folder> {
        Folder::open(self.checkout, self.dir)
    }

    pub(super) fn is_at_least(&self, major: u64, minor: u64) -> bool {
        (self.release.version.major, self.release.version.minor) >= (major, minor)
    }

    /// The version of each provider in the lock file. The two public registries are left out of the names.
    pub fn locked_versions(&self) -> std::collections::BTreeMap<String, String> {
        let describe = |Locked {
                            address, version, ..
                        }: Locked| {
            let name = landfall_core::upgrade::provider_key(address.as_str());
            (name.to_owned(), version.to_string())
        };
        self.locked().into_iter().flatten().map(describe).collect()
    }

    /// `None` when there is a lock file that we cannot read.
    pub(super) fn locked(&self) -> Option<Vec<Locked>> {
        if !self.is_at_least(0, 14) {
            return Some(Vec::new());
        }
        match read_within(self.checkout, &self.dir.join(LOCK_FILE)) {
            Ok(text) => lockfile::parse(&text),
            Err(error) => (error.kind() == io::ErrorKind::NotFound).then(Vec::new),
        }
    }
}

impl ProviderStore {
    /// The packages whose hashes the lock file lists, fetched if need be.
    async fn listed(&self, project: Project<'_>) -> Vec<Package> {
        let locked = project
            .locked()
            .filter(|locked| !locked.is_empty() && self.serves(project))
            .unwrap_or_default();
        let mut packages = self.all_locked(project, &locked).await;
        packages.retain(|package| is_listed(package, &locked));
        packages
    }

    /// Links those packages into the project, as `init` would have.
    pub async fn link_locked(&self, project: Project<'_>) -> Vec<Package> {
        self.unlink(project, INSTALLED);
        let mut packages = self.listed(project).await;
        let folder = project.folder();
        packages.retain(|package| {
            folder
                .as_ref()
                .is_ok_and(|folder| folder.link(&place(package), &package.dir()).is_ok())
        });
        packages
    }

    /// What the project may be linked to, to keep it from eviction.
    pub fn hold(&self, project: Project<'_>) -> Vec<Package> {
        project
            .locked()
            .iter()
            .flatten()
            .filter_map(|entry| self.stored(&entry.address, &entry.version))
            .collect()
    }

    /// The packages that Terraform would start in the project, having found their checksums in its lock file.
    pub fn verified(&self, project: Project<'_>) -> Vec<Package> {
        let locked = project
            .locked()
            .filter(|locked| !locked.is_empty() && self.serves(project));
        let (Some(locked), Ok(folder)) = (locked, project.folder()) else {
            return Vec::new();
        };
        let mut packages = self.hold(project);
        packages.retain(|package| {
            is_listed(package, &locked) && folder.links_to(&place(package), &package.dir())
        });
        packages
    }

    /// Removes the links into the store from one of the project's folders.
    pub(super) fn unlink(&self, project: Project<'_>, folder: &str) {
        // Whatever stays is for Terraform to trip over and report.
        let _ = project.folder().and_then(|dir| {
            dir.descend(folder.as_ref())?
                .unlink_all(self.dir(), DEEPEST_LINK)
        });
    }

    /// Terraform 0.12 has no provider addresses, and a run with sources of its own must get what they hold.
    pub(super) fn serves(&self, project: Project<'_>) -> bool {
        project.is_at_least(0, 13)
            && Sources::of(project.env, project.dir)
                .are_plainly(&Sources::of(&self.env, self.dir()))
    }

    pub(super) async fn all_locked(&self, project: Project<'_>, locked: &[Locked]) -> Vec<Package> {
        let fetches: Vec<_> = locked
            .iter()
            .map(|entry| self.locked(project.terraform, entry))
            .collect();
        let packages: Vec<_> = stream::iter(fetches)
            .buffered(CONCURRENT_FETCHES)
            .collect()
            .await;
        packages.into_iter().flatten().collect()
    }
}

/// Where Terraform looks for the package, from the project's directory.
pub(super) fn place(package: &Package) -> PathBuf {
    Path::new(INSTALLED).join(package.layout())
}

fn is_listed(package: &Package, locked: &[Locked]) -> bool {
    locked.iter().any(|entry| {
        package.matches(entry)
            && package
                .hash()
                .is_some_and(|hash| entry.hashes.contains(hash))
    })
}
