//! What a run starts from. A plan gets its commit and what this command's hooks have made. An apply gets what its own
//! plan left, at the same paths.

use std::{io, path::PathBuf, time::SystemTime};

use landfall_core::workflow::{BuiltIn, Workflow};

use super::{archive::Archive, place};
use crate::{
    Bundle, End, Files, RunSpec, Runner, Stage,
    error::Error,
    files::{Contents, Layer, Planned},
    hooks,
    session::{HomeChoice, RoomName},
};

pub struct Start {
    /// The checkout's path.
    pub root: PathBuf,
    pub home: HomeChoice,
    pub dated: Option<SystemTime>,
    /// Of this command.
    pub hooks: Option<Layer>,
    pub plan: Option<StoredPlan>,
}

pub enum StoredPlan {
    Layers {
        hooks: Option<Layer>,
        /// What of that outranks the hooks of the apply.
        rebuilt: Option<Box<Layer>>,
        steps: Vec<Layer>,
        planned: Box<Planned>,
    },
    Archive(Archive),
}

fn plan_again(why: impl Into<String>) -> End {
    End::PlanAgain { why: why.into() }
}

impl Start {
    pub async fn new(runner: &Runner, spec: &RunSpec, files: &Files) -> Result<Self, End> {
        let scope = spec.context.scope.id();
        let shared = runner
            .checkouts
            .shared_path(&scope, &spec.project.workspace);
        let own = runner.checkouts.own_path(&scope, &spec.project);
        let mut start = Self {
            root: if spec.needs_own_path { &own } else { &shared }.clone(),
            home: HomeChoice {
                room: RoomName::of(scope.repo(), &spec.project),
                is_real: false,
            },
            dated: spec.dated,
            hooks: hooks::layer_of(files.hooks.as_ref())?,
            plan: None,
        };
        if !matches!(spec.stage, Stage::Apply { .. }) {
            return Ok(start);
        }

        let bundle = files
            .plan
            .clone()
            .ok_or_else(|| plan_again("the plan is no longer stored"))?;
        let hooks = start.hooks.clone();
        let plan = tokio::task::spawn_blocking(move || StoredPlan::read(&bundle, hooks.as_ref()))
            .await
            .map_err(Error::from)?
            .map_err(|cause| plan_again(format!("the stored plan cannot be read: {cause}")))?;
        let (dir, has_plan_file) = match &plan {
            StoredPlan::Layers { planned, .. } => {
                start.home = planned.home.clone();
                start.dated = planned.dated;
                (&planned.dir, planned.has_plan_file)
            }
            StoredPlan::Archive(Archive { manifest, .. }) => (&manifest.dir, manifest.has_plan),
        };
        let dir_in = |root: &PathBuf| place::project_dir(root, &spec.project.dir);
        start.root = [own, shared].into_iter().find(|root| dir_in(root) == *dir).ok_or_else(|| {
            plan_again(format!(
                "the plan was made in {} and would be applied in {}, which Terraform cannot do safely; the \
                 repository has been renamed, or the replicas differ in --data-dir",
                dir.display(),
                dir_in(&start.root).display()
            ))
        })?;
        let applies_file =
            |it: &Workflow| it.apply.iter().any(|step| super::is(step, BuiltIn::Apply));
        if !has_plan_file && spec.workflow.as_ref().is_none_or(applies_file) {
            return Err(plan_again("the plan stage left no file at $PLANFILE"));
        }
        start.plan = Some(plan);
        Ok(start)
    }

    pub fn planned(&self) -> Option<&Planned> {
        match &self.plan {
            Some(StoredPlan::Layers { planned, .. }) => Some(planned),
            _ => None,
        }
    }

    /// What the plan's steps have made.
    pub fn steps(&self) -> &[Layer] {
        match &self.plan {
            Some(StoredPlan::Layers { steps, .. }) => steps,
            _ => &[],
        }
    }

    fn hooks_of_plan(&self) -> Option<&Layer> {
        match &self.plan {
            Some(StoredPlan::Layers { hooks, .. }) => hooks.as_ref(),
            _ => None,
        }
    }

    /// The hooks of an apply renew the texts that the plan's hooks made, such as a token. An archive stays as it was
    /// planned, since building it again gives other bytes, and so does all that the plan itself made.
    pub fn checkout_layers(&self) -> Vec<Layer> {
        let rebuilt = match &self.plan {
            Some(StoredPlan::Layers { rebuilt, .. }) => rebuilt.as_deref(),
            _ => None,
        };
        let hooks = self.hooks_of_plan().into_iter().chain(&self.hooks);
        hooks.chain(rebuilt).chain(self.steps()).cloned().collect()
    }

    /// Hooks and steps keep credentials in the same files of the home, so there the newest win.
    pub fn home_layers(&self) -> Vec<Layer> {
        let planned = self.hooks_of_plan().into_iter().chain(self.steps());
        planned.chain(&self.hooks).cloned().collect()
    }
}

impl StoredPlan {
    fn read(bundle: &Bundle, hooks_of_apply: Option<&Layer>) -> io::Result<Self> {
        if let Some(tar) = bundle.archive() {
            return Archive::open(tar).map(Self::Archive);
        }
        let Contents {
            hooks,
            steps,
            planned,
        } = bundle.contents()?;
        let planned = Box::new(planned.ok_or_else(|| io::Error::other("it is no plan"))?);
        let rebuilt = match (&hooks, hooks_of_apply) {
            (Some(planned), Some(later)) => planned.rebuilt_by(later)?.map(Box::new),
            _ => None,
        };
        Ok(Self::Layers {
            hooks,
            rebuilt,
            steps,
            planned,
        })
    }

    pub fn replaced(&self) -> &[String] {
        match self {
            Self::Layers { planned, .. } => &planned.replaced,
            Self::Archive(archive) => &archive.manifest.replaced,
        }
    }
}
