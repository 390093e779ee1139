//! The small languages of workflow steps.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{host::Env, output::pattern};

/// Replaces `$NAME` and `${NAME}`. Nothing else of the shell's applies.
pub fn expand(arg: &str, env: &Env) -> String {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\$(?:\{([^}]*)\}|([A-Za-z0-9_]+))"));
    let value = |found: &Captures| {
        env.get(found.extract::<1>().1[0])
            .cloned()
            .unwrap_or_default()
    };
    VARIABLE.replace_all(arg, value).into_owned()
}

/// Reads `NAME=value,OTHER="a,b"`. An error names no value, since those are often credentials.
pub fn parse_multienv(text: &str) -> Result<Vec<(String, String)>, String> {
    let mut rest = text.trim();
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let mistake = |what: &str| format!("entry {} {what}", pairs.len() + 1);
        let (name, after) = rest.split_once('=').ok_or_else(|| mistake("has no `=`"))?;
        if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c == ',') {
            return Err(mistake("does not start with a name and `=`"));
        }
        let (value, after) = match after.chars().next().filter(|c| ['"', '\''].contains(c)) {
            Some(quote) => {
                let (value, after) =
                    unquote(&after[1..], quote).ok_or_else(|| mistake("has no closing quote"))?;
                let after = after.strip_prefix(',').or(after.is_empty().then_some(""));
                (
                    value,
                    after.ok_or_else(|| mistake("goes on after its closing quote"))?,
                )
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
        arg.strip_prefix('-').map(|arg| {
            arg.trim_start_matches('-')
                .split('=')
                .next()
                .unwrap_or(arg)
                .to_owned()
        })
    };
    let kept = defaults
        .iter()
        .filter(|default| !extra.iter().any(|arg| flag(arg) == flag(default)));
    kept.map(|default| (*default).to_owned())
        .chain(extra.iter().cloned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multienv_reads_back_what_was_written_and_survives_anything() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut text = |alphabet: &str| -> String {
            let alphabet: Vec<_> = alphabet.chars().collect();
            (0..random.usize(..8))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect()
        };
        for _ in 0..2000 {
            let values = [text("aé="), text("a,= '"), text("a,=\"\\")];
            let parsed = parse_multienv(&format!(
                "A={},B=\"{}\",C='{}'\n",
                values[0], values[1], values[2]
            ))
            .unwrap();
            assert_eq!(
                parsed,
                ["A", "B", "C"]
                    .map(str::to_owned)
                    .into_iter()
                    .zip(values)
                    .collect::<Vec<_>>()
            );
            let _ = parse_multienv(&text("aé=,'\"\\ \n"));
        }
        assert_eq!(
            parse_multienv("A=1,B C=secret").unwrap_err(),
            "entry 2 does not start with a name and `=`"
        );
    }

    #[test]
    fn arguments_expand_variables_and_nothing_else() {
        let env = Env::from([("A".to_owned(), "$A b".to_owned())]);
        assert_eq!(
            expand("$A/${A}/$B/${B:-x}/$(id)/'~'/$", &env),
            "$A b/$A b///$(id)/'~'/$"
        );
        assert_eq!(
            override_flags(&["-input=false", "-upgrade"], &["-upgrade=false".into()]),
            ["-input=false", "-upgrade=false"]
        );
    }
}
