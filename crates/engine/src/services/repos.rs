//! Follows repositories through renames, by their ids at their hosts.

use anyhow::Result;
use landfall_core::{PullId, PullRequest, RepoId};
use landfall_forge::{Forge, ForgeError};
use landfall_store::Store;

/// The repository's present name. All that is stored under an earlier one moves there.
pub async fn identify(store: &Store, forge: &dyn Forge, asked: &RepoId) -> Result<RepoId> {
    let found = forge.repository(asked).await?;
    let repo = RepoId {
        host: asked.host.clone(),
        name: found.name,
    };
    if !store.knows_repo(&repo).await? {
        identify_the_rest(store, forge).await?;
    }
    store.identify_repo(asked, &repo, found.id).await?;
    Ok(repo)
}

/// A name that is new to us may be that of a repository whose id is not on record yet.
async fn identify_the_rest(store: &Store, forge: &dyn Forge) -> Result<()> {
    for known in store.repos().await? {
        if known.id.host != forge.host() || store.is_identified(&known.id).await? {
            continue;
        }
        match forge.repository(&known.id).await {
            Ok(found) => {
                let repo = RepoId {
                    name: found.name,
                    ..known.id.clone()
                };
                store.identify_repo(&known.id, &repo, found.id).await?;
            }
            Err(ForgeError::NotFound(_) | ForgeError::Refused(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// The pull request as the forge has it now, under its repository's present name.
pub async fn read_pull(store: &Store, forge: &dyn Forge, id: &PullId) -> Result<PullRequest> {
    if !store.is_identified(&id.repo).await? {
        let (pull, repo) = tokio::join!(forge.pull(id), identify(store, forge, &id.repo));
        let mut pull = pull?;
        pull.id.repo = repo?;
        return Ok(pull);
    }
    let mut pull = forge.pull(id).await?;
    // Under an earlier name, a repository's own branches look like a fork's.
    if pull.is_fork() {
        pull.id.repo = identify(store, forge, &id.repo).await?;
    }
    Ok(pull)
}
