//! What remote modules read in the repository, which shows only once `init` has downloaded them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use landfall_core::{
    Project, ProjectId, Workspace,
    inputs::{Inputs, ModuleRead, ModuleReads, Watch},
};

use crate::{
    ParseCache, RepoIndex, Tree,
    cache::{Files, on_deep_stack},
    eval::{self, Machine},
    inputs::{Changes, Named, is_settings_file},
    installed::{Installed, WorkingDir},
    path,
    repo_index::Root,
    syntax::Expr,
    terraform::{Code, Context, Given, Module, ModuleScope, Notes, is_config_file},
};

const MOST_CALLS: usize = 10_000;
const MAX_DEPTH: usize = 64;
/// Of the paths that are returned, since they are stored.
const MOST_PATHS: usize = 256;

/// `None` if the downloaded modules read only their own files, and paths that they are given.
///
/// A module has its caller's arguments and its own defaults. The root's variables are left unknown.
pub fn module_reads(
    at: WorkingDir,
    workspace: &Workspace,
    cache: &ParseCache,
) -> Option<ModuleReads> {
    on_deep_stack(|| {
        let installed = Installed::read(at, cache)?;
        let mut notes = Notes::default();
        let is_whole =
            installed.is_whole && read(&installed, at, workspace, cache, &mut notes).is_some();
        let named_by_commands = notes.watches.iter().filter_map(|watch| match watch {
            Watch::Path(path) => Named::new(&eval::absolute(path)),
            _ => None,
        });
        let dir = &installed.dir;
        let data_dir = path::child(dir, ".terraform");
        let in_repository = |named: Named| {
            let place =
                eval::locate(dir, &named.path).filter(|it| !path::is_within(it, &data_dir))?;
            Some(ModuleRead {
                path: path::relative(dir, &place),
                pattern: named.pattern,
            })
        };
        let all = notes
            .paths
            .into_iter()
            .chain(notes.guesses)
            .chain(named_by_commands);
        let reads: ModuleReads = all.filter_map(in_repository).collect();
        let keeps_to_itself = is_whole && notes.unknown.is_empty() && reads.is_empty();
        (!keeps_to_itself).then(|| reads.into_iter().take(MOST_PATHS).collect())
    })
}

/// `None` if some of the code was not understood.
fn read(
    installed: &Installed,
    at: WorkingDir,
    workspace: &Workspace,
    cache: &ParseCache,
    notes: &mut Notes,
) -> Option<()> {
    let downloaded = || {
        installed
            .modules
            .iter()
            .filter(|it| installed.origins.contains_key(&*it.dir))
    };
    let is_sound = downloaded().all(Module::is_sound);
    let readers = downloaded().filter(|module| {
        module
            .configs()
            .any(|it| !it.reads.is_empty() || it.holds_paths)
    });
    let packages = path::child(&installed.dir, ".terraform/modules");
    let package = |module: &'_ Module| {
        let found = path::ancestors(&module.dir).find(|dir| path::parent(dir) == packages);
        found.unwrap_or(&module.dir).to_owned()
    };
    let mut tops: BTreeSet<_> = readers.map(package).collect();
    if tops.is_empty() {
        return is_sound.then_some(());
    }
    // The rest of a large repository would take longer to list than all this does.
    tops.insert(installed.dir.clone());
    tops.retain(|top| at.checkout.join(top).is_dir());
    let files = Files {
        tree: Tree::from_parts_of(at.checkout, tops.into_iter().collect()).ok()?,
        cache: cache.clone(),
    };
    let (machine, dirs) = (Machine::new(), [&*installed.dir]);
    let mut walk = Walk {
        installed,
        modules: installed.modules.iter().map(|it| (&*it.dir, it)).collect(),
        context: Context {
            dirs: &dirs,
            workspace: Some(workspace.as_str()),
            distribution: Some(at.distribution),
            ..Context::anywhere(&files, &machine)
        },
        notes,
        calls: 0,
    };
    walk.module(installed.modules.first()?, None, 0)?;
    (is_sound && files.tree.check().is_ok()).then_some(())
}

struct Walk<'a> {
    installed: &'a Installed,
    modules: HashMap<&'a str, &'a Module>,
    context: Context<'a>,
    notes: &'a mut Notes,
    calls: usize,
}

