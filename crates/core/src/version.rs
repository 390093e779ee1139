//! Terraform's versions, and what a project asks of them.

pub use semver::Version;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    #[default]
    Terraform,
    OpenTofu,
}

/// One release of one distribution.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    pub distribution: Distribution,
    pub version: Version,
}

/// A constraint as it is written, and where.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocatedConstraint {
    pub constraint: String,
    pub file: String,
    pub line: usize,
}

/// What a project says about its version. The toolchain turns it into a [`Release`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct VersionRequest {
    pub distribution: Distribution,
    /// `terraform_version`, which outranks the rest.
    pub pinned: Option<Version>,
    /// What the nearest version file asks for, which outranks the ranges and the default.
    pub version_file: Option<LocatedConstraint>,
    /// Every `required_version` in the root and its local modules.
    pub required: Vec<LocatedConstraint>,
}

/// The release that a project runs with, and a short phrase that says why, such as "the newest that fits `~> 1.5`".
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub release: Release,
    pub why: String,
}
