//! Pull requests contend for projects on three replicas, while replicas, the database and GitHub
//! keep failing. Each green status and each merge is held against the cloud as it happens, and the
//! history against the other invariants afterwards. `LANDFALL_CHAOS_SEED` picks another course.

mod api;
mod author;
mod code;
mod counts;
mod green;
mod habits;
mod havoc;
mod history;
mod journal;
mod post;
mod storm;

use std::{
    env,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Instant,
};

use fastrand::Rng;
use serde_json::json;

use self::{habits::Errand, journal::Journal, storm::Storm};
use crate::{harness::*, postgres::Postgres};

#[test]
fn a_short_storm() -> Result<()> {
    weather(habits::ALL.len(), 6)
}

#[test]
#[ignore = "takes many minutes; LANDFALL_CHAOS_PULLS makes it shorter"]
fn a_long_storm() -> Result<()> {
    let pulls = env::var("LANDFALL_CHAOS_PULLS").map_or(Ok(200), |pulls| pulls.parse())?;
    weather(pulls, 20)
}

/// How many pull requests are open at once.
const AUTHORS: usize = 12;

fn weather(pulls: usize, projects: usize) -> Result<()> {
    let seed = env::var("LANDFALL_CHAOS_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut random = Rng::with_seed(seed);
    let began = Instant::now();
    let postgres = Postgres::new()?;
    let mut world = Scene::on(false)?;
    world.database_url = Some(postgres.url());
    world.commit(code::base(&world, projects))?;
    let storm = Storm::new(&world)?;
    start_replicas(&world, &storm.journal)?;

    let errands = habits::deal(pulls, projects, &mut random);
    havoc::spoil_github(&storm, random.fork());
    thread::scope(|scope| {
        let [for_havoc, for_post] = [random.fork(), random.fork()];
        scope.spawn(|| storm.run(|| havoc::wreak(&storm, &postgres, for_havoc)));
        scope.spawn(|| storm.run(|| post::deliver(&storm, for_post)));
        scope.spawn(|| storm.run(|| green::watch(&storm)));
        scope.spawn(|| storm.run(|| api::free_abandoned_locks(&storm)));
        run_errands(&storm, &errands);
        storm.calm_down();
    });
    let outcome = storm.outcome().and_then(|()| history::check(&storm));
    eprintln!(
        "seed {seed}: {pulls} pull requests on {projects} projects and a stack in {:.0?}\n{}",
        began.elapsed(),
        storm.counts
    );
    // Dropping the scene has checks of its own, whose failure would hide this one.
    outcome.inspect_err(|error| eprintln!("{error:#}"))?;
    storm.counts.check()
}

fn start_replicas(world: &Scene, journal: &Journal) -> Result<()> {
    let steps = json!({
        "plan": ["init", "plan", {"run": journal::LEAVE_TOKEN}],
        "apply": [{"run": journal.start_command()}, "apply"],
    });
    for pins in [true, false, false] {
        world
            .server()
            .own_disk()
            .flag("lease", "3s")
            .flag("parallel-pool-size", 2)
            .flag("spread-script-runs", !pins)
            .flag("automerge", true)
            .flag("disable-autoplan-label", author::NO_AUTOPLAN)
            .repos(workflow(steps.clone()))
            .start()?;
    }
    Ok(())
}

fn run_errands(storm: &Storm, errands: &[Errand]) {
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some(errand) = errands.get(next.fetch_add(1, Ordering::Relaxed)) {
            errand.run(storm)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        for _ in 0..AUTHORS {
            scope.spawn(|| storm.run(work));
        }
    });
}
