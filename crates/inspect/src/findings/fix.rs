//! Writes missing provider sources into the text of a module, leaving the rest of it as it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use hcl_edit::{Span, expr::Expression, structure::Block};
use landfall_core::Project;

use super::{Subject, source};
use crate::{
    RepoIndex,
    cache::on_deep_stack,
    input_graph::Reach,
    path,
    terraform::{Module, SourceFile},
};

/// The new text of a file.
#[derive(Debug, Clone, PartialEq)]
pub struct Edit {
    pub file: String,
    pub text: String,
    /// The tree has no such file. One that was left out of the tree must not be overwritten.
    pub is_new: bool,
}

impl RepoIndex {
    /// Mends each `missing-provider-source` that has one clear answer.
    pub fn fixes(&self, projects: &[Project]) -> Vec<Edit> {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for project in projects {
            let root = self.root(project);
            let graph = self.input_graph(&root, Reach::Modules);
            let subject = Subject::new(self, &root, &graph);
            for missing in source::missing(&subject) {
                let Some(file) = self.file_for(missing.module, missing.name) else {
                    continue;
                };
                let sources = missing
                    .given
                    .iter()
                    .filter_map(|given| given.source.clone());
                wanted
                    .entry((file, missing.name.to_owned()))
                    .or_default()
                    .extend(sources);
            }
        }
        on_deep_stack(|| {
            let mut texts = BTreeMap::<&String, String>::new();
            for ((file, name), sources) in &wanted {
                // The shortest spelling stands for the others, as `a/b` does for `registry.terraform.io/a/b`.
                let Some(source) = sources.iter().min_by_key(|source| source.len()) else {
                    continue;
                };
                if sources
                    .iter()
                    .all(|other| other.to_lowercase().ends_with(&source.to_lowercase()))
                    && let Some(text) = texts.get(file).cloned().or_else(|| self.exact_text(file))
                    && let Some(text) = with_source(&text, name, source)
                {
                    texts.insert(file, text);
                }
            }
            texts
                .into_iter()
                .map(|(file, text)| Edit {
                    file: file.clone(),
                    text,
                    is_new: self.tree().kind(file).is_none(),
                })
                .collect()
        })
    }

    /// A module may have only one `required_providers`, so an existing one must be used.
    fn file_for(&self, module: &Module, name: &str) -> Option<String> {
        let primary = || module.files.iter().filter(|file| !file.is_override);
        let is_own = |file: &&SourceFile| {
            path::parent(&file.path) == &*module.dir && !file.path.ends_with(".json")
        };
        let existing = (module
            .requirements()
            .get(name)
            .map(|requirement| requirement.file))
        .or_else(|| {
            Some(
                &primary()
                    .find(|file| file.config.has_required_providers)?
                    .path,
            )
        })
        .or_else(|| {
            Some(
                &primary()
                    .filter(is_own)
                    .find(|file| !file.config.required_versions.is_empty())?
                    .path,
            )
        })
        .or_else(|| {
            Some(
                &primary()
                    .filter(is_own)
                    .find(|file| path::name(&file.path).starts_with("versions."))?
                    .path,
            )
        });
        let mut fresh = ["versions.tf", "required_providers.tf"]
            .map(|name| path::child(&module.dir, name))
            .into_iter();
        existing
            .map(str::to_owned)
            .or_else(|| fresh.find(|file| self.tree().kind(file).is_none()))
    }

    fn exact_text(&self, file: &str) -> Option<String> {
        if self.tree().kind(file).is_none() {
            return Some(String::new());
        }
        String::from_utf8(self.tree().read(&[file]).pop()??).ok()
    }
}

/// `None` when the text cannot be edited safely.
fn with_source(text: &str, name: &str, source: &str) -> Option<String> {
    let code = text.trim_start_matches('\u{feff}');
    let body = hcl_edit::parser::parse_body(code).ok()?;
    let line = format!("source = {}", serde_json::to_string(source).ok()?);
    let entry = format!("{name} = {{\n  {line}\n}}");
    let block = format!("required_providers {{\n{}\n}}", indented(&entry, "  "));
    let required = body
        .get_blocks("terraform")
        .find_map(|block| block.body.get_blocks("required_providers").next());
    let (range, new) = match (required, body.get_blocks("terraform").next()) {
        (Some(required), _) => match required.body.get_attribute(name) {
            Some(attribute) => completed(code, &attribute.value, &line)?,
            None => appended(code, required, &entry)?,
        },
        (None, Some(terraform)) => appended(code, terraform, &block)?,
        (None, None) => {
            let gap = if code.is_empty() {
                ""
            } else if code.ends_with('\n') {
                "\n"
            } else {
                "\n\n"
            };
            (
                code.len()..code.len(),
                format!("{gap}terraform {{\n{}\n}}\n", indented(&block, "  ")),
            )
        }
    };
    let new = if code.contains("\r\n") {
        new.replace('\n', "\r\n")
    } else {
        new
    };
    let edited = [&code[..range.start], &new, &code[range.end..]].concat();
    hcl_edit::parser::parse_body(&edited).ok()?;
    Some([&text[..text.len() - code.len()], &edited].concat())
}

fn indented(text: &str, indent: &str) -> String {
    text.lines()
        .map(|line| [indent, line].concat())
        .collect::<Vec<_>>()
        .join("\n")
}

/// The space at the start of the line that holds `offset`.
fn indent_at(code: &str, offset: usize) -> &str {
    let line = &code[code[..offset].rfind('\n').map_or(0, |newline| newline + 1)..];
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// Adds `item` as the last thing in a block.
fn appended(code: &str, block: &Block, item: &str) -> Option<(Range<usize>, String)> {
    let span = block.span()?;
    let indent = indent_at(code, span.start);
    let item = indented(item, &format!("{indent}  "));
    let inside = span.start + code[span.clone()].find('{')? + 1..span.end - 1;
    let content = &code[inside.clone()];
    if content.contains('\n') {
        let at = inside.start + content.trim_end_matches([' ', '\t']).len();
        return Some((at..at, item + "\n"));
    }
    Some(match content.trim() {
        "" => (inside, format!("\n{item}\n{indent}")),
        only => (inside, format!("\n{indent}  {only}\n{item}\n{indent}")),
    })
}

/// Adds the source to an entry that is an object, or a bare version as in Terraform 0.12.
fn completed(code: &str, value: &Expression, line: &str) -> Option<(Range<usize>, String)> {
    let span = value.span()?;
    let old = &code[span.clone()];
    let indent = indent_at(code, span.start);
    let aligned = if old.contains("version") || !value.is_object() {
        line.replacen(" =", "  =", 1)
    } else {
        line.to_owned()
    };
    let after_brace = span.start + 1..span.start + 1;
    Some(match value.as_object() {
        None => (
            span,
            format!("{{\n{indent}  {aligned}\n{indent}  version = {old}\n{indent}}}"),
        ),
        Some(object)
            if object
                .iter()
                .any(|(key, _)| key.as_ident().is_some_and(|key| key.as_str() == "source")) =>
        {
            return None;
        }
        Some(_) if old.contains('\n') => {
            let at = span.start + old.find('\n')? + 1;
            (at..at, format!("{indent}  {aligned}\n"))
        }
        Some(object) if object.is_empty() => (span, format!("{{ {line} }}")),
        Some(_) => (after_brace, format!(" {line},")),
    })
}
