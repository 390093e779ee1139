//! Why a step of a command gets no further.

use std::time::Duration;

use anyhow::Result;
use landfall_forge::ForgeError;
use landfall_model::{Conclusion, Failure, Refusal};
use landfall_pods::ClusterError;
use landfall_runner::GitError;

use super::LeasedTask;

/// Not a fault: the task goes back to the queue for this long.
#[derive(Debug, thiserror::Error)]
#[error("put off")]
pub struct Requeue(pub Duration);

pub enum StepError {
    /// The task is cancelled, or this replica is letting go of it.
    Stopped,
    Refused(Refusal),
    /// It is the command's answer.
    Errored(String),
    /// A pre hook failed, under `--fail-on-pre-workflow-hook-error`.
    HookFailed(String),
    /// The retry policy decides.
    Unavailable(anyhow::Error),
}

impl LeasedTask {
    /// Why the task ends, or `None` if it was cancelled. `Err` leaves it to the queue.
    pub fn failure(&self, error: StepError) -> Result<Option<Failure>> {
        match error {
            StepError::Stopped if self.cancelled.is_cancelled() => Ok(None),
            StepError::Stopped => Err(Requeue(Duration::ZERO).into()),
            StepError::Refused(refusal) => Ok(Some(Failure::Refused(refusal))),
            StepError::Errored(error) | StepError::HookFailed(error) => {
                Ok(Some(Failure::Errored(error)))
            }
            StepError::Unavailable(error) => Err(error),
        }
    }

    /// Like [`LeasedTask::failure`], for a run.
    pub fn conclusion(&self, error: StepError) -> Result<Conclusion> {
        Ok(match self.failure(error)? {
            Some(Failure::Refused(refusal)) => refusal.into(),
            Some(Failure::Errored(error)) => Conclusion::errored(error),
            None => Conclusion::cancelled(),
        })
    }
}

impl From<Refusal> for StepError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<anyhow::Error> for StepError {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(error)
    }
}

impl From<landfall_store::Error> for StepError {
    fn from(error: landfall_store::Error) -> Self {
        Self::Unavailable(error.into())
    }
}

impl From<ForgeError> for StepError {
    fn from(error: ForgeError) -> Self {
        Self::Unavailable(error.into())
    }
}

impl From<GitError> for StepError {
    fn from(error: GitError) -> Self {
        if error.is_transient() {
            Self::Unavailable(error.into())
        } else {
            Self::Errored(error.to_string())
        }
    }
}

impl From<ClusterError> for StepError {
    fn from(error: ClusterError) -> Self {
        if error.is_transient() {
            Self::Unavailable(error.into())
        } else {
            Self::Errored(error.to_string())
        }
    }
}

impl From<landfall_inspect::Error> for StepError {
    fn from(error: landfall_inspect::Error) -> Self {
        Self::Errored(error.to_string())
    }
}

impl From<landfall_runner::Error> for StepError {
    fn from(error: landfall_runner::Error) -> Self {
        Self::Errored(error.to_string())
    }
}
