//! Terraform's constraint rules. The `semver` crate's own ranges are Cargo's, which differ.

use std::{collections::HashSet, fmt, str::FromStr};

use super::{Version, VersionError, parse_partial};

/// A comma-separated list of conditions that must all hold. The default allows every release.
///
/// [`FromStr`] reads a `required_version`, and [`Constraints::for_provider`] a provider's `version`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Constraints {
    text: String,
    bounds: Vec<(Op, Version)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Op {
    Equal,
    NotEqual,
    Above,
    AtLeast,
    Below,
    AtMost,
}

/// Terraform reads the two with different libraries.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Core,
    Provider,
}

impl Constraints {
    /// Unlike in `required_version`, `~> 3` stops short of 4, and a leading `v` is a mistake.
    pub fn for_provider(text: &str) -> Result<Self, VersionError> {
        Self::parse(text, Subject::Provider)
    }

    /// Allows what every one of `parts` allows, and a prerelease that one of them names.
    pub fn all<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let parts: Vec<_> = parts
            .into_iter()
            .filter(|part| !part.bounds.is_empty())
            .collect();
        let mut seen = HashSet::new();
        let texts: Vec<_> = parts
            .iter()
            .map(|part| part.text.as_str())
            .filter(|text| seen.insert(*text))
            .collect();
        Self {
            text: texts.join(", "),
            bounds: parts.iter().flat_map(|part| part.bounds.clone()).collect(),
        }
    }

    /// A prerelease is allowed only when it is named exactly.
    pub fn allows(&self, version: &Version) -> bool {
        let within = |(op, bound): &(Op, Version)| {
            let order = version.cmp_precedence(bound);
            match op {
                Op::Equal => order.is_eq(),
                Op::NotEqual => order.is_ne(),
                Op::Above => order.is_gt(),
                Op::AtLeast => order.is_ge(),
                Op::Below => order.is_lt(),
                Op::AtMost => order.is_le(),
            }
        };
        self.bounds.iter().all(within) && (version.pre.is_empty() || self.exact().is_some())
    }

    /// The version that an `=` condition names. The other conditions may still exclude it.
    pub fn exact(&self) -> Option<&Version> {
        self.versions(Op::Equal).next()
    }

    /// The lowest version that is allowed, whether or not it was ever published.
    pub fn lowest(&self) -> Option<Version> {
        if let Some(exact) = self.exact() {
            return self.allows(exact).then(|| exact.clone());
        }
        let floor = self
            .versions(Op::AtLeast)
            .chain(self.versions(Op::Above))
            .max();
        let mut lowest = floor.map_or(Version::new(0, 0, 0), |floor| {
            Version::new(floor.major, floor.minor, floor.patch)
        });
        let excluded: HashSet<_> = self
            .versions(Op::NotEqual)
            .chain(self.versions(Op::Above))
            .collect();
        while excluded.contains(&lowest) {
            lowest.patch = lowest.patch.checked_add(1)?;
        }
        self.allows(&lowest).then_some(lowest)
    }

    fn versions(&self, wanted: Op) -> impl Iterator<Item = &Version> {
        self.bounds
            .iter()
            .filter(move |(op, _)| *op == wanted)
            .map(|(_, version)| version)
    }

    fn parse(text: &str, subject: Subject) -> Result<Self, VersionError> {
        let mut bounds = Vec::new();
        for condition in text.split(',') {
            push_condition(condition.trim(), subject, &mut bounds)
                .ok_or_else(|| VersionError::Constraint(text.to_owned()))?;
        }
        Ok(Self {
            text: text.trim().to_owned(),
            bounds,
        })
    }
}

fn push_condition(
    condition: &str,
    subject: Subject,
    bounds: &mut Vec<(Op, Version)>,
) -> Option<()> {
    let operand = condition.trim_start_matches(['<', '>', '=', '!', '~']);
    let operator = &condition[..condition.len() - operand.len()];
    if subject == Subject::Provider && operand.trim_start().starts_with('v') {
        return None;
    }
    let (version, written) = parse_partial(operand)?;
    let op = match operator {
        "" | "=" => Op::Equal,
        "!=" => Op::NotEqual,
        ">" => Op::Above,
        ">=" => Op::AtLeast,
        "<" => Op::Below,
        "<=" => Op::AtMost,
        "~>" => {
            match (written, subject) {
                (1, Subject::Core) => {}
                (1 | 2, _) => {
                    bounds.push((Op::Below, Version::new(version.major.checked_add(1)?, 0, 0)))
                }
                _ => bounds.push((
                    Op::Below,
                    Version::new(version.major, version.minor.checked_add(1)?, 0),
                )),
            }
            Op::AtLeast
        }
        _ => return None,
    };
    bounds.push((op, version));
    Some(())
}

/// Whether any version could meet all of them.
pub fn can_all_hold(constraints: &[&Constraints]) -> bool {
    Constraints::all(constraints.iter().copied())
        .lowest()
        .is_some()
}

impl FromStr for Constraints {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        Self::parse(text, Subject::Core)
    }
}

impl fmt::Display for Constraints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
