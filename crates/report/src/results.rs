//! A command's results, with the phrases and hints that Atlantis users and their scripts look for.

use std::{borrow::Cow, sync::LazyLock};

use landfall_core::{ProjectId, comment::CommandName};
use regex::Regex;

use crate::{
    Conclusion, Entry, Note, PolicyVerdict, Report, Reporter,
    markdown::{code, fenced, label, names, quote, selector, sentence},
    refusal::holder_name,
    status::summary_line,
};

/// Output with more lines than this is folded away.
const LONGEST_UNFOLDED: usize = 12;

impl Reporter {
    /// The whole text. With `room`, each project's output is cut to that many bytes.
    pub(crate) fn render(&self, report: &Report, room: Option<usize>) -> String {
        let Report { command, entries, .. } = report;
        let heading = match command {
            CommandName::State => format!("Ran {} `rm` for", self.title(*command)),
            CommandName::ApprovePolicies if !entries.iter().any(|entry| entry.conclusion.is_failure()) => {
                "Approved Policies for".to_owned()
            }
            _ => format!("Ran {} for", self.title(*command)),
        };
        let overview = self.overview(report, room.is_some());
        let section = |entry| self.section(*command, entry, room.unwrap_or(usize::MAX));
        let mut text = match entries.as_slice() {
            [only] if *command != CommandName::ApprovePolicies => {
                format!("{heading} {}\n\n{overview}{}", label(&only.project), section(only))
            }
            _ => {
                let mut text = format!("{heading} {} projects:\n\n{overview}", entries.len());
                text.extend(entries.iter().map(|entry| format!("1. {}\n", label(&entry.project))));
                for (index, entry) in entries.iter().enumerate() {
                    let unchanged =
                        matches!(&entry.conclusion, Conclusion::Planned { summary, .. } if !summary.has_changes);
                    if !(unchanged && self.hide_unchanged) {
                        text += &format!("\n### {}. {}\n{}\n---\n", index + 1, label(&entry.project), section(entry));
                    }
                }
                text + &self.totals(report)
            }
        };
        text += &self.closing_hints(report);
        if let Some(log) = &report.log {
            text += &format!("\n<details><summary>Log</summary>\n\n{}\n</details>\n", fenced("", log));
        }
        text
    }

    fn section(&self, command: CommandName, entry: &Entry, room: usize) -> String {
        let title = self.title(if entry.notes.contains(&Note::PlanChanged) { CommandName::Plan } else { command });
        let output = shorten(entry.conclusion.output(), room);
        let whole = match (&output, &entry.log_url) {
            (Cow::Owned(_), Some(url)) => format!("\nThe output is cut short here. [See all of it]({url}).\n"),
            _ => String::new(),
        };
        let folded = self.output(&output) + &whole;
        let replan = self.hint(":repeat:", "To **plan** this project again", &self.replan(entry));
        let body = match &entry.conclusion {
            Conclusion::Planned { summary, .. } => {
                let outside =
                    if summary.changed_outside { "**Note: Objects have changed outside of Terraform**\n" } else { "" };
                let apply = self.apply_hint(entry) + &self.delete_hint(entry);
                let line =
                    if self.folds(&output) { format!("\n{outside}{}\n", summary_line(summary)) } else { String::new() };
                format!("{folded}\n{apply}{replan}{line}")
            }
            Conclusion::InLine { line, preview, .. } => format!(
                ":hourglass: This project is locked by an unapplied plan from {}. This pull request is number {} in \
                 line, and will be planned when its turn comes.\n\n**Preview only{}:** this plan took no lock and cannot \
                 be applied.\n{folded}",
                holder_name(line.holder),
                line.place,
                if preview.is_some() { "" } else { ", and it failed" }
            ),
            Conclusion::AwaitsUpstream { upstream, .. } => format!(
                ":hourglass: This project is waiting for {}, whose outputs it reads. It will be planned once that is \
                 applied.\n{folded}",
                names(upstream)
            ),
            Conclusion::Succeeded { .. } if matches!(command, CommandName::Import | CommandName::State) => format!(
                "{folded}\n:put_litter_in_its_place: The project's plan was discarded, since its state has changed.\n\n{replan}"
            ),
            Conclusion::Succeeded { .. } => folded,
            Conclusion::Policies(verdicts) => self.policies(entry, verdicts, room),
            Conclusion::Errored { error, .. } => {
                let text = format!("{}\n{output}", shorten(error, room.max(2000)));
                let findings = entry.findings.iter().map(|finding| {
                    format!(
                        "- :mag: {}: {}\n",
                        code(format!("{}:{}", finding.file, finding.line)),
                        sentence(&finding.message)
                    )
                });
                format!("**{title} Error**\n{}{whole}\n{}", fenced("", &text), findings.collect::<String>())
            }
            Conclusion::Refused(why) => format!("**{title} Failed**: {why}\n"),
            Conclusion::Cancelled { .. } => format!("**{title} Failed**: It was cancelled.\n{folded}"),
            Conclusion::Interrupted => format!(
                "**{title} Failed**: The {command} was interrupted: its server stopped answering, so nobody knows how \
                 far it got. It will not be started again, and the project stays locked.\n\n\
                 1. Read the end of its log{}.\n\
                 1. Make sure that it is no longer running, then free Terraform's state lock if it is still held.\n\
                 1. Look for resources that were created but are missing from the state.\n\
                 1. Plan again to see what is left, or comment {} to give the project up.\n\n{replan}",
                entry.log_url.as_ref().map(|url| format!(", [here]({url})")).unwrap_or_default(),
                code(format!("{} unlock", self.executable_name)),
            ),
        };
        entry.notes.iter().map(note).chain([body]).collect()
    }

