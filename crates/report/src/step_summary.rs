//! What steps have written to `$SUMMARY_FILE`.

use landfall_core::comment::CommandName;

use crate::{
    Entry, Reporter,
    groups::Group,
    language::say,
    markdown::{harmless, names},
};

impl Entry {
    fn step_summary_parts(&self) -> Option<(&str, &str)> {
        let text = self.step_summary.as_deref()?;
        Some(text.split_once('\n').unwrap_or((text, "")))
    }

    /// For the project's row.
    pub(crate) fn step_headline(&self) -> Option<String> {
        let (first, _) = self.step_summary_parts()?;
        (!first.is_empty()).then(|| harmless(first))
    }
}

impl Group<'_> {
    /// The one that all its projects have.
    pub(crate) fn step_headline(&self) -> Option<String> {
        let first = self.first().step_headline();
        let is_shared = self.entries.iter().all(|it| it.step_headline() == first);
        first.filter(|_| is_shared)
    }
}

impl Reporter {
    /// All that has no place in a row, each text once. A quote ends whatever is left open in it.
    pub(crate) fn step_summaries(&self, command: CommandName, entries: &[&Entry]) -> String {
        let rests = entries.iter().filter_map(|entry| {
            let rest = match command {
                CommandName::Plan | CommandName::Apply => entry.step_summary_parts()?.1,
                _ => entry.step_summary.as_deref()?,
            };
            (!rest.trim().is_empty()).then_some((rest, &entry.project))
        });
        let mut text = String::new();
        for (rest, projects) in crate::overview::collate(rests) {
            let quote: String = rest
                .lines()
                .map(|it| format!("> {}\n", harmless(it)))
                .collect();
            if projects.len() < entries.len() {
                text += &format!("{}:\n", names(projects));
            }
            let title = say!(self, "Show Summary", "Mostrar resumen");
            text += &match self.folds(&quote) {
                true => format!("<details><summary>{title}</summary>\n\n{quote}\n</details>\n\n"),
                false => quote + "\n",
            };
        }
        text
    }
}
