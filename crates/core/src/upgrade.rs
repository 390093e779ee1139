//! The versions beneath a project that its plan moves: Terraform's, its providers' and its modules'.
//!
//! Two things can tell what a version was: the base branch's files, where the pull request edits what they ask for, and
//! the project's last apply. Where neither does, no move is claimed.

mod modules;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use modules::{AskedModule, UsedModule};
use serde::{Deserialize, Serialize};

use crate::version::{Constraints, Release, VersionRequest, parse_version};

#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct Upgrade {
    /// `terraform`, `opentofu`, a provider such as `random`, a call such as `module.vpc`, or Terragrunt's `source`.
    pub name: String,
    /// A version, a `ref`, or the range that the base branch asks for.
    pub from: String,
    pub to: String,
    pub since: Since,
}

/// What `from` is true of.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Since {
    /// The base branch, whose files the pull request edits.
    Base,
    /// The project's last apply on this server.
    LastApply,
}

/// What one run has worked with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Used {
    pub release: Release,
    /// By address, without the host of a public registry.
    pub providers: BTreeMap<String, String>,
    /// By the names of the calls that lead to each, with dots between them.
    pub modules: BTreeMap<String, UsedModule>,
}

/// What a project's files ask for, under the same keys as in [`Used`]. Terragrunt's `source` has the empty one.
#[derive(Debug, Clone, Default)]
pub struct Asked {
    pub version: VersionRequest,
    /// The lock file's version, or else all the constraints.
    pub providers: BTreeMap<String, String>,
    pub modules: BTreeMap<String, AskedModule>,
}

/// What the base branch asks for, wherever the pull request asks for something else.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Edits {
    pub version: Option<VersionRequest>,
    providers: BTreeMap<String, String>,
    /// The base's, and the pull request's.
    modules: BTreeMap<String, [AskedModule; 2]>,
}

struct Move {
    from: String,
    to: String,
    since: Since,
}

impl Move {
    fn new(from: impl ToString, to: impl ToString, since: Since) -> Option<Self> {
        let (from, to) = (from.to_string(), to.to_string());
        (from != to).then_some(Self { from, to, since })
    }

    /// `None` if the base's constraints would give the same version.
    fn out_of(range: &Constraints, applied: Option<&str>, now: &str) -> Option<Self> {
        let fits = |text: &str| parse_version(text).map(|version| range.allows(&version));
        if fits(now).ok()? {
            return None;
        }
        match (range.exact(), applied) {
            (Some(exact), _) => Self::new(exact, now, Since::Base),
            (None, Some(applied)) if fits(applied) == Ok(true) => {
                Self::new(applied, now, Since::LastApply)
            }
            (None, _) => Self::new(range, now, Since::Base),
        }
    }

    /// A pull request's code can write all of these texts, and they go into comments.
    fn named(self, name: &str) -> Option<Upgrade> {
        let is_plain = |text: &str| {
            text.len() <= 200
                && (text.chars()).all(|c| c.is_alphanumeric() || " !+,-./:<=>@_~".contains(c))
        };
        let Self { from, to, since } = self;
        (is_plain(name) && is_plain(&from) && is_plain(&to)).then(|| Upgrade {
            name: name.to_owned(),
            from,
            to,
            since,
        })
    }
}

impl Edits {
    pub fn between(base: Asked, mut head: Asked) -> Self {
        let wishes = |it: &VersionRequest| {
            let constraints = it.version_file.iter().chain(&it.required);
            let texts: Vec<_> = constraints.map(|it| it.constraint.clone()).collect();
            (it.distribution, it.pinned.clone(), texts)
        };
        let mut providers = base.providers;
        providers.retain(|address, asked| head.providers.get(address) != Some(asked));
        let modules = base.modules.into_iter().filter_map(|(key, before)| {
            let after = head.modules.remove(&key)?;
            before
                .is_other_edition_of(&after)
                .then_some((key, [before, after]))
        });
        Self {
            version: (wishes(&base.version) != wishes(&head.version)).then_some(base.version),
            providers,
            modules: modules.collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Terraform first, then providers, then modules. `on_base` is the release that [`Edits::version`] leads to.
    pub fn upgrades(
        &self,
        on_base: Option<&Release>,
        applied: Option<&Used>,
        now: &Used,
    ) -> Vec<Upgrade> {
        let mut upgrades = Vec::new();
        upgrades.extend(self.of_terraform(on_base, applied, &now.release));
        upgrades.extend(self.of_providers(applied, now));
        upgrades.extend(modules::upgrades(&self.modules, applied, now));
        upgrades
    }

    fn of_terraform(
        &self,
        on_base: Option<&Release>,
        applied: Option<&Used>,
        now: &Release,
    ) -> Option<Upgrade> {
        // What a range gives today may never have run.
        let on_base = on_base.filter(|it| applied.is_none() || self.is_named_by_base(it));
        let (before, since) = match on_base.filter(|it| *it != now) {
            Some(release) => (release, Since::Base),
            None => (&applied?.release, Since::LastApply),
        };
        let to = match before.distribution == now.distribution {
            true => now.version.to_string(),
            false => now.to_string(),
        };
        Move::new(&before.version, to, since)?
            .named(&before.distribution.to_string().to_lowercase())
    }

    fn is_named_by_base(&self, Release { version, .. }: &Release) -> bool {
        self.version.as_ref().is_some_and(|base| {
            let constraints = base.version_file.iter().chain(&base.required);
            let mut ranges = constraints.flat_map(|it| it.constraint.parse::<Constraints>());
            base.pinned.is_some() || ranges.any(|range| range.exact() == Some(version))
        })
    }

    fn of_providers<'a>(
        &'a self,
        applied: Option<&'a Used>,
        now: &'a Used,
    ) -> impl Iterator<Item = Upgrade> {
        now.providers.iter().filter_map(move |(address, version)| {
            let applied = applied.and_then(|it| it.providers.get(address));
            let applied = applied.map(String::as_str);
            let moved = (self.providers.get(address))
                .and_then(|base| {
                    Move::out_of(&Constraints::for_provider(base).ok()?, applied, version)
                })
                .or_else(|| Move::new(applied?, version, Since::LastApply))?;
            let short = provider_type(address);
            let namesakes = now.providers.keys().filter(|it| provider_type(it) == short);
            moved.named(if namesakes.count() > 1 {
                address
            } else {
                short
            })
        })
    }
}

fn provider_type(address: &str) -> &str {
    address.rsplit('/').next().unwrap_or(address)
}

/// A provider's key in [`Used`] and [`Asked`]. Both public registries have the same releases.
pub fn provider_key(address: &str) -> &str {
    let mut public = ["registry.terraform.io/", "registry.opentofu.org/"].into_iter();
    public
        .find_map(|host| address.strip_prefix(host))
        .unwrap_or(address)
}
