//! The same conversations on GitHub's and GitLab's stand-ins and on a real Gitea.

use std::{cell::Cell, thread, time::Duration};

use landfall_testbed::{Files, Gitea, Host, Launch, StandIn, View, World, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

/// A pull request on a host whose webhooks may come at any time, so each step names the answer that it waits for.
pub struct Talk<'a> {
    world: &'a World,
    host: &'a dyn Host,
    pub number: usize,
    read: Cell<usize>,
}

impl<'a> Talk<'a> {
    pub fn on(world: &'a World, host: &'a dyn Host, number: usize) -> Self {
        Self {
            world,
            host,
            number,
            read: Cell::new(0),
        }
    }

    pub fn open(world: &'a World, host: &'a dyn Host, files: impl Into<Files>) -> Result<Self> {
        Ok(Self::on(world, host, host.open(files.into(), false)?))
    }

    /// All that the bot has written since the last look, once that holds `phrase` and the server is idle.
    pub fn hear(&self, phrase: &str) -> Result<String> {
        let unread = || -> Result<Vec<String>> {
            Ok(self
                .host
                .replies(self.number)?
                .into_iter()
                .skip(self.read.get())
                .map(|(body, _)| body)
                .collect())
        };
        let heard = eventually(&format!("{phrase:?}"), self.world.patience, || {
            self.world.settle()?;
            Ok(unread()?.concat().contains(phrase).then_some(()))
        });
        self.world.settle()?;
        let news = unread()?;
        self.read.set(self.read.get() + news.len());
        heard
            .map(|()| news.join("\n"))
            .map_err(|error| error.context(format!("the bot wrote: {news:#?}")))
    }

    pub fn ask(&self, user: &str, command: &str, answer: &str) -> Result<String> {
        self.host.comment(self.number, user, command)?;
        self.hear(answer)
    }

    pub fn view(&self) -> Result<View> {
        self.host.view(self.number)
    }

    pub fn status(&self, name: &str) -> Result<String> {
        Ok(self
            .view()?
            .statuses
            .remove(&format!("atlantis/{name}"))
            .unwrap_or("none".into()))
    }
}

pub fn serve(host: &dyn Host, launch: Launch) -> Result<()> {
    host.connect(&*host.attach(launch).start()?)
}

/// What a host calls things.
struct Words {
    first_pull: &'static str,
    team_flag: &'static str,
    ops: &'static str,
}

const GITHUB: Words = Words {
    first_pull: "pull #1",
    team_flag: "gh-team-allowlist",
    ops: "ops",
};
const GITLAB: Words = Words {
    first_pull: "pull !1",
    team_flag: "gitlab-group-allowlist",
    ops: "acme/ops",
};

/// Makes a test of a conversation for each host.
macro_rules! on_every_host {
    ($($conversation:ident),*) => {$(
        mod $conversation {
            use super::*;

            #[test]
            fn github() -> Result<()> {
                let world = Scene::new()?;
                $conversation(&world, &StandIn::github(&world), GITHUB, |launch| launch)
            }

            #[test]
            fn gitlab() -> Result<()> {
                let world = Scene::new()?;
                $conversation(&world, &StandIn::gitlab(&world)?, GITLAB, |launch| launch)
            }

            #[test]
            fn gitea() -> Result<()> {
                let world = Scene::new()?;
                // Every list gets several pages.
                let alone: Alone = |launch| launch.without_github().flag("gitea-page-size", 2);
                $conversation(&world, &Gitea::start(&world)?, GITHUB, alone)
            }
        }
    )*};
}

on_every_host!(
    from_contention_to_automerge,
    teams_drafts_and_discarded_approvals
);

type Alone = for<'w> fn(Launch<'w>) -> Launch<'w>;

