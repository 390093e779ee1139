//! The flags that steer what a run gets, and how many there are at once.

use std::{fs, thread, time::Duration};

use landfall_testbed::{API_SECRET, hub::APP_SLUG};
use serde_json::json;

use crate::{
    flags::{projects, with_flags},
    harness::*,
};

#[test]
fn a_run_gets_what_the_flags_hand_it() -> Result<()> {
    let world = Scene::new()?;
    let data = world.data_dir();
    let plans = world.scratch("plans");
    let dirs = [
        "scratch/readable",
        "scratch/vars",
        "data/writable",
        "data/other",
    ];
    dirs.iter()
        .try_for_each(|dir| fs::create_dir_all(world.root().join(dir)))?;
    let written = || dirs.map(|dir| world.root().join(dir).join("new").exists());
    let script = format!(
        "cd {}; for dir in {}; do touch $dir/new; done; \
         [ $ATLANTIS_API_SECRET = {} ] && echo passed-through; [ -z $ATLANTIS_GH_TOKEN ] && echo withheld; \
         grep -q tfe-secret ~/.terraformrc && grep tfe.example.com ~/.terraformrc; echo file=$PLANFILE",
        world.root().display(),
        dirs.join(" "),
        *API_SECRET
    );
    let flags = "sandbox-allow-read=scratch/readable sandbox-allow-write=data/writable var-file-allowlist=scratch/vars \
                 run-env-passthrough=ATLANTIS_API_SECRET tfe-token=tfe-secret-token tfe-hostname=tfe.example.com \
                 share-plan-dir=scratch/plans";
    let repos = workflow(json!({"plan": [{"run": script}]}));
    let server = with_flags(&world, flags).repos(&repos).start()?;
    let pull = world.open(projects(&world, "a"))?;
    let comment = pull.news()?;
    let plan_file = format!("file={}", plans.display());
    assert_says(
        &comment,
        ["passed-through", "withheld", "tfe.example.com", &plan_file],
    );
    assert_eq!(written(), [false, false, true, false]);
    for (dir, expected) in [(world.scratch("vars"), "withheld"), (data, "not allowed")] {
        assert_says(
            &pull.say(&format!(
                "atlantis plan -- -var-file {}/x.tfvars",
                dir.display()
            ))?,
            [expected],
        );
    }

    server.kill();
    with_flags(&world, "sandbox=off").repos(&repos).start()?;
    pull.say("atlantis plan")?;
    assert_eq!(written(), [true; 4]);
    Ok(())
}

#[test]
fn an_apps_git_credentials_read_unless_asked_to_write() -> Result<()> {
    for (flags, read_only) in [
        ("write-git-creds", true),
        ("git-creds-scope=write gh-app-slug=other-name", false),
    ] {
        let world = Scene::new()?;
        world.hub.state().install_app(&["acme"])?;
        let fill = format!(
            "echo url=https://{}/acme/infra.git | git credential fill | sed -n s/^password=//p > {}",
            world.hub.hostname,
            world.scratch("token").display()
        );
        with_flags(&world, flags)
            .repos(workflow(json!({"plan": [{"run": fill}]})))
            .start()?;
        let name = if read_only { APP_SLUG } else { "other-name" };
        assert_says(
            &world
                .open(projects(&world, "a"))?
                .say(&format!("@{name} help"))?,
            ["Commands:"],
        );
        let token = fs::read_to_string(world.scratch("token"))?;
        assert_eq!(world.hub.state().tokens[token.trim()].read_only, read_only);
    }
    Ok(())
}

#[test]
fn a_step_that_overruns_and_ignores_the_interrupt_is_killed() -> Result<()> {
    let world = Scene::new()?;
    let repos = workflow(json!({"plan": [{"run": "trap '' INT; sleep 600"}]}));
    with_flags(&world, "step-timeout=300ms cancel-grace=300ms")
        .repos(repos)
        .start()?;
    let pull = world.open(projects(&world, "a"))?;
    assert_says(&pull.news()?, ["a step took longer"]);
    assert_eq!(pull.status("plan"), "failure");
    Ok(())
}

/// How many of three projects' steps have begun once no more will.
fn at_once(world: &Scene, expected: usize, stage: &str) -> Result<usize> {
    let gate = world.gate(stage);
    gate.await_arrivals(expected)?;
    thread::sleep(Duration::from_millis(400));
    let arrivals = gate.arrivals();
    gate.open()?;
    world.settle().map(|()| arrivals)
}

fn gated(world: &Scene) -> serde_json::Value {
    workflow(
        json!({"plan": [{"run": world.gate("plan").command()}], "apply": [{"run": world.gate("apply").command()}]}),
    )
}

#[test]
fn scripts_run_one_by_one_unless_the_flags_or_the_repository_say_otherwise() -> Result<()> {
    for (flags, keys, plans, applies) in [
        ("", "", 1, 1),
        (
            "parallel-plan parallel-apply parallel-pool-size=2",
            "",
            2,
            2,
        ),
        (
            "parallel-plan parallel-pool-size=3",
            "parallel_plan: false\nparallel_apply: true",
            1,
            3,
        ),
    ] {
        let world = Scene::new()?;
        with_flags(&world, flags).repos(gated(&world)).start()?;
        let pull = world
            .open(projects(&world, "a b c").with("atlantis.yaml", format!("version: 3\n{keys}")))?;
        assert_eq!(at_once(&world, plans, "plan")?, plans, "{flags}");
        pull.comment("author", "atlantis apply")?;
        assert_eq!(at_once(&world, applies, "apply")?, applies, "{flags}");
    }
    Ok(())
}

#[test]
fn scripts_stay_on_one_replica_unless_they_may_spread() -> Result<()> {
    for (flags, expected) in [("", 1), ("spread-script-runs", 2)] {
        let world = Scene::on(true)?;
        for _ in 0..2 {
            with_flags(
                &world,
                &format!("parallel-plan parallel-pool-size=1 {flags}"),
            )
            .repos(gated(&world))
            .own_disk()
            .start()?;
        }
        world.open(projects(&world, "a b c"))?;
        assert_eq!(at_once(&world, expected, "plan")?, expected, "{flags}");
    }
    Ok(())
}
