//! The trip to GitHub or an OpenID Connect provider, and back.

use axum::{
    http::HeaderMap,
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use landfall_core::Secret;
use landfall_engine::{Engine, encode, new_token};
use landfall_forge::{Forge, ForgeError, GitHub, github::Grant};
use landfall_model::Viewer;
use openidconnect::{CsrfToken, Nonce, PkceCodeChallenge, PkceCodeVerifier};
use percent_encoding::percent_decode_str;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use url::Url;

use super::{
    ATTEMPT_COOKIE, ATTEMPT_LIFE, begin_session, oidc::Issuer, refusal, set_cookie, try_again,
};
use crate::{Problem, auth, site::Visit};

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Provider {
    Github,
    Oidc,
}

impl Provider {
    fn client_id(self, engine: &Engine) -> Result<&str, Problem> {
        let id = match self {
            Self::Github => &engine.settings.sign_in.gh_oauth_client_id,
            Self::Oidc => &engine.settings.sign_in.oidc_client_id,
        };
        id.as_deref()
            .ok_or_else(|| Problem::not_found("this way of signing in is not set up"))
    }

    fn callback(self, engine: &Engine) -> String {
        format!(
            "{}/sign-in/{}/callback",
            engine.settings.server.atlantis_url,
            format!("{self:?}").to_lowercase()
        )
    }
}

/// One trip to a provider. Its state, nonce and verifier all come from a secret in the browser's cookie, so nothing
/// is stored for somebody who has not signed in yet.
pub struct Attempt<'a> {
    provider: Provider,
    secret: &'a str,
    pub client_id: &'a str,
    pub callback: String,
}

impl<'a> Attempt<'a> {
    fn new(engine: &'a Engine, provider: Provider, secret: &'a str) -> Result<Self, Problem> {
        Ok(Self {
            provider,
            secret,
            client_id: provider.client_id(engine)?,
            callback: provider.callback(engine),
        })
    }

    fn derive(&self, purpose: &str) -> String {
        let text = format!("{purpose} {:?} {}", self.provider, self.secret);
        URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
    }

    pub fn state(&self) -> CsrfToken {
        CsrfToken::new(self.derive("state"))
    }

    pub fn nonce(&self) -> Nonce {
        Nonce::new(self.derive("nonce"))
    }

    pub fn verifier(&self) -> PkceCodeVerifier {
        PkceCodeVerifier::new(self.derive("verifier"))
    }

    pub fn challenge(&self) -> PkceCodeChallenge {
        PkceCodeChallenge::from_code_verifier_sha256(&self.verifier())
    }

    async fn page(&self, engine: &Engine) -> Result<Url, Problem> {
        Ok(match self.provider {
            Provider::Oidc => Issuer::discover(&engine.settings.sign_in, self)
                .await?
                .page(),
            Provider::Github => {
                let mut page = github(engine)?.authorization_page();
                page.query_pairs_mut().extend_pairs([
                    ("client_id", self.client_id),
                    ("redirect_uri", &self.callback),
                    ("state", self.state().secret()),
                    ("code_challenge", self.challenge().as_str()),
                    ("code_challenge_method", "S256"),
                ]);
                page
            }
        })
    }

    async fn viewer(&self, engine: &Engine, arrival: Arrival) -> Result<Viewer, Problem> {
        let state = Secret::new(self.state().into_secret());
        if self.secret.is_empty() || !state.matches(arrival.state.as_bytes()) {
            return Err(refusal(
                "this sign-in has expired, or began in another browser or at an address other than --atlantis-url",
            ));
        }
        let code = arrival.code.ok_or_else(|| match arrival.error.as_str() {
            "access_denied" => refusal("the sign-in was cancelled, or the provider denied it"),
            error => refusal(format!("the provider refused: {error}")),
        })?;
        match self.provider {
            Provider::Github => self.account(engine, &code).await,
            Provider::Oidc => {
                let issuer = Issuer::discover(&engine.settings.sign_in, self).await?;
                issuer.member(code).await
            }
        }
    }

    async fn account(&self, engine: &Engine, code: &str) -> Result<Viewer, Problem> {
        let github = github(engine)?;
        let client_secret = engine.settings.sign_in.gh_oauth_client_secret.clone();
        let grant = Grant {
            client_id: self.client_id,
            client_secret: &client_secret.unwrap_or_else(|| Secret::new("")),
            code,
            verifier: &self.verifier().into_secret(),
            redirect_uri: &self.callback,
        };
        let login = github.visitor(grant).await.map_err(|error| match error {
            ForgeError::Refused(why) => refusal(why),
            other => anyhow::Error::from(other).into(),
        })?;
        Ok(Viewer::Account {
            host: github.host().to_owned(),
            login,
        })
    }
}

fn github(engine: &Engine) -> Result<GitHub, Problem> {
    Ok(GitHub::new(&engine.settings.github).map_err(anyhow::Error::from)?)
}

#[derive(Deserialize)]
struct Departure {
    provider: Provider,
    #[serde(default)]
    next: String,
}

pub async fn depart(visit: Visit) -> Result<Response, Problem> {
    let engine = &visit.engine;
    let Departure { provider, next } = visit.parameters()?;
    let secret = new_token();
    let page = match Attempt::new(engine, provider, &secret)?.page(engine).await {
        Ok(page) => page,
        Err(problem) => return try_again(&visit, problem, &next),
    };
    let value = format!("{secret}.{}", encode(&next));
    let cookie = set_cookie(engine, ATTEMPT_COOKIE, &value, Some(ATTEMPT_LIFE));
    Ok(([cookie], Redirect::to(page.as_str())).into_response())
}

#[derive(Deserialize)]
struct Arrival {
    provider: Provider,
    #[serde(default)]
    state: String,
    code: Option<String>,
    #[serde(default)]
    error: String,
}

pub async fn arrive(visit: Visit, headers: HeaderMap) -> Result<Response, Problem> {
    let engine = &visit.engine;
    let arrival: Arrival = visit.parameters()?;
    let (secret, next) = auth::cookie(&headers, ATTEMPT_COOKIE)
        .and_then(|it| it.split_once('.'))
        .unwrap_or_default();
    let next = percent_decode_str(next).decode_utf8_lossy();
    let attempt = Attempt::new(engine, arrival.provider, secret)?;
    match attempt.viewer(engine, arrival).await {
        Ok(viewer) => begin_session(&visit, viewer, &next).await,
        Err(problem) => try_again(&visit, problem, &next),
    }
}
