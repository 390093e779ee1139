//! Tells what earlier runs left in a checkout from what the commit and the hooks put there.

use std::{collections::HashSet, fs};

use super::Checkout;
use crate::{Error, disk};

impl Checkout {
    /// The untracked files that no hook wrote, outside Terraform's and Terragrunt's working folders.
    pub async fn left_by_runs(&self) -> Result<HashSet<String>, Error> {
        let untracked = self
            .list(["--others", "-x.terraform*/", "-x.terragrunt-cache/"])
            .await?;
        let root = self.path().to_owned();
        let hook_times = self.hook_times();
        let is_leftover = move |file: &String| {
            let changed =
                fs::symlink_metadata(root.join(file)).map(|metadata| disk::changed_at(&metadata));
            changed.is_ok_and(|changed| !hook_times.iter().any(|time| time.contains(&changed)))
        };
        let leftovers = tokio::task::spawn_blocking(move || {
            untracked.into_iter().filter(is_leftover).collect()
        });
        leftovers.await.map_err(|cause| Error(cause.to_string()))
    }
}
