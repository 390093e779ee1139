//! Spares a plan the repeated start-up of its providers, and lets it read as widely as each cloud service allows.
//!
//! Left alone, one `terraform plan` hashes each provider, starts it to fetch its schema, starts it again to validate,
//! and again to plan. With a [`Session`], Terraform talks to a socket instead, through `TF_REATTACH_PROVIDERS`. The
//! schema comes from memory, and one process does the validating and then the planning.
//!
//! Every process belongs to one session and ends with it. Only schemas, and what was learnt of the services,
//! outlive a session.

mod abridged;
mod grpc;
mod pace;
mod process;
mod profile;
mod protobuf;
mod relay;
mod service;
mod session;
#[cfg(test)]
mod tests;
mod tls;
mod window;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub use service::is_cloud;
pub use session::{Session, Verdict};
use tokio::{
    process::{Child, Command},
    sync::OnceCell,
    time::{Instant, sleep_until},
};

use crate::{pace::Services, profile::Profile};

/// A large provider's schema takes some 7 MB.
const MAX_PROFILES: usize = 16;
const KEEP_UNUSED: Duration = Duration::from_secs(10 * 60);

/// Terraform does not check a provider that it reattaches to, so the caller must have matched it to the lock file.
#[derive(Clone)]
pub struct Provider {
    /// `host/namespace/name`.
    pub address: String,
    pub executable: PathBuf,
    pub checksum: String,
    /// As [`is_cloud`] says of its address.
    pub is_cloud: bool,
}

/// Starts a process in the run's sandbox, as the leader of a new process group. May block.
pub type Spawn = Arc<dyn Fn(Command) -> io::Result<Child> + Send + Sync>;

/// The run's own surroundings, which its providers get just as Terraform's would.
pub struct Place {
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub spawn: Spawn,
    /// Where the sockets go. Their paths may be about 100 bytes long.
    pub temp_dir: PathBuf,
    /// Sessions with equal scopes share schemas, so it must cover whatever could sway a provider's answer.
    pub scope: String,
    /// Stands for the cloud account of a resource that names none.
    pub project: String,
}

#[derive(Clone, Default)]
pub struct Broker {
    profiles: Arc<Mutex<HashMap<(String, String), Kept>>>,
    services: Services,
}

struct Kept {
    profile: Arc<OnceCell<Arc<Profile>>>,
    until: Instant,
}

impl Broker {
    fn profile(&self, provider: &Provider, scope: &str) -> Arc<OnceCell<Arc<Profile>>> {
        let mut all = self.all();
        if all.is_empty() {
            tokio::spawn(self.clone().forget_unused());
        }
        let until = Instant::now() + KEEP_UNUSED;
        let key = (provider.checksum.clone(), scope.to_owned());
        let kept = all.entry(key).or_insert_with(|| Kept {
            profile: Arc::default(),
            until,
        });
        kept.until = until;
        let profile = kept.profile.clone();
        if all.len() > MAX_PROFILES
            && let Some(first) = all.values().map(|kept| kept.until).min()
        {
            all.retain(|_, kept| kept.until > first);
        }
        profile
    }

    async fn forget_unused(self) {
        let next_expiry = || {
            let mut all = self.all();
            all.retain(|_, kept| kept.until > Instant::now());
            all.values().map(|kept| kept.until).min()
        };
        while let Some(time) = next_expiry() {
            sleep_until(time).await;
        }
    }

    fn all(&self) -> MutexGuard<'_, HashMap<(String, String), Kept>> {
        self.profiles
            .lock()
            .expect("nothing panics under this lock")
    }
}
