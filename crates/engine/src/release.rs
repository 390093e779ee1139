//! Giving projects up: `unlock`, closing, the lock page and expiry.

use std::collections::HashSet;

use anyhow::Result;
use landfall_core::{ProjectId, PullId, PullState, comment::CommandName};
use landfall_report::Notice;
use landfall_store::{Claim, CommandState, Hold};

use crate::{
    Engine,
    decision::Decision,
    documents::{Record, Standing},
    history::{Deed, Verb},
    tasks::Task,
};

#[derive(Debug, PartialEq)]
pub enum Discard {
    Done,
    NoSuchLock,
    ApplyIsRunning,
}

impl Engine {
    /// Frees one project's lock and deletes its plan.
    pub(crate) async fn discard(&self, lock: &Claim, actor: &str) -> Result<Discard> {
        let mut decision = self.begin(&lock.by.pull).await?;
        let changes_state = |name| {
            matches!(
                name,
                CommandName::Apply | CommandName::Import | CommandName::State
            )
        };
        if decision
            .commands()
            .await?
            .iter()
            .any(|it| it.state == CommandState::Active && changes_state(it.document.name()))
        {
            return Ok(Discard::ApplyIsRunning);
        }
        let mut claims = decision.tx.own_claims().await?;
        claims.retain(|claim| claim.by.project == lock.by.project);
        if !claims.iter().any(|claim| claim.resource == lock.resource) {
            return Ok(Discard::NoSuchLock);
        }
        decision.give_up(&claims).await?;
        let deed = Deed::on(&decision.known.pull, actor, Verb::Unlock);
        decision
            .audit(Deed {
                project: Some(lock.by.project.clone()),
                ..deed
            })
            .await?;
        decision
            .notice(Notice::Discarded(lock.by.project.clone()))
            .await?;
        decision.commit().await?;
        Ok(Discard::Done)
    }

    /// Frees the unapplied locks of a pull request on which nothing is going on.
    pub(crate) async fn expire(&self, pull: &PullId, idle: &[Claim]) -> Result<()> {
        let mut decision = self.begin(pull).await?;
        let mut claims = decision.tx.own_claims().await?;
        claims.retain(|claim| idle.contains(claim));
        if claims.is_empty() || !decision.commands().await?.is_empty() {
            return Ok(());
        }
        decision.give_up(&claims).await?;
        decision
            .audit(Deed::on(
                &decision.known.pull,
                "(lock expiry)",
                Verb::Unlock,
            ))
            .await?;
        decision
            .notice(Notice::Expired(projects_of(&claims)))
            .await?;
        decision.commit().await
    }
}

/// Each project whose own lock is held, once.
fn projects_of(claims: &[Claim]) -> Vec<ProjectId> {
    claims
        .iter()
        .filter(|claim| claim.is_project_lock())
        .map(|claim| claim.by.project.clone())
        .collect()
}

impl Decision<'_> {
    /// Lets go of these claims, and discards every plan that rested on one of them.
    async fn give_up(&mut self, claims: &[Claim]) -> Result<()> {
        for claim in claims {
            self.let_go(&claim.resource).await?;
        }
        let gone: HashSet<_> = claims.iter().map(|claim| &claim.resource).collect();
        self.discard_plans(|record| {
            record
                .subject
                .locks()
                .iter()
                .any(|resource| gone.contains(resource))
        })
        .await
    }

    pub async fn discard_plans(&mut self, which: impl Fn(&Record) -> bool) -> Result<()> {
        self.unsettled = true;
        for record in self.records().await?.into_iter().filter(which) {
            if !matches!(record.standing, Standing::Applied | Standing::PlanFailed) {
                self.save(&Record {
                    standing: Standing::Discarded,
                    ..record
                })
                .await?;
            }
        }
        Ok(())
    }

    /// Only a person frees a lock whose apply was interrupted.
    pub async fn unlock(&mut self, by_person: bool) -> Result<()> {
        let mut claims = self.tx.own_claims().await?;
        claims.retain(|claim| by_person || claim.hold != Some(Hold::Interrupted));
        self.give_up(&claims).await?;
        self.discard_plans(|_| true).await?;
        if !self.id().exists_on_forge() {
            self.known.pull.state = PullState::Closed;
        }
        if self.known.pull.is_open() {
            Ok(())
        } else {
            self.forget(&[]).await
        }
    }

    /// Frees everything but what a person has to look at first.
    pub async fn close(&mut self) -> Result<()> {
        // It may have been reopened while this waited for an apply.
        if self.known.pull.is_open() {
            return Ok(());
        }
        let mut unfinished = self.records().await?;
        unfinished.retain(|record| record.is_merged_unapplied(&self.known.pull));
        let stays = |claim: &Claim| {
            claim.hold == Some(Hold::Interrupted)
                || unfinished
                    .iter()
                    .any(|it| it.subject.locks().contains(&claim.resource))
        };
        let (kept, freed): (Vec<_>, Vec<_>) =
            self.tx.own_claims().await?.into_iter().partition(stays);
        for claim in &freed {
            self.let_go(&claim.resource).await?;
        }
        let (freed, kept) = (projects_of(&freed), projects_of(&kept));
        if !(freed.is_empty() && kept.is_empty()) {
            let pull = self.id();
            let states = self
                .tx
                .state_files()
                .await?
                .iter()
                .map(|file| self.engine.state_url(&pull, &file.name))
                .collect();
            self.notice(Notice::Closed {
                freed,
                kept,
                states,
            })
            .await?;
        }
        self.forget(&unfinished).await
    }

    async fn forget(&mut self, except: &[Record]) -> Result<()> {
        for record in self.records().await? {
            let is_kept = except
                .iter()
                .any(|kept| kept.subject.id() == record.subject.id());
            // The comparison with Atlantis is read at the end of the trial, long after most pull requests have closed.
            if !is_kept && !self.engine.settings.pulls.shadow {
                self.tx.delete_project(record.subject.id()).await?;
            }
        }
        Ok(self.tx.enqueue(Task::Tidy.on(&self.id())).await?)
    }
}
