//! What the server knows of a checkout. It lies where no run can reach it, and outlasts an upgrade.

use landfall_core::{BranchRunId, PullId, RepoId, Revision, ScopeId, Workspace};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(
        rename = "pull",
        serialize_with = "write_scope",
        deserialize_with = "read_scope"
    )]
    pub scope: ScopeId,
    pub workspace: Workspace,
    /// `None` while the files are being changed, and after a crash at that time.
    pub revision: Option<Revision>,
}

/// A scope as the checkout's path names it, by [`ScopeId::atlantis_number`].
#[derive(Serialize, Deserialize)]
struct NumberedScope {
    repo: RepoId,
    number: i64,
}

fn write_scope<S: Serializer>(scope: &ScopeId, serializer: S) -> Result<S::Ok, S::Error> {
    let numbered = NumberedScope {
        repo: scope.repo().clone(),
        number: scope.atlantis_number(),
    };
    numbered.serialize(serializer)
}

fn read_scope<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ScopeId, D::Error> {
    let NumberedScope { repo, number } = NumberedScope::deserialize(deserializer)?;
    if number > 0 {
        return Ok(ScopeId::Pull(PullId { repo, number }));
    }
    let number = u32::try_from(number.unsigned_abs()).map_err(D::Error::custom)?;
    Ok(ScopeId::Branch(BranchRunId { repo, number }))
}
