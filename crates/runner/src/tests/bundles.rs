use super::*;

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
    let planned = succeeded(world.run_after("echo hook > a/hooked", &spec, None).await);
    let pieces = planned.bundle.as_ref().unwrap().pieces().iter();
    assert!(pieces.map(|it| it.read().unwrap().len()).sum::<usize>() < 50_000);

    world.lose_disk(&spec.context).await;
    fs::remove_dir_all(world.root.join("origin")).unwrap();
    let applied = succeeded(world.apply(&spec, &planned).await);
    assert!(applied.report.output.starts_with("step\nedited\nhook\n"));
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
        plans.push((name, spec, planned));
    }
    for (name, spec, planned) in plans {
        assert!(!ran(&succeeded(world.apply(&spec, &planned).await), "init"));
        assert_has(
            &world.read(&format!("scratch/{name}.tfstate")),
            &format!("{name}-default"),
        );
    }
}

#[tokio::test]
async fn an_applys_hooks_renew_what_hooks_made_and_not_what_the_plan_made() {
    let world = World::new();
    let mut spec = world
        .scripted(vec![world.sh("echo planned | tee artefact ~/token")])
        .await;
    spec.workflow.as_mut().unwrap().apply = vec![world.sh("cat artefact token once ~/token")];
    let planned = succeeded(
        world
            .run_after("echo old | tee a/token a/once", &spec, None)
            .await,
    );
    let later = world
        .scripted(vec![world.sh("echo later > artefact")])
        .await;
    succeeded(world.run(&later).await);
    let renew = "echo fresh | tee a/token a/artefact ~/token";
    assert_eq!(
        succeeded(world.run_after(renew, &spec, Some(&planned)).await)
            .report
            .output,
        "planned\nfresh\nold\nfresh"
    );
}

#[tokio::test]
async fn the_paths_that_a_hook_has_written_down_lead_to_the_runs_own_folders() {
    let world = World::new();
    let check = "[ \"$(cat ../paths)\" = \"$(dirname $DIR) $HOME $TMPDIR\" ] && cat ~/link";
    let spec = world.scripted(vec![world.sh(check)]).await;
    let hook = "echo $DIR $HOME $TMPDIR > paths; echo found > $TMPDIR/x; ln -s $TMPDIR/x ~/link";
    assert_eq!(
        succeeded(world.run_after(hook, &spec, None).await)
            .report
            .output,
        "found"
    );
}

#[tokio::test]
async fn post_workflow_hooks_see_what_runs_have_left_in_each_workspace() {
    let world = World::new();
    let mut spec = world
        .scripted(vec![world.sh("echo log > out; false")])
        .await;
    spec.keeps_files = true;
    assert_eq!(
        world
            .afterwards(&spec, &world.run(&spec).await, "cat a/out")
            .await,
        "log\n"
    );
    spec.project.workspace = "prod".parse().unwrap();
    let look = "test ! -e a/out && cat ../prod/a/out";
    assert_eq!(
        world.afterwards(&spec, &world.run(&spec).await, look).await,
        "log\n"
    );
}

#[tokio::test]
async fn providers_that_only_the_workflow_can_get_are_there_for_the_apply() {
    let mut world = World::new();
    fs::rename(world.root.join("providers"), world.root.join("scratch/own")).unwrap();
    fs::create_dir(world.root.join("providers")).unwrap();
    let source = backend("a") + "resource \"null_resource\" \"x\" {}\n";
    let mut spec = world.spec(&[("a/main.tf", &source)]).await;
    spec.workflow = Some(Workflow {
        plan: vec![
            step(BuiltIn::Init, &[&world.fill("-plugin-dir=@/scratch/own")]),
            step(BuiltIn::Plan, &[]),
        ],
        ..Default::default()
    });
    let planned = succeeded(world.run(&spec).await);
    assert!(!ran(&succeeded(world.apply(&spec, &planned).await), "init"));

    fs::remove_file(world.root.join("scratch/a.tfstate")).unwrap();
    world.lose_disk(&spec.context).await;
    assert!(ran(&succeeded(world.apply(&spec, &planned).await), "init"));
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
    let junk = world.runner.spool().unwrap().add(&[7; 4096]).unwrap();
    let of = |pieces: &[Piece]| Some(Bundle::from_pieces(pieces.to_vec()));
    for bundle in [
        None,
        of(&[]),
        of(&whole.pieces()[1..]),
        of(whole.pieces().split_last().unwrap().1),
        of(&[junk]),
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
    assert_has(&applied.states[0].content, "\"main\"");
    assert_eq!(applied.errored_state.unwrap(), "rescued\n");
}
