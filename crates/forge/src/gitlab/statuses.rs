//! Commit statuses. To GitLab each is a job in one of the commit's pipelines.

use std::{collections::BTreeMap, time::Duration};

use landfall_core::{PullId, RepoId, Sha, Status, StatusState};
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
    pub git_ref: Option<String>,
    /// Missing in older releases.
    pub pipeline_id: Option<i64>,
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
}

impl GitLab {
    /// Lists the jobs of all the commit's pipelines, without those that were retried.
    pub(super) fn jobs_call(&self, repo: &RepoId, commit: &Sha) -> Call {
        self.repo_call(repo, &["repository", "commits", commit.as_str(), "statuses"])
    }

    pub(super) async fn latest_statuses(&self, repo: &RepoId, commit: &Sha) -> Result<Vec<Status>> {
        let mut jobs: Vec<Job> = self.list(self.jobs_call(repo, commit)).await?;
        jobs.sort_by_key(|job| job.id);
        let latest: BTreeMap<_, _> = jobs.into_iter().map(|job| (job.name.clone(), job)).collect();
        let status = |job: Job| Status {
            state: job.state(),
            context: job.name,
            description: job.description.unwrap_or_default(),
            url: job.target_url.filter(|url| !url.is_empty()),
        };
        Ok(latest.into_values().map(status).collect())
    }

    pub(super) async fn report(&self, pull: &PullId, commit: &Sha, status: &Status) -> Result<()> {
        let mut places = vec![match self.pipeline(&pull.repo, commit).await? {
            Some(pipeline) => (Some(pipeline.id), pipeline.git_ref),
            None => (None, self.merge_request(pull).await?.source_branch),
        }];
        let name = fit_context(&status.context);
        if status.state != StatusState::Pending {
            // It may have begun in an earlier pipeline, which would otherwise run for ever.
            let jobs: Vec<Job> = self.list(self.jobs_call(&pull.repo, commit).query("name", &name)).await?;
            let begun = jobs.into_iter().filter(|job| job.name == name && job.state() == StatusState::Pending);
            let elsewhere = begun.filter(|job| job.pipeline_id.is_some() && job.pipeline_id != places[0].0);
            let elsewhere: Vec<_> = elsewhere.filter_map(|job| Some((job.pipeline_id, job.git_ref?))).collect();
            // GitLab makes a pipeline that gets a status the merge request's own, so the newest goes last.
            places.splice(..0, elsewhere);
        }
        for (pipeline, git_ref) in places {
            let mut body = json!({
                "state": match status.state {
                    StatusState::Pending => "running",
                    StatusState::Success => "success",
                    StatusState::Failure => "failed",
                },
                "name": name,
                "ref": git_ref,
                "description": fit(&status.description, LIMIT, "..."),
            });
            if let Some(id) = pipeline {
                body["pipeline_id"] = id.into();
            }
            if let Some(url) = status.url.as_deref().filter(|url| url.len() <= LIMIT) {
                body["target_url"] = url.into();
            }
            self.post_status(self.repo_call(&pull.repo, &["statuses", commit.as_str()]).post(body)).await?;
        }
        Ok(())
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
    async fn pipeline(&self, repo: &RepoId, commit: &Sha) -> Result<Option<wire::Pipeline>> {
        let mut pauses = if self.waits_long_for_pipeline { 8 } else { 1 };
        loop {
            let call = self.repo_call(repo, &["repository", "commits", commit.as_str()]).query("stats", "false");
            let pipeline = self.account.fetch::<wire::Commit>(call).await?.last_pipeline;
            if pipeline.is_some() || pauses == 0 {
                return Ok(pipeline);
            }
            pauses -= 1;
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}
