//! The tokens that stand for somebody who has signed in to the pages.

use std::time::Duration;

use anyhow::Result;
use landfall_model::Viewer;
use landfall_store::Store;
pub use landfall_store::{Pass, new_token};

use crate::Engine;

pub struct Sessions<'a>(&'a Store);

impl Engine {
    pub fn sessions(&self) -> Sessions<'_> {
        Sessions(&self.store)
    }
}

impl<'a> Sessions<'a> {
    /// For a command that has a store and no engine.
    pub fn new(store: &'a Store) -> Self {
        Self(store)
    }

    pub async fn issue(&self, kind: Pass, holder: &Viewer, life: Duration) -> Result<String> {
        Ok(self.0.issue_pass(kind, holder, life).await?)
    }

    pub async fn viewer(&self, token: &str) -> Result<Option<Viewer>> {
        Ok(self.0.session(token).await?)
    }

    /// Voids the pass, and returns its holder if it was valid until now.
    pub async fn take(&self, kind: Pass, token: &str) -> Result<Option<Viewer>> {
        Ok(self.0.take_pass(kind, token).await?)
    }
}
