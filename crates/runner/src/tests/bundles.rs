use super::*;

fn names(outcome: &RunOutcome) -> Vec<String> {
    let mut archive = tar::Archive::new(outcome.bundle.as_deref().unwrap());
    archive
        .entries()
        .unwrap()
        .map(|entry| entry.unwrap().path().unwrap().display().to_string())
        .collect()
}

#[tokio::test]
async fn a_plan_is_applied_on_an_empty_disk_with_its_modules_and_files() {
    let mut world = World::new();
    world.commit(&[("lib/main.tf", "output \"text\" {\n  value = \"first\"\n}\n")]);
    let source = "module \"lib\" {\n  source = \"git::file://@/origin//lib?ref=main\"\n}\n\
        resource \"random_pet\" \"x\" {}\noutput \"all\" {\n  value = \"${module.lib.text} ${abspath(path.root)}\"\n}\n";
    let mut spec = world
        .spec(&[(
            "a/main.tf",
            &(backend("a") + &provider("random", "3.7.2") + source),
        )])
        .await;
    let plan = vec![
        world.sh("echo step > ../built; echo edited > ../README.md"),
        step(BuiltIn::Init, &[]),
        step(BuiltIn::Plan, &[]),
    ];
    let apply = vec![
        world.sh("cat ../built ../README.md hooked"),
        step(BuiltIn::Apply, &[]),
    ];
    spec.workflow = Some(Workflow {
        plan,
        apply,
        ..Default::default()
    });
    spec.has_backend = true;
    world.hook(&spec.context, "echo hook > a/hooked").await;
    let planned = succeeded(world.run(&spec).await);
    assert!(
        !names(&planned)
            .iter()
            .any(|name| name.contains("providers") || name.contains(".git/"))
    );

    world.lose_disk(&spec.context).await;
    fs::remove_dir_all(world.root.join("origin")).unwrap();
    let applied = succeeded(world.apply(&spec, &planned).await);
    assert!(applied.report.output.starts_with("step\nedited\nhook\n") && ran(&applied, "init"));
    assert_has(&world.read("scratch/a.tfstate"), "first /");
}

#[tokio::test]
async fn projects_that_share_a_directory_are_applied_with_their_own_plan_and_backend() {
    let world = World::new();
    let source = "terraform {\n  backend \"local\" {}\n}\nvariable \"name\" {}\nresource \"null_resource\" \"x\" {\n  triggers = { name = var.name }\n}\n";
    let spec = world
        .spec(&[("a/main.tf", &(provider("null", "3.2.4") + source))])
        .await;
    let mut plans = Vec::new();
    for name in ["blue", "green"] {
        let plan = vec![
            step(
                BuiltIn::Init,
                &[&world.fill(&format!("-backend-config=path=@/scratch/{name}.tfstate"))],
            ),
            step(BuiltIn::Plan, &["-var", &format!("name={name}-$WORKSPACE")]),
        ];
        let mut spec = RunSpec {
            workflow: Some(Workflow {
                plan,
                ..Default::default()
            }),
            has_backend: true,
            ..spec.clone()
        };
        spec.project.name = Some(name.parse().unwrap());
        let planned = succeeded(world.run(&spec).await);
        assert!(
            !names(&planned).iter().any(|name| name.ends_with(".tfplan")),
            "{:?}",
            names(&planned)
        );
        plans.push((name, spec, planned));
    }
    write(
        &world
            .root
            .join("data/repos/acme/infra/1/default/a/blue-default.tfplan"),
        "not the plan",
    );
    for (name, spec, planned) in plans {
        assert!(!ran(&succeeded(world.apply(&spec, &planned).await), "init"));
        assert_has(
            &world.read(&format!("scratch/{name}.tfstate")),
            &format!("{name}-default"),
        );
    }
}

#[tokio::test]
async fn restoring_keeps_fresh_hook_output_and_undoes_a_later_run() {
    let world = World::new();
    let mut spec = world
        .scripted(vec![world.sh("echo planned > artefact")])
        .await;
    spec.workflow.as_mut().unwrap().apply = vec![world.sh("cat artefact token")];
    world.hook(&spec.context, "echo old > a/token").await;
    let planned = succeeded(world.run(&spec).await);
    succeeded(
        world
            .run(
                &world
                    .scripted(vec![world.sh("echo later > artefact")])
                    .await,
            )
            .await,
    );
    world.hook(&spec.context, "echo fresh > a/token").await;
    assert_eq!(
        succeeded(world.apply(&spec, &planned).await).report.output,
        "planned\nfresh"
    );
}

#[tokio::test]
async fn an_unusable_plan_is_refused_before_any_step() {
    let mut world = World::new();
    let mut spec = world.spec(&[("a/main.tf", RESOURCE)]).await;
    let mut planned = succeeded(world.run(&spec).await);
    spec.workflow = Some(Workflow {
        apply: vec![world.sh("touch @/scratch/started")],
        ..Default::default()
    });
    let whole = planned.bundle.clone().unwrap();
    for bundle in [
        None,
        Some(Vec::new()),
        Some(whole[..whole.len() / 2].to_vec()),
        Some(vec![7; 4096]),
    ] {
        planned.bundle = bundle;
        assert!(matches!(
            world.apply(&spec, &planned).await.report.end,
            End::PlanAgain { .. }
        ));
    }
    planned.bundle = Some(whole);
    world.runner = start(&world.root, "elsewhere", &[], |_, _| {});
    world
        .merge(&spec.context.revision.head, &spec.context.revision.base)
        .await;
    assert!(
        matches!(world.apply(&spec, &planned).await.report.end, End::PlanAgain { why } if why.contains("--data-dir"))
    );
    assert!(!world.root.join("scratch/started").exists());
}

#[tokio::test]
async fn plan_files_go_to_the_shared_folder() {
    let world = World::with(&[], |root, options| {
        options.runs.share_plan_dir = Some(root.join("plans"))
    });
    let mut spec = world.spec(&[("a/main.tf", RESOURCE)]).await;
    let planned = succeeded(world.run(&spec).await);
    fs::remove_file(
        world
            .root
            .join("plans/repos/acme/infra/1/default/a/default.tfplan"),
    )
    .unwrap();
    spec.context.comment_args = vec!["-target=a.b".into()];
    assert_has(&failure(&world.apply(&spec, &planned).await), "-target");
    spec.context.comment_args.clear();
    assert_has(
        &succeeded(world.apply(&spec, &planned).await).report.output,
        "1 added",
    );
}

#[tokio::test]
async fn a_failed_apply_still_hands_over_its_state() {
    let world = World::new();
    let failing = "resource \"terraform_data\" \"bad\" {\n  depends_on = [terraform_data.main]\n  provisioner \"local-exec\" {\n    command = \"echo rescued > errored.tfstate; false\"\n  }\n}\n";
    let spec = world
        .spec(&[("a/main.tf", &(RESOURCE.to_owned() + failing))])
        .await;
    let applied = world.apply(&spec, &succeeded(world.run(&spec).await)).await;
    assert_has(&failure(&applied), "local-exec provisioner error");
    assert_has(
        &String::from_utf8(applied.state.unwrap()).unwrap(),
        "\"main\"",
    );
    assert_eq!(applied.errored_state.unwrap(), b"rescued\n");
}
