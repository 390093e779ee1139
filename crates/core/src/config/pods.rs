//! Which pods a repository's runs get.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PodTemplates {
    /// The `PodTemplate` for plans. Default: `--plan-pod-template`.
    pub plan: Option<ObjectName>,
    /// The one for `apply`, `import` and `state rm`. Default: `--apply-pod-template`.
    pub apply: Option<ObjectName>,
}

/// The name of a Kubernetes object.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct ObjectName(String);

impl ObjectName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_label = |part: &str| {
            !part.is_empty()
                && part
                    .bytes()
                    .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        let is_valid = name.split('.').all(is_label);
        is_valid
            .then(|| Self(name.to_owned()))
            .ok_or("expected a name of lower-case letters, digits, - and .")
    }
}

impl TryFrom<String> for ObjectName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}
