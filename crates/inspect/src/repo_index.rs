//! A whole repository, linked into modules and projects.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZero,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use landfall_core::{
    Project, ProjectId, RepoDir,
    config::{Catalog, DiscoveryMode, RepoConfig, RepoRules},
    inputs::{ModuleReads, Watch},
    patterns::FilePatterns,
    settings::Settings,
    version::Distribution,
};

use crate::{
    Error, UnknownInput,
    cache::{Files, ParseCache, on_deep_stack, on_deep_stacks},
    discovery::Discovery,
    eval::Machine,
    inputs::is_settings_file,
    listing::Listing,
    path,
    terraform::{ConfigFile, Context, Module, is_config_file, is_tofu_file},
    terragrunt, terraspace,
    tree::Tree,
    version_file::{Pin, Pins},
};

const PROJECTS_PER_THREAD: usize = 64;
const MOST_THREADS: usize = 4;

/// The server's flags that bear on which projects are chosen.
#[derive(Debug, Clone)]
pub struct Options {
    pub autoplan_file_list: FilePatterns,
    /// `None` follows modules and files for the projects that do not set `when_modified`.
    pub autoplan_modules: Option<bool>,
    pub autoplan_modules_from_projects: Option<FilePatterns>,
    pub default_distribution: Distribution,
    pub default_discovery: DiscoveryMode,
    pub enable_regexp_cmd: bool,
    pub restrict_file_list: bool,
    pub silence_no_projects: bool,
    /// The `TF_` variables that runs inherit from the server.
    pub environment: BTreeMap<String, String>,
    /// False where runs may take place in pods, which have an environment of their own.
    pub is_environment_certain: bool,
}

impl From<&Settings> for Options {
    fn from(settings: &Settings) -> Self {
        let patterns = |list: &[String]| {
            FilePatterns::new(list).expect("the flags are checked as they are read")
        };
        let from_projects = &settings.pulls.autoplan_modules_from_projects;
        Self {
            autoplan_file_list: patterns(&settings.pulls.autoplan_file_list),
            autoplan_modules: settings.pulls.autoplan_modules,
            autoplan_modules_from_projects: (!from_projects.is_empty())
                .then(|| patterns(from_projects)),
            default_distribution: settings.terraform.default_tf_distribution,
            default_discovery: settings.pulls.autodiscover_mode,
            enable_regexp_cmd: settings.pulls.enable_regexp_cmd,
            restrict_file_list: settings.pulls.restrict_file_list,
            silence_no_projects: settings.pulls.silence_no_projects,
            environment: BTreeMap::new(),
            is_environment_certain: true,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::from(&Settings::default())
    }
}

/// All that can be known about a tree's Terraform without running it.
pub struct RepoIndex {
    pub(crate) files: Files,
    pub(crate) options: Options,
    pub(crate) modules: HashMap<String, Variants>,
    pub(crate) units: BTreeMap<String, Unit>,
    pub(crate) remote_stacks: Vec<crate::Finding>,
    pub(crate) pins: Pins,
    pub(crate) discovery: Discovery,
    /// Only a server knows these. A project is absent until a run has read its modules.
    pub(crate) module_reads: Option<BTreeMap<ProjectId, ModuleReads>>,
    /// Set by [`RepoIndex::catalog`], since the rules name the file.
    pub(crate) listing: OnceLock<Listing>,
}

/// A directory as each distribution sees it.
pub(crate) struct Variants {
    pub terraform: Module,
    /// Only where there are `.tofu` files.
    pub tofu: Option<Module>,
}

/// A directory that Terragrunt or Terraspace builds a root module for.
#[derive(Default)]
pub(crate) struct Unit {
    /// The directories whose Terraform files are copied together with its own.
    pub modules: Vec<Arc<str>>,
    pub watches: Vec<Watch>,
    pub unknown: Vec<UnknownInput>,
    /// The directories of the units whose outputs it needs.
    pub dependencies: Vec<String>,
    /// `None` for a Terraspace stack.
    pub terragrunt: Option<terragrunt::Settings>,
}

impl RepoIndex {
    pub fn new(tree: Tree, cache: &ParseCache, options: Options) -> Result<Self, Error> {
        let files = Files {
            tree,
            cache: cache.clone(),
        };
        let (modules, units, remote_stacks) = on_deep_stack(|| {
            let machine = Machine::new();
            let (mut units, remote_stacks) = terragrunt::units(&files, &machine);
            let modules = read_modules(&files, &machine);
            units.extend(terraspace::stacks(&files));
            (modules, units, remote_stacks)
        });
        let pins = Pins::read(&files);
        files.tree.check()?;
        let discovery = Discovery::new(&files.tree, &modules, &units);
        Ok(Self {
            files,
            options,
            modules,
            units,
            remote_stacks,
            pins,
            discovery,
            module_reads: None,
            listing: OnceLock::new(),
        })
    }

