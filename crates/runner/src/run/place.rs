//! Where a project's files lie.

use std::{
    fs,
    path::{Path, PathBuf},
};

use landfall_core::{RepoDir, Workspace};

use crate::{
    Checkout, RunSpec, disk,
    error::{At, Error, Result},
    host::Host,
    sandbox::Access,
    session::Session,
};

pub const LOCK_FILE: &str = ".terraform.lock.hcl";
pub const TERRAGRUNT_CACHE: &str = ".terragrunt-cache";
/// Names the commit that a stack's units were generated from.
pub const STACK_STAMP: &str = ".landfall-commit";

#[derive(Clone)]
pub struct Place {
    pub root: PathBuf,
    pub dir: PathBuf,
    pub plan_file: PathBuf,
    pub show_file: PathBuf,
    pub policy_file: PathBuf,
    pub workspace: Workspace,
    relative: RepoDir,
}

impl Place {
    pub fn new(
        host: &Host,
        spec: &RunSpec,
        checkout: &Checkout,
        session: &mut Session,
    ) -> Result<Self> {
        let project = &spec.project;
        let within = |root: &Path| {
            if project.dir.is_root() {
                root.to_owned()
            } else {
                root.join(project.dir.as_str())
            }
        };
        let dir = within(checkout.path());
        let mut plan_dir = dir.clone();
        if let Some(shared) = &host.settings.share_plan_dir {
            let root = shared
                .join(host.scope_path(&spec.context.scope.id()))
                .join(project.workspace.as_str());
            fs::create_dir_all(&root).at(&root)?;
            session.policy.set(&root, Access::Write);
            session.files.set(&root, Access::Write);
            plan_dir = within(&root);
        }
        let stem = match &project.name {
            Some(name) => format!("{}-{}", name.as_str().replace('/', "::"), project.workspace),
            None => project.workspace.to_string(),
        };
        Ok(Self {
            root: checkout.path().to_owned(),
            plan_file: plan_dir.join(format!("{stem}.tfplan")),
            show_file: dir.join(format!("{stem}.json")),
            policy_file: dir.join(format!("{stem}-policyout.json")),
            dir,
            workspace: project.workspace.clone(),
            relative: project.dir.clone(),
        })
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
