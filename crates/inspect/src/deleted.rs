//! Projects that a change removes or moves.

use std::collections::{HashMap, HashSet};

use landfall_core::{Project, ProjectId, RepoDir, config::Catalog};
use serde::{Deserialize, Serialize};

use crate::{
    RepoIndex,
    inputs::Changes,
    path,
    repo_index::Root,
    terraform::is_config_file,
    terragrunt::{STACK_FILE, UNIT_FILE},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deleted {
    pub id: ProjectId,
    /// The resources and module calls that it declared, which stay in its state.
    pub resources: Vec<String>,
    /// The new directory that takes over its state.
    pub moved_to: Option<RepoDir>,
}

impl RepoIndex {
    /// Whether it is worth reading the base commit to call [`RepoIndex::deleted`].
    pub fn may_have_deleted(&self, changed: &[String]) -> bool {
        changed
            .iter()
            .map(|file| path::split(file))
            .any(|(dir, name)| {
                name == STACK_FILE
                    || ((is_config_file(name) || name == UNIT_FILE) && !self.holds_terraform(dir))
            })
    }

    /// The projects of `base` whose Terraform the change removes.
    pub fn deleted(
        &self,
        base: &RepoIndex,
        base_catalog: &Catalog,
        changed: &[String],
    ) -> Vec<Deleted> {
        let changed_dirs: HashSet<_> = changed.iter().map(|file| path::parent(file)).collect();
        let changes = Changes::new(changed);
        let is_new =
            |dir: &&String| changed_dirs.contains(dir.as_str()) && !base.holds_terraform(dir);
        let new_dirs: Vec<_> = self
            .discovery
            .roots
            .iter()
            .filter(is_new)
            .filter_map(|dir| path::repo_dir(dir))
            .collect();
        let mut successors = HashMap::new();
        let mut deleted = Vec::new();
        for project in base
            .all(base_catalog)
            .into_iter()
            .map(|selected| selected.project)
        {
            let root = base.root(&project);
            let is_touched = || {
                let (inputs, _) = base.inputs(&root);
                inputs
                    .0
                    .iter()
                    .any(|watch| changes.first(watch, |_| true).is_some())
            };
            let is_gone = base.holds_terraform(&root.dir)
                && !self.holds_terraform(&self.root(&project).dir)
                && is_touched();
            if !is_gone {
                continue;
            }
            let successors = successors
                .entry(project.id.workspace.clone())
                .or_insert_with(|| {
                    let identify = |dir: &RepoDir| {
                        let moved = Project {
                            id: ProjectId {
                                dir: dir.clone(),
                                ..project.id.clone()
                            },
                            ..project.clone()
                        };
                        Some((self.identity(&self.root(&moved))?, dir.clone()))
                    };
                    new_dirs
                        .iter()
                        .filter_map(identify)
                        .collect::<HashMap<_, _>>()
                });
            let moved_to = base
                .identity(&root)
                .and_then(|identity| successors.get(&identity))
                .cloned();
            deleted.push(Deleted {
                id: project.id.clone(),
                resources: base.declared(&root),
                moved_to,
            });
        }
        deleted
    }

    /// What stays the same when a project moves with its state: the address, or failing that the backend block and
    /// what it declares.
    fn identity(&self, root: &Root) -> Option<String> {
        self.certain_address(root).or_else(|| {
            if self.units.contains_key(&root.dir) {
                return None;
            }
            let backend = self.backend(root)?;
            serde_json::to_string(&(&backend.kind, &backend.settings, self.declared(root))).ok()
        })
    }

    fn declared(&self, root: &Root) -> Vec<String> {
        let mut addresses = Vec::new();
        for module in self.top_modules(root) {
            addresses.extend(
                module
                    .resources()
                    .filter(|it| it.is_managed)
                    .map(|resource| resource.address.clone()),
            );
            addresses.extend(
                module
                    .calls
                    .iter()
                    .map(|call| format!("module.{}", call.name)),
            );
        }
        addresses
    }
}
