//! A pull request's own document, and where each of its projects stands.

use landfall_core::{ProjectId, RepoId};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Result, Store, Tx, View, document, json};

/// A workspace holds no `/`, and a name no `:`, so two projects never share a key.
pub(crate) fn project_key(project: &ProjectId) -> String {
    format!(
        "{}/{}:{}",
        project.dir,
        project.workspace,
        project.name.as_ref().map_or("", |name| name.as_str())
    )
}

pub(crate) fn project_of_key(key: &str) -> Option<ProjectId> {
    let (place, name) = key.rsplit_once(':')?;
    let (dir, workspace) = place.rsplit_once('/')?;
    Some(ProjectId {
        dir: dir.parse().ok()?,
        workspace: workspace.parse().ok()?,
        name: name.parse().ok(),
    })
}

impl Store {
    pub async fn knows_repo(&self, repo: &RepoId) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM repos WHERE id = $1").bind(repo.to_string());
        Ok(query.fetch_optional(&self.0.reader).await?.is_some())
    }

    /// Each known repository, with the number of the first pull request that was seen being opened in it.
    pub async fn repos(&self) -> Result<Vec<(RepoId, Option<i64>)>> {
        let rows: Vec<(String, Option<i64>)> = sqlx::query_as("SELECT id, first_opened FROM repos")
            .fetch_all(&self.0.reader)
            .await?;
        Ok(rows
            .into_iter()
            .filter_map(|(repo, first)| Some((repo.parse().ok()?, first)))
            .collect())
    }

    /// Open or not.
    pub async fn all_pulls<P: DeserializeOwned>(&self) -> Result<Vec<P>> {
        let query =
            sqlx::query("SELECT document FROM pulls WHERE document IS NOT NULL ORDER BY id");
        query
            .fetch_all(&self.0.reader)
            .await?
            .iter()
            .map(|row| document(row, "document"))
            .collect()
    }

    pub async fn open_pulls<P: DeserializeOwned>(&self, repo: &RepoId) -> Result<Vec<P>> {
        let query = sqlx::query("SELECT document FROM pulls WHERE open = 1 AND repo = $1")
            .bind(repo.to_string());
        query
            .fetch_all(&self.0.reader)
            .await?
            .iter()
            .map(|row| document(row, "document"))
            .collect()
    }
}

impl View {
    pub async fn pull<P: DeserializeOwned>(&mut self) -> Result<Option<P>> {
        let query = sqlx::query("SELECT document FROM pulls WHERE id = $1").bind(self.key.clone());
        query
            .fetch_optional(self.db())
            .await?
            .map_or(Ok(None), |row| document(&row, "document"))
    }

    pub async fn projects<R: DeserializeOwned>(&mut self) -> Result<Vec<R>> {
        let query = sqlx::query("SELECT document FROM projects WHERE pull = $1 ORDER BY project");
        query
            .bind(self.key.clone())
            .fetch_all(self.db())
            .await?
            .iter()
            .map(|row| document(row, "document"))
            .collect()
    }

    pub async fn project<R: DeserializeOwned>(&mut self, project: &ProjectId) -> Result<Option<R>> {
        let query = sqlx::query("SELECT document FROM projects WHERE pull = $1 AND project = $2");
        let row = query
            .bind(self.key.clone())
            .bind(project_key(project))
            .fetch_optional(self.db())
            .await?;
        row.map(|row| document(&row, "document")).transpose()
    }
}

impl Tx {
    pub async fn save_pull(&mut self, open: bool, pull: &impl Serialize) -> Result<()> {
        let update = sqlx::query("UPDATE pulls SET open = $2, document = $3 WHERE id = $1");
        update
            .bind(self.key.clone())
            .bind(i64::from(open))
            .bind(json(pull)?)
            .execute(self.db())
            .await?;
        Ok(())
    }

    pub async fn note_opening(&mut self) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO repos (id, first_opened) VALUES ($1, $2)
             ON CONFLICT (id) DO UPDATE SET first_opened = $2 WHERE repos.first_opened IS NULL",
        );
        upsert
            .bind(self.pull.repo.to_string())
            .bind(self.pull.number)
            .execute(self.db())
            .await?;
        Ok(())
    }

    /// `bundle` is the one bundle that the project still needs; upkeep deletes the others.
    pub async fn save_project(
        &mut self,
        id: &ProjectId,
        bundle: Option<&str>,
        record: &impl Serialize,
    ) -> Result<()> {
        sqlx::query(
            "INSERT INTO projects (pull, project, bundle, document) VALUES ($1, $2, $3, $4)
             ON CONFLICT (pull, project) DO UPDATE SET bundle = $3, document = $4",
        )
        .bind(self.key.clone())
        .bind(project_key(id))
        .bind(bundle)
        .bind(json(record)?)
        .execute(self.db())
        .await?;
        Ok(())
    }

    pub async fn delete_project(&mut self, id: &ProjectId) -> Result<()> {
        let delete = sqlx::query("DELETE FROM projects WHERE pull = $1 AND project = $2");
        delete
            .bind(self.key.clone())
            .bind(project_key(id))
            .execute(self.db())
            .await?;
        Ok(())
    }
}
