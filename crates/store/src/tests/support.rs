//! Databases, and things to put into them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use landfall_core::{
    ProjectId, PullId, PullRequest, PullState, Scope, ScopeId, Secret, Sha,
    outcome::{Inventory, Managed},
};
use landfall_model::{
    CommandKind, CommandSpec, NewRun, ProjectSnapshot, PullProject, RunId, RunKind, RunRequest,
    StateRef, Stored, TrackedScope, estate::BranchProject, ledger::Posting,
};
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use crate::*;

pub const INFRA: &str = "localhost/acme/infra";
pub const RELEASED_SQLITE: &str =
    include_str!("../../../landfall/tests/it/upgrade/format-1/sqlite.sql");

/// An empty database, which no store has opened yet.
pub struct Database {
    dir: TempDir,
    postgres_url: Option<String>,
}

pub async fn databases() -> [Database; 2] {
    let admin =
        std::env::var("LANDFALL_TEST_POSTGRES").expect("scripts/test sets LANDFALL_TEST_POSTGRES");
    let name = format!("store_{}", uuid::Uuid::new_v4().simple());
    let mut connection = PgConnection::connect(&admin).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(&mut connection)
        .await
        .unwrap();
    let url = format!("{}/{name}", admin.rsplit_once('/').unwrap().0);
    [None, Some(url)].map(|postgres_url| Database {
        dir: TempDir::new().unwrap(),
        postgres_url,
    })
}

/// As the release of storage format 1 left them. The README beside the dumps tells their story.
pub async fn released_databases() -> [Database; 2] {
    let dumps = [
        RELEASED_SQLITE,
        include_str!("../../../landfall/tests/it/upgrade/format-1/postgres.sql"),
    ];
    let databases = databases().await;
    for (db, dump) in databases.iter().zip(dumps) {
        db.execute(dump).await;
    }
    databases
}

impl Database {
    pub fn options(&self) -> Options {
        Options {
            data_dir: self.dir.path().into(),
            database_url: self.postgres_url.clone().map(Secret::new),
            encryption_keys: vec![key("a")],
            ..Options::default()
        }
    }

    pub async fn open(&self) -> Store {
        Store::open(self.options()).await.unwrap()
    }

    pub fn replica(&self, name: &str) -> ReplicaId {
        ReplicaId::of(&self.dir.path().join(name)).unwrap()
    }

    async fn connect(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        let file = format!(
            "sqlite://{}/landfall.db?mode=rwc",
            self.dir.path().display()
        );
        let url = self.postgres_url.as_ref().unwrap_or(&file);
        AnyConnection::connect(url).await.unwrap()
    }

    pub async fn execute(&self, sql: &str) {
        let mut db = self.connect().await;
        let statements = sqlx::raw_sql(AssertSqlSafe(sql));
        statements.execute(&mut db).await.unwrap();
        db.close().await.unwrap();
    }

    /// The one column of a query, which must be text.
    pub async fn texts(&self, sql: &str) -> Vec<String> {
        let query = sqlx::query_scalar(AssertSqlSafe(sql));
        query.fetch_all(&mut self.connect().await).await.unwrap()
    }

    /// `rows` is what follows `FROM`.
    pub async fn count(&self, rows: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {rows}")));
        query.fetch_one(&mut self.connect().await).await.unwrap()
    }

    /// The holder of a lock and its line, as `scope hold`.
    pub async fn line(&self, resource: &str) -> Vec<String> {
        self.texts(&format!(
            "SELECT scope || ' ' || coalesce(hold, 'waits') FROM locks WHERE resource = '{resource}'
             ORDER BY hold IS NULL, position"
        ))
        .await
    }
}

pub fn key(letter: &str) -> Secret {
    Secret::new(letter.repeat(32))
}

pub fn sha(digit: char) -> Sha {
    digit.to_string().repeat(40).parse().unwrap()
}

pub fn pull_in(repo: &str, number: i64) -> ScopeId {
    let repo = repo.parse().unwrap();
    PullId { repo, number }.into()
}

pub fn pull(number: i64) -> ScopeId {
    pull_in(INFRA, number)
}

pub fn project_id(dir: &str) -> ProjectId {
    ProjectId {
        dir: dir.parse().unwrap(),
        ..ProjectId::default()
    }
}

/// Every one has the same head.
pub fn scope(id: &ScopeId, state: PullState) -> Scope {
    match id {
        ScopeId::Pull(id) => Scope::Pull(PullRequest {
            id: id.clone(),
            url: String::new(),
            author: "author".into(),
            body: String::new(),
            state,
            draft: false,
            labels: vec![],
            head: sha('a'),
            head_branch: "change".into(),
            head_repo: Some(id.repo.name.clone()),
            base_branch: "main".into(),
        }),
        ScopeId::Branch(id) => Scope::Branch(landfall_core::BranchRun {
            id: id.clone(),
            git_ref: "main".into(),
            head: sha('a'),
            base_branch: "main".into(),
            reconciles: false,
        }),
    }
}

