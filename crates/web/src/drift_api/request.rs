//! What the drift routes are asked.

use std::str::FromStr;

use landfall_core::{RepoDir, RepoId, comment::Target};
use landfall_engine::{ApiCall, Engine, RemedyCall};
use landfall_model::drift::Check;
use serde::Deserialize;

use super::{Failure, name_of};
use crate::{Problem, api::as_go_reads, parameters};

pub struct Mistake {
    pub field: String,
    pub message: String,
}

fn mistake(field: &str, message: impl ToString) -> Mistake {
    Mistake {
        field: field.to_owned(),
        message: message.to_string(),
    }
}

fn parsed<T: FromStr<Err: ToString>>(field: &'static str, text: &str) -> Result<T, Mistake> {
    if text.is_empty() {
        Err(mistake(field, "it is required"))
    } else {
        text.parse().map_err(|error| mistake(field, error))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Body {
    pub repository: String,
    #[serde(rename = "type")]
    forge: String,
    #[serde(rename = "ref")]
    git_ref: String,
    base_branch: Option<String>,
    projects: Vec<String>,
    paths: Vec<Place>,
    pub include_plan_output: bool,
    action: Option<String>,
    workspaces: Vec<String>,
    drift_only: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Place {
    directory: String,
    workspace: Option<String>,
}

/// Which projects there are depends on the branch, and these names do not tell it.
fn may_be_no_branch(name: &str) -> bool {
    let is_commit = name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let numbers: Vec<_> = name
        .trim_start_matches('v')
        .split(['-', '+'])
        .next()
        .unwrap_or_default()
        .split('.')
        .collect();
    let is_version =
        numbers.len() > 1 && numbers.iter().all(|number| number.parse::<u64>().is_ok());
    is_commit
        || is_version
        || name.starts_with("refs/tags/")
        || ["prod", "production", "latest", "stable", "release"].contains(&name)
}

impl Body {
    /// `own` are the fields that only this one of the two routes takes.
    pub fn parse(bytes: &[u8], own: &[&str]) -> Result<Self, Mistake> {
        let shared = [
            "repository",
            "type",
            "ref",
            "base_branch",
            "projects",
            "paths",
        ];
        let known = [&shared, own].concat();
        let value = as_go_reads(serde_json::from_slice(bytes).map_err(|it| mistake("body", it))?);
        let mut given = value.as_object().into_iter().flat_map(|it| it.keys());
        if let Some(field) = given.find(|field| !known.contains(&field.as_str())) {
            let advice = parameters::advice(field, &known);
            return Err(mistake(
                field,
                format!("this route has no such field; {advice}"),
            ));
        }
        serde_json::from_value(value).map_err(|error| mistake("body", error))
    }

    pub fn warning(&self) -> Option<&'static str> {
        (self.action.as_deref() == Some("apply") && self.drift_only == Some(false))
            .then_some("`drift_only` has no effect on an apply, which takes only drifted projects.")
    }

    pub fn detection(&self) -> Result<ApiCall, Mistake> {
        match self.projects.is_empty() || self.paths.is_empty() {
            true => self.call(false),
            false => Err(mistake("projects", "give projects or paths, not both")),
        }
    }

    pub fn remedy(&self) -> Result<RemedyCall, Mistake> {
        let applies = match self.action.as_deref() {
            None | Some("plan") => false,
            Some("apply") => true,
            Some(_) => return Err(mistake("action", "it must be plan or apply")),
        };
        let workspaces = self
            .workspaces
            .iter()
            .map(|name| parsed("workspaces", name))
            .collect::<Result<_, _>>()?;
        Ok(RemedyCall {
            call: self.call(applies)?,
            workspaces,
            drift_only: self.drift_only.unwrap_or(false),
        })
    }

    fn call(&self, applies: bool) -> Result<ApiCall, Mistake> {
        let repo = parsed("repository", &self.repository)?;
        let forge = parsed("type", &self.forge)?;
        let git_ref: String = parsed("ref", &self.git_ref)?;
        if self.base_branch.is_none() && may_be_no_branch(&git_ref) {
            return Err(mistake(
                "base_branch",
                "it is required when ref may be a commit or a tag",
            ));
        }
        let named = |name: &String| Target {
            project: Some(name.clone()),
            ..Target::default()
        };
        let mut targets: Vec<_> = self.projects.iter().map(named).collect();
        for Place {
            directory,
            workspace,
        } in &self.paths
        {
            if directory.starts_with('/') || directory.contains(['*', '?', '[']) {
                return Err(mistake(
                    "paths",
                    "a directory is relative to the repository, and is no pattern",
                ));
            }
            let workspace = workspace
                .as_deref()
                .map(|name| parsed("paths", name))
                .transpose()?;
            targets.push(Target {
                dir: Some(parsed("paths", directory)?),
                workspace,
                project: None,
            });
        }
        Ok(ApiCall {
            forge,
            repo,
            git_ref,
            pull: None,
            base_branch: self.base_branch.clone(),
            targets,
            applies,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Lookup {
    pub repository: String,
    #[serde(rename = "type")]
    forge: String,
    project: Option<String>,
    path: Option<RepoDir>,
    workspace: Option<String>,
    #[serde(rename = "ref")]
    git_ref: Option<String>,
    base_branch: Option<String>,
    pub id: Option<String>,
    pub limit: Option<u32>,
}

impl Lookup {
    pub(super) fn repo(&self, engine: &Engine) -> Result<RepoId, Failure> {
        let name = parsed("repository", &self.repository).map_err(Failure::Mistake)?;
        let repo = engine.repo_of_call(
            &parsed::<String>("type", &self.forge).map_err(Failure::Mistake)?,
            &name,
        )?;
        match engine.settings.pulls.repo_allowlist.allows(&repo) {
            true => Ok(repo),
            false => {
                Err(Problem::new(axum::http::StatusCode::FORBIDDEN, "repo not allowlisted").into())
            }
        }
    }

    pub fn matches(&self, check: &Check) -> bool {
        let fits = |wanted: &Option<String>, actual: &str| {
            wanted
                .as_deref()
                .is_none_or(|wanted| wanted.trim_start_matches("refs/heads/") == actual)
        };
        fits(&self.project, name_of(&check.project))
            && self
                .path
                .as_ref()
                .is_none_or(|dir| *dir == check.project.dir)
            && fits(&self.workspace, check.project.workspace.as_str())
            && fits(&self.git_ref, &check.git_ref)
            && fits(&self.base_branch, &check.base_branch)
    }
}
