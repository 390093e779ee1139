//! What a reviewer needs first: destroys by name, then each project's counts, version and why it ran.

use std::collections::BTreeMap;

use landfall_core::{ProjectId, comment::CommandName};

use crate::{
    Conclusion, DeletedProject, Entry, Report, Reporter,
    markdown::{capped, cell, code, fenced, names, quote, sentence, short_name},
    plural,
    refusal::holder_name,
    status::summary_line,
};

/// The room that the names of destroyed resources may take: most of the first comment.
const ROOM_FOR_DESTROYS: usize = 48_000;

/// GitHub does not draw larger graphs.
const MOST_EDGES: usize = 200;

impl Reporter {
    pub(crate) fn overview(&self, report: &Report, cut: bool) -> String {
        let mut parts: Vec<String> = report.deleted.iter().map(|deleted| self.deleted(deleted)).collect();
        if matches!(report.command, CommandName::Plan | CommandName::Apply) {
            parts.extend([destroys(&report.entries, cut), table(report), graph(&report.edges)]);
        }
        parts.into_iter().filter(|part| !part.is_empty()).map(|part| part + "\n").collect()
    }

    fn deleted(&self, deleted: &DeletedProject) -> String {
        let project = &deleted.project;
        let name = code(short_name(project));
        if let Some(to) = &deleted.moved_to {
            return format!("> [!NOTE]\n> The project {name} has moved to {}.\n", code(to));
        }
        let resources = match deleted.resources.len() {
            0 => "whatever its state holds".to_owned(),
            _ => capped(deleted.resources.clone(), 20),
        };
        let workspace = if project.workspace.is_default() {
            String::new()
        } else {
            format!(" -w {}", quote(project.workspace.as_str()))
        };
        let destroy =
            format!("{} plan -d {}{workspace} -- -destroy", self.executable_name, quote(project.dir.as_str()));
        format!(
            "> [!WARNING]\n> This pull request deletes the project {name}. Merging destroys nothing, and leaves behind \
             {resources}. To destroy it first, comment {} and apply that plan.\n",
            code(destroy)
        )
    }
}

fn destroys(entries: &[Entry], cut: bool) -> String {
    let doomed = |entry: &Entry| -> Vec<String> {
        let Some(summary) = entry.conclusion.summary() else { return vec![] };
        let project = code(short_name(&entry.project));
        let verbs = [("destroy", &summary.destroyed), ("replace", &summary.replaced)];
        let project = &project;
        verbs
            .iter()
            .flat_map(|(verb, all)| all.iter().map(move |it| format!("> - {project}: {verb} {}\n", code(it))))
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
    let mut by_turn: Vec<_> =
        lists.iter().enumerate().flat_map(|(list, lines)| (0..lines.len()).map(move |turn| (turn, list))).collect();
    by_turn.sort_unstable();
    for (turn, list) in by_turn {
        let Some(left) = room.checked_sub(lists[list][turn].len()) else { break };
        (room, shown[list]) = (left, turn + 1);
    }
    let lines: String =
        lists.iter().zip(&shown).flat_map(|(lines, &count)| &lines[..count]).map(String::as_str).collect();
    let more = match total - shown.iter().sum::<usize>() {
        0 => String::new(),
        more => format!("> - and {more} more, named in the whole result\n"),
    };
    format!("> [!CAUTION]\n> **{} will be destroyed or replaced.**\n{lines}{more}", plural(total, "resource"))
}

fn table(report: &Report) -> String {
    if report.entries.is_empty() {
        return String::new();
    }
    let explains = report.command == CommandName::Plan;
    let mut table = match explains {
        true => "| Project | Result | Version | Why it ran |\n|---|---|---|---|\n".to_owned(),
        false => "| Project | Result | Version |\n|---|---|---|\n".to_owned(),
    };
    for entry in &report.entries {
        let name = code(short_name(&entry.project));
        let project = entry.log_url.as_ref().map_or(name.clone(), |url| format!("[{name}]({url})"));
        let version = entry.choice.as_ref().map(|choice| match explains {
            true => format!("{} ({})", choice.release, sentence(&choice.why)),
            false => choice.release.to_string(),
        });
        let mut cells = vec![project, result(&entry.conclusion), version.unwrap_or_default()];
        cells.extend(explains.then(|| capped(entry.reasons.clone(), 2)));
        table += &format!("| {} |\n", cells.iter().map(|text| cell(text)).collect::<Vec<_>>().join(" | "));
    }
    table
}

fn result(conclusion: &Conclusion) -> String {
    match conclusion {
        Conclusion::Planned { summary, .. } if !summary.has_changes => "No changes".into(),
        Conclusion::Planned { summary, .. } if summary.counts.is_none() => "Planned; no resource counts".into(),
        Conclusion::Planned { summary, .. } => summary_line(summary).replace("Plan: ", "").replace('.', ""),
        Conclusion::InLine { line, .. } => {
            format!(":hourglass: Number {} in line behind {}", line.place, holder_name(line.holder))
        }
        Conclusion::AwaitsUpstream { upstream, .. } => format!(":hourglass: Waiting for {}", names(upstream)),
        Conclusion::Succeeded { .. } | Conclusion::Policies(_) => ":white_check_mark: Done".into(),
        Conclusion::Errored { .. } => ":x: Error".into(),
        Conclusion::Refused(_) => ":no_entry: Refused".into(),
        Conclusion::Cancelled { .. } => ":stop_button: Cancelled".into(),
        Conclusion::Interrupted => ":warning: Interrupted".into(),
    }
}

fn graph(edges: &[(ProjectId, ProjectId)]) -> String {
    if edges.is_empty() || edges.len() > MOST_EDGES {
        return String::new();
    }
    let mut numbers = BTreeMap::new();
    let mut node = |project: &ProjectId| {
        let next = numbers.len();
        let plain =
            |c: char| if c.is_alphanumeric() || " -_./".contains(c) { c.into() } else { format!("#{};", c as u32) };
        let text: String = short_name(project).chars().map(plain).collect();
        format!("p{}[\"{text}\"]", numbers.entry(project.clone()).or_insert(next))
    };
    let lines: String = edges.iter().map(|(from, to)| format!("  {} --> {}\n", node(from), node(to))).collect();
    fenced("mermaid", &format!("flowchart LR\n{lines}"))
}
