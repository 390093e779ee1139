//! Puts the pull request's states into a run's checkout, and takes them out again.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use super::{Run, place::TERRAGRUNT_CACHE};
use crate::{
    Name, Rescue, Rescued, RunOutcome, State, disk,
    error::Result,
    files::{Area, Changes},
    state::Found,
};

/// What Terraform writes when it cannot reach its backend.
const ERRORED: &str = "errored.tfstate";

impl Run<'_> {
    /// A state that the commit holds stays if it is a later version of the stored one.
    pub(super) async fn lay_out_states(&self, copies: Vec<(Name, Name)>) -> Result<()> {
        let states = self.states.to_vec();
        if states.is_empty() {
            return Ok(());
        }
        self.with_files(move |place| {
            for state in &states {
                let own_copies = copies
                    .iter()
                    .filter(|(_, original)| *original == state.path);
                for name in own_copies.map(|(copy, _)| copy).chain([&state.path]) {
                    let path = place.root.join(name.path());
                    let present = disk::read_text(&path).unwrap_or_default();
                    if state.is_newer_than(&present) != Some(false) {
                        disk::write_atomically(&path, &state.content)?;
                    }
                }
            }
            Ok(())
        })
        .await
    }

    /// Takes every state out of `changes`, and gives `outcome` those that the run has changed. Returns where Terragrunt
    /// has copied the others.
    pub(super) async fn collect_states(
        &mut self,
        changes: &mut Changes,
        outcome: &mut RunOutcome,
    ) -> Result<Vec<(Name, Name)>> {
        let writes_state = self.spec.stage.writes_state();
        let given = self.states.to_vec();
        let written = changes.written.clone();
        // A hook may have initialised other projects too, which says nothing of this one's plan.
        let layers = if writes_state {
            self.start.checkout_layers()
        } else {
            Vec::new()
        };
        let find = move |place: &super::Place| {
            let names: HashSet<_> = given.iter().map(|it| it.path.path().file_name()).collect();
            let may_be_state = |path: &Path| {
                let is_named_so =
                    disk::name(path).ends_with(".tfstate") && !path.ends_with(ERRORED);
                (writes_state && is_named_so) || names.contains(&path.file_name())
            };
            let laid = layers.iter().map(|layer| layer.files_in(Area::Checkout));
            let laid = laid.collect::<Result<Vec<_>>>()?.concat();
            let Found { states, backends } =
                Found::among(&place.root, &written, &laid, may_be_state);
            let errored = written
                .iter()
                .find(|it| writes_state && it.ends_with(ERRORED));
            let errored = errored.and_then(|path| {
                let content = disk::read_text(&place.root.join(path))?;
                let path = Name::new(path.clone())?;
                Some(State { path, content })
            });
            let settle =
                |state: State| (state.clone().out_of_terragrunts_cache(&place.root), state);
            let states: Vec<_> = states.into_iter().map(settle).collect();
            Ok((states, backends, errored, place.plan_file.exists()))
        };
        let (states, backends, errored, has_plan_file) = self.with_files(find).await?;
        self.report.has_local_state = match backends.is_empty() {
            true => has_plan_file && !self.spec.has_backend,
            false => backends.iter().all(|is_local| *is_local),
        };

        let mut changed = BTreeMap::<_, State>::new();
        let mut copies = Vec::new();
        let mut taken = HashSet::new();
        for (state, lying) in states {
            taken.extend(
                lying
                    .companions()
                    .into_iter()
                    .chain([lying.path.path().to_owned()]),
            );
            let is_cached = lying.path.path().iter().any(|it| it == TERRAGRUNT_CACHE);
            match self.states.iter().find(|it| it.content == state.content) {
                Some(given) if is_cached => copies.push((lying.path, given.path.clone())),
                Some(given) if given.path == state.path => {}
                _ => {
                    let known = changed
                        .entry(state.path.path().to_owned())
                        .or_insert(state.clone());
                    if state.is_newer_than(&known.content) == Some(true) {
                        *known = state;
                    }
                }
            }
        }
        changes.written.retain(|path| !taken.contains(path));

        outcome.states = changed.into_values().collect();
        outcome.errored_state = errored.as_ref().map(|it| it.content.clone());
        let rescued = Rescued {
            scope: self.spec.context.scope.id(),
            workspace: self.spec.project.workspace.clone(),
            project: Some(self.spec.project.clone()),
            states: outcome.states.iter().cloned().chain(errored).collect(),
        };
        if !rescued.states.is_empty() {
            let layout = self.runner.host.layout.clone();
            let write = tokio::task::spawn_blocking(move || Rescue::write(&layout, &rescued));
            match write.await? {
                Ok(rescue) => outcome.rescue = Some(rescue),
                // The checkout stays, in case the database does not get them either.
                Err(error) => {
                    tracing::warn!(%error, "cannot keep a copy of a state");
                    return Ok(copies);
                }
            }
        }
        self.checkout.state_is_safe();
        Ok(copies)
    }
}
