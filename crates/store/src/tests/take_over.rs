//! From SQLite to Postgres.

use std::sync::Arc;

use object_store::{ObjectStore, memory::InMemory};

use super::support::*;
use crate::{
    take_over::schema::{self, Kind, Table},
    *,
};

/// Those of a server that starts on `postgres`, with the data directory of `sqlite`.
fn moving(sqlite: &Database, postgres: &Database, replica: &str) -> Options {
    Options {
        data_dir: sqlite.options().data_dir,
        replica: Some(sqlite.replica(replica)),
        ..postgres.options()
    }
}

async fn refusal(options: Options) -> String {
    let opened = Store::open(options).await;
    opened.map(drop).unwrap_err().to_string()
}

/// Its rows as text, in one order.
async fn contents(db: &Database, table: &Table) -> Vec<String> {
    let is_sqlite = db.options().database_url.is_none();
    let cells = table.columns.iter().map(|column| {
        let name = &column.name;
        let text = match column.kind {
            Kind::Serial | Kind::Number | Kind::Text => format!("CAST({name} AS TEXT)"),
            _ if is_sqlite => format!("nullif(lower(hex({name})), '')"),
            _ => format!("encode({name}, 'hex')"),
        };
        format!("coalesce({text}, 'NULL')")
    });
    let row = Vec::from_iter(cells).join(" || '|' || ");
    let mut rows = db.texts(&format!("SELECT {row} FROM {}", table.name)).await;
    rows.retain(|row| !row.starts_with("taken over"));
    rows.sort();
    rows
}

#[tokio::test]
async fn every_row_of_every_table_arrives_once() {
    let [sqlite, postgres] = databases().await;
    sqlite.open().await.close().await;
    let tables = schema::tables().await.unwrap();
    // A row's number is in each of its cells, so every reference holds. They fill more than one batch.
    for Table { name, columns } in &tables {
        let cells = columns.iter().map(|column| match column.kind {
            Kind::Serial | Kind::Number => "n",
            Kind::Text => "'é' || n",
            _ => "CAST(x'00ff' || n AS BLOB)",
        });
        let cells = Vec::from_iter(cells).join(", ");
        let numbers =
            "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 101)";
        sqlite
            .execute(&format!(
                "{numbers} INSERT INTO {name} SELECT {cells} FROM r"
            ))
            .await;
    }
    sqlite.execute("DELETE FROM ledger WHERE id > 90; UPDATE work SET command = NULL, pin = NULL WHERE id = 7").await;

    let start = async |replica| {
        Store::open(moving(&sqlite, &postgres, replica))
            .await
            .unwrap()
    };
    tokio::join!(start("a"), start("b"));
    let in_postgres = "pg_tables WHERE schemaname = 'public' AND tablename <> '_sqlx_migrations'";
    assert_eq!(postgres.count(in_postgres).await, tables.len() as i64);
    for table in &tables {
        let arrived = contents(&postgres, table).await;
        assert_eq!(arrived, contents(&sqlite, table).await, "{}", table.name);
    }
    assert_eq!(
        postgres
            .texts("SELECT nextval('ledger_id_seq')::text")
            .await,
        ["102"]
    );

    let [_, another] = databases().await;
    let refusal = refusal(moving(&sqlite, &another, "a")).await;
    assert!(refusal.contains("has moved to another"), "{refusal}");
}

#[tokio::test]
async fn what_the_generated_key_sealed_opens_on_another_replica() {
    let in_memory: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
    for bucket in [None, Some(in_memory)] {
        let [sqlite, postgres] = databases().await;
        let open = async |options| {
            let bucket = bucket.clone();
            Store::open(Options { bucket, ..options }).await.unwrap()
        };
        let keyless = || Options {
            encryption_keys: vec![],
            ..sqlite.options()
        };
        let before = open(keyless()).await;
        let run = add_run(&before, &pull(1)).await;
        let piece = NewPiece {
            digest: "digest".into(),
            bytes: b"plan".into(),
        };
        before.put_pieces(run, "bundle", 0, &[piece]).await.unwrap();
        before.put_state(run, "net", b"state".into()).await.unwrap();
        before.close().await;

        open(moving(&sqlite, &postgres, "a")).await;
        std::fs::remove_file(sqlite.options().data_dir.join("landfall.db.moved")).unwrap();
        for store in [open(postgres.options()).await, open(keyless()).await] {
            assert_eq!(store.piece("bundle", 0).await.unwrap().unwrap(), b"plan");
            assert_eq!(
                store.state(&pull(1), "net").await.unwrap().unwrap(),
                b"state"
            );
        }
    }
}

#[tokio::test]
async fn a_file_of_format_1_arrives_whole_or_not_at_all_and_stays_as_it_is() {
    let [sqlite, postgres] = databases().await;
    sqlite.execute(RELEASED_SQLITE).await;
    postgres.open().await;
    postgres
        .execute("ALTER TABLE work ADD CONSTRAINT cut_off CHECK (id < 0)")
        .await;
    let refusal = refusal(moving(&sqlite, &postgres, "a")).await;
    assert!(refusal.contains("cannot copy `work`"), "{refusal}");
    assert_eq!(postgres.count("locks").await, 0);

    postgres
        .execute("ALTER TABLE work DROP CONSTRAINT cut_off")
        .await;
    let store = Store::open(moving(&sqlite, &postgres, "a")).await.unwrap();
    assert_eq!(postgres.count("locks").await, sqlite.count("claims").await);
    assert!(
        store
            .view(&pull(7))
            .await
            .unwrap()
            .tracked()
            .await
            .unwrap()
            .is_some()
    );
    assert_eq!(sqlite.count("_sqlx_migrations").await, 1);
}

#[tokio::test]
async fn only_a_server_copies_and_only_into_an_unused_database() {
    let [sqlite, postgres] = databases().await;
    add_run(&sqlite.open().await, &pull(1)).await;
    let no_server = Options {
        replica: None,
        ..moving(&sqlite, &postgres, "a")
    };
    let refusal = refusal(no_server).await;
    assert!(refusal.contains("start the server first"), "{refusal}");

    add_run(&postgres.open().await, &pull(2)).await;
    Store::open(moving(&sqlite, &postgres, "a")).await.unwrap();
    assert_eq!(
        postgres.texts("SELECT id FROM scopes").await,
        [format!("{INFRA}#2")]
    );
}
