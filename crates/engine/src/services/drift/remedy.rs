//! Plans or applies a branch again where drift was found. An apply passes the same gate as any other.

use anyhow::Result;
use landfall_core::{
    BranchRun, ProjectId, Workspace,
    comment::{CommandName, Target},
};
use landfall_model::{Conclusion, drift::Check};

use super::{admit, again, check, summarise_drift};
use crate::{ApiCall, ApiError, Engine, services::api};

pub struct RemedyCall {
    /// With no targets, it is for every project that has a result on its ref.
    pub call: ApiCall,
    pub workspaces: Vec<Workspace>,
    pub drift_only: bool,
}

pub struct Remedy {
    pub project: ProjectId,
    pub before: Option<Check>,
    pub after: Option<Check>,
    /// The text of the plan or the apply, or why there was none.
    pub output: Result<String, String>,
}

/// Unlike a comment's target, a filter matches everything in what it leaves out.
fn matches(filter: &Target, id: &ProjectId) -> bool {
    filter
        .project
        .as_deref()
        .is_none_or(|name| id.name.as_ref().is_some_and(|own| own.as_str() == name))
        && filter.dir.as_ref().is_none_or(|dir| *dir == id.dir)
        && filter
            .workspace
            .as_ref()
            .is_none_or(|workspace| *workspace == id.workspace)
}

fn exactly(id: &ProjectId) -> Target {
    Target {
        dir: Some(id.dir.clone()),
        workspace: Some(id.workspace.clone()),
        project: id.name.as_ref().map(ToString::to_string),
    }
}

struct Remediation<'a> {
    engine: &'a Engine,
    branch: BranchRun,
    /// The latest results for the projects that the call is about.
    known: Vec<Check>,
}

impl Engine {
    pub async fn remedy_drift(&self, asked: RemedyCall) -> Result<Vec<Remedy>, ApiError> {
        let RemedyCall {
            call,
            workspaces,
            drift_only,
        } = asked;
        let branch = admit(self, &call).await?;
        let mut known = self.queries().drift_in(&branch.id.repo, None).await?;
        known.retain(
            |Check {
                 git_ref, project, ..
             }| {
                *git_ref == branch.git_ref
                    && (call.targets.is_empty()
                        || call.targets.iter().any(|target| matches(target, project)))
                    && (workspaces.is_empty() || workspaces.contains(&project.workspace))
            },
        );
        if call.applies && known.is_empty() {
            let why = "no drift check has covered these projects on this ref; detect first";
            return Err(ApiError::Invalid(why.into()));
        }
        let remediation = Remediation {
            engine: self,
            branch,
            known,
        };
        Ok(if call.applies {
            remediation.apply().await?
        } else {
            remediation
                .plan(call.targets, &workspaces, drift_only)
                .await?
        })
    }

    /// The store keeps the record as the API gives it.
    pub async fn save_remediation(
        &self,
        id: uuid::Uuid,
        repo: &landfall_core::RepoId,
        record: &serde_json::Value,
    ) -> Result<()> {
        Ok(self.store.save_remediation(id, repo, record).await?)
    }
}

impl Remediation<'_> {
    fn remedy(
        &self,
        project: &ProjectId,
        output: Result<String, String>,
        after: Option<&Check>,
    ) -> Remedy {
        let before = self
            .known
            .iter()
            .find(|check| check.project == *project)
            .cloned();
        Remedy {
            project: project.clone(),
            before,
            after: after.cloned(),
            output,
        }
    }

    fn error(&self, check: &Check) -> Option<String> {
        check
            .failure()
            .map(|failure| self.engine.reporter.failure(failure))
    }

    async fn plan(
        &self,
        named: Vec<Target>,
        workspaces: &[Workspace],
        drift_only: bool,
    ) -> Result<Vec<Remedy>> {
        let wanted = self
            .known
            .iter()
            .filter(|check| check.has_drift() || !drift_only);
        let mut targets: Vec<_> = wanted.map(|check| exactly(&check.project)).collect();
        if !drift_only {
            // What has never been checked can still be planned by name.
            let is_new = |target: &Target| {
                !self
                    .known
                    .iter()
                    .any(|check| matches(target, &check.project))
            };
            // A directory alone would mean its default workspace.
            let in_each_workspace = |target: Target| match (&target.dir, &target.workspace) {
                (Some(_), None) if !workspaces.is_empty() => (workspaces.iter().cloned())
                    .map(|workspace| Target {
                        workspace: Some(workspace),
                        ..target.clone()
                    })
                    .collect(),
                _ => vec![target],
            };
            targets.extend(named.into_iter().filter(is_new).flat_map(in_each_workspace));
        }
        if targets.is_empty() {
            return Ok(vec![]);
        }
        let mut planned = check(self.engine, &self.branch, targets).await?.projects;
        planned
            .retain(|(it, _)| workspaces.is_empty() || workspaces.contains(&it.project.workspace));
        let describe = |(check, output): (Check, String)| {
            self.remedy(
                &check.project,
                self.error(&check).map_or(Ok(output), Err),
                Some(&check),
            )
        };
        Ok(planned.into_iter().map(describe).collect())
    }

    async fn apply(&self) -> Result<Vec<Remedy>> {
        let drifted = self.known.iter().filter(|check| check.has_drift());
        let (current, stale): (Vec<_>, Vec<_>) =
            drifted.partition(|check| check.commit == self.branch.head);
        let moved = || Err("the ref has moved since its drift was found; detect again".to_owned());
        let mut remedies: Vec<_> = stale
            .iter()
            .map(|check| self.remedy(&check.project, moved(), None))
            .collect();
        if current.is_empty() {
            return Ok(remedies);
        }
        // A pull request may have been applied since, and applying the branch would undo it.
        let current = current
            .iter()
            .map(|check| exactly(&check.project))
            .collect();
        let mut targets = Vec::new();
        for (check, _) in check(self.engine, &self.branch, current).await?.projects {
            if check.has_drift() {
                targets.push(exactly(&check.project));
            } else {
                let why = self
                    .error(&check)
                    .unwrap_or_else(|| format!("It has no drift now. {}", summarise_drift(&check)));
                remedies.push(self.remedy(&check.project, Err(why), Some(&check)));
            }
        }
        if targets.is_empty() {
            return Ok(remedies);
        }
        let results = api::run(self.engine, again(&self.branch), targets.clone(), true).await?;
        let after = check(self.engine, &self.branch, targets).await?.projects;
        for result in results
            .into_iter()
            .filter(|result| result.command != CommandName::PolicyCheck)
        {
            let output = match result.conclusion {
                Conclusion::Succeeded { output } => Ok(output),
                Conclusion::Errored { error, output } => Err(format!("{error}\n{output}")),
                Conclusion::Refused(refusal) => {
                    Err(self.engine.reporter(&result.repo).refusal(&refusal))
                }
                _ => Err("the apply did not finish".to_owned()),
            };
            let after = after
                .iter()
                .map(|(check, _)| check)
                .find(|check| check.project == result.project);
            remedies.push(self.remedy(&result.project, output, after));
        }
        Ok(remedies)
    }
}
