//! How often each thing really happened. A storm in which one never did has not tested it.

use std::{collections::BTreeMap, fmt, sync::Mutex};

use anyhow::ensure;

use super::storm::lock;
use crate::harness::*;

macro_rules! events {
    (required { $($required:ident: $must:literal,)* } by_chance { $($other:ident: $may:literal,)* }) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Seen {
            $($required,)*
            $($other,)*
        }

        const REQUIRED: &[(Seen, &str)] = &[$((Seen::$required, $must),)*];
        const BY_CHANCE: &[(Seen, &str)] = &[$((Seen::$other, $may),)*];
    };
}

events! {
    required {
        Kill: "replicas killed",
        DatabaseCrash: "database crashes",
        GitHubError: "GitHub errors",
        RepeatedDelivery: "repeated deliveries",
        Apply: "applies started",
        Interruption: "applies reported as interrupted",
        PushAfterApply: "pushes after an apply",
        Abandonment: "pull requests closed unapplied",
        ApplyOfOne: "`plan -d` and `apply -d` that left a project, without green",
        NarrowedApply: "`-target` applies that left a resource, without green",
        Skip: "projects skipped",
        Unlock: "`unlock`s of an applied project",
        Cancel: "applies cancelled",
        Revert: "applied changes reverted",
        Withdrawal: "applied new projects taken back",
        StackChange: "outputs carried down a stack",
        ApiPlan: "`/api/plan` calls that succeeded",
        ApiApplyOfPull: "`/api/apply` calls that applied a pull request",
        ApiApplyOfMain: "`/api/apply` calls that applied main",
        Green: "green statuses found true",
        GreenOfUnreached: "  with a project that was applied and is no longer reached",
        GreenOfGone: "  with a project that was applied and is gone",
        GreenOfStack: "  with a stack",
        GreenWithSkip: "  with a skip",
        GreenTakenBack: "green statuses taken back after another's apply",
        MergeByAuthor: "merges by the author found true",
        Automerge: "automerges found true",
    }
    by_chance {
        GreenOvertaken: "green statuses that others made untrue for a moment",
        MergeOvertaken: "merges just after that of a skipped project",
        AbandonedLock: "locks of API calls freed by hand",
    }
}

#[derive(Default)]
pub struct Counts(Mutex<BTreeMap<Seen, usize>>);

impl Counts {
    pub fn note(&self, seen: Seen) {
        self.add(seen, 1);
    }

    pub fn add(&self, seen: Seen, times: usize) {
        *lock(&self.0).entry(seen).or_default() += times;
    }

    pub fn of(&self, seen: Seen) -> usize {
        lock(&self.0).get(&seen).copied().unwrap_or(0)
    }

    pub fn check(&self) -> Result<()> {
        for &(seen, words) in REQUIRED {
            ensure!(self.of(seen) > 0, "the storm had no {}", words.trim());
        }
        Ok(())
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &(seen, words) in REQUIRED.iter().chain(BY_CHANCE) {
            writeln!(f, "{:6} {words}", self.of(seen))?;
        }
        Ok(())
    }
}
