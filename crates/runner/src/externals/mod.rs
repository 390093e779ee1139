//! What a checkout holds beside its commit's own files: submodules and Git LFS content.

mod address;
mod attempts;
mod gather;
mod lay;
mod transfer;

use std::{future::Future, ops::Range};

pub use address::Address;
pub(crate) use attempts::Attempts;
use landfall_core::{GitRemote, RepoId, Sha};
use serde::{Deserialize, Serialize};

use crate::{
    GitError, Mirror, Remote,
    git::{LfsFile, Listing, Mirrors},
    sandbox::{Access, Policy},
};

/// The submodules and LFS files that a checkout gets, and those that it lacks. The default is for a commit with none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Externals {
    /// The repository itself and then its submodules, each before those inside it.
    parts: Vec<Part>,
    absent: Vec<Absence>,
    keeps_pointers: bool,
}

/// One repository in a checkout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Part {
    /// Empty for the repository itself.
    path: String,
    mirror: String,
    commit: Sha,
    /// The LFS files that it gets, by their places in the commit's [`Listing`].
    lfs: Vec<Range<usize>>,
}

impl Part {
    fn has_lfs(&self, index: usize) -> bool {
        let range = self.lfs.partition_point(|range| range.end <= index);
        self.lfs.get(range).is_some_and(|it| it.contains(&index))
    }

    fn lfs_files<'a>(&self, listing: &'a Listing) -> impl Iterator<Item = &'a LfsFile> {
        let files = listing.lfs_files.iter().enumerate();
        files.filter_map(|(index, file)| self.has_lfs(index).then_some(file))
    }
}

/// Things of one kind that are absent for one reason.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Absence {
    what: String,
    reason: String,
}

/// Says whether a path of the repository, that of a submodule or of an LFS file, is needed.
type Predicate<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// What a checkout is to get. Something needed that cannot be had is an error.
#[derive(Clone, Copy)]
pub enum Need<'a> {
    /// These and nothing else, apart from what lies inside them.
    Known(Predicate<'a>),
    /// These for certain, and whatever else arrives within a few seconds.
    Unknown(Predicate<'a>),
    /// Exactly what a plan had.
    Same(&'a Externals),
}

/// How an address that a commit names is reached.
pub enum Route {
    /// A repository that the server is meant to read, with the server's credential.
    Own(RepoId, GitRemote),
    /// With no more than a run has. What comes this way serves only the repository that asked for it.
    Other(Remote),
    /// Not at all, for this reason.
    Closed(String),
}

pub trait Routes: Sync {
    fn to(&self, address: &Address) -> impl Future<Output = Result<Route, GitError>> + Send;
}

impl Externals {
    /// What the checkout lacks and why, a sentence each.
    pub fn absent(&self) -> Vec<String> {
        let sentence = |Absence { what, reason }: &Absence| {
            format!(
                "The checkout lacks {what}: {}.",
                reason.trim_end_matches('.')
            )
        };
        self.absent.iter().map(sentence).collect()
    }

    /// For reading the configuration, in which an LFS file counts by its pointer.
    pub fn with_pointers(self) -> Self {
        Self {
            keeps_pointers: !self.is_empty(),
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The mirrors whose objects the checkout borrows.
    pub(crate) fn mirrors(&self, mirrors: &Mirrors) -> impl Iterator<Item = Mirror> {
        self.parts.iter().map(|part| mirrors.named(&part.mirror))
    }

    /// Lets a run read those objects.
    pub(crate) fn grant(&self, mirrors: &Mirrors, policy: &mut Policy) {
        for mirror in self.mirrors(mirrors) {
            policy.set(mirror.git_dir().join("objects"), Access::Read);
            policy.set(mirror.lfs_objects(), Access::Read);
        }
    }
}

fn join(dir: &str, path: &str) -> String {
    if dir.is_empty() {
        path.to_owned()
    } else {
        format!("{dir}/{path}")
    }
}
