//! What was last done to each state.

use std::collections::HashMap;

use landfall_core::{OutputsRead, ProjectId, RepoId, Scope, StateAddress, StateOwner};
use landfall_model::{
    ProjectSnapshot, StateRef,
    estate::is_read_of,
    ledger::{Entry, Posting},
};
use sqlx::{AnyConnection, Row, any::AnyRow};

use crate::{
    Result, Store, Tx, View, document, estate, json, keys::place_key, listing::Select, now,
    resources,
};

/// The most values of one list in a statement.
pub(crate) const MOST_AT_ONCE: usize = 500;

/// An entry with its row's id.
pub(crate) struct Booked {
    pub id: i64,
    pub entry: Entry,
}

/// Some entries, among which those of many states can be looked up.
#[derive(Default)]
pub(crate) struct Pages {
    pub all: Vec<Booked>,
    by_key: HashMap<String, Vec<usize>>,
}

fn keys(state: &StateRef) -> impl Iterator<Item = String> {
    std::iter::once(place_key(&state.repo, &state.project)).chain(state.state.clone())
}

impl Pages {
    pub async fn of(states: &[&StateRef], db: &mut AnyConnection) -> Result<Self> {
        let mut rows = Vec::new();
        for some in states.chunks(MOST_AT_ONCE) {
            let select = || Select::new("SELECT id, document FROM ledger WHERE 1 = 1");
            let places = some.iter().map(|it| place_key(&it.repo, &it.project));
            rows.extend(select().among("place", places).rows_in(db).await?);
            let addresses: Vec<_> = some.iter().filter_map(|it| it.state.clone()).collect();
            if !addresses.is_empty() {
                rows.extend(select().among("address", addresses).rows_in(db).await?);
            }
        }
        rows.sort_by_cached_key(|row| row.get::<i64, _>("id"));
        rows.dedup_by_key(|row| row.get::<i64, _>("id"));
        let mut pages = Self::default();
        for row in &rows {
            let booked = booked(row)?;
            for key in keys(&booked.entry.state) {
                pages.by_key.entry(key).or_default().push(pages.all.len());
            }
            pages.all.push(booked);
        }
        Ok(pages)
    }

    /// Its index in [`Pages::all`]. Where several may be this state, the one that is most like it.
    pub fn position(&self, state: &StateRef) -> Option<usize> {
        let near = keys(state)
            .filter_map(|key| self.by_key.get(&key))
            .flatten()
            .copied();
        near.filter(|&at| self.all[at].entry.state.may_be(state))
            .max_by_key(|&at| {
                let entry = &self.all[at].entry;
                let has_its_address = state.state.is_some() && entry.state.state == state.state;
                (
                    has_its_address,
                    entry.state.project == state.project,
                    entry.touched_at,
                )
            })
    }

    pub fn entry(&self, state: &StateRef) -> Option<&Entry> {
        Some(&self.all[self.position(state)?].entry)
    }
}

fn booked(row: &AnyRow) -> Result<Booked> {
    Ok(Booked {
        id: row.try_get("id")?,
        entry: document(row, "document")?,
    })
}

/// Under the project's own name, or one that it has had.
async fn find(
    repo: &RepoId,
    project: &ProjectSnapshot,
    db: &mut AnyConnection,
) -> Result<Option<Booked>> {
    let named = |id: &ProjectId| StateRef {
        project: id.clone(),
        ..project.state_ref(repo)
    };
    let states: Vec<_> = project.ids().map(named).collect();
    let mut pages = Pages::of(&Vec::from_iter(&states), db).await?;
    let position = states.iter().find_map(|it| pages.position(it));
    Ok(position.map(|at| pages.all.swap_remove(at)))
}

/// Returns its id.
pub(crate) async fn save(id: Option<i64>, entry: &Entry, db: &mut AnyConnection) -> Result<i64> {
    let statement = match id {
        None => "INSERT INTO ledger (repo, place, address, likely, scope, document) VALUES ($1, $2, $3, $4, $5, $6) RETURNING id",
        Some(_) => "UPDATE ledger SET repo = $1, place = $2, address = $3, likely = $4, scope = $5, document = $6
                    WHERE id = $7 RETURNING id",
    };
    let state = &entry.state;
    let mut query = sqlx::query_scalar(statement)
        .bind(state.repo.to_string())
        .bind(place_key(&state.repo, &state.project))
        .bind(state.address().map(str::to_owned))
        .bind(entry.likely.as_ref().map(|it| it.name.clone()))
        .bind(entry.last.as_ref().map(|it| it.scope.to_string()))
        .bind(json(entry)?);
    if let Some(id) = id {
        query = query.bind(id);
    }
    Ok(query.fetch_one(db).await?)
}

impl View {
    pub async fn ledger_entry(&mut self, project: &ProjectSnapshot) -> Result<Option<Entry>> {
        let repo = self.scope.repo().clone();
        Ok(find(&repo, project, self.db()).await?.map(|it| it.entry))
    }

