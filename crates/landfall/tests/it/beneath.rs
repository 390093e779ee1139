//! A plan says which versions it moves.

use landfall_testbed::Pull;
use reqwest::Method;
use serde_json::Value;

use crate::{
    harness::*,
    modules::{caller, from_git, from_registry, release, serving},
    unchanged::deploy,
};

/// Of the pull request's plan, as its run's JSON has them. Its page must have them too.
fn upgrades(world: &Scene, pull: &Pull) -> Result<Vec<String>> {
    let said = pull.news()?;
    assert_eq!(pull.status("plan"), "success", "{said}");
    let server = world.front()?;
    let get = |route: &str| server.api(Method::GET, &format!("/api/v1/{route}"), &Value::Null);
    let audit = get("audit?action=plan")?.1;
    let run = audit["entries"]["items"][0]["run"].as_str().unwrap();
    let page = server.request(Method::GET, &format!("/jobs/{run}"));
    let page = server.send(page.header("accept", "text/html"))?.1;
    let facts = get(&format!("runs/{run}"))?.1;
    let line = |it: &Value| {
        let words = ["name", "from", "to", "since"].map(|key| it[key].as_str().unwrap());
        assert_says(&page, [words[0], words[2]]);
        words.join(" ")
    };
    let found = facts["run"]["upgrades"].as_array().unwrap();
    Ok(found.iter().map(line).collect())
}

fn with_random(world: &Scene, value: &str) -> (String, String) {
    let (file, text) = world.main_tf("a", value);
    let unused = "resource \"random_id\" \"none\" {\n count = 0\n byte_length = 1\n}\n";
    (file, text + unused)
}

fn lock(version: &str) -> (String, String) {
    let text = format!(
        "provider \"registry.terraform.io/hashicorp/random\" {{\n version = \"{version}\"\n}}\n"
    );
    ("a/.terraform.lock.hcl".to_owned(), text)
}

#[test]
fn an_edit_counts_from_the_base_of_a_project_that_was_never_applied() -> Result<()> {
    let world = serving("")?;
    release(&world, "v1.1.0", "second")?;
    let call = |tag: &str| {
        let source = from_git(&world, &format!("?ref={tag}"));
        let text = format!("module \"m\" {{\n {source}\n}}\n");
        ("lib/main.tf".to_owned(), text)
    };
    let pin = |version: &str| ("a/.terraform-version".to_owned(), version.to_owned());
    let local = "module \"lib\" {\n source = \"../lib\"\n}\n";
    world.commit([
        with_random(&world, "one"),
        ("a/lib.tf".to_owned(), local.to_owned()),
        lock("3.5.1"),
        call("v1.0.0"),
        pin("1.5.7"),
    ])?;
    let pull = world.open([lock("3.7.2"), call("v1.1.0"), pin("1.15.5")])?;
    assert_eq!(
        upgrades(&world, &pull)?,
        [
            "terraform 1.5.7 1.15.5 base",
            "random 3.5.1 3.7.2 base",
            "module.lib.module.m v1.0.0 v1.1.0 base"
        ]
    );
    Ok(())
}

#[test]
fn a_provider_that_gets_its_first_pin_moves_from_the_last_apply() -> Result<()> {
    let world = Scene::serving()?;
    let first = world.open([with_random(&world, "one")])?;
    assert_eq!(upgrades(&world, &first)?, NONE);
    first.say("atlantis apply")?;
    first.merge()?.news()?;
    let pull = world.open([lock("3.5.1")])?;
    assert_eq!(upgrades(&world, &pull)?, ["random 3.7.2 3.5.1 last_apply"]);
    Ok(())
}

#[test]
fn what_has_floated_is_told_until_it_is_applied() -> Result<()> {
    let world = serving("")?;
    let branch = format!("module \"b\" {{\n {}\n}}\n", from_git(&world, "?ref=main"));
    let ranged = caller(&world, "a", &from_registry("~> 1.0"));
    deploy(&world, [ranged, ("a/branch.tf".to_owned(), branch)])?;
    release(&world, "v1.1.0", "second")?;

    let pull = world.open([("a/more.tf", resource("more"))])?;
    for _ in 0..2 {
        let found = upgrades(&world, &pull)?;
        assert_eq!(found.len(), 2, "{found:?}");
        assert!(found[0].starts_with("module.b main@"), "{found:?}");
        assert_eq!(found[1], "module.m 1.0.0 1.1.0 last_apply");
        pull.comment("alice", "atlantis plan")?;
    }
    pull.news()?;
    pull.say("atlantis apply")?;
    pull.comment("alice", "atlantis plan")?;
    assert_eq!(upgrades(&world, &pull)?, NONE);
    Ok(())
}
