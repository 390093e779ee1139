//! What a plan takes away, by name, above all else.

use landfall_core::outcome::Action;

use crate::{
    Reporter,
    groups::Group,
    language::say,
    markdown::{capped, code, short_name},
};

/// In a comment that is cut, the room for the names of destroyed resources: most of the first piece.
const ROOM_FOR_DESTROYS: usize = 44_000;
const ROOM_FOR_LOSSES: usize = 4_000;

impl Reporter {
    pub(crate) fn destroys(&self, groups: &[Group], cut: bool) -> String {
        let word = |action, address: String| match action {
            Action::Destroy => Some(say!(self, "destroy {address}", "destruir {address}")),
            Action::Replace => Some(say!(self, "replace {address}", "reemplazar {address}")),
            _ => None,
        };
        let (total, lines) = self.listed(groups, word, cut.then_some(ROOM_FOR_DESTROYS));
        if total == 0 {
            return String::new();
        }
        let s = if total == 1 { "" } else { "s" };
        let warning = say!(
            self,
            "{total} resource{s} will be destroyed or replaced.",
            "{total} recurso{s} por destruir o reemplazar."
        );
        format!("> [!CAUTION]\n> **{warning}**\n{lines}")
    }

    /// These destroy nothing, and can break what counts on them.
    pub(crate) fn losses(&self, groups: &[Group], cut: bool) -> String {
        let word = |action, address: String| match action {
            Action::Forget => Some(say!(
                self,
                "forget {address}, which keeps running unmanaged",
                "olvidar {address}, que sigue activo sin gestionar"
            )),
            Action::RemoveOutput => Some(say!(
                self,
                "remove {address}, which other projects may read",
                "quitar {address}, que otros proyectos pueden leer"
            )),
            _ => None,
        };
        match self.listed(groups, word, cut.then_some(ROOM_FOR_LOSSES)) {
            (0, _) => String::new(),
            (_, lines) => format!("> [!WARNING]\n{lines}"),
        }
    }

    /// How many changes have a wording, and a line for each that a group has.
    fn listed(
        &self,
        groups: &[Group],
        word: impl Fn(Action, String) -> Option<String>,
        room: Option<usize>,
    ) -> (usize, String) {
        let lines_of = |group: &Group| -> Vec<String> {
            let names = group.entries.iter().map(|it| short_name(&it.project));
            let projects = capped(names.collect(), 3);
            let plan = group.first().conclusion.summary();
            let changes = plan.iter().flat_map(|it| &it.changes);
            let words = changes.filter_map(|it| word(it.action, code(&it.address)));
            words.map(|it| format!("> - {projects}: {it}\n")).collect()
        };
        let lists: Vec<_> = groups.iter().map(lines_of).collect();
        // The room is shared out by turns, so that one project's thousands do not hide another's one.
        let mut by_turn: Vec<_> = lists
            .iter()
            .enumerate()
            .flat_map(|(list, lines)| (0..lines.len()).map(move |turn| (turn, list)))
            .collect();
        by_turn.sort_unstable();
        let mut shown = vec![0; lists.len()];
        let mut room = room.unwrap_or(usize::MAX);
        for (turn, list) in by_turn {
            let Some(left) = room.checked_sub(lists[list][turn].len()) else {
                break;
            };
            (room, shown[list]) = (left, turn + 1);
        }
        let (mut total, mut more, mut text) = (0, 0, String::new());
        for ((lines, count), group) in lists.iter().zip(shown).zip(groups) {
            total += lines.len() * group.entries.len();
            more += (lines.len() - count) * group.entries.len();
            text += &lines[..count].concat();
        }
        if more > 0 {
            text += &say!(
                self,
                "> - and {more} more, named on each plan's page\n",
                "> - y {more} más, en la página de cada plan\n"
            );
        }
        (total, text)
    }
}
