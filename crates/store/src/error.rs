//! What can go wrong in the store, and whether waiting helps.

use sqlx::{error::DatabaseError, sqlite::SqliteError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("database: {0}")]
    Database(#[from] sqlx::Error),
    #[error("migrating the database: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("a stored document cannot be read: {0}")]
    Document(#[from] serde_json::Error),
    #[error("object storage: {0}")]
    Bucket(#[from] object_store::Error),
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it was encrypted with a key that is not among those given to --encryption-key")]
    WrongKey,
    #[error("{0}")]
    Setup(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The database can do no work just now, so the same statement may well pass later. Any other error is the
    /// statement's own or its data's.
    pub fn is_outage(&self) -> bool {
        use sqlx::Error::*;
        match self {
            Self::Database(Database(refusal)) => is_passing(&**refusal),
            Self::Database(error) => matches!(
                error,
                Io(_)
                    | Tls(_)
                    | Protocol(_)
                    | PoolTimedOut
                    | PoolClosed
                    | WorkerCrashed
                    | BeginFailed
            ),
            _ => false,
        }
    }
}

fn is_passing(refusal: &dyn DatabaseError) -> bool {
    let code = refusal.code().unwrap_or_default();
    match refusal.try_downcast_ref::<SqliteError>() {
        Some(_) => code.parse().is_ok_and(is_passing_in_sqlite),
        None => is_passing_in_postgres(&code),
    }
}

fn is_passing_in_sqlite(extended_code: u32) -> bool {
    // PERM, BUSY, LOCKED, NOMEM, READONLY, INTERRUPT, IOERR, FULL, CANTOPEN and PROTOCOL.
    matches!(extended_code & 0xff, 3 | 5..=10 | 13..=15)
}

fn is_passing_in_postgres(sqlstate: &str) -> bool {
    const PASSING: [&str; 14] = [
        "08",    // the connection
        "25006", // read-only, as after a failover
        "25P03", // idle in a transaction for too long
        "25P04", // in a transaction for too long
        "28",    // the password, as while it is rotated
        "3D",    // no such database, as while it is restored
        "40001", // a serialization failure
        "40003", // completion unknown
        "40P01", // a deadlock
        "42501", // a privilege, which the operator can grant
        "53",    // disk, memory or connections have run out
        "55",    // a lock is not available, or the database takes no connections
        "57",    // a shutdown, a start-up or a cancelled statement
        "58",    // the server's own I/O
    ];
    PASSING.iter().any(|start| sqlstate.starts_with(start))
}
