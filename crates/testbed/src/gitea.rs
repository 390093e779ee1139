//! A real Gitea on loopback, driven through its API and git.

use std::{
    env, fs,
    net::{Ipv4Addr, TcpListener},
    os::unix::{fs::chown, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Files, Host, Launch, REPO, Server, View, World, eventually,
    git::Git,
    host::is_folded,
    hub::{BOT, WEBHOOK_SECRET},
    new_secret, output,
};

const ADMIN: &str = "operator";
const NOBODY: u32 = 65534;

/// The bot is in the team `developers`, with `author` and `reviewer`, and in the team `Owners`.
pub struct Gitea<'w> {
    /// `http://127.0.0.1:<port>`, so its host is not the stand-in's.
    pub url: String,
    world: &'w World,
    client: reqwest::Client,
    /// Every user's.
    pub password: &'static str,
    bot_token: String,
    /// Where the commits are made.
    git: Git,
    branches: AtomicUsize,
    process: Child,
    home: TempDir,
}

/// Gitea will not run as root, so root has `nobody` run it.
fn command(home: &Path) -> Command {
    let mut gitea = Command::new(home.join("gitea"));
    gitea
        .env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)))
        .current_dir(home)
        .stdin(Stdio::null());
    gitea
        .env("HOME", home)
        .env("GITEA_WORK_DIR", home)
        .args(["--config", "app.ini"]);
    if rustix::process::geteuid().is_root() {
        gitea.uid(NOBODY).gid(NOBODY);
    }
    gitea
}

fn configuration(port: u16) -> String {
    format!(
        "[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[service]
DISABLE_REGISTRATION = true
[webhook]
ALLOWED_HOST_LIST = loopback
DELIVER_TIMEOUT = 60
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = warn
"
    )
}

impl<'w> Gitea<'w> {
    /// Runs the `gitea` on `PATH`, with the repository [`REPO`].
    pub fn start(world: &'w World) -> Result<Self> {
        let home = tempfile::Builder::new()
            .prefix("landfall-gitea-")
            .tempdir()?;
        let mut places = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .collect::<Vec<_>>()
            .into_iter();
        let program = places
            .find_map(|dir| dir.join("gitea").canonicalize().ok())
            .context("gitea is not on PATH")?;
        // Where it is installed, `nobody` may not reach it.
        let own = home.path().join("gitea");
        fs::hard_link(&program, &own).or_else(|_| fs::copy(&program, &own).map(drop))?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        fs::write(home.path().join("app.ini"), configuration(port))?;
        if rustix::process::geteuid().is_root() {
            for path in [home.path(), &home.path().join("app.ini")] {
                chown(path, Some(NOBODY), Some(NOBODY))?;
            }
        }
        let log = fs::File::create(home.path().join("output"))?;
        let password = new_secret();
        let mut gitea = Self {
            url: format!("http://127.0.0.1:{port}"),
            world,
            client: reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .timeout(world.patience)
                .build()?,
            password,
            bot_token: String::new(),
            git: Git::create(&world.scratch("gitea.git"))?,
            branches: AtomicUsize::new(0),
            process: command(home.path())
                .arg("web")
                .stdout(log.try_clone()?)
                .stderr(log)
                .spawn()?,
            home,
        };
        eventually("Gitea to answer", world.patience, || {
            ensure!(
                gitea.process.try_wait()?.is_none(),
                "Gitea exited:\n{}",
                gitea.log()
            );
            let request = gitea.client.get(format!("{}/api/healthz", gitea.url));
            Ok(world
                .hub
                .wait(async { Ok(request.send().await?.error_for_status()?) })
                .ok())
        })?;
        let account = [
            "--username",
            ADMIN,
            "--password",
            password,
            "--email",
            "operator@example.com",
        ];
        let mut create = command(gitea.home.path());
        output(
            create
                .args([
                    "admin",
                    "user",
                    "create",
                    "--admin",
                    "--must-change-password=false",
                ])
                .args(account),
        )?;
        gitea.populate()?;
        Ok(gitea)
    }

