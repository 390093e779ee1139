//! Plans and applies asked for over HTTP. They are commands like any other, whose caller waits.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use landfall_core::{
    BranchRun, BranchRunId, ProjectId, PullId, RepoId, RepoName, Scope, ScopeId, Sha,
    comment::{CommandName, Target},
};
use landfall_forge::Access as GitAccess;
use landfall_model::{
    ApiRequest, AuditAction, AuditEntry, CallId, Command, Conclusion, Event, Phase, Run,
    TrackedScope,
};
use landfall_store::{Queue, Topic, now};
use tokio::time::timeout;

use super::{
    access::{API_TEAM, Access},
    repos,
};
use crate::{
    Engine, queue,
    tx::{self, ScopeTx},
};

/// Backs up the wake-ups.
const POLL: Duration = Duration::from_secs(1);

pub struct ApiCall {
    /// As [`ForgeCapabilities::api_type`](landfall_forge::ForgeCapabilities::api_type) has it.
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
    pub repo: RepoId,
    pub project: ProjectId,
    pub conclusion: Conclusion,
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

impl Engine {
    pub async fn call(&self, call: ApiCall) -> Result<Vec<ApiResult>, ApiError> {
        let repo = admit(self, &call).await?;
        if call.targets.is_empty() {
            return Ok(vec![]);
        }
        let scope = allowed_scope(self, repo, &call).await?;
        Ok(run(self, scope, call.targets, call.applies).await?)
    }

