//! Terraform state that lies in a checkout, and must outlive it.

mod find;
mod rescue;

pub use find::Found;
pub use rescue::{Rescue, Rescued};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::files::Name;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// From the root of the checkout.
    pub path: Name,
    pub content: String,
}

#[derive(Deserialize)]
struct Version {
    lineage: String,
    serial: u64,
    #[serde(default)]
    resources: Vec<Resource>,
    /// A working folder's record of its backend has the same name and form as a state.
    backend: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Resource {
    mode: String,
}

fn version(content: &str) -> Option<Version> {
    let version: Version = serde_json::from_str(content).ok()?;
    version.backend.is_none().then_some(version)
}

impl State {
    /// `None` if `other` is no version of this state.
    pub fn is_newer_than(&self, other: &str) -> Option<bool> {
        let (own, other) = version(&self.content).zip(version(other))?;
        (own.lineage == other.lineage).then_some(own.serial > other.serial)
    }

    pub fn has_resources(&self) -> bool {
        let resources = version(&self.content).map(|it| it.resources);
        resources.iter().flatten().any(|it| it.mode == "managed")
    }
}
