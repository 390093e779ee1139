//! A pull request's commands. They run one at a time, in the order of their ids.

use landfall_core::CommentId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sqlx::{Row, any::AnyRow};

use crate::{ReplicaId, Result, Topic, Tx, View, document, json, now, variant, variant_name};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct CommandId(pub(crate) i64);

impl std::fmt::Display for CommandId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandState {
    Queued,
    Active,
    /// Its result is out, and its post hooks are running.
    Finishing,
    Done,
}

#[derive(Debug, Clone)]
pub struct Command<C> {
    pub id: CommandId,
    pub state: CommandState,
    pub created_at: i64,
    pub document: C,
}

/// When a command's result reached the pull request, and as which comment, unless comments are silenced.
#[derive(Debug, Clone, Copy)]
pub struct Publication {
    pub at: i64,
    pub comment: Option<CommentId>,
}

pub(crate) fn command<C: DeserializeOwned>(row: &AnyRow) -> Result<Command<C>> {
    Ok(Command {
        id: CommandId(row.try_get("id")?),
        state: variant(row, "state")?,
        created_at: row.try_get("created_at")?,
        document: document(row, "document")?,
    })
}

impl View {
    pub async fn command<C: DeserializeOwned>(&mut self, id: CommandId) -> Result<Command<C>> {
        let query =
            sqlx::query("SELECT id, state, created_at, document FROM commands WHERE id = $1");
        command(&query.bind(id.0).fetch_one(self.db()).await?)
    }

    /// The running command, then those that wait.
    pub async fn unfinished_commands<C: DeserializeOwned>(&mut self) -> Result<Vec<Command<C>>> {
        let query = sqlx::query(
            "SELECT id, state, created_at, document FROM commands
             WHERE pull = $1 AND state IN ('queued', 'active', 'finishing') ORDER BY id",
        );
        query
            .bind(self.key.clone())
            .fetch_all(self.db())
            .await?
            .iter()
            .map(command)
            .collect()
    }

    pub async fn publication(&mut self, id: CommandId) -> Result<Option<Publication>> {
        let query = sqlx::query_as("SELECT published_at, published_as FROM commands WHERE id = $1");
        let row: Option<(Option<i64>, Option<i64>)> =
            query.bind(id.0).fetch_optional(self.db()).await?;
        Ok(row.and_then(|(at, comment)| {
            Some(Publication {
                at: at?,
                comment: comment.map(CommentId),
            })
        }))
    }
}

impl Tx {
    pub async fn add_command(&mut self, document: &impl Serialize) -> Result<CommandId> {
        let insert = sqlx::query_scalar(
            "INSERT INTO commands (pull, state, created_at, document) VALUES ($1, 'queued', $2, $3) RETURNING id",
        );
        Ok(CommandId(
            insert
                .bind(self.key.clone())
                .bind(now())
                .bind(json(document)?)
                .fetch_one(self.db())
                .await?,
        ))
    }

    pub async fn save_command<C: Serialize>(&mut self, command: &Command<C>) -> Result<()> {
        let done = command.state == CommandState::Done;
        sqlx::query(
            "UPDATE commands SET state = $2, document = $3, finished_at = $4,
                                 pin = CASE WHEN $2 = 'done' THEN NULL ELSE pin END
             WHERE id = $1",
        )
        .bind(command.id.0)
        .bind(variant_name(command.state)?)
        .bind(json(&command.document)?)
        .bind(done.then(now))
        .execute(self.db())
        .await?;
        if done {
            self.wake(Topic::Finished);
        }
        Ok(())
    }

    /// Keeps the command's further work on one replica.
    pub async fn pin_command(&mut self, id: CommandId, replica: &ReplicaId) -> Result<()> {
        let update = sqlx::query("UPDATE commands SET pin = $2 WHERE id = $1");
        update
            .bind(id.0)
            .bind(replica.as_str())
            .execute(self.db())
            .await?;
        Ok(())
    }

    pub async fn publish_command(
        &mut self,
        id: CommandId,
        comment: Option<CommentId>,
    ) -> Result<()> {
        let update =
            sqlx::query("UPDATE commands SET published_at = $2, published_as = $3 WHERE id = $1");
        update
            .bind(id.0)
            .bind(now())
            .bind(comment.map(|comment| comment.0))
            .execute(self.db())
            .await?;
        Ok(())
    }
}
