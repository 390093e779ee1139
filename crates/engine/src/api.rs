//! Plans and applies asked for over HTTP. They are commands like any other, whose caller waits.

use std::time::Duration;

use anyhow::Result;
use landfall_core::{
    ProjectId, PullId, PullRequest, PullState, RepoId, RepoName,
    comment::{Action, CommandName, Target},
};
use landfall_forge::Access;
use landfall_report::Conclusion;
use landfall_store::{CommandId, CommandState, Topic};

use crate::{
    Engine,
    access::API_TEAM,
    documents::{Act, Command, Order, Origin, Run},
};

pub struct ApiCall {
    /// As [`Traits::api_type`](landfall_forge::Traits::api_type) has it.
    pub forge: String,
    pub repo: RepoName,
    pub git_ref: String,
    pub pull: Option<i64>,
    pub base_branch: Option<String>,
    pub targets: Vec<Target>,
    pub applies: bool,
}

pub struct ApiResult {
    pub command: CommandName,
    pub project: ProjectId,
    pub conclusion: Conclusion,
    pub lock_url: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

pub(crate) fn made_up_id(repo: RepoId) -> PullId {
    PullId {
        repo,
        number: -1 - i64::from(uuid::Uuid::new_v4().as_fields().0 >> 1),
    }
}

impl Engine {
    pub async fn call(&self, call: ApiCall) -> Result<Vec<ApiResult>, ApiError> {
        let repo = self.repo_of_call(&call.forge, &call.repo)?;
        self.admit_call(&repo, call.applies).await?;
        if call.targets.is_empty() {
            return Ok(vec![]);
        }
        let pull = self.allowed_pull_of_call(repo, &call).await?;
        Ok(self.run_call(&pull, &call).await?)
    }

    pub fn repo_of_call(&self, kind: &str, name: &RepoName) -> Result<RepoId, ApiError> {
        let forge = self
            .forges
            .iter()
            .find(|forge| forge.traits().api_type == kind);
        let forge = forge.ok_or_else(|| {
            ApiError::Invalid(format!("this server has no host of Type {kind:?}"))
        })?;
        Ok(RepoId {
            host: forge.host().to_owned(),
            name: name.clone(),
        })
    }

    pub(crate) async fn admit_call(&self, repo: &RepoId, applies: bool) -> Result<(), ApiError> {
        let forbid = |why: String| Err(ApiError::Forbidden(why));
        if !self.settings.pulls.repo_allowlist.allows(repo) {
            return forbid("repo not allowlisted".into());
        }
        if applies
            && (self.settings.pulls.shadow
                || self
                    .store
                    .applies_off_since()
                    .await
                    .map_err(anyhow::Error::from)?
                    .is_some())
        {
            return forbid("apply is disabled globally".into());
        }
        for name in [CommandName::Plan]
            .into_iter()
            .chain(applies.then_some(CommandName::Apply))
        {
            if !self.settings.grammar().allowed.contains(&name) {
                return forbid(format!("{name} is disabled by --allow-commands"));
            }
            if self.teams_decide(repo)?
                && !self
                    .teams_allow(repo, "", &[API_TEAM.to_owned()], name, None)
                    .await?
            {
                return forbid(format!(
                    "teams decide who may {name}, and the API is in the team {API_TEAM}: allow {API_TEAM}:{name}"
                ));
            }
        }
        Ok(())
    }

    pub(crate) async fn allowed_pull_of_call(
        &self,
        repo: RepoId,
        call: &ApiCall,
    ) -> Result<PullRequest, ApiError> {
        let pull = self.pull_of_call(repo, call).await?;
        match self.rules(&pull.id.repo).allows_branch(&pull.base_branch) {
            true => Ok(pull),
            false => Err(ApiError::Forbidden(format!(
                "repos.yaml does not allow the branch {:?}",
                pull.base_branch
            ))),
        }
    }

    /// The named pull request, or one that is made up for the call and closed at its end.
    pub(crate) async fn pull_of_call(
        &self,
        repo: RepoId,
        call: &ApiCall,
    ) -> Result<PullRequest, ApiError> {
        let (found, pull) = tokio::join!(
            self.forge(&repo)?.repository(&repo),
            self.find_pull(repo.clone(), call)
        );
        // Under another spelling, the call would meet neither the repository's locks nor its rules.
        let name = found.map_err(anyhow::Error::from)?.name;
        if name != repo.name {
            return Err(ApiError::Invalid(format!(
                "the repository {} is called {name}: use that name",
                repo.name
            )));
        }
        pull
    }

