//! The one gate before anything that changes state, whoever asked for it.

use std::time::Duration;

use landfall_core::{
    ApplyMode, PullRequest, PullState, Requirement, Revision, settings::CheckoutStrategy,
};
use landfall_report::Refusal;
use landfall_store::Publication;

use crate::{
    Engine,
    documents::{Act, Command, Job, Origin, Plan, Record, Standing, Subject},
    halt::Halt,
    requirements::Evidence,
};

/// A plan that may be applied now.
pub struct Cleared {
    pub plan: Plan,
    pub revision: Revision,
}

impl Engine {
    /// `None` for `import` and `state rm`, which need no plan.
    pub(crate) async fn gate(&self, command: &Command, job: &Job) -> Result<Option<Cleared>, Halt> {
        let (order, pull) = (&command.document, &command.document.pull);
        // It may have been accepted before a restart, or come back with a restored database.
        if !self.settings.grammar().allowed.contains(&order.name()) {
            Err(Refusal::NotAllowed(order.name()))?;
        }
        let (subject, plan) = match job.act {
            Act::Apply => self
                .stored_plan(command, &job.subject)
                .await
                .map(|(subject, plan)| (subject, Some(plan)))?,
            _ => (job.subject.clone(), None),
        };
        let must_be_undiverged = subject
            .project
            .requirements(order.name())
            .contains(&Requirement::Undiverged);
        let evidence = Evidence::new(self, pull);
        let (unmoved, base_change, unmet) = tokio::join!(
            self.check_head(pull),
            self.base_change(pull, &subject, plan.is_some() || must_be_undiverged),
            evidence.unmet(order.name(), &subject, plan.as_ref())
        );
        unmoved?;
        unmet?.map_or(Ok(()), Err)?;
        match base_change? {
            Some(file) if must_be_undiverged => Err(Refusal::Diverged {
                command: order.name(),
                file,
            })?,
            Some(file) => Err(Refusal::BaseChanged { file })?,
            None => Ok(plan.map(|plan| Cleared {
                plan,
                revision: subject.revision,
            })),
        }
    }

    /// All that the database alone can say against an apply.
    async fn stored_plan(
        &self,
        command: &Command,
        asked: &Subject,
    ) -> Result<(Subject, Plan), Halt> {
        let pull = &command.document.pull;
        if self.store.applies_off_since().await?.is_some() {
            Err(Refusal::AppliesOff)?;
        }
        if asked.project.apply_mode == ApplyMode::AfterMerge
            && pull.is_open()
            && pull.id.exists_on_forge()
        {
            Err(Refusal::AppliesAfterMerge)?;
        }
        let mut view = self.store.view(&pull.id).await?;
        let record: Record = view.project(asked.id()).await?.ok_or(Refusal::NoPlan)?;
        let plan = match &record.standing {
            _ if !record.subject.is_for(pull) => Err(Refusal::HeadMoved),
            Standing::Planned(plan) | Standing::ApplyFailed(plan) => Ok(plan.clone()),
            Standing::Applied => Err(Refusal::AlreadyApplied),
            Standing::InLine => Err(Refusal::InLine),
            Standing::AwaitsUpstream => Err(Refusal::Dependencies(record.upstream.clone())),
            _ => Err(Refusal::NoPlan),
        }?;
        let mut unapplied = Vec::new();
        for id in &record.upstream {
            let upstream: Option<Record> = view.project(id).await?;
            let is_declared = id.name.as_ref().is_some_and(|name| {
                asked
                    .project
                    .depends_on
                    .iter()
                    .any(|it| it == name.as_str())
            });
            // A dependency that was only inferred is in the way only if its outputs are about to change.
            let blocks = |it: &Record| match &it.standing {
                _ if it.standing.is_settled() || !it.subject.is_for(pull) => false,
                Standing::Planned(plan) => is_declared || plan.may_change_outputs,
                Standing::Discarded => is_declared,
                _ => true,
            };
            unapplied.extend(upstream.filter(blocks).map(|_| id.clone()));
        }
        drop(view);
        if !self.was_seen(command, &plan).await? {
            Err(Refusal::PlanUnseen)?;
        }
        if !unapplied.is_empty() {
            Err(Refusal::Dependencies(unapplied))?;
        }
        if record.outdated {
            Err(Refusal::PlanOutdated)?;
        }
        if !self.policies_allow(&asked.project, &plan, &record.policy_approvals) {
            Err(Refusal::PoliciesFailed)?;
        }
        Ok((
            Subject {
                project: asked.project.clone(),
                ..record.subject
            },
            plan,
        ))
    }

    /// Whether whoever asked for the apply could have read this very plan.
    async fn was_seen(&self, command: &Command, plan: &Plan) -> Result<bool, Halt> {
        let (asked_in, unseen_from) = match command.document.origin {
            Origin::Api { after, .. } => return Ok(after == Some(plan.shown_by)),
            Origin::Comment {
                id, unseen_from, ..
            } => (Some(id), unseen_from),
            _ => (None, None),
        };
        if plan.shown_by >= unseen_from.unwrap_or(command.id) {
            return Ok(false);
        }
        // A script may answer the plan's comment before we have noted that it arrived.
        for _ in 0..50 {
            let publication = self
                .store
                .view(&command.document.pull.id)
                .await?
                .publication(plan.shown_by)
                .await?;
            if let Some(Publication { comment, .. }) = publication {
                return Ok(comment
                    .zip(asked_in)
                    .is_none_or(|(shown_in, asked_in)| shown_in < asked_in));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(false)
    }

    /// Asks the forge, since a webhook may be late or lost.
    async fn check_head(&self, pull: &PullRequest) -> Result<(), Halt> {
        if pull.id.exists_on_forge() {
            let live = self.forge(&pull.id.repo)?.pull(&pull.id).await?;
            if live.is_open() != pull.is_open() {
                Err(Refusal::PullClosed)?;
            }
            if !live.has_same_change(pull) {
                Err(Refusal::HeadMoved)?;
            }
        }
        Ok(())
    }

    /// An input of the project that the base branch has changed since the project's revision.
    async fn base_change(
        &self,
        pull: &PullRequest,
        subject: &Subject,
        matters: bool,
    ) -> Result<Option<String>, Halt> {
        let merged = matches!(pull.state, PullState::Merged { .. });
        let ignores_base =
            self.settings.pulls.checkout_strategy == CheckoutStrategy::Branch && !merged;
        if !matters || ignores_base || !pull.id.exists_on_forge() || (merged && subject.is_deleted)
        {
            return Ok(None);
        }
        let (planned_on, tip) = (&subject.revision.base, self.base_tip(pull).await?);
        if tip == *planned_on {
            return Ok(None);
        }
        self.fetch(&pull.id.repo, &[planned_on.clone(), tip.clone()])
            .await?;
        let changed = self
            .runner
            .mirror(&pull.id.repo)
            .changed_files(planned_on, &tip)
            .await?;
        Ok(subject
            .facts
            .inputs
            .first_touched(&changed)
            .map(str::to_owned))
    }
}
