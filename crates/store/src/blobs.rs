//! Plans and state files.

use landfall_core::ScopeId;
use landfall_model::RunId;
use object_store::{ObjectStoreExt, path::Path};

use crate::{Result, Store, keys, now};

#[derive(Debug, Clone, PartialEq)]
pub struct StateFile {
    pub name: String,
    pub saved_at: i64,
}

pub(crate) fn object(bundle: &str) -> Path {
    Path::from(format!("landfall/{bundle}"))
}

impl Store {
    pub(crate) async fn seal(&self, name: String, plain: Vec<u8>) -> Result<Vec<u8>> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || store.0.keys.seal(&name, &plain))
            .await
            .map_err(std::io::Error::from)?
    }

    pub(crate) async fn unseal(
        &self,
        name: String,
        sealed: Option<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        let store = self.clone();
        let open = move || {
            sealed
                .map(|sealed| store.0.keys.open(&name, &sealed))
                .transpose()
        };
        tokio::task::spawn_blocking(open)
            .await
            .map_err(std::io::Error::from)?
    }

    /// Each call makes a new bundle, so a worker that has lost its lease cannot overwrite its successor's plan.
    pub async fn put_bundle(&self, run: RunId, bundle: Vec<u8>) -> Result<String> {
        let id = uuid::Uuid::new_v4().to_string();
        let mut sealed = Some(self.seal(id.clone(), bundle).await?);
        let external = self
            .0
            .bucket
            .as_ref()
            .and_then(|bucket| Some((bucket, sealed.take()?)));
        // The row comes first, so that maintenance knows of every object.
        sqlx::query(
            "INSERT INTO bundles (id, run, scope, created_at, data)
             SELECT $1, id, scope, $3, $4 FROM runs WHERE id = $2",
        )
        .bind(id.as_str())
        .bind(run.to_string())
        .bind(now())
        .bind(sealed)
        .execute(&self.0.writer)
        .await?;
        if let Some((bucket, sealed)) = external {
            bucket.put(&object(&id), sealed.into()).await?;
        }
        Ok(id)
    }

    /// `None` when it has expired or is gone from the bucket.
    pub async fn bundle(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar("SELECT data FROM bundles WHERE id = $1").bind(id);
        let sealed = match (query.fetch_optional(&self.0.reader).await?, &self.0.bucket) {
            (Some(None), Some(bucket)) => match bucket.get(&object(id)).await {
                Ok(found) => Some(found.bytes().await?.into()),
                Err(object_store::Error::NotFound { .. }) => None,
                Err(error) => return Err(error.into()),
            },
            (row, _) => row.flatten(),
        };
        self.unseal(id.to_owned(), sealed).await
    }

    /// Keeps a state file for the scope of this run.
    pub async fn put_state(&self, run: RunId, name: &str, state: Vec<u8>) -> Result<()> {
        let row = sqlx::query("SELECT scope FROM runs WHERE id = $1")
            .bind(run.to_string())
            .fetch_one(&self.0.reader)
            .await?;
        let scope = keys::scope(&row, "scope")?;
        let sealed_as = format!("{scope} {name}");
        let sealed = self.seal(sealed_as.clone(), state).await?;
        sqlx::query(
            "INSERT INTO states (scope, name, saved_at, sealed_as, data) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (scope, name) DO UPDATE SET saved_at = $3, sealed_as = $4, data = $5",
        )
        .bind(scope.to_string())
        .bind(name)
        .bind(now())
        .bind(sealed_as)
        .bind(sealed)
        .execute(&self.0.writer)
        .await?;
        Ok(())
    }

    pub async fn state(&self, scope: &ScopeId, name: &str) -> Result<Option<Vec<u8>>> {
        let query =
            sqlx::query_as("SELECT sealed_as, data FROM states WHERE scope = $1 AND name = $2");
        match query
            .bind(scope.to_string())
            .bind(name)
            .fetch_optional(&self.0.reader)
            .await?
        {
            Some((sealed_as, sealed)) => self.unseal(sealed_as, Some(sealed)).await,
            None => Ok(None),
        }
    }
}

impl crate::View {
    pub async fn state_files(&mut self) -> Result<Vec<StateFile>> {
        let query =
            sqlx::query_as("SELECT name, saved_at FROM states WHERE scope = $1 ORDER BY name");
        let rows: Vec<(String, i64)> = query.bind(self.key.clone()).fetch_all(self.db()).await?;
        Ok(rows
            .into_iter()
            .map(|(name, saved_at)| StateFile { name, saved_at })
            .collect())
    }
}
