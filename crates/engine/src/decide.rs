//! Turns a pull request's events into commands, one event at a time.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use landfall_core::{
    ApplyMode, CommentId, PullRequest, PullState, User,
    comment::{Action, CommandName, Request, check_var_files},
};
use landfall_forge::{ForgeError, PullChange};
use landfall_report::{Notice, Refusal};
use landfall_store::CommandState;
use tracing::Instrument;

use crate::{
    Engine,
    access::Verdict,
    decision::Decision,
    documents::{Known, Order, Origin, Stop},
    tasks::{Event, Message},
    worker::{Held, Later},
};

/// A forge may not know a pull request for some seconds after its webhook, or may show it as it was before.
const TRIES_WHILE_FORGE_LAGS: u32 = 6;

impl Engine {
    pub(crate) async fn decide(self: &Arc<Self>, event: Event, held: &Held) -> Result<()> {
        let decided = match event {
            Event::Pull {
                change,
                pull,
                sender,
            } => {
                self.on_change(Some((change, &pull)), Some(&sender), held)
                    .await
            }
            Event::Reconcile => self.on_change(None, None, held).await,
            Event::Comment {
                id,
                author,
                request,
            } => self.on_comment(id, &author, request, held).await,
            Event::Turn | Event::Yield => {
                let Some(mut decision) = self.conclude_work(held).await? else {
                    return Ok(());
                };
                decision.unsettled = true;
                if matches!(event, Event::Yield) {
                    decision.give_way().await?;
                }
                decision.commit().await
            }
        };
        let Err(error) = decided else { return Ok(()) };
        let tries = match error.downcast_ref() {
            Some(ForgeError::NotFound(_) | ForgeError::Refused(_)) => TRIES_WHILE_FORGE_LAGS,
            _ => u32::MAX,
        };
        if held.lease.attempt() < tries {
            return Err(error);
        }
        tracing::error!("giving up on an event: {error:#}");
        Ok(self.store.complete(&held.pull, &held.lease).await?)
    }

    /// Webhooks come late, twice and out of order, so what counts is the pull request as the forge has it now.
    async fn on_change(
        self: &Arc<Self>,
        heard: Option<(PullChange, &PullRequest)>,
        sender: Option<&User>,
        held: &Held,
    ) -> Result<()> {
        if let Some((_, pull)) = heard.filter(|(_, pull)| self.wants_autoplan(pull)) {
            let (engine, repo, head) = (self.clone(), pull.id.repo.clone(), [pull.head.clone()]);
            // A head start for prepare, which reports any failure.
            tokio::spawn(async move { engine.fetch(&repo, &head).await.ok() }.in_current_span());
        }
        let live = self.forge(&held.pull.repo)?.pull(&held.pull).await?;
        let agrees =
            |other: &PullRequest| other.has_same_change(&live) && other.is_open() == live.is_open();
        let confirmed = heard.is_some_and(|(_, pull)| agrees(pull));
        if heard.is_some() && !confirmed && held.lease.attempt() < TRIES_WHILE_FORGE_LAGS {
            let known: Option<Known> = self.store.view(&held.pull).await?.pull().await?;
            if known.is_some_and(|known| agrees(&known.pull))
                && !self.has_later_events(held).await?
            {
                return Err(Later(Duration::from_millis(500)).into());
            }
        }
        // The webhook knows best that a draft has just become ready.
        let ready =
            confirmed && heard.is_some_and(|(change, _)| change == PullChange::ReadyForReview);
        let live = PullRequest {
            draft: live.draft && !ready,
            ..live
        };
        let user = sender.map_or(&live.author, |sender| &sender.login);
        let wanted = self.wants_autoplan(&live) && self.may_autoplan(&live.id.repo, user).await?;

        let mut decision = self.meet(&live).await?;
        if !decision.tx.complete(&held.lease).await? {
            return Ok(());
        }
        let superseded = decision.observe(&live).await?;
        let opened = heard.is_some_and(|(change, _)| change == PullChange::Opened);
        if opened {
            decision.tx.note_opening().await?;
        }
        let state = live
            .is_open()
            .then(|| (live.head.clone(), live.base_branch.clone()));
        let is_news = std::mem::replace(&mut decision.known.autoplanned, state.clone()) != state;
        let planning = decision.commands().await?.iter().any(|it| {
            it.document.origin == Origin::Autoplan
                && it.document.stop.is_none()
                && it.state != CommandState::Finishing
        });
        if wanted && (is_news || confirmed) && !planning {
            decision
                .add_command(Order::new(Action::Plan, Origin::Autoplan, user, &live))
                .await?;
        } else if superseded && live.is_open() {
            decision.notice(Notice::Superseded).await?;
        } else if opened && self.refuses_fork(&live) && !self.settings.pulls.silence_fork_pr_errors
        {
            decision.notice(Notice::ForkRefused).await?;
        }
        decision.commit().await
    }

