//! Which projects `-d`, `-w` and `-p` name.

use std::collections::{BTreeSet, HashSet};

use landfall_core::{
    Project, RepoDir, comment::Target, config::Catalog, patterns::DirGlob, suggest,
};
use regex::Regex;

use crate::{Error, RepoIndex, Selected, error::listed, path};

impl RepoIndex {
    /// An empty list means that the command is to be ignored in silence. `changed` is given for a plan, which
    /// `--restrict-file-list` may then refuse.
    pub fn targeted(
        &self,
        catalog: &Catalog,
        target: &Target,
        changed: Option<&[String]>,
    ) -> Result<Vec<Selected>, Error> {
        let mut projects = match &target.project {
            Some(name) => self.by_name(catalog, name, target)?,
            None => self.by_place(catalog, target)?,
        };
        projects
            .iter()
            .try_for_each(|project| self.check_dir(project))?;
        if self.options.restrict_file_list
            && !projects.is_empty()
            && let Some(changed) = changed
        {
            self.restrict(catalog, target, changed, &mut projects)?;
        }
        Ok(projects.into_iter().map(Selected::from).collect())
    }

    fn is_silent(&self, catalog: &Catalog) -> bool {
        self.options.silence_no_projects && !catalog.configured().is_empty()
    }

    fn by_name(
        &self,
        catalog: &Catalog,
        wanted: &str,
        target: &Target,
    ) -> Result<Vec<Project>, Error> {
        if !catalog.has_file() {
            return Err(Error::NameWithoutConfig);
        }
        // Only the API gives a place as well, and it means the name literally.
        let is_pattern =
            self.options.enable_regexp_cmd && target.dir.is_none() && target.workspace.is_none();
        let pattern = is_pattern
            .then(|| Regex::new(&format!("^(?:{wanted})$")))
            .transpose();
        let pattern = pattern.map_err(|error| Error::BadPattern {
            pattern: wanted.into(),
            problem: error.to_string(),
        })?;
        let named = || {
            catalog
                .configured()
                .iter()
                .filter_map(|it| Some((it.id.name.as_ref()?.as_str(), it)))
        };
        let mut projects: Vec<_> = named()
            .filter(|(name, _)| {
                pattern
                    .as_ref()
                    .map_or(*name == wanted, |pattern| pattern.is_match(name))
            })
            .filter(|(_, project)| target.dir.as_ref().is_none_or(|dir| *dir == project.id.dir))
            .filter(|(_, project)| {
                target
                    .workspace
                    .as_ref()
                    .is_none_or(|workspace| *workspace == project.id.workspace)
            })
            .map(|(_, project)| project.clone())
            .collect();
        let prefixes = catalog.allowed_regexp_prefixes();
        let mut hint = None;
        if projects.len() > 1
            && !prefixes.is_empty()
            && !prefixes.iter().any(|prefix| wanted.starts_with(prefix))
        {
            projects.clear();
            hint = Some(format!(
                ". A pattern for several must start with one of {}",
                listed(prefixes)
            ));
        }
        if projects.is_empty() && !self.is_silent(catalog) {
            let hint = hint.unwrap_or_else(|| suggest::hint(wanted, named().map(|(name, _)| name)));
            return Err(Error::NoSuchProject {
                name: wanted.to_owned(),
                hint,
            });
        }
        Ok(projects)
    }

    fn by_place(&self, catalog: &Catalog, target: &Target) -> Result<Vec<Project>, Error> {
        let dir = target.dir.clone().unwrap_or_default();
        let workspace = target.workspace.clone().unwrap_or_default();
        let glob = DirGlob::is_glob(dir.as_str())
            .then(|| DirGlob::new(dir.as_str()).ok())
            .flatten();
        let is_there = |project: &&Project| {
            project.id.dir == dir || glob.as_ref().is_some_and(|it| it.matches(&project.id.dir))
        };
        let there: Vec<_> = catalog.configured().iter().filter(is_there).collect();
        let projects: Vec<_> = there
            .iter()
            .filter(|it| it.id.workspace == workspace)
            .map(|&it| it.clone())
            .collect();
        if projects.len() > 1 && glob.is_none() {
            return Err(Error::Ambiguous {
                dir,
                workspace,
                names: listed(projects.iter().map(|project| &project.id)),
            });
        }
        let is_ignored = there.is_empty()
            && target.dir.is_some()
            && catalog.discovers()
            && catalog.ignores(&dir);
        if !projects.is_empty() || is_ignored || self.is_silent(catalog) {
            return Ok(projects);
        }
        if !there.is_empty() {
            let configured = listed(
                there
                    .iter()
                    .map(|project| &project.id.workspace)
                    .collect::<BTreeSet<_>>(),
            );
            return Err(Error::WorkspaceNotConfigured {
                dir,
                workspace,
                configured,
            });
        }
        let literal = catalog.unlisted(dir, workspace);
        if let Some(glob) = glob
            && self.check_dir(&literal).is_err()
        {
            let mut found: Vec<_> = self
                .all(catalog)
                .into_iter()
                .map(|selected| selected.project)
                .collect();
            found.retain(|it| glob.matches(&it.id.dir) && it.id.workspace == literal.id.workspace);
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(vec![literal])
    }

    fn restrict(
        &self,
        catalog: &Catalog,
        target: &Target,
        changed: &[String],
        projects: &mut Vec<Project>,
    ) -> Result<(), Error> {
        let changed_dirs: BTreeSet<_> = changed.iter().map(|file| path::parent(file)).collect();
        let is_changed = |dir: &RepoDir| changed_dirs.contains(path::of(dir));
        // A project that is planned for a module's sake must be open to planning again.
        if let Some(dir) = target.dir.as_ref().filter(|dir| !is_changed(dir))
            && !self
                .reached(catalog, changed)?
                .iter()
                .any(|reached| reached.project.id.dir == *dir)
        {
            return Err(Error::DirectoryNotChanged(dir.clone()));
        }
        if target.project.is_some() {
            let own: HashSet<_> = projects
                .iter()
                .map(|project| path::of(&project.id.dir))
                .collect();
            let outside: Vec<_> = changed_dirs
                .iter()
                .filter(|dir| !own.contains(*dir))
                .map(|dir| path::shown(dir))
                .collect();
            if !outside.is_empty() {
                return Err(Error::ChangesOutsideProject(listed(outside)));
            }
            if projects.len() > 1 {
                projects.retain(|project| is_changed(&project.id.dir));
            }
        }
        Ok(())
    }
}
