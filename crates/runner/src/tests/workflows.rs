use landfall_core::{
    PolicyMode,
    outcome::Counts,
    version::Distribution,
    workflow::{OutputFilter, PolicySet},
};

use super::*;

#[tokio::test]
async fn every_generation_plans_and_applies_in_a_workspace() {
    let tofu = VersionRequest {
        distribution: Distribution::OpenTofu,
        ..Default::default()
    };
    for version in [
        pinned("0.12.31"),
        pinned("0.13.7"),
        pinned("1.5.7"),
        VersionRequest::default(),
        tofu,
    ] {
        let world = World::new();
        let source = "variable \"size\" {}\noutput \"size\" {\n  value = \"${terraform.workspace}-${var.size}\"\n}\n";
        let mut spec = world
            .spec(&[
                ("a b/main.tf", source),
                ("a b/env/prod.tfvars", "size = \"large\"\n"),
            ])
            .await;
        spec.project = ProjectId {
            dir: "a b".parse().unwrap(),
            workspace: "prod".parse().unwrap(),
            name: None,
        };
        spec.stage = plan_with(version);
        let planned = succeeded(world.run(&spec).await);
        assert!(
            !planned.report.output.contains(['\x1b'])
                && !planned.report.output.contains("Initializing")
        );
        let applied = succeeded(world.apply(&spec, &planned).await);
        assert_has(&applied.states[0].content, "prod-large");
    }
}

#[tokio::test]
async fn a_plan_names_what_it_destroys_and_equal_plans_have_equal_changes() {
    let world = World::new();
    let resource =
        |name: &str, body: &str| format!("resource \"terraform_data\" \"{name}\" {{\n{body}\n}}\n");
    let mut spec = world
        .spec(&[(
            "a/main.tf",
            &(resource("old", "") + &resource("again", "triggers_replace = 1")),
        )])
        .await;
    let states = succeeded(world.apply(&spec, &succeeded(world.run(&spec).await)).await).states;

    spec.stage = Stage::Plan {
        version: Default::default(),
        preview: false,
        want_changes: true,
        policies: None,
    };
    let mut plan = async |value: &str| {
        let input = format!(
            "input = \"{value}\\nNo changes. \\nx: Refreshing state...\\nPlan: 9 to add.\""
        );
        spec.context = world
            .push(
                1,
                &[(
                    "a/main.tf",
                    &(resource("new", &input) + &resource("again", "triggers_replace = 2")),
                )],
            )
            .await;
        succeeded(world.run_with(&spec, states.clone()).await)
    };
    let first = plan("x").await;
    let same = plan("x").await;
    let other = plan("y").await;
    let summary = first.report.summary.as_ref().unwrap();
    assert_eq!(
        summary.counts,
        Some(Counts {
            add: 2,
            destroy: 2,
            ..Default::default()
        })
    );
    assert_eq!(
        (
            addresses(&first.report, Action::Destroy),
            addresses(&first.report, Action::Replace)
        ),
        (
            vec!["terraform_data.old".into()],
            vec!["terraform_data.again".into()]
        )
    );
    assert_has(
        &first.report.output,
        "\n+ resource \"terraform_data\" \"new\"",
    );
    assert!(!first.report.output.contains("Refreshing state... [id=") && first.states.is_empty());
    assert_eq!(
        first.report.changes.as_ref().unwrap().by_address["terraform_data.again"].action,
        "delete-create"
    );
    assert!(
        first.report.changes == same.report.changes && first.report.changes != other.report.changes
    );
}

#[tokio::test]
async fn a_plan_that_is_shown_again_counts_once_and_another_adds_to_it() {
    let world = World::new();
    let built_in = step(BuiltIn::Plan, &[]);
    let scripted = world.sh("terraform plan -out $PLANFILE");
    for (plan, then, adds) in [
        (
            &built_in,
            "terraform show -no-color $PLANFILE | sed 's/known after/set at/'",
            1,
        ),
        (&scripted, "terraform show $PLANFILE", 1),
        (
            &built_in,
            "echo 'Plan: 2 to add, 0 to change, 0 to destroy.'",
            3,
        ),
    ] {
        let spec = world
            .scripted(vec![step(BuiltIn::Init, &[]), plan.clone(), world.sh(then)])
            .await;
        assert_eq!(
            succeeded(world.run(&spec).await)
                .report
                .summary
                .unwrap()
                .counts
                .unwrap()
                .add,
            adds,
            "{then}"
        );
    }
}

