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
