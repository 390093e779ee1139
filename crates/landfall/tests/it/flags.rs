//! The flags that steer what happens on a pull request. Tests share a server between several.

use std::{fs, thread, time::Duration};

use landfall_testbed::{Files, Launch, REPO, eventually};
use serde_json::{Value, json};

use crate::harness::*;

/// `flags` is a list of `name` and `name=value`, split at spaces.
pub fn with_flags<'w>(world: &'w Scene, flags: &str) -> Launch<'w> {
    let pairs = flags
        .split_whitespace()
        .map(|flag| flag.split_once('=').unwrap_or((flag, "true")));
    pairs.fold(world.server(), |launch, (name, value)| {
        launch.flag(name, value)
    })
}

/// A `repos.yaml` with these keys, and a workflow that starts no Terraform, for tests of what happens around runs.
pub fn quick(keys: Value) -> Value {
    let mut config = rules(keys);
    let stages = json!({"plan": [{"run": "echo planned $REPO_REL_DIR"}], "apply": [{"run": "echo applied $REPO_REL_DIR"}]});
    config["workflows"] = workflow(stages)["workflows"].take();
    config
}

pub fn serving_quickly(flags: &str, keys: Value) -> Result<Scene> {
    let world = Scene::new()?;
    with_flags(&world, flags).repos(quick(keys)).start()?;
    Ok(world)
}

/// A project in each of the directories, which are split at spaces.
pub fn projects(world: &Scene, dirs: &str) -> Files {
    dirs.split(' ')
        .map(|dir| world.main_tf(dir, "one"))
        .collect()
}

pub fn atlantis_yaml(mut keys: Value) -> String {
    keys["version"] = 3.into();
    keys.to_string()
}

#[test]
fn the_grammar_follows_the_config_file() -> Result<()> {
    let world = Scene::new()?;
    let keys = "executable-name = 'tf'\nallow-commands = 'plan'\nblocked-extra-args = '-destroy'\ndisable-autoplan = true\n\
                vcs-status-name = 'infra'\nemoji-reaction = 'eyes'\n\
                log-level = 'error'\n";
    fs::write(world.root().join("config.toml"), keys)?;
    let server = with_flags(&world, "config=config.toml")
        .repos(quick(json!({})))
        .start()?;
    let pull = world.open(projects(&world, "app"))?;
    assert_eq!(pull.news()? + &pull.say("atlantis plan")?, "");
    assert_says(
        &pull.say("tf apply")?,
        ["unknown command", "turned off on this server"],
    );
    assert_says(
        &pull.say("tf plan -- --destroy")?,
        ["not allowed in extra args"],
    );
    assert_says(
        &pull.say("tf plan -- --var-file a/../../x")?,
        ["var file path", "is not allowed"],
    );
    let plan = pull.say("tf plan")?;
    assert!(
        plan.contains("tf plan -d app") && !plan.contains("tf apply"),
        "{plan}"
    );
    assert_eq!(pull.statuses()["infra/plan"], "success");
    assert_eq!(
        pull.with(|pull| pull
            .comments
            .iter()
            .rfind(|it| it.body == "tf plan")
            .unwrap()
            .reactions
            .clone()),
        ["eyes"]
    );
    assert_eq!(server.log(), "");
    Ok(())
}

#[test]
fn drafts_forks_labels_and_size_decide_what_is_autoplanned() -> Result<()> {
    let flags = "allow-draft-prs allow-fork-prs disable-autoplan-label=wait autoplan-max-projects=2 \
                 atlantis-url=https://tf.example.com/under/";
    let world = serving_quickly(flags, json!({}))?;
    let draft = world.open_with(projects(&world, "a"), |pull| pull.draft = true)?;
    assert_says(
        &draft.news()?,
        ["planned a", "https://tf.example.com/under/lock?id="],
    );
    assert_says(
        &world
            .open_with(projects(&world, "b"), |pull| pull.fork = true)?
            .news()?,
        ["planned b"],
    );
    let labelled = world.open_with(projects(&world, "c"), |pull| {
        pull.labels.push("wait".into())
    })?;
    assert_eq!(labelled.news()?, "");
    assert_says(&labelled.say("atlantis plan")?, ["planned c"]);
    let large = world.open(projects(&world, "d e f"))?;
    assert_says(&large.news()?, ["autoplan stops at 2"]);
    assert_says(&large.say("atlantis plan")?, ["planned d", "planned f"]);
    Ok(())
}

