//! Delivers messages to the forge.

use std::time::Duration;

use anyhow::Result;
use landfall_core::CommentId;
use landfall_forge::{Forge, ForgeError};
use landfall_report::Notice;
use landfall_store::Queue;

use crate::{
    Engine,
    tasks::{Mark, Message, STATUS_LANES},
    worker::{Held, Later},
};

/// A forge may not know a pull request or a commit for some seconds after its webhook.
const TRIES_WHILE_UNKNOWN: u32 = 6;

/// About a day.
const TRIES_WHILE_UNAVAILABLE: u32 = 1400;

impl Mark {
    fn prefix(text: uuid::Uuid) -> String {
        format!("<!-- landfall {text} ")
    }

    fn text(self) -> String {
        format!("{}{} -->", Self::prefix(self.text), self.piece)
    }
}

impl Engine {
    pub(crate) async fn send(&self, message: Message, held: &Held) -> Result<()> {
        let delivered = match self.settings.pulls.shadow {
            true => Ok(None),
            false => self.deliver(&message, held).await,
        };
        let error = match (delivered, &message) {
            (
                Ok(comment),
                &Message::Comment {
                    publishes: Some(command),
                    ..
                },
            ) => {
                let Some(mut decision) = self.conclude_work(held).await? else {
                    return Ok(());
                };
                decision.tx.publish_command(command, comment).await?;
                return decision.commit().await;
            }
            (Ok(_), _) => return Ok(self.store.complete(&held.pull, &held.lease).await?),
            (Err(error), _) => error,
        };
        let tries = match error.downcast_ref() {
            Some(ForgeError::Refused(_)) => 0,
            Some(ForgeError::NotFound(_)) => TRIES_WHILE_UNKNOWN,
            _ if matches!(message, Message::Notify { .. }) => crate::notify::TRIES,
            _ => TRIES_WHILE_UNAVAILABLE,
        };
        if held.lease.attempt() < tries {
            return Err(error);
        }
        if let Message::Merge { .. } = message {
            let Some(mut decision) = self.conclude_work(held).await? else {
                return Ok(());
            };
            decision
                .notice(Notice::AutomergeFailed(error.to_string()))
                .await?;
            return decision.commit().await;
        }
        tracing::error!("giving up on a message: {error:#}");
        Ok(self.store.complete(&held.pull, &held.lease).await?)
    }

    async fn deliver(&self, message: &Message, held: &Held) -> Result<Option<CommentId>> {
        let (pull, forge) = (&held.pull, self.forge(&held.pull.repo)?);
        match message {
            Message::Comment { body, mark, .. } => {
                return Ok(Some(comment_once(forge, body, *mark, held).await?));
            }
            Message::Hide { words, except } => {
                let mut comments = forge.own_comments(pull).await?;
                comments.retain(|comment| {
                    let first_line = comment
                        .body
                        .lines()
                        .next()
                        .unwrap_or_default()
                        .to_lowercase();
                    !comment.body.contains(&Mark::prefix(*except))
                        && words
                            .iter()
                            .all(|word| first_line.contains(&word.to_lowercase()))
                });
                forge.hide(pull, &comments).await?;
            }
            Message::Status { commit, status } => forge.set_status(pull, commit, status).await?,
            Message::React { comment, emoji } => forge.react(pull, *comment, emoji).await?,
            Message::DismissApprovals => forge.dismiss_approvals(pull).await?,
            Message::Merge {
                head,
                method,
                delete_branch,
            } => {
                // Branch protection may require the statuses that are still on their way.
                if self
                    .store
                    .view(pull)
                    .await?
                    .count_work(Queue::Outbox, STATUS_LANES)
                    .await?
                    > 0
                {
                    return Err(Later(Duration::from_millis(100)).into());
                }
                forge.merge(pull, head, *method, *delete_branch).await?;
            }
            Message::Notify { receiver, body } => self.deliver_notification(receiver, body).await?,
        }
        Ok(None)
    }
}

/// An earlier try may have arrived although it seemed to fail, or its replica may have died before noting it.
async fn comment_once(
    forge: &dyn Forge,
    body: &str,
    mark: Mark,
    held: &Held,
) -> Result<CommentId, ForgeError> {
    let mark = mark.text();
    if held.lease.attempt() > 1
        && let Some(earlier) = forge
            .own_comments(&held.pull)
            .await?
            .iter()
            .find(|comment| comment.body.contains(&mark))
    {
        return Ok(earlier.id);
    }
    forge
        .comment(&held.pull, &format!("{}\n\n{mark}", body.trim_end()))
        .await
}
