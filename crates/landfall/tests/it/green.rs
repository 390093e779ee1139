//! A combined status is green only when it is true of all that the change reaches.

use landfall_testbed::{Files, Pull, REPO, eventually};
use reqwest::Method;
use serde_json::json;

use crate::{
    flags::{atlantis_yaml, projects, serving_quickly, with_flags},
    harness::*,
};

pub fn is_green(pull: &Pull) -> bool {
    pull.status("plan") == "success" && pull.status("apply") == "success"
}

fn is_merged(pull: &Pull) -> bool {
    pull.with(|pull| pull.merge_commit.is_some())
}

fn description(world: &Scene, pull: &Pull, context: &str) -> String {
    let head = pull.head();
    let mut hub = world.hub.state();
    hub.repo(REPO).latest_statuses(&head)[context]
        .description
        .to_string()
}

pub fn calling(module: &str) -> String {
    format!("module \"m\" {{\n  source = \"../modules/{module}\"\n}}\n")
}

#[test]
fn a_project_that_nobody_planned_holds_the_merge_until_it_is_skipped() -> Result<()> {
    let world = serving_quickly("disable-autoplan automerge", json!({}))?;
    let pull = world.open(projects(&world, "dev prod"))?;
    assert_says(&pull.say("atlantis plan -d dev")?, ["prod"]);
    pull.say("atlantis apply -d dev")?;
    assert!(!is_green(&pull) && !is_merged(&pull));

    pull.say("atlantis skip -d prod")?;
    assert!(is_green(&pull));
    assert_says(
        &description(&world, &pull, "atlantis/apply"),
        ["Skipped: prod"],
    );
    Ok(())
}

#[test]
fn counting_only_what_was_planned_is_a_choice() -> Result<()> {
    let world = serving_quickly("disable-autoplan automerge status-scope=planned", json!({}))?;
    let pull = world.open(projects(&world, "dev prod"))?;
    pull.say("atlantis plan -d dev")?;
    pull.say("atlantis apply")?;
    assert!(is_merged(&pull));
    Ok(())
}

#[test]
fn a_refused_plan_passes_nothing_however_projects_are_counted() -> Result<()> {
    let world = serving_quickly(
        "status-scope=planned",
        json!({"plan_requirements": ["approved"]}),
    )?;
    let pull = world.open(projects(&world, "a"))?;
    assert_says(&pull.news()?, ["must be approved"]);
    assert_eq!(
        [pull.status("plan"), pull.status("apply")],
        ["pending", "none"]
    );
    Ok(())
}

#[test]
fn a_skip_needs_the_approval_frees_the_lock_and_ends_with_a_push_to_its_project() -> Result<()> {
    let world = serving_quickly("", json!({"apply_requirements": ["approved"]}))?;
    let pull = world.open(projects(&world, "prod"))?;
    assert_says(&pull.say("atlantis skip -d prod")?, ["must be approved"]);
    assert_eq!(world.locks()?, ["prod#1"]);
    pull.review("reviewer", "APPROVED");
    pull.say("atlantis skip -d prod")?;
    assert_eq!(world.locks()?, NONE);
    let (_, audit) = world
        .front()?
        .api(Method::GET, "/api/v1/audit?action=skip", &json!(null))?;
    assert_eq!(audit["entries"]["items"][0]["status"], "skipped");

    pull.push([("notes.md", "more")])?.news()?;
    assert!(is_green(&pull));
    pull.push([world.main_tf("prod", "two")])?.news()?;
    assert!(!is_green(&pull));
    assert_eq!(world.locks()?, ["prod#1"]);
    Ok(())
}

#[test]
fn a_narrowed_apply_settles_nothing_and_a_full_one_does() -> Result<()> {
    let world = Scene::serving()?;
    let pull = world.open(projects(&world, "a").with("a/rest.tf", resource("rest")))?;
    assert_says(
        &pull.say("atlantis plan -- -target=terraform_data.main")?,
        ["Narrowed by `-target`"],
    );
    assert_says(
        &pull.say("atlantis apply -- -help")?,
        ["cannot run with `-help`"],
    );
    pull.say("atlantis apply")?;
    assert_eq!(world.resources("a"), ["main"]);
    assert_eq!(pull.status("apply"), "pending");
    pull.say("atlantis plan")?;
    pull.say("atlantis apply")?;
    assert_eq!(world.resources("a"), ["main", "rest"]);
    assert!(is_green(&pull));
    Ok(())
}

#[test]
fn a_narrowed_apply_does_not_free_what_depends_on_it() -> Result<()> {
    let world = Scene::serving()?;
    let config = atlantis_yaml(json!({"projects": [
        {"dir": "a", "name": "a"},
        {"dir": "b", "name": "b", "depends_on": ["a"]},
    ]}));
    let pull = world.open(projects(&world, "a b").with("atlantis.yaml", config))?;
    pull.say("atlantis plan -p a -- -target=terraform_data.main")?;
    assert_says(&pull.say("atlantis apply")?, ["its dependencies: `a`"]);
    assert_eq!(world.resources("a"), ["main"]);
    assert_eq!(world.resources("b"), NONE);
    Ok(())
}

