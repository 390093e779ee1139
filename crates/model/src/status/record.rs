//! From the statuses that a scope should have to those that must be sent.
//!
//! A status belongs to a commit, and several open pull requests may have that commit as their head.
//! So each records its own, and the forge gets the worst of them.

use std::collections::{BTreeMap, BTreeSet};

use landfall_core::{Sha, StatusState};
use serde::{Deserialize, Serialize};

use super::{Context, Key, Reason, Status};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub status: Status,
    /// The forge has some status under this key, from this scope or another.
    pub is_on_forge: bool,
}

pub type Recorded = BTreeMap<Key, Record>;

/// A record of another scope, or one that this scope has retired.
#[derive(Debug, Clone)]
pub struct Other {
    pub key: Key,
    pub record: Record,
    /// An open scope stands behind it.
    pub is_live: bool,
}

#[derive(Debug, Clone)]
pub struct Update {
    pub key: Key,
    pub record: Record,
    /// False when the scope no longer stands behind it.
    pub is_live: bool,
    pub send: Option<Status>,
}

/// Each status that differs, or `None` for one that is no longer desired.
pub struct Changes(Vec<(Key, Option<Status>)>);

impl Changes {
    pub(crate) fn between(recorded: &Recorded, desired: BTreeMap<Key, Status>) -> Self {
        // Retired ones go first, since a project that has moved may have the same context's name.
        let retired = recorded.keys().filter(|key| !desired.contains_key(key));
        let mut changes: Vec<_> = retired.map(|key| (key.clone(), None)).collect();
        let differs =
            |(key, status): &(Key, Status)| recorded.get(key).is_none_or(|it| it.status != *status);
        changes.extend(
            desired
                .into_iter()
                .filter(differs)
                .map(|(key, status)| (key, Some(status))),
        );
        Self(changes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn commits(&self) -> BTreeSet<&Sha> {
        self.0.iter().map(|(key, _)| &key.commit).collect()
    }

    /// These guard a merge, so two scopes must not record them at the same moment.
    pub fn has_combined(&self) -> bool {
        self.0
            .iter()
            .any(|(key, _)| matches!(key.context, Context::Combined(_)))
    }

    pub(crate) fn record(self, recorded: &mut Recorded, others: &[Other]) -> Vec<Update> {
        let mut by_key = BTreeMap::<&Key, Vec<&Other>>::new();
        for other in others {
            by_key.entry(&other.key).or_default().push(other);
        }
        let mut updates = Vec::new();
        for (key, desired) in self.0 {
            let others = by_key.get(&key).map_or(&[][..], Vec::as_slice);
            let before = recorded.remove(&key);
            if let Some(update) = update(key, before, desired, others) {
                if update.is_live {
                    recorded.insert(update.key.clone(), update.record.clone());
                }
                updates.push(update);
            }
        }
        updates
    }
}

fn update(
    key: Key,
    before: Option<Record>,
    desired: Option<Status>,
    others: &[&Other],
) -> Option<Update> {
    let rivals = || {
        others
            .iter()
            .filter(|it| it.is_live)
            .map(|it| &it.record.status)
    };
    let was_on_forge = before
        .iter()
        .chain(others.iter().map(|it| &it.record))
        .any(|it| it.is_on_forge);
    let was_shown = before
        .as_ref()
        .and_then(|it| worst(rivals().chain([&it.status])));
    let is_live = desired.is_some();
    let status = desired.or_else(|| before.as_ref().map(|it| retired(&it.status)))?;
    let standing = || rivals().chain(is_live.then_some(&status));
    let shown = worst(standing()).unwrap_or(&status);
    let is_due = match was_on_forge {
        true => was_shown.is_none_or(|it| {
            (it.state, &it.reason, &it.link) != (shown.state, &shown.reason, &shown.link)
        }),
        false => standing().any(|it| !it.is_quiet),
    };
    let send = is_due.then(|| shown.clone());
    Some(Update {
        key,
        record: Record {
            status,
            is_on_forge: was_on_forge || is_due,
        },
        is_live,
        send,
    })
}

/// Nothing is left pending that nobody is going to end.
fn retired(status: &Status) -> Status {
    match (status.state, &status.reason) {
        (_, Reason::Skipped { .. }) | (StatusState::Success | StatusState::Failure, _) => {
            status.clone()
        }
        (StatusState::Pending, _) => Status {
            state: StatusState::Failure,
            reason: Reason::Stopped,
            ..status.clone()
        },
    }
}

fn worst<'a>(statuses: impl Iterator<Item = &'a Status>) -> Option<&'a Status> {
    statuses.min_by_key(|status| match status.state {
        StatusState::Failure => 0,
        StatusState::Pending => 1,
        StatusState::Success => 2,
    })
}