#[tokio::test]
async fn a_missing_variable_fails_and_never_prompts() {
    let world = World::new();
    let mut spec = world.spec(&[("a/main.tf", "variable \"size\" {}\n")]).await;
    assert_has(
        &failure(&world.run(&spec).await),
        "No value for required variable",
    );
    spec.workflow = Some(Workflow {
        plan: vec![world.sh("terraform plan")],
        ..Default::default()
    });
    let outcome = world.run(&spec).await;
    assert_has(&failure(&outcome), "`terraform plan` exited with status 1");
    assert!(outcome.bundle.is_none());
}

#[tokio::test]
async fn steps_set_variables_and_filter_the_comment_and_only_patterns_filter_the_log() {
    let world = World::new();
    let filtered = |command, filter| Step::Run {
        script: Script::sh(command),
        output: vec![filter],
    };
    let mut spec = world
        .scripted(vec![
            Step::SetEnv { name: "ONE".into(), value: "$HOME".into() },
            Step::EnvFrom { name: "TWO".into(), script: Script::sh("echo unlogged; echo unlogged >&2") },
            Step::MultiEnv { script: Script::sh("echo 'THREE=\"a,b\",FOUR='"), show_names: true },
            world.sh("echo $ONE ${#TWO} $THREE $COMMENT_ARGS $REPO_REL_DIR $PROJECT_NAME ${PLANFILE##*/} $ATLANTIS_PR_APPROVED"),
            world.sh("terraform$ATLANTIS_TERRAFORM_VERSION version | head -1; terraform version | head -1"),
            filtered("echo hidden", OutputFilter::Hide),
            filtered("echo key=abc.", OutputFilter::Redact("(key=)[a-z]+(.)".into())),
            filtered("echo 'a.b: Refreshing state...'; echo rest", OutputFilter::StripRefreshing),
            filtered("echo shown; exit 3", OutputFilter::Hide),
            world.sh("echo never"),
        ])
        .await;
    spec.project.name = Some("x/y".parse().unwrap());
    spec.stage = plan_with(pinned("1.5.7"));
    spec.context.comment_args = vec!["-é".into(), "x".into()];
    let (log, mut lines) = tokio::sync::mpsc::channel(100);
    let outcome = world
        .runner
        .run(&spec, Files::default(), Io { log, ..io() })
        .await;
    assert_eq!(
        failure(&outcome),
        "`echo shown; exit 3` exited with status 3\nDynamic environment variables added:\nTHREE\nFOUR\n\
         $HOME 8 a,b \\-\\é,\\x a x/y x::y-default.tfplan true\nTerraform v1.5.7\nTerraform v1.5.7\nkey=<redacted>.\nrest\nshown"
    );
    let log: String = std::iter::from_fn(|| lines.try_recv().ok())
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .collect();
    assert!(
        log.contains("hidden\nkey=<redacted>.\na.b: Refreshing") && !log.contains("unlogged"),
        "{log}"
    );
}

#[tokio::test]
async fn a_huge_output_keeps_its_ends_and_its_summary() {
    let world = World::new();
    let filler = "yes \"      + $(printf %0900d 1)\" | head -5000";
    let script = format!(
        "echo first; {filler}; echo '  # a.b will be destroyed'; {filler}; echo 'Plan: 0 to add, 0 to change, 1 to destroy.'"
    );
    let report = succeeded(
        world
            .run(&world.scripted(vec![world.sh(&script)]).await)
            .await,
    )
    .report;
    assert!(
        report.output.len() < 201_000
            && report.output.starts_with("first")
            && report.output.ends_with("1 to destroy.")
    );
    assert_has(
        &report.output,
        &format!(
            "{} lines left out",
            10_003 - report.output.lines().count() + 3
        ),
    );
    assert_eq!(addresses(&report, Action::Destroy), ["a.b"]);
}

