//! Delivers each webhook to any replica until one acknowledges it, and some again after that.

use std::{thread, time::Duration};

use fastrand::Rng;

use super::{counts::Seen, storm::Storm};
use crate::harness::*;

pub fn deliver(storm: &Storm, mut random: Rng) -> Result<()> {
    let servers = storm.world.servers();
    while storm.is_raging() {
        let mut hooks = std::mem::take(&mut storm.world.hub.state().unsent);
        random.shuffle(&mut hooks);
        hooks.retain(|hook| {
            let answer = servers[random.usize(..servers.len())].deliver(hook);
            let is_acknowledged = matches!(answer, Ok((200, _)));
            let is_repeated = is_acknowledged && random.u8(..5) == 0;
            storm.counts.add(Seen::RepeatedDelivery, is_repeated.into());
            !is_acknowledged || is_repeated
        });
        storm.world.hub.state().unsent.extend(hooks);
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
