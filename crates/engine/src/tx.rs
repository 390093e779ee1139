//! One transaction on one scope: the model decides, and its effects are written with its state.

mod comments;
mod drift;
mod effects;

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
};

use anyhow::{Context, Result};
use landfall_core::ScopeId;
use landfall_model::{
    ScopeState, Stored, TrackedScope,
    locks::{LockTable, Resource},
};
use landfall_store::{Cached, Extent, Tx, now};

use crate::{Engine, queue::LeasedTask};

/// State, further work and messages change together or not at all. It never waits for anything but the database.
pub struct ScopeTx<'a> {
    engine: &'a Engine,
    pub db: Tx,
    pub state: ScopeState,
}

/// The scopes with a command under way, as this replica last saw them.
#[derive(Default)]
pub struct ScopeCache(Mutex<HashMap<ScopeId, Cached>>);

impl ScopeCache {
    fn all(&self) -> MutexGuard<'_, HashMap<ScopeId, Cached>> {
        self.0.lock().expect("no holder panics")
    }

    fn keep(&self, cached: Cached) {
        if !cached.stored.commands.is_empty() {
            self.all()
                .insert(cached.stored.tracked.scope().id(), cached);
        }
    }

    /// A command that another replica has ended leaves its scope here.
    pub fn clear(&self) {
        self.all().clear();
    }
}

async fn load(engine: &Engine, scope: &ScopeId) -> Result<(Tx, Option<Stored>)> {
    let mut db = engine.store.begin(scope).await?;
    let cached = engine.scope_cache.all().remove(db.scope_id());
    let stored = db.load(cached).await?;
    Ok((db, stored))
}

/// Reads a scope as it stands between two transactions. `None` when it is not on record.
pub async fn peek<T>(
    engine: &Engine,
    scope: &ScopeId,
    read: impl FnOnce(&Stored) -> T,
) -> Result<Option<T>> {
    let (db, Some(stored)) = load(engine, scope).await? else {
        return Ok(None);
    };
    let answer = read(&stored);
    engine.scope_cache.keep(db.roll_back(stored));
    Ok(Some(answer))
}

impl<'a> ScopeTx<'a> {
    fn new(engine: &'a Engine, db: Tx, stored: Stored) -> Self {
        let rules = engine.rules(db.scope_id().repo());
        Self {
            engine,
            db,
            state: ScopeState::new(stored, rules, now()),
        }
    }

    pub async fn begin(engine: &'a Engine, scope: &ScopeId) -> Result<Self> {
        let (db, stored) = load(engine, scope).await?;
        let stored = stored.with_context(|| format!("{scope} is not in the database"))?;
        Ok(Self::new(engine, db, stored))
    }

    /// `new` is what goes on record if the scope is not.
    pub async fn begin_or_create(engine: &'a Engine, new: TrackedScope) -> Result<Self> {
        let id = new.scope().id();
        let (db, stored) = load(engine, &id).await?;
        anyhow::ensure!(*db.scope_id() == id, "{} has just been renamed", id.repo());
        Ok(Self::new(
            engine,
            db,
            stored.unwrap_or_else(|| Stored::new(new)),
        ))
    }

    /// Begins the transaction that ends this task. `None` when the task has passed to another worker.
    pub async fn begin_and_ack(engine: &'a Engine, task: &LeasedTask) -> Result<Option<Self>> {
        Self::begin(engine, &task.scope).await?.ack(task).await
    }

    /// `None` when the task has passed to another worker.
    pub async fn ack(mut self, task: &LeasedTask) -> Result<Option<Self>> {
        Ok(self.db.complete(&task.lease).await?.then_some(self))
    }

    /// Lets the model see a part of the lock table, and stores what it changes there.
    pub async fn with_locks<T>(
        &mut self,
        named: &[Resource],
        extent: Extent,
        decide: impl FnOnce(&mut ScopeState, &mut LockTable) -> T,
    ) -> Result<T> {
        let mut locks = self.db.locks(named, extent).await?;
        let answer = decide(&mut self.state, &mut locks);
        self.db.save_locks(&mut locks).await?;
        Ok(answer)
    }

    /// Carries out the model's effects, of which the last is always to update the statuses.
    pub async fn commit(mut self) -> Result<()> {
        while let Some(effect) = self.state.next_effect() {
            self.carry_out(effect).await?;
        }
        let (stored, changed) = self.state.finish();
        let cached = self.db.save(stored, &changed).await?;
        self.db.commit().await?;
        self.engine.scope_cache.keep(cached);
        Ok(())
    }
}