#[tokio::test]
async fn a_preview_takes_no_state_lock_and_cannot_be_applied() {
    let world = World::new();
    let mut spec = world
        .spec(&[("a/main.tf", &(backend("a") + RESOURCE))])
        .await;
    let state = fs::File::create(world.root.join("scratch/a.tfstate")).unwrap();
    rustix::fs::fcntl_lock(&state, rustix::fs::FlockOperation::LockExclusive).unwrap();
    assert_has(&failure(&world.run(&spec).await), "state lock");
    spec.stage = Stage::Plan {
        version: Default::default(),
        preview: true,
        want_changes: false,
        policies: None,
    };
    assert!(succeeded(world.run(&spec).await).bundle.is_none());
    spec.workflow = Some(Workflow {
        plan: vec![world.sh("terraform init && terraform plan")],
        ..Default::default()
    });
    assert_eq!(
        succeeded(world.run(&spec).await)
            .report
            .summary
            .unwrap()
            .counts
            .unwrap()
            .add,
        1
    );
}

#[tokio::test]
async fn import_and_state_rm_change_the_stored_state() {
    let world = World::new();
    let mut spec = world.spec(&[("a/main.tf", RESOURCE)]).await;
    let version = VersionRequest::default;
    let address = "terraform_data.main".to_owned();
    spec.stage = Stage::Import {
        version: version(),
        address: address.clone(),
        id: "an id".into(),
    };
    spec.context.comment_args = vec!["-no-color".into(), address.clone(), "an id".into()];
    let states = succeeded(world.run(&spec).await).states;
    assert_has(&states[0].content, "an id");

    spec.context.comment_args.clear();
    spec.stage = Stage::StateRm {
        version: version(),
        addresses: vec![address],
    };
    let states = succeeded(world.run_with(&spec, states).await).states;
    assert!(!states[0].content.contains("an id"));
    spec.stage = Stage::Version {
        version: pinned("1.9.8"),
    };
    assert_has(
        &succeeded(world.run(&spec).await).report.output,
        "Terraform v1.9.8",
    );
}

fn policy_set(name: &str, path: String) -> PolicySet {
    PolicySet {
        name: name.into(),
        path,
        owner_users: Vec::new(),
        owner_teams: Vec::new(),
        approve_count: 1,
        prevent_self_approve: false,
        sticky_approvals: false,
        item_regex: ".+".into(),
    }
}

async fn policy_results(
    world: &World,
    mode: PolicyMode,
    steps: Option<Vec<Step>>,
) -> Vec<(bool, String)> {
    let set = |name| policy_set(name, world.fill(&format!("@/scratch/{name}.rego")));
    let policies = Some(PolicyRun {
        mode,
        sets: ["lax", "strict", "absent"].map(set).into(),
        conftest_version: None,
    });
    let mut spec = world.spec(&[("a/main.tf", RESOURCE)]).await;
    spec.stage = Stage::Plan {
        version: Default::default(),
        preview: false,
        want_changes: true,
        policies,
    };
    spec.workflow = steps.map(|policy_check| Workflow {
        policy_check,
        ..Default::default()
    });
    let report = succeeded(world.run(&spec).await).report;
    assert!(
        report.changes.is_some() && report.output.ends_with("to destroy."),
        "{}",
        report.output
    );
    report
        .policies
        .into_iter()
        .map(|result| (result.passed, result.output))
        .collect()
}

