//! Which projects are shown as one, and in what order.

use std::collections::HashMap;

use landfall_core::{
    comment::CommandName,
    outcome::{Action, essence},
};
use landfall_model::{Conclusion, Note, Refusal};

use crate::{
    Entry,
    values::{Merged, skeleton},
};

/// Projects whose results differ at most in values.
pub(crate) struct Group<'a> {
    pub entries: Vec<&'a Entry>,
    pub output: Merged,
}

impl<'a> Group<'a> {
    pub fn alone(entry: &'a Entry, text: String) -> Self {
        Self {
            entries: vec![entry],
            output: Merged {
                text,
                columns: vec![],
            },
        }
    }

    /// It stands for the others in all but values.
    pub fn first(&self) -> &'a Entry {
        self.entries[0]
    }

    /// For each entry, whether it lacks a value that most of the others have.
    pub fn odd(&self) -> Vec<bool> {
        let usual = self.output.usual();
        let is_odd = |row: usize| {
            let mut columns = self.output.columns.iter().zip(&usual);
            columns.any(|(column, usual)| usual.is_some_and(|it| it != column[row]))
        };
        let is_plan = self.first().conclusion.summary().is_some();
        (0..self.entries.len())
            .map(|row| is_plan && is_odd(row))
            .collect()
    }

    /// What destroys, what failed, and then the rest, each with the rare before the common.
    fn rank(&self) -> (u8, usize) {
        let conclusion = &self.first().conclusion;
        let worst = conclusion.summary().and_then(|it| it.changes.first());
        let urgency = match worst.map(|it| it.action) {
            Some(Action::Destroy | Action::Replace) => 0,
            _ if conclusion.falls_short() => 1,
            _ if self.first().is_unchanged() => 4,
            _ if matches!(conclusion, Conclusion::AwaitsUpstream { .. }) => 3,
            _ => 2,
        };
        (urgency, self.entries.len())
    }
}

/// Applies keep the order in which they ran, so only neighbours are joined.
pub(crate) fn groups<'a>(command: CommandName, entries: &[&'a Entry]) -> Vec<Group<'a>> {
    let keeps_order = !matches!(command, CommandName::Plan | CommandName::PolicyCheck);
    let text = |entry: &&Entry| essence(entry.conclusion.output());
    let texts: Vec<_> = entries.iter().map(text).collect();
    let mut alike = Vec::<Vec<usize>>::new();
    let mut places = HashMap::new();
    for (index, (entry, text)) in entries.iter().zip(&texts).enumerate() {
        let key = likeness(entry, text).map(|it| (it, skeleton(text)));
        match key.as_ref().and_then(|key| places.get(key)) {
            Some(&place) if !keeps_order || place + 1 == alike.len() => {
                Vec::push(&mut alike[place], index)
            }
            _ => {
                places.extend(key.map(|key| (key, alike.len())));
                alike.push(vec![index]);
            }
        }
    }
    let join = |members: &[usize]| {
        let texts: Vec<_> = members.iter().map(|&it| texts[it].as_str()).collect();
        Some(Group {
            entries: members.iter().map(|&it| entries[it]).collect(),
            output: Merged::new(&texts)?,
        })
    };
    let mut groups = Vec::new();
    for mut members in alike {
        if let Some(group) = join(&members) {
            groups.push(group);
            continue;
        }
        if !keeps_order {
            members.sort_by_key(|&it| &texts[it]);
        }
        let equal = members.chunk_by(|&a, &b| texts[a] == texts[b]);
        groups.extend(equal.map(|it| join(it).expect("equal texts need no table")));
    }
    if !keeps_order {
        groups.sort_by_key(Group::rank);
    }
    groups
}

/// All but the output that a project's part depends on. `None` where that part names the project.
fn likeness(entry: &Entry, text: &str) -> Option<String> {
    let is_its_own = |note: &Note| {
        matches!(
            note,
            Note::Narrowed(_)
                | Note::Spent { .. }
                | Note::ErroredState { .. }
                | Note::StateLocked { .. }
        )
    };
    if entry.notes.iter().any(is_its_own) {
        return None;
    }
    let ending = match &entry.conclusion {
        Conclusion::Planned { .. } => "planned".to_owned(),
        Conclusion::Succeeded { .. } => "succeeded".to_owned(),
        Conclusion::Cancelled { .. } => "cancelled".to_owned(),
        Conclusion::InLine { line, .. } => format!("{line:?}"),
        Conclusion::AwaitsUpstream { upstream, .. } => format!("{upstream:?}"),
        Conclusion::Errored { error, .. } => format!("{error:?} {:?}", entry.findings),
        // The way on from these is a command that must name the project.
        Conclusion::Refused(
            Refusal::MayHaveMoved { .. }
            | Refusal::MayHoldMore
            | Refusal::OnlyDestroy
            | Refusal::DestroyIgnored
            | Refusal::NeedsVariables { .. }
            | Refusal::StateMoved
            | Refusal::Skipped
            | Refusal::Interrupted,
        ) => return None,
        whole @ (Conclusion::Refused(_) | Conclusion::Policies(_)) => format!("{whole:?}"),
        Conclusion::Skipped | Conclusion::Interrupted => return None,
    };
    let plan = entry.conclusion.summary().map(|it| {
        // What was left out of a long text may differ.
        let unseen = text.contains("…]").then_some(&it.digest);
        (it.has_changes, it.counts, &it.changes, unseen)
    });
    let release = entry.choice.as_ref().map(|it| &it.release);
    let rest = (plan, release, &entry.notes, &entry.extra_args);
    Some(format!("{ending} {rest:?}"))
}

/// The plans that a comment would show as one, by their places in `entries`. Each comes with the values in which it
/// departs from most of its group.
pub fn alike(entries: &[Entry]) -> Vec<Vec<(usize, Vec<String>)>> {
    let places: HashMap<_, _> = entries.iter().map(|it| &it.project).zip(0..).collect();
    let members = |group: Group| {
        let usual = group.output.usual();
        let member = |(row, entry): (usize, &&Entry)| {
            let columns = group.output.columns.iter().zip(&usual);
            let odd = columns.filter(|(column, usual)| usual.is_some_and(|it| it != column[row]));
            (
                places[&entry.project],
                odd.map(|(column, _)| column[row].clone()).collect(),
            )
        };
        group.entries.iter().enumerate().map(member).collect()
    };
    groups(CommandName::Plan, &Vec::from_iter(entries))
        .into_iter()
        .map(members)
        .collect()
}