impl Walk<'_> {
    /// One look stands for all instances of a call. `None` when it takes too many steps.
    fn module(
        &mut self,
        module: &Module,
        given: Option<&dyn Fn(&str) -> Given>,
        depth: usize,
    ) -> Option<()> {
        self.calls += 1;
        (self.calls <= MOST_CALLS && depth <= MAX_DEPTH).then_some(())?;
        let machine = self.context.machine;
        machine.start();
        let scope = ModuleScope::new(self.context, module);
        let scope = match given {
            Some(given) => scope.with_variables(given),
            None => scope,
        };
        if self.installed.origins.contains_key(&*module.dir) {
            let context = Context {
                code: code_of(module),
                ..self.context
            };
            module.read(context, &scope, true, self.notes);
            if module.configs().any(|it| it.holds_paths) {
                module.read_values(context, &scope, true, self.notes);
            }
            (!machine.is_exhausted()).then_some(())?;
        }
        for call in &module.calls {
            let Some(&child) = call.dir.as_deref().and_then(|dir| self.modules.get(dir)) else {
                continue;
            };
            let repeat = module
                .blocks(call)
                .rev()
                .find_map(|it| it.item.repeat.as_ref());
            if repeat.is_some_and(|it| it.rounds(self.context, &scope).is_empty()) {
                continue;
            }
            let given = |name: &str| {
                let argument = module.argument(call, name);
                Given {
                    values: Vec::from_iter(argument.map(|it| scope.eval(it))),
                    is_certain: argument.is_some(),
                }
            };
            self.module(child, Some(&given), depth + 1)?;
        }
        Some(())
    }
}

fn code_of(module: &Module) -> Code {
    let is_root = |expr: &Expr| {
        matches!(expr, Expr::Traversal(..))
            && matches!(expr.dotted().as_deref(), Some("path.root" | "path.cwd"))
    };
    let names_root = |expr: &Expr| expr.any(&is_root);
    let is_rooted = module.configs().any(|config| {
        config.locals.iter().any(|it| names_root(&it.value))
            || config.reads.iter().any(|it| it.has_path(&names_root))
    });
    match is_rooted {
        true => Code::DownloadedAndRooted,
        false => Code::Downloaded,
    }
}

impl RepoIndex {
    /// Adds what earlier runs have found with [`module_reads`] to the projects' inputs. It stays out of their
    /// fingerprints, which must be the same for a commit whatever has been found out since.
    pub fn with_module_reads(self, module_reads: BTreeMap<ProjectId, ModuleReads>) -> Self {
        Self {
            module_reads: Some(module_reads),
            ..self
        }
    }

    /// What these add to a project's inputs.
    pub fn inputs_for(&self, project: &Project, reads: &ModuleReads) -> Inputs {
        let root = self.root(project);
        let mut watches = Vec::new();
        for ModuleRead { path, pattern } in reads.iter().cloned() {
            let named = Named { path, pattern };
            for dir in self.working_dirs(&root.dir) {
                named.watch(self.tree(), dir, &mut watches);
            }
        }
        Inputs(watches)
    }

    pub(crate) fn watched_by_modules(&self, project: &Project) -> Vec<Watch> {
        let reads = self.reads_of(project);
        reads.map_or_else(Vec::new, |it| self.inputs_for(project, it).0)
    }

    fn reads_of(&self, project: &Project) -> Option<&ModuleReads> {
        self.module_reads.as_ref()?.get(&project.id.place())
    }

    /// A changed file in the project's folder, while no run has shown whether its remote modules read that.
    pub(crate) fn left_to_unread_modules<'a>(
        &self,
        root: &Root,
        changes: &Changes<'a>,
    ) -> Option<&'a str> {
        if self.module_reads.is_none() || self.reads_of(root.project).is_some() {
            return None;
        }
        let may_be_data = |file: &str| {
            let name = path::name(file);
            let mut below_root = path::ancestors(file).take_while(|it| *it != root.dir);
            !(name.ends_with(".md")
                || name.starts_with("atlantis.")
                || is_config_file(name)
                || is_settings_file(name))
                && below_root
                    .all(|it| !path::name(it).starts_with('.') && !self.holds_terraform(it))
        };
        let file = changes.first(&Watch::Path(root.dir.as_str().into()), may_be_data)?;
        (!self.remote_calls(root).is_empty()).then_some(file)
    }
}
