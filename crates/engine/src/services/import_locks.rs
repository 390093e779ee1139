//! Takes over a lock that a pull request had in Atlantis.

use anyhow::{Context, Result, bail};
use landfall_core::Scope;
use landfall_forge::Forge;
use landfall_model::{
    Stored, TrackedScope,
    locks::{Claimant, Holder, Resource},
};
use landfall_store::{Extent, Store, now};

use super::repos;

/// False when the pull request is closed.
pub async fn import_lock(store: &Store, forge: &dyn Forge, mut claimant: Claimant) -> Result<bool> {
    let id = claimant
        .scope
        .pull()
        .context("it belongs to no pull request")?;
    let pull = repos::read_pull(store, forge, id).await?;
    if !pull.is_open() {
        return Ok(false);
    }
    let number = pull.id.number;
    claimant.scope = pull.id.clone().into();
    let resource = Resource::Project {
        repo: pull.id.repo.clone(),
        project: claimant.project.clone(),
    };

    let mut db = store.begin(&claimant.scope).await?;
    if db.tracked().await?.is_none() {
        let new = Stored::new(TrackedScope::new(Scope::Pull(pull), None));
        db.save(new, &Default::default()).await?;
    }
    let mut locks = db.locks(&[resource], Extent::NamedOnly).await?;
    match landfall_model::import_lock(&claimant, now(), &mut locks) {
        Ok(()) => db.save_locks(&mut locks).await?,
        Err(Holder::Pull(holder)) => bail!("#{holder} holds it here, and #{number} in Atlantis"),
        Err(_) => bail!("an API call holds it here, and #{number} in Atlantis"),
    }
    db.commit().await?;
    Ok(true)
}
