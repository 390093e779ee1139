//! Where each project stands and what it waits for, as a person needs it in order to go on.

use std::collections::{BTreeMap, BTreeSet};

use landfall_core::{
    Approvers, Locking, ProjectId, PullRequest, Scope,
    comment::{CommandName, Target},
};

use crate::{
    Command, CommandKind, CommandSpec, Coverage, Lack, Narrowing, Outdated, Phase, Plan, Presence,
    ProjectState, PullProject, Refusal, Rules, ScopeState, Shown, Stored, asks_to_destroy,
    freeze::Frozen,
    gate,
    locks::{Holder, LockTable},
    policy,
    requirements::{self, Evidence, Judge},
    status,
};

/// What the engine has found out for a `status`.
pub struct Facts {
    pub live: PullRequest,
    pub applies_off: bool,
    /// One that holds, for each project that has a plan.
    pub freezes: BTreeMap<ProjectId, Frozen>,
    /// For the apply of each project that has a plan, as far as the forge has answered.
    pub evidence: BTreeMap<ProjectId, Evidence>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    pub reach: Reach,
    /// An apply merges the pull request, also one that has nothing left to do.
    pub automerges: bool,
    /// The commands that have no result yet, in order.
    pub work: Vec<Work>,
    /// What needs attention most comes first.
    pub groups: Vec<Group>,
    /// The projects that an apply of every plan would have to exclude.
    pub in_the_way: Vec<ProjectId>,
}

/// Whether the groups hold all the projects that there are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reach {
    Known,
    /// A command is about to find them.
    Coming,
    Unknown,
    /// The last plan failed before it came to a project.
    Failed,
    /// The pull request is closed or merged, and only what is unfinished is left.
    Ended,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Work {
    pub command: CommandName,
    /// Empty when no person asked.
    pub user: String,
    pub has_begun: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Group {
    pub standing: Standing,
    pub projects: Vec<ProjectId>,
    /// They have plans, which the merge applies and no comment can.
    pub is_applied_by_merge: bool,
    /// The pull request deletes them, and they are to be destroyed.
    pub is_deleted: bool,
    /// How their plans, which are still to be applied, were narrowed.
    pub narrowing: Option<Narrowing>,
    /// The projects that any of these waits for.
    pub upstream: BTreeSet<ProjectId>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Interrupted,
    /// Its apply has failed after changing the state.
    Spent,
    /// Its apply has failed with no sign of a change, and may be tried again.
    Retryable,
    PlanFailed,
    PlanCancelled,
    PlanRefused,
    Unplanned,
    Superseded,
    Discarded,
    Outdated(Outdated),
    /// The base has moved, and its inputs are not complete.
    Unchecked,
    /// Nothing is left of a plan that covered only part of it.
    Narrowed(Narrowing),
    Ready,
    /// It has a plan that cannot be applied yet.
    Waits(Wait),
    InLine(Holder),
    AwaitsUpstream,
    Planning,
    Applying,
    Skipped,
    Applied,
    Unchanged,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Policies,
    Approval,
    /// With how many of them have approved.
    Approvers(Approvers, usize),
    NewApproval,
    ChangesRequested(Vec<String>),
    /// With the forge's reason.
    Mergeable(String),
    /// The forge has not said whether the requirements hold.
    Forge,
    Upstream,
    Lock(Holder),
    Freeze(Frozen),
    AppliesOff,
    /// Its comment is on its way.
    Publication,
}

/// Why a comment's command has had no project to work on.
#[derive(Debug, Clone, PartialEq)]
pub enum NothingRan {
    NoProjects,
    Unmatched(Vec<Target>),
    /// There are projects, and none is in a state for this command.
    NoneDue(Vec<Group>),
}

impl ScopeState {
    pub fn why_nothing_ran(&self, command: &CommandSpec) -> NothingRan {
        if !command.targets().is_empty() {
            return NothingRan::Unmatched(command.targets().to_vec());
        }
        let view = View {
            stored: &self.stored,
            rules: &self.rules,
            asked: None,
        };
        let groups = view.groups();
        // These two go by the changed files, whatever is on record.
        let by_files = matches!(command.name(), CommandName::Import | CommandName::State);
        match groups.is_empty() || by_files {
            true => NothingRan::NoProjects,
            false => NothingRan::NoneDue(groups),
        }
    }
}

pub fn summarize(stored: &Stored, rules: &Rules, facts: &Facts, locks: &LockTable) -> Summary {
    // A webhook may be late or lost, and the answer has to hold for the pull request as it is.
    let mut stored = stored.clone();
    let live = Scope::Pull(facts.live.clone());
    if !live.has_same_change(&stored.tracked.scope) {
        stored.tracked.coverage = Coverage::Unknown;
    }
    stored.tracked.scope = live;
    let view = View {
        stored: &stored,
        rules,
        asked: Some((facts, locks)),
    };
    let scope = stored.tracked.scope();
    let work = |it: &Command| Work {
        command: it.spec.name(),
        user: it.spec.user.clone(),
        has_begun: it.phase.is_active(),
    };
    let is_work = |it: &&Command| it.phase.is_pending() && !it.spec.is_survey();
    let is_in_the_way = |it: &&PullProject| it.snapshot().is_for(scope) && Lack::of(it).is_some();
    let in_the_way = stored.projects.values().filter(is_in_the_way);
    Summary {
        automerges: stored.tracked.automerges,
        reach: match stored.tracked.coverage {
            _ if !scope.is_open_pull() => Reach::Ended,
            Coverage::Known { is_stale, .. } if !is_stale => Reach::Known,
            Coverage::Known { .. } => Reach::Coming,
            _ if view.coming_plans().next().is_some() => Reach::Coming,
            Coverage::Unknown => Reach::Unknown,
            Coverage::Failed => Reach::Failed,
        },
        work: stored.commands.iter().filter(is_work).map(work).collect(),
        groups: view.groups(),
        in_the_way: in_the_way.map(|it| it.id().clone()).collect(),
    }
}

struct View<'a> {
    stored: &'a Stored,
    rules: &'a Rules,
    /// Without these, it goes by the records alone.
    asked: Option<(&'a Facts, &'a LockTable)>,
}

