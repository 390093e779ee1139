//! What was last done to each state. It outlives pull requests, retention and a project's renaming.

use std::collections::{BTreeMap, BTreeSet};

use landfall_core::{
    PullState, RepoId, Revision, Scope, ScopeId, Sha, StateAddress,
    outcome::{Inventory, PlanSummary},
    upgrade::Used,
};
use serde::{Deserialize, Serialize};

use crate::{Presence, ProjectSnapshot, RunId, StateRef, destroys_all};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Under the name by which it was last reached.
    pub state: StateRef,
    pub likely: Option<StateAddress>,
    pub last: Option<Change>,
    /// The change that has passed the gate and not ended.
    pub running: Option<Running>,
    /// When a change last began or ended. What looked at the cloud before that says nothing now.
    pub touched_at: i64,
    /// The inputs that the cloud is known to agree with.
    pub fingerprint: Option<String>,
    /// The default branch has had those inputs, so the last change is nobody's leftover.
    pub has_landed: bool,
    /// The branches that have had what earlier changes applied.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub earlier_branches: BTreeSet<String>,
    /// The pull request in which a comment gave variables to what is live. They may be secrets, and the ledger is kept for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variables_from: Option<ScopeId>,
    /// The same, before the scope of the last change began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    earlier_variables_from: Option<ScopeId>,
    /// The versions of the last apply that succeeded.
    pub used: Option<Used>,
    /// A digest of each output.
    pub outputs: BTreeMap<String, String>,
    pub outputs_changed: Option<OutputChange>,
    /// When a check first found that something else has changed the cloud.
    pub drifted_at: Option<i64>,
    pub has_failed_check: bool,
    /// When a check last ended, and when the cloud was last found or made to agree with `fingerprint`.
    #[serde(default)]
    pub checked_at: i64,
    #[serde(default)]
    pub agreed_at: i64,
    /// A check has found changes, and outputs that it reads are newer than that agreement.
    #[serde(default)]
    pub lags: bool,
    /// A pull request that was closed unmerged, and whose apply later changes have not wholly replaced.
    #[serde(default)]
    pub abandoned: Option<ScopeId>,
    /// Its state held no resource when it was last read.
    #[serde(default)]
    pub is_empty: bool,
    /// The commit whose inputs `fingerprint` is of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agreed_with: Option<Revision>,
    /// The default branch differs from that in a file that a remote module reads, which no fingerprint has.
    #[serde(default)]
    pub has_other_module_files: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub scope: ScopeId,
    pub run: RunId,
    pub since: i64,
}

/// An apply, an import or an edit of the state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub scope: ScopeId,
    pub origin: Origin,
    /// The branch that its pull request goes into, or the ref that was run, if that is known.
    pub branch: Option<String>,
    pub commit: Sha,
    pub by: String,
    pub began_at: i64,
    pub at: i64,
    pub run: Option<RunId>,
    pub end: End,
}

/// Where a change's files stand with its branch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    OpenPull,
    ClosedPull,
    /// They were merged, or were the branch's own.
    Branch,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// It has brought the cloud to what its commit says.
    Whole,
    /// The same, but more went into it than the project's own files, so those may equal the branch's while the cloud
    /// does not.
    Opaque,
    /// An apply in the audit log, of which it is no longer known how it was planned.
    Unknown,
    /// It has succeeded, and was narrowed, was given variables, or was a destroy, an import or an edit of the state.
    Part,
    /// Or it was interrupted.
    Failed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OutputChange {
    pub by: ScopeId,
    pub at: i64,
    /// When any other scope last changed them.
    pub by_others_at: Option<i64>,
    /// The run that may be changing them just now.
    pub run: Option<RunId>,
}

/// What a scope has to tell the ledger about one project's state.
#[derive(Debug, Clone)]
pub enum Posting {
    Began {
        run: RunId,
        may_change_outputs: bool,
    },
    /// `change` is `None` if the state is as it was.
    Ended {
        run: RunId,
        change: Option<Box<Change>>,
        /// When its plan was asked for.
        planned_at: i64,
        used: Option<Used>,
        inventory: Option<Inventory>,
        /// It has destroyed all that the state held, which is known even where the state cannot be read.
        has_emptied: bool,
    },
    /// A plan of the branch, or of what has been merged into it, was asked for at `since` and has found nothing to do.
    Agrees { since: i64 },
    /// A drift check that was asked for at `since` has read the state.
    Listed { inventory: Inventory, since: i64 },
}