    async fn find_pull(&self, repo: RepoId, call: &ApiCall) -> Result<PullRequest, ApiError> {
        let (forge, mirror) = (self.forge(&repo)?, self.runner.mirror(&repo));
        let remote = forge
            .git_remote(&repo, Access::Read)
            .await
            .map_err(anyhow::Error::from)?;
        let resolve = async |name: &str| anyhow::Ok(mirror.fetch_ref(&remote, name).await?);
        if let Some(number) = call.pull {
            let pull = forge
                .pull(&PullId { repo, number })
                .await
                .map_err(anyhow::Error::from)?;
            if !pull.is_open() || (pull.is_fork() && !self.settings.pulls.allow_fork_prs) {
                return Err(ApiError::Forbidden(format!(
                    "pull request {number} is closed, or comes from a fork"
                )));
            }
            // Otherwise one pull request's approval would serve for any commit.
            if call.git_ref != pull.head_branch && resolve(&call.git_ref).await? != pull.head {
                return Err(ApiError::Invalid(format!(
                    "Ref {:?} is not the head of pull request {number}",
                    call.git_ref
                )));
            }
            return Ok(pull);
        }
        let name = &call.git_ref;
        if name.contains(':')
            || name.starts_with(['-', '+'])
            || [
                "pull/",
                "merge-requests/",
                "refs/pull/",
                "refs/merge-requests/",
            ]
            .iter()
            .any(|it| name.starts_with(it))
        {
            return Err(ApiError::Invalid(format!(
                "Ref {name:?} is no branch, tag or commit; a pull request is named in PR"
            )));
        }
        let head = resolve(name).await?;
        if let Some(base) = &call.base_branch
            && !mirror
                .is_ancestor(&head, &resolve(base).await?)
                .await
                .map_err(anyhow::Error::from)?
        {
            return Err(ApiError::Invalid(format!(
                "Ref {name:?} is not reachable from base_branch {base:?}"
            )));
        }
        let head_branch = name.strip_prefix("refs/heads/").unwrap_or(name).to_owned();
        Ok(PullRequest {
            url: String::new(),
            author: String::new(),
            body: String::new(),
            state: PullState::Open,
            draft: false,
            labels: vec![],
            head,
            base_branch: call
                .base_branch
                .clone()
                .unwrap_or_else(|| head_branch.clone()),
            head_branch,
            head_repo: Some(repo.name.clone()),
            id: made_up_id(repo),
        })
    }

    /// All its commands are stored at once, so its locks are freed even if the caller or this replica goes away.
    pub(crate) async fn run_call(
        &self,
        pull: &PullRequest,
        call: &ApiCall,
    ) -> Result<Vec<ApiResult>> {
        let order = |action, after| {
            Order::new(
                action,
                Origin::Api {
                    targets: call.targets.clone(),
                    after,
                },
                "",
                pull,
            )
        };
        let mut decision = self.meet(pull).await?;
        decision.observe(pull).await?;
        let plan = decision.add_command(order(Action::Plan, None)).await?;
        let mut apply = None;
        if call.applies {
            apply = Some(
                decision
                    .add_command(order(
                        Action::Apply {
                            automerge_disabled: true,
                            merge_method: None,
                        },
                        Some(plan),
                    ))
                    .await?,
            );
        }
        let last = decision.add_command(order(Action::Unlock, None)).await?;
        decision.commit().await?;
        self.await_command(&pull.id, last).await?;
        let planned = self.results(&pull.id, plan).await?;
        let Some(apply) = apply else {
            return Ok(planned);
        };
        // A project whose plan failed is answered with that failure, which says more than the apply's refusal.
        let failed: Vec<_> = planned
            .into_iter()
            .filter(|result| result.conclusion.is_failure())
            .collect();
        let mut applied = self.results(&pull.id, apply).await?;
        applied.retain(|result| {
            !failed
                .iter()
                .any(|failure| failure.project == result.project)
        });
        Ok(failed.into_iter().chain(applied).collect())
    }

    pub(crate) async fn await_command(&self, pull: &PullId, id: CommandId) -> Result<()> {
        let mut finished = self.store.subscribe(Topic::Finished);
        while self
            .store
            .view(pull)
            .await?
            .command::<Order>(id)
            .await?
            .state
            != CommandState::Done
        {
            let _ = tokio::time::timeout(Duration::from_secs(1), finished.changed()).await;
        }
        Ok(())
    }

    async fn results(&self, pull: &PullId, id: CommandId) -> Result<Vec<ApiResult>> {
        let mut view = self.store.view(pull).await?;
        let (command, runs): (Command, Vec<Run>) = (view.command(id).await?, view.runs(id).await?);
        if let Some(failure) = command.document.failure {
            anyhow::bail!(failure);
        }
        anyhow::ensure!(
            command.document.stop.is_none() || !runs.is_empty(),
            "the command was stopped from the pull request"
        );
        let mut results = Vec::new();
        for (job, result) in runs
            .into_iter()
            .filter_map(|run| Some((run.job, run.result?)))
        {
            let (project, policies) = (job.subject.id(), result.policies);
            let make = |command, conclusion| ApiResult {
                command,
                project: project.clone(),
                conclusion,
                lock_url: self.lock_url(&pull.repo, project),
            };
            results.push(make(
                if job.act == Act::Apply {
                    CommandName::Apply
                } else {
                    CommandName::Plan
                },
                result.conclusion,
            ));
            results.extend(
                (!policies.is_empty())
                    .then(|| make(CommandName::PolicyCheck, Conclusion::Policies(policies))),
            );
        }
        Ok(results)
    }
}
