//! The versions that each project last ran with.

use std::collections::BTreeMap;

use landfall_core::{ProjectId, RepoId};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::Row;

use crate::{Page, Result, Scope, Store, Tx, Window, json, listing::Select, pulls::project_key};

impl Tx {
    /// Each of `versions` is a name and a version, such as `Terraform 1.9.8`.
    pub async fn note_versions(
        &mut self,
        id: &ProjectId,
        versions: &[String],
        record: &impl Serialize,
    ) -> Result<()> {
        sqlx::query(
            "INSERT INTO estate (repo, project, versions, document) VALUES ($1, $2, $3, $4)
             ON CONFLICT (repo, project) DO UPDATE SET versions = $3, document = $4",
        )
        .bind(self.pull.repo.to_string())
        .bind(project_key(id))
        .bind(format!("|{}|", versions.join("|")))
        .bind(json(record)?)
        .execute(self.db())
        .await?;
        Ok(())
    }

    pub async fn forget_versions(&mut self, id: &ProjectId) -> Result<()> {
        let delete = sqlx::query("DELETE FROM estate WHERE repo = $1 AND project = $2");
        delete
            .bind(self.pull.repo.to_string())
            .bind(project_key(id))
            .execute(self.db())
            .await?;
        Ok(())
    }
}

impl Store {
    /// The projects whose repository, directory or name holds `text`, and that run with the version `uses`.
    pub async fn estate<T: DeserializeOwned>(
        &self,
        scope: &Scope,
        text: Option<&str>,
        uses: Option<&str>,
        window: Window,
    ) -> Result<Page<T>> {
        Select::new("SELECT document FROM estate WHERE 1 = 1")
            .within("repo", scope)
            .containing(
                "lower(repo || '/' || project) LIKE ?",
                text.map(str::to_lowercase),
            )
            .containing(
                "versions LIKE ?",
                uses.map(|version| format!("|{version}|")),
            )
            .then("ORDER BY repo, project")
            .counted(self, window)
            .await?
            .documents()
    }

    pub async fn versions_of<T: DeserializeOwned>(
        &self,
        repo: &RepoId,
        project: &ProjectId,
    ) -> Result<Option<T>> {
        let select = Select::new("SELECT document FROM estate WHERE 1 = 1")
            .and("repo = ?", Some(repo.to_string()));
        Ok(select
            .and("project = ?", Some(project_key(project)))
            .documents(self)
            .await?
            .pop())
    }

    /// How many projects run with each version.
    pub async fn version_census(&self, scope: &Scope) -> Result<BTreeMap<String, i64>> {
        let select = Select::new("SELECT versions, count(*) AS projects FROM estate WHERE 1 = 1");
        let mut census = BTreeMap::new();
        for row in select
            .skipping_others(scope)
            .then("GROUP BY versions")
            .rows(self)
            .await?
        {
            let (versions, projects): (String, i64) =
                (row.try_get("versions")?, row.try_get("projects")?);
            for version in versions.split('|').filter(|version| !version.is_empty()) {
                *census.entry(version.to_owned()).or_default() += projects;
            }
        }
        Ok(census)
    }
}
