//! What a pod and a replica send each other. During an upgrade they may be of different releases.

use std::path::PathBuf;

use base64::{Engine, engine::general_purpose::STANDARD};
use landfall_core::{
    GitRemote, Secret,
    outcome::PhaseTime,
    settings::{RunSettings, TerraformSettings},
};
use landfall_runner::{RunOutcome, RunReport, RunSpec};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

pub const LARGEST_HEARTBEAT: usize = 1 << 20;
pub const LARGEST_OUTCOME: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
pub struct RunPayload {
    pub spec: RunSpec,
    pub bundle: Option<Blob>,
    pub state: Option<Blob>,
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
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    report: RunReport,
    bundle: Option<Blob>,
    state: Option<Blob>,
    errored_state: Option<Blob>,
}

impl From<RunOutcome> for Outcome {
    fn from(
        RunOutcome {
            report,
            bundle,
            state,
            errored_state,
        }: RunOutcome,
    ) -> Self {
        let [bundle, state, errored_state] =
            [bundle, state, errored_state].map(|file| file.map(Blob));
        Self {
            report,
            bundle,
            state,
            errored_state,
        }
    }
}

impl From<Outcome> for RunOutcome {
    fn from(
        Outcome {
            report,
            bundle,
            state,
            errored_state,
        }: Outcome,
    ) -> Self {
        let [bundle, state, errored_state] =
            [bundle, state, errored_state].map(|file| file.map(|blob| blob.0));
        Self {
            report,
            bundle,
            state,
            errored_state,
        }
    }
}

/// Bytes, as Base64.
pub struct Blob(pub Vec<u8>);

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        STANDARD
            .decode(String::deserialize(deserializer)?)
            .map(Self)
            .map_err(D::Error::custom)
    }
}
