use std::sync::Arc;

use landfall_core::{
    CommentId, PullState, ScopeId,
    comment::{Action, Request},
};
use landfall_model::{
    Command, CommandId, CommandKind, CommandSpec, Phase, Preparation, Prepared, ProjectSnapshot,
    Rules, ScopeState, Setup, locks::Resource,
};

use super::support::*;
use crate::*;

/// Lets the model change the lock table, as it does when a command has been prepared.
async fn prepared(store: &Store, id: &ScopeId, spec: Arc<CommandSpec>, preparation: Preparation) {
    let mut stored = stored(id, PullState::Open);
    stored.commands.push(Command {
        id: CommandId(1),
        created_at: 0,
        spec,
        phase: Phase::Preparing,
        stop: None,
    });
    let rules = Rules::new(Arc::default(), Arc::default(), id.repo(), false);
    let projects = preparation.projects();
    let named: Vec<_> = projects
        .flat_map(|it| Resource::of(id.repo(), it))
        .collect();

    let mut tx = store.begin(id).await.unwrap();
    let mut locks = tx.locks(&named, Extent::OwnAndContended).await.unwrap();
    ScopeState::new(stored, rules.into(), now()).prepared(CommandId(1), preparation, &mut locks);
    tx.save_locks(&mut locks).await.unwrap();
    tx.commit().await.unwrap();
}

pub async fn plan(store: &Store, id: &ScopeId, project: Arc<ProjectSnapshot>) {
    let ready = Prepared {
        forbidden: vec![],
        setup: Setup {
            reviews: vec![],
            shown_before: vec![],
            revision: project.revision.clone(),
            automerge: false,
            abort_on_failure: false,
            parallel: None,
            approved: false,
            mergeable: false,
            deleted: vec![],
            circumstances: None,
            phases: vec![],
        },
        survey: None,
        picks: Ok(vec![project.into()]),
        upstream: Default::default(),
        options: Default::default(),
        teams: vec![],
        earlier_plans: Default::default(),
    };
    prepared(store, id, autoplan(id), Preparation::Ready(ready.into())).await;
}

async fn unlock(store: &Store, id: &ScopeId) {
    let spec = CommandSpec {
        kind: CommandKind::Comment {
            id: CommentId(1),
            request: Request::new(Action::Unlock),
            teams: vec![],
        },
        ..(*autoplan(id)).clone()
    };
    prepared(store, id, spec.into(), Preparation::HooksOnly(None)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_repositories_get_a_state_one_at_a_time_and_in_order() {
    for db in databases().await {
        let replicas = [db.open().await, db.open().await];
        let racers: Vec<_> = (1..=12)
            .map(|number| pull_in(&format!("localhost/acme/r{}", number % 3), number))
            .collect();
        let mut race = tokio::task::JoinSet::new();
        for (id, store) in racers.iter().cloned().zip(replicas.iter().cycle().cloned()) {
            let project = snapshot(&format!("p{}", id.atlantis_number()), Some("shared"));
            race.spawn(async move { plan(&store, &id, project).await });
        }
        race.join_all().await;

        let mut line = db.line("state shared").await;
        assert_eq!(line.len(), racers.len());
        while !line.is_empty() {
            let holder = line.remove(0);
            assert!(line.iter().all(|claim| claim.ends_with(" waits")));
            let holder = racers.iter().find(|id| holder == format!("{id} planned"));
            unlock(&replicas[0], holder.unwrap()).await;
            if let Some(next) = line.first_mut() {
                *next = next.replace("waits", "planned");
            }
            assert_eq!(db.line("state shared").await, line);
        }
        assert_eq!(db.count("locks").await, 0);
    }
}

#[tokio::test]
async fn a_named_project_finds_the_lock_of_the_unnamed_one_in_its_place() {
    for db in databases().await {
        let store = db.open().await;
        let mut named = snapshot("net", None);
        Arc::make_mut(&mut named).project.id.name = "network".parse().ok();
        plan(&store, &pull(1), snapshot("net", None)).await;
        plan(&store, &pull(2), named).await;
        assert_eq!(
            db.line(&format!("project {INFRA} net/default:")).await,
            [format!("{INFRA}#1 planned"), format!("{INFRA}#2 waits")]
        );
    }
}

#[tokio::test]
async fn a_line_is_listed_only_as_far_as_its_reader_may_see() {
    for db in databases().await {
        let store = db.open().await;
        let stranger = pull_in("localhost/acme/other", 1);
        for id in [&pull(1), &stranger, &pull(2)] {
            plan(&store, id, snapshot("net", Some("shared"))).await;
        }
        let window = Window {
            from: None,
            size: 10,
        };
        for (repos, expected) in [
            (Repos::All, vec![stranger.clone(), pull(2)]),
            (pull(1).repo().into(), vec![pull(2)]),
        ] {
            let held = store.held_locks(&repos, WhichLocks::WithLine, window).await;
            let held = held.unwrap().items;
            assert_eq!(held.len(), 1);
            let line: Vec<_> = held[0].line.iter().map(|it| it.by.scope.clone()).collect();
            assert_eq!(line, expected);
        }
    }
}
