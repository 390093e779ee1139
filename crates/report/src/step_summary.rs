//! What steps have written to `$SUMMARY_FILE`.

use crate::{
    Entry, Reporter,
    groups::Group,
    language::say,
    markdown::{harmless, names},
};

/// In characters. A longer first line goes below the row, with the rest.
const LONGEST_HEADLINE: usize = 300;

impl Entry {
    fn step_summary_parts(&self) -> Option<(&str, &str)> {
        let text = self.step_summary.as_deref()?;
        let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
        let opens_block = ["```", "~~~", "|"].iter().any(|it| first.starts_with(it));
        Some(
            match opens_block || first.chars().count() > LONGEST_HEADLINE {
                true => ("", text),
                false => (first.trim_start_matches(['#', ' ']), rest),
            },
        )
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
    /// All but the first lines, each text once. A quote ends whatever is left open in it.
    pub(crate) fn step_summaries(&self, entries: &[&Entry]) -> String {
        let rests = entries.iter().filter_map(|entry| {
            let (_, rest) = entry.step_summary_parts()?;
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
