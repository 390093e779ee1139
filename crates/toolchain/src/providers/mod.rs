//! Providers are downloaded once, into a store that runs can only read.
//!
//! A run's `init` is offered single packages of the store with `-plugin-dir`, and links to them. Whenever that does
//! not work out, `init` runs as written and downloads into the run's own checkout.

mod address;
mod fetch;
mod folder;
mod init;
mod lockfile;
mod package;
mod project;
mod sources;
mod store;
#[cfg(test)]
mod tests;

pub use address::Address;
pub use init::{Attempt, Next};
use lockfile::{LOCK_FILE, Locked};
pub use package::Package;
pub use project::Project;
pub use sources::without_plugin_cache;
pub use store::ProviderStore;

/// The variables of a process.
pub type Env = std::collections::BTreeMap<String, String>;
