//! What the broker does for a cloud's provider.
//!
//! Small providers stand in, under such a name: `external` as `aws`, with reads that note how many are under way, and
//! `random` as `google`.

use std::{env, fs, process::Command};

use landfall_testbed::output;
use serde_json::json;

use crate::harness::*;

const READS: usize = 60;

fn serving() -> Result<Scene> {
    let world = Scene::new()?;
    let publish = r#"mkdir hashicorp; cp -r "$0"/hashicorp/external hashicorp
        publish() (
          mkdir hashicorp/$1; cd hashicorp/$1; from="$0"/hashicorp/$2
          python3 -m zipfile -e "$from"/*_$3_*.zip .; mv terraform-provider-* terraform-provider-$1_v$3; chmod +x terraform-*
          python3 -m zipfile -c $1.zip terraform-provider-*
          cp "$from"/index.json .; sed "s/terraform-provider-.*zip/$1.zip/" "$from"/$3.json > $3.json
        )
        publish aws external 2.4.0; publish google random 3.7.2"#;
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", publish, &env::var("LANDFALL_TEST_PROVIDERS")?])
        .current_dir(world.scratch(""));
    output(&mut shell)?;
    world.hub.state().providers = Some(world.scratch(""));
    world.server().start()?;
    Ok(world)
}

fn reads(world: &Scene, provider: &str, condition: &str) -> String {
    let script = format!(
        "cd {}; touch read.$$; set -- read.*; echo $# >> widths; sleep 1; rm read.$$; {condition} && echo {{}}",
        world.scratch("").display()
    );
    format!(
        "data \"external\" \"x\" {{\n provider = {provider}\n count = {READS}\n program = {}\n}}\n",
        json!(["sh", "-c", script])
    )
}

/// Since this was last asked, with the number of reads.
fn widest(world: &Scene) -> Result<(usize, usize)> {
    let widths = fs::read_to_string(world.scratch("widths"))?;
    fs::remove_file(world.scratch("widths"))?;
    Ok((
        widths.lines().flat_map(str::parse).max().unwrap_or(0),
        widths.lines().count(),
    ))
}

#[test]
fn only_a_clouds_reads_go_above_ten_and_only_if_the_user_has_set_no_number() -> Result<()> {
    let world = serving()?;
    let pull = world.open([
        world.main_tf("a", "x"),
        ("a/reads.tf".into(), reads(&world, "aws", "true")),
    ])?;
    assert_says(&pull.news()?, ["1 to add"]);
    assert!(matches!(widest(&world)?, (11.., READS)));

    pull.say("atlantis plan -- -parallelism=12")?;
    assert!(matches!(widest(&world)?, (..=12, READS)));

    let with_cloud = reads(&world, "external", "true") + "provider \"aws\" {}\n";
    assert_says(
        &pull.push([("a/reads.tf", with_cloud)])?.news()?,
        ["1 to add"],
    );
    assert!(matches!(widest(&world)?, (..=10, READS)));
    Ok(())
}

#[test]
fn a_plan_that_fails_above_ten_is_made_again_at_ten() -> Result<()> {
    let world = serving()?;
    let pull = world.open([
        world.main_tf("a", "x"),
        ("a/reads.tf".into(), reads(&world, "aws", "[ $# -le 10 ]")),
    ])?;
    assert_says(&pull.news()?, ["1 to add"]);
    assert_eq!(pull.status("plan"), "success");
    assert!(widest(&world)?.0 > 10);
    Ok(())
}

#[test]
fn so_is_one_whose_checks_fail_there() -> Result<()> {
    let world = serving()?;
    let read = reads(&world, "aws", "[ $# -le 10 ]").replace(&format!("count = {READS}"), "");
    let check = |n| {
        format!(
            "check \"c{n}\" {{\n{}assert {{\n condition = data.external.x{n}.id != null\n error_message = \"no\"\n}}\n}}\n",
            read.replace("\"x\"", &format!("\"x{n}\""))
        )
    };
    let pull = world.open([
        world.main_tf("a", "x"),
        ("a/checks.tf".into(), (0..READS).map(check).collect()),
    ])?;
    let news = pull.news()?;
    assert!(
        news.contains("1 to add") && !news.contains("Warning"),
        "{news}"
    );
    assert!(widest(&world)?.0 > 10);
    Ok(())
}

#[test]
fn the_last_resource_of_a_type_is_destroyed() -> Result<()> {
    let world = serving()?;
    let pet = "resource \"random_pet\" \"x\" {\n provider = google\n}\n";
    let uuid = pet.replace("pet", "uuid");
    let pull = world.open([world.main_tf("a", "x"), ("a/more.tf".into(), uuid + pet)])?;
    pull.news()?;
    assert_says(&pull.say("atlantis apply")?, ["3 added"]);

    let planned = pull.push([("a/more.tf", pet)])?.news()?;
    let narrowed = pull.say("atlantis plan -- -target=random_pet.x")?;

    assert_says(&planned, ["random_uuid.x will be destroyed"]);
    assert_says(&narrowed, ["No changes"]);
    assert!(!(planned + &narrowed).contains("decode"));
    Ok(())
}
