//! The three ways to merge, and GitHub's words for a refusal. Every method makes a merge commit here.

use serde_json::{Value, json};

use super::{Answer, Repo, State};

impl Repo {
    fn has_queue(&self) -> bool {
        self.protection
            .iter()
            .chain(&self.ruleset)
            .any(|demands| demands.merge_queue)
    }

    fn why_not(&self, number: usize, body: &Value) -> Option<(u16, String)> {
        let pull = &self.pulls[number - 1];
        let demands = || self.protection.iter().chain(&self.ruleset);
        let statuses = self.latest_statuses(&pull.head);
        let unmet = |name: &String| {
            let how = match statuses
                .get(name.as_str())
                .map(|status| status.state.as_str())
            {
                None => "expected",
                Some("success") => return None,
                Some("pending") => "pending",
                Some(_) => "failing",
            };
            Some(format!("Required status check \"{name}\" is {how}."))
        };
        let method = body["merge_method"].as_str().unwrap_or("merge");
        let is_forbidden = !self.merge_methods.contains(&method)
            || demands().any(|it| {
                it.linear_history && method == "merge"
                    || it
                        .merge_methods
                        .as_ref()
                        .is_some_and(|all| !all.contains(&method))
            });
        let state = self.mergeable_state(pull);
        if state == "blocked"
            && let Some(why) = demands().flat_map(|it| &it.checks).find_map(unmet)
        {
            Some((405, why))
        } else if pull.closed || state != "clean" {
            Some((405, "Pull Request is not mergeable".into()))
        } else if is_forbidden && body.get("merge_method").is_some() {
            Some((
                405,
                "This merge method is not allowed on this repository.".into(),
            ))
        } else if body["sha"].as_str().is_some_and(|sha| sha != pull.head) {
            Some((
                409,
                "Head branch was modified. Review and try the merge again.".into(),
            ))
        } else {
            None
        }
    }
}

impl State {
    pub(super) fn merge(&mut self, name: &str, number: usize, body: &Value) -> Answer {
        let repo = self.repo(name);
        if repo.has_queue() {
            Answer::error(405, "Changes must be made through the merge queue")
        } else if repo.pull(number).stack.is_some() {
            Answer::error(
                403,
                "Merging stacked pull requests is not supported by this endpoint",
            )
        } else {
            self.merge_now(name, number, body)
        }
    }

    fn merge_now(&mut self, name: &str, number: usize, body: &Value) -> Answer {
        let bot = self.bot.clone();
        let repo = self.repo(name);
        if let Some((status, message)) = repo.why_not(number, body) {
            return Answer::error(status, &message);
        }
        if let Err(error) = repo.merge_as(number, &bot) {
            return Answer::broken(error);
        }
        let merged =
            json!({"merged": true, "sha": repo.pull(number).merge_commit, "message": "Merged"});
        self.unsent
            .push(self.pull_hook(name, number, json!({"action": "closed"})));
        Answer::new(200, merged)
    }

    /// The work is done at once, and the request's id is its outcome.
    pub(super) fn merge_later(&mut self, name: &str, number: usize, body: &Value) -> Answer {
        let outcome = self.merge_now(name, number, body);
        let details = json!({"message": "Accepted", "uuid": outcome.body["message"]});
        Answer::new(202, json!({"status": "pending", "details": details}))
    }

    /// `id` is the pull request's node id.
    pub(super) fn enqueue(&mut self, id: &str, head: &Value) -> Option<Value> {
        let id: i64 = id.strip_prefix("PR_")?.parse().ok()?;
        let repo = self
            .repos
            .values_mut()
            .find(|repo| repo.id == id / 100_000)?;
        let number = usize::try_from(id % 100_000).ok()?;
        let refusal = match repo.why_not(number, &json!({"sha": head})) {
            _ if repo.pull(number).is_queued => "Pull request is already in the queue".to_owned(),
            Some((_, message)) => message,
            None => {
                repo.pull(number).is_queued = repo.has_queue();
                return Some(json!({"data": {"enqueuePullRequest": {"clientMutationId": null}}}));
            }
        };
        Some(json!({"errors": [{"type": "UNPROCESSABLE", "message": refusal}]}))
    }
}

pub(super) fn outcome(uuid: &str) -> Answer {
    let status = if uuid == "Merged" { "merged" } else { "failed" };
    Answer::new(200, json!({"status": status, "details": {"message": uuid}}))
}
