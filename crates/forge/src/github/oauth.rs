//! Finding out who a visitor is on GitHub. No scope is asked for, and the visitor's token is used once and dropped.

use landfall_core::Secret;
use reqwest::{
    Method,
    header::{ACCEPT, HeaderMap, HeaderValue},
};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{GitHub, wire};
use crate::{ForgeError, Result, http, rest::Call};

/// What the browser has come back with, and what proves that this server sent it off.
pub struct Grant<'a> {
    pub client_id: &'a str,
    pub client_secret: &'a Secret,
    pub code: &'a str,
    pub verifier: &'a str,
    pub redirect_uri: &'a str,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Exchanged {
    Token { access_token: Secret },
    Refusal { error: String },
}

impl GitHub {
    pub fn authorization_page(&self) -> Url {
        self.site.page(["login", "oauth", "authorize"])
    }

    /// The visitor's login.
    pub async fn visitor(&self, grant: Grant<'_>) -> Result<String> {
        let body = json!({
            "client_id": grant.client_id, "client_secret": grant.client_secret.expose(), "code": grant.code,
            "code_verifier": grant.verifier, "redirect_uri": grant.redirect_uri,
        });
        let url = self.site.page(["login", "oauth", "access_token"]);
        let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        let request = self
            .site
            .request(&Call {
                method: Method::POST,
                url,
                body: Some(body),
            })
            .headers(accept);
        match http::send(request, "exchanging the sign-in code".to_owned())
            .await?
            .success()?
            .json()?
        {
            Exchanged::Refusal { error } => Err(ForgeError::Refused(format!(
                "GitHub refused the sign-in: {error}"
            ))),
            Exchanged::Token { access_token } => {
                let call = self.site.rest(["user"]);
                let request = self.site.request(&call).bearer_auth(access_token.expose());
                let reply = http::send(request, call.describe(self.site.host())).await?;
                Ok(reply.success()?.json::<wire::User>()?.login)
            }
        }
    }
}
