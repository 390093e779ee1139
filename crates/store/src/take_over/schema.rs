//! The tables and columns that the migrations make.

use std::collections::BTreeMap;

use sqlx::{AnyConnection, Connection};

use crate::{Error, Result, migrate::Migrating};

pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
}

pub struct Column {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A number that the database gives out.
    Serial,
    Number,
    Text,
    Bytes,
    /// Encrypted under the name that the column `name_in` holds.
    Sealed {
        name_in: &'static str,
    },
    /// Encrypted under the row's `id`. NULL lies in the bucket.
    SealedOrInBucket,
}

impl Table {
    /// A replica that has only started, and has had nothing to do, writes to no such table.
    pub fn shows_use(&self) -> bool {
        !["replicas", "marks", "quotas"].contains(&self.name.as_str())
    }
}

/// Each comes after those that it refers to. They are read from a new database, since the operator's may also hold
/// the tables of other tools.
pub async fn tables() -> Result<Vec<Table>> {
    let mut db = AnyConnection::connect("sqlite::memory:").await?;
    Migrating::SQLITE_ALONE.migrate(&mut db).await?;
    let columns = sqlx::query_as(
        "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c
         WHERE t.type = 'table' AND t.name NOT IN ('sqlite_sequence', '_sqlx_migrations')",
    );
    let columns: Vec<(String, String, String)> = columns.fetch_all(&mut db).await?;
    let references = sqlx::query_as(
        r#"SELECT t.name, k."table" FROM sqlite_master t, pragma_foreign_key_list(t.name) k WHERE t.type = 'table'"#,
    );
    let references: Vec<(String, String)> = references.fetch_all(&mut db).await?;

    let mut waiting = BTreeMap::<_, Vec<_>>::new();
    for (table, name, declared) in columns {
        let kind = kind(&table, &name, &declared)?;
        waiting
            .entry(table)
            .or_default()
            .push(Column { name, kind });
    }
    let mut tables = Vec::new();
    while !waiting.is_empty() {
        let is_ready = |table: &&String| {
            let waits = |(from, to): &(_, _)| from == *table && waiting.contains_key(to);
            !references.iter().any(waits)
        };
        let next = waiting.keys().find(is_ready).cloned();
        let (name, columns) = next
            .and_then(|name| waiting.remove_entry(&name))
            .ok_or_else(|| Error::Setup("the tables refer to each other in a circle".to_owned()))?;
        tables.push(Table { name, columns });
    }
    Ok(tables)
}

/// The schema does not tell which bytes are encrypted, so a new column of bytes fails until it is named here.
fn kind(table: &str, column: &str, declared: &str) -> Result<Kind> {
    Ok(match (declared, table, column) {
        ("INTEGER", ..) => Kind::Serial,
        ("BIGINT", ..) => Kind::Number,
        ("TEXT", ..) => Kind::Text,
        // A signing key serves only while the key that sealed it is the first.
        ("BLOB", "logs", "chunk") | ("BLOB", "signing_keys", "private_key") => Kind::Bytes,
        ("BLOB", "states", "data") => Kind::Sealed {
            name_in: "sealed_as",
        },
        ("BLOB", "pods", "payload") => Kind::Sealed { name_in: "id" },
        ("BLOB", "bundles" | "pieces", "data") => Kind::SealedOrInBucket,
        _ => {
            return Err(Error::Setup(format!(
                "there is no rule for copying {table}.{column}, which is {declared}"
            )));
        }
    })
}
