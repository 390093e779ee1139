//! The faults: of GitHub, of replicas and of the database.

use std::{fs, sync::Arc, thread, time::Duration};

use fastrand::Rng;
use landfall_testbed::{
    Server, eventually,
    hub::{Answer, Fault},
};

use super::{counts::Seen, storm::Storm};
use crate::{harness::*, postgres::Postgres};

pub fn spoil_github(storm: &Storm, mut random: Rng) {
    let counts = Arc::clone(&storm.counts);
    storm.world.hub.fault(move |_| {
        let fault = match random.u8(..100) {
            0..3 => Fault::Instead,
            3..6 => Fault::After,
            _ => return None,
        };
        counts.note(Seen::GitHubError);
        Some(fault(Answer::error(502, "Bad Gateway")))
    });
}

/// Everything is up again when it returns.
pub fn wreak(storm: &Storm, postgres: &Postgres, mut random: Rng) -> Result<()> {
    let servers = storm.world.servers();
    for turn in (0..).take_while(|_| storm.is_raging()) {
        thread::sleep(Duration::from_millis(random.u64(500..2500)));
        if turn % 5 == 2 {
            postgres.stop()?;
            thread::sleep(Duration::from_millis(random.u64(..2000)));
            postgres.start()?;
            storm.counts.note(Seen::DatabaseCrash);
            continue;
        }
        let kills = storm.counts.of(Seen::Kill);
        let any = &servers[random.usize(..servers.len())];
        let applying = match kills % 3 {
            0 => next_to_apply(storm, &servers)?,
            _ => None,
        };
        let server = applying.unwrap_or(any);
        server.kill();
        if random.u8(..3) == 0 {
            // Its machine is gone: it comes back late, as a stranger with an empty disk.
            thread::sleep(Duration::from_secs(4));
            let lost = storm.world.scratch(&format!("lost-disk-{kills}"));
            fs::rename(&server.disk, lost)?;
            fs::create_dir(&server.disk)?;
        }
        server.start()?;
        storm.counts.note(Seen::Kill);
    }
    Ok(())
}

/// The replica on which an apply has just begun, if one begins soon. Chance alone seldom hits one.
fn next_to_apply<'s>(storm: &Storm, servers: &'s [Arc<Server>]) -> Result<Option<&'s Arc<Server>>> {
    let known = storm.journal.starts()?.len();
    let begun = || {
        let starts = storm.journal.starts()?;
        let runs_one = |server: &&Arc<Server>| {
            let pid = server.pid().map(|pid| pid.as_raw_nonzero().get());
            starts[known..].iter().any(|it| Some(it.server_pid) == pid)
        };
        Ok(servers.iter().find(runs_one))
    };
    Ok(eventually("an apply", Duration::from_secs(8), begun).ok())
}
