//! Comments, statuses and merges.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail};
use landfall_core::{PostedComment, PullId, ScopeId, StatusState};
use landfall_forge::{Forge, ForgeError};
use landfall_model::{Mark, Message, approval::Publication};
use landfall_store::{Queue, since};
use uuid::Uuid;

use crate::{
    Engine,
    queue::{COMMENT_LANES, LeasedTask, PUBLISH_LANES, Requeue, STATUS_LANES},
};

/// The answer says something only for a message that publishes a command.
pub async fn deliver(engine: &Engine, message: &Message, task: &LeasedTask) -> Result<Publication> {
    let forge = engine.forge(task.scope.repo())?;
    let pull = || {
        task.scope
            .pull()
            .context("only a pull request takes this message")
    };
    let mut publication = Publication::default();
    match message {
        Message::Status { commit, status } => {
            // Where comments are silenced, people answer a green status, and their comment must come later.
            if status.state == StatusState::Success {
                wait_for(engine, PUBLISH_LANES, task).await?;
            }
            forge.set_status(&task.scope, commit, status).await?;
        }
        Message::Comment { body, mark, .. } => {
            let posted = comment_once(forge, pull()?, body, *mark, task).await?;
            publication.comment = Some(posted.id);
            publication.posted_at = Some(posted.created_at.as_millisecond());
        }
        Message::Publish(_) => publication.comment = forge.last_comment(pull()?).await?,
        Message::Hide { words, except } => {
            wait_for(engine, COMMENT_LANES, task).await?;
            hide(forge, pull()?, words, *except).await?
        }
        Message::React { comment, emoji } => forge.react(pull()?, *comment, emoji).await?,
        Message::DismissApprovals => forge.dismiss_approvals(pull()?).await?,
        Message::Merge {
            head,
            method,
            delete_branch,
        } => {
            // Branch protection may require the statuses that are still on their way. The projects' own can take long.
            if since(task.due_at) < engine.settings.pulls.retry_time / 10 {
                wait_for(engine, STATUS_LANES, task).await?;
            }
            wait_for(engine, COMMENT_LANES, task).await?;
            let merged = forge.merge(pull()?, head, *method, *delete_branch).await;
            // A host that refuses everything just now has said nothing about the merge.
            if merged.is_err()
                && let Err(ForgeError::Refused(text) | ForgeError::NotFound(text)) =
                    forge.pull(pull()?).await
            {
                return Err(ForgeError::Unavailable(text).into());
            }
            merged?;
        }
        Message::Notify { .. } => bail!("a notification is not for the forge"),
    }
    Ok(publication)
}

/// After the result has arrived, so that a review which is not among them came later for certain.
pub async fn earlier_reviews(engine: &Engine, scope: &ScopeId) -> Result<Option<BTreeSet<i64>>> {
    let Some(pull) = scope
        .pull()
        .filter(|it| engine.rules(&it.repo).tracks_reviews() && !engine.settings.pulls.shadow)
    else {
        return Ok(None);
    };
    let reviews = engine.forge(&pull.repo)?.reviews(pull).await?;
    Ok(Some(reviews.iter().map(|review| review.id).collect()))
}

async fn wait_for(engine: &Engine, lanes: &str, task: &LeasedTask) -> Result<()> {
    if engine
        .store
        .view(&task.scope)
        .await?
        .count_work(Queue::Outbox, lanes)
        .await?
        > 0
    {
        return Err(wait(task));
    }
    Ok(())
}

/// Puts a message off, the longer the more it has waited.
pub fn wait(task: &LeasedTask) -> anyhow::Error {
    let pause = (since(task.due_at) / 4).clamp(Duration::from_millis(100), Duration::from_secs(5));
    Requeue(pause).into()
}

fn mark_prefix(text: Uuid) -> String {
    format!("{}{text} ", landfall_core::comment::OWN_MARK)
}

/// An earlier try may have arrived although it seemed to fail, or its replica may have died before noting it.
async fn comment_once(
    forge: &dyn Forge,
    pull: &PullId,
    body: &str,
    mark: Mark,
    task: &LeasedTask,
) -> Result<PostedComment, ForgeError> {
    let mark = format!("{}{} -->", mark_prefix(mark.text), mark.piece);
    if !task.lease.is_first() {
        let comments = forge.own_comments(pull).await?;
        if let Some(earlier) = comments.iter().find(|comment| comment.body.contains(&mark)) {
            return Ok(PostedComment {
                id: earlier.id,
                created_at: earlier.created_at,
            });
        }
    }
    forge
        .comment(pull, &format!("{}\n\n{mark}", body.trim_end()))
        .await
}

async fn hide(
    forge: &dyn Forge,
    pull: &PullId,
    words: &[String],
    except: Uuid,
) -> Result<(), ForgeError> {
    let mut comments = forge.own_comments(pull).await?;
    // Later results may have come meanwhile.
    let own = comments
        .iter()
        .position(|it| it.body.contains(&mark_prefix(except)));
    comments.truncate(own.unwrap_or(0));
    comments.retain(|comment| {
        let first_line = comment
            .body
            .lines()
            .next()
            .unwrap_or_default()
            .to_lowercase();
        words
            .iter()
            .all(|word| first_line.contains(&word.to_lowercase()))
    });
    forge.hide(pull, &comments).await
}