    /// They will look at the forge again, so this one need not wait for it.
    async fn has_later_events(&self, held: &Held) -> Result<bool> {
        Ok(self
            .store
            .view(&held.pull)
            .await?
            .count_work(landfall_store::Queue::Events, "")
            .await?
            > 1)
    }

    fn refuses_fork(&self, pull: &PullRequest) -> bool {
        pull.is_fork() && !self.settings.pulls.allow_fork_prs
    }

    fn wants_autoplan(&self, pull: &PullRequest) -> bool {
        let settings = &self.settings.pulls;
        pull.is_open()
            && !settings.disable_autoplan
            && (!pull.draft || settings.allow_draft_prs)
            && !pull.has_label(settings.disable_autoplan_label.as_deref())
            && !self.refuses_fork(pull)
            && self.rules(&pull.id.repo).allows_branch(&pull.base_branch)
    }

    async fn on_comment(
        &self,
        id: CommentId,
        author: &User,
        request: Request,
        held: &Held,
    ) -> Result<()> {
        let (repo, name) = (&held.pull.repo, request.name());
        if self.settings.pulls.shadow && name != CommandName::Plan {
            return Ok(self.store.complete(&held.pull, &held.lease).await?);
        }
        let (live, verdict) = tokio::join!(
            self.forge(repo)?.pull(&held.pull),
            self.may_command(repo, author, name)
        );
        let (live, verdict) = (live?, verdict?);
        let applies_off =
            name == CommandName::Apply && self.store.applies_off_since().await?.is_some();

        let mut decision = self.meet(&live).await?;
        if !decision.tx.complete(&held.lease).await? {
            return Ok(());
        }
        decision.observe(&live).await?;
        if let Some(emoji) = self.settings.pulls.emoji_reaction.clone() {
            decision.send(Message::React { comment: id, emoji }).await?;
        }
        let unfinished = decision.commands().await?;
        let unseen_from = unfinished
            .iter()
            .find(|command| command.state != CommandState::Finishing)
            .map(|command| command.id);
        let plan_in_the_way = unfinished.iter().any(|command| {
            let order = &command.document;
            let overlaps = request.target.is_all()
                || (order.targets().is_empty() && order.origin != Origin::Turn);
            order.name() == CommandName::Plan
                && command.state != CommandState::Finishing
                && overlaps
        });
        let after_merge = decision.awaits_apply_after_merge().await?;
        let settings = &self.settings.pulls;
        let refusal = |refusal| Err(Some(Notice::Refused(name, refusal)));
        let admitted = match verdict {
            _ if self.refuses_fork(&live) => {
                Err((!settings.silence_fork_pr_errors).then_some(Notice::ForkRefused))
            }
            _ if !live.is_open()
                && !after_merge
                && !matches!(name, CommandName::Unlock | CommandName::Cancel) =>
            {
                Err(Some(Notice::PullIsClosed))
            }
            _ if !self.rules(repo).allows_branch(&live.base_branch) => Err(None),
            Verdict::Denied(notice) => Err(Some(notice)),
            Verdict::Allowed { teams } => match name {
                CommandName::Plan => {
                    check_var_files(&request.extra_args, self.settings.var_file_dirs())
                        .map(|()| teams)
                        .map_err(|error| Some(Notice::Errored(name, error)))
                }
                CommandName::Apply if applies_off => refusal(Refusal::AppliesOff),
                CommandName::Apply if settings.disable_apply_all && request.target.is_all() => {
                    refusal(Refusal::ApplyAllDisabled)
                }
                CommandName::Apply if plan_in_the_way => refusal(Refusal::PlanRunning),
                CommandName::Unlock if live.has_label(settings.disable_unlock_label.as_deref()) => {
                    Err(settings
                        .disable_unlock_label
                        .clone()
                        .map(|label| Notice::UnlockForbidden { label }))
                }
                _ => Ok(teams),
            },
        };
        match admitted {
            Ok(teams) => {
                let origin = Origin::Comment {
                    id,
                    unseen_from,
                    teams,
                };
                let order = Order {
                    request: request.clone(),
                    ..Order::new(request.action, origin, &author.login, &live)
                };
                decision.admit(order).await?;
            }
            Err(Some(notice)) => decision.notice(notice).await?,
            Err(None) => {}
        }
        decision.commit().await
    }
}

