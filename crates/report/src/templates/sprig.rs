//! The functions of Sprig, Go's template library, that comment templates use. The piped value is the last argument.

use std::{collections::BTreeMap, sync::Arc};

use gotmpl::{FuncMap, Result, TemplateError, ToValue, Value, ValueFunc};
use regex::{NoExpand, Regex};
use ring::digest::{SHA256, digest};

/// Bounds `repeat`, `indent` and `until`.
const LARGEST_COUNT: i64 = 100_000;

struct Args<'a>(&'a [Value]);

fn failure(problem: impl ToString) -> TemplateError {
    TemplateError::Exec(problem.to_string())
}

fn text(value: &Value) -> String {
    if matches!(value, Value::Nil) {
        String::new()
    } else {
        value.to_string()
    }
}

fn number(value: &Value) -> i64 {
    value
        .as_int()
        .or_else(|| text(value).trim().parse().ok())
        .unwrap_or_default()
}

impl Args<'_> {
    fn get(&self, index: usize) -> Result<&Value> {
        self.0
            .get(index)
            .ok_or_else(|| failure("a function is missing an argument"))
    }

    fn text(&self, index: usize) -> Result<String> {
        self.get(index).map(text)
    }

    fn number(&self, index: usize) -> Result<i64> {
        self.get(index).map(number)
    }

    fn count(&self, index: usize) -> Result<usize> {
        Ok(self.number(index)?.clamp(0, LARGEST_COUNT) as usize)
    }

    /// A negative limit is none.
    fn limit(&self, index: usize) -> Result<usize> {
        Ok(self.number(index)?.try_into().unwrap_or(usize::MAX))
    }

    fn list(&self, index: usize) -> Result<Vec<Value>> {
        match self.get(index)? {
            Value::List(items) => Ok(items.to_vec()),
            other => Err(failure(format!(
                "expected a list, not {}",
                other.type_name()
            ))),
        }
    }

    fn regex(&self) -> Result<Regex> {
        Regex::new(&self.text(0)?).map_err(failure)
    }

    fn joined(&self, each: impl Fn(String) -> String) -> String {
        self.0
            .iter()
            .map(text)
            .map(each)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn indented(&self) -> Result<String> {
        let margin = " ".repeat(self.count(0)?);
        Ok(format!(
            "{margin}{}",
            self.text(1)?.replace('\n', &format!("\n{margin}"))
        ))
    }
}

macro_rules! table {
    ($args:ident; $($name:literal => $value:expr,)*) => {
        [$(($name, Arc::new(|values: &[Value]| {
            let $args = Args(values);
            Ok($value.to_value())
        }) as ValueFunc)),*]
    };
}

