//! Fitting a text into a few comments.

use landfall_core::comment::CommandName;

use crate::{Report, Reporter};

/// Room in each comment for what closes and reopens it, and for the engine's hidden mark.
const MARGIN: usize = 1000;

/// Even with hundreds of projects, each shows this much of its output.
const LEAST_ROOM: usize = 300;

#[derive(Debug, Clone, Copy)]
pub struct Limits<'a> {
    pub bytes: usize,
    /// 0 means no limit.
    pub comments: usize,
    /// Where all of it can be seen, should it not fit.
    pub whole_url: &'a str,
}

impl Limits<'_> {
    fn most(self) -> usize {
        if self.comments == 0 {
            usize::MAX
        } else {
            self.comments
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Pieces {
    pub comments: Vec<String>,
    /// The text to be served at `whole_url`, when the comments hold less.
    pub whole: Option<String>,
}

impl Reporter {
    /// Outputs are shortened first, the longest most. Only when that is not enough is the end left off.
    pub fn results(&self, report: &Report, limits: Limits) -> Vec<String> {
        let whole = self.render(report, None);
        let comments = split(&whole, Some(report.command), limits.bytes);
        if comments.len() <= limits.most() {
            return comments;
        }
        let link = format!(
            "> [!WARNING]\n> This is too long to show in full. [See the whole result]({}).\n\n",
            limits.whole_url
        );
        let longest = report
            .entries
            .iter()
            .map(|entry| entry.conclusion.output().len())
            .max()
            .unwrap_or(0);
        let mut room = limits
            .bytes
            .saturating_mul(limits.most())
            .min(longest.max(limits.bytes));
        loop {
            room = (room * 3 / 4).max(LEAST_ROOM);
            let text = self.render(report, Some(room));
            let (title, rest) = text.split_once("\n\n").unwrap_or((&text, ""));
            let mut comments = split(
                &format!("{title}\n\n{link}{rest}"),
                Some(report.command),
                limits.bytes,
            );
            if comments.len() <= limits.most() || room == LEAST_ROOM {
                end_early(&mut comments, limits);
                return comments;
            }
        }
    }

    pub fn fit(&self, text: String, limits: Limits) -> Pieces {
        let mut comments = split(&text, None, limits.bytes);
        let whole = (comments.len() > limits.most()).then_some(text);
        end_early(&mut comments, limits);
        Pieces { comments, whole }
    }
}

const CONTINUED: &str = "\n**Continued in next comment.**\n";

fn end_early(comments: &mut Vec<String>, limits: Limits) {
    if comments.len() > limits.most() {
        comments.truncate(limits.most());
        let last = comments
            .last_mut()
            .expect("at least one comment is allowed");
        last.truncate(last.len() - CONTINUED.len());
        *last += &format!(
            "\n**The rest is left out.** [See the whole result]({}).\n",
            limits.whole_url
        );
    }
}

/// What is open at some point of a text.
#[derive(Default)]
struct Open<'a> {
    /// The line that opened the fence, and its backticks with their indent.
    fence: Option<(&'a str, &'a str)>,
    details: bool,
    /// The first two lines of a table.
    table_head: Vec<&'a str>,
}

impl<'a> Open<'a> {
    fn pass(&mut self, line: &'a str) {
        let line = line.trim_end();
        let language = line.trim_start().trim_start_matches('`');
        let ticks = &line[..line.len() - language.len()];
        if self.fence.is_some() || !line.starts_with('|') {
            self.table_head.clear();
        } else if self.table_head.len() < 2 && line.len() < MARGIN / 3 {
            self.table_head.push(line);
        }
        match self.fence {
            Some((_, fence)) if line.trim_start() == fence.trim_start() => self.fence = None,
            Some(_) => {}
            None if ticks.ends_with("```") && !language.contains('`') && line.len() < 80 => {
                self.fence = Some((line, ticks))
            }
            None if line.contains("</details>") && !line.contains('`') => self.details = false,
            None => self.details |= line.starts_with("<details>"),
        }
    }

    fn closing(&self) -> String {
        let fence = self
            .fence
            .map(|(_, ticks)| format!("{ticks}\n"))
            .unwrap_or_default();
        format!(
            "{fence}{}{CONTINUED}",
            if self.details { "\n</details>\n" } else { "" }
        )
    }

    fn reopening(&self, command: Option<CommandName>) -> String {
        let command = command
            .map(|command| format!("{command} "))
            .unwrap_or_default();
        let details = if self.details {
            "<details><summary>Show Output</summary>\n\n"
        } else {
            ""
        };
        let fence = self
            .fence
            .map(|(line, _)| format!("{line}\n"))
            .unwrap_or_default();
        let table: String = self.table_head.iter().map(|it| format!("{it}\n")).collect();
        format!("Continued {command}output from the previous comment.\n\n{details}{fence}{table}")
    }
}

fn split(text: &str, command: Option<CommandName>, bytes: usize) -> Vec<String> {
    let room = bytes - MARGIN;
    let mut comments = Vec::new();
    let mut current = String::new();
    let mut open = Open::default();
    for line in text.split_inclusive('\n') {
        let mut rest = line;
        while current.len() + rest.len() > room {
            if rest.len() > room / 2 {
                let (fits, more) =
                    rest.split_at(rest.floor_char_boundary(room.saturating_sub(current.len())));
                current += &format!("{fits}\n");
                rest = more;
            }
            comments
                .push(std::mem::replace(&mut current, open.reopening(command)) + &open.closing());
        }
        current += rest;
        open.pass(line);
    }
    comments.push(current);
    comments
}
