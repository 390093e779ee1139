//! The values that a root module's variables are given.

use std::{cell::OnceCell, collections::HashMap, rc::Rc, sync::Arc};

use crate::{
    arguments::{Argument, Arguments, Passed},
    eval::{self, Bare, HOLE, Value},
    syntax::{Document, Entry, Expr},
    terraform::{Context, Given, holds_path, starts_with_dots},
};

pub struct Variables<'a> {
    context: Context<'a>,
    arguments: &'a Arguments,
    /// Terragrunt's `inputs`.
    inputs: &'a [Entry],
    /// Most projects need none of them, so no file is read before one is asked for.
    sources: OnceCell<Vec<(Source<'a>, bool)>>,
}

enum Source<'a> {
    Inputs(HashMap<&'a str, &'a Expr>),
    /// With the index of each entry.
    File(Arc<Document>, HashMap<Rc<str>, usize>),
    One(&'a str, &'a str),
    /// It may set any variable to anything.
    Unknown,
}

/// Whether Terraform reads a var file without being told to.
pub fn is_automatic(name: &str) -> bool {
    let stem = name.strip_suffix(".json").unwrap_or(name);
    stem == "terraform.tfvars" || stem.ends_with(".auto.tfvars")
}

impl<'a> Variables<'a> {
    pub fn new(context: Context<'a>, arguments: &'a Arguments, inputs: &'a [Entry]) -> Self {
        Self {
            context,
            arguments,
            inputs,
            sources: OnceCell::new(),
        }
    }

    pub fn get(&self, name: &str) -> Given {
        let machine = self.context.machine;
        let mut given = Given::default();
        for (source, is_certain) in self.sources.get_or_init(|| self.sources()).iter().rev() {
            let value = match source {
                _ if machine.spend(1).is_none() => Some(Value::unknown()),
                Source::Inputs(inputs) => inputs.get(name).map(|expr| machine.eval(expr, &Bare)),
                Source::File(document, indices) => (indices.get(name))
                    .map(|at| machine.eval(&document.body.entries[*at].value, &Bare)),
                Source::One(set, text) => (*set == name).then(|| self.parse(text)),
                Source::Unknown => Some(Value::unknown()),
            };
            given.is_certain = *is_certain && value.is_some();
            given.values.extend(value);
            if given.is_certain || machine.is_exhausted() {
                break;
            }
        }
        given
    }

    /// Whether any value is written as a path.
    pub fn hold_paths(&self) -> bool {
        let mut sources = self.sources.get_or_init(|| self.sources()).iter();
        sources.any(|(source, _)| match source {
            Source::Inputs(inputs) => inputs.values().any(|it| holds_path(it)),
            Source::File(file, _) => file.body.entries.iter().any(|it| holds_path(&it.value)),
            Source::One(_, text) => starts_with_dots(text) || eval::is_anchored(text),
            Source::Unknown => false,
        })
    }

    /// Outside a file, a list or a map is written as in one, and anything else as bare text.
    fn parse(&self, text: &str) -> Value {
        let machine = self.context.machine;
        if !text.trim_start().starts_with(['[', '{']) {
            return Value::from_sketch(text);
        }
        let document = (!text.contains(HOLE) && machine.spend(text.len()).is_some())
            .then(|| Document::parse(&format!("value = {text}\n"), false));
        let expr = document.as_ref().and_then(|it| it.body.get("value"));
        expr.map_or_else(Value::unknown, |expr| machine.eval(expr, &Bare))
    }

    /// In the order in which they override each other, each with whether it is certain to.
    fn sources(&self) -> Vec<(Source<'a>, bool)> {
        let tree = &self.context.files.tree;
        let inputs = self.inputs.iter().map(|it| (it.name(), &it.value));
        let mut sources = vec![match self.inputs {
            // Not even the names are known.
            [only] if only.name().is_empty() => (Source::Unknown, false),
            _ => (Source::Inputs(inputs.collect()), true),
        }];
        let (env, line): (Vec<_>, Vec<_>) =
            (self.arguments.passed.iter()).partition(|it| matches!(it.argument, Argument::Env(_)));
        let passed = |passed: &'a Passed| match &passed.argument {
            Argument::Env(pair) | Argument::Var(pair) => match pair.split_once('=') {
                Some((name, value)) if !name.contains(HOLE) => {
                    Some((Source::One(name, value), passed.is_certain))
                }
                _ => Some((Source::Unknown, false)),
            },
            Argument::VarFile(file) => self.file(file, passed.is_certain),
            Argument::BackendConfig(_) => None,
        };
        let mut automatic: Vec<_> = (self.context.dirs.iter())
            .flat_map(|dir| tree.names(dir))
            .filter(|name| is_automatic(name))
            .map(|name| (name.contains(".auto."), name))
            .collect();
        automatic.sort_unstable();
        sources.extend(env.into_iter().filter_map(passed));
        sources.extend(
            automatic
                .iter()
                .filter_map(|(_, name)| self.file(name, true)),
        );
        sources.extend(line.into_iter().filter_map(passed));
        sources
    }

    fn file(&self, name: &str, is_certain: bool) -> Option<(Source<'a>, bool)> {
        let files = self.context.files;
        let is_absent = |place: &String| files.tree.absent_submodule(place).is_some();
        if name.contains(HOLE)
            || eval::is_outside(name)
            || self.context.places(name).iter().any(is_absent)
        {
            return Some((Source::Unknown, false));
        }
        let document = files.load::<Document>(&self.context.file(name)?)?;
        if document.flaw.is_some() && document.body.entries.is_empty() {
            return Some((Source::Unknown, false));
        }
        let names = document.body.entries.iter().map(|it| it.name().into());
        let indices = names.zip(0..).collect();
        Some((Source::File(document, indices), is_certain))
    }
}
