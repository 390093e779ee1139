//! The repositories that are known, and their renaming.

use landfall_core::RepoId;
use sqlx::{AnyConnection, AssertSqlSafe};

use crate::{Result, Store, Tx, json, transaction::go_alone};

pub struct KnownRepo {
    pub id: RepoId,
    /// The first pull request that was seen being opened. Every later one should have been heard of.
    pub first_opened: Option<i64>,
}

impl Store {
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
        sqlx::query("INSERT INTO repos (id, forge_id) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET forge_id = $2, renamed_to = NULL")
            .bind(repo.to_string())
            .bind(forge_id)
            .execute(&mut *tx)
            .await?;
        let earlier = sqlx::query_scalar(
            "SELECT id FROM repos WHERE (forge_id = $2 OR id = $3) AND id <> $1 AND renamed_to IS NULL",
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

/// The scopes that move: all but a pull request that is on record under both names already.
const MOVING: &str = "SELECT s.id FROM scopes s WHERE s.repo = $1
                      AND NOT EXISTS (SELECT 1 FROM scopes n WHERE n.id = $2 || substr(s.id, length($1) + 1))";
const NEW_SCOPE: &str = "scope = $2 || substr(scope, length($1) + 1)";

/// In each statement `$1` and `$2` are the old and the new name, and `$3` and `$4` the same as
/// documents hold them. A user's text cannot match `$3`, since JSON escapes the quotes in it.
async fn rename(db: &mut AnyConnection, old: &RepoId, new: &RepoId) -> Result<()> {
    let hold_scopes = sqlx::query("UPDATE scopes SET version = version WHERE repo = $1");
    hold_scopes.bind(old.to_string()).execute(&mut *db).await?;
    go_alone(db).await?;

    let in_document = |column: &str| format!("{column} = replace({column}, $3, $4)");
    let document = in_document("document");
    let of_scopes = |table: &str, changes: &str| {
        format!("UPDATE {table} SET {NEW_SCOPE}{changes} WHERE scope IN ({MOVING})")
    };
    let new_resource = "replace(resource, 'project ' || $1 || ' ', 'project ' || $2 || ' ')";
    let new_place = "place = CASE WHEN place = resource THEN place ELSE $2 || substr(place, length($1) + 1) END";
    let unless_there = |table: &str, same: &str| {
        format!(
            "UPDATE {table} SET repo = $2, {document} WHERE repo = $1 AND NOT EXISTS (SELECT 1 FROM {table} n WHERE n.repo = $2 AND {same})"
        )
    };
    let statements = [
        of_scopes("work", &format!(", {}", in_document("task"))),
        of_scopes("commands", &format!(", {document}")),
        of_scopes("runs", ""),
        of_scopes("projects", &format!(", place = $2 || substr(place, length($1) + 1), {document}")),
        of_scopes("statuses", ""),
        of_scopes("bundles", ""),
        of_scopes("states", ""),
        of_scopes("audit", &format!(", repo = $2, {document}")),
        of_scopes(
            "locks",
            &format!(
                ", repo = $2, resource = {new_resource}, {new_place}, {document},
                 lock_id = substr($2, length($5) + 2) || substr(lock_id, length($1) - length($5)),
                 hold = CASE WHEN EXISTS (SELECT 1 FROM locks n WHERE n.hold IS NOT NULL AND n.id <> locks.id
                                          AND n.resource = {})
                        THEN NULL ELSE hold END",
                new_resource.replace("(resource", "(locks.resource")
            ),
        ),
        format!("UPDATE scopes SET id = $2 || substr(id, length($1) + 1), repo = $2, {document} WHERE id IN ({MOVING})"),
        unless_there("estate", "n.project = estate.project"),
        unless_there("drift", "n.project = drift.project AND n.ref = drift.ref"),
        "DELETE FROM estate WHERE repo = $1".to_owned(),
        "DELETE FROM drift WHERE repo = $1".to_owned(),
        "UPDATE remediations SET repo = $2 WHERE repo = $1".to_owned(),
        "UPDATE repos SET first_opened = coalesce((SELECT first_opened FROM repos WHERE id = $1), first_opened) WHERE id = $2".to_owned(),
        "UPDATE repos SET renamed_to = $2 WHERE id = $1 OR renamed_to = $1".to_owned(),
    ];
    let arguments = [
        old.to_string(),
        new.to_string(),
        json(old)?,
        json(new)?,
        old.host.clone(),
    ];
    for statement in statements {
        // A database takes no more arguments than the statement names.
        let named = (1..=arguments.len())
            .rfind(|number| statement.contains(&format!("${number}")))
            .unwrap_or(0);
        let query = arguments[..named]
            .iter()
            .fold(sqlx::query(AssertSqlSafe(statement)), |query, value| {
                query.bind(value.clone())
            });
        query.execute(&mut *db).await?;
    }
    Ok(())
}