impl End {
    fn is_whole(self) -> bool {
        matches!(self, Self::Whole | Self::Opaque)
    }
}

impl Origin {
    pub fn of(scope: &Scope) -> Self {
        match scope.pull().map(|pull| &pull.state) {
            Some(PullState::Open) => Self::OpenPull,
            Some(PullState::Closed) => Self::ClosedPull,
            Some(PullState::Merged { .. }) | None => Self::Branch,
        }
    }

    /// A pull request's run need not have the pull request's files.
    pub(crate) fn of_run(scope: &Scope, project: &ProjectSnapshot) -> Self {
        match project.presence {
            Presence::Head if project.revision.commit == project.revision.base => Self::Branch,
            Presence::EarlierPush => Self::Branch,
            Presence::Head | Presence::Base => Self::of(scope),
        }
    }
}

impl Entry {
    pub fn new(state: StateRef) -> Self {
        Self {
            state,
            likely: None,
            last: None,
            running: None,
            touched_at: 0,
            fingerprint: None,
            has_landed: false,
            earlier_branches: BTreeSet::new(),
            variables_from: None,
            earlier_variables_from: None,
            used: None,
            outputs: BTreeMap::new(),
            outputs_changed: None,
            drifted_at: None,
            has_failed_check: false,
            checked_at: 0,
            agreed_at: 0,
            lags: false,
            abandoned: None,
            is_empty: false,
            agreed_with: None,
            has_other_module_files: false,
        }
    }

    /// Returns the state's resources, if the posting has brought them up to date.
    pub fn post(
        &mut self,
        by: &ScopeId,
        project: &ProjectSnapshot,
        posting: Posting,
        now: i64,
    ) -> Option<Inventory> {
        self.reached_as(by.repo(), project);
        let inventory = match posting {
            Posting::Began {
                run,
                may_change_outputs,
            } => {
                self.running = Some(Running {
                    scope: by.clone(),
                    run,
                    since: now,
                });
                self.touched_at = now;
                if may_change_outputs {
                    self.change_outputs(by, Some(run), now);
                }
                None
            }
            Posting::Ended {
                run,
                change,
                planned_at,
                used,
                inventory,
                has_emptied,
            } => {
                let running = self.running.take_if(|it| it.run == run);
                let has_new_outputs = match &inventory {
                    Some(inventory) if !self.outputs.is_empty() => {
                        inventory.outputs != self.outputs
                    }
                    // It has gone on after it was reported as interrupted.
                    _ => running.is_none() && change.is_some(),
                };
                let was_changing_outputs =
                    (self.outputs_changed.as_ref()).is_some_and(|it| it.run == Some(run));
                if has_new_outputs || was_changing_outputs {
                    self.change_outputs(by, None, now);
                }
                let has_changed = change.is_some();
                if let Some(change) = change {
                    let unseen = self.drift_unseen_by(project, planned_at);
                    self.is_empty = has_emptied;
                    self.take_change(*change, running.map(|it| it.since), project);
                    self.drifted_at = self.drifted_at.or(unseen);
                }
                self.touched_at = now;
                if used.is_some() || has_changed {
                    self.note_variables(by, project, used.is_some());
                }
                self.used = used.or(self.used.take());
                inventory
            }
            Posting::Agrees { since } => {
                if self.running.is_none() && self.last.as_ref().is_none_or(|it| it.at <= since) {
                    let verdict = (self.drifted_at, self.has_failed_check, self.lags);
                    let unseen = self.drift_unseen_by(project, since);
                    self.agree(project, since);
                    self.drifted_at = unseen;
                    // A later check knows better.
                    if self.checked_at > since {
                        (self.drifted_at, self.has_failed_check, self.lags) = verdict;
                    }
                }
                None
            }
            Posting::Listed { inventory, since } => {
                self.is_untouched_since(since).then_some(inventory)
            }
        }?;
        self.outputs.clone_from(&inventory.outputs);
        self.is_empty = inventory.resources.is_empty();
        Some(inventory)
    }

