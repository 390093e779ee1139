//! Tells Slack and HTTP receivers about applies.

use anyhow::{Context, Result, ensure};
use landfall_core::{
    PullRequest,
    settings::{Destination, Webhook},
};
use landfall_forge::Forge;
use serde_json::{Value, json};

use crate::{
    Engine,
    decision::Decision,
    digest,
    documents::{Order, Subject},
    tasks::Message,
};

/// About ten minutes.
pub const TRIES: u32 = 16;

/// An address may be a credential, so the outbox names a receiver without holding it.
pub fn receiver(webhook: &Webhook) -> String {
    match &webhook.destination {
        Destination::Slack { channel } => digest(&format!("slack {channel}")),
        Destination::Http { url } => digest(url.expose()),
    }
}

impl Decision<'_> {
    pub async fn notify_apply(
        &mut self,
        order: &Order,
        subject: &Subject,
        succeeded: bool,
    ) -> Result<()> {
        let webhooks = &self.engine.settings.notifications.webhooks;
        for webhook in webhooks
            .iter()
            .filter(|it| it.matches(&subject.id().workspace, &order.pull.base_branch))
        {
            let body = match &webhook.destination {
                Destination::Slack { channel } => slack_body(channel, order, subject, succeeded),
                Destination::Http { .. } => http_body(
                    self.engine.forge(&order.pull.id.repo)?,
                    order,
                    subject,
                    succeeded,
                ),
            };
            self.send(Message::Notify {
                receiver: receiver(webhook),
                body,
            })
            .await?;
        }
        Ok(())
    }
}

impl Engine {
    pub(crate) async fn deliver_notification(&self, to: &str, body: &Value) -> Result<()> {
        let settings = &self.settings.notifications;
        let Some(webhook) = settings
            .webhooks
            .iter()
            .find(|webhook| receiver(webhook) == to)
        else {
            return Ok(());
        };
        let client = landfall_https::client(reqwest::Client::builder())?;
        let request = match &webhook.destination {
            Destination::Slack { .. } => {
                let token = settings
                    .slack_token
                    .as_ref()
                    .context("--slack-token is not set")?;
                client
                    .post(format!("{}/chat.postMessage", settings.slack_api_url))
                    .bearer_auth(token.expose())
            }
            Destination::Http { url } => {
                let headers = settings.webhook_http_headers.0.iter();
                headers.fold(client.post(url.expose()), |request, (name, value)| {
                    request.header(name, value.expose())
                })
            }
        };
        let sent = request
            .json(body)
            .send()
            .await
            .and_then(reqwest::Response::error_for_status);
        let reply = sent
            .map_err(reqwest::Error::without_url)
            .context("sending a notification")?;
        if let Destination::Slack { channel } = &webhook.destination {
            let reply: Value = reply.json().await?;
            ensure!(
                reply["ok"] == true,
                "Slack refused a message for {channel}: {}",
                reply["error"]
            );
        }
        Ok(())
    }
}

fn http_body(forge: &dyn Forge, order: &Order, subject: &Subject, succeeded: bool) -> Value {
    let PullRequest { id, url, .. } = &order.pull;
    let clone_url = forge.clone_url(&id.repo);
    let repo = json!({
        "FullName": id.repo.name, "Owner": id.repo.name.owner(), "Name": id.repo.name.name(),
        "CloneURL": clone_url, "SanitizedCloneURL": clone_url,
        "VCSHost": {"Hostname": id.repo.host, "Type": forge.traits().notification_type},
    });
    let teams = if let crate::documents::Origin::Comment { teams, .. } = &order.origin {
        teams.as_slice()
    } else {
        &[]
    };
    json!({
        "Workspace": subject.id().workspace,
        "Directory": subject.id().dir,
        "ProjectName": subject.id().name.as_ref().map_or("", |name| name.as_str()),
        "Success": succeeded,
        "User": {"Username": order.user, "Teams": teams},
        "Repo": repo,
        "Pull": {
            "Num": id.number, "URL": url, "HeadCommit": order.pull.head, "HeadBranch": order.pull.head_branch,
            "BaseBranch": order.pull.base_branch, "HardenedNonPRRefCheckout": !id.exists_on_forge(),
            "Author": order.pull.author, "Body": order.pull.body, "State": u8::from(!order.pull.is_open()),
            "BaseRepo": repo,
        },
    })
}

pub fn slack_field(title: &str, value: &str) -> Value {
    let text = value
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    json!({"title": title, "value": text, "short": title != "Description"})
}

fn slack_body(channel: &str, order: &Order, subject: &Subject, succeeded: bool) -> Value {
    let (pull, project) = (&order.pull, subject.id());
    let mut fields = vec![
        slack_field("Workspace", project.workspace.as_str()),
        slack_field("Branch", &pull.head_branch),
        slack_field("User", &order.user),
        slack_field(
            "Directory",
            if project.dir.is_root() {
                "/"
            } else {
                project.dir.as_str()
            },
        ),
    ];
    fields.extend((!pull.body.is_empty()).then(|| {
        slack_field(
            "Description",
            &pull.body.chars().take(1000).collect::<String>(),
        )
    }));
    let (color, verb) = if succeeded {
        ("good", "succeeded")
    } else {
        ("danger", "failed")
    };
    let text = format!("Apply {verb} for <{}|{}>", pull.url, pull.id.repo.name);
    json!({"channel": channel, "attachments": [{"color": color, "text": text, "fields": fields}]})
}
