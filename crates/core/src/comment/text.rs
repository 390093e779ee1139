//! From a comment's text to the words of its command.

/// Starts the hidden last line of each comment that the server posts, and an id follows it.
pub const OWN_MARK: &str = "<!-- landfall ";

/// The one line that a reader sees. `None` when there are more, or the server wrote it.
pub(super) fn only_line(text: &str) -> Option<String> {
    // A template can make a result read like a command.
    if text.lines().any(is_own_mark) {
        return None;
    }
    let visible = without_html_comments(text.trim_start_matches('\u{feff}'));
    let mut lines = visible.trim().trim_matches('`').lines();
    let line = lines.next()?.trim();
    lines
        .all(|later| later.trim().is_empty())
        .then(|| line.to_owned())
}

fn is_own_mark(line: &str) -> bool {
    let is_id = |it: &str| it.len() == 36 && it.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    line.strip_prefix(OWN_MARK)
        .and_then(|rest| rest.split(' ').next())
        .is_some_and(is_id)
}

/// One in quotes is part of an argument, and one in backticks is there for all to see. Those stay.
fn without_html_comments(mut rest: &str) -> String {
    let mut kept = String::new();
    let mut quote = None;
    let mut is_escaped = false;
    while let Some(c) = rest.chars().next() {
        if quote.is_none() && !is_escaped && rest.starts_with("<!--") {
            // `<!-->` is a whole one.
            let Some((_, after)) = rest[2..].split_once("-->") else {
                break;
            };
            rest = after;
            continue;
        }
        quote = match (quote, c) {
            (_, '\n') => None,
            _ if is_escaped || (c == '`' && kept.ends_with('`')) => quote,
            (None, '\'' | '"' | '`') => Some(c),
            (Some(open), _) if open == c => None,
            _ => quote,
        };
        is_escaped = c == '\\' && !is_escaped && matches!(quote, None | Some('"'));
        kept.push(c);
        rest = &rest[c.len_utf8()..];
    }
    kept + rest
}

/// Splits as a shell does, except that only a `#` on its own starts a remark: `unlock #12` must not
/// be read as `unlock`.
pub(super) fn words(line: &str) -> Result<Vec<String>, &'static str> {
    if line.contains('\0') {
        return Err("it holds a NUL character");
    }
    let hide = |word: &str| match word.trim_end() {
        "#" => word.to_owned(),
        _ => word.replace('#', "\0"),
    };
    let hidden: String = line.split_inclusive([' ', '\t']).map(hide).collect();
    let words = shlex::split(&hidden).ok_or("a quote is left open, or it ends in a backslash")?;
    Ok(words.iter().map(|word| word.replace('\0', "#")).collect())
}
