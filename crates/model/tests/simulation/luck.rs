//! Everything that goes wrong by itself.

use fastrand::Rng;

use crate::{cloud::Mishap, options::one_in};

#[derive(Default)]
pub struct Luck {
    /// Without it nothing goes wrong, unless a scenario says so.
    pub random: Option<Rng>,
    /// Befalls the next process.
    pub next_mishap: Option<Mishap>,
}

impl Luck {
    fn one_in(&mut self, times: u32) -> bool {
        let random = self.random.as_mut();
        random.is_some_and(|random| one_in(random, times))
    }

    pub fn mishap(&mut self, changes_state: bool) -> Option<Mishap> {
        if !self.one_in(if changes_state { 7 } else { 25 }) {
            return self.next_mishap.take();
        }
        let mishaps = [Mishap::AtOnce, Mishap::HalfWay, Mishap::Silent];
        self.random.as_mut()?.choice(mishaps)
    }

    pub fn fetch_fails(&mut self) -> bool {
        self.one_in(50)
    }

    pub fn listing_fails(&mut self) -> bool {
        self.one_in(8)
    }

    pub fn webhook_is_lost(&mut self) -> bool {
        self.one_in(8)
    }

    pub fn signal_is_in_time(&mut self) -> bool {
        !self.one_in(3)
    }
}