    pub fn repo_of_call(&self, kind: &str, name: &RepoName) -> Result<RepoId, ApiError> {
        let forge = self
            .forges
            .iter()
            .find(|forge| forge.capabilities().api_type == kind);
        let forge = forge.ok_or_else(|| {
            ApiError::Invalid(format!("this server has no host of Type {kind:?}"))
        })?;
        Ok(RepoId {
            host: forge.host().to_owned(),
            name: name.clone(),
        })
    }
}

pub(super) async fn admit(engine: &Engine, call: &ApiCall) -> Result<RepoId, ApiError> {
    let repo = engine.repo_of_call(&call.forge, &call.repo)?;
    let flags = &engine.settings.pulls;
    let forbid = |why: String| Err(ApiError::Forbidden(why));
    if !flags.repo_allowlist.allows(&repo) {
        return forbid("repo not allowlisted".into());
    }
    if call.applies && (flags.shadow || engine.queries().applies_off_since().await?.is_some()) {
        let entry = AuditEntry {
            scope: call.pull.map(|number| {
                PullId {
                    repo: repo.clone(),
                    number,
                }
                .into()
            }),
            note: Some(format!("{} of {repo}", call.git_ref)),
            ..AuditEntry::new(now(), "(API token)", AuditAction::Apply)
        };
        engine
            .store
            .audit(&entry.refused())
            .await
            .map_err(anyhow::Error::from)?;
        return forbid("apply is disabled globally".into());
    }
    let access = Access::new(engine, &repo);
    for name in [CommandName::Plan]
        .into_iter()
        .chain(call.applies.then_some(CommandName::Apply))
    {
        if !flags.allow_commands.contains(&name) {
            return forbid(format!("{name} is disabled by --allow-commands"));
        }
        if access.teams_decide()?
            && !access
                .teams_allow("", &[API_TEAM.to_owned()], name, None)
                .await?
        {
            let remedy = format!("allow {API_TEAM}:{name}");
            return forbid(format!(
                "teams decide who may {name}, and the API is in the team {API_TEAM}: {remedy}"
            ));
        }
    }
    Ok(repo)
}

pub(super) async fn allowed_scope(
    engine: &Engine,
    repo: RepoId,
    call: &ApiCall,
) -> Result<Scope, ApiError> {
    let scope = scope_of(engine, repo, call).await?;
    let branch = scope.base_branch();
    if !engine.rules(scope.repo()).repo.allows_branch(branch) {
        return Err(ApiError::Forbidden(format!(
            "repos.yaml does not allow the branch {branch:?}"
        )));
    }
    Ok(scope)
}

/// The named pull request, or a new branch run.
pub(super) async fn scope_of(
    engine: &Engine,
    repo: RepoId,
    call: &ApiCall,
) -> Result<Scope, ApiError> {
    let find = async {
        match call.pull {
            Some(number) => {
                find_pull(
                    engine,
                    PullId {
                        repo: repo.clone(),
                        number,
                    },
                    &call.git_ref,
                )
                .await
            }
            None => find_branch(engine, &repo, call).await,
        }
    };
    let (present, scope) = tokio::join!(
        repos::identify(&engine.store, engine.forge(&repo)?, &repo),
        find
    );
    // Under another spelling, the call would not meet the repository's rules.
    let name = present?.name;
    if name != repo.name {
        return Err(ApiError::Invalid(format!(
            "the repository {} is called {name}: use that name",
            repo.name
        )));
    }
    scope
}

async fn resolve(engine: &Engine, repo: &RepoId, name: &str) -> Result<Sha> {
    let remote = engine
        .forge(repo)?
        .git_remote(repo, GitAccess::Read)
        .await?;
    Ok(engine.runner.mirror(repo).fetch_ref(&remote, name).await?)
}

async fn find_pull(engine: &Engine, id: PullId, git_ref: &str) -> Result<Scope, ApiError> {
    let number = id.number;
    let pull = engine
        .forge(&id.repo)?
        .pull(&id)
        .await
        .map_err(anyhow::Error::from)?;
    if !pull.is_open() || engine.rules(&id.repo).refuses_fork(&pull) {
        return Err(ApiError::Forbidden(format!(
            "pull request {number} is closed, or comes from a fork"
        )));
    }
    // Otherwise one pull request's approval would serve for any commit.
    if git_ref != pull.head_branch && resolve(engine, &id.repo, git_ref).await? != pull.head {
        return Err(ApiError::Invalid(format!(
            "Ref {git_ref:?} is not the head of pull request {number}"
        )));
    }
    Ok(Scope::Pull(pull))
}

async fn find_branch(engine: &Engine, repo: &RepoId, call: &ApiCall) -> Result<Scope, ApiError> {
    let name = &call.git_ref;
    let unprefixed = name.strip_prefix("refs/").unwrap_or(name);
    let is_of_a_pull = unprefixed.starts_with("pull/") || unprefixed.starts_with("merge-requests/");
    if is_of_a_pull || name.contains(':') || name.starts_with(['-', '+']) {
        return Err(ApiError::Invalid(format!(
            "Ref {name:?} is no branch, tag or commit; a pull request is named in PR"
        )));
    }
    let head = resolve(engine, repo, name).await?;
    if let Some(base) = &call.base_branch {
        let tip = resolve(engine, repo, base).await?;
        if !engine
            .runner
            .mirror(repo)
            .is_ancestor(&head, &tip)
            .await
            .map_err(anyhow::Error::from)?
        {
            return Err(ApiError::Invalid(format!(
                "Ref {name:?} is not reachable from base_branch {base:?}"
            )));
        }
    }
    let short = |name: &str| name.strip_prefix("refs/heads/").unwrap_or(name).to_owned();
    Ok(Scope::Branch(BranchRun {
        id: new_branch_run(repo),
        base_branch: short(call.base_branch.as_ref().unwrap_or(name)),
        git_ref: short(name),
        head,
        reconciles: false,
    }))
}

pub(super) fn new_branch_run(repo: &RepoId) -> BranchRunId {
    let random = uuid::Uuid::new_v4().as_fields().0;
    // It fits a signed 32-bit number, for the paths and payloads in which it stands negated.
    BranchRunId {
        repo: repo.clone(),
        number: (random >> 1).max(1),
    }
}

/// The call is stored first, so it is carried through even if the caller or this replica goes away.
pub(super) async fn run(
    engine: &Engine,
    scope: Scope,
    targets: Vec<Target>,
    applies: bool,
) -> Result<Vec<ApiResult>> {
    let id = scope.id();
    let call = CallId::new_v4();
    let request = ApiRequest {
        call,
        head: scope.head().clone(),
        targets,
        applies,
    };
    if id.pull().is_some() {
        // It takes its place among the pull request's events.
        let mut handled = engine.store.subscribe(Topic::Ready(Queue::Events));
        let event = engine
            .store
            .enqueue(queue::work(engine, &id, Event::Api(request)))
            .await?;
        while engine.store.is_queued(event).await? {
            let _ = timeout(POLL, handled.changed()).await;
        }
    } else {
        let mut tx = ScopeTx::begin_or_create(engine, TrackedScope::new(scope, None)).await?;
        tx.state.on_api_call(None, request);
        tx.commit().await?;
    }

    let mut results: Vec<ApiResult> = Vec::new();
    for command in await_commands(engine, &id, call).await? {
        // A project whose plan failed is answered with that failure, which says more than the apply's refusal.
        results.retain(|earlier| earlier.conclusion.falls_short());
        let mut own = describe(id.repo(), runs_of(engine, &command).await?);
        own.retain(|result| {
            !results
                .iter()
                .any(|failure| failure.project == result.project)
        });
        results.extend(own);
    }
    Ok(results)
}

/// The commands of a call, once all have ended.
pub(super) async fn await_commands(
    engine: &Engine,
    scope: &ScopeId,
    call: CallId,
) -> Result<Vec<Command>> {
    let mut finished = engine.store.subscribe(Topic::Finished);
    let mut scope = scope.clone();
    loop {
        let commands = engine
            .store
            .view(&scope)
            .await?
            .commands_of_call(call)
            .await?;
        if commands.is_empty() {
            // Its repository may have been renamed.
            let present = tx::peek(engine, &scope, |it| it.tracked.scope().id()).await?;
            scope = present.filter(|it| *it != scope).with_context(|| {
                format!("{scope} has changed since the call was made, or could not be read")
            })?;
            continue;
        }
        if commands
            .iter()
            .all(|command| matches!(command.phase, Phase::Done(_)))
        {
            return Ok(commands);
        }
        let _ = timeout(POLL, finished.changed()).await;
    }
}

/// An error if the command came to no project.
pub(super) async fn runs_of(engine: &Engine, command: &Command) -> Result<Vec<Run>> {
    let scope = command.spec.scope.id();
    if let Some(failure) = command
        .phase
        .ending()
        .and_then(|ending| ending.failure.as_ref())
    {
        bail!(engine.reporter(scope.repo()).failure(failure));
    }
    let runs = engine.store.view(&scope).await?.runs(command.id).await?;
    ensure!(
        command.stop.is_none() || !runs.is_empty(),
        "the command was stopped"
    );
    Ok(runs)
}

fn describe(repo: &RepoId, runs: Vec<Run>) -> Vec<ApiResult> {
    let mut results = Vec::new();
    for Run {
        request, result, ..
    } in runs
    {
        let Some(result) = result else { continue };
        let make = |command, conclusion| ApiResult {
            command,
            repo: repo.clone(),
            project: request.project.id().clone(),
            conclusion,
        };
        results.push(make(request.kind.command(), result.conclusion));
        if !result.details.policies.is_empty() {
            results.push(make(
                CommandName::PolicyCheck,
                Conclusion::Policies(result.details.policies),
            ));
        }
    }
    results
}
