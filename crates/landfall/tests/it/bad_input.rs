//! A mistake gets an error that names its cause and place, where its author will see it.

use insta::assert_snapshot;
use landfall_testbed::{Entry, Files, REPO, eventually, hub::Hook};

use crate::harness::*;

#[test]
fn wrong_settings_stop_the_start() -> Result<()> {
    let world = Scene::new()?;
    assert_says(
        &world.server().flag("repo-alowlist", "*").refusal()?,
        ["--repo-alowlist", "--repo-allowlist"],
    );
    assert_says(
        &world
            .server()
            .flag("checkout-strategy", "rebase")
            .refusal()?,
        ["--checkout-strategy", "rebase"],
    );
    assert_says(
        &world
            .server()
            .without("ATLANTIS_GH_WEBHOOK_SECRET")
            .refusal()?,
        ["gh-webhook-secret"],
    );
    let repos = "repos:\n- id: /.*/\n  aply_requirements: [approved]\n";
    assert_says(
        &world.server().repos(repos).refusal()?,
        ["repos.yaml", "3", "aply_requirements"],
    );
    Ok(())
}

#[test]
fn a_broken_edit_of_repos_yaml_leaves_the_old_rules_in_force() -> Result<()> {
    let world = Scene::with_repos("repos:\n- id: /.*/\n  apply_requirements: [approved]\n")?;
    let pull = world.open([world.main_tf("dns", "new")])?;
    std::fs::write(
        world.repo_config(),
        "repos:\n- id: /.*/\n  aply_requirements: []\n",
    )?;
    world.allow_error("aply_requirements");
    eventually("the server to read the edit", world.patience, || {
        assert_says(&pull.say("atlantis apply")?, ["must be approved"]);
        Ok(world
            .front()?
            .log()
            .contains("aply_requirements")
            .then_some(()))
    })
}

#[test]
fn a_mistake_in_atlantis_yaml_is_shown_until_it_is_mended() -> Result<()> {
    let world = Scene::serving()?;
    let config = |key: &str| {
        (
            "atlantis.yaml".to_owned(),
            format!("\u{feff}version: 3\r\nprojects:\r\n- {key}: dns\r\n"),
        )
    };
    let pull = world.open([world.main_tf("dns", "new"), config("dri")])?;
    assert_snapshot!("yaml", world.steady(&pull.news()?));
    assert_eq!(pull.status("plan"), "failure");
    pull.push([config("dir")])?.news()?;
    assert_eq!(pull.planned(), ["dns"]);
    Ok(())
}

#[test]
fn a_pull_request_cannot_bring_its_own_commands() -> Result<()> {
    let world = Scene::serving()?;
    let trace = world.scratch("ran");
    let project = "version: 3\nprojects:\n- {dir: dns, workflow: own}";
    let config = format!(
        "{project}\nworkflows:\n  own:\n    plan:\n      steps:\n      - run: touch {}\n",
        trace.display()
    );
    let pull =
        world.open(Files::from([world.main_tf("dns", "new")]).with("atlantis.yaml", config))?;
    assert_says(&pull.news()?, ["workflow"]);
    assert!(pull.status("plan") == "failure" && !trace.exists());
    Ok(())
}

#[test]
fn a_merge_conflict_names_the_file() -> Result<()> {
    let world = Scene::serving()?;
    let pull = world.prepare(REPO, [world.main_tf("dns", "mine")], |_| {})?;
    world.commit([world.main_tf("dns", "theirs")])?;
    assert_snapshot!("conflict", world.steady(&pull.announce("opened")?.news()?));
    assert_eq!(
        (pull.status("plan"), world.locks()?),
        ("failure".into(), vec![])
    );
    Ok(())
}

#[test]
fn a_missing_base_branch_is_named() -> Result<()> {
    let world = Scene::serving()?;
    let pull = world.open([world.main_tf("dns", "new")])?;
    pull.news()?;
    pull.with(|pull| pull.base = "vanished".into());
    assert_says(&pull.say("atlantis plan")?, ["vanished"]);
    assert_eq!(pull.status("plan"), "failure");
    Ok(())
}

