//! Whether a merge request may be merged, and merging it.

use landfall_core::{MergeMethod, PullId, Sha};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{
    GitLab,
    statuses::Job,
    wire::{MergeRequest, Pipeline},
};
use crate::{ForgeError, Result, settled, shortfall, text::is_status_of};

const PIPELINE_UNMET: &str = "its pipeline has not succeeded";

impl MergeRequest {
    fn is_being_checked(&self) -> bool {
        matches!(
            self.detailed_merge_status.as_str(),
            "unchecked" | "checking" | "preparing" | "approvals_syncing"
        )
    }

    /// GitLab names the pipeline only when nothing else is in the way.
    fn awaits_pipeline(&self) -> bool {
        matches!(
            self.detailed_merge_status.as_str(),
            "ci_must_pass" | "ci_still_running"
        )
    }

    fn obstacle(&self) -> Option<String> {
        if self.is_being_checked() {
            return Some("GitLab has not yet worked out whether it can be merged".into());
        }
        if self.awaits_pipeline() {
            return Some(PIPELINE_UNMET.into());
        }
        Some(match self.detailed_merge_status.as_str() {
            "mergeable" => return None,
            "not_open" => "the merge request is closed".into(),
            "draft_status" => "the merge request is a draft".into(),
            "conflict" | "broken_status" => {
                format!("the branch conflicts with `{}`", self.target_branch)
            }
            "need_rebase" => format!("the branch must be rebased on `{}`", self.target_branch),
            "not_approved" => "it lacks required approvals".into(),
            "requested_changes" => "a reviewer has asked for changes".into(),
            "discussions_not_resolved" => "it has unresolved threads".into(),
            "" => "GitLab before 15.6 does not say whether it can be merged".into(),
            other => format!("GitLab gives its state as `{other}`"),
        })
    }
}

impl GitLab {
    /// This server's own statuses never block: they are jobs of the pipeline, so an apply would wait for itself.
    pub(super) async fn blocker(
        &self,
        id: &PullId,
        own_status_name: &str,
    ) -> Result<Option<String>> {
        let request = settled(
            || self.merge_request(id),
            |request| !request.is_being_checked(),
        )
        .await?;
        let pipeline = request
            .sha
            .as_ref()
            .and_then(|head| request.pipeline_of(head));
        let obstacle = match pipeline {
            Some(pipeline) if request.awaits_pipeline() => {
                self.unmet_job(id, pipeline, own_status_name).await?
            }
            _ => request.obstacle(),
        };
        if obstacle.is_some() {
            return Ok(obstacle);
        }
        match self.displaced_pipeline(id, &request).await? {
            Some(pipeline) => self.unmet_job(id, &pipeline, own_status_name).await,
            None => Ok(None),
        }
    }

    /// The merge request's own pipeline, if it must succeed, has not, and is no longer what GitLab goes by. Older
    /// releases make a branch's pipeline the head pipeline whenever it gets a status.
    async fn displaced_pipeline(
        &self,
        id: &PullId,
        request: &MergeRequest,
    ) -> Result<Option<Pipeline>> {
        #[derive(Deserialize)]
        struct Project {
            only_allow_merge_if_pipeline_succeeds: Option<bool>,
        }
        #[derive(Deserialize)]
        struct Commit {
            parent_ids: Vec<Sha>,
        }
        if request
            .head_pipeline
            .as_ref()
            .is_none_or(Pipeline::is_of_request)
        {
            return Ok(None);
        }
        // The merge request's own come first, and of those the newest.
        let pipelines: Vec<Pipeline> = self
            .account
            .fetch(self.pull_call(id, &["pipelines"]))
            .await?;
        let own = pipelines.into_iter().find(Pipeline::is_of_request);
        let Some(own) = own.filter(|it| it.status != "success") else {
            return Ok(None);
        };
        let mut tested = vec![own.sha.clone()];
        if own.tests_merged_results() {
            let call = self.repo_call(&id.repo, &["repository", "commits", own.sha.as_str()]);
            tested = self.account.fetch::<Commit>(call).await?.parent_ids;
        }
        let project: Project = self.account.fetch(self.repo_call(&id.repo, &[])).await?;
        let is_required = project.only_allow_merge_if_pipeline_succeeds != Some(false);
        let is_current = request
            .sha
            .as_ref()
            .is_some_and(|head| tested.contains(head));
        Ok((is_required && is_current).then_some(own))
    }

    /// What holds up a pipeline that has not succeeded, if not this server.
    async fn unmet_job(
        &self,
        id: &PullId,
        pipeline: &Pipeline,
        own_status_name: &str,
    ) -> Result<Option<String>> {
        let mut jobs: Vec<Job> = self.list(self.jobs_call(&id.repo, &pipeline.sha)).await?;
        jobs.retain(|job| job.is_in(pipeline));
        let names = || {
            self.ignored_status_names
                .iter()
                .map(String::as_str)
                .chain([own_status_name])
        };
        let (own, others): (Vec<_>, Vec<_>) = jobs
            .iter()
            .partition(|job| is_status_of(&job.name, names()));
        let unmet = others
            .iter()
            .filter(|job| !job.allow_failure)
            .find_map(|job| {
                shortfall(Some(job.state()))
                    .map(|how| format!("the job `{}` of its pipeline {how}", job.name))
            });
        // With no job of ours in it, something that the list does not show is holding the pipeline.
        if unmet.is_none() && own.is_empty() {
            return Ok(Some(PIPELINE_UNMET.into()));
        }
        Ok(unmet)
    }

    /// The project's settings choose between a merge commit and a fast-forward. Only squashing can be asked for.
    pub(super) async fn merge_head(
        &self,
        id: &PullId,
        head: &Sha,
        method: Option<MergeMethod>,
        delete_branch: bool,
    ) -> Result<()> {
        // A pipeline ends a moment after its last job, which is the apply status.
        let is_settled = |it: &MergeRequest| {
            !(it.is_being_checked() || it.awaits_pipeline() || it.state == "locked")
        };
        let request = settled(|| self.merge_request(id), is_settled).await?;
        match request.state.as_str() {
            "merged" if request.sha.as_ref() == Some(head) => return Ok(()),
            "locked" => return Err(ForgeError::Unavailable(format!("{id} is being merged"))),
            _ => {}
        }
        if request.is_being_checked() || request.detailed_merge_status == "ci_still_running" {
            return Err(ForgeError::Unavailable(
                request.obstacle().unwrap_or_default(),
            ));
        }
        if let Some(pipeline) = self.displaced_pipeline(id, &request).await? {
            return Err(match pipeline.status.as_str() {
                "failed" | "canceled" | "skipped" | "manual" => {
                    ForgeError::Refused(PIPELINE_UNMET.into())
                }
                _ => ForgeError::Unavailable(PIPELINE_UNMET.into()),
            });
        }
        let mut body = json!({"sha": head, "should_remove_source_branch": delete_branch});
        if method == Some(MergeMethod::Squash) {
            body["squash"] = true.into();
        }
        let call = self.pull_call(id, &["merge"]).with(Method::PUT, body);
        match self
            .send_privileged(call, "a role that may merge into this branch")
            .await
        {
            // GitLab's own answer is no more than "Method Not Allowed" or "Branch cannot be merged".
            Err(ForgeError::Refused(text)) => {
                let why = self
                    .merge_request(id)
                    .await
                    .ok()
                    .and_then(|it| it.obstacle().or(it.merge_error));
                Err(ForgeError::Refused(
                    why.map(|why| format!("{why} ({text})")).unwrap_or(text),
                ))
            }
            outcome => outcome,
        }
    }
}