fn from_contention_to_automerge(
    world: &Scene,
    host: &dyn Host,
    words: Words,
    alone: Alone,
) -> Result<()> {
    let repos = rules(
        json!({"apply_requirements": ["approved", "mergeable"], "delete_source_branch_on_merge": true}),
    );
    let launch = alone(world.server()).repos(repos).flag("automerge", true);
    serve(
        host,
        launch
            .flag("hide-prev-plan-comments", true)
            .flag("emoji-reaction", "eyes"),
    )?;
    let first = Talk::open(world, host, [world.main_tf("network", "blue")])?;
    first.hear("1 to add")?;
    assert_eq!(
        [first.status("plan")?, first.status("apply")?],
        ["success", "none"]
    );

    // It has the file as the first will end up with it, so it still merges cleanly afterwards.
    let second = Talk::open(
        world,
        host,
        [
            world.main_tf("network", "green"),
            ("network/more.tf".into(), "\n".into()),
        ],
    )?;
    assert_says(&second.hear("in line")?, [words.first_pull]);
    assert_eq!(
        (second.status("plan")?, world.locks()?),
        ("pending".into(), vec!["network#1".into()])
    );

    assert_says(
        &first.ask("reader", "atlantis apply", "write access")?,
        ["Ask somebody who has it"],
    );
    host.review(first.number, "reader", true)?;
    first.ask("author", "atlantis apply", "must be approved")?;
    host.review(first.number, "reviewer", true)?;
    host.push(first.number, [world.main_tf("network", "green")].into())?;
    first.hear("\"green\"")?;
    first.ask("author", "atlantis apply", "with other values")?;
    host.review(first.number, "reviewer", false)?;
    first.ask("author", "atlantis apply", "must be approved")?;
    assert_eq!(world.applied("network"), None);

    host.review(first.number, "reviewer", true)?;
    assert_says(
        &first.ask("author", "atlantis apply", "Locks and plans deleted")?,
        ["Apply complete!", "merging"],
    );
    assert_eq!(world.applied("network"), Some("green".into()));
    let view = first.view()?;
    assert_eq!(
        (view.merged, view.has_branch, first.status("apply")?),
        (true, false, "success".into())
    );
    assert_eq!(view.reactions, ["eyes"; 5]);
    let plans = host
        .replies(first.number)?
        .into_iter()
        .filter(|(body, _)| body.contains("Ran Plan for"));
    assert_eq!(
        plans.map(|(_, hidden)| hidden).collect::<Vec<_>>(),
        [true, false]
    );

    second.hear("No changes")?;
    assert_eq!(
        (second.status("plan")?, world.locks()?),
        ("success".into(), vec![])
    );
    host.push(
        second.number,
        [("network/more.tf", resource("more"))].into(),
    )?;
    second.hear("1 to add")?;
    assert_eq!(world.locks()?, ["network#2"]);
    host.set_closed(second.number, true)?;
    second.hear("Locks and plans deleted")?;
    assert_eq!(world.locks()?, NONE);
    Ok(())
}

fn teams_drafts_and_discarded_approvals(
    world: &Scene,
    host: &dyn Host,
    words: Words,
    alone: Alone,
) -> Result<()> {
    let launch = alone(world.server()).repos(rules(json!({"apply_requirements": ["approved"]})));
    let teams = format!("*:plan,*:unlock,{}:apply", words.ops);
    serve(
        host,
        launch
            .flag(words.team_flag, teams)
            .flag("discard-approval-on-plan", true),
    )?;
    let pull = Talk::on(
        world,
        host,
        host.open([world.main_tf("dns", "new")].into(), true)?,
    );
    assert!(
        !pull
            .ask("author", "atlantis unlock", "unlocked")?
            .contains("Ran Plan")
    );
    host.mark_ready(pull.number)?;
    pull.hear("1 to add")?;

    host.review(pull.number, "reviewer", true)?;
    pull.ask("author", "atlantis apply", "none of their teams")?;
    pull.ask("reader", "atlantis plan", "1 to add")?;
    pull.ask("reviewer", "atlantis apply", "must be approved")?;

    host.set_closed(pull.number, true)?;
    pull.hear("Locks and plans deleted")?;
    host.set_closed(pull.number, false)?;
    pull.hear("1 to add")?;
    host.review(pull.number, "reviewer", true)?;
    pull.ask("reviewer", "atlantis apply", "Apply complete!")?;
    assert_eq!(world.applied("dns"), Some("new".into()));
    Ok(())
}

