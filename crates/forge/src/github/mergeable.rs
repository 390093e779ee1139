//! Whether a pull request may be merged, and which rule says no.

use std::collections::HashMap;

use landfall_core::{Mergeability, PullId, RepoId, RepoName, Sha, StatusState, Verdict};
use serde::Deserialize;
use serde_json::json;

use super::{GitHub, wire};
use crate::{Forge, Result, found, settled, shortfall};

pub(super) const REVIEW_DECISION: &str = "query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) { reviewDecision } }
}";

pub(super) const CHECK_SUITES: &str =
    "query($owner: String!, $name: String!, $commit: GitObjectID!, $after: String) {
  repository(owner: $owner, name: $name) { object(oid: $commit) { ... on Commit {
    checkSuites(first: 100, after: $after) {
      nodes { conclusion workflowRun { runNumber file { path repositoryName repositoryFileUrl } } }
      pageInfo { hasNextPage endCursor }
    }
  } } }
}";

/// What branch protection and the active rulesets ask of a pull request.
#[derive(Default)]
struct Demands {
    checks: Vec<String>,
    workflows: Vec<Workflow>,
    approvals: usize,
    /// Code owners and the counts of branch protection show only in GitHub's review decision.
    may_need_review: bool,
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
        settled(
            || self.fetch(&id.repo, self.pull_call(id, "pulls", &[])),
            is_settled,
        )
        .await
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
        let (demands, results) = tokio::try_join!(
            self.demands(repo, &pull.base.branch),
            self.results(repo, head)
        )?;
        if let Some(reason) = self.missing_review(id, &demands).await? {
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
                Some(_) if check.starts_with(&own_apply) => awaits_apply = true,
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
        // An Enterprise Server from before rulesets does not know the route.
        let rules = async {
            found(
                self.list::<Rule>(repo, self.repo_call(repo, &["rules", "branches", base]))
                    .await,
            )
        };
        let (branch, rules) = tokio::try_join!(self.branch(repo, base), rules)?;
        let mut demands = Demands {
            may_need_review: branch.protected,
            ..Demands::default()
        };
        if let Some(required) = branch
            .protection
            .and_then(|protection| protection.required_status_checks)
            && required.enforcement_level.as_deref() != Some("off")
        {
            demands.checks = required.contexts;
        }
        for Rule { kind, parameters } in rules.unwrap_or_default() {
            demands.may_need_review |= kind == "pull_request";
            demands.checks.extend(
                parameters
                    .required_status_checks
                    .into_iter()
                    .map(|check| check.context),
            );
            demands.workflows.extend(parameters.workflows);
            demands.approvals = demands
                .approvals
                .max(parameters.required_approving_review_count);
        }
        Ok(demands)
    }

    /// The latest result under each name. Where a status and a check run share one, both must pass.
    async fn results(&self, repo: &RepoId, head: &Sha) -> Result<HashMap<String, StatusState>> {
        let call = self.repo_call(repo, &["commits", head.as_str(), "check-runs"]);
        let runs = self.list_within(repo, call, |page: CheckRuns| page.check_runs);
        let (mut runs, statuses) = tokio::try_join!(runs, self.statuses(repo, head))?;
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
        Ok(results)
    }

    async fn missing_review(&self, id: &PullId, demands: &Demands) -> Result<Option<String>> {
        if !demands.may_need_review {
            return Ok(None);
        }
        let variables = json!({"owner": id.repo.name.owner(), "name": id.repo.name.name(), "number": id.number});
        let pointer = "/repository/pullRequest/reviewDecision";
        let decision: Option<String> = self
            .graphql(&id.repo, REVIEW_DECISION, &variables, pointer)
            .await?;
        match decision.as_deref() {
            None | Some("APPROVED") => {}
            Some("CHANGES_REQUESTED") => {
                return Ok(Some("a reviewer has requested changes".to_owned()));
            }
            Some(_) => return Ok(Some("a required review is missing".to_owned())),
        }
        if demands.approvals == 0 {
            return Ok(None);
        }
        // The decision can be empty although a ruleset asks for approvals.
        let latest: HashMap<_, _> = self
            .reviews(id)
            .await?
            .into_iter()
            .map(|it| (it.author, it.verdict))
            .collect();
        let mut approvals = 0;
        for (author, verdict) in latest {
            approvals += usize::from(
                verdict == Verdict::Approved && self.can_write(&id.repo, &author).await?,
            );
        }
        let needed = demands.approvals;
        Ok((approvals < needed).then(|| {
            format!("it has {approvals} of the {needed} approvals that a ruleset requires")
        }))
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
        let suites: Vec<Suite> = self
            .graphql_list(
                repo,
                CHECK_SUITES,
                variables,
                "/repository/object/checkSuites",
            )
            .await?;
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
struct Rule {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    required_status_checks: Vec<RequiredCheck>,
    required_approving_review_count: usize,
    workflows: Vec<Workflow>,
}

#[derive(Deserialize)]
struct RequiredCheck {
    context: String,
}

#[derive(Deserialize)]
struct Workflow {
    path: String,
    repository_id: i64,
    sha: Option<String>,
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
