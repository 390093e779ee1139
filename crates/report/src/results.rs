//! A command's results, with the phrases and hints that Atlantis users and their scripts look for.

use std::{borrow::Cow, sync::LazyLock};

use landfall_core::{
    ProjectId,
    comment::CommandName,
    outcome::{Finding, PlanSummary},
};
use landfall_model::{Conclusion, PolicyVerdict};
use regex::Regex;

use crate::{
    Entry, Report, Reporter,
    groups::Group,
    hints::aimed,
    language::say,
    markdown::{code, fenced, label, sentence},
    status::terraforms_line,
};

/// Output with more lines than this is folded away.
const LONGEST_UNFOLDED: usize = 12;

/// Which commands a project's part offers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hints<'a> {
    All,
    /// The usual ones stand at the comment's end.
    OnlyRare,
    /// The part stands for these projects.
    Shared(&'a [ProjectId]),
}

/// The pieces of a comment, which a template may place differently.
#[derive(Default)]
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
        let entries = &report.entries;
        if !self.is_overridden(report) {
            if !entries.is_empty()
                && report.left.is_empty()
                && entries.iter().all(|it| it.is_repeat)
            {
                return self.nothing_new(report);
            }
            if entries.len() > 1 || entries.iter().any(|it| it.is_repeat) {
                return self.compact(report, room);
            }
        }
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
        let kept = self.alerts(report);
        let kept: Vec<_> = kept.iter().map(String::as_str).collect();
        // Atlantis has no `skip`, and so no template for it.
        self.overridden(text, &kept, |_| {
            (report.command != CommandName::Skip).then(|| self.frame_call(report, &frame))
        })
    }

    /// The first line, by which scripts know the comment.
    pub(crate) fn headline(&self, report: &Report) -> String {
        let Report {
            command, entries, ..
        } = report;
        let title = self.title(*command);
        let heading = match command {
            CommandName::State => {
                let name = report.repair.map_or("rm", |it| it.name());
                say!(
                    self,
                    "Ran {title} `{name}` for",
                    "Se ejecutó {title} `{name}` para"
                )
            }
            CommandName::ApprovePolicies
                if !entries.iter().any(|entry| entry.conclusion.falls_short()) =>
            {
                say!(self, "Approved Policies for", "Políticas aprobadas para")
            }
            _ => say!(self, "Ran {title} for", "Se ejecutó {title} para"),
        };
        match entries.as_slice() {
            [only] if *command != CommandName::ApprovePolicies => {
                format!("{heading} {}", self.label(&only.project))
            }
            _ => say!(
                self,
                "{heading} {} projects:",
                "{heading} {} proyectos:",
                entries.len()
            ),
        }
    }

    /// Each project by itself and in full, as templates expect it.
    pub(crate) fn frame(&self, report: &Report, room: Option<usize>) -> Frame {
        let Report {
            command, entries, ..
        } = report;
        let all: Vec<_> = entries.iter().collect();
        let alone = entries.iter().map(|it| Group::alone(it, String::new()));
        let overview = self.overview(report, &all, &Vec::from_iter(alone), room.is_some());
        let part = |entry: &Entry| {
            let (output, room) = (entry.conclusion.output(), room.unwrap_or(usize::MAX));
            self.step_summaries(*command, &[entry])
                + &self.section(*command, entry, output, room, Hints::All)
        };
        let parts: Vec<_> = entries.iter().map(part).collect();
        let mut header = format!("{}\n\n{overview}", self.headline(report));
        let sections = match entries.as_slice() {
            [_] if *command != CommandName::ApprovePolicies => parts.concat(),
            _ => {
                let mut sections = String::new();
                for (index, (entry, part)) in entries.iter().zip(&parts).enumerate() {
                    let label = self.label(&entry.project);
                    header += &format!("1. {label}\n");
                    if !(entry.is_unchanged() && self.hide_unchanged) {
                        sections += &format!("\n### {}. {label}\n{part}\n---\n", index + 1);
                    }
                }
                sections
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

    pub(crate) fn label(&self, project: &ProjectId) -> String {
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

    pub(crate) fn section(
        &self,
        command: CommandName,
        entry: &Entry,
        output: &str,
        room: usize,
        hints: Hints,
    ) -> String {
        let titled = entry.titled(command);
        let projects = match hints {
            Hints::Shared(projects) => projects,
            Hints::All | Hints::OnlyRare => std::slice::from_ref(&entry.project),
        };
        let output = shorten(output, room);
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
        let unmet = match entry.conclusion {
            Conclusion::Policies(_) => self.policy_failure(command, entry),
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
                let line = match self.folds(&output) {
                    true => format!("\n{}{}\n", outside_note(summary), terraforms_line(summary)),
                    false => String::new(),
                };
                let hints = match hints {
                    Hints::All => format!(
                        "\n{}{}{replan}",
                        self.apply_hint(entry),
                        self.delete_hint(entry)
                    ),
                    Hints::OnlyRare | Hints::Shared(_) => String::new(),
                };
                format!("{folded}{hints}{line}")
            }
            Conclusion::InLine { line, preview, .. } => {
                self.in_line(line, preview.is_some()) + &folded
            }
            Conclusion::AwaitsUpstream { upstream, .. } => self.awaiting(upstream) + &folded,
            Conclusion::Succeeded { .. }
                if matches!(command, CommandName::Import | CommandName::State)
                    && !entry.leaves_state =>
            {
                let replan = if hints == Hints::All { &replan } else { "" };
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
                format!(
                    "{unmet}{outputs}{}",
                    self.policy_standing(entry, verdicts, hints)
                )
            }
            Conclusion::Errored { error, .. } => {
                let text = format!("{}\n{output}", shorten(error, room.max(2000)));
                format!("{}{whole}\n{findings}", self.errored(titled, &text))
            }
            // Scripts know any refusal by Atlantis's phrase, so it stays, hidden.
            Conclusion::Refused(refusal) if is_waiting(&entry.conclusion) => format!(
                ":hourglass: {}<!-- {}-->\n",
                self.refusal_in_comment(refusal, projects),
                self.failed(titled, "")
            ),
            Conclusion::Refused(refusal) => {
                self.failed(titled, &self.refusal_in_comment(refusal, projects)) + "\n"
            }
            Conclusion::Skipped => self.skipped(&entry.project),
            Conclusion::Cancelled { .. } => {
                let said = say!(self, "It was cancelled.", "Se canceló.");
                format!(
                    ":stop_button: {said}<!-- {}-->\n{folded}",
                    self.failed(titled, "")
                )
            }
            Conclusion::Interrupted => {
                self.failed(titled, &self.interrupted(command, entry)) + &replan
            }
        };
        let body = self.overridden(body, &[&whole, &findings, &unmet], |body| {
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

    fn policy_failure(&self, command: CommandName, entry: &Entry) -> String {
        if !entry.conclusion.falls_short() {
            return String::new();
        }
        let why = say!(
            self,
            "Some policy sets did not pass. Change the code, or ask their owners to approve.\n",
            "Hay políticas que no se cumplen. Cambia el código, o pide a sus responsables que lo aprueben.\n"
        );
        self.failed(command, &why)
    }

    pub(crate) fn policy_standing(
        &self,
        entry: &Entry,
        verdicts: &[PolicyVerdict],
        hints: Hints,
    ) -> String {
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
        match (entry.conclusion.falls_short(), hints) {
            (false, Hints::All) => return text + &self.apply_hint(entry),
            (false, _) | (_, Hints::Shared(_)) => return text,
            (true, _) => {}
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

    pub(crate) fn totals(&self, report: &Report) -> String {
        let count = |test: fn(&Conclusion) -> bool| {
            report
                .entries
                .iter()
                .filter(|entry| test(&entry.conclusion))
                .count()
        };
        let total = report.entries.len();
        let failed = count(|it| it.falls_short() && !is_waiting(it));
        let planned = count(|it| matches!(it, Conclusion::Planned { .. }));
        let held_up = count(|it| {
            matches!(
                it,
                Conclusion::InLine { .. } | Conclusion::AwaitsUpstream { .. }
            ) || is_waiting(it)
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
}

pub(crate) fn is_waiting(conclusion: &Conclusion) -> bool {
    matches!(conclusion, Conclusion::Refused(refusal) if refusal.is_wait())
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