    fn populate(&mut self) -> Result<()> {
        for user in [BOT, "author", "reviewer", "reader"] {
            let email = format!("{user}@example.com");
            let account = json!({"username": user, "email": email, "password": self.password, "must_change_password": false});
            self.admin(Method::POST, "admin/users", account)?;
        }
        self.admin(Method::POST, "orgs", json!({"username": "acme"}))?;
        self.admin(
            Method::POST,
            "orgs/acme/repos",
            json!({"name": "infra", "private": true, "default_branch": "main"}),
        )?;
        for (name, level) in [
            ("developers", "write"),
            ("readers", "read"),
            ("ops", "read"),
        ] {
            // As the web form makes a team: its own permission is only `read`, and the sections say the rest.
            let units = json!({"repo.code": level, "repo.pulls": level, "repo.issues": level});
            let team = json!({"name": name, "permission": "read", "units_map": units, "includes_all_repositories": true});
            self.admin(Method::POST, "orgs/acme/teams", team)?;
        }
        let developers = [BOT, "author", "reviewer"].map(|user| ("developers", user));
        for (team, user) in developers.into_iter().chain([
            ("Owners", BOT),
            ("readers", "reader"),
            ("ops", "reviewer"),
        ]) {
            self.membership(Method::PUT, team, user)?;
        }
        let scopes = [
            "write:repository",
            "write:issue",
            "read:organization",
            "read:user",
        ];
        let token = self.call(
            BOT,
            Method::POST,
            &format!("users/{BOT}/tokens"),
            json!({"name": "bot", "scopes": scopes}),
        )?;
        self.bot_token = token["sha1"]
            .as_str()
            .context("Gitea gave no token")?
            .to_owned();
        self.git.commit(
            &["refs/heads/main".into()],
            None,
            &[("README.md", "Infrastructure\n")].into(),
        )?;
        self.send("author", "main", "refs/heads/main")?;
        // Gitea takes in a push in the background.
        eventually("the first push", self.world.patience, || {
            Ok(
                (self.in_repo(ADMIN, Method::GET, "", Value::Null)?["empty"] == false)
                    .then_some(()),
            )
        })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("output")).unwrap_or_default()
    }

    /// Calls the API as a user, and fails unless it succeeds. A null `body` sends none.
    pub fn call(&self, user: &str, method: Method, path: &str, body: Value) -> Result<Value> {
        let request = self
            .client
            .request(method, format!("{}/api/v1/{path}", self.url));
        let request = request.basic_auth(user, Some(self.password));
        let request = if body.is_null() {
            request
        } else {
            request.json(&body)
        };
        let (status, text) = self.world.hub.wait(async {
            let response = request.send().await?;
            Ok((response.status(), response.text().await?))
        })?;
        ensure!(
            status.is_success(),
            "Gitea answered {path} with {status}: {text}"
        );
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }

    pub fn admin(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        self.call(ADMIN, method, path, body)
    }

    /// `path` is empty, or starts with a slash.
    pub fn in_repo(&self, user: &str, method: Method, path: &str, body: Value) -> Result<Value> {
        self.call(user, method, &format!("repos/{REPO}{path}"), body)
    }

    fn get(&self, path: &str) -> Result<Value> {
        self.in_repo(ADMIN, Method::GET, path, Value::Null)
    }

    /// `PUT` adds the user to the team, and `DELETE` takes them out.
    pub fn membership(&self, method: Method, team: &str, user: &str) -> Result<()> {
        let teams = self.admin(Method::GET, "orgs/acme/teams", Value::Null)?;
        let team = items(&teams)
            .find(|it| it["name"] == team)
            .context("there is no such team")?;
        self.admin(
            method,
            &format!("teams/{}/members/{user}", team["id"]),
            Value::Null,
        )
        .map(drop)
    }

    /// Commits on top of the local branch `parent`, and pushes that as `user` to the ref `to`.
    pub fn commit(&self, user: &str, parent: &str, to: &str, files: &Files) -> Result<()> {
        let parent = self.git.run(&["rev-parse", parent])?;
        let local = to.replace("refs/for/", "refs/heads/for/");
        self.git
            .commit(std::slice::from_ref(&local), Some(parent.trim()), files)?;
        self.send(user, &local, to)
    }

    fn send(&self, user: &str, local: &str, to: &str) -> Result<()> {
        let remote = self
            .url
            .replace("://", &format!("://{user}:{}@", self.password));
        self.git
            .run(&[
                "push",
                "--quiet",
                &format!("{remote}/{REPO}.git"),
                &format!("{local}:{to}"),
            ])
            .map(drop)
    }

    pub fn edit(&self, number: usize, changes: Value) -> Result<()> {
        self.in_repo(
            "author",
            Method::PATCH,
            &format!("/pulls/{number}"),
            changes,
        )
        .map(drop)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Host for Gitea<'_> {
    fn attach<'w>(&self, launch: Launch<'w>) -> Launch<'w> {
        launch
            .flag("repo-allowlist", "localhost/acme/*,127.0.0.1/acme/*")
            .flag("gitea-base-url", &self.url)
            .flag("gitea-user", BOT)
            .env("ATLANTIS_GITEA_TOKEN", &self.bot_token)
            .env("ATLANTIS_GITEA_WEBHOOK_SECRET", *WEBHOOK_SECRET)
    }

    fn connect(&self, server: &Server) -> Result<()> {
        let config = json!({"url": format!("{}/events", server.url), "content_type": "json", "secret": *WEBHOOK_SECRET});
        let hook = json!({"type": "gitea", "active": true, "config": config, "events": ["pull_request", "push"]});
        self.in_repo(ADMIN, Method::POST, "/hooks", hook).map(drop)
    }

    fn open(&self, files: Files, draft: bool) -> Result<usize> {
        let branch = format!(
            "change/{}",
            self.branches.fetch_add(1, Ordering::Relaxed) + 1
        );
        self.commit("author", "main", &format!("refs/heads/{branch}"), &files)?;
        let title = if draft {
            "WIP: Change the infrastructure"
        } else {
            "Change the infrastructure"
        };
        let pull = self.in_repo(
            "author",
            Method::POST,
            "/pulls",
            json!({"title": title, "head": branch, "base": "main"}),
        )?;
        Ok(pull["number"]
            .as_u64()
            .context("the pull request has no number")?
            .try_into()?)
    }

    fn push(&self, number: usize, files: Files) -> Result<()> {
        let branch = text(&self.get(&format!("/pulls/{number}"))?["head"]["label"]);
        self.commit("author", &branch, &format!("refs/heads/{branch}"), &files)
    }

    fn mark_ready(&self, number: usize) -> Result<()> {
        self.edit(number, json!({"title": "Change the infrastructure"}))
    }

    fn set_closed(&self, number: usize, closed: bool) -> Result<()> {
        self.edit(
            number,
            json!({"state": if closed { "closed" } else { "open" }}),
        )
    }

    fn comment(&self, number: usize, user: &str, text: &str) -> Result<()> {
        self.in_repo(
            user,
            Method::POST,
            &format!("/issues/{number}/comments"),
            json!({"body": text}),
        )
        .map(drop)
    }

    fn review(&self, number: usize, user: &str, approves: bool) -> Result<()> {
        let review = json!({"event": if approves { "APPROVED" } else { "REQUEST_CHANGES" }, "body": "Reviewed."});
        self.in_repo(
            user,
            Method::POST,
            &format!("/pulls/{number}/reviews"),
            review,
        )
        .map(drop)
    }

    fn replies(&self, number: usize) -> Result<Vec<(String, bool)>> {
        let comments = self.get(&format!("/issues/{number}/comments"))?;
        let bodies = items(&comments)
            .filter(|it| it["user"]["login"] == BOT)
            .map(|it| text(&it["body"]));
        Ok(bodies
            .map(|body| (body.clone(), is_folded(&body)))
            .collect())
    }

    fn view(&self, number: usize) -> Result<View> {
        let pull = self.get(&format!("/pulls/{number}"))?;
        let combined = self.get(&format!("/commits/{}/status", text(&pull["head"]["sha"])))?;
        let statuses = items(&combined["statuses"])
            .map(|it| (text(&it["context"]), text(&it["status"])))
            .collect();
        let mut reactions = Vec::new();
        for comment in items(&self.get(&format!("/issues/{number}/comments"))?)
            .filter(|it| it["user"]["login"] != BOT)
        {
            let given = self.get(&format!("/issues/comments/{}/reactions", comment["id"]))?;
            reactions.extend(items(&given).map(|reaction| text(&reaction["content"])));
        }
        let has_branch =
            items(&self.get("/branches")?).any(|branch| branch["name"] == pull["head"]["label"]);
        Ok(View {
            statuses,
            reactions,
            merged: pull["merged"] == true,
            has_branch,
        })
    }
}

impl Drop for Gitea<'_> {
    fn drop(&mut self) {
        // The servers must not be left calling a host that is gone.
        let _ = self.world.settle();
        self.world.servers().iter().for_each(|server| server.kill());
        // It may have ended by itself.
        let _ = (self.process.kill(), self.process.wait());
    }
}