impl Decision<'_> {
    async fn admit(&mut self, order: Order) -> Result<()> {
        tracing::info!(command = %order.name(), user = order.user, "accepted a command");
        self.audit_command(&order).await?;
        match order.name() {
            CommandName::Cancel => drop(self.cancel_all().await?),
            CommandName::Plan if self.engine.settings.pulls.discard_approval_on_plan => {
                self.send(Message::DismissApprovals).await?;
            }
            _ => {}
        }
        // For `cancel`, only its hooks are left to run.
        let closes_again = !order.pull.is_open() && order.name() == CommandName::Apply;
        self.add_command(order).await?;
        if closes_again {
            self.queue_close().await
        } else {
            Ok(())
        }
    }

    /// Takes in the pull request's current state. True when that stopped a plan which somebody had asked for.
    pub async fn observe(&mut self, live: &PullRequest) -> Result<bool> {
        let before = std::mem::replace(&mut self.known.pull, live.clone());
        let closed = before.is_open() && !live.is_open();
        let mut superseded = false;
        if closed || !before.has_same_change(live) {
            self.unsettled = true;
            for command in self.commands().await? {
                let order = &command.document;
                let is_old = closed || !order.pull.has_same_change(live);
                if order.name() == CommandName::Plan
                    && is_old
                    && order.stop.is_none()
                    && command.state != CommandState::Finishing
                {
                    superseded |= matches!(order.origin, Origin::Comment { .. });
                    self.stop(command, Stop::Superseded).await?;
                }
            }
        }
        if before.head == live.head && before.base_branch != live.base_branch {
            self.withdraw_combined_statuses().await?;
        }
        if closed {
            if self.awaits_apply_after_merge().await? {
                let apply = Action::Apply {
                    automerge_disabled: true,
                    merge_method: None,
                };
                self.add_command(Order::new(apply, Origin::Merge, &live.author, live))
                    .await?;
            }
            self.queue_close().await?;
        }
        Ok(superseded)
    }

    /// Behind any apply that is running, since nothing frees a lock under one.
    pub async fn queue_close(&mut self) -> Result<()> {
        self.add_command(Order::new(
            Action::Unlock,
            Origin::Close,
            "",
            &self.known.pull,
        ))
        .await
        .map(drop)
    }

    async fn awaits_apply_after_merge(&mut self) -> Result<bool> {
        let merged = matches!(self.known.pull.state, PullState::Merged { .. });
        Ok(merged
            && self
                .records()
                .await?
                .iter()
                .any(|it| it.subject.project.apply_mode == ApplyMode::AfterMerge))
    }
}