    fn folds(&self, output: &str) -> bool {
        !self.disable_folding && output.matches('\n').count() > LONGEST_UNFOLDED
    }

    fn output(&self, output: &str) -> String {
        if output.trim().is_empty() {
            return String::new();
        }
        let block = fenced("diff", &if self.diff_format { markers_first(output) } else { output.to_owned() });
        if self.folds(output) {
            format!("<details><summary>Show Output</summary>\n\n{block}\n</details>\n")
        } else {
            block
        }
    }

    fn policies(&self, entry: &Entry, verdicts: &[PolicyVerdict], room: usize) -> String {
        let output = |verdict: &PolicyVerdict| {
            format!("#### Policy Set: {}\n{}\n", code(&verdict.set), self.output(&shorten(&verdict.output, room)))
        };
        let standing = |verdict: &PolicyVerdict| {
            let PolicyVerdict { set, approvals, required, .. } = verdict;
            match (verdict.passed, verdict.is_cleared()) {
                (true, _) => format!("policy set: {set}: passed.\n"),
                (_, true) => format!("policy set: {set}: approved.\n"),
                _ => format!("policy set: {set}: requires: {required} approval(s), have: {approvals}.\n"),
            }
        };
        let mut text: String = verdicts.iter().filter(|verdict| !verdict.output.is_empty()).map(output).collect();
        if !verdicts.iter().all(|verdict| verdict.passed) {
            let lines: String = verdicts.iter().map(standing).collect();
            text += &format!("#### Policy Approval Status:\n{}\n", fenced("", &lines));
        }
        if entry.conclusion.is_failure() {
            text + &self.hint(
                ":heavy_check_mark:",
                "To **approve** this project",
                &aimed("approve_policies", &entry.project),
            )
        } else {
            text + &self.apply_hint(entry)
        }
    }

    fn hint(&self, emoji: &str, purpose: &str, command: &str) -> String {
        let block = fenced("shell", &format!("{} {command}", self.executable_name));
        format!(
            "* {emoji} {purpose}, comment:\n{}",
            block.lines().map(|line| format!("  {line}\n")).collect::<String>()
        )
    }

    fn apply_hint(&self, entry: &Entry) -> String {
        if !self.apply_allowed || entry.notes.contains(&Note::AppliesAfterMerge) {
            return String::new();
        }
        self.hint(":arrow_forward:", "To **apply** this plan", &aimed("apply", &entry.project))
    }

    fn delete_hint(&self, entry: &Entry) -> String {
        let link =
            |url| format!("* :put_litter_in_its_place: To **delete** this plan and its lock, go [here]({url})\n");
        entry.lock_url.as_ref().map(link).unwrap_or_default()
    }

    fn replan(&self, entry: &Entry) -> String {
        let arguments: String = entry.extra_args.iter().map(|argument| format!(" {}", quote(argument))).collect();
        format!("{}{}{arguments}", aimed("plan", &entry.project), if arguments.is_empty() { "" } else { " --" })
    }

