//! Metrics for Prometheus and statsd, and traces for OTLP. Until one is started, recording into it does nothing.

pub mod metrics;
mod statsd;
pub mod trace;