    fn note_variables(&mut self, by: &ScopeId, project: &ProjectSnapshot, is_applied: bool) {
        if is_applied && destroys_all(&project.extra_args) {
            self.variables_from = None;
        } else if project.has_own_variables() {
            // A change that is narrowed, or fails halfway, leaves the rest with the earlier ones.
            let replaces_all = is_applied && project.narrowing().is_none();
            if replaces_all || self.variables_from.is_none() {
                self.variables_from = Some(by.clone());
            }
        }
    }

    /// Whose comment has the variables that a plan in `scope` needs. A revert needs those from before its pull request.
    pub fn variables_for(&self, scope: &Scope) -> Option<&ScopeId> {
        let is_own = self.last.as_ref().is_some_and(|it| it.scope == scope.id());
        let last = self.variables_from.as_ref();
        match Origin::of(scope) {
            // Unless it has been seen to do without them, it may have had the same ones before.
            Origin::ClosedPull if is_own => {
                (self.earlier_variables_from.as_ref()).or(last.filter(|_| self.agreed_at == 0))
            }
            _ if is_own => last,
            _ => self.variables_for_others(),
        }
    }

    /// Files that do without the variables are of no use to others until a branch has them.
    fn variables_for_others(&self) -> Option<&ScopeId> {
        let earlier = self.earlier_variables_from.as_ref();
        (self.variables_from.as_ref()).or(earlier.filter(|_| self.last_branch().is_none()))
    }

    /// A plan cannot undo what it has not looked for, nor what has happened since. With no earlier agreement, a later check
    /// has most likely found what the plan has.
    fn drift_unseen_by(&self, project: &ProjectSnapshot, planned_at: i64) -> Option<i64> {
        self.drifted_at
            .filter(|&at| (at > planned_at && self.agreed_at > 0) || project.may_skip_refresh())
    }

    fn reached_as(&mut self, repo: &RepoId, project: &ProjectSnapshot) {
        let address = self.state.state.take();
        let reported = project.reported.clone().or(self.state.reported.take());
        self.state = StateRef {
            reported,
            ..project.state_ref(repo)
        };
        self.state.state = self.state.state.take().or(address);
        self.likely.clone_from(&project.likely_state);
    }

    /// `since` is when it began, if it is still the one on record as running.
    fn take_change(&mut self, mut change: Change, since: Option<i64>, project: &ProjectSnapshot) {
        if let Some(last) = self
            .last
            .as_ref()
            .filter(|it| it.origin == Origin::ClosedPull && !self.has_landed)
        {
            self.abandoned = Some(last.scope.clone());
        }
        let earlier_variables_from = match &self.last {
            Some(last) if last.scope == change.scope => self.earlier_variables_from.take(),
            _ => self.variables_for_others().cloned(),
        };
        self.earlier_branches
            .extend(self.last_branch().map(str::to_owned));
        let (own, other) = match self.last.take() {
            Some(last) if last.run == change.run => (Some(last), None),
            last => (None, last),
        };
        let began_at = since.or(own.map(|it| it.began_at));
        change.began_at = began_at.unwrap_or(change.at);
        // Another change has ended meanwhile, and nobody can tell which of the two came last.
        if change.end.is_whole() && other.is_some_and(|it| Some(it.at) > began_at) {
            change.end = End::Part;
        }
        self.fingerprint = None;
        if change.end.is_whole() {
            self.agree(project, change.at);
        }
        self.earlier_variables_from = earlier_variables_from;
        self.has_landed = false;
        self.last = Some(change);
    }

    fn agree(&mut self, project: &ProjectSnapshot, at: i64) {
        if let Some(last) = self.last.as_mut().filter(|it| it.end == End::Opaque) {
            last.end = End::Whole;
        }
        self.agreed_at = at;
        self.variables_from = None;
        self.earlier_variables_from = None;
        self.agreed_with = Some(project.revision.clone());
        self.has_other_module_files = false;
        self.lags = false;
        self.abandoned = None;
        self.fingerprint = Some(project.committed_fingerprint().to_owned());
        self.drifted_at = None;
        self.has_failed_check = false;
    }

