//! A command's results, with the phrases and hints that Atlantis users and their scripts look for.

use std::{borrow::Cow, sync::LazyLock};

use landfall_core::{
    ProjectId,
    comment::CommandName,
    outcome::{Finding, PlanSummary},
};
use landfall_model::{Conclusion, Note, PolicyVerdict};
use regex::Regex;

use crate::{
    Entry, Report, Reporter,
    language::say,
    markdown::{code, fenced, label, quote, selector, sentence},
    status::summary_line,
};

/// Output with more lines than this is folded away.
const LONGEST_UNFOLDED: usize = 12;

/// The pieces of a comment, which a template may place differently.
pub(crate) struct Frame {
    /// Includes the overview.
    pub header: String,
    pub overview: String,
    /// One for each entry.
    pub parts: Vec<String>,
    /// The parts under their headings.
    pub sections: String,
    pub totals: String,
    pub hints: String,
}

impl Reporter {
    /// The whole text. With `room`, each project's output is cut to that many bytes.
    pub(crate) fn render(&self, report: &Report, room: Option<usize>) -> String {
        let frame = self.frame(report, room);
        let Frame {
            header,
            sections,
            totals,
            hints,
            ..
        } = &frame;
        let text = format!(
            "{header}{sections}{totals}{hints}{}",
            self.log(report.log.as_deref())
        );
        // A template does not know of these, and must not drop them.
        let mut kept: Vec<_> = report
            .deleted
            .iter()
            .map(|deleted| self.deleted(deleted))
            .collect();
        kept.push(self.unplanned(&report.unplanned));
        let kept: Vec<_> = kept.iter().map(String::as_str).collect();
        // Atlantis has no `skip`, and so no template for it.
        self.overridden(text, &kept, |_| {
            (report.command != CommandName::Skip).then(|| self.frame_call(report, &frame))
        })
    }

    pub(crate) fn frame(&self, report: &Report, room: Option<usize>) -> Frame {
        let Report {
            command, entries, ..
        } = report;
        let title = self.title(*command);
        let heading = match command {
            CommandName::State => {
                say!(self, "Ran {title} `rm` for", "Se ejecutó {title} `rm` para")
            }
            CommandName::ApprovePolicies
                if !entries.iter().any(|entry| entry.conclusion.falls_short()) =>
            {
                say!(self, "Approved Policies for", "Políticas aprobadas para")
            }
            _ => say!(self, "Ran {title} for", "Se ejecutó {title} para"),
        };
        let overview = self.overview(report, room.is_some());
        let parts: Vec<_> = entries
            .iter()
            .map(|entry| self.section(*command, entry, room.unwrap_or(usize::MAX)))
            .collect();
        let (header, sections) = match entries.as_slice() {
            [only] if *command != CommandName::ApprovePolicies => (
                format!("{heading} {}\n\n{overview}", self.label(&only.project)),
                parts.concat(),
            ),
            _ => {
                let mut header = say!(
                    self,
                    "{heading} {} projects:\n\n",
                    "{heading} {} proyectos:\n\n",
                    entries.len()
                ) + &overview;
                let mut sections = String::new();
                for (index, (entry, part)) in entries.iter().zip(&parts).enumerate() {
                    let label = self.label(&entry.project);
                    header += &format!("1. {label}\n");
                    let unchanged = matches!(&entry.conclusion, Conclusion::Planned { summary, .. } if !summary.has_changes);
                    if !(unchanged && self.hide_unchanged) {
                        sections += &format!("\n### {}. {label}\n{part}\n---\n", index + 1);
                    }
                }
                (header, sections)
            }
        };
        Frame {
            header,
            overview,
            parts,
            sections,
            totals: self.totals(report),
            hints: self.closing_hints(report),
        }
    }

    fn label(&self, project: &ProjectId) -> String {
        if !self.language.is_spanish {
            return label(project);
        }
        let name = project
            .name
            .as_ref()
            .map(|name| format!("proyecto: {} ", code(name)))
            .unwrap_or_default();
        format!(
            "{name}directorio: {} espacio de trabajo: {}",
            code(&project.dir),
            code(&project.workspace)
        )
    }

    pub(crate) fn log(&self, log: Option<&str>) -> String {
        let summary = say!(self, "Log", "Registro");
        log.map(|log| {
            format!(
                "\n<details><summary>{summary}</summary>\n\n{}\n</details>\n",
                fenced("", log)
            )
        })
        .unwrap_or_default()
    }

