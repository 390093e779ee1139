//! Whether a pull request may be merged, and which rule says no.

use std::collections::HashMap;

use landfall_core::{Mergeability, PullId, RepoId, RepoName, Sha, StatusState};
use serde::Deserialize;
use serde_json::json;

use super::{
    GitHub,
    required_reviews::RequiredReviews,
    rules::{Rule, Workflow},
    wire,
};
use crate::{Forge, ForgeError, Result, permitted, settled, shortfall};

const CHECK_SUITES: &str =
    "query($owner: String!, $name: String!, $commit: GitObjectID!, $after: String) {
  repository(owner: $owner, name: $name) { object(oid: $commit) { ... on Commit {
    checkSuites(first: 100, after: $after) {
      nodes { conclusion workflowRun { runNumber file { path repositoryName repositoryFileUrl } } }
      pageInfo { hasNextPage endCursor }
    }
  } } }
}";

const UNREADABLE: &str =
    "cannot be read without the Checks permission, which no fine-grained token has";

/// What branch protection and the active rulesets ask of a pull request.
#[derive(Default)]
struct Demands {
    checks: Vec<String>,
    workflows: Vec<Workflow>,
    reviews: RequiredReviews,
}

impl GitHub {
    pub(super) async fn judge(&self, id: &PullId, own_status_name: &str) -> Result<Mergeability> {
        let pull = self.settled_pull(id).await?;
        if !pull.is_open() {
            return Ok(Some("the pull request is closed".to_owned()).into());
        }
        if pull.draft {
            return Ok(Some("the pull request is a draft".to_owned()).into());
        }
        let reason = match pull.mergeable_state.as_deref().unwrap_or("unknown") {
            "clean" | "unstable" | "has_hooks" => None,
            "blocked" => self.blocker(id, &pull, own_status_name).await?,
            "dirty" => Some(format!("the branch conflicts with `{}`", pull.base.branch)),
            "behind" => Some(format!(
                "the branch must be up to date with `{}`",
                pull.base.branch
            )),
            "unknown" => Some("GitHub has not yet worked out whether it can be merged".to_owned()),
            other => Some(format!("GitHub gives its state as `{other}`")),
        };
        Ok(reason.into())
    }

    async fn settled_pull(&self, id: &PullId) -> Result<wire::Pull> {
        let is_settled = |pull: &wire::Pull| {
            !matches!(pull.mergeable_state.as_deref(), None | Some("unknown"))
                || !pull.is_open()
                || pull.draft
        };
        settled(|| self.raw_pull(id), is_settled).await
    }

    /// Why GitHub says "blocked", or `None` if the bypass excuses it.
    async fn blocker(
        &self,
        id: &PullId,
        pull: &wire::Pull,
        own_status_name: &str,
    ) -> Result<Option<String>> {
        let repo = &id.repo;
        let head = &pull.head.sha;
        let (demands, (results, sees_all)) = tokio::try_join!(
            self.demands(repo, &pull.base.branch),
            self.results(repo, head)
        )?;
        if let Some(reason) = self
            .missing_review(id, &pull.base.branch, &demands.reviews)
            .await?
        {
            return Ok(Some(reason));
        }
        let own_apply = format!("{own_status_name}/apply");
        let is_ignored = |check: &str| {
            let name = check.split('/').next().unwrap_or_default();
            self.bypass_apply
                && self
                    .ignored_status_names
                    .iter()
                    .any(|ignored| ignored == name)
        };
        let mut awaits_apply = false;
        for check in demands.checks.iter().filter(|check| !is_ignored(check)) {
            match shortfall(results.get(check).copied()) {
                None => {}
                Some(_) if check.split(": ").next() == Some(&own_apply) => awaits_apply = true,
                Some(_) if !sees_all && !results.contains_key(check) => {
                    return Ok(Some(format!(
                        "the required check `{check}` has not run, or {UNREADABLE}"
                    )));
                }
                Some(shortfall) => {
                    return Ok(Some(format!("the required check `{check}` {shortfall}")));
                }
            }
        }
        if let Some(reason) = self
            .missing_workflow(repo, head, &demands.workflows)
            .await?
        {
            return Ok(Some(reason));
        }
        Ok(match (self.bypass_apply, awaits_apply) {
            (true, _) => None,
            (false, true) => Some(format!(
                "the required check `{own_apply}` cannot pass before the apply \
                 (`--gh-allow-mergeable-bypass-apply` leaves it out)"
            )),
            (false, false) => Some(format!(
                "a protection rule of `{}` has blocked it",
                pull.base.branch
            )),
        })
    }

    async fn demands(&self, repo: &RepoId, base: &str) -> Result<Demands> {
        let (branch, rules) = tokio::try_join!(self.branch(repo, base), self.rules(repo, base))?;
        let mut demands = Demands::default();
        demands.reviews.may_apply = branch.protected;
        if let Some(required) = branch
            .protection
            .and_then(|protection| protection.required_status_checks)
            && required.enforcement_level.as_deref() != Some("off")
        {
            demands.checks = required.contexts;
        }
        for Rule { kind, parameters } in rules {
            let checks = parameters.required_status_checks.into_iter();
            demands.checks.extend(checks.map(|check| check.context));
            demands.workflows.extend(parameters.workflows);
            let reviews = &mut demands.reviews;
            reviews.may_apply |= kind == "pull_request";
            reviews.approvals = reviews
                .approvals
                .max(parameters.required_approving_review_count);
            reviews.code_owners |= parameters.require_code_owner_review;
            reviews.teams.extend(parameters.required_reviewers);
        }
        Ok(demands)
    }

