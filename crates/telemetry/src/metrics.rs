//! Counters, gauges and times. Names and labels must come from small fixed sets, since a series is never forgotten.

use std::{sync::OnceLock, time::Duration};

use metrics::Label;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::statsd::Statsd;

/// Seconds: from an API call to a long apply.
const BUCKETS: [f64; 12] = [
    0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0,
];
/// Times are kept one by one until they are sorted into the buckets.
const SORT_EVERY: Duration = Duration::from_secs(10);

pub type Labels<'a> = &'a [(&'static str, &'a str)];

#[derive(Clone, Copy)]
pub(crate) enum Sample {
    Count(u64),
    Gauge(f64),
    Time(Duration),
}

/// The last word of the names that Atlantis gives its counters.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Success,
    Error,
    /// Refused.
    Failure,
}

impl Ending {
    pub fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() {
            Self::Success
        } else {
            Self::Error
        }
    }
}

struct Sinks {
    namespace: String,
    prometheus: PrometheusHandle,
    statsd: Option<Statsd>,
}

static SINKS: OnceLock<Sinks> = OnceLock::new();

/// `statsd` is `host:port`.
pub fn start(namespace: &str, statsd: Option<String>) -> anyhow::Result<()> {
    let prometheus = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)?
        .install_recorder()?;
    let sinks = Sinks {
        namespace: namespace.to_owned(),
        prometheus,
        statsd: statsd.map(Statsd::start),
    };
    let sinks = SINKS.get_or_init(|| sinks);
    tokio::spawn(async {
        loop {
            tokio::time::sleep(SORT_EVERY).await;
            sinks.prometheus.run_upkeep();
        }
    });
    Ok(())
}

/// All series, in Prometheus's text format.
pub fn exposition() -> String {
    SINKS
        .get()
        .map(|sinks| sinks.prometheus.render())
        .unwrap_or_default()
}

pub fn count(name: &str, labels: Labels) {
    record(name, labels, Sample::Count(1));
}

pub fn gauge(name: &str, labels: Labels, value: f64) {
    record(name, labels, Sample::Gauge(value));
}

pub fn time(name: &str, labels: Labels, taken: Duration) {
    record(name, labels, Sample::Time(taken));
}

/// Makes a stem's counters show as 0, so that a rate sees the first event too.
pub fn declare(stem: &str) {
    for ending in [Ending::Success, Ending::Error, Ending::Failure] {
        record(&counter(stem, ending), &[], Sample::Count(0));
    }
}

/// Counts and times something under Atlantis's names.
pub fn execution(stem: &str, ending: Ending, taken: Duration) {
    count(&counter(stem, ending), &[]);
    time(&format!("{stem}_execution_time"), &[], taken);
}

fn counter(stem: &str, ending: Ending) -> String {
    match ending {
        Ending::Success => format!("{stem}_execution_success"),
        Ending::Error => format!("{stem}_execution_error"),
        Ending::Failure => format!("{stem}_execution_failure"),
    }
}

fn record(name: &str, labels: Labels, sample: Sample) {
    let Some(sinks) = SINKS.get() else { return };
    let name = word(&format!("{}_{name}", sinks.namespace));
    if let Some(statsd) = &sinks.statsd {
        statsd.send(&name, labels, sample);
    }
    let labels: Vec<_> = labels
        .iter()
        .map(|&(label, value)| Label::new(label, value.to_owned()))
        .collect();
    match sample {
        Sample::Count(count) => metrics::counter!(name, labels).increment(count),
        Sample::Gauge(value) => metrics::gauge!(name, labels).set(value),
        Sample::Time(taken) => metrics::histogram!(name, labels).record(taken),
    }
}

/// Leaves nothing that either format would have to escape.
pub(crate) fn word(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