    /// Whether another scope has changed outputs that the project reads, at `since` or later.
    pub async fn has_newer_outputs(
        &mut self,
        project: &ProjectSnapshot,
        since: i64,
    ) -> Result<bool> {
        let scope = self.scope.clone();
        let is_used = |it: &&OutputsRead| it.outputs.as_ref().is_none_or(|names| !names.is_empty());
        for read in project.reads.iter().filter(is_used) {
            let select = Select::new("SELECT document FROM ledger WHERE 1 = 1");
            let select = match &read.from {
                StateOwner::Address(address) => {
                    select.and("likely = ?", Some(address.name.clone()))
                }
                StateOwner::Dir(dir) => select
                    .and("repo = ?", Some(scope.repo().to_string()))
                    .containing("place LIKE ?", Some(format!(" {dir}/"))),
            };
            for row in select.rows_in(self.db()).await? {
                let entry: Entry = document(&row, "document")?;
                if is_read_of(read, scope.repo(), &entry.state, entry.likely.as_ref())
                    && entry.has_newer_outputs(&scope, since)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The entries of this scope's repository.
    pub async fn ledger(&mut self) -> Result<Vec<Entry>> {
        Select::new("SELECT document FROM ledger WHERE 1 = 1")
            .and("repo = ?", Some(self.scope.repo().to_string()))
            .rows_in(self.db())
            .await?
            .iter()
            .map(|row| document(row, "document"))
            .collect()
    }
}

impl Tx {
    pub async fn post(&mut self, project: &ProjectSnapshot, posting: Posting) -> Result<()> {
        let scope = self.scope.clone();
        let is_news = !matches!(posting, Posting::Began { .. } | Posting::Listed { .. });
        let (id, inventory) = self
            .amend(project, is_news, |entry| {
                entry.post(&scope, project, posting, now())
            })
            .await?;
        match inventory {
            Some(inventory) => resources::replace(id, &inventory.resources, self.db()).await,
            None => Ok(()),
        }
    }

    /// Changes the entry of a project's state, which is made if there is none.
    pub async fn amend_ledger<T>(
        &mut self,
        project: &ProjectSnapshot,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Result<T> {
        Ok(self.amend(project, true, change).await?.1)
    }

    async fn amend<T>(
        &mut self,
        project: &ProjectSnapshot,
        bears_on_estate: bool,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Result<(i64, T)> {
        self.go_alone().await?;
        let repo = self.scope.repo().clone();
        let (id, mut entry) = match find(&repo, project, self.db()).await? {
            Some(Booked { id, entry }) => (Some(id), entry),
            None => (None, Entry::new(project.state_ref(&repo))),
        };
        let answer = change(&mut entry);
        let id = save(id, &entry, self.db()).await?;
        if bears_on_estate {
            estate::reassess(&entry.state, self.db()).await?;
        }
        Ok((id, answer))
    }

    /// For the states that this pull request was the last to change.
    pub async fn follow_pull(&mut self, pull: &Scope) -> Result<()> {
        self.go_alone().await?;
        let select = Select::new("SELECT id, document FROM ledger WHERE 1 = 1")
            .and("scope = ?", Some(self.key.clone()));
        for row in select.rows_in(self.db()).await? {
            let Booked { id, mut entry } = booked(&row)?;
            entry.follow(pull);
            save(Some(id), &entry, self.db()).await?;
            estate::reassess(&entry.state, self.db()).await?;
        }
        Ok(())
    }

    /// Changes the entry of a state, if it has one. The estate is left to [`Tx::replace_estate`].
    pub async fn correct_ledger(
        &mut self,
        state: &StateRef,
        change: impl FnOnce(&mut Entry),
    ) -> Result<()> {
        self.go_alone().await?;
        let mut pages = Pages::of(&[state], self.db()).await?;
        if let Some(at) = pages.position(state) {
            let Booked { id, entry } = &mut pages.all[at];
            change(entry);
            save(Some(*id), entry, self.db()).await?;
        }
        Ok(())
    }
}

impl Store {
    /// The entries, of any repository, whose addresses have the name of one of these, or have one of these digests.
    pub async fn ledger_like(
        &self,
        addresses: &[&StateAddress],
        digests: &[&str],
    ) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for some in digests.chunks(MOST_AT_ONCE) {
            let select = Select::new("SELECT document FROM ledger WHERE 1 = 1");
            let select = select.among("address", some.iter().map(|it| it.to_string()));
            entries.extend(select.documents(self).await?);
        }
        for some in addresses.chunks(MOST_AT_ONCE) {
            let select = Select::new("SELECT document FROM ledger WHERE 1 = 1");
            entries.extend(
                select
                    .among("likely", some.iter().map(|it| it.name.clone()))
                    .documents(self)
                    .await?,
            );
        }
        Ok(entries)
    }
}
