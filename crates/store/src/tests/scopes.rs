use std::{collections::BTreeSet, sync::Arc};

use landfall_core::{PullState, ScopeId};
use landfall_model::{
    ProjectState, Rules, ScopeState, Stored,
    status::{Changes, Update},
};
use serde_json::json;

use super::support::*;
use crate::*;

fn with_projects(dirs: &[&str]) -> Stored {
    let mut stored = stored(&pull(1), PullState::Open);
    for dir in dirs {
        let project = project(dir, json!("unplanned"));
        stored.projects.insert(project_id(dir), project);
    }
    stored
}

fn model(stored: Stored) -> ScopeState {
    let rules = Rules::new(Arc::default(), Arc::default(), pull(1).repo(), false);
    ScopeState::new(stored, rules.into(), 0)
}

/// Changes the scope as a transaction of the engine does, statuses included.
async fn change(
    store: &Store,
    id: &ScopeId,
    dirs: &[&str],
    edit: impl FnOnce(&mut Stored),
) -> Cached {
    let mut tx = store.begin(id).await.unwrap();
    let mut stored = tx.load(None).await.unwrap().unwrap();
    edit(&mut stored);
    let mut state = model(stored);
    let changes = state.status_changes();
    let others = tx.other_statuses(&changes).await.unwrap();
    for update in state.update_statuses(changes, &others) {
        tx.save_status(&update).await.unwrap();
    }
    let changed: BTreeSet<_> = dirs.iter().map(|dir| project_id(dir)).collect();
    let cached = tx.save(state.finish().0, &changed).await.unwrap();
    tx.commit().await.unwrap();
    cached
}

async fn load(store: &Store, cached: Option<Cached>) -> Cached {
    let mut tx = store.begin(&pull(1)).await.unwrap();
    let stored = tx.load(cached).await.unwrap().unwrap();
    tx.roll_back(stored)
}

#[tokio::test]
async fn a_cached_scope_catches_up_with_what_another_replica_has_written() {
    for db in databases().await {
        let own = db.open().await;
        let other = db.open().await;
        let mut new = own.begin(&pull(1)).await.unwrap();
        assert!(new.load(None).await.unwrap().is_none());
        drop(new);
        put(&own, with_projects(&["a", "b"])).await;
        let mut cached = change(&own, &pull(1), &[], |_| {}).await;

        let discarded = project("a", json!("discarded"));
        let edits = [
            ("a changed project", vec![discarded], None),
            ("a new one", vec![project("c", json!("planning"))], None),
            ("a deleted one", vec![], Some("b")),
            (
                "one for another",
                vec![project("d", json!("planning"))],
                Some("c"),
            ),
        ];
        for (what, saved, deleted) in edits {
            let dirs: Vec<_> = saved
                .iter()
                .map(|it| it.id().dir.as_str())
                .chain(deleted)
                .collect();
            change(&other, &pull(1), &dirs, |stored| {
                stored
                    .projects
                    .extend(saved.iter().map(|it| (it.id().clone(), it.clone())));
                stored
                    .projects
                    .retain(|id, _| Some(id.dir.as_str()) != deleted);
            })
            .await;
            add_run(&other, &pull(1)).await;

            cached = load(&own, Some(cached)).await;
            let fresh = load(&own, None).await;
            assert_eq!(
                format!("{:?}", cached.stored),
                format!("{:?}", fresh.stored),
                "{what}"
            );
        }
        let dirs: Vec<_> = cached
            .stored
            .projects
            .keys()
            .map(|id| id.dir.as_str())
            .collect();
        assert_eq!(dirs, ["a", "d"]);
        assert_eq!(cached.stored.commands.len(), 4);
        assert_eq!(cached.stored.statuses.len(), 2 + 2 * dirs.len());
    }
}

#[tokio::test]
async fn a_cached_scope_is_not_read_again_while_nobody_else_writes() {
    for db in databases().await {
        let store = db.open().await;
        let cached = put(&store, with_projects(&["a"])).await;
        db.execute("UPDATE projects SET document = 'unreadable'")
            .await;
        let cached = load(&store, Some(cached)).await;
        let cached = load(&store, Some(cached)).await;
        let project = &cached.stored.projects[&project_id("a")];
        assert_eq!(*project.state(), ProjectState::Unplanned);
    }
}

#[tokio::test]
async fn other_statuses_are_those_of_the_same_commit_and_repository() {
    for db in databases().await {
        let store = db.open().await;
        let changes = || -> Changes { model(stored(&pull(1), PullState::Open)).status_changes() };
        let updates = model(stored(&pull(1), PullState::Open)).update_statuses(changes(), &[]);
        let record = async |id: ScopeId, state, update: Update| {
            put(&store, stored(&id, state)).await;
            let mut tx = store.begin(&id).await.unwrap();
            tx.save_status(&update).await.unwrap();
            tx.commit().await.unwrap();
        };
        let liveness = async || {
            let mut tx = store.begin(&pull(1)).await.unwrap();
            let others = tx.other_statuses(&changes()).await.unwrap();
            assert!(others.iter().all(|it| it.key == updates[0].key));
            let mut liveness: Vec<_> = others.iter().map(|it| it.is_live).collect();
            liveness.sort();
            liveness
        };
        let live = updates[0].clone();
        let mut of_other_commit = live.clone();
        of_other_commit.key.commit = sha('f');
        record(pull(1), PullState::Open, live.clone()).await;
        record(pull(2), PullState::Open, of_other_commit).await;
        record(
            pull_in("localhost/acme/fork", 1),
            PullState::Open,
            live.clone(),
        )
        .await;
        assert!(liveness().await.is_empty());

        record(pull(3), PullState::Open, live.clone()).await;
        assert_eq!(liveness().await, [true]);
        record(pull(4), PullState::Closed, live.clone()).await;
        assert_eq!(liveness().await, [false, true]);
        let retired = Update {
            is_live: false,
            ..live
        };
        record(pull(1), PullState::Open, retired).await;
        assert_eq!(liveness().await, [false, false, true]);
    }
}
