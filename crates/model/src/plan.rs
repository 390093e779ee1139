//! A stored plan, and when two plans are the same.

use std::{collections::BTreeSet, sync::Arc};

use landfall_core::{
    Sha,
    outcome::{Counts, PlanChanges, PlanSummary},
    version::Choice,
    workflow::Workflow,
};
use serde::{Deserialize, Serialize};

use crate::{CallId, CommandId, PolicyCheck, ProjectSnapshot, approval::Difference};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub shown: Shown,
    /// Names the plan file and what else its apply needs.
    pub bundle: String,
    pub choice: Choice,
    pub outline: Outline,
    pub may_change_outputs: bool,
    /// The state is known to hold no resource, and the plan takes over none.
    #[serde(default)]
    pub starts_empty: bool,
    pub fingerprint: Arc<PlanFingerprint>,
    pub policies: Vec<PolicyCheck>,
}

/// Where somebody could read a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    /// On the pull request, once this command is published.
    By(CommandId),
    /// In the answer to an API call alone.
    ToCaller(CallId),
}

/// What a status says of a plan.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub has_changes: bool,
    pub counts: Option<Counts>,
}

impl From<&PlanSummary> for Outline {
    fn from(summary: &PlanSummary) -> Self {
        Self {
            has_changes: summary.has_changes,
            counts: summary.counts,
        }
    }
}

/// A plan's changes, and all else that decides what its apply does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PlanFingerprint {
    pub head: Sha,
    /// What was checked out.
    pub commit: Sha,
    pub arguments: Vec<String>,
    /// A digest of the project's parsed inputs.
    pub inputs: String,
    pub workflow: Option<Workflow>,
    /// `None` when the plan has no JSON form, or nothing needed it.
    pub changes: Option<PlanChanges>,
    /// A digest of the changes as they were printed.
    pub text: Option<String>,
}

impl PlanFingerprint {
    pub fn new(
        project: &ProjectSnapshot,
        changes: Option<PlanChanges>,
        text: Option<String>,
    ) -> Self {
        Self {
            head: project.head.clone(),
            commit: project.revision.commit.clone(),
            arguments: project.extra_args.clone(),
            inputs: project.fingerprint.clone(),
            workflow: project.project.workflow.clone(),
            changes,
            text,
        }
    }

    /// Equal changes are not enough: a new provisioner or another backend leaves them as they were.
    pub fn is_same_plan(&self, other: &Self) -> bool {
        self.changes.is_some() && self.changes == other.changes && self.has_same_recipe(other)
    }

    /// Whether a reviewer of `reviewed` has seen all that there is to see of this plan.
    ///
    /// Without JSON only the text can be compared. It hides values, so the commit must be the same.
    pub(crate) fn shows_nothing_beyond(&self, reviewed: &Self) -> bool {
        if self.changes.is_some() && reviewed.changes.is_some() {
            return self.is_same_plan(reviewed);
        }
        self.text.is_some()
            && self.text == reviewed.text
            && self.commit == reviewed.commit
            && self.has_same_recipe(reviewed)
    }

    fn has_same_recipe(&self, other: &Self) -> bool {
        self.inputs == other.inputs
            && self.arguments == other.arguments
            && self.workflow == other.workflow
    }

    pub(crate) fn differences(&self, earlier: &Self) -> Vec<Difference> {
        let mut differences = Vec::new();
        if let (Some(now), Some(then)) = (&self.changes, &earlier.changes) {
            let addresses: BTreeSet<_> = now
                .by_address
                .keys()
                .chain(then.by_address.keys())
                .collect();
            for address in addresses {
                let [is, was] = [now, then].map(|changes| changes.by_address.get(address));
                if is != was {
                    let [is, was] =
                        [is, was].map(|change| change.map(|change| change.action.clone()));
                    differences.push(Difference::Change {
                        address: address.clone(),
                        is,
                        was,
                    });
                }
            }
            if now.variables != then.variables {
                differences.push(Difference::Variables);
            }
        } else if self.commit != earlier.commit {
            differences.push(Difference::Commit);
        } else if self.text != earlier.text {
            differences.push(Difference::Text);
        }
        if self.inputs != earlier.inputs {
            differences.push(Difference::Configuration);
        }
        if self.arguments != earlier.arguments {
            differences.push(Difference::Arguments);
        }
        if self.workflow != earlier.workflow {
            differences.push(Difference::Workflow);
        }
        differences
    }
}
