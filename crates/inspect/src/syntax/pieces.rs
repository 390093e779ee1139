//! Parses HCL whole where that works, and otherwise piece by piece.
//!
//! hcl-edit refuses a whole file for one form that Terraform accepts, such as a repeated key, and takes quadratic time
//! over a huge object. So such files are cut at brackets, commas and line ends until the pieces parse. What one bad
//! expression costs is then that expression alone.

use std::{ops::Range, sync::LazyLock};

use hcl_edit::parser::{parse_body, parse_expr};
use regex::{Captures, Regex};

use super::{Block, Body, Document, ERB, Entry, Expr, Flaw, Lines, native::Lowering};

/// Longer texts are cut up before hcl-edit sees them.
const MAX_PIECE_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 64;

static ERB_TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)<%(=?).*?%>").expect("a valid pattern"));
static TOP_LEVEL_BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)^[a-z_]+( +"?[0-9A-Za-z_-]+"?)* *\{"#).expect("a valid pattern")
});
static CALL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[a-z_0-9]*file[a-z_0-9]*\(").expect("a valid pattern"));

pub fn parse(text: &str) -> Document {
    if let Some(body) = whole(text) {
        return Document {
            body,
            ..Document::default()
        };
    }
    let plain = ERB_TAG.replace_all(text, |tag: &Captures| {
        let stand_in = if tag[1].is_empty() { "" } else { ERB };
        // A comment keeps the line numbers right without ending the expression.
        let newlines = "\n".repeat(tag[0].matches('\n').count());
        if newlines.is_empty() {
            stand_in.to_owned()
        } else {
            format!("{stand_in}/*{newlines}*/")
        }
    });
    let mut cutter = Cutter {
        text: &plain,
        lines: Lines::new(&plain),
        flaw: None,
    };
    let body = cutter.file();
    Document {
        body,
        flaw: cutter.flaw,
        templated: plain != text,
    }
}

fn whole(text: &str) -> Option<Body> {
    let parsed = (text.len() <= MAX_PIECE_BYTES).then(|| parse_body(text).ok())??;
    Some(
        Lowering {
            lines: &Lines::new(text),
            offset: 0,
        }
        .body(&parsed),
    )
}

struct Cutter<'a> {
    text: &'a str,
    lines: Lines,
    flaw: Option<Flaw>,
}

