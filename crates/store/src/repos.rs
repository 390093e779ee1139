//! The repositories that are known.

use landfall_core::RepoId;

use crate::{Result, Store, Tx, now, rename::rename};

pub struct KnownRepo {
    pub id: RepoId,
    /// The first pull request that was seen being opened. Every later one should have been heard of.
    pub first_opened: Option<i64>,
}

pub struct RepoActivity {
    pub repo: KnownRepo,
    /// An open pull request has a project there, and so may hold a lock or be green.
    pub has_open_projects: bool,
    /// When anything last happened to one of its pull requests.
    pub touched_at: i64,
    pub reconciled_at: i64,
}

impl Store {
    /// Each under its current name.
    pub async fn repo_activity(&self) -> Result<Vec<RepoActivity>> {
        let query = sqlx::query_as(
            "SELECT r.id, r.first_opened, r.reconciled_at, coalesce(a.touched_at, 0), coalesce(a.has_projects, 0)
             FROM repos r LEFT JOIN (
                 SELECT repo, max(touched_at) AS touched_at,
                        max(CASE WHEN open = 1 AND EXISTS (SELECT 1 FROM projects p WHERE p.scope = s.id) THEN open END) AS has_projects
                 FROM scopes s WHERE kind = 'pull' GROUP BY repo
             ) a ON a.repo = r.id
             WHERE r.renamed_to IS NULL",
        );
        let rows: Vec<(String, Option<i64>, i64, i64, i64)> =
            query.fetch_all(&self.0.reader).await?;
        let activity =
            |(id, first_opened, reconciled_at, touched_at, has_projects): (String, _, _, _, _)| {
                Some(RepoActivity {
                    repo: KnownRepo {
                        id: id.parse().ok()?,
                        first_opened,
                    },
                    has_open_projects: has_projects == 1,
                    touched_at,
                    reconciled_at,
                })
            };
        Ok(rows.into_iter().filter_map(activity).collect())
    }

    pub async fn note_reconciled(&self, repo: &RepoId) -> Result<()> {
        let update = sqlx::query("UPDATE repos SET reconciled_at = $2 WHERE id = $1");
        update
            .bind(repo.to_string())
            .bind(now())
            .execute(&self.0.writer)
            .await?;
        Ok(())
    }

    pub async fn knows_repo(&self, repo: &RepoId) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM repos WHERE id = $1").bind(repo.to_string());
        Ok(query.fetch_optional(&self.0.reader).await?.is_some())
    }

    /// Whether this is the current name of a repository whose id at its host is on record.
    pub async fn is_identified(&self, repo: &RepoId) -> Result<bool> {
        let query = sqlx::query(
            "SELECT id FROM repos WHERE id = $1 AND forge_id IS NOT NULL AND renamed_to IS NULL",
        );
        Ok(query
            .bind(repo.to_string())
            .fetch_optional(&self.0.reader)
            .await?
            .is_some())
    }

    /// Each under its current name.
    pub async fn repos(&self) -> Result<Vec<KnownRepo>> {
        let query = sqlx::query_as("SELECT id, first_opened FROM repos WHERE renamed_to IS NULL");
        let rows: Vec<(String, Option<i64>)> = query.fetch_all(&self.0.reader).await?;
        let known = |(id, first_opened): (String, _)| {
            Some(KnownRepo {
                id: id.parse().ok()?,
                first_opened,
            })
        };
        Ok(rows.into_iter().filter_map(known).collect())
    }

    /// Records that the host, asked about `asked`, has answered with `repo` and its id there. All
    /// that is stored under an earlier name of that repository moves to this one.
    pub async fn identify_repo(&self, asked: &RepoId, repo: &RepoId, forge_id: i64) -> Result<()> {
        let mut tx = self.transaction().await?;
        // It has taken the name of another, whose own new name has not been heard yet. Until then
        // both stay as they are, since their pull requests must not be taken for each other's.
        let swapped = sqlx::query(
            "SELECT other.id FROM repos other CROSS JOIN repos own
             WHERE other.id = $1 AND other.forge_id <> $2 AND other.renamed_to IS NULL
               AND own.forge_id = $2 AND own.renamed_to IS NULL AND own.id LIKE $3",
        )
        .bind(repo.to_string())
        .bind(forge_id)
        .bind(format!("{}/%", repo.host));
        if swapped.fetch_optional(&mut *tx).await?.is_some() {
            return Ok(());
        }
        // A new repository that takes the name of a renamed one starts afresh.
        sqlx::query(
            "INSERT INTO repos (id, forge_id) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE
             SET forge_id = $2, renamed_to = NULL,
                 first_opened = CASE WHEN repos.renamed_to IS NULL THEN repos.first_opened END",
        )
        .bind(repo.to_string())
        .bind(forge_id)
        .execute(&mut *tx)
        .await?;
        // A name that is on record with another id was another repository's.
        let earlier = sqlx::query_scalar(
            "SELECT id FROM repos
             WHERE (forge_id = $2 OR (id = $3 AND forge_id IS NULL)) AND id <> $1 AND renamed_to IS NULL",
        );
        let earlier: Vec<String> = earlier
            .bind(repo.to_string())
            .bind(forge_id)
            .bind(asked.to_string())
            .fetch_all(&mut *tx)
            .await?;
        for old in earlier
            .iter()
            .filter_map(|id| id.parse::<RepoId>().ok())
            .filter(|old| old.host == repo.host)
        {
            tracing::info!("{old} has been renamed to {repo}");
            rename(&mut tx, &old, repo).await?;
        }
        Ok(tx.commit().await?)
    }
}

impl Tx {
    pub(crate) async fn renamed_to(&mut self) -> Result<Option<RepoId>> {
        let query = sqlx::query_scalar("SELECT renamed_to FROM repos WHERE id = $1")
            .bind(self.scope.repo().to_string());
        let name: Option<Option<String>> = query.fetch_optional(self.db()).await?;
        Ok(name.flatten().and_then(|name| name.parse().ok()))
    }

    pub async fn note_opening(&mut self, number: i64) -> Result<()> {
        let update = sqlx::query(
            "UPDATE repos SET first_opened = $2 WHERE id = $1 AND first_opened IS NULL",
        );
        update
            .bind(self.scope.repo().to_string())
            .bind(number)
            .execute(self.db())
            .await?;
        Ok(())
    }
}
