//! The pure functions that paths and state addresses are made with.

use std::{collections::HashSet, rc::Rc};

use regex::{Captures, Regex, RegexBuilder};

use super::{CHECKOUT, Machine, Map, Value, WORKING_DIR, absolute, is_portable, locate};
use crate::path;

const MAX_PATTERN_BYTES: usize = 1 << 20;
const STEPS_PER_PATTERN: usize = 5_000;

impl Machine {
    /// `None` when the function or its result is not known.
    pub(super) fn builtin(&self, name: &str, args: &[Value]) -> Option<Value> {
        let text = |index: usize| args.get(index)?.to_text();
        let list = |index: usize| args.get(index)?.items();
        let position = |index: usize| {
            args.get(index)?
                .to_number()
                .filter(|at| *at >= 0.0)
                .map(|at| at as usize)
        };
        // What these make of the working directory depends on its name.
        let looks_inside = matches!(
            name,
            "trim"
                | "trimprefix"
                | "trimsuffix"
                | "startswith"
                | "endswith"
                | "strcontains"
                | "split"
                | "replace"
                | "regex"
        );
        if looks_inside && args.iter().any(|it| it.prefix().contains(WORKING_DIR)) {
            return None;
        }
        Some(match name {
            "tomap" | "sensitive" | "nonsensitive" | "pathexpand" => args.first()?.clone(),
            "tolist" => {
                list(0).map_or_else(|| args.first().cloned(), |it| Some(Value::List(it.into())))?
            }
            "toset" => Value::set(list(0)?),
            "setunion" => Value::set(
                &args
                    .iter()
                    .map(Value::items)
                    .collect::<Option<Vec<_>>>()?
                    .concat(),
            ),
            "sort" | "distinct" => {
                let mut texts: Vec<_> =
                    list(0)?.iter().map(Value::as_str).collect::<Option<_>>()?;
                if name == "sort" {
                    texts.sort_unstable();
                } else {
                    let mut seen = HashSet::new();
                    texts.retain(|text| seen.insert(*text));
                }
                Value::List(texts.into_iter().map(Value::text).collect())
            }
            "range" if args.len() == 1 => {
                // Terraform's own limit.
                let count = position(0).filter(|count| *count <= 1024)?;
                self.spend(count)?;
                Value::List((0..count).map(|at| Value::Number(at as f64)).collect())
            }
            "zipmap" => {
                let keys: Vec<_> = list(0)?.iter().map(Value::to_text).collect::<Option<_>>()?;
                Value::map(keys.into_iter().zip(list(1)?.iter().cloned()))
            }
            "tostring" => Value::Text(text(0)?),
            "tobool" => Value::Bool(args.first()?.to_bool()?),
            "tonumber" => Value::Number(args.first()?.to_number()?),
            "lower" => Value::text(text(0)?.to_lowercase()),
            "upper" => Value::text(text(0)?.to_uppercase()),
            "trimspace" => Value::text(text(0)?.trim()),
            "chomp" => Value::text(text(0)?.trim_end_matches('\n')),
            "trim" => {
                let cut: HashSet<_> = text(1)?.chars().collect();
                Value::text(text(0)?.trim_matches(|c| cut.contains(&c)))
            }
            "trimprefix" => text(0)?
                .strip_prefix(&*text(1)?)
                .map_or_else(|| args[0].clone(), Value::text),
            "trimsuffix" => text(0)?
                .strip_suffix(&*text(1)?)
                .map_or_else(|| args[0].clone(), Value::text),
            "startswith" => Value::Bool(text(0)?.starts_with(&*text(1)?)),
            "endswith" => Value::Bool(text(0)?.ends_with(&*text(1)?)),
            "strcontains" => Value::Bool(text(0)?.contains(&*text(1)?)),
            "split" => {
                let separator = text(0).filter(|separator| !separator.is_empty())?;
                let whole = text(1)?;
                self.spend(whole.matches(&*separator).count())?;
                let segment = |part| {
                    if is_portable(part) {
                        Value::text(part)
                    } else {
                        Value::unknown()
                    }
                };
                Value::List(whole.split(&*separator).map(segment).collect())
            }
            "join" => {
                let parts = list(1)?
                    .iter()
                    .flat_map(|item| [args[0].clone(), item.clone()]);
                self.concatenate(&parts.skip(1).collect::<Vec<_>>())
            }
            "format" => self.format(&text(0)?, &args[1..])?,
            "replace" => self.replace(&text(0)?, &text(1)?, &text(2)?)?,
            "regex" => {
                let pattern = self.pattern(&text(0)?)?;
                let subject = text(1)?;
                match pattern.captures(&subject) {
                    Some(found) => groups(&pattern, &found),
                    None => is_portable(&subject).then_some(Value::Failed)?,
                }
            }
            "abspath" => match args.first()? {
                Value::Text(path) if !path.starts_with('/') => {
                    Value::text(format!("{WORKING_DIR}/{path}"))
                }
                Value::Text(path) if path.starts_with(CHECKOUT) => absolute(&locate("", path)?),
                other => other.clone(),
            },
            "basename" => {
                let whole = text(0)?;
                let name = path::name(whole.trim_end_matches('/'));
                (is_portable(name) && name != ".").then(|| Value::text(name))?
            }
            "dirname" => match text(0)? {
                whole if whole.starts_with(CHECKOUT) => absolute(&locate("", &up(&whole))?),
                whole if whole.starts_with(WORKING_DIR) => Value::text(up(&whole)),
                whole => Value::text(path::shown(path::parent(&whole))),
            },
            "length" => Value::Number(match args.first()? {
                Value::Text(text) if is_portable(text) => text.chars().count(),
                Value::List(items) | Value::Set(items) => items.len(),
                Value::Map(map) => map.len(),
                _ => return None,
            } as f64),
            "element" => list(0)?
                .get(position(1)?.checked_rem(list(0)?.len())?)?
                .clone(),
            "slice" => list(0)?
                .get(position(1)?..position(2)?)
                .map_or(Value::Failed, |part| Value::List(part.into())),
            "reverse" => Value::List(list(0)?.iter().rev().cloned().collect()),
            "concat" => Value::List(
                args.iter()
                    .map(Value::items)
                    .collect::<Option<Vec<_>>>()?
                    .concat()
                    .into(),
            ),
            "flatten" => {
                let mut flat = Vec::new();
                let mut pending = vec![args.first()?];
                while let Some(value) = pending.pop() {
                    self.spend(1 + value.weight())?;
                    match value {
                        Value::List(items) | Value::Set(items) => {
                            pending.extend(items.iter().rev())
                        }
                        Value::Unknown(_) => return None,
                        _ => flat.push(value.clone()),
                    }
                }
                Value::List(flat.into())
            }
            "compact" => Value::List(
                list(0)?
                    .iter()
                    .filter(|item| !is_blank(item))
                    .cloned()
                    .collect(),
            ),
            "coalesce" => match args.iter().find(|arg| !is_blank(arg)) {
                Some(Value::Unknown(_)) => return None,
                first => first.cloned().unwrap_or(Value::Failed),
            },
            "contains" => {
                let wanted = args.get(1)?;
                let answers: Vec<_> = list(0)?.iter().map(|item| item.equals(wanted)).collect();
                let found = answers.contains(&Some(true));
                (found || !answers.contains(&None)).then_some(Value::Bool(found))?
            }
            "keys" => Value::List(
                args.first()?
                    .entries()?
                    .keys()
                    .cloned()
                    .map(Value::Text)
                    .collect(),
            ),
            "values" => Value::List(args.first()?.entries()?.values().cloned().collect()),
            "lookup" => match args.first()?.index(args.get(1)?) {
                Value::Failed => args.get(2).cloned().unwrap_or(Value::Failed),
                found if matches!(args[1], Value::Unknown(_)) => {
                    self.any_of(&[&[found], &args[2..]].concat())
                }
                found => found,
            },
            "merge" => {
                let mut merged = Map::new();
                for arg in args.iter().filter(|arg| !matches!(arg, Value::Null)) {
                    merged.extend(arg.entries()?.clone());
                }
                Value::Map(Rc::new(merged))
            }
            "jsondecode" | "yamldecode" => self.decode(&text(0)?)?,
            _ => return None,
        })
    }