impl Cutter<'_> {
    fn note(&mut self, offset: usize, message: &str) {
        self.flaw.get_or_insert_with(|| Flaw {
            line: self.lines.at(offset),
            message: message.to_owned(),
        });
    }

    fn tokens(&self, range: Range<usize>) -> Tokens<'_> {
        Tokens {
            bytes: &self.text.as_bytes()[..range.end],
            at: range.start,
            depth: 0,
        }
    }

    fn file(&mut self) -> Body {
        let mut tokens = self.tokens(0..self.text.len());
        tokens.by_ref().for_each(drop);
        if tokens.depth == 0 {
            return self.body(0..self.text.len(), 0);
        }
        // An open bracket would swallow the rest, so start afresh at each block in the first column.
        let mut cuts = vec![0];
        cuts.extend(
            TOP_LEVEL_BLOCK
                .find_iter(self.text)
                .map(|found| found.start()),
        );
        cuts.push(self.text.len());
        let mut body = Body::default();
        for cut in cuts.windows(2) {
            let part = self.body(cut[0]..cut[1], 0);
            body.entries.extend(part.entries);
            body.blocks.extend(part.blocks);
        }
        body
    }

    /// Cuts at each of `separators` that is outside all brackets. Space and comments around the items are left out.
    fn items(&self, range: Range<usize>, separators: &[u8]) -> Vec<Range<usize>> {
        let mut items = Vec::new();
        let mut item = None::<Range<usize>>;
        for token in self.tokens(range) {
            if token.depth == 0 && separators.contains(&token.first) {
                items.extend(item.take());
            } else if !token.first.is_ascii_whitespace() {
                item.get_or_insert(token.range.clone()).end = token.range.end;
            }
        }
        items.extend(item);
        items
    }

    /// What is between the bracket at `range.start` and its partner, and where the partner ends.
    fn inside(&mut self, range: Range<usize>) -> (Range<usize>, usize) {
        let closing = self
            .tokens(range.clone())
            .skip(1)
            .find(|token| token.depth == 0);
        if closing.is_none() {
            self.note(range.start, "this bracket is never closed");
        }
        let closing = closing.map_or(range.end..range.end, |token| token.range);
        (range.start + 1..closing.start, closing.end)
    }

    fn body(&mut self, range: Range<usize>, depth: usize) -> Body {
        let mut body = Body::default();
        if depth >= MAX_DEPTH {
            self.note(range.start, "this is nested more than 64 levels deep");
            return body;
        }
        for item in self.items(range, b",\n") {
            let line = self.lines.at(item.start);
            let mark = self
                .tokens(item.clone())
                .find(|token| token.depth == 0 && b"=:{".contains(&token.first));
            match mark.map(|token| (token.first, token.range)) {
                Some((b'{', mark)) => {
                    let words = self.items(item.start..mark.start, b" \t").into_iter();
                    let mut words = words.map(|word| self.text[word].trim_matches('"').to_owned());
                    let kind = words.next().unwrap_or_default();
                    let labels = words.collect();
                    let (inside, end) = self.inside(mark.start..item.end);
                    if end < item.end {
                        self.note(end, "a block must end its line");
                    }
                    body.blocks.push(Block {
                        kind,
                        labels,
                        body: self.body(inside, depth + 1),
                        line,
                    });
                }
                Some((_, mark)) => {
                    let key = match self.expr(item.start..mark.start, depth + 1) {
                        Expr::Variable(name) if !self.text[item.start..].starts_with('(') => {
                            Expr::Text(name)
                        }
                        key => key,
                    };
                    body.entries.push(Entry {
                        key,
                        value: self.expr(mark.end..item.end, depth + 1),
                        line,
                    });
                }
                None if &self.text[item.clone()] == ERB => {}
                None => self.note(item.start, "this is neither an attribute nor a block"),
            }
        }
        body
    }

    fn expr(&mut self, range: Range<usize>, depth: usize) -> Expr {
        let Some(range) = self.items(range.clone(), b"").pop() else {
            self.note(range.start, "a value is missing");
            return Expr::Null;
        };
        let text = &self.text[range.clone()];
        if let Some(expr) = self.parsed(range.clone()) {
            return expr;
        }
        if depth >= MAX_DEPTH {
            return Expr::Opaque(text.to_owned(), Vec::new());
        }
        if let Some(expr) = self.bracketed(range.clone(), depth) {
            return expr;
        }
        let mut calls = Vec::new();
        let mut done = range.start;
        for found in CALL.find_iter(text) {
            let opening = range.start + found.end() - 1;
            if opening >= done {
                let closing = self
                    .tokens(opening..range.end)
                    .skip(1)
                    .find(|token| token.depth == 0);
                let Some(closing) = closing else { break };
                done = closing.range.end;
                calls.extend(self.bracketed(range.start + found.start()..done, depth));
            }
        }
        Expr::Opaque(text.to_owned(), calls)
    }

    fn parsed(&self, range: Range<usize>) -> Option<Expr> {
        let text = &self.text[range.clone()];
        if text.len() > MAX_PIECE_BYTES && text.contains('{') {
            return None;
        }
        // Inside brackets an expression may run over several lines.
        let parsed = parse_expr(&format!("({text}\n)")).ok()?;
        Some(
            Lowering {
                lines: &self.lines,
                offset: range.start.saturating_sub(1),
            }
            .expr(&parsed),
        )
    }

    /// An object, a list, a call or an expression in parentheses, when `range` is just that.
    fn bracketed(&mut self, range: Range<usize>, depth: usize) -> Option<Expr> {
        let text = &self.text[range.clone()];
        let name = &text[..text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?];
        let opening = range.start + name.len();
        let bracket = Some(self.text.as_bytes()[opening]).filter(|byte| b"{[(".contains(byte))?;
        let (inside, end) = self.inside(opening..range.end);
        let first = self
            .tokens(inside.clone())
            .find(|token| !token.first.is_ascii_whitespace());
        let first = first.map_or("", |token| &self.text[token.range.start..inside.end]);
        if end < range.end
            || first
                .strip_prefix("for")
                .is_some_and(|rest| rest.starts_with(char::is_whitespace))
        {
            return None;
        }
        if bracket == b'{' && name.is_empty() {
            let body = self.body(inside, depth + 1);
            return body.blocks.is_empty().then_some(Expr::Object(body.entries));
        }
        let mut items: Vec<_> = self
            .items(inside, b",")
            .into_iter()
            .map(|item| self.expr(item, depth + 1))
            .collect();
        match (bracket, name) {
            (b'[', "") => Some(Expr::List(items)),
            (b'(', "") if items.len() == 1 => items.pop(),
            (b'(', _) => Some(Expr::Call {
                name: name.to_owned(),
                args: items,
                expand: false,
            }),
            _ => Some(Expr::Opaque(name.to_owned(), items)),
        }
    }
}

