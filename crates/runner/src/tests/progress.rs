use landfall_core::{outcome::Progress, version::Distribution, workflow::OutputFilter};

use super::*;

fn releases() -> [VersionRequest; 3] {
    let tofu = VersionRequest {
        distribution: Distribution::OpenTofu,
        ..pinned("1.11.5")
    };
    [pinned("1.15.5"), pinned("0.12.31"), tofu]
}

/// Terraform 0.12 knows no mirror, so a later release unpacks the provider where it looks for one.
fn world_with(name: &str, version: &str) -> World {
    let world = World::new();
    let scratch = world.root.join("scratch");
    write(&scratch.join("main.tf"), &provider(name, version));
    let mut init = Command::new("terraform");
    init.arg("init")
        .current_dir(&scratch)
        .env("TF_CLI_CONFIG_FILE", world.root.join("home/.terraformrc"))
        .env("CHECKPOINT_DISABLE", "1");
    assert!(init.output().unwrap().status.success());
    let plugins = world.root.join("home/.terraform.d/plugins");
    fs::create_dir_all(&plugins).unwrap();
    for (file, _) in disk::files_under(&scratch.join(".terraform/providers"), |_| false) {
        fs::rename(&file, plugins.join(disk::name(&file))).unwrap();
    }
    world
}

fn null(name: &str, body: &str) -> String {
    format!("resource \"null_resource\" \"{name}\" {{\n{body}\n}}\n")
}

fn touched(done: &[&str], unfinished: &[&str]) -> Progress {
    let owned = |list: &[&str]| list.iter().map(|it| (*it).to_owned()).collect();
    Progress {
        touched_state: true,
        plan_is_stale: false,
        done: owned(done),
        unfinished: owned(unfinished),
    }
}

#[tokio::test]
async fn a_failed_apply_tells_what_was_done_and_has_spent_its_plan() {
    for version in releases() {
        let world = world_with("null", "3.2.4");
        let resources = |value: u8, more: &str| {
            let trigger = format!("triggers = {{ n = {value} }}");
            let early = format!(
                "{trigger}\nfor_each = toset([\"x: y\"])\nlifecycle {{\ncreate_before_destroy = true\n}}"
            );
            backend("a") + &null("whole", &trigger) + &null("early", &early) + more
        };
        let first = resources(1, &null("half", ""));
        let mut spec = world.spec(&[("a/main.tf", &first)]).await;
        spec.has_backend = true;
        spec.stage = plan_with(version);
        let planned = succeeded(world.run(&spec).await);
        assert_eq!(planned.report.progress, Progress::default());
        let applied = succeeded(world.apply(&spec, &planned).await);
        let early = "null_resource.early[\"x: y\"]";
        assert_eq!(
            applied.report.progress,
            touched(&[early, "null_resource.half", "null_resource.whole"], &[])
        );

        // `half` is destroyed, and its successor waits for a resource that fails.
        let bad =
            "provisioner \"local-exec\" {\ncommand = \"sleep 1; echo a.b: Creating...; exit 1\"\n}";
        let more = null("bad", bad)
            + &null("half", "triggers = { id = null_resource.bad.id }")
            + "data \"null_data_source\" \"read\" {\ninputs = { id = null_resource.whole.id }\n}\n";
        spec.context = world.push(1, &[("a/main.tf", &resources(2, &more))]).await;
        let planned = succeeded(world.run(&spec).await);
        let failed = world.apply(&spec, &planned).await;
        assert_eq!(
            failed.report.progress,
            touched(
                &[early, "null_resource.whole"],
                &["null_resource.bad", "null_resource.half"]
            ),
            "{}",
            failure(&failed)
        );

        let refused = world.apply(&spec, &planned).await;
        let stale = Progress {
            plan_is_stale: true,
            ..Progress::default()
        };
        assert_eq!(refused.report.progress, stale, "{}", failure(&refused));
    }
}

#[tokio::test]
async fn only_an_import_or_a_removal_that_works_touches_the_state() {
    const ADDRESS: &str = "random_integer.main";
    for version in releases() {
        let world = world_with("random", "3.5.1");
        let text = backend("a") + "resource \"random_integer\" \"main\" {\nmin = 1\nmax = 5\n}\n";
        let mut spec = world.spec(&[("a/main.tf", &text)]).await;
        spec.has_backend = true;
        let import = |id: &str| Stage::Import {
            version: version.clone(),
            address: ADDRESS.into(),
            id: id.into(),
        };
        let remove = |address: &str| Stage::StateRm {
            version: version.clone(),
            addresses: vec![address.into()],
        };
        for (stage, expected) in [
            (import("nonsense"), Progress::default()),
            (import("2,1,5"), touched(&[ADDRESS], &[])),
            (remove("random_integer.mian"), Progress::default()),
            (remove(ADDRESS), touched(&[ADDRESS], &[])),
        ] {
            spec.stage = stage;
            let report = world.run(&spec).await.report;
            assert_eq!(report.progress, expected, "{report:?}");
        }
    }
}

#[tokio::test]
async fn an_apply_that_cannot_lock_the_state_has_touched_nothing() {
    let world = World::new();
    let mut spec = world
        .spec(&[("a/main.tf", &(backend("a") + RESOURCE))])
        .await;
    spec.has_backend = true;
    let planned = succeeded(world.run(&spec).await);
    let state = fs::File::create(world.root.join("scratch/a.tfstate")).unwrap();
    rustix::fs::fcntl_lock(&state, rustix::fs::FlockOperation::LockExclusive).unwrap();
    let refused = world.apply(&spec, &planned).await;
    assert_has(&failure(&refused), "state lock");
    assert_eq!(refused.report.progress, Progress::default());
}

#[tokio::test]
async fn a_hidden_script_counts_and_its_addresses_are_masked() {
    let world = World::new();
    let text = format!(
        "resource \"terraform_data\" \"main\" {{\nfor_each = toset([\"{TOKEN}\", \"pin=1234\"])\n}}\n"
    );
    let mut spec = world.spec(&[("a/main.tf", &text)]).await;
    let hidden = Step::Run {
        script: Script::sh("terraform apply $PLANFILE".to_owned()),
        output: vec![
            OutputFilter::Hide,
            OutputFilter::Redact(r"(pin=)\d+".into()),
        ],
    };
    spec.workflow = Some(Workflow {
        apply: vec![hidden, world.sh("exit 1")],
        ..Default::default()
    });
    let planned = succeeded(world.run(&spec).await);
    let failed = world.apply(&spec, &planned).await;
    let done = [
        "terraform_data.main[\"<redacted>\"]",
        "terraform_data.main[\"pin=<redacted>\"]",
    ];
    assert_eq!(
        failed.report.progress,
        touched(&done, &[]),
        "{}",
        failure(&failed)
    );
}
