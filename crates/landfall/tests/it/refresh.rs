//! How many reads of a plan are in flight at once.
//!
//! The `external` provider stands in for a cloud's, under that one's name. Each of its reads notes how many are under way.

use std::{env, fs, process::Command};

use landfall_testbed::output;
use serde_json::json;

use crate::harness::*;

const READS: usize = 60;

fn serving() -> Result<Scene> {
    let world = Scene::new()?;
    let publish = r#"mkdir -p hashicorp/aws; cp -r "$0"/hashicorp/external hashicorp; cd hashicorp/aws
        python3 -m zipfile -e ../external/*.zip .; mv terraform-provider-* terraform-provider-aws_v2.4.0; chmod +x terraform-*
        python3 -m zipfile -c aws.zip terraform-provider-*
        cp ../external/index.json .; sed 's/terraform-provider-[^"]*/aws.zip/' ../external/2.4.0.json > 2.4.0.json"#;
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
