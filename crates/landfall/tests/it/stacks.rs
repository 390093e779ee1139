//! Projects that depend on each other, and the end of a project's life.

use insta::assert_snapshot;
use landfall_testbed::{Entry, Files, Pull, REPO};
use serde_json::json;

use crate::harness::*;

/// A project whose value is its upstream's, with `suffix`.
fn reader(world: &Scene, dir: &str, upstream: &str, suffix: &str) -> (String, String) {
    let path = world.root().join(format!("state/{upstream}.tfstate"));
    let source = format!(
        "data \"terraform_remote_state\" \"up\" {{\n backend = \"local\"\n config = {{ path = {path:?} }}\n}}\n"
    );
    let (file, text) = world.main_tf(
        dir,
        &format!("${{data.terraform_remote_state.up.outputs.value}}-{suffix}"),
    );
    (file, text + &source)
}

fn deploy(world: &Scene, files: impl Into<Files>) -> Result<()> {
    let pull = world.open(files)?;
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    pull.merge()?.news().map(drop)
}

#[test]
fn a_new_chain_is_planned_link_by_link() -> Result<()> {
    let world = Scene::serving()?;
    let pull = world.open([
        world.main_tf("net", "n"),
        reader(&world, "db", "net", "d"),
        reader(&world, "app", "db", "a"),
    ])?;
    let plan = world.steady(&pull.news()?);
    assert_snapshot!("chain", plan.split("\n### ").next().unwrap_or_default());
    assert_eq!(
        [pull.status("plan"), pull.status("plan: db/default")],
        ["pending", "pending"]
    );
    assert_says(
        &pull.say("atlantis apply -d db")?,
        ["apply its dependencies: `net`"],
    );
    for (shown, applied) in [("n-d", "net"), ("n-d-a", "db")] {
        assert_says(
            &pull.say("atlantis apply")?,
            [
                "Not applied",
                shown,
                "1 successful, 0 failed, 0 errored, 1 waiting",
            ],
        );
        assert!(world.applied(applied).is_some() && world.applied("app").is_none());
    }
    pull.say("atlantis apply")?;
    assert_eq!(
        (
            world.applied("app"),
            pull.status("plan"),
            pull.status("apply")
        ),
        (Some("n-d-a".into()), "success".into(), "success".into())
    );
    Ok(())
}

#[test]
fn one_apply_walks_the_chain_while_the_plans_stay_the_same() -> Result<()> {
    let world = Scene::serving()?;
    deploy(&world, [world.main_tf("net", "n")])?;
    deploy(&world, [reader(&world, "app", "net", "old")])?;
    let unread = "output \"unread\" {\n value = 1\n}\n";
    let pull = world
        .open(Files::from([reader(&world, "app", "net", "new")]).with("net/more.tf", unread))?;
    assert_says(
        &pull.say("atlantis apply -d app")?,
        ["apply its dependencies: `net`"],
    );
    assert_says(&pull.say("atlantis apply")?, ["2 projects, 2 successful"]);
    assert_eq!(
        (world.applied("app"), pull.status("apply")),
        (Some("n-new".into()), "success".into())
    );
    Ok(())
}

#[test]
fn a_chain_of_scripts_is_not_stopped_by_a_plan_that_leaves_the_outputs_alone() -> Result<()> {
    let steps = json!({"plan": [{"run": "terraform init && terraform plan -out own"}], "apply": [{"run": "terraform apply own"}]});
    let world = Scene::with_repos(workflow(steps))?;
    deploy(&world, [world.main_tf("net", "n")])?;
    let pull = world.open(
        Files::from([reader(&world, "app", "net", "a")]).with("net/more.tf", resource("more")),
    )?;
    assert_says(&pull.say("atlantis apply")?, ["2 projects, 2 successful"]);
    pull.push([world.main_tf("net", "other")])?;
    assert_says(&pull.say("atlantis apply")?, ["Not applied", "other-a"]);
    Ok(())
}

