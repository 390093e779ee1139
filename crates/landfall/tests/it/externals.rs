//! Submodules, LFS files and tags, where hooks and scripts read them.

use std::fs;

use landfall_testbed::{Entry, Files, REPO};
use serde_json::json;

use crate::{harness::*, modules};

const BUNDLE: &str = "${file(\"bundle.txt\")}";

fn with_hook(command: &str) -> Result<Scene> {
    Scene::with_repos(rules(json!({"pre_workflow_hooks": [{"run": command}]})))
}

/// Commits `src/a.txt`, and `src/model.zip`, whose content the LFS server has lost.
fn commit_lost_file(world: &Scene) -> Result<()> {
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 3\n",
        "a".repeat(64)
    );
    world.commit([
        (".gitattributes", "*.zip filter=lfs\n"),
        ("src/a.txt", "code"),
        ("src/model.zip", &pointer),
    ])?;
    Ok(())
}

/// Commits `vendor/lib` as the submodule `acme/lib`, at this address.
fn commit_submodule(world: &Scene, url: &str, files: impl Into<Files>) -> Result<()> {
    let commit = (world.hub.state().create_repo("acme/lib")?).commit("main", files)?;
    let declared = format!("[submodule \"lib\"]\npath = vendor/lib\nurl = {url}\n");
    let files = Files::from([(".gitmodules", declared)]);
    world.commit(files.with("vendor/lib", Entry::Submodule(commit)))?;
    Ok(())
}

#[test]
fn a_lost_file_that_a_hook_packs_fails_those_who_read_the_result_and_is_named_to_the_rest()
-> Result<()> {
    let world = with_hook("cat src/* > a/bundle.txt")?;
    commit_lost_file(&world)?;
    let pull = world.open([world.main_tf("a", BUNDLE), world.main_tf("b", "one")])?;
    pull.news()?;
    let lacks = "The checkout lacks the LFS file \"src/model.zip\"";
    assert_says(&pull.say("atlantis plan -d b")?, [lacks, "1 to add"]);
    assert_says(
        &pull.say("atlantis plan -d a")?,
        ["model.zip\" cannot be checked out"],
    );
    Ok(())
}

#[test]
fn a_move_of_what_a_hook_has_copied_is_not_applied_over() -> Result<()> {
    let world = with_hook("cp config/v.txt a/bundle.txt")?;
    world.commit([("config/v.txt", "old")])?;
    let pull = world.open([world.main_tf("a", BUNDLE)])?;
    pull.news()?;
    world.commit([("config/v.txt", "new")])?;
    assert_says(&pull.say("atlantis apply")?, ["Not applied"]);
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("a").as_deref(), Some("new"));
    Ok(())
}

#[test]
fn a_hook_that_writes_no_input_leaves_inputs_complete() -> Result<()> {
    let world = Scene::new()?;
    let runs = world.scratch("runs");
    let command = format!(
        "echo >> {}; date > a/notes.txt; echo '{{version: 3, projects: [{{dir: a}}]}}' > atlantis.yaml",
        runs.display()
    );
    let config = rules(json!({"pre_workflow_hooks": [{"run": command}]}));
    world.server().repos(config).start()?;
    let pull = world.open([world.main_tf("a", "one")])?;
    pull.news()?;
    world.commit([("notes.md", "x")])?;
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("a").as_deref(), Some("one"));
    assert_eq!(
        fs::read_to_string(runs)?.lines().count(),
        2,
        "planned again"
    );
    Ok(())
}

#[test]
fn a_hook_or_a_step_fetches_a_submodule_that_the_server_cannot() -> Result<()> {
    for is_hook in [true, false] {
        let world = Scene::new()?;
        let url = format!("https://{}/acme/lib.git", world.hub.hostname);
        let signed_in = url.replace("://", &format!("://x:{}@", landfall_testbed::hub::TOKEN));
        let command = format!("git -c url.{signed_in}.insteadOf={url} submodule update --init :/");
        let config = match is_hook {
            true => rules(json!({"pre_workflow_hooks": [{"run": command}]})),
            false => workflow(json!({"plan": [{"run": command}, "init", "plan"]})),
        };
        let server = world.server().repos(config);
        server.flag("repo-allowlist", format!("*/{REPO}")).start()?;
        commit_submodule(&world, &url, [("main.tf", resource("inner"))])?;
        let (file, text) = world.main_tf("a", "one");
        let pull = world.open([(file, text + "module \"m\" { source = \"../vendor/lib\" }\n")])?;
        pull.news()?;
        assert_says(&pull.say("atlantis apply")?, ["2 added"]);
    }
    Ok(())
}

