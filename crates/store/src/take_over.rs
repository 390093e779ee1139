//! Moves a server's data from SQLite to Postgres, when it first starts there.

mod copy;
pub(crate) mod schema;

use std::{fs::File, path::Path};

use sqlx::{AnyConnection, AnyPool, AssertSqlSafe};

use self::{copy::Copier, schema::Table};
use crate::{
    Dialect, Error, Options, Result,
    connect::{SQLITE_FILE, sqlite},
    migrate::Migrating,
    now,
    seal::Keys,
};

/// Lies beside a file whose data has moved. That data grows stale, and its queued applies must not run a second time.
const MOVED_FILE: &str = "landfall.db.moved";
/// The mark of a database that has received such data.
const TAKEN_OVER: &str = "taken over from SQLite";

/// Does nothing unless the data directory has a SQLite file and `postgres` is unused.
pub(crate) async fn run(postgres: &AnyPool, options: &Options) -> Result<()> {
    let file = options.data_dir.join(SQLITE_FILE);
    if !file.try_exists()? {
        return Ok(());
    }
    let tables = schema::tables().await?;
    let mut target = postgres.begin().await?;
    // The first look takes no lock, so that a restart does not hold up the other replicas.
    let mut usage = usage_of(&mut target, &tables).await?;
    if usage == Usage::Unused {
        keep_writers_out(&mut target, &tables).await?;
        usage = usage_of(&mut target, &tables).await?;
    }
    let (file, moved) = (file.display(), options.data_dir.join(MOVED_FILE));
    match usage {
        Usage::TakenOver if moved.exists() => {
            tracing::info!("{file} has moved to Postgres, and is left alone");
        }
        Usage::TakenOver | Usage::InUse => tracing::warn!(
            "{file} is left alone, since the Postgres database is in use: only an empty one takes its data over"
        ),
        Usage::Unused if moved.exists() => {
            return Err(Error::Setup(format!(
                "the Postgres database is empty, and {file} has moved to another before. Check --database-url. To \
                 copy the file's older data again, delete {}; to start with none, move the file away",
                moved.display()
            )));
        }
        // Only a server holds the data directory, which shows that no other is running on the file.
        Usage::Unused if options.replica.is_none() => {
            return Err(Error::Setup(format!(
                "{file} has not moved to Postgres yet: start the server first"
            )));
        }
        Usage::Unused => {
            tracing::info!("copying {file} to Postgres");
            let rows = copy_all(&mut target, &tables, options).await?;
            // First, so that no crash leaves the stale file unmarked.
            File::create(moved)?.sync_all()?;
            target.commit().await?;
            tracing::info!(rows, "{file} has moved to Postgres");
            return Ok(());
        }
    }
    Ok(target.rollback().await?)
}

/// For a start on SQLite.
pub(crate) fn refuse_if_moved(data_dir: &Path) -> Result<()> {
    let moved = data_dir.join(MOVED_FILE);
    match moved.try_exists()? {
        true => Err(Error::Setup(format!(
            "this data directory's database has moved to Postgres: give --database-url. To go back to {SQLITE_FILE} as \
             it was then, delete {}, and treat it as a restored backup",
            moved.display()
        ))),
        false => Ok(()),
    }
}

#[derive(PartialEq)]
enum Usage {
    Unused,
    TakenOver,
    InUse,
}

async fn usage_of(postgres: &mut AnyConnection, tables: &[Table]) -> Result<Usage> {
    let mark = sqlx::query("SELECT at FROM marks WHERE name = $1").bind(TAKEN_OVER);
    if mark.fetch_optional(&mut *postgres).await?.is_some() {
        return Ok(Usage::TakenOver);
    }
    for Table { name, .. } in tables.iter().filter(|it| it.shows_use()) {
        let any = sqlx::query(AssertSqlSafe(format!("SELECT 1 FROM {name} LIMIT 1")));
        if any.fetch_optional(&mut *postgres).await?.is_some() {
            return Ok(Usage::InUse);
        }
    }
    Ok(Usage::Unused)
}

async fn keep_writers_out(postgres: &mut AnyConnection, tables: &[Table]) -> Result<()> {
    let names = tables.iter().filter(|it| it.shows_use());
    let names = Vec::from_iter(names.map(|it| it.name.as_str())).join(", ");
    // The transaction is idle for as long as a file of an older format is being converted.
    let statements = format!(
        "SET LOCAL idle_in_transaction_session_timeout = '1h'; LOCK TABLE {names} IN EXCLUSIVE MODE"
    );
    let statements = sqlx::raw_sql(AssertSqlSafe(statements));
    statements.execute(postgres).await?;
    Ok(())
}

/// Returns the number of rows.
async fn copy_all(target: &mut AnyConnection, tables: &[Table], options: &Options) -> Result<u64> {
    let mut keys = options.encryption_keys.clone();
    keys.extend(Keys::generated_earlier(&options.data_dir)?);
    let file = sqlite(&options.data_dir, 1)?;
    // This is rolled back, so a file of an older format still serves the release that wrote it.
    let mut source = file.begin_with(Dialect::Sqlite.begin()).await?;
    Migrating::SQLITE_ALONE.migrate(&mut source).await?;
    let copier = Copier {
        source: &mut source,
        target,
        keys: Keys::new(&keys)?,
        bucket: options.bucket.as_deref(),
    };
    let rows = copier.copy(tables).await?;
    source.rollback().await?;
    file.close().await;

    let mark = sqlx::query("INSERT INTO marks (name, at) VALUES ($1, $2)");
    mark.bind(TAKEN_OVER).bind(now()).execute(target).await?;
    Ok(rows)
}
