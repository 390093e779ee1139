//! The configuration files of one directory, merged by Terraform's rules.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashSet},
    ops::Deref,
    sync::Arc,
};

use landfall_core::{inputs::Watch, version::Distribution};

use super::{
    FileName, ModuleScope,
    file::{Backend, ConfigFile, Constraint, Passed, ProviderBlock, Read, Requirement, Resource},
};
use crate::{
    eval::{self, Machine, Value},
    inputs::{Named, follow},
    path,
    syntax::{Expr, has_erb},
    tree::Tree,
};

pub struct Module {
    pub dir: Arc<str>,
    /// Override files come last.
    pub files: Vec<SourceFile>,
    pub calls: Vec<Call>,
    /// What it uses besides its own files and other modules.
    pub watches: Vec<Watch>,
    /// The same, where the path is relative to the root module.
    root_reads: Vec<(Named, Certainty)>,
}

pub struct SourceFile {
    /// Where it really is, which for a symlink is another directory.
    pub path: String,
    pub is_override: bool,
    pub config: Arc<ConfigFile>,
}

pub struct Call {
    pub name: String,
    /// `None` for a remote module.
    pub dir: Option<Arc<str>>,
    /// The indices of the file and of the block that gives `providers`, or else that declares the call.
    block: (usize, usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Certainty {
    Read,
    Mentioned,
}

/// A declaration, and the file that holds it.
pub struct Placed<'a, T> {
    pub file: &'a str,
    pub item: &'a T,
}

impl<T> Clone for Placed<'_, T> {
    fn clone(&self) -> Self {
        Self {
            file: self.file,
            item: self.item,
        }
    }
}

impl<T> Deref for Placed<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.item
    }
}

impl Module {
    /// `files` are the directory's configuration files, by name.
    pub fn new(
        dir: &str,
        files: &[(&str, Arc<ConfigFile>)],
        distribution: Distribution,
        tree: &Tree,
        machine: &Machine,
    ) -> Self {
        let named = || {
            files
                .iter()
                .filter_map(|(name, config)| Some((*name, FileName::new(name)?, config)))
        };
        let tofu: HashSet<_> = named()
            .filter(|(_, it, _)| it.is_tofu)
            .map(|(_, it, _)| (it.stem, it.is_json))
            .collect();
        let is_loaded = |name: FileName| match distribution {
            Distribution::Terraform => !name.is_tofu,
            Distribution::OpenTofu => name.is_tofu || !tofu.contains(&(name.stem, name.is_json)),
        };
        let mut module = Self {
            dir: dir.into(),
            files: Vec::with_capacity(files.len()),
            calls: vec![],
            watches: vec![],
            root_reads: vec![],
        };
        for (name, parts, config) in named().filter(|(_, parts, _)| is_loaded(*parts)) {
            let path = path::child(dir, name);
            module.files.push(SourceFile {
                path: if tree.is_link(&path) {
                    tree.file(&path).unwrap_or(path)
                } else {
                    path
                },
                is_override: parts.is_override(),
                config: config.clone(),
            });
        }
        module.files.sort_by_key(|file| file.is_override);
        machine.start();
        let mut watches = Vec::new();
        let calls = module.link(tree, machine, &mut watches);
        module.root_reads = module.locate_reads(tree, machine, &mut watches);
        module.calls = calls;
        if module.configs().any(|config| config.is_unread) || machine.is_exhausted() {
            watches.push(Watch::Path("".into()));
        }
        watches.sort_unstable();
        watches.dedup();
        Self { watches, ..module }
    }

    fn link(&self, tree: &Tree, machine: &Machine, watches: &mut Vec<Watch>) -> Vec<Call> {
        // Newer releases take a source from variables and locals.
        let scope = LazyCell::new(|| ModuleScope::with_variables(machine, self, []));
        let mut calls: Vec<Call> = Vec::new();
        let mut by_name = BTreeMap::new();
        for (file_index, file) in self.files.iter().enumerate() {
            for (index, call) in file.config.calls.iter().enumerate() {
                let source = call.source.as_ref().map(|source| match source {
                    Expr::Text(text) => Value::text(text.replace('\\', "/")),
                    computed => scope.eval(computed),
                });
                let dir = source
                    .as_ref()
                    .and_then(|source| self.locate_source(source, tree, watches));
                if file.is_override
                    && let Some(&earlier) = by_name.get(&call.name)
                {
                    let earlier: &mut Call = &mut calls[earlier];
                    if source.is_some() {
                        earlier.dir = dir;
                    }
                    if call.providers.is_some() {
                        earlier.block = (file_index, index);
                    }
                } else {
                    by_name.insert(&call.name, calls.len());
                    calls.push(Call {
                        name: call.name.clone(),
                        dir,
                        block: (file_index, index),
                    });
                }
            }
        }
        calls
    }

