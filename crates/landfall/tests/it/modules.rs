//! Remote modules are downloaded once, and reach only the runs that could fetch them.

use landfall_testbed::{Files, REGISTRY};

use crate::{flags::with_flags, harness::*, kept_plans::kept, live::estate, pages::Visitor};

const LIBRARY: &str = "acme/library";

pub fn serving(flags: &str) -> Result<Scene> {
    let world = Scene::new()?;
    world.hub.state().create_repo(LIBRARY)?;
    release(&world, "v1.0.0", "first")?;
    with_flags(&world, flags)
        .flag("write-git-creds", true)
        .start()?;
    Ok(world)
}

/// Moves `main` and the tag to a commit whose modules have this output.
pub fn release(world: &Scene, tag: &str, value: &str) -> Result<()> {
    let inner = format!("output \"value\" {{\n value = \"{value}\"\n}}\n");
    let outer = "module \"inner\" {\n source = \"./inner\"\n}\noutput \"value\" {\n value = module.inner.value\n}\n";
    let mut hub = world.hub.state();
    let library = hub.repo(LIBRARY);
    let commit = library.commit("main", [("main.tf", outer), ("inner/main.tf", &inner)])?;
    library.git.run(&["tag", "--force", tag, &commit]).map(drop)
}

pub fn from_git(world: &Scene, end: &str) -> String {
    format!(
        "source = \"git::https://{}/{LIBRARY}.git{end}\"",
        world.hub.hostname
    )
}

pub fn from_registry(version: &str) -> String {
    format!("source = \"{REGISTRY}/{LIBRARY}/null\"\n version = \"{version}\"")
}

pub fn caller(world: &Scene, dir: &str, call: &str) -> (String, String) {
    let (file, text) = world.main_tf(dir, "${module.m.value}");
    (file, format!("{text}module \"m\" {{\n {call}\n}}\n"))
}

/// Since this was last asked.
fn downloads(world: &Scene) -> usize {
    let fetches = std::mem::take(&mut world.hub.state().fetches);
    fetches.iter().filter(|repo| *repo == LIBRARY).count()
}

/// What a new pull request applies, in each of two projects with this call.
fn deploy(world: &Scene, call: &str) -> Result<String> {
    let dirs = [(); 2].map(|()| format!("p{}", fastrand::u32(..)));
    let pull = world.open(
        dirs.iter()
            .map(|dir| caller(world, dir, call))
            .collect::<Files>(),
    )?;
    let news = pull.news()? + &pull.say("atlantis apply")?;
    let [one, other] = dirs.map(|dir| world.applied(&dir));
    assert_eq!(one, other, "{news}");
    Ok(one.unwrap_or(news))
}

#[test]
fn each_edition_is_downloaded_once_and_a_name_that_moves_is_followed() -> Result<()> {
    let world = serving("")?;
    let calls = [
        from_git(&world, "?ref=v1.0.0"),
        from_git(&world, "?ref=main&depth=1"),
        from_registry("~> 1.0"),
    ];
    for call in &calls {
        assert_eq!(
            (deploy(&world, call)?, downloads(&world)),
            ("first".into(), 1),
            "{call}"
        );
    }
    for call in [
        from_git(&world, "//inner?ref=v1.0.0"),
        from_registry("1.0.0"),
    ] {
        assert_eq!(
            (deploy(&world, &call)?, downloads(&world)),
            ("first".into(), 0),
            "{call}"
        );
    }
    release(&world, "v1.0.0", "moved")?;
    release(&world, "v1.1.0", "newer")?;
    for (call, value) in calls.iter().zip(["moved", "newer", "newer"]) {
        assert_eq!(
            (deploy(&world, call)?, downloads(&world)),
            (value.into(), 1),
            "{call}"
        );
    }
    Ok(())
}

#[test]
fn a_flag_leaves_the_downloads_to_terraform() -> Result<()> {
    let world = serving("module-store=false")?;
    assert_eq!(deploy(&world, &from_git(&world, "?ref=v1.0.0"))?, "first");
    assert_eq!(downloads(&world), 2);
    Ok(())
}

