//! The same repositories as a self-managed GitLab under a base path would show them, with its quirks.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Answer, Call, Comment, Hook, PullState, Repo, Review, State, Status, WEBHOOK_SECRET};

pub const BASE_PATH: &str = "gitlab";

/// What only GitLab has.
#[derive(Default)]
pub struct GitLab {
    pub pipelines: Vec<Pipeline>,
    /// The project setting "Pipelines must succeed".
    pub pipelines_must_succeed: bool,
    /// 0 is the free edition, which has no approval rules.
    pub approvals_required: usize,
    /// An older release, whose approvals carry no time.
    pub undated_approvals: bool,
    /// An older release, in which a status makes its pipeline the head pipeline of its branch's merge request.
    pub statuses_displace: bool,
    /// The pipeline that got the last such status, and how many there were then.
    displacing: Option<(usize, usize)>,
    /// The token is a person's, and not a project's.
    pub personal_token: bool,
    /// A server hook refuses every merge with these words.
    pub merge_error: Option<String>,
    /// Everyone who has been looked up. A user's id is their place here.
    users: Vec<String>,
}

pub struct Pipeline {
    pub commit: String,
    pub git_ref: String,
    /// The state of each job, by name.
    pub jobs: BTreeMap<String, String>,
}

impl Pipeline {
    /// It has a job that is no server's status.
    fn is_ci(&self) -> bool {
        self.jobs.keys().any(|job| !job.contains('/'))
    }

    fn json(&self, id: usize, repo: &Repo) -> Value {
        let has = |state: &&str| self.jobs.values().any(|job| job == state);
        let status = ["running", "failed"]
            .into_iter()
            .find(has)
            .unwrap_or("success");
        json!({"id": id, "project_id": repo.id, "sha": self.commit, "ref": self.git_ref, "status": status})
    }
}

impl GitLab {
    fn user(&mut self, login: &str) -> Value {
        if !self.users.iter().any(|known| known == login) {
            self.users.push(login.to_owned());
        }
        json!({"id": self.users.iter().position(|known| known == login), "username": login, "state": "active"})
    }

    fn login(&self, id: &str) -> Option<String> {
        self.users.get(id.parse::<usize>().ok()?).cloned()
    }

    /// The merge request's own pipelines go before those of its branch. A fork's branch has none here.
    fn head_pipeline(&self, pull: &PullState) -> Option<(usize, &Pipeline)> {
        if pull.fork {
            return None;
        }
        if let Some((id, count)) = self.displacing
            && !self.pipelines[count..].iter().any(Pipeline::is_ci)
            && self.pipelines[id].git_ref == pull.branch
        {
            return Some((id, &self.pipelines[id]));
        }
        let latest = |git_ref: &str, of_any_commit: bool| {
            let mut pipelines = self.pipelines.iter().enumerate();
            pipelines
                .rfind(|(_, it)| it.git_ref == git_ref && (of_any_commit || it.commit == pull.head))
        };
        let own = |kind: &str| format!("refs/merge-requests/{}/{kind}", pull.number);
        latest(&own("merge"), true)
            .or(latest(&own("head"), false))
            .or(latest(&pull.branch, false))
    }

