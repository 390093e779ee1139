//! Statuses for the commits of a merge queue.

use anyhow::Result;
use landfall_core::{ApplyMode, Sha, StatusState, comment::CommandName};
use landfall_report::status::Queued;

use crate::{
    Engine,
    documents::{Known, Record},
    halt::Halt,
    tasks::Message,
    worker::Held,
};

impl Engine {
    /// Nothing is planned here. The queued commit passes if each project's inputs in it are those that were applied.
    pub(crate) async fn judge_merge_group(&self, head: &Sha, held: &Held) -> Result<()> {
        let verdict = match self.compare_queued(head, held).await {
            Ok(verdict) => verdict,
            Err(halt) => halt
                .unless_worth_retrying(held)
                .map(|_| Queued::Unapplied)?,
        };
        let mut tx = self.store.begin(&held.pull).await?;
        if tx.complete(&held.lease).await? {
            for name in [
                CommandName::Plan,
                CommandName::Apply,
                CommandName::PolicyCheck,
            ] {
                let status = self.statuses().merge_group(name, &verdict);
                tx.supersede(
                    Message::Status {
                        commit: head.clone(),
                        status,
                    }
                    .on(&held.pull),
                )
                .await?;
            }
        }
        Ok(tx.commit().await?)
    }

    async fn compare_queued(&self, head: &Sha, held: &Held) -> Result<Queued, Halt> {
        let mut view = self.store.view(&held.pull).await?;
        let (known, records): (Option<Known>, Vec<Record>) =
            (view.pull().await?, view.projects().await?);
        drop(view);
        let live = self.forge(&held.pull.repo)?.pull(&held.pull).await?;
        let green = (live.head.clone(), StatusState::Success);
        let is_green = |name| {
            known
                .as_ref()
                .is_some_and(|known| known.combined.get(&name) == Some(&green))
        };
        if !is_green(CommandName::Plan) || !is_green(CommandName::Apply) {
            return Ok(Queued::Unapplied);
        }
        self.fetch(&held.pull.repo, std::slice::from_ref(head))
            .await?;
        // A project that is applied after the merge is planned again then, and a deleted one has no inputs left.
        let counts = |it: &&Record| {
            it.subject.is_for(&live)
                && it.subject.project.apply_mode == ApplyMode::BeforeMerge
                && !it.subject.is_deleted
        };
        for Record { subject, .. } in records.iter().filter(counts) {
            self.ensure(&live, &subject.revision).await?;
            let changed = self
                .runner
                .mirror(&held.pull.repo)
                .changed_files(&subject.revision.commit, head)
                .await?;
            if let Some(file) = subject.facts.inputs.first_touched(&changed) {
                return Ok(Queued::Changed(file.to_owned()));
            }
        }
        Ok(Queued::AsApplied)
    }
}
