//! The configuration files of one directory, merged by Terraform's rules.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    ops::Deref,
    sync::Arc,
};

use landfall_core::{
    inputs::Watch,
    version::{Distribution, LocatedConstraint},
};

use super::{
    Context, FileName, Given, ModuleScope, Notes, Reader,
    file::{
        Backend, ConfigFile, Constraint, ModuleCall, Passed, ProviderBlock, Requirement, Resource,
    },
};
use crate::{
    UnknownInput,
    eval::{self, Scope, Value},
    inputs::{Named, follow, watch_path},
    path,
    syntax::{Expr, find, has_erb},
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
    root_reads: Vec<Named>,
    /// The indices of the file and of each read that only a project can settle.
    open: Vec<(usize, usize)>,
    /// What those reads may need when no project is known.
    pub guesses: Vec<Named>,
    /// Why it may use more, in whatever project.
    pub unknown: Vec<UnknownInput>,
    /// One of its files is a link to what cannot be read.
    lacks_a_file: bool,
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
    /// Its code is not here, and some argument could turn out to be a path.
    pub may_hand_over_paths: bool,
    /// The indices of the file and of the block that declares it, then of those that override it.
    blocks: Vec<(usize, usize)>,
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
    /// What the files declare, with no call linked and no path worked out. `files` are the directory's configuration
    /// files by name, and `locate` tells where one really is.
    pub fn declared(
        dir: &str,
        files: &[(&str, Arc<ConfigFile>)],
        distribution: Distribution,
        locate: impl Fn(&str) -> String,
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
            open: vec![],
            guesses: vec![],
            unknown: vec![],
            lacks_a_file: false,
        };
        for (name, parts, config) in named().filter(|(_, parts, _)| is_loaded(*parts)) {
            module.files.push(SourceFile {
                path: locate(name),
                is_override: parts.is_override(),
                config: config.clone(),
            });
        }
        module.files.sort_by_key(|file| file.is_override);
        let mut by_name = BTreeMap::<_, usize>::new();
        for (file_index, file) in module.files.iter().enumerate() {
            for (index, call) in file.config.calls.iter().enumerate() {
                match by_name.get(&call.name) {
                    Some(&earlier) if file.is_override => {
                        module.calls[earlier].blocks.push((file_index, index))
                    }
                    _ => {
                        by_name.insert(&call.name, module.calls.len());
                        module.calls.push(Call {
                            name: call.name.clone(),
                            dir: None,
                            may_hand_over_paths: false,
                            blocks: vec![(file_index, index)],
                        });
                    }
                }
            }
        }
        module
    }

    /// With all that holds for it in whatever project.
    pub fn new(
        dir: &str,
        files: &[(&str, Arc<ConfigFile>)],
        distribution: Distribution,
        context: Context,
    ) -> Self {
        let tree = &context.files.tree;
        let locate = |name: &str| {
            let path = path::child(dir, name);
            if tree.is_link(&path) {
                tree.file(&path).unwrap_or(path)
            } else {
                path
            }
        };
        let mut module = Self::declared(dir, files, distribution, locate);
        context.machine.start();
        module.link(context);
        let is_linked = !context.machine.is_exhausted();
        module.locate_reads(context);
        // A costly loop alone must not make the whole repository an input.
        if is_linked && context.machine.is_exhausted() {
            context.machine.start();
            module.locate_reads(Context {
                is_shallow: true,
                ..context
            });
        }
        for file in &module.files {
            let flaws = file.config.flaw.iter();
            module
                .unknown
                .extend(flaws.map(|flaw| UnknownInput::flaw(&file.path, flaw)));
        }
        if context.machine.is_exhausted() {
            let first = module.files.first();
            module.unknown.extend(
                first.map(|file| UnknownInput::at(&file.path, 1, UnknownInput::TOO_COSTLY)),
            );
        }
        if module.configs().any(|config| config.is_unread) || context.machine.is_exhausted() {
            module.watches.push(Watch::Path("".into()));
        }
        module.watches.sort_unstable();
        module.watches.dedup();
        module
    }

    /// For one of its files that is a symlink.
    pub fn watch_link(&mut self, tree: &Tree, link: &str) {
        watch_path(tree, link, &mut self.watches);
        if let Some(submodule) = tree.absent_submodule(link) {
            let reason = UnknownInput::in_submodule(submodule);
            self.unknown.push(UnknownInput::at(link, 1, reason));
            self.lacks_a_file = true;
        }
    }

    /// A read knows only the `count` or `for_each` of its own block, which an override file may replace.
    fn for_reads<'a>(&self, context: Context<'a>) -> Context<'a> {
        let replaces = |file: &SourceFile| file.is_override && file.config.repeats_a_resource;
        Context {
            is_shallow: context.is_shallow || self.files.iter().any(replaces),
            ..context
        }
    }

    fn link(&mut self, context: Context) {
        let tree = &context.files.tree;
        let (mut watches, mut unknown, mut links) = (Vec::new(), Vec::new(), Vec::new());
        {
            // Newer releases take a source from variables and locals.
            let defaults = |_: &str| Given::default();
            let scope = ModuleScope::new(context, self).with_variables(&defaults);
            let without_variables = ModuleScope::new(context, self);
            for call in &self.calls {
                let mut blocks = self.blocks(call).rev();
                let found = blocks.find_map(|block| Some((block.item.source.as_ref()?, block)));
                let mut dir = None;
                let mut is_absent = false;
                if let Some((source, block)) = found {
                    let mut doubt =
                        |reason| unknown.push(UnknownInput::at(block.file, block.line, reason));
                    let source = match source {
                        Expr::Text(text) => Value::text(text.replace('\\', "/")),
                        computed => {
                            let certain = without_variables.eval(computed);
                            let may_be_local =
                                |case: &Value| case.prefix().is_empty() || is_local(case.prefix());
                            if certain.as_str().is_none()
                                && certain.cases().iter().any(may_be_local)
                            {
                                doubt(format!(
                                    "the source of `module.{}` depends on variables",
                                    call.name
                                ));
                            }
                            scope.eval(computed)
                        }
                    };
                    dir = self.locate_source(&source, tree, &mut watches);
                    if let Some(submodule) =
                        dir.as_deref().and_then(|dir| tree.absent_submodule(dir))
                    {
                        is_absent = true;
                        doubt(UnknownInput::in_submodule(submodule));
                    }
                }
                let has_paths = self
                    .blocks(call)
                    .any(|it| it.path_arguments().next().is_some());
                links.push(((dir.is_none() || is_absent) && has_paths, dir));
            }
        }
        for (call, link) in self.calls.iter_mut().zip(links) {
            (call.may_hand_over_paths, call.dir) = link;
        }
        self.watches.extend(watches);
        self.unknown.extend(unknown);
    }

    fn locate_source(
        &self,
        source: &Value,
        tree: &Tree,
        watches: &mut Vec<Watch>,
    ) -> Option<Arc<str>> {
        let start = source.prefix();
        if !is_local(start) {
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

    /// Settles the reads that need no variable, workspace or working directory, which is most of them.
    fn locate_reads(&mut self, context: Context) {
        let mut notes = Notes::default();
        let mut open = Vec::new();
        {
            let scope = ModuleScope::new(context, self);
            let context = self.for_reads(context);
            for (file_index, file) in self.files.iter().enumerate() {
                for (index, read) in file.config.reads.iter().enumerate() {
                    Reader::new(context, &self.dir, (&file.path, read.line), &mut notes)
                        .read(read, &scope);
                    if mem::take(&mut notes.needs_project)
                        | !mem::take(&mut notes.unknown).is_empty()
                    {
                        open.push((file_index, index));
                    }
                }
            }
        }
        notes.paths.sort_unstable();
        notes.paths.dedup();
        for named in notes.paths {
            if eval::is_anchored(&named.path) {
                named.watch(&context.files.tree, &self.dir, &mut self.watches);
            } else {
                self.root_reads.push(named);
            }
        }
        self.guesses = notes.guesses;
        self.open = open;
    }

    /// Whether a project has anything to add to what is known of it.
    pub fn is_open(&self) -> bool {
        !self.open.is_empty() || self.calls.iter().any(|call| call.may_hand_over_paths)
    }

    /// Works out the reads that were left open, or all of them, for one instance of the module.
    pub fn read(&self, context: Context, scope: &dyn Scope, all: bool, notes: &mut Notes) {
        let context = self.for_reads(context);
        let mut read = |file: &SourceFile, index: usize| {
            let read = &file.config.reads[index];
            Reader::new(context, &self.dir, (&file.path, read.line), notes).read(read, scope);
        };
        if all {
            for file in &self.files {
                (0..file.config.reads.len()).for_each(|index| read(file, index));
            }
        } else {
            self.open
                .iter()
                .for_each(|&(file, index)| read(&self.files[file], index));
        }
    }

    /// Looks for paths in the values that its providers are given, and in those that it gives to its caller.
    pub fn read_values(
        &self,
        context: Context,
        scope: &dyn Scope,
        is_called: bool,
        notes: &mut Notes,
    ) {
        let context = self.for_reads(context);
        for SourceFile { path, config, .. } in &self.files {
            let outputs = config.outputs.iter().filter(|_| is_called);
            for read in config.given_values.iter().chain(outputs) {
                Reader::new(context, &self.dir, (path, read.line), notes).read(read, scope);
            }
        }
    }

    /// What it reads when Terraform runs in `root`.
    pub fn watch_from(&self, root: &str, tree: &Tree, watches: &mut Vec<Watch>) {
        self.root_reads
            .iter()
            .for_each(|named| named.watch(tree, root, watches));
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
    fn required_versions(&self) -> impl Iterator<Item = Placed<'_, Constraint>> {
        let last = self
            .files
            .iter()
            .rfind(|file| file.is_override && !file.config.required_versions.is_empty());
        self.placed(|config| &config.required_versions)
            .filter(move |it| last.is_none_or(|last| last.path == it.file))
    }

    pub fn located_versions(&self) -> impl Iterator<Item = LocatedConstraint> {
        self.required_versions().map(|it| LocatedConstraint {
            constraint: it.text.clone(),
            file: it.file.to_owned(),
            line: it.line,
        })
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

    /// The block that declares a call, then those that override it.
    pub fn blocks<'a>(
        &'a self,
        call: &Call,
    ) -> impl DoubleEndedIterator<Item = Placed<'a, ModuleCall>> {
        call.blocks.iter().map(|&(file, index)| Placed {
            file: &self.files[file].path,
            item: &self.files[file].config.calls[index],
        })
    }

    pub fn argument(&self, call: &Call, name: &str) -> Option<&Expr> {
        let found = self
            .blocks(call)
            .rev()
            .find_map(|block| find(&block.item.arguments, name));
        found.map(|entry| &entry.value)
    }

    /// The file and line of a call, and its `providers` map.
    pub fn site(&self, call: &Call) -> (&str, usize, Option<&[Passed]>) {
        let blocks = self.blocks(call);
        let block = blocks.reduce(|earlier, later| {
            if later.providers.is_some() {
                later
            } else {
                earlier
            }
        });
        let block = block.expect("a call has the block that declares it");
        (block.file, block.line, block.item.providers.as_deref())
    }

    /// Whether every file could be read in full.
    pub fn is_sound(&self) -> bool {
        !self.lacks_a_file && self.configs().all(|config| config.flaw.is_none())
    }
}

fn is_local(source: &str) -> bool {
    matches!(source, "." | "..")
        || ["./", "../", eval::CHECKOUT]
            .iter()
            .any(|it| source.starts_with(it))
}
