//! Project locks and the global apply lock.

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use jiff::Timestamp;
use landfall_core::comment::CommandName;
use landfall_engine::{Discard, Engine};
use landfall_store::Claim;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{App, Problem};

#[derive(Deserialize)]
pub struct LockQuery {
    id: Option<String>,
}

pub fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}

/// Links encode the id twice, and people once.
pub async fn find(engine: &Engine, query: LockQuery) -> Result<Claim, Problem> {
    let id = query.id.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "name a lock with ?id="))?;
    if id.is_empty() {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "the lock id is empty"));
    }
    let decoded = percent_decode_str(&id).decode_utf8_lossy();
    let mut claims = engine.store.all_claims().await?.into_iter();
    let found = claims.find(|claim| claim.is_project_lock() && (claim.resource == id || claim.resource == decoded));
    found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("No lock found at id '{decoded}'")))
}

pub async fn list(State(engine): App) -> Result<Json<Value>, Problem> {
    let describe = |Claim { resource, since, by, .. }: Claim| {
        json!({
            "Name": resource,
            "ProjectName": by.project.name.as_ref().map_or("", |name| name.as_str()),
            "ProjectRepo": by.pull.repo.name,
            "ProjectRepoPath": by.project.dir,
            "PullID": by.pull.number.to_string(),
            "PullURL": by.pull_url,
            "User": by.user,
            "Workspace": by.project.workspace,
            "Time": time(since),
        })
    };
    let locks: Vec<_> =
        engine.store.all_claims().await?.into_iter().filter(Claim::is_project_lock).map(describe).collect();
    Ok(Json(json!({"Locks": (!locks.is_empty()).then_some(locks)})))
}

pub async fn discard(State(engine): App, Query(query): Query<LockQuery>) -> Result<String, Problem> {
    let lock = find(&engine, query).await?;
    match engine.discard(&lock).await? {
        Discard::Done => Ok(format!("Deleted lock id '{}'\n", lock.resource)),
        Discard::NoSuchLock => {
            Err(Problem::new(StatusCode::NOT_FOUND, format!("No lock found at id '{}'", lock.resource)))
        }
        Discard::ApplyIsRunning => {
            Err(Problem::new(StatusCode::CONFLICT, "its pull request is applying; wait, or cancel that first"))
        }
    }
}

async fn switch_applies(engine: &Engine, on: bool) -> Result<(), Problem> {
    let refuse = |why| Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, why));
    if !engine.settings.pulls.allow_commands.contains(&CommandName::Apply) {
        return refuse("apply is left out of --allow-commands, so it is always off");
    }
    match engine.store.switch_applies(on).await? {
        true => Ok(()),
        false => refuse(if on { "applies are not locked" } else { "applies are locked already" }),
    }
}

pub async fn stop_applies(State(engine): App) -> Result<String, Problem> {
    switch_applies(&engine, false).await?;
    Ok(format!("Apply Lock is acquired on {}\n", Timestamp::now().strftime("%Y-%m-%d %H:%M:%S")))
}

pub async fn allow_applies(State(engine): App) -> Result<&'static str, Problem> {
    switch_applies(&engine, true).await?;
    Ok("Deleted apply lock\n")
}
