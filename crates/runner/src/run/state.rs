//! State files in the checkout, which must outlive it.

use std::{
    fs::Metadata,
    path::{Path, PathBuf},
};

use super::{Place, Run, place::TERRAGRUNT_CACHE};
use crate::{disk, error::Result};

/// Terragrunt works in a copy of the unit's directory, beside copies of its dependencies. This file names the original.
const UNIT_MARK: &str = "landfall-unit";

type Content = Option<Vec<u8>>;

/// The state of a project with no backend.
pub struct LocalState {
    /// Relative to where Terraform runs.
    file: PathBuf,
    before: Content,
}

impl LocalState {
    pub async fn lay_out(run: &Run<'_>, stored: Content) -> Result<Option<Self>> {
        if run.spec.has_backend {
            return Ok(None);
        }
        let workspace = &run.spec.project.workspace;
        let is_unit = run.spec.terragrunt.is_some();
        let folder = if workspace.is_default() {
            PathBuf::new()
        } else {
            Path::new("terraform.tfstate.d").join(workspace.as_str())
        };
        let file = folder.join("terraform.tfstate");
        let path = run.place.dir.join(&file);
        // One that is neither stored nor committed is all that a crashed apply left, and so counts as changed.
        let is_committed =
            stored.is_none() && path.exists() && run.checkout.is_tracked(&path).await?;
        run.with_files(move |place| {
            if is_unit {
                disk::write_atomically(
                    &place.dir.join(UNIT_MARK),
                    place.dir.as_os_str().as_encoded_bytes(),
                )?;
            }
            if let Some(state) = &stored {
                working_dirs(place)
                    .try_for_each(|dir| disk::write_atomically(&dir.join(&file), state))?;
            }
            Ok(Some(Self {
                file,
                before: if is_committed {
                    disk::read(&path)
                } else {
                    stored
                },
            }))
        })
        .await
    }

    fn changed(self, place: &Place) -> Content {
        let copies = working_dirs(place).map(|dir| dir.join(&self.file));
        let latest =
            copies.max_by_key(|path| path.metadata().ok().as_ref().map(disk::changed_at))?;
        let state = disk::read(&latest)
            .filter(|now| !now.is_empty() && Some(now) != self.before.as_ref())?;
        // For a unit that depends on this one.
        let _ = disk::write_atomically(&place.dir.join(&self.file), &state);
        Some(state)
    }
}

impl Run<'_> {
    /// The local state if it changed, and the one that Terraform could not write to its backend.
    pub(super) async fn collect_states(
        &self,
        local: Option<LocalState>,
    ) -> Result<(Content, Content)> {
        let started = self.started;
        let writes_state = self.spec.stage.writes_state();
        if local.is_none() && !writes_state {
            return Ok((None, None));
        }
        self.with_files(move |place| {
            const ERRORED: &str = "errored.tfstate";
            let own = disk::files_under(&place.dir.join(ERRORED), |_| true);
            let mut errored = own.into_iter().chain(cached(place, ERRORED));
            let errored =
                errored.find(|(_, file)| writes_state && disk::changed_at(file) >= started);
            Ok((
                local.and_then(|local| local.changed(place)),
                errored.and_then(|(path, _)| disk::read(&path)),
            ))
        })
        .await
    }
}

fn cached(place: &Place, name: &str) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let files = disk::files_under(&place.dir.join(TERRAGRUNT_CACHE), |dir| {
        disk::name(dir) == ".terraform"
    });
    files
        .into_iter()
        .filter(move |(path, _)| disk::name(path) == name)
}

/// The project's directory, and Terragrunt's copies of it.
fn working_dirs(place: &Place) -> impl Iterator<Item = PathBuf> {
    let is_own =
        |mark: &Path| disk::read(mark).as_deref() == Some(place.dir.as_os_str().as_encoded_bytes());
    let marks = cached(place, UNIT_MARK).filter(move |(mark, _)| is_own(mark));
    marks
        .filter_map(|(mark, _)| Some(mark.parent()?.to_owned()))
        .chain([place.dir.clone()])
}
