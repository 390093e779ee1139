//! Checkouts that nobody gave back, and clones that another program made. Either may hold the only copy of a state.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use landfall_core::ScopeId;
use tokio::sync::MutexGuard;

use super::{
    Checkouts, Pool,
    record::{Holds, Record},
};
use crate::{
    disk,
    error::{At, Result},
    files::{Area, Listing},
    sandbox::Access,
    state::{Found, Rescue, Rescued, begins_like_a_state},
};

impl Checkouts {
    /// Those that have something on this disk, some of them several times.
    pub async fn scopes(&self) -> Vec<ScopeId> {
        let records = self.records().await.into_iter().map(|it| it.scope);
        let pools = self.pools().into_iter().map(|(scope, _)| scope);
        records.chain(pools).collect()
    }

    async fn records(&self) -> Vec<Record> {
        let host = self.host.clone();
        let records = tokio::task::spawn_blocking(move || Record::all(&host));
        records.await.unwrap_or_default()
    }

    /// Rescues the states in a scope's abandoned checkouts, and clears their paths. Waits for a Terraform that is still
    /// writing one. No path comes into use while the guard is held.
    pub async fn recover<'p>(&self, scope: &ScopeId, pool: &'p Pool) -> Result<MutexGuard<'p, ()>> {
        let alone = pool.recovering.lock().await;
        let Some(mark) = pool.unrecovered() else {
            return Ok(alone);
        };
        let layout = &self.host.layout;

        let in_use = pool.paths_in_use();
        for record in self.records().await {
            if record.scope == *scope && !in_use.contains(record.path()) {
                self.rescue(&record).await?;
                layout.discard(record.path())?;
                record.remove(layout).at(record.path())?;
            }
        }
        for clone in disk::entries(&layout.root().join(self.host.scope_path(scope))) {
            if let Ok(workspace) = disk::name(&clone).parse()
                && !in_use.contains(&clone)
            {
                let mut record = Record::new(scope.clone(), workspace, clone);
                record.holds = Holds::Anything;
                self.rescue(&record).await?;
                self.displace(record.path())?;
            }
        }
        pool.note_recovered(mark);
        Ok(alone)
    }

    async fn rescue(&self, record: &Record) -> Result<()> {
        let (project, since) = match &record.holds {
            Holds::NoState => return Ok(()),
            Holds::Anything => (None, i64::MIN),
            Holds::Run { project, by, since } => {
                while by.is_present() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                (Some(project.clone()), *since)
            }
        };
        let root = record.path().to_owned();
        let policy = self.host.policy(Access::None).with(&root, Access::Read);
        let find = move || {
            let files = Listing::of(&root).changes_since(&Listing::default());
            let is_new = |path: PathBuf| {
                (path.symlink_metadata()).is_ok_and(|file| disk::changed_at(&file) >= since)
            };
            let is_state = |path: &Path| {
                let (name, file) = (disk::name(path), root.join(path));
                name.ends_with(".tfstate")
                    || (!name.ends_with(".backup")
                        && is_new(file.clone())
                        && begins_like_a_state(&file))
            };
            let found = Found::backends(&root, &files.written, &[]);
            let states = found.states(Area::Checkout, &files.written, is_state);
            Ok((states.into_iter())
                .filter(|state| is_new(root.join(state.path.path())))
                .map(|state| state.out_of_terragrunts_cache(&root))
                .collect())
        };
        let rescued = Rescued {
            scope: record.scope.clone(),
            workspace: record.workspace.clone(),
            project,
            states: policy.within(find).await?,
        };
        if !rescued.states.is_empty() {
            Rescue::write(&self.host.layout, &rescued)?;
        }
        Ok(())
    }

    /// Nothing says what else such a clone holds, so it is kept.
    fn displace(&self, path: &Path) -> Result<()> {
        let root = self.host.layout.root();
        let mut kept = root
            .join("displaced")
            .join(path.strip_prefix(root).unwrap_or(path));
        fs::create_dir_all(kept.parent().unwrap_or(root)).at(&kept)?;
        if kept.exists() {
            kept.add_extension(disk::random_name());
        }
        tracing::warn!(to = %kept.display(), "moving a clone that another program made");
        fs::rename(path, &kept).at(path)
    }
}
