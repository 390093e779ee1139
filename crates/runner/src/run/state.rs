//! State files in the checkout, which must outlive it.

use std::path::PathBuf;

use super::{Run, place::TERRAGRUNT_CACHE};
use crate::{disk, error::Result};

type Content = Option<Vec<u8>>;

/// The state of a project with no backend, as it was before the steps.
pub struct LocalState(Option<(PathBuf, Content)>);

impl LocalState {
    pub async fn lay_out(run: &Run<'_>, stored: Content) -> Result<Self> {
        if run.spec.has_backend {
            return Ok(Self(None));
        }
        let workspace = &run.spec.project.workspace;
        let dir = match workspace.is_default() {
            true => run.place.dir.clone(),
            false => run.place.dir.join("terraform.tfstate.d").join(workspace.as_str()),
        };
        let path = dir.join("terraform.tfstate");
        // One that is neither stored nor committed is all that a crashed apply left, and so counts as changed.
        let is_committed = stored.is_none() && path.exists() && run.checkout.is_tracked(&path).await?;
        run.with_files(move |_| {
            stored.iter().try_for_each(|state| disk::write_atomically(&path, state))?;
            let before = if is_committed { disk::read(&path) } else { stored };
            Ok(Self(Some((path, before))))
        })
        .await
    }

    /// The local state if it changed, and the one that Terraform could not write to its backend.
    pub async fn collect(self, run: &Run<'_>) -> Result<(Content, Content)> {
        let (started, writes_state) = (run.started, run.spec.stage.writes_state());
        if self.0.is_none() && !writes_state {
            return Ok((None, None));
        }
        run.with_files(move |place| {
            let changed = |(path, before)| {
                disk::read(PathBuf::as_path(&path))
                    .filter(|now| !now.is_empty() && Some(now) != Option::as_ref(&before))
            };
            let roots = [place.dir.join("errored.tfstate"), place.dir.join(TERRAGRUNT_CACHE)];
            let files = roots
                .iter()
                .filter(|_| writes_state)
                .flat_map(|root| disk::files_under(root, |dir| disk::name(dir) == ".terraform"));
            let mut errored =
                files.filter(|(path, file)| disk::name(path) == "errored.tfstate" && disk::changed_at(file) >= started);
            Ok((self.0.and_then(changed), errored.find_map(|(path, _)| disk::read(&path))))
        })
        .await
    }
}
