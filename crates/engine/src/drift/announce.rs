//! Tells Slack and HTTP receivers that a project has drifted, or is back in step.

use anyhow::Result;
use landfall_core::{outcome::Counts, settings::Destination};
use serde_json::{Value, json};

use super::Check;
use crate::{
    decision::Decision,
    documents::Command,
    notify::{receiver, slack_field},
    tasks::Message,
};

const MOST_NAMED_IN_SLACK: usize = 20;

impl Decision<'_> {
    pub(super) async fn announce_drift(
        &mut self,
        command: &Command,
        checks: &[Check],
    ) -> Result<()> {
        let (pull, id) = (&command.document.pull, command.id.to_string());
        let (repo, git_ref) = (&pull.id.repo.name, &pull.head_branch);
        let drifted: Vec<_> = checks
            .iter()
            .filter(|it| it.has_drift())
            .map(|it| it.project.to_string())
            .collect();
        for webhook in self
            .engine
            .settings
            .notifications
            .webhooks
            .iter()
            .filter(|it| !it.is_for_applies())
        {
            let body = match &webhook.destination {
                Destination::Http { .. } => json!({
                    "repository": repo, "ref": git_ref, "detection_id": id, "projects_with_drift": drifted.len(),
                    "total_projects": checks.len(), "projects": checks.iter().map(describe).collect::<Value>(),
                }),
                Destination::Slack { channel } => {
                    let mut fields = vec![
                        slack_field("Repository", repo.as_str()),
                        slack_field("Ref", git_ref),
                        slack_field(
                            "Projects with drift",
                            &format!("{} / {}", drifted.len(), checks.len()),
                        ),
                        slack_field("Detection ID", &id),
                    ];
                    let named = drifted[..drifted.len().min(MOST_NAMED_IN_SLACK)].join(", ");
                    fields.extend((!named.is_empty()).then(|| slack_field("Drifted", &named)));
                    let (color, text) = if drifted.is_empty() {
                        ("good", "No drift")
                    } else {
                        ("danger", "Drift detected")
                    };
                    let attachment = json!({"color": color, "text": format!("{text} in {repo}"), "fields": fields});
                    json!({"channel": channel, "attachments": [attachment]})
                }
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

fn describe(check: &Check) -> Value {
    let (
        project,
        Counts {
            import,
            add,
            change,
            destroy,
            forget,
        },
    ) = (&check.project, check.counts);
    let mut described = json!({
        "project_name": project.name.as_ref().map_or("", |name| name.as_str()), "path": project.dir,
        "workspace": project.workspace, "has_drift": check.has_drift(), "summary": check.summary(),
        "to_add": add, "to_change": change, "to_destroy": destroy, "to_import": import, "to_forget": forget,
    });
    if let Some(error) = check.error() {
        described["error"] = error.into();
    }
    described
}
