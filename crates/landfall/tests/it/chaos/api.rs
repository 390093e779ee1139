//! Calls over HTTP, any of which may be lost with its replica and be carried out all the same.

use std::{
    collections::HashMap,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use fastrand::Rng;
use landfall_testbed::{API_SECRET, Pull, REPO};
use reqwest::Method;
use serde_json::{Value, json};

use super::{counts::Seen, storm::Storm};
use crate::harness::*;

/// An API call that holds a lock for longer than this is taken to have been interrupted.
const LONGEST_CALL: Duration = Duration::from_secs(8);

/// Plans or applies one project of a pull request, or else of `main`. True if that succeeded.
pub fn call(
    storm: &Storm,
    random: &mut Rng,
    command: &str,
    pull: Option<&Pull>,
    dir: &str,
) -> Result<bool> {
    let mut body =
        json!({"Repository": REPO, "Type": "Github", "Ref": "main", "Paths": [{"Directory": dir}]});
    if let Some(pull) = pull {
        body["PR"] = pull.number.into();
        body["Ref"] = pull.head().into();
    }
    let server = random.choice(storm.world.servers());
    let server = server.context("there is no server")?;
    match server.api(Method::POST, &format!("/api/{command}"), &body) {
        Ok((200, _)) => Ok(true),
        Ok((500.., _)) => Ok(false),
        Ok((status, answer)) => bail!("/api/{command} answered {status} to {body}: {answer}"),
        Err(error) if error.is::<reqwest::Error>() => Ok(false),
        Err(error) => Err(error),
    }
}

/// As a pipeline would try it: once, and with a pause if that fails, as while the project is locked.
pub fn deploy_main(storm: &Storm, random: &mut Rng, dir: &str) -> Result<bool> {
    let has_applied = call(storm, random, "apply", None, dir)?;
    match has_applied {
        true => storm.counts.note(Seen::ApiApplyOfMain),
        false => thread::sleep(Duration::from_secs(2)),
    }
    Ok(has_applied)
}

/// An interrupted call keeps its lock until a person frees it, and has no pull request to say so.
pub fn free_abandoned_locks(storm: &Storm) -> Result<()> {
    let mut first_seen = HashMap::new();
    while storm.is_raging() {
        for (id, holder) in locks_of_calls(storm).unwrap_or_default() {
            let since = first_seen.entry(holder).or_insert_with(Instant::now);
            if since.elapsed() > LONGEST_CALL {
                // It is refused while the apply runs, and tried again whatever goes wrong.
                let _ = free(storm, &id);
            }
        }
        thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

/// Each lock's id, and the negative number of the call that holds it.
pub fn locks_of_calls(storm: &Storm) -> Result<Vec<(String, String)>> {
    let server = storm.world.front()?;
    let (_, listing) = server.api(Method::GET, "/api/locks", &Value::Null)?;
    let of_call = |lock: &Value| {
        let holder = lock["PullID"].as_str().filter(|it| it.starts_with('-'))?;
        Some((lock["Name"].as_str()?.to_owned(), holder.to_owned()))
    };
    let locks = listing["Locks"].as_array().into_iter().flatten();
    Ok(locks.filter_map(of_call).collect())
}

pub fn free(storm: &Storm, id: &str) -> Result<()> {
    let server = storm.world.front()?;
    let request = server.request(Method::DELETE, &format!("/locks?id={id}"));
    let (status, _) = server.send(request.header("x-atlantis-token", *API_SECRET))?;
    let is_freed = status == 200;
    storm.counts.add(Seen::AbandonedLock, is_freed.into());
    Ok(())
}
