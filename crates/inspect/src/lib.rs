//! Reads a source tree: modules, inputs, affected projects, constraints and findings.
//!
//! A [`Tree`] lists files, the [`ParseCache`] holds what each says, and an [`Estate`] links them into modules and
//! projects. Everything here is synchronous, and runs none of the repository's code.

mod cache;
mod deleted;
mod discovery;
mod error;
mod estate;
mod eval;
mod facts;
mod findings;
mod graph;
mod inputs;
mod path;
mod route;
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
mod version_file;

pub use cache::ParseCache;
pub use deleted::Deleted;
pub use error::Error;
pub use estate::{Estate, Options};
pub use facts::Facts;
pub use findings::Edit;
pub use inputs::Inputs;
pub use landfall_core::outcome::{Finding, Severity};
pub use select::Selected;
pub use terragrunt::Terragrunt;
pub use tree::Tree;
