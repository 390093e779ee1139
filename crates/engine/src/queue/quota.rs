//! Spending a code host's quota. A limit holds back only one account's calls of one kind, and what is minor leaves room
//! for results.

use std::time::Duration;

use anyhow::Result;
use landfall_core::RepoId;
use landfall_forge::Limited;
use landfall_model::Message;
use landfall_store::Claimed;

use crate::Engine;

/// Minor calls leave this part of the hour's quota to commands and their results.
const RESERVE: u64 = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Calls {
    Reads,
    Statuses,
    Comments,
}

/// `None` for a host that this server has no credentials for.
pub fn name(engine: &Engine, repo: &RepoId, calls: Calls) -> Option<String> {
    let account = engine.forge(repo).ok()?.account(repo);
    Some(format!("{calls:?} of {account}"))
}

pub async fn pause(engine: &Engine, repo: &RepoId, limited: Limited, wait: Duration) -> Result<()> {
    let paused: &[_] = match limited {
        Limited::All => &[Calls::Reads, Calls::Statuses, Calls::Comments],
        Limited::Reads => &[Calls::Reads],
        Limited::Statuses => &[Calls::Statuses],
        Limited::Comments => &[Calls::Comments],
        Limited::GraphQl => &[],
    };
    for name in paused.iter().filter_map(|it| name(engine, repo, *it)) {
        engine.store.pause(&name, wait).await?;
    }
    Ok(())
}

/// For how long only the reserve is left.
fn shortage(engine: &Engine, repo: &RepoId) -> Option<Duration> {
    let quota = engine.forge(repo).ok()?.quota(repo)?;
    (quota.remaining < quota.limit / RESERVE).then_some(quota.resets_in)
}

/// Whether the host may be asked something that can wait, as by a chore.
pub async fn can_spare_reads(engine: &Engine, repo: &RepoId) -> Result<bool> {
    Ok(shortage(engine, repo).is_none() && !are_reads_paused(engine, repo).await?)
}

pub async fn are_reads_paused(engine: &Engine, repo: &RepoId) -> Result<bool> {
    match name(engine, repo, Calls::Reads) {
        Some(name) => Ok(engine.store.is_paused(&name).await?),
        None => Ok(false),
    }
}

/// Comes between one message's claim and the next, so that they go in their order and at their pace.
pub async fn note_message(engine: &Engine, claimed: &Claimed) -> Result<()> {
    let Some(name) = &claimed.quota else {
        return Ok(());
    };
    engine.store.note_write(name).await?;
    let repo = claimed.scope.repo();
    let is_status = matches!(claimed.task.message(), Some(Message::Status { .. }));
    if is_status && claimed.is_minor && engine.forge(repo)?.quota(repo).is_some() {
        let wait = shortage(engine, repo);
        engine.store.note_minor_write(name, wait).await?;
    }
    Ok(())
}
