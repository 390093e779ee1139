//! Policy results, and their owners' approvals.

use anyhow::Result;
use landfall_core::{PolicyMode, Project, RepoId, config::Policies, outcome::PolicyResult};
use landfall_report::{Conclusion, PolicyVerdict, Refusal};
use regex::Regex;

use crate::{
    Engine,
    decision::Decision,
    documents::{Act, Job, Order, Plan, PolicyApproval, PolicyCheck, Record},
    launch::{Draft, draft_each},
    prepare::Found,
};

fn verdict(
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

impl Engine {
    /// A missing result is not a pass.
    pub(crate) fn policies_allow(
        &self,
        project: &Project,
        plan: &Plan,
        approvals: &[PolicyApproval],
    ) -> bool {
        let policies = &self.repo_config.current().policies;
        let is_checked = |name: &str| plan.policies.iter().any(|check| check.set == name);
        project.policy_check == PolicyMode::Off
            || (policies.sets.iter().all(|set| is_checked(&set.name))
                && plan
                    .policies
                    .iter()
                    .all(|check| verdict(policies, check, approvals, "").is_cleared()))
    }

    /// Takes in a new plan's results. An approval outlives that if its set is sticky or the plan is the same, and
    /// then only for what its giver saw.
    pub(crate) fn check_policies(
        &self,
        results: &[PolicyResult],
        approvals: &mut Vec<PolicyApproval>,
        same_plan: bool,
    ) -> (Vec<PolicyCheck>, Vec<PolicyVerdict>) {
        let policies = &self.repo_config.current().policies;
        let check = |result: &PolicyResult| {
            let pattern = Regex::new(&policies.set(&result.set).item_regex).ok();
            let found = pattern
                .iter()
                .flat_map(|pattern| pattern.find_iter(&result.output));
            let mut items: std::collections::BTreeSet<_> =
                found.map(|item| crate::digest(item.as_str())).collect();
            if items.is_empty() {
                items.insert(crate::digest(&result.output));
            }
            PolicyCheck {
                set: result.set.clone(),
                passed: result.passed,
                items,
            }
        };
        let checks: Vec<_> = results.iter().map(check).collect();
        approvals.retain(|approval| {
            let set = policies.set(&approval.set);
            let covers = |check: &PolicyCheck| {
                check.set == approval.set && check.items.is_subset(&approval.items)
            };
            (set.sticky_approvals || same_plan)
                && set.item_regex == approval.item_regex
                && checks.iter().any(covers)
        });
        let verdicts = checks
            .iter()
            .zip(results)
            .map(|(check, result)| verdict(policies, check, approvals, &result.output))
            .collect();
        (checks, verdicts)
    }

    pub(crate) async fn policy_teams(&self, repo: &RepoId, login: &str) -> Result<Vec<String>> {
        let config = self.repo_config.current();
        let sets = config.policies.sets.iter().chain([&config.policies.custom]);
        let named: Vec<_> = sets
            .flat_map(|set| set.owner_teams.iter().cloned())
            .collect();
        Ok(if named.is_empty() {
            vec![]
        } else {
            self.forge(repo)?.teams(repo, login, &named).await?
        })
    }
}

impl Decision<'_> {
    /// Needs no run, so each draft comes with its conclusion.
    pub async fn approve_policies(
        &mut self,
        order: &Order,
        found: Found,
        only: Option<&str>,
        clear: bool,
        teams: &[String],
    ) -> Result<Vec<Draft>> {
        let mut drafts = draft_each(found.picks, &Act::ApprovePolicies, true);
        for Draft {
            job: Job { subject, .. },
            conclusion,
            ..
        } in &mut drafts
        {
            let Some(mut record) = self
                .record(subject.id())
                .await?
                .filter(|record| record.subject.is_for(&order.pull))
            else {
                *conclusion = Some(Refusal::NoPlan.into());
                continue;
            };
            *conclusion = Some(approve(
                &self.engine.repo_config.current().policies,
                &mut record,
                order,
                only,
                clear,
                teams,
            ));
            self.save(&record).await?;
        }
        Ok(drafts)
    }
}

fn approve(
    policies: &Policies,
    record: &mut Record,
    order: &Order,
    only: Option<&str>,
    clear: bool,
    teams: &[String],
) -> Conclusion {
    let (user, approvals) = (&order.user, &mut record.policy_approvals);
    let Some(plan) = record.standing.plan() else {
        return Refusal::NoPlan.into();
    };
    if let Some(set) = only.filter(|&set| !plan.policies.iter().any(|check| check.set == set)) {
        return Refusal::NoSuchPolicySet {
            set: set.to_owned(),
        }
        .into();
    }
    let (mut refusal, mut acted) = (None, false);
    for check in plan
        .policies
        .iter()
        .filter(|check| !check.passed && only.is_none_or(|set| set == check.set))
    {
        let set = policies.set(&check.set);
        let among = |names: &[String], name: &String| {
            names.iter().any(|other| other.eq_ignore_ascii_case(name))
        };
        if !among(&set.owner_users, user) && !teams.iter().any(|team| among(&set.owner_teams, team))
        {
            refusal = Some(Refusal::NotPolicyOwner {
                user: user.clone(),
                set: check.set.clone(),
            });
        } else if !clear
            && set.prevent_self_approve
            && user.eq_ignore_ascii_case(&order.pull.author)
        {
            refusal = Some(Refusal::SelfApproval {
                set: check.set.clone(),
            });
        } else {
            acted = true;
            approvals
                .retain(|it| it.set != check.set || !(clear || it.user.eq_ignore_ascii_case(user)));
            if !clear {
                let (items, item_regex) = (check.items.clone(), set.item_regex.clone());
                approvals.push(PolicyApproval {
                    set: check.set.clone(),
                    user: user.clone(),
                    items,
                    item_regex,
                });
            }
        }
    }
    match refusal.filter(|_| !acted) {
        Some(refusal) => refusal.into(),
        None => Conclusion::Policies(
            plan.policies
                .iter()
                .map(|check| verdict(policies, check, approvals, ""))
                .collect(),
        ),
    }
}
