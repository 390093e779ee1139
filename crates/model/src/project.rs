//! Where a project of a pull request stands, and the one function that changes that.

use std::sync::Arc;

use landfall_core::{ProjectId, Revision, Scope, outcome::PlanSummary};
use serde::{Deserialize, Serialize};

use crate::{
    CommandId, Outline, Plan, PolicyApproval, ProjectSnapshot, Refusal, RunId, RunLink,
    asks_to_destroy,
    locks::{Hold, Line, Resource},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PullProject {
    snapshot: Arc<ProjectSnapshot>,
    state: ProjectState,
    /// The change reaches it. Otherwise it is here because it was planned by name, or applied.
    is_reached: bool,
    /// The projects of this pull request that it depends on.
    upstream: Vec<ProjectId>,
    /// Its plan or its apply no longer says how the cloud stands.
    outdated: Option<Outdated>,
    /// Set for good once this pull request may have changed its state.
    last_change: Option<LastChange>,
    /// A change whose outcome is unknown, until a person has acted on the report.
    interruption: Option<Interruption>,
    /// The locks that it holds or waits for on account of its plan.
    locks: Vec<Resource>,
    policy_approvals: Vec<PolicyApproval>,
    plan_link: Option<RunLink>,
    apply_link: Option<RunLink>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProjectState {
    Unplanned,
    /// It was planned for an earlier commit or another base branch.
    Superseded,
    Planning,
    InLine(Line),
    AwaitsUpstream,
    PlanFailed {
        was_cancelled: bool,
    },
    Planned(Arc<Plan>),
    Applying(Arc<Plan>),
    /// Its apply failed before it changed anything, so the plan may be tried again.
    Retryable(Arc<Plan>),
    /// Its apply has changed the state or may have, and did not succeed.
    Spent {
        outline: Outline,
        run: RunId,
    },
    Applied(Outline),
    Discarded,
    /// Left for later, on purpose.
    Skipped {
        by: String,
    },
    /// Planned under `--shadow`. `None` when that failed.
    Shadowed(Option<PlanSummary>),
    /// Its pull request is closed. It is kept for what it has applied, in case that is reopened.
    Closed,
}

/// Of two reasons, the later in this list stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outdated {
    /// Outputs that it reads have changed. An apply plans it again first.
    Upstream,
    /// Its pull request has been merged, so the apply plans the base branch first.
    Merged,
    /// The base branch has changed its inputs.
    Base,
    /// Another run has changed its state.
    State,
}

/// The files from which a pull request last changed a project's state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastChange {
    pub revision: Revision,
    pub destroyed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Interruption {
    pub run: RunId,
    pub reported_by: CommandId,
}

pub(crate) enum ProjectEvent {
    /// A survey has read the project for the current change.
    Surveyed {
        snapshot: Arc<ProjectSnapshot>,
        is_reached: bool,
    },
    /// The change no longer reaches it.
    Left,
    /// It has taken over the state of this project, by a move or a new name.
    Succeeds(Box<PullProject>),
    DependsOn(Vec<ProjectId>),
    PlanQueued {
        snapshot: Arc<ProjectSnapshot>,
        locks: Vec<Resource>,
    },
    PlanStarted(RunId),
    PlanEnded {
        end: PlanEnd,
        link: Option<RunLink>,
    },
    /// An apply has planned it again.
    Replanned {
        snapshot: Arc<ProjectSnapshot>,
        end: PlanEnd,
        link: Option<RunLink>,
    },
    /// The plan that it was to get is not going to come.
    CouldNotPlan,
    /// The comment that was to show its plan is not going to come.
    PlanWithheld,
    PoliciesApproved(Vec<PolicyApproval>),
    ApplyStarted(RunId),
    /// An apply, an import or a `state rm` has ended.
    ChangeEnded(EndedChange),
    /// A person who had been told of its interruption has acted.
    Acknowledged,
    Outdated(Outdated),
    Merged,
    /// One of its locks is another's.
    LockLost(Line),
    /// Its pull request has ended, and has no more use for its locks.
    LocksFreed,
    Discarded,
    Skipped {
        by: String,
    },
    Closed,
}

pub(crate) enum PlanEnd {
    Planned {
        plan: Arc<Plan>,
        policy_approvals: Vec<PolicyApproval>,
    },
    InLine(Line),
    AwaitsUpstream,
    Failed {
        was_cancelled: bool,
    },
    Shadowed(Option<PlanSummary>),
}

pub(crate) struct EndedChange {
    pub run: RunId,
    pub snapshot: Arc<ProjectSnapshot>,
    pub end: ChangeEnd,
    pub is_apply: bool,
    /// It had been reported as interrupted, so the project may have moved on since.
    pub is_late: bool,
    pub link: Option<RunLink>,
}

impl EndedChange {
    /// An apply that fails without a word may still have done something.
    pub fn may_have_changed(&self) -> bool {
        match self.end {
            ChangeEnd::NotRun => false,
            ChangeEnd::Untouched => self.is_apply,
            ChangeEnd::Partial | ChangeEnd::Complete | ChangeEnd::Interrupted { .. } => true,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ChangeEnd {
    /// The runner turned it down before its first step.
    NotRun,
    /// It failed, and shows no sign of a change.
    Untouched,
    /// It failed part of the way.
    Partial,
    Complete,
    Interrupted {
        reported_by: CommandId,
    },
}

/// What a transition asks of the project's locks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum LockEffect {
    Raise(Hold),
    /// They are no longer held for an interruption.
    Acknowledge,
}

impl PullProject {
    pub(crate) fn new(snapshot: Arc<ProjectSnapshot>) -> Self {
        Self {
            snapshot,
            state: ProjectState::Unplanned,
            is_reached: false,
            upstream: vec![],
            outdated: None,
            last_change: None,
            interruption: None,
            locks: vec![],
            policy_approvals: vec![],
            plan_link: None,
            apply_link: None,
        }
    }

    /// The project after an event. One that does not fit the state, such as the end of a plan that
    /// was discarded meanwhile, leaves it as it is.
    pub(crate) fn transition(mut self, event: ProjectEvent) -> (Self, Option<LockEffect>) {
        use ProjectState as State;
        let mut effect = None;
        match event {
            ProjectEvent::Surveyed {
                snapshot,
                is_reached,
            } => {
                self.is_reached = is_reached;
                self.take_survey(snapshot);
            }
            ProjectEvent::Left => self.is_reached = false,
            ProjectEvent::Succeeds(former) => {
                self.last_change = self.last_change.or(former.last_change);
                self.interruption = self.interruption.or(former.interruption);
            }
            ProjectEvent::DependsOn(upstream) => self.upstream = upstream,
            ProjectEvent::PlanQueued { snapshot, locks } => {
                self.start_over(snapshot, State::Planning);
                self.locks = locks;
            }
            ProjectEvent::PlanStarted(run) => {
                if self.state == State::Planning {
                    self.plan_link = Some(RunLink::Log(run));
                }
            }
            ProjectEvent::PlanEnded { end, link } => {
                if self.state == State::Planning {
                    self.take_plan(end, link);
                }
            }
            ProjectEvent::Replanned {
                snapshot,
                end,
                link,
            } => {
                let has_no_changes =
                    matches!(&end, PlanEnd::Planned { plan, .. } if !plan.outline.has_changes);
                if self.awaits_replan() {
                    self.snapshot = snapshot;
                    self.outdated = None;
                    if !(has_no_changes && matches!(self.state, State::Applied(_))) {
                        self.take_plan(end, link);
                    }
                }
            }
            ProjectEvent::CouldNotPlan => {
                let failed = PlanEnd::Failed {
                    was_cancelled: false,
                };
                match self.state {
                    State::AwaitsUpstream => self.take_plan(failed, self.plan_link.clone()),
                    State::InLine(_) | State::Planned(_) | State::Retryable(_) => {
                        self.take_plan(failed, None)
                    }
                    _ => {}
                }
            }
            ProjectEvent::PlanWithheld => self.start_over(self.snapshot.clone(), State::Unplanned),
            ProjectEvent::PoliciesApproved(approvals) => self.policy_approvals = approvals,
            ProjectEvent::ApplyStarted(run) => {
                if let State::Planned(plan) | State::Retryable(plan) = &self.state {
                    self.state = State::Applying(plan.clone());
                    self.apply_link = Some(RunLink::Log(run));
                }
            }
            ProjectEvent::ChangeEnded(change) => effect = self.take_change(change),
            ProjectEvent::Acknowledged => {
                effect = self.interruption.take().map(|_| LockEffect::Acknowledge)
            }
            ProjectEvent::Outdated(why) => {
                if self.state.can_be_outdated() {
                    self.outdated = self.outdated.max(Some(why));
                }
            }
            ProjectEvent::Merged => {
                if self.plan().is_some() {
                    self.outdated = Some(Outdated::Merged);
                } else if self.state == State::AwaitsUpstream {
                    self.outdated = None;
                }
            }
            ProjectEvent::LockLost(line) => {
                if self.plan().is_some() || self.state == State::AwaitsUpstream {
                    self.state = State::InLine(line);
                    self.outdated = None;
                }
            }
            ProjectEvent::LocksFreed => self.locks.clear(),
            ProjectEvent::Discarded => {
                self.locks.clear();
                if self.plan().is_some()
                    || matches!(
                        self.state,
                        State::Planning | State::InLine(_) | State::AwaitsUpstream
                    )
                {
                    self.state = State::Discarded;
                    self.outdated = None;
                }
            }
            ProjectEvent::Skipped { by } => {
                self.start_over(self.snapshot.clone(), State::Skipped { by });
                self.locks.clear();
            }
            ProjectEvent::Closed => {
                self.start_over(self.snapshot.clone(), State::Closed);
                self.locks.clear();
            }
        }
        (self, effect)
    }

    fn start_over(&mut self, snapshot: Arc<ProjectSnapshot>, state: ProjectState) {
        self.snapshot = snapshot;
        self.state = state;
        self.outdated = None;
        self.plan_link = None;
        self.apply_link = None;
    }

    fn take_survey(&mut self, fresh: Arc<ProjectSnapshot>) {
        use ProjectState as State;
        let old = &self.snapshot;
        let is_same_change = old.is_for_same_change(&fresh);
        match &self.state {
            State::Skipped { .. } if self.stays_skipped(&fresh) => self.snapshot = fresh,
            State::Skipped { .. } | State::Unplanned | State::Closed => {
                self.start_over(fresh, State::Unplanned)
            }
            State::Superseded => self.snapshot = fresh,
            state if is_same_change => {
                // What hooks generate may differ each time, so only another commit counts.
                let has_new_inputs = old.revision.commit != fresh.revision.commit
                    && !old.has_same_configuration(&fresh);
                let has_come_or_gone = old.presence != fresh.presence;
                if (has_new_inputs || has_come_or_gone) && state.can_be_outdated() {
                    self.outdated = self.outdated.max(Some(Outdated::Base));
                }
            }
            state => {
                // A lock that it holds outlasts the push, and a place in line does not.
                if matches!(state, State::InLine(_)) {
                    self.locks.clear();
                }
                self.start_over(fresh, State::Superseded);
            }
        }
    }

    fn take_plan(&mut self, end: PlanEnd, link: Option<RunLink>) {
        self.plan_link = link;
        self.state = match end {
            PlanEnd::Planned {
                plan,
                policy_approvals,
            } => {
                self.policy_approvals = policy_approvals;
                ProjectState::Planned(plan)
            }
            PlanEnd::InLine(line) => ProjectState::InLine(line),
            PlanEnd::AwaitsUpstream => ProjectState::AwaitsUpstream,
            PlanEnd::Failed { was_cancelled } => {
                self.locks.clear();
                ProjectState::PlanFailed { was_cancelled }
            }
            PlanEnd::Shadowed(summary) => ProjectState::Shadowed(summary),
        };
        if !self.state.can_be_outdated() {
            self.outdated = None;
        }
    }

    fn take_change(&mut self, change: EndedChange) -> Option<LockEffect> {
        use ProjectState as State;
        let may_have_changed = change.may_have_changed();
        let EndedChange { run, end, .. } = change;
        let was_applying = matches!(self.state, State::Applying(_)) && !change.is_late;
        if may_have_changed {
            self.last_change = Some(LastChange {
                revision: change.snapshot.revision.clone(),
                destroyed: asks_to_destroy(&change.snapshot.extra_args),
            });
        }
        match &self.state {
            State::Applying(plan) if was_applying => {
                self.state = match end {
                    ChangeEnd::NotRun => State::Planned(plan.clone()),
                    ChangeEnd::Untouched => State::Retryable(plan.clone()),
                    ChangeEnd::Complete => State::Applied(plan.outline),
                    ChangeEnd::Partial | ChangeEnd::Interrupted { .. } => State::Spent {
                        outline: plan.outline,
                        run,
                    },
                };
                self.apply_link = if end == ChangeEnd::NotRun {
                    None
                } else {
                    change.link
                };
            }
            // It had been reported as interrupted.
            State::Spent { outline, run: own } if *own == run => {
                if end == ChangeEnd::Complete {
                    self.state = State::Applied(*outline);
                }
            }
            // The rest are an import, or an apply whose project has been planned again since.
            State::Planned(_) | State::Retryable(_) | State::Applied(_) | State::AwaitsUpstream
                if may_have_changed =>
            {
                self.start_over(self.snapshot.clone(), State::Discarded);
                self.locks.clear();
            }
            State::Planning | State::Applying(_) | State::Spent { .. } if may_have_changed => {
                self.outdated = Some(Outdated::State)
            }
            _ => {}
        }
        if let ChangeEnd::Interrupted { reported_by } = end {
            self.interruption = Some(Interruption { run, reported_by });
            return Some(LockEffect::Raise(Hold::Interrupted));
        }
        if self.interruption.take_if(|it| it.run == run).is_some() {
            return Some(LockEffect::Acknowledge);
        }
        // An apply's locks were marked at its start.
        (may_have_changed && !was_applying).then_some(LockEffect::Raise(Hold::Applied))
    }
}

impl ProjectState {
    /// It rests on a look at the cloud, or is taking one.
    fn can_be_outdated(&self) -> bool {
        matches!(
            self,
            Self::Planning
                | Self::AwaitsUpstream
                | Self::Planned(_)
                | Self::Applying(_)
                | Self::Retryable(_)
                | Self::Spent { .. }
                | Self::Applied(_)
        )
    }
}

impl PullProject {
    pub fn id(&self) -> &ProjectId {
        self.snapshot.id()
    }

    pub fn snapshot(&self) -> &Arc<ProjectSnapshot> {
        &self.snapshot
    }

    pub fn state(&self) -> &ProjectState {
        &self.state
    }

    pub fn is_reached(&self) -> bool {
        self.is_reached
    }

    pub fn upstream(&self) -> &[ProjectId] {
        &self.upstream
    }

    pub fn outdated(&self) -> Option<Outdated> {
        self.outdated
    }

    pub fn last_change(&self) -> Option<&LastChange> {
        self.last_change.as_ref()
    }

    pub fn is_interrupted(&self) -> bool {
        self.interruption.is_some()
    }

    pub(crate) fn interruption(&self) -> Option<Interruption> {
        self.interruption
    }

    pub(crate) fn locks(&self) -> &[Resource] {
        &self.locks
    }

    pub(crate) fn policy_approvals(&self) -> &[PolicyApproval] {
        &self.policy_approvals
    }

    pub(crate) fn plan_link(&self) -> Option<&RunLink> {
        self.plan_link.as_ref()
    }

    pub(crate) fn apply_link(&self) -> Option<&RunLink> {
        self.apply_link.as_ref()
    }

    /// The plan that could be applied.
    pub fn plan(&self) -> Option<&Arc<Plan>> {
        match &self.state {
            ProjectState::Planned(plan) | ProjectState::Retryable(plan) => Some(plan),
            _ => None,
        }
    }

    /// The stored plan that it still needs.
    pub fn bundle(&self) -> Option<&str> {
        match &self.state {
            ProjectState::Planned(plan)
            | ProjectState::Retryable(plan)
            | ProjectState::Applying(plan) => Some(&plan.bundle),
            _ => None,
        }
    }

    /// Its plan, or why it has none.
    pub(crate) fn plan_for(&self, scope: &Scope) -> Result<&Arc<Plan>, Refusal> {
        if !self.snapshot.is_for(scope) {
            return Err(Refusal::HeadMoved);
        }
        Err(match &self.state {
            ProjectState::Planned(plan) | ProjectState::Retryable(plan) => return Ok(plan),
            ProjectState::Superseded => Refusal::HeadMoved,
            ProjectState::Planning => Refusal::PlanRunning,
            ProjectState::InLine(_) => Refusal::InLine,
            ProjectState::AwaitsUpstream => Refusal::Dependencies(self.upstream.clone()),
            ProjectState::PlanFailed { .. } => Refusal::PlanFailed,
            ProjectState::Spent { .. } if self.is_interrupted() => Refusal::Interrupted,
            ProjectState::Spent { .. } => Refusal::PlanSpent,
            ProjectState::Applying(_) | ProjectState::Applied(_) => Refusal::AlreadyApplied,
            ProjectState::Discarded => Refusal::PlanDiscarded,
            ProjectState::Skipped { .. } => Refusal::Skipped,
            ProjectState::Unplanned | ProjectState::Shadowed(_) | ProjectState::Closed => {
                Refusal::NoPlan
            }
        })
    }

    pub(crate) fn awaits_replan(&self) -> bool {
        matches!(self.outdated, Some(Outdated::Upstream | Outdated::Merged))
            && (self.plan().is_some()
                || matches!(
                    self.state,
                    ProjectState::AwaitsUpstream | ProjectState::Applied(_)
                ))
    }

    /// Its latest plan has been applied, or had nothing to apply.
    pub(crate) fn has_nothing_to_apply(&self) -> bool {
        match &self.state {
            ProjectState::Applied(_) => true,
            ProjectState::Planned(plan) => !plan.outline.has_changes,
            _ => false,
        }
    }

    /// The cloud is known to be as the head has it.
    pub fn is_settled(&self, scope: &Scope) -> bool {
        self.has_nothing_to_apply()
            && self.snapshot.is_for(scope)
            && self.snapshot.narrowing().is_none()
            && self.outdated.is_none()
            && self.interruption.is_none()
    }

    pub fn is_skipped(&self, scope: &Scope) -> bool {
        matches!(self.state, ProjectState::Skipped { .. }) && self.snapshot.is_for(scope)
    }

    /// A skip lasts until a push changes the project.
    pub(crate) fn stays_skipped(&self, fresh: &ProjectSnapshot) -> bool {
        matches!(self.state, ProjectState::Skipped { .. })
            && (self.snapshot.is_for_same_change(fresh)
                || self.snapshot.has_same_configuration(fresh))
    }

    /// Somebody has planned it for this change, or tried to, and has not given it up.
    pub(crate) fn is_attempted(&self, scope: &Scope) -> bool {
        use ProjectState as State;
        self.snapshot.is_for(scope)
            && !matches!(
                self.state,
                State::Unplanned | State::Superseded | State::Discarded | State::Closed
            )
    }

    /// The merge should have applied it, and that has not happened yet. It keeps its lock till then.
    pub fn is_merged_unapplied(&self, scope: &Scope) -> bool {
        scope.is_merged()
            && self.snapshot.applies_after_merge()
            && !self.is_settled(scope)
            && !self.is_skipped(scope)
            && !matches!(self.state, ProjectState::Closed | ProjectState::Shadowed(_))
    }
}