    fn locate_source(
        &self,
        source: &Value,
        tree: &Tree,
        watches: &mut Vec<Watch>,
    ) -> Option<Arc<str>> {
        let start = source.prefix();
        let is_local = matches!(start, "." | "..")
            || ["./", "../", eval::CHECKOUT]
                .iter()
                .any(|it| start.starts_with(it));
        if !is_local {
            return None;
        }
        match source {
            Value::Text(text) if !has_erb(text) => {
                follow(tree, &eval::locate(&self.dir, text)?, watches).map(Arc::from)
            }
            _ => {
                let known = start.split("<%").next().unwrap_or(start);
                Named::all(&Value::starting(known))
                    .iter()
                    .for_each(|named| named.watch(tree, &self.dir, watches));
                None
            }
        }
    }

    fn locate_reads(
        &self,
        tree: &Tree,
        machine: &Machine,
        watches: &mut Vec<Watch>,
    ) -> Vec<(Named, Certainty)> {
        let scope = LazyCell::new(|| ModuleScope::new(machine, self));
        let defaults = LazyCell::new(|| ModuleScope::with_variables(machine, self, []));
        // Where a variable hides even the directory, its default is the best clue.
        let value = |path| {
            Some(scope.eval(path))
                .filter(|it| !Named::all(it).is_empty())
                .unwrap_or_else(|| defaults.eval(path))
        };
        let mut root_reads = Vec::new();
        for read in self.configs().flat_map(|config| &config.reads) {
            let (named, certainty) = match read {
                Read::Path(path) => (Named::all(&value(path)), Certainty::Read),
                Read::Set(dir, pattern) => (
                    Named::set(&value(dir), &scope.eval(pattern)),
                    Certainty::Read,
                ),
                Read::Mention(path) => (Named::all(&value(path)), Certainty::Mentioned),
            };
            for named in named {
                if named.path.contains(eval::CHECKOUT) {
                    watch(&named, certainty, tree, &self.dir, watches);
                } else {
                    root_reads.push((named, certainty));
                }
            }
        }
        root_reads
    }

    /// What it reads when Terraform runs in `root`.
    pub fn watch_from(&self, root: &str, tree: &Tree, watches: &mut Vec<Watch>) {
        self.root_reads
            .iter()
            .for_each(|(named, certainty)| watch(named, *certainty, tree, root, watches));
    }

    pub fn configs(&self) -> impl Iterator<Item = &ConfigFile> {
        self.files.iter().map(|file| &*file.config)
    }

    fn placed<'a, T: 'a>(
        &'a self,
        items: fn(&ConfigFile) -> &[T],
    ) -> impl Iterator<Item = Placed<'a, T>> {
        let of_file = move |file: &'a SourceFile| {
            items(&file.config).iter().map(|item| Placed {
                file: &file.path,
                item,
            })
        };
        self.files.iter().flat_map(of_file)
    }

    /// An override file that has any replaces them all.
    pub fn required_versions(&self) -> impl Iterator<Item = Placed<'_, Constraint>> {
        let last = self
            .files
            .iter()
            .rfind(|file| file.is_override && !file.config.required_versions.is_empty());
        self.placed(|config| &config.required_versions)
            .filter(move |it| last.is_none_or(|last| last.path == it.file))
    }

    /// By local name.
    pub fn requirements(&self) -> BTreeMap<&str, Placed<'_, Requirement>> {
        self.placed(|config| &config.requirements)
            .map(|placed| (placed.item.name.as_str(), placed))
            .collect()
    }

    pub fn backend(&self) -> Option<Placed<'_, Backend>> {
        self.placed(|config| config.backend.as_slice()).last()
    }

    pub fn providers(&self) -> impl Iterator<Item = Placed<'_, ProviderBlock>> {
        self.placed(|config| &config.providers)
    }

    /// By address.
    pub fn resources(&self) -> impl Iterator<Item = Placed<'_, Resource>> {
        let mut merged = BTreeMap::new();
        for resource in self.placed(|config| &config.resources) {
            if resource.names_provider || !merged.contains_key(&resource.item.address) {
                merged.insert(&resource.item.address, resource);
            }
        }
        merged.into_values()
    }

    /// The file and line of a call, and its `providers` map.
    pub fn site(&self, call: &Call) -> (&str, usize, Option<&[Passed]>) {
        let file = &self.files[call.block.0];
        let block = &file.config.calls[call.block.1];
        (&file.path, block.line, block.providers.as_deref())
    }

    /// Whether every file could be read in full.
    pub fn is_sound(&self) -> bool {
        self.configs().all(|config| config.flaw.is_none())
    }
}

fn watch(named: &Named, certainty: Certainty, tree: &Tree, dir: &str, watches: &mut Vec<Watch>) {
    // A mention of the directory itself, or of one above, is a place to work in rather than something to read.
    let is_place =
        || eval::locate(dir, &named.path).is_none_or(|located| path::is_within(dir, &located));
    if certainty == Certainty::Read || !is_place() {
        named.watch(tree, dir, watches);
    }
}
