//! The webhooks that GitHub would send.

use ring::hmac;
use serde_json::{Value, json};

use super::{Comment, State, WEBHOOK_SECRET};

/// One delivery. Sending it twice is what GitHub's "Redeliver" does.
#[derive(Debug, Clone)]
pub struct Hook {
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Hook {
    pub fn signed(kind: &str, body: Vec<u8>) -> Self {
        let signature = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, WEBHOOK_SECRET.as_bytes()),
            &body,
        );
        let headers = vec![
            ("content-type", "application/json".to_owned()),
            ("x-github-event", kind.to_owned()),
            ("x-github-delivery", uuid::Uuid::new_v4().to_string()),
            (
                "x-hub-signature-256",
                format!("sha256={}", hex::encode(signature)),
            ),
        ];
        Self { headers, body }
    }
}

impl State {
    pub fn hook(&self, kind: &str, repo: &str, sender: &str, mut payload: Value) -> Hook {
        payload["repository"] = self.repo_json(&self.repos[&self.present_name(repo)], None);
        payload["sender"] = self.user_json(sender);
        if let Some(id) = self.app.as_ref().and_then(|app| app.installation_on(repo)) {
            payload["installation"] = json!({"id": id, "node_id": format!("II_{id}")});
        }
        Hook::signed(kind, payload.to_string().into_bytes())
    }

    /// `payload` holds the action and whatever goes with it.
    pub fn pull_hook(&self, repo: &str, number: usize, mut payload: Value) -> Hook {
        let repo = &self.present_name(repo);
        if self.gitlab.is_some() {
            return self.merge_request_hook(repo, number, &payload);
        }
        let pull = &self.repos[repo].pulls[number - 1];
        payload["number"] = number.into();
        payload["pull_request"] = self.pull_json(&self.repos[repo], pull);
        self.hook("pull_request", repo, &pull.author, payload)
    }

    /// Reports where a branch is now, or that it was deleted.
    pub fn push_hook(&self, repo: &str, branch: &str) -> Hook {
        let repo = &self.present_name(repo);
        let tip = self.repos[repo].branches.get(branch);
        let after = tip.cloned().unwrap_or_else(|| "0".repeat(40));
        let payload = json!({"ref": format!("refs/heads/{branch}"), "after": after});
        if self.gitlab.is_some() {
            return self.gitlab_hook("Push Hook", repo, "author", payload);
        }
        self.hook("push", repo, "author", payload)
    }

    pub fn comment_hook(&self, name: &str, number: usize, comment: &Comment) -> Hook {
        let name = &self.present_name(name);
        if self.gitlab.is_some() {
            return self.note_hook(name, number, comment);
        }
        let repo = &self.repos[name];
        let pull = self.pull_json(repo, &repo.pulls[number - 1]);
        let shared = [
            "id", "node_id", "number", "title", "state", "user", "labels", "draft", "html_url",
        ];
        let mut issue: Value = shared
            .into_iter()
            .map(|field| (field, pull[field].clone()))
            .collect();
        issue["pull_request"] = json!({"url": pull["url"], "html_url": pull["html_url"]});
        let payload = json!({"action": "created", "issue": issue, "comment": self.comment_json(repo, number, comment)});
        self.hook("issue_comment", name, &comment.author, payload)
    }
}
