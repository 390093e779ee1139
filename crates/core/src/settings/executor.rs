//! Where runs take place.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};

use super::syntax;
use crate::config::ObjectName;

#[derive(Debug, Clone, Args)]
pub struct ExecutorSettings {
    /// Run each project on the replica, or in a Kubernetes Job of its own.
    #[arg(long, value_name = "KIND", default_value = "local")]
    pub executor: Executor,
    /// The `PodTemplate` for plans, where `pod_templates` in `repos.yaml` names none.
    #[arg(long, value_name = "NAME", default_value = "landfall-plan")]
    pub plan_pod_template: ObjectName,
    /// The same for `apply`, `import` and `state rm`.
    #[arg(long, value_name = "NAME", default_value = "landfall-apply")]
    pub apply_pod_template: ObjectName,
    /// The address at which pods reach any replica. Default: `--atlantis-url`.
    #[arg(long, value_name = "URL", value_parser = syntax::base_url)]
    pub pod_server_url: Option<String>,
    /// A run fails if its pod has not started after this long.
    #[arg(long, value_name = "TIME", value_parser = syntax::duration, default_value = "10m")]
    pub pod_start_timeout: Duration,
    /// The cluster's API server.
    #[arg(long, value_name = "URL", value_parser = syntax::base_url, default_value = "https://kubernetes.default.svc")]
    pub kubernetes_url: String,
    /// Holds the `token`, `ca.crt` and `namespace` with which Jobs are made.
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/var/run/secrets/kubernetes.io/serviceaccount"
    )]
    pub kubernetes_account_dir: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Executor {
    Local,
    Kubernetes,
}
