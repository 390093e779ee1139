//! Creating a GitHub App from a manifest.

use landfall_core::Secret;
use ring::hmac;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::GitHub;
use crate::{ForgeError, Result, http};

/// A form that the operator's browser posts to GitHub.
pub struct AppForm {
    pub action: Url,
    /// The value of the form's `manifest` field.
    pub manifest: String,
}

#[derive(Debug, Deserialize)]
pub struct NewApp {
    pub id: u64,
    pub slug: String,
    pub html_url: String,
    pub pem: Secret,
    pub webhook_secret: Secret,
}

impl GitHub {
    /// GitHub sends the browser back to `/github-app/exchange-code` with a code and the form's `state`.
    pub fn app_form(&self, server: &Url) -> AppForm {
        let owner = self
            .organization
            .iter()
            .flat_map(|name| ["organizations", name]);
        let mut action = self.site.page(owner.chain(["settings", "apps", "new"]));
        action
            .query_pairs_mut()
            .append_pair("state", self.setup_state().expose());
        let base = server.as_str().trim_end_matches('/');
        // GitHub allows 34 characters.
        let name: String = format!("Landfall {}", server.host_str().unwrap_or_default())
            .chars()
            .take(34)
            .collect();
        let manifest = json!({
            "name": name,
            "description": format!("Plans and applies Terraform from pull requests, at {base}"),
            "url": base,
            "redirect_url": format!("{base}/github-app/exchange-code"),
            "hook_attributes": {"url": format!("{base}/events"), "active": true},
            "public": false,
            "default_events": ["issue_comment", "merge_group", "pull_request", "push"],
            "default_permissions": {
                "actions": "read",
                "checks": "read",
                "contents": "write",
                "issues": "write",
                "members": "read",
                "merge_queues": "read",
                "pull_requests": "write",
                "statuses": "write",
            },
        });
        AppForm {
            action,
            manifest: format!("{manifest:#}"),
        }
    }

    /// The code works once, and is itself the credential.
    pub async fn exchange_code(&self, code: &str, state: &str) -> Result<NewApp> {
        if !self.setup_state().matches(state.as_bytes()) {
            return Err(ForgeError::Refused(
                "this code did not come by way of /github-app/setup".to_owned(),
            ));
        }
        let call = self
            .site
            .rest(["app-manifests", code, "conversions"])
            .post(json!({}));
        http::send(
            self.site.request(&call),
            "exchanging the code for the App's key".to_owned(),
        )
        .await?
        .success()?
        .json()
    }

    /// Keeps a link from showing the operator a stranger's App. Every replica derives the same one.
    fn setup_state(&self) -> Secret {
        let secret = self.webhook_secret.as_ref().map_or("", Secret::expose);
        Secret::new(hex::encode(hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
            b"app setup",
        )))
    }
}
