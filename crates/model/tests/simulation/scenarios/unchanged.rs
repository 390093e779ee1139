//! A plan with no changes keeps nobody waiting.

use landfall_model::{Conclusion, RunKind};

use super::*;
use crate::{git::Edit::Remark, server::scope_index};

impl Simulation {
    fn holds_a_lock(&self, pull: ScopeIndex) -> bool {
        let mut claims = self.server.locks.claims();
        claims.any(|it| it.hold.is_some() && scope_index(&it.by.scope) == pull)
    }

    fn is_in_line(&self, pull: ScopeIndex, dir: Dir) -> bool {
        matches!(self.project(pull, dir).state(), ProjectState::InLine(_))
    }

    fn has_anybody_waited(&self) -> bool {
        let mut results = self.server.runs.iter().flat_map(|run| &run.result);
        results.any(|it| matches!(it.conclusion, Conclusion::InLine { .. }))
    }
}

#[test]
fn the_next_pull_request_does_not_wait_and_its_apply_ends_the_green() {
    let mut world = start(Options::default());
    let bot = world.open_with(&[Remark(Dns)]);
    let urgent = world.open_with(&[Resize(Dns, 0, 2)]);
    assert!(world.is_applied(bot) && !world.has_anybody_waited());
    world.play(urgent, APPLY);
    assert!(world.is_applied(urgent) && !world.is_applied(bot));
}

#[test]
fn one_that_was_in_line_already_gets_its_turn() {
    let mut world = start(Options::default());
    let pulls = [Remark(Dns), Resize(Dns, 0, 2)].map(|edit| {
        let head = world.branch_off(0, &[edit]);
        let pull = world.open(0, head, false);
        world.work_except(|work| work.scope == 0 && is_execution(work));
        pull
    });
    assert!(world.is_in_line(pulls[1], Dns));
    world.rest();
    assert!(world.project(pulls[1], Dns).plan().is_some());
}

#[test]
fn two_without_changes_are_planned_once_each() {
    let mut world = start(Options::default());
    let first = world.open_with(&[Remark(Dns)]);
    let second = world.open_with(&[Remark(Dns), Remark(App)]);
    assert!(world.is_applied(first) && world.is_applied(second));
    assert_eq!(world.server.runs.len(), 3);
}

#[test]
fn its_next_push_waits_in_line() {
    let mut world = start(Options::default());
    let bot = world.open_with(&[Remark(Dns)]);
    world.open_with(&[Resize(Dns, 0, 2)]);
    world.play(bot, Move::Push(vec![Resize(Dns, 1, 3)]));
    assert!(world.is_in_line(bot, Dns) && !world.is_applied(bot));
}

#[test]
fn an_automerge_does_not_wait_for_one_that_waits_for_it() {
    let mut world = start(Options {
        automerge: true,
        ..Options::default()
    });
    let first = world.open_with(&[Resize(App, 0, 2), Remark(Dns)]);
    let second = world.open_with(&[Resize(App, 1, 3), Resize(Dns, 0, 2)]);
    assert!(world.is_in_line(second, App) && !world.is_in_line(second, Dns));
    world.play(first, APPLY);
    assert!(!world.forge.pulls[first].is_open());
    assert!(!world.is_in_line(second, App));
}

#[test]
fn a_lock_stays_once_something_was_applied_under_it() {
    let mut world = start(Options::default());
    let pull = world.open_with(&[Resize(Dns, 0, 2)]);
    world.play(pull, APPLY);
    world.play(pull, PLAN);
    assert!(world.holds_a_lock(pull));
    world.play(pull, Move::Comment(Verb::Unlock, None, None));
    world.play(pull, PLAN);
    assert!(world.holds_a_lock(pull));
}

#[test]
fn a_narrowed_plan_keeps_its_lock() {
    let mut world = start(Options::default());
    let pull = world.open_with(&[Remark(Dns)]);
    assert!(!world.holds_a_lock(pull));
    let narrowed = Move::Comment(Verb::Plan, Some(Dns), Some("-refresh-only"));
    world.play(pull, narrowed);
    let plan = world.project(pull, Dns).plan().unwrap();
    assert!(!plan.outline.has_changes && world.holds_a_lock(pull));
}

#[test]
fn a_dependant_keeps_its_lock_until_its_upstream_is_applied() {
    let mut world = start(Options::default());
    let stack = world.open_with(&STACK);
    world.play(stack, APPLY);
    world.play(stack, APPLY);
    world.play(stack, Move::Merge);
    let pull = world.open_with(&[Resize(Network, 0, 3), Remark(App)]);
    assert!(!world.project(pull, App).plan().unwrap().outline.has_changes);
    let other = world.open_with(&[Resize(App, 0, 2)]);
    assert!(world.is_in_line(other, App));
}

#[test]
fn a_merge_waits_in_line_for_the_lock_that_has_passed_on() {
    let mut world = after_merge();
    let bot = world.open_with(&[Remark(Dns)]);
    let other = world.open_with(&[Resize(Dns, 0, 2)]);
    world.play(bot, Move::Merge);
    assert!(world.is_in_line(bot, Dns));
    assert!(world.server.runs.iter().all(|run| {
        let conclusion = run.result.as_ref().map(|it| &it.conclusion);
        run.request.kind != RunKind::Replan || matches!(conclusion, Some(Conclusion::Refused(_)))
    }));
    world.play(other, Move::Merge);
    assert!(world.is_applied(bot) && world.is_applied(other));
    assert_eq!(world.server.locks.claims().count(), 0);
}
