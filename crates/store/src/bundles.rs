//! Plans and the other files of runs, as rows of pieces. Each content is stored once.

use std::collections::{BTreeMap, BTreeSet};

use landfall_core::ScopeId;
use landfall_model::RunId;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use sqlx::{AnyConnection, Row};

use crate::{Dialect, Error, Result, Store, keys, now};

pub struct NewPiece {
    /// SHA-256 of the bytes, in hexadecimal.
    pub digest: String,
    pub bytes: Vec<u8>,
}

/// A piece on its way into one place of a bundle.
struct Draft {
    place: i64,
    digest: String,
    /// Its id and its sealed bytes, unless the store seems to have it.
    new: Option<(String, Vec<u8>)>,
}

fn object(id: &str) -> Path {
    Path::from(format!("landfall/{id}"))
}

/// `None` when the object is gone.
pub(crate) async fn fetch(bucket: &dyn ObjectStore, id: &str) -> Result<Option<Vec<u8>>> {
    match bucket.get(&object(id)).await {
        Ok(found) => Ok(Some(found.bytes().await?.into())),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The sweep and a new bundle have reached for one piece, and the database has let only one of them have it.
fn lost_a_race(error: &sqlx::Error) -> bool {
    let refusal = error.as_database_error();
    matches!(error, sqlx::Error::RowNotFound)
        || refusal.is_some_and(|it| it.is_foreign_key_violation())
}

impl Store {
    /// Puts `pieces` into a bundle from the place `first` on. Doing that again changes nothing.
    pub async fn put_pieces(
        &self,
        run: RunId,
        bundle: &str,
        first: usize,
        pieces: &[NewPiece],
    ) -> Result<()> {
        let mut races_lost = 0;
        loop {
            match self
                .try_put_pieces(run, bundle, first, pieces, races_lost > 0)
                .await
            {
                Err(Error::Database(error)) if lost_a_race(&error) && races_lost < pieces.len() => {
                    races_lost += 1
                }
                result => return result,
            }
        }
    }

    /// With `is_sweeping`, a piece that the store has now may be gone in a moment.
    async fn try_put_pieces(
        &self,
        run: RunId,
        bundle: &str,
        first: usize,
        pieces: &[NewPiece],
        is_sweeping: bool,
    ) -> Result<()> {
        let mut drafts = Vec::new();
        for (place, piece) in (first as i64..).zip(pieces) {
            let digest = self.0.keys.disguise(&piece.digest);
            let known =
                sqlx::query("SELECT piece FROM piece_contents WHERE digest = $1").bind(&digest);
            let mut new = None;
            if is_sweeping || known.fetch_optional(&self.0.reader).await?.is_none() {
                let id = uuid::Uuid::new_v4().to_string();
                new = Some((id.clone(), self.seal(id, piece.bytes.clone()).await?));
            }
            drafts.push(Draft { place, digest, new });
        }
        // Two bundles with the same pieces must not wait for each other.
        drafts.sort_by(|one, other| one.digest.cmp(&other.digest));

        let begin = || self.0.writer.begin_with(self.0.dialect.begin());
        let mut tx = begin().await?;
        sqlx::query(
            "INSERT INTO bundles (id, run, scope, created_at) SELECT $1, id, scope, $3 FROM runs WHERE id = $2
             ON CONFLICT (id) DO NOTHING",
        )
        .bind(bundle)
        .bind(run.to_string())
        .bind(now())
        .execute(&mut *tx)
        .await?;
        let new = || {
            drafts
                .iter()
                .filter_map(|it| Some((it.place, it.new.as_ref()?)))
        };
        for (place, (id, sealed)) in new() {
            let data = self.0.bucket.is_none().then_some(sealed.as_slice());
            let insert = sqlx::query("INSERT INTO pieces (id, data) VALUES ($1, $2)");
            insert.bind(id).bind(data).execute(&mut *tx).await?;
            if self.0.bucket.is_some() {
                put_in_place(&mut tx, bundle, place, id).await?;
            }
        }
        // The rows come first, so that the sweep knows of every object. Nobody shares one before it is there.
        if let Some(bucket) = &self.0.bucket {
            tx.commit().await?;
            let put = async |(_, (id, sealed)): (_, &(String, Vec<u8>))| {
                bucket.put(&object(id), sealed.clone().into()).await
            };
            let puts: Vec<_> = new().map(put).collect();
            futures_util::future::try_join_all(puts).await?;
            tx = begin().await?;
        }
        for Draft { place, digest, new } in &drafts {
            if let Some((id, _)) = new {
                let offer = "INSERT INTO piece_contents (digest, piece) VALUES ($1, $2) ON CONFLICT DO NOTHING";
                sqlx::query(offer)
                    .bind(digest)
                    .bind(id)
                    .execute(&mut *tx)
                    .await?;
            }
            let shared = sqlx::query_scalar("SELECT piece FROM piece_contents WHERE digest = $1");
            let id: String = shared.bind(digest).fetch_one(&mut *tx).await?;
            put_in_place(&mut tx, bundle, *place, &id).await?;
            if let Some((own, _)) = new
                .as_ref()
                .filter(|(own, _)| *own != id && self.0.bucket.is_none())
            {
                sqlx::query("DELETE FROM pieces WHERE id = $1")
                    .bind(own)
                    .execute(&mut *tx)
                    .await?;
            }
        }
        Ok(tx.commit().await?)
    }

    /// `None` past the bundle's end, and when it has been swept or is gone from the bucket.
    pub async fn piece(&self, bundle: &str, place: usize) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_as(
            "SELECT p.id, p.data FROM bundle_pieces b JOIN pieces p ON p.id = b.piece WHERE b.bundle = $1 AND b.place = $2
             UNION ALL
             SELECT id, data FROM bundles
             WHERE id = $1 AND $2 = 0 AND NOT EXISTS (SELECT 1 FROM bundle_pieces WHERE bundle = $1)",
        );
        let row: Option<(String, Option<Vec<u8>>)> = query
            .bind(bundle)
            .bind(place as i64)
            .fetch_optional(&self.0.reader)
            .await?;
        let Some((id, mut sealed)) = row else {
            return Ok(None);
        };
        if let (None, Some(bucket)) = (&sealed, &self.0.bucket) {
            sealed = fetch(bucket, &id).await?;
        }
        if sealed.is_none() {
            // The next plan must not count on this piece, nor on others that may have gone the same way.
            let forget = "DELETE FROM piece_contents WHERE piece IN (SELECT piece FROM bundle_pieces WHERE bundle = $1)";
            sqlx::query(forget)
                .bind(bundle)
                .execute(&self.0.writer)
                .await?;
        }
        self.unseal(id, sealed).await
    }

    /// The bundles of projects that [`Store::sweep_bundles`] is about to delete for their age.
    pub async fn expiring_bundles(
        &self,
        horizon: i64,
    ) -> Result<BTreeMap<ScopeId, BTreeSet<String>>> {
        let query = sqlx::query(
            "SELECT scope, id FROM bundles b
             WHERE created_at < $1 AND EXISTS (SELECT 1 FROM projects p WHERE p.scope = b.scope AND p.bundle = b.id)",
        );
        let mut all = BTreeMap::<_, BTreeSet<_>>::new();
        for row in query.bind(horizon).fetch_all(&self.0.reader).await? {
            all.entry(keys::scope(&row, "scope")?)
                .or_default()
                .insert(row.try_get("id")?);
        }
        Ok(all)
    }

    /// Deletes the bundles that no project and no command needs, and those made before `horizon`.
    pub async fn sweep_bundles(&self, horizon: i64) -> Result<()> {
        let unneeded = sqlx::query_as(
            "SELECT id, (SELECT count(*) FROM bundle_pieces WHERE bundle = b.id) FROM bundles b WHERE created_at < $1 OR (
                 NOT EXISTS (SELECT 1 FROM projects p WHERE p.scope = b.scope AND p.bundle = b.id)
                 AND NOT EXISTS (SELECT 1 FROM runs r JOIN commands c ON c.id = r.command
                                 WHERE r.id = b.run AND c.state <> 'done'))",
        );
        let unneeded: Vec<(String, i64)> = unneeded.bind(horizon).fetch_all(&self.0.reader).await?;
        for (id, pieces) in unneeded {
            if pieces == 0 {
                self.delete_object(&id).await?;
            }
            let delete = sqlx::query("DELETE FROM bundles WHERE id = $1");
            delete.bind(id).execute(&self.0.writer).await?;
        }
        self.sweep_pieces().await?;
        self.give_space_back().await
    }

    async fn sweep_pieces(&self) -> Result<()> {
        let unused = "SELECT id FROM pieces p WHERE NOT EXISTS (SELECT 1 FROM bundle_pieces WHERE piece = p.id)";
        let unused: Vec<String> = sqlx::query_scalar(unused).fetch_all(&self.0.reader).await?;
        for id in unused {
            let delete = sqlx::query("DELETE FROM pieces WHERE id = $1").bind(&id);
            match delete.execute(&self.0.writer).await {
                Err(error) if lost_a_race(&error) => continue,
                deleted => deleted?,
            };
            if let Err(error) = self.delete_object(&id).await {
                let remember = sqlx::query("INSERT INTO pieces (id) VALUES ($1)");
                remember.bind(id).execute(&self.0.writer).await?;
                return Err(error);
            }
        }
        Ok(())
    }

    async fn delete_object(&self, id: &str) -> Result<()> {
        let Some(bucket) = &self.0.bucket else {
            return Ok(());
        };
        match bucket.delete(&object(id)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Postgres sees to that by itself.
    async fn give_space_back(&self) -> Result<()> {
        if self.0.dialect != Dialect::Sqlite {
            return Ok(());
        }
        // In small steps, since a webhook waits for the writer.
        const PAGES_A_STEP: i64 = 2000;
        let free: i64 = sqlx::query_scalar("PRAGMA freelist_count")
            .fetch_one(&self.0.writer)
            .await?;
        for _ in (0..free).step_by(PAGES_A_STEP as usize) {
            let step = format!(
                "PRAGMA incremental_vacuum({PAGES_A_STEP}); PRAGMA wal_checkpoint(PASSIVE)"
            );
            sqlx::raw_sql(sqlx::AssertSqlSafe(step))
                .execute(&self.0.writer)
                .await?;
        }
        Ok(())
    }
}

async fn put_in_place(db: &mut AnyConnection, bundle: &str, place: i64, piece: &str) -> Result<()> {
    let upsert = sqlx::query(
        "INSERT INTO bundle_pieces (bundle, place, piece) VALUES ($1, $2, $3)
         ON CONFLICT (bundle, place) DO UPDATE SET piece = $3",
    );
    upsert
        .bind(bundle)
        .bind(place)
        .bind(piece)
        .execute(db)
        .await?;
    Ok(())
}
