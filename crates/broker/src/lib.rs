//! Spares a plan the repeated start-up of its providers.
//!
//! Left alone, one `terraform plan` hashes each provider, starts it to fetch its schema, starts it again to validate,
//! and again to plan. With a [`Session`], Terraform talks to a socket instead, through `TF_REATTACH_PROVIDERS`. The
//! schema comes from memory, and one process does the validating and then the planning.
//!
//! Every process belongs to one session and ends with it. Only schemas outlive a session.

mod grpc;
mod process;
mod profile;
mod relay;
mod session;
#[cfg(test)]
mod tests;
mod tls;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub use session::Session;
use tokio::{
    process::{Child, Command},
    sync::OnceCell,
    time::{Instant, sleep_until},
};

use crate::profile::Profile;

/// A large provider's schema takes some 7 MB.
const MAX_PROFILES: usize = 16;
const KEEP_UNUSED: Duration = Duration::from_secs(10 * 60);

/// Terraform does not check a provider that it reattaches to, so the caller must have matched it to the lock file.
pub struct Provider {
    /// `host/namespace/name`.
    pub address: String,
    pub executable: PathBuf,
    pub checksum: String,
}

/// The run's own surroundings, which its providers get just as Terraform's would.
pub struct Place {
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    /// Starts a process in the run's sandbox, as the leader of a new process group. May block.
    pub spawn: Box<dyn Fn(Command) -> io::Result<Child> + Send + Sync>,
    /// Where the sockets go. Their paths may be about 100 bytes long.
    pub temp_dir: PathBuf,
    /// Sessions with equal scopes share schemas, so it must cover whatever could sway a provider's answer.
    pub scope: String,
}

/// Remembers providers' schemas.
#[derive(Clone, Default)]
pub struct Broker(Arc<Mutex<HashMap<(String, String), Kept>>>);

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
        self.0.lock().expect("nothing panics under this lock")
    }
}
