//! Terraspace's layout: stacks in `app/stacks`, built together with what is in `config`.

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;

use crate::{
    UnknownInput,
    cache::Files,
    inputs::watch_path,
    path,
    repo_index::Unit,
    tree::{Kind, Tree},
};

/// `output('vpc.id')` and `depends_on "vpc"`.
static DEPENDENCY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u:\b)(?:output|depends_on)[ (]+["':]([0-9A-Za-z_/-]+)"#)
        .expect("a valid pattern")
});
static ERB_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)<%[^#].*?%>").expect("a valid pattern"));

pub fn stacks(files: &Files) -> Vec<(String, Unit)> {
    let tree = &files.tree;
    let mut stacks = Vec::new();
    for (dir, entries) in tree.dirs() {
        let Some(root) = root_above(dir).filter(|root| mark(tree, root).is_some()) else {
            continue;
        };
        for entry in entries
            .iter()
            .filter(|entry| matches!(entry.kind, Kind::Dir))
        {
            stacks.push((
                path::child(dir, &entry.name),
                stack(files, root, dir, &entry.name),
            ));
        }
    }
    stacks
}

fn root_above(stacks_dir: &str) -> Option<&str> {
    let (app, name) = path::split(stacks_dir);
    (name == "stacks" && path::name(app) == "app").then(|| path::parent(app))
}

/// What shows a directory to be the top of a Terraspace project.
fn mark(tree: &Tree, root: &str) -> Option<String> {
    let marks = ["config/app.rb", "Terrafile", "config/terraform"].map(|it| path::child(root, it));
    marks.into_iter().find(|mark| tree.kind(mark).is_some())
}

fn stack(files: &Files, root: &str, stacks_dir: &str, name: &str) -> Unit {
    let tree = &files.tree;
    let dir = path::child(stacks_dir, name);
    let mut unit = Unit {
        modules: vec![path::child(root, "config/terraform").into()],
        unknown: Vec::from_iter(
            mark(tree, root)
                .map(|file| UnknownInput::at(&file, 1, "Terraspace builds it by running Ruby")),
        ),
        ..Unit::default()
    };
    for input in [
        dir.clone(),
        path::child(root, "config"),
        path::child(root, "Terrafile"),
        path::child(root, "Gemfile.lock"),
    ] {
        watch_path(tree, &input, &mut unit.watches);
    }
    let var_dirs = [
        path::child(&dir, "tfvars"),
        path::child(root, &format!("config/stacks/{name}/tfvars")),
    ];
    let var_files: Vec<_> = var_dirs
        .iter()
        .flat_map(|dir| tree.files_within(dir))
        .collect();
    for (file, text) in var_files
        .iter()
        .zip(files.load_all::<Option<String>>(&var_files))
    {
        let text = text
            .as_deref()
            .and_then(Option::as_deref)
            .unwrap_or_default();
        let code: Vec<_> = if file.ends_with(".rb") {
            vec![text]
        } else {
            ERB_CODE.find_iter(text).map(|tag| tag.as_str()).collect()
        };
        let needed = code
            .into_iter()
            .flat_map(|code| DEPENDENCY.captures_iter(code));
        unit.dependencies.extend(
            needed
                .map(|found| path::child(stacks_dir, &found[1]))
                .filter(|other| *other != dir),
        );
    }
    unit.dependencies.sort_unstable();
    unit.dependencies.dedup();
    unit
}

/// The top of the Terraspace project that a unit is a stack of.
pub fn root_of<'a>(dir: &'a str, unit: &Unit) -> Option<&'a str> {
    if unit.terragrunt.is_some() {
        return None;
    }
    root_above(path::parent(dir))
}

/// Whether a directory is among the sources of one of these Terraspace projects.
pub fn is_part(dir: &str, roots: &HashSet<&str>) -> bool {
    path::ancestors(dir)
        .map(path::split)
        .any(|(root, name)| matches!(name, "app" | "config" | "vendor") && roots.contains(root))
}