    fn merge_status(&self, pull: &PullState) -> &'static str {
        let pipeline = self.head_pipeline(pull).map(|(_, pipeline)| pipeline);
        let has = |state: &str| {
            pipeline.is_some_and(|pipeline| pipeline.jobs.values().any(|job| job == state))
        };
        if pull.unknown_for > 0 {
            "checking"
        } else if pull.closed {
            "not_open"
        } else if pull.draft {
            "draft_status"
        } else if approvals(pull).len() < self.approvals_required {
            "not_approved"
        } else if pull.conflicts {
            "conflict"
        } else if self.pipelines_must_succeed && has("running") {
            "ci_still_running"
        } else if self.pipelines_must_succeed && (has("failed") || pipeline.is_none()) {
            "ci_must_pass"
        } else {
            "mergeable"
        }
    }

    fn merge_request(&mut self, site: &str, repo: &Repo, pull: &PullState) -> Value {
        json!({
            "iid": pull.number, "project_id": repo.id, "source_project_id": if pull.fork { 0 } else { repo.id },
            "web_url": format!("{site}/{BASE_PATH}/{}/-/merge_requests/{}", repo.name, pull.number),
            "author": self.user(&pull.author), "description": null, "draft": pull.draft, "labels": pull.labels,
            "state": if pull.merge_commit.is_some() { "merged" } else if pull.closed { "closed" } else { "opened" },
            "sha": pull.head, "merge_commit_sha": pull.merge_commit, "squash_commit_sha": null,
            "merge_user": pull.merged_by.as_ref().map(|login| self.user(login)),
            "source_branch": pull.branch, "target_branch": pull.base,
            "detailed_merge_status": self.merge_status(pull),
        })
    }

    fn note(&mut self, comment: &Comment) -> Value {
        json!({
            "id": comment.id, "author": self.user(&comment.author), "body": comment.body,
            "system": false, "created_at": comment.created_at,
        })
    }

    fn approval_note(&mut self, review: &Review) -> Value {
        json!({
            "id": review.id, "author": self.user(&review.author), "body": "approved this merge request",
            "system": true, "created_at": review.at,
        })
    }

    fn set_status(&mut self, repo: &mut Repo, commit: &str, body: &Value) -> Answer {
        let text = |field: &str| body[field].as_str().unwrap_or_default().to_owned();
        if let Some(field) = ["name", "description", "target_url"]
            .iter()
            .find(|it| text(it).chars().count() > 255)
        {
            return Answer::new(
                400,
                json!({"message": {*field: ["is too long (maximum is 255 characters)"]}}),
            );
        }
        let name = text("name");
        let state = text("state");
        let git_ref = text("ref");
        // The bot is a Developer, and the branch is protected.
        if git_ref == "main" {
            return Answer::error(403, "403 Forbidden");
        }
        let fits = |(id, it): &(usize, &Pipeline)| {
            it.commit == commit
                && it.git_ref == git_ref
                && body.get("pipeline_id").is_none_or(|named| named == id)
        };
        let found = self
            .pipelines
            .iter()
            .enumerate()
            .rfind(fits)
            .map(|(id, _)| id);
        if found.is_none() && body.get("pipeline_id").is_some() {
            return Answer::error(404, "404 Pipeline for pipeline_id, sha and ref Not Found");
        }
        let id = found.unwrap_or_else(|| {
            self.pipelines.push(Pipeline {
                commit: commit.to_owned(),
                git_ref,
                jobs: BTreeMap::new(),
            });
            self.pipelines.len() - 1
        });
        if self.statuses_displace && !self.pipelines[id].git_ref.starts_with("refs/") {
            self.displacing = Some((id, self.pipelines.len()));
        }
        if self.pipelines[id]
            .jobs
            .insert(name.clone(), state.clone())
            .as_deref()
            == Some("running")
            && state == "running"
        {
            return Answer::error(
                400,
                "Cannot transition status via :run from :running (Reason(s): ...)",
            );
        }
        let state = match state.as_str() {
            "running" => "pending",
            "failed" => "failure",
            "success" => "success",
            _ => return Answer::new(400, json!({"error": "state does not have a valid value"})),
        };
        let description = body["description"].clone();
        let url = body["target_url"].clone();
        let commit = commit.to_owned();
        let state = state.to_owned();
        repo.statuses.push(Status {
            id: 0,
            commit,
            context: name,
            state,
            description,
            url,
        });
        Answer::new(201, json!({"pipeline_id": id}))
    }
}

/// Knows only `/close`. Unlike GitLab it spares no fenced line, since output can end its own fence.
fn run_quick_actions(pull: &mut PullState, note: &str) {
    pull.closed |= note
        .replace('\r', "")
        .lines()
        .any(|line| line.trim_end().eq_ignore_ascii_case("/close"));
}

/// Each approver with the time of their approval, which outlives any push.
fn approvals(pull: &PullState) -> BTreeMap<&str, Timestamp> {
    let last: BTreeMap<_, _> = pull
        .reviews
        .iter()
        .map(|review| (&*review.author, review))
        .collect();
    last.into_iter()
        .filter(|(_, review)| review.state == "APPROVED")
        .map(|(login, review)| (login, review.at))
        .collect()
}

