//! A provider's full name.

use std::fmt;

use landfall_core::version::Distribution;

/// `host/namespace/name`. It comes from a pull request, so it holds only what is safe in a path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address(String);

impl Address {
    /// Reads a name as Terraform prints it: in lower case, and perhaps without the distribution's own registry.
    pub fn parse(text: &str, distribution: Distribution) -> Option<Self> {
        let is_plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part
                    .chars()
                    .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_' | '.' | ':'))
        };
        if text.len() > 180 || !text.split('/').all(is_plain) {
            return None;
        }
        match text.split('/').count() {
            2 => Some(Self(format!("{}/{text}", registry(distribution)))),
            3 => Some(Self(text.to_owned())),
            _ => None,
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is in the `hashicorp` namespace of either public registry.
    pub fn is_official(&self) -> bool {
        let publisher = |distribution| format!("{}/hashicorp/", registry(distribution));
        [Distribution::Terraform, Distribution::OpenTofu]
            .into_iter()
            .any(|each| self.0.starts_with(&publisher(each)))
    }
}

fn registry(distribution: Distribution) -> &'static str {
    match distribution {
        Distribution::Terraform => "registry.terraform.io",
        Distribution::OpenTofu => "registry.opentofu.org",
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
