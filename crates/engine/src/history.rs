//! The audit log, and the versions that each project runs with. Both are a storage format, like the documents.

use std::collections::BTreeMap;

use anyhow::Result;
use landfall_core::{
    ProjectId, PullId, PullRequest, Review, Sha, Verdict, comment::CommandName, outcome::Counts,
    version::Choice,
};
use landfall_report::Conclusion;
use landfall_store::{AuditKeys, RunId, now};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Engine,
    decision::Decision,
    documents::{Act, Order, Origin, Run, RunResult},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Deed {
    pub at: i64,
    pub actor: String,
    pub verb: Verb,
    pub pull: Option<PullId>,
    pub project: Option<ProjectId>,
    pub commit: Option<Sha>,
    pub run: Option<RunId>,
    pub outcome: Option<Outcome>,
    pub counts: Option<Counts>,
}

macro_rules! verbs {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub enum Verb {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Verb {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

verbs! {
    Plan "plan",
    Apply "apply",
    Approve "approve",
    ApprovePolicies "approve_policies",
    Unlock "unlock",
    Cancel "cancel",
    Import "import",
    StateRm "state_rm",
    Version "version",
    DriftCheck "drift_check",
    MoveToFront "move_to_front",
    StopApplies "stop_applies",
    AllowApplies "allow_applies",
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Changes,
    NoChanges,
    InLine,
    AwaitsUpstream,
    Succeeded,
    Failed,
    Refused,
    Cancelled,
    Interrupted,
}

impl From<&Conclusion> for Outcome {
    fn from(conclusion: &Conclusion) -> Self {
        match conclusion {
            Conclusion::Planned { summary, .. } if summary.has_changes => Self::Changes,
            Conclusion::Planned { .. } => Self::NoChanges,
            Conclusion::InLine { .. } => Self::InLine,
            Conclusion::AwaitsUpstream { .. } => Self::AwaitsUpstream,
            Conclusion::Succeeded { .. } | Conclusion::Policies(_) => Self::Succeeded,
            Conclusion::Errored { .. } => Self::Failed,
            Conclusion::Refused(_) => Self::Refused,
            Conclusion::Cancelled { .. } => Self::Cancelled,
            Conclusion::Interrupted => Self::Interrupted,
        }
    }
}

/// What a project ran with in its latest plan.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Versions {
    pub project: ProjectId,
    pub pull: PullId,
    pub at: i64,
    pub choice: Choice,
    pub providers: BTreeMap<String, String>,
}

impl Deed {
    pub fn new(actor: &str, verb: Verb) -> Self {
        let (pull, project, commit, run, outcome, counts) = Default::default();
        Self {
            at: now(),
            actor: actor.to_owned(),
            verb,
            pull,
            project,
            commit,
            run,
            outcome,
            counts,
        }
    }

    pub(crate) fn on(pull: &PullRequest, actor: &str, verb: Verb) -> Self {
        Self {
            pull: Some(pull.id.clone()),
            commit: Some(pull.head.clone()),
            ..Self::new(actor, verb)
        }
    }

    pub(crate) fn of_run(order: &Order, run: &Run, result: &RunResult) -> Self {
        Self {
            project: Some(run.job.subject.id().clone()),
            run: Some(run.id),
            outcome: Some((&result.conclusion).into()),
            counts: result
                .conclusion
                .summary()
                .and_then(|summary| summary.counts),
            ..Self::on(&order.pull, order.actor(), order.verb_of(&run.job.act))
        }
    }

    pub fn keys(&self) -> AuditKeys<'_> {
        let (pull, project) = (self.pull.as_ref(), self.project.as_ref());
        AuditKeys {
            pull,
            project,
            actor: Some(&self.actor),
            action: Some(self.verb.as_str()),
        }
    }
}

impl Order {
    /// The parentheses keep these apart from any login.
    pub fn actor(&self) -> &str {
        match &self.origin {
            Origin::Drift {
                scheduled: true, ..
            } => "(schedule)",
            Origin::Api { .. } | Origin::Drift { .. } => "(API token)",
            _ => &self.user,
        }
    }

    pub fn verb(&self) -> Verb {
        match self.name() {
            _ if self.checks_drift() => Verb::DriftCheck,
            CommandName::Plan | CommandName::PolicyCheck => Verb::Plan,
            CommandName::Apply => Verb::Apply,
            CommandName::ApprovePolicies => Verb::ApprovePolicies,
            CommandName::Unlock => Verb::Unlock,
            CommandName::Cancel => Verb::Cancel,
            CommandName::Import => Verb::Import,
            CommandName::State => Verb::StateRm,
            CommandName::Version => Verb::Version,
        }
    }

    pub fn verb_of(&self, act: &Act) -> Verb {
        if *act == Act::Refresh {
            Verb::Plan
        } else {
            self.verb()
        }
    }
}

impl Decision<'_> {
    pub async fn audit(&mut self, deed: Deed) -> Result<()> {
        Ok(self.tx.audit(deed.keys(), &deed).await?)
    }

    /// Other commands are recorded run by run.
    pub async fn audit_command(&mut self, order: &Order) -> Result<()> {
        match order.verb() {
            verb @ (Verb::Unlock | Verb::Cancel) => {
                self.audit(Deed::on(&order.pull, order.actor(), verb)).await
            }
            _ => Ok(()),
        }
    }

    pub async fn audit_run(&mut self, order: &Order, run: &Run, result: &RunResult) -> Result<()> {
        let project = run.job.subject.id();
        if let Some(choice) = result
            .choice
            .clone()
            .filter(|_| result.conclusion.summary().is_some())
        {
            let providers = result
                .providers
                .iter()
                .map(|(name, version)| format!("{name} {version}"));
            let names: Vec<_> = [choice.release.to_string()]
                .into_iter()
                .chain(providers)
                .collect();
            let providers = result.providers.clone();
            let versions = Versions {
                project: project.clone(),
                pull: self.id(),
                at: now(),
                choice,
                providers,
            };
            self.tx.note_versions(project, &names, &versions).await?;
        }
        // Of the many drift checks, only one that finds something new is recorded.
        if order.checks_drift() {
            Ok(())
        } else {
            self.audit(Deed::of_run(order, run, result)).await
        }
    }
}

impl Engine {
    /// Records the reviews that let an apply through.
    pub(crate) async fn audit_approvals(
        &self,
        pull: &PullRequest,
        reviews: &[Review],
    ) -> Result<()> {
        for review in reviews
            .iter()
            .filter(|review| review.verdict == Verdict::Approved)
        {
            let deed = Deed {
                commit: review.commit.clone(),
                ..Deed::on(pull, &review.author, Verb::Approve)
            };
            self.store
                .audit(
                    deed.keys(),
                    Some(&format!("review {} of {}", review.id, pull.id)),
                    &deed,
                )
                .await?;
        }
        Ok(())
    }
}
