//! Whether a merge request may be merged, and merging it.

use landfall_core::{MergeMethod, PullId, Sha};
use reqwest::Method;
use serde_json::json;

use super::{GitLab, statuses::Job, wire::MergeRequest};
use crate::{ForgeError, Result, settled, shortfall, text::is_status_of};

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
            return Some("its pipeline has not succeeded".into());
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
        if !request.awaits_pipeline() {
            return Ok(request.obstacle());
        }
        let Some(pipeline) = pipeline else {
            return Ok(request.obstacle());
        };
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
            return Ok(request.obstacle());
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
