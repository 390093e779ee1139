//! Counters, gauges and times. Names and labels must come from small fixed sets, since a series is never forgotten.

use std::{
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use crate::{prometheus::Registry, statsd::Statsd};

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
        if result.is_ok() { Self::Success } else { Self::Error }
    }
}

struct Sinks {
    namespace: String,
    registry: Mutex<Registry>,
    statsd: Option<Statsd>,
}

impl Sinks {
    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

static SINKS: OnceLock<Sinks> = OnceLock::new();

/// `statsd` is `host:port`.
pub fn start(namespace: &str, statsd: Option<String>) {
    SINKS.get_or_init(|| Sinks {
        namespace: namespace.to_owned(),
        registry: Mutex::default(),
        statsd: statsd.map(Statsd::start),
    });
}

/// All series, in Prometheus's text format.
pub fn exposition() -> String {
    SINKS.get().map(|sinks| sinks.registry().to_string()).unwrap_or_default()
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
    sinks.registry().add(name, labels, sample);
}

/// Leaves nothing that either format would have to escape.
pub(crate) fn word(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
