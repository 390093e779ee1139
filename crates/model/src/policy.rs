//! Policy results, and their owners' approvals.

use std::collections::BTreeSet;

use landfall_core::{PolicyMode, Project, config::Policies, digest, outcome::PolicyResult};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{Plan, Refusal};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyCheck {
    pub set: String,
    pub passed: bool,
    /// Digests of the parts of the output that an approval covers.
    pub items: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyApproval {
    pub set: String,
    pub user: String,
    pub items: BTreeSet<String>,
    pub item_regex: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyVerdict {
    pub set: String,
    pub passed: bool,
    pub output: String,
    pub approvals: usize,
    pub required: usize,
}

impl PolicyVerdict {
    pub fn is_cleared(&self) -> bool {
        self.passed || self.approvals >= self.required
    }
}

pub(crate) fn verdict(
    policies: &Policies,
    check: &PolicyCheck,
    approvals: &[PolicyApproval],
    output: &str,
) -> PolicyVerdict {
    PolicyVerdict {
        set: check.set.clone(),
        passed: check.passed,
        output: output.to_owned(),
        approvals: approvals
            .iter()
            .filter(|approval| approval.set == check.set)
            .count(),
        required: policies.set(&check.set).approve_count,
    }
}

/// Whether each set has passed or been approved. A missing result is not a pass.
pub(crate) fn allow(
    policies: &Policies,
    project: &Project,
    plan: &Plan,
    approvals: &[PolicyApproval],
) -> bool {
    let is_checked = |name: &str| plan.policies.iter().any(|check| check.set == name);
    project.policy_check == PolicyMode::Off
        || (policies.sets.iter().all(|set| is_checked(&set.name))
            && plan
                .policies
                .iter()
                .all(|check| verdict(policies, check, approvals, "").is_cleared()))
}

pub(crate) fn check(policies: &Policies, result: &PolicyResult) -> PolicyCheck {
    let pattern = Regex::new(&policies.set(&result.set).item_regex).ok();
    let found = pattern
        .iter()
        .flat_map(|pattern| pattern.find_iter(&result.output));
    let mut items: BTreeSet<_> = found.map(|item| digest(item.as_str())).collect();
    if items.is_empty() {
        items.insert(digest(&result.output));
    }
    PolicyCheck {
        set: result.set.clone(),
        passed: result.passed,
        items,
    }
}

/// The approvals that outlive a new plan: those of a sticky set or of the same plan, and then only
/// for what their givers saw.
pub(crate) fn surviving(
    policies: &Policies,
    approvals: &[PolicyApproval],
    checks: &[PolicyCheck],
    is_same_plan: bool,
) -> Vec<PolicyApproval> {
    let survives = |approval: &&PolicyApproval| {
        let set = policies.set(&approval.set);
        let covers = |check: &PolicyCheck| {
            check.set == approval.set && check.items.is_subset(&approval.items)
        };
        (set.sticky_approvals || is_same_plan)
            && set.item_regex == approval.item_regex
            && checks.iter().any(covers)
    };
    approvals.iter().filter(survives).cloned().collect()
}

/// An `approve_policies` comment.
pub(crate) struct ApprovalRequest<'a> {
    pub user: &'a str,
    pub teams: &'a [String],
    pub is_author: bool,
    pub only: Option<&'a str>,
    pub clear: bool,
}

/// The plan's approvals after the request. It is refused only if it can act on no failing set.
pub(crate) fn approve(
    policies: &Policies,
    plan: &Plan,
    approvals: &[PolicyApproval],
    request: &ApprovalRequest,
) -> Result<Vec<PolicyApproval>, Refusal> {
    let ApprovalRequest {
        user,
        teams,
        is_author,
        only,
        clear,
    } = *request;
    if let Some(set) = only
        && !plan.policies.iter().any(|check| check.set == set)
    {
        return Err(Refusal::NoSuchPolicySet {
            set: set.to_owned(),
        });
    }
    let among =
        |names: &[String], name: &str| names.iter().any(|other| other.eq_ignore_ascii_case(name));
    let mut approvals = approvals.to_vec();
    let mut refusal = None;
    let mut has_acted = false;
    for check in plan
        .policies
        .iter()
        .filter(|check| !check.passed && only.is_none_or(|set| set == check.set))
    {
        let set = policies.set(&check.set);
        if !among(&set.owner_users, user) && !teams.iter().any(|team| among(&set.owner_teams, team))
        {
            refusal = Some(Refusal::NotPolicyOwner {
                user: user.to_owned(),
                set: check.set.clone(),
            });
        } else if !clear && set.prevent_self_approve && is_author {
            refusal = Some(Refusal::SelfApproval {
                set: check.set.clone(),
            });
        } else {
            has_acted = true;
            approvals
                .retain(|it| it.set != check.set || !(clear || it.user.eq_ignore_ascii_case(user)));
            if !clear {
                approvals.push(PolicyApproval {
                    set: check.set.clone(),
                    user: user.to_owned(),
                    items: check.items.clone(),
                    item_regex: set.item_regex.clone(),
                });
            }
        }
    }
    match refusal {
        Some(refusal) if !has_acted => Err(refusal),
        _ => Ok(approvals),
    }
}
