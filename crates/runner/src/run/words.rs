//! The small languages of workflow steps.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{host::Env, output::pattern};

/// Replaces `$NAME` and `${NAME}`. Nothing else of the shell's applies.
pub fn expand(arg: &str, env: &Env) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$(?:\{([^}]*)\}|([A-Za-z0-9_]+))"));
    let value = |found: &Captures| env.get(found.extract::<1>().1[0]).cloned().unwrap_or_default();
    VARIABLE.replace_all(arg, value).into_owned()
}

/// Reads `NAME=value,OTHER="a,b"`. An error names no value, since those are often credentials.
pub fn parse_multienv(text: &str) -> Result<Vec<(String, String)>, String> {
    let (mut rest, mut pairs) = (text.trim(), Vec::new());
    while !rest.is_empty() {
        let mistake = |what: &str| format!("entry {} {what}", pairs.len() + 1);
        let (name, after) = rest.split_once('=').ok_or_else(|| mistake("has no `=`"))?;
        if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c == ',') {
            return Err(mistake("does not start with a name and `=`"));
        }
        let (value, after) = match after.chars().next().filter(|c| ['"', '\''].contains(c)) {
            Some(quote) => {
                let (value, after) = unquote(&after[1..], quote).ok_or_else(|| mistake("has no closing quote"))?;
                let after = after.strip_prefix(',').or(after.is_empty().then_some(""));
                (value, after.ok_or_else(|| mistake("goes on after its closing quote"))?)
            }
            None => {
                let (value, after) = after.split_once(',').unwrap_or((after, ""));
                (value.to_owned(), after)
            }
        };
        pairs.push((name.to_owned(), value));
        rest = after;
    }
    Ok(pairs)
}

/// The text up to the closing quote, which a backslash keeps from closing a double one, and what follows.
fn unquote(text: &str, quote: char) -> Option<(String, &str)> {
    let mut is_escaped = false;
    let end = text.find(|c| {
        let closes = c == quote && !is_escaped;
        is_escaped = quote == '"' && c == '\\' && !is_escaped;
        closes
    })?;
    Some((text[..end].to_owned(), &text[end + 1..]))
}

/// An extra argument that names one of the defaults takes its place.
pub fn override_flags(defaults: &[&str], extra: &[String]) -> Vec<String> {
    let flag = |arg: &str| {
        arg.strip_prefix('-').map(|arg| arg.trim_start_matches('-').split('=').next().unwrap_or(arg).to_owned())
    };
    let kept = defaults.iter().filter(|default| !extra.iter().any(|arg| flag(arg) == flag(default)));
    kept.map(|default| (*default).to_owned()).chain(extra.iter().cloned()).collect()
}
