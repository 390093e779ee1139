//! The pods that runs take place in. All that a pod and its supervisor tell each other passes through its row.

use landfall_core::ScopeId;
use landfall_model::{RunId, RunState};
use sqlx::{Row, any::AnyRow};
use uuid::Uuid;

use crate::{Result, Store, Tx, keys, variant};

#[derive(Debug, Clone)]
pub struct Pod {
    pub id: Uuid,
    pub run: RunId,
    pub run_state: RunState,
    pub scope: ScopeId,
    /// A digest of the key that it chose when it arrived.
    pub key: Option<String>,
    pub has_payload: bool,
    /// Counts its heartbeats. It runs nothing before the first.
    pub beat: i64,
    pub stop: bool,
}

fn pod(row: AnyRow) -> Result<Pod> {
    Ok(Pod {
        id: variant(&row, "id")?,
        run: variant(&row, "run")?,
        run_state: variant(&row, "state")?,
        scope: keys::scope(&row, "scope")?,
        key: row.try_get("own_key")?,
        has_payload: row.try_get::<i64, _>("has_payload")? != 0,
        beat: row.try_get("beat")?,
        stop: row.try_get::<i64, _>("stop")? != 0,
    })
}

macro_rules! select_pod {
    ($column:literal) => {
        concat!(
            "SELECT p.id, p.run, r.state, r.scope, own_key, beat, stop,
                    CAST(CASE WHEN payload IS NULL THEN 0 ELSE 1 END AS BIGINT) AS has_payload
             FROM pods p JOIN runs r ON r.id = p.run WHERE p.",
            $column,
            " = $1"
        )
    };
}

impl Tx {
    /// Takes the place of the run's earlier pod, which is returned. `ticket` is a digest.
    pub async fn book_pod(&mut self, id: Uuid, run: RunId, ticket: &str) -> Result<Option<Uuid>> {
        let earlier =
            sqlx::query("DELETE FROM pods WHERE run = $1 RETURNING id").bind(run.to_string());
        let earlier = earlier.fetch_all(self.db()).await?;
        let insert = sqlx::query("INSERT INTO pods (id, run, ticket) VALUES ($1, $2, $3)");
        insert
            .bind(id.to_string())
            .bind(run.to_string())
            .bind(ticket)
            .execute(self.db())
            .await?;
        earlier.first().map(|row| variant(row, "id")).transpose()
    }

    /// Refuses all further calls from the pod. False if it was already, or if `unless_begun` and it has sent a heartbeat.
    pub async fn forget_pod(&mut self, id: Uuid, unless_begun: bool) -> Result<bool> {
        let delete = sqlx::query("DELETE FROM pods WHERE id = $1 AND (beat = 0 OR $2 = 0)");
        Ok(delete
            .bind(id.to_string())
            .bind(i64::from(unless_begun))
            .execute(self.db())
            .await?
            .rows_affected()
            == 1)
    }
}

impl Store {
    pub async fn pod(&self, id: Uuid) -> Result<Option<Pod>> {
        sqlx::query(select_pod!("id"))
            .bind(id.to_string())
            .fetch_optional(&self.0.reader)
            .await?
            .map(pod)
            .transpose()
    }

    pub async fn pod_of(&self, run: RunId) -> Result<Option<Pod>> {
        sqlx::query(select_pod!("run"))
            .bind(run.to_string())
            .fetch_optional(&self.0.reader)
            .await?
            .map(pod)
            .transpose()
    }

    /// The first process to show the pod's ticket sets the key that all its further calls must show, so
    /// only one process can ever take the payload. Both are digests.
    pub async fn admit_pod(&self, id: Uuid, ticket: &str, key: &str) -> Result<bool> {
        let update = sqlx::query(
            "UPDATE pods SET own_key = $3 WHERE id = $1 AND ticket = $2 AND coalesce(own_key, $3) = $3",
        );
        Ok(update
            .bind(id.to_string())
            .bind(ticket)
            .bind(key)
            .execute(&self.0.writer)
            .await?
            .rows_affected()
            == 1)
    }

    pub async fn put_payload(&self, id: Uuid, payload: Vec<u8>) -> Result<()> {
        let sealed = self.seal(id.to_string(), payload).await?;
        let update = sqlx::query("UPDATE pods SET payload = $2 WHERE id = $1");
        update
            .bind(id.to_string())
            .bind(sealed)
            .execute(&self.0.writer)
            .await?;
        Ok(())
    }

    pub async fn payload(&self, id: Uuid) -> Result<Option<Vec<u8>>> {
        let query =
            sqlx::query_scalar("SELECT payload FROM pods WHERE id = $1").bind(id.to_string());
        let sealed: Option<Option<Vec<u8>>> = query.fetch_optional(&self.0.reader).await?;
        self.unseal(id.to_string(), sealed.flatten()).await
    }

    pub async fn stop_pod(&self, id: Uuid) -> Result<()> {
        sqlx::query("UPDATE pods SET stop = 1 WHERE id = $1")
            .bind(id.to_string())
            .execute(&self.0.writer)
            .await?;
        Ok(())
    }

    /// Adds to the run's log, unless these bytes have come before. False if the pod has been forgotten.
    pub async fn heartbeat(&self, pod: &Pod, offset: i64, log: &[u8]) -> Result<bool> {
        let mut tx = self.begin_unlocked(&pod.scope).await?;
        let beat =
            sqlx::query_scalar("UPDATE pods SET beat = beat + 1 WHERE id = $1 RETURNING logged");
        let logged: Vec<i64> = beat.bind(pod.id.to_string()).fetch_all(tx.db()).await?;
        if logged == [offset] && !log.is_empty() {
            let advance = sqlx::query("UPDATE pods SET logged = logged + $2 WHERE id = $1");
            advance
                .bind(pod.id.to_string())
                .bind(log.len() as i64)
                .execute(tx.db())
                .await?;
            crate::logs::append(pod.run, log, false)
                .execute(tx.db())
                .await?;
        }
        tx.commit().await?;
        Ok(!logged.is_empty())
    }
}
