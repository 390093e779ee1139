//! Counts a pull request's projects for its combined statuses.

use landfall_core::{ProjectId, StatusState, comment::CommandName, settings::StatusScope};
use serde::{Deserialize, Serialize};

use crate::{ProjectState, PullProject, Rules, Stored, policy};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub total: usize,
    pub unplanned: usize,
    pub planning: usize,
    /// For a lock or for an upstream project.
    pub waiting: usize,
    pub plan_failed: usize,
    pub discarded: usize,
    pub skipped: Vec<ProjectId>,
    /// These two have been planned or applied, but need another plan.
    pub narrowed: usize,
    pub outdated: usize,
    pub unchanged: usize,
    pub applied: usize,
    pub apply_failed: usize,
    /// Planned, to be applied by the merge.
    pub after_merge: usize,
    pub policy_failed: usize,
}

/// The projects that the combined statuses and automerge speak for.
pub(crate) fn counted<'a>(
    stored: &'a Stored,
    rules: &'a Rules,
) -> impl Iterator<Item = &'a PullProject> {
    stored
        .projects
        .values()
        .filter(move |project| counts(project, stored, rules))
}

pub(crate) fn counts(project: &PullProject, stored: &Stored, rules: &Rules) -> bool {
    let scope = stored.tracked.scope();
    if scope.is_merged() && !project.snapshot().applies_after_merge() {
        return false;
    }
    let counts_as_reached = match rules.flags().status_scope {
        StatusScope::Reached => true,
        StatusScope::Planned => {
            *project.state() == ProjectState::Discarded
                || stored.tracked.refused.contains(project.id())
        }
    };
    project.is_attempted(scope)
        || project.last_change().is_some()
        || (project.is_reached() && counts_as_reached)
}

impl Tally {
    pub(super) fn of(stored: &Stored, rules: &Rules) -> Self {
        use ProjectState as State;
        let scope = stored.tracked.scope();
        let mut tally = Self::default();
        for project in counted(stored, rules) {
            let snapshot = project.snapshot();
            tally.total += 1;
            let state = if snapshot.is_for(scope) {
                project.state()
            } else {
                &State::Superseded
            };
            let has_failed = project.is_interrupted()
                || matches!(state, State::Retryable(_) | State::Spent { .. });
            tally.apply_failed += usize::from(has_failed);
            if let State::Planned(plan) | State::Retryable(plan) = state {
                let is_cleared = policy::allow(
                    rules.policies(),
                    &snapshot.project,
                    plan,
                    project.policy_approvals(),
                );
                tally.policy_failed += usize::from(!is_cleared);
            }
            match state {
                State::Unplanned | State::Superseded | State::Shadowed(_) | State::Closed => {
                    tally.unplanned += 1
                }
                State::Planning => tally.planning += 1,
                State::InLine(_) | State::AwaitsUpstream => tally.waiting += 1,
                State::PlanFailed { .. } => tally.plan_failed += 1,
                State::Discarded => tally.discarded += 1,
                State::Skipped { .. } => tally.skipped.push(project.id().clone()),
                State::Applying(_) | State::Retryable(_) | State::Spent { .. } => {}
                State::Planned(_) | State::Applied(_) if snapshot.narrowing().is_some() => {
                    tally.narrowed += 1
                }
                State::Planned(_) | State::Applied(_) if project.outdated().is_some() => {
                    tally.outdated += 1
                }
                _ if project.is_unchecked() && project.has_nothing_to_apply() => {
                    tally.outdated += 1
                }
                State::Applied(_) => tally.applied += 1,
                State::Planned(plan) if !plan.outline.has_changes => tally.unchanged += 1,
                State::Planned(_) => {
                    tally.after_merge +=
                        usize::from(snapshot.applies_after_merge() && scope.is_open_pull())
                }
            }
        }
        tally
    }

    /// The counts that one combined status tells. A status is sent again whenever they change, so each project's apply
    /// would otherwise cost a write for the plan too.
    pub(super) fn told_by(&self, name: CommandName) -> Self {
        match name {
            CommandName::Apply => self.clone(),
            _ => Self {
                unchanged: 0,
                applied: 0,
                apply_failed: 0,
                after_merge: 0,
                ..self.clone()
            },
        }
    }

    /// Those that have a plan, or have had it applied.
    pub fn planned(&self) -> usize {
        self.total
            - self.unplanned
            - self.planning
            - self.waiting
            - self.plan_failed
            - self.discarded
            - self.skipped.len()
    }

    pub(super) fn plan_state(&self) -> StatusState {
        self.state(self.plan_failed + self.discarded, self.planned())
    }

    pub(super) fn apply_state(&self) -> StatusState {
        self.state(
            self.apply_failed,
            self.applied + self.unchanged + self.after_merge,
        )
    }

    pub(super) fn policy_state(&self) -> StatusState {
        self.state(
            self.policy_failed + self.plan_failed + self.discarded,
            self.planned(),
        )
    }

    fn state(&self, failed: usize, done: usize) -> StatusState {
        if failed > 0 {
            StatusState::Failure
        } else if done + self.skipped.len() < self.total {
            StatusState::Pending
        } else {
            StatusState::Success
        }
    }
}
