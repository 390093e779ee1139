//! Brings a database to the storage format of this release.

use std::{collections::BTreeMap, time::Duration};

use sqlx::{
    AnyConnection, AnyPool, AssertSqlSafe, Connection, SqlSafeStr,
    migrate::{Migrate, Migration, MigrationType, Migrator},
};
use tokio::time::{Instant, sleep};

use crate::{Dialect, Error, ReplicaId, Result, upgrade};

/// The number of a migration is that of the storage format which it leads to.
const MIGRATIONS: &[(&str, &str)] = &[
    (
        "initial",
        include_str!("../../../migrations/0001_initial.sql"),
    ),
    (
        "scopes",
        include_str!("../../../migrations/0002_scopes.sql"),
    ),
];
const FORMAT: i64 = MIGRATIONS.len() as i64;
const HISTORY_TABLE: &str = "_sqlx_migrations";

/// Each replica's count of beats.
type Beats = BTreeMap<String, i64>;

pub(crate) struct Migrating<'a> {
    pub dialect: Dialect,
    pub lease: Duration,
    pub replica: Option<&'a ReplicaId>,
}

impl Migrating<'_> {
    /// For a database on which no server is running.
    pub const SQLITE_ALONE: Self = Self {
        dialect: Dialect::Sqlite,
        lease: Duration::ZERO,
        replica: None,
    };

    /// Replicas that start together take turns, and the first does the work.
    pub async fn run(&self, pool: &AnyPool) -> Result<()> {
        let mut db = pool.acquire().await?;
        db.lock().await?;
        let migrated = self.migrate(&mut db).await;
        let unlocked = db.unlock().await;
        migrated?;
        Ok(unlocked?)
    }

    /// Takes no lock, and may be part of a transaction.
    pub async fn migrate(&self, db: &mut AnyConnection) -> Result<()> {
        db.ensure_migrations_table(HISTORY_TABLE).await?;
        let format = stored_format(db).await?;
        if format > FORMAT {
            return Err(Error::Setup(format!(
                "a newer release has upgraded this database to storage format {format}, and this release knows \
                 only {FORMAT}: run the newer release, or restore a backup from before the upgrade"
            )));
        }
        let migrator = migrator(self.dialect);
        if format < 2 {
            migrator.run_to(1, &mut *db).await?;
            if format == 1 {
                tracing::info!("upgrading the database to storage format 2");
            }
            self.leave_format_1(db).await?;
        }
        Ok(migrator.run(db).await?)
    }

    /// Changes the schema and the rows in one transaction, so that a crash leaves format 1 whole.
    async fn leave_format_1(&self, db: &mut AnyConnection) -> Result<()> {
        let beats = self.watch_old_replicas(db).await?;
        let mut tx = match db.is_in_transaction() {
            true => db.begin().await?,
            false => db.begin_with(self.dialect.begin()).await?,
        };
        // SQLite has no lock for migrations, so another process may have been first.
        if stored_format(&mut tx).await? > 1 {
            return Ok(());
        }
        tx.apply(HISTORY_TABLE, &migration(2, self.dialect)).await?;
        // From here on none can beat, but one may have joined since the last look.
        let last_look = self.beats("SELECT id, beats FROM replicas", &mut tx);
        refuse_if_alive(&beats, &last_look.await?)?;
        upgrade::convert_rows(&mut tx).await?;
        Ok(tx.commit().await?)
    }

    /// A replica that was killed leaves its row, so only a count that moves shows a live one. It
    /// moves six times in a lease.
    async fn watch_old_replicas(&self, db: &mut AnyConnection) -> Result<Beats> {
        let select = "SELECT id, beat FROM replicas";
        let first = self.beats(select, db).await?;
        let end = Instant::now() + self.lease / 2;
        while !first.is_empty() && Instant::now() < end {
            sleep(self.lease / 24).await;
            refuse_if_alive(&first, &self.beats(select, db).await?)?;
        }
        Ok(first)
    }

    /// Those of the other replicas.
    async fn beats(&self, select: &'static str, db: &mut AnyConnection) -> Result<Beats> {
        let rows: Vec<(String, i64)> = sqlx::query_as(select).fetch_all(db).await?;
        let own = self.replica.map(ReplicaId::as_str);
        let others = rows.into_iter().filter(|(id, _)| Some(id.as_str()) != own);
        Ok(others.collect())
    }
}

fn refuse_if_alive(before: &Beats, now: &Beats) -> Result<()> {
    match now.iter().find(|(id, beat)| before.get(*id) != Some(beat)) {
        None => Ok(()),
        Some((id, _)) => Err(Error::Setup(format!(
            "replica {id} of the previous release is still running, and cannot share a database with this \
             release: stop all replicas of the previous release, then start this one"
        ))),
    }
}

/// 0 for an empty database.
async fn stored_format(db: &mut AnyConnection) -> Result<i64> {
    let applied = db.list_applied_migrations(HISTORY_TABLE).await?;
    Ok(applied.iter().map(|it| it.version).max().unwrap_or(0))
}

fn migration(format: i64, dialect: Dialect) -> Migration {
    let (name, sql) = MIGRATIONS[format as usize - 1];
    let sql = match dialect {
        Dialect::Postgres => sql.to_owned(),
        Dialect::Sqlite => sql
            .replace("BIGSERIAL PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT")
            .replace("BYTEA", "BLOB")
            .replace(" COLLATE \"C\"", ""),
    };
    let sql = AssertSqlSafe(sql).into_sql_str();
    Migration::new(format, name.into(), MigrationType::Simple, sql, false)
}

fn migrator(dialect: Dialect) -> Migrator {
    let migrations = (1..=FORMAT).map(|format| migration(format, dialect));
    let mut migrator = Migrator::with_migrations(migrations.collect());
    // The caller holds the lock, across all its steps.
    migrator.set_locking(false);
    migrator
}
