//! The events of a project, and the one function that takes it from state to state.

use std::sync::Arc;

use landfall_core::{ProjectId, ReportedState, Sha, outcome::PlanSummary};

use super::{Interruption, LastChange, Outdated, ProjectState, PullProject};
use crate::{
    CommandId, Plan, PolicyApproval, ProjectSnapshot, RunId, RunLink, arguments,
    locks::{Hold, Line, Resource},
};

pub(crate) enum ProjectEvent {
    /// A survey has read the project for the current change.
    Surveyed {
        snapshot: Arc<ProjectSnapshot>,
        is_reached: bool,
    },
    /// The change no longer reaches it.
    Left,
    /// It has taken over the state of this project, and its locks, by a move or a new name.
    Succeeds(Box<PullProject>),
    DependsOn(Vec<ProjectId>),
    PlanQueued {
        snapshot: Arc<ProjectSnapshot>,
        locks: Vec<Resource>,
    },
    PlanStarted(RunId),
    PlanEnded {
        reported: Option<ReportedState>,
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
    ApplyStarted {
        run: RunId,
        base_tip: Option<Sha>,
    },
    /// Its plan has no changes, and counts as applied without a run.
    ApplyNeedless {
        base_tip: Option<Sha>,
    },
    /// An apply, an import or a `state rm` has ended.
    ChangeEnded(EndedChange),
    /// A person who had been told of its interruption has acted.
    Acknowledged,
    Outdated(Outdated),
    /// A survey has found the base at this commit.
    BaseSeen(Sha),
    Merged,
    /// One of its locks is another's.
    LockLost(Line),
    /// Its pull request has ended, or its plan has no changes.
    LocksFreed,
    /// Its plan has named a state, whose lock it needs too.
    LockAdded(Resource),
    /// It needs its locks again, and with `line` has to wait for them.
    LocksClaimed {
        locks: Vec<Resource>,
        line: Option<Line>,
    },
    Discarded,
    Skipped {
        by: String,
    },
    Closed,
    /// Its scope has ended, and has let go of all locks.
    LeftOver {
        keeps_state: bool,
    },
    Reopened,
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
                self.was_reached |= is_reached;
                self.take_survey(snapshot);
            }
            ProjectEvent::Left => self.is_reached = false,
            ProjectEvent::Succeeds(former) => self.succeed(*former),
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
            ProjectEvent::PlanEnded {
                reported,
                end,
                link,
            } => {
                if self.state == State::Planning {
                    self.snapshot = self.snapshot.reporting(reported.as_ref());
                    self.take_plan(end, link);
                }
            }
            ProjectEvent::Replanned {
                snapshot,
                end,
                link,
            } => {
                if self.awaits_replan() || self.can_be_rechecked() {
                    if snapshot.revision.base != self.snapshot.revision.base {
                        self.is_unchecked = false;
                    }
                    self.snapshot = snapshot;
                    self.outdated = None;
                    match (&self.state, end) {
                        (State::Applied(_), PlanEnd::Planned { plan, .. })
                            if !plan.outline.has_changes =>
                        {
                            self.note_plan(&plan)
                        }
                        (_, end) => self.take_plan(end, link),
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
            ProjectEvent::ApplyStarted { run, base_tip } => {
                if let State::Planned(plan) | State::Retryable(plan) = &self.state {
                    self.state = State::Applying(plan.clone());
                    self.apply_link = Some(RunLink::Log(run));
                    self.is_unchecked = false;
                    self.applied_on = base_tip;
                }
            }
            ProjectEvent::ApplyNeedless { base_tip } => {
                if let State::Planned(plan) = &self.state {
                    self.state = State::Applied(plan.outline);
                    self.is_unchecked = false;
                    self.applied_on = base_tip;
                }
            }
            ProjectEvent::ChangeEnded(change) => effect = self.take_change(change),
            ProjectEvent::Acknowledged => {
                effect = self.interruption.take().map(|_| LockEffect::Acknowledge)
            }
            ProjectEvent::Outdated(why) => {
                if why == Outdated::State
                    && let Some(last_change) = &mut self.last_change
                {
                    last_change.owns_all = false;
                }
                if self.state.can_be_outdated() {
                    self.outdated = self.outdated.max(Some(why));
                }
            }
            ProjectEvent::BaseSeen(tip) => self.is_unchecked = self.is_unchecked_at(&tip),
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
            ProjectEvent::LockAdded(resource) => self.locks.push(resource),
            ProjectEvent::LocksFreed => self.locks.clear(),
            ProjectEvent::LocksClaimed { locks, line } => {
                if let Some(line) = line {
                    self.start_over(self.snapshot.clone(), State::InLine(line));
                }
                self.locks = locks;
            }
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
            ProjectEvent::LeftOver { keeps_state } => {
                if !keeps_state || matches!(self.state, State::InLine(_) | State::Unplanned) {
                    self.start_over(self.snapshot.clone(), State::Closed);
                }
                if self.interruption.is_none() {
                    self.locks.clear();
                }
                self.is_leftover = true;
            }
            // What was planned meanwhile is the base branch, and not its change.
            ProjectEvent::Reopened => {
                if std::mem::take(&mut self.is_leftover)
                    && !matches!(self.state, State::Applying(_) | State::Spent { .. })
                {
                    self.start_over(self.snapshot.clone(), State::Closed);
                }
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
        self.is_unchecked = false;
        self.applied_on = None;
        self.plan_link = None;
        self.apply_link = None;
    }

    fn succeed(&mut self, former: Self) {
        use ProjectState as State;
        if self.state == State::Unplanned && former.snapshot.is_for_same_change(&self.snapshot) {
            self.locks = former.locks;
            self.state = match former.state {
                kept @ (State::InLine(_) | State::Skipped { .. }) => kept,
                State::Planned(_) => State::Discarded,
                _ => State::Unplanned,
            };
        }
        self.last_change = self.last_change.take().or(former.last_change);
        self.interruption = self.interruption.take().or(former.interruption);
        self.is_leftover |= former.is_leftover;
        self.was_reached |= former.was_reached;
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
                let has_come_or_gone = old.presence != fresh.presence;
                if (old.is_outdated_by(&fresh) || has_come_or_gone) && state.can_be_outdated() {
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

    fn note_plan(&mut self, plan: &Plan) {
        self.planned_at = plan.asked_at;
        // No survey can see this, since the modules' code is not in the commit.
        if plan.module_reads.is_some() {
            Arc::make_mut(&mut self.snapshot).inputs_are_complete = false;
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
                self.note_plan(&plan);
                // Somebody has asked for a plan on another state than the one that was applied.
                if let Some(last) = &mut self.last_change
                    && last.state != self.snapshot.state
                {
                    last.state.clone_from(&self.snapshot.state);
                    last.owns_all = false;
                }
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

    fn note_change(&mut self, change: &EndedChange, was_applying: bool) {
        let snapshot = &change.snapshot;
        let mut owns_all =
            change.is_apply && self.last_change.as_ref().is_some_and(|it| it.owns_all);
        if was_applying && let ProjectState::Applying(plan) = &self.state {
            let is_interrupted = matches!(change.end, ChangeEnd::Interrupted { .. });
            if !plan.outline.has_changes && !snapshot.has_scripts() && !is_interrupted {
                // All that the files tell of is there, so a destroy that has failed is taken back.
                if let Some(last) = &mut self.last_change
                    && !arguments::asks_to_destroy(&snapshot.extra_args)
                    && snapshot.narrowing().is_none()
                {
                    last.destroyed = false;
                }
                return;
            }
            let imports = plan.outline.counts.is_some_and(|counts| counts.import > 0);
            owns_all = plan.starts_empty || (owns_all && !imports);
        }
        self.last_change = Some(LastChange {
            revision: snapshot.revision.clone(),
            destroyed: arguments::destroys_all(&snapshot.extra_args),
            state: snapshot.state.clone(),
            owns_all,
        });
    }

    fn take_change(&mut self, change: EndedChange) -> Option<LockEffect> {
        use ProjectState as State;
        let may_have_changed = change.may_have_changed();
        let EndedChange { run, end, .. } = change;
        let was_applying = matches!(self.state, State::Applying(_)) && !change.is_late;
        if may_have_changed {
            self.note_change(&change, was_applying);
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
            State::Spent { outline, run: own } if *own == run && end == ChangeEnd::Complete => {
                self.state = State::Applied(*outline)
            }
            State::Spent { run: own, .. } if *own == run => {}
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
            // A plan of everything passes over what is skipped, and so would never clear this.
            if matches!(self.state, State::Skipped { .. }) {
                self.state = State::Unplanned;
            }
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
    pub(super) fn can_be_outdated(&self) -> bool {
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