#[test]
fn applying_only_the_upstream_replaces_a_dependants_stale_plan() -> Result<()> {
    let world = Scene::serving()?;
    deploy(&world, [world.main_tf("net", "one")])?;
    let pull = world.open([
        world.main_tf("net", "two"),
        reader(&world, "app", "net", "a"),
    ])?;
    assert_says(
        &pull.say("atlantis apply -d net")?,
        ["Not applied", "two-a"],
    );
    pull.say("atlantis apply -d app")?;
    assert_eq!(world.applied("app"), Some("two-a".into()));
    Ok(())
}

#[test]
fn outputs_that_nothing_will_bring_are_a_failure_and_a_declared_cycle_is_named() -> Result<()> {
    let world = Scene::serving()?;
    let pull = world.open([reader(&world, "app", "nowhere", "a")])?;
    assert_says(&pull.news()?, ["Plan Error", "Unable to find remote state"]);
    let cycle = "version: 3\nprojects:\n- {name: a, dir: a, depends_on: [b]}\n- {name: b, dir: b, depends_on: [a]}\n";
    let files =
        Files::from(["a", "b"].map(|dir| world.main_tf(dir, "x"))).with("atlantis.yaml", cycle);
    assert_says(&pull.force_push(files)?.news()?, ["cycle", "a → b → a"]);
    assert_eq!(
        (pull.status("plan"), world.locks()?),
        ("failure".into(), vec![])
    );
    Ok(())
}

#[test]
fn a_terragrunt_plan_with_mock_outputs_is_never_applied() -> Result<()> {
    let world = Scene::serving()?;
    let unit = |dir: &str, value: &str, config: &str| {
        [
            (
                format!("{dir}/main.tf"),
                world.project(dir, value) + "variable \"up\" {\n default = \"\"\n}\n",
            ),
            (format!("{dir}/terragrunt.hcl"), config.to_owned()),
        ]
    };
    let mocked = "dependency \"net\" {\n config_path = \"../net\"\n mock_outputs = { value = \"mock\" }\n}\ninputs = { up = dependency.net.outputs.value }\n";
    let pull = world.open([unit("net", "real", ""), unit("app", "${var.up}", mocked)].concat())?;
    assert_says(&pull.news()?, ["Waiting for `net`"]);
    assert_says(&pull.say("atlantis apply -d app")?, ["Apply Failed"]);
    assert_says(&pull.say("atlantis apply")?, ["Not applied"]);
    assert_eq!(world.applied("app"), None);
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("app"), Some("real".into()));
    Ok(())
}

#[test]
fn a_deleted_project_is_destroyed_only_on_request() -> Result<()> {
    let world = Scene::serving()?;
    deploy(&world, [world.main_tf("old", "x")])?;
    let pull =
        world.open(Files::from([world.main_tf("new", "y")]).with("old/main.tf", Entry::Deleted))?;
    assert_says(
        &pull.news()?,
        [
            "deletes the project `old`",
            "terraform_data.main",
            "atlantis plan -d old -- -destroy",
        ],
    );
    assert_says(
        &pull.say("atlantis plan -d old -- -destroy")?,
        ["`old`: destroy `terraform_data.main`"],
    );
    assert_eq!(world.resources("old"), ["main"]);
    assert_says(&pull.say("atlantis apply")?, ["2 projects, 2 successful"]);
    assert_eq!(
        (world.resources("old"), world.applied("new")),
        (vec![], Some("y".into()))
    );
    Ok(())
}

#[test]
fn two_directories_with_one_state_share_a_lock() -> Result<()> {
    let world = Scene::serving()?;
    let holder = world.open([("here/main.tf", world.project("shared", "one"))])?;
    holder.news()?;
    let waiter = world.open([("there/main.tf", world.project("shared", "two"))])?;
    assert_says(
        &waiter.news()?,
        ["locked by an unapplied plan from pull #1"],
    );
    holder.close()?;
    waiter.say("atlantis apply")?;
    assert_eq!(world.applied("shared"), Some("two".into()));
    Ok(())
}

