//! Terraform's versions, and what a project asks of them.

mod constraints;
#[cfg(test)]
mod tests;

use std::{fmt, str::FromStr};

pub use constraints::{Constraints, can_all_hold};
use semver::Prerelease;
pub use semver::Version;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum VersionError {
    #[error("{0:?} is not a version, such as 1.9.8")]
    Version(String),
    #[error("{0:?} is not a version constraint, such as \"~> 1.9\" or \">= 1.5, < 2\"")]
    Constraint(String),
    #[error("{0:?} is not a distribution: use terraform or opentofu")]
    Distribution(String),
}

/// Reads a version as Terraform does: a leading `v` is optional, `1.9` is 1.9.0 and build metadata means nothing.
pub fn parse_version(text: &str) -> Result<Version, VersionError> {
    parse_partial(text)
        .map(|(version, _)| version)
        .ok_or_else(|| VersionError::Version(text.to_owned()))
}

/// The version, and how many of its three numbers were written.
fn parse_partial(text: &str) -> Option<(Version, usize)> {
    let text = text.trim();
    let text = text.strip_prefix('v').unwrap_or(text);
    let (text, build) = text.split_once('+').unwrap_or((text, "0"));
    semver::BuildMetadata::new(build)
        .ok()
        .filter(|build| !build.is_empty())?;
    let (numbers, pre) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let numbers: Vec<u64> = numbers
        .split('.')
        .map(|number| number.parse().ok())
        .collect::<Option<_>>()?;
    if numbers.len() > 3 || pre == "-" {
        return None;
    }
    let number = |index: usize| numbers.get(index).copied().unwrap_or(0);
    let pre = Prerelease::new(pre.strip_prefix('-').unwrap_or(pre)).ok()?;
    Some((
        Version {
            pre,
            ..Version::new(number(0), number(1), number(2))
        },
        numbers.len(),
    ))
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    #[default]
    Terraform,
    OpenTofu,
}

impl Distribution {
    pub fn binary_name(self) -> &'static str {
        match self {
            Self::Terraform => "terraform",
            Self::OpenTofu => "tofu",
        }
    }
}

/// The product's name, for people. Configuration and JSON use the serialised form.
impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Terraform => "Terraform",
            Self::OpenTofu => "OpenTofu",
        })
    }
}

impl FromStr for Distribution {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "terraform" => Ok(Self::Terraform),
            "opentofu" | "tofu" => Ok(Self::OpenTofu),
            _ => Err(VersionError::Distribution(text.to_owned())),
        }
    }
}

/// One release of one distribution.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    pub distribution: Distribution,
    pub version: Version,
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.distribution, self.version)
    }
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
