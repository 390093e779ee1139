//! A repository's `atlantis.yaml`, before the server's rules are applied to it.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    SchemaParts,
    steps::{self, RawWorkflows},
    values::{Autodiscover, ExactVersion, RepoLocks, Silenced, SlashRegex},
    yaml::{At, ConfigError, Source},
};
use crate::{
    ApplyMode, InvalidName, ProjectName, RepoDir, Requirement, Workspace,
    patterns::{DirGlob, FilePatterns, PatternError},
    version::Distribution,
    workflow::{Step, Workflow},
};

#[derive(Debug, Clone)]
pub struct RepoConfig {
    pub(super) source: Source,
    pub(super) top: RawRepoConfig,
    pub(super) workflows: BTreeMap<String, Workflow>,
    /// Each distinct `branch` filter, compiled once.
    branches: HashMap<String, SlashRegex>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "atlantis.yaml")]
pub(super) struct RawRepoConfig {
    /// The format's version.
    #[schemars(extend("enum" = [2, 3]))]
    version: At<i64>,
    /// The root modules of the repository.
    pub projects: Option<Vec<RawProject>>,
    /// Workflows by name, as in `repos.yaml`. Needs `allow_custom_workflows`.
    pub workflows: Option<At<RawWorkflows>>,
    /// Merge once every project is applied. Default: `--automerge`.
    pub automerge: Option<bool>,
    /// Plan projects at the same time. Default: `--parallel-plan`.
    pub parallel_plan: Option<bool>,
    /// Apply the projects of one group at the same time. Default: `--parallel-apply`.
    pub parallel_apply: Option<bool>,
    /// In a parallel run, a failure stops the later groups. Default: false.
    pub abort_on_execution_order_fail: Option<bool>,
    /// Finding projects that are not listed.
    pub autodiscover: Option<Autodiscover>,
    /// A `-p` expression that matches several projects must start with one of these. Default: any.
    pub allowed_regexp_prefixes: Option<Vec<String>>,
    /// The projects' default. Ignored unless it is an allowed override.
    pub delete_source_branch_on_merge: Option<bool>,
    /// The projects' default. Ignored unless it is an allowed override.
    pub repo_locks: Option<RepoLocks>,
    /// The projects' default. Ignored unless it is an allowed override.
    pub silence_pr_comments: Option<Vec<Silenced>>,
    /// The projects' default. Must be an allowed override.
    pub apply_mode: Option<At<ApplyMode>>,
    /// Accepted, with no effect.
    #[serde(rename = "emoji_reaction")]
    _emoji_reaction: Option<String>,
    /// Accepted, with no effect: policies belong to the server.
    #[serde(rename = "policies")]
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    _policies: Option<serde::de::IgnoredAny>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RawProject {
    /// Relative to the repository's root. A glob stands for each matching directory that holds Terraform.
    pub dir: At<ProjectDir>,
    /// What `-p` selects. Unique; dropped when `dir` is a glob.
    #[schemars(with = "Option<String>")]
    pub name: Option<At<ProjectName>>,
    /// Default: `default`.
    workspace: Option<WorkspaceOrDefault>,
    /// `/regex/`: the project exists only for pull requests into a matching branch.
    branch: Option<At<String>>,
    /// A workflow of this file or of the server's. Must be an allowed override.
    pub workflow: Option<At<String>>,
    /// An exact version, which outranks version files and `required_version`.
    pub terraform_version: Option<ExactVersion>,
    /// Default: `--default-tf-distribution`.
    #[schemars(with = "Option<String>", extend("enum" = ["terraform", "opentofu", null]))]
    pub terraform_distribution: Option<Distribution>,
    /// When the project is planned without being named.
    pub autoplan: Option<Autoplan>,
    /// Replaces the server's list. Must be an allowed override.
    pub plan_requirements: Option<At<Vec<Requirement>>>,
    /// Replaces the server's list. Must be an allowed override.
    pub apply_requirements: Option<At<Vec<Requirement>>>,
    /// Replaces the server's list. Must be an allowed override.
    pub import_requirements: Option<At<Vec<Requirement>>>,
    /// Lower groups run first. Default: 0.
    pub execution_order_group: Option<i64>,
    /// The names of the projects that must be applied before this one.
    pub depends_on: Option<Vec<String>>,
    /// Delete the branch after an automerge. Must be an allowed override.
    pub delete_source_branch_on_merge: Option<At<bool>>,
    /// The older form of `repo_locks`: false disables locks. Must be an allowed override.
    pub repo_locking: Option<At<bool>>,
    /// The project's lock. Must be an allowed override.
    pub repo_locks: Option<At<RepoLocks>>,
    /// Whether policies are checked. Ignored unless it is an allowed override.
    pub policy_check: Option<bool>,
    /// Judge the policy stage by the output of its steps. Must be an allowed override.
    pub custom_policy_check: Option<At<bool>>,
    /// The commands whose results are left out of comments. Must be an allowed override.
    pub silence_pr_comments: Option<At<Vec<Silenced>>>,
    /// Whether the plan is applied before or after the merge. Must be an allowed override.
    pub apply_mode: Option<At<ApplyMode>>,
}

impl RawProject {
    pub fn workspace(&self) -> Workspace {
        self.workspace.clone().map(|it| it.0).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Autoplan {
    /// False leaves the project to `plan` comments. Default: true.
    pub enabled: Option<bool>,
    /// Dockerignore-style patterns, relative to `dir`, of the files that select the project. Default: all its inputs.
    pub when_modified: Option<Vec<FilePattern>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(super) struct FilePattern(pub String);

impl TryFrom<String> for FilePattern {
    type Error = PatternError;

    fn try_from(pattern: String) -> Result<Self, PatternError> {
        FilePatterns::new(&[&pattern]).map(|_| Self(pattern))
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(super) enum ProjectDir {
    One(#[schemars(with = "String")] RepoDir),
    Glob(#[schemars(with = "String")] DirGlob),
}

impl TryFrom<String> for ProjectDir {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.is_empty() {
            return Err("`dir` is empty; write `.` for the repository's root".to_owned());
        }
        if text.split('/').any(|name| name == "..") {
            return Err(format!("{text:?} cannot contain `..`"));
        }
        let dir: RepoDir = text
            .parse()
            .map_err(|error: InvalidName| error.to_string())?;
        if DirGlob::is_glob(&text) {
            return DirGlob::new(dir.as_str())
                .map(Self::Glob)
                .map_err(|error| error.to_string());
        }
        Ok(Self::One(dir))
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct WorkspaceOrDefault(#[schemars(with = "String")] Workspace);

impl TryFrom<String> for WorkspaceOrDefault {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        if text.is_empty() {
            Ok(Self(Workspace::default()))
        } else {
            text.parse().map(Self)
        }
    }
}

impl RepoConfig {
    pub fn parse(text: &str, file_name: &str) -> Result<Self, ConfigError> {
        let source = Source::new(text, file_name)?;
        let top: RawRepoConfig = source
            .read()?
            .ok_or_else(|| source.error("the file is empty; it needs at least `version: 3`"))?;
        let mut workflows = steps::workflows(
            top.workflows
                .clone()
                .map(|raw| raw.value)
                .unwrap_or_default(),
        );
        match top.version.value {
            3 => {}
            2 => workflows
                .values_mut()
                .try_for_each(unquote_commands)
                .map_err(|problem| source.error(problem))?,
            other => {
                return Err(source.error_at(
                    &top.version,
                    format!("`version` must be 3 or 2, not {other}"),
                ));
            }
        }
        for project in top.projects.iter().flatten() {
            if let Some(name) = &project.name {
                name.check_beside(&project.workspace())
                    .map_err(|error| source.error_at(name, error))?;
            }
        }
        let mut branches = HashMap::new();
        for branch in top
            .projects
            .iter()
            .flatten()
            .filter_map(|project| project.branch.as_ref())
        {
            if !branches.contains_key(&branch.value) {
                let regex = branch
                    .value
                    .clone()
                    .try_into()
                    .map_err(|error| source.error_at(branch, error))?;
                branches.insert(branch.value.clone(), regex);
            }
        }
        Ok(Self {
            source,
            top,
            workflows,
            branches,
        })
    }

    pub fn schema(parts: SchemaParts) -> serde_json::Value {
        super::schema_of::<RawRepoConfig>(parts)
    }

    pub(super) fn projects_on(&self, base_branch: &str) -> impl Iterator<Item = &RawProject> {
        self.top.projects.iter().flatten().filter(move |project| {
            SlashRegex::admits(
                project
                    .branch
                    .as_ref()
                    .map(|branch| &self.branches[&branch.value]),
                base_branch,
            )
        })
    }
}

/// Version 2 split a command into words and joined them again, and files of that age depend on losing their quotes.
fn unquote_commands(workflow: &mut Workflow) -> Result<(), String> {
    for step in workflow.plan.iter_mut().chain(&mut workflow.apply) {
        if let Step::Run { script, .. } = step {
            let words = shlex::split(&script.command);
            script.command = words
                .ok_or_else(|| format!("a quote is left open in {:?}", script.command))?
                .join(" ");
        }
    }
    Ok(())
}
