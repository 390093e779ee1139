//! Checkouts. Each serves one run, or one command's hooks, and holds exactly a commit and the layers that it was asked
//! for.
//!
//! A run's path is fixed, since a plan is applied where it was made. The files are those of any idle tree of the same
//! pull request, which is moved there.

pub(crate) mod git_dir;
mod original;
mod pool;
mod record;
mod recovery;
mod spare;
mod tree;

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

pub use git_dir::{REMOTE_HELPER, REMOTE_HELPER_NAME};
use landfall_core::{ProjectId, ScopeId, Workspace};
pub use pool::Pool;

use self::{record::Record, spare::Spares, tree::Tree};
use crate::{
    Context, Externals, disk,
    error::{At, Error, Result},
    files::{Changes, Layer, Roots},
    git::{self, Mirrors},
    host::Host,
    lock,
    sandbox::{Access, Policy},
    session::Occupant,
    turns::{Turn, Turns},
};

/// What a checkout is to hold.
#[derive(Clone)]
pub struct Wanted {
    pub context: Context,
    /// When the commit's files are to have been modified, if that matters.
    pub dated: Option<SystemTime>,
    /// A script may ask git about it.
    pub is_for_scripts: bool,
    pub layers: Vec<Layer>,
    /// Those of the session that will work in it.
    pub roots: Roots,
}

pub struct Checkouts {
    host: Arc<Host>,
    mirrors: Arc<Mirrors>,
    seats: Turns<PathBuf>,
    pools: Mutex<HashMap<ScopeId, Arc<Pool>>>,
    pub spares: Arc<Spares>,
}

impl Checkouts {
    pub fn new(host: Arc<Host>, mirrors: Arc<Mirrors>) -> Result<Self> {
        // What is known of an idle tree is known in memory only.
        host.layout.discard(&host.layout.idle())?;
        Ok(Self {
            spares: Arc::new(Spares::new(host.clone())),
            host,
            mirrors,
            seats: Turns::default(),
            pools: Mutex::default(),
        })
    }

    /// Where Atlantis has its clone. Runs take turns there.
    pub fn shared_path(&self, scope: &ScopeId, workspace: &Workspace) -> PathBuf {
        let scope_dir = self.host.layout.root().join(self.host.scope_path(scope));
        scope_dir.join(workspace.as_str())
    }

    /// Ends as the shared path does, for configurations that take names from their path.
    pub fn own_path(&self, scope: &ScopeId, project: &ProjectId) -> PathBuf {
        let within = self.host.scope_path(scope).join(project.workspace.as_str());
        let digest = disk::sha256(format!("{}\0{}", within.display(), project.dir));
        self.host.layout.runs().join(&digest[..12]).join(within)
    }

    /// One that nobody else will ask for.
    pub fn any_path(&self) -> PathBuf {
        self.host
            .layout
            .runs()
            .join(disk::random_name())
            .join("base")
    }

    pub fn pool(&self, scope: &ScopeId) -> Arc<Pool> {
        let new = || Arc::new(Pool::new(self.host.clone()));
        let mut pools = lock(&self.pools);
        pools.entry(scope.clone()).or_insert_with(new).clone()
    }

    pub fn pools(&self) -> Vec<(ScopeId, Arc<Pool>)> {
        lock(&self.pools).clone().into_iter().collect()
    }

    /// Waits while somebody else works at `path`.
    pub async fn acquire(
        &self,
        path: PathBuf,
        workspace: Workspace,
        wanted: Wanted,
    ) -> Result<Checkout> {
        let scope = wanted.context.scope.id();
        let pool = self.pool(&scope);
        let turn = self.seats.take(&path).await;
        let alone = self.recover(&scope, &pool).await?;
        pool.note_use(&path, true);
        drop(alone);
        let mut checkout = Checkout {
            host: self.host.clone(),
            mirrors: self.mirrors.clone(),
            externals: Externals::default(),
            pool: pool.clone(),
            record: Record::new(scope, workspace, path.clone()),
            may_hold_state: false,
            is_as_listed: false,
            tree: None,
            _turn: turn,
        };
        let commit = &wanted.context.revision.commit;
        let mirror = self.mirrors.get(wanted.context.scope.repo());
        let mut tree = pool.take(&self.spares, mirror, commit).await?;
        checkout.record.write(&self.host.layout)?;
        tree.move_to(&path)?;
        checkout.tree = Some(tree);
        checkout.start_over(&wanted).await?;
        Ok(checkout)
    }

