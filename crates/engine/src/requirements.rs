//! `approved`, `mergeable` and `undiverged`.

use std::time::Duration;

use futures_util::future::try_join_all;
use landfall_core::{
    Mergeability, PullRequest, Requirement, Review, Verdict,
    comment::CommandName,
    settings::{ApprovalScope, CheckoutStrategy},
};
use landfall_report::Refusal;
use tokio::sync::OnceCell;

use crate::{
    Engine,
    approval::{self, Approval},
    documents::{Plan, Subject},
    halt::Halt,
};

/// What the forge and git say about a pull request, each asked at most once and only if needed.
pub struct Evidence<'a> {
    engine: &'a Engine,
    pull: &'a PullRequest,
    reviews: OnceCell<Vec<Review>>,
    mergeability: OnceCell<Mergeability>,
    behind: OnceCell<Vec<String>>,
}

impl<'a> Evidence<'a> {
    pub fn new(engine: &'a Engine, pull: &'a PullRequest) -> Self {
        let (reviews, mergeability, behind) = Default::default();
        Self {
            engine,
            pull,
            reviews,
            mergeability,
            behind,
        }
    }

    /// The first of the project's requirements for this command that does not hold.
    pub async fn unmet(
        &self,
        command: CommandName,
        subject: &Subject,
        plan: Option<&Plan>,
    ) -> Result<Option<Refusal>, Halt> {
        for requirement in subject.project.requirements(command) {
            let refusal = match (requirement, self.pull.id.exists_on_forge()) {
                (Requirement::Approved, false) => Some(Refusal::NeedsPullRequest {
                    requirement: "approved",
                }),
                (Requirement::Mergeable, false) => Some(Refusal::NeedsPullRequest {
                    requirement: "mergeable",
                }),
                (Requirement::Approved, true) => match self.approval(subject, plan).await? {
                    Approval::Given => {
                        self.engine
                            .audit_approvals(self.pull, self.reviews().await?)
                            .await?;
                        None
                    }
                    Approval::Missing => Some(Refusal::NotApproved(command)),
                    Approval::Lapsed(differences) => Some(Refusal::ApprovalLapsed {
                        command,
                        differences,
                    }),
                },
                _ if !self.pull.is_open() => None,
                (Requirement::Mergeable, true) => match self.mergeability().await? {
                    Mergeability::Mergeable => None,
                    Mergeability::Blocked { reason } => Some(Refusal::NotMergeable {
                        command,
                        reason: reason.clone(),
                    }),
                },
                // An apply or import has the base merged in, and the gate looks at what has come since.
                (Requirement::Undiverged, _) if command != CommandName::Plan => None,
                (Requirement::Undiverged, _) => {
                    let file = subject
                        .facts
                        .inputs
                        .first_touched(self.behind(subject).await?);
                    file.map(|file| Refusal::Diverged {
                        command,
                        file: file.to_owned(),
                    })
                }
            };
            if refusal.is_some() {
                return Ok(refusal);
            }
        }
        Ok(None)
    }

    /// `ATLANTIS_PR_APPROVED` and `ATLANTIS_PR_MERGEABLE`. What the forge cannot say quickly counts as false.
    pub async fn for_scripts(&self) -> (bool, bool) {
        if !self.pull.id.exists_on_forge() {
            return (false, false);
        }
        let mergeability = tokio::time::timeout(Duration::from_secs(2), self.mergeability());
        let (reviews, mergeability) = tokio::join!(self.reviews(), mergeability);
        let approved =
            reviews.is_ok_and(|reviews| self.approval_of_commit(reviews) == Approval::Given);
        (
            approved,
            matches!(mergeability, Ok(Ok(Mergeability::Mergeable))),
        )
    }

    async fn approval(&self, subject: &Subject, plan: Option<&Plan>) -> Result<Approval, Halt> {
        let reviews = self.reviews().await?;
        let Some(plan) =
            plan.filter(|_| self.engine.settings.pulls.approval_scope == ApprovalScope::Plan)
        else {
            return Ok(self.approval_of_commit(reviews));
        };
        let shown = self
            .engine
            .store
            .view(&self.pull.id)
            .await?
            .shown_plans(subject.id())
            .await?;
        Ok(approval::of_plan(reviews, &shown, &plan.identity))
    }

    fn approval_of_commit(&self, reviews: &[Review]) -> Approval {
        match self.engine.settings.pulls.approval_scope {
            ApprovalScope::Plan => approval::of_commit(reviews, &self.pull.head),
            ApprovalScope::Pull
                if reviews
                    .iter()
                    .any(|review| review.verdict == Verdict::Approved) =>
            {
                Approval::Given
            }
            ApprovalScope::Pull => Approval::Missing,
        }
    }

    /// By default, the latest review of each person who can write. Anybody may review a public repository.
    async fn reviews(&self) -> Result<&[Review], Halt> {
        let ask = async {
            let (repo, engine) = (&self.pull.id.repo, self.engine);
            let forge = engine.forge(repo)?;
            let reviews = forge.reviews(&self.pull.id).await?;
            if engine.settings.pulls.approval_scope == ApprovalScope::Pull {
                return Ok(reviews);
            }
            let counts = |review: Review| async move {
                let counts = engine.trusts_bot(&review.author)
                    || forge.can_write(repo, &review.author).await?;
                Ok::<_, Halt>(counts.then_some(review))
            };
            Ok::<_, Halt>(
                try_join_all(approval::latest(reviews).into_iter().map(counts))
                    .await?
                    .into_iter()
                    .flatten()
                    .collect(),
            )
        };
        Ok(self.reviews.get_or_try_init(|| ask).await?)
    }

    async fn mergeability(&self) -> Result<&Mergeability, Halt> {
        let (forge, name) = (
            self.engine.forge(&self.pull.id.repo)?,
            &self.engine.settings.comments.vcs_status_name,
        );
        Ok(self
            .mergeability
            .get_or_try_init(|| forge.mergeability(&self.pull.id, name))
            .await?)
    }

    /// What the base has changed that the branch does not have.
    async fn behind(&self, subject: &Subject) -> Result<&[String], Halt> {
        if self.engine.settings.pulls.checkout_strategy == CheckoutStrategy::Branch {
            return Ok(&[]);
        }
        let (mirror, revision) = (
            self.engine.runner.mirror(&self.pull.id.repo),
            &subject.revision,
        );
        let ask = async {
            mirror
                .changed_files(
                    &mirror.merge_base(&revision.head, &revision.base).await?,
                    &revision.base,
                )
                .await
        };
        Ok(self.behind.get_or_try_init(|| ask).await?)
    }
}
