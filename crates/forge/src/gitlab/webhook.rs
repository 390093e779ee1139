//! Verifies a webhook and turns it into an event.

use landfall_core::{CommentId, PullChange, PullId, PullRequest, RepoName, Secret, Sha, User};
use serde::{Deserialize, de::IgnoredAny};
use url::Url;

use super::wire;
use crate::{
    BadWebhook, Event, Webhook,
    incoming::{Incoming, Result},
};

pub fn receive(hook: &Incoming, secret: &Secret) -> Option<Result<Webhook>> {
    let kind = hook.header("x-gitlab-event")?;
    Some(match hook.headers.get("x-gitlab-token") {
        None => Err(BadWebhook::Unsigned),
        Some(token) if token.is_empty() || !secret.matches(token.as_bytes()) => {
            Err(BadWebhook::WrongSignature)
        }
        Some(_) => match kind {
            "Merge Request Hook" => merge_request(hook),
            "Note Hook" => note(hook),
            "Push Hook" => push(hook),
            _ => Ok(Webhook::Ignored("Ignoring unsupported event".into())),
        },
    })
}

#[derive(Deserialize)]
struct Project {
    path_with_namespace: RepoName,
    git_http_url: Url,
}

/// A bot is a member with a role like any other, and a webhook does not tell it from a person.
fn user(user: wire::User) -> User {
    User {
        login: user.username,
        is_bot: false,
    }
}

fn merge_request(hook: &Incoming) -> Result<Webhook> {
    #[derive(Deserialize)]
    struct Payload {
        user: wire::User,
        project: Project,
        object_attributes: Attributes,
        #[serde(default)]
        labels: Vec<Label>,
        #[serde(default)]
        changes: Changes,
    }
    #[derive(Deserialize)]
    struct Attributes {
        /// A test delivery has none.
        action: Option<String>,
        /// Only when commits were pushed.
        oldrev: Option<IgnoredAny>,
        iid: u32,
        url: String,
        description: Option<String>,
        state: String,
        draft: Option<bool>,
        work_in_progress: Option<bool>,
        last_commit: Option<wire::Commit>,
        merge_commit_sha: Option<Sha>,
        source: Option<crate::NamedRepository>,
        source_branch: String,
        target_branch: String,
    }
    #[derive(Deserialize)]
    struct Label {
        title: String,
    }
    #[derive(Default, Deserialize)]
    struct Changes {
        target_branch: Option<IgnoredAny>,
        draft: Option<IgnoredAny>,
        title: Option<Change>,
        merge_status: Option<Change>,
    }
    #[derive(Deserialize)]
    struct Change {
        previous: Option<String>,
        current: Option<String>,
    }
    let Payload {
        user: sender,
        project,
        object_attributes: request,
        labels,
        changes,
    } = hook.payload()?;
    let draft = request.draft.or(request.work_in_progress) == Some(true);
    // Older releases report only the change of title.
    let earlier_title = changes
        .title
        .and_then(|title| title.previous)
        .unwrap_or_default()
        .to_lowercase();
    let was_draft = changes.draft.is_some()
        || ["draft:", "[draft]", "(draft)"]
            .iter()
            .any(|it| earlier_title.starts_with(it));
    // A new target makes GitLab drop its check for conflicts, and the payload then mostly has that change alone.
    let merge_status = changes.merge_status.and_then(|status| status.current);
    let retargeted = changes.target_branch.is_some()
        || matches!(
            merge_status.as_deref(),
            Some("unchecked" | "cannot_be_merged_recheck")
        );
    let ignored = || Webhook::Ignored("Ignoring non-actionable merge request event".into());
    let change = match request.action.as_deref() {
        Some("open") => PullChange::Opened,
        Some("reopen") => PullChange::Reopened,
        Some("update") if request.oldrev.is_some() => PullChange::Pushed,
        Some("update") if was_draft && !draft => PullChange::ReadyForReview,
        Some("update") if retargeted => PullChange::BaseChanged,
        Some("close" | "merge") => PullChange::Closed,
        _ => return Ok(ignored()),
    };
    let Some(head) = request.last_commit.map(|commit| commit.id) else {
        return Ok(ignored());
    };
    let is_merge = request.action.as_deref() == Some("merge");
    let merged_by = is_merge.then(|| sender.username.clone());
    let pull = PullRequest {
        id: PullId {
            repo: hook.repo(project.path_with_namespace, &project.git_http_url)?,
            number: request.iid.into(),
        },
        url: request.url,
        // The payload has only the author's number. Their name comes when the merge request is read afresh.
        author: String::new(),
        body: request.description.unwrap_or_default(),
        state: wire::state(&request.state, request.merge_commit_sha, merged_by, &head),
        draft,
        labels: labels.into_iter().map(|label| label.title).collect(),
        head,
        head_branch: request.source_branch,
        head_repo: request.source.map(|source| source.name),
        base_branch: request.target_branch,
    };
    // Only newer releases send a header that stays the same for a redelivery.
    Ok(hook.deliver(
        &hook.digest(),
        Event::Pull {
            change,
            pull,
            sender: user(sender),
        },
    ))
}

fn push(hook: &Incoming) -> Result<Webhook> {
    #[derive(Deserialize)]
    struct Payload {
        project: Project,
    }
    let Payload { project } = hook.payload()?;
    let repo = hook.repo(project.path_with_namespace, &project.git_http_url)?;
    hook.deliver_push(&hook.digest(), repo)
}

fn note(hook: &Incoming) -> Result<Webhook> {
    #[derive(Deserialize)]
    struct Payload {
        user: wire::User,
        project: Project,
        object_attributes: Attributes,
        merge_request: Option<Numbered>,
    }
    #[derive(Deserialize)]
    struct Attributes {
        id: i64,
        note: String,
        /// None in releases that report only new comments.
        action: Option<String>,
        #[serde(default)]
        system: bool,
    }
    #[derive(Deserialize)]
    struct Numbered {
        iid: u32,
    }
    let Payload {
        user: author,
        project,
        object_attributes: note,
        merge_request,
    } = hook.payload()?;
    let is_new = !note.system && note.action.is_none_or(|action| action == "create");
    let ignored = || Webhook::Ignored("Ignoring what is no new comment on a merge request".into());
    if !is_new {
        return Ok(ignored());
    }
    let Some(request) = merge_request else {
        return Ok(ignored());
    };
    let pull = PullId {
        repo: hook.repo(project.path_with_namespace, &project.git_http_url)?,
        number: request.iid.into(),
    };
    Ok(hook.deliver_comment(pull, CommentId(note.id), user(author), note.note))
}
