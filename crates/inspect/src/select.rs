//! Which projects a change reaches.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, LazyLock},
};

use landfall_core::{Project, ProjectId, RepoDir, Workspace, config::Catalog, inputs::Watch};
use serde::{Deserialize, Serialize};

use crate::{
    Error, RepoIndex,
    cache::on_deep_stack,
    discovery::is_under_modules,
    eval::Machine,
    follow::Followed,
    input_graph::{Origin, Reach, has_scripts},
    inputs::{Changes, is_settings_file, matcher},
    path,
    repo_index::Root,
    syntax::{Expr, find},
    terraform::{Backend, is_config_file},
    version_file,
};

const MAX_REASONS: usize = 3;

static DEFAULT_WHEN_MODIFIED: LazyLock<Arc<[String]>> = LazyLock::new(|| {
    let patterns = [
        "**/*.tf*",
        "**/*.tofu",
        "**/*.tofu.json",
        "**/terragrunt.hcl",
        "**/.terraform.lock.hcl",
    ];
    patterns.map(str::to_owned).into()
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Selected {
    pub project: Project,
    /// A few of the changed files that reach it, each with the way there: `lib/inner/main.tf → lib/outer → prod`.
    pub reasons: Vec<String>,
}

impl From<Project> for Selected {
    fn from(project: Project) -> Self {
        Self {
            project,
            reasons: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Listing {
    Configured,
    Discovered,
}

/// One look at what a change reaches.
struct Search<'a> {
    index: &'a RepoIndex,
    changes: Changes<'a>,
    machine: Machine,
    has_version_file: bool,
    has_submodule: bool,
    /// The changed files and directories that some project uses from outside its own directory.
    used: HashSet<Arc<str>>,
}

impl RepoIndex {
    /// The configured projects, then the discovered ones.
    pub fn all(&self, catalog: &Catalog) -> Vec<Selected> {
        let roots = self.discovery.roots.iter().map(String::as_str);
        catalog
            .configured()
            .iter()
            .cloned()
            .chain(self.discovered(catalog, roots))
            .map(Selected::from)
            .collect()
    }

    /// Today's configuration of a project that was chosen earlier.
    pub fn project(&self, catalog: &Catalog, id: &ProjectId) -> Project {
        let configured = catalog
            .configured()
            .iter()
            .find(|project| project.id == *id)
            .cloned();
        configured.unwrap_or_else(|| Project {
            id: id.clone(),
            ..catalog.unlisted(id.dir.clone(), id.workspace.clone())
        })
    }

    /// Whether a project that was chosen earlier can still be run under this id. An unnamed one has been replaced
    /// once the catalog lists others in its directory and workspace.
    pub fn has_project(&self, catalog: &Catalog, id: &ProjectId) -> bool {
        let mut listed = catalog.configured().iter().map(|project| &project.id);
        let is_listed = listed.clone().any(|other| other == id);
        let place_is_taken = listed.any(|other| other.has_same_place(id));
        let id_holds = is_listed || (id.name.is_none() && !place_is_taken);
        id_holds && self.has_dir(catalog, id)
    }

    /// Whether only a comment can give the directory this workspace. A `cloud` block that names one allows no other.
    pub fn is_unlisted_workspace(&self, catalog: &Catalog, id: &ProjectId) -> bool {
        id.name.is_none()
            && !id.workspace.is_default()
            && !catalog
                .configured()
                .iter()
                .any(|it| it.id.has_same_place(id))
            && self.cloud_workspace(&id.dir).is_none()
    }

    /// Whether the project's directory holds something to run.
    pub fn has_dir(&self, catalog: &Catalog, id: &ProjectId) -> bool {
        self.check_dir(&self.project(catalog, id)).is_ok()
    }

    /// The configured projects that a change reaches, whether or not they autoplan, then the discovered ones.
    pub fn reached(&self, catalog: &Catalog, changed: &[String]) -> Result<Vec<Selected>, Error> {
        let reached = on_deep_stack(|| self.search(catalog, changed));
        self.tree().check()?;
        reached
    }

    fn search(&self, catalog: &Catalog, changed: &[String]) -> Result<Vec<Selected>, Error> {
        // A root module that cannot be a project must not pass for no project.
        for dir in changed.iter().map(|file| path::parent(file)) {
            let is_ignored =
                || RepoDir::try_from(dir.to_owned()).is_ok_and(|it| catalog.ignores(&it));
            if catalog.discovers() && self.discovery.roots.contains(dir) && !is_ignored() {
                dir.parse::<RepoDir>()?;
            }
        }
        let mut search = Search {
            index: self,
            machine: Machine::new(),
            has_submodule: changed
                .iter()
                .any(|it| self.tree().submodules().contains_key(it)),
            changes: Changes::new(changed),
            has_version_file: changed
                .iter()
                .any(|file| version_file::NAMES.contains(&path::name(file))),
            used: HashSet::new(),
        };
        let mut selected = Vec::new();
        for project in catalog.configured() {
            let reasons = search.reasons(project, Listing::Configured);
            if reasons.is_empty() {
                continue;
            }
            match self.check_dir(project) {
                Ok(()) => selected.push(Selected {
                    project: project.clone(),
                    reasons,
                }),
                Err(Error::NoSuchDirectory(_)) => {}
                Err(error) => return Err(error),
            }
        }
        if catalog.discovers() {
            selected.extend(search.discover(catalog));
        }
        Ok(selected)
    }

    /// Whether there is something to run in the project's directory.
    pub(crate) fn check_dir(&self, project: &Project) -> Result<(), Error> {
        let dir = &project.id.dir;
        let real = self
            .tree()
            .resolve(path::of(dir))
            .ok_or_else(|| Error::OutsideRepository(dir.clone()))?
            .path;
        let is_there =
            self.holds_terraform(&real) || (has_scripts(project) && self.tree().is_dir(&real));
        if is_there {
            Ok(())
        } else {
            Err(Error::NoSuchDirectory(dir.clone()))
        }
    }

    /// Projects for those of `dirs` that discovery may take.
    fn discovered<'a>(
        &'a self,
        catalog: &'a Catalog,
        dirs: impl Iterator<Item = &'a str>,
    ) -> impl Iterator<Item = Project> {
        let taken: HashSet<_> = catalog
            .configured()
            .iter()
            .map(|project| &project.id.dir)
            .collect();
        let dirs = catalog.discovers().then_some(dirs);
        dirs.into_iter()
            .flatten()
            .filter_map(path::repo_dir)
            .filter(move |dir| !taken.contains(dir) && !catalog.ignores(dir))
            .map(|dir| {
                catalog.unlisted(dir.clone(), self.cloud_workspace(&dir).unwrap_or_default())
            })
    }

    fn cloud_workspace(&self, dir: &RepoDir) -> Option<Workspace> {
        let backend = self
            .module(path::of(dir), self.options.default_distribution)?
            .backend()?;
        if backend.kind != Backend::CLOUD {
            return None;
        }
        let workspaces = find(&backend.settings, "workspaces")?;
        let Expr::Object(workspaces) = &workspaces.value else {
            return None;
        };
        find(workspaces, "name")?.value.literal()?.parse().ok()
    }

    /// Whether a change to the modules and files that it uses plans a project.
    fn follows(&self, root: &Root) -> bool {
        match &self.options.autoplan_modules_from_projects {
            Some(patterns) => self
                .tree()
                .names(&root.dir)
                .any(|name| patterns.matches(&path::child(&root.dir, name))),
            None => self
                .options
                .autoplan_modules
                .unwrap_or(root.project.when_modified.is_none()),
        }
    }
}

impl Search<'_> {
    fn reasons(&mut self, project: &Project, listing: Listing) -> Vec<String> {
        let index = self.index;
        let root = index.root(project);
        let graph = index.input_graph(&root, Reach::Dependencies);
        let follows = index.follows(&root);
        let mut found: Vec<(&str, Origin)> = Vec::new();
        if listing == Listing::Configured {
            let patterns = project
                .when_modified
                .as_deref()
                .map_or_else(|| DEFAULT_WHEN_MODIFIED.clone(), Arc::from);
            let watch = Watch::Patterns(project.id.dir.clone(), patterns);
            found.extend(
                self.changes
                    .first(&watch, |_| true)
                    .map(|file| (file, Origin::Own)),
            );
        }
        // The operator's list speaks of Terraform's files. It cannot foresee what else a module reads.
        let counts = |file: &str| {
            let name = path::name(file);
            let is_terraforms = is_config_file(name) || is_settings_file(name);
            !index.pins.is_unrelated(file, index.tree())
                && (listing == Listing::Configured || !is_terraforms || is_listed(index, file))
        };
        // The files in a submodule are not listed, so what the project uses of it stands for them.
        let is_wanted = |submodule: &str, watch: &Watch| {
            let inner = match watch {
                Watch::Module(dir) => path::child(dir, "main.tf"),
                Watch::Path(path) => path.to_string(),
                Watch::Patterns(dir, patterns) => {
                    path::join(path::of(dir), &patterns[0]).unwrap_or_default()
                }
                Watch::Settings(_) | Watch::Entry(_) => return false,
            };
            let patterns = project
                .when_modified
                .as_deref()
                .unwrap_or(&DEFAULT_WHEN_MODIFIED);
            index.tree().submodules().contains_key(submodule)
                && matcher(&project.id.dir, patterns)(&inner)
        };
        let has_submodule = self.has_submodule && listing == Listing::Configured;
        let particular = if follows || has_submodule {
            index.follow(&root, &graph, &self.machine)
        } else {
            Followed::default()
        };
        let mut visit = |watch: &Watch, origin| {
            let applies = match origin {
                Origin::Own => project.when_modified.is_none(),
                Origin::Followed(_) => follows,
            };
            let file = (applies || has_submodule)
                .then(|| self.changes.first(watch, counts))
                .flatten();
            let Some(file) = file.filter(|file| applies || is_wanted(file, watch)) else {
                return;
            };
            if let Watch::Path(used) = watch {
                self.used.insert(used.clone());
            }
            if found.len() < MAX_REASONS && found.iter().all(|(known, _)| *known != file) {
                found.push((file, origin));
            }
        };
        index.for_each_watch(&root, &graph, &particular, &mut visit);
        let mut watches = index.watched_by_modules(project);
        if self.has_version_file && project.terraform_version.is_none() {
            version_file::watch(&root.dir, root.pin, index.tree(), &mut watches);
        }
        watches
            .iter()
            .for_each(|watch| visit(watch, Origin::Followed(0)));
        if found.is_empty()
            && follows
            && let Some(file) = index.left_to_unread_modules(&root, &self.changes)
        {
            return vec![format!("{file}, which a remote module may read")];
        }
        found
            .into_iter()
            .map(|(file, origin)| graph.explain(file, origin))
            .collect()
    }

    fn discover(&mut self, catalog: &Catalog) -> Vec<Selected> {
        let index = self.index;
        let mut selected = BTreeMap::new();
        for project in index.discovered(catalog, index.discovery.roots.iter().map(String::as_str)) {
            let reasons = self.reasons(&project, Listing::Discovered);
            if !reasons.is_empty() {
                selected.insert(project.id.dir.clone(), Selected { project, reasons });
            }
        }
        let with_scripts = has_scripts(&catalog.unlisted(RepoDir::default(), Workspace::default()));
        let mut owners = BTreeMap::new();
        for &file in self
            .changes
            .sorted
            .iter()
            .filter(|file| is_listed(index, file))
        {
            if let Some(dir) = self.owner(file, with_scripts) {
                owners.entry(dir).or_insert(file);
            }
        }
        for project in index.discovered(catalog, owners.keys().copied()) {
            let reasons = owners
                .get(path::of(&project.id.dir))
                .map(|file| (*file).to_owned())
                .into_iter()
                .collect();
            selected
                .entry(project.id.dir.clone())
                .or_insert(Selected { project, reasons });
        }
        selected.into_values().collect()
    }

    /// The project that Atlantis gives a file to by its place alone, where the code does not say otherwise.
    fn owner<'f>(&self, file: &'f str, with_scripts: bool) -> Option<&'f str> {
        let index = self.index;
        let is_root = |dir: &&str| index.discovery.roots.contains(*dir);
        let mut dir = path::parent(file);
        if path::name(dir) == "env" && !index.holds_terraform(dir) {
            dir = path::parent(dir);
        }
        if is_root(&dir) {
            return Some(dir);
        }
        if is_under_modules(dir) {
            let is_followed = index.options.autoplan_modules != Some(false)
                && index.discovery.called.contains(dir);
            let above = path::ancestors(dir).find(|dir| !is_under_modules(dir));
            return above.filter(|above| is_root(above) && !is_followed);
        }
        // Scripts can plan a directory that holds no Terraform.
        let is_free = !index.holds_terraform(dir)
            && !path::ancestors(file).any(|path| self.used.contains(path));
        (with_scripts && is_free && index.tree().is_dir(dir) && !is_config_file(path::name(file)))
            .then_some(dir)
    }
}

fn is_listed(index: &RepoIndex, file: &str) -> bool {
    !file.contains("terraform.tfstate")
        && !file.contains("tflint.hcl")
        && index.options.autoplan_file_list.matches(file)
}
