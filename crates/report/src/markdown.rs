//! Putting other people's text into Markdown so that it stays text.

use std::borrow::Cow;

use landfall_core::ProjectId;

use crate::Entry;

/// A fence is repeated in each piece of a long comment, so it has to stay short.
const LONGEST_RUN: &str = "````````````````";

fn tame(text: &str) -> Cow<'_, str> {
    if text.contains(LONGEST_RUN) {
        text.replace(LONGEST_RUN, &format!("{LONGEST_RUN}\u{200b}"))
            .into()
    } else {
        text.into()
    }
}

fn backticks_beyond(text: &str, at_least: usize) -> String {
    "`".repeat(
        text.split(|c| c != '`')
            .map(|run| run.len() + 1)
            .fold(at_least, usize::max),
    )
}

/// An inline code span, on one line.
pub fn code(text: impl ToString) -> String {
    let text = tame(&text.to_string()).replace(char::is_control, " ");
    let ticks = backticks_beyond(&text, 1);
    let pad = if text.is_empty() || text.starts_with('`') || text.ends_with('`') {
        " "
    } else {
        ""
    };
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

pub fn codes<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(code).collect::<Vec<_>>().join(", ")
}

/// A fenced block that nothing in `text` can close. It ends with a newline.
pub fn fenced(language: &str, text: &str) -> String {
    let text = tame(text.trim_start_matches('\n').trim_end());
    let fence = backticks_beyond(&text, 3);
    format!("{fence}{language}\n{text}\n{fence}\n")
}

/// A sentence from elsewhere. What it has between backticks stays code, and the rest can neither format nor mention.
pub fn sentence(text: &str) -> String {
    let escape = |plain: &str| {
        let mut escaped = String::new();
        for c in plain.chars() {
            match c {
                '\\' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '~' | '`' => {
                    escaped.extend(['\\', c])
                }
                '@' | '#' => escaped.extend([c, '\u{200b}']),
                _ => escaped.push(if c.is_control() { ' ' } else { c }),
            }
        }
        escaped
    };
    if text.matches('`').count() % 2 == 1 || text.contains("``") {
        return escape(text);
    }
    text.split('`')
        .enumerate()
        .map(|(index, part)| {
            if index % 2 == 1 {
                code(part)
            } else {
                escape(part)
            }
        })
        .collect()
}

/// One line of somebody's Markdown. It formats, and can neither hold HTML nor mention anybody.
pub(crate) fn harmless(line: &str) -> String {
    line.replace(|c: char| c.is_control() && c != '\t', " ")
        .replace('<', "<\u{200b}")
        .replace('@', "@\u{200b}")
        .replace("&#", "&\u{200b}#")
        .replace("&commat", "&\u{200b}commat")
}

/// A line of a table, where even code must not hold a bare `|`.
pub(crate) fn row(cells: &[String]) -> String {
    let cells: Vec<_> = cells.iter().map(|it| it.replace('|', "\\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}

/// It leads to the run's page, if there was a run.
pub(crate) fn linked_name(entry: &Entry) -> String {
    let name = code(short_name(&entry.project));
    match &entry.log_url {
        Some(url) => format!("[{name}]({url})"),
        None => name,
    }
}

pub(crate) fn label(project: &ProjectId) -> String {
    let name = project
        .name
        .as_ref()
        .map(|name| format!("project: {} ", code(name)))
        .unwrap_or_default();
    format!(
        "{name}dir: {} workspace: {}",
        code(&project.dir),
        code(&project.workspace)
    )
}

/// The shortest name that tells a project from the others.
pub(crate) fn short_name(project: &ProjectId) -> String {
    if project.name.is_none() && project.workspace.is_default() {
        project.dir.to_string()
    } else {
        project.to_string()
    }
}

pub(crate) fn names<'a>(projects: impl IntoIterator<Item = &'a ProjectId>) -> String {
    capped(projects.into_iter().map(short_name).collect(), 20)
}

/// Code spans for the first `most` items, and a count of the rest.
pub(crate) fn capped(items: Vec<String>, most: usize) -> String {
    capped_list(items.into_iter().map(code), most)
}

pub(crate) fn capped_list(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items = items.into_iter();
    let first = Vec::from_iter(items.by_ref().take(most)).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

pub(crate) fn quote(word: &str) -> String {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "-_./=:,@+~".contains(c))
    {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The flags that select exactly this project.
pub fn selector(project: &ProjectId) -> String {
    let dir = format!("-d {}", quote(project.dir.as_str()));
    let workspace = quote(project.workspace.as_str());
    match &project.name {
        Some(name) => format!("-p {name}"),
        None if project.workspace.is_default() => dir,
        None if project.dir.is_root() => format!("-w {workspace}"),
        None => format!("{dir} -w {workspace}"),
    }
}