#[test]
fn an_approval_survives_a_rebase_and_lapses_with_another_plan() -> Result<()> {
    let world = Scene::with_repos(rules(json!({"apply_requirements": ["approved"]})))?;
    let pull = world.open([world.main_tf("db", "x")])?;
    pull.news()?;
    world
        .hub
        .state()
        .permissions
        .insert("outsider".into(), "read");
    pull.review("outsider", "APPROVED");
    assert_says(&pull.say("atlantis apply")?, ["must be approved"]);
    pull.review("reviewer", "APPROVED");
    world.commit([("README.md", "newer")])?;
    pull.force_push([world.main_tf("db", "x")])?;
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    pull.say("atlantis plan -d db -- -destroy")?;
    assert_says(
        &pull.say("atlantis apply")?,
        [
            "must be approved again",
            "`terraform_data.main` (delete, was create)",
        ],
    );
    assert_eq!(world.resources("db"), ["main"]);
    Ok(())
}

#[test]
fn a_merge_applies_only_the_reviewed_plan_and_otherwise_keeps_the_lock() -> Result<()> {
    let world = Scene::with_repos(rules(json!({"apply_mode": "after_merge"})))?;
    let pull = world.open(["same", "other"].map(|dir| world.main_tf(dir, "x")))?;
    assert_says(&pull.say("atlantis apply")?, ["merging applies it"]);
    assert_eq!(pull.status("apply"), "success");
    world.commit([("other/unreviewed.tf", resource("unreviewed"))])?;
    assert_says(
        &pull.merge()?.news()?,
        ["Not applied", "terraform_data.unreviewed", "stay locked"],
    );
    assert_eq!(
        (
            world.applied("same"),
            world.applied("other"),
            world.locks()?
        ),
        (Some("x".into()), None, vec!["other#1".into()])
    );
    assert_says(&pull.say("atlantis plan")?, ["Ran Plan for dir: `other`"]);
    assert_says(
        &pull.say("atlantis apply")?,
        ["Apply complete!", "Locks and plans deleted"],
    );
    assert_eq!(
        (world.resources("other").len(), world.locks()?),
        (2, vec![])
    );
    assert_says(&pull.say("atlantis plan")?, ["closed pull requests"]);
    Ok(())
}

/// The state of `atlantis/apply` on a commit of the merge queue that has these files.
fn queue(world: &Scene, pull: &Pull, branch: &str, files: Files) -> Result<String> {
    let mut hub = world.hub.state();
    let head = hub.repo(REPO).commit(branch, files)?;
    let group = json!({"head_sha": head, "base_sha": head, "head_ref": format!("refs/heads/gh-readonly-queue/main/pr-{}-{head}", pull.number)});
    let hook = hub.hook(
        "merge_group",
        REPO,
        "author",
        json!({"action": "checks_requested", "merge_group": group}),
    );
    drop(hub);
    world.deliver(&hook).and(world.settle())?;
    Ok(
        world.hub.state().repo(REPO).latest_statuses(&head)["atlantis/apply"]
            .state
            .clone(),
    )
}

#[test]
fn a_merge_queue_passes_only_what_was_applied() -> Result<()> {
    let world = Scene::serving()?;
    let change = || Files::from([world.main_tf("db", "x")]);
    let pull = world.open(change())?;
    pull.news()?;
    assert_eq!(queue(&world, &pull, "unapplied", change())?, "failure");
    pull.say("atlantis apply")?;
    assert_eq!(
        queue(
            &world,
            &pull,
            "elsewhere",
            change().with("dns/main.tf", "\n")
        )?,
        "success"
    );
    assert_eq!(
        queue(&world, &pull, "inside", change().with("db/more.tf", "\n"))?,
        "failure"
    );
    Ok(())
}
