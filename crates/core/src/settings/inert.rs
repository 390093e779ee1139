//! Atlantis's flags that steer nothing here. For one whose help starts "Has no effect", start-up repeats the help.

use clap::Args;

use crate::Secret;

#[derive(Debug, Clone, Args)]
pub struct OtherHostSettings {
    /// Refused at start.
    #[arg(long, value_name = "TEXT")]
    pub azuredevops_user: Option<String>,
    /// Refused at start.
    #[arg(long, value_name = "SECRET")]
    pub azuredevops_token: Option<Secret>,
    /// Has no effect.
    #[arg(long, value_name = "TEXT", default_value = "dev.azure.com")]
    pub azuredevops_hostname: String,
    /// Has no effect.
    #[arg(long, value_name = "TEXT")]
    pub azuredevops_webhook_user: Option<String>,
    /// Has no effect.
    #[arg(long, value_name = "SECRET")]
    pub azuredevops_webhook_password: Option<Secret>,
    /// Refused at start.
    #[arg(long, value_name = "TEXT")]
    pub bitbucket_user: Option<String>,
    /// Refused at start.
    #[arg(long, value_name = "SECRET")]
    pub bitbucket_token: Option<Secret>,
    /// Has no effect.
    #[arg(long, value_name = "TEXT")]
    pub bitbucket_api_user: Option<String>,
    /// Has no effect.
    #[arg(long, value_name = "TEXT", default_value = "https://api.bitbucket.org")]
    pub bitbucket_base_url: String,
    /// Has no effect.
    #[arg(long, value_name = "SECRET")]
    pub bitbucket_webhook_secret: Option<Secret>,
}

#[derive(Debug, Clone, Args)]
pub struct UnusedSettings {
    /// Has no effect: locks are in SQLite or Postgres.
    #[arg(long, value_name = "TEXT", default_value = "boltdb")]
    pub locking_db_type: String,
    /// Has no effect: locks are in `--database-url`.
    #[arg(long, value_name = "TEXT")]
    pub redis_host: Option<String>,
    /// Has no effect: locks are in `--database-url`.
    #[arg(long, value_name = "N", default_value = "6379")]
    pub redis_port: u64,
    /// Has no effect: locks are in `--database-url`.
    #[arg(long, value_name = "N")]
    pub redis_db: Option<u64>,
    /// Has no effect: locks are in `--database-url`.
    #[arg(long, value_name = "TEXT")]
    pub redis_username: Option<String>,
    /// Has no effect: locks are in `--database-url`.
    #[arg(long, value_name = "SECRET")]
    pub redis_password: Option<Secret>,
    /// Has no effect: locks are in `--database-url`.
    #[arg(long, value_name = "TEXT")]
    pub redis_cluster_addresses: Option<String>,
    /// Has no effect: locks are in `--database-url`.
    #[arg(long)]
    pub redis_tls_enabled: bool,
    /// Has no effect: locks are in `--database-url`.
    #[arg(long)]
    pub redis_insecure_skip_verify: bool,
    /// Has no effect: changes are read from a mirror, with no clone.
    #[arg(long)]
    pub skip_clone_no_changes: bool,
    /// Has no effect: it serves Go's profiler.
    #[arg(long)]
    pub enable_profiling_api: bool,
    /// The older name of `--default-tf-distribution`, used when that is not given.
    #[arg(long, value_name = "TEXT")]
    pub tf_distribution: Option<String>,
}
