//! Pre and post workflow hooks, and the last unit of a command, which runs the latter.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use landfall_core::{
    PullId, PullRequest, Status, StatusState, comment::CommandName, workflow::Hook,
};
use landfall_runner::{Context, HookSpec};
use landfall_store::{CommandId, RunId};
use tokio::sync::OnceCell;

use crate::{
    Engine,
    documents::{Command, Order},
    halt::Halt,
    statuses::PENDING_AFTER,
    worker::Held,
};

/// For each pull request, the command whose pre hooks have run on this replica's disk.
#[derive(Default)]
pub struct Hooked(Mutex<HashMap<PullId, (CommandId, Once)>>);

type Once = Arc<OnceCell<()>>;

impl Hooked {
    fn of(&self, pull: &PullId, command: CommandId) -> Once {
        let mut all = self.0.lock().expect("no holder panics");
        let entry = all.entry(pull.clone()).or_default();
        if entry.0 != command {
            *entry = (command, Arc::default());
        }
        entry.1.clone()
    }

    pub fn forget(&self, pull: &PullId) {
        self.0.lock().expect("no holder panics").remove(pull);
    }
}

impl Engine {
    pub(crate) fn has_hooks(&self, pull: &PullRequest, command: CommandName) -> bool {
        !self.rules(&pull.id.repo).pre_hooks(command).is_empty()
            || !self.post_hooks(pull, command).is_empty()
    }

    /// Post hooks report and announce things, which a shadow must not do.
    pub(crate) fn post_hooks(&self, pull: &PullRequest, command: CommandName) -> Vec<Hook> {
        if self.settings.pulls.shadow {
            vec![]
        } else {
            self.rules(&pull.id.repo)
                .post_hooks(command, &pull.base_branch)
        }
    }

    /// Runs the command's pre hooks unless they have run here. False when there are none.
    pub(crate) async fn pre_hooks(
        &self,
        command: &Command,
        context: &Context,
        held: &Held,
    ) -> Result<bool, Halt> {
        let order = &command.document;
        let hooks = self.rules(&order.pull.id.repo).pre_hooks(order.name());
        if hooks.is_empty() {
            return Ok(false);
        }
        let run = async {
            match self.run_hooks("pre", hooks, order, context, held).await? {
                Some(error) if self.settings.pulls.fail_on_pre_workflow_hook_error => Err(
                    Halt::HookFailed(format!("Pre-workflow hook failed: {error}")),
                ),
                _ => Ok(()),
            }
        };
        self.hooked
            .of(&held.pull, command.id)
            .get_or_try_init(|| run)
            .await?;
        Ok(true)
    }

    pub(crate) async fn finish(&self, id: CommandId, held: &Held) -> Result<()> {
        let command: Command = self.store.view(&held.pull).await?.command(id).await?;
        let order = &command.document;
        let run = async {
            let revision = match &order.setup {
                Some(setup) => setup.revision.clone(),
                None => self.revision(order, &[]).await?,
            };
            self.run_hooks(
                "post",
                self.post_hooks(&order.pull, order.name()),
                order,
                &order.context(&revision),
                held,
            )
            .await
        };
        if let Err(halt) = run.await {
            halt.unless_worth_retrying(held)?;
        }
        let Some(mut decision) = self.conclude_work(held).await? else {
            return Ok(());
        };
        decision.end(command).await?;
        decision.commit().await
    }

    async fn hook_status(&self, pull: &PullRequest, status: Status, delay: Duration) -> Result<()> {
        let mut decision = self.begin(&pull.id).await?;
        decision.set_status(&pull.head, status, true, delay).await?;
        decision.commit().await
    }

    /// The first failure skips the rest, and is returned.
    async fn run_hooks(
        &self,
        stage: &str,
        hooks: Vec<Hook>,
        order: &Order,
        context: &Context,
        held: &Held,
    ) -> Result<Option<String>, Halt> {
        self.ensure(&order.pull, &context.revision).await?;
        for hook in hooks {
            let (id, description) = (RunId::new_v4(), hook.description.clone());
            let status = |state, text| Status {
                url: Some(self.log_url(id)),
                ..self.statuses().hook(stage, &description, state, text)
            };
            let spec = HookSpec {
                context: context.clone(),
                hook,
                command: order.name().to_string(),
                project_name: order.request.target.project.clone(),
                has_errors: (stage == "post")
                    .then_some(order.failure.is_some() || order.failed_group.is_some()),
            };
            let (io, log) = self.io(&held.pull.repo, id, &held.unwanted).await?;
            self.hook_status(
                &order.pull,
                status(StatusState::Pending, None),
                PENDING_AFTER,
            )
            .await?;
            let (outcome, ()) = tokio::join!(self.runner.hook(&spec, io), log.store());
            if held.unwanted.is_cancelled() {
                return Err(Halt::Stopped);
            }
            let state = if outcome.succeeded {
                StatusState::Success
            } else {
                StatusState::Failure
            };
            self.hook_status(
                &order.pull,
                status(state, outcome.status_text),
                Duration::ZERO,
            )
            .await?;
            if !outcome.succeeded {
                let error = format!(
                    "{description}: {}\nIts log: {}",
                    outcome.error.unwrap_or_default(),
                    self.log_url(id)
                );
                tracing::warn!("a {stage} workflow hook failed: {error}");
                return Ok(Some(error));
            }
        }
        Ok(None)
    }
}
