//! A lock guards a state, by whatever repository or name it is reached.

use landfall_testbed::REPO;
use serde_json::json;

use crate::{
    flags::{atlantis_yaml, projects, quick, with_flags},
    harness::*,
};

#[test]
fn a_lock_follows_its_repository_to_a_new_name() -> Result<()> {
    let world = Scene::serving()?;
    world.commit(projects(&world, "a"))?;
    world.open([("a/first.tf", resource("first"))])?.news()?;
    let renamed = "acme/platform";
    world.hub.state().rename_repo(REPO, renamed)?;
    let second = world.prepare(renamed, [("a/second.tf", resource("second"))], |_| {})?;
    assert_says(&second.announce("opened")?.news()?, ["locked by", "#1"]);

    let first = world.pull(renamed, 1);
    assert_says(&first.say("atlantis apply")?, ["renamed"]);
    first.say("atlantis plan")?;
    assert_says(&first.say("atlantis apply")?, ["Apply complete"]);
    first.merge()?;
    assert_says(&second.news()?, ["1 to add", "atlantis apply -d a"]);
    Ok(())
}

#[test]
fn two_repositories_take_turns_on_one_state_and_learn_no_names() -> Result<()> {
    let world = Scene::serving()?;
    let first = world.open(projects(&world, "a"))?;
    first.news()?;
    world.hub.state().create_repo("acme/other")?;
    let second = world.prepare(
        "acme/other",
        [("elsewhere/main.tf", world.project("a", "two"))],
        |_| {},
    )?;
    let waiting = second.announce("opened")?.news()?;
    assert!(
        waiting.contains("another repository") && !waiting.contains(REPO),
        "{waiting}"
    );
    first.close()?;
    assert_says(&second.news()?, ["atlantis apply -d elsewhere"]);
    Ok(())
}

#[test]
fn a_project_that_gains_a_name_waits_for_its_old_lock() -> Result<()> {
    let world = Scene::new()?;
    world.server().repos(quick(json!({}))).start()?;
    world.commit([("a/main.tf", "terraform {\n  backend \"s3\" {}\n}\n")])?;
    let first = world.open([("a/first.tf", resource("first"))])?;
    first.news()?;
    let config = atlantis_yaml(json!({"projects": [{"dir": "a", "name": "db"}]}));
    let second = world.open([
        ("a/second.tf", resource("second")),
        ("atlantis.yaml", config),
    ])?;
    assert_says(&second.news()?, ["locked by", "#1"]);
    first.close()?;
    assert_says(&second.news()?, ["atlantis apply -p db"]);
    Ok(())
}

#[test]
fn a_lock_and_its_line_outlast_a_name_that_the_base_gives_the_project() -> Result<()> {
    let world = Scene::new()?;
    world.server().repos(quick(json!({}))).start()?;
    world.commit([("a/main.tf", "terraform {\n  backend \"s3\" {}\n}\n")])?;
    let holder = world.open([("a/first.tf", resource("first"))])?;
    holder.news()?;
    let waiter = world.open([("a/second.tf", resource("second"))])?;
    assert_says(&waiter.news()?, ["locked by", "#1"]);
    let config = atlantis_yaml(json!({"projects": [{"dir": "a", "name": "db"}]}));
    let naming = world.open([("atlantis.yaml", config)])?;
    naming.news()?;
    naming.merge()?;
    assert_eq!(waiter.news()?, "");
    holder.close()?;
    assert_says(&waiter.news()?, ["atlantis apply -p db"]);
    Ok(())
}

#[test]
fn without_locks_another_apply_takes_the_green_away() -> Result<()> {
    let world = Scene::new()?;
    with_flags(&world, "disable-repo-locking").start()?;
    world.commit(projects(&world, "a"))?;
    let first = world.open([("a/first.tf", resource("first"))])?;
    first.say("atlantis apply")?;
    world
        .open([("a/second.tf", resource("second"))])?
        .say("atlantis apply")?;
    assert_says(&first.news()?, ["has changed the state of `a`"]);
    assert_eq!(first.status("apply"), "pending");
    Ok(())
}
