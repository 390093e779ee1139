//! Metrics and traces.

use clap::Args;

use super::{Headers, syntax};

#[derive(Debug, Clone, Args)]
pub struct TelemetrySettings {
    /// What the name of each metric starts with. The `metrics` block of `repos.yaml` turns them on.
    #[arg(long, value_name = "TEXT", default_value = "atlantis")]
    pub stats_namespace: String,
    /// An OpenTelemetry collector that takes traces over HTTP, such as `http://collector:4318`.
    #[arg(long, value_name = "URL", value_parser = syntax::base_url)]
    pub otlp_endpoint: Option<String>,
    /// Headers for `--otlp-endpoint`, as a JSON object of strings.
    #[arg(
        long,
        value_name = "JSON",
        default_value = "{}",
        hide_default_value = true
    )]
    pub otlp_headers: Headers,
}
