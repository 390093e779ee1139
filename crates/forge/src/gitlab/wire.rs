//! The few fields of GitLab's JSON that are read.

use jiff::Timestamp;
use landfall_core::{PullId, PullRequest, PullState, RepoId, RepoName, Sha};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct User {
    pub id: i64,
    pub username: String,
}

#[derive(Deserialize)]
pub struct MergeRequest {
    pub iid: u32,
    web_url: String,
    pub author: User,
    description: Option<String>,
    pub state: String,
    draft: bool,
    labels: Vec<String>,
    /// None until GitLab has prepared it.
    pub sha: Option<Sha>,
    merge_commit_sha: Option<Sha>,
    squash_commit_sha: Option<Sha>,
    merge_user: Option<User>,
    /// What older releases call `merge_user`.
    merged_by: Option<User>,
    project_id: i64,
    pub source_project_id: Option<i64>,
    pub source_branch: String,
    pub target_branch: String,
    #[serde(default)]
    pub detailed_merge_status: String,
    /// Why the last attempt to merge it failed.
    pub merge_error: Option<String>,
    /// The one that decides about merging. It stays that of an earlier commit until the new one has a pipeline.
    pub head_pipeline: Option<Pipeline>,
}

impl MergeRequest {
    /// The head pipeline, if it can hold this commit's statuses. That of a fork or of a merged result cannot.
    pub fn pipeline_of(&self, commit: &Sha) -> Option<&Pipeline> {
        self.head_pipeline
            .as_ref()
            .filter(|it| it.sha == *commit && it.project_id == self.project_id)
    }

    pub fn is_from_fork(&self) -> bool {
        self.source_project_id != Some(self.project_id)
    }

    /// `None` if it has no head commit.
    pub fn within(self, repo: RepoId, source: Option<RepoName>) -> Option<PullRequest> {
        let head = self.sha?;
        Some(PullRequest {
            id: PullId {
                repo,
                number: self.iid.into(),
            },
            url: self.web_url,
            author: self.author.username,
            body: self.description.unwrap_or_default(),
            state: state(
                &self.state,
                self.merge_commit_sha.or(self.squash_commit_sha),
                self.merge_user.or(self.merged_by).map(|user| user.username),
                &head,
            ),
            draft: self.draft,
            labels: self.labels,
            head,
            head_branch: self.source_branch,
            head_repo: source,
            base_branch: self.target_branch,
        })
    }
}

/// A merge request is "locked" while it is being merged, and a fast-forward makes no commit of its own.
pub fn state(
    word: &str,
    merged_as: Option<Sha>,
    merged_by: Option<String>,
    head: &Sha,
) -> PullState {
    match word {
        "opened" | "locked" => PullState::Open,
        "merged" => PullState::Merged {
            commit: merged_as.unwrap_or_else(|| head.clone()),
            by: merged_by,
        },
        _ => PullState::Closed,
    }
}

#[derive(Deserialize)]
pub struct Pipeline {
    pub id: i64,
    project_id: i64,
    pub sha: Sha,
    #[serde(rename = "ref")]
    pub git_ref: String,
    #[serde(default)]
    pub status: String,
}

impl Pipeline {
    /// It runs for a merge request, and not for a branch.
    pub fn is_of_request(&self) -> bool {
        self.git_ref.starts_with("refs/merge-requests/")
    }

    pub fn tests_merged_results(&self) -> bool {
        self.is_of_request() && !self.git_ref.ends_with("/head")
    }
}

#[derive(Deserialize)]
pub struct Note {
    pub id: i64,
    pub body: String,
    pub author: User,
    /// GitLab's own record of something that the author did.
    pub system: bool,
    pub created_at: Timestamp,
}

#[derive(Deserialize)]
pub struct Branch {
    pub commit: Commit,
}

#[derive(Deserialize)]
pub struct Commit {
    pub id: Sha,
}