    fn totals(&self, report: &Report) -> String {
        let count =
            |test: fn(&Conclusion) -> bool| report.entries.iter().filter(|entry| test(&entry.conclusion)).count();
        let (total, failed) = (report.entries.len(), count(Conclusion::is_failure));
        match report.command {
            CommandName::Plan if total > 1 => {
                let changed = count(|it| matches!(it, Conclusion::Planned { summary, .. } if summary.has_changes));
                let unchanged = count(|it| matches!(it, Conclusion::Planned { .. })) - changed;
                let waiting = match total - changed - unchanged - failed {
                    0 => String::new(),
                    waiting => format!(", {waiting} waiting"),
                };
                format!(
                    "\n### Plan Summary\n\n{total} projects, {changed} with changes, {unchanged} with no changes, {failed} failed{waiting}\n"
                )
            }
            CommandName::Apply if total > 1 => {
                let succeeded = count(|it| matches!(it, Conclusion::Succeeded { .. }));
                let errored = count(|it| matches!(it, Conclusion::Errored { .. } | Conclusion::Interrupted));
                let failed = total - succeeded - errored;
                format!(
                    "\n### Apply Summary\n\n{total} projects, {succeeded} successful, {failed} failed, {errored} errored\n"
                )
            }
            _ => String::new(),
        }
    }

    fn closing_hints(&self, report: &Report) -> String {
        let applicable = |entry: &Entry| {
            matches!(entry.conclusion, Conclusion::Planned { .. }) && !entry.notes.contains(&Note::AppliesAfterMerge)
        };
        if self.disable_apply_all || !self.apply_allowed || !report.entries.iter().any(applicable) {
            return String::new();
        }
        format!(
            "{}\n{}{}",
            if report.entries.len() == 1 { "\n---" } else { "" },
            self.hint(":fast_forward:", "To **apply** all unapplied plans of this pull request", "apply"),
            self.hint(":put_litter_in_its_place:", "To **delete** all its plans and locks", "unlock")
        )
    }
}

fn aimed(command: &str, project: &ProjectId) -> String {
    format!("{command} {}", selector(project))
}

fn note(note: &Note) -> String {
    let text = match note {
        Note::LocalState => ":warning: This project has no backend, so its state belongs to this pull request alone. \
                             The next one will start from nothing."
            .to_owned(),
        Note::ErroredState { url } => format!(
            ":rotating_light: Terraform could not save its state to the backend. The state is kept: fetch {} with the \
             API token, and `terraform state push` it before anything else runs here.",
            code(url)
        ),
        Note::PlanChanged => {
            ":warning: **Not applied.** What this project builds on has changed, so it was planned again, \
                              and this plan is not the one that was reviewed. Read it, then apply again."
                .to_owned()
        }
        Note::AppliesAfterMerge => ":information_source: Merging this pull request applies this plan.".to_owned(),
        Note::Late => {
            ":information_source: This was reported as interrupted, but it went on. Here is how it ended.".to_owned()
        }
    };
    text + "\n\n"
}

/// Keeps the start and the end, where Terraform puts its counts and errors.
fn shorten(text: &str, room: usize) -> Cow<'_, str> {
    if text.len() <= room {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(room * 2 / 3)];
    let tail = &text[text.ceil_char_boundary(text.len() - room / 3)..];
    let (head, tail) = (head.rsplit_once('\n').map_or(head, |it| it.0), tail.split_once('\n').map_or(tail, |it| it.1));
    format!("{head}\n[…]\n{tail}").into()
}

/// Moves Terraform's change markers to the first column, where a `diff` block colours them.
fn markers_first(output: &str) -> String {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^( *)([-+~]) (.*)").expect("valid"));
    let mut heredoc: Option<(&str, usize)> = None;
    let mut lines = Vec::new();
    for line in output.lines() {
        let indent = line.len() - line.trim_start_matches(' ').len();
        // In a heredoc, only the column before the text holds markers; a YAML list's dashes stand further in.
        let is_marker = heredoc.is_none_or(|(_, column)| indent < column);
        lines.push(match MARKER.captures(line).filter(|_| is_marker) {
            Some(parts) => format!("{} {}{}", parts[2].replace('~', "!"), &parts[1], &parts[3]),
            None => line.to_owned(),
        });
        heredoc = match heredoc {
            Some((end, _)) if line.trim_start().starts_with(end) => None,
            None => line
                .rsplit_once("<<-")
                .map(|(_, end)| (end.trim(), line.len() - line.trim_start_matches([' ', '+', '-', '~']).len() + 4)),
            open => open,
        };
    }
    lines.join("\n")
}