    /// Reads the repository's `atlantis.yaml`, if it has one, and merges it with the server's rules.
    pub fn catalog(&self, rules: &RepoRules, base_branch: &str) -> Result<Catalog, Error> {
        let name = rules.config_file();
        if self.tree().kind("atlantis.yml").is_some() && name != "atlantis.yml" {
            return Err(Error::MisnamedConfig);
        }
        let is_absent = |path: &str| self.tree().kind(path).is_none();
        let text = if is_absent(name)
            && self
                .tree()
                .resolve(name)
                .is_some_and(|found| is_absent(&found.path))
        {
            None
        } else {
            let text = self.files.load::<Option<String>>(name);
            self.tree().check()?;
            Some(
                text.as_deref()
                    .cloned()
                    .flatten()
                    .ok_or_else(|| Error::UnreadableConfig(name.into()))?,
            )
        };
        let config = text
            .as_deref()
            .map(|text| RepoConfig::parse(text, name))
            .transpose()?;
        let holders = self
            .tree()
            .dirs()
            .map(|(dir, _)| dir)
            .filter(|dir| config.is_some() && self.holds_terraform(dir));
        let mut dirs: Vec<_> = holders.filter_map(path::repo_dir).collect();
        dirs.sort_unstable();
        let catalog = Catalog::new(
            rules,
            config,
            base_branch,
            self.options.default_discovery,
            &dirs,
        )?;
        self.listing
            .get_or_init(|| Listing::new(name, text.as_deref().unwrap_or_default(), &catalog));
        Ok(catalog)
    }

    /// As if the repository had no `atlantis.yaml`.
    pub fn bare_catalog(&self, rules: &RepoRules) -> Result<Catalog, Error> {
        Ok(Catalog::new(
            rules,
            None,
            "",
            self.options.default_discovery,
            &[],
        )?)
    }

    /// The submodules whose files are not here, though a project is made of them: a listed or `named` directory lies
    /// there, or a link leads there that stands for a Terraform file or a var file. Each comes with that directory.
    pub fn unread_submodules(
        &self,
        catalog: &Catalog,
        named: &[&RepoDir],
    ) -> Vec<(String, String)> {
        let tree = self.tree();
        if tree.submodules().is_empty() {
            return Vec::new();
        }
        let listed = catalog.configured().iter().map(|it| &it.id.dir);
        let dirs = listed.chain(named.iter().copied()).map(path::of);
        let links = tree.links_below("").iter().filter(|link| {
            let name = path::name(link);
            is_config_file(name) || is_settings_file(name)
        });
        dirs.map(|dir| (dir, dir))
            .chain(links.map(|link| (&**link, path::parent(link))))
            .filter_map(|(at, dir)| Some((tree.absent_submodule(at)?.to_owned(), dir.to_owned())))
            .collect()
    }

    /// The results are in the order of `projects`. Asked from anywhere else, most questions start a thread each.
    pub fn for_each_project<T: Send>(
        &self,
        projects: &[Project],
        f: impl Fn(&Project) -> T + Sync,
    ) -> Vec<T> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = projects.len().div_ceil(PROJECTS_PER_THREAD);
        let next = AtomicUsize::new(0);
        let take = || {
            let at = next.fetch_add(1, Ordering::Relaxed);
            Some((at, f(projects.get(at)?)))
        };
        let work = || Vec::from_iter(std::iter::from_fn(take));
        let done = on_deep_stacks(threads.min(cores).min(MOST_THREADS), work);
        let mut done: Vec<_> = done.into_iter().flatten().collect();
        done.sort_unstable_by_key(|(at, _)| *at);
        done.into_iter().map(|(_, result)| result).collect()
    }

