//! Names and plans have a greatest length.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_name_that_is_too_long_is_refused_and_the_longest_works() -> Result<()> {
    let world = Scene::on(true)?;
    world.server().start()?;
    let pull = world.open([world.main_tf("a", "x")])?;
    pull.news()?;
    let long: String = (0..5000).map(|_| fastrand::alphanumeric()).collect();
    for (flags, limit) in [
        (format!("-d a -w {long}"), "200 are allowed"),
        (format!("-d {long}"), "1024 are allowed"),
    ] {
        assert_says(
            &pull.say(&format!("atlantis plan {flags}"))?,
            ["too long", limit],
        );
    }
    assert_says(&pull.say(&format!("atlantis plan -p {long}"))?, ["Plan"]);
    assert_says(
        &pull.say(&format!("atlantis plan -d a -w {}", &long[..200]))?,
        ["1 to add"],
    );

    let listing = |name: &str, workspace: &str| {
        let file =
            json!({"version": 3, "projects": [{"dir": "a", "name": name, "workspace": workspace}]});
        pull.push([("atlantis.yaml", format!("{file:#}"))])?.news()
    };
    for (name, workspace) in [(201, 1), (1, 201), (200, 31)] {
        assert_says(
            &listing(&long[..name], &long[..workspace])?,
            ["atlantis.yaml", "too long"],
        );
    }
    assert_says(&listing(&long[..200], &long[..30])?, ["1 to add"]);
    assert_says(
        &pull.say(&format!("atlantis apply -p {}", &long[..200]))?,
        ["Apply complete"],
    );

    let hook = json!({"pre_workflow_hooks": [{"run": "true", "description": long}]});
    assert_says(
        &world.server().own_disk().repos(rules(hook)).refusal()?,
        ["description is too long"],
    );
    Ok(())
}

#[test]
fn a_plan_and_hooks_run_out_of_time_and_an_apply_does_not() -> Result<()> {
    let world = Scene::new()?;
    let nap = json!({"run": "[ ! -e slow ] || sleep 1.2"});
    let mut repos =
        workflow(json!({"plan": [nap, nap, nap], "apply": [{"run": "sleep 3.5; echo finished"}]}));
    repos["repos"] = rules(json!({"pre_workflow_hooks": [{"run": "[ ! -e hang ] || sleep 600"}]}))
        ["repos"]
        .take();
    let server = world
        .server()
        .flag("plan-timeout", "3s")
        .flag("fail-on-pre-workflow-hook-error", true);
    server.repos(repos).start()?;
    let pull = world.open([world.main_tf("a", "x")])?;
    pull.news()?;
    assert_says(&pull.say("atlantis apply")?, ["finished"]);
    for file in ["a/slow", "hang"] {
        assert_says(&pull.push([(file, "")])?.news()?, ["lets a plan take"]);
        assert_eq!(pull.status("plan"), "failure");
    }
    Ok(())
}

#[test]
fn a_discovered_directory_that_is_too_long_does_not_pass_for_no_project() -> Result<()> {
    let world = Scene::serving()?;
    let dir = vec!["d".repeat(200); 6].join("/");
    let pull = world.open([(format!("{dir}/main.tf"), world.project("a", "x"))])?;
    assert_says(&pull.news()?, ["directory", "too long"]);
    assert_eq!(pull.status("plan"), "failure");
    Ok(())
}
