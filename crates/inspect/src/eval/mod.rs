//! Evaluates what can be known without running anything, within a budget. All else is unknown, not an error.

mod functions;
mod value;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use regex::Regex;
use value::MAX_CASES;
pub use value::{Map, Value};

use crate::{
    path,
    syntax::{Entry, Expr, For, Step, has_erb},
};

/// The absolute path of the checkout, which differs from server to server.
pub const CHECKOUT: &str = "/\u{1}";
/// The absolute path of the root module, which a child module does not know.
pub const WORKING_DIR: &str = "/\u{2}";
/// Stands for a part of a text that is not known.
pub const HOLE: char = '\u{3}';

/// The most that one directory may spend.
const STEPS_PER_TASK: usize = 200_000;
/// What each directory adds to the pool that all draw from, so that the total stays in proportion to the repository.
const ALLOWANCE: usize = 20_000;
const MAX_DEPTH: usize = 400;

pub fn absolute(path: &str) -> Value {
    Value::text(if path.is_empty() {
        CHECKOUT.to_owned()
    } else {
        format!("{CHECKOUT}/{path}")
    })
}

/// The path in the repository that `text` names when it is read from `dir`.
pub fn locate(dir: &str, text: &str) -> Option<String> {
    // `path.module` is really relative, so it may follow another path.
    if let Some((_, inside)) = text.rsplit_once(CHECKOUT) {
        return path::join("", inside);
    }
    match text.strip_prefix(WORKING_DIR) {
        Some(inside) => path::join(dir, inside),
        None if text.starts_with(['/', '~']) || text.contains("://") => None,
        None => path::join(dir, text),
    }
}

/// Whether a text holds a path from the top of the checkout, which means the same wherever it is read from.
pub fn is_anchored(text: &str) -> bool {
    text.contains(CHECKOUT)
}

/// Whether a path leads to a place on the machine that has nothing to do with the checkout.
pub fn is_outside(text: &str) -> bool {
    text.starts_with('/') && text.len() > 1 && is_portable(text)
}

/// Whether a text means the same on every server.
pub fn is_portable(text: &str) -> bool {
    !text.contains(['\u{1}', '\u{2}'])
}

/// The names and functions of one language.
pub trait Scope {
    /// The value of `root.name`, or of all of `root`.
    fn variable(&self, root: &str, name: Option<&str>) -> Value;

    /// `None` leaves the call to the functions that all scopes share.
    fn call(&self, _name: &str, _args: &[Value]) -> Option<Value> {
        None
    }
}

/// A scope with more names, such as a loop's or a template's.
pub struct Nested<'a> {
    pub outer: &'a dyn Scope,
    pub names: Rc<Map>,
}

impl Scope for Nested<'_> {
    fn variable(&self, root: &str, name: Option<&str>) -> Value {
        match (self.names.get(root), name) {
            (Some(value), Some(name)) => value.index(&Value::text(name)),
            (Some(value), None) => value.clone(),
            (None, _) => self.outer.variable(root, name),
        }
    }

    fn call(&self, name: &str, args: &[Value]) -> Option<Value> {
        self.outer.call(name, args)
    }
}

/// Has no names, like a var file.
pub struct Bare;

impl Scope for Bare {
    fn variable(&self, _: &str, _: Option<&str>) -> Value {
        Value::unknown()
    }
}

pub struct Machine {
    pool: Cell<usize>,
    steps: Cell<usize>,
    depth: Cell<usize>,
    /// Every unit of a repository tends to use the same few patterns and YAML files.
    patterns: RefCell<HashMap<String, Option<Rc<Regex>>>>,
    decoded: RefCell<HashMap<String, Value>>,
}

/// The names that enclosing `for` expressions have bound.
type Bound<'a> = Vec<(&'a str, Value)>;

impl Machine {
    pub fn new() -> Self {
        Self {
            pool: Cell::new(10 * STEPS_PER_TASK),
            steps: Cell::new(0),
            depth: Cell::new(0),
            patterns: Default::default(),
            decoded: Default::default(),
        }
    }

