//! A command's runs, one per project.

use landfall_core::ProjectId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sqlx::{Row, any::AnyRow};
use uuid::Uuid;

use crate::{
    CommandId, Result, Tx, View, document, json, now, pulls::project_key, variant, variant_name,
};

/// Also names the run's log, which opens to whoever has the link, so it must be unguessable.
pub type RunId = Uuid;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    /// An earlier wave has not ended.
    Waiting,
    Queued,
    Started,
    Done,
}

pub struct NewRun<'a, J> {
    pub command: CommandId,
    pub project: &'a ProjectId,
    /// Its place in the comment.
    pub position: i64,
    /// Runs of one wave may go at once. A wave starts when those with lower numbers have ended.
    pub wave: i64,
    pub job: &'a J,
}

#[derive(Debug, Clone)]
pub struct Run<J, R> {
    pub id: RunId,
    pub command: CommandId,
    pub position: i64,
    pub wave: i64,
    pub state: RunState,
    pub created_at: i64,
    pub job: J,
    pub result: Option<R>,
}

pub(crate) fn run<J: DeserializeOwned, R: DeserializeOwned>(row: &AnyRow) -> Result<Run<J, R>> {
    Ok(Run {
        id: variant(row, "id")?,
        command: CommandId(row.try_get("command")?),
        position: row.try_get("position")?,
        wave: row.try_get("wave")?,
        state: variant(row, "state")?,
        created_at: row.try_get("created_at")?,
        job: document(row, "job")?,
        result: document(row, "result")?,
    })
}

macro_rules! select_runs {
    ($filter:literal) => {
        concat!(
            "SELECT id, command, position, wave, state, created_at, job, result FROM runs WHERE ",
            $filter
        )
    };
}

impl View {
    pub async fn run<J: DeserializeOwned, R: DeserializeOwned>(
        &mut self,
        id: RunId,
    ) -> Result<Run<J, R>> {
        run(&sqlx::query(select_runs!("id = $1"))
            .bind(id.to_string())
            .fetch_one(self.db())
            .await?)
    }

    pub async fn runs<J: DeserializeOwned, R: DeserializeOwned>(
        &mut self,
        of: CommandId,
    ) -> Result<Vec<Run<J, R>>> {
        let query = sqlx::query(select_runs!("command = $1 ORDER BY position, wave"));
        query
            .bind(of.0)
            .fetch_all(self.db())
            .await?
            .iter()
            .map(run)
            .collect()
    }

    /// The first of the waves that wait. `None` while a run is queued or started; empty when all are done.
    pub async fn next_wave<J, R>(&mut self, of: CommandId) -> Result<Option<Vec<Run<J, R>>>>
    where
        J: DeserializeOwned,
        R: DeserializeOwned,
    {
        let busy = sqlx::query(
            "SELECT id FROM runs WHERE command = $1 AND state IN ('queued', 'started') LIMIT 1",
        );
        if busy.bind(of.0).fetch_optional(self.db()).await?.is_some() {
            return Ok(None);
        }
        let query = sqlx::query(select_runs!(
            "command = $1 AND state = 'waiting'
             AND wave = (SELECT min(wave) FROM runs WHERE command = $1 AND state = 'waiting') ORDER BY position"
        ));
        query
            .bind(of.0)
            .fetch_all(self.db())
            .await?
            .iter()
            .map(run)
            .collect::<Result<_>>()
            .map(Some)
    }

    /// What each published plan of a project showed, with the time of its publication, oldest first.
    pub async fn shown_plans<S: DeserializeOwned>(
        &mut self,
        project: &ProjectId,
    ) -> Result<Vec<(i64, S)>> {
        let query = sqlx::query(
            "SELECT c.published_at, r.shown FROM runs r JOIN commands c ON c.id = r.command
             WHERE r.pull = $1 AND r.project = $2 AND r.shown IS NOT NULL AND c.published_at IS NOT NULL ORDER BY c.id",
        );
        let rows = query
            .bind(self.key.clone())
            .bind(project_key(project))
            .fetch_all(self.db())
            .await?;
        rows.iter()
            .map(|row| Ok((row.try_get("published_at")?, document(row, "shown")?)))
            .collect()
    }
}

impl Tx {
    pub async fn add_run<J: Serialize>(&mut self, run: NewRun<'_, J>) -> Result<RunId> {
        let id = Uuid::new_v4();
        sqlx::query(
            "INSERT INTO runs (id, command, pull, project, position, wave, state, created_at, job)
             VALUES ($1, $2, $3, $4, $5, $6, 'waiting', $7, $8)",
        )
        .bind(id.to_string())
        .bind(run.command.0)
        .bind(self.key.clone())
        .bind(project_key(run.project))
        .bind(run.position)
        .bind(run.wave)
        .bind(now())
        .bind(json(run.job)?)
        .execute(self.db())
        .await?;
        Ok(id)
    }

    pub async fn advance_run(&mut self, id: RunId, state: RunState) -> Result<()> {
        let update = sqlx::query("UPDATE runs SET state = $2, started_at = $3 WHERE id = $1");
        let started_at = (state == RunState::Started).then(now);
        update
            .bind(id.to_string())
            .bind(variant_name(state)?)
            .bind(started_at)
            .execute(self.db())
            .await?;
        Ok(())
    }

    pub async fn finish_run(&mut self, id: RunId, result: &impl Serialize) -> Result<()> {
        let update = sqlx::query(
            "UPDATE runs SET state = 'done', finished_at = $2, result = $3 WHERE id = $1",
        );
        update
            .bind(id.to_string())
            .bind(now())
            .bind(json(result)?)
            .execute(self.db())
            .await?;
        Ok(())
    }

    pub async fn note_shown_plan(&mut self, id: RunId, shown: &impl Serialize) -> Result<()> {
        let update = sqlx::query("UPDATE runs SET shown = $2 WHERE id = $1");
        update
            .bind(id.to_string())
            .bind(json(shown)?)
            .execute(self.db())
            .await?;
        Ok(())
    }
}
