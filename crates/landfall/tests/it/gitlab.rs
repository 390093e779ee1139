//! What is particular to GitLab, on its stand-in.

use jiff::SignedDuration;
use landfall_testbed::{
    Host, StandIn,
    hub::{Answer, Fault, GitLab, Hook, Pipeline},
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{flags::with_flags, harness::*, hosts::serve, notifications::Listener, pages::Visitor};

fn with_gitlab<T>(world: &Scene, act: impl FnOnce(&mut GitLab) -> T) -> T {
    act(world.hub.state().gitlab.as_mut().unwrap())
}

fn start_pipeline(world: &Scene, commit: String, git_ref: &str) {
    let jobs = [("lint".to_owned(), "running".to_owned())].into();
    with_gitlab(world, |lab| {
        lab.pipelines.push(Pipeline {
            commit,
            git_ref: git_ref.into(),
            jobs,
        })
    });
}

/// The refs of the pipelines in which the plan has succeeded.
fn planned_in(world: &Scene) -> Vec<String> {
    let is_planned = |it: &&Pipeline| {
        it.jobs
            .get("atlantis/plan")
            .is_some_and(|state| state == "success")
    };
    with_gitlab(world, |lab| {
        lab.pipelines
            .iter()
            .filter(is_planned)
            .map(|it| it.git_ref.clone())
            .collect()
    })
}

#[test]
fn statuses_are_jobs_of_the_pipeline_and_only_others_block() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    let gate = world.gate("plan");
    let mut repos = workflow(
        json!({"plan": ["init", "plan", {"run": gate.command()}, {"run": "echo /close"}]}),
    );
    repos["repos"] = rules(json!({"apply_requirements": ["mergeable"]}))["repos"].take();
    serve(
        &gitlab,
        world
            .server()
            .repos(repos)
            .flag("automerge", true)
            .flag("pending-apply-status", true),
    )?;
    with_gitlab(&world, |lab| lab.pipelines_must_succeed = true);
    let job = |pipeline: usize, name: &str| {
        with_gitlab(&world, |lab| {
            lab.pipelines[pipeline].jobs.get(name).cloned()
        })
    };

    let pull = world.prepare(gitlab.repo, [world.main_tf("dns", "new")], |_| {})?;
    start_pipeline(&world, pull.head(), "change-1");
    world.hub.fault({
        let mut busy = Some(Fault::Instead(Answer::error(
            409,
            "Another update to this commit status is in progress",
        )));
        move |call| busy.take_if(|_| call.method == "POST" && call.path.contains("/statuses/"))
    });
    pull.announce("opened")?;
    landfall_testbed::eventually("the plan's status", world.patience, || {
        Ok(job(0, "atlantis/plan"))
    })?;
    start_pipeline(&world, pull.head(), "refs/merge-requests/1/head");
    gate.open()?;
    assert_says(&pull.news()?, ["\u{200b}/close"]);
    assert_eq!(
        planned_in(&world),
        ["change-1", "refs/merge-requests/1/head"]
    );
    assert_eq!(job(1, "atlantis/apply").as_deref(), Some("running"));

    assert_says(
        &pull.say("atlantis apply")?,
        ["`lint` of its pipeline has not finished"],
    );
    with_gitlab(&world, |lab| {
        lab.pipelines[1]
            .jobs
            .insert("lint".into(), "success".into())
    });
    pull.with(|pull| pull.unknown_for = 5);
    assert_says(
        &pull.say("atlantis apply")?,
        ["Apply complete!", "Locks and plans deleted"],
    );
    assert!(gitlab.view(pull.number)?.merged);
    assert_eq!(with_gitlab(&world, |lab| lab.pipelines.len()), 2);
    Ok(())
}

#[test]
fn statuses_go_to_the_merge_requests_pipeline_and_never_to_another_branchs() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    serve(&gitlab, world.server().flag("allow-fork-prs", true))?;

    let pull = world.prepare(gitlab.repo, [world.main_tf("dns", "new")], |_| {})?;
    for git_ref in ["refs/merge-requests/1/head", "change-1", "staging"] {
        start_pipeline(&world, pull.head(), git_ref);
    }
    pull.announce("opened")?.news()?;
    let fork = world.prepare(gitlab.repo, [world.main_tf("mail", "new")], |it| {
        (it.fork, it.branch) = (true, "main".into())
    })?;
    fork.announce("opened")?.news()?;
    let merged_result = world.prepare(gitlab.repo, [world.main_tf("network", "new")], |_| {})?;
    start_pipeline(&world, "a".repeat(40), "refs/merge-requests/3/merge");
    merged_result.announce("opened")?.news()?;

    assert_eq!(
        planned_in(&world),
        [
            "refs/merge-requests/1/head",
            "refs/merge-requests/2/head",
            "refs/merge-requests/3/head"
        ]
    );
    Ok(())
}

