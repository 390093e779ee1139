//! A version beneath a project that its plan moves.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Upgrade {
    /// `terraform`, a provider such as `random`, or a call such as `module.vpc`.
    pub name: String,
    pub from: String,
    pub to: String,
}
