//! GitHub's OAuth web flow and an OpenID Connect provider at `/oidc`. Both approve [`SignIn::visitor`] without asking.

use std::collections::HashMap;

use anyhow::{Context, Result};
use axum::{
    Json,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Url;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::State;

pub const CLIENT_ID: &str = "testbed-client";
pub const CLIENT_SECRET: &str = "testbed-client-secret";

type Fields = HashMap<String, String>;

#[derive(Default)]
pub struct SignIn {
    pub visitor: String,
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
            }),
            ["oauth", "authorize"] | ["authorize"] => {
                let asked = fields(request.uri.query().unwrap_or_default())?;
                let code = self.next_id().to_string();
                let mut back = Url::parse(asked.get("redirect_uri").context("no redirect_uri")?)?;
                back.query_pairs_mut().extend_pairs([
                    ("code", &code),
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
                let claims = json!({
                    "iss": issuer, "aud": CLIENT_ID, "sub": self.sign_in.visitor, "nonce": asked.get("nonce"),
                    "exp": jiff::Timestamp::now().as_second() + 300,
                });
                let payload =
                    BASE64_URL_SAFE_NO_PAD.encode(merged(claims, &self.sign_in.claims).to_string());
                json!({"access_token": token, "token_type": "Bearer", "id_token": format!("e30.{payload}.")})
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
