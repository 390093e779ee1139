//! What a checkout holds beside its commit's own files: submodules, Git LFS content and tags.

mod address;
mod attempts;
mod gather;
mod lack;
mod lay;
mod transfer;

use std::{future::Future, ops::Range, path::PathBuf};

pub use address::Address;
pub(crate) use attempts::Attempts;
pub use attempts::Want;
pub use lack::Kind;
use lack::{Absence, Lack};
use landfall_core::{GitRemote, RepoId, Sha};
use serde::{Deserialize, Serialize};

use crate::{
    GitError, Mirror, Remote, Runner,
    git::{LfsFile, Listing, Mirrors, Tag},
    sandbox::{Access, Policy},
};

/// The submodules and LFS files that a checkout gets, and those that it lacks. The default is for a commit with none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Externals {
    /// The repository itself and then its submodules, each before those inside it.
    parts: Vec<Part>,
    absent: Vec<Absence>,
    /// What is absent though it was asked for, a sentence each.
    warnings: Vec<String>,
    /// The same by path, on the replica that has asked.
    #[serde(skip)]
    missed: Vec<Lack>,
    keeps_pointers: bool,
    /// The paths of absent inputs, which the plan's own steps must fetch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    left_to_steps: Vec<String>,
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
    #[serde(default)]
    tags: Vec<Tag>,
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

/// Says how much a checkout depends on the submodule or the LFS file at a path of the repository.
pub type Wants<'a> = &'a (dyn Fn(&str, Kind) -> Option<Want> + Sync);

/// What a checkout is to get.
#[derive(Clone, Copy)]
pub enum Need<'a> {
    /// These, and what lies inside them.
    Chosen(Wants<'a>),
    /// What a plan had and nothing else. Only what is wanted for certain is an error when it can no longer be had.
    Same(&'a Externals, Wants<'a>),
}

/// How an address that a commit names is reached.
pub enum Route {
    /// A repository that the server is meant to read, with the server's credential.
    Own(RepoId, GitRemote),
    /// With no more than a run has. What comes this way serves only the repository that asked for it.
    Other(Remote),
    /// The same, where the server keeps its credential back. The reason is told if that fails.
    Withheld(Remote, String),
    /// Not at all, for this reason.
    Closed(String),
}

pub trait Routes: Sync {
    fn to(&self, address: &Address) -> impl Future<Output = Result<Route, GitError>> + Send;
}

impl Externals {
    /// What the checkout lacks and why, a sentence each.
    pub fn absent(&self) -> Vec<String> {
        self.absent.iter().map(Absence::sentence).collect()
    }

    /// What the reader of a run that has succeeded must know all the same.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Takes on what the checkout of the hooks lacked, unless they have `supplied` it. That is an error for what the
    /// run `needs` them to have read.
    pub fn follow_hooks(
        &mut self,
        hooks: &Self,
        supplied: impl Fn(&str, Kind) -> bool,
        needs: impl Fn(&str) -> bool,
    ) -> Result<(), GitError> {
        let is_lacking = |it: &Lack| !supplied(&it.path, it.kind);
        self.missed.retain(is_lacking);
        let mut lacks = self.missed.clone();
        for lack in hooks.missed.iter().filter(|it| is_lacking(it)) {
            let want = needs(&lack.path).then_some(Want::Certainly);
            lacks.push(Lack {
                want,
                ..lack.clone()
            });
        }
        self.warnings = lack::warnings(&lack::tolerate(lacks)?);
        Ok(())
    }

    /// `is_read` is also told whether git itself leaves the path out.
    pub fn leave_to_steps(&mut self, is_read: impl Fn(&str, bool) -> bool) {
        // Nothing else that a project needs is wanted so little.
        let read = self
            .missed
            .iter()
            .filter(|it| is_read(&it.path, it.want == Some(Want::Maybe)));
        self.left_to_steps = read.map(|it| it.path.clone()).collect();
    }

    pub(crate) fn left_to_steps(&self) -> &[String] {
        &self.left_to_steps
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

impl Runner {
    /// The path, the git directory and the commit of each submodule, after those that it lies in.
    pub fn submodules(&self, externals: &Externals) -> Vec<(String, PathBuf, Sha)> {
        let parts = externals.parts.iter().filter(|it| !it.path.is_empty());
        let located = |part: &Part| {
            let git_dir = self.mirrors.named(&part.mirror).git_dir().to_owned();
            (part.path.clone(), git_dir, part.commit.clone())
        };
        parts.map(located).collect()
    }
}

fn join(dir: &str, path: &str) -> String {
    if dir.is_empty() {
        path.to_owned()
    } else {
        format!("{dir}/{path}")
    }
}
