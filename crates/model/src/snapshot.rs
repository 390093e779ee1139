//! A project as one revision has it.

use std::sync::Arc;

use landfall_core::{
    ApplyMode, OutputsRead, Project, ProjectId, RepoDir, RepoId, ReportedState, Revision, Scope,
    Sha, StateAddress,
    inputs::Inputs,
    outcome::{Finding, Origin},
    upgrade::Edits,
    version::{LocatedConstraint, VersionRequest},
    workflow::{Step, Workflow},
};
use serde::{Deserialize, Serialize};

use crate::{Narrowing, arguments};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProjectSnapshot {
    pub project: Project,
    /// The head and the base branch of the change that this was read for.
    pub head: Sha,
    pub base_branch: String,
    /// Where its files are.
    pub revision: Revision,
    pub presence: Presence,
    /// No file gives its directory this workspace: a comment has named it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unlisted: bool,
    /// Why it is part of the change.
    pub reasons: Vec<String>,
    /// The arguments of its plan.
    pub extra_args: Vec<String>,
    pub version: VersionRequest,
    pub inputs: Inputs,
    /// Without arguments, its plan and its apply can read no file of the repository but these.
    #[serde(default)]
    pub inputs_are_complete: bool,

    /// A digest of its parsed inputs.
    pub fingerprint: String,
    /// As in [`committed_fingerprint`], where that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed: Option<String>,
    /// The other states whose outputs it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<OutputsRead>,
    pub findings: Vec<Finding>,
    pub has_backend: bool,
    /// A digest of its state's address, if that is certain. The address may hold a password.
    pub state: Option<String>,
    /// The best guess at that address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub likely_state: Option<StateAddress>,
    /// The state that its plan has named, where the code leaves that open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported: Option<ReportedState>,
    /// The projects whose state it takes over, by being moved or renamed.
    pub former_ids: Vec<ProjectId>,
    pub terragrunt: Option<Terragrunt>,
    /// The versions that the pull request asks for anew. Only a plan looks for them.
    #[serde(default, skip_serializing_if = "Edits::is_empty")]
    pub edits: Edits,
}

/// Which commit holds the project's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Head,
    /// The pull request deletes it.
    Base,
    /// The pull request added it, applied it and took it back.
    EarlierPush,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Terragrunt {
    pub version_constraint: Option<LocatedConstraint>,
    /// The directory of the `terragrunt.stack.hcl` that generates this unit.
    pub stack: Option<RepoDir>,
    pub has_dependencies: bool,
    #[serde(default)]
    pub origin: Origin,
}

/// All that is known about which state a project reaches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StateRef {
    pub repo: RepoId,
    pub project: ProjectId,
    /// As in [`ProjectSnapshot::state`].
    pub state: Option<String>,
    /// As in [`ProjectSnapshot::reported`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported: Option<ReportedState>,
}

fn address<'a>(state: &'a Option<String>, reported: &'a Option<ReportedState>) -> Option<&'a str> {
    state.as_deref().or(reported.as_ref().map(|it| &*it.digest))
}

impl StateRef {
    /// A digest of its address, by the code or else by a plan.
    pub fn address(&self) -> Option<&str> {
        address(&self.state, &self.reported)
    }

    /// Whether a change to one may outdate a plan of the other. A reported address never tells two apart.
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.may_be(other) || (self.address().is_some() && self.address() == other.address())
    }

    /// Two names in one directory and workspace are taken for two states, as Atlantis takes them.
    /// A project without a name may be any of the named ones, before it got its name.
    pub fn may_be(&self, other: &Self) -> bool {
        if let (Some(own), Some(theirs)) = (&self.state, &other.state) {
            return own == theirs;
        }
        let own = &self.project;
        let theirs = &other.project;
        self.repo == other.repo
            && own.has_same_place(theirs)
            && (own.name == theirs.name || own.name.is_none() || theirs.name.is_none())
    }
}

impl ProjectSnapshot {
    pub fn id(&self) -> &ProjectId {
        &self.project.id
    }

    /// Its own, and then its former ones.
    pub fn ids(&self) -> impl Iterator<Item = &ProjectId> {
        std::iter::once(self.id()).chain(&self.former_ids)
    }

    /// What the ledger compares with the default branch, which is read without hooks.
    pub fn committed_fingerprint(&self) -> &str {
        self.committed.as_ref().unwrap_or(&self.fingerprint)
    }

