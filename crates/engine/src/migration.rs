//! Moving over from Atlantis: comparing with it under `--shadow`, and taking its locks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use landfall_core::{PullRequest, StatusState};
use landfall_report::status::summary_line;
use landfall_store::{Claimant, Hold, Store};
use serde::Serialize;

use crate::{
    Engine,
    documents::{Known, Record, Standing},
};

/// A project on which the two servers disagree. `None` means that this side did not plan it.
#[derive(Debug, Serialize)]
pub struct ShadowDifference {
    pub pull: String,
    pub project: String,
    pub landfall: Option<String>,
    pub atlantis: Option<String>,
}

const FAILED: &str = "Plan failed.";

impl Engine {
    /// Compares each pull request that was shadowed with the statuses that Atlantis has set on the same commit.
    pub async fn shadow_differences(&self) -> Result<Vec<ShadowDifference>> {
        let prefix = format!("{}/plan: ", self.settings.comments.vcs_status_name);
        let mut differences = Vec::new();
        for Known { pull, .. } in self.store.all_pulls().await? {
            let records: Vec<Record> = self.store.view(&pull.id).await?.projects().await?;
            let mut ours = BTreeMap::new();
            for Record {
                subject, standing, ..
            } in records.iter().filter(|record| record.subject.is_for(&pull))
            {
                let summary = if let Standing::Shadowed(Some(summary)) = standing {
                    summary_line(summary)
                } else {
                    FAILED.into()
                };
                ours.insert(subject.id().to_string(), summary);
            }
            let mut theirs = BTreeMap::new();
            for status in self
                .forge(&pull.id.repo)?
                .statuses(&pull.id.repo, &pull.head)
                .await?
            {
                let summary = if status.state == StatusState::Failure {
                    FAILED.into()
                } else {
                    status.description
                };
                theirs.extend(
                    status
                        .context
                        .strip_prefix(&prefix)
                        .map(|project| (project.to_owned(), summary)),
                );
            }
            for project in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
                let (landfall, atlantis) =
                    (ours.get(project).cloned(), theirs.get(project).cloned());
                if landfall.as_deref().map(gist) != atlantis.as_deref().map(gist) {
                    differences.push(ShadowDifference {
                        pull: pull.url.clone(),
                        project: project.clone(),
                        landfall,
                        atlantis,
                    });
                }
            }
        }
        Ok(differences)
    }
}

/// The wording differs between Terraform versions and servers, and the counts do not.
fn gist(summary: &str) -> (bool, Vec<&str>) {
    let counts = summary
        .trim_start_matches("Plan:")
        .split([',', '.'])
        .map(str::trim);
    (
        summary == FAILED,
        counts
            .filter(|count| count.starts_with(|c: char| ('1'..='9').contains(&c)))
            .collect(),
    )
}

/// Gives a pull request a lock that it had in Atlantis. Returns the holder, if that is another pull request.
///
/// Whether anything was applied under it is not known, so it is kept until the pull request is closed or unlocked.
pub async fn import_lock(
    store: &Store,
    pull: &PullRequest,
    claimant: &Claimant,
) -> Result<Option<i64>> {
    let resource = claimant.project.lock_id(&pull.id.repo.name);
    let mut tx = store.begin(&pull.id).await?;
    if tx.pull::<Known>().await?.is_none() {
        tx.save_pull(true, &Known::new(pull.clone())).await?;
    }
    let mut locks = tx.locks().await?;
    if !locks.claim(&resource, claimant).await? {
        return Ok(tx
            .claims_on(&resource)
            .await?
            .iter()
            .find(|claim| claim.hold.is_some())
            .map(|claim| claim.by.pull.number));
    }
    locks.mark(&resource, Hold::Planned, Hold::Applied).await?;
    tx.commit().await?;
    Ok(None)
}