impl State {
    pub(super) fn answer_as_gitlab(&mut self, call: &Call, authorization: &str) -> Answer {
        let Some(grant) = self.grant(authorization) else {
            return Answer::error(401, "401 Unauthorized");
        };
        if call.path == "/personal_access_tokens/self" {
            let scopes = ["api", "read_api", "read_repository"].into_iter();
            let scopes: Vec<_> = scopes.filter(|scope| grant.has(scope, false)).collect();
            return Answer::new(200, json!({"scopes": scopes}));
        }
        let mut segments = call.segments.clone();
        if let [section, name, ..] = &mut segments[..]
            && section == "projects"
        {
            let numbered = self.repos.values().find(|repo| name.parse() == Ok(repo.id));
            let present =
                numbered.map_or_else(|| self.present_name(name), |repo| repo.name.clone());
            if numbered.is_none() && present != *name && call.method != "GET" {
                return Answer::error(405, "Non GET methods are not allowed for moved projects");
            }
            *name = present;
        }
        let path: Vec<_> = segments.iter().map(String::as_str).collect();
        match self.gitlab_route(call, &path) {
            Some(Answer {
                status: 200,
                body: Value::Array(items),
                ..
            }) => self.page(call, items, |item| item),
            answer => answer.unwrap_or_else(|| Answer::error(404, "404 Not found")),
        }
    }

    fn gitlab_route(&mut self, call: &Call, path: &[&str]) -> Option<Answer> {
        let lab = self.gitlab.as_mut()?;
        let body = match (call.method.as_str(), path) {
            ("GET", ["user"]) => {
                let mut own = lab.user(&self.bot);
                own["bot"] = (!lab.personal_token).into();
                own
            }
            ("GET", ["projects"]) => self
                .repos
                .keys()
                .map(|name| json!({"path_with_namespace": name}))
                .collect(),
            ("GET", ["groups", group, "members"]) => {
                let team = self.teams.iter().find(|team| team.slug == *group)?;
                team.members.iter().map(|login| lab.user(login)).collect()
            }
            ("GET", ["projects", name, "repository", "commits", commit]) => {
                let parents = self
                    .repos
                    .get(*name)?
                    .git
                    .run(&["rev-parse", &format!("{commit}^@")])
                    .ok()?;
                json!({"parent_ids": parents.lines().collect::<Value>()})
            }
            ("GET", ["users"]) => json!([lab.user(call.query.get("username")?)]),
            ("GET", ["groups", group, "members", id]) => {
                let login = lab.login(id)?;
                self.teams
                    .iter()
                    .find(|team| team.slug == *group && team.members.contains(&login))?;
                json!({"state": "active", "access_level": 10})
            }
            ("GET", ["projects", "0"]) => json!({"path_with_namespace": "author/infra"}),
            ("GET", ["projects", name]) => {
                let repo = self.repos.get(*name)?;
                json!({
                    "id": repo.id, "path_with_namespace": repo.name, "default_branch": "main",
                    "only_allow_merge_if_pipeline_succeeds": lab.pipelines_must_succeed,
                })
            }
            ("GET", ["projects", _, "members", "all", id]) => {
                match self.permissions.get(&lab.login(id)?) {
                    Some(&"none") => return None,
                    level => {
                        json!({"state": "active", "access_level": if level == Some(&"read") { 20 } else { 30 }})
                    }
                }
            }
            ("GET", ["projects", name, "repository", "branches", branch]) => {
                let tip = self.repos.get(*name)?.branches.get(*branch)?;
                json!({"commit": {"id": tip}, "protected": *branch == "main", "developers_can_merge": false})
            }
            ("GET", ["projects", _, "repository", "commits", commit, "statuses"]) => {
                let pipelines = lab
                    .pipelines
                    .iter()
                    .enumerate()
                    .filter(|(_, pipeline)| pipeline.commit == *commit);
                let jobs = pipelines
                    .flat_map(|(id, it)| it.jobs.iter().map(move |job| (id, &it.git_ref, job)));
                let named = jobs.filter(|(_, _, (name, _))| {
                    call.query.get("name").is_none_or(|wanted| wanted == *name)
                });
                let job = |(id, git_ref, (name, state))| json!({"id": id, "pipeline_id": id, "ref": git_ref, "name": name, "status": state});
                named.map(job).collect()
            }
            ("POST", ["projects", name, "statuses", commit]) => {
                return Some(lab.set_status(self.repos.get_mut(*name)?, commit, &call.body));
            }
            ("GET", ["projects", name, "merge_requests"]) => {
                let repo = self.repos.get(*name)?;
                let open = repo.pulls.iter().filter(|pull| !pull.closed);
                open.map(|pull| lab.merge_request(&self.site, repo, pull))
                    .collect()
            }
            (_, ["projects", name, "merge_requests", number, rest @ ..]) => {
                let count = self.repos.get(*name)?.pulls.len();
                return self.in_merge_request(
                    call,
                    name,
                    number.parse().ok().filter(|it| (1..=count).contains(it))?,
                    rest,
                );
            }
            _ => return Some(self.unknown(call)),
        };
        Some(Answer::new(200, body))
    }

