//! Which commits a command works on, and bringing them into this replica's mirror.

use landfall_core::{
    PullRequest, PullState, RepoId, Revision, Sha, comment::CommandName, settings::CheckoutStrategy,
};
use landfall_forge::{Access, ForgeError};
use landfall_report::Refusal;
use landfall_runner::GitError;

use crate::{
    Engine,
    documents::{Order, Origin, Record},
    halt::Halt,
};

impl Engine {
    /// A command that works on stored plans sees the files that the newest of them saw.
    pub(crate) async fn revision(
        &self,
        order: &Order,
        records: &[Record],
    ) -> Result<Revision, Halt> {
        let pull = &order.pull;
        if matches!(
            order.name(),
            CommandName::Apply | CommandName::ApprovePolicies | CommandName::Version
        ) && order.origin != Origin::Merge
        {
            let current = records.iter().filter(|record| record.subject.is_for(pull));
            let newest = current.max_by_key(|it| {
                (
                    !it.subject.is_deleted,
                    it.standing.plan().map(|plan| plan.shown_by),
                )
            });
            if let Some(Record { subject, .. }) = newest.filter(|record| !record.subject.is_deleted)
            {
                self.ensure(pull, &subject.revision).await?;
                return Ok(subject.revision.clone());
            }
        }
        let (head, base) = (pull.head.clone(), self.fetch_pull(pull).await?);
        let commit = match &pull.state {
            PullState::Merged { .. } => base.clone(),
            _ if head == base
                || self.settings.pulls.checkout_strategy == CheckoutStrategy::Branch =>
            {
                head.clone()
            }
            _ => match self.runner.mirror(&pull.id.repo).merge(&head, &base).await {
                Err(GitError::Conflict { files }) => Err(Refusal::Conflict {
                    base: pull.base_branch.clone(),
                    files,
                })?,
                other => other?,
            },
        };
        Ok(Revision { head, base, commit })
    }

    /// Brings the head and the tip of the base into the mirror, and returns that tip.
    async fn fetch_pull(&self, pull: &PullRequest) -> Result<Sha, Halt> {
        let repo = &pull.id.repo;
        let tip = async {
            match pull.id.exists_on_forge() {
                true => self.base_tip(pull).await,
                false => Ok(pull.head.clone()),
            }
        };
        let (tip, ()) = tokio::try_join!(tip, self.fetch(repo, std::slice::from_ref(&pull.head)))?;
        self.fetch(repo, std::slice::from_ref(&tip)).await?;
        Ok(tip)
    }

    pub(crate) async fn base_tip(&self, pull: &PullRequest) -> Result<Sha, Halt> {
        match self
            .forge(&pull.id.repo)?
            .branch_head(&pull.id.repo, &pull.base_branch)
            .await
        {
            Err(ForgeError::NotFound(_)) => Err(Halt::Errored(format!(
                "the base branch {:?} does not exist",
                pull.base_branch
            ))),
            other => Ok(other?),
        }
    }

    pub(crate) async fn fetch(&self, repo: &RepoId, commits: &[Sha]) -> Result<(), Halt> {
        let remote = self.forge(repo)?.git_remote(repo, Access::Read).await?;
        Ok(self.runner.mirror(repo).fetch(&remote, commits).await?)
    }

    /// Makes sure that this replica's mirror has a revision which another may have prepared.
    pub(crate) async fn ensure(&self, pull: &PullRequest, revision: &Revision) -> Result<(), Halt> {
        let Revision { head, base, commit } = revision;
        self.fetch(&pull.id.repo, &[head.clone(), base.clone()])
            .await?;
        if commit != head
            && commit != base
            && self.runner.mirror(&pull.id.repo).merge(head, base).await? != *commit
        {
            return Err(Halt::Errored(
                "this server's git merges the branch differently from the one that planned it; plan again".into(),
            ));
        }
        Ok(())
    }
}
