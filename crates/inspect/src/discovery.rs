//! Tells root modules from the directories that only serve them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::{
    inputs::is_settings_file,
    path,
    repo_index::{Unit, Variants},
    terraform::{Module, is_var_file},
    terraspace,
    tree::Tree,
};

pub struct Discovery {
    /// The directories that are projects without being listed.
    pub roots: BTreeSet<String>,
    /// Those that another calls as a module.
    pub called: HashSet<String>,
    /// For a directory with Terraform, those below it that hold var files and no Terraform.
    pub var_dirs: HashMap<String, Vec<String>>,
}

impl Discovery {
    pub fn new(
        tree: &Tree,
        modules: &HashMap<String, Variants>,
        units: &BTreeMap<String, Unit>,
    ) -> Self {
        let callees = |dir: &str| -> Vec<&str> {
            let calls = modules
                .get(dir)
                .into_iter()
                .flat_map(Variants::all)
                .flat_map(|module| &module.calls);
            let copied = units.get(dir).into_iter().flat_map(|unit| &unit.modules);
            calls
                .filter_map(|call| call.dir.as_ref())
                .chain(copied)
                .map(|it| &**it)
                .filter(|it| *it != dir)
                .collect()
        };
        let dirs = || modules.keys().chain(units.keys()).map(String::as_str);
        let called: HashSet<_> = dirs().flat_map(callees).collect();
        let linked = linked_files(modules);
        let has_terragrunt = units.values().any(|unit| unit.terragrunt.is_some());
        let has_own_backend = |module: &Module| {
            let has_settings = || tree.names(&module.dir).any(is_settings_file);
            module.backend().is_some_and(|backend| {
                // Terragrunt fills in a module's empty block, and a linked file is the backend of those who link it.
                !(has_terragrunt
                    && backend.settings.is_empty()
                    && (called.contains(&*module.dir) || is_under_modules(&module.dir)))
                    && (!linked.contains(backend.file)
                        || has_settings()
                        || has_own_content(module, &linked))
            })
        };
        let is_anchored =
            |dir: &str| units.contains_key(dir) || modules[dir].all().any(has_own_backend);
        // What only a cycle calls has no root above it, and must be planned for the mistake to show.
        let mut pending: Vec<_> = dirs()
            .filter(|dir| !called.contains(dir) || is_anchored(dir))
            .collect();
        let mut served = HashSet::new();
        while let Some(dir) = pending.pop() {
            pending.extend(
                callees(dir)
                    .into_iter()
                    .filter(|callee| served.insert(*callee)),
            );
        }
        let is_only_linked = |module: &Module| {
            module.files.iter().any(|file| {
                path::parent(&file.path) == &*module.dir && linked.contains(&*file.path)
            }) && !has_own_content(module, &linked)
        };
        let terraspace_roots: HashSet<_> = units
            .iter()
            .filter_map(|(dir, unit)| terraspace::root_of(dir, unit))
            .collect();
        let is_root = |dir: &&str| {
            units.contains_key(*dir)
                || !terraspace::is_part(dir, &terraspace_roots)
                    && (is_anchored(dir)
                        || !(served.contains(dir)
                            || is_under_modules(dir)
                            || modules[*dir].all().any(is_only_linked)))
        };
        Self {
            roots: dirs()
                .filter(|dir| is_root(dir) && !tree.is_in_submodule(dir))
                .map(str::to_owned)
                .collect(),
            called: called.iter().map(|dir| (*dir).to_owned()).collect(),
            var_dirs: var_dirs(tree, |dir| {
                modules.contains_key(dir) || units.contains_key(dir)
            }),
        }
    }
}

impl Variants {
    fn all(&self) -> impl Iterator<Item = &Module> {
        std::iter::once(&self.terraform).chain(&self.tofu)
    }
}

pub fn is_under_modules(dir: &str) -> bool {
    dir.split('/').any(|segment| segment == "modules")
}

/// The configuration files that another directory links to.
fn linked_files(modules: &HashMap<String, Variants>) -> HashSet<&str> {
    let modules = modules.values().flat_map(Variants::all);
    let files = modules.flat_map(|module| {
        module
            .files
            .iter()
            .filter(|file| path::parent(&file.path) != &*module.dir)
    });
    files.map(|file| file.path.as_str()).collect()
}

/// Whether it declares resources or modules in a file that nobody else links to.
fn has_own_content(module: &Module, linked: &HashSet<&str>) -> bool {
    let mut own = module
        .files
        .iter()
        .filter(|file| !linked.contains(&*file.path));
    own.any(|file| {
        !file.config.calls.is_empty()
            || file
                .config
                .resources
                .iter()
                .any(|resource| resource.is_managed)
    })
}

fn var_dirs(tree: &Tree, holds_terraform: impl Fn(&str) -> bool) -> HashMap<String, Vec<String>> {
    let mut by_owner = HashMap::<_, Vec<_>>::new();
    for (dir, entries) in tree.dirs() {
        // In `env`, each workspace has a file of its own.
        if entries.iter().any(|entry| is_var_file(&entry.name))
            && path::name(dir) != "env"
            && let Some(owner) = path::ancestors(dir)
                .find(|dir| holds_terraform(dir))
                .filter(|owner| *owner != dir)
        {
            by_owner
                .entry(owner.to_owned())
                .or_default()
                .push(dir.to_owned());
        }
    }
    by_owner.values_mut().for_each(|dirs| dirs.sort_unstable());
    by_owner
}