/// A string, a heredoc or one character. Comments are skipped.
struct Token {
    range: Range<usize>,
    first: u8,
    /// A bracket counts as outside itself.
    depth: usize,
}

struct Tokens<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: usize,
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        while let Some(length) = comment_length(&self.bytes[self.at..]) {
            self.at += length;
        }
        let start = self.at;
        let rest = &self.bytes[self.at..];
        let first = *rest.first()?;
        self.at += match first {
            b'"' => string_length(rest),
            b'<' => heredoc_length(rest).unwrap_or(1),
            _ => rest.len().min(first.leading_ones().max(1) as usize),
        };
        if b")]}".contains(&first) {
            self.depth = self.depth.saturating_sub(1);
        }
        let token = Token {
            range: start..self.at,
            first,
            depth: self.depth,
        };
        if b"([{".contains(&first) {
            self.depth += 1;
        }
        Some(token)
    }
}

fn comment_length(rest: &[u8]) -> Option<usize> {
    match rest {
        [b'#', ..] | [b'/', b'/', ..] => Some(
            rest.iter()
                .position(|&byte| byte == b'\n')
                .unwrap_or(rest.len()),
        ),
        [b'/', b'*', tail @ ..] => Some(
            tail.windows(2)
                .position(|two| two == b"*/")
                .map_or(rest.len(), |at| at + 4),
        ),
        _ => None,
    }
}

/// A string that is never closed ends with its line.
fn string_length(rest: &[u8]) -> usize {
    // The quotes and braces that are open, innermost last.
    let mut open = vec![b'"'];
    let mut at = 1;
    while let (Some(&innermost), true) = (open.last(), at < rest.len()) {
        let mut length = 1;
        match (innermost, &rest[at..]) {
            (b'"', [b'\n', ..]) => return at,
            (b'"', [b'\\', b'"' | b'\\', ..]) => length = 2,
            (b'"', [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..]) => length = 3,
            (b'"', [b'$' | b'%', b'{', ..]) => {
                open.push(b'{');
                length = 2;
            }
            (b'"', [b'"', ..]) | (b'{', [b'}', ..]) => drop(open.pop()),
            (b'{', [byte @ (b'"' | b'{'), ..]) => open.push(*byte),
            (b'{', tail) => length = comment_length(tail).unwrap_or(1),
            _ => {}
        }
        at += length;
    }
    at
}

fn heredoc_length(rest: &[u8]) -> Option<usize> {
    let tail = rest
        .strip_prefix(b"<<-")
        .or_else(|| rest.strip_prefix(b"<<"))?;
    let marker = &tail[..tail
        .iter()
        .position(|&byte| !byte.is_ascii_alphanumeric() && !b"_-".contains(&byte))?];
    if marker.is_empty() {
        return None;
    }
    let content = tail[marker.len()..].strip_prefix(b"\n")?;
    let mut length = rest.len() - content.len();
    for line in content.split(|&byte| byte == b'\n') {
        if line.trim_ascii() == marker {
            return Some(length + line.len());
        }
        length += line.len() + 1;
    }
    Some(rest.len())
}
