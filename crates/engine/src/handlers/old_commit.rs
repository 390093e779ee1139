//! A commit may have been another pull request's head so long ago that its statuses are no longer on record. That one's
//! green must not pass for this one's.

use landfall_core::{Scope, StatusState};
use landfall_model::status;
use landfall_store::since;

use crate::{Engine, git::Git, queue::StepError, tx::ScopeTx};

/// The head must be in the mirror.
pub async fn correct_statuses(engine: &Engine, scope: &Scope) -> Result<(), StepError> {
    let (repo, head) = (scope.repo(), scope.head());
    let made_at = Git::new(engine, repo).mirror.committed_at(head).await?;
    if since(made_at) < engine.settings.store.retention || engine.settings.pulls.shadow {
        return Ok(());
    }
    let on_forge = engine.forge(repo)?.statuses(repo, head).await?;
    let is_green = |name: &_| {
        let context = format!("{}/{name}", engine.settings.comments.vcs_status_name);
        (on_forge.iter()).any(|it| it.context == context && it.state == StatusState::Success)
    };
    let green: Vec<_> = status::COMBINED.into_iter().filter(is_green).collect();
    if !green.is_empty() {
        let mut tx = ScopeTx::begin(engine, &scope.id()).await?;
        tx.state.on_green_found(head, &green);
        tx.commit().await?;
    }
    Ok(())
}
