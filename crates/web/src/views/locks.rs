use askama::{Template, filters::HtmlSafe};
use landfall_engine::queries::{HeldLock, Page, WhichLocks};
use landfall_model::locks::{Claim, Hold};
use schemars::JsonSchema;
use serde::Serialize;

use super::parts::*;
use crate::{
    Problem,
    locks::{LockQuery, find},
    site::{View, Visit},
};

/// Project locks with their lines, newest first.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "locks.html")]
pub struct Locks {
    locks: Paged<Lock>,
}

/// One project lock with its line.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "lock.html")]
pub struct OneLock {
    lock: Lock,
}

#[derive(Serialize, JsonSchema, Template)]
#[template(path = "parts/lock.html")]
pub struct Lock {
    id: String,
    /// What its holder has done with it.
    status: Status,
    holder: Claimant,
    /// The next to get it comes first.
    line: Vec<Claimant>,
}

impl HtmlSafe for Lock {}

#[derive(Serialize, JsonSchema)]
struct Claimant {
    project: ProjectLink,
    pull: ScopeLink,
    user: String,
    since: Time,
}

impl From<Claim> for Claimant {
    fn from(Claim { since, by, .. }: Claim) -> Self {
        Self {
            project: ProjectLink::new(by.scope.repo(), &by.project),
            pull: (&by.scope).into(),
            user: by.user,
            since: since.into(),
        }
    }
}

impl Lock {
    fn new(visit: &Visit, HeldLock { claim, line }: HeldLock) -> Self {
        let status = match claim.hold {
            Some(Hold::Interrupted) => Status::Interrupted,
            Some(Hold::Applied) => Status::Applied,
            _ => Status::Planned,
        };
        Self {
            id: visit
                .engine
                .links
                .lock_id(claim.by.scope.repo(), &claim.by.project),
            status,
            holder: claim.into(),
            line: line.into_iter().map(Into::into).collect(),
        }
    }

    pub fn all(visit: &Visit, held: Vec<HeldLock>) -> Vec<Self> {
        held.into_iter()
            .map(|lock| Self::new(visit, lock))
            .collect()
    }

    fn warning(&self) -> &'static str {
        match self.status {
            Status::Applied => {
                "It was applied and is not merged, so the next plan will undo its changes."
            }
            Status::Interrupted => "Its apply was interrupted. Check the state first.",
            _ => "Its plan will be deleted.",
        }
    }
}

impl View for Locks {
    type Parameters = Start;

    async fn load(visit: &Visit, Start { from }: Start) -> Result<Self, Problem> {
        let Page { items, next } = visit
            .engine
            .queries()
            .held_locks(&visit.repos().await?, WhichLocks::All, window(from))
            .await?;
        Ok(Self {
            locks: Paged::new(
                visit,
                Page {
                    items: Lock::all(visit, items),
                    next,
                },
            ),
        })
    }

    fn title(&self) -> String {
        "Locks".to_owned()
    }
}

impl View for OneLock {
    type Parameters = LockQuery;

    async fn load(visit: &Visit, query: LockQuery) -> Result<Self, Problem> {
        Ok(Self {
            lock: Lock::new(visit, find(visit, &query.id()?).await?),
        })
    }

    fn title(&self) -> String {
        format!("Lock on {}", self.lock.holder.project.label())
    }
}
