//! Terraform's JSON syntax, where only the schema tells a block from an object.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Block, Body, Document, Entry, Expr, Flaw, Lines, native::Lowering};

pub fn parse(text: &str) -> Document {
    let reader = Reader {
        text,
        lines: Lines::new(text),
        line: Cell::new(1),
    };
    let mut json = serde_json::Deserializer::from_str(text);
    match reader
        .deserialize(&mut json)
        .and_then(|value| json.end().map(|()| value))
    {
        Ok(value) => {
            let entries = objects(value).into_iter().flatten().collect();
            Document {
                body: body("", entries),
                ..Document::default()
            }
        }
        Err(error) => Document {
            flaw: Some(Flaw {
                line: error.line(),
                message: error.to_string(),
            }),
            ..Document::default()
        },
    }
}

/// How many labels a block of this kind takes, or `None` when the name is an attribute's.
fn label_count(parent: &str, kind: &str) -> Option<usize> {
    match (parent, kind) {
        ("", "resource" | "data" | "ephemeral" | "action") | ("check", "data") => Some(2),
        ("", "module" | "provider" | "variable" | "output" | "check" | "dependency")
        | ("terraform", "backend")
        | ("resource", "provisioner")
        | ("resource" | "data" | "provider" | "content", "dynamic") => Some(1),
        ("", "terraform" | "locals" | "moved")
        | ("terraform", "cloud" | "required_providers")
        | ("dynamic", "content") => Some(0),
        _ => None,
    }
}

fn body(parent: &str, entries: Vec<Entry>) -> Body {
    let mut body = Body::default();
    for entry in entries.into_iter().filter(|entry| entry.name() != "//") {
        match label_count(parent, entry.name()) {
            Some(count) => {
                let kind = entry.name().to_owned();
                push_blocks(&kind, count, Vec::new(), entry, &mut body.blocks);
            }
            None => body.entries.push(entry),
        }
    }
    body
}

fn push_blocks(
    kind: &str,
    count: usize,
    labels: Vec<String>,
    entry: Entry,
    blocks: &mut Vec<Block>,
) {
    for entries in objects(entry.value) {
        if labels.len() == count {
            let labels = labels.clone();
            let body = body(kind, entries);
            blocks.push(Block {
                kind: kind.to_owned(),
                labels,
                body,
                line: entry.line,
            });
            continue;
        }
        for inner in entries {
            let labels = [labels.as_slice(), &[inner.name().to_owned()]].concat();
            push_blocks(kind, count, labels, inner, blocks);
        }
    }
}

/// Wherever an object may stand, so may a list of them.
fn objects(value: Expr) -> Vec<Vec<Entry>> {
    match value {
        Expr::Object(entries) => vec![entries],
        Expr::List(items) => items.into_iter().flat_map(objects).collect(),
        _ => Vec::new(),
    }
}

struct Reader<'a> {
    text: &'a str,
    lines: Lines,
    /// The line of the latest string.
    line: Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for &Reader<'de> {
    type Value = Expr;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Expr, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &Reader<'de> {
    type Value = Expr;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Expr, E> {
        Ok(Expr::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Expr, E> {
        Ok(Expr::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Expr, E> {
        Ok(Expr::Number(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Expr, E> {
        Ok(Expr::Number(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Expr, E> {
        Ok(Expr::Number(value.to_string()))
    }

    /// A string without escapes is a slice of the text, which tells where it stands.
    fn visit_borrowed_str<E: de::Error>(self, value: &'de str) -> Result<Expr, E> {
        self.line.set(
            self.lines
                .at(value.as_ptr().addr() - self.text.as_ptr().addr()),
        );
        self.visit_str(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<Expr, E> {
        if !value.contains("${") && !value.contains("%{") {
            return Ok(Expr::Text(value.to_owned()));
        }
        Ok(match hcl_edit::parser::parse_template(value) {
            Ok(template) => Lowering {
                lines: &self.lines,
                offset: 0,
            }
            .template(&template),
            Err(_) => Expr::Opaque(value.to_owned(), Vec::new()),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Expr, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose())
            .collect::<Result<_, _>>()
            .map(Expr::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Expr, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key_seed(self)? {
            let line = self.line.get();
            entries.push(Entry {
                key,
                value: map.next_value_seed(self)?,
                line,
            });
        }
        Ok(Expr::Object(entries))
    }
}
