use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::HOLE;
use crate::syntax::{Entry, Expr};

pub const MAX_CASES: usize = 16;

pub type Map = BTreeMap<Rc<str>, Value>;

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Number(f64),
    Text(Rc<str>),
    List(Rc<[Value]>),
    /// Each item is its own key.
    Set(Rc<[Value]>),
    Map(Rc<Map>),
    /// Known only when the plan runs.
    Unknown(Clues),
    /// The real tool would fail here too, which `try` and `can` can tell.
    Failed,
}

#[derive(Debug, Clone, Default)]
pub struct Clues {
    /// If it is a string, it begins with this.
    start: Rc<str>,
    /// It is one of these, if there are any. They have no cases of their own.
    cases: Rc<[Value]>,
    /// As in [`Value::sketch`], where that says more than `start`.
    sketch: Option<Rc<str>>,
}

impl Value {
    pub fn unknown() -> Self {
        Self::Unknown(Clues::default())
    }

    /// A string of which only the start is known.
    pub fn starting(start: &str) -> Self {
        Self::Unknown(Clues {
            start: start.into(),
            ..Clues::default()
        })
    }

    /// One of several values, such as the branches of a condition that is unknown.
    pub fn any_of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let cases: Vec<_> = values.into_iter().flat_map(Self::cases).cloned().collect();
        let Some(first) = cases.first() else {
            return Self::unknown();
        };
        if cases.iter().all(|case| case.equals(first) == Some(true)) {
            return first.clone();
        }
        let start = cases.iter().fold(first.prefix(), |start, case| {
            let shared = start
                .chars()
                .zip(case.prefix().chars())
                .take_while(|(a, b)| a == b);
            &start[..shared.map(|(c, _)| c.len_utf8()).sum()]
        });
        Self::Unknown(Clues {
            start: start.into(),
            cases: if cases.len() <= MAX_CASES {
                &cases[..]
            } else {
                &[]
            }
            .into(),
            sketch: None,
        })
    }

    /// The text, with a [`HOLE`] for each part that is not known.
    pub fn sketch(&self) -> Rc<str> {
        match self {
            Self::Unknown(Clues {
                sketch: Some(sketch),
                ..
            }) => sketch.clone(),
            _ => self
                .to_text()
                .unwrap_or_else(|| format!("{}{HOLE}", self.prefix()).into()),
        }
    }

    pub fn from_sketch(sketch: &str) -> Self {
        match sketch.split_once(HOLE) {
            Some((start, _)) => Self::starting(start).with_sketch(sketch),
            None => Self::text(sketch),
        }
    }

    pub(super) fn with_sketch(mut self, sketch: &str) -> Self {
        if let Self::Unknown(clues) = &mut self {
            clues.sketch = Some(sketch.into());
        }
        self
    }

    /// The values that this may turn out to be, or else itself.
    pub fn cases(&self) -> &[Value] {
        match self {
            Self::Unknown(clues) if !clues.cases.is_empty() => &clues.cases,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(text.as_ref().into())
    }

    pub fn map(entries: impl IntoIterator<Item = (impl Into<Rc<str>>, Value)>) -> Self {
        Self::Map(Rc::new(
            entries
                .into_iter()
                .map(|(key, value)| (key.into(), value))
                .collect(),
        ))
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Converts as a template would.
    pub fn to_text(&self) -> Option<Rc<str>> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Number(number) => Some(number.to_string().into()),
            Self::Bool(value) => Some(value.to_string().into()),
            _ => None,
        }
    }

    pub fn to_number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        }
    }

    pub fn to_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(*value),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        }
    }

    /// As much of a string's start as is known.
    pub fn prefix(&self) -> &str {
        match self {
            Self::Text(start) | Self::Unknown(Clues { start, .. }) => start,
            _ => "",
        }
    }

    pub fn items(&self) -> Option<&[Value]> {
        match self {
            Self::List(items) | Self::Set(items) => Some(items),
            _ => None,
        }
    }

    /// Strings are sorted, and kept once.
    pub fn set(items: &[Value]) -> Self {
        let texts: Option<BTreeSet<_>> = items.iter().map(Self::as_str).collect();
        Self::Set(texts.map_or_else(
            || items.into(),
            |it| it.into_iter().map(Self::text).collect(),
        ))
    }

    /// The keys and values that a loop over it sees.
    pub fn rounds(&self) -> Option<Vec<(Value, Value)>> {
        Some(match self {
            Self::List(items) => (0..)
                .map(|at| Self::Number(f64::from(at)))
                .zip(items.iter().cloned())
                .collect(),
            Self::Set(items) => items.iter().map(|it| (it.clone(), it.clone())).collect(),
            Self::Map(map) => map
                .iter()
                .map(|(key, value)| (Self::Text(key.clone()), value.clone()))
                .collect(),
            _ => return None,
        })
    }

    pub fn entries(&self) -> Option<&Map> {
        match self {
            Self::Map(map) => Some(map),
            _ => None,
        }
    }

    /// The entry of a map, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.entries()?
            .get(key)
            .filter(|value| !matches!(value, Self::Null))
    }

    pub fn index(&self, key: &Value) -> Value {
        let found = match (self, key) {
            (Self::Map(map), Self::Unknown(_)) if map.len() <= MAX_CASES => {
                return Self::any_of(map.values());
            }
            (Self::Unknown(clues), Self::Text(_)) if !clues.cases.is_empty() => {
                let found: Vec<_> = clues.cases.iter().map(|case| case.index(key)).collect();
                return Self::any_of(&found);
            }
            (Self::Unknown(_), _) | (Self::Map(_) | Self::List(_), Self::Unknown(_)) => {
                return Self::unknown();
            }
            (Self::Map(map), key) => key.to_text().and_then(|key| map.get(&key)),
            (Self::List(items), key) => key
                .to_number()
                .filter(|at| *at >= 0.0)
                .and_then(|at| items.get(at as usize)),
            _ => None,
        };
        found.cloned().unwrap_or(Self::Failed)
    }

    /// `None` when it cannot be told without a deep look.
    pub fn equals(&self, other: &Value) -> Option<bool> {
        match (self, other) {
            (Self::Unknown(_) | Self::Failed, _) | (_, Self::Unknown(_) | Self::Failed) => None,
            (Self::List(_) | Self::Set(_), Self::List(_) | Self::Set(_))
            | (Self::Map(_), Self::Map(_)) => None,
            (Self::Null, Self::Null) => Some(true),
            (Self::Bool(a), Self::Bool(b)) => Some(a == b),
            (Self::Number(a), Self::Number(b)) => Some(a == b),
            (Self::Text(a), Self::Text(b)) => Some(a == b),
            _ => Some(false),
        }
    }

    /// What it costs, in steps, to copy or scan this value's top level.
    pub fn weight(&self) -> usize {
        match self {
            Self::Text(text) => text.len() / 32,
            Self::Unknown(clues) => {
                let cases = self.cases().iter().map(|case| case.prefix().len());
                (cases.sum::<usize>() + clues.sketch.as_deref().map_or(0, str::len)) / 32
            }
            Self::List(items) | Self::Set(items) => items.len(),
            Self::Map(map) => map.len(),
            _ => 0,
        }
    }
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(value),
            Json::Number(number) => number.as_f64().map_or_else(Self::unknown, Self::Number),
            Json::String(text) => Self::text(text),
            Json::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Json::Object(map) => {
                Self::map(map.into_iter().map(|(key, value)| (key, Self::from(value))))
            }
        }
    }
}