    fn format(&self, template: &str, args: &[Value]) -> Option<Value> {
        self.spend(template.matches('%').count())?;
        let mut parts = Vec::new();
        let mut args = args.iter();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('%') {
            parts.push(Value::text(before));
            match after.bytes().next() {
                Some(b'%') => parts.push(Value::text("%")),
                Some(b's' | b'd' | b'v') => parts.push(args.next()?.clone()),
                _ => return Some(self.concatenate(&[parts, vec![Value::unknown()]].concat())),
            }
            rest = &after[1..];
        }
        parts.push(Value::text(rest));
        Some(self.concatenate(&parts))
    }

    fn replace(&self, subject: &str, old: &str, new: &str) -> Option<Value> {
        // The most that it could come to is paid for first.
        let longest_insert = new.len() + new.matches('$').count() * subject.len();
        self.spend((subject.len() + 1).saturating_mul(longest_insert) / 32)?;
        Some(
            match old.strip_prefix('/').and_then(|old| old.strip_suffix('/')) {
                Some(pattern) => Value::text(self.pattern(pattern)?.replace_all(subject, new)),
                None => Value::text(subject.replace(old, new)),
            },
        )
    }

    fn pattern(&self, text: &str) -> Option<Rc<Regex>> {
        self.spend(100)?;
        if !self.patterns.borrow().contains_key(text) {
            self.spend(STEPS_PER_PATTERN)?;
            let compiled = RegexBuilder::new(text)
                .size_limit(MAX_PATTERN_BYTES)
                .build()
                .ok()
                .map(Rc::new);
            self.patterns.borrow_mut().insert(text.to_owned(), compiled);
        }
        self.patterns.borrow()[text].clone()
    }

    /// JSON is YAML too.
    fn decode(&self, text: &str) -> Option<Value> {
        if !self.decoded.borrow().contains_key(text) {
            self.spend(text.len() / 4)?;
            let json = serde_saphyr::from_str::<serde_json::Value>(text);
            self.decoded.borrow_mut().insert(
                text.to_owned(),
                json.map_or_else(|_| Value::unknown(), Value::from),
            );
        }
        Some(self.decoded.borrow()[text].clone())
    }
}

/// The directory that holds the last segment of an absolute path.
fn up(path: &str) -> String {
    if path.ends_with('/') {
        path.to_owned()
    } else if path.ends_with("/..") {
        path::parent(path).to_owned()
    } else {
        format!("{path}/..")
    }
}

fn is_blank(value: &Value) -> bool {
    matches!(value, Value::Null) || value.as_str() == Some("")
}

/// What `regex` returns: the match, a list of its groups, or a map of them when they have names.
fn groups(pattern: &Regex, found: &Captures) -> Value {
    let value = |index| {
        found
            .get(index)
            .map_or(Value::Null, |group| Value::text(group.as_str()))
    };
    let named: Vec<_> = pattern
        .capture_names()
        .enumerate()
        .filter_map(|(at, name)| Some((name?, value(at))))
        .collect();
    if found.len() == 1 {
        value(0)
    } else if named.is_empty() {
        Value::List((1..found.len()).map(value).collect())
    } else {
        Value::map(named)
    }
}