    fn in_merge_request(
        &mut self,
        call: &Call,
        name: &str,
        number: usize,
        path: &[&str],
    ) -> Option<Answer> {
        let lab = self.gitlab.as_mut()?;
        let repo = self.repos.get_mut(name)?;
        let pull = &repo.pulls[number - 1];
        let body = match (call.method.as_str(), path) {
            ("GET", []) => {
                let mut request = lab.merge_request(&self.site, repo, pull);
                let pipeline = |(id, it): (_, &Pipeline)| it.json(id, repo);
                request["head_pipeline"] = json!(lab.head_pipeline(pull).map(pipeline));
                let was_tried = self.calls.iter().any(|call| call.answer.status == 422);
                request["merge_error"] = if was_tried {
                    json!(lab.merge_error)
                } else {
                    Value::Null
                };
                repo.pull(number).unknown_for = pull.unknown_for.saturating_sub(1);
                request
            }
            ("GET", ["pipelines"]) => {
                let own = format!("refs/merge-requests/{number}/");
                let newest = || lab.pipelines.iter().enumerate().rev();
                // One that a status has made under the merge request's ref is not its own.
                let of_request =
                    newest().filter(|(_, it)| it.git_ref.starts_with(&own) && it.is_ci());
                let of_branch = newest().filter(|(_, it)| it.git_ref == pull.branch);
                of_request
                    .chain(of_branch)
                    .map(|(id, it)| it.json(id, repo))
                    .collect()
            }
            ("GET", ["versions"]) => pull
                .heads
                .iter()
                .rev()
                .map(|(head, at)| json!({"head_commit_sha": head, "created_at": at}))
                .collect(),
            ("GET", ["reviewers"]) => {
                let last: BTreeMap<_, _> = pull
                    .reviews
                    .iter()
                    .map(|review| (&review.author, review))
                    .collect();
                let state = |word| {
                    if word == "CHANGES_REQUESTED" {
                        "requested_changes"
                    } else {
                        "reviewed"
                    }
                };
                let reviewer = |it: &Review| json!({"user": lab.user(&it.author), "state": state(it.state), "created_at": it.at});
                last.into_values().map(reviewer).collect()
            }
            ("GET", ["approvals"]) => {
                let given = approvals(pull);
                let required = lab.approvals_required;
                let dated = !lab.undated_approvals;
                let left = required.saturating_sub(given.len());
                let approval = |(login, at)| json!({"user": lab.user(login), "approved_at": dated.then_some(at)});
                let mut body =
                    json!({"approved_by": given.into_iter().map(approval).collect::<Value>()});
                if required > 0 {
                    body["approvals_required"] = required.into();
                    body["approvals_left"] = left.into();
                }
                body
            }
            ("PUT", ["reset_approvals"]) if lab.personal_token => {
                return Some(Answer::error(401, "401 Unauthorized"));
            }
            ("PUT", ["reset_approvals"]) => {
                repo.pull(number)
                    .reviews
                    .retain(|review| review.state != "APPROVED");
                return Some(Answer::new(202, json!(202)));
            }
            ("GET", ["notes"]) => {
                let mut notes: Vec<_> = pull.comments.iter().map(|it| lab.note(it)).collect();
                let approved = pull
                    .reviews
                    .iter()
                    .filter(|review| review.state == "APPROVED");
                notes.extend(approved.map(|it| lab.approval_note(it)));
                notes.sort_by_key(|note| note["id"].as_i64());
                notes.into()
            }
            ("POST", ["notes"]) => {
                let text = call.body["body"].as_str()?;
                run_quick_actions(repo.pull(number), text);
                let comment = self.add_comment(name, number, &self.bot.clone(), text);
                return Some(Answer::new(201, self.gitlab.as_mut()?.note(&comment)));
            }
            ("PUT", ["notes", id]) => {
                let text = call.body["body"].as_str()?;
                run_quick_actions(repo.pull(number), text);
                self.comment(id)?.body = text.to_owned();
                json!({})
            }
            ("POST", ["notes", id, "award_emoji"]) => {
                let name = call.body["name"].as_str()?.to_owned();
                let reactions = &mut self.comment(id)?.reactions;
                if reactions.contains(&name) {
                    return None;
                }
                reactions.push(name);
                return Some(Answer::new(201, json!({})));
            }
            ("PUT", ["merge"]) if lab.merge_status(pull) != "mergeable" => {
                return Some(Answer::error(405, "405 Method Not Allowed"));
            }
            ("PUT", ["merge"]) if call.body["sha"] != pull.head => {
                return Some(Answer::error(
                    409,
                    "SHA does not match HEAD of source branch",
                ));
            }
            ("PUT", ["merge"]) if lab.merge_error.is_some() => {
                return Some(Answer::error(422, "Branch cannot be merged"));
            }
            ("PUT", ["merge"]) => {
                let branch =
                    (call.body["should_remove_source_branch"] == true).then(|| pull.branch.clone());
                if let Err(error) = repo
                    .merge_as(number, &self.bot)
                    .and_then(|()| branch.iter().try_for_each(|it| repo.delete_branch(it)))
                {
                    return Some(Answer::broken(error));
                }
                self.unsent.push(self.merge_request_hook(
                    name,
                    number,
                    &json!({"action": "closed"}),
                ));
                json!({})
            }
            _ => return Some(self.unknown(call)),
        };
        Some(Answer::new(200, body))
    }

