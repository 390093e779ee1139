//! What a pod and a replica send each other. During an upgrade they may be of different releases.

use std::path::PathBuf;

use landfall_core::{
    GitRemote, Secret,
    outcome::PhaseTime,
    settings::{RunSettings, TerraformSettings},
};
use landfall_runner::{RunOutcome, RunReport, RunSpec, State};
use serde::{Deserialize, Serialize};

pub const LARGEST_HEARTBEAT: usize = 1 << 20;
pub const LARGEST_OUTCOME: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
pub struct RunPayload {
    pub spec: RunSpec,
    pub bundles: Bundles,
    pub states: Vec<State>,
    /// The replicas' own, since a plan is applied at the path where it was made.
    pub data_dir: PathBuf,
    pub runs: RunSettings,
    pub terraform: TerraformSettings,
    pub tfe_token: Option<String>,
    /// The repository's address on the forge.
    pub origin: String,
    /// The user and token of `--write-git-creds`.
    pub git_login: Option<(String, String)>,
    /// What went before, for the report.
    pub phases: Vec<PhaseTime>,
}

/// The stored bundles that a pod may fetch.
#[derive(Default, Serialize, Deserialize)]
pub struct Bundles {
    pub externals: Option<String>,
    pub hooks: Option<String>,
    pub plan: Option<String>,
}

impl Bundles {
    pub fn has(&self, id: &str) -> bool {
        [&self.externals, &self.hooks, &self.plan]
            .iter()
            .any(|it| it.as_deref() == Some(id))
    }
}

#[derive(Serialize, Deserialize)]
pub struct WhichPiece {
    /// Empty for the pod's own.
    pub bundle: String,
    pub place: usize,
}

impl RunPayload {
    pub(crate) fn git_credentials(&self) -> Option<GitRemote> {
        let (user, token) = self.git_login.clone()?;
        Some(GitRemote {
            url: self.origin.clone(),
            user,
            token: Secret::new(token),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Heartbeat {
    /// How much of the log came before this heartbeat's body.
    pub offset: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub stop: bool,
    /// The present token of `--write-git-creds`.
    pub git_token: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    report: RunReport,
    /// The pod has sent its pieces.
    pub has_bundle: bool,
    states: Vec<State>,
    errored_state: Option<String>,
}

impl From<RunOutcome> for Outcome {
    fn from(outcome: RunOutcome) -> Self {
        Self {
            report: outcome.report,
            has_bundle: outcome.bundle.is_some(),
            states: outcome.states,
            errored_state: outcome.errored_state,
        }
    }
}

impl From<Outcome> for RunOutcome {
    fn from(outcome: Outcome) -> Self {
        Self {
            report: outcome.report,
            states: outcome.states,
            errored_state: outcome.errored_state,
            ..Self::default()
        }
    }
}
