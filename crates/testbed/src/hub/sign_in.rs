//! GitHub's OAuth web flow and an OpenID Connect provider at `/oidc`. Both approve [`SignIn::visitor`] without asking.

use std::{collections::HashMap, sync::LazyLock};

use anyhow::{Context, Result};
use axum::{
    Json,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Url;
use ring::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use serde_json::{Value, json};

use super::State;

pub const CLIENT_ID: &str = "testbed-client";
pub const CLIENT_SECRET: &str = "testbed-client-secret";

type Fields = HashMap<String, String>;

static KEY: LazyLock<EcdsaKeyPair> = LazyLock::new(new_key);

fn new_key() -> EcdsaKeyPair {
    let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
    let pkcs8 = EcdsaKeyPair::generate_pkcs8(algorithm, &random).expect("there is randomness");
    EcdsaKeyPair::from_pkcs8(algorithm, pkcs8.as_ref(), &random).expect("it was just made")
}

fn signed(claims: &Value, key: &EcdsaKeyPair) -> Result<String> {
    let [header, payload] = [&json!({"alg": "ES256"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let text = format!("{header}.{payload}");
    let signature = key.sign(&SystemRandom::new(), text.as_bytes());
    let signature = BASE64_URL_SAFE_NO_PAD.encode(signature.ok().context("cannot sign")?);
    Ok(format!("{text}.{signature}"))
}

#[derive(Default)]
pub struct SignIn {
    pub visitor: String,
    /// The next visitor cancels.
    pub cancels: bool,
    /// ID tokens are signed by a key that is not published.
    pub has_wrong_key: bool,
    /// Added to the ID token, in place of any claim of the same name.
    pub claims: Value,
    /// Told only at the userinfo endpoint.
    pub details: Value,
    /// What each unused code was asked for with.
    codes: HashMap<String, Fields>,
    /// The login behind each `Authorization` header.
    pub(super) tokens: HashMap<String, String>,
}

fn fields(text: &str) -> Result<Fields> {
    Ok(Url::parse(&format!("https://localhost/?{text}"))?
        .query_pairs()
        .into_owned()
        .collect())
}

fn merged(mut claims: Value, more: &Value) -> Value {
    more.as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, value)| claims[name] = value.clone());
    claims
}

impl State {
    pub(super) fn sign_in_route(
        &mut self,
        path: &[&str],
        request: &Parts,
        body: &[u8],
    ) -> Result<Response> {
        let issuer = format!("{}/oidc", self.site);
        let authorization = request
            .headers
            .get("authorization")
            .and_then(|it| it.to_str().ok())
            .unwrap_or_default();
        let reply = match path {
            [".well-known", "openid-configuration"] => json!({
                "issuer": issuer, "authorization_endpoint": format!("{issuer}/authorize"),
                "token_endpoint": format!("{issuer}/token"), "userinfo_endpoint": format!("{issuer}/userinfo"),
                "jwks_uri": format!("{issuer}/keys"), "response_types_supported": ["code"],
                "subject_types_supported": ["public"], "id_token_signing_alg_values_supported": ["ES256"],
            }),
            ["keys"] => {
                let (x, y) = KEY.public_key().as_ref()[1..].split_at(32);
                let [x, y] = [x, y].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
                json!({"keys": [{"kty": "EC", "crv": "P-256", "x": x, "y": y}]})
            }
            ["oauth", "authorize"] | ["authorize"] => {
                let asked = fields(request.uri.query().unwrap_or_default())?;
                let code = self.next_id().to_string();
                let mut back = Url::parse(asked.get("redirect_uri").context("no redirect_uri")?)?;
                back.query_pairs_mut().extend_pairs([
                    match std::mem::take(&mut self.sign_in.cancels) {
                        true => ("error", "access_denied"),
                        false => ("code", code.as_str()),
                    },
                    ("state", asked.get("state").context("no state")?),
                ]);
                self.sign_in.codes.insert(code, asked);
                return Ok(Redirect::to(back.as_str()).into_response());
            }
            ["oauth", "access_token"] => {
                let given: Fields = serde_json::from_slice(body)?;
                let is_client = given
                    .get("client_secret")
                    .is_some_and(|secret| secret == CLIENT_SECRET);
                if let Some((token, _)) = self.redeem(&given)
                    && is_client
                {
                    json!({"access_token": token, "token_type": "bearer", "scope": ""})
                } else {
                    json!({"error": "bad_verification_code"})
                }
            }
            ["token"] => {
                let expected = format!(
                    "Basic {}",
                    BASE64_STANDARD.encode(format!("{CLIENT_ID}:{CLIENT_SECRET}"))
                );
                let redeemed = self.redeem(&fields(str::from_utf8(body)?)?);
                let is_client = authorization == expected;
                let (Some((token, asked)), true) = (redeemed, is_client) else {
                    return Ok((
                        StatusCode::BAD_REQUEST,
                        Json(json!({"error": "invalid_grant"})),
                    )
                        .into_response());
                };
                let now = jiff::Timestamp::now().as_second();
                let claims = json!({
                    "iss": issuer, "aud": CLIENT_ID, "sub": self.sign_in.visitor, "nonce": asked.get("nonce"),
                    "iat": now, "exp": now + 300,
                });
                let wrong_key = self.sign_in.has_wrong_key.then(new_key);
                let key = wrong_key.as_ref().unwrap_or(&KEY);
                let id_token = signed(&merged(claims, &self.sign_in.claims), key)?;
                json!({"access_token": token, "token_type": "Bearer", "id_token": id_token})
            }
            ["userinfo"] => merged(
                json!({"sub": self.sign_in.tokens.get(authorization)}),
                &self.sign_in.details,
            ),
            _ => return Ok(StatusCode::NOT_FOUND.into_response()),
        };
        Ok(Json(reply).into_response())
    }

    /// A code works once, with its verifier and its redirect address. Returns a token and what the code was asked with.
    fn redeem(&mut self, given: &Fields) -> Option<(String, Fields)> {
        let asked = self.sign_in.codes.remove(given.get("code")?)?;
        let challenge =
            BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, given.get("code_verifier")?.as_bytes()));
        let holds = *asked.get("code_challenge")? == challenge
            && asked.get("code_challenge_method")? == "S256"
            && asked.get("client_id")? == CLIENT_ID
            && asked.get("redirect_uri") == given.get("redirect_uri");
        let token = format!("gho_Testbed{}", self.next_id());
        self.sign_in
            .tokens
            .insert(format!("Bearer {token}"), self.sign_in.visitor.clone());
        holds.then_some((token, asked))
    }
}
