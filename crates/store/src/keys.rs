//! How ids are written in columns.

use landfall_core::{BranchRunId, ProjectId, PullId, RepoId, ScopeId};
use sqlx::{Row, any::AnyRow};

use crate::{Error, Result};

/// A workspace holds no `/`, and a name no `:`, so two projects never share a key.
pub(crate) fn project_key(project: &ProjectId) -> String {
    let name = project.name.as_ref().map_or("", |name| name.as_str());
    format!("{}/{}:{name}", project.dir, project.workspace)
}

pub(crate) fn project_of_key(key: &str) -> Option<ProjectId> {
    let (place, name) = key.rsplit_once(':')?;
    let (dir, workspace) = place.rsplit_once('/')?;
    Some(ProjectId {
        dir: dir.to_owned().try_into().ok()?,
        workspace: workspace.to_owned().try_into().ok()?,
        name: name.to_owned().try_into().ok(),
    })
}

/// For text that nothing has checked, such as a branch or a login. Postgres takes no NUL, and about 2,700 bytes in one
/// row of an index.
pub(crate) fn text_key(text: &str) -> String {
    if text.len() <= 512 && !text.contains('\0') {
        text.to_owned()
    } else {
        landfall_core::digest(text)
    }
}

/// What the projects of one directory and workspace share, whatever their names.
pub(crate) fn place_key(repo: &RepoId, project: &ProjectId) -> String {
    format!("{repo} {}/{}", project.dir, project.workspace)
}

/// Reads a column that holds a [`ScopeId`] as it prints.
pub(crate) fn scope(row: &AnyRow, column: &str) -> Result<ScopeId> {
    let key: String = row.try_get(column)?;
    let parse = || {
        if let Some((repo, number)) = key.rsplit_once('#') {
            return Some(ScopeId::Pull(PullId {
                repo: repo.parse().ok()?,
                number: number.parse().ok()?,
            }));
        }
        let (repo, number) = key.rsplit_once('@')?;
        Some(ScopeId::Branch(BranchRunId {
            repo: repo.parse().ok()?,
            number: number.parse().ok()?,
        }))
    };
    parse()
        .ok_or_else(|| Error::Document(serde::de::Error::custom(format!("{key:?} names no scope"))))
}