    fn change_outputs(&mut self, by: &ScopeId, run: Option<RunId>, at: i64) {
        let earlier = self.outputs_changed.take();
        let by_others_at = earlier.and_then(|it| {
            if it.by == *by {
                it.by_others_at
            } else {
                Some(it.at)
            }
        });
        self.outputs_changed = Some(OutputChange {
            by: by.clone(),
            at,
            by_others_at,
            run,
        });
    }

    /// Whether a plan that `reader` asked for at `since` may hold outputs that are no longer so. A scope sees to what it
    /// changes itself.
    pub fn has_newer_outputs(&self, reader: &ScopeId, since: i64) -> bool {
        self.outputs_changed
            .as_ref()
            .is_some_and(|it| match it.by == *reader {
                true => it.by_others_at >= Some(since),
                false => it.at >= since || it.run.is_some(),
            })
    }

    pub fn is_untouched_since(&self, since: i64) -> bool {
        self.running.is_none() && self.touched_at <= since
    }

    /// Takes a check of the default branch. `is_explained` says that the ledger knows why the two would differ.
    pub fn checked(
        &mut self,
        project: &ProjectSnapshot,
        plan: &PlanSummary,
        has_drift: bool,
        is_explained: bool,
        now: i64,
    ) {
        self.has_failed_check = false;
        self.checked_at = now;
        if plan.changed_outside || (has_drift && !is_explained) {
            self.drifted_at.get_or_insert(now);
        } else if !plan.has_changes || (!has_drift && !is_explained) {
            self.agree(project, now);
        } else if !has_drift {
            self.drifted_at = None;
        }
    }

    pub fn fail_check(&mut self, now: i64) {
        self.has_failed_check = true;
        self.checked_at = now;
    }

    /// Whether its fingerprint tells all that the cloud agrees with.
    pub(crate) fn is_told_by_fingerprint(&self) -> bool {
        self.last
            .as_ref()
            .is_none_or(|it| it.end != End::Opaque || it.origin == Origin::Branch)
    }

    /// The commit whose inputs have yet to be worked out, for an entry that was made from the audit log.
    pub fn unread_commit(&self) -> Option<&Sha> {
        let last = self
            .last
            .as_ref()
            .filter(|it| it.end == End::Whole && self.fingerprint.is_none());
        last.map(|it| &it.commit)
    }

    /// Its last change has failed, and no plan has found the cloud in order since.
    pub fn has_failed(&self) -> bool {
        self.fingerprint.is_none() && self.last.as_ref().is_some_and(|it| it.end == End::Failed)
    }

    /// The branch that has what its last change applied.
    fn last_branch(&self) -> Option<&str> {
        let last = self
            .last
            .as_ref()
            .filter(|it| self.has_landed || it.origin == Origin::Branch);
        last?.branch.as_deref()
    }

    /// It holds resources, and this branch has had what was applied to it.
    pub fn is_live_on(&self, branch: &str) -> bool {
        !self.is_empty
            && (self.last_branch() == Some(branch) || self.earlier_branches.contains(branch))
    }

    /// A branch has had what was applied to it, now or earlier, or only a check has seen it.
    pub fn is_of_branch(&self) -> bool {
        self.has_landed
            || !self.earlier_branches.is_empty()
            || self
                .last
                .as_ref()
                .is_none_or(|it| it.origin == Origin::Branch)
    }

    pub fn rename_branch(&mut self, former: &str, name: &str) {
        if let Some(last) = self
            .last
            .as_mut()
            .filter(|it| it.branch.as_deref() == Some(former))
        {
            last.branch = Some(name.to_owned());
        }
        if self.earlier_branches.remove(former) {
            self.earlier_branches.insert(name.to_owned());
        }
    }

    /// Follows the pull request of its last change, as that is closed, reopened or merged.
    pub fn follow(&mut self, pull: &Scope) {
        if let Some(last) = self.last.as_mut().filter(|it| it.origin != Origin::Branch) {
            last.origin = Origin::of(pull);
            last.branch = Some(pull.base_branch().to_owned());
            // Only the commit tells what went into it.
            if last.end == End::Opaque && pull.is_merged() && last.commit != *pull.head() {
                last.end = End::Part;
                self.fingerprint = None;
            }
        }
    }
}
