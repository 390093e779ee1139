//! What a push has left as it was, and which approvals it has ended.

use landfall_core::{ProjectId, outcome::Action};
use landfall_model::{
    Note,
    approval::{EndedApproval, Lapse},
};

use crate::{
    Entry, Report, Reporter,
    language::say,
    markdown::{capped_list, codes, linked_name, names},
    overview::collate,
    refusal::list_differences,
};

/// Each has a link to its plan, which opens without signing in.
const MOST_NAMED: usize = 10;

impl Reporter {
    /// The whole comment, when every plan is as it was.
    pub(crate) fn nothing_new(&self, report: &Report) -> String {
        let entries: Vec<_> = report.entries.iter().collect();
        let (headline, remarks) = (self.headline(report), self.remarks(&entries));
        let url = match entries.as_slice() {
            [only] => only.log_url.as_deref().unwrap_or(report.page_url),
            _ => report.page_url,
        };
        let line = say!(
            self,
            "{}: this push changes no plan{remarks}. [See what is planned]({url}).",
            "{}: este push no cambia ningún plan{remarks}. [Ver lo planificado]({url}).",
            headline.trim_end_matches(':')
        );
        format!("{line}\n\n{}", self.alerts(report).concat())
    }

    pub(crate) fn repeated(&self, entries: &[&Entry], page_url: &str) -> String {
        let projects = capped_list(entries.iter().map(|it| linked_name(it)), MOST_NAMED);
        let remarks = self.remarks(entries);
        say!(
            self,
            "Same plan as before this push: {projects}{remarks}. [See all plans]({page_url}).",
            "Mismo plan que antes de este push: {projects}{remarks}. [Ver todos]({page_url})."
        )
    }

    pub(crate) fn left(&self, projects: &[ProjectId]) -> String {
        if projects.is_empty() {
            return String::new();
        }
        say!(
            self,
            "> [!NOTE]\n> This pull request no longer changes {}. What was planned there before this push is dropped.\n",
            "> [!NOTE]\n> Esta solicitud ya no cambia {}. Lo planificado allí antes de este push se descarta.\n",
            names(projects)
        )
    }

    pub(crate) fn ended_approvals(&self, ended: &[EndedApproval]) -> String {
        let mut text = String::new();
        let by_reasons = collate(ended.iter().map(|it| (self.lapses(it), &it.reviewer)));
        for (reasons, reviewers) in by_reasons {
            let reviewers = codes(reviewers);
            text += &say!(
                self,
                "> **This push ends the approval of {reviewers}.** Ask for a new review.\n{reasons}>\n",
                "> **Este push anula la aprobación de {reviewers}.** Pide una revisión nueva.\n{reasons}>\n"
            );
        }
        match text.strip_suffix(">\n") {
            Some(text) => format!("> [!IMPORTANT]\n{text}"),
            None => text,
        }
    }

    /// A line for each reason, with its projects.
    fn lapses(&self, ended: &EndedApproval) -> String {
        let why = |lapse: &Lapse| match lapse {
            Lapse::NewProject => say!(self, "new since the review", "nuevo desde la revisión"),
            Lapse::Differs(all) if all.is_empty() => say!(self, "another plan", "otro plan"),
            Lapse::Differs(all) => {
                let all = list_differences(all);
                say!(self, "these differ: {all}", "difieren: {all}")
            }
        };
        let mut reasons = collate(ended.projects.iter().map(|(id, lapse)| (why(lapse), id)));
        let more = reasons.split_off(reasons.len().min(MOST_NAMED));
        let more: Vec<_> = more
            .into_iter()
            .flat_map(|(_, projects)| projects)
            .collect();
        reasons
            .extend((!more.is_empty()).then(|| (say!(self, "other plans", "otros planes"), more)));
        let line = |(why, projects): (String, Vec<_>)| format!("> - {}: {why}\n", names(projects));
        reasons.into_iter().map(line).collect()
    }

    /// What must not be forgotten, though it is no news.
    fn remarks(&self, entries: &[&Entry]) -> String {
        let plans = entries.iter().filter_map(|it| it.conclusion.summary());
        let changes = plans.flat_map(|it| &it.changes);
        let doomed = changes.filter(|it| it.action <= Action::Replace).count();
        let notes = entries.iter().flat_map(|it| &it.notes);
        let ages: Vec<_> = notes
            .filter_map(|note| match note {
                Note::Kept(kept) => Some(kept.minutes),
                _ => None,
            })
            .collect();
        let mut remarks = Vec::new();
        if doomed > 0 {
            remarks.push(say!(
                self,
                "**still {doomed} to destroy or replace**",
                "**aún {doomed} por destruir o reemplazar**"
            ));
        }
        if let Some(&oldest) = ages.iter().max() {
            let (count, age) = (ages.len(), self.minutes(oldest));
            remarks.push(match count {
                1 => say!(
                    self,
                    "1 plan kept, {age} old",
                    "1 plan conservado, de hace {age}"
                ),
                _ => say!(
                    self,
                    "{count} plans kept, the oldest {age} old",
                    "{count} planes conservados, el más antiguo de hace {age}"
                ),
            });
        }
        match remarks.is_empty() {
            true => String::new(),
            false => format!(" ({})", remarks.join("; ")),
        }
    }
}
