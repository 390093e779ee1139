//! Spans, exported as OTLP's JSON over HTTP. Queued work carries its [`Parent`], so a trace crosses replicas.

use std::{
    fmt::Display,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, SystemTime},
};

use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const EXPORT_EVERY: Duration = Duration::from_secs(2);
/// Spans beyond this are dropped while the collector is slow.
const MOST_WAITING: usize = 4096;
const STATUS_ERROR: u8 = 2;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parent {
    trace: String,
    span: String,
}

struct Exporter {
    /// A POST with no body yet.
    request: RequestBuilder,
    resource: Value,
    waiting: Mutex<Vec<Value>>,
}

impl Exporter {
    fn waiting(&self) -> MutexGuard<'_, Vec<Value>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

static EXPORTER: OnceLock<Exporter> = OnceLock::new();

tokio::task_local! {
    static CURRENT: Parent;
}

/// `request` posts to the collector's `/v1/traces`.
pub fn start(request: RequestBuilder, replica: &str) {
    let resource = vec![
        attribute("service.name", "landfall"),
        attribute("service.version", env!("CARGO_PKG_VERSION")),
        attribute("service.instance.id", replica),
    ];
    EXPORTER.get_or_init(|| Exporter { request, resource: json!({"attributes": resource}), waiting: Mutex::default() });
    tokio::spawn(async {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(EXPORT_EVERY).await;
            match flush().await {
                Ok(sent) => is_failing &= sent == 0,
                Err(error) if !std::mem::replace(&mut is_failing, true) => {
                    tracing::warn!("traces are being dropped: {}", error.without_url());
                }
                Err(_) => {}
            }
        }
    });
}

/// Sends the spans that have ended, and says how many.
pub async fn flush() -> reqwest::Result<usize> {
    let Some(exporter) = EXPORTER.get() else { return Ok(0) };
    let spans = std::mem::take(&mut *exporter.waiting());
    let count = spans.len();
    if let Some(request) = exporter.request.try_clone().filter(|_| count > 0) {
        let scope = json!({"scope": {"name": "landfall"}, "spans": spans});
        let body = json!({"resourceSpans": [{"resource": exporter.resource, "scopeSpans": [scope]}]});
        request.json(&body).send().await?.error_for_status()?;
    }
    Ok(count)
}

/// The span that this task is in.
pub fn current() -> Option<Parent> {
    CURRENT.try_with(Parent::clone).ok()
}

pub struct Span {
    name: &'static str,
    parent: Option<Parent>,
    attributes: Vec<Value>,
}

impl Span {
    /// With no parent, it begins a trace.
    pub fn new(name: &'static str, parent: Option<Parent>) -> Self {
        Self { name, parent, attributes: Vec::new() }
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.attributes.extend(EXPORTER.get().map(|_| attribute(key, value)));
        self
    }

    /// An error's text is left out: only what goes to the log is known to be free of secrets.
    pub async fn cover<T>(self, work: impl Future<Output = T>, has_failed: fn(&T) -> bool) -> T {
        let Some(exporter) = EXPORTER.get() else { return work.await };
        let (trace, parent) = match self.parent {
            Some(Parent { trace, span }) => (trace, span),
            None => (format!("{:032x}", rand::random::<u128>()), String::new()),
        };
        let (own, start) = (Parent { trace, span: format!("{:016x}", rand::random::<u64>()) }, nanos());
        let outcome = CURRENT.scope(own.clone(), work).await;
        let span = json!({
            "traceId": own.trace,
            "spanId": own.span,
            "parentSpanId": parent,
            "name": self.name,
            "kind": 1,
            "startTimeUnixNano": start,
            "endTimeUnixNano": nanos(),
            "attributes": self.attributes,
            "status": {"code": if has_failed(&outcome) { STATUS_ERROR } else { 0 }},
        });
        let mut waiting = exporter.waiting();
        if waiting.len() < MOST_WAITING {
            waiting.push(span);
        }
        outcome
    }
}

fn attribute(key: &str, value: impl Display) -> Value {
    json!({"key": key, "value": {"stringValue": value.to_string()}})
}

fn nanos() -> String {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().to_string()
}