    /// Removes all that the disk holds for a scope. False, and nothing is removed, while any of it is in use.
    pub fn evict(&self, scope: &ScopeId) -> bool {
        let mut pools = lock(&self.pools);
        if pools.get(scope).is_some_and(|it| Arc::strong_count(it) > 1) {
            return false;
        }
        pools.remove(scope);
        let within = self.host.scope_path(scope);
        let _ = fs::remove_dir(self.host.layout.root().join(&within));
        if let Some(shared) = &self.host.settings.share_plan_dir {
            let _ = self.host.layout.discard(&shared.join(within));
        }
        true
    }
}

/// While this lives, nobody else has its path or its files.
pub struct Checkout {
    host: Arc<Host>,
    mirrors: Arc<Mirrors>,
    externals: Externals,
    pool: Arc<Pool>,
    record: Record,
    may_hold_state: bool,
    is_as_listed: bool,
    /// `None` only while it is dropped, or if the tree could not be moved here.
    tree: Option<Tree>,
    _turn: Turn,
}

impl Checkout {
    pub fn path(&self) -> &Path {
        self.record.path()
    }

    fn tree(&self) -> &Tree {
        self.tree.as_ref().expect("a checkout has its tree")
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Undoes all changes, and makes it hold what is `wanted`.
    pub(crate) async fn start_over(&mut self, wanted: &Wanted) -> Result<()> {
        let tree = self.tree.as_mut().expect("a checkout has its tree");
        self.externals = wanted.context.externals.clone();
        let borrowed = self.externals.mirrors(&self.mirrors);
        self.pool.borrow(borrowed.chain([tree.mirror.clone()]));
        tree.prepare(wanted, &self.mirrors).await
    }

    /// Files that git neither tracks nor ignores, apart from what Terraform itself leaves behind.
    pub async fn untracked_files(&self) -> Result<Vec<String>, Error> {
        let git = self.tree().git("ls-files")?.args([
            "-z",
            "--others",
            "--exclude-standard",
            "-x.terraform/",
            "-x.terragrunt-cache/",
            "-x*.tfplan",
            "-x.terraform.lock.hcl",
            "-xterraform.tfstate*",
        ]);
        Ok(git::names(&git.run().await?).collect())
    }

    /// What has happened to it since it was made.
    pub(crate) async fn changes(&mut self) -> Result<Changes> {
        self.tree
            .as_mut()
            .expect("a checkout has its tree")
            .changes()
            .await
    }

    /// Makes it cheaper to clean after this one file has been written.
    pub(crate) async fn expect_write(&mut self, file: &Path) -> Result<()> {
        let Ok(path) = file.strip_prefix(self.record.path()) else {
            return Ok(());
        };
        let tree = self.tree.as_mut().expect("a checkout has its tree");
        tree.expect_write(path.to_owned()).await
    }

    /// No program has run in it since [`Checkout::changes`], so cleaning it takes no new listing.
    pub(crate) fn stay_as_listed(&mut self) {
        self.is_as_listed = true;
    }

    /// Like [`Checkout::changes`], for one that was made of its commit alone.
    pub(crate) async fn changes_to_commit(&mut self) -> Result<Changes> {
        let mut changes = self.changes().await?;
        if !changes.written.is_empty() {
            let unmodified = self.tree().unmodified().await?;
            // Git lists a submodule too.
            changes.set_touched_apart(|path| {
                unmodified.contains(path) && !self.path().join(path).is_dir()
            });
        }
        Ok(changes)
    }

    /// Lets programs read the repository's history, and the providers that the pull request has downloaded.
    pub(crate) fn grant(&self, policy: &mut Policy, access: Access) {
        policy.set(self.path(), access);
        policy.set(self.tree().mirror.git_dir().join("objects"), Access::Read);
        policy.set(self.pool.packages(), Access::Read);
        self.externals.grant(&self.mirrors, policy);
    }

    /// From now on its files are not given up before they have been searched for state, whatever happens.
    pub(crate) fn guard_state(&mut self, project: &ProjectId, by: Occupant) -> Result<()> {
        self.may_hold_state = true;
        self.record.occupy(project.clone(), by)?;
        self.record.write(&self.host.layout)
    }

    pub(crate) fn state_is_safe(&mut self) {
        self.may_hold_state = false;
    }

    /// Prepares the next pull request's checkout in the background.
    pub(crate) fn renew_spare(&self, spares: &Arc<Spares>, context: &Context) {
        spares.renew(self.tree(), context.revision.base.clone());
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let path = self.path().to_owned();
        let mut release = || {
            if let Some(mut tree) = self.tree.take() {
                if !self.is_as_listed {
                    tree.forget_changes();
                }
                tree.park()?;
                self.pool.give_back(tree);
            }
            self.record.remove(&self.host.layout).at(&path)
        };
        if self.may_hold_state || release().is_err() {
            self.pool.note_abandoned(&path);
        } else {
            self.pool.note_use(&path, false);
        }
    }
}
