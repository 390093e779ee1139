//! Choosing several projects in one comment, and asking where they stand.

use landfall_testbed::eventually;
use serde_json::json;

use crate::{
    flags::{atlantis_yaml, projects, quick, serving_quickly, with_flags},
    harness::*,
};

/// Which of these projects a reply shows the `quick` workflow's output for.
fn ran(reply: &str, verb: &str, dirs: &str) -> String {
    let has_run = |dir: &&str| reply.contains(&format!("{verb} {dir}\n"));
    dirs.split(' ')
        .filter(has_run)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn targets_add_up_exclusions_leave_out_and_a_slip_runs_nothing() -> Result<()> {
    const ALL: &str = "a b c prod";
    let world = serving_quickly("disable-autoplan", json!({}))?;
    let pull = world.open(projects(&world, ALL))?;
    let plan = pull.say("atlantis plan --exclude prod")?;
    assert_eq!(ran(&plan, "planned", ALL), "a b c");
    assert_eq!(pull.status("plan"), "pending");
    pull.say("atlantis plan -d prod")?;

    for (slip, answer) in [
        (
            "apply --exclude prdo",
            "no project matches `--exclude prdo`",
        ),
        ("apply -d a -d nowhere", "`nowhere` does not exist"),
        ("apply --exclude '*'", "leaves no project"),
    ] {
        let reply = pull.say(&format!("atlantis {slip}"))?;
        assert_says(&reply, [answer]);
        assert_eq!(ran(&reply, "applied", ALL), "");
    }
    let both =
        pull.say("<!-- from a tracker -->\natlantis apply -d a -d b\n\n<!--\nthread 7\n-->")?;
    assert_eq!(ran(&both, "applied", ALL), "a b");
    let rest = pull.say("atlantis apply --exclude prod --auto-merge-method squash")?;
    assert_eq!(ran(&rest, "applied", ALL), "c");
    assert_says(&rest, ["`--auto-merge-method` has no effect"]);
    assert_eq!(pull.status("apply"), "pending");
    Ok(())
}

#[test]
fn an_exclusion_is_no_way_round_disable_apply_all_and_silence_hides_no_idle_target() -> Result<()> {
    let world = serving_quickly("disable-apply-all silence-no-projects", json!({}))?;
    let listed = json!({"projects": [{"name": "one", "dir": "a"}, {"name": "two", "dir": "b"}]});
    let pull = world.open(projects(&world, "a b").with("atlantis.yaml", atlantis_yaml(listed)))?;
    assert_says(&pull.say("atlantis apply --exclude two")?, ["is disabled"]);
    assert_says(
        &pull.say("atlantis apply -p one -p three")?,
        ["no project matches `-p three`"],
    );
    assert_eq!(pull.say("atlantis apply -p three")?, "");
    assert_says(
        &pull.say("atlantis status")?,
        ["`atlantis apply -p one -p two`"],
    );
    let reply = pull.say("atlantis apply -p one -p two")?;
    assert_eq!(ran(&reply, "applied", "a b"), "a b");
    Ok(())
}

#[test]
fn an_unlock_frees_only_what_it_names() -> Result<()> {
    let world = serving_quickly("", json!({}))?;
    let first = world.open(projects(&world, "a b"))?;
    first.news()?;
    let second = world.open(projects(&world, "a b"))?;
    world.allow_pending(2);
    assert_says(
        &first.say("atlantis unlock -d a -d c")?,
        ["Unlock Failed", "no project matches `-d c`", "`a`, `b`"],
    );
    assert_says(
        &second.say("atlantis status")?,
        ["`a`, `b` | In line for the lock of pull #1"],
    );
    assert_says(
        &first.say("atlantis unlock -d a")?,
        ["unlocked and plans discarded: `a`"],
    );
    assert_says(
        &second.say("atlantis apply")?,
        [
            "`b`: in line for the lock of pull #1",
            "`atlantis apply --exclude b`",
        ],
    );
    assert_says(&second.say("atlantis apply --exclude b")?, ["applied a"]);
    assert_says(&first.say("atlantis apply")?, ["applied b"]);
    Ok(())
}

#[test]
fn a_lock_that_two_projects_share_is_freed_only_for_both() -> Result<()> {
    let world = Scene::new()?;
    // At once, the two plans would meet at Terraform's own lock.
    with_flags(&world, "parallel-plan=false").start()?;
    let twin = world.project("a", "one");
    let pull = world.open(projects(&world, "a").with("twin/main.tf", twin))?;
    assert_says(
        &pull.say("atlantis unlock -d a")?,
        ["same lock is held for `twin`"],
    );
    assert_eq!(world.locks()?.len(), 2);
    pull.say("atlantis unlock -d a -d twin")?;
    assert_eq!(world.locks()?, NONE);
    Ok(())
}

#[test]
fn status_leads_from_the_review_to_the_end() -> Result<()> {
    let world = Scene::with_repos(rules(json!({"apply_requirements": ["approved"]})))?;
    let pull = world.open(projects(&world, "a b"))?;
    let status = || pull.say("atlantis status");
    assert_says(
        &status()?,
        ["waiting for an approval", "`atlantis apply -d a -d b`"],
    );
    pull.review("reviewer", "CHANGES_REQUESTED");
    assert_says(&status()?, ["`reviewer`, who requested changes"]);
    assert_says(
        &pull.say("atlantis apply")?,
        ["must be approved", "`reviewer` requested changes"],
    );
    assert!(pull.statuses().values().all(|state| state != "failure"));

    pull.review("reviewer", "APPROVED");
    pull.say("atlantis apply -d a")?;
    assert_says(
        &status()?,
        [
            "1 of 2 projects done",
            "ready to apply | Comment `atlantis apply -d b`",
        ],
    );
    pull.say("atlantis apply -d b")?;
    assert_says(&status()?, ["nothing is left to plan or apply"]);

    // The push's webhook is lost. The answer goes by the forge, and starts nothing.
    pull.commit([world.main_tf("a", "two")])?;
    let reply = status()?;
    assert_says(
        &reply,
        ["has not been planned as it is now", "`atlantis plan`"],
    );
    assert!(
        !reply.contains("Ran Plan") && pull.statuses().is_empty(),
        "{reply}"
    );
    Ok(())
}

#[test]
fn status_answers_anybody_while_an_apply_runs() -> Result<()> {
    let world = Scene::new()?;
    let gate = world.gate("apply");
    let mut repos = quick(json!({}));
    repos["workflows"]["default"]["apply"]["steps"] = json!([{"run": gate.command()}]);
    with_flags(
        &world,
        "allow-commands=plan,apply gh-team-allowlist=*:plan,*:apply",
    )
    .repos(repos)
    .start()?;
    let pull = world.open(projects(&world, "a"))?;
    pull.news()?;
    pull.comment("author", "atlantis apply")?;
    gate.await_arrivals(1)?;
    pull.comment("visitor", "atlantis status")?;
    let answer = eventually("the answer", world.patience, || {
        Ok(pull
            .replies()
            .into_iter()
            .find(|it| it.body.starts_with("**Status**")))
    })?;
    assert_says(
        &answer.body,
        ["`apply` for `author` is running", "`a` | Being applied"],
    );
    gate.open()?;
    pull.news()?;
    assert_eq!(pull.status("apply"), "success");
    Ok(())
}

#[test]
fn a_turn_that_waits_for_an_approval_has_not_failed() -> Result<()> {
    let world = serving_quickly("", json!({"plan_requirements": ["approved"]}))?;
    let mut pulls = vec![];
    for value in ["first", "second"] {
        let pull = world.open([world.main_tf("a", value)])?;
        assert_says(&pull.news()?, ["must be approved"]);
        assert_eq!(pull.status("plan"), "pending");
        pull.review("reviewer", "APPROVED");
        pull.say("atlantis plan")?;
        pulls.push(pull);
    }
    pulls[1].review("reviewer", "DISMISSED");
    pulls[0].say("atlantis unlock")?;
    assert_says(&pulls[1].news()?, ["must be approved"]);
    assert_eq!(
        (pulls[1].status("plan"), world.locks()?),
        ("pending".into(), vec![])
    );
    Ok(())
}

#[test]
fn a_result_that_reads_like_a_command_is_not_obeyed() -> Result<()> {
    let world = Scene::new()?;
    // Every one-line notice that begins with this word now looks like a command.
    with_flags(&world, "executable-name=nothing").start()?;
    let pull = world.open([("README.md", "x")])?;
    let notice = pull.say("nothing cancel")?;
    assert!(notice.starts_with("Nothing is queued"), "{notice}");
    assert_eq!(pull.say(&notice)?, "");
    Ok(())
}
