//! Drift checks: previews of a branch, as a made-up pull request that takes no lock and writes nothing to the forge.

mod announce;
mod findings;
mod remedy;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
pub use findings::{Check, Detection, State};
use landfall_core::{
    PullRequest, RepoId,
    comment::{Action, Target},
};
use landfall_store::CommandId;
pub use remedy::{Remedy, RemedyCall};

use crate::{
    ApiCall, ApiError, Engine,
    decision::Decision,
    documents::{Command, Order, Origin, Run},
};

/// Puts a drift check's runs behind all others.
pub(crate) const HANDICAP: i64 = 1_000_000;

impl Order {
    pub fn checks_drift(&self) -> bool {
        matches!(self.origin, Origin::Drift { .. })
    }

    /// It plans a branch that the operator chose, so there is nothing for a plan requirement to guard.
    pub(crate) fn is_scheduled(&self) -> bool {
        matches!(
            self.origin,
            Origin::Drift {
                scheduled: true,
                ..
            }
        )
    }
}

impl Decision<'_> {
    /// Returns the check, and the command that tidies up after it.
    async fn order_check(
        &mut self,
        targets: Vec<Target>,
        scheduled: bool,
    ) -> Result<(CommandId, CommandId)> {
        self.known.without_statuses = true;
        let pull = self.known.pull.clone();
        let check = self
            .add_command(Order::new(
                Action::Plan,
                Origin::Drift { targets, scheduled },
                "",
                &pull,
            ))
            .await?;
        let end = Order::new(
            Action::Unlock,
            Origin::Api {
                targets: vec![],
                after: None,
            },
            "",
            &pull,
        );
        Ok((check, self.add_command(end).await?))
    }
}

impl Engine {
    /// Checks the call's targets, or every project if it has none.
    pub async fn detect_drift(&self, call: ApiCall) -> Result<Detection, ApiError> {
        let pull = self.admit_check(&call).await?;
        Ok(self.check(&pull, call.targets).await?)
    }

    async fn admit_check(&self, call: &ApiCall) -> Result<PullRequest, ApiError> {
        let repo = self.repo_of_call(&call.forge, &call.repo)?;
        self.admit_call(&repo, call.applies).await?;
        self.allowed_pull_of_call(repo, call).await
    }

    async fn check(&self, pull: &PullRequest, targets: Vec<Target>) -> Result<Detection> {
        let mut decision = self.meet(pull).await?;
        let (check, last) = decision.order_check(targets, false).await?;
        decision.commit().await?;
        self.await_command(&pull.id, last).await?;

        let mut view = self.store.view(&pull.id).await?;
        let (command, runs): (Command, Vec<Run>) =
            (view.command(check).await?, view.runs(check).await?);
        drop(view);
        if let Some(failure) = &command.document.failure {
            anyhow::bail!("{failure}");
        }
        anyhow::ensure!(command.document.stop.is_none(), "the check was cancelled");
        Ok(Detection::new(
            &command,
            runs,
            self.store.drift_in(&pull.id.repo, None).await?,
        ))
    }

    /// A slot that was missed is made up for, once.
    pub(crate) async fn start_due_checks(&self) -> Result<()> {
        let known = self.store.repos().await?.into_iter().map(|(repo, _)| repo);
        let mut repos: BTreeSet<_> = known
            .chain(self.repo_config.current().named_repos())
            .collect();
        repos.retain(|repo| {
            self.settings.pulls.repo_allowlist.allows(repo) && !self.settings.pulls.shadow
        });
        for repo in repos {
            if let Err(error) = self.start_check_if_due(&repo).await {
                tracing::warn!(%repo, "cannot start the drift check: {error:#}");
            }
        }
        Ok(())
    }

    async fn start_check_if_due(&self, repo: &RepoId) -> Result<()> {
        let Some(drift) = self.rules(repo).drift().cloned() else {
            return Ok(());
        };
        let Some(slot) = drift
            .schedule
            .last_due(jiff::Timestamp::now())
            .map(|due| due.as_millisecond())
        else {
            return Ok(());
        };
        if !self.store.is_drift_slot_free(repo, slot).await?
            || self.store.host_pause(&repo.host).await?.is_some()
        {
            return Ok(());
        }
        let forge = self.forge(repo)?;
        let branch = match drift.branch {
            Some(branch) => branch,
            None => forge
                .repository(repo)
                .await?
                .default_branch
                .context("the repository is empty")?,
        };
        let call = ApiCall {
            forge: forge.traits().api_type.to_owned(),
            repo: repo.name.clone(),
            git_ref: format!("refs/heads/{branch}"),
            pull: None,
            base_branch: None,
            targets: vec![],
            applies: false,
        };
        let mut decision = self
            .meet(&self.pull_of_call(repo.clone(), &call).await?)
            .await?;
        if decision.tx.take_drift_slot(slot).await? {
            tracing::info!(%repo, branch, "checking for drift");
            decision.order_check(vec![], true).await?;
            decision.commit().await?;
        }
        Ok(())
    }
}
