//! Commit statuses. To GitLab each is a job in one of the commit's pipelines, and only the merge
//! request's head pipeline is shown there and can hold up the merge.

use std::{collections::BTreeMap, time::Duration};

use landfall_core::{PullId, RepoId, ScopeId, Sha, Status, StatusState};
use serde::Deserialize;
use serde_json::json;

use super::{GitLab, wire};
use crate::{
    ForgeError, Result,
    rest::Call,
    text::{fit, fit_context},
};

/// For a description and for a link.
const LIMIT: usize = 255;

#[derive(Deserialize)]
pub struct Job {
    id: i64,
    pub name: String,
    status: String,
    #[serde(rename = "ref")]
    git_ref: Option<String>,
    /// Missing in older releases.
    pipeline_id: Option<i64>,
    #[serde(default)]
    pub allow_failure: bool,
    description: Option<String>,
    target_url: Option<String>,
}

impl Job {
    pub fn state(&self) -> StatusState {
        match self.status.as_str() {
            "success" | "skipped" => StatusState::Success,
            "failed" | "canceled" => StatusState::Failure,
            _ => StatusState::Pending,
        }
    }

    pub fn is_in(&self, pipeline: &wire::Pipeline) -> bool {
        self.pipeline_id
            .map_or(self.git_ref.as_ref() == Some(&pipeline.git_ref), |id| {
                id == pipeline.id
            })
    }
}

/// Where a status goes. Without an id, GitLab takes the commit's latest pipeline for the ref, or makes one.
struct Place {
    pipeline_id: Option<i64>,
    /// Without one, GitLab takes a branch that has the commit.
    git_ref: Option<String>,
}

impl wire::MergeRequest {
    /// A fork's branch is often `main`, which here would be the project's own protected branch. And older releases
    /// would put the branch's pipeline in the place of the merged result's, whose failure then blocks nothing.
    fn ref_for_statuses(&self) -> String {
        if self.is_from_fork() || self.tests_merged_results() {
            format!("refs/merge-requests/{}/head", self.iid)
        } else {
            self.source_branch.clone()
        }
    }

    fn tests_merged_results(&self) -> bool {
        self.head_pipeline
            .as_ref()
            .is_some_and(wire::Pipeline::tests_merged_results)
    }

    fn may_yet_get_pipeline_of(&self, commit: &Sha) -> bool {
        self.state == "opened"
            && self.sha.as_ref() == Some(commit)
            && !self.is_from_fork()
            && self.pipeline_of(commit).is_none()
            && !self.tests_merged_results()
    }
}

impl GitLab {
    /// Lists the jobs of all the commit's pipelines, without those that were retried.
    pub(super) fn jobs_call(&self, repo: &RepoId, commit: &Sha) -> Call {
        self.repo_call(
            repo,
            &["repository", "commits", commit.as_str(), "statuses"],
        )
    }

    pub(super) async fn latest_statuses(&self, repo: &RepoId, commit: &Sha) -> Result<Vec<Status>> {
        let mut jobs: Vec<Job> = self.list(self.jobs_call(repo, commit)).await?;
        jobs.sort_by_key(|job| job.id);
        let latest: BTreeMap<_, _> = jobs
            .into_iter()
            .map(|job| (job.name.clone(), job))
            .collect();
        let status = |job: Job| Status {
            state: job.state(),
            context: job.name,
            description: job.description.unwrap_or_default(),
            url: job.target_url.filter(|url| !url.is_empty()),
        };
        Ok(latest.into_values().map(status).collect())
    }

    pub(super) async fn report(
        &self,
        scope: &ScopeId,
        commit: &Sha,
        status: &Status,
    ) -> Result<()> {
        let name = fit_context(&status.context);
        for Place {
            pipeline_id,
            git_ref,
        } in self.places(scope, commit, &name, status.state).await?
        {
            let mut body = json!({
                "state": match status.state {
                    StatusState::Pending => "running",
                    StatusState::Success => "success",
                    StatusState::Failure => "failed",
                },
                "name": name,
                "description": fit(&status.description, LIMIT, "..."),
            });
            if let Some(git_ref) = git_ref {
                body["ref"] = git_ref.into();
            }
            if let Some(id) = pipeline_id {
                body["pipeline_id"] = id.into();
            }
            if let Some(url) = status.url.as_deref().filter(|url| url.len() <= LIMIT) {
                body["target_url"] = url.into();
            }
            self.post_status(
                self.repo_call(scope.repo(), &["statuses", commit.as_str()])
                    .post(body),
            )
            .await?;
        }
        Ok(())
    }

    async fn places(
        &self,
        scope: &ScopeId,
        commit: &Sha,
        name: &str,
        state: StatusState,
    ) -> Result<Vec<Place>> {
        let request = match scope {
            ScopeId::Pull(pull) => Some(self.with_pipeline_of(pull, commit).await?),
            ScopeId::Branch(_) => None,
        };
        let head = request
            .as_ref()
            .and_then(|request| request.pipeline_of(commit));
        let mut places = Vec::new();
        if state != StatusState::Pending {
            // It may have begun in another pipeline, which would otherwise run for ever.
            let jobs: Vec<Job> = self
                .list(self.jobs_call(scope.repo(), commit).query("name", name))
                .await?;
            let begun = jobs
                .into_iter()
                .filter(|job| job.state() == StatusState::Pending);
            let elsewhere = begun.filter(|job| !head.is_some_and(|head| job.is_in(head)));
            places.extend(elsewhere.filter_map(|job| {
                Some(Place {
                    pipeline_id: job.pipeline_id,
                    git_ref: Some(job.git_ref?),
                })
            }));
        }
        match head {
            Some(head) => places.push(Place {
                pipeline_id: Some(head.id),
                git_ref: Some(head.git_ref.clone()),
            }),
            None if places.is_empty() => places.push(Place {
                pipeline_id: None,
                git_ref: request.map(|request| request.ref_for_statuses()),
            }),
            None => {}
        }
        Ok(places)
    }

    async fn post_status(&self, call: Call) -> Result<()> {
        let reply = self.account.attempt(call).await?;
        let is_contended = reply.status == 409;
        match reply.success() {
            // Another status of this commit is being written.
            Err(ForgeError::Refused(text)) if is_contended => Err(ForgeError::Unavailable(text)),
            // A running job cannot be told that it is running, not even in other words.
            Err(ForgeError::Refused(text)) if text.contains("via :run from :running") => Ok(()),
            other => other.map(drop),
        }
    }

    /// A status that comes before the commit's pipeline makes one of its own, so that is given time to appear.
    async fn with_pipeline_of(&self, pull: &PullId, commit: &Sha) -> Result<wire::MergeRequest> {
        let mut pauses = if self.waits_long_for_pipeline { 8 } else { 1 };
        loop {
            let request = self.merge_request(pull).await?;
            if pauses == 0 || !request.may_yet_get_pipeline_of(commit) {
                return Ok(request);
            }
            pauses -= 1;
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}