    pub fn is_for(&self, scope: &Scope) -> bool {
        self.head == *scope.head() && self.base_branch == scope.base_branch()
    }

    pub(crate) fn is_for_same_change(&self, other: &Self) -> bool {
        self.head == other.head && self.base_branch == other.base_branch
    }

    pub fn state_ref(&self, repo: &RepoId) -> StateRef {
        StateRef {
            repo: repo.clone(),
            project: self.id().clone(),
            state: self.state.clone(),
            reported: self.reported.clone(),
        }
    }

    /// As in [`StateRef::address`].
    pub fn address(&self) -> Option<&str> {
        address(&self.state, &self.reported)
    }

    /// Only a plan can tell which state it has.
    pub(crate) fn has_open_address(&self) -> bool {
        self.state.is_none() && !self.has_local_state()
    }

    /// With the state that a plan of it has named.
    pub(crate) fn reporting(self: &Arc<Self>, state: Option<&ReportedState>) -> Arc<Self> {
        let state = state.filter(|_| self.has_open_address());
        let mut snapshot = self.clone();
        if self.reported.as_ref() != state {
            Arc::make_mut(&mut snapshot).reported = state.cloned();
        }
        snapshot
    }

    /// Destroying a project that the head no longer has is what the head asks for, and no commit asks for an unlisted workspace.
    pub fn narrowing(&self) -> Option<Narrowing> {
        let is_gone = self.presence != Presence::Head || self.is_unlisted;
        arguments::narrowings(&self.extra_args)
            .find(|narrowing| !(is_gone && *narrowing == Narrowing::Destroy))
    }

    /// Its plan was given variables in a comment, which no commit has.
    pub fn has_own_variables(&self) -> bool {
        arguments::sets_variables(&self.extra_args)
    }

    /// Its plan may not have looked at the cloud.
    pub fn may_skip_refresh(&self) -> bool {
        let of_step = arguments::of_plan_step(self.project.workflow.as_ref());
        arguments::may_skip_refresh(&self.extra_args)
            || of_step.is_some_and(arguments::may_skip_refresh)
    }

    /// A variable from a comment may name any file.
    pub fn has_complete_inputs(&self) -> bool {
        self.inputs_are_complete && !self.has_own_variables()
    }

    pub fn has_scripts(&self) -> bool {
        self.project
            .workflow
            .as_ref()
            .is_some_and(Workflow::has_scripts)
    }

    /// Its state lies in the checkout, so it belongs to one pull request alone.
    pub fn has_local_state(&self) -> bool {
        !self.has_backend && self.project.workflow.is_none()
    }

    pub fn applies_after_merge(&self) -> bool {
        self.project.apply_mode == ApplyMode::AfterMerge
    }

    /// What hooks generate may differ each time, so only another commit counts.
    pub(crate) fn is_outdated_by(&self, fresh: &Self) -> bool {
        self.revision.commit != fresh.revision.commit && !self.has_same_configuration(fresh)
    }

    /// Whether both would run the same steps on the same inputs.
    pub(crate) fn has_same_configuration(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
            && self.presence == other.presence
            && self.version.pinned == other.version.pinned
            && self.project.workflow == other.project.workflow
    }
}

/// What the ledger knows a project's inputs by. `fingerprint` is of the commit alone, without what hooks and submodules
/// bring, and the variables that the workflow sets count too.
pub fn committed_fingerprint(project: &Project, fingerprint: String) -> String {
    let steps = project.workflow.iter().flat_map(|it| &it.plan);
    let words: Vec<_> = steps.flat_map(variable_words).collect();
    match words.is_empty() {
        true => fingerprint,
        false => landfall_core::digest(&format!("{fingerprint} {words:?}")),
    }
}

/// What a step says, if it gives the plan variables.
fn variable_words(step: &Step) -> Vec<&String> {
    let names_one = |text: &str| ["TF_VAR_", "-var"].iter().any(|it| text.contains(it));
    match step {
        Step::BuiltIn { extra_args, .. } if arguments::sets_variables(extra_args) => {
            extra_args.iter().collect()
        }
        Step::SetEnv { name, value } if names_one(name) || names_one(value) => vec![name, value],
        Step::EnvFrom { name, script } if names_one(name) => vec![name, &script.command],
        Step::Run { script, .. } | Step::MultiEnv { script, .. } if names_one(&script.command) => {
            vec![&script.command]
        }
        _ => vec![],
    }
}
