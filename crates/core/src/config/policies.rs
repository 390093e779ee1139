//! The `policies` block.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    values::{ExactVersion, NonEmpty, RegexText},
    yaml::{At, ConfigError, Source},
};
use crate::{version::Version, workflow::PolicySet};

#[derive(Debug, Clone, PartialEq)]
pub struct Policies {
    pub conftest_version: Option<Version>,
    /// Each set's owners include the global ones.
    pub sets: Vec<PolicySet>,
    /// The global owners and settings, under the name that a custom check's further outputs go by.
    pub custom: PolicySet,
}

impl Default for Policies {
    fn default() -> Self {
        let custom = PolicySet {
            name: "Custom".to_owned(),
            path: String::new(),
            owner_users: vec![],
            owner_teams: vec![],
            approve_count: 1,
            prevent_self_approve: false,
            sticky_approvals: false,
            item_regex: "(?s).+".to_owned(),
        };
        Self {
            conftest_version: None,
            sets: vec![],
            custom,
        }
    }
}

impl Policies {
    /// The set of that name, else the global settings.
    pub fn set(&self, name: &str) -> &PolicySet {
        self.sets
            .iter()
            .find(|set| set.name == name)
            .unwrap_or(&self.custom)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RawPolicies {
    /// Default: `DEFAULT_CONFTEST_VERSION`, else the `conftest` on `PATH`.
    conftest_version: Option<ExactVersion>,
    /// Who may approve any failing set.
    owners: Option<Owners>,
    /// How many owners must approve a failing set. Default: 1.
    approve_count: Option<i64>,
    /// Keep approvals over a new check that finds nothing new. Default: false.
    sticky_policy_approvals: Option<bool>,
    /// Cuts the output into the items that a sticky approval covers. Default: the whole output.
    policy_item_regex: Option<RegexText>,
    /// The policies that each plan is checked against.
    policy_sets: Option<Vec<RawSet>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Owners {
    /// Logins.
    users: Option<Vec<String>>,
    /// Team names or slugs.
    teams: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RawSet {
    /// Unique among the sets.
    name: At<NonEmpty>,
    /// A Rego file or directory on the server. A custom check needs none.
    path: Option<String>,
    /// Only `local` sets, the default, are run.
    source: Option<SetSource>,
    /// Who may approve this set, besides the global owners.
    owners: Option<Owners>,
    /// Default: the global value.
    approve_count: Option<i64>,
    /// The pull request's author cannot approve. Default: false.
    prevent_self_approve: Option<bool>,
    /// Default: the global value.
    sticky_policy_approvals: Option<bool>,
    /// Default: the global value.
    policy_item_regex: Option<RegexText>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SetSource {
    Local,
    Github,
}

fn inherit(
    mut set: PolicySet,
    owners: Option<Owners>,
    approve_count: Option<i64>,
    sticky: Option<bool>,
    item_regex: Option<RegexText>,
) -> PolicySet {
    let owners = owners.unwrap_or_default();
    set.owner_users.extend(owners.users.into_iter().flatten());
    set.owner_teams.extend(owners.teams.into_iter().flatten());
    set.approve_count = approve_count
        .filter(|count| *count > 0)
        .map_or(set.approve_count, |count| count as usize);
    set.sticky_approvals = sticky.unwrap_or(set.sticky_approvals);
    set.item_regex = item_regex
        .map(|regex| regex.0)
        .filter(|regex| !regex.is_empty())
        .unwrap_or(set.item_regex);
    set
}

impl RawPolicies {
    pub fn validate(
        self,
        source: &Source,
        notes: &mut Vec<String>,
    ) -> Result<Policies, ConfigError> {
        let Self {
            conftest_version,
            owners,
            approve_count,
            sticky_policy_approvals,
            policy_item_regex,
            policy_sets,
        } = self;
        let custom = inherit(
            Policies::default().custom,
            owners,
            approve_count,
            sticky_policy_approvals,
            policy_item_regex,
        );
        let mut sets: Vec<PolicySet> = Vec::new();
        for raw in policy_sets.into_iter().flatten() {
            let name = raw.name.0.clone();
            if sets.iter().any(|set| set.name == name) {
                return Err(
                    source.error_at(&raw.name, format!("two policy sets are named {name:?}"))
                );
            }
            if raw.source == Some(SetSource::Github) {
                notes.push(format!(
                    "the policy set {name:?} is skipped: only `source: local` is run"
                ));
                continue;
            }
            let prevent_self_approve = raw.prevent_self_approve.unwrap_or_default();
            let set = PolicySet {
                name,
                path: raw.path.unwrap_or_default(),
                prevent_self_approve,
                ..custom.clone()
            };
            sets.push(inherit(
                set,
                raw.owners,
                raw.approve_count,
                raw.sticky_policy_approvals,
                raw.policy_item_regex,
            ));
        }
        Ok(Policies {
            conftest_version: conftest_version.map(|version| version.0),
            sets,
            custom,
        })
    }
}
