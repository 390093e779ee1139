//! The `--config` file.

use std::{fmt, fs, io::Read, path::Path};

use anyhow::{Context, anyhow, ensure};
use landfall_core::{
    config::{
        ConfigError,
        yaml::{At, Form, MAX_FILE_BYTES, Source},
    },
    settings::Webhook,
};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::args::flag;

#[derive(Default)]
pub(super) struct ConfigFile {
    pub values: Vec<Entry>,
    pub webhooks: Vec<Webhook>,
}

pub(super) struct Entry {
    pub key: String,
    /// `None` for a key with no value, and for one that is unknown.
    pub text: Option<String>,
    pub place: String,
}

fn text(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    fs::File::open(path)
        .and_then(|file| {
            file.take(MAX_FILE_BYTES as u64 + 1)
                .read_to_string(&mut text)
        })
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        text.len() <= MAX_FILE_BYTES,
        "{} is larger than {} MiB",
        path.display(),
        MAX_FILE_BYTES >> 20
    );
    Ok(text)
}

/// Errors give a line's number and never its text, which may be a secret.
pub(super) fn read(path: &Path) -> anyhow::Result<ConfigFile> {
    let name = path.to_string_lossy();
    let is_toml = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    let mut text = text(path)?;
    if is_toml {
        text = toml_as_json(&text, &name)?;
    }
    let keys = Source::new(&text, &name)?
        .read::<Keys>()
        .map_err(|error| match error {
            error if is_toml => ConfigError {
                place: None,
                ..error
            },
            error => error.without_excerpt(),
        })?;
    let Keys { values, webhooks } = keys.unwrap_or_default();
    let entry = |(key, text): (At<String>, _)| {
        let place = if is_toml {
            name.to_string()
        } else {
            format!("{name}:{}", key.line())
        };
        Entry {
            key: key.to_lowercase(),
            text,
            place,
        }
    };
    Ok(ConfigFile {
        values: values.into_iter().map(entry).collect(),
        webhooks,
    })
}

/// JSON is YAML, so this leaves one reader for all three formats.
fn toml_as_json(text: &str, name: &str) -> anyhow::Result<String> {
    fn convert(value: &DeValue, source: &str) -> Value {
        let item = |item: &toml::Spanned<DeValue>| match item.get_ref() {
            DeValue::Float(_) | DeValue::Boolean(_) | DeValue::Datetime(_) => {
                source[item.span()].into()
            }
            DeValue::Integer(_) => source[item.span()].replace('_', "").into(),
            other => convert(other, source),
        };
        match value {
            DeValue::Array(items) => items.iter().map(item).collect(),
            DeValue::Table(table) => table
                .iter()
                .map(|(key, value)| (key.get_ref().as_ref(), item(value)))
                .collect(),
            scalar => scalar.as_str().into(),
        }
    }
    let table = DeTable::parse(text).map_err(|error| {
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        anyhow!(
            "{name}:{}: {}",
            before.matches('\n').count() + 1,
            error.message()
        )
    })?;
    Ok(convert(&DeValue::Table(table.into_inner()), text).to_string())
}

#[derive(Default)]
struct Keys {
    values: Vec<(At<String>, Option<String>)>,
    webhooks: Vec<Webhook>,
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

/// Asks for each value as text, which keeps an unquoted `1.10` from becoming a number.
impl<'de> Visitor<'de> for Keys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("flags' names and their values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<At<String>>()? {
            let name = key.to_lowercase();
            let text = match flag(&name) {
                Some(flag) if flag.is_list => map
                    .next_value::<Option<Form<String, Vec<String>>>>()?
                    .map(|list| match list {
                        Form::Short(text) => text,
                        Form::Long(items) => items.join(","),
                    }),
                Some(_) => map.next_value()?,
                None if name == "webhooks" => {
                    self.webhooks = map.next_value::<Option<_>>()?.unwrap_or_default();
                    continue;
                }
                None => map.next_value().map(|IgnoredAny| None)?,
            };
            self.values.push((key, text));
        }
        Ok(self)
    }
}
