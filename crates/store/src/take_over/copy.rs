//! Copies rows from SQLite to Postgres, a few at a time.

use object_store::ObjectStore;
use sqlx::{AnyConnection, AssertSqlSafe, Row, any::AnyRow};

use super::schema::{Column, Kind, Table};
use crate::{Error, Result, bundles, seal::Keys};

pub struct Copier<'a> {
    pub source: &'a mut AnyConnection,
    pub target: &'a mut AnyConnection,
    /// The replicas' keys, and then the data directory's own, which the other replicas lack.
    pub keys: Keys,
    pub bucket: Option<&'a dyn ObjectStore>,
}

impl Copier<'_> {
    /// Returns the number of rows.
    pub async fn copy(mut self, tables: &[Table]) -> Result<u64> {
        let mut rows = 0;
        for table in tables {
            let failed = |error| {
                Error::Setup(format!(
                    "cannot copy `{}` to Postgres: {error}. Both databases are unchanged",
                    table.name
                ))
            };
            rows += self.copy_rows(table).await.map_err(failed)?;
            self.copy_sequence(table).await.map_err(failed)?;
        }
        Ok(rows)
    }

    async fn copy_rows(&mut self, table: &Table) -> Result<u64> {
        let Table { name, columns } = table;
        let names = Vec::from_iter(columns.iter().map(|it| it.name.as_str())).join(", ");
        // A plan or a state may have many megabytes, and a run's row holds its whole output.
        let is_large =
            |it: &Column| matches!(it.kind, Kind::Sealed { .. } | Kind::SealedOrInBucket);
        let at_once = if columns.iter().any(is_large) { 1 } else { 100 };
        let select = format!(
            "SELECT rowid AS row_id, {names} FROM {name} WHERE rowid > $1 ORDER BY rowid LIMIT {at_once}"
        );
        let (mut after, mut copied) = (i64::MIN, 0);
        loop {
            let rows = sqlx::query(AssertSqlSafe(&*select)).bind(after);
            let rows = rows.fetch_all(&mut *self.source).await?;
            let Some(last) = rows.last() else {
                return Ok(copied);
            };
            after = last.try_get("row_id")?;

            let values = placeholders(rows.len(), columns.len());
            // A replica that has started a moment earlier may have written the same row.
            let on_conflict = if table.shows_use() {
                ""
            } else {
                "ON CONFLICT DO NOTHING"
            };
            let insert = format!("INSERT INTO {name} ({names}) VALUES {values} {on_conflict}");
            let mut insert = sqlx::query(AssertSqlSafe(insert));
            for row in &rows {
                for Column { name, kind } in columns {
                    let name = name.as_str();
                    insert = match *kind {
                        Kind::Serial | Kind::Number => {
                            insert.bind(row.try_get::<Option<i64>, _>(name)?)
                        }
                        Kind::Text => {
                            // Postgres takes no NUL.
                            let text: Option<String> = row.try_get(name)?;
                            insert.bind(text.map(|it| it.replace('\0', "\u{fffd}")))
                        }
                        Kind::Bytes => insert.bind(row.try_get::<Option<Vec<u8>>, _>(name)?),
                        Kind::Sealed { name_in } => insert.bind(self.sealed(row, name, name_in)?),
                        Kind::SealedOrInBucket => {
                            insert.bind(match self.sealed(row, name, "id")? {
                                None => self.brought_in(row.try_get("id")?).await?,
                                in_row => in_row,
                            })
                        }
                    };
                }
            }
            copied += insert.execute(&mut *self.target).await?.rows_affected();
        }
    }

    /// The ids of deleted rows are not given out again, since documents may still name them.
    async fn copy_sequence(&mut self, table: &Table) -> Result<()> {
        let Some(serial) = table.columns.iter().find(|it| it.kind == Kind::Serial) else {
            return Ok(());
        };
        let last =
            sqlx::query_scalar("SELECT seq FROM sqlite_sequence WHERE name = $1 AND seq > 0");
        let last: Option<i64> = last
            .bind(&table.name)
            .fetch_optional(&mut *self.source)
            .await?;
        if let Some(last) = last {
            sqlx::query("SELECT setval(pg_get_serial_sequence($1, $2), $3)")
                .bind(&table.name)
                .bind(&serial.name)
                .bind(last)
                .execute(&mut *self.target)
                .await?;
        }
        Ok(())
    }

    fn sealed(&self, row: &AnyRow, column: &str, name_in: &str) -> Result<Option<Vec<u8>>> {
        let Some(sealed) = row.try_get::<Option<Vec<u8>>, _>(column)? else {
            return Ok(None);
        };
        Ok(self
            .resealed(row.try_get(name_in)?, &sealed)?
            .or(Some(sealed)))
    }

    /// An object that needs a new seal goes into its row, because a write to the bucket could not be rolled back.
    async fn brought_in(&self, id: String) -> Result<Option<Vec<u8>>> {
        let Some(bucket) = self.bucket else {
            return Ok(None);
        };
        match bundles::fetch(bucket, &id).await? {
            Some(sealed) => self.resealed(id, &sealed),
            None => Ok(None),
        }
    }

    /// `None` if the value stays as it is.
    fn resealed(&self, name: String, sealed: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.keys.reseal(&name, sealed) {
            Err(error @ Error::WrongKey) => {
                tracing::warn!("{name} is kept, but cannot be read: {error}");
                Ok(None)
            }
            resealed => resealed,
        }
    }
}

/// `($1, $2), ($3, $4)` and so on.
fn placeholders(rows: usize, columns: usize) -> String {
    let row = |row| {
        let cells = (1..=columns).map(|column| format!("${}", row * columns + column));
        format!("({})", Vec::from_iter(cells).join(", "))
    };
    Vec::from_iter((0..rows).map(row)).join(", ")
}
