//! What people and the clock do to locks and plans: `unlock`, the pages, expiry, and the import from Atlantis.

use std::collections::BTreeSet;

use landfall_core::{ProjectId, comment::Request};

use super::settle::projects_of;
use crate::{
    AuditAction, CommandSpec, Effect, Notice, Outdated, ProjectState, PullProject, Refusal,
    ScopeState, Shown,
    locks::{Claim, Claimant, Hold, Holder, LockTable, Resource},
    project::ProjectEvent,
    survey,
};

#[derive(Debug, PartialEq)]
pub enum PageUnlock {
    Done,
    NoSuchLock,
    ApplyIsRunning,
}

impl ScopeState {
    /// The `unlock` comment. It frees all that it chooses, but an interruption that its author could
    /// not have known of.
    pub(super) fn unlock(
        &mut self,
        command: &CommandSpec,
        request: &Request,
        locks: &mut LockTable,
    ) -> Result<(), Refusal> {
        let mut claims = self.own_claims(locks);
        let Some(mut chosen) = self.choose_to_unlock(request, &claims)? else {
            return Ok(());
        };
        let tracked = &self.stored.tracked;
        let is_untold = |it: &PullProject| {
            it.interruption()
                .is_some_and(|it| !tracked.was_seen(Shown::By(it.reported_by), command))
        };
        let kept = self.ids_where(|it| chosen.contains(it.id()) && is_untold(it));
        claims.retain(|claim| {
            self.is_claim_of_any(claim, &chosen) && !self.is_claim_of_any(claim, &kept)
        });
        // Two names for one state share its lock, which cannot be freed for one of them alone.
        let sharers = self.ids_where(|it| {
            let has_stake = !it.locks().is_empty() || it.last_change().is_some();
            has_stake
                && !chosen.contains(it.id())
                && claims.iter().any(|claim| self.is_claim_of(claim, it))
        });
        if !sharers.is_empty() {
            return Err(Refusal::SharesLock(sharers));
        }

        for claim in &claims {
            self.release_lock(&claim.resource, locks);
        }
        chosen.retain(|id| !kept.contains(id));
        for id in &chosen {
            self.give_up(id);
            if !request.is_for_all() {
                self.audit(&command.user, AuditAction::Unlock, Some(id));
            }
        }
        let only = (!request.is_for_all()).then_some(chosen);
        self.notice(Notice::Unlocked { only, kept });
        Ok(())
    }

    /// It goes by the records alone, since locks must be freed even where the branch cannot be read.
    /// `None` when it finds no project, and is to keep silent about that.
    fn choose_to_unlock(
        &self,
        request: &Request,
        claims: &[Claim],
    ) -> Result<Option<Vec<ProjectId>>, Refusal> {
        let flags = self.rules.flags();
        let claimants = claims.iter().map(|claim| &claim.by.project);
        let known: BTreeSet<_> = self.stored.projects.keys().chain(claimants).collect();
        let mut chosen = match request.targets.is_empty() {
            true => known.clone(),
            false => BTreeSet::new(),
        };
        let mut idle = vec![];
        for target in &request.targets {
            let matches = target.matcher(flags.enable_regexp_cmd);
            let found: Vec<_> = known.iter().copied().filter(|id| matches(id)).collect();
            if found.is_empty() {
                idle.push(target.clone());
            }
            chosen.extend(found);
        }
        if chosen.is_empty() && flags.silence_no_projects {
            return Ok(None);
        }
        survey::check_matches(request, idle, &known)?;
        let excludes = request.excludes();
        chosen.retain(|id| !excludes(id));
        if chosen.is_empty() && !request.is_for_all() {
            return Err(Refusal::AllExcluded);
        }
        Ok(Some(chosen.into_iter().cloned().collect()))
    }

    /// A lock that was imported from Atlantis has no project on record.
    fn is_claim_of_any(&self, claim: &Claim, projects: &[ProjectId]) -> bool {
        let mut on_record = projects.iter().filter_map(|id| self.project(id));
        projects.contains(&claim.by.project) || on_record.any(|it| self.is_claim_of(claim, it))
    }

    /// Frees one project's lock and discards its plan, stopping that if it is being made.
    pub fn unlock_project(
        &mut self,
        id: &ProjectId,
        actor: &str,
        locks: &mut LockTable,
    ) -> PageUnlock {
        if self
            .stored
            .commands
            .iter()
            .any(|it| it.phase.is_active() && it.spec.name().changes_state())
        {
            return PageUnlock::ApplyIsRunning;
        }
        let mut claims = self.own_claims(locks);
        claims.retain(|claim| claim.by.project == *id);
        if !claims.iter().any(Claim::is_project_lock) {
            return PageUnlock::NoSuchLock;
        }
        self.give_up_claims(&claims);
        self.audit(actor, AuditAction::Unlock, Some(id));
        self.notice(Notice::Discarded(id.clone()));
        PageUnlock::Done
    }

