//! The git credential that `--write-git-creds` gives to runs and hooks.

use std::time::Duration;

use landfall_core::{GitRemote, RepoId, settings::GitCredsScope};
use landfall_forge::Access;
use tokio::{sync::watch, time::timeout};

use crate::{Engine, queue::StepError};

/// The forge answers from memory until its token is due.
const ASK_EVERY: Duration = Duration::from_secs(5);

/// `None` if runs get none.
pub fn access(engine: &Engine) -> Option<Access> {
    let settings = &engine.settings.runs;
    settings
        .write_git_creds
        .then_some(match settings.git_creds_scope {
            GitCredsScope::Write => Access::Write,
            GitCredsScope::Read => Access::Read,
        })
}

/// It is renewed for as long as somebody holds it.
pub async fn follow(
    engine: &Engine,
    repo: &RepoId,
) -> Result<Option<watch::Receiver<GitRemote>>, StepError> {
    let Some(access) = access(engine) else {
        return Ok(None);
    };
    let (forge, repo) = (engine.shared_forge(repo)?.clone(), repo.clone());
    let (sender, receiver) = watch::channel(forge.git_remote(&repo, access).await?);
    tokio::spawn(async move {
        while timeout(ASK_EVERY, sender.closed()).await.is_err() {
            if let Ok(remote) = forge.git_remote(&repo, access).await
                && remote.token.expose() != sender.borrow().token.expose()
            {
                sender.send_replace(remote);
            }
        }
    });
    Ok(Some(receiver))
}