#[test]
fn each_silence_flag_drops_what_is_otherwise_said() -> Result<()> {
    let silences = "silence-allowlist-errors silence-fork-pr-errors silence-no-projects silence-vcs-status-no-plans";
    for (flags, expected) in [
        ("", [true; 5]),
        (silences, [false, false, false, false, true]),
        (
            "silence-vcs-status-no-projects",
            [true, true, false, true, false],
        ),
    ] {
        let world = serving_quickly(flags, json!({}))?;
        world.hub.state().create_repo("elsewhere/infra")?;
        let foreign = world.prepare("elsewhere/infra", [("README.md", "x")], |_| {})?;
        assert_eq!(world.front()?.deliver(&foreign.hook("opened"))?.0, 403);
        let fork = world.open_with(projects(&world, "a"), |pull| pull.fork = true)?;
        let empty = world.open([("README.md", "x")])?;
        let said = [
            foreign.news()?.contains("not allowlisted"),
            fork.news()?.contains("fork pull requests"),
            empty.status("plan") == "success",
            empty.say("atlantis plan")?.contains("0 projects"),
            empty.status("plan") == "success",
        ];
        assert_eq!(said, expected, "{flags}");
    }
    Ok(())
}

#[test]
fn commands_can_be_narrowed_and_old_comments_hidden() -> Result<()> {
    let flags = "disable-apply-all disable-unlock-label=keep discard-approval-on-plan hide-prev-plan-comments \
                 enable-regexp-cmd restrict-file-list";
    let world = serving_quickly(flags, json!({}))?;
    let listed = ["web-a", "web-b", "db"].map(|name| json!({"name": name, "dir": name}));
    let config = atlantis_yaml(json!({"projects": listed, "allowed_regexp_prefixes": ["web-"]}));
    world.commit(projects(&world, "db").with("atlantis.yaml", config))?;
    let pull = world.open_with(projects(&world, "web-a web-b"), |pull| {
        pull.labels.push("keep".into())
    })?;
    assert!(!pull.news()?.contains(":fast_forward:"));

    pull.review("reviewer", "APPROVED");
    assert_says(
        &pull.say("atlantis plan -p web-.*")?,
        ["planned web-a", "planned web-b"],
    );
    assert_eq!(pull.with(|pull| pull.reviews[0].state), "DISMISSED");
    assert_eq!(
        pull.replies()
            .iter()
            .map(|reply| reply.hidden)
            .collect::<Vec<_>>(),
        [true, false]
    );
    assert!(
        !pull
            .say("atlantis plan -p .*-[ab]")?
            .contains("planned web")
    );
    assert!(!pull.say("atlantis plan -d db")?.contains("planned db"));

    assert_says(&pull.say("atlantis apply")?, ["is disabled"]);
    assert_says(
        &pull.say("atlantis apply -d 'web-*'")?,
        ["applied web-a", "applied web-b"],
    );
    assert_says(&pull.say("atlantis unlock")?, ["Not allowed to unlock"]);
    assert_eq!(world.locks()?.len(), 2);
    Ok(())
}

#[test]
fn automerge_takes_its_method_and_can_be_held_back() -> Result<()> {
    let flags =
        "automerge automerge-method=squash disable-automerge-label=hold disable-repo-locking";
    let world = serving_quickly(flags, json!({"delete_source_branch_on_merge": true}))?;
    for (dir, label, comment, method) in [
        ("a", "hold", "atlantis apply", None),
        ("a", "", "atlantis apply --auto-merge-disabled", None),
        ("a", "", "atlantis apply", Some("squash")),
        (
            "b",
            "",
            "atlantis apply --auto-merge-method rebase",
            Some("rebase"),
        ),
    ] {
        let pull = world.open_with(projects(&world, dir), |pull| pull.labels.push(label.into()))?;
        assert_says(&pull.say(comment)?, ["applied"]);
        assert_eq!(world.locks()?, NONE);
        let path = format!("/pulls/{}/merge", pull.number);
        let branch = pull.with(|pull| pull.branch.clone());
        let state = world.hub.state();
        let merge = state.calls.iter().find(|call| call.path.ends_with(&path));
        assert_eq!(
            merge.and_then(|call| call.body["merge_method"].as_str()),
            method,
            "{comment}"
        );
        assert_eq!(
            state.repos[REPO].branches.contains_key(&branch),
            method.is_none()
        );
    }
    let own = world.open(
        projects(&world, "c").with("atlantis.yaml", atlantis_yaml(json!({"automerge": false}))),
    )?;
    assert!(own.say("atlantis apply")?.contains("applied c") && !own.with(|pull| pull.closed));
    Ok(())
}