impl View<'_> {
    fn scope(&self) -> &Scope {
        self.stored.tracked.scope()
    }

    fn groups(&self) -> Vec<Group> {
        let scope = self.scope();
        let is_shown = |it: &&PullProject| match scope.is_open_pull() {
            true => it.is_reached() || status::counts(it, self.stored, self.rules),
            false => {
                it.is_interrupted()
                    || it.is_undestroyed(scope)
                    || (it.is_leftover() && *it.state() != ProjectState::Closed)
                    || (scope.is_merged()
                        && !it.is_leftover()
                        && it.snapshot().applies_after_merge())
            }
        };
        let mut groups = BTreeMap::new();
        for project in self.stored.projects.values().filter(is_shown) {
            let standing = self.standing(project);
            let has_plan = matches!(standing, Standing::Ready | Standing::Waits(_));
            let is_applied_by_merge = has_plan && self.awaits_merge(project);
            let extra_args = &project.snapshot().extra_args;
            let narrowing = project
                .snapshot()
                .narrowing()
                .or(asks_to_destroy(extra_args).then_some(Narrowing::Destroy));
            let narrowing = narrowing.filter(|_| has_plan);
            let is_deleted = project.snapshot().presence == Presence::Base
                && (scope.is_merged() || asks_to_destroy(extra_args));
            let key = (standing.clone(), is_applied_by_merge, is_deleted, narrowing);
            let group = groups.entry(key).or_insert(Group {
                standing,
                is_applied_by_merge,
                is_deleted,
                narrowing,
                projects: vec![],
                upstream: BTreeSet::new(),
            });
            group.projects.push(project.id().clone());
            match group.standing {
                Standing::AwaitsUpstream => group.upstream.extend(project.upstream().to_vec()),
                Standing::Waits(Wait::Upstream) => group.upstream.extend(self.blocking(project)),
                _ => {}
            }
        }
        groups.into_values().collect()
    }

    /// The plans of everything that have yet to come to their projects.
    fn coming_plans(&self) -> impl Iterator<Item = &CommandSpec> {
        let is_coming = |it: &&Command| {
            matches!(it.phase, Phase::Queued | Phase::Preparing)
                && it.stop.is_none()
                && it.spec.is_whole_plan()
                && it.spec.scope.has_same_change(self.scope())
        };
        self.stored
            .commands
            .iter()
            .filter(is_coming)
            .map(|it| &*it.spec)
    }

    fn standing(&self, project: &PullProject) -> Standing {
        use ProjectState as State;
        let snapshot = project.snapshot();
        let is_due =
            |it: &CommandSpec| it.kind != CommandKind::Autoplan || snapshot.project.autoplan;
        let state = project.state();
        match state {
            // An apply goes on when a push overtakes it.
            State::Applying(_) => Standing::Applying,
            _ if project.is_skipped(self.scope()) => Standing::Skipped,
            _ if project.is_interrupted()
                && project.plan().is_none()
                && *state != State::Planning =>
            {
                Standing::Interrupted
            }
            _ if self.coming_plans().any(is_due) => Standing::Planning,
            State::Unplanned | State::Superseded
                if self.stored.tracked.refused.contains(project.id()) =>
            {
                Standing::PlanRefused
            }
            State::Unplanned | State::Shadowed(_) | State::Closed => Standing::Unplanned,
            _ if !snapshot.is_for(self.scope()) => Standing::Superseded,
            State::Superseded | State::Skipped { .. } => Standing::Superseded,
            State::Planning => Standing::Planning,
            State::InLine(line) => {
                Standing::InLine(self.lock_holder(project).unwrap_or(line.holder))
            }
            State::AwaitsUpstream => Standing::AwaitsUpstream,
            State::PlanFailed {
                was_cancelled: true,
            } => Standing::PlanCancelled,
            State::PlanFailed {
                was_cancelled: false,
            } => Standing::PlanFailed,
            State::Discarded => Standing::Discarded,
            State::Spent { .. } => Standing::Spent,
            State::Applied(_) => unsettled(project).unwrap_or(Standing::Applied),
            State::Planned(plan) if !plan.outline.has_changes && !project.is_interrupted() => {
                unsettled(project).unwrap_or(match self.wait(project, plan) {
                    Some(Wait::Policies) => Standing::Waits(Wait::Policies),
                    _ => Standing::Unchanged,
                })
            }
            State::Planned(plan) | State::Retryable(plan) => self.with_plan(project, plan),
        }
    }

    fn with_plan(&self, project: &PullProject, plan: &Plan) -> Standing {
        // For the other two reasons, an apply plans it again by itself.
        if let Some(why @ (Outdated::Base | Outdated::State | Outdated::Gone)) = project.outdated()
        {
            return Standing::Outdated(why);
        }
        let wait = match plan.shown {
            // Nobody on the pull request can read it, so no comment can apply it.
            Shown::ToCaller(_) => return Standing::Unplanned,
            Shown::By(command) if !self.stored.tracked.is_published(command) => {
                Some(Wait::Publication)
            }
            Shown::By(_) => self.wait(project, plan),
        };
        match wait {
            Some(wait) => Standing::Waits(wait),
            None if matches!(project.state(), ProjectState::Retryable(_)) => Standing::Retryable,
            None => Standing::Ready,
        }
    }

    /// What the gate would refuse its apply for, with what a person can see to first.
    fn wait(&self, project: &PullProject, plan: &Plan) -> Option<Wait> {
        let settings = &project.snapshot().project;
        let approvals = project.policy_approvals();
        if !policy::allow(self.rules.policies(), settings, plan, approvals) {
            return Some(Wait::Policies);
        }
        let (facts, _) = self.asked?;
        if let Some(wait) = self.requirement(project, plan, facts) {
            return Some(wait);
        }
        if let Some(freeze) = facts.freezes.get(project.id()) {
            return Some(Wait::Freeze(freeze.clone()));
        }
        if self.awaits_merge(project) {
            return None;
        }
        if !self.blocking(project).is_empty() {
            return Some(Wait::Upstream);
        }
        let holder = self
            .lock_holder(project)
            .filter(|_| settings.locking == Locking::OnApply);
        holder
            .map(Wait::Lock)
            .or(facts.applies_off.then_some(Wait::AppliesOff))
    }

    fn requirement(&self, project: &PullProject, plan: &Plan, facts: &Facts) -> Option<Wait> {
        let (apply, snapshot) = (CommandName::Apply, project.snapshot());
        let Some(evidence) = facts.evidence.get(project.id()) else {
            return (!requirements::of(apply, snapshot).is_empty()).then_some(Wait::Forge);
        };
        let judge = Judge {
            rules: self.rules,
            stored: self.stored,
        };
        let refusal = judge.check(apply, snapshot, Some(&plan.fingerprint), evidence);
        Some(match refusal.err()? {
            Refusal::NotApproved(_) | Refusal::NeedsSignOff(_) => Wait::Approval,
            Refusal::NeedsApprovers {
                approvers, given, ..
            } => Wait::Approvers(approvers, given),
            Refusal::ApprovalLapsed { .. } => Wait::NewApproval,
            Refusal::ChangesRequested { by, .. } => Wait::ChangesRequested(by),
            Refusal::NotMergeable { reason, .. } => Wait::Mergeable(reason),
            _ => Wait::Forge,
        })
    }

    fn awaits_merge(&self, project: &PullProject) -> bool {
        project.snapshot().applies_after_merge() && self.scope().is_open_pull()
    }

    fn blocking(&self, project: &PullProject) -> Vec<ProjectId> {
        gate::blocking(project, project.snapshot(), self.stored, self.rules)
    }

    fn lock_holder(&self, project: &PullProject) -> Option<Holder> {
        let (_, locks) = self.asked?;
        let id = self.scope().id();
        let line = locks.line(&id, &locks.needed_for(&id, project.snapshot()))?;
        Some(line.holder)
    }
}

/// Why a project with nothing to apply needs another plan all the same.
fn unsettled(project: &PullProject) -> Option<Standing> {
    let narrowed = project.snapshot().narrowing().map(Standing::Narrowed);
    let unchecked = project.is_unchecked().then_some(Standing::Unchecked);
    project
        .outdated()
        .map(Standing::Outdated)
        .or(narrowed)
        .or(unchecked)
}