    pub(super) fn gitlab_hook(
        &self,
        kind: &str,
        repo: &str,
        sender: &str,
        mut payload: Value,
    ) -> Hook {
        let url = format!("{}/{BASE_PATH}/{repo}.git", self.site);
        payload["project"] = json!({"path_with_namespace": repo, "git_http_url": url});
        payload["user"] = json!({"id": 0, "username": sender});
        let headers = [
            ("content-type", "application/json"),
            ("x-gitlab-event", kind),
            ("x-gitlab-token", *WEBHOOK_SECRET),
        ];
        Hook {
            headers: headers.map(|(name, value)| (name, value.to_owned())).into(),
            body: payload.to_string().into(),
        }
    }

    /// `change` is in GitHub's words.
    pub(super) fn merge_request_hook(&self, name: &str, number: usize, change: &Value) -> Hook {
        let repo = &self.repos[name];
        let pull = &self.repos[name].pulls[number - 1];
        let mut request = GitLab::default().merge_request(&self.site, repo, pull);
        let (action, changes) = match change["action"].as_str().unwrap_or_default() {
            "opened" => ("open", json!({})),
            "reopened" => ("reopen", json!({})),
            "closed" => (
                if pull.merge_commit.is_some() {
                    "merge"
                } else {
                    "close"
                },
                json!({}),
            ),
            "ready_for_review" => (
                "update",
                json!({"draft": {"previous": true, "current": false}}),
            ),
            "edited" => (
                "update",
                json!({"merge_status": {"previous": "can_be_merged", "current": "unchecked"}}),
            ),
            _ => ("update", json!({})),
        };
        if change["action"] == "synchronize" {
            request["oldrev"] = json!(pull.heads.iter().rev().nth(1).map(|(head, _)| head));
        }
        request["source"] =
            json!({"path_with_namespace": if pull.fork { "author/infra" } else { name }});
        request["action"] = action.into();
        request["url"] = request["web_url"].take();
        request["last_commit"] = json!({"id": pull.head});
        request["updated_at"] = json!(Timestamp::now());
        let labels: Value = pull
            .labels
            .iter()
            .map(|title| json!({"title": title}))
            .collect();
        let payload = json!({"object_attributes": request, "changes": changes, "labels": labels});
        let sender = pull.merged_by.as_ref().unwrap_or(&pull.author);
        self.gitlab_hook("Merge Request Hook", name, sender, payload)
    }

    pub(super) fn note_hook(&self, name: &str, number: usize, comment: &Comment) -> Hook {
        let note =
            json!({"id": comment.id, "note": comment.body, "action": "create", "system": false});
        let payload = json!({"object_attributes": note, "merge_request": {"iid": number}});
        self.gitlab_hook("Note Hook", name, &comment.author, payload)
    }
}
