//! Says whose a checkout is for as long as it lies at a run's path, so that a crash loses no state in it. It lies where
//! no run can reach it, and outlasts an upgrade.

use std::{
    io,
    path::{Path, PathBuf},
};

use landfall_core::{BranchRunId, ProjectId, PullId, RepoId, ScopeId, Workspace};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    disk::{self, Layout},
    error::{At, Result},
    host::Host,
    session::Occupant,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    #[serde(
        rename = "pull",
        serialize_with = "write_scope",
        deserialize_with = "read_scope"
    )]
    pub scope: ScopeId,
    pub workspace: Workspace,
    /// Storage format 1 has none, and all its checkouts at the shared path.
    #[serde(default)]
    path: PathBuf,
    #[serde(default)]
    pub holds: Holds,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holds {
    #[default]
    Anything,
    NoState,
    /// What the run has written from that time on, by [`disk::changed_at`].
    Run {
        project: ProjectId,
        by: Occupant,
        since: i64,
    },
}

impl Record {
    pub fn new(scope: ScopeId, workspace: Workspace, path: PathBuf) -> Self {
        Self {
            scope,
            workspace,
            path,
            holds: Holds::NoState,
        }
    }

    /// Blocks.
    pub fn all(host: &Host) -> Vec<Self> {
        let read = |dir: PathBuf| {
            let mut record: Self = serde_json::from_slice(&disk::read(&dir.join(FILE))?).ok()?;
            if record.path.as_os_str().is_empty() {
                let within = host
                    .scope_path(&record.scope)
                    .join(record.workspace.as_str());
                record.path = host.layout.root().join(within);
            }
            Some(record)
        };
        disk::entries(&host.layout.records())
            .filter_map(read)
            .collect()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn occupy(&mut self, project: ProjectId, by: Occupant) -> Result<()> {
        let since = disk::now(&self.path).at(&self.path)?;
        self.holds = Holds::Run { project, by, since };
        Ok(())
    }

    fn dir(&self, layout: &Layout) -> PathBuf {
        let within = self.path.strip_prefix(layout.root()).unwrap_or(&self.path);
        let digest = disk::sha256(within.as_os_str().as_encoded_bytes());
        layout.records().join(&digest[..32])
    }

    pub fn write(&self, layout: &Layout) -> Result<()> {
        let file = self.dir(layout).join(FILE);
        let json = serde_json::to_vec(self).map_err(io::Error::from);
        disk::write_atomically(&file, json.at(&file)?)
    }

    /// Once nothing lies at its path.
    pub fn remove(&self, layout: &Layout) -> io::Result<()> {
        let is_own = |dir: &&Path| dir.parent() == Some(&layout.runs());
        self.path
            .ancestors()
            .find(is_own)
            .map(disk::remove)
            .transpose()?;
        disk::remove(&self.dir(layout))
    }
}

const FILE: &str = "record.json";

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
