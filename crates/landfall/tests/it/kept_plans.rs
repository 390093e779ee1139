//! A push plans only what it can have changed.

use std::fs;

use landfall_testbed::{Files, Pull};
use serde_json::json;

use crate::{
    flags::{projects, with_flags},
    harness::*,
};

/// The directories whose plan statuses lead to a run of an earlier commit, once the server has answered.
pub fn kept(pull: &Pull) -> Result<Vec<String>> {
    let news = pull.news()?;
    assert_eq!(pull.status("plan"), "success", "{news}");
    let head = pull.head();
    let dirs: Vec<_> = pull.in_repo(|repo| {
        let is_old = |url: &serde_json::Value| {
            repo.statuses
                .iter()
                .any(|it| it.url == *url && it.commit != head)
        };
        let latest = repo.latest_statuses(&head).into_values();
        let kept = latest.filter(|it| is_old(&it.url));
        let dirs = kept.filter_map(|it| {
            it.context
                .strip_prefix("atlantis/plan: ")?
                .strip_suffix("/default")
        });
        dirs.map(str::to_owned).collect()
    });
    assert_eq!(news.contains(" kept"), !dirs.is_empty(), "{news}");
    Ok(dirs)
}

fn open<'w>(world: &'w Scene, files: Files) -> Result<Pull<'w>> {
    let pull = world.open(files)?;
    assert_eq!(kept(&pull)?, NONE);
    Ok(pull)
}

#[test]
fn a_kept_plan_is_shown_with_its_age_and_is_applied_on_another_replica() -> Result<()> {
    let world = Scene::on(true)?;
    let first = world.server().own_disk().start()?;
    let pull = open(&world, projects(&world, "a b c"))?;
    let log_of_b = |text: &str| Some(text.split_once("[`b`](")?.1.split(')').next()?.to_owned());
    let planned = log_of_b(&pull.replies()[0].body);

    assert_eq!(kept(pull.push([world.main_tf("a", "two")])?)?, ["b", "c"]);
    assert_eq!(kept(pull.push([world.main_tf("c", "two")])?)?, ["a", "b"]);

    let comment = pull.replies().remove(2).body;
    assert_says(
        &comment,
        ["2 plans kept, the oldest less than a minute old"],
    );
    assert_eq!(comment.matches("will be created").count(), 1);
    assert!(
        planned.is_some() && planned == log_of_b(&comment),
        "{comment}"
    );
    assert_eq!(pull.planned(), ["a", "b", "c"]);
    first.kill();
    world.server().own_disk().start()?;
    pull.say("atlantis apply")?;
    assert_eq!(
        ["a", "b", "c"].map(|it| world.applied(it).unwrap()),
        ["two", "one", "two"]
    );
    assert_eq!(pull.status("apply"), "success");
    Ok(())
}

#[test]
fn a_comment_an_empty_commit_and_a_flag_plan_everything() -> Result<()> {
    let world = Scene::serving()?;
    let pull = open(&world, projects(&world, "a b"))?;
    assert_eq!(kept(pull.push([("notes.md", "x")])?)?, ["a", "b"]);
    assert_eq!(kept(pull.comment("author", "atlantis plan")?)?, NONE);
    assert_eq!(kept(pull.push(Files::default())?)?, NONE);
    pull.commit([("notes.md", "y")])?;
    assert_eq!(kept(pull.push(Files::default())?)?, NONE);

    world.front()?.kill();
    with_flags(&world, "keep-unchanged-plans=false").start()?;
    assert_eq!(kept(pull.push([("notes.md", "z")])?)?, NONE);
    Ok(())
}

#[test]
fn only_complete_and_untouched_inputs_keep_a_plan() -> Result<()> {
    let world = Scene::serving()?;
    let output = |value: &str| format!("output \"more\" {{\n value = {value}\n}}\n");
    let provisioner = "resource \"terraform_data\" \"x\" {\n provisioner \"local-exec\" {\n command = \"true\"\n}\n}\n";
    let files = projects(
        &world,
        "arguments base file module plain provisioner remark",
    )
    .with("base/more.tf", output("file(\"../data/base\")"))
    .with("file/more.tf", output("file(\"../data/text\")"))
    .with(
        "module/more.tf",
        "module \"m\" {\n source = \"../modules/m\"\n}\n",
    )
    .with("provisioner/more.tf", provisioner);
    world.commit([
        ("data/base", "old"),
        ("data/text", "old"),
        ("modules/m/main.tf", ""),
    ])?;
    let pull = open(&world, files)?;
    pull.say("atlantis plan -d arguments -- -refresh=false")?;
    world.commit([("data/base", "new")])?;

    pull.push([
        ("data/text", "new"),
        ("modules/m/main.tf", &resource("x")),
        ("remark/more.tf", "# a remark\n"),
    ])?;

    assert_eq!(kept(&pull)?, ["plain"]);
    Ok(())
}

#[test]
fn an_apply_ends_the_plans_that_may_read_from_it() -> Result<()> {
    let world = Scene::serving()?;
    let net = world.open([world.main_tf("net", "one")])?;
    net.news()?;
    net.say("atlantis apply")?;
    let state = json!(world.root().join("state/net.tfstate"));
    let reader = world.project("app", "${data.terraform_remote_state.net.outputs.value}")
        + &format!(
            "data \"terraform_remote_state\" \"net\" {{\n backend = \"local\"\n config = {{ path = {state} }}\n}}\n"
        );
    let pull = open(
        &world,
        projects(&world, "other").with("app/main.tf", reader),
    )?;
    assert_eq!(kept(pull.push([("notes.md", "x")])?)?, ["app", "other"]);

    net.push([world.main_tf("net", "two")])?.news()?;
    net.say("atlantis apply")?;

    assert_eq!(kept(pull.push([("notes.md", "y")])?)?, ["other"]);
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("app").unwrap(), "two");
    Ok(())
}

#[test]
fn a_review_covers_a_kept_plan_and_not_a_changed_one() -> Result<()> {
    let world = Scene::with_repos(rules(json!({"apply_requirements": ["approved"]})))?;
    let pull = open(&world, projects(&world, "a b"))?;
    pull.review("reviewer", "APPROVED");
    assert_eq!(kept(pull.push([world.main_tf("a", "two")])?)?, ["b"]);
    pull.say("atlantis apply")?;
    assert_eq!(
        ["a", "b"].map(|it| world.applied(it)),
        [None, Some("one".into())]
    );
    Ok(())
}

#[test]
fn a_changed_policy_or_variable_of_the_server_ends_a_plan() -> Result<()> {
    let world = Scene::new()?;
    let rule = world.scratch("rule.rego");
    fs::write(&rule, "package main\n")?;
    let mut repos = rules(json!({}));
    repos["policies"] = json!({"policy_sets": [{"name": "all", "path": rule, "source": "local"}]});
    let launch = || with_flags(&world, "enable-policy-checks").repos(&repos);
    let first = launch().start()?;
    let pull = open(&world, projects(&world, "a b"))?;
    assert_eq!(kept(pull.push([("notes.md", "x")])?)?, ["a", "b"]);
    assert_eq!(pull.status("policy_check"), "success");

    first.kill();
    launch().env("TF_VAR_size", "2").start()?;
    assert_eq!(kept(pull.push([("notes.md", "y")])?)?, NONE);
    fs::write(&rule, "package main\ndeny contains \"no\" if true\n")?;
    assert_eq!(kept(pull.push([("notes.md", "z")])?)?, NONE);
    assert_eq!(pull.status("policy_check"), "failure");
    Ok(())
}
