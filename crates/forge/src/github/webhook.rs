//! Verifies a webhook and turns it into an event.

use landfall_core::{CommentId, PullChange, PullId, RepoId, RepoName, Secret, Sha};
use ring::hmac;
use serde::{Deserialize, de::IgnoredAny};
use url::Url;

use super::wire;
use crate::{
    BadWebhook, Event, Webhook,
    incoming::{Incoming, Result},
};

impl Incoming<'_> {
    pub(super) fn receive(&self, secret: Option<&Secret>) -> Option<Result<Webhook>> {
        if self.gitea_header("event").is_some() {
            return None;
        }
        let kind = self.header("x-github-event")?;
        Some(self.verify(secret).and_then(|()| match kind {
            "pull_request" => self.pull_request(),
            "issue_comment" => self.issue_comment(),
            "merge_group" => self.merge_group(),
            "push" => self.push(),
            _ => Ok(self.ignore("Ignoring unsupported event")),
        }))
    }

    fn verify(&self, secret: Option<&Secret>) -> Result<()> {
        let secret = secret.ok_or(BadWebhook::WrongSignature)?;
        let signature = self
            .header("x-hub-signature-256")
            .or(self.header("x-hub-signature"));
        let (algorithm, tag) = match signature.ok_or(BadWebhook::Unsigned)?.split_once('=') {
            Some(("sha1", tag)) => (hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, tag),
            Some(("sha256", tag)) => (hmac::HMAC_SHA256, tag),
            _ => return Err(BadWebhook::WrongSignature),
        };
        self.check_signature(algorithm, secret, tag)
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
            "edited"
                if payload
                    .changes
                    .is_some_and(|changes| changes.base.is_some()) =>
            {
                PullChange::BaseChanged
            }
            "closed" => PullChange::Closed,
            _ => return Ok(self.ignore("Ignoring non-actionable pull request event")),
        };
        let pull = payload
            .pull_request
            .within(self.github_repo(payload.repository)?);
        Ok(self.deliver(
            &self.delivery_id(),
            Event::Pull {
                change,
                pull,
                sender: wire::user(payload.sender),
            },
        ))
    }

    fn issue_comment(&self) -> Result<Webhook> {
        #[derive(Deserialize)]
        struct Payload {
            action: String,
            issue: Issue,
            comment: Comment,
            repository: Repository,
        }
        #[derive(Deserialize)]
        struct Comment {
            id: i64,
            body: Option<String>,
            user: Option<wire::User>,
        }
        #[derive(Deserialize)]
        struct Issue {
            number: u32,
            pull_request: Option<IgnoredAny>,
        }
        let Payload {
            action,
            issue,
            comment,
            repository,
        } = self.payload()?;
        if action != "created" {
            return Ok(self.ignore("Ignoring comment event: only a new comment is a command"));
        }
        if issue.pull_request.is_none() {
            return Ok(self.ignore("Ignoring comment event since it is not on a pull request"));
        }
        let pull = PullId {
            repo: self.github_repo(repository)?,
            number: issue.number.into(),
        };
        let author = wire::user(comment.user);
        let body = comment.body.unwrap_or_default();
        Ok(self.deliver_comment(pull, CommentId(comment.id), author, body))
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
        let Payload {
            action,
            merge_group: group,
            repository,
        } = self.payload()?;
        if action != "checks_requested" {
            return Ok(self.ignore("Ignoring non-actionable merge group event"));
        }
        // Only the branch names the pull request: `gh-readonly-queue/<base>/pr-<number>-<commit>`.
        let number = group
            .head_ref
            .rsplit_once("/pr-")
            .and_then(|(_, end)| end.split('-').next()?.parse::<u32>().ok());
        let number = number.ok_or_else(|| {
            BadWebhook::Malformed("merge_group.head_ref names no pull request".into())
        })?;
        let pull = PullId {
            repo: self.github_repo(repository)?,
            number: number.into(),
        };
        Ok(self.deliver(
            &self.delivery_id(),
            Event::MergeGroup {
                pull,
                head: group.head_sha,
                base: group.base_sha,
            },
        ))
    }

    fn push(&self) -> Result<Webhook> {
        #[derive(Deserialize)]
        struct Payload {
            repository: Repository,
        }
        let Payload { repository } = self.payload()?;
        self.deliver_push(&self.delivery_id(), self.github_repo(repository)?)
    }

    fn github_repo(&self, repository: Repository) -> Result<RepoId> {
        self.repo(repository.full_name, &repository.clone_url)
    }

    /// The body stands in where a relay has dropped the header.
    fn delivery_id(&self) -> String {
        let id = self
            .header("x-github-delivery")
            .filter(|id| (1..=100).contains(&id.len()));
        id.map_or_else(|| self.digest(), str::to_owned)
    }

    fn ignore(&self, why: &str) -> Webhook {
        Webhook::Ignored(format!("{why} X-Github-Delivery={}", self.delivery_id()))
    }
}

#[derive(Deserialize)]
struct Repository {
    full_name: RepoName,
    clone_url: Url,
}
