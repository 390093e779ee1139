//! The files in which version managers keep their choice.

use std::collections::HashMap;

use landfall_core::{
    inputs::Watch,
    version::{Distribution, LocatedConstraint},
};

use crate::{cache::Files, inputs::watch_path, path, tree::Tree};

const TOOL_VERSIONS: &str = ".tool-versions";
/// Within one directory, the first counts.
pub const NAMES: [&str; 4] = [
    ".terraform-version",
    ".opentofu-version",
    ".tfswitchrc",
    TOOL_VERSIONS,
];

pub struct Pin {
    pub distribution: Distribution,
    pub constraint: LocatedConstraint,
}

/// By directory.
pub struct Pins(HashMap<String, Vec<Pin>>);

impl Pins {
    pub fn read(files: &Files) -> Self {
        let mut paths = Vec::new();
        for (dir, entries) in files.tree.dirs() {
            let is_there = |name: &&str| {
                entries
                    .binary_search_by(|entry| entry.name.as_str().cmp(name))
                    .is_ok()
            };
            paths.extend(
                NAMES
                    .into_iter()
                    .filter(is_there)
                    .map(|name| path::child(dir, name)),
            );
        }
        let mut pins = HashMap::<_, Vec<_>>::new();
        for (file, text) in paths.iter().zip(files.load_all::<Option<String>>(&paths)) {
            let text = text
                .as_deref()
                .and_then(Option::as_deref)
                .unwrap_or_default();
            pins.entry(path::parent(file).to_owned())
                .or_default()
                .extend(parse(file, text));
        }
        Self(pins)
    }

    /// The nearest that is for `distribution`. OpenTofu's own files are heeded too unless `is_settled`.
    pub fn nearest(&self, dir: &str, distribution: Distribution, is_settled: bool) -> Option<&Pin> {
        let mut pins = path::ancestors(dir)
            .filter_map(|dir| self.0.get(dir))
            .flatten();
        pins.find(|pin| {
            pin.distribution == distribution
                || (!is_settled && pin.distribution == Distribution::OpenTofu)
        })
    }

    /// Whether this is a `.tool-versions` that is there for other tools alone.
    pub fn is_unrelated(&self, file: &str, tree: &Tree) -> bool {
        let pins = || self.0.get(path::parent(file)).into_iter().flatten();
        path::name(file) == TOOL_VERSIONS
            && tree.kind(file).is_some()
            && pins().all(|pin| pin.constraint.file != file)
    }
}

/// Watches the file in force, and every place where one would outrank it.
pub fn watch(dir: &str, in_force: Option<&Pin>, tree: &Tree, watches: &mut Vec<Watch>) {
    for file in path::ancestors(dir).flat_map(|dir| NAMES.map(|name| path::child(dir, name))) {
        if tree.kind(&file).is_some() {
            watch_path(tree, &file, watches);
        } else {
            watches.push(Watch::Entry(file.as_str().into()));
        }
        if in_force.is_some_and(|pin| pin.constraint.file == file) {
            return;
        }
    }
}

fn parse(file: &str, text: &str) -> Vec<Pin> {
    let mut lines = text.lines().zip(1..).filter_map(|(line, number)| {
        let line = line.split('#').next().unwrap_or_default().trim();
        (!line.is_empty()).then_some((line, number))
    });
    let pin = |distribution, constraint: &str, line| Pin {
        distribution,
        constraint: LocatedConstraint {
            constraint: constraint.to_owned(),
            file: file.to_owned(),
            line,
        },
    };
    let tool = |(line, number): (&str, usize)| {
        let mut words = line.split_whitespace();
        let distribution = match words.next()? {
            "terraform" => Distribution::Terraform,
            "opentofu" | "tofu" => Distribution::OpenTofu,
            _ => return None,
        };
        // `system`, `ref:…` and `path:…` name no release.
        let version = words.find(|word| {
            *word != "system" && !word.starts_with("ref:") && !word.starts_with("path:")
        })?;
        Some(pin(distribution, version, number))
    };
    let distribution = match path::name(file) {
        TOOL_VERSIONS => return lines.filter_map(tool).collect(),
        ".opentofu-version" => Distribution::OpenTofu,
        _ => Distribution::Terraform,
    };
    lines
        .next()
        .map(|(line, number)| pin(distribution, line, number))
        .into_iter()
        .collect()
}