#[test]
fn teams_decide_with_their_children_and_a_named_bot_is_trusted() -> Result<()> {
    let world = serving_quickly(
        "gh-team-allowlist=*:plan,ops:apply allow-bots=deployer",
        json!({}),
    )?;
    let team = |slug: &str, parent: Option<&str>, members: &[&str]| landfall_testbed::hub::Team {
        slug: slug.into(),
        parent: parent.map(Into::into),
        members: members.iter().map(ToString::to_string).collect(),
    };
    world.hub.state().teams = vec![
        team("ops", None, &[]),
        team("on-call", Some("ops"), &["operator"]),
    ];
    let pull = world.open(projects(&world, "a b"))?;
    assert_says(&pull.say("atlantis apply")?, ["does not have permissions"]);
    assert_says(
        &pull.comment("operator", "atlantis apply -d a")?.news()?,
        ["applied a"],
    );
    assert_says(
        &pull.comment("operator", "atlantis unlock")?.news()?,
        ["does not have permissions"],
    );
    assert_says(
        &pull
            .comment("deployer[bot]", "atlantis apply -d b")?
            .news()?,
        ["applied b"],
    );
    Ok(())
}

#[test]
fn a_failing_hook_stops_the_command_only_when_asked_to() -> Result<()> {
    let hooks = json!({"pre_workflow_hooks": [
        {"run": "mkdir -p made && touch made/main.tf"},
        {"run": "exit 1", "commands": "apply", "description": "Guard"},
    ]});
    for (flags, strict) in [
        ("", false),
        (
            "fail-on-pre-workflow-hook-error include-git-untracked-files",
            true,
        ),
    ] {
        let world = serving_quickly(flags, hooks.clone())?;
        let pull = world.open(projects(&world, "a"))?;
        assert_eq!(pull.news()?.contains("planned made"), strict);
        assert_says(
            &pull.say("atlantis apply")?,
            [if strict {
                "Pre-workflow hook failed"
            } else {
                "applied a"
            }],
        );
        assert_eq!(pull.status("pre_workflow_hook: Guard"), "failure");
    }
    Ok(())
}

#[test]
fn discovery_can_be_switched_off_and_an_approval_made_to_last() -> Result<()> {
    let world = serving_quickly(
        "autodiscover-mode=disabled approval-scope=pull",
        json!({"apply_requirements": ["approved"]}),
    )?;
    let pull = world.open(projects(&world, "a"))?;
    assert_eq!(pull.news()?, "");
    pull.review("reviewer", "APPROVED");
    pull.push([world.main_tf("a", "two")])?
        .say("atlantis plan -d a")?;
    assert_says(&pull.say("atlantis apply")?, ["applied a"]);
    Ok(())
}

#[test]
fn an_undiverged_import_is_refused_once_the_base_has_moved_under_it() -> Result<()> {
    let world = Scene::new()?;
    let gate = world.gate("hook");
    let hooks = json!([{"run": gate.command(), "commands": "import"}]);
    let config = rules(json!({"import_requirements": ["undiverged"], "pre_workflow_hooks": hooks}));
    with_flags(&world, "allow-commands=all")
        .repos(config)
        .start()?;
    let pull = world.open(projects(&world, "a"))?;
    pull.news()?;
    pull.comment("author", "atlantis import -d a terraform_data.main some-id")?;
    gate.await_arrivals(1)?;
    world.commit([("a/other.tf", resource("other"))])?;
    gate.open()?;
    assert_says(&pull.news()?, ["must be rebased", "a/other.tf"]);
    Ok(())
}