    /// Grants the budget for one directory.
    pub fn start(&self) {
        let pool = self.pool.get() + self.steps.get() + ALLOWANCE;
        self.steps.set(pool.min(STEPS_PER_TASK));
        self.pool.set(pool - self.steps.get());
    }

    pub fn is_exhausted(&self) -> bool {
        self.steps.get() == 0
    }

    /// Whether work that could be left out would leave enough for the rest.
    pub fn can_spare(&self, steps: usize) -> bool {
        steps < self.steps.get() / 2
    }

    /// `None` when the budget does not cover it.
    pub fn spend(&self, steps: usize) -> Option<()> {
        self.steps.set(self.steps.get().saturating_sub(steps));
        (!self.is_exhausted()).then_some(())
    }

    pub fn eval(&self, expr: &Expr, scope: &dyn Scope) -> Value {
        self.eval_in(expr, scope, &mut Vec::new())
    }

    fn eval_in<'a>(&self, expr: &'a Expr, scope: &dyn Scope, bound: &mut Bound<'a>) -> Value {
        let depth = self.depth.get();
        if self
            .spend(if depth < MAX_DEPTH { 1 } else { usize::MAX })
            .is_none()
        {
            return Value::unknown();
        }
        self.depth.set(depth + 1);
        let value = self.step(expr, scope, bound);
        self.depth.set(depth);
        value
    }

    fn eval_all<'a>(
        &self,
        items: &'a [Expr],
        scope: &dyn Scope,
        bound: &mut Bound<'a>,
    ) -> Vec<Value> {
        let values = items.iter().map(|item| self.eval_in(item, scope, bound));
        values.take(self.steps.get() + 1).collect()
    }

    fn step<'a>(&self, expr: &'a Expr, scope: &dyn Scope, bound: &mut Bound<'a>) -> Value {
        match expr {
            Expr::Null => Value::Null,
            Expr::Bool(value) => Value::Bool(*value),
            Expr::Number(number) => number
                .parse()
                .map_or_else(|_| Value::unknown(), Value::Number),
            Expr::Text(text) if self.spend(text.len() / 32).is_none() || has_erb(text) => {
                Value::unknown()
            }
            Expr::Text(text) => Value::text(text),
            Expr::Template(parts) => self.concatenate(&self.eval_all(parts, scope, bound)),
            Expr::List(items) => Value::List(self.eval_all(items, scope, bound).into()),
            Expr::Object(entries) => {
                let mut pair = |entry: &'a Entry| {
                    (
                        self.eval_in(&entry.key, scope, bound),
                        self.eval_in(&entry.value, scope, bound),
                    )
                };
                object(entries.iter().map(&mut pair).collect())
            }
            Expr::Variable(name) => {
                lookup(bound, name).unwrap_or_else(|| scope.variable(name, None))
            }
            Expr::Traversal(root, steps) => self.traverse(root, steps, scope, bound),
            Expr::Call { name, args, expand } => self.call(name, args, *expand, scope, bound),
            Expr::Operation("?", operands) => {
                match self.eval_in(&operands[0], scope, bound).to_bool() {
                    Some(holds) => self.eval_in(&operands[if holds { 1 } else { 2 }], scope, bound),
                    None => self.any_of(&self.eval_all(&operands[1..], scope, bound)),
                }
            }
            Expr::Operation(operator, operands) => {
                operate(operator, &self.eval_all(operands, scope, bound))
                    .unwrap_or_else(Value::unknown)
            }
            Expr::For(each) => self.comprehend(each, scope, bound),
            Expr::Opaque(_, inner) => {
                // For the files that they read.
                self.eval_all(inner, scope, bound);
                Value::unknown()
            }
        }
    }

    fn concatenate(&self, parts: &[Value]) -> Value {
        // The texts that are still growing, and those that an unknown part has ended.
        let mut open = vec![String::new()];
        let mut ended = Vec::new();
        for part in parts {
            if matches!(part, Value::Failed) {
                return Value::Failed;
            }
            if let Some(text) = part.to_text()
                && self.spend(open.len() * (1 + part.weight())).is_some()
            {
                open.iter_mut().for_each(|start| *start += &text);
                continue;
            }
            let fits = open.len() * part.cases().len() + ended.len() <= MAX_CASES;
            let cases = if fits {
                part.cases()
            } else {
                std::slice::from_ref(part)
            };
            for start in std::mem::take(&mut open) {
                for case in cases {
                    match self
                        .spend(start.len() / 32 + case.weight())
                        .and_then(|()| case.to_text())
                    {
                        Some(text) => open.push([&*start, &text].concat()),
                        None if self.is_exhausted() => return Value::unknown(),
                        None => ended.push(Value::starting(&[&start, case.prefix()].concat())),
                    }
                }
            }
        }
        ended.extend(open.into_iter().map(Value::text));
        let whole = if ended.len() == 1 {
            ended.remove(0)
        } else {
            self.any_of(&ended)
        };
        if whole.as_str().is_some() || self.spend(parts.iter().map(Value::weight).sum()).is_none() {
            return whole;
        }
        whole.with_sketch(&parts.iter().map(Value::sketch).collect::<Vec<_>>().concat())
    }

    fn any_of(&self, values: &[Value]) -> Value {
        let paid = self.spend(values.iter().map(Value::weight).sum());
        paid.map_or_else(Value::unknown, |()| Value::any_of(values))
    }

    fn traverse<'a>(
        &self,
        root: &'a Expr,
        steps: &'a [Step],
        scope: &dyn Scope,
        bound: &mut Bound<'a>,
    ) -> Value {
        let (mut value, steps) = match (root, steps) {
            (Expr::Variable(root), [Step::Attribute(name), rest @ ..])
                if lookup(bound, root).is_none() =>
            {
                (scope.variable(root, Some(name)), rest)
            }
            _ => (self.eval_in(root, scope, bound), steps),
        };
        for step in steps {
            if self.spend(1).is_none() {
                return Value::unknown();
            }
            value = match step {
                Step::Attribute(name) => value.index(&Value::text(name)),
                Step::Index(index) => value.index(&self.eval_in(index, scope, bound)),
                Step::Splat { .. } => return Value::unknown(),
            };
        }
        value
    }

    fn call<'a>(
        &self,
        name: &str,
        args: &'a [Expr],
        expand: bool,
        scope: &dyn Scope,
        bound: &mut Bound<'a>,
    ) -> Value {
        let mut args = self.eval_all(args, scope, bound);
        if expand {
            let Some(Value::List(rest)) = args.pop() else {
                return Value::unknown();
            };
            args.extend(rest.iter().cloned());
        }
        match (name, args.as_slice()) {
            ("try", _) => match args.into_iter().find(|arg| !matches!(arg, Value::Failed)) {
                // It may yet fail, and then the result starts differently.
                Some(Value::Unknown(_)) => Value::unknown(),
                first => first.unwrap_or(Value::Failed),
            },
            ("can", [Value::Unknown(_)]) => Value::unknown(),
            ("can", [arg]) => Value::Bool(!matches!(arg, Value::Failed)),
            (_, args) if args.iter().any(|arg| matches!(arg, Value::Failed)) => Value::Failed,
            _ => self
                .spend(args.iter().map(|arg| 1 + arg.weight()).sum())
                .and_then(|()| {
                    scope
                        .call(name, &args)
                        .or_else(|| self.builtin(name, &args))
                })
                .unwrap_or_else(Value::unknown),
        }
    }

    fn comprehend<'a>(&self, each: &'a For, scope: &dyn Scope, bound: &mut Bound<'a>) -> Value {
        let collection = self.eval_in(&each.collection, scope, bound);
        let mut known = self.spend(collection.weight()).is_some() && !each.grouping;
        let rounds: Vec<_> = if self.is_exhausted() {
            Vec::new()
        } else {
            collection.rounds().unwrap_or_else(|| {
                // One round still shows which files the body reads.
                known = false;
                vec![(Value::unknown(), Value::unknown())]
            })
        };
        let outer = bound.len();
        let mut results = Vec::new();
        for (key, value) in rounds {
            bound.extend(each.key_name.as_deref().map(|name| (name, key)));
            bound.push((&each.value_name, value));
            let wanted = each.condition.as_ref().map_or(Some(true), |test| {
                self.eval_in(test, scope, bound).to_bool()
            });
            known &= wanted.is_some();
            if wanted != Some(false) {
                let key = each
                    .key
                    .as_ref()
                    .map_or(Value::Null, |key| self.eval_in(key, scope, bound));
                results.push((key, self.eval_in(&each.value, scope, bound)));
            }
            bound.truncate(outer);
        }
        if !known {
            return Value::unknown();
        }
        match each.key {
            Some(_) => object(results),
            None => Value::List(results.into_iter().map(|(_, value)| value).collect()),
        }
    }
}

