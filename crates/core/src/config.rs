//! The server's `repos.yaml`, a repository's `atlantis.yaml`, and the rules that merge them into projects.

mod catalog;
mod json;
mod policies;
mod repo;
mod rules;
mod server;
mod steps;
#[cfg(test)]
mod tests;
mod values;
pub mod yaml;

pub use catalog::{Catalog, RepoOptions};
pub use policies::Policies;
pub use repo::RepoConfig;
pub use rules::RepoRules;
pub use server::{Metrics, S3Store, ServerConfig, TeamAuthz};
pub use values::DiscoveryMode;
pub(crate) use values::compile_regex;
pub use yaml::ConfigError;

/// The JSON Schema of a file, with every part written in place.
fn schema_of<T: schemars::JsonSchema>() -> serde_json::Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