#[tokio::test]
async fn a_policy_set_passes_only_when_it_was_checked() {
    let world = World::new();
    for (name, kind) in [("lax", "other"), ("strict", "terraform_data")] {
        let rule = format!(
            "package main\nimport rego.v1\ndeny contains \"refused\" if input.resource_changes[_].type == \"{kind}\"\n"
        );
        write(&world.root.join(format!("scratch/{name}.rego")), &rule);
    }
    let passes = |results: &[(bool, String)]| {
        results
            .iter()
            .map(|(passed, _)| *passed)
            .collect::<Vec<_>>()
    };
    let results = policy_results(&world, PolicyMode::Conftest, None).await;
    assert_eq!(passes(&results), [true, false, false]);
    assert_has(
        &results[1].1,
        "FAIL - <redacted plan file> - main - refused",
    );

    let lenient = vec![
        step(BuiltIn::Show, &[]),
        step(BuiltIn::PolicyCheck, &["--no-fail --namespace main"]),
    ];
    assert_eq!(
        passes(&policy_results(&world, PolicyMode::Conftest, Some(lenient)).await),
        [true, false, false]
    );
    assert_eq!(
        passes(&policy_results(&world, PolicyMode::Conftest, Some(Vec::new())).await),
        [false; 3]
    );
    let custom = [
        "true",
        "echo 2 tests, 0 failures",
        "echo 2 tests, 1 failure",
    ]
    .map(|command| world.sh(command));
    assert_eq!(
        passes(&policy_results(&world, PolicyMode::Custom, Some(custom.into())).await),
        [true, false, false]
    );
}

#[tokio::test]
async fn a_plan_has_no_say_in_the_policies_that_judge_it() {
    let world = World::new();
    let refuse =
        "package main\nimport rego.v1\ndeny contains \"refused\" if input.resource_changes\n";
    world.commit(&[("rules/p.rego", refuse)]);
    write(&world.root.join("scratch/rules/p.rego"), refuse);
    let files = [
        ("a/main.tf", RESOURCE),
        ("a/conftest.toml", "namespace = \"none\"\n"),
        ("rules/p.rego", "package main\n"),
    ];
    let mut spec = world.spec(&files).await;
    let plant = world.sh("echo 'namespace: none' | tee conftest.yaml ~/planted > planted");
    let built_in = Workflow::default().policy_check;
    let script = "test ! -e planted -a ! -e ~/planted && terraform show -json $PLANFILE | conftest test -p @/scratch/rules -";
    for (mode, path, policy_check) in [
        (PolicyMode::Conftest, "@/scratch/rules", built_in.clone()),
        (PolicyMode::Conftest, "../rules", built_in),
        (PolicyMode::Custom, "unused", vec![world.sh(script)]),
    ] {
        let plan = [Workflow::default().plan, vec![plant.clone()]].concat();
        spec.workflow = Some(Workflow {
            plan,
            policy_check,
            ..Default::default()
        });
        let sets = vec![policy_set("house", world.fill(path))];
        spec.stage = Stage::Plan {
            version: Default::default(),
            preview: false,
            want_changes: false,
            policies: Some(PolicyRun {
                mode,
                sets,
                conftest_version: None,
            }),
        };
        let planned = succeeded(world.run(&spec).await);
        let result = &planned.report.policies[0];
        assert!(
            !result.passed && result.output.contains("refused"),
            "{path}: {result:?}"
        );
        assert_has(
            &world.afterwards(&spec, &planned, "cat a/planted").await,
            "none",
        );
    }
}

