//! What a checkout does not get, and how that is told.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::attempts::{Failure, Want};
use crate::GitError;

/// Of the paths that are absent for one reason.
const MOST_NAMED: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Submodule,
    LfsFile,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Lack {
    pub kind: Kind,
    pub path: String,
    pub want: Option<Want>,
    pub failure: Failure,
}

/// Things of one kind that are absent for one reason.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Absence {
    what: String,
    reason: String,
}

impl Absence {
    pub fn sentence(&self) -> String {
        let reason = self.reason.trim_end_matches('.');
        format!("The checkout lacks {}: {reason}.", self.what)
    }
}

pub fn warnings(lacks: &[Lack]) -> Vec<String> {
    absences(lacks).iter().map(Absence::sentence).collect()
}

/// Fails if the checkout cannot do without one of them.
pub fn tolerate(lacks: Vec<Lack>) -> Result<Vec<Lack>, GitError> {
    let needed = lacks
        .iter()
        .filter(|it| it.want.is_some_and(|want| !want.tolerates(&it.failure)));
    let Some(Lack { kind, failure, .. }) = needed.clone().next() else {
        return Ok(lacks);
    };
    let alike = needed.filter(|it| it.failure.reason == failure.reason);
    Err(GitError::Lacking {
        what: named(*kind, &alike.map(|it| it.path.clone()).collect()),
        reason: failure.reason.clone(),
        transient: failure.transient,
    })
}

pub fn absences(lacks: &[Lack]) -> Vec<Absence> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for Lack {
        kind,
        path,
        failure,
        ..
    } in lacks
    {
        groups
            .entry((*kind, failure.reason.clone()))
            .or_default()
            .insert(path.clone());
    }
    let absence = |((kind, reason), paths)| Absence {
        what: named(kind, &paths),
        reason,
    };
    groups.into_iter().map(absence).collect()
}

fn named(kind: Kind, paths: &BTreeSet<String>) -> String {
    let noun = match kind {
        Kind::Submodule => "submodule",
        Kind::LfsFile => "LFS file",
    };
    let first: Vec<_> = paths
        .iter()
        .take(MOST_NAMED)
        .map(|path| format!("{path:?}"))
        .collect();
    let first = first.join(", ");
    match paths.len() {
        1 => format!("the {noun} {first}"),
        ..=MOST_NAMED => format!("the {noun}s {first}"),
        all => format!("the {noun}s {first} and {} more", all - MOST_NAMED),
    }
}
