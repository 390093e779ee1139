//! The vocabulary and the rules, with no I/O.

mod ids;
pub mod outcome;
mod project;
mod pull;
mod secret;
pub mod version;
pub mod workflow;

pub use ids::*;
pub use project::*;
pub use pull::*;
pub use secret::Secret;