#[test]
fn import_and_state_rm_change_the_state() -> Result<()> {
    let world = Scene::new()?;
    with_flags(&world, "allow-commands=all")
        .repos(rules(json!({"import_requirements": ["approved"]})))
        .start()?;
    let pull = world.open(projects(&world, "a b"))?;
    assert_says(
        &pull.say("atlantis import terraform_data.main some-id")?,
        ["several projects"],
    );
    let import = "atlantis import -d a terraform_data.main some-id";
    assert_says(&pull.say(import)?, ["must be approved"]);
    pull.review("reviewer", "APPROVED");
    assert_says(
        &pull.say(import)?,
        ["Import successful", "plan was discarded"],
    );
    assert_eq!(world.resources("a"), ["main"]);
    pull.say("atlantis apply -d b")?;
    assert_says(
        &pull.say("atlantis state rm terraform_data.main")?,
        ["Ran State `rm` for 2 projects"],
    );
    assert_eq!([world.resources("a"), world.resources("b")], [NONE; 2]);
    assert_says(
        &pull.say("atlantis version -d a --verbose")?,
        ["Terraform v", "<summary>Log</summary>"],
    );
    Ok(())
}

#[test]
fn comments_are_worded_as_the_flags_say() -> Result<()> {
    let world = Scene::new()?;
    fs::write(
        world.scratch("own.tmpl"),
        "{{ define \"multiProjectPlanFooter\" }}{{ .NumPlansWithChanges }} nuevo{{ end }}",
    )?;
    fs::write(
        world.scratch("words.yaml"),
        "command_titles: {plan: Planear}",
    )?;
    let flags = "disable-markdown-folding enable-diff-markdown-format hide-unchanged-plan-comments language=es \
                 markdown-template-overrides-dir=scratch language-config-file=scratch/words.yaml";
    with_flags(&world, flags).start()?;
    let comment = world
        .open(projects(&world, "new").with("same/main.tf", world.backend("same")))?
        .news()?;
    assert_says(
        &comment,
        [
            "Se ejecutó Planear para 2 proyectos",
            "\n+       input",
            "1 nuevo",
        ],
    );
    assert!(
        !comment.contains("<details>") && !comment.contains("### 2."),
        "{comment}"
    );
    Ok(())
}

#[test]
fn long_output_takes_as_many_comments_as_is_allowed() -> Result<()> {
    for (flags, count) in [
        ("", 3),
        ("max-comments-per-command=1", 1),
        ("max-comments-per-command=0", 4),
    ] {
        let world = Scene::new()?;
        with_flags(&world, flags)
            .repos(workflow(json!({"plan": [{"run": "seq 100000 133000"}]})))
            .start()?;
        let pull = world.open(projects(&world, "a"))?;
        assert_eq!(
            (pull.news()?.contains("\n120000\n"), pull.replies().len()),
            (count == 4, count)
        );
    }
    Ok(())
}

#[test]
fn time_mends_lost_webhooks_and_frees_locks_and_logs() -> Result<()> {
    let world = serving_quickly("reconcile-interval=300ms retention=1s", json!({}))?;
    let pull = world.open(projects(&world, "a"))?;
    let comment = pull.news()?;
    let log = &comment[comment.find("/jobs/").unwrap()..][..42];
    assert_eq!(world.front()?.get(log)?.0, 200);
    pull.with(|pull| pull.closed = true);
    eventually("the missed close to free the lock", world.patience, || {
        Ok(world.locks()?.is_empty().then_some(()))
    })?;
    eventually("the log to go", world.patience, || {
        Ok((world.front()?.get(log)?.0 == 404).then_some(()))
    })?;

    let world = serving_quickly("lock-expiry=1s", json!({}))?;
    let pull = world.open(projects(&world, "a"))?;
    eventually("the lock to expire", world.patience, || {
        thread::sleep(Duration::from_millis(100));
        Ok(pull.news()?.contains("idle for too long").then_some(()))
    })?;
    assert_eq!(world.locks()?, NONE);
    Ok(())
}