    /// The latest result under each name, and whether every check run could be read. Where a status and a check run
    /// share a name, both must pass.
    async fn results(
        &self,
        repo: &RepoId,
        head: &Sha,
    ) -> Result<(HashMap<String, StatusState>, bool)> {
        let call = self.repo_call(repo, &["commits", head.as_str(), "check-runs"]);
        let runs = async {
            permitted(
                self.list_within(repo, call, |page: CheckRuns| page.check_runs)
                    .await,
            )
        };
        let (runs, statuses) = tokio::try_join!(runs, self.statuses(repo, head))?;
        let sees_all = runs.is_some();
        let mut runs = match runs {
            Some(runs) => runs,
            None => permitted(self.jobs(repo, head).await)?.unwrap_or_default(),
        };
        runs.sort_by_key(|run| run.id);
        let mut results: HashMap<_, _> = runs
            .into_iter()
            .map(|run| (run.name, concluded(&run.conclusion)))
            .collect();
        for status in statuses {
            let result = results.entry(status.context).or_insert(status.state);
            if *result == StatusState::Success {
                *result = status.state;
            }
        }
        Ok((results, sees_all))
    }

    /// The check runs of GitHub Actions, by a way that needs no Checks permission.
    async fn jobs(&self, repo: &RepoId, head: &Sha) -> Result<Vec<CheckRun>> {
        #[derive(Deserialize)]
        struct Runs {
            workflow_runs: Vec<Run>,
        }
        #[derive(Deserialize)]
        struct Run {
            id: i64,
        }
        #[derive(Deserialize)]
        struct Jobs {
            jobs: Vec<CheckRun>,
        }
        let call = self
            .repo_call(repo, &["actions", "runs"])
            .query("head_sha", head.as_str());
        let mut jobs = Vec::new();
        for run in self
            .list_within(repo, call, |page: Runs| page.workflow_runs)
            .await?
        {
            let call = self.repo_call(repo, &["actions", "runs", &run.id.to_string(), "jobs"]);
            jobs.extend(self.list_within(repo, call, |page: Jobs| page.jobs).await?);
        }
        Ok(jobs)
    }

    async fn missing_workflow(
        &self,
        repo: &RepoId,
        head: &Sha,
        required: &[Workflow],
    ) -> Result<Option<String>> {
        if required.is_empty() {
            return Ok(None);
        }
        let variables =
            json!({"owner": repo.name.owner(), "name": repo.name.name(), "commit": head});
        let pointer = "/repository/object/checkSuites";
        let suites: Vec<Suite> = match self
            .graphql_list(repo, CHECK_SUITES, variables, pointer)
            .await
        {
            Err(ForgeError::Refused(text)) if text.contains("not accessible") => {
                return Ok(Some(format!("the required workflows {UNREADABLE}")));
            }
            suites => suites?,
        };
        for workflow in required {
            let mut latest = None;
            for suite in &suites {
                if let Some(WorkflowRun {
                    run_number,
                    file: Some(file),
                }) = &suite.workflow_run
                    && latest.is_none_or(|(number, _)| number < *run_number)
                    && self.is_file_of(repo, file, workflow).await?
                {
                    latest = Some((*run_number, concluded(&suite.conclusion)));
                }
            }
            if let Some(shortfall) = shortfall(latest.map(|(_, state)| state)) {
                return Ok(Some(format!(
                    "the required workflow `{}` {shortfall}",
                    workflow.path
                )));
            }
        }
        Ok(None)
    }

    /// The path alone would let a pull request bring a workflow of the same name.
    async fn is_file_of(
        &self,
        repo: &RepoId,
        file: &WorkflowFile,
        workflow: &Workflow,
    ) -> Result<bool> {
        if file.path != workflow.path
            || workflow
                .sha
                .as_ref()
                .is_some_and(|sha| !file.repository_file_url.contains(sha))
        {
            return Ok(false);
        }
        let call = self.site.rest([
            "repos",
            file.repository_name.owner(),
            file.repository_name.name(),
        ]);
        Ok(self.fetch::<wire::Repository>(repo, call).await?.id == workflow.repository_id)
    }
}

fn concluded(conclusion: &Option<String>) -> StatusState {
    match conclusion
        .as_deref()
        .map(str::to_ascii_lowercase)
        .as_deref()
    {
        None => StatusState::Pending,
        Some("success" | "skipped" | "neutral") => StatusState::Success,
        Some(_) => StatusState::Failure,
    }
}

#[derive(Deserialize)]
struct CheckRuns {
    check_runs: Vec<CheckRun>,
}

#[derive(Deserialize)]
struct CheckRun {
    id: i64,
    name: String,
    conclusion: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Suite {
    conclusion: Option<String>,
    workflow_run: Option<WorkflowRun>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkflowRun {
    run_number: i64,
    file: Option<WorkflowFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkflowFile {
    path: String,
    repository_name: RepoName,
    repository_file_url: String,
}
