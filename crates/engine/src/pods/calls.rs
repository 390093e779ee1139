//! What any replica does when a pod calls.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use landfall_pods::wire::{Errand, Orders};
use landfall_runner::RunOutcome;
use landfall_store::{Pod, RunState};
use tokio::process::Child;
use uuid::Uuid;

use crate::{
    Engine, digest,
    documents::{Command, Run},
    halt::Halt,
    logs::MOST_STORED,
};

/// Whatever stopped it, the pod will ask again.
fn cause(halt: Halt) -> anyhow::Error {
    match halt {
        Halt::Unavailable(error) => error,
        Halt::Errored(error) | Halt::HookFailed(error) => anyhow!(error),
        _ => anyhow!("the call was turned down"),
    }
}

impl Engine {
    pub fn has_pods(&self) -> bool {
        self.cluster.is_some()
    }

    pub async fn admit_pod(&self, id: Uuid, ticket: &str, key: &str) -> Result<bool> {
        Ok(self
            .store
            .admit_pod(id, &digest(ticket), &digest(key))
            .await?)
    }

    /// `None` for a wrong key, and for a pod that has not begun by the time its run is over.
    pub async fn calling_pod(&self, id: Uuid, key: &str) -> Result<Option<Pod>> {
        let is_wanted = |pod: &Pod| pod.run_state != RunState::Done || pod.beat > 0;
        Ok(self
            .store
            .pod(id)
            .await?
            .filter(|pod| pod.key == Some(digest(key)) && is_wanted(pod)))
    }

    /// A git that writes the pod's commits.
    pub async fn pack_for(&self, pod: &Pod) -> Result<Child> {
        let errand = self
            .store
            .errand(pod.id)
            .await?
            .context("the pod has no errand yet")?;
        let context = serde_json::from_slice::<Errand>(&errand)?.spec.context;
        self.ensure(&context.pull, &context.revision)
            .await
            .map_err(cause)?;
        Ok(self
            .runner
            .mirror(&pod.pull.repo)
            .pack(&context.revision)
            .await?)
    }

    /// `None` if the pod has been given up meanwhile.
    pub async fn take_pulse(&self, pod: &Pod, offset: u64, log: &[u8]) -> Result<Option<Orders>> {
        let (offset, log) = if offset < MOST_STORED as u64 {
            (offset as i64, log)
        } else {
            (0, &[][..])
        };
        Ok(self
            .store
            .take_pulse(pod, offset, log)
            .await?
            .then_some(Orders { stop: pod.stop }))
    }

    pub async fn take_pod_outcome(self: &Arc<Self>, pod: &Pod, outcome: RunOutcome) -> Result<()> {
        let mut view = self.store.view(&pod.pull).await?;
        let run: Run = view.run(pod.run).await?;
        let command: Command = view.command(run.command).await?;
        drop(view);
        let ran = self
            .keep(&command, &run, outcome, !pod.stop)
            .await
            .map_err(cause)?;
        let mut decision = self.begin(&pod.pull).await?;
        if !decision.tx.forget_pod(pod.id, false).await? {
            return Ok(());
        }
        decision.tx.put_log(run.id, &[]).await?;
        decision.record_run(run.id, true, &ran).await
    }
}
