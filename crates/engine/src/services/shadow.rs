//! Compares what was planned under `--shadow` with what Atlantis has reported.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use landfall_core::StatusState;
use landfall_model::ProjectState;
use landfall_report::status::terraforms_line;
use serde::Serialize;

use crate::Engine;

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
        for tracked in self.store.all_pulls().await? {
            let scope = tracked.scope();
            let Some(pull) = scope.pull() else { continue };
            let mut ours = BTreeMap::new();
            for project in self.queries().projects(&scope.id()).await? {
                let summary = match project.state() {
                    ProjectState::Shadowed(Some(summary)) => terraforms_line(summary),
                    ProjectState::Unplanned | ProjectState::Superseded => continue,
                    _ => FAILED.into(),
                };
                if project.snapshot().is_for(scope) {
                    ours.insert(project.id().to_string(), summary);
                }
            }
            let mut theirs = BTreeMap::new();
            for status in self
                .forge(scope.repo())?
                .statuses(scope.repo(), &pull.head)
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
                let landfall = ours.get(project).cloned();
                let atlantis = theirs.get(project).cloned();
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
            // Atlantis has this count only from OpenTofu.
            .filter(|count| !count.ends_with("forget"))
            .collect(),
    )
}
