//! What tells one plan from another.

use landfall_core::{version::Distribution, workflow::OutputFilter};

use super::*;

fn plan_with_changes(version: VersionRequest) -> Stage {
    Stage::Plan {
        version,
        preview: false,
        want_changes: true,
        policies: None,
    }
}

#[tokio::test]
async fn the_text_digest_follows_the_changes_of_a_hidden_plan_too() {
    let world = World::new();
    let text =
        "variable \"text\" {}\nresource \"terraform_data\" \"main\" {\ninput = var.text\n}\n";
    let mut spec = world.spec(&[("a/main.tf", text)]).await;
    let mut digest = async |value: &str| {
        let hidden = Step::Run {
            script: Script::sh(format!("echo $$; terraform plan -var text={value}")),
            output: vec![OutputFilter::Hide],
        };
        let plan = vec![
            step(BuiltIn::Init, &[]),
            step(BuiltIn::Plan, &["-var", "text=shown"]),
            hidden,
        ];
        spec.workflow = Some(Workflow {
            plan,
            ..Default::default()
        });
        succeeded(world.run(&spec).await)
            .report
            .text_digest
            .unwrap()
    };
    let first = digest("one").await;
    assert_eq!(digest("one").await, first);
    assert_ne!(digest("two").await, first);
}

#[tokio::test]
async fn without_a_plan_the_text_digest_covers_all_output() {
    let world = World::new();
    let digest = async |command: &str| {
        let spec = world
            .scripted(vec![world.sh("echo diff"), world.sh(command)])
            .await;
        world.run(&spec).await.report.text_digest
    };
    let first = digest("echo one").await;
    assert!(first.is_some());
    assert_eq!(digest("echo one").await, first);
    assert_ne!(digest("echo two").await, first);
    assert_eq!(digest("exit 1").await, None);
}

#[tokio::test]
async fn a_variable_that_changes_no_resource_still_tells_plans_apart() {
    let world = World::new();
    let mut spec = world.spec(&[("a/main.tf", RESOURCE)]).await;
    spec.stage = plan_with_changes(VersionRequest::default());
    let without = succeeded(world.run(&spec).await).report.changes.unwrap();
    assert_eq!(without.variables, None);

    spec.context = world
        .push(1, &[("a/variables.tf", "variable \"command\" {}\n")])
        .await;
    let mut changes = async |value: &str| {
        spec.context.comment_args = vec![format!("-var=command={value}")];
        succeeded(world.run(&spec).await).report.changes.unwrap()
    };
    let first = changes("one").await;
    assert_eq!(changes("one").await, first);
    let other = changes("two").await;
    assert_eq!(other.by_address, first.by_address);
    assert_ne!(other.variables, first.variables);
}

#[tokio::test]
async fn a_refresh_only_plan_has_changes_when_it_finds_drift() {
    let tofu = VersionRequest {
        distribution: Distribution::OpenTofu,
        ..pinned("1.11.5")
    };
    for version in [VersionRequest::default(), tofu] {
        let world = World::new();

        let files = "resource \"local_file\" \"main\" {\ncount = 2\nfilename = \"@/scratch/${count.index}\"\n\
            content = \"x: Refreshing state...\"\n}\n";
        let mut spec = world.spec(&[("a/main.tf", &(backend("a") + files))]).await;
        spec.has_backend = true;
        spec.stage = plan_with_changes(version);
        succeeded(world.apply(&spec, &succeeded(world.run(&spec).await)).await);

        let mut refresh = spec.clone();
        refresh.context.comment_args = vec!["-refresh-only".into()];
        let has_changes = |plan: &RunOutcome| plan.report.summary.as_ref().unwrap().has_changes;
        assert!(!has_changes(&succeeded(world.run(&refresh).await)));

        fs::remove_file(world.root.join("scratch/0")).unwrap();
        let one_gone = succeeded(world.run(&refresh).await);
        assert!(has_changes(&one_gone));
        assert_has(
            &one_gone.report.output,
            "local_file.main[0] has been deleted",
        );

        fs::remove_file(world.root.join("scratch/1")).unwrap();
        let both_gone = succeeded(world.run(&refresh).await);
        assert_ne!(both_gone.report.text_digest, one_gone.report.text_digest);
        assert_ne!(both_gone.report.changes, one_gone.report.changes);

        let applied = succeeded(world.apply(&spec, &both_gone).await);
        assert!(applied.report.progress.touched_state);
        assert!(!world.read("scratch/a.tfstate").contains("filename"));
    }
}
