//! What a run has taken from beyond its commit, which decides whether a plan can outlast a push.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use landfall_core::{
    Sha,
    inputs::ModuleReads,
    outcome::{Origin, Sources},
    upgrade::UsedModule,
    workflow::Workflow,
};
use landfall_inspect::{WorkingDir, module_reads};

use super::{Place, Run};
use crate::{
    End, Stage,
    configuration::{Configuration, DATA_DIR, Installed, MANIFEST, Manifest, is_on_branch},
    disk,
    error::Result,
    files::{Area, Changes},
};

impl Run<'_> {
    pub(super) async fn used_modules(&self) -> BTreeMap<String, UsedModule> {
        let data_dir = self.data_dir();
        let read = move |_: &Place| {
            let describe = |it: Installed| {
                let commit = checked_out(&data_dir.join("modules").join(&it.key));
                let used = UsedModule::new(&it.source, it.version.as_deref(), commit.as_deref());
                Some((it.key, used?))
            };
            let modules = Manifest::read(&data_dir).unwrap_or_default().modules;
            let downloaded = modules.into_iter().filter(Installed::is_downloaded);
            Ok(downloaded.filter_map(describe).collect())
        };
        self.with_files(read).await.unwrap_or_default()
    }

    /// Terraform takes an empty folder for a module without resources, and would destroy them.
    pub(super) async fn check_fetched(&self) -> Result<(), End> {
        let paths = self.spec.context.externals.left_to_steps().to_vec();
        if paths.is_empty() || !matches!(self.spec.stage, Stage::Plan { .. }) {
            return Ok(());
        }
        let find = move |place: &Place| {
            let is_there = |it: PathBuf| {
                it.is_file() || it.read_dir().is_ok_and(|mut names| names.next().is_some())
            };
            Ok(paths.into_iter().find(|it| !is_there(place.root.join(it))))
        };
        match self.with_files(find).await? {
            Some(path) => Err(End::Failed {
                error: format!(
                    "`{path}` is among the project's inputs, and neither the server nor a step has fetched it"
                ),
            }),
            None => Ok(()),
        }
    }

    /// As in [`module_reads`].
    pub(super) async fn module_reads(
        &self,
        changes: &[(Area, Changes)],
    ) -> Result<Option<ModuleReads>> {
        let own = self.data_dir();
        // Terragrunt and Terraspace work in a copy of the directory.
        let in_checkout = changes.iter().filter(|(area, _)| *area == Area::Checkout);
        let written = in_checkout.flat_map(|(_, changes)| &changes.written);
        let copies = written
            .filter(|it| it.ends_with(MANIFEST))
            .filter_map(|it| Some(self.place.root.join(it.ancestors().nth(2)?)))
            .filter(|it| *it != own)
            .filter_map(|it| Some((it.parent()?.to_owned(), it)));
        let mut roots: BTreeSet<_> = copies.collect();
        roots.insert((self.place.dir.clone(), own));
        let distribution = self.tools.choice.release.distribution;
        let (workspace, cache) = (
            self.spec.project.workspace.clone(),
            self.runner.parse_cache.clone(),
        );
        let read = move |place: &Place| {
            let with_modules = roots
                .iter()
                .filter(|(_, data_dir)| data_dir.join(MANIFEST).exists());
            let found = with_modules.filter_map(|(dir, data_dir)| {
                let at = WorkingDir {
                    checkout: &place.root,
                    dir,
                    data_dir,
                    distribution,
                };
                module_reads(at, &workspace, &cache)
            });
            Ok(found.reduce(|all, more| &all | &more))
        };
        self.with_files(read).await
    }

    pub(super) async fn sources(&self, changes: &[(Area, Changes)]) -> Result<Sources> {
        let origin = self.spec.terragrunt.as_ref().map(|unit| unit.origin);
        let has_scripts = self
            .spec
            .workflow
            .as_ref()
            .is_some_and(Workflow::has_scripts);
        if !self.spec.stage.makes_plan() || has_scripts || origin == Some(Origin::Moving) {
            return Ok(Sources::Unknown);
        }
        let mut roots = vec![(self.place.dir.clone(), self.data_dir())];
        if self.terragrunt.is_some() {
            // It works in a copy of the source, and so it does for each dependency.
            let in_checkout = changes.iter().filter(|(area, _)| *area == Area::Checkout);
            let written = in_checkout.flat_map(|(_, changes)| &changes.written);
            let data_dirs = written
                .filter(|it| it.ends_with(DATA_DIR))
                .map(|it| self.place.root.join(it));
            roots = data_dirs
                .filter_map(|it| Some((it.parent()?.to_owned(), it)))
                .collect();
        }
        let is_downloaded = origin == Some(Origin::Release);
        let read = move |place: &Place| {
            let of_root = |(dir, data_dir): &(PathBuf, PathBuf)| {
                let mut below_checkout = dir.ancestors().take_while(|it| *it != place.root);
                let configuration = Configuration::read(dir, data_dir)
                    .filter(|_| !below_checkout.any(is_on_branch));
                configuration.map_or(Sources::Unknown, |it| it.sources(is_downloaded))
            };
            Ok(roots.iter().map(of_root).max().unwrap_or_default())
        };
        self.with_files(read).await
    }
}

/// A clone's commit. Terraform leaves its head on the branch or detached, depending on its version.
fn checked_out(clone: &Path) -> Option<String> {
    let read = |name: &str| disk::read_text(&clone.join(".git").join(name));
    let mut head = read("HEAD")?;
    if let Some(branch) = head.trim().strip_prefix("ref: refs/heads/") {
        head = read(&format!("refs/heads/{branch}"))?;
    }
    Some(head.trim().parse::<Sha>().ok()?.to_string())
}
