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
    let mut has_escapes = false;
    while !rest.is_empty() {
        let mistake = |what: &str| format!("entry {} {what}", pairs.len() + 1);
        let (name, after) = rest.split_once('=').ok_or_else(|| mistake("has no `=`"))?;
        if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c == ',') {
            return Err(mistake("does not start with a name and `=`"));
        }
        let quote = after.chars().next().filter(|c| ['"', '\''].contains(c));
        let (value, after) = match quote {
            Some(quote) => {
                let (value, after) =
                    quoted(&after[1..], quote).ok_or_else(|| mistake("has no closing quote"))?;
                if !after.is_empty() && !after.starts_with(',') {
                    return Err(mistake("goes on after its closing quote"));
                }
                (value, after)
            }
            None => after.split_at(after.find(',').unwrap_or(after.len())),
        };
        // As in Atlantis, backslashes are plain text until one has stood before a double quote.
        has_escapes |= quote != Some('\'') && value.contains("\\\"");
        let is_unescaped = has_escapes && quote.map_or(after.is_empty(), |it| it == '"');
        let value = match is_unescaped {
            true => value.replace(r"\\", r"\").replace("\\\"", "\""),
            false => value.to_owned(),
        };
        pairs.push((name.to_owned(), value));
        rest = after.trim_start_matches(',');
    }
    Ok(pairs)
}

/// The text up to the first such quote that has no backslash before it, and what follows.
fn quoted(text: &str, quote: char) -> Option<(&str, &str)> {
    let mut quotes = text.match_indices(quote).map(|(at, _)| at);
    let last = quotes.clone().next_back();
    // A value may end in a backslash, if nothing else can be meant.
    let end = quotes.find(|at| !text[..*at].ends_with('\\')).or(last)?;
    Some((&text[..end], &text[end + 1..]))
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
        let pairs = parse_multienv(r#"A="a\\b",B="{\"k\":\"x,\\n\"}",,C='\"'"#).unwrap();
        let values: Vec<_> = pairs.iter().map(|(_, value)| value).collect();
        assert_eq!(values, [r"a\\b", r#"{"k":"x,\n"}"#, r#"\""#]);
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
