//! What the engine counts, times and traces.

use std::time::Duration;

use anyhow::Result;
use landfall_core::{PullId, comment::CommandName, config::Metrics};
use landfall_report::Conclusion;
use landfall_store::{Queue, since};
use landfall_telemetry::{
    metrics::{self, Ending},
    trace::{Parent, Span},
};

use crate::{
    Engine,
    documents::{Act, Command, Origin, RunResult},
    tasks::{Message, Task},
    worker::Later,
};

const QUEUES: [(Queue, &str); 4] = [
    (Queue::Events, "events"),
    (Queue::Steps, "steps"),
    (Queue::Runs, "runs"),
    (Queue::Outbox, "outbox"),
];

/// statsd cannot ask, so it is told this often.
const GAUGE_EVERY: Duration = Duration::from_secs(10);

impl Engine {
    /// The `metrics` block of `repos.yaml`.
    pub fn metrics_config(&self) -> Option<Metrics> {
        self.repo_config.current().metrics.clone()
    }

    pub fn start_metrics(self: &std::sync::Arc<Self>) -> Result<()> {
        let Some(config) = self.metrics_config() else {
            return Ok(());
        };
        let statsd = config
            .statsd
            .map(|statsd| format!("{}:{}", statsd.host, statsd.port));
        metrics::start(&self.settings.telemetry.stats_namespace, statsd.clone())?;
        metrics::gauge("build_info", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        ["project_plan", "project_apply"]
            .into_iter()
            .for_each(metrics::declare);
        if statsd.is_some() {
            let engine = self.clone();
            tokio::spawn(async move {
                loop {
                    engine.read_gauges().await;
                    tokio::time::sleep(GAUGE_EVERY).await;
                }
            });
        }
        Ok(())
    }

    /// Every replica reports the same values, since they come from the database.
    pub async fn read_gauges(&self) {
        let read = async {
            for (queue, name) in QUEUES {
                let (load, labels) = (self.store.queue_load(queue).await?, &[("queue", name)]);
                metrics::gauge("queue_depth", labels, load.waiting as f64);
                metrics::gauge("queue_in_progress", labels, load.held as f64);
                metrics::gauge(
                    "queue_oldest_seconds",
                    labels,
                    load.longest_wait.as_secs_f64(),
                );
            }
            let locks = self.store.lock_load().await?;
            metrics::gauge("locks_held", &[], locks.held as f64);
            metrics::gauge("locks_waiting", &[], locks.waiting as f64);
            metrics::gauge(
                "locks_oldest_wait_seconds",
                &[],
                locks.longest_wait.as_secs_f64(),
            );
            metrics::gauge(
                "locks_interrupted",
                &[],
                self.store.interrupted_locks().await? as f64,
            );
            anyhow::Ok(())
        };
        metrics::gauge("database_up", &[], read.await.is_ok().into());
    }

    /// What Atlantis calls the metrics of this task, if it has any.
    fn stem(&self, task: &Task, pull: &PullId) -> Option<String> {
        let call = match task {
            Task::Prepare(_) => return Some("builder".to_owned()),
            Task::Tidy => return Some("pullclosed_cleanup".to_owned()),
            Task::Send(message) if !self.settings.pulls.shadow => message.call()?,
            _ => return None,
        };
        Some(format!(
            "{}_{call}",
            self.forge(&pull.repo)
                .ok()?
                .traits()
                .api_type
                .to_lowercase()
        ))
    }

    pub(crate) fn meter(&self, task: &Task, pull: &PullId, parent: Option<Parent>) -> Meter {
        let span = Span::new(task.name(), parent).with("vcs.repository.name", &pull.repo);
        let span = span.with("vcs.change.id", pull.number);
        let span = if let Task::Run(run) = task {
            span.with("landfall.run.id", run)
        } else {
            span
        };
        Meter {
            span,
            stem: self.stem(task, pull),
        }
    }
}

/// Measures one attempt at a piece of work.
pub struct Meter {
    span: Span,
    stem: Option<String>,
}

impl Meter {
    pub async fn cover(self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let start = std::time::Instant::now();
        let result = self
            .span
            .cover(work, |result| {
                result.as_ref().is_err_and(|error| !error.is::<Later>())
            })
            .await;
        if let Some(stem) = self
            .stem
            .filter(|_| !result.as_ref().is_err_and(anyhow::Error::is::<Later>))
        {
            metrics::execution(&stem, Ending::of(&result), start.elapsed());
        }
        result
    }
}

impl Task {
    fn name(&self) -> &'static str {
        match self {
            Self::Event(_) => "decide",
            Self::Prepare(_) => "prepare",
            Self::Run(_) => "run",
            Self::Finish(_) => "finish",
            Self::Send(message) => message.call().unwrap_or("send"),
            _ => "chore",
        }
    }
}

impl Message {
    fn call(&self) -> Option<&'static str> {
        match self {
            Self::Comment { .. } => Some("create_comment"),
            Self::Hide { .. } => Some("hide_prev_plan_comments"),
            Self::Status { .. } => Some("update_status"),
            Self::React { .. } => Some("react_to_comment"),
            Self::Merge { .. } => Some("merge_pull"),
            _ => None,
        }
    }
}

pub fn first_claim(queue: Queue, due_at: i64) {
    if let Some((_, name)) = QUEUES.iter().find(|(known, _)| *known == queue) {
        metrics::time("queue_wait_seconds", &[("queue", name)], since(due_at));
    }
}

pub fn run_ended(command: CommandName, act: &Act, result: &RunResult) {
    let ending = match &result.conclusion {
        Conclusion::Refused(_) | Conclusion::Cancelled { .. } | Conclusion::Policies(_)
            if result.conclusion.is_failure() =>
        {
            Ending::Failure
        }
        other if other.is_failure() => Ending::Error,
        _ => Ending::Success,
    };
    let mut taken = Duration::ZERO;
    for phase in result.phases.iter().filter(|time| time.phase != "queue") {
        let time = Duration::from_millis(phase.millis);
        metrics::time("run_phase_seconds", &[("phase", &phase.phase)], time);
        taken += time;
    }
    metrics::execution(
        &format!("project_{}", act.status_name().unwrap_or(command)),
        ending,
        taken,
    );
    if !result.policies.is_empty() {
        let is_cleared = result.policies.iter().all(|verdict| verdict.is_cleared());
        let ending = if is_cleared { "success" } else { "failure" };
        metrics::count(&format!("project_policy_check_execution_{ending}"), &[]);
    }
}

pub fn command_ended(command: &Command) {
    let stem = match command.document.origin {
        Origin::Autoplan => "cmd_autoplan".to_owned(),
        Origin::Comment { .. } => format!("cmd_comment_{}", command.document.name()),
        _ => return,
    };
    metrics::time(
        &format!("{stem}_execution_time"),
        &[],
        since(command.created_at),
    );
}
