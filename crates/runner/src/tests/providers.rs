//! The provider store and the broker, inside the sandbox.

use super::*;

/// Plans the name of the process that started the provider.
const WHO: &str = r#"data "external" "who" {
  program = ["sh", "-c", "sleep 1.1; set -- $(cat /proc/$PPID/stat); echo \"{\\\"is\\\": \\\"$(cat /proc/$4/comm)\\\"}\""]
}
output "starter" { value = data.external.who.result.is }
"#;
const NULL: &str = "resource \"null_resource\" \"x\" {}\n";
const BY_TERRAFORM: &str = "starter = \"terraform";

async fn links_into_store(world: &World, spec: &RunSpec, outcome: &RunOutcome) -> usize {
    let find = "find . -lname '@/data/providers/*' -xtype d";
    world.afterwards(spec, outcome, find).await.lines().count()
}

#[tokio::test]
async fn a_brokered_plan_is_shown_and_is_applied_on_an_empty_disk() {
    let mut world = World::new();
    let mut spec = world.spec(&[("a/main.tf", &[WHO, NULL].concat())]).await;
    spec.stage = Stage::Plan {
        version: Default::default(),
        preview: false,
        want_changes: true,
        policies: None,
    };

    let planned = succeeded(world.run(&spec).await);

    assert_has(&planned.report.output, "starter = ");
    assert!(!planned.report.output.contains(BY_TERRAFORM) && planned.report.changes.is_some());
    assert_eq!(links_into_store(&world, &spec, &planned).await, 2);
    world.lose_disk(&spec.context).await;
    spec.keeps_files = true;
    let applied = succeeded(world.apply(&spec, &planned).await);
    assert_has(&applied.report.output, "1 added");
    assert_eq!(links_into_store(&world, &spec, &applied).await, 2);
}

#[tokio::test]
async fn a_flag_or_a_change_after_init_takes_the_plain_path() {
    for (flag, links) in [("provider-broker", 1), ("use-tf-plugin-cache", 0)] {
        let world = World::with(&[(flag, "false")], |_, _| {});
        let spec = world.spec(&[("a/main.tf", WHO)]).await;
        let planned = succeeded(world.run(&spec).await);
        assert_has(&planned.report.output, BY_TERRAFORM);
        assert_eq!(links_into_store(&world, &spec, &planned).await, links);
    }
    let world = World::new();
    let plan = vec![
        step(BuiltIn::Init, &[]),
        world.sh("echo > more.tf"),
        step(BuiltIn::Plan, &[]),
    ];
    let spec = RunSpec {
        workflow: Some(Workflow {
            plan,
            ..Default::default()
        }),
        ..world.spec(&[("a/main.tf", WHO)]).await
    };
    assert_has(
        &succeeded(world.run(&spec).await).report.output,
        BY_TERRAFORM,
    );
}

#[tokio::test]
async fn the_store_takes_the_place_of_a_plugin_cache_however_that_is_set() {
    for way in ["home", "named file", "workflow"] {
        let world = World::with(&[], |root, options| {
            let named = (
                "TF_CLI_CONFIG_FILE".to_owned(),
                format!("{}/home/.terraformrc", root.display()),
            );
            options.env.extend((way == "named file").then_some(named));
        });
        let mut spec = world.spec(&[("a/main.tf", NULL)]).await;
        if way == "workflow" {
            let set = Step::SetEnv {
                name: "TF_PLUGIN_CACHE_DIR".into(),
                value: world.fill("@/scratch"),
            };
            let plan = vec![set, step(BuiltIn::Init, &[]), step(BuiltIn::Plan, &[])];
            spec.workflow = Some(Workflow {
                plan,
                ..Default::default()
            });
        } else {
            let config = world.read("home/.terraformrc")
                + &world.fill("plugin_cache_dir = \"@/scratch\"\r\n");
            write(&world.root.join("home/.terraformrc"), &config);
        }
        let planned = succeeded(world.run(&spec).await);
        assert_eq!(
            disk::entries(&world.root.join("scratch")).count(),
            0,
            "{way}"
        );
        assert_eq!(links_into_store(&world, &spec, &planned).await, 1, "{way}");
    }
}

#[tokio::test]
async fn after_a_crash_the_plan_runs_again_without_the_broker() {
    let world = World::new();
    let crash_once = WHO.replace("sleep 1.1", "mkdir crashed && kill -9 $PPID");
    assert_has(
        &succeeded(
            world
                .run(&world.spec(&[("a/main.tf", &crash_once)]).await)
                .await,
        )
        .report
        .output,
        BY_TERRAFORM,
    );
}

#[tokio::test]
async fn a_cancelled_plan_leaves_no_provider_behind() {
    let world = World::new();
    let spec = world
        .spec(&[(
            "a/main.tf",
            &WHO.replace("sleep 1.1", "echo $PPID > @/scratch/pid; exec sleep 60"),
        )])
        .await;
    let io = io();
    let cancel = async {
        eventually("the read", || world.read("scratch/pid").ends_with('\n')).await;
        io.cancel.cancel();
    };

    let (outcome, ()) = tokio::join!(
        world.runner.run(&spec, Files::default(), io.clone()),
        cancel
    );

    assert_eq!(outcome.report.end, End::Cancelled);
    assert!(
        !Path::new("/proc")
            .join(world.read("scratch/pid").trim())
            .exists()
    );
}

#[tokio::test]
async fn a_brokered_provider_is_confined_and_cannot_change_the_store() {
    let world = World::new();
    let attempts = "echo x >> $(readlink /proc/$PPID/exe).new || cat @/data/mirrors/*/HEAD || ls @/data/mirrors || exit 7";
    let config =
        format!("data \"external\" \"x\" {{\n  program = [\"sh\", \"-c\", \"{attempts}\"]\n}}\n");
    assert_has(
        &failure(
            &world
                .run(&world.spec(&[("a/main.tf", &config)]).await)
                .await,
        ),
        "exit status 7",
    );
}

#[tokio::test]
async fn the_disk_budget_evicts_providers_and_an_apply_gets_them_back() {
    let world = World::with(&[("disk-budget", "1MB")], |_, _| {});
    let spec = world.spec(&[("a/main.tf", NULL)]).await;
    let planned = succeeded(world.run(&spec).await);
    let stored = || {
        disk::entries(&world.root.join("data/providers"))
            .filter(|entry| disk::name(entry).contains("null"))
            .count()
    };
    assert_eq!(stored(), 1);

    world.runner.tidy().await;

    assert_eq!(stored(), 0);
    assert_has(
        &succeeded(world.apply(&spec, &planned).await).report.output,
        "1 added",
    );
}
