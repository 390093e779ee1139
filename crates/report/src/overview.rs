//! What a reviewer needs first: destroys by name, then each project's counts, version and why it ran.

use std::collections::BTreeMap;

use landfall_core::{ProjectId, comment::CommandName};

use landfall_model::{Conclusion, DeletedProject, Note};

use crate::{
    Entry, Report, Reporter,
    language::say,
    markdown::{capped, cell, code, fenced, names, quote, sentence, short_name},
    status::summary_line,
};

/// The room that the names of destroyed resources may take: most of the first comment.
const ROOM_FOR_DESTROYS: usize = 48_000;

/// GitHub does not draw larger graphs.
const MOST_EDGES: usize = 200;

impl Reporter {
    pub(crate) fn overview(&self, report: &Report, cut: bool) -> String {
        let mut parts: Vec<String> = report
            .deleted
            .iter()
            .map(|deleted| self.deleted(deleted))
            .collect();
        if matches!(report.command, CommandName::Plan | CommandName::Apply) {
            parts.extend([
                destroys(self, &report.entries, cut),
                table(self, report),
                graph(&report.edges),
            ]);
        }
        parts.push(self.unplanned(&report.unplanned));
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(|part| part + "\n")
            .collect()
    }

    pub(crate) fn deleted(&self, deleted: &DeletedProject) -> String {
        let project = &deleted.project;
        let name = code(short_name(project));
        if let Some(to) = &deleted.moved_to {
            return say!(
                self,
                "> [!NOTE]\n> The project {name} has moved to {}.\n",
                "> [!NOTE]\n> El proyecto {name} se ha movido a {}.\n",
                code(to)
            );
        }
        let resources = match deleted.resources.len() {
            0 => say!(
                self,
                "whatever its state holds",
                "todo lo que haya en su estado"
            ),
            _ => capped(deleted.resources.clone(), 20),
        };
        let workspace = if project.workspace.is_default() {
            String::new()
        } else {
            format!(" -w {}", quote(project.workspace.as_str()))
        };
        let destroy = format!(
            "{} plan -d {}{workspace} -- -destroy",
            self.executable_name,
            quote(project.dir.as_str())
        );
        say!(
            self,
            "> [!WARNING]\n> This pull request deletes the project {name}. Merging destroys nothing, and leaves behind \
             {resources}. To destroy it first, comment {} and apply that plan.\n",
            "> [!WARNING]\n> Esta solicitud elimina el proyecto {name}. Fusionarla no destruye nada y deja atrás \
             {resources}. Para destruirlo antes, comenta {} y aplica ese plan.\n",
            code(destroy)
        )
    }
}

fn destroys(reporter: &Reporter, entries: &[Entry], cut: bool) -> String {
    let doomed = |entry: &Entry| -> Vec<String> {
        let Some(summary) = entry.conclusion.summary() else {
            return vec![];
        };
        let project = code(short_name(&entry.project));
        let verbs = [
            (say!(reporter, "destroy", "destruir"), &summary.destroyed),
            (say!(reporter, "replace", "reemplazar"), &summary.replaced),
        ];
        let project = &project;
        verbs
            .iter()
            .flat_map(|(verb, all)| {
                all.iter()
                    .map(move |it| format!("> - {project}: {verb} {}\n", code(it)))
            })
            .collect()
    };
    let lists: Vec<_> = entries.iter().map(doomed).collect();
    let total: usize = lists.iter().map(Vec::len).sum();
    if total == 0 {
        return String::new();
    }
    // The room is shared out by turns, so that one project's thousands do not hide another's one.
    let mut shown = vec![0; lists.len()];
    let mut room = if cut { ROOM_FOR_DESTROYS } else { usize::MAX };
    let mut by_turn: Vec<_> = lists
        .iter()
        .enumerate()
        .flat_map(|(list, lines)| (0..lines.len()).map(move |turn| (turn, list)))
        .collect();
    by_turn.sort_unstable();
    for (turn, list) in by_turn {
        let Some(left) = room.checked_sub(lists[list][turn].len()) else {
            break;
        };
        (room, shown[list]) = (left, turn + 1);
    }
    let lines: String = lists
        .iter()
        .zip(&shown)
        .flat_map(|(lines, &count)| &lines[..count])
        .map(String::as_str)
        .collect();
    let more = match total - shown.iter().sum::<usize>() {
        0 => String::new(),
        more => say!(
            reporter,
            "> - and {more} more, named in the whole result\n",
            "> - y {more} más, en el resultado completo\n"
        ),
    };
    let s = if total == 1 { "" } else { "s" };
    let warning = say!(
        reporter,
        "{total} resource{s} will be destroyed or replaced.",
        "{total} recurso{s} por destruir o reemplazar."
    );
    format!("> [!CAUTION]\n> **{warning}**\n{lines}{more}")
}

