//! Tokens that stand for a person. Only their digests are kept, so a copy of the database signs nobody in.

use std::time::Duration;

use landfall_model::Viewer;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use sqlx::Row;

use crate::{Result, Store, document, json, now, seal::random};

#[derive(Debug, Clone, Copy)]
pub enum Pass {
    /// A browser's cookie.
    Session,
    /// Good for one sign-in.
    Link,
}

impl Pass {
    fn id(self, token: &str) -> String {
        format!(
            "{self:?} {}",
            hex::encode(digest(&SHA256, token.as_bytes()))
        )
    }
}

pub fn new_token() -> String {
    hex::encode(random::<32>())
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    holder: Viewer,
    /// The settings that let the holder in. They may hold a password, and are disguised unless there are none.
    #[serde(default)]
    basis: String,
}

impl Store {
    fn disguised(&self, basis: &str) -> String {
        match basis {
            "" => String::new(),
            _ => self.0.keys.disguise(&format!("session {basis}")),
        }
    }

    /// `basis` gives those settings as they are now, or `None` if that way of signing in is off.
    fn still_holds(&self, pass: &Stored, basis: impl Fn(&Viewer) -> Option<String>) -> bool {
        basis(&pass.holder).is_some_and(|basis| self.disguised(&basis) == pass.basis)
    }

    async fn delete_pass(&self, id: String) -> Result<()> {
        let delete = sqlx::query("DELETE FROM sessions WHERE id = $1").bind(id);
        delete.execute(&self.0.writer).await?;
        Ok(())
    }

    pub async fn issue_pass(
        &self,
        kind: Pass,
        holder: Viewer,
        basis: &str,
        life: Duration,
    ) -> Result<String> {
        sqlx::query("DELETE FROM sessions WHERE expires_at < $1")
            .bind(now())
            .execute(&self.0.writer)
            .await?;
        let token = new_token();
        let basis = self.disguised(basis);
        sqlx::query("INSERT INTO sessions (id, expires_at, document) VALUES ($1, $2, $3)")
            .bind(kind.id(&token))
            .bind(now() + life.as_millis() as i64)
            .bind(json(&Stored { holder, basis })?)
            .execute(&self.0.writer)
            .await?;
        Ok(token)
    }

    /// A session whose basis has changed is ended, for all replicas.
    pub async fn session(
        &self,
        token: &str,
        basis: impl Fn(&Viewer) -> Option<String>,
    ) -> Result<Option<Viewer>> {
        let id = Pass::Session.id(token);
        let query = sqlx::query("SELECT document FROM sessions WHERE id = $1 AND expires_at >= $2");
        let query = query.bind(id.clone()).bind(now());
        let Some(row) = query.fetch_optional(&self.0.reader).await? else {
            return Ok(None);
        };
        let session = document(&row, "document")?;
        if self.still_holds(&session, &basis) {
            return Ok(Some(session.holder));
        }
        self.delete_pass(id).await.map(|()| None)
    }

    pub async fn end_sessions_without(
        &self,
        basis: impl Fn(&Viewer) -> Option<String>,
    ) -> Result<()> {
        let all = sqlx::query("SELECT id, document FROM sessions WHERE expires_at >= $1");
        for row in all.bind(now()).fetch_all(&self.0.reader).await? {
            if !self.still_holds(&document(&row, "document")?, &basis) {
                self.delete_pass(row.try_get("id")?).await?;
            }
        }
        Ok(())
    }

    /// Voids the pass, and returns its holder if it was valid until now.
    pub async fn take_pass(&self, kind: Pass, token: &str) -> Result<Option<Viewer>> {
        let delete = sqlx::query(
            "DELETE FROM sessions WHERE id = $1 AND expires_at >= $2 RETURNING document",
        );
        let rows = delete
            .bind(kind.id(token))
            .bind(now())
            .fetch_all(&self.0.writer)
            .await?;
        let pass: Option<Stored> = rows
            .first()
            .map(|row| document(row, "document"))
            .transpose()?;
        Ok(pass.map(|pass| pass.holder))
    }
}
