//! Calls to a JSON API, and a host that takes one account's token for all of them.

use landfall_core::{GitRemote, RepoId, Secret};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use crate::{
    ForgeError, Result,
    http::{self, Reply},
    text::trimmed,
};

const PAGE: usize = 100;

/// A request that is not yet authorised.
#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
}

impl Call {
    pub fn get(url: Url) -> Self {
        Self {
            method: Method::GET,
            url,
            body: None,
        }
    }

    pub fn with(self, method: Method, body: Value) -> Self {
        Self {
            method,
            body: Some(body),
            ..self
        }
    }

    pub fn post(self, body: Value) -> Self {
        self.with(Method::POST, body)
    }

    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }

    pub fn request(&self, client: &Client) -> RequestBuilder {
        let request = client.request(self.method.clone(), self.url.clone());
        match &self.body {
            Some(body) => request.json(body),
            None => request,
        }
    }

    /// Names the call in errors.
    pub fn describe(&self, host: &str) -> String {
        format!("{} {} at {host}", self.method, self.url.path())
    }
}

/// Each segment is percent-encoded.
pub fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// Follows `Link` headers by counting the pages, so that no URL from a reply is ever sent the token.
pub async fn linked_pages<P: DeserializeOwned, T, Sent: Future<Output = Result<Reply>>>(
    call: Call,
    send: impl Fn(Call) -> Sent,
    items_of: fn(P) -> Vec<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for page in 1u32.. {
        let reply = send(
            call.clone()
                .query("per_page", &PAGE.to_string())
                .query("page", &page.to_string()),
        )
        .await?;
        let found = items_of(reply.json()?);
        // A page's ETag does not cover its links, so an unchanged full page may have gained a next one.
        let goes_on = reply.has_next_page() || reply.is_unchanged() && found.len() >= PAGE;
        items.extend(found);
        if !goes_on {
            break;
        }
    }
    Ok(items)
}

pub struct Account {
    client: Client,
    web: Url,
    api: Url,
    user: String,
    token: Secret,
    /// Whom the host takes the token for, once it has been asked.
    login: OnceCell<String>,
}

impl Account {
    /// The API lies at `<address>/api/<version>`.
    pub fn new(address: &str, version: &str, user: &str, token: &Secret) -> Result<Self> {
        let mut web = Url::parse(address)
            .map_err(|error| ForgeError::Refused(format!("bad address: {error}")))?;
        // The address shows in notifications. Both calls fail only for a URL that can hold no credential.
        let _ = (web.set_username(""), web.set_password(None));
        Ok(Self {
            client: http::client(ClientBuilder::new())?,
            api: below(&web, ["api", version]),
            web,
            user: user.to_owned(),
            token: Secret::new(trimmed(token.expose())),
            login: OnceCell::new(),
        })
    }

    pub fn host(&self) -> &str {
        self.web.host_str().unwrap_or_default()
    }

    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = [&self.user]
            .into_iter()
            .chain(self.login.get())
            .cloned()
            .collect();
        names.dedup();
        names
    }

    /// The author of the bot's comments, which need not be the configured user: the host goes by the token alone.
    pub async fn login(&self) -> Result<&str> {
        #[derive(serde::Deserialize)]
        struct Own {
            username: String,
        }
        let ask = || async { Ok(self.fetch::<Own>(self.call(&["user"])).await?.username) };
        self.login.get_or_try_init(ask).await.map(String::as_str)
    }

    pub fn clone_url(&self, repo: &RepoId) -> String {
        below(&self.web, format!("{}.git", repo.name).split('/')).into()
    }

    pub fn git_remote(&self, repo: &RepoId) -> GitRemote {
        GitRemote {
            url: self.clone_url(repo),
            user: self.user.clone(),
            token: self.token.clone(),
        }
    }

    pub fn call(&self, segments: &[&str]) -> Call {
        Call::get(below(&self.api, segments.iter().copied()))
    }

    /// The reply, whatever its status.
    pub async fn attempt(&self, call: Call) -> Result<Reply> {
        http::send(
            call.request(&self.client).bearer_auth(self.token.expose()),
            call.describe(self.host()),
        )
        .await
    }

    pub async fn send(&self, call: Call) -> Result<Reply> {
        self.attempt(call).await?.success()
    }

    pub async fn fetch<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.send(call).await?.json()
    }
}