pub fn stored(id: &ScopeId, state: PullState) -> Stored {
    Stored::new(TrackedScope::new(scope(id, state), None))
}

/// `state` is the digest of its state's address.
pub fn snapshot(dir: &str, state: Option<&str>) -> Arc<ProjectSnapshot> {
    let project = json!({
        "id": project_id(dir),
        "autoplan": true,
        "plan_requirements": [],
        "apply_requirements": [],
        "import_requirements": [],
        "execution_order_group": 0,
        "depends_on": [],
        "locking": "on_plan",
        "policy_check": "off",
        "apply_mode": "before_merge",
        "delete_source_branch_on_merge": false,
        "silence_plan_comments": false,
        "silence_apply_comments": false,
    });
    let snapshot = json!({
        "project": project,
        "head": sha('a'),
        "base_branch": "main",
        "revision": {"head": sha('a'), "base": sha('b'), "commit": sha('c')},
        "presence": "head",
        "reasons": [],
        "extra_args": [],
        "version": landfall_core::version::VersionRequest::default(),
        "inputs": [],
        "fingerprint": "",
        "findings": [],
        "has_backend": true,
        "state": state,
        "former_ids": [],
    });
    serde_json::from_value(snapshot).unwrap()
}

pub fn project(dir: &str, state: Value) -> PullProject {
    let project = json!({
        "snapshot": snapshot(dir, None),
        "state": state,
        "is_reached": true,
        "upstream": [],
        "locks": [],
        "policy_approvals": [],
    });
    serde_json::from_value(project).unwrap()
}

pub fn branch_project(repo: &str, id: &ProjectId) -> BranchProject {
    BranchProject {
        state: StateRef {
            repo: repo.parse().unwrap(),
            project: id.clone(),
            state: None,
            reported: None,
        },
        former_ids: vec![],
        likely: None,
        branch: "main".into(),
        fingerprint: Some(String::new()),
        first_fingerprint: Some(String::new()),
        has_local_state: false,
        choice: Err(String::new()),
        providers: Default::default(),
        modules: vec![],
        reads: vec![],
    }
}

pub fn managed(address: &str, id: &str) -> Managed {
    let kind = address.rsplit('.').nth(1).unwrap_or_default();
    Managed {
        address: address.into(),
        kind: kind.into(),
        id: Some(id.into()),
        arn: None,
    }
}

/// What a drift check posts.
pub fn listing(resources: Vec<Managed>) -> Posting {
    Posting::Listed {
        inventory: Inventory {
            resources,
            ..Inventory::default()
        },
        since: now(),
    }
}

/// The addresses on the first page.
pub async fn search(store: &Store, repos: &Repos, text: &str) -> Vec<String> {
    let window = Window {
        from: None,
        size: 50,
    };
    let found = store.find_resources(repos, text, window).await.unwrap();
    Vec::from_iter(found.items.into_iter().map(|it| it.resource.address))
}

/// Stores a scope as it is given, with all its projects.
pub async fn put(store: &Store, stored: Stored) -> Cached {
    let mut tx = store.begin(&stored.tracked.scope().id()).await.unwrap();
    let projects: BTreeSet<_> = stored.projects.keys().cloned().collect();
    let cached = tx.save(stored, &projects).await.unwrap();
    tx.commit().await.unwrap();
    cached
}

pub fn autoplan(id: &ScopeId) -> Arc<CommandSpec> {
    Arc::new(CommandSpec {
        kind: CommandKind::Autoplan,
        user: "author".into(),
        scope: scope(id, PullState::Open),
    })
}

/// A run that waits, of a new command.
pub async fn add_run(store: &Store, id: &ScopeId) -> RunId {
    let mut tx = store.begin(id).await.unwrap();
    let run = NewRun {
        command: tx.add_command(autoplan(id)).await.unwrap().id,
        position: 0,
        wave: 0,
        request: RunRequest {
            project: snapshot("net", None),
            kind: RunKind::Version,
        },
        result: None,
    };
    let run = tx.add_run(&run).await.unwrap();
    tx.commit().await.unwrap();
    run
}

pub fn work(lane: &str, task: landfall_model::Task) -> Work {
    Work {
        queue: Queue::Outbox,
        scope: pull(1),
        lane: lane.into(),
        rank: Rank::Usual,
        is_urgent: false,
        command: None,
        quota: None,
        delay: Duration::ZERO,
        task,
    }
}
