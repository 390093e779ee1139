//! A project that a pull request no longer has may have left its state to another.

use std::sync::Arc;

use landfall_core::{RepoId, Scope};
use landfall_model::{Presence, ProjectSnapshot, StateRef};

use crate::{
    Engine,
    git::Git,
    queue::StepError,
    source::{self, Source},
};

/// Whether its old files would change or destroy what is now another project's.
pub async fn is_still_managed(
    engine: &Arc<Engine>,
    scope: &Scope,
    project: &Arc<ProjectSnapshot>,
) -> Result<bool, StepError> {
    if project.presence == Presence::Head || project.has_local_state() {
        return Ok(false);
    }
    let others = sharers(engine, scope.repo(), project).await?;
    for other in others.iter().filter(|it| it.repo != *scope.repo()) {
        if engine
            .queries()
            .standing(&other.repo, &other.project)
            .await?
            .is_some()
        {
            return Ok(true);
        }
    }
    let mut sharers = Vec::from_iter(
        others
            .into_iter()
            .filter(|it| it.repo == *scope.repo())
            .map(|it| it.project),
    );
    // An open pull request's surveys see to all that the code tells. Only applies tell what scripts work out.
    let is_open = !scope.is_on_base();
    if is_open && sharers.is_empty() {
        return Ok(false);
    }
    let git = Git::new(engine, scope.repo());
    let commit = match is_open {
        true => git.current_revision(scope).await?.commit,
        false => {
            let tip = git.base_tip(scope).await?;
            git.fetch(std::slice::from_ref(&tip)).await?;
            sharers.push(project.id().clone());
            tip
        }
    };
    let ledger = engine.store.view(&scope.id()).await?.ledger().await?;
    let (scope, project) = (scope.clone(), project.clone());
    source::read(engine, move |engine| {
        let source = Source::leniently_at(engine, &scope, &commit)?;
        let is_listed = source
            .all()
            .iter()
            .any(|it| sharers.contains(&it.project.id));
        Ok(is_listed || (!is_open && source.heirs().of(&project, &ledger).is_some()))
    })
    .await
}

/// The other projects that the estate or the ledger has at its address, which may be one that only its plan has named.
async fn sharers(
    engine: &Engine,
    repo: &RepoId,
    project: &ProjectSnapshot,
) -> Result<Vec<StateRef>, StepError> {
    let Some(address) = project.address() else {
        return Ok(vec![]);
    };
    let listed = engine
        .store
        .estate_like(&Vec::from_iter(&project.likely_state))
        .await?;
    let applied = engine.store.ledger_like(&[], &[address]).await?;
    let all = (listed.into_iter().map(|it| it.state)).chain(applied.into_iter().map(|it| it.state));
    let is_other = |it: &StateRef| it.repo != *repo || it.project != *project.id();
    Ok(all
        .filter(|it| it.address() == Some(address) && is_other(it))
        .collect())
}
