//! Walks a table a batch at a time, so that its size does not decide how much memory is needed.

use std::fmt;

use sqlx::{Any, AnyConnection, AssertSqlSafe, Row, any::AnyArguments, any::AnyRow, query::Query};

use super::failed_on;
use crate::Result;

/// A run's row holds its whole output.
const ROWS: usize = 100;

#[derive(Clone)]
pub enum Cell {
    Text(Option<String>),
    Number(i64),
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

impl From<Option<String>> for Cell {
    fn from(text: Option<String>) -> Self {
        Self::Text(text)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.as_deref().unwrap_or_default().fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

pub struct Rewrite {
    pub table: &'static str,
    /// The columns of its primary key.
    pub key: &'static [&'static str],
    /// What to select, beside the key.
    pub reads: &'static str,
    pub writes: &'static [&'static str],
}

impl Rewrite {
    /// `convert` gives a row's new values, in the order of `writes`.
    pub async fn run(
        &self,
        db: &mut AnyConnection,
        convert: impl Fn(&AnyRow) -> Result<Vec<Cell>>,
    ) -> Result<()> {
        let mut last = None;
        loop {
            let rows = self.rows_after(last.as_ref(), db).await?;
            let mut values = Vec::new();
            for row in &rows {
                values.push(convert(row).map_err(|error| self.blame(row, error))?);
            }
            self.write(&rows, values, db).await?;
            last = rows.into_iter().next_back();
            if last.is_none() {
                return Ok(());
            }
        }
    }

    /// The next batch, which is empty at the end of the table.
    pub async fn rows_after(
        &self,
        last: Option<&AnyRow>,
        db: &mut AnyConnection,
    ) -> Result<Vec<AnyRow>> {
        let Self { table, reads, .. } = self;
        let key = self.key.join(", ");
        let mut filter = String::new();
        let mut after = Vec::new();
        if let Some(last) = last {
            after = self.key_of(last)?;
            filter = format!("WHERE ({key}) > {}", placeholders(0, after.len()));
        }
        let select =
            format!("SELECT {key}, {reads} FROM {table} {filter} ORDER BY {key} LIMIT {ROWS}");
        Ok(bound(select, after).fetch_all(db).await?)
    }

    /// Sets all these rows' values in one statement.
    pub async fn write(
        &self,
        rows: &[AnyRow],
        values: Vec<Vec<Cell>>,
        db: &mut AnyConnection,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut tuples = Vec::new();
        let mut cells = Vec::new();
        for (row, values) in rows.iter().zip(values) {
            tuples.push(placeholders(cells.len(), self.key.len() + values.len()));
            cells.extend(self.key_of(row)?);
            cells.extend(values);
        }
        // Both databases call the columns of a list of values `column1`, `column2` and so on.
        let columns = self.key.iter().chain(self.writes).zip(1..);
        let pairs: Vec<_> = columns
            .map(|(name, number)| format!("{name} = v.column{number}"))
            .collect();
        let (matches, changes) = pairs.split_at(self.key.len());
        let update = format!(
            "UPDATE {} SET {} FROM (VALUES {}) AS v WHERE {}",
            self.table,
            changes.join(", "),
            tuples.join(", "),
            matches.join(" AND ")
        );
        bound(update, cells).execute(db).await?;
        Ok(())
    }

    pub fn blame(&self, row: &AnyRow, error: crate::Error) -> crate::Error {
        let key = self.key_of(row).unwrap_or_default();
        let key: Vec<_> = key.iter().map(Cell::to_string).collect();
        failed_on(format!("row {} of `{}`", key.join(" "), self.table), error)
    }

    fn key_of(&self, row: &AnyRow) -> Result<Vec<Cell>> {
        let cell = |column: &&str| match row.try_get(column) {
            Ok(text) => Ok(Cell::Text(Some(text))),
            Err(_) => Ok(Cell::Number(row.try_get(column)?)),
        };
        self.key.iter().map(cell).collect()
    }
}

/// `($3, $4)`, for two that follow two others.
fn placeholders(earlier: usize, count: usize) -> String {
    let places: Vec<_> = (1..=count).map(|n| format!("${}", earlier + n)).collect();
    format!("({})", places.join(", "))
}

fn bound(statement: String, cells: Vec<Cell>) -> Query<'static, Any, AnyArguments> {
    let query = sqlx::query(AssertSqlSafe(statement));
    cells.into_iter().fold(query, |query, cell| match cell {
        Cell::Text(text) => query.bind(text),
        Cell::Number(number) => query.bind(number),
    })
}
