//! What is timed.

use std::{fmt, time::Duration};

use crate::cloud::Limits;

pub struct Workload {
    pub title: &'static str,
    /// The provider and its resources, in every project.
    pub body: &'static str,
    /// The repository has at least this many projects, and more if the rounds need them.
    pub projects: usize,
    /// Files of 2 kB that have nothing to do with Terraform.
    pub other_files: usize,
    /// How many modules each project calls from other repositories, by tag.
    pub git_modules: usize,
    pub workflow: Workflow,
    /// How the cloud behaves during a push, which must then refresh 300 resources. Otherwise it answers at once.
    pub cloud: Option<Limits>,
    pub steps: &'static [Step],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Workflow {
    BuiltIn,
    /// `run` steps that call Terraform.
    Script,
    /// A `run` step that calls Terragrunt.
    Terragrunt,
}

/// A push or an apply acts on the pull requests of the last `Open`.
#[derive(Clone, Copy)]
pub enum Step {
    Open {
        pulls: usize,
        projects: usize,
    },
    Push,
    /// Changes only the first of each pull request's projects.
    PushToOne,
    Apply,
}

impl Step {
    pub const fn open(projects: usize) -> Self {
        Self::Open { pulls: 1, projects }
    }

    pub fn fresh_projects(&self) -> usize {
        match self {
            Self::Open { pulls, projects } => pulls * projects,
            Self::Push | Self::PushToOne | Self::Apply => 0,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open {
                pulls: 1,
                projects: 1,
            } => f.write_str("open"),
            Self::Open { pulls: 1, projects } => write!(f, "open, {projects} projects"),
            Self::Open { pulls, .. } => write!(f, "open {pulls} at once"),
            Self::Push => f.write_str("push"),
            Self::PushToOne => f.write_str("push to one"),
            Self::Apply => f.write_str("apply"),
        }
    }
}

pub const SMALL: Workload = Workload {
    title: "One project",
    body: include_str!("null.tf"),
    projects: 30,
    other_files: 0,
    git_modules: 0,
    workflow: Workflow::BuiltIn,
    cloud: None,
    steps: &[Step::open(1), Step::Push, Step::Apply],
};

pub const MONOREPO: Workload = Workload {
    title: "One project among 1,000, in 22,000 files",
    projects: 1000,
    other_files: 20_000,
    steps: &[Step::open(1), Step::Push],
    ..SMALL
};

pub const WIDE: Workload = Workload {
    title: "50 projects in one pull request",
    projects: 400,
    steps: &[Step::open(50), Step::Push, Step::PushToOne],
    ..SMALL
};

pub const BURST: Workload = Workload {
    title: "20 pull requests at once",
    projects: 200,
    other_files: 2000,
    steps: &[Step::Open {
        pulls: 20,
        projects: 1,
    }],
    ..SMALL
};

pub const AWS: Workload = Workload {
    title: "The AWS provider",
    body: include_str!("aws.tf"),
    projects: 60,
    steps: &[Step::open(1), Step::Push, Step::open(6)],
    ..SMALL
};

pub const SCRIPT: Workload = Workload {
    title: "A script that calls Terraform, on the AWS provider",
    workflow: Workflow::Script,
    steps: &[Step::open(1), Step::Push],
    ..AWS
};

pub const TERRAGRUNT: Workload = Workload {
    title: "A script that calls Terragrunt, on the AWS provider",
    workflow: Workflow::Terragrunt,
    ..SCRIPT
};

pub const MODULES: Workload = Workload {
    title: "20 projects that each call 10 git modules",
    git_modules: 10,
    steps: &[Step::open(20), Step::Push],
    ..SMALL
};

const SLOW: Limits = Limits {
    latency: Duration::from_millis(150),
    calls_per_second: None,
};

pub const REFRESH: Workload = Workload {
    title: "300 AWS resources, which the push refreshes at 0.15 s a call",
    body: include_str!("parameters.tf"),
    cloud: Some(SLOW),
    steps: &[Step::open(1), Step::Apply, Step::Push],
    ..SMALL
};

pub const THROTTLED: Workload = Workload {
    title: "The same, with at most 40 calls a second",
    cloud: Some(Limits {
        calls_per_second: Some(40),
        ..SLOW
    }),
    ..REFRESH
};

pub const HUGE: Workload = Workload {
    title: "400 projects in one pull request",
    steps: &[Step::open(400)],
    ..SMALL
};
