//! Verifies a webhook and turns it into an event.

use std::borrow::Cow;

use landfall_core::{CommentId, PullId, RepoId, RepoName, Secret, Sha};
use reqwest::header::HeaderMap;
use ring::{digest, hmac};
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};
use url::{Url, form_urlencoded};

use super::wire;
use crate::{BadWebhook, Delivery, Event, PullChange, Webhook};

type Result<T> = std::result::Result<T, BadWebhook>;

pub struct Incoming<'a> {
    /// The host that this server serves.
    pub host: &'a str,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

impl Incoming<'_> {
    pub fn receive(&self, secret: Option<&Secret>) -> Option<Result<Webhook>> {
        // Gitea sends GitHub's headers as well as its own.
        let kind = self.header("x-github-event").filter(|_| self.header("x-gitea-event").is_none())?;
        Some(self.verify(secret).and_then(|()| match kind {
            "pull_request" => self.pull_request(),
            "issue_comment" => self.issue_comment(),
            "merge_group" => self.merge_group(),
            _ => Ok(self.ignore("Ignoring unsupported event")),
        }))
    }

    fn verify(&self, secret: Option<&Secret>) -> Result<()> {
        let secret = secret.ok_or(BadWebhook::WrongSignature)?;
        let signature = self.header("x-hub-signature-256").or(self.header("x-hub-signature"));
        let (algorithm, tag) = match signature.ok_or(BadWebhook::Unsigned)?.split_once('=') {
            Some(("sha1", tag)) => (hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, tag),
            Some(("sha256", tag)) => (hmac::HMAC_SHA256, tag),
            _ => return Err(BadWebhook::WrongSignature),
        };
        let key = hmac::Key::new(algorithm, secret.expose().as_bytes());
        hmac::verify(&key, self.body, &hex::decode(tag).unwrap_or_default()).map_err(|_| BadWebhook::WrongSignature)
    }

    fn pull_request(&self) -> Result<Webhook> {
        #[derive(Deserialize)]
        struct Payload {
            action: String,
            changes: Option<Changes>,
            pull_request: wire::Pull,
            repository: Repository,
            sender: Option<wire::User>,
        }
        #[derive(Deserialize)]
        struct Changes {
            base: Option<IgnoredAny>,
        }
        let payload: Payload = self.payload()?;
        let change = match payload.action.as_str() {
            "opened" => PullChange::Opened,
            "reopened" => PullChange::Reopened,
            "ready_for_review" => PullChange::ReadyForReview,
            "synchronize" => PullChange::Pushed,
            "edited" if payload.changes.is_some_and(|changes| changes.base.is_some()) => PullChange::BaseChanged,
            "closed" => PullChange::Closed,
            _ => return Ok(self.ignore("Ignoring non-actionable pull request event")),
        };
        let pull = payload.pull_request.within(self.repo(payload.repository)?);
        Ok(self.deliver(&self.delivery_id(), Event::Pull { change, pull, sender: wire::user(payload.sender) }))
    }

    fn issue_comment(&self) -> Result<Webhook> {
        #[derive(Deserialize)]
        struct Payload {
            action: String,
            issue: Issue,
            comment: wire::Comment,
            repository: Repository,
        }
        #[derive(Deserialize)]
        struct Issue {
            number: u32,
            pull_request: Option<IgnoredAny>,
        }
        let Payload { action, issue, comment, repository } = self.payload()?;
        if action != "created" {
            return Ok(self.ignore("Ignoring comment event since action was not created"));
        }
        if issue.pull_request.is_none() {
            return Ok(self.ignore("Ignoring comment event since it is not on a pull request"));
        }
        let pull = PullId { repo: self.repo(repository)?, number: issue.number.into() };
        // Not the delivery's id: that is unsigned, and differs when two webhooks report the same comment.
        let id = format!("{}/comment/{}", pull.repo.name, comment.id);
        let (author, body) = (wire::user(comment.user), comment.body.unwrap_or_default());
        Ok(self.deliver(&id, Event::Comment { pull, id: CommentId(comment.id), author, body }))
    }

    fn merge_group(&self) -> Result<Webhook> {
        #[derive(Deserialize)]
        struct Payload {
            action: String,
            merge_group: Group,
            repository: Repository,
        }
        #[derive(Deserialize)]
        struct Group {
            head_ref: String,
            head_sha: Sha,
            base_sha: Sha,
        }
        let Payload { action, merge_group: group, repository } = self.payload()?;
        if action != "checks_requested" {
            return Ok(self.ignore("Ignoring non-actionable merge group event"));
        }
        // Only the branch names the pull request: `gh-readonly-queue/<base>/pr-<number>-<commit>`.
        let number = group.head_ref.rsplit_once("/pr-").and_then(|(_, end)| end.split('-').next()?.parse::<u32>().ok());
        let number =
            number.ok_or_else(|| BadWebhook::Malformed("merge_group.head_ref names no pull request".into()))?;
        let pull = PullId { repo: self.repo(repository)?, number: number.into() };
        Ok(self.deliver(&self.delivery_id(), Event::MergeGroup { pull, head: group.head_sha, base: group.base_sha }))
    }

    fn payload<T: DeserializeOwned>(&self) -> Result<T> {
        let content_type = self.header("content-type").unwrap_or_default();
        let parsed = match content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "application/json" => serde_json::from_slice(self.body),
            "application/x-www-form-urlencoded" => {
                let field = form_urlencoded::parse(self.body).find(|(name, _)| name == "payload");
                serde_json::from_str(&field.ok_or_else(|| BadWebhook::Malformed("the form has no payload".into()))?.1)
            }
            _ => return Err(BadWebhook::ContentType(content_type.to_owned())),
        };
        parsed.map_err(|error| BadWebhook::Malformed(error.to_string()))
    }

    fn repo(&self, repository: Repository) -> Result<RepoId> {
        match repository.clone_url.host_str().unwrap_or_default() {
            host if host == self.host => Ok(RepoId { host: host.to_owned(), name: repository.full_name }),
            host => Err(BadWebhook::OtherHost { found: host.to_owned(), expected: self.host.to_owned() }),
        }
    }

    /// The body stands in where a relay has dropped the header.
    fn delivery_id(&self) -> Cow<'_, str> {
        match self.header("x-github-delivery").filter(|id| (1..=100).contains(&id.len())) {
            Some(id) => id.into(),
            None => hex::encode(digest::digest(&digest::SHA256, self.body)).into(),
        }
    }

    fn deliver(&self, id: &str, event: Event) -> Webhook {
        Webhook::Delivery(Delivery { id: format!("{}/{id}", self.host), event })
    }

    fn ignore(&self, why: &str) -> Webhook {
        Webhook::Ignored(format!("{why} X-Github-Delivery={}", self.delivery_id()))
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

#[derive(Deserialize)]
struct Repository {
    full_name: RepoName,
    clone_url: Url,
}
