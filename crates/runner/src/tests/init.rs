use super::*;

fn module(name: &str, source: &str) -> String {
    format!("module \"{name}\" {{\n  source = \"{source}\"\n}}\n")
}

#[tokio::test]
async fn init_runs_again_for_each_thing_that_it_depends_on() {
    let world = World::new();
    let files = [
        ("a/main.tf", RESOURCE),
        ("a/backend.tf", &backend("one")),
        ("a/modules.tf", &module("lib", "../lib")),
        ("a/settings.hcl", "# nothing\n"),
        ("lib/main.tf", &provider("random", "3.5.1")),
        ("other/main.tf", "# nothing\n"),
    ];
    let mut spec = RunSpec {
        has_backend: true,
        ..world.spec(&files).await
    };
    let inits = async |spec: &mut RunSpec, files: Tree<'_>| {
        spec.context = world.push(1, files).await;
        let (log, mut lines) = tokio::sync::mpsc::channel(1000);
        succeeded(
            world
                .runner
                .run(spec, Files::default(), Io { log, ..io() })
                .await,
        );
        // The first words, since Terraform's own complaint would also bring an init about.
        !lines
            .try_recv()
            .unwrap()
            .starts_with(b"Nothing that init depends on")
    };
    assert!(inits(&mut spec, &[]).await);
    assert!(
        !inits(
            &mut spec,
            &[
                ("a/main.tf", &RESOURCE.replace("one", "two")),
                ("a/more.tf", "locals {}\n")
            ]
        )
        .await
    );

    let changes = [
        ("lib/main.tf", provider("random", "3.7.2")),
        ("a/backend.tf", backend("two")),
        ("lib/inner.tf", module("inner", "../other")),
        ("a/modules.tf", module("lib", "../other")),
        ("a/x.tf.json", "{}".to_owned()),
        ("other/main.tf", provider("null", "3.2.4")),
    ];
    for (name, text) in changes {
        assert!(inits(&mut spec, &[(name, &text)]).await, "{name}");
    }
    let planned = succeeded(world.run(&spec).await);
    let lock = world
        .afterwards(&spec, &planned, "cat a/.terraform.lock.hcl")
        .await;
    assert!(inits(&mut spec, &[("a/.terraform.lock.hcl", &lock)]).await);
    assert!(!inits(&mut spec, &[]).await);
    write(
        &world.root.join("home/.terraformrc"),
        &(world.read("home/.terraformrc") + "disable_checkpoint = true\n"),
    );
    assert!(inits(&mut spec, &[]).await);
    spec.stage = plan_with(pinned("1.9.8"));
    assert!(inits(&mut spec, &[]).await);

    let plan = vec![
        step(BuiltIn::Init, &["-backend-config=settings.hcl"]),
        step(BuiltIn::Plan, &[]),
    ];
    spec.workflow = Some(Workflow {
        plan,
        ..Default::default()
    });
    assert!(inits(&mut spec, &[]).await);
    assert!(inits(&mut spec, &[("a/settings.hcl", "workspace_dir = \"x\"\n")]).await);
    spec.workflow.as_mut().unwrap().plan.insert(
        0,
        Step::SetEnv {
            name: "REGION".into(),
            value: "north".into(),
        },
    );
    assert!(inits(&mut spec, &[]).await);
    assert!(!inits(&mut spec, &[]).await);
}

#[tokio::test]
async fn what_may_have_moved_is_always_looked_up_again() {
    let world = World::new();
    world.commit(&[("lib/main.tf", RESOURCE)]);
    for source in [
        provider("random", ">= 3.0"),
        module("lib", "git::file://@/origin//lib?ref=main"),
    ] {
        let spec = world.spec(&[("a/main.tf", &source)]).await;
        succeeded(world.run(&spec).await);
        assert!(ran(&succeeded(world.run(&spec).await), "init"), "{source}");
    }
}

#[tokio::test]
async fn a_skipped_init_is_made_up_for_when_the_state_needs_another_provider() {
    let world = World::new();
    let spec = world.spec(&[("a/main.tf", RESOURCE)]).await;
    succeeded(world.run(&spec).await);
    let state = r#"{"version": 4, "terraform_version": "1.5.7", "serial": 1, "lineage": "x", "resources": [{"mode": "managed",
        "type": "null_resource", "name": "x", "provider": "provider[\"registry.terraform.io/hashicorp/null\"]",
        "instances": [{"schema_version": 0, "attributes": {"id": "1"}}]}]}"#;
    let outcome = succeeded(world.run_with(&spec, vec![state_of_a(state)]).await);
    assert_eq!(
        addresses(&outcome.report, Action::Destroy),
        ["null_resource.x"]
    );
}

#[tokio::test]
async fn a_remote_module_that_excludes_the_version_changes_the_choice() {
    let world = World::new();
    let requires =
        |constraint: &str| format!("terraform {{\n  required_version = \"{constraint}\"\n}}\n");
    world.commit(&[
        ("old/main.tf", &requires("~> 1.9.0")),
        ("none/main.tf", &requires("= 1.0.99")),
    ]);
    let spec = world
        .spec(&[(
            "a/main.tf",
            &(module("old", "git::file://@/origin//old") + RESOURCE),
        )])
        .await;
    let planned = succeeded(world.run(&spec).await);
    assert_eq!(
        planned
            .report
            .choice
            .as_ref()
            .unwrap()
            .release
            .version
            .to_string(),
        "1.9.8"
    );
    succeeded(world.apply(&spec, &planned).await);

    let spec = world
        .spec(&[("a/main.tf", &module("none", "git::file://@/origin//none"))])
        .await;
    assert_has(
        &failure(&world.run(&spec).await),
        "a/.terraform/modules/none/none/main.tf:2",
    );
}
