//! A scope's commands. They run one at a time, in the order of their ids.

use std::sync::Arc;

use landfall_model::{
    AuditAction, CallId, Command, CommandId, CommandSpec, Phase, Stop, approval::Publication,
};
use serde::{Deserialize, Serialize};
use sqlx::{Row, any::AnyRow};

use crate::{ReplicaId, Result, Topic, Tx, View, document, json, now, variant_name};

/// The part of a command that changes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Progress {
    pub phase: Phase,
    pub stop: Option<Stop>,
}

pub(crate) fn command(row: &AnyRow) -> Result<Command> {
    let Progress { phase, stop } = document(row, "progress")?;
    Ok(Command {
        id: CommandId(row.try_get("id")?),
        created_at: row.try_get("created_at")?,
        spec: document(row, "document")?,
        phase,
        stop,
    })
}

macro_rules! select_commands {
    ($filter:literal) => {
        concat!(
            "SELECT id, created_at, document, progress FROM commands WHERE ",
            $filter,
            " ORDER BY id"
        )
    };
}

impl View {
    pub async fn command(&mut self, id: CommandId) -> Result<Command> {
        command(
            &sqlx::query(select_commands!("id = $1"))
                .bind(id.0)
                .fetch_one(self.db())
                .await?,
        )
    }

    /// The running command, then those that wait.
    pub async fn unfinished_commands(&mut self) -> Result<Vec<Command>> {
        let query = sqlx::query(select_commands!(
            "scope = $1 AND state IN ('queued', 'preparing', 'running', 'finishing')"
        ));
        query
            .bind(self.key.clone())
            .fetch_all(self.db())
            .await?
            .iter()
            .map(command)
            .collect()
    }

    pub async fn commands_of_call(&mut self, call: CallId) -> Result<Vec<Command>> {
        let query = sqlx::query(select_commands!("scope = $1 AND api_call = $2"));
        query
            .bind(self.key.clone())
            .bind(call.to_string())
            .fetch_all(self.db())
            .await?
            .iter()
            .map(command)
            .collect()
    }
}

impl Tx {
    pub async fn add_command(&mut self, spec: Arc<CommandSpec>) -> Result<Command> {
        let insert = sqlx::query_scalar(
            "INSERT INTO commands (scope, state, action, api_call, created_at, document, progress)
             VALUES ($1, 'queued', $2, $3, $4, $5, $6) RETURNING id",
        );
        let action = if spec.is_survey() {
            "survey"
        } else {
            AuditAction::from(&*spec).as_str()
        };
        let created_at = now();
        let insert = insert
            .bind(self.key.clone())
            .bind(action)
            .bind(spec.call().map(|call| call.to_string()))
            .bind(created_at)
            .bind(json(&spec)?)
            .bind(json(&Progress {
                phase: Phase::Queued,
                stop: None,
            })?);
        Ok(Command {
            id: CommandId(insert.fetch_one(self.db()).await?),
            created_at,
            spec,
            phase: Phase::Queued,
            stop: None,
        })
    }

    pub async fn save_command(&mut self, command: &Command) -> Result<()> {
        let is_done = matches!(command.phase, Phase::Done(_));
        // Nobody asked for it, so it is no history, and no sign that a lock is in use.
        if is_done && command.spec.is_survey() {
            sqlx::query("DELETE FROM commands WHERE id = $1")
                .bind(command.id.0)
                .execute(self.db())
                .await?;
            return Ok(());
        }
        sqlx::query(
            "UPDATE commands SET state = $2, progress = $3, finished_at = $4,
                                 pin = CASE WHEN $2 = 'done' THEN NULL ELSE pin END
             WHERE id = $1",
        )
        .bind(command.id.0)
        .bind(variant_name(&command.phase)?)
        .bind(json(&Progress {
            phase: command.phase.clone(),
            stop: command.stop,
        })?)
        .bind(is_done.then(now))
        .execute(self.db())
        .await?;
        if is_done {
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
        publication: &Publication,
    ) -> Result<()> {
        let update =
            sqlx::query("UPDATE commands SET published_at = $2, publication = $3 WHERE id = $1");
        update
            .bind(id.0)
            .bind(now())
            .bind(json(publication)?)
            .execute(self.db())
            .await?;
        Ok(())
    }
}
