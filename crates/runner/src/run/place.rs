//! Where a project's files lie.

use std::{
    fs,
    path::{Path, PathBuf},
};

use landfall_core::{ProjectId, RepoDir};

use crate::{
    disk,
    error::{At, Error, Result},
    files::{OwnFiles, Roots},
};

pub const TERRAGRUNT_CACHE: &str = ".terragrunt-cache";

#[derive(Clone)]
pub struct Place {
    pub root: PathBuf,
    pub dir: PathBuf,
    pub plan_file: PathBuf,
    pub show_file: PathBuf,
    pub policy_file: PathBuf,
    pub names: OwnFiles,
    relative: RepoDir,
}

pub fn project_dir(root: &Path, dir: &RepoDir) -> PathBuf {
    match dir.is_root() {
        true => root.to_owned(),
        false => root.join(dir.as_str()),
    }
}

impl OwnFiles {
    /// As Atlantis has them, unless the repository or a hook has a file of that name in `dir`.
    pub fn free_in(dir: Option<&Path>, project: &ProjectId) -> Self {
        let stem = match &project.name {
            Some(name) => format!("{}-{}", name.as_str().replace('/', "::"), project.workspace),
            None => project.workspace.to_string(),
        };
        let free = |end: &str| {
            let mut stem = stem.clone();
            let is_taken =
                |name: String| dir.is_some_and(|dir| dir.join(name).symlink_metadata().is_ok());
            while is_taken(format!("{stem}{end}")) {
                stem.push_str(".landfall");
            }
            stem + end
        };
        Self {
            plan: free(".tfplan"),
            show: free(".json"),
            policy: free("-policyout.json"),
        }
    }
}

impl Place {
    pub fn new(root: &Path, roots: &Roots, dir: &RepoDir, names: OwnFiles) -> Self {
        let plans = roots.plans.as_deref().unwrap_or(root);
        let own = project_dir(root, dir);
        Self {
            root: root.to_owned(),
            plan_file: project_dir(plans, dir).join(&names.plan),
            show_file: own.join(&names.show),
            policy_file: own.join(&names.policy),
            dir: own,
            names,
            relative: dir.clone(),
        }
    }

    pub fn check(&self) -> Result<()> {
        let problem = match self.dir.canonicalize() {
            Ok(real) if !real.starts_with(&self.root) => {
                "is a link that leads out of the repository"
            }
            Ok(real) if real.is_dir() => return Ok(()),
            _ => "does not exist",
        };
        Err(Error(format!(
            "the directory {:?} {problem}",
            self.relative.as_str()
        )))
    }

    /// Leaves the plan file's folder, and no plan in it.
    pub fn discard_plan(&self) -> Result<()> {
        let folder = self.plan_file.parent().unwrap_or(&self.dir);
        fs::create_dir_all(folder)
            .and_then(|()| disk::remove(&self.plan_file))
            .at(&self.plan_file)
    }
}
