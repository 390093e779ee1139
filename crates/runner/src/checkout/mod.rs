//! One working tree for each scope and workspace, shared by the runs that want the same commit.

pub(crate) mod git_dir;
mod leftovers;
mod record;
mod spare;
mod tree;

use std::{
    collections::HashMap,
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

pub use git_dir::{REMOTE_HELPER, REMOTE_HELPER_NAME};
use landfall_core::{Revision, ScopeId, Workspace};
use tokio::sync::watch;

use self::{record::Record, spare::Spares, tree::Tree};
use crate::{
    Context, Mirror, disk,
    error::{At, Error, Result},
    git,
    host::Host,
    sandbox::{Access, Policy},
};

struct Slot {
    path: PathBuf,
    /// Holds the record, the index, and what hooks left in their home.
    private: PathBuf,
    /// Held while the checkout is examined or changed.
    changing: tokio::sync::Mutex<()>,
    holders: watch::Sender<usize>,
    exclusive: tokio::sync::Mutex<()>,
}

impl Slot {
    fn record(&self) -> Option<Record> {
        read_record(&self.private)
    }

    fn write_record(&self, record: &Record) -> Result<()> {
        let json = serde_json::to_vec(record).map_err(|cause| Error(cause.to_string()))?;
        disk::write_atomically(&self.private.join("record.json"), json)
    }

    fn is_idle(&self) -> bool {
        *self.holders.borrow() == 0
    }

    async fn until_idle(&self) {
        let _ = self
            .holders
            .subscribe()
            .wait_for(|holders| *holders == 0)
            .await;
    }
}

fn read_record(private: &Path) -> Option<Record> {
    serde_json::from_slice(&disk::read(&private.join("record.json"))?).ok()
}

pub struct Checkouts {
    host: Arc<Host>,
    slots: Mutex<HashMap<PathBuf, Weak<Slot>>>,
    pub spares: Arc<Spares>,
}

impl Checkouts {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            spares: Arc::new(Spares::new(host.clone())),
            host,
            slots: Mutex::default(),
        }
    }

    fn slot(&self, scope: &ScopeId, workspace: &Workspace) -> Arc<Slot> {
        let relative = self.host.scope_path(scope).join(workspace.as_str());
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        slots.retain(|_, slot| slot.strong_count() > 0);
        slots
            .get(&relative)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let slot = Arc::new(Slot {
                    path: self.host.layout.root().join(&relative),
                    private: self
                        .host
                        .layout
                        .records()
                        .join(&disk::sha256(relative.as_os_str().as_encoded_bytes())[..32]),
                    changing: Default::default(),
                    holders: watch::Sender::new(0),
                    exclusive: Default::default(),
                });
                slots.insert(relative, Arc::downgrade(&slot));
                slot
            })
    }

    /// Waits while others work on another commit.
    pub async fn acquire(
        &self,
        mirror: Mirror,
        context: &Context,
        workspace: &Workspace,
    ) -> Result<Checkout> {
        let scope = &context.scope.id();
        let wanted = &context.revision;
        let slot = self.slot(scope, workspace);
        let tree = Tree::new(
            self.host.clone(),
            mirror,
            slot.path.clone(),
            slot.private.clone(),
        );
        loop {
            let changing = slot.changing.lock().await;
            let record = slot
                .record()
                .filter(|record| record.scope == *scope && slot.path.is_dir());
            let current = record.and_then(|record| record.revision);
            if slot.is_idle() && current.as_ref() != Some(wanted) {
                self.update(&slot, &tree, context, workspace, current)
                    .await?;
            } else if current.is_none_or(|current| current.commit != wanted.commit) {
                drop(changing);
                slot.until_idle().await;
                continue;
            }
            let _ = disk::touch(&slot.private);
            slot.holders.send_modify(|holders| *holders += 1);
            drop(changing);
            let hook_home = self.slot(scope, &Workspace::default()).private.join("home");
            return Ok(Checkout {
                slot,
                tree,
                hook_home,
            });
        }
    }

    async fn update(
        &self,
        slot: &Slot,
        tree: &Tree,
        context: &Context,
        workspace: &Workspace,
        current: Option<Revision>,
    ) -> Result<()> {
        let layout = &self.host.layout;
        let wanted = &context.revision;
        if slot.path.exists() && !slot.private.exists() {
            self.displace(&slot.path)?;
        }
        let mut record = Record {
            scope: context.scope.id(),
            workspace: workspace.clone(),
            revision: None,
        };
        slot.write_record(&record)?;
        match current {
            Some(current) if current.commit == wanted.commit => {}
            // A run may have left something in git's way.
            Some(_) if tree.reset(&wanted.commit).await.is_ok() => {}
            _ => {
                layout.discard(&slot.path)?;
                self.spares.fill(tree, &wanted.commit).await?;
            }
        }
        git_dir::write(&self.host, &tree.mirror, &tree.path, &tree.index(), context).await?;
        record.revision = Some(wanted.clone());
        slot.write_record(&record)
    }

    /// A clone that this server did not make may hold the only copy of a local state, so it is kept.
    fn displace(&self, path: &Path) -> Result<()> {
        let root = self.host.layout.root();
        let kept = root
            .join("displaced")
            .join(path.strip_prefix(root).unwrap_or(path));
        fs::create_dir_all(kept.parent().unwrap_or(root)).at(&kept)?;
        tracing::warn!(to = %kept.display(), "moving a clone that another program made");
        fs::rename(path, &kept)
            .or_else(|_| disk::remove(path))
            .at(path)
    }

    pub async fn list(&self) -> Vec<Record> {
        let records = self.host.layout.records();
        let list = move || {
            disk::entries(&records)
                .filter_map(|private| read_record(&private))
                .collect()
        };
        tokio::task::spawn_blocking(list).await.unwrap_or_default()
    }

    pub async fn forget(&self, scope: &ScopeId) {
        let scope_dir = self.host.layout.root().join(self.host.scope_path(scope));
        let workspaces: Vec<Workspace> = disk::entries(&scope_dir)
            .filter_map(|dir| disk::name(&dir).parse().ok())
            .collect();
        for workspace in workspaces.iter().chain([&Workspace::default()]) {
            self.slot(scope, workspace).until_idle().await;
            self.evict(scope, workspace).await;
        }
    }

    /// Where a checkout lies, and for how long it has not been asked for.
    pub fn usage(&self, record: &Record) -> (PathBuf, Duration) {
        let slot = self.slot(&record.scope, &record.workspace);
        (slot.path.clone(), disk::age(&slot.private))
    }

    /// Removes a checkout unless it is in use.
    pub async fn evict(&self, scope: &ScopeId, workspace: &Workspace) -> bool {
        let slot = self.slot(scope, workspace);
        let _changing = slot.changing.lock().await;
        if !slot.is_idle() || !slot.private.exists() {
            return false;
        }
        let shared = self.host.settings.share_plan_dir.as_ref();
        let plans = shared.map(|dir| {
            dir.join(self.host.scope_path(scope))
                .join(workspace.as_str())
        });
        for dir in plans.iter().chain([&slot.path, &slot.private]) {
            if let Err(error) = self.host.layout.discard(dir) {
                tracing::warn!(%scope, %error, "cannot remove a checkout");
            }
        }
        plans
            .iter()
            .chain([&slot.path])
            .filter_map(|dir| dir.parent())
            .for_each(|dir| drop(fs::remove_dir(dir)));
        true
    }
}

