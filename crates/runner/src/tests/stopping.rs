use super::*;

const SLOW: &str = "resource \"terraform_data\" \"slow\" {\n  depends_on = [terraform_data.main]\n  \
    provisioner \"local-exec\" {\n    command = \"touch @/scratch/reached; sleep 60\"\n  }\n}\n";

pub(super) async fn cancelled_when_reached(
    world: &World,
    spec: &RunSpec,
    plan: Option<Bundle>,
) -> RunOutcome {
    let io = io();
    let cancel = async {
        eventually("the step", || world.root.join("scratch/reached").exists()).await;
        io.cancel.cancel();
    };
    let (outcome, ()) = tokio::join!(
        world.runner.run(
            spec,
            Files {
                plan,
                ..Files::default()
            },
            io.clone()
        ),
        cancel
    );
    assert_eq!(
        outcome.report.end,
        End::Cancelled,
        "{}",
        outcome.report.output
    );
    outcome
}

#[tokio::test]
async fn terraform_gets_exactly_one_interrupt_however_it_was_started() {
    let forwarding =
        "terraform apply $PLANFILE & trap 'kill -INT $!; wait' INT; wait; touch @/scratch/went-on";
    for how in [
        "built in",
        "terragrunt",
        "terraform apply $PLANFILE | cat; touch @/scratch/went-on",
        forwarding,
        "bash -c 'terraform apply $PLANFILE; touch @/scratch/went-on'",
    ] {
        let world = World::new();
        let files = [
            ("a/main.tf", &*(backend("a") + RESOURCE + SLOW)),
            ("a/terragrunt.hcl", "# defaults\n"),
        ];
        let mut spec = RunSpec {
            has_backend: true,
            ..world.spec(&files).await
        };
        match how {
            "built in" => {}
            "terragrunt" => spec.terragrunt = Some(TerragruntUnit::default()),
            script => {
                spec.workflow = Some(Workflow {
                    apply: vec![world.sh(script)],
                    ..Default::default()
                })
            }
        }
        let planned = succeeded(world.run(&spec).await);
        let output = cancelled_when_reached(&world, &applying(&spec, &planned), planned.bundle)
            .await
            .report
            .output;
        assert!(
            output.contains("Interrupt received") && !output.contains("Two interrupts"),
            "{how}: {output}"
        );
        assert_has(&world.read("scratch/a.tfstate"), "\"main\"");
        assert!(
            !world.root.join("scratch/went-on").exists(),
            "{how}: {output}"
        );
    }
}

#[tokio::test]
async fn an_old_terraform_is_interrupted_behind_its_crash_watcher() {
    let world = World::new();
    // It waits for a state that never comes.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!(
        "data \"terraform_remote_state\" \"x\" {{\n  backend = \"http\"\n  config = {{ address = \"http://{}\", retry_max = 0 }}\n}}\n",
        listener.local_addr().unwrap()
    );
    let spec = RunSpec {
        stage: plan_with(pinned("0.13.7")),
        ..world.spec(&[("a/main.tf", &source)]).await
    };
    let reached = world.root.join("scratch/reached");
    std::thread::spawn(move || {
        let _connection = listener.accept().unwrap();
        write(&reached, "");
        std::thread::sleep(Duration::from_secs(2));
    });
    let output = cancelled_when_reached(&world, &spec, None)
        .await
        .report
        .output;
    assert!(
        output.contains("Interrupt received") && !output.contains("Two interrupts"),
        "{output}"
    );
}

#[tokio::test]
async fn only_a_plan_is_killed_after_the_grace_period() {
    let world = World::with(&[], |_, options| {
        options.runs.cancel_grace = Duration::from_millis(200)
    });
    let stubborn = |seconds| {
        world.sh(&format!(
            "trap '' INT; touch @/scratch/reached; sleep {seconds}; echo finished"
        ))
    };
    let mut spec = world.scripted(Vec::new()).await;
    let planned = succeeded(world.run(&spec).await);
    spec.workflow = Some(Workflow {
        plan: vec![stubborn(60)],
        apply: vec![stubborn(2), world.sh("echo next")],
        ..Default::default()
    });
    assert_eq!(
        cancelled_when_reached(&world, &spec, None)
            .await
            .report
            .output,
        ""
    );
    fs::remove_file(world.root.join("scratch/reached")).unwrap();
    assert_eq!(
        cancelled_when_reached(&world, &applying(&spec, &planned), planned.bundle)
            .await
            .report
            .output,
        "finished"
    );
}

#[tokio::test]
async fn a_step_runs_out_of_time() {
    let world = World::with(&[("step-timeout", "1s")], |_, _| {});
    let outcome = world
        .run(
            &world
                .scripted(vec![world.sh("echo started; sleep 60")])
                .await,
        )
        .await;
    assert_eq!(
        (outcome.report.end, outcome.report.output.as_str()),
        (End::TimedOut, "started")
    );
}

#[tokio::test]
async fn a_plan_that_runs_out_of_time_is_interrupted_gently() {
    let world = World::with(&[("plan-timeout", "2s")], |_, _| {});
    let steps = [
        "sleep 0.5",
        "trap 'echo tidied; exit 1' INT; sleep 60",
        "echo next",
    ];
    let spec = world.scripted(steps.map(|it| world.sh(it)).into()).await;
    let report = world.run(&spec).await.report;
    assert_has(&format!("{:?}", report.end), "lets a plan take");
    assert_eq!(report.output, "tidied");

    let world = World::with(&[("plan-timeout", "0")], |_, _| {});
    succeeded(
        world
            .run(&world.scripted(vec![world.sh("true")]).await)
            .await,
    );
}

#[tokio::test]
async fn background_processes_serve_later_steps_and_end_with_the_run() {
    let world = World::new();
    let start = "for how in '' setsid 'env -i'; do $how sleep 60 & echo $! >> @/scratch/pids; done";
    let check =
        "for pid in $(cat @/scratch/pids); do grep -q sleeping /proc/$pid/status || exit 1; done";
    succeeded(
        world
            .run(&world.scripted(vec![world.sh(start), world.sh(check)]).await)
            .await,
    );
    let pids = world.read("scratch/pids");
    let is_alive = |pid| {
        fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|status| status.contains("sleeping"))
    };
    assert_eq!(pids.lines().map(is_alive).collect::<Vec<_>>(), [false; 3]);
}

#[tokio::test]
async fn a_restart_interrupts_what_the_dead_server_left() {
    let world = World::new();
    let name = format!("left{}", std::process::id());
    let dir = world.root.join("data/tmp").join(&name);
    fs::create_dir(&dir).unwrap();
    let mut orphan = tokio::process::Command::new("sleep")
        .arg("60")
        .env("LANDFALL_RUN", name)
        .spawn()
        .unwrap();
    start(&world.root, "data", &[], |_, _| {});
    assert!(!orphan.wait().await.unwrap().success());
    eventually("the folder to go", || !dir.exists()).await;
}
