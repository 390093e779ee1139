//! The projects of a default branch, and how each stands with what is live.

use std::collections::BTreeMap;

use landfall_core::{
    OutputsRead, ProjectId, RepoId, ScopeId, Sha, StateAddress, StateOwner, version::Choice,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    StateRef,
    ledger::{End, Entry, Origin},
};

/// A repository's default branch, as it was last read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DefaultBranch {
    pub name: String,
    pub tip: Sha,
    pub read_at: i64,
    /// Why it could not be read since.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BranchProject {
    pub state: StateRef,
    pub likely: Option<StateAddress>,
    /// The other names that it has had there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_ids: Vec<ProjectId>,
    pub branch: String,
    /// `None` while the branch cannot be read.
    pub fingerprint: Option<String>,
    /// The same when the branch was first read. `None` for a project that has come since.
    pub first_fingerprint: Option<String>,
    /// With its state in the checkout, nothing of it outlasts a pull request.
    pub has_local_state: bool,
    /// Or why no release fits.
    pub choice: Result<Choice, String>,
    /// The lock file's version, or else the constraints.
    pub providers: BTreeMap<String, String>,
    /// Each remote module's package, with the version or `ref` that is asked for.
    pub modules: Vec<(String, String)>,
    pub reads: Vec<OutputsRead>,
}

/// How what is deployed stands with the default branch.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Live {
    /// The last apply failed or was interrupted.
    Failed,
    /// Something else has changed the cloud.
    Drifted,
    /// It was applied from a pull request that was closed unmerged, or from another branch.
    Unmerged,
    /// The branch has changes that were never applied.
    Unapplied,
    /// It was applied from a pull request that is still open.
    Ahead,
    /// It has never been applied or checked here, or the last check failed.
    Unknown,
    InSync,
}

/// Why the cloud is not as a branch has it. `By` names a scope, as far as the reader may know it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause<By = ScopeId> {
    FailedApply(By),
    Ahead(By),
    Unmerged(By),
    /// It was applied from another branch, or from a pull request that was merged into one.
    OtherBranch(By),
    Unapplied,
    /// It reads outputs that have changed since its apply.
    NewOutputs,
    /// With when a check first found it.
    Outside(i64),
}

impl<By> Cause<By> {
    pub fn by(&self) -> Option<&By> {
        match self {
            Self::FailedApply(by)
            | Self::Ahead(by)
            | Self::Unmerged(by)
            | Self::OtherBranch(by) => Some(by),
            Self::Unapplied | Self::NewOutputs | Self::Outside(_) => None,
        }
    }

    pub fn map<T>(self, name: impl FnOnce(By) -> T) -> Cause<T> {
        match self {
            Self::FailedApply(by) => Cause::FailedApply(name(by)),
            Self::Ahead(by) => Cause::Ahead(name(by)),
            Self::Unmerged(by) => Cause::Unmerged(name(by)),
            Self::OtherBranch(by) => Cause::OtherBranch(name(by)),
            Self::Unapplied => Cause::Unapplied,
            Self::NewOutputs => Cause::NewOutputs,
            Self::Outside(at) => Cause::Outside(at),
        }
    }
}

impl BranchProject {
    pub fn id(&self) -> &ProjectId {
        &self.state.project
    }

    pub fn repo(&self) -> &RepoId {
        &self.state.repo
    }

    pub fn agrees_with(&self, entry: &Entry) -> bool {
        self.fingerprint.is_some()
            && self.fingerprint == entry.fingerprint
            && entry.is_told_by_fingerprint()
            && !entry.has_other_module_files
    }

    pub fn live(&self, entry: Option<&Entry>) -> Live {
        let is_blind = self.fingerprint.is_none()
            || (self.has_local_state && entry.is_none_or(|it| it.fingerprint.is_none()))
            || entry.is_some_and(|it| it.has_failed_check);
        match self.causes(entry).as_slice() {
            [Cause::FailedApply(_), ..] => Live::Failed,
            _ if is_blind => Live::Unknown,
            [.., Cause::Outside(_)] => Live::Drifted,
            [Cause::Ahead(_), ..] => Live::Ahead,
            [Cause::Unmerged(_) | Cause::OtherBranch(_), ..] => Live::Unmerged,
            [_, ..] => Live::Unapplied,
            [] if entry.is_some_and(|it| self.agrees_with(it)) => Live::InSync,
            [] => Live::Unknown,
        }
    }

    /// What a change here has left comes first, and what something else has done comes last.
    pub fn causes(&self, entry: Option<&Entry>) -> Vec<Cause> {
        let left = entry
            .filter(|it| !self.agrees_with(it))
            .and_then(|it| left_by_change(it, Some(&self.branch)));
        let is_unapplied = self.fingerprint.is_some()
            && match entry {
                Some(entry) if entry.unread_commit().is_some() => false,
                Some(entry)
                    if entry.last.as_ref().is_some_and(|it| it.end != End::Unknown)
                        || entry.fingerprint.is_some() =>
                {
                    !self.agrees_with(entry)
                }
                _ => self.fingerprint != self.first_fingerprint,
            };
        let outside = entry.and_then(|it| it.drifted_at).map(Cause::Outside);
        let abandoned = entry
            .and_then(|it| it.abandoned.clone())
            .map(Cause::Unmerged)
            .filter(|it| Some(it) != left.as_ref());
        let lags = entry.is_some_and(|it| it.lags).then_some(Cause::NewOutputs);
        let first = left.or(is_unapplied.then_some(Cause::Unapplied));
        [first, abandoned, lags, outside]
            .into_iter()
            .flatten()
            .collect()
    }
}

/// What the last change has left in the cloud that `branch` does not have.
pub fn left_by_change(entry: &Entry, branch: Option<&String>) -> Option<Cause> {
    let last = entry.last.as_ref()?;
    let by = last.scope.clone();
    match last.origin {
        _ if entry.has_failed() => Some(Cause::FailedApply(by)),
        _ if entry.has_landed => None,
        Origin::OpenPull => Some(Cause::Ahead(by)),
        Origin::ClosedPull => Some(Cause::Unmerged(by)),
        Origin::Branch => last
            .branch
            .as_ref()
            .zip(branch)
            .is_some_and(|(own, other)| own != other)
            .then_some(Cause::OtherBranch(by)),
    }
}

/// Whether `read`, which is of a project in `repo`, is of this state's outputs.
pub fn is_read_of(
    read: &OutputsRead,
    repo: &RepoId,
    state: &StateRef,
    likely: Option<&StateAddress>,
) -> bool {
    match &read.from {
        StateOwner::Address(address) => likely.is_some_and(|it| it.may_be(address)),
        StateOwner::Dir(dir) => state.repo == *repo && state.project.dir == *dir,
    }
}
