//! Workspaces that no file lists. Only comments name them, and only the ledger remembers them.

use std::{cell::LazyCell, collections::BTreeSet};

use landfall_core::ProjectId;
use landfall_inspect::Selected;
use landfall_model::{Refusal, StateRef, ledger::Entry, survey::Pick};

use super::Surveyor;

impl Surveyor<'_> {
    /// The unlisted workspaces of discovered projects that were applied for this base branch.
    pub(super) fn live_workspaces(&self, reached: &[Selected]) -> Vec<Selected> {
        let is_live = |it: &&Entry| {
            it.is_live_on(self.scope.base_branch())
                && self.head.is_unlisted_workspace(&it.state.project)
        };
        let live: Vec<_> = self
            .ledger
            .iter()
            .filter(is_live)
            .map(|it| &it.state)
            .collect();
        let ids: BTreeSet<_> = live.iter().map(|it| &it.project).collect();
        let is_moved = |it: &&&StateRef| !self.head.has_project(&it.project);
        let moved: BTreeSet<_> = live
            .iter()
            .filter(is_moved)
            .filter_map(|it| it.state.as_ref())
            .collect();
        let workspaces: BTreeSet<_> = ids.iter().map(|it| &it.workspace).collect();
        let listed: BTreeSet<_> = self
            .head
            .catalog
            .configured()
            .iter()
            .map(|it| &it.id.dir)
            .collect();

        let mut found = Vec::new();
        for Selected { project, reasons } in reached
            .iter()
            .filter(|it| !listed.contains(&it.project.id.dir))
        {
            for &workspace in workspaces.iter().filter(|it| ***it != project.id.workspace) {
                let id = ProjectId {
                    workspace: workspace.clone(),
                    ..project.id.clone()
                };
                let project = LazyCell::new(|| self.head.project(&id));
                let has_moved_here = || {
                    self.head
                        .state_of(&project)
                        .is_some_and(|it| moved.contains(&it))
                };
                // A state in the checkout has ended with its pull request.
                let is_kept =
                    || project.workflow.is_some() || self.head.index.facts(&project).has_backend;
                if (ids.contains(&id) || (!moved.is_empty() && has_moved_here())) && is_kept() {
                    found.push(Selected {
                        project: project.clone(),
                        reasons: reasons.clone(),
                    });
                }
            }
        }
        found
    }

    /// Nothing but a comment knows an unlisted workspace's variables, and without them it would get the defaults.
    pub fn refuse_without_variables(&self, picks: &mut [Pick]) {
        for Pick { project, refusal } in picks {
            let had_variables = |it: &Entry| {
                it.had_variables
                    && !it.is_empty
                    && it.state.may_be(&project.state_ref(self.scope.repo()))
            };
            if project.is_unlisted
                && !project.has_own_variables()
                && self.ledger.iter().any(had_variables)
            {
                refusal.get_or_insert(Refusal::NeedsVariables);
            }
        }
    }
}
