//! What must hold once the storm is over.

use std::collections::{HashMap, HashSet};

use anyhow::ensure;
use landfall_testbed::REPO;

use super::{
    api,
    author::answers_apply,
    code,
    counts::Seen,
    journal::Line,
    storm::{Storm, lock},
};
use crate::harness::*;

/// The applies that the author of a pull request has asked for.
#[derive(Default)]
pub struct Asked {
    /// Each has exactly one answer.
    pub comments: usize,
    /// An API call gets a comment only if it is interrupted, and a comment that meets the merge is
    /// told that the pull request is closed.
    pub others: usize,
}

pub fn check(storm: &Storm) -> Result<()> {
    let world = storm.world;
    world.settle()?;
    for (id, _) in api::locks_of_calls(storm)? {
        api::free(storm, &id)?;
    }
    world.settle()?;
    check_applies(storm)?;
    check_comments(storm)?;
    check_cloud(storm)?;
    check_statuses(storm)?;
    let locks = world.locks()?;
    ensure!(locks.is_empty(), "locks are left: {locks:?}");
    Ok(())
}

fn check_applies(storm: &Storm) -> Result<()> {
    let mut tokens = HashSet::new();
    let mut holders = HashMap::new();
    for line in storm.journal.lines()? {
        match line {
            Line::Start(start) => {
                storm.counts.note(Seen::Apply);
                let is_first = tokens.insert(start.token.clone());
                ensure!(is_first, "an apply was started twice: {start:?}");
                let holder = holders.get(&start.dir).copied();
                ensure!(
                    holder.is_none() || holder == start.pull,
                    "two holders: {start:?} while {holder:?} had it"
                );
                holders.extend(start.pull.map(|pull| (start.dir, pull)));
            }
            Line::Release(pull) => holders.retain(|_, holder| *holder != pull),
            Line::Skip(..) => {}
        }
    }
    Ok(())
}

fn check_comments(storm: &Storm) -> Result<()> {
    let mut bodies = HashSet::new();
    for (&number, asked) in lock(&storm.asked).iter() {
        let replies = storm.world.pull(REPO, number).replies();
        let answers = replies.iter().filter(|it| answers_apply(&it.body)).count();
        let expected = asked.comments..=asked.comments + asked.others;
        ensure!(
            expected.contains(&answers),
            "#{number} should have {expected:?} answers to applies, and has {answers}"
        );
        for reply in replies {
            let interruptions = reply.body.matches("apply was interrupted").count();
            storm.counts.add(Seen::Interruption, interruptions);
            ensure!(bodies.insert(reply.body), "#{number} got a comment twice");
        }
    }
    Ok(())
}

/// All that was merged is live, and nothing else is.
fn check_cloud(storm: &Storm) -> Result<()> {
    let world = storm.world;
    let tip = world.hub.state().repo(REPO).branches["main"].clone();
    let main = code::declared(world, &tip)?;
    let starts = storm.journal.starts()?;
    let last_starts: HashMap<_, _> = starts.iter().map(|it| (&it.dir, it)).collect();
    for (dir, resources) in &main {
        ensure!(
            last_starts.contains_key(dir) || resources.keys().eq(["main"]),
            "{dir} was changed, and never applied"
        );
    }
    for (dir, last) in last_starts {
        let live = code::live(world, dir);
        let equals = |projects: &code::Projects| match projects.get(dir) {
            Some(resources) => live == *resources,
            None => live.is_empty(),
        };
        // An API call applies the commit that `main` was at when it was made.
        ensure!(
            equals(&main) || (last.pull.is_none() && equals(&code::declared(world, &last.commit)?)),
            "{dir} should end with {:?}, and has {live:?}",
            main.get(dir)
        );
    }
    Ok(())
}

fn check_statuses(storm: &Storm) -> Result<()> {
    let statuses = storm.world.hub.state().repo(REPO).statuses.clone();
    let latest: HashMap<_, _> = statuses
        .iter()
        .map(|status| ((&status.commit, &status.context), status))
        .collect();
    let pending: Vec<_> = latest.values().filter(|it| it.state == "pending").collect();
    ensure!(pending.is_empty(), "statuses are left pending: {pending:?}");
    Ok(())
}
