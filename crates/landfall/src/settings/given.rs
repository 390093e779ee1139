//! The text that each setting was given, and where.

use std::{collections::BTreeMap, error::Error};

use anyhow::{anyhow, ensure};
use clap::error::{ContextKind, ErrorKind};
use landfall_core::{
    settings::{Settings, variable_name},
    suggest,
};

use super::{
    Environment,
    args::{Flag, ServerArgs, flag, flags},
    file::Entry,
};

/// The flags that add up when they are repeated. Of the others the last counts, as in Atlantis.
const REPEATABLE: [&str; 5] = [
    "encryption-key",
    "allow-bots",
    "sandbox-allow-read",
    "sandbox-allow-write",
    "run-env-passthrough",
];

#[derive(Default)]
pub(super) struct Given(BTreeMap<&'static str, Value>);

pub(super) struct Value {
    pub flag: &'static Flag,
    /// Empty when it asks for the default.
    pub text: String,
    /// The flag, the variable, or the key with its file and line.
    pub origin: String,
}

impl Given {
    /// The first source to give a setting decides it.
    fn add(&mut self, flag: &'static Flag, mut text: String, origin: String) {
        if flag.is_list {
            text = text
                .split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .collect::<Vec<_>>()
                .join(",");
        } else if flag.is_number {
            text = text.trim().to_owned();
            // A Kubernetes service named `atlantis` sets ATLANTIS_PORT=tcp://….
            if text.starts_with("tcp://") || text.starts_with("udp://") {
                return;
            }
            if text == "0" && flag.name != "max-comments-per-command" {
                text.clear();
            }
        }
        self.0
            .entry(&flag.name)
            .or_insert(Value { flag, text, origin });
    }

    pub fn add_flags(&mut self, args: ServerArgs) -> anyhow::Result<()> {
        // Atlantis drops such words, so `--automerge true` works there and `--automerge false` turns it on. The word
        // is not repeated, since it may be the second half of an unquoted secret.
        ensure!(
            args.stray.iter().all(|word| word == "true"),
            "a word on the command line belongs to no flag; write a switch as --name or --name=false"
        );
        for (name, mut values) in args.values {
            let text = if REPEATABLE.contains(&name.as_str()) {
                Some(values.join(","))
            } else {
                values.pop()
            };
            if let Some((flag, text)) = flag(&name).zip(text) {
                self.add(flag, text, format!("--{name}"));
            }
        }
        Ok(())
    }

    pub fn add_variables(&mut self, environment: &Environment, notes: &mut Vec<String>) {
        for (variable, value) in environment.iter().filter(|(_, value)| !value.is_empty()) {
            let Some(name) = variable.strip_prefix("ATLANTIS_") else {
                continue;
            };
            let name = name.to_lowercase().replace('_', "-");
            if let Some(flag) = flag(&name) {
                self.add(flag, value.clone(), variable.clone());
            } else if let Some(meant) = suggest::near_miss(&name, names()) {
                notes.push(format!(
                    "{variable} is no setting; did you mean {}?",
                    variable_name(meant)
                ));
            }
        }
    }

    pub fn add_file(&mut self, entries: Vec<Entry>, notes: &mut Vec<String>) {
        for Entry { key, text, place } in entries {
            match (flag(&key), text) {
                (Some(flag), Some(text)) => self.add(flag, text, format!("{place}: `{key}`")),
                (Some(_), None) => {}
                (None, _) => notes.push(format!(
                    "{place}: the unknown key `{key}` is ignored{}",
                    suggest::hint(&key, names())
                )),
            }
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(|value| value.text.as_str())
            .filter(|text| !text.is_empty())
    }

    /// The settings that were given something other than their default.
    pub fn changed(&self) -> impl Iterator<Item = &Value> {
        self.0.values().filter(|value| {
            let is_off =
                value.flag.value == "BOOL" && landfall_core::parse_switch(&value.text) == Ok(false);
            !value.text.is_empty()
                && value.flag.default.as_deref() != Some(if is_off { "false" } else { &value.text })
        })
    }

    pub fn parse(&mut self, notes: &mut Vec<String>) -> anyhow::Result<Settings> {
        if let Some((old, new)) = self
            .0
            .remove("tf-distribution")
            .zip(flag("default-tf-distribution"))
        {
            notes.push(format!(
                "{} is the older name of --default-tf-distribution",
                old.origin
            ));
            self.add(new, old.text, old.origin);
        }
        let values = self
            .0
            .keys()
            .filter_map(|name| Some((*name, self.text(name)?)));
        Settings::from_values(values).map_err(|error| self.explain(error))
    }

    /// Names the source that a bad value came from, which clap does not know.
    fn explain(&self, error: clap::Error) -> anyhow::Error {
        let usage = error
            .get(ContextKind::InvalidArg)
            .map(ToString::to_string)
            .unwrap_or_default();
        let name = usage
            .trim_start_matches('-')
            .split([' ', '[', '='])
            .next()
            .unwrap_or_default();
        let Some(Value { flag, text, origin }) = self.0.get(name) else {
            return error.into();
        };
        let problem = match (error.kind(), error.source()) {
            (ErrorKind::ValueValidation, _) if flag.is_number => {
                "expected a whole number in the setting's range".to_owned()
            }
            (_, Some(cause)) => cause.to_string(),
            (_, None) => format!("expected one of: {}", flag.value),
        };
        if flag.is_secret {
            anyhow!("{origin} is invalid: {problem}")
        } else {
            anyhow!("{origin} cannot be {text:?}: {problem}")
        }
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    flags().map(|flag| flag.name.as_str())
}