    fn section(&self, command: CommandName, entry: &Entry, room: usize) -> String {
        let titled = if entry.notes.contains(&Note::PlanChanged) {
            CommandName::Plan
        } else {
            command
        };
        let output = shorten(entry.conclusion.output(), room);
        let whole = match (&output, &entry.log_url) {
            (Cow::Owned(_), Some(url)) => say!(
                self,
                "\nThe output is cut short here. [See all of it]({url}).\n",
                "\nAquí la salida está recortada. [Verla entera]({url}).\n"
            ),
            _ => String::new(),
        };
        let finding = |it: &Finding| {
            format!(
                "- :mag: {}: {}\n",
                code(format!("{}:{}", it.file, it.line)),
                sentence(&it.message)
            )
        };
        let findings: String = match entry.conclusion {
            Conclusion::Errored { .. } => entry.findings.iter().map(finding).collect(),
            _ => String::new(),
        };
        let folded = self.output(&output) + &whole;
        let again = say!(
            self,
            "To **plan** this project again",
            "Para **planificar** otra vez este proyecto"
        );
        let replan = self.hint(":repeat:", &again, &self.replan(entry));
        let body = match &entry.conclusion {
            Conclusion::Planned { summary, .. } => {
                let apply = self.apply_hint(entry) + &self.delete_hint(entry);
                let line = match self.folds(&output) {
                    true => format!("\n{}{}\n", outside_note(summary), summary_line(summary)),
                    false => String::new(),
                };
                format!("{folded}\n{apply}{replan}{line}")
            }
            Conclusion::InLine { line, preview, .. } => {
                self.in_line(line, preview.is_some()) + &folded
            }
            Conclusion::AwaitsUpstream { upstream, .. } => self.awaiting(upstream) + &folded,
            Conclusion::Succeeded { .. }
                if matches!(command, CommandName::Import | CommandName::State) =>
            {
                say!(
                    self,
                    "{folded}\n:put_litter_in_its_place: The project's plan was discarded, since its state has changed.\n\n{replan}",
                    "{folded}\n:put_litter_in_its_place: El estado ha cambiado, así que se descartó el plan del proyecto.\n\n{replan}"
                )
            }
            Conclusion::Succeeded { .. } => folded,
            Conclusion::Policies(verdicts) => {
                let outputs: String = verdicts
                    .iter()
                    .map(|verdict| self.policy_output(verdict, room))
                    .collect();
                outputs + &self.policy_standing(entry, verdicts)
            }
            Conclusion::Errored { error, .. } => {
                let text = format!("{}\n{output}", shorten(error, room.max(2000)));
                format!("{}{whole}\n{findings}", self.errored(titled, &text))
            }
            Conclusion::Refused(refusal) => self.failed(titled, &self.refusal(refusal)) + "\n",
            Conclusion::Skipped => self.skipped(&entry.project),
            Conclusion::Cancelled { .. } => {
                self.failed(titled, &say!(self, "It was cancelled.\n", "Se canceló.\n")) + &folded
            }
            Conclusion::Interrupted => {
                self.failed(titled, &self.interrupted(command, entry)) + &replan
            }
        };
        let body = self.overridden(body, &[&whole, &findings], |body| {
            self.section_call(titled, entry, &output, room, body)
        });
        entry
            .notes
            .iter()
            .map(|note| self.note(&entry.project, note))
            .chain([body])
            .collect()
    }

    pub(crate) fn failed(&self, command: CommandName, why: &str) -> String {
        say!(
            self,
            "**{} Failed**: {why}",
            "**{} falló**: {why}",
            self.title(command)
        )
    }

    pub(crate) fn errored(&self, command: CommandName, error: &str) -> String {
        say!(
            self,
            "**{} Error**\n",
            "**Error en {}**\n",
            self.title(command)
        ) + &fenced("", error)
    }

    pub(crate) fn fold(&self) -> String {
        format!(
            "<details><summary>{}</summary>\n\n",
            say!(self, "Show Output", "Mostrar salida")
        )
    }

    pub(crate) fn folds(&self, output: &str) -> bool {
        !self.disable_folding && output.matches('\n').count() > LONGEST_UNFOLDED
    }

