//! OpenID Connect's authorization code flow.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use futures_util::future::BoxFuture;
use landfall_core::settings::SignInSettings;
use landfall_model::Viewer;
use openidconnect::{
    AdditionalClaims, AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret,
    DiscoveryError, EmptyExtraTokenFields, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, IdTokenFields, IssuerUrl, OAuth2TokenResponse, RedirectUrl,
    RequestTokenError, Scope, StandardErrorResponse, StandardTokenResponse, TokenResponse,
    UserInfoClaims, core::*,
};
use reqwest::redirect::Policy;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use super::{claims::Claims, provider::Attempt, refusal};
use crate::Problem;

const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// The settings say which of them count.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

/// The library's `CoreClient`, keeping [`OtherClaims`].
type Client = openidconnect::Client<
    OtherClaims,
    CoreAuthDisplay,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJsonWebKey,
    CoreAuthPrompt,
    StandardErrorResponse<CoreErrorResponseType>,
    StandardTokenResponse<Tokens, CoreTokenType>,
    CoreTokenIntrospectionResponse,
    CoreRevocableToken,
    CoreRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

type Tokens = IdTokenFields<
    OtherClaims,
    EmptyExtraTokenFields,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

struct Https(reqwest::Client);

impl<'c> AsyncHttpClient<'c> for Https {
    type Error = reqwest::Error;
    type Future = BoxFuture<'c, reqwest::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let reply = self.0.execute(request.try_into()?).await?;
            let mut response = HttpResponse::default();
            *response.status_mut() = reply.status();
            *response.headers_mut() = reply.headers().clone();
            *response.body_mut() = without_unread(&reply.bytes().await?);
            Ok(response)
        })
    }
}

/// The library refuses a reply in which one of these has another type than the standard's, and some providers' do.
fn without_unread(body: &[u8]) -> Vec<u8> {
    const UNREAD: [&str; 4] = ["expires_in", "updated_at", "address", "phone_number"];
    match serde_json::from_slice::<Map<String, Value>>(body) {
        Ok(mut fields) => {
            fields.retain(|name, _| !UNREAD.contains(&name.as_str()));
            Value::Object(fields).to_string().into()
        }
        Err(_) => body.to_vec(),
    }
}

pub struct Issuer<'a> {
    settings: &'a SignInSettings,
    attempt: &'a Attempt<'a>,
    https: Https,
    client: Client,
}

/// An issuer's own name may end in a slash or not, and the flag may have it either way.
async fn metadata(issuer: &str, https: &Https) -> anyhow::Result<CoreProviderMetadata> {
    let as_given = IssuerUrl::new(issuer.to_owned())?;
    let other = issuer.strip_suffix('/');
    let other = IssuerUrl::new(other.map_or_else(|| format!("{issuer}/"), str::to_owned))?;
    Ok(
        match CoreProviderMetadata::discover_async(as_given, https).await {
            Err(mismatch @ DiscoveryError::Validation(_)) => {
                let second = CoreProviderMetadata::discover_async(other, https).await;
                second.map_err(|error| match error {
                    DiscoveryError::Validation(_) => mismatch,
                    error => error,
                })?
            }
            first => first?,
        },
    )
}

impl<'a> Issuer<'a> {
    /// Asks anew each time, so that the provider may change its keys.
    pub async fn discover(
        settings: &'a SignInSettings,
        attempt: &'a Attempt<'a>,
    ) -> anyhow::Result<Self> {
        let builder = landfall_https::proxied().https_only(true);
        let https = Https(landfall_https::client(builder.redirect(Policy::none()))?);
        let metadata = metadata(settings.oidc_issuer.as_deref().unwrap_or_default(), &https)
            .await
            .context("asking --oidc-issuer for its configuration and keys")?;
        let auth_type = match metadata.token_endpoint_auth_methods_supported() {
            Some(methods) if !methods.contains(&CoreClientAuthMethod::ClientSecretBasic) => {
                AuthType::RequestBody
            }
            _ => AuthType::BasicAuth,
        };
        let secret = settings.oidc_client_secret.as_ref();
        let client = Client::from_provider_metadata(
            metadata,
            ClientId::new(attempt.client_id.to_owned()),
            secret.map(|secret| ClientSecret::new(secret.expose().to_owned())),
        )
        .set_auth_type(auth_type)
        .set_redirect_uri(RedirectUrl::new(attempt.callback.clone())?);
        Ok(Self {
            settings,
            attempt,
            https,
            client,
        })
    }

    pub fn page(&self) -> Url {
        let (state, nonce) = (self.attempt.state(), self.attempt.nonce());
        let scopes = self.settings.oidc_scopes.iter().map(|scope| scope.trim());
        let scopes = scopes.filter(|scope| *scope != "openid");
        let flow = CoreAuthenticationFlow::AuthorizationCode;
        let request = self
            .client
            .authorize_url(flow, || state, || nonce)
            .add_scopes(scopes.map(|scope| Scope::new(scope.to_owned())))
            .set_pkce_challenge(self.attempt.challenge());
        request.url().0
    }

    pub async fn member(&self, code: String) -> Result<Viewer, Problem> {
        let exchange = self.client.exchange_code(AuthorizationCode::new(code));
        let exchange = exchange
            .context("--oidc-issuer")?
            .set_pkce_verifier(self.attempt.verifier());
        let tokens = match exchange.request_async(&self.https).await {
            Err(RequestTokenError::ServerResponse(reply)) => {
                return Err(refusal(format!("the provider refused: {}", reply.error())));
            }
            other => other.context("asking --oidc-issuer for an ID token")?,
        };

        // Some providers list further audiences. `azp` then says whom the token was given to.
        let verifier = self
            .client
            .id_token_verifier()
            .set_other_audience_verifier_fn(|_| true)
            .set_time_fn(|| (SystemTime::now() - CLOCK_SKEW).into());
        let id_token = tokens
            .id_token()
            .context("--oidc-issuer sent no ID token")?;
        let verified = id_token
            .claims(&verifier, &self.attempt.nonce())
            .map_err(|error| refusal(format!("the ID token is refused: {error}")))?;
        let party = verified.authorized_party();
        if party.is_some_and(|party| party != self.client.client_id()) {
            return Err(refusal("the ID token was given to another client"));
        }

        let mut claims = Claims::new(self.settings, plain(verified)?);
        // Some providers keep the ID token short, and tell the rest when asked.
        let subject = Some(verified.subject().clone());
        if claims.lack_something()
            && let Ok(request) = self
                .client
                .user_info(tokens.access_token().clone(), subject)
        {
            let details: Result<UserInfoClaims<OtherClaims, CoreGenderClaim>, _> =
                request.request_async(&self.https).await;
            match details {
                Err(error) if claims.member().is_ok() => {
                    tracing::warn!(%error, "--oidc-issuer does not tell the user's details")
                }
                details => claims.add(plain(
                    &details.context("asking --oidc-issuer for the user's details")?,
                )?),
            }
        }
        claims.member().map_err(refusal)
    }
}

fn plain(claims: &impl Serialize) -> anyhow::Result<Value> {
    Ok(serde_json::to_value(claims)?)
}
