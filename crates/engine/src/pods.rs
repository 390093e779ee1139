//! Runs in pods of their own.
//!
//! A worker starts the pod and waits for it to arrive. Only then is the gate passed and the run marked as started,
//! so a pod that is slow or never comes costs no plan. From there on the pod deals with whichever replica answers it,
//! and the worker only watches: any other can take its place.

mod calls;

use std::time::Duration;

use anyhow::{Result, anyhow};
use landfall_core::outcome::PhaseTime;
use landfall_forge::Access;
use landfall_pods::{
    Cluster, ClusterError, Fate, NewJob,
    wire::{Blob, Errand},
};
use landfall_report::Conclusion;
use landfall_runner::{Context, Files, Io, RunSpec};
use landfall_store::RunState;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::{
    Engine, digest,
    documents::{Command, Run},
    halt::Halt,
    worker::{Held, Later, insist},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// The cluster is asked only about a pod that is silent.
const ASK_EVERY: Duration = Duration::from_secs(2);
/// A pod on a node that is cut off still counts as running there.
const LONGEST_SILENCE: Duration = Duration::from_secs(5 * 60);

impl From<ClusterError> for Halt {
    fn from(error: ClusterError) -> Self {
        if error.is_transient() {
            Self::Unavailable(error.into())
        } else {
            Self::Errored(error.to_string())
        }
    }
}

/// Another pod may fare better, though not with the same memory limit.
fn lost(why: &str) -> Halt {
    let error = anyhow!("the run's pod ended early ({why})");
    if why.contains("OOMKilled") {
        Halt::Errored(error.to_string())
    } else {
        Halt::Unavailable(error)
    }
}

impl Engine {
    /// Starts the run's pod and waits until it has arrived. `None` for a run that stays on this replica.
    pub(crate) async fn book_pod(
        &self,
        command: &Command,
        run: &Run,
        held: &Held,
    ) -> Result<Option<Uuid>, Halt> {
        let Some(cluster) = &self.cluster else {
            return Ok(None);
        };
        let (rules, settings) = (self.rules(&held.pull.repo), &self.settings.executor);
        let Some(named) = rules.pod_templates() else {
            return Ok(None);
        };
        if !rules.pre_hooks(command.document.name()).is_empty() {
            let context = command.document.context(&run.job.subject.revision);
            self.refuse_files_of_hooks(&context, rules.config_file())
                .await?;
        }
        let template = if run.job.act.changes_state() {
            // An apply that would be refused gets no pod.
            self.gate(command, &run.job).await?;
            named.apply.as_ref().unwrap_or(&settings.apply_pod_template)
        } else {
            named.plan.as_ref().unwrap_or(&settings.plan_pod_template)
        };
        let job = NewJob {
            id: Uuid::new_v4(),
            template: template.as_str(),
            ticket: &landfall_pods::new_token(),
            server_url: settings
                .pod_server_url
                .as_ref()
                .unwrap_or(&self.settings.server.atlantis_url),
            data_dir: self.runner.data_dir(),
            pull: &held.pull,
            project: run.job.subject.id(),
        };
        let mut tx = self.store.begin(&held.pull).await?;
        if !tx.may_go_on(&held.lease).await? {
            return Err(Halt::Stopped);
        }
        let earlier = tx
            .book_pod(job.id, run.id, &digest(job.ticket.expose()))
            .await?;
        tx.commit().await?;
        if let Some(earlier) = earlier {
            cluster.remove(earlier).await;
        }
        let arrival = async {
            cluster.start(&job).await?;
            held.unwanted
                .run_until_cancelled(self.await_arrival(cluster, job.id))
                .await
                .ok_or(Halt::Stopped)?
        };
        let arrived = arrival.await;
        if arrived.is_err() {
            cluster.remove(job.id).await;
        }
        arrived.map(|()| Some(job.id))
    }

    /// A plan made without them could differ, and nothing would say so.
    async fn refuse_files_of_hooks(
        &self,
        context: &Context,
        config_file: &str,
    ) -> Result<(), Halt> {
        self.ensure(&context.pull, &context.revision).await?;
        let changed = self.runner.checkout(context).await?.changed_paths().await?;
        match changed.iter().find(|path| *path != config_file) {
            None => Ok(()),
            Some(path) => Err(Halt::Errored(format!(
                "a pre workflow hook changed {path}, which a run in its own pod would not see: make that a `run` step \
                 of the workflow, or set `run_in_pods: false` for this repository in repos.yaml"
            ))),
        }
    }

    async fn await_arrival(&self, cluster: &Cluster, id: Uuid) -> Result<(), Halt> {
        let (start, mut asked) = (Instant::now(), Instant::now());
        while self
            .store
            .pod(id)
            .await?
            .ok_or(Halt::Stopped)?
            .key
            .is_none()
        {
            if asked.elapsed() >= ASK_EVERY {
                asked = Instant::now();
                let why = match cluster.fate(id).await {
                    Ok(Fate::Ended(why)) => return Err(lost(&why)),
                    Ok(Fate::Waiting(why)) => why,
                    Ok(Fate::Running) => "it runs, but has not reached --pod-server-url".to_owned(),
                    Err(error) => error.to_string(),
                };
                if start.elapsed() >= self.settings.executor.pod_start_timeout {
                    return Err(Halt::Errored(format!(
                        "the run's pod did not start within --pod-start-timeout: {why}"
                    )));
                }
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    /// What the pod is to do. It is put together before the run is marked as started, since that can fail.
    pub(crate) async fn errand(
        &self,
        spec: &RunSpec,
        files: Files,
        io: &Io,
        phases: Vec<PhaseTime>,
    ) -> Result<Vec<u8>> {
        let repo = &spec.context.pull.id.repo;
        let errand = Errand {
            spec: spec.clone(),
            bundle: files.bundle.map(Blob),
            state: files.state.map(Blob),
            data_dir: self.runner.data_dir().to_owned(),
            runs: self.settings.runs.clone(),
            terraform: self.settings.terraform.clone(),
            tfe_token: self
                .settings
                .runs
                .tfe_token
                .as_ref()
                .map(|token| token.expose().to_owned()),
            origin: self.forge(repo)?.git_remote(repo, Access::Read).await?.url,
            git_login: io
                .git_credentials
                .as_ref()
                .map(|it| (it.user.clone(), it.token.expose().to_owned())),
            phases,
        };
        Ok(serde_json::to_vec(&errand)?)
    }

    pub(crate) async fn hand_over(&self, pod: Uuid, errand: &[u8]) -> Result<()> {
        insist(|| async { Ok(self.store.put_errand(pod, errand.to_vec()).await?) }).await
    }

    /// The pod to which an earlier worker gave this run.
    pub(crate) async fn pod_at_work(&self, run: &Run) -> Result<Option<Uuid>> {
        if self.cluster.is_none() || run.state != RunState::Started {
            return Ok(None);
        }
        Ok(self
            .store
            .pod_of(run.id)
            .await?
            .filter(|pod| pod.has_errand)
            .map(|pod| pod.id))
    }

    /// Ends the work once the pod's outcome has been recorded, or the pod is lost.
    pub(crate) async fn watch_pod(&self, id: Uuid, run: &Run, held: &Held) -> Result<()> {
        let (mut beat, mut heard, mut asked) = (0, Instant::now(), Instant::now());
        while let Some(pod) = self.store.pod(id).await? {
            if held.cancelled.is_cancelled() && !pod.stop {
                self.store.stop_pod(id).await?;
            } else if self.is_draining()
                || (held.unwanted.is_cancelled() && !held.cancelled.is_cancelled())
            {
                return Err(Later(Duration::ZERO).into());
            }
            if std::mem::replace(&mut beat, pod.beat) != pod.beat {
                (heard, asked) = (Instant::now(), Instant::now());
            } else if heard.elapsed() >= LONGEST_SILENCE {
                return self
                    .give_pod_up(
                        id,
                        run,
                        held,
                        "nothing has been heard from it for five minutes",
                    )
                    .await;
            } else if let Some(cluster) = self
                .cluster
                .as_ref()
                .filter(|_| asked.elapsed() >= ASK_EVERY)
            {
                if let Ok(Fate::Ended(why)) = cluster.fate(id).await {
                    return self.give_pod_up(id, run, held, &why).await;
                }
                asked = Instant::now();
            }
            sleep(LOOK_EVERY).await;
        }
        // The worker before this one may have given it up, and died before it could say so.
        let run: Run = self.store.view(&held.pull).await?.run(run.id).await?;
        if run.state != RunState::Done {
            return Err(Later(Duration::ZERO).into());
        }
        Ok(self.store.complete(&held.pull, &held.lease).await?)
    }

    async fn give_pod_up(&self, id: Uuid, run: &Run, held: &Held, why: &str) -> Result<()> {
        let changes_state = run.job.act.changes_state();
        let mut tx = self.store.begin(&held.pull).await?;
        let now: Run = tx.run(run.id).await?;
        // An apply's pod stays known once it has begun, since its outcome may yet come.
        let is_forgotten = tx.forget_pod(id, changes_state).await?;
        if now.state == RunState::Started && (is_forgotten || changes_state) {
            tracing::warn!("a run's pod is lost: {why}");
            tx.put_log(run.id, format!("\n[the pod is lost: {why}]\n").as_bytes())
                .await?;
        }
        tx.commit().await?;
        let conclusion = match (changes_state, is_forgotten) {
            (true, false) => Conclusion::Interrupted,
            (true, true) => {
                let error =
                    format!("the run's pod ended before it began, so nothing has changed ({why})");
                Conclusion::Errored {
                    error,
                    output: String::new(),
                }
            }
            (false, false) => return Err(Later(Duration::ZERO).into()),
            (false, true) if held.cancelled.is_cancelled() => Halt::Stopped.conclusion(held)?,
            (false, true) => lost(why).conclusion(held)?,
        };
        self.end_with(run, held, conclusion).await
    }
}
