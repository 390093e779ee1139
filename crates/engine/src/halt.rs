//! Why work gets no further, and whether it is tried again.

use anyhow::Result;
use landfall_forge::ForgeError;
use landfall_report::{Conclusion, Refusal};
use landfall_runner::GitError;

use crate::worker::{Held, Later};

/// About two minutes of a forge that does not answer.
pub const TRIES: u32 = 8;

pub enum Halt {
    /// It is cancelled, or this replica is letting go of it.
    Stopped,
    Refused(Refusal),
    Errored(String),
    /// A pre hook failed, under `--fail-on-pre-workflow-hook-error`. Nothing else runs, not even the post hooks.
    HookFailed(String),
    /// May pass by itself.
    Unavailable(anyhow::Error),
}

impl Halt {
    /// `Err` when the work should go back to the queue.
    pub fn unless_worth_retrying(self, held: &Held) -> Result<Self> {
        match self {
            Self::Stopped if !held.cancelled.is_cancelled() => {
                Err(Later(Default::default()).into())
            }
            Self::Unavailable(error) => {
                let ends_by_itself = error.is::<landfall_store::Error>()
                    || matches!(error.downcast_ref(), Some(ForgeError::RateLimited { .. }));
                if ends_by_itself || held.lease.attempt() < TRIES {
                    Err(error)
                } else {
                    Ok(Self::Errored(format!("{error:#}")))
                }
            }
            other => Ok(other),
        }
    }

    /// `Err` when the run should go back to the queue.
    pub fn conclusion(self, held: &Held) -> Result<Conclusion> {
        Ok(match self.unless_worth_retrying(held)? {
            Self::Refused(refusal) => refusal.into(),
            Self::Errored(error) | Self::HookFailed(error) => Conclusion::Errored {
                error,
                output: String::new(),
            },
            _ => Conclusion::Cancelled {
                output: String::new(),
            },
        })
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(error)
    }
}

impl From<landfall_store::Error> for Halt {
    fn from(error: landfall_store::Error) -> Self {
        match error {
            landfall_store::Error::Database(_) => Self::Unavailable(error.into()),
            // A bucket or a key may stay broken, so its tries are counted.
            _ => Self::Unavailable(anyhow::anyhow!("{error}")),
        }
    }
}

impl From<ForgeError> for Halt {
    fn from(error: ForgeError) -> Self {
        match error {
            ForgeError::NotFound(text) | ForgeError::Refused(text) => Self::Errored(text),
            _ => Self::Unavailable(error.into()),
        }
    }
}

impl From<GitError> for Halt {
    fn from(error: GitError) -> Self {
        if error.is_transient() {
            Self::Unavailable(error.into())
        } else {
            Self::Errored(error.to_string())
        }
    }
}

impl From<landfall_inspect::Error> for Halt {
    fn from(error: landfall_inspect::Error) -> Self {
        Self::Errored(error.to_string())
    }
}

impl From<landfall_runner::Error> for Halt {
    fn from(error: landfall_runner::Error) -> Self {
        Self::Errored(error.to_string())
    }
}