pub(super) fn functions() -> FuncMap {
    let table = table! { a;
        "upper" => a.text(0)?.to_uppercase(),
        "lower" => a.text(0)?.to_lowercase(),
        "title" => title(&a.text(0)?),
        "trim" => a.text(0)?.trim(),
        "trimAll" => { let cut = a.text(0)?; a.text(1)?.trim_matches(|c| cut.contains(c)).to_owned() },
        "trimPrefix" => { let all = a.text(1)?; all.strip_prefix(&a.text(0)?).unwrap_or(&all).to_owned() },
        "trimSuffix" => { let all = a.text(1)?; all.strip_suffix(&a.text(0)?).unwrap_or(&all).to_owned() },
        "nospace" => a.text(0)?.replace(char::is_whitespace, ""),
        "replace" => a.text(2)?.replace(&a.text(0)?, &a.text(1)?),
        "contains" => a.text(1)?.contains(&a.text(0)?),
        "hasPrefix" => a.text(1)?.starts_with(&a.text(0)?),
        "hasSuffix" => a.text(1)?.ends_with(&a.text(0)?),
        "indent" => a.indented()?,
        "nindent" => format!("\n{}", a.indented()?),
        "repeat" => a.text(1)?.repeat(a.count(0)?),
        "trunc" => truncate(&a.text(1)?, a.number(0)?),
        "abbrev" => abbreviate(a.text(1)?, a.number(0)?),
        "substr" => a.text(2)?.chars().take(a.limit(1)?).skip(a.number(0)?.max(0) as usize).collect::<String>(),
        "quote" => a.joined(|word| format!("{word:?}")),
        "squote" => a.joined(|word| format!("'{word}'")),
        "cat" => a.joined(|word| word),
        "plural" => a.text(if a.number(2)? == 1 { 0 } else { 1 })?,
        "toString" => a.text(0)?,
        "toJson" => to_json(a.get(0)?).to_string(),
        "sha256sum" => hex::encode(digest(&SHA256, a.text(0)?.as_bytes())),
        "base" => a.text(0)?.trim_end_matches('/').rsplit('/').next(),
        "dir" => a.text(0)?.rsplit_once('/').map_or(".", |(dir, _)| dir),
        "env" => std::env::var(a.text(0)?).unwrap_or_default(),

        "regexMatch" => a.regex()?.is_match(&a.text(1)?),
        "regexFind" => a.regex()?.find(&a.text(1)?).map_or("", |found| found.as_str()),
        "regexFindAll" => a.regex()?.find_iter(&a.text(1)?).take(a.limit(2)?).map(|it| it.as_str()).collect::<Vec<_>>(),
        "regexReplaceAll" => a.regex()?.replace_all(&a.text(1)?, a.text(2)?),
        "regexReplaceAllLiteral" => a.regex()?.replace_all(&a.text(1)?, NoExpand(&a.text(2)?)),
        "regexSplit" => a.regex()?.splitn(&a.text(1)?, a.limit(2)?).collect::<Vec<_>>(),

        "int" => a.number(0)?,
        "int64" => a.number(0)?,
        "atoi" => a.number(0)?,
        "add" => a.0.iter().map(number).fold(0, i64::wrapping_add),
        "add1" => a.number(0)?.wrapping_add(1),
        "sub" => a.number(0)?.wrapping_sub(a.number(1)?),
        "mul" => a.0.iter().map(number).fold(1, i64::wrapping_mul),
        "div" => a.number(0)?.checked_div(a.number(1)?).ok_or_else(|| failure("division by zero"))?,
        "mod" => a.number(0)?.checked_rem(a.number(1)?).ok_or_else(|| failure("division by zero"))?,
        "max" => a.0.iter().map(number).max(),
        "min" => a.0.iter().map(number).min(),
        "until" => (0..a.count(0)? as i64).collect::<Vec<_>>(),

        "default" => a.0.get(1).filter(|given| given.is_truthy()).unwrap_or(a.get(0)?),
        "empty" => !a.get(0)?.is_truthy(),
        "coalesce" => a.0.iter().find(|value| value.is_truthy()),
        "ternary" => a.get(if a.get(2)?.is_truthy() { 0 } else { 1 })?,

        "list" => a.0,
        "splitList" => a.text(1)?.split(&a.text(0)?).collect::<Vec<_>>(),
        "join" => a.list(1)?.iter().map(text).collect::<Vec<_>>().join(&a.text(0)?),
        "first" => a.list(0)?.first(),
        "last" => a.list(0)?.last(),
        "rest" => a.list(0)?.get(1..).unwrap_or_default(),
        "append" => [a.list(0)?, vec![a.get(1)?.clone()]].concat(),
        "prepend" => [vec![a.get(1)?.clone()], a.list(0)?].concat(),
        "concat" => (0..a.0.len()).map(|index| a.list(index)).collect::<Result<Vec<_>>>()?.concat(),
        "has" => a.list(1)?.contains(a.get(0)?),
        "reverse" => a.list(0)?.into_iter().rev().collect::<Vec<_>>(),
        "compact" => a.list(0)?.into_iter().filter(Value::is_truthy).collect::<Vec<_>>(),
        "uniq" => { let mut seen = std::collections::HashSet::new(); let mut all = a.list(0)?; all.retain(|it| seen.insert(text(it))); all },
        "sortAlpha" => { let mut all: Vec<_> = a.list(0)?.iter().map(text).collect(); all.sort(); all },

        "dict" => a.0.chunks(2).map(|pair| (text(&pair[0]), pair.get(1))).collect::<BTreeMap<_, _>>(),
        "split" => a.text(1)?.split(&a.text(0)?).enumerate().map(|(n, it)| (format!("_{n}"), it)).collect::<BTreeMap<_, _>>(),
        "get" => a.get(0)?.field(&a.text(1)?).cloned().unwrap_or("".into()),
        "hasKey" => a.get(0)?.field(&a.text(1)?).is_some(),
    };
    // Sprig's `must` forms differ only in returning the error that ours return anyway.
    let must = table.iter().filter(|(name, _)| name.starts_with("regex"));
    let must = must.map(|(name, function)| (format!("must{}", title(name)), function.clone()));
    table
        .iter()
        .map(|(name, function)| (name.to_string(), function.clone()))
        .chain(must)
        .collect()
}

fn title(words: &str) -> String {
    let capitalised = |word: &str| {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        first.to_uppercase() + rest
    };
    words
        .split_inclusive(|c: char| !c.is_alphanumeric() && c != '_')
        .map(capitalised)
        .collect()
}

/// A negative length keeps the end.
fn truncate(text: &str, length: i64) -> String {
    let kept = length.unsigned_abs() as usize;
    let skipped = if length < 0 {
        text.chars().count().saturating_sub(kept)
    } else {
        0
    };
    text.chars().skip(skipped).take(kept).collect()
}

fn abbreviate(text: String, width: i64) -> String {
    if width < 4 || text.chars().count() as i64 <= width {
        text
    } else {
        truncate(&text, width - 3) + "..."
    }
}

pub(super) fn from_json(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Nil,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => Value::Int(number.as_i64().unwrap_or(i64::MAX)),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(items.iter().map(from_json).collect()),
        Json::Object(map) => map
            .iter()
            .map(|(key, item)| (key.clone(), from_json(item)))
            .collect::<BTreeMap<_, _>>()
            .into(),
    }
}

fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Nil => serde_json::Value::Null,
        Value::Bool(value) => (*value).into(),
        Value::Int(number) => (*number).into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(map) => map
            .iter()
            .map(|(key, item)| (key.to_string(), to_json(item)))
            .collect(),
        other => text(other).into(),
    }
}