#[test]
fn a_listed_dir_lies_in_a_submodule() -> Result<()> {
    let world = Scene::serving()?;
    commit_submodule(&world, "../lib.git", [world.main_tf("p", "one")])?;
    world.commit([(
        "atlantis.yaml",
        "version: 3\nprojects: [{name: p, dir: vendor/lib/p}]\n",
    )])?;
    let pull = world.open([("notes.md", "x")])?;
    pull.news()?;
    pull.say("atlantis plan -p p")?;
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("p").as_deref(), Some("one"));
    Ok(())
}

#[test]
fn a_submodule_that_only_a_remote_module_lists_is_not_taken_for_empty() -> Result<()> {
    let world = modules::serving("")?;
    modules::release(
        &world,
        "v2.0.0",
        "${join(\",\", fileset(\"../vendor/lib\", \"n*.md\"))}",
    )?;
    commit_submodule(&world, "../lib.git", [("notes.md", "x")])?;
    let call = modules::from_git(&world, "?ref=v2.0.0");
    let pull = world.open([modules::caller(&world, "a", &call)])?;
    assert_says(&pull.news()?, ["a remote module reads `vendor/lib`"]);
    assert_says(&pull.say("atlantis plan")?, ["\"notes.md\""]);
    Ok(())
}

#[test]
fn a_script_sees_the_tags() -> Result<()> {
    let describe =
        json!({"env": {"name": "TF_VAR_text", "command": "git describe --tags --abbrev=0"}});
    let world = Scene::with_repos(workflow(json!({"plan": [describe, "init", "plan"]})))?;
    world.commit([("notes.md", "x")])?;
    world
        .hub
        .state()
        .repo(REPO)
        .git
        .run(&["tag", "v1.2.3", "main"])?;
    let (file, text) = world.main_tf("a", "${var.text}");
    let pull = world.open([(file, text + "variable \"text\" {}\n")])?;
    pull.news()?;
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("a").as_deref(), Some("v1.2.3"));
    Ok(())
}

#[test]
fn a_submodule_is_opened_only_to_its_readers_or_if_the_default_branch_has_it() -> Result<()> {
    let world = Scene::serving()?;
    let files = [("main.tf", resource("inner"))];
    let commit = (world.hub.state().create_repo("acme/lib")?).commit("main", files)?;
    let declared = "[submodule \"lib\"]\npath = vendor/lib\nurl = ../lib.git\n";
    let link = || {
        Files::from([(".gitmodules", declared)])
            .with("vendor/lib", Entry::Submodule(commit.clone()))
    };
    let open = |dir: &str, author: &str| {
        let (file, text) = world.main_tf(dir, "one");
        let pull = world.prepare(
            REPO,
            [(file, text + "module \"m\" { source = \"../vendor/lib\" }\n")],
            |pull| pull.author = author.to_owned(),
        )?;
        pull.commit(link())?.announce("opened")?;
        anyhow::Ok(pull)
    };
    let stranger = "stranger@acme/lib".to_owned();
    world.hub.state().permissions.insert(stranger, "none");

    let pull = open("a", "stranger")?;
    assert_says(&pull.news()?, ["stranger is not known to have read access"]);
    assert_says(&open("b", "reader")?.news()?, ["2 to add"]);
    world.commit(link())?;
    assert_says(&pull.say("atlantis plan")?, ["2 to add"]);
    Ok(())
}