fn table(reporter: &Reporter, report: &Report) -> String {
    if report.entries.is_empty() {
        return String::new();
    }
    let explains = report.command == CommandName::Plan;
    let columns = say!(
        reporter,
        "| Project | Result | Version |",
        "| Proyecto | Resultado | Versión |"
    );
    let mut table = match explains {
        true => format!(
            "{columns} {} |\n|---|---|---|---|\n",
            say!(reporter, "Why it ran", "Motivo")
        ),
        false => format!("{columns}\n|---|---|---|\n"),
    };
    for entry in &report.entries {
        let name = code(short_name(&entry.project));
        let project = entry
            .log_url
            .as_ref()
            .map_or(name.clone(), |url| format!("[{name}]({url})"));
        let version = entry.choice.as_ref().map(|choice| match explains {
            true => format!("{} ({})", choice.release, sentence(&choice.why)),
            false => choice.release.to_string(),
        });
        let mut outcome = result(reporter, &entry.conclusion);
        for note in &entry.notes {
            outcome += &match note {
                Note::Narrowed(narrowing) => {
                    say!(reporter, " (only `{}`)", " (solo `{}`)", narrowing.flag())
                }
                Note::Kept(_) => say!(reporter, " (kept)", " (conservado)"),
                _ => continue,
            };
        }
        let mut cells = vec![project, outcome, version.unwrap_or_default()];
        cells.extend(explains.then(|| match entry.reasons.is_empty() {
            true => say!(reporter, "Asked for", "Solicitado"),
            false => capped(entry.reasons.clone(), 2),
        }));
        table += &format!(
            "| {} |\n",
            cells
                .iter()
                .map(|text| cell(text))
                .collect::<Vec<_>>()
                .join(" | ")
        );
    }
    table
}

fn result(reporter: &Reporter, conclusion: &Conclusion) -> String {
    match conclusion {
        Conclusion::Planned { summary, .. } if !summary.has_changes => {
            say!(reporter, "No changes", "Sin cambios")
        }
        Conclusion::Planned { summary, .. } if summary.counts.is_none() => {
            say!(
                reporter,
                "Planned; no resource counts",
                "Planificado; sin recuento de recursos"
            )
        }
        Conclusion::Planned { summary, .. } => {
            summary_line(summary).replace("Plan: ", "").replace('.', "")
        }
        Conclusion::InLine { line, .. } => {
            say!(
                reporter,
                ":hourglass: Number {} in line behind {}",
                ":hourglass: Número {} en la cola tras {}",
                line.place,
                reporter.holder(line.holder)
            )
        }
        Conclusion::AwaitsUpstream { upstream, .. } => {
            say!(
                reporter,
                ":hourglass: Waiting for {}",
                ":hourglass: A la espera de {}",
                names(upstream)
            )
        }
        Conclusion::Succeeded { .. } | Conclusion::Policies(_) => {
            say!(
                reporter,
                ":white_check_mark: Done",
                ":white_check_mark: Hecho"
            )
        }
        Conclusion::Skipped => say!(
            reporter,
            ":next_track_button: Skipped",
            ":next_track_button: Omitido"
        ),
        Conclusion::Errored { .. } => ":x: Error".into(),
        Conclusion::Refused(_) => say!(reporter, ":no_entry: Refused", ":no_entry: Rechazado"),
        Conclusion::Cancelled { .. } => say!(
            reporter,
            ":stop_button: Cancelled",
            ":stop_button: Cancelado"
        ),
        Conclusion::Interrupted => {
            say!(reporter, ":warning: Interrupted", ":warning: Interrumpido")
        }
    }
}

fn graph(edges: &[(ProjectId, ProjectId)]) -> String {
    if edges.is_empty() || edges.len() > MOST_EDGES {
        return String::new();
    }
    let mut numbers = BTreeMap::new();
    let mut node = |project: &ProjectId| {
        let next = numbers.len();
        let plain = |c: char| {
            if c.is_alphanumeric() || " -_./".contains(c) {
                c.into()
            } else {
                format!("#{};", c as u32)
            }
        };
        let text: String = short_name(project).chars().map(plain).collect();
        format!(
            "p{}[\"{text}\"]",
            numbers.entry(project.clone()).or_insert(next)
        )
    };
    let lines: String = edges
        .iter()
        .map(|(from, to)| format!("  {} --> {}\n", node(from), node(to)))
        .collect();
    fenced("mermaid", &format!("flowchart LR\n{lines}"))
}
