//! Opening the database.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use landfall_core::Secret;
use object_store::ObjectStore;
use sqlx::{AnyPool, any::AnyPoolOptions};

use crate::{
    Dialect, Error, ReplicaId, Result, Shared, Store, migrate::Migrating, seal::Keys, take_over,
    wake::Wakers,
};

pub(crate) const SQLITE_FILE: &str = "landfall.db";

#[derive(Default)]
pub struct Options {
    pub data_dir: PathBuf,
    /// Without it, the database is SQLite in the data directory. With it, an unused one takes that data over.
    pub database_url: Option<Secret>,
    /// The first one encrypts. SQLite also has a key of its own in the data directory.
    pub encryption_keys: Vec<Secret>,
    /// Where plans go instead of the database.
    pub bucket: Option<Arc<dyn ObjectStore>>,
    /// `--lease`. Before an upgrade, replicas of the last release are watched by it for signs of life.
    pub lease: Duration,
    /// The id of the replica that opens the store, whose earlier life has ended.
    pub replica: Option<ReplicaId>,
}

impl Store {
    pub async fn open(options: Options) -> Result<Self> {
        sqlx::any::install_default_drivers();
        if options.database_url.is_none() {
            take_over::refuse_if_moved(&options.data_dir)?;
        }
        let mut keys = options.encryption_keys.clone();
        let (dialect, writer, reader) = match &options.database_url {
            Some(url) => {
                let pool = postgres(url).await?;
                (Dialect::Postgres, pool.clone(), pool)
            }
            None => {
                std::fs::create_dir_all(&options.data_dir)?;
                refuse_network_filesystem(&options.data_dir)?;
                keys.push(Keys::generated(&options.data_dir)?);
                (
                    Dialect::Sqlite,
                    sqlite(&options.data_dir, 1)?,
                    sqlite(&options.data_dir, 2)?,
                )
            }
        };
        // Before the upgrade, which cannot be taken back.
        let keys = Keys::new(&keys)?;
        let migrating = Migrating {
            dialect,
            lease: options.lease,
            replica: options.replica.as_ref(),
        };
        migrating.run(&writer).await?;
        match dialect {
            Dialect::Postgres => take_over::run(&writer, &options).await?,
            Dialect::Sqlite => {
                if let Err(error) = let_shrink(&writer).await {
                    tracing::warn!(%error, "the database file will reuse its free space, but not give it back");
                }
            }
        }
        let wakers = Wakers::new(options.database_url);
        Ok(Self(Arc::new(Shared {
            dialect,
            writer,
            reader,
            keys,
            bucket: options.bucket,
            wakers,
        })))
    }

    /// Tests that a Postgres server answers, and changes nothing in it.
    pub async fn probe(url: &Secret) -> Result<()> {
        sqlx::any::install_default_drivers();
        postgres(url).await?.close().await;
        Ok(())
    }
}

async fn postgres(url: &Secret) -> Result<AnyPool> {
    if !["postgres://", "postgresql://"]
        .iter()
        .any(|scheme| url.expose().starts_with(scheme))
    {
        return Err(Error::Setup(
            "--database-url must start with postgres://".to_owned(),
        ));
    }
    // A lost machine must not keep its row locks until TCP gives up on it.
    let options = AnyPoolOptions::new()
        .max_connections(12)
        .after_connect(|connection, _| {
            Box::pin(async move {
                sqlx::raw_sql("SET idle_in_transaction_session_timeout = '15s'")
                    .execute(connection)
                    .await
                    .map(drop)
            })
        });
    // GitHub waits ten seconds for a webhook's answer, and that answer should be our 503.
    options
        .acquire_timeout(Duration::from_secs(4))
        .connect(url.expose())
        .await
        .map_err(|error| match error {
            sqlx::Error::PoolTimedOut => {
                Error::Setup("the server in --database-url does not answer".to_owned())
            }
            error => error.into(),
        })
}

pub(crate) fn sqlite(data_dir: &Path, connections: u32) -> Result<AnyPool> {
    let path = data_dir.join(SQLITE_FILE).display().to_string();
    let url = format!(
        "sqlite://{}?mode=rwc",
        path.replace('%', "%25")
            .replace('?', "%3F")
            .replace('#', "%23")
    );
    let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216";
    let options = AnyPoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .after_connect(move |connection, _| {
            Box::pin(async move { sqlx::raw_sql(pragmas).execute(connection).await.map(drop) })
        });
    Ok(options.connect_lazy(&url)?)
}

/// The first time, this writes the whole file anew.
async fn let_shrink(writer: &AnyPool) -> Result<()> {
    let mode: i64 = sqlx::query_scalar("PRAGMA auto_vacuum")
        .fetch_one(writer)
        .await?;
    if mode == 0 {
        sqlx::raw_sql("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
            .execute(writer)
            .await?;
    }
    Ok(())
}

/// SQLite's locks and shared memory do not hold across machines.
pub fn refuse_network_filesystem(data_dir: &Path) -> Result<()> {
    match network_filesystem(
        rustix::fs::statfs(data_dir)
            .map_err(std::io::Error::from)?
            .f_type as u32,
    ) {
        None => Ok(()),
        Some(kind) => Err(Error::Setup(format!(
            "--data-dir {} is on {kind}, where SQLite can be corrupted: use a local disk, or Postgres with --database-url",
            data_dir.display()
        ))),
    }
}

/// Names a filesystem by its magic number from statfs(2).
pub(crate) fn network_filesystem(magic: u32) -> Option<&'static str> {
    match magic {
        0x6969 => Some("NFS"),
        0x517B | 0xFE53_4D42 | 0xFF53_4D42 => Some("SMB"),
        0x00C3_6400 => Some("CephFS"),
        0x0BD0_0BD0 => Some("Lustre"),
        0x5346_414F => Some("AFS"),
        _ => None,
    }
}
