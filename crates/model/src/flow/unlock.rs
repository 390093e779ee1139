//! What people and the clock do to locks: `unlock`, the pages, expiry, and the import from Atlantis.

use landfall_core::{ProjectId, comment::CommandName};

use super::settle::projects_of;
use crate::{
    AuditAction, CommandSpec, Effect, Notice, ProjectState, PullProject, ScopeState, Shown,
    locks::{Claim, Claimant, Hold, Holder, LockTable, Resource},
    project::ProjectEvent,
};

#[derive(Debug, PartialEq)]
pub enum PageUnlock {
    Done,
    NoSuchLock,
    ApplyIsRunning,
}

impl ScopeState {
    /// The `unlock` comment. It frees everything but an interruption that its author could not
    /// have known of.
    pub(super) fn unlock(&mut self, command: &CommandSpec, locks: &mut LockTable) {
        let tracked = &self.stored.tracked;
        let is_untold = |it: &PullProject| {
            it.interruption()
                .is_some_and(|it| !tracked.was_seen(Shown::By(it.reported_by), command))
        };
        let kept = self.ids_where(is_untold);
        let mut claims = self.own_claims(locks);
        claims.retain(|claim| {
            !kept
                .iter()
                .filter_map(|id| self.project(id))
                .any(|project| self.is_claim_of(claim, project))
        });
        for claim in &claims {
            self.release_lock(&claim.resource, locks);
        }
        for id in self.ids_where(|it| !kept.contains(it.id())) {
            self.give_up(&id);
        }
        let had_nothing = claims.is_empty() && self.stored.projects.is_empty();
        if !(had_nothing && self.rules.flags().silence_no_projects) {
            self.notice(Notice::Unlocked { kept });
        }
    }

    /// Frees one project's lock and discards its plan, stopping that if it is being made.
    pub fn unlock_project(
        &mut self,
        id: &ProjectId,
        actor: &str,
        locks: &mut LockTable,
    ) -> PageUnlock {
        let changes_state = |name| {
            matches!(
                name,
                CommandName::Apply | CommandName::Import | CommandName::State
            )
        };
        if self
            .stored
            .commands
            .iter()
            .any(|it| it.phase.is_active() && changes_state(it.spec.name()))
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

    /// Frees the unapplied locks that were taken before `idle_since`, if nothing is going on.
    pub fn expire_locks(&mut self, idle_since: i64, locks: &mut LockTable) {
        let mut claims = self.own_claims(locks);
        claims.retain(|claim| claim.hold == Some(Hold::Planned) && claim.since < idle_since);
        // Only a person may clear an interruption, and one who waits in line is not idle.
        let stays = |it: &&PullProject| {
            it.is_interrupted() || matches!(it.state(), ProjectState::InLine(_))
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
