//! Which permission each of GitHub's calls takes.

use super::{Answer, Call, Grant};

impl Grant {
    pub(super) fn has(&self, permission: &str, writes: bool) -> bool {
        let takes_it = |lack: &&str| {
            *lack == permission || writes && lack.strip_suffix(":write") == Some(permission)
        };
        !(self.lacks.iter().any(takes_it) || writes && self.read_only)
    }

    pub(super) fn refusal(
        &self,
        call: &Call,
        path: &[&str],
        authorization: &str,
    ) -> Option<Answer> {
        let permission = match path {
            ["orgs", ..] => "members",
            ["repos", _, _, rest @ ..] => match rest {
                ["statuses", ..] | ["commits", .., "status"] => "statuses",
                ["commits", .., "check-runs"] => "checks",
                ["actions", ..] => "actions",
                ["branches" | "contents" | "git", ..]
                | ["pulls", _, "merge" | "merge-async", ..] => "contents",
                ["pulls" | "issues", ..] => "pull_requests",
                _ => "metadata",
            },
            ["graphql"] if call.body["query"].as_str()?.contains("checkSuites") => "checks",
            _ => "metadata",
        };
        let is_fine_grained = authorization.contains("github_pat_");
        if self.has(permission, call.method != "GET")
            && !(is_fine_grained && permission == "checks")
        {
            return None;
        }
        let holder = if self.account.is_some() {
            "integration"
        } else {
            "personal access token"
        };
        Some(Answer::error(
            403,
            &format!("Resource not accessible by {holder}"),
        ))
    }
}
