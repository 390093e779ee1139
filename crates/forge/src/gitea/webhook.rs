//! Verifies a webhook and turns it into an event.

use landfall_core::{CommentId, PullChange, PullId, RepoName, Secret};
use ring::hmac;
use serde::{Deserialize, de::IgnoredAny};
use url::Url;

use super::wire;
use crate::{
    BadWebhook, Event, Webhook,
    incoming::{Incoming, Result},
};

pub fn receive(hook: &Incoming, secret: &Secret) -> Option<Result<Webhook>> {
    let kind = hook.gitea_header("event")?;
    let tag = hook
        .gitea_header("signature")
        .filter(|tag| !tag.is_empty())
        .ok_or(BadWebhook::Unsigned);
    Some(
        tag.and_then(|tag| hook.check_signature(hmac::HMAC_SHA256, secret, tag))
            .and_then(|()| match kind {
                "pull_request" => pull_request(hook),
                "issue_comment" => comment(hook),
                "push" => push(hook),
                _ => Ok(Webhook::Ignored("Ignoring unsupported event".into())),
            }),
    )
}

#[derive(Deserialize)]
struct Repository {
    full_name: RepoName,
    clone_url: Url,
}

fn pull_request(hook: &Incoming) -> Result<Webhook> {
    #[derive(Deserialize)]
    struct Payload {
        action: String,
        changes: Option<Changes>,
        pull_request: wire::Pull,
        repository: Repository,
        sender: wire::User,
    }
    #[derive(Default, Deserialize)]
    struct Changes {
        #[serde(rename = "ref")]
        base: Option<IgnoredAny>,
        title: Option<Earlier>,
    }
    #[derive(Deserialize)]
    struct Earlier {
        from: String,
    }
    let Payload {
        action,
        changes,
        pull_request: pull,
        repository,
        sender,
    } = hook.payload()?;
    let Changes { base, title } = changes.unwrap_or_default();
    let ignored = || Webhook::Ignored("Ignoring non-actionable pull request event".into());
    let change = match action.as_str() {
        "opened" => PullChange::Opened,
        "reopened" => PullChange::Reopened,
        "synchronized" => PullChange::Pushed,
        "edited" if base.is_some() => PullChange::BaseChanged,
        "edited" if !pull.draft && title.is_some_and(|it| was_draft(&it.from, &pull.title)) => {
            PullChange::ReadyForReview
        }
        "closed" => PullChange::Closed,
        _ => return Ok(ignored()),
    };
    let Some(pull) = pull.within(hook.repo(repository.full_name, &repository.clone_url)?) else {
        return Ok(ignored());
    };
    // A replay has the same body under a new delivery id.
    Ok(hook.deliver(
        &hook.digest(),
        Event::Pull {
            change,
            pull,
            sender: sender.into(),
        },
    ))
}

/// A draft is a title with a prefix: one of the stock two, or the site's own, which shows only by being taken off.
fn was_draft(earlier: &str, title: &str) -> bool {
    let upper = earlier.to_uppercase();
    upper.starts_with("WIP:") || upper.starts_with("[WIP]") || earlier.ends_with(title)
}

fn push(hook: &Incoming) -> Result<Webhook> {
    #[derive(Deserialize)]
    struct Payload {
        repository: Repository,
    }
    let Payload { repository } = hook.payload()?;
    let repo = hook.repo(repository.full_name, &repository.clone_url)?;
    hook.deliver_push(&hook.digest(), repo)
}

fn comment(hook: &Incoming) -> Result<Webhook> {
    #[derive(Deserialize)]
    struct Payload {
        action: String,
        is_pull: bool,
        issue: Issue,
        comment: wire::Comment,
        repository: Repository,
    }
    #[derive(Deserialize)]
    struct Issue {
        number: u32,
    }
    let Payload {
        action,
        is_pull,
        issue,
        comment,
        repository,
    } = hook.payload()?;
    if action != "created" || !is_pull {
        return Ok(Webhook::Ignored(
            "Ignoring what is no new comment on a pull request".into(),
        ));
    }
    let pull = PullId {
        repo: hook.repo(repository.full_name, &repository.clone_url)?,
        number: issue.number.into(),
    };
    Ok(hook.deliver_comment(
        pull,
        CommentId(comment.id),
        comment.user.into(),
        comment.body,
    ))
}
