//! Reads a source tree: modules, inputs, affected projects, constraints and findings.
//!
//! A [`Tree`] lists files, the [`ParseCache`] holds what each says, and a [`RepoIndex`] links them into modules and
//! projects. Everything here is synchronous, and runs none of the repository's code.

mod arguments;
mod asked;
mod cache;
mod command;
mod completeness;
mod deleted;
mod discovery;
mod error;
mod eval;
mod facts;
mod findings;
mod follow;
mod graph;
mod input_graph;
mod inputs;
mod installed;
mod listing;
mod module_reads;
mod path;
mod reads;
mod repo_index;
mod select;
mod state;
mod syntax;
mod target;
mod terraform;
mod terragrunt;
mod terraspace;
#[cfg(test)]
mod tests;
mod tree;
mod uses;
mod variables;
mod version_file;

pub use cache::ParseCache;
pub use command::named_by_hooks;
pub use completeness::{Place, UnknownInput};
pub use deleted::Deleted;
pub use error::Error;
pub use facts::Facts;
pub use findings::{Edit, findings_in_downloaded_modules, version_conflict};
pub use inputs::{first_touched, points_into};
pub use installed::WorkingDir;
pub use landfall_core::outcome::{Finding, Severity};
pub use module_reads::module_reads;
pub use repo_index::{Options, RepoIndex};
pub use select::Selected;
pub use state::reported_state;
pub use terragrunt::Terragrunt;
pub use tree::Tree;
