//! Whether runs are confined on this machine, which is settled before anything else starts.

use landfall_core::settings::Sandbox;

use super::system::Kernel;
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Confinement(pub(super) Option<Kernel>);

impl Confinement {
    /// For a server, which has secrets and other pull requests to keep from a run.
    pub fn required(sandbox: Sandbox) -> Result<Self> {
        match sandbox {
            Sandbox::Off => Ok(Self(None)),
            Sandbox::On => Kernel::probe().map(Some).map(Self).map_err(|cause| {
                Error(format!(
                    "runs cannot be confined here: {cause}. To start all the same, and let a pull request's code read \
                     and change every file that the server can, give --sandbox=off"
                ))
            }),
        }
    }

    /// For a pod, which holds one run and nothing of the server.
    pub fn where_possible(sandbox: Sandbox) -> Self {
        Self::required(sandbox).unwrap_or_else(|_| {
            tracing::warn!("this node cannot confine the run, so only its pod does");
            Self(None)
        })
    }

    /// What a run can do that the operator may not expect.
    pub fn gap(&self) -> Option<&'static str> {
        match &self.0 {
            None => Some(
                "runs are not confined (--sandbox=off): a pull request's code can read and change every file that \
                 the server can",
            ),
            Some(kernel) if kernel.confines_signals() => None,
            Some(_) => Some(
                "this kernel confines a run's files but not its signals (that needs Linux 6.12): a run can stop the \
                 server or another run",
            ),
        }
    }
}
