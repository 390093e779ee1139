//! A GitHub App: its key signs for short-lived tokens, one per installation.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use landfall_core::{RepoName, Secret};
use ring::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::site::Site;
use crate::{Access, ForgeError, Result, found, rest::Call};

pub struct App {
    id: u64,
    key: RsaKeyPair,
    /// If unset, each repository is served by the installation that covers it.
    installation: Option<u64>,
    /// By lower-case account, since an account installs an App once.
    accounts: Mutex<HashMap<(String, Access), Slot>>,
}

/// Locked while its token is renewed, so that a burst of calls asks only once.
type Slot = Arc<tokio::sync::Mutex<Option<Token>>>;

struct Token {
    secret: Secret,
    renew_at: Timestamp,
}

impl App {
    pub fn new(id: u64, pem: &Secret, installation: Option<u64>) -> Result<Self> {
        let key = match PrivateKeyDer::from_pem_slice(super::trimmed(pem.expose()).as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(der)) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let mistake = "--gh-app-key or --gh-app-key-file must hold an RSA private key in PEM form, as GitHub issues it";
        let key = key.ok_or_else(|| ForgeError::Refused(mistake.to_owned()))?;
        Ok(Self {
            id,
            key,
            installation,
            accounts: Mutex::default(),
        })
    }

    /// A token for the installation that covers `repo`, and never the one that was `rejected`.
    pub async fn token(
        &self,
        site: &Site,
        repo: &RepoName,
        access: Access,
        rejected: Option<&Secret>,
    ) -> Result<Secret> {
        let slot = {
            let mut accounts = self.accounts.lock().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(
                accounts
                    .entry((repo.owner().to_ascii_lowercase(), access))
                    .or_default(),
            )
        };
        let mut slot = slot.lock().await;
        let is_rejected =
            |token: &Token| rejected.is_some_and(|secret| secret.expose() == token.secret.expose());
        match &*slot {
            Some(token) if Timestamp::now() < token.renew_at && !is_rejected(token) => {
                Ok(token.secret.clone())
            }
            _ => Ok(slot
                .insert(self.new_token(site, repo, access).await?)
                .secret
                .clone()),
        }
    }

    /// Names the installation that covers `repo`, without asking for its number.
    pub fn installation_name(&self, repo: &RepoName) -> String {
        match self.installation {
            Some(number) => number.to_string(),
            None => repo.owner().to_ascii_lowercase(),
        }
    }

    pub async fn slug(&self, site: &Site) -> Result<String> {
        #[derive(Deserialize)]
        struct Described {
            slug: String,
        }
        Ok(self.ask::<Described>(site, site.rest(["app"])).await?.slug)
    }

    /// Fails unless some installation, or the configured one, can be used.
    pub async fn check_installed(&self, site: &Site) -> Result<()> {
        if let Some(installation) = self.installation {
            return self.issue(site, installation, Access::Read).await.map(drop);
        }
        let installations: Vec<Installation> =
            self.ask(site, site.rest(["app", "installations"])).await?;
        if installations.is_empty() {
            return Err(ForgeError::Refused(format!(
                "GitHub App {} is not installed anywhere",
                self.id
            )));
        }
        Ok(())
    }

    async fn new_token(&self, site: &Site, repo: &RepoName, access: Access) -> Result<Token> {
        let installation = match self.installation {
            Some(installation) => installation,
            // Looked up at each renewal, because installing the App again changes the number.
            None => {
                let call = site.rest(["repos", repo.owner(), repo.name(), "installation"]);
                let missing = || {
                    ForgeError::NotFound(format!(
                        "GitHub App {} is not installed on {repo}",
                        self.id
                    ))
                };
                found(self.ask::<Installation>(site, call).await)?
                    .ok_or_else(missing)?
                    .id
            }
        };
        self.issue(site, installation, access).await
    }

    async fn issue(&self, site: &Site, installation: u64, access: Access) -> Result<Token> {
        #[derive(Deserialize)]
        struct Issued {
            token: Secret,
            expires_at: Timestamp,
        }
        let scope = match access {
            Access::Read => json!({"permissions": {"contents": "read"}}),
            Access::Write => json!({}),
        };
        let call = site
            .rest([
                "app",
                "installations",
                &installation.to_string(),
                "access_tokens",
            ])
            .post(scope);
        let issued: Issued = self.ask(site, call).await.map_err(|error| match error {
            // A suspended or mistyped installation is a credential to mend, and no answer to the caller's question.
            ForgeError::NotFound(text) | ForgeError::Refused(text) => ForgeError::Unavailable(text),
            other => other,
        })?;
        // Renewing at half time leaves a run that is handed the token at least half an hour.
        let now = Timestamp::now();
        Ok(Token {
            secret: issued.token,
            renew_at: now + issued.expires_at.duration_since(now) / 2,
        })
    }

    async fn ask<T: DeserializeOwned>(&self, site: &Site, call: Call) -> Result<T> {
        site.send("the App itself", &call, &self.jwt()?)
            .await?
            .success()?
            .json()
    }

    fn jwt(&self) -> Result<String> {
        // Dated a minute back and short of the ten minutes allowed, in case the clocks differ.
        let now = Timestamp::now().as_second();
        let claims = json!({"iat": now - 60, "exp": now + 480, "iss": self.id.to_string()});
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
        let signed = parts
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(
                &RSA_PKCS1_SHA256,
                &SystemRandom::new(),
                signed.as_bytes(),
                &mut signature,
            )
            .map_err(|_| ForgeError::Refused("the GitHub App's key cannot sign".to_owned()))?;
        Ok(format!(
            "{signed}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(signature)
        ))
    }
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}