#[test]
fn branches_named_like_options_are_only_names() -> Result<()> {
    let world = Scene::serving()?;
    let trace = world.scratch("ran");
    let base = format!("--upload-pack=touch${{IFS}}{}", trace.display());
    world
        .hub
        .state()
        .repo(REPO)
        .commit(&base, [("base.md", "text")])?;
    let pull = world.open_with([world.main_tf("dns", "new")], |pull| {
        (pull.branch, pull.base) = ("--upload-pack=x".into(), base)
    })?;
    pull.say("atlantis apply")?;
    assert_eq!(
        (world.applied("dns"), trace.exists()),
        (Some("new".into()), false)
    );
    Ok(())
}

#[test]
fn a_directory_with_spaces_works_with_the_command_that_the_plan_suggests() -> Result<()> {
    let world = Scene::serving()?;
    let pull = world.open([world.main_tf("old site/é", "new")])?;
    let comment = pull.news()?;
    let hint = comment
        .lines()
        .map(str::trim)
        .find(|line| line.starts_with("atlantis apply -d"));
    pull.say(hint.expect("the plan says how to apply it"))?;
    assert_eq!(world.applied("old site/é").as_deref(), Some("new"));
    Ok(())
}

#[test]
fn a_link_out_of_the_checkout_is_not_followed() -> Result<()> {
    let world = Scene::serving()?;
    let outside = world.scratch("outside");
    std::fs::create_dir(&outside)?;
    std::fs::write(outside.join("main.tf"), world.project("outside", "private"))?;
    let pull = world.open([("escape", Entry::Symlink(outside.display().to_string()))])?;
    let reply = pull.say("atlantis plan -d escape")?;
    assert_says(&reply, ["`escape` is a symlink"]);
    assert!(!reply.contains("private") && !outside.join(".terraform").exists());
    assert_eq!(world.locks()?, NONE);
    Ok(())
}

#[test]
fn comments_that_are_not_quite_commands() -> Result<()> {
    let world = Scene::serving()?;
    let pull = world.open([("notes.md", "text")])?;
    let mut transcript = String::new();
    for text in [
        "atlantis help",
        "terraform plan",
        "atlantis paln",
        "atlantis plan --workspce x",
        "atlantis plan -d ../elsewhere",
        "atlantis plan -d 'unclosed",
        "atlantis plan -d nowhere",
        "atlantis plan -p nobody",
        "Shall I say atlantis apply?",
    ] {
        transcript += &format!(">>> {text}\n{}\n", world.steady(&pull.say(text)?));
    }
    assert_snapshot!("comments", transcript);
    Ok(())
}

#[test]
fn webhooks_that_are_forged_foreign_malformed_or_huge_run_nothing() -> Result<()> {
    let world = Scene::serving()?;
    let server = world.front()?;
    let pull = world.prepare(REPO, [world.main_tf("dns", "new")], |_| {})?;
    world.hub.state().create_repo("rival/infra")?;
    let foreign = world.prepare("rival/infra", [world.main_tf("dns", "new")], |_| {})?;
    let sound = pull.hook("opened");
    let padded = |spaces| [sound.body.clone(), vec![b' '; spaces]].concat();
    for (hook, status, phrase) in [
        (
            Hook {
                body: padded(1),
                ..sound.clone()
            },
            400,
            "signature",
        ),
        (
            Hook {
                headers: Vec::new(),
                ..sound.clone()
            },
            400,
            "Ignoring request",
        ),
        (
            Hook::signed("pull_request", b"{\"action\": \"opened\"}".into()),
            400,
            "pull_request",
        ),
        (
            Hook::signed("pull_request", padded(30 << 20)),
            413,
            "25 MiB",
        ),
        (
            Hook::signed("ping", b"{}".into()),
            200,
            "Ignoring unsupported",
        ),
        (foreign.hook("opened"), 403, "not allowlisted"),
    ] {
        let answer = server.deliver(&hook)?;
        assert!(
            answer.0 == status && answer.1.contains(phrase),
            "{answer:?}"
        );
    }
    let fork = world.open_with([world.main_tf("dns", "new")], |pull| pull.fork = true)?;
    assert_says(&fork.news()?, ["fork pull requests"]);
    assert_eq!(
        [
            pull.planned(),
            foreign.planned(),
            fork.planned(),
            world.locks()?
        ],
        [NONE; 4]
    );
    assert_says(&pull.announce("opened")?.news()?, ["1 to add"]);
    Ok(())
}