#[test]
fn a_new_target_branch_is_planned_and_a_refused_merge_is_explained() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    serve(&gitlab, world.server().flag("automerge", true))?;
    world
        .hub
        .state()
        .repo(gitlab.repo)
        .commit("release/1", [("NOTES.md", "One\n")])?;
    let pull = gitlab.pull(gitlab.open([world.main_tf("dns", "new")].into(), false)?);
    pull.news()?;
    assert_says(&pull.change_base("release/1")?.news()?, ["1 to add"]);

    with_gitlab(&world, |lab| {
        lab.merge_error = Some("Commit message does not follow the pattern".into())
    });
    assert_says(
        &pull.say("atlantis apply")?,
        ["Apply complete!", "does not follow the pattern"],
    );
    assert!(!gitlab.view(pull.number)?.merged);
    Ok(())
}

#[test]
fn statuses_can_wait_longer_for_a_late_pipeline() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    serve(
        &gitlab,
        world.server().flag("gitlab-status-retry-enabled", true),
    )?;
    let pull = gitlab.pull(gitlab.open([world.main_tf("dns", "new")].into(), false)?);
    // Without the flag, the first status would make its own pipeline within two seconds of this.
    landfall_testbed::eventually("the plan's start", world.patience, || {
        Ok(world
            .hub
            .state()
            .calls
            .iter()
            .any(|call| call.path.ends_with("/branches/main"))
            .then_some(()))
    })?;
    std::thread::sleep(std::time::Duration::from_secs(3));
    start_pipeline(&world, pull.head(), "refs/merge-requests/1/head");
    pull.news()?;
    assert_eq!(
        (
            with_gitlab(&world, |lab| lab.pipelines.len()),
            &*pull.status("plan")
        ),
        (1, "success")
    );
    Ok(())
}

#[test]
fn an_approval_counts_by_its_giver_its_time_and_the_rules() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    let launch = world
        .server()
        .repos(rules(json!({"apply_requirements": ["approved"]})));
    let receiver = Listener::start(vec![(200, Value::Null)])?;
    let webhooks = json!({"webhooks": [{"event": "apply", "kind": "http", "url": receiver.url}]});
    std::fs::write(world.root().join("config.json"), webhooks.to_string())?;
    serve(&gitlab, launch.flag("config", "config.json"))?;
    with_gitlab(&world, |lab| lab.undated_approvals = true);
    let pull = gitlab.pull(gitlab.open([world.main_tf("dns", "old")].into(), false)?);
    pull.review("author", "APPROVED");
    assert_says(&pull.say("atlantis apply")?, ["must be approved"]);

    // Its note is written later than an approval, so this one may have come before the push.
    pull.push([world.main_tf("dns", "new")])?.news()?;
    pull.review("reviewer", "APPROVED");
    assert_says(&pull.say("atlantis apply")?, ["Apply Failed"]);
    pull.with(|pull| {
        pull.heads
            .iter_mut()
            .for_each(|(_, at)| *at -= SignedDuration::from_mins(2))
    });
    with_gitlab(&world, |lab| lab.approvals_required = 3);
    assert_says(&pull.say("atlantis apply")?, ["must be approved"]);
    assert_eq!(world.applied("dns"), None);

    with_gitlab(&world, |lab| lab.approvals_required = 0);
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    let repo = &receiver.requests.recv_timeout(world.patience)?.1["Repo"];
    assert_eq!(repo["VCSHost"], json!({"Hostname": "localhost", "Type": 1}));
    assert_eq!(
        repo["CloneURL"],
        format!(
            "https://{}/gitlab/acme/platform/infra.git",
            world.hub.hostname
        )
    );
    Ok(())
}

#[test]
fn an_approval_that_a_personal_token_cannot_reset_does_not_count() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    let launch = with_flags(&world, "discard-approval-on-plan retry-time=5s")
        .repos(rules(json!({"apply_requirements": ["approved"]})));
    serve(&gitlab, launch)?;
    with_gitlab(&world, |lab| lab.personal_token = true);
    let pull = gitlab.pull(gitlab.open([world.main_tf("dns", "old")].into(), false)?);
    pull.review("reviewer", "APPROVED");
    pull.say("atlantis plan")?;

    assert_says(&pull.say("atlantis apply")?, ["could not be dismissed"]);
    assert_eq!(world.applied("dns"), None);
    assert_says(
        &Visitor::admin(&world)?.get("/undone")?.text,
        ["a project or group access token"],
    );
    Ok(())
}

#[test]
fn each_approval_of_one_reviewer_is_in_the_audit_log() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    serve(
        &gitlab,
        world
            .server()
            .repos(rules(json!({"apply_requirements": ["approved"]}))),
    )?;
    let pull = world.prepare(gitlab.repo, [world.main_tf("dns", "old")], |_| {})?;
    for value in ["blue", "green"] {
        pull.push([world.main_tf("dns", value)])?.news()?;
        pull.review("reviewer", "APPROVED");
        assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    }
    let (_, log) = world
        .front()?
        .api(Method::GET, "/api/v1/audit?action=approve", &Value::Null)?;
    let approved: Vec<_> = pull.with(|pull| {
        pull.reviews
            .iter()
            .map(|review| review.commit.clone())
            .collect()
    });
    assert_says(&log.to_string(), [&*approved[0], &*approved[1]]);
    Ok(())
}

