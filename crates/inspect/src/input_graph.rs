//! Everything that a project is made from. Autoplan, the apply gate and the fingerprint all take it from here.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use landfall_core::{
    Project,
    inputs::Watch,
    workflow::{Step, Workflow},
};

use crate::{
    RepoIndex,
    eval::Value,
    inputs::{Named, follow, is_settings_file, option_values, watch_path},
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
                let working_dir = graph.0[node.root].dir;
                let copied = self
                    .units
                    .get(working_dir)
                    .into_iter()
                    .flat_map(|unit| &unit.modules);
                for dir in copied.map(|dir| &**dir).chain([working_dir]) {
                    module.watch_from(dir, tree, &mut found);
                }
            }
            found.drain(..).for_each(|watch| visit(&watch, followed));
        }
        if path::of(&project.id.dir) != root.dir {
            follow(tree, path::of(&project.id.dir), &mut found);
        }
        for file in root
            .var_files()
            .iter()
            .chain(&root.backend_configs())
            .filter(|it| !it.prefix().contains('='))
        {
            Named::all(file)
                .iter()
                .for_each(|named| named.watch(tree, &root.dir, &mut found));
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

impl Root<'_> {
    /// The var files that the plan is given, in order.
    pub fn var_files(&self) -> Vec<Value> {
        let mut files = self.option("var-file");
        files.push(Value::text(format!(
            "env/{}.tfvars",
            self.project.id.workspace
        )));
        files
    }

    /// Each is a file or `key=value`.
    pub fn backend_configs(&self) -> Vec<Value> {
        self.option("backend-config")
    }

    /// What the workflow passes for an option, in `extra_args`, in `TF_CLI_ARGS` or in a script.
    fn option(&self, name: &str) -> Vec<Value> {
        let mut values = Vec::new();
        for step in self
            .project
            .workflow
            .iter()
            .flat_map(|workflow| &workflow.plan)
        {
            let words: Vec<_> = match step {
                Step::BuiltIn { extra_args, .. } => extra_args.iter().map(String::as_str).collect(),
                Step::SetEnv { value: line, .. } => line.split_whitespace().collect(),
                Step::Run { script, .. }
                | Step::EnvFrom { script, .. }
                | Step::MultiEnv { script, .. } => script.command.split_whitespace().collect(),
            };
            values.extend(
                option_values(&words, name)
                    .into_iter()
                    .map(|value| self.expand(value)),
            );
        }
        values
    }

    /// Fills in the variables that are known before the run.
    fn expand(&self, word: &str) -> Value {
        let id = &self.project.id;
        let mut parts = word.split('$');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part
                .strip_prefix('{')
                .and_then(|braced| braced.split_once('}'))
                .unwrap_or_else(|| {
                    part.split_at(
                        part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                            .unwrap_or(part.len()),
                    )
                });
            text += match (name, &id.name) {
                ("WORKSPACE", _) => id.workspace.as_str(),
                ("DIR", _) => ".",
                ("REPO_REL_DIR", _) => id.dir.as_str(),
                ("PROJECT_NAME", Some(name)) => name.as_str(),
                _ => return Value::starting(&text),
            };
            text += rest;
        }
        Value::text(text)
    }
}
