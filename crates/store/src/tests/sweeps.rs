use landfall_core::{BranchRunId, PullState, ScopeId};

use super::{locks::plan, support::*};
use crate::*;

fn branch(number: u32) -> ScopeId {
    let repo = INFRA.parse().unwrap();
    ScopeId::Branch(BranchRunId { repo, number })
}

#[tokio::test]
async fn only_needed_plans_survive_a_sweep_and_state_always_does() {
    for db in databases().await {
        let store = db.open().await;
        let mut stored = stored(&pull(1), PullState::Open);
        stored
            .projects
            .insert(project_id("net"), project("net", "unplanned".into()));
        put(&store, stored).await;
        let run = add_run(&store, &pull(1)).await;
        let needed = store.put_bundle(run, b"plan".to_vec()).await.unwrap();
        let replaced = store.put_bundle(run, b"plan".to_vec()).await.unwrap();
        store
            .put_state(run, "net", b"state".to_vec())
            .await
            .unwrap();
        store.sweep_bundles(0).await.unwrap();
        assert_eq!(db.count("bundles").await, 2, "their run has not ended");

        db.execute(&format!(
            "UPDATE runs SET state = 'done'; UPDATE projects SET bundle = '{needed}'"
        ))
        .await;
        store.sweep_bundles(0).await.unwrap();
        assert_eq!(store.bundle(&needed).await.unwrap().unwrap(), b"plan");
        assert_eq!(store.bundle(&replaced).await.unwrap(), None);

        store.sweep_bundles(now() + 1).await.unwrap();
        store.sweep_history(now() + 1).await.unwrap();
        assert_eq!(store.bundle(&needed).await.unwrap(), None);
        assert_eq!(
            store.state(&pull(1), "net").await.unwrap().unwrap(),
            b"state"
        );
    }
}

#[tokio::test]
async fn no_sweep_touches_a_scope_that_has_a_lock() {
    for db in databases().await {
        let store = db.open().await;
        for id in [branch(1), branch(2), pull(1), pull(2)] {
            put(&store, stored(&id, PullState::Closed)).await;
            add_run(&store, &id).await;
        }
        plan(&store, &branch(1), snapshot("a", None)).await;
        plan(&store, &pull(1), snapshot("b", None)).await;
        db.execute("UPDATE commands SET state = 'done'; UPDATE locks SET hold = 'interrupted'")
            .await;

        store.sweep_history(now() + 1).await.unwrap();
        let sorted = async |select| {
            let mut ids = db.texts(select).await;
            ids.sort();
            ids
        };
        let with_locks = [pull(1), branch(1)].map(|id| id.to_string());
        assert_eq!(sorted("SELECT scope FROM locks").await, with_locks);
        assert_eq!(sorted("SELECT scope FROM runs").await, with_locks);
        assert_eq!(
            sorted("SELECT id FROM scopes").await,
            [pull(1), pull(2), branch(1)].map(|id| id.to_string())
        );
    }
}
