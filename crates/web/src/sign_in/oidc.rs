//! OpenID Connect's authorization code flow.
//!
//! The ID token comes straight from the token endpoint, over TLS and with no redirect. That stands in for its
//! signature (OpenID Connect Core 1.0, section 3.1.3.7), so there are no keys to fetch and no algorithms to choose.

use anyhow::{Context, ensure};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use landfall_core::{Secret, settings::SignInSettings};
use landfall_engine::encode;
use landfall_model::Viewer;
use reqwest::{Client, RequestBuilder, Url, header::CONTENT_TYPE, redirect::Policy};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::refusal;
use crate::Problem;

const CLOCK_SKEW_IN_SECONDS: f64 = 60.0;

pub struct Issuer<'a> {
    settings: &'a SignInSettings,
    client: Client,
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    userinfo_endpoint: Option<Url>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Exchanged {
    Tokens {
        id_token: Secret,
        access_token: Secret,
    },
    Refusal {
        error: String,
    },
}

async fn fetch<T: DeserializeOwned>(request: RequestBuilder, what: &str) -> anyhow::Result<T> {
    let reply = request
        .send()
        .await
        .with_context(|| format!("asking --oidc-issuer for {what}"))?;
    let status = reply.status();
    reply
        .json()
        .await
        .with_context(|| format!("--oidc-issuer answered {status}, and not with {what}"))
}

/// A claim may be one string or a list.
fn strings(claim: &Value) -> impl Iterator<Item = &str> {
    claim
        .as_array()
        .map_or(std::slice::from_ref(claim), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
}

impl<'a> Issuer<'a> {
    pub async fn discover(settings: &'a SignInSettings) -> anyhow::Result<Self> {
        let issuer = settings
            .oidc_issuer
            .as_deref()
            .unwrap_or_default()
            .trim_end_matches('/');
        let client =
            landfall_https::client(Client::builder().https_only(true).redirect(Policy::none()))?;
        let metadata: Metadata = fetch(
            client.get(format!("{issuer}/.well-known/openid-configuration")),
            "its configuration",
        )
        .await?;
        ensure!(
            metadata.issuer.trim_end_matches('/') == issuer,
            "--oidc-issuer calls itself {}",
            metadata.issuer
        );
        Ok(Self {
            settings,
            client,
            metadata,
        })
    }

    pub fn page(self, nonce: &str) -> Url {
        let others = self
            .settings
            .oidc_scopes
            .iter()
            .map(|scope| scope.trim())
            .filter(|scope| *scope != "openid");
        let scope = ["openid"]
            .into_iter()
            .chain(others)
            .collect::<Vec<_>>()
            .join(" ");
        let mut page = self.metadata.authorization_endpoint;
        page.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("scope", &scope),
            ("nonce", nonce),
        ]);
        page
    }

    pub async fn member(
        &self,
        client_id: &str,
        code: &str,
        verifier: &str,
        callback: &str,
        nonce: &str,
    ) -> Result<Viewer, Problem> {
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", callback),
        ];
        let mut request = self.client.post(self.metadata.token_endpoint.clone());
        let methods = self.metadata.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic = methods
            .is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"));
        match self
            .settings
            .oidc_client_secret
            .as_ref()
            .map(Secret::expose)
        {
            Some(secret) if takes_basic => {
                request = request.basic_auth(encode(client_id), Some(encode(secret)))
            }
            secret => form.extend(
                [("client_id", client_id)]
                    .into_iter()
                    .chain(secret.map(|it| ("client_secret", it))),
            ),
        }
        let form: Vec<_> = form
            .into_iter()
            .map(|(name, value)| format!("{name}={}", encode(value)))
            .collect();
        let request = request
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form.join("&"));
        let (id_token, access_token) = match fetch(request, "an ID token").await? {
            Exchanged::Tokens {
                id_token,
                access_token,
            } => (id_token, access_token),
            Exchanged::Refusal { error } => {
                return Err(refusal(format!("the provider refused: {error}")));
            }
        };
        let claims = self
            .claims(&id_token, client_id, nonce)
            .map_err(|claim| refusal(format!("the ID token has a wrong {claim}")))?;

        // Some providers keep the ID token short, and tell the rest when asked.
        let groups_claim = &self.settings.oidc_groups_claim;
        let mut more = Value::Null;
        if claims[groups_claim].is_null()
            && let Some(endpoint) = self.metadata.userinfo_endpoint.clone()
        {
            more = fetch(
                self.client.get(endpoint).bearer_auth(access_token.expose()),
                "the user's details",
            )
            .await?;
        }
        let claim = |name: &str| match claims[name].is_null() && more["sub"] == claims["sub"] {
            true => &more[name],
            false => &claims[name],
        };
        let name = ["email", "preferred_username", "sub"]
            .into_iter()
            .find_map(|name| claim(name).as_str());
        let name = name.unwrap_or_default().to_owned();
        let groups: Vec<_> = strings(claim(groups_claim)).map(str::to_owned).collect();
        match self
            .settings
            .oidc_groups
            .iter()
            .any(|rule| groups.contains(&rule.group))
        {
            true => Ok(Viewer::Member { name, groups }),
            false => Err(refusal(format!(
                "{name} is in no group that --oidc-groups names"
            ))),
        }
    }

    /// The error names what is wrong.
    fn claims(
        &self,
        id_token: &Secret,
        client_id: &str,
        nonce: &str,
    ) -> Result<Value, &'static str> {
        let payload = id_token
            .expose()
            .split('.')
            .nth(1)
            .and_then(|payload| URL_SAFE_NO_PAD.decode(payload).ok());
        let claims: Value = payload
            .and_then(|payload| serde_json::from_slice(&payload).ok())
            .ok_or("form")?;
        let now = jiff::Timestamp::now().as_second() as f64;
        let checks = [
            ("issuer", claims["iss"] == self.metadata.issuer.as_str()),
            (
                "audience",
                strings(&claims["aud"]).any(|it| it == client_id),
            ),
            (
                "authorized party",
                strings(&claims["azp"]).all(|it| it == client_id),
            ),
            (
                "expiry",
                claims["exp"]
                    .as_f64()
                    .is_some_and(|expiry| expiry + CLOCK_SKEW_IN_SECONDS > now),
            ),
            ("nonce", claims["nonce"] == nonce),
            ("subject", claims["sub"].is_string()),
        ];
        checks
            .into_iter()
            .find(|(_, holds)| !holds)
            .map_or(Ok(claims), |(what, _)| Err(what))
    }
}
