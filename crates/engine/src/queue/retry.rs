//! Why a task gets no further, and the one policy that says whether it is tried again.

use std::time::Duration;

use anyhow::Result;
use landfall_forge::ForgeError;
use landfall_model::{Conclusion, Failure, Message, Refusal, Task};
use landfall_pods::ClusterError;
use landfall_runner::GitError;

use super::LeasedTask;
use crate::{Engine, queries::is_unavailable};

/// How often a task is tried, by what goes wrong. The pause doubles from half a second to a minute.
///
/// A database that is away and a rate limit end by themselves, so they are never counted.
#[derive(Clone, Copy)]
pub(super) struct Tries {
    refused: u32,
    /// A forge may not know a pull request or a commit for some seconds after its webhook.
    not_found: u32,
    otherwise: u32,
}

impl Tries {
    pub fn of(task: &Task) -> Self {
        match task {
            Task::Event(_) => Self {
                refused: 6,
                not_found: 6,
                otherwise: u32::MAX,
            },
            // About ten minutes.
            Task::Send(message) if matches!(**message, Message::Notify { .. }) => Self {
                refused: 1,
                not_found: 1,
                otherwise: 16,
            },
            // About a day.
            Task::Send(_) => Self {
                refused: 1,
                not_found: 6,
                otherwise: 1400,
            },
            // About a minute, since somebody is waiting for an answer.
            _ => Self {
                refused: 1,
                not_found: 1,
                otherwise: 8,
            },
        }
    }
}

/// Not a fault: the task goes back to the queue for this long.
#[derive(Debug, thiserror::Error)]
#[error("put off")]
pub struct Requeue(pub Duration);

pub enum StepError {
    /// The task is cancelled, or this replica is letting go of it.
    Stopped,
    Refused(Refusal),
    Errored(String),
    /// A pre hook failed, under `--fail-on-pre-workflow-hook-error`.
    HookFailed(String),
    /// It may pass by itself.
    Unavailable(anyhow::Error),
}

impl LeasedTask {
    pub fn may_retry(&self, error: &anyhow::Error) -> bool {
        if error.is::<Requeue>() || is_unavailable(error) {
            return true;
        }
        let tries = match error.downcast_ref() {
            Some(ForgeError::RateLimited { .. }) => return true,
            Some(ForgeError::Refused(_)) => self.tries.refused,
            Some(ForgeError::NotFound(_)) => self.tries.not_found,
            _ => self.tries.otherwise,
        };
        self.failures + 1 < tries
    }

    /// Its replicas have died more often than its errors would have been tried.
    pub fn keeps_crashing(&self) -> bool {
        self.failures >= self.tries.otherwise.saturating_mul(2)
    }

    /// Why the task ends, or `None` if it was cancelled. `Err` when it should go back to the queue.
    pub fn failure(&self, error: StepError) -> Result<Option<Failure>> {
        match error {
            StepError::Stopped if self.cancelled.is_cancelled() => Ok(None),
            StepError::Stopped => Err(Requeue(Duration::ZERO).into()),
            StepError::Refused(refusal) => Ok(Some(Failure::Refused(refusal))),
            StepError::Errored(error) | StepError::HookFailed(error) => {
                Ok(Some(Failure::Errored(error)))
            }
            StepError::Unavailable(error) if self.may_retry(&error) => Err(error),
            StepError::Unavailable(error) => Ok(Some(Failure::Errored(format!("{error:#}")))),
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

    /// If this fails too, the lease is found to have no worker, and is handed back then.
    pub(super) async fn hand_back(&self, engine: &Engine, error: anyhow::Error) {
        let store = &engine.store;
        if let Some(Requeue(delay)) = error.downcast_ref() {
            let _ = store.hand_back(&self.lease, *delay).await;
            return;
        }
        if let Some(ForgeError::RateLimited { wait, .. }) = error.downcast_ref() {
            tracing::warn!("{error}");
            let _ = store.pause_host(&self.scope.repo().host, *wait).await;
            let _ = store.hand_back(&self.lease, *wait).await;
            return;
        }
        tracing::warn!(attempt = self.failures + 1, "will try again: {error:#}");
        let pause = Duration::from_millis(500 << self.failures.min(7));
        let _ = match is_unavailable(&error) {
            true => store.hand_back(&self.lease, pause).await,
            false => store.hand_back_failed(&self.lease, pause).await,
        };
    }
}

/// For what must not be lost.
pub async fn retry_while_db_down<T, F: Future<Output = Result<T>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    loop {
        match attempt().await {
            Err(error) if is_unavailable(&error) => {
                tracing::warn!("waiting for the database: {error:#}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            other => return other,
        }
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
        match error {
            ForgeError::NotFound(text) | ForgeError::Refused(text) => Self::Errored(text),
            _ => Self::Unavailable(error.into()),
        }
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