#[tokio::test]
async fn json_that_the_plan_has_left_is_judged_too_where_a_script_applies() {
    let world = World::new();
    let refuse =
        "package main\nimport rego.v1\ndeny contains \"refused\" if input.resource_changes\n";
    let refuse = format!("{refuse}deny contains \"the other\" if input.other\n");
    write(&world.root.join("scratch/rules/p.rego"), &refuse);
    let mut spec = world.spec(&[("a/main.tf", RESOURCE)]).await;
    spec.stage = Stage::Plan {
        version: Default::default(),
        preview: false,
        want_changes: false,
        policies: Some(PolicyRun {
            mode: PolicyMode::Conftest,
            sets: vec![policy_set("house", world.fill("@/scratch/rules"))],
            conftest_version: None,
        }),
    };
    let built_in = Workflow::default();
    let forge = vec![world.sh("echo {} > $SHOWFILE")];
    let plan_and_forge = [built_in.plan, forge.clone()].concat();
    let by_script = vec![world.sh("./apply.sh --allow-empty")];
    let other = world.sh("printf '{}\\n-- next\\n{\"other\": true}' > $SHOWFILE");
    let two_plans = [Workflow::default().plan, vec![other]].concat();
    let by_both = [built_in.apply.clone(), by_script.clone()].concat();
    let text = world.sh("terraform show $PLANFILE > $SHOWFILE");
    let text = [Workflow::default().plan, vec![text]].concat();
    let (shows, judges) = (
        &built_in.policy_check,
        &vec![step(BuiltIn::PolicyCheck, &[])],
    );
    for (plan, policy_check, apply, passes, says) in [
        (&plan_and_forge, judges, &by_script, false, "refused"),
        (&forge, judges, &built_in.apply, false, "default.tfplan"),
        (&forge, judges, &by_script, true, "2 passed"),
        (&two_plans, judges, &by_script, false, "the other"),
        (&two_plans, shows, &by_script, false, "the other"),
        (&two_plans, judges, &by_both, false, "the other"),
    ] {
        spec.workflow = Some(Workflow {
            plan: plan.clone(),
            apply: apply.clone(),
            policy_check: policy_check.clone(),
            ..Default::default()
        });
        let result = succeeded(world.run(&spec).await).report.policies.remove(0);
        assert!(
            result.passed == passes && result.output.contains(says),
            "{result:?}"
        );
    }

    let bad_then_good = world.sh("printf '{\"other\": true}\\n{}' > $SHOWFILE");
    spec.workflow = Some(Workflow {
        plan: [Workflow::default().plan, vec![bad_then_good.clone()]].concat(),
        apply: vec![world.sh("./apply.sh $SHOWFILE $POLICYCHECKFILE")],
        ..Default::default()
    });
    let planned = succeeded(world.run(&spec).await);
    let left = world.afterwards(&spec, &planned, "cat a/*.json").await;
    for part in ["resource_changes", "the other", "\"Passed\":false"] {
        assert_has(&left, part);
    }

    let Stage::Plan {
        policies: Some(policies),
        ..
    } = &mut spec.stage
    else {
        unreachable!()
    };
    policies.mode = PolicyMode::Custom;
    let spaced = world.sh("terraform show -json $PLANFILE | sed 's/^{/{ /' > $SHOWFILE");
    let spaced = [Workflow::default().plan, vec![spaced]].concat();
    let once = world.sh("mkdir reports && echo ok");
    let quiet = world.sh("! grep '\"other\"' $SHOWFILE");
    let by_last = world.sh("tail -n 1 $SHOWFILE | grep -v other || ! echo bad");
    let chatty = world.sh("(echo '{\"other\": 1}'; terraform show -json $PLANFILE) > $SHOWFILE");
    let chatty = [Workflow::default().plan, vec![chatty]].concat();
    for (plan, policy_check, passes) in [
        (vec![bad_then_good], vec![by_last.clone()], &[false][..]),
        (chatty, vec![by_last], &[true]),
        (two_plans, vec![world.sh("echo ok"), quiet], &[true, false]),
        (spaced, vec![once.clone()], &[true]),
        (text, vec![step(BuiltIn::Show, &[]), once], &[true]),
    ] {
        spec.workflow = Some(Workflow {
            plan,
            apply: by_script.clone(),
            policy_check,
            ..Default::default()
        });
        let results = succeeded(world.run(&spec).await).report.policies;
        assert_eq!(
            Vec::from_iter(results.iter().map(|it| it.passed)),
            passes,
            "{results:?}"
        );
    }
}