    pub(crate) fn tree(&self) -> &Tree {
        &self.files.tree
    }

    pub(crate) fn holds_terraform(&self, dir: &str) -> bool {
        self.modules.contains_key(dir)
            || self.units.contains_key(dir)
            || self.tree().kind_in(dir, terragrunt::UNIT_FILE).is_some()
    }

    pub(crate) fn module(&self, dir: &str, distribution: Distribution) -> Option<&Module> {
        let variants = self.modules.get(dir)?;
        match (distribution, &variants.tofu) {
            (Distribution::OpenTofu, Some(tofu)) => Some(tofu),
            _ => Some(&variants.terraform),
        }
    }

    /// The root module, which Terragrunt and Terraspace put together from several directories.
    pub(crate) fn top_modules(&self, root: &Root) -> Vec<&Module> {
        let copied = self
            .units
            .get(&root.dir)
            .into_iter()
            .flat_map(|unit| &unit.modules)
            .map(|dir| &**dir);
        [&*root.dir]
            .into_iter()
            .chain(copied)
            .filter_map(|dir| self.module(dir, root.distribution))
            .collect()
    }

    pub(crate) fn terragrunt(&self, dir: &str) -> Option<&terragrunt::Settings> {
        self.units.get(dir)?.terragrunt.as_ref()
    }

    /// Where a project really is, and what runs it.
    pub(crate) fn root<'a>(&'a self, project: &'a Project) -> Root<'a> {
        let named = path::of(&project.id.dir);
        let dir = self
            .tree()
            .resolve(named)
            .map_or_else(|| named.to_owned(), |found| found.path);
        let is_tofu_only = self
            .modules
            .get(&dir)
            .is_some_and(|it| it.tofu.is_some() && it.terraform.files.is_empty());
        let settled = project
            .distribution
            .or_else(|| self.terragrunt(&dir)?.distribution)
            .or(is_tofu_only.then_some(Distribution::OpenTofu));
        let wanted = settled.unwrap_or(self.options.default_distribution);
        let pin = self.pins.nearest(&dir, wanted, settled.is_some());
        Root {
            project,
            dir,
            distribution: pin.map_or(wanted, |pin| pin.distribution),
            pin,
        }
    }
}

pub(crate) struct Root<'a> {
    pub project: &'a Project,
    /// Free of symlinks.
    pub dir: String,
    pub distribution: Distribution,
    pub pin: Option<&'a Pin>,
}

fn read_modules(files: &Files, machine: &Machine) -> HashMap<String, Variants> {
    let tree = &files.tree;
    let names = |dir| tree.names(dir).filter(|name| is_config_file(name));
    let mut dirs: Vec<_> = tree
        .dirs()
        .map(|(dir, _)| dir)
        .filter(|dir| names(dir).next().is_some())
        .collect();
    // The budget for evaluating is shared, so the order must be the same every time.
    dirs.sort_unstable();
    let paths: Vec<_> = dirs
        .iter()
        .flat_map(|dir| names(dir).map(|name| path::child(dir, name)))
        .collect();
    let mut configs = files.load_all::<ConfigFile>(&paths).into_iter();
    let module = |dir| {
        let own: Vec<_> = names(dir)
            .zip(configs.by_ref())
            .filter_map(|(name, config)| Some((name, config?)))
            .collect();
        let build = |distribution| {
            let mut module =
                Module::new(dir, &own, distribution, Context::anywhere(files, machine));
            for link in tree.link_names(dir).filter(|name| is_config_file(name)) {
                module.watch_link(tree, &path::child(dir, link));
            }
            module
        };
        let tofu = names(dir)
            .any(is_tofu_file)
            .then(|| build(Distribution::OpenTofu));
        (
            dir.to_owned(),
            Variants {
                terraform: build(Distribution::Terraform),
                tofu,
            },
        )
    };
    dirs.iter().copied().map(module).collect()
}