impl Value {
    /// An expression with this value, which unlike the value can be sent to another thread. What does not fit in a
    /// few thousand nodes is unknown.
    pub fn to_expr(&self) -> Expr {
        self.to_expr_within(&mut 4096)
    }

    fn to_expr_within(&self, room: &mut usize) -> Expr {
        let Some(left) = room.checked_sub(1 + self.weight()) else {
            return Expr::unknown();
        };
        *room = left;
        let mut all = |items: &[Value]| -> Vec<_> {
            items.iter().map(|it| it.to_expr_within(room)).collect()
        };
        match self {
            Self::Null => Expr::Null,
            Self::Bool(value) => Expr::Bool(*value),
            Self::Number(number) => Expr::Number(number.to_string()),
            Self::Text(text) => Expr::Text(text.to_string()),
            Self::List(items) | Self::Set(items) => Expr::List(all(items)),
            Self::Map(map) => Expr::Object(
                map.iter()
                    .map(|(key, value)| Entry {
                        key: Expr::Text(key.to_string()),
                        value: value.to_expr_within(room),
                        line: 0,
                    })
                    .collect(),
            ),
            Self::Unknown(clues) => all(&clues.cases)
                .into_iter()
                .reduce(|a, b| Expr::Operation("?", vec![Expr::unknown(), a, b]))
                .unwrap_or_else(|| {
                    Expr::Template(vec![Expr::Text(clues.start.to_string()), Expr::unknown()])
                }),
            Self::Failed => Expr::unknown(),
        }
    }
}