#[tokio::test]
async fn a_policys_script_can_show_a_plan_whose_script_has_fetched_the_providers() {
    let world = World::new();
    let source = "resource \"null_resource\" \"n\" {}\n";
    let mut spec = world.spec(&[("a/main.tf", source)]).await;
    spec.stage = Stage::Plan {
        version: Default::default(),
        preview: false,
        want_changes: false,
        policies: Some(PolicyRun {
            mode: PolicyMode::Custom,
            sets: vec![policy_set("house", "unused".into())],
            conftest_version: None,
        }),
    };
    for folder in [".terraform", "$TMPDIR/data"] {
        let script = Script::sh(format!("echo {folder}"));
        let set = Step::EnvFrom {
            name: "TF_DATA_DIR".into(),
            script,
        };
        spec.workflow = Some(Workflow {
            plan: vec![
                set.clone(),
                world.sh("terraform init && terraform plan -out $PLANFILE"),
            ],
            policy_check: vec![set, world.sh("terraform show -no-color $PLANFILE")],
            ..Default::default()
        });
        let result = succeeded(world.run(&spec).await).report.policies.remove(0);
        assert!(
            result.passed && result.output.contains("null_resource.n"),
            "{result:?}"
        );
    }
}

#[tokio::test]
async fn a_hook_sets_its_status() {
    let world = World::new();
    let context = world.push(1, &[]).await;
    let outcome = world
        .hook(&context, "echo $COMMAND_NAME > $OUTPUT_STATUS_FILE")
        .await;
    assert_eq!(
        (outcome.succeeded, outcome.status_text.as_deref()),
        (true, Some("plan"))
    );
    assert_eq!(
        world.hook(&context, "exit 2").await.error.unwrap(),
        "its command exited with status 2"
    );
}

#[tokio::test]
async fn team_authz_gets_its_arguments_as_words() {
    let world = World::new();
    let script = "#!/bin/sh\necho \"$2 $USER_NAME $PULL_NUM $REPO_REL_PATH\" > @/scratch/asked\necho why\necho $1\n";
    write(&world.root.join("bin/authz"), &world.fill(script));
    let (context, root) = (&world.push(1, &[]).await, ProjectId::default());
    let checkout = &world.runner.checkout(context, None).await.unwrap();
    let ask = async |answer: &str, project| {
        let args = vec![answer.to_owned(), "a; b $(c)".to_owned()];
        let spec = AuthzSpec {
            command: "authz".into(),
            args,
            repo: repo(),
            user: "someone".into(),
            command_name: "plan".into(),
        };
        (
            world.runner.authorize(&spec, project).await.unwrap(),
            world.read("scratch/asked"),
        )
    };
    assert_eq!(
        ask("PASS", None).await,
        (true, "a; b $(c) someone 0 \n".to_owned())
    );
    let project = Some(AuthzProject {
        context,
        project: &root,
        checkout,
    });
    assert_eq!(
        ask("passed", project).await,
        (false, "a; b $(c) someone 1 .\n".to_owned())
    );
}

/// A remote backend saves no plan and asks before it applies. A local one asks in the same words.
#[tokio::test]
async fn a_plan_that_cannot_be_saved_is_applied_only_while_it_stays_the_same() {
    let world = World::new();
    let refusing = "#!/bin/sh\ncase \"$*\" in *-out*) printf '│ Error: Saving a generated plan is\\n│ currently not supported\\n'; exit 1;; esac\nexec terraform1.9.8 \"$@\"\n";
    write(&world.root.join("bin/terraform1.9.99"), refusing);
    write(&world.root.join("scratch/input"), "reviewed");
    let source = backend("a") + &RESOURCE.replace("\"one\"", "file(\"@/scratch/input\")");
    let spec = RunSpec {
        stage: plan_with(pinned("1.9.99")),
        ..world.spec(&[("a/main.tf", &source)]).await
    };
    let planned = succeeded(world.run(&spec).await);
    assert_has(&planned.report.output, "1 to add");

    write(&world.root.join("scratch/input"), "other");
    assert_has(
        &failure(&world.apply(&spec, &planned).await),
        "differs from the reviewed one",
    );
    assert!(!world.read("scratch/a.tfstate").contains("other"));
    write(&world.root.join("scratch/input"), "reviewed");
    succeeded(world.apply(&spec, &planned).await);
    assert_has(&world.read("scratch/a.tfstate"), "reviewed");
}
