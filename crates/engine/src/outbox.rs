//! Delivers messages, and tells the model when a result has reached its pull request.

mod forge;
pub mod notifications;

use anyhow::Result;
use landfall_model::{Message, Notice, approval::Publication};

use crate::{Engine, queue::LeasedTask, tx::ScopeTx};

pub async fn send(engine: &Engine, message: Message, task: &LeasedTask) -> Result<()> {
    let delivered = if engine.settings.pulls.shadow {
        Ok(Publication::default())
    } else if let Message::Notify { receiver, body } = &message {
        notifications::deliver(engine, receiver, body)
            .await
            .map(|()| Publication::default())
    } else {
        forge::deliver(engine, &message, task).await
    };
    match (delivered, message) {
        (
            Ok(publication),
            Message::Comment {
                publishes: Some(command),
                ..
            }
            | Message::Publish(command),
        ) => {
            let Some(mut tx) = ScopeTx::begin_and_ack(engine, task).await? else {
                return Ok(());
            };
            tx.db.publish_command(command, &publication).await?;
            tx.state.on_published(command, publication.comment);
            tx.commit().await
        }
        (Ok(_), _) => task.ack(engine).await,
        (Err(error), _) if task.may_retry(&error) => Err(error),
        (Err(error), Message::Merge { .. }) => {
            let Some(mut tx) = ScopeTx::begin_and_ack(engine, task).await? else {
                return Ok(());
            };
            tx.state.notice(Notice::AutomergeFailed(error.to_string()));
            tx.commit().await
        }
        (Err(error), _) => {
            tracing::error!("giving up on a message: {error:#}");
            task.ack(engine).await
        }
    }
}