    fn output(&self, output: &str) -> String {
        if output.trim().is_empty() {
            return String::new();
        }
        let block = fenced(
            "diff",
            &if self.diff_format {
                markers_first(output)
            } else {
                output.to_owned()
            },
        );
        if self.folds(output) {
            format!("{}{block}\n</details>\n", self.fold())
        } else {
            block
        }
    }

    pub(crate) fn policy_output(&self, verdict: &PolicyVerdict, room: usize) -> String {
        if verdict.output.is_empty() {
            return String::new();
        }
        let heading = say!(self, "Policy Set", "Conjunto de políticas");
        format!(
            "#### {heading}: {}\n{}\n",
            code(&verdict.set),
            self.output(&shorten(&verdict.output, room))
        )
    }

    pub(crate) fn policy_standing(&self, entry: &Entry, verdicts: &[PolicyVerdict]) -> String {
        let mut text = String::new();
        if !verdicts.iter().all(|verdict| verdict.passed) {
            let heading = say!(
                self,
                "Policy Approval Status",
                "Aprobaciones de las políticas"
            );
            text = format!(
                "#### {heading}:\n{}\n",
                fenced("", &approval_lines(verdicts))
            );
        }
        if !entry.conclusion.falls_short() {
            return text + &self.apply_hint(entry);
        }
        let purpose = say!(
            self,
            "To **approve** this project",
            "Para **aprobar** este proyecto"
        );
        text + &self.hint(
            ":heavy_check_mark:",
            &purpose,
            &aimed("approve_policies", &entry.project),
        )
    }

    fn hint(&self, emoji: &str, purpose: &str, command: &str) -> String {
        let block = fenced("shell", &format!("{} {command}", self.executable_name));
        say!(
            self,
            "* {emoji} {purpose}, comment:\n{}",
            "* {emoji} {purpose}, comenta:\n{}",
            block
                .lines()
                .map(|line| format!("  {line}\n"))
                .collect::<String>()
        )
    }

    fn apply_hint(&self, entry: &Entry) -> String {
        if !self.apply_allowed || entry.notes.contains(&Note::AppliesAfterMerge) {
            return String::new();
        }
        let purpose = say!(self, "To **apply** this plan", "Para **aplicar** este plan");
        self.hint(":arrow_forward:", &purpose, &aimed("apply", &entry.project))
    }

    fn delete_hint(&self, entry: &Entry) -> String {
        let link = |url| {
            say!(
                self,
                "* :put_litter_in_its_place: To **delete** this plan and its lock, go [here]({url})\n",
                "* :put_litter_in_its_place: Para **eliminar** este plan y su bloqueo, entra [aquí]({url})\n"
            )
        };
        entry.lock_url.as_ref().map(link).unwrap_or_default()
    }

    pub(crate) fn replan(&self, entry: &Entry) -> String {
        let arguments: String = entry
            .extra_args
            .iter()
            .map(|argument| format!(" {}", quote(argument)))
            .collect();
        format!(
            "{}{}{arguments}",
            aimed("plan", &entry.project),
            if arguments.is_empty() { "" } else { " --" }
        )
    }

    fn totals(&self, report: &Report) -> String {
        let count = |test: fn(&Conclusion) -> bool| {
            report
                .entries
                .iter()
                .filter(|entry| test(&entry.conclusion))
                .count()
        };
        let total = report.entries.len();
        let failed = count(Conclusion::falls_short);
        let planned = count(|it| matches!(it, Conclusion::Planned { .. }));
        let held_up = count(|it| {
            matches!(
                it,
                Conclusion::InLine { .. } | Conclusion::AwaitsUpstream { .. }
            )
        });
        // A plan that was made during an apply waits for the next one.
        let waiting = match held_up
            + if report.command == CommandName::Apply {
                planned
            } else {
                0
            } {
            0 => String::new(),
            waiting => say!(self, ", {waiting} waiting", ", {waiting} en espera"),
        };
        match report.command {
            CommandName::Plan if total > 1 => {
                let changed = count(
                    |it| matches!(it, Conclusion::Planned { summary, .. } if summary.has_changes),
                );
                let unchanged = planned - changed;
                say!(
                    self,
                    "\n### Plan Summary\n\n{total} projects, {changed} with changes, {unchanged} with no changes, {failed} failed{waiting}\n",
                    "\n### Resumen del plan\n\n{total} proyectos, {changed} con cambios, {unchanged} sin cambios, {failed} fallidos{waiting}\n"
                )
            }
            CommandName::Apply if total > 1 => {
                let succeeded = count(|it| matches!(it, Conclusion::Succeeded { .. }));
                let errored =
                    count(|it| matches!(it, Conclusion::Errored { .. } | Conclusion::Interrupted));
                let failed = failed - errored;
                say!(
                    self,
                    "\n### Apply Summary\n\n{total} projects, {succeeded} successful, {failed} failed, {errored} errored{waiting}\n",
                    "\n### Resumen de apply\n\n{total} proyectos, {succeeded} exitosos, {failed} fallidos, {errored} con errores{waiting}\n"
                )
            }
            _ => String::new(),
        }
    }