#[test]
fn two_hosts_with_one_repository_name_share_nothing() -> Result<()> {
    let world = Scene::new()?;
    let github = StandIn::github(&world);
    let gitea = Gitea::start(&world)?;
    let note_place = json!({"run": format!("pwd >> {}", world.scratch("places").display())});
    let launch = world
        .server()
        .repos(workflow(json!({"plan": ["init", "plan", note_place]})));
    serve(&gitea, launch)?;
    let project = |name: &str| [("dns/main.tf", world.project(name, name))];
    let here = Talk::open(&world, &github, project("here"))?;
    let there = Talk::open(&world, &gitea, project("there"))?;
    assert!(!(here.hear("1 to add")? + &there.hear("1 to add")?).contains("in line"));
    let places = std::fs::read_to_string(world.scratch("places"))?;
    assert_says(
        &places,
        [
            "/repos/acme/infra/1/default/dns",
            "/repos/@127.0.0.1/acme/infra/1/default/dns",
        ],
    );

    let server = world.front()?;
    let names = || -> Result<Vec<String>> {
        let (_, listing) = server.api(Method::GET, "/api/locks", &Value::Null)?;
        let locks = listing["Locks"].as_array().into_iter().flatten();
        let mut names: Vec<_> = locks
            .filter_map(|lock| Some(lock["Name"].as_str()?.to_owned()))
            .collect();
        names.sort();
        Ok(names)
    };
    assert_eq!(
        names()?,
        [
            "@127.0.0.1/acme/infra/dns/default/",
            "acme/infra/dns/default/"
        ]
    );
    there.ask("author", "atlantis apply", "Apply complete!")?;
    let discard = server.request(
        Method::DELETE,
        "/locks?id=@127.0.0.1/acme/infra/dns/default/",
    );
    let (_, answer) =
        server.send(discard.header("x-atlantis-token", *landfall_testbed::API_SECRET))?;
    assert_says(
        &answer,
        ["Deleted lock id '@127.0.0.1/acme/infra/dns/default/'"],
    );
    assert_eq!(names()?, ["acme/infra/dns/default/"]);

    gitea.set_closed(there.number, true)?;
    // Long enough for Gitea's webhook to arrive; no comment tells of it.
    thread::sleep(Duration::from_secs(1));
    here.ask("author", "atlantis apply", "Apply complete!")?;
    assert_eq!(
        [world.applied("here"), world.applied("there")],
        [Some("here".into()), Some("there".into())]
    );

    let call = json!({"Repository": "acme/infra", "Ref": "change/1", "Type": "Gitea", "Paths": [{"Directory": "dns"}]});
    let (status, answer) = server.api(Method::POST, "/api/plan", &call)?;
    assert!(
        status == 200 && answer.to_string().contains("No changes"),
        "{answer}"
    );
    Ok(())
}

#[test]
fn two_hosts_cannot_have_one_name() -> Result<()> {
    let world = Scene::new()?;
    let launch = world
        .server()
        .flag("gitea-base-url", "http://localhost:1")
        .flag("gitea-user", "bot");
    let refusal = launch
        .flag("gitea-token", "token")
        .flag("gitea-webhook-secret", "secret")
        .refusal()?;
    assert_says(&refusal, ["GitHub and Gitea are both at localhost"]);
    let launch = world
        .server()
        .flag("gitlab-hostname", "LOCALHOST:1/git")
        .flag("gitlab-user", "bot");
    let refusal = launch
        .flag("gitlab-token", "token")
        .flag("gitlab-webhook-secret", "secret")
        .refusal()?;
    assert_says(&refusal, ["GitHub and GitLab are both at localhost"]);
    Ok(())
}

#[test]
fn automerge_outlasts_a_running_pipeline_on_gitlab() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    serve(&gitlab, world.server().flag("automerge", true))?;
    let pull = gitlab.pull(gitlab.open([world.main_tf("dns", "new")].into(), false)?);
    pull.news()?;
    let lint = |state: &str| {
        let mut hub = world.hub.state();
        let lab = hub.gitlab.as_mut().unwrap();
        lab.pipelines_must_succeed = true;
        lab.pipelines[0].jobs.insert("lint".into(), state.into());
    };
    lint("running");
    pull.comment("author", "atlantis apply")?;
    await_log(&world, "its pipeline has not succeeded")?;
    lint("success");
    assert_says(&pull.news()?, ["Locks and plans deleted"]);
    Ok(())
}

#[test]
fn automerge_outlasts_a_pending_check_and_a_rename_on_gitea() -> Result<()> {
    let world = Scene::new()?;
    let gitea = Gitea::start(&world)?;
    let rule =
        json!({"rule_name": "main", "enable_status_check": true, "status_check_contexts": ["ci"]});
    gitea.admin(Method::POST, "repos/acme/infra/branch_protections", rule)?;
    serve(
        &gitea,
        world.server().without_github().flag("automerge", true),
    )?;
    let pull = Talk::open(&world, &gitea, [world.main_tf("dns", "new")])?;
    pull.hear("1 to add")?;
    let head = gitea.in_repo("author", Method::GET, "/pulls/1", Value::Null)?["head"]["sha"].take();
    let ci = |name: &str, state: &str| {
        let path = format!(
            "repos/acme/{name}/statuses/{}",
            head.as_str().unwrap_or_default()
        );
        gitea.admin(
            Method::POST,
            &path,
            json!({"context": "ci", "state": state}),
        )
    };
    ci("infra", "pending")?;
    gitea.comment(pull.number, "author", "atlantis apply")?;
    await_log(&world, "required status checks")?;
    gitea.admin(
        Method::PATCH,
        "repos/acme/infra",
        json!({"name": "platform"}),
    )?;
    ci("platform", "success")?;
    pull.hear("Locks and plans deleted")?;
    assert!(pull.view()?.merged);
    Ok(())
}

fn await_log(world: &Scene, phrase: &str) -> Result<()> {
    eventually(phrase, world.patience, || {
        Ok(world.front()?.log().contains(phrase).then_some(()))
    })
}
