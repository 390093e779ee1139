//! The REST routes, with the limits that GitHub enforces.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{APP_SLUG, Answer, Call, Repo, State, Status, json::rules_json, merging};

const REACTIONS: [&str; 8] = [
    "+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes",
];

impl State {
    pub(super) fn answer(&mut self, call: &Call, authorization: &str) -> Answer {
        let path: Vec<_> = call.segments.iter().map(String::as_str).collect();
        if let Some(answer) = self.app_route(call, &path, authorization) {
            return answer;
        }
        if path == ["user"]
            && let Some(login) = self.sign_in.tokens.get(authorization)
        {
            return Answer::new(200, self.user_json(login));
        }
        let Some(grant) = self.grant(authorization) else {
            return Answer::error(401, "Bad credentials");
        };
        if self.app.is_some() && path == ["user"] {
            return Answer::error(403, "Resource not accessible by integration");
        }
        // An earlier name leads to the repository's number.
        let numbered;
        let path = match path[..] {
            ["repos", owner, name, ..] => {
                let name = format!("{owner}/{name}");
                let present = self.present_name(&name);
                if present != name {
                    return self.moved(call, self.repos[&present].id);
                }
                path
            }
            ["repositories", id, ref rest @ ..] => {
                let Some(repo) = self.repos.values().find(|repo| id.parse() == Ok(repo.id)) else {
                    return Answer::not_found();
                };
                numbered = format!("repos/{}", repo.name);
                numbered.split('/').chain(rest.iter().copied()).collect()
            }
            _ => path,
        };
        if let Some(refusal) = grant.refusal(call, &path, authorization) {
            return refusal;
        }
        let is_open = |repo: &&Repo| {
            grant
                .account
                .as_ref()
                .is_none_or(|own| repo.name.split('/').next() == Some(own))
        };
        let answer = match (call.method.as_str(), &path[..]) {
            (_, ["repos" | "orgs", owner, ..])
                if grant.account.as_ref().is_some_and(|own| own != owner) =>
            {
                None
            }
            (_, ["repos", owner, name, rest @ ..]) => {
                self.in_repo(call, &format!("{owner}/{name}"), rest)
            }
            ("GET", ["user"]) => Some(Answer::new(200, self.profile_json())),
            ("GET", ["user", "repos"]) => {
                Some(self.page(call, self.repos.values(), |repo| self.repo_json(repo, None)))
            }
            ("GET", ["installation", "repositories"]) => {
                let repos: Vec<_> = self.repos.values().filter(is_open).collect();
                let around = json!({"total_count": repos.len()});
                Some(
                    self.page(call, repos, |repo| self.repo_json(repo, None))
                        .inside(around, "repositories"),
                )
            }
            ("GET", ["orgs", _, "teams"]) => {
                Some(self.page(call, (0..).zip(&self.teams), |(id, team)| {
                    self.team_json(id, &team.slug)
                }))
            }
            ("GET", ["apps", slug]) => {
                (*slug == APP_SLUG).then(|| Answer::new(200, self.app_json()))
            }
            ("GET", ["orgs", _, "teams", team, "memberships", login]) => {
                self.is_member(team, login).then(|| {
                    Answer::new(
                        200,
                        json!({"state": "active", "role": "member", "url": self.site}),
                    )
                })
            }
            ("POST", ["graphql"]) => Some(Answer::new(200, self.graphql(&call.body))),
            _ => Some(self.unknown(call)),
        };
        answer.unwrap_or_else(Answer::not_found)
    }