    fn closing_hints(&self, report: &Report) -> String {
        let applicable = |entry: &Entry| {
            matches!(entry.conclusion, Conclusion::Planned { .. })
                && !entry.notes.contains(&Note::AppliesAfterMerge)
        };
        if self.disable_apply_all || !self.apply_allowed || !report.entries.iter().any(applicable) {
            return String::new();
        }
        let pull = self.language.pull_request();
        let apply = say!(
            self,
            "To **apply** all unapplied plans of this {pull}",
            "Para **aplicar** lo que queda de esta {pull}"
        );
        let delete = say!(
            self,
            "To **delete** all its plans and locks",
            "Para **eliminar** todos sus planes y bloqueos"
        );
        format!(
            "{}\n{}{}",
            if report.entries.len() == 1 {
                "\n---"
            } else {
                ""
            },
            self.hint(":fast_forward:", &apply, "apply"),
            self.hint(":put_litter_in_its_place:", &delete, "unlock")
        )
    }
}

pub(crate) fn aimed(command: &str, project: &ProjectId) -> String {
    format!("{command} {}", selector(project))
}

pub(crate) fn outside_note(summary: &PlanSummary) -> &'static str {
    if summary.changed_outside {
        "**Note: Objects have changed outside of Terraform**\n"
    } else {
        ""
    }
}

pub(crate) fn approval_lines(verdicts: &[PolicyVerdict]) -> String {
    let line = |verdict: &PolicyVerdict| {
        let PolicyVerdict {
            set,
            approvals,
            required,
            ..
        } = verdict;
        match (verdict.passed, verdict.is_cleared()) {
            (true, _) => format!("policy set: {set}: passed.\n"),
            (_, true) => format!("policy set: {set}: approved.\n"),
            _ => {
                format!("policy set: {set}: requires: {required} approval(s), have: {approvals}.\n")
            }
        }
    };
    verdicts.iter().map(line).collect()
}

/// Keeps the start and the end, where Terraform puts its counts and errors.
pub(crate) fn shorten(text: &str, room: usize) -> Cow<'_, str> {
    if text.len() <= room {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(room * 2 / 3)];
    let tail = &text[text.ceil_char_boundary(text.len() - room / 3)..];
    let head = head.rsplit_once('\n').map_or(head, |it| it.0);
    let tail = tail.split_once('\n').map_or(tail, |it| it.1);
    format!("{head}\n[…]\n{tail}").into()
}

/// Moves Terraform's change markers to the first column, where a `diff` block colours them.
pub(crate) fn markers_first(output: &str) -> String {
    static MARKER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^( *)([-+~]) (.*)").expect("valid"));
    let mut heredoc: Option<(&str, usize)> = None;
    let mut lines = Vec::new();
    for line in output.lines() {
        let indent = line.len() - line.trim_start_matches(' ').len();
        // In a heredoc, only the column before the text holds markers; a YAML list's dashes stand further in.
        let is_marker = heredoc.is_none_or(|(_, column)| indent < column);
        lines.push(match MARKER.captures(line) {
            Some(parts) if is_marker => {
                format!("{} {}{}", parts[2].replace('~', "!"), &parts[1], &parts[3])
            }
            _ => line.to_owned(),
        });
        heredoc = match heredoc {
            Some((end, _)) if line.trim_start().starts_with(end) => None,
            None => line.rsplit_once("<<-").map(|(_, end)| {
                (
                    end.trim(),
                    line.len() - line.trim_start_matches([' ', '+', '-', '~']).len() + 4,
                )
            }),
            open => open,
        };
    }
    lines.join("\n")
}
