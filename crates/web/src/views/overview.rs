use askama::{Template, filters::HtmlSafe};
use landfall_engine::{
    documents::{Order, Origin},
    history::{Deed, Verb},
};
use landfall_store::{AuditKeys, CommandState, Concern, Page, RunState, Underway, WhichLocks};
use schemars::JsonSchema;
use serde::Serialize;

use super::{audit::Entry, drift::DriftResult, locks::Lock, parts::*};
use crate::{
    Problem,
    site::{View, Visit},
};

const SHOWN: u32 = 8;

/// Work that is running or queued, and the first few locks, drifted projects and audit entries.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "overview.html")]
pub struct Overview {
    /// Set while all applies are stopped.
    applies_off_since: Option<Time>,
    may_switch_applies: bool,
    work: Paged<Work>,
    /// Those with a line come first.
    locks: Vec<Lock>,
    drifted: Vec<DriftResult>,
    recent: Vec<Entry>,
}

/// A command that has not ended.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "parts/work.html")]
pub struct Work {
    action: Verb,
    status: Status,
    pull: PullLink,
    actor: String,
    since: Time,
    runs: i64,
    runs_done: i64,
    /// Some of its runs that are started or queued.
    live: Vec<LiveRun>,
}

impl HtmlSafe for Work {}

#[derive(Serialize, JsonSchema)]
struct LiveRun {
    id: String,
    project: ProjectLink,
    status: Status,
}

impl From<Underway<Order>> for Work {
    fn from(
        Underway {
            command,
            runs,
            runs_done,
            live,
        }: Underway<Order>,
    ) -> Self {
        let order = &command.document;
        let describe = |(id, project, state): (landfall_store::RunId, _, _)| LiveRun {
            id: id.to_string(),
            project: ProjectLink::new(&order.pull.id.repo, &project),
            status: if state == RunState::Started {
                Status::Running
            } else {
                Status::Queued
            },
        };
        let live: Vec<_> = live.into_iter().take(12).map(describe).collect();
        let awaits_a_worker =
            !live.is_empty() && live.iter().all(|run| run.status == Status::Queued);
        Self {
            action: order.verb(),
            status: if command.state == CommandState::Queued || awaits_a_worker {
                Status::Queued
            } else {
                Status::Running
            },
            pull: (&order.pull.id).into(),
            actor: order.actor().to_owned(),
            since: command.created_at.into(),
            runs,
            runs_done,
            live,
        }
    }
}

/// Leaves out the unlock that tidies up after an API call or a drift check.
pub fn asked_for(mut page: Page<Underway<Order>>) -> Page<Underway<Order>> {
    let tidies =
        |order: &Order| order.verb() == Verb::Unlock && matches!(order.origin, Origin::Api { .. });
    page.items.retain(|it| !tidies(&it.command.document));
    page
}

impl View for Overview {
    type Parameters = Start;

    async fn load(visit: &Visit, Start { from }: Start) -> Result<Self, Problem> {
        let (store, scope) = (&visit.engine.store, &visit.scope().await?);
        let mut locks = store
            .held_locks(scope, WhichLocks::WithLine, first(SHOWN))
            .await?;
        for lock in store
            .held_locks(scope, WhichLocks::All, first(SHOWN))
            .await?
            .items
        {
            if locks.items.len() < SHOWN as usize
                && !locks.items.iter().any(|other| other.claim == lock.claim)
            {
                locks.items.push(lock);
            }
        }
        Ok(Self {
            applies_off_since: store.applies_off_since().await?.map(Into::into),
            may_switch_applies: visit.is_admin()
                && !visit.engine.settings.web.disable_global_apply_lock,
            work: Paged::new(
                visit,
                asked_for(store.underway(scope, None, window(from)).await?),
            ),
            locks: Lock::all(visit, locks.items),
            drifted: all(store
                .drift::<landfall_engine::drift::Check>(scope, Concern::Drifted, first(SHOWN))
                .await?),
            recent: all(store
                .audit_log::<Deed>(scope, AuditKeys::default(), first(SHOWN))
                .await?),
        })
    }

    fn title(&self) -> String {
        "Overview".to_owned()
    }
}
