//! Remote modules, downloaded once per machine.
//!
//! Before `init`, a run gets copies of the modules that its configuration calls, with the manifest that Terraform would
//! have written. Terraform compares each entry with its call, and downloads whatever is missing or does not fit. So a
//! call that is misread or left out here costs only time.

mod calls;
mod fetch;
mod store;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::SystemTime,
};

use futures_util::{StreamExt, stream};
use landfall_core::{RepoId, version::Distribution};
pub use store::ModuleStore;

use self::{
    calls::{Found, Remote, Visit},
    fetch::Fetcher,
    store::Entry,
};
use crate::{
    Runner,
    configuration::{DATA_DIR, Installed, MANIFEST, Manifest},
    disk,
    error::{At, Result},
    sandbox::Access,
    session::Surroundings,
};

const AT_ONCE: usize = 10;
/// Terraform sees to the calls beyond these.
const MOST_CALLS: usize = 2000;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub runner: &'a Runner,
    pub around: &'a Surroundings,
    pub repo: &'a RepoId,
    /// An answer about a branch or a version counts if it was asked for since.
    pub asked_at: SystemTime,
    pub terraform: &'a Path,
    pub distribution: Distribution,
}

impl Request<'_> {
    /// For the root module in `dir`, if it has remote calls and `is_allowed`. True if any module was laid.
    pub async fn lay(self, dir: &Path, is_allowed: impl Future<Output = bool>) -> bool {
        let lay = async {
            let found = self.walk(dir, vec![Visit::root()], MOST_CALLS).await?;
            if found.remote.is_empty() || !is_allowed.await {
                return Ok(false);
            }
            Box::pin(self.lay_found(dir, found)).await
        };
        let warn = |error: &_| tracing::info!(%error, "running without the module store");
        lay.await.inspect_err(warn).unwrap_or(false)
    }

    async fn walk(self, dir: &Path, from: Vec<Visit>, most: usize) -> Result<Found> {
        let dir = dir.to_owned();
        self.around
            .files
            .within(move || Ok(calls::walk(&dir, from, most)))
            .await
    }

    async fn lay_found(self, dir: &Path, mut found: Found) -> Result<bool> {
        let fetcher = Fetcher::new(self);
        let mut modules = Vec::new();
        let mut laid = HashSet::new();
        loop {
            modules.append(&mut found.local);
            let fetches: Vec<_> = found
                .remote
                .iter()
                .map(|call| fetcher.obtain(call))
                .collect();
            let entries: Vec<_> = stream::iter(fetches).buffered(AT_ONCE).collect().await;
            let mut visits = Vec::new();
            let mut copies = Vec::new();
            for (call, entry) in found.remote.into_iter().zip(entries) {
                let Some(entry) = entry else { continue };
                let (module, visit) = place(call, &entry);
                // As with Terraform, only a package's first copy has its hidden files.
                let is_first = laid.insert(entry.dir.clone());
                copies.push((entry, dir.join(&visit.package), is_first));
                modules.push(module);
                visits.push(visit);
            }
            if copies.is_empty() {
                break;
            }
            let policy = self.around.files.clone();
            let policy = (copies.iter()).fold(policy, |policy, (entry, ..)| {
                policy.with(&entry.dir, Access::Read)
            });
            let copy = move || {
                copies
                    .iter()
                    .try_for_each(|(entry, to, is_first)| entry.copy(to, *is_first).at(to))
            };
            policy.within(copy).await?;
            found = self
                .walk(dir, visits, MOST_CALLS.saturating_sub(modules.len()))
                .await?;
        }
        if laid.is_empty() {
            return Ok(false);
        }
        let path = dir.join(DATA_DIR).join(MANIFEST);
        let json = serde_json::to_vec(&Manifest { modules })
            .map_err(std::io::Error::from)
            .at(&path)?;
        self.around
            .files
            .within(move || disk::write_atomically(&path, json))
            .await?;
        Ok(true)
    }
}

fn place(call: Remote, entry: &Entry) -> (Installed, Visit) {
    let package: PathBuf = [DATA_DIR, "modules", &call.key].iter().collect();
    let dir: PathBuf = package
        .join(&entry.record.inner)
        .join(&call.source.subdir)
        .components()
        .collect();
    let module = Installed {
        key: call.key.clone(),
        source: call.written,
        version: entry.record.version.clone(),
        dir: dir.clone(),
    };
    (
        module,
        Visit {
            key: call.key,
            dir,
            package,
        },
    )
}
