//! Workspaces that no file lists. Only comments name them, and only the ledger remembers them.

use std::{cell::LazyCell, collections::BTreeSet};

use landfall_core::ProjectId;
use landfall_inspect::Selected;
use landfall_model::{
    CommandSpec, ProjectSnapshot, PullProject, Refusal, StateRef, destroys_all,
    ledger::{End, Entry},
    locks::Holder,
    survey::Pick,
};

use super::{Surveyor, destroy};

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
    pub fn refuse_without_variables(&self, command: &CommandSpec, picks: &mut [Pick]) {
        for Pick { project, refusal } in picks {
            // What a comment gives to all projects is not this one's own.
            let has_own = !project.extra_args.is_empty() && !command.is_untargeted_plan();
            let entry = self.entry_of_unlisted(project).filter(|_| !has_own);
            if let Some(giver) = entry.and_then(|it| it.variables_for(self.scope)) {
                refusal.get_or_insert(Refusal::NeedsVariables {
                    giver: Holder::new(giver, &self.scope.id()),
                    reverts: command.reverts(),
                });
            }
        }
    }

    /// The arguments with which the pull request has destroyed an unlisted workspace, if a new plan must not bring it back.
    pub(super) fn destroying(
        &self,
        project: &ProjectSnapshot,
        tracked: &PullProject,
    ) -> Option<Vec<String>> {
        let last = tracked.last_change().filter(|it| it.destroyed)?;
        // A revert brings back what was there before the pull request.
        let is_to_stay_gone =
            self.scope.is_open_pull() || (!self.scope.is_merged() && last.owns_all);
        let arguments = &tracked.snapshot().extra_args;
        // Where the state cannot be read, it is enough that the destroy has succeeded and nobody has changed it since.
        let entry = self.entry_of_unlisted(project)?;
        let is_gone = entry.is_empty
            || entry
                .last
                .as_ref()
                .is_some_and(|it| it.scope == self.scope.id() && it.end != End::Failed);
        (is_to_stay_gone && is_gone).then(|| match destroys_all(arguments) {
            true => arguments.clone(),
            false => vec![destroy()],
        })
    }

    fn entry_of_unlisted(&self, project: &ProjectSnapshot) -> Option<&Entry> {
        let state = project
            .is_unlisted
            .then(|| project.state_ref(self.scope.repo()))?;
        self.ledger.iter().find(|it| it.state.may_be(&state))
    }
}
