//! The tokens that stand for somebody who has signed in to the pages.

use std::time::Duration;

use anyhow::{Context, Result};
use landfall_core::{Secret, settings::Settings};
use landfall_model::Viewer;
use landfall_store::Store;
pub use landfall_store::{Pass, new_token};

use crate::Engine;

const LINK_HOLDER: &str = "(admin link)";

pub struct Sessions<'a> {
    store: &'a Store,
    settings: &'a Settings,
}

impl Engine {
    pub fn sessions(&self) -> Sessions<'_> {
        Sessions::new(&self.store, &self.settings)
    }
}

impl<'a> Sessions<'a> {
    /// For a command that has a store and no engine.
    pub fn new(store: &'a Store, settings: &'a Settings) -> Self {
        Self { store, settings }
    }

    /// The settings that vouch for this viewer, unless that way of signing in is off. A session ends when they change.
    fn basis(&self, viewer: &Viewer) -> Option<String> {
        let Settings {
            web,
            sign_in,
            github,
            ..
        } = self.settings;
        let secret = |secret: &'a Option<Secret>| secret.as_ref().map_or("", Secret::expose);
        let parts: &[&str] = match viewer {
            Viewer::Operator { name } if *name == web.web_username && web.web_basic_auth => {
                &[name, secret(&web.web_password)]
            }
            Viewer::Operator { name } if name == LINK_HOLDER => &[],
            Viewer::Operator { .. } => return None,
            Viewer::Account { .. } => &[
                &github.gh_hostname,
                sign_in.gh_oauth_client_id.as_ref()?,
                secret(&sign_in.gh_oauth_client_secret),
            ],
            Viewer::Member { .. } => &[
                sign_in.oidc_issuer.as_ref()?,
                sign_in.oidc_client_id.as_ref()?,
                secret(&sign_in.oidc_client_secret),
                &sign_in.oidc_groups_claim,
                &sign_in.oidc_roles_claim,
            ],
        };
        Some(parts.join("\0"))
    }

    async fn issue(&self, kind: Pass, holder: Viewer, life: Duration) -> Result<String> {
        let basis = self
            .basis(&holder)
            .context("that way of signing in is off")?;
        Ok(self.store.issue_pass(kind, holder, &basis, life).await?)
    }

    pub async fn begin(&self, viewer: Viewer, life: Duration) -> Result<String> {
        self.issue(Pass::Session, viewer, life).await
    }

    pub async fn admin_link(&self, life: Duration) -> Result<String> {
        let name = LINK_HOLDER.to_owned();
        self.issue(Pass::Link, Viewer::Operator { name }, life)
            .await
    }

    pub async fn viewer(&self, token: &str) -> Result<Option<Viewer>> {
        Ok(self.store.session(token, |it| self.basis(it)).await?)
    }

    /// For start-up, so that neither a replica with the earlier settings nor a return to them revives a session.
    pub async fn end_outdated(&self) -> Result<()> {
        Ok(self.store.end_sessions_without(|it| self.basis(it)).await?)
    }

    /// Voids the pass, and returns its holder if it was valid until now.
    pub async fn take(&self, kind: Pass, token: &str) -> Result<Option<Viewer>> {
        Ok(self.store.take_pass(kind, token).await?)
    }
}
