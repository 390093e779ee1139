//! What a run leaves: states for the database, and files for its apply and for post-workflow hooks.

use std::{path::Path, time::Instant};

use landfall_core::outcome::Finding;
use landfall_inspect::findings_in_downloaded_modules;

use super::{Run, state::Taken};
use crate::{
    Bundle, Name, RunOutcome,
    error::{At, Result},
    files::{Area, Changes, Contents, Layer, Planned},
    packages,
};

/// What a stage's steps have done to the run's folders, states aside.
pub struct Made {
    pub changes: Vec<(Area, Changes)>,
    pub states: Taken,
}

impl Run<'_> {
    /// Ends the processes first, so that nothing changes afterwards.
    pub(super) async fn take_stock(&mut self, outcome: &mut RunOutcome) -> Result<Made> {
        self.end_processes().await;
        let start = Instant::now();
        let (in_checkout, mut changes) =
            tokio::try_join!(self.checkout.changes(), self.session.changes())?;
        changes.insert(0, (Area::Checkout, in_checkout));
        let states = self.collect_states(&mut changes, outcome).await?;
        if let Some(plans) = &self.session.roots.plans {
            changes.push((Area::Plans, only([&*self.place.plan_file], plans)));
        }
        self.report.add_time("bundle", start);
        Ok(Made { changes, states })
    }

    pub(super) async fn capture(&mut self, changes: Vec<(Area, Changes)>) -> Result<Layer> {
        let start = Instant::now();
        let layer = self.session.capture(changes).await?;
        let owner = format!("{:?}", (&self.spec.project, self.spec.stage.makes_plan()));
        packages::put_aside(&self.session, self.checkout.pool(), &owner, &layer).await?;
        self.report.add_time("bundle", start);
        Ok(layer)
    }

    /// The plan's JSON and the policies' results, which scripts may read later.
    pub(super) async fn capture_policy_files(&self) -> Result<Layer> {
        let files = [&*self.place.show_file, &self.place.policy_file];
        let changes = vec![(Area::Checkout, only(files, &self.place.root))];
        self.session.capture(changes).await
    }

    pub(super) async fn planned(&self, state_copies: Vec<(Name, Name)>) -> Result<Planned> {
        let is_there = |place: &super::Place| Ok(crate::disk::open(&place.plan_file).is_ok());
        let summary = self.report.summary.iter();
        Ok(Planned {
            dir: self.place.dir.clone(),
            home: self.home.clone(),
            externals: self.spec.context.externals.clone(),
            names: self.place.names.clone(),
            has_plan_file: self.with_files(is_there).await?,
            replaced: summary.flat_map(super::replaced).collect(),
            state_copies,
            dated: self.start.dated,
            download_vars: self.download_vars(),
        })
    }

    /// What may explain a failed plan.
    pub(super) async fn findings(&self, changes: &[(Area, Changes)]) -> Result<Vec<Finding>> {
        let in_checkout = changes.iter().filter(|(area, _)| *area == Area::Checkout);
        let written = in_checkout.flat_map(|(_, changes)| &changes.written);
        let mut manifests = written.filter(|path| path.ends_with("modules/modules.json"));
        let Some(data_dir) = manifests.find_map(|it| it.ancestors().nth(2)) else {
            return Ok(Vec::new());
        };
        let data_dir = self.place.root.join(data_dir);
        // Terragrunt works in a copy of the directory.
        let dir = match data_dir.parent() {
            Some(copy) if data_dir != self.data_dir() => copy.to_owned(),
            _ => self.place.dir.clone(),
        };
        let distribution = self.tools.choice.release.distribution;

        let find = move |place: &super::Place| {
            Ok(findings_in_downloaded_modules(
                &dir,
                &data_dir,
                &place.root,
                distribution,
                false,
            ))
        };
        let mut findings = self.with_files(find).await?;
        for finding in &mut findings {
            finding.message = self.session.mask.apply(&finding.message).into_owned();
        }
        Ok(findings)
    }

    pub(super) fn bundle(&self, own: Vec<Layer>, planned: Option<Planned>) -> Result<Bundle> {
        let contents = Contents {
            hooks: self.start.hooks.clone().filter(|_| planned.is_some()),
            steps: [self.start.steps(), &own].concat(),
            planned,
        };
        Bundle::new(contents, self.runner.spool()?).at("the run's files")
    }
}

fn only<const N: usize>(files: [&Path; N], root: &Path) -> Changes {
    let inside = files.into_iter().flat_map(|file| file.strip_prefix(root));
    Changes {
        written: inside.map(Path::to_owned).collect(),
        ..Changes::default()
    }
}