    /// These bundles are being deleted. A plan without changes is done, and a merge makes its own.
    pub fn expire_plans(&mut self, bundles: &BTreeSet<String>) {
        let is_open = self.scope().is_open_pull();
        let is_lost = |it: &PullProject| match it.state() {
            ProjectState::Planned(plan) | ProjectState::Retryable(plan) => {
                bundles.contains(&plan.bundle)
                    && plan.outline.has_changes
                    && !(is_open && it.snapshot().applies_after_merge())
            }
            _ => false,
        };
        for id in self.ids_where(is_lost) {
            self.happen(&id, ProjectEvent::Outdated(Outdated::Gone));
        }
    }

    /// Frees the unapplied locks that were taken before `idle_since`, if nothing is going on.
    pub fn expire_locks(&mut self, idle_since: i64, locks: &mut LockTable) {
        let mut claims = self.own_claims(locks);
        claims.retain(|claim| claim.hold == Some(Hold::Planned) && claim.since < idle_since);
        // Only a person may clear an interruption, and one who waits in line or for a freeze's end is not idle.
        let held = &self.stored.tracked.held_by_freeze;
        let stays = |it: &&PullProject| {
            it.is_interrupted()
                || held.frozen.contains(it.id())
                || held.behind.contains(it.id())
                || matches!(it.state(), ProjectState::InLine(_))
        };
        for project in self.stored.projects.values().filter(stays) {
            claims.retain(|claim| !self.is_claim_of(claim, project));
        }
        if claims.is_empty() || !self.stored.commands.is_empty() {
            return;
        }
        self.give_up_claims(&claims);
        self.audit("(lock expiry)", AuditAction::Unlock, None);
        self.notice(Notice::Expired(projects_of(&claims)));
    }

    /// Makes the scope the next to get a project. False when it does not wait for that.
    pub fn move_to_front(&mut self, id: &ProjectId, actor: &str, locks: &mut LockTable) -> bool {
        let is_awaited = |claim: &Claim| {
            claim.hold.is_none()
                && (claim.by.project == *id
                    || self
                        .project(id)
                        .is_some_and(|it| it.locks().contains(&claim.resource)))
        };
        let mut awaited = self.own_claims(locks);
        awaited.retain(is_awaited);
        for claim in &awaited {
            locks.move_to_front(&self.id, &claim.resource, self.now);
        }
        if !awaited.is_empty() {
            self.audit(actor, AuditAction::MoveToFront, Some(id));
        }
        !awaited.is_empty()
    }

    /// Discards every plan that rests on one of these claims, which pass on once no run is at work.
    fn give_up_claims(&mut self, claims: &[Claim]) {
        for id in
            self.ids_where(|project| claims.iter().any(|claim| self.is_claim_of(claim, project)))
        {
            if self
                .project(&id)
                .is_some_and(|it| *it.state() == ProjectState::Planning)
            {
                self.emit(Effect::StopProject(id.clone()));
            }
            self.give_up(&id);
        }
        self.stored
            .tracked
            .unlocking
            .extend(claims.iter().map(|claim| claim.resource.clone()));
        self.is_unsettled = true;
    }

    fn give_up(&mut self, id: &ProjectId) {
        self.happen(id, ProjectEvent::Acknowledged);
        let event = if self.scope().is_open_pull() {
            ProjectEvent::Discarded
        } else {
            ProjectEvent::Closed
        };
        self.happen(id, event);
        self.is_unsettled = true;
    }
}

/// Gives a pull request a lock that it had in Atlantis, unless another holds it.
///
/// Whether anything was applied under it is not known, so it is kept until the pull request is
/// closed or unlocked.
pub fn import_lock(claimant: &Claimant, now: i64, locks: &mut LockTable) -> Result<(), Holder> {
    let scope = &claimant.scope;
    let resource = Resource::Project {
        repo: scope.repo().clone(),
        project: claimant.project.clone(),
    };
    if let Some(line) = locks.line(scope, std::slice::from_ref(&resource)) {
        return Err(line.holder);
    }
    locks.claim(&resource, claimant, now);
    locks.set_hold(scope, &resource, |hold| hold.max(Hold::Applied));
    Ok(())
}
