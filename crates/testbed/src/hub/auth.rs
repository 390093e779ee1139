//! Tokens, and the GitHub App that issues them.

use std::process::Command;

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};

use super::{APP_ID, APP_SLUG, Answer, Call, Grant, State, WEBHOOK_SECRET};
use crate::output;

pub struct App {
    /// The private key.
    pub pem: String,
    /// The accounts that have installed it, numbered from 1.
    pub accounts: Vec<String>,
    pub token_life: SignedDuration,
    /// For how long a new token is refused.
    pub token_delay: SignedDuration,
    /// As in [`Grant::lacks`].
    pub lacks: Vec<&'static str>,
    public_key: Vec<u8>,
}

impl App {
    fn generate(accounts: &[&str]) -> Result<Self> {
        let pem = output(Command::new("openssl").args(["genrsa", "2048"]))?;
        let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes())? {
            PrivateKeyDer::Pkcs1(der) => RsaKeyPair::from_der(der.secret_pkcs1_der()),
            der => RsaKeyPair::from_pkcs8(der.secret_der()),
        };
        let public_key = key
            .map_err(|error| anyhow!("openssl made an unusable key: {error}"))?
            .public()
            .as_ref()
            .to_vec();
        let accounts = accounts.iter().map(ToString::to_string).collect();
        Ok(Self {
            pem,
            accounts,
            token_life: SignedDuration::from_hours(1),
            token_delay: SignedDuration::from_millis(200),
            lacks: Vec::new(),
            public_key,
        })
    }

    fn installations(&self) -> impl Iterator<Item = (i64, &String)> {
        (1..).zip(&self.accounts)
    }

    pub(super) fn installation_on(&self, repo: &str) -> Option<i64> {
        self.installations()
            .find(|(_, account)| repo.split('/').next() == Some(account))
            .map(|(id, _)| id)
    }

    fn accepts(&self, jwt: &str) -> Option<bool> {
        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
        let (signed, signature) = jwt.rsplit_once('.')?;
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &self.public_key);
        key.verify(signed.as_bytes(), &decode(signature)?).ok()?;
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.')?.1)?).ok()?;
        let issuer = claims["iss"]
            .as_i64()
            .or_else(|| claims["iss"].as_str()?.parse().ok())?;
        let now = Timestamp::now().as_second();
        Some(
            issuer == APP_ID
                && claims["iat"].as_i64()? <= now
                && (now..=now + 600).contains(&claims["exp"].as_i64()?),
        )
    }
}

impl State {
    /// From now on the bot is an App that these accounts have installed, and the personal token is void.
    pub fn install_app(&mut self, accounts: &[&str]) -> Result<&mut App> {
        self.bot = format!("{APP_SLUG}[bot]");
        self.tokens.clear();
        Ok(self.app.insert(App::generate(accounts)?))
    }

    /// What an `Authorization` header is good for.
    pub(super) fn grant(&self, authorization: &str) -> Option<&Grant> {
        self.issued_grant(authorization)
            .filter(|grant| grant.starts <= Timestamp::now())
    }

    /// The same, though it may be too new to work.
    pub(super) fn issued_grant(&self, authorization: &str) -> Option<&Grant> {
        let (scheme, value) = authorization.split_once(' ')?;
        let grant = if scheme.eq_ignore_ascii_case("basic") {
            self.tokens.get(
                String::from_utf8(BASE64_STANDARD.decode(value).ok()?)
                    .ok()?
                    .split_once(':')?
                    .1,
            )
        } else {
            self.tokens.get(value)
        };
        grant.filter(|grant| grant.expires > Timestamp::now())
    }

    /// Answers the routes that take no token. `None` if the call is for another.
    pub(super) fn app_route(
        &mut self,
        call: &Call,
        path: &[&str],
        authorization: &str,
    ) -> Option<Answer> {
        match path {
            ["app-manifests", code, "conversions"] => Some(self.convert_manifest(code)),
            ["app", ..] | ["repos", _, _, "installation"] => {
                let jwt = authorization.strip_prefix("Bearer ").unwrap_or_default();
                if self.app.as_ref().and_then(|app| app.accepts(jwt)) != Some(true) {
                    return Some(Answer::error(401, "A JSON web token could not be decoded"));
                }
                Some(self.as_app(call, path).unwrap_or_else(Answer::not_found))
            }
            _ => None,
        }
    }

    fn as_app(&mut self, call: &Call, path: &[&str]) -> Option<Answer> {
        let app = self.app.as_ref()?;
        Some(match (call.method.as_str(), path) {
            ("GET", ["app"]) => Answer::new(200, self.app_json()),
            ("GET", ["app", "installations"]) => {
                self.page(call, app.installations(), |(id, account)| {
                    self.installation_json(id, account)
                })
            }
            ("GET", ["repos", owner, name, "installation"]) => {
                let present = self.present_name(&format!("{owner}/{name}"));
                let owner = present.split('/').next()?;
                Answer::new(
                    200,
                    self.installation_json(app.installation_on(owner)?, owner),
                )
            }
            ("POST", ["app", "installations", wanted, "access_tokens"]) => {
                let account = Some(
                    app.installations()
                        .find(|(id, _)| wanted.parse() == Ok(*id))?
                        .1
                        .clone(),
                );
                let expires = Timestamp::now() + app.token_life;
                let (starts, lacks) = (Timestamp::now() + app.token_delay, app.lacks.clone());
                let read_only = call.body["permissions"]
                    .as_object()
                    .is_some_and(|all| all.values().all(|it| it == "read"));
                let token = format!("ghs_Testbed{:029}", self.next_id());
                self.tokens.insert(
                    token.clone(),
                    Grant {
                        starts,
                        expires,
                        lacks,
                        read_only,
                        account,
                    },
                );
                Answer::new(
                    201,
                    json!({"token": token, "expires_at": format!("{expires:.0}")}),
                )
            }
            _ => self.unknown(call),
        })
    }

    fn convert_manifest(&self, code: &str) -> Answer {
        if code != super::MANIFEST_CODE {
            return Answer::not_found();
        }
        App::generate(&[]).map_or_else(Answer::broken, |app| {
            let mut created = self.app_json();
            let secrets = [
                ("pem", &*app.pem),
                ("webhook_secret", *WEBHOOK_SECRET),
                ("client_id", "1"),
                ("client_secret", "2"),
            ];
            secrets
                .into_iter()
                .for_each(|(field, value)| created[field] = value.into());
            Answer::new(201, created)
        })
    }
}
