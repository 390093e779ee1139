use landfall_core::PullId;

use super::*;

fn pull(number: i64) -> ScopeId {
    PullId {
        repo: "github.com/acme/infra".parse().unwrap(),
        number,
    }
    .into()
}

fn resource(index: usize) -> Resource {
    Resource::State(index.to_string())
}

fn claim(table: &mut LockTable, number: i64, index: usize) {
    let by = Claimant {
        scope: pull(number),
        pull_url: String::new(),
        project: ProjectId::default(),
        state: None,
        user: String::new(),
    };
    table.claim(&resource(index), &by, 0);
}

fn cycle(table: &LockTable) -> Option<Vec<i64>> {
    table
        .cycle()
        .map(|cycle| cycle.iter().map(ScopeId::atlantis_number).collect())
}

/// Each of three holds its own lock and waits for the next one's.
fn ring() -> LockTable {
    let mut table = LockTable::default();
    for (number, index) in [
        (1, 1),
        (2, 2),
        (3, 3),
        (1, 2),
        (2, 3),
        (3, 1),
        (9, 1),
        (9, 2),
    ] {
        claim(&mut table, number, index);
    }
    table
}

#[test]
fn the_youngest_with_an_unapplied_lock_gives_way() {
    let mut table = ring();
    assert_eq!(cycle(&table), Some(vec![3, 2, 1]));
    table.set_hold(&pull(3), &resource(3), |_| Hold::Applied);
    assert_eq!(cycle(&table), Some(vec![2, 1, 3]));
    table.release(&pull(3), &resource(1), 0);
    assert_eq!(cycle(&table), None);
}

#[test]
fn one_that_was_moved_to_the_front_gives_way_last() {
    let mut table = ring();
    table.move_to_front(&pull(3), &resource(1), 5);
    assert_eq!(cycle(&table).unwrap()[0], 2);
    for number in [1, 2] {
        table.set_hold(&pull(number), &resource(number as usize), |_| Hold::Applied);
    }
    assert_eq!(cycle(&table).unwrap()[0], 3);
}

/// Whoever has all its locks finishes, and otherwise a cycle must be found and broken.
#[test]
fn every_pull_request_gets_its_locks_in_the_end() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..200 {
        let mut table = LockTable::default();
        for _ in 0..24 {
            claim(&mut table, random.i64(1..=8), random.usize(..6));
        }
        for step in 0.. {
            assert!(step < 1000, "pull requests keep yielding to each other");
            let claims: Vec<_> = table.claims().cloned().collect();
            let has_all =
                |scope: &ScopeId| table.claims_of(scope).all(|claim| claim.hold.is_some());
            if let Some(done) = claims
                .iter()
                .map(|claim| &claim.by.scope)
                .find(|scope| has_all(scope))
            {
                for claim in &claims {
                    table.release(done, &claim.resource, 0);
                }
            } else if claims.is_empty() {
                break;
            } else {
                let yielder = &table.cycle().expect("everybody waits, so there is a cycle")[0];
                for held in claims
                    .iter()
                    .filter(|it| it.by.scope == *yielder && it.hold.is_some())
                {
                    table.release(yielder, &held.resource, 0);
                    table.claim(&held.resource, &held.by, 0);
                }
            }
        }
    }
}

#[test]
fn nobody_gives_way_where_applied_locks_keep_both_waiting() {
    let mut table = LockTable::default();
    for (number, index) in [(1, 1), (2, 2), (1, 3), (1, 2), (2, 1), (2, 3)] {
        claim(&mut table, number, index);
    }
    for number in [1, 2] {
        table.set_hold(&pull(number), &resource(number as usize), |_| Hold::Applied);
    }
    assert_eq!(cycle(&table), None);
}

#[test]
fn a_waiter_is_told_of_the_holder_that_everybody_waits_for() {
    let mut table = LockTable::default();
    for (number, index) in [(1, 1), (2, 2), (2, 1), (3, 2), (3, 1)] {
        claim(&mut table, number, index);
    }
    let line = table.line(&pull(3), &[resource(2), resource(1)]).unwrap();
    assert_eq!((line.holder, line.place), (Holder::Pull(1), 2));
}
