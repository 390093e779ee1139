//! Merging a pull request: directly, through a merge queue, or as the lowest of a stack.

use landfall_core::{MergeMethod, PullId, RepoId, Sha};
use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{GitHub, rules::Rule, wire};
use crate::{ForgeError, Result, rest::Call, settled};

const ENQUEUE: &str = "mutation($pull: ID!, $head: GitObjectID!) {
  enqueuePullRequest(input: {pullRequestId: $pull, expectedHeadOid: $head}) { clientMutationId }
}";

#[derive(PartialEq)]
enum Outcome {
    Merged,
    Enqueued,
}

impl GitHub {
    pub(super) async fn merge_head(
        &self,
        id: &PullId,
        head: &Sha,
        method: Option<MergeMethod>,
        delete_branch: bool,
    ) -> Result<()> {
        let pull = self.raw_pull(id).await?;
        let outcome = if pull.merged_at.is_some() && pull.head.sha == *head {
            Outcome::Merged
        } else {
            match self.merge_open(id, &pull, head, method).await {
                Err(ForgeError::Refused(text)) => return Err(self.refusal(id, text).await),
                outcome => outcome?,
            }
        };
        // Deleting its branch would close a pull request that is still queued, or the next one of a stack.
        let is_free = outcome == Outcome::Merged && pull.stack.is_none();
        let sides = pull.head.repo.zip(pull.base.repo);
        let is_own = sides.is_some_and(|(head, base)| head.name == base.name);
        if delete_branch && is_free && is_own {
            let path: Vec<_> = ["git", "refs", "heads"]
                .into_iter()
                .chain(pull.head.branch.split('/'))
                .collect();
            let call = Call {
                method: Method::DELETE,
                ..self.repo_call(&id.repo, &path)
            };
            // The merge stands either way, and GitHub may have deleted the branch itself.
            if let Err(error) = self.send(&id.repo, call).await {
                tracing::info!("the merged branch was not deleted: {error}");
            }
        }
        Ok(())
    }

    async fn merge_open(
        &self,
        id: &PullId,
        pull: &wire::Pull,
        head: &Sha,
        method: Option<MergeMethod>,
    ) -> Result<Outcome> {
        if pull
            .stack
            .as_ref()
            .is_some_and(|stack| stack.base.branch != pull.base.branch)
        {
            let why = "GitHub would also merge the pull requests below it in its stack, which may not be applied";
            return Err(ForgeError::Refused(why.to_owned()));
        }
        let rules = self.rules(&id.repo, &pull.base.branch).await?;
        let has_queue = rules.iter().any(|rule| rule.kind == "merge_queue");
        if has_queue && pull.stack.is_none() {
            return self.enqueue(id, pull, head).await;
        }
        let methods = match method {
            Some(method) => vec![method],
            None => self.merge_methods(&id.repo, &rules).await?,
        };
        let mut refusal =
            "the repository and its rulesets allow no merge method in common".to_owned();
        for method in methods {
            let body = json!({"sha": head, "merge_method": method});
            let outcome = if pull.stack.is_some() {
                self.merge_stacked(
                    id,
                    if has_queue {
                        json!({"sha": head})
                    } else {
                        body
                    },
                )
                .await
            } else {
                let call = self
                    .pull_call(id, "pulls", &["merge"])
                    .with(Method::PUT, body);
                self.send(&id.repo, call).await.map(|_| Outcome::Merged)
            };
            // Only an administrator may read branch protection, so its queue and its linear history show only here.
            match outcome {
                Err(ForgeError::Refused(text))
                    if text.contains("merge queue") && pull.stack.is_none() =>
                {
                    return self.enqueue(id, pull, head).await;
                }
                Err(ForgeError::Refused(text)) if text.contains("not allowed") => refusal = text,
                outcome => return outcome,
            }
        }
        Err(ForgeError::Refused(refusal))
    }

    /// In Atlantis's order of choice.
    async fn merge_methods(&self, repo: &RepoId, rules: &[Rule]) -> Result<Vec<MergeMethod>> {
        let settings: wire::Repository = self.fetch(repo, self.repo_call(repo, &[])).await?;
        let methods = [
            (MergeMethod::Merge, settings.allow_merge_commit),
            (MergeMethod::Rebase, settings.allow_rebase_merge),
            (MergeMethod::Squash, settings.allow_squash_merge),
        ];
        Ok(methods
            .into_iter()
            .filter(|&(method, allowed)| {
                allowed != Some(false) && rules.iter().all(|rule| rule.allows(method))
            })
            .map(|(method, _)| method)
            .collect())
    }

    async fn enqueue(&self, id: &PullId, pull: &wire::Pull, head: &Sha) -> Result<Outcome> {
        let variables = json!({"pull": pull.node_id, "head": head});
        match self
            .graphql::<IgnoredAny>(&id.repo, ENQUEUE, &variables, "")
            .await
        {
            Err(ForgeError::Refused(text)) if text.contains("already in the queue") => {
                Ok(Outcome::Enqueued)
            }
            answer => answer.map(|_| Outcome::Enqueued),
        }
    }

    async fn merge_stacked(&self, id: &PullId, body: serde_json::Value) -> Result<Outcome> {
        #[derive(Deserialize)]
        struct Progress {
            status: String,
            details: Details,
        }
        #[derive(Deserialize)]
        struct Details {
            message: String,
            uuid: Option<String>,
        }
        let call = self
            .pull_call(id, "pulls", &["merge-async"])
            .with(Method::PUT, body);
        let reply = self.attempt(&id.repo, &call).await?;
        let mut progress: Progress = match reply.status.as_u16() {
            // It cannot be merged, or an earlier request is under way. Both say so in the usual form.
            400 | 409 => reply.json()?,
            _ => reply.success()?.json()?,
        };
        if let Some(uuid) = progress.details.uuid.take() {
            let ask = || {
                self.fetch(
                    &id.repo,
                    self.pull_call(id, "pulls", &["merge-async", &uuid]),
                )
            };
            progress = settled(ask, |it: &Progress| it.status != "pending").await?;
        }
        match progress.status.as_str() {
            "merged" => Ok(Outcome::Merged),
            "enqueued" => Ok(Outcome::Enqueued),
            "pending" => Err(ForgeError::Unavailable(format!("{id} is being merged"))),
            _ => Err(ForgeError::Refused(progress.details.message)),
        }
    }

    /// Tells a refusal that may pass from one that is final.
    async fn refusal(&self, id: &PullId, text: String) -> ForgeError {
        let pull = match self.raw_pull(id).await {
            Ok(pull) => pull,
            Err(error) => return error,
        };
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let awaits_check = says(&["status check"])
            && says(&["pending", "expected", "in progress", "queued"])
            && !says(&["failing", "errored", "cancelled", "approving review"]);
        let base = &pull.base.branch;
        match pull.mergeable_state.as_deref() {
            Some("dirty") => {
                ForgeError::Refused(format!("the branch conflicts with `{base}` ({text})"))
            }
            // GitHub calls the checks of such a branch "expected".
            Some("behind") => ForgeError::Refused(format!(
                "the branch must be up to date with `{base}` ({text})"
            )),
            Some("unknown" | "clean") if pull.is_open() && says(&["not mergeable"]) => {
                ForgeError::Unavailable(text)
            }
            _ if awaits_check || says(&["Base branch was modified", "already in progress"]) => {
                ForgeError::Unavailable(text)
            }
            _ => ForgeError::Refused(text),
        }
    }
}
