//! Everything that a project is made from. Autoplan, the apply gate and the fingerprint all take it from here.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use landfall_core::{Project, inputs::Watch, workflow::Workflow};

use crate::{
    RepoIndex,
    follow::Followed,
    inputs::{follow, is_settings_file, watch_path},
    path,
    repo_index::Root,
    terraform::Module,
};

/// The directories that a project uses, nearest first, starting with its own.
pub struct InputGraph<'a>(pub Vec<Node<'a>>);

pub struct Node<'a> {
    pub dir: &'a str,
    pub module: Option<&'a Module>,
    /// The node that uses this one.
    from: Option<usize>,
    /// The node at which Terraform runs: the first, or a Terragrunt dependency.
    root: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// What goes into the project's own run.
    Modules,
    /// Terragrunt's dependencies too.
    Dependencies,
}

/// Why a project has a watch.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The files of its own directory.
    Own,
    /// Something that the node with this index uses or is.
    Followed(usize),
}

impl InputGraph<'_> {
    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.0.iter().filter_map(|node| node.module)
    }

    /// Without those of Terragrunt's dependencies.
    pub fn own_modules(&self) -> impl Iterator<Item = &Module> {
        self.0
            .iter()
            .filter(|node| node.root == 0)
            .filter_map(|node| node.module)
    }

    /// `lib/inner/main.tf → lib/outer → prod`.
    pub fn explain(&self, file: &str, origin: Origin) -> String {
        let node = if let Origin::Followed(node) = origin {
            node
        } else {
            0
        };
        let dirs = std::iter::successors(Some(node), |&node| self.0[node].from)
            .map(|node| self.0[node].dir);
        let mut steps = vec![file];
        steps.extend(
            dirs.enumerate()
                .filter(|(at, dir)| *at > 0 || *dir != path::parent(file))
                .map(|it| path::shown(it.1)),
        );
        steps.join(" → ")
    }
}

impl RepoIndex {
    pub(crate) fn input_graph<'a>(&'a self, root: &'a Root, reach: Reach) -> InputGraph<'a> {
        let node = |dir: &'a str, from, at| Node {
            dir,
            module: self.module(dir, root.distribution),
            from,
            root: at,
        };
        let mut nodes = vec![node(&root.dir, None, 0)];
        let mut modules = HashSet::from([&*root.dir]);
        let mut units = HashSet::from([&*root.dir]);
        let mut dependencies = VecDeque::new();
        let mut index = 0;
        while let Some(&Node {
            dir,
            module,
            root: at,
            ..
        }) = nodes.get(index)
        {
            let unit = if at == index {
                self.units.get(dir)
            } else {
                None
            };
            let called = module
                .into_iter()
                .flat_map(|module| &module.calls)
                .filter_map(|call| call.dir.as_ref());
            let used = unit
                .into_iter()
                .flat_map(|unit| &unit.modules)
                .chain(called);
            nodes.extend(
                used.filter(|dir| modules.insert(dir))
                    .map(|dir| node(dir, Some(index), at)),
            );
            if let Some(unit) =
                unit.filter(|unit| reach == Reach::Dependencies && unit.terragrunt.is_some())
            {
                dependencies.extend(
                    unit.dependencies
                        .iter()
                        .filter(|dir| units.insert(dir))
                        .map(|dir| (dir, index)),
                );
            }
            index += 1;
            if index == nodes.len() {
                nodes.extend(
                    dependencies
                        .pop_front()
                        .map(|(dir, from)| node(dir, Some(from), index)),
                );
            }
        }
        InputGraph(nodes)
    }

    /// All of a project's inputs but `when_modified` and version files.
    pub(crate) fn for_each_watch(
        &self,
        root: &Root,
        graph: &InputGraph,
        particular: &Followed,
        mut visit: impl FnMut(&Watch, Origin),
    ) {
        let tree = self.tree();
        let project = root.project;
        let mut found = Vec::new();
        for (index, node) in graph.0.iter().enumerate() {
            let followed = Origin::Followed(index);
            let own = if index == 0 { Origin::Own } else { followed };
            let dir = node
                .module
                .map_or_else(|| Arc::from(node.dir), |module| module.dir.clone());
            visit(&Watch::Module(dir.clone()), own);
            if node.root == index {
                visit(&Watch::Settings(dir), own);
                for link in tree
                    .link_names(node.dir)
                    .filter(|name| is_settings_file(name))
                {
                    watch_path(tree, &path::child(node.dir, link), &mut found);
                }
                self.units
                    .get(node.dir)
                    .into_iter()
                    .flat_map(|unit| &unit.watches)
                    .for_each(|it| visit(it, followed));
            }
            if let Some(module) = node.module {
                module
                    .watches
                    .iter()
                    .for_each(|watch| visit(watch, followed));
                for dir in self.working_dirs(graph.0[node.root].dir) {
                    module.watch_from(dir, tree, &mut found);
                    // A dependency's own variables are not worked out.
                    for guess in module.guesses.iter().filter(|_| node.root != 0) {
                        guess.watch(tree, dir, &mut found);
                    }
                }
            }
            let particular = particular.watches.get(node.dir).into_iter().flatten();
            particular.for_each(|watch| visit(watch, followed));
            found.drain(..).for_each(|watch| visit(&watch, followed));
        }
        if path::of(&project.id.dir) != root.dir {
            follow(tree, path::of(&project.id.dir), &mut found);
        }
        found
            .iter()
            .for_each(|watch| visit(watch, Origin::Followed(0)));
        // With scripts, such a directory is a project of its own, as it is in Atlantis.
        if !has_scripts(project)
            && let Some(var_dirs) = self.discovery.var_dirs.get(&root.dir)
        {
            for dir in var_dirs {
                visit(&Watch::Settings(dir.as_str().into()), Origin::Own);
            }
        }
    }
}

pub fn has_scripts(project: &Project) -> bool {
    project.workflow.as_ref().is_some_and(Workflow::has_scripts)
}
