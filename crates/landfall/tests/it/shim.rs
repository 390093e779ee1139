//! Scripts and Terragrunt get the provider store and the broker through the `terraform` on their `PATH`.

use std::fs;

use landfall_testbed::Files;
use serde_json::{Value, json};

use crate::harness::*;

/// Plans the name of the process that started the provider, and whether that provider lies in the store.
const WHO: &str = r#"data "external" "who" {
  program = ["sh", "-c", <<SCRIPT
set -- $(cat /proc/$PPID/stat)
case $(cat /proc/$4/comm) in terraform*|tofu*) by=itself ;; *) by=broker ;; esac
case $(readlink /proc/$PPID/exe) in */data/providers/*) from=store ;; *) from=checkout ;; esac
echo "{\"is\": \"by $by from $from\"}"
SCRIPT
  ]
}
output "started" { value = data.external.who.result.is }
"#;
const SERVED: &str = "by broker from store";

fn scripted(plan: &str) -> Value {
    workflow(json!({"plan": [{"run": plan}], "apply": [{"run": "terraform apply $PLANFILE"}]}))
}

fn project(world: &Scene, dir: &str) -> Files {
    Files::from([
        world.main_tf(dir, "one"),
        (format!("{dir}/who.tf"), WHO.to_owned()),
    ])
}

fn serves_twice(repos: Value, other_file: &str) -> Result<()> {
    let world = Scene::with_repos(repos)?;
    for dir in ["a", "b"] {
        let pull =
            world.open(project(&world, dir).with(format!("{dir}/{other_file}"), "# nothing\n"))?;
        assert_says(&pull.news()?, [SERVED]);
        assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    }
    assert_eq!(world.hub.state().downloads.len(), 1);
    Ok(())
}

#[test]
fn a_script_is_served_without_a_lock_file() -> Result<()> {
    let plan = "cd /; for command in init \"plan -out $PLANFILE\"; do terraform$ATLANTIS_TERRAFORM_VERSION -chdir=$DIR $command; done";
    serves_twice(scripted(plan), "notes")
}

#[test]
fn so_is_the_built_in_terragrunt() -> Result<()> {
    serves_twice(json!({}), "terragrunt.hcl")
}

#[test]
fn so_is_a_terragrunt_that_a_script_calls() -> Result<()> {
    let binary = json!({"env": {"name": "TG_TF_PATH", "value": "terraform"}});
    let stages = json!({
        "plan": [binary, {"run": "terragrunt plan -out $PLANFILE"}],
        "apply": [binary, {"run": "terragrunt apply $PLANFILE"}],
    });
    serves_twice(workflow(stages), "terragrunt.hcl")
}

#[test]
fn a_script_sees_the_output_and_the_status_of_terraform_itself() -> Result<()> {
    let world = Scene::new()?;
    let script = format!(
        r#"try() {{ name=$1; shift; terraform "$@" > $TO/$name.out 2> $TO/$name.err; echo $? >> $TO/$name.out; }}
        TO={}/$REPO_REL_DIR; mkdir $TO
        [ $REPO_REL_DIR = served ] || unset LANDFALL_SOCKET
        try early plan -no-color
        terraform init > /dev/null
        echo typed | try asked plan -no-color -input=true -detailed-exitcode -out saved
        try shown show -no-color saved
        try wrong plan -no-color -var unknown=1
        try help plan -help"#,
        world.scratch("").display()
    );
    world.server().repos(scripted(&script)).start()?;
    let text = "variable \"asked\" {}\nresource \"null_resource\" \"x\" {\n triggers = { a = var.asked }\n}\n";
    world
        .open([("served/main.tf", text), ("plain/main.tf", text)])?
        .news()?;

    let read = |name: String| fs::read_to_string(world.scratch(&name));
    for name in ["early", "asked", "shown", "wrong", "help"] {
        for stream in ["out", "err"] {
            assert_eq!(
                read(format!("served/{name}.{stream}"))?,
                read(format!("plain/{name}.{stream}"))?,
                "{name}"
            );
        }
    }
    assert_says(&read("served/asked.out".into())?, ["\"typed\"", "\n2\n"]);
    assert_says(&read("served/wrong.err".into())?, ["undeclared variable"]);
    Ok(())
}

#[test]
fn a_change_after_init_meets_terraforms_own_check_of_the_lock_file() -> Result<()> {
    let pin = r#"printf 'terraform {\n required_providers {\n external = { version = "1.0.0" }\n}\n}\n' > pin.tf"#;
    let world = Scene::with_repos(scripted(&format!(
        "terraform init && {pin} && terraform plan"
    )))?;
    assert_says(
        &world.open(project(&world, "a"))?.news()?,
        ["Inconsistent dependency lock file"],
    );
    Ok(())
}

#[test]
fn after_a_crash_a_scripts_plan_runs_again_and_is_printed_once() -> Result<()> {
    let world = Scene::with_repos(scripted("terraform init && terraform plan -out $PLANFILE"))?;
    let crash_once = WHO.replace("set --", "mkdir crashed && kill -9 $PPID; set --");
    let news = world
        .open(project(&world, "a").with("a/who.tf", crash_once))?
        .news()?;
    assert_says(&news, ["by itself from store"]);
    assert!(!news.contains("Error"), "{news}");
    Ok(())
}

#[test]
fn a_cancelled_script_interrupts_its_terraform_once() -> Result<()> {
    let world = Scene::new()?;
    let (gate, log) = (world.gate("read"), world.scratch("log"));
    let plan = format!("terraform init && terraform plan > {} 2>&1", log.display());
    world.server().repos(scripted(&plan)).start()?;
    let waits = WHO.replace("set --", &format!("{}; set --", gate.command()));
    let pull = world.open(project(&world, "a").with("a/who.tf", waits))?;
    gate.await_arrivals(1)?;

    pull.comment("author", "atlantis cancel")?.news()?;

    let printed = fs::read_to_string(log)?;
    assert!(
        printed.contains("Interrupt received") && !printed.contains("Two interrupts"),
        "{printed}"
    );
    assert!(!world.root().join("state/.a.tfstate.lock.info").exists());
    assert_eq!(gate.arrivals(), 1);
    Ok(())
}

#[test]
fn a_command_that_reads_a_pipe_is_not_repeated() -> Result<()> {
    let world = Scene::new()?;
    let state = world.root().join("state/piped.tfstate");
    let plan = format!(
        "echo 'path = {state:?}' | terraform init -reconfigure -backend-config=/dev/stdin && terraform plan -out $PLANFILE"
    );
    world.server().repos(scripted(&plan)).start()?;
    let text = "terraform {\n required_version = \"1.9.8\"\n backend \"local\" {}\n}\nresource \"null_resource\" \"x\" {}\n";
    world.open([("a/main.tf", text)])?.say("atlantis apply")?;
    assert_eq!(world.resources("piped"), ["x"]);
    Ok(())
}

#[test]
fn commands_side_by_side_in_one_directory_keep_their_providers() -> Result<()> {
    let plan = "for n in 1 2 3 4; do \
        (for round in 1 2 3; do terraform init > /dev/null && terraform validate -no-color; done) & \
        done; wait";
    let world = Scene::with_repos(scripted(plan))?;
    let news = world.open(project(&world, "a"))?.news()?;
    assert_eq!(
        news.matches("The configuration is valid").count(),
        12,
        "{news}"
    );
    Ok(())
}
