//! State that lies in a checkout.

use super::*;

fn state(serial: u32) -> String {
    format!(r#"{{"version": 4, "lineage": "one", "serial": {serial}, "resources": []}}"#)
}

#[tokio::test]
async fn a_local_backend_is_found_wherever_init_has_put_it() {
    let world = World::new();
    let source = "terraform {\n  backend \"local\" {}\n}\n".to_owned() + RESOURCE;
    let mut spec = world.spec(&[("a/main.tf", &source)]).await;
    spec.has_backend = true;
    for (path, kept) in [
        ("../states/a", Some("states/a")),
        ("@/scratch/a.tfstate", None),
    ] {
        let init = world.sh(&format!("terraform init -backend-config=path={path}"));
        spec.workflow = Some(Workflow {
            plan: vec![init, step(BuiltIn::Plan, &[])],
            ..Default::default()
        });
        let planned = succeeded(world.run(&spec).await);
        assert_eq!(planned.report.has_local_state, kept.is_some());
        let states = succeeded(world.apply(&spec, &planned).await).states;
        let paths: Vec<_> = states.iter().map(|it| it.path.path()).collect();
        assert_eq!(paths, Vec::from_iter(kept.map(Path::new)));
        let again = succeeded(world.run_with(&spec, states).await);
        assert_has(&again.report.output, "No changes");
        assert!(again.states.is_empty());
    }
}

#[tokio::test]
async fn a_later_version_in_the_commit_outranks_the_stored_one() {
    let world = World::new();
    let mut spec = world
        .scripted(vec![world.sh("cat terraform.tfstate")])
        .await;
    spec.context = world.push(1, &[("a/terraform.tfstate", &state(5))]).await;
    for (stored, seen) in [(4, 5), (6, 6)] {
        let outcome = world
            .run_with(&spec, vec![state_of_a(&state(stored))])
            .await;
        assert_eq!(outcome.report.output, state(seen));
    }
}

#[tokio::test]
async fn a_state_stays_on_the_disk_until_it_is_stored() {
    let world = World::new();
    let write = world.sh(&format!("echo '{}' > terraform.tfstate", state(1)));
    let spec = world.scripted(vec![write]).await;
    let rescued = async || {
        world
            .runner
            .rescued_states(&spec.context.scope.id())
            .await
            .unwrap()
    };

    let stored = succeeded(world.run(&spec).await);
    assert!(rescued().await.is_empty());
    stored.rescue.unwrap().finish();
    assert!(rescued().await.is_empty());

    let RunOutcome { states, rescue, .. } = succeeded(world.run(&spec).await);
    drop(rescue);
    assert_eq!(rescued().await[0].1.states, states);
}

#[tokio::test]
async fn an_abandoned_run_loses_no_state() {
    let world = World::new();
    let script = format!(
        "echo '{}' > terraform.tfstate; touch @/scratch/reached; sleep 60",
        state(2)
    );
    let spec = world.scripted(vec![world.sh(&script)]).await;
    tokio::select! {
        _ = world.run_with(&spec, vec![state_of_a(&state(1))]) => panic!("it has ended"),
        () = eventually("the step", || world.root.join("scratch/reached").exists()) => {}
    }
    let restarted = start(&world.root, "data", &[], |_, _| {});
    assert_eq!(restarted.scopes_on_disk().await, [spec.context.scope.id()]);
    let rescues = restarted
        .rescued_states(&spec.context.scope.id())
        .await
        .unwrap();
    let (_, rescued) = &rescues[0];
    assert_eq!(rescued.project, Some(spec.project));
    assert_eq!(rescued.states, [state_of_a(&(state(2) + "\n"))]);
}

#[tokio::test]
async fn a_clone_that_another_server_left_is_kept_aside_and_its_state_is_found() {
    let world = World::new();
    let file = "repos/acme/infra/1/default/a/terraform.tfstate";
    write(&world.root.join("data").join(file), &state(1));
    let context = world.push(1, &[("n", "1")]).await;
    let checkout = world.runner.checkout(&context, None).await.unwrap();
    assert!(!checkout.path().join("a").exists());
    assert_eq!(world.read(&format!("data/displaced/{file}")), state(1));
    let rescues = world
        .runner
        .rescued_states(&context.scope.id())
        .await
        .unwrap();
    assert_eq!(rescues[0].1.states, [state_of_a(&state(1))]);
}

#[tokio::test]
async fn a_state_is_kept_under_any_name_and_in_any_folder_of_the_run() {
    let world = World::new();
    for (file, location) in [
        ("prod.state", "a/prod.state"),
        ("$TMPDIR/s", "/tmp/s"),
        ("$HOME/s", "/home/s"),
    ] {
        let mut spec = world.scripted(vec![]).await;
        spec.keeps_files = true;
        spec.workflow = Some(Workflow {
            plan: vec![world.sh(&format!("terraform plan -state={file} -out $PLANFILE"))],
            apply: vec![world.sh(&format!("terraform apply -state={file} $PLANFILE"))],
            ..Default::default()
        });
        let applied = succeeded(world.apply(&spec, &succeeded(world.run(&spec).await)).await);
        let locations: Vec<_> = applied.states.iter().map(State::location).collect();
        assert_eq!(locations, [Path::new(location)]);
        let for_hooks = world
            .afterwards(&spec, &applied, &format!("cd a; cat {file}"))
            .await;
        assert_eq!(for_hooks, applied.states[0].content);

        let stored = State::new(location.as_ref(), applied.states[0].content.clone());
        let again = succeeded(world.run_with(&spec, Vec::from_iter(stored)).await);
        assert_has(&again.report.output, "No changes");
    }
}

#[tokio::test]
async fn a_local_backend_in_the_home_needs_a_shared_folder() {
    let mut world = World::new();
    let source = "terraform {\n  backend \"local\" {}\n}\n".to_owned() + RESOURCE;
    let mut spec = world.spec(&[("a/main.tf", &source)]).await;
    let init = step(
        BuiltIn::Init,
        &["-backend-config=path=$HOME/states/a.tfstate"],
    );
    spec.workflow = Some(Workflow {
        plan: vec![init, step(BuiltIn::Plan, &[])],
        ..Default::default()
    });
    let end = world.run(&spec).await.report.end;
    assert_has(&format!("{end:?}"), "~/states/a.tfstate");

    let shared = world.fill("@/home/states");
    fs::create_dir(&shared).unwrap();
    world.runner = start(
        &world.root,
        "data",
        &[("sandbox-allow-write", &shared)],
        |_, _| {},
    );
    let applied = succeeded(world.apply(&spec, &succeeded(world.run(&spec).await)).await);
    assert!(applied.states.is_empty());
    assert_has(&world.read("home/states/a.tfstate"), "terraform_data");
}

#[test]
fn a_state_covers_another_if_it_knows_all_its_objects() {
    let with = |serial: u32, ids: &[&str]| {
        let instances: Vec<_> = ids
            .iter()
            .map(|id| serde_json::json!({"attributes": {"id": id}}))
            .collect();
        let resources =
            [serde_json::json!({"mode": "managed", "name": "x", "instances": instances})];
        state_of_a(
            &serde_json::json!({"lineage": "one", "serial": serial, "resources": resources})
                .to_string(),
        )
    };
    assert!(with(3, &["a", "b"]).covers(&with(2, &["a"])));
    assert!(!with(3, &["a", "c"]).covers(&with(2, &["a", "b"])));
    let encrypted = state_of_a(r#"{"lineage": "one", "serial": 1, "encrypted_data": "x"}"#);
    assert!(encrypted.has_resources() && !with(3, &["a"]).covers(&encrypted));
}
