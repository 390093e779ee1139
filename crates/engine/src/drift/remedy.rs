//! Plans or applies a branch again where drift was found. An apply passes the same gate as any other.

use landfall_core::{
    ProjectId, PullRequest, Workspace,
    comment::{CommandName, Target},
};
use landfall_report::Conclusion;

use super::Check;
use crate::{ApiCall, ApiError, Engine};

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

fn aims_at(target: &Target, id: &ProjectId) -> bool {
    target
        .project
        .as_deref()
        .is_none_or(|name| id.name.as_ref().is_some_and(|own| own.as_str() == name))
        && target.dir.as_ref().is_none_or(|dir| *dir == id.dir)
        && target
            .workspace
            .as_ref()
            .is_none_or(|workspace| *workspace == id.workspace)
}

fn exactly(id: &ProjectId) -> Target {
    let project = id.name.as_ref().map(ToString::to_string);
    Target {
        dir: Some(id.dir.clone()),
        workspace: Some(id.workspace.clone()),
        project,
    }
}

/// A made-up pull request serves once. This is one more for the same commit.
fn another(pull: &PullRequest) -> PullRequest {
    PullRequest {
        id: crate::api::made_up_id(pull.id.repo.clone()),
        ..pull.clone()
    }
}

impl Engine {
    pub async fn remedy_drift(&self, asked: RemedyCall) -> Result<Vec<Remedy>, ApiError> {
        let RemedyCall {
            call,
            workspaces,
            drift_only,
        } = asked;
        let pull = self.admit_check(&call).await?;
        let mut known: Vec<Check> = self
            .store
            .drift_in(&pull.id.repo, None)
            .await
            .map_err(anyhow::Error::from)?;
        known.retain(
            |Check {
                 git_ref, project, ..
             }| {
                *git_ref == pull.head_branch
                    && (call.targets.is_empty()
                        || call.targets.iter().any(|target| aims_at(target, project)))
                    && (workspaces.is_empty() || workspaces.contains(&project.workspace))
            },
        );
        let is_wanted = |check: &&Check| check.has_drift() || !(drift_only || call.applies);
        let wanted: Vec<_> = known.iter().filter(is_wanted).collect();
        let remedy = |project: &ProjectId, output| {
            let before = known
                .iter()
                .find(|check| check.project == *project)
                .cloned();
            Remedy {
                project: project.clone(),
                before,
                after: None,
                output,
            }
        };

        if !call.applies {
            let mut targets: Vec<_> = wanted.iter().map(|check| exactly(&check.project)).collect();
            // What has never been checked can still be planned by name.
            let is_new = |target: &Target| {
                !drift_only && !known.iter().any(|check| aims_at(target, &check.project))
            };
            targets.extend(call.targets.into_iter().filter(is_new));
            let planned = if targets.is_empty() {
                vec![]
            } else {
                self.check(&pull, targets).await?.projects
            };
            let describe = |(check, output): (Check, String)| {
                let planned = remedy(
                    &check.project,
                    check
                        .error()
                        .map_or(Ok(output), |error| Err(error.to_owned())),
                );
                Remedy {
                    after: Some(check),
                    ..planned
                }
            };
            return Ok(planned.into_iter().map(describe).collect());
        }

        if known.is_empty() {
            return Err(ApiError::Invalid(
                "no drift check has covered these projects on this ref; detect first".into(),
            ));
        }
        let (current, stale): (Vec<&Check>, Vec<_>) = wanted
            .into_iter()
            .partition(|check| check.commit == pull.head);
        let moved = || Err("the ref has moved since its drift was found; detect again".to_owned());
        let mut remedies: Vec<_> = stale
            .iter()
            .map(|check| remedy(&check.project, moved()))
            .collect();
        if current.is_empty() {
            return Ok(remedies);
        }
        // A pull request may have been applied since, and applying the branch would undo it.
        let found = self
            .check(
                &another(&pull),
                current
                    .iter()
                    .map(|check| exactly(&check.project))
                    .collect(),
            )
            .await?;
        let mut targets = Vec::new();
        for (check, _) in found.projects {
            match check.has_drift() {
                true => targets.push(exactly(&check.project)),
                false => {
                    let why = check.error().map_or_else(
                        || format!("It has no drift now. {}", check.summary()),
                        str::to_owned,
                    );
                    remedies.push(Remedy {
                        after: Some(check.clone()),
                        ..remedy(&check.project, Err(why))
                    });
                }
            }
        }
        if targets.is_empty() {
            return Ok(remedies);
        }
        let results = self
            .run_call(
                &pull,
                &ApiCall {
                    targets: targets.clone(),
                    ..call
                },
            )
            .await?;
        let after = self.check(&another(&pull), targets).await?.projects;
        for result in results
            .into_iter()
            .filter(|result| result.command != CommandName::PolicyCheck)
        {
            let output = match result.conclusion {
                Conclusion::Succeeded { output } => Ok(output),
                Conclusion::Errored { error, output } => Err(format!("{error}\n{output}")),
                Conclusion::Refused(why) => Err(why),
                _ => Err("the apply did not finish".to_owned()),
            };
            let after = after
                .iter()
                .map(|(check, _)| check)
                .find(|check| check.project == result.project)
                .cloned();
            remedies.push(Remedy {
                after,
                ..remedy(&result.project, output)
            });
        }
        Ok(remedies)
    }
}
