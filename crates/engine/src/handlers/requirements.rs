//! Asks the forge and git for what the gate and the requirements `approved`, `mergeable` and `undiverged` go by.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::try_join_all;
use landfall_core::{
    Mergeability, ProjectId, PullId, PullRequest, Requirement, Review, Scope, Sha,
    comment::CommandName, settings::ApprovalScope,
};
use landfall_inspect::first_touched;
use landfall_model::{
    CommandId, ProjectSnapshot, approval,
    requirements::{self, Evidence, Judge},
};
use landfall_store::{now, since};
use tokio::sync::OnceCell;

use crate::{Engine, git::Git, queue::StepError, services::access::Access};

/// How old the forge's word may be when a run starts by it.
const SHARED_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Answers {
    pull: OnceCell<PullRequest>,
    base_tip: OnceCell<Sha>,
    reviews: OnceCell<Vec<Review>>,
    mergeability: OnceCell<Mergeability>,
}

/// What each command's runs have lately asked the forge, and when they began to.
#[derive(Default)]
pub struct RecentAnswers(Mutex<HashMap<CommandId, (i64, Arc<Answers>)>>);

/// Asks about a pull request, each thing at most once and only if it is needed.
pub struct Inquiry<'a> {
    engine: &'a Engine,
    scope: &'a Scope,
    answers: Arc<Answers>,
    behind: OnceCell<Vec<String>>,
}

impl<'a> Inquiry<'a> {
    pub fn new(engine: &'a Engine, scope: &'a Scope) -> Self {
        Self {
            engine,
            scope,
            answers: Arc::default(),
            behind: OnceCell::new(),
        }
    }

    /// For a run that was queued at `queued_at`. It takes no answer from before that, so each wave asks afresh.
    pub fn shared(
        engine: &'a Engine,
        scope: &'a Scope,
        command: CommandId,
        queued_at: i64,
    ) -> Self {
        let mut recent = engine.recent_answers.0.lock().expect("no holder panics");
        let now = now();
        recent.retain(|of, (began, _)| {
            *began <= now && since(*began) < SHARED_FOR && (*of != command || *began >= queued_at)
        });
        let (_, answers) = recent.entry(command).or_insert((now, Arc::default()));
        Self {
            answers: answers.clone(),
            ..Self::new(engine, scope)
        }
    }

    pub async fn live_pull(&self) -> Result<Option<PullRequest>, StepError> {
        let Some(pull) = self.scope.pull() else {
            return Ok(None);
        };
        let forge = self.engine.forge(&pull.id.repo)?;
        let live = self.answers.pull.get_or_try_init(|| forge.pull(&pull.id));
        Ok(Some(live.await?.clone()))
    }

    pub async fn base_tip(&self) -> Result<Sha, StepError> {
        let git = Git::new(self.engine, self.scope.repo());
        let tip = self
            .answers
            .base_tip
            .get_or_try_init(|| git.base_tip(self.scope));
        tip.await.cloned()
    }

    pub async fn evidence(
        &self,
        command: CommandName,
        project: &ProjectSnapshot,
    ) -> Result<Evidence, StepError> {
        let mut evidence = Evidence::default();
        let Some(pull) = self.scope.pull() else {
            return Ok(evidence);
        };
        for requirement in requirements::of(command, project) {
            match requirement {
                Requirement::Approved => {
                    evidence.reviews = self.reviews(&pull.id).await?.to_vec();
                    let mut view = self.engine.store.view(&self.scope.id()).await?;
                    if project.id().name.is_some() {
                        // It may have been reviewed before it had its name.
                        evidence.shown = view
                            .shown_plans(&ProjectId {
                                name: None,
                                ..project.id().clone()
                            })
                            .await?;
                    }
                    evidence.shown.extend(view.shown_plans(project.id()).await?);
                }
                Requirement::Mergeable if pull.is_open() => {
                    evidence.mergeability = Some(self.mergeability(&pull.id).await?.clone())
                }
                Requirement::Undiverged if pull.is_open() => {
                    evidence.behind = first_touched(&project.inputs, self.behind(project).await?)
                        .map(str::to_owned);
                }
                Requirement::Mergeable | Requirement::Undiverged => {}
            }
        }
        Ok(evidence)
    }

    /// `ATLANTIS_PR_APPROVED` and `ATLANTIS_PR_MERGEABLE`. What the forge cannot say quickly counts as false.
    pub async fn for_scripts(&self, judge: &Judge<'_>) -> (bool, bool) {
        let Some(pull) = self.scope.pull() else {
            return (false, false);
        };
        let mergeability =
            tokio::time::timeout(Duration::from_secs(2), self.mergeability(&pull.id));
        let (reviews, mergeability) = tokio::join!(self.reviews(&pull.id), mergeability);
        let approved = reviews.is_ok_and(|reviews| judge.is_approved_for_scripts(reviews));
        (
            approved,
            matches!(mergeability, Ok(Ok(Mergeability::Mergeable))),
        )
    }

    /// By default, the latest review of each person who can write. Anybody may review a public repository.
    pub async fn reviews(&self, pull: &PullId) -> Result<&[Review], StepError> {
        let ask = async {
            let forge = self.engine.forge(&pull.repo)?;
            let reviews = forge.reviews(pull).await?;
            if self.engine.settings.pulls.approval_scope == ApprovalScope::Pull {
                return Ok(reviews);
            }
            let access = &Access::new(self.engine, &pull.repo);
            let if_it_counts = |review: Review| async move {
                let counts = access.trusts_bot(&review.author)
                    || forge.can_write(&pull.repo, &review.author).await?;
                Ok::<_, StepError>(counts.then_some(review))
            };
            let counted =
                try_join_all(approval::latest(reviews).into_iter().map(if_it_counts)).await?;
            Ok::<_, StepError>(counted.into_iter().flatten().collect())
        };
        Ok(self.answers.reviews.get_or_try_init(|| ask).await?)
    }

    async fn mergeability(&self, pull: &PullId) -> Result<&Mergeability, StepError> {
        let forge = self.engine.forge(&pull.repo)?;
        let own_name = &self.engine.settings.comments.vcs_status_name;
        Ok(self
            .answers
            .mergeability
            .get_or_try_init(|| forge.mergeability(pull, own_name))
            .await?)
    }

    /// What the base has changed that the branch does not have.
    async fn behind(&self, project: &ProjectSnapshot) -> Result<&[String], StepError> {
        if !self.engine.rules(self.scope.repo()).merges_base()
            || project.revision.head != project.head
        {
            return Ok(&[]);
        }
        let git = Git::new(self.engine, self.scope.repo());
        let revision = &project.revision;
        let ask = async {
            let fork_point = git
                .mirror
                .merge_base(&revision.head, &revision.base)
                .await?;
            git.mirror.changed_files(&fork_point, &revision.base).await
        };
        Ok(self.behind.get_or_try_init(|| ask).await?)
    }
}