#[test]
fn a_hook_that_fails_stops_a_plan_and_no_other_command() -> Result<()> {
    for goes_on in [false, true] {
        let world = Scene::new()?;
        let hooks = json!({"pre_workflow_hooks": [{"run": "false"}]});
        let mut server = world.server().repos(rules(hooks));
        if goes_on {
            server = server.flag("fail-on-pre-workflow-hook-error", false);
        }
        server.start()?;
        let pull = world.open([world.main_tf("a", "one")])?;
        assert_eq!(pull.news()?.contains("may be incomplete"), !goes_on);
        assert_eq!(
            pull.status("plan").starts_with("success"),
            goes_on,
            "{:?}",
            pull.statuses()
        );
        pull.say("atlantis apply")?;
        assert_eq!(world.applied("a").is_some(), goes_on);
        assert_eq!(
            pull.status("apply").starts_with("success"),
            goes_on,
            "{:?}",
            pull.statuses()
        );
        assert_says(&pull.say("atlantis unlock")?, ["unlocked"]);
    }
    Ok(())
}

#[test]
fn an_apply_with_a_script_does_not_go_on_without_what_its_plan_had() -> Result<()> {
    let world = Scene::new()?;
    let config = workflow(json!({"plan": [{"run": "true"}, "init", "plan"]}));
    world.server().repos(config.clone()).start()?;
    commit_submodule(&world, "../lib.git", [("notes.md", "x")])?;
    let pull = world.open([world.main_tf("a", "one")])?;
    assert!(!pull.news()?.contains("lacks"));
    world.front()?.kill();
    let server = world.server().repos(config);
    server.flag("repo-allowlist", format!("*/{REPO}")).start()?;
    assert_says(
        &pull.say("atlantis apply")?,
        ["vendor/lib\" cannot be checked out"],
    );
    assert_eq!(world.applied("a"), None);
    Ok(())
}

#[test]
fn a_module_that_neither_the_server_nor_a_step_has_fetched_is_not_taken_for_empty() -> Result<()> {
    let world = Scene::new()?;
    let steps = workflow(json!({"plan": [{"run": "true"}, "init", "plan"]}));
    let server = world.server().repos(steps);
    server.flag("repo-allowlist", format!("*/{REPO}")).start()?;
    commit_submodule(&world, "../lib.git", [("main.tf", resource("inner"))])?;
    let (file, text) = world.main_tf("a", "one");
    let pull = world.open([(file, text + "module \"m\" { source = \"../vendor/lib\" }\n")])?;
    assert_says(
        &pull.news()?,
        ["`vendor/lib` is among", "The checkout lacks"],
    );
    assert_eq!(pull.status("plan"), "failure");
    Ok(())
}

#[test]
fn nor_is_one_in_a_submodule_that_git_is_told_to_leave_out() -> Result<()> {
    let world = Scene::serving()?;
    commit_submodule(
        &world,
        "../lib.git\n update = none",
        [("main.tf", resource("inner"))],
    )?;
    let (file, text) = world.main_tf("a", "one");
    let pull = world.open([(file, text + "module \"m\" { source = \"../vendor/lib\" }\n")])?;
    assert_says(&pull.news()?, ["`vendor/lib` is among", "update = none"]);
    Ok(())
}

#[test]
fn a_wide_pattern_needs_a_submodule_that_cannot_be_fetched_and_none_that_git_leaves_out()
-> Result<()> {
    for (url, pattern, status) in [
        ("../lib.git", "../vendor/**", "failure"),
        ("../lib.git\n update = none", "../vendor/**", "success"),
        (
            "../lib.git\n update = none",
            "../vendor/lib/*.md",
            "failure",
        ),
    ] {
        let world = Scene::new()?;
        let steps = workflow(json!({"plan": [{"run": "true"}, "init", "plan"]}));
        let server = world.server().repos(steps);
        server.flag("repo-allowlist", format!("*/{REPO}")).start()?;
        commit_submodule(&world, url, [("main.tf", resource("inner"))])?;
        let project =
            json!({"dir": "a", "autoplan": {"when_modified": ["*.tf", "../*.md", pattern]}});
        let list = json!({"version": 3, "projects": [project]}).to_string();
        let pull = world.open([world.main_tf("a", "one"), ("atlantis.yaml".into(), list)])?;
        assert_says(&pull.news()?, ["The checkout lacks"]);
        assert_eq!(pull.status("plan"), status, "{url} {pattern}");
    }
    Ok(())
}
