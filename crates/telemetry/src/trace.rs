//! Spans, exported as OTLP over HTTP. Queued work carries its [`Parent`], so a trace crosses replicas.

use std::{collections::HashMap, fmt::Display, sync::OnceLock, time::Duration};

use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{FutureExt, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use serde::{Deserialize, Serialize};

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

/// The W3C's trace context headers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parent(HashMap<String, String>);

/// `endpoint` is the collector's address, with or without `/v1/traces`.
pub fn start<'a>(
    endpoint: &str,
    headers: impl Iterator<Item = (&'a str, &'a str)>,
    replica: &str,
) -> anyhow::Result<()> {
    landfall_https::crypto();
    // The exporter takes values to be percent-encoded.
    let headers = headers.map(|(name, value)| (name.to_owned(), value.replace('%', "%25")));
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .with_endpoint(format!(
            "{}/v1/traces",
            endpoint.trim_end_matches("/v1/traces")
        ))
        .with_headers(headers.collect())
        .build()?;
    let resource = Resource::builder()
        .with_service_name("landfall")
        .with_attributes([
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", replica.to_owned()),
        ]);
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(resource.build());
    PROVIDER.get_or_init(|| provider.build());
    Ok(())
}

/// Sends the spans that have ended. Blocks for at most `patience`.
pub fn stop(patience: Duration) {
    if let Some(Err(error)) = PROVIDER
        .get()
        .map(|provider| provider.shutdown_with_timeout(patience))
    {
        tracing::warn!("the last traces were dropped: {error}");
    }
}

/// The span that this task is in.
pub fn current() -> Option<Parent> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject(&mut headers);
    (!headers.is_empty()).then_some(Parent(headers))
}

pub struct Span {
    name: &'static str,
    parent: Option<Parent>,
    attributes: Vec<KeyValue>,
}

impl Span {
    /// With no parent, it begins a trace.
    pub fn new(name: &'static str, parent: Option<Parent>) -> Self {
        Self {
            name,
            parent,
            attributes: Vec::new(),
        }
    }

    pub fn with(mut self, key: &'static str, value: impl Display) -> Self {
        self.attributes.extend(
            PROVIDER
                .get()
                .map(|_| KeyValue::new(key, value.to_string())),
        );
        self
    }

    /// An error's text is left out: only what goes to the log is known to be free of secrets.
    pub async fn cover<T>(self, work: impl Future<Output = T>, has_failed: fn(&T) -> bool) -> T {
        let Some(provider) = PROVIDER.get() else {
            return work.await;
        };
        let headers = self.parent.map(|parent| parent.0).unwrap_or_default();
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
        let tracer = provider.tracer("landfall");
        let span = tracer
            .span_builder(self.name)
            .with_attributes(self.attributes)
            .start_with_context(&tracer, &parent);
        let own = parent.with_span(span);
        let outcome = work.with_context(own.clone()).await;
        if has_failed(&outcome) {
            own.span().set_status(Status::error(""));
        }
        own.span().end();
        outcome
    }
}