#[test]
fn a_run_that_could_not_fetch_a_module_gets_no_copy() -> Result<()> {
    let world = serving("")?;
    let calls = [from_git(&world, "?ref=v1.0.0"), from_registry("1.0.0")];
    for call in &calls {
        assert_eq!(deploy(&world, call)?, "first");
    }
    world.front()?.kill();
    world.server().start()?;
    for (call, dir) in calls.iter().zip(["git", "registry"]) {
        let pull = world.open([caller(&world, dir, call)])?;
        assert_says(&pull.news()?, ["Failed to download module"]);
    }
    Ok(())
}

#[test]
fn a_push_keeps_no_plan_whose_module_follows_a_branch() -> Result<()> {
    let world = serving("")?;
    world
        .hub
        .state()
        .repo(LIBRARY)
        .git
        .run(&["branch", "2.0.0", "main"])?;
    let pull = world.open([
        caller(&world, "named", &from_git(&world, "?ref=2.0.0")),
        caller(&world, "shallow", &from_git(&world, "?ref=v1.0.0&depth=1")),
        caller(&world, "branch", &from_git(&world, "?ref=main")),
        caller(&world, "default", &from_git(&world, "")),
        caller(&world, "registry", &from_registry("1.0.0")),
        caller(&world, "tag", &from_git(&world, "?ref=v1.0.0")),
    ])?;
    pull.news()?;
    assert_eq!(
        kept(pull.push([("notes.md", "x")])?)?,
        ["registry", "shallow", "tag"]
    );
    Ok(())
}

#[test]
fn a_file_that_terragrunt_copies_beside_a_remote_source_is_an_input() -> Result<()> {
    let world = serving("")?;
    let unit = format!("terraform {{\n {}\n}}\n", from_git(&world, "//?ref=v1.0.0"));
    world.commit([("a/terragrunt.hcl", &*unit), ("b/terragrunt.hcl", &unit)])?;
    let pull = world.open([("a/config.yaml", "new"), ("b/README.md", "new")])?;
    pull.news()?;
    assert_eq!(pull.planned(), ["a"]);
    Ok(())
}

#[test]
fn a_file_that_a_remote_module_reads_stops_an_old_plan_and_plans_its_caller() -> Result<()> {
    let world = serving("")?;
    release(&world, "v2.0.0", "${file(\"${path.root}/../config/text\")}")?;
    world.commit([("config/text", "old")])?;
    let pull = world.open([caller(&world, "a", &from_git(&world, "?ref=v2.0.0"))])?;
    pull.news()?;
    world.commit([("config/text", "new")])?;
    assert_says(&pull.say("atlantis apply")?, ["Not applied", "\"new\""]);
    world.commit([("notes.md", "x")])?;
    pull.say("atlantis apply")?;
    assert_eq!(world.applied("a").as_deref(), Some("new"));
    pull.merge()?.news()?;

    world.push([(
        "atlantis.yaml",
        "version: 3\nprojects: [{name: app, dir: a}]\n",
    )])?;
    let next = world.open([("config/text", "newer")])?;
    assert_says(&next.news()?, ["config/text → a", "\"newer\""]);

    let mut admin = Visitor::admin(&world)?;
    assert_eq!(estate(&world, &mut admin)?, ["a in_sync"]);
    next.merge()?.news()?;
    assert_eq!(estate(&world, &mut admin)?, ["a unapplied"]);
    next.say("atlantis plan")?;
    next.say("atlantis apply")?;
    assert_eq!(estate(&world, &mut admin)?, ["a in_sync"]);
    Ok(())
}

#[test]
fn a_file_beside_a_remote_module_plans_its_caller_until_a_plan_shows_that_it_is_not_read()
-> Result<()> {
    let world = serving("")?;
    world.commit([caller(&world, "a", &from_git(&world, "?ref=v1.0.0"))])?;
    let first = world.open([("a/data.yaml", "one")])?;
    assert_says(&first.news()?, ["a/data.yaml", "a remote module may read"]);
    let second = world.open([("a/data.yaml", "two")])?;
    assert_eq!(second.news()?, "");
    Ok(())
}
