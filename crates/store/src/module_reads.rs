//! What each project's remote modules were seen to read in its repository. A row without a read says that they were
//! looked at.

use std::collections::BTreeMap;

use landfall_core::{
    ProjectId, RepoId, digest,
    inputs::{ModuleRead, ModuleReads},
};
use sqlx::Row;

use crate::{
    Result, Store, Tx, document, json,
    keys::{project_key, project_of_key},
};

impl Store {
    /// By [`ProjectId::place`], so that they outlast a renaming.
    pub async fn module_reads(&self, repo: &RepoId) -> Result<BTreeMap<ProjectId, ModuleReads>> {
        let query = sqlx::query("SELECT project, document FROM module_reads WHERE repo = $1");
        let mut all = BTreeMap::<_, ModuleReads>::new();
        for row in query
            .bind(repo.to_string())
            .fetch_all(&self.0.reader)
            .await?
        {
            if let Some(project) = project_of_key(&row.try_get::<String, _>("project")?) {
                let read: Option<ModuleRead> = document(&row, "document")?;
                all.entry(project.place()).or_default().extend(read);
            }
        }
        Ok(all)
    }
}

impl Tx {
    pub async fn add_module_reads(
        &mut self,
        project: &ProjectId,
        reads: &ModuleReads,
    ) -> Result<()> {
        for read in reads.iter().map(Some).chain([None]) {
            // Another scope may be writing the same rows.
            self.go_alone().await?;
            let document = json(&read)?;
            let insert = sqlx::query(
                "INSERT INTO module_reads (repo, project, digest, document) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            );
            insert
                .bind(self.scope.repo().to_string())
                .bind(project_key(project))
                .bind(digest(&document))
                .bind(document)
                .execute(self.db())
                .await?;
        }
        Ok(())
    }

    pub async fn set_module_reads(
        &mut self,
        project: &ProjectId,
        reads: &ModuleReads,
    ) -> Result<()> {
        self.go_alone().await?;
        sqlx::query("DELETE FROM module_reads WHERE repo = $1 AND project = $2")
            .bind(self.scope.repo().to_string())
            .bind(project_key(project))
            .execute(self.db())
            .await?;
        self.add_module_reads(project, reads).await
    }
}