    fn moved(&self, call: &Call, id: i64) -> Answer {
        let mut url = reqwest::Url::parse(&self.site).expect("the site is a URL");
        let start = ["api", "v3", "repositories", &id.to_string()].map(str::to_owned);
        url.path_segments_mut()
            .expect("the site has a path")
            .extend(start.iter().chain(&call.segments[3..]));
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&call.query);
        }
        Answer::error(
            if call.method == "GET" { 301 } else { 307 },
            "Moved Permanently",
        )
        .header("location", url)
    }

    fn in_repo(&mut self, call: &Call, name: &str, path: &[&str]) -> Option<Answer> {
        let (name, repo) = self
            .repos
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))?;
        let name = &name.clone();
        let commit = |reference: &[&str]| {
            repo.branches
                .get(&reference.join("/"))
                .cloned()
                .unwrap_or(reference.join("/"))
        };
        Some(match (call.method.as_str(), path) {
            ("GET", []) => Answer::new(200, self.repo_json(repo, None)),
            ("GET", ["pulls"]) => self.page(
                call,
                repo.pulls.iter().filter(|pull| !pull.closed),
                |pull| self.pull_json(repo, pull),
            ),
            ("POST", ["pulls"]) if call.body.get("base").is_none() => invalid("base is missing"),
            // Each check run that has a workflow is a run of its own, with one job.
            ("GET", ["actions", "runs"]) => {
                let runs = (1..).zip(&repo.check_runs).filter(|(_, run)| {
                    run.workflow.is_some()
                        && call
                            .query
                            .get("head_sha")
                            .is_none_or(|sha| *sha == run.commit)
                });
                let around = json!({"total_count": runs.clone().count()});
                self.page(call, runs, |(id, run)| {
                    self.workflow_run_json(repo, id, run)
                })
                .inside(around, "workflow_runs")
            }
            ("GET", ["actions", "runs", wanted, "jobs"]) => {
                let job = (1..)
                    .zip(&repo.check_runs)
                    .find(|(id, _)| wanted.parse() == Ok(*id))?;
                self.page(call, [job], |(id, run)| self.job_json(id, run))
                    .inside(json!({"total_count": 1}), "jobs")
            }
            ("POST", ["issues", "comments", id, "reactions"]) => {
                let content = call.body["content"]
                    .as_str()
                    .filter(|content| REACTIONS.contains(content));
                let Some(content) = content else {
                    return Some(invalid("content is not a reaction"));
                };
                self.comment(id)?.reactions.push(content.to_owned());
                Answer::new(201, self.reaction_json(1, content))
            }
            (_, [section @ ("pulls" | "issues"), number, rest @ ..]) => {
                let number = number
                    .parse()
                    .ok()
                    .filter(|number| (1..=repo.pulls.len()).contains(number))?;
                self.in_pull(call, name, number, &[&[*section], rest].concat())?
            }
            ("POST", ["statuses", commit]) => self.set_status(name, commit, &call.body),
            ("GET", ["commits", reference @ .., "status"]) => {
                let sha = commit(reference);
                let latest = repo.latest_statuses(&sha);
                let any = |state| latest.values().any(|status| status.state == state);
                let state = ["failure", "pending", "success"]
                    .into_iter()
                    .find(|&state| any(state))
                    .unwrap_or("pending");
                let around = json!({
                    "state": state, "sha": sha, "total_count": latest.len(), "repository": self.repo_json(repo, None),
                    "commit_url": self.site, "url": self.site,
                });
                self.page(call, latest.values(), |status| self.status_json(status))
                    .inside(around, "statuses")
            }
            ("GET", ["commits", reference @ .., "check-runs"]) => {
                let sha = commit(reference);
                let runs: Vec<_> = (1..)
                    .zip(&repo.check_runs)
                    .filter(|(_, run)| run.commit == sha)
                    .collect();
                let around = json!({"total_count": runs.len()});
                self.page(call, runs.into_iter().rev(), |(id, run)| {
                    self.check_run_json(id, run)
                })
                .inside(around, "check_runs")
            }
            ("GET", ["branches", branch @ ..]) => {
                let branch = branch.join("/");
                Answer::new(
                    200,
                    self.branch_json(repo, &branch, repo.branches.get(&branch)?),
                )
            }
            ("GET", ["rules", "branches", ..]) => self.page(
                call,
                repo.ruleset
                    .iter()
                    .flat_map(|demands| rules_json(repo, demands)),
                |rule| rule,
            ),
            ("DELETE", ["git", "refs", "heads", branch @ ..]) => {
                match self.repo(name).delete_branch(&branch.join("/")) {
                    Ok(()) => Answer::new(204, Value::Null),
                    Err(_) => Answer::error(422, "Reference does not exist"),
                }
            }
            ("GET", ["contents", file @ ..]) => {
                let at = commit(&[call.query.get("ref").map_or("main", String::as_str)]);
                let path = file.join("/");
                let text = repo
                    .git
                    .run(&[
                        "cat-file",
                        "blob",
                        "--end-of-options",
                        &format!("{at}:{path}"),
                    ])
                    .ok()?;
                let body = json!({
                    "type": "file", "encoding": "base64", "content": BASE64_STANDARD.encode(&text), "size": text.len(),
                    "name": file.last(), "path": path, "sha": at, "url": self.site, "git_url": null, "html_url": null,
                    "download_url": null, "_links": {"self": self.site, "git": null, "html": null},
                });
                Answer::new(200, body)
            }
            ("GET", ["collaborators", login, "permission"]) => {
                let here = self.permissions.get(&format!("{login}@{name}"));
                let usual = if login.ends_with("[bot]") {
                    "none"
                } else {
                    "write"
                };
                let level = here.or(self.permissions.get(*login)).unwrap_or(&usual);
                let mut user = self.user_json(login);
                user["role_name"] = json!(level);
                Answer::new(
                    200,
                    json!({"permission": level, "role_name": level, "user": user}),
                )
            }
            _ => self.unknown(call),
        })
    }

    fn in_pull(&mut self, call: &Call, name: &str, number: usize, path: &[&str]) -> Option<Answer> {
        let repo = &self.repos[name];
        let pull = &repo.pulls[number - 1];
        Some(match (call.method.as_str(), path) {
            ("GET", ["pulls"]) => {
                let answer = Answer::new(200, self.pull_json(repo, pull));
                self.repo(name).pull(number).unknown_for = pull.unknown_for.saturating_sub(1);
                answer
            }
            ("GET", ["pulls", "files"]) => {
                self.page(call, pull.changes.iter().take(3000), |change| {
                    self.file_json(pull, change)
                })
            }
            ("GET", ["pulls", "reviews"]) => {
                self.page(call, &pull.reviews, |review| self.review_json(review))
            }
            ("PUT", ["pulls", "reviews", id, "dismissals"]) => {
                let index = pull
                    .reviews
                    .iter()
                    .position(|review| id.parse() == Ok(review.id))?;
                self.repo(name).pull(number).reviews[index].state = "DISMISSED";
                Answer::new(
                    200,
                    self.review_json(&self.repos[name].pulls[number - 1].reviews[index]),
                )
            }
            ("PUT", ["pulls", "merge"]) => self.merge(name, number, &call.body),
            ("PUT", ["pulls", "merge-async"]) => self.merge_later(name, number, &call.body),
            ("GET", ["pulls", "merge-async", uuid]) => merging::outcome(uuid),
            ("GET", ["issues", "comments"]) => self.page(call, &pull.comments, |comment| {
                self.comment_json(repo, number, comment)
            }),
            ("POST", ["issues", "comments"]) => match call.body["body"].as_str() {
                Some(body) if (1..=65_536).contains(&body.chars().count()) => {
                    let comment = self.add_comment(name, number, &self.bot.clone(), body);
                    Answer::new(201, self.comment_json(&self.repos[name], number, &comment))
                }
                _ => invalid("Body is blank or too long (maximum is 65536 characters)"),
            },
            _ => self.unknown(call),
        })
    }

    fn set_status(&mut self, repo: &str, commit: &str, body: &Value) -> Answer {
        let text = |field: &str| body[field].as_str().unwrap_or_default().to_owned();
        if !["error", "failure", "pending", "success"].contains(&&*text("state")) {
            return invalid("state is not included in the list");
        }
        let known_until = Timestamp::now() - self.commit_delay;
        let mut heads = self.repos[repo]
            .pulls
            .iter()
            .filter_map(|pull| pull.heads.last());
        if !self.commit_delay.is_zero()
            && heads.any(|(head, at)| head == commit && *at > known_until)
        {
            return Answer::error(422, &format!("No commit found for SHA: {commit}"));
        }
        for (field, limit) in [("description", 140), ("context", 255)] {
            if text(field).chars().count() > limit || text(field).chars().any(|c| c.len_utf8() == 4)
            {
                return invalid(&format!("{field} is too long, or holds 4-byte Unicode"));
            }
        }
        let description = body["description"].clone();
        let url = body["target_url"].clone();
        let context = text("context");
        let state = text("state");
        let status = Status {
            id: self.next_id(),
            commit: commit.to_owned(),
            context,
            state,
            description,
            url,
        };
        let answer = Answer::new(201, self.status_json(&status));
        self.repo(repo).statuses.push(status);
        answer
    }

    pub(super) fn page<T>(
        &self,
        call: &Call,
        items: impl IntoIterator<Item = T>,
        render: impl Fn(T) -> Value,
    ) -> Answer {
        let number = |name: &str| {
            call.query
                .get(name)
                .and_then(|value| value.parse::<usize>().ok())
        };
        let size = number("per_page").unwrap_or(30).clamp(1, 100);
        let page = number("page").unwrap_or(1).max(1);
        let mut items = items.into_iter().skip((page - 1).saturating_mul(size));
        let answer = Answer::new(200, items.by_ref().take(size).map(render).collect());
        let next = format!(
            "<{}/api/v3{}?per_page={size}&page={}>; rel=\"next\"",
            self.site,
            call.path,
            page + 1
        );
        if items.next().is_some() {
            answer.header("link", next)
        } else {
            answer
        }
    }

    pub(super) fn unknown(&mut self, call: &Call) -> Answer {
        self.unknown.push(format!("{} {}", call.method, call.path));
        Answer::not_found()
    }
}

impl Answer {
    /// A call that names no version of the API is answered in a later one than GitHub's default, as it will be.
    pub(super) fn in_version(mut self, version: &str) -> Self {
        if version != "2022-11-28" {
            let pulls = match &mut self.body {
                Value::Array(items) => &mut items[..],
                one => std::slice::from_mut(one),
            };
            for pull in pulls.iter_mut().filter_map(Value::as_object_mut) {
                pull.remove("merge_commit_sha");
            }
        }
        self
    }

    fn inside(self, mut around: Value, field: &str) -> Self {
        around[field] = self.body;
        Self {
            body: around,
            ..self
        }
    }
}

fn invalid(message: &str) -> Answer {
    Answer::new(
        422,
        json!({"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]}),
    )
}