fn lookup(bound: &Bound, name: &str) -> Option<Value> {
    bound
        .iter()
        .rfind(|(bound, _)| *bound == name)
        .map(|(_, value)| value.clone())
}

fn object(pairs: Vec<(Value, Value)>) -> Value {
    let entries: Option<Vec<_>> = pairs
        .into_iter()
        .map(|(key, value)| Some((key.to_text()?, value)))
        .collect();
    entries.map_or_else(Value::unknown, Value::map)
}

fn operate(operator: &str, operands: &[Value]) -> Option<Value> {
    Some(match (operator, operands) {
        ("&&" | "||", [a, b]) => {
            let decisive = operator == "||";
            let decided = a.to_bool() == Some(decisive) || b.to_bool() == Some(decisive);
            Value::Bool(if decided {
                decisive
            } else {
                a.to_bool().and(b.to_bool())?
            })
        }
        (_, [Value::Failed, ..] | [.., Value::Failed]) => Value::Failed,
        ("!", [a]) => Value::Bool(!a.to_bool()?),
        ("-", [a]) => Value::Number(-a.to_number()?),
        ("==" | "!=", [a, b]) => Value::Bool(a.equals(b)? == (operator == "==")),
        (_, [a, b]) => {
            let a = a.to_number()?;
            let b = b.to_number()?;
            match operator {
                "<" => Value::Bool(a < b),
                "<=" => Value::Bool(a <= b),
                ">" => Value::Bool(a > b),
                ">=" => Value::Bool(a >= b),
                "+" => Value::Number(a + b),
                "-" => Value::Number(a - b),
                "*" => Value::Number(a * b),
                "/" if b != 0.0 => Value::Number(a / b),
                "%" if b != 0.0 => Value::Number(a % b),
                _ => return None,
            }
        }
        _ => return None,
    })
}

/// Named expressions that are evaluated when first used, as `locals` are.
#[derive(Default)]
pub struct Lazy<'a> {
    entries: HashMap<&'a str, &'a Entry>,
    values: RefCell<HashMap<&'a str, Value>>,
}

impl<'a> Lazy<'a> {
    /// A later entry replaces an earlier one of its name.
    pub fn new(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let entries = entries
            .into_iter()
            .map(|entry| (entry.name(), entry))
            .collect();
        Self {
            entries,
            values: RefCell::default(),
        }
    }

    pub fn line(&self, name: &str) -> Option<usize> {
        Some(self.entries.get(name)?.line)
    }

    pub fn get(&self, name: &str, machine: &Machine, scope: &dyn Scope) -> Option<Value> {
        let (&name, entry) = self.entries.get_key_value(name)?;
        if let Some(value) = self.values.borrow().get(name) {
            return Some(value.clone());
        }
        // What a cycle finds.
        self.values.borrow_mut().insert(name, Value::unknown());
        let value = machine.eval(&entry.value, scope);
        self.values.borrow_mut().insert(name, value.clone());
        Some(value)
    }
}
