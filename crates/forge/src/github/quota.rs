//! What is left of each account's hourly quota.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use crate::{Quota, http::Reply};

const HOUR: u64 = 3600;

#[derive(Default)]
pub struct Quotas(Mutex<HashMap<String, Reported>>);

#[derive(Clone, Copy)]
struct Reported {
    limit: u64,
    remaining: u64,
    /// In seconds since 1970.
    reset: u64,
}

impl Quotas {
    pub fn note(&self, account: &str, reply: &Reply) {
        let [Some(limit), Some(remaining), Some(reset)] = [
            "x-ratelimit-limit",
            "x-ratelimit-remaining",
            "x-ratelimit-reset",
        ]
        .map(|name| reply.number(name)) else {
            return;
        };
        // A refused token is told of the quota that strangers have.
        if !reply.is_graphql() && reply.status != 401 {
            let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            all.insert(
                account.to_owned(),
                Reported {
                    limit,
                    remaining,
                    reset,
                },
            );
        }
    }

    pub fn of(&self, account: &str) -> Option<Quota> {
        let Reported {
            limit,
            remaining,
            reset,
        } = *self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(account)?;
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let (remaining, seconds) = match reset.checked_sub(now) {
            Some(seconds) => (remaining, seconds.min(HOUR)),
            // The next hour starts with the next request.
            None => (limit, HOUR),
        };
        Some(Quota {
            limit,
            remaining,
            resets_in: Duration::from_secs(seconds),
        })
    }
}
