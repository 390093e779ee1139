//! The versions that each project was last planned with, and last applied with.

use std::collections::BTreeMap;

use landfall_core::{ProjectId, RepoId, upgrade::Used};
use landfall_model::Versions;
use sqlx::Row;

use crate::{Page, Repos, Result, Store, Tx, Window, json, keys::project_key, listing::Select};

/// They are a key of an index. About fifty providers fit, and the document has them all.
const LONGEST_VERSIONS: usize = 2000;

impl Tx {
    pub async fn note_versions(&mut self, record: &Versions) -> Result<()> {
        let providers = record
            .providers
            .iter()
            .map(|(name, version)| format!("{name} {version}"));
        let mut versions = format!("|{}|", record.choice.release);
        for provider in providers.filter(|it| !it.contains('\0')) {
            if versions.len() + provider.len() < LONGEST_VERSIONS {
                versions += &format!("{provider}|");
            }
        }
        sqlx::query(
            "INSERT INTO estate (repo, project, versions, document) VALUES ($1, $2, $3, $4)
             ON CONFLICT (repo, project) DO UPDATE SET versions = $3, document = $4",
        )
        .bind(self.scope.repo().to_string())
        .bind(project_key(&record.project))
        .bind(versions)
        .bind(json(record)?)
        .execute(self.db())
        .await?;
        Ok(())
    }

    /// The plan before it has made the project's row.
    pub async fn note_applied_with(&mut self, id: &ProjectId, used: &Used) -> Result<()> {
        sqlx::query("UPDATE estate SET applied_with = $3 WHERE repo = $1 AND project = $2")
            .bind(self.scope.repo().to_string())
            .bind(project_key(id))
            .bind(json(used)?)
            .execute(self.db())
            .await?;
        Ok(())
    }

    pub async fn forget_versions(&mut self, id: &ProjectId) -> Result<()> {
        let delete = sqlx::query("DELETE FROM estate WHERE repo = $1 AND project = $2");
        delete
            .bind(self.scope.repo().to_string())
            .bind(project_key(id))
            .execute(self.db())
            .await?;
        Ok(())
    }
}

impl Store {
    /// The projects whose repository, directory or name holds `text`, and that run with the version `uses`.
    pub async fn estate(
        &self,
        repos: &Repos,
        text: Option<&str>,
        uses: Option<&str>,
        window: Window,
    ) -> Result<Page<Versions>> {
        Select::new("SELECT document FROM estate WHERE 1 = 1")
            .within("repo", repos)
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

    pub async fn versions_of(
        &self,
        repo: &RepoId,
        project: &ProjectId,
    ) -> Result<Option<Versions>> {
        let select = Select::new("SELECT document FROM estate WHERE 1 = 1")
            .and("repo = ?", Some(repo.to_string()));
        Ok(select
            .and("project = ?", Some(project_key(project)))
            .documents(self)
            .await?
            .pop())
    }

    pub async fn applied_with(&self, repo: &RepoId, project: &ProjectId) -> Result<Option<Used>> {
        let select = Select::new(
            "SELECT applied_with AS document FROM estate WHERE applied_with IS NOT NULL",
        )
        .and("repo = ?", Some(repo.to_string()))
        .and("project = ?", Some(project_key(project)));
        Ok(select.documents(self).await?.pop())
    }

    /// How many projects run with each version.
    pub async fn version_census(&self, repos: &Repos) -> Result<BTreeMap<String, i64>> {
        let select = Select::new("SELECT versions, count(*) AS projects FROM estate WHERE 1 = 1");
        let mut census = BTreeMap::new();
        for row in select
            .skipping_others(repos)
            .then("GROUP BY versions")
            .rows(self)
            .await?
        {
            let versions: String = row.try_get("versions")?;
            let projects: i64 = row.try_get("projects")?;
            for version in versions.split('|').filter(|version| !version.is_empty()) {
                *census.entry(version.to_owned()).or_default() += projects;
            }
        }
        Ok(census)
    }
}
