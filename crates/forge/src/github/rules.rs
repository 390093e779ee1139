//! What the active rulesets say about a branch.

use landfall_core::{MergeMethod, RepoId};
use serde::Deserialize;

use super::GitHub;
use crate::{ForgeError, Result};

#[derive(Deserialize)]
pub struct Rule {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub parameters: Parameters,
}

/// Those of every kind of rule.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    pub required_status_checks: Vec<RequiredCheck>,
    pub required_approving_review_count: usize,
    pub require_code_owner_review: bool,
    pub required_reviewers: Vec<RequiredReviewer>,
    pub allowed_merge_methods: Option<Vec<MergeMethod>>,
    pub workflows: Vec<Workflow>,
}

#[derive(Deserialize)]
pub struct RequiredCheck {
    pub context: String,
}

#[derive(Deserialize)]
pub struct RequiredReviewer {
    pub file_patterns: Vec<String>,
    pub minimum_approvals: usize,
    pub reviewer: Team,
}

#[derive(Deserialize)]
pub struct Team {
    pub id: i64,
}

#[derive(Deserialize)]
pub struct Workflow {
    pub path: String,
    pub repository_id: i64,
    pub sha: Option<String>,
}

impl Rule {
    pub fn allows(&self, method: MergeMethod) -> bool {
        let allowed = self.parameters.allowed_merge_methods.as_ref();
        allowed.is_none_or(|allowed| allowed.contains(&method))
            && !(self.kind == "required_linear_history" && method == MergeMethod::Merge)
    }
}

impl GitHub {
    pub(super) async fn rules(&self, repo: &RepoId, branch: &str) -> Result<Vec<Rule>> {
        let ask = || self.list(repo, self.repo_call(repo, &["rules", "branches", branch]));
        let rules = match self.site.is_enterprise_server() {
            // One from before rulesets does not know the route.
            true => self
                .found_for_sure(repo, ask)
                .await
                .map(Option::unwrap_or_default),
            false => ask().await,
        };
        match rules {
            // The free plan has no rulesets for a private repository.
            Err(ForgeError::Refused(text)) if text.contains("Upgrade to GitHub") => Ok(Vec::new()),
            rules => rules,
        }
    }
}