#[test]
fn an_apply_that_fails_half_way_says_how_far_it_got_and_spends_its_plan() -> Result<()> {
    let world = Scene::serving()?;
    let failing = r#"resource "terraform_data" "bad" {
  depends_on = [terraform_data.main]
  provisioner "local-exec" { command = "false" }
}"#;
    let pull = world.open(projects(&world, "a").with("a/bad.tf", failing))?;
    assert_says(
        &pull.say("atlantis apply -- -json")?,
        [
            "`terraform_data.main`",
            "`terraform_data.bad`",
            "atlantis plan -d a",
        ],
    );
    assert_says(&pull.say("atlantis apply")?, ["This plan is spent"]);
    assert_eq!(pull.status("apply"), "failure");
    assert_eq!(world.locks()?, ["a#1"]);
    Ok(())
}

/// A pull request that changes a module and has been applied, in a repository where `b` does not use that module yet.
fn applied_to_a_module(world: &Scene) -> Result<Pull<'_>> {
    world.commit(
        projects(world, "a b")
            .with("a/m.tf", calling("m"))
            .with("modules/m/main.tf", resource("old")),
    )?;
    let pull = world.open([("modules/m/new.tf", resource("new"))])?;
    pull.say("atlantis apply")?;
    assert!(is_green(&pull));
    Ok(pull)
}

#[test]
fn a_move_of_the_base_that_brings_another_project_takes_the_green_away() -> Result<()> {
    let world = Scene::serving()?;
    let pull = applied_to_a_module(&world)?;
    world.push([("notes.md", "nothing to do with it")])?;
    assert_eq!(pull.news()?, "");
    assert!(is_green(&pull));

    world.push([("b/m.tf", calling("m"))])?;
    assert_says(&pull.news()?, ["The base branch has moved", "`b`"]);
    assert_eq!(pull.status("apply"), "pending");
    pull.say("atlantis plan -d b")?;
    pull.say("atlantis apply")?;
    assert_eq!(world.resources("b"), ["main", "new", "old"]);
    assert!(is_green(&pull));
    Ok(())
}

#[test]
fn a_move_of_the_base_is_noticed_without_a_push_webhook() -> Result<()> {
    let world = Scene::new()?;
    with_flags(&world, "reconcile-interval=1s").start()?;
    let pull = applied_to_a_module(&world)?;
    world.commit([("b/m.tf", calling("m"))])?;
    let is_pending = || Ok((pull.status("apply") == "pending").then_some(()));
    eventually("the green to go", world.patience, is_pending)
}

#[test]
fn where_hooks_may_write_the_projects_a_move_that_matters_asks_for_a_plan() -> Result<()> {
    let world = Scene::with_repos(rules(json!({"pre_workflow_hooks": [{"run": "true"}]})))?;
    let pull = applied_to_a_module(&world)?;
    world.push([("notes.md", "nothing to do with it")])?;
    pull.news()?;
    assert!(is_green(&pull));
    world.push([("b/m.tf", calling("m"))])?;
    pull.news()?;
    assert_eq!(pull.status("apply"), "pending");
    Ok(())
}

#[test]
fn automerge_looks_at_the_base_before_it_merges() -> Result<()> {
    let world = Scene::new()?;
    with_flags(&world, "automerge").start()?;
    world.commit(
        projects(&world, "a b")
            .with("a/m.tf", calling("m"))
            .with("modules/m/main.tf", resource("old")),
    )?;
    let pull = world.open([("modules/m/new.tf", resource("new"))])?;
    pull.news()?;
    world.commit([("b/m.tf", calling("m"))])?;
    assert_says(&pull.say("atlantis apply")?, ["Apply complete"]);
    assert!(!is_merged(&pull) && !is_green(&pull));
    Ok(())
}

#[test]
fn pull_requests_with_one_head_get_the_worst_of_their_statuses() -> Result<()> {
    let world = serving_quickly("", json!({}))?;
    let first = world.open(projects(&world, "a"))?;
    first.news()?;
    let head = first.head();
    // Into a branch that has the commit already, it changes nothing.
    world
        .hub
        .state()
        .repo(REPO)
        .branches
        .insert("staging".into(), head.clone());
    let second = world.prepare(REPO, Files::default(), |pull| pull.base = "staging".into())?;
    second.with(|pull| pull.head = head);
    second.announce("opened")?.news()?;
    assert_eq!(second.status("apply"), "pending");
    first.say("atlantis apply")?;
    assert!(is_green(&second));
    Ok(())
}

#[test]
fn a_read_only_call_leaves_a_pull_request_as_it_is() -> Result<()> {
    let world = serving_quickly("", json!({}))?;
    world.commit(projects(&world, "other"))?;
    let pull = world.open(projects(&world, "a"))?;
    pull.news()?;
    let statuses = pull.statuses();
    let call = json!({
        "Repository": REPO, "Type": "Github", "PR": 1, "Ref": pull.head(),
        "Paths": [{"Directory": "a"}, {"Directory": "other"}],
    });
    assert_eq!(world.front()?.api(Method::POST, "/api/plan", &call)?.0, 200);
    assert_eq!(pull.news()?, "");
    assert_eq!(pull.statuses(), statuses);
    assert_eq!(world.locks()?, ["a#1"]);
    assert_says(&pull.say("atlantis apply")?, ["applied a"]);
    Ok(())
}

#[test]
fn an_apply_with_nothing_to_do_can_be_silenced() -> Result<()> {
    let world = serving_quickly("silence-no-projects", json!({}))?;
    let config = atlantis_yaml(json!({"projects": [{"dir": "a"}]}));
    world.commit(projects(&world, "a").with("atlantis.yaml", config))?;
    let pull = world.open([("notes.md", "x")])?;
    assert_eq!(pull.say("atlantis apply")?, "");
    assert!(is_green(&pull));
    Ok(())
}