/// While this lives, the checkout keeps its commit and stays on the disk.
pub struct Checkout {
    slot: Arc<Slot>,
    tree: Tree,
    hook_home: PathBuf,
}

impl Drop for Checkout {
    fn drop(&mut self) {
        self.slot.holders.send_modify(|holders| *holders -= 1);
    }
}

impl Checkout {
    pub fn path(&self) -> &Path {
        &self.slot.path
    }

    /// Files that git neither tracks nor ignores, apart from what Terraform itself leaves behind.
    pub async fn untracked_files(&self) -> Result<Vec<String>, Error> {
        let own = [
            "-x.terraform/",
            "-x.terragrunt-cache/",
            "-x*.tfplan",
            "-x.terraform.lock.hcl",
            "-xterraform.tfstate*",
        ];
        self.list(["--others", "--exclude-standard"].into_iter().chain(own))
            .await
    }

    /// What differs from the commit, outside Terraform's and Terragrunt's working folders. A nested repository is
    /// one entry.
    pub async fn changed_paths(&self) -> Result<Vec<String>> {
        self.list([
            "--others",
            "--modified",
            "-x.terraform*/",
            "-x.terragrunt-cache/",
        ])
        .await
    }

    pub(crate) async fn is_tracked(&self, path: &Path) -> Result<bool> {
        Ok(!self.list(["--", &path.to_string_lossy()]).await?.is_empty())
    }

    async fn list<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Result<Vec<String>> {
        let git = self.tree.git("ls-files")?.args(["-z"]).args(args);
        Ok(git::names(&git.run().await?).collect())
    }

    /// Lets a run change this checkout, and read the pull request's other ones and the repository's history.
    pub(crate) fn grant(&self, policy: &mut Policy) {
        policy.set(self.path().parent().unwrap_or(self.path()), Access::Read);
        policy.set(self.path(), Access::Write);
        policy.set(self.tree.mirror.git_dir().join("objects"), Access::Read);
        policy.set(&self.hook_home, Access::Read);
    }

    /// What the pull request's hooks have written to their home.
    pub(crate) fn hook_home(&self) -> &Path {
        &self.hook_home
    }

    /// For short work that must not overlap with the same work of another run here.
    pub(crate) async fn exclusively(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.slot.exclusive.lock().await
    }

    /// When hooks ran here, by [`disk::changed_at`]. A file that last changed at such a time is a hook's output.
    pub(crate) fn hook_times(&self) -> Vec<RangeInclusive<i64>> {
        let times = disk::read(&self.slot.private.join("hooks.json"));
        times
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default()
    }

    pub(crate) async fn note_hook(&self, time: RangeInclusive<i64>) -> Result<()> {
        const REMEMBERED: usize = 100;
        let _alone = self.exclusively().await;
        let times: Vec<_> = [time]
            .into_iter()
            .chain(self.hook_times())
            .take(REMEMBERED)
            .collect();
        disk::write_atomically(
            &self.slot.private.join("hooks.json"),
            serde_json::json!(times).to_string(),
        )
    }

    /// Prepares the next pull request's checkout in the background.
    pub(crate) fn renew_spare(&self, spares: &Arc<Spares>, context: &Context) {
        spares.renew(&self.tree, context.revision.base.clone());
    }
}
