//! Tokens that stand for a person. Only their digests are kept, so a copy of the database signs nobody in.

use std::time::Duration;

use landfall_model::Viewer;
use ring::digest::{SHA256, digest};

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

impl Store {
    pub async fn issue_pass(&self, kind: Pass, holder: &Viewer, life: Duration) -> Result<String> {
        sqlx::query("DELETE FROM sessions WHERE expires_at < $1")
            .bind(now())
            .execute(&self.0.writer)
            .await?;
        let token = new_token();
        sqlx::query("INSERT INTO sessions (id, expires_at, document) VALUES ($1, $2, $3)")
            .bind(kind.id(&token))
            .bind(now() + life.as_millis() as i64)
            .bind(json(holder)?)
            .execute(&self.0.writer)
            .await?;
        Ok(token)
    }

    pub async fn session(&self, token: &str) -> Result<Option<Viewer>> {
        let query = sqlx::query("SELECT document FROM sessions WHERE id = $1 AND expires_at >= $2");
        let row = query
            .bind(Pass::Session.id(token))
            .bind(now())
            .fetch_optional(&self.0.reader)
            .await?;
        row.map(|row| document(&row, "document")).transpose()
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
        rows.first()
            .map(|row| document(row, "document"))
            .transpose()
    }
}
