//! What people do from the pages: unlock, cancel, reorder a line and stop all applies.

use anyhow::Result;
use landfall_core::{ProjectId, PullId, comment::CommandName};
use landfall_store::Claim;

use crate::{
    Discard, Engine, Viewer,
    documents::Known,
    history::{Deed, Verb},
};

#[derive(Debug, thiserror::Error)]
pub enum SteeringError {
    #[error("{0}")]
    Forbidden(String),
    /// Things have moved on since the page was made.
    #[error("{0}")]
    TooLate(&'static str),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

impl From<landfall_store::Error> for SteeringError {
    fn from(error: landfall_store::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl Engine {
    async fn admit_steering(
        &self,
        by: &Viewer,
        pull: &PullId,
        command: CommandName,
    ) -> Result<Known, SteeringError> {
        if let Some(why) = self.objection(by, &pull.repo, command).await? {
            return Err(SteeringError::Forbidden(why));
        }
        self.store
            .view(pull)
            .await?
            .pull()
            .await?
            .ok_or(SteeringError::TooLate("there is no such pull request"))
    }

    pub async fn unlock_for(&self, by: &Viewer, lock: &Claim) -> Result<Discard, SteeringError> {
        let known = self
            .admit_steering(by, &lock.by.pull, CommandName::Unlock)
            .await?;
        let label = self.settings.pulls.disable_unlock_label.as_deref();
        if known.pull.has_label(label) && !self.is_admin(by) {
            let label = label.unwrap_or_default();
            return Err(SteeringError::Forbidden(format!(
                "its pull request has the label {label:?}, which forbids that"
            )));
        }
        Ok(self.discard(lock, by.name()).await?)
    }

    /// Cancels all that is queued or running on a pull request.
    pub async fn cancel_for(&self, by: &Viewer, pull: &PullId) -> Result<(), SteeringError> {
        self.admit_steering(by, pull, CommandName::Cancel).await?;
        let mut decision = self.begin(pull).await?;
        decision
            .audit(Deed::on(&decision.known.pull, by.name(), Verb::Cancel))
            .await?;
        if decision.cancel_all().await? == 0 {
            return Err(SteeringError::TooLate(
                "nothing is queued or running any more",
            ));
        }
        Ok(decision.commit().await?)
    }

    /// Makes a pull request the next to get a project. It takes the right to unlock, which could do as much.
    pub async fn move_to_front(
        &self,
        by: &Viewer,
        pull: &PullId,
        project: &ProjectId,
    ) -> Result<(), SteeringError> {
        self.admit_steering(by, pull, CommandName::Unlock).await?;
        let mut decision = self.begin(pull).await?;
        decision.tx.locks().await?;
        let mut awaited = decision.tx.own_claims().await?;
        awaited.retain(|claim| claim.hold.is_none() && claim.by.project == *project);
        if awaited.is_empty() {
            return Err(SteeringError::TooLate(
                "that pull request is not in this line any more",
            ));
        }
        for claim in &awaited {
            decision.tx.locks().await?.move_to_front(claim).await?;
        }
        let deed = Deed::on(&decision.known.pull, by.name(), Verb::MoveToFront);
        decision
            .audit(Deed {
                project: Some(project.clone()),
                ..deed
            })
            .await?;
        Ok(decision.commit().await?)
    }

    /// False when the switch was in that position already.
    pub async fn switch_applies(&self, by: &Viewer, on: bool) -> Result<bool, SteeringError> {
        if !self.is_admin(by) {
            return Err(SteeringError::Forbidden(
                "only an admin may stop or allow all applies".into(),
            ));
        }
        let moved = self.store.switch_applies(on).await?;
        if moved {
            let deed = Deed::new(
                by.name(),
                if on {
                    Verb::AllowApplies
                } else {
                    Verb::StopApplies
                },
            );
            self.store.audit(deed.keys(), None, &deed).await?;
        }
        Ok(moved)
    }
}