#[test]
fn webhooks_are_verified_and_taken_once() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    serve(&gitlab, world.server())?;
    let pull = world.prepare(gitlab.repo, [world.main_tf("dns", "new")], |pull| {
        pull.fork = true
    })?;
    let server = world.front()?;
    let opened = pull.hook("opened");
    let comment = pull.write("author", "atlantis help");
    let with_token = |token: Option<&str>| {
        let others = opened
            .headers
            .iter()
            .filter(|(name, _)| *name != "x-gitlab-token")
            .cloned();
        Hook {
            headers: others
                .chain(token.map(|it| ("x-gitlab-token", it.into())))
                .collect(),
            ..opened.clone()
        }
    };
    let altered = |hook: &Hook, pointer: &str, value: &str| {
        let mut payload: Value = serde_json::from_slice(&hook.body).unwrap();
        *payload.pointer_mut(pointer).unwrap() = value.into();
        Hook {
            body: payload.to_string().into(),
            ..hook.clone()
        }
    };
    for (hook, status, answer) in [
        (with_token(None), 400, "missing signature"),
        (with_token(Some("guess")), 400, "secret differs"),
        (
            altered(
                &opened,
                "/project/git_http_url",
                "https://other.example/a/b.git",
            ),
            400,
            "other.example",
        ),
        (
            altered(&opened, "/object_attributes/action", "approved"),
            200,
            "Ignoring",
        ),
        (pull.hook("labeled"), 200, "Ignoring"),
        (
            altered(&comment, "/object_attributes/action", "update"),
            200,
            "no new comment",
        ),
        (opened.clone(), 200, "Processing"),
        (opened.clone(), 200, "arrived before"),
        (comment.clone(), 200, "Commenting back"),
        (comment.clone(), 200, "arrived before"),
    ] {
        let (got, text) = server.deliver(&hook)?;
        assert!(
            got == status && text.contains(answer),
            "expected {status} {answer:?}, got {got} {text:?}"
        );
    }
    assert_says(&pull.news()?, ["fork pull requests"]);
    assert_eq!((pull.replies().len(), world.locks()?.len()), (2, 0));
    Ok(())
}

#[test]
fn failed_merged_results_block_though_an_older_release_lets_statuses_displace_them() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    let gate = world.gate("plan");
    let mut repos = workflow(json!({"plan": ["init", "plan", {"run": gate.command()}]}));
    repos["repos"] = rules(json!({"apply_requirements": ["mergeable"]}))["repos"].take();
    serve(&gitlab, world.server().repos(repos).flag("automerge", true))?;
    with_gitlab(&world, |lab| {
        (lab.pipelines_must_succeed, lab.statuses_displace) = (true, true)
    });
    let pull = world.prepare(gitlab.repo, [world.main_tf("dns", "new")], |_| {})?;
    pull.announce("opened")?;
    // The plan's status starts in the branch's pipeline, and so must end there.
    landfall_testbed::eventually("a status", world.patience, || {
        Ok(with_gitlab(&world, |lab| lab.pipelines.first().map(drop)))
    })?;
    let head = pull.head();
    let merged = world
        .hub
        .state()
        .repo(gitlab.repo)
        .git
        .merge("main", &head)?;
    start_pipeline(&world, merged.unwrap(), "refs/merge-requests/1/merge");
    let lint = |state: &str| {
        with_gitlab(&world, |lab| {
            let own = lab
                .pipelines
                .iter_mut()
                .find(|it| it.git_ref.ends_with("/merge"));
            own.unwrap().jobs.insert("lint".into(), state.into())
        })
    };
    lint("failed");
    gate.open()?;
    pull.news()?;
    assert_says(
        &pull.say("atlantis apply")?,
        ["`lint` of its pipeline failed"],
    );
    lint("success");
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    assert!(gitlab.view(pull.number)?.merged);
    Ok(())
}

#[test]
fn a_project_that_moves_during_a_plan_still_gets_the_result() -> Result<()> {
    let world = Scene::new()?;
    let gitlab = StandIn::gitlab(&world)?;
    let gate = world.gate("plan");
    let repos = workflow(json!({"plan": ["init", "plan", {"run": gate.command()}]}));
    serve(&gitlab, world.server().repos(repos))?;
    let pull = gitlab.pull(gitlab.open([world.main_tf("dns", "new")].into(), false)?);
    gate.await_arrivals(1)?;
    world
        .hub
        .state()
        .rename_repo(gitlab.repo, "acme/platform/moved")?;
    gate.open()?;
    assert_says(&pull.news()?, ["1 to add"]);
    assert_eq!(pull.status("plan"), "success");
    Ok(())
}
