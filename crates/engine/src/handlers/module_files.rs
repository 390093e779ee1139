//! The files that only remote modules read are in no fingerprint, so the estate compares them by their commits.

use std::sync::Arc;

use landfall_core::{Revision, Scope};
use landfall_inspect::first_touched;
use landfall_model::{StateRef, ledger::Entry};

use crate::{
    Engine,
    git::Git,
    queue::StepError,
    source::{self, Source},
};

pub struct Comparison {
    pub state: StateRef,
    with: Revision,
    differs: bool,
}

impl Comparison {
    /// An apply or a check that has come in between knows better.
    pub fn note(self, entry: &mut Entry) {
        if entry.agreed_with == Some(self.with) {
            entry.has_other_module_files = self.differs;
        }
    }
}

/// Compares the head of `branch` with what each state agrees with.
pub async fn compare(
    engine: &Arc<Engine>,
    branch: &Scope,
    ledger: &[Entry],
) -> Result<Vec<Comparison>, StepError> {
    let git = Git::new(engine, branch.repo());
    let mut module_reads = engine.store.module_reads(branch.repo()).await?;
    module_reads.retain(|_, reads| !reads.is_empty());
    let mut changes = Vec::new();
    for entry in ledger {
        let (Some(reads), Some(with)) = (
            module_reads.get(&entry.state.project.place()),
            &entry.agreed_with,
        ) else {
            continue;
        };
        let changed = match git.ensure(with).await {
            Ok(()) => Some(
                git.mirror
                    .changed_files(&with.commit, branch.head())
                    .await?,
            ),
            Err(StepError::Errored(_)) => None,
            Err(other) => return Err(other),
        };
        changes.push((entry.state.clone(), with.clone(), reads.clone(), changed));
    }
    if changes.is_empty() {
        return Ok(vec![]);
    }
    let branch = branch.clone();
    source::read(engine, move |engine| {
        let source = Source::at(engine, &branch, branch.head())?;
        let mut all = Vec::new();
        for (state, with, reads, changed) in changes {
            let inputs = source
                .index
                .inputs_for(&source.project(&state.project), &reads);
            // A commit that is gone is not known to be the same.
            let differs = changed.is_none_or(|it| first_touched(&inputs, &it).is_some());
            all.push(Comparison {
                state,
                with,
                differs,
            });
        }
        Ok(all)
    })
    .await
}
