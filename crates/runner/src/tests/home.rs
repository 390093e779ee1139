//! The home and `TMPDIR`.

use super::*;

const FROM_HOME: &str =
    "resource \"terraform_data\" \"x\" {\n  triggers_replace = pathexpand(\"~/.images\")\n}\n";

#[tokio::test]
async fn a_project_has_the_same_paths_in_every_pull_request_and_finds_them_empty() {
    let world = World::new();
    let script = "echo $HOME $TMPDIR; ls -A $TMPDIR; ls ~; touch ~/left $TMPDIR/left";
    let mut spec = world.scripted(vec![world.sh(script)]).await;
    let first = succeeded(world.run(&spec).await).report.output;
    spec.context = world.push(2, &[("a/main.tf", RESOURCE)]).await;
    assert_eq!(succeeded(world.run(&spec).await).report.output, first);
    assert_eq!(first.lines().count(), 1);
}

#[tokio::test]
async fn a_preview_gives_way_to_another_pull_requests_plan() {
    let world = World::new();
    let wait_once = "mkdir @/scratch/reached 2>/dev/null && sleep 60; echo $HOME";
    let mut preview = world.scripted(vec![world.sh(wait_once)]).await;
    let mut plan = preview.clone();
    plan.context = world.push(2, &[("a/main.tf", RESOURCE)]).await;
    preview.stage = Stage::Plan {
        version: Default::default(),
        preview: true,
        want_changes: false,
        policies: None,
    };
    let (previewed, planned) = tokio::join!(world.run(&preview), async {
        eventually("the preview", || {
            world.root.join("scratch/reached").exists()
        })
        .await;
        world.run(&plan).await
    });
    let usual = succeeded(world.run(&plan).await).report.output;
    assert_eq!(succeeded(planned).report.output, usual);
    assert_ne!(succeeded(previewed).report.output, usual);
}

#[tokio::test]
async fn a_value_from_another_home_plans_no_change() {
    let unconfined = World::with(&[("sandbox", "off")], |_, _| {});
    let spec = unconfined.spec(&[("a/main.tf", FROM_HOME)]).await;
    let planned = succeeded(unconfined.run(&spec).await);
    let states = succeeded(unconfined.apply(&spec, &planned).await).states;
    assert_has(&states[0].content, &unconfined.fill("@/home/.images"));

    let world = World::new();
    let spec = world.spec(&[("a/main.tf", FROM_HOME)]).await;
    let plan = async |home: &str, hook: &str| {
        let mut states = states.clone();
        states[0].content = states[0]
            .content
            .replace(&unconfined.fill("@/home"), &world.fill(home));
        let hooks = Some(world.hooks(&spec.context, hook).await);
        let files = Files {
            states,
            hooks,
            plan: None,
        };
        succeeded(world.runner.run(&spec, files, io()).await)
            .report
            .output
    };
    assert_has(
        &plan("@/home", "git config --global user.name x").await,
        "No changes",
    );
    assert_has(
        &plan("@/home", "mkdir ~/.kube; touch ~/.kube/config").await,
        "No changes",
    );
    // As when the project has been moved.
    assert_has(
        &plan("@/data/tmp/0123456789ab/home", "touch ~/.tool").await,
        "No changes",
    );
    assert_has(
        &plan("@/home", "touch ~/.tool").await,
        "a hook or a step has written ~/.tool",
    );
}

#[tokio::test]
async fn tools_can_add_to_the_operators_folders_and_find_what_they_added() {
    let world = World::with(&[], |root, options| {
        let [tools, home] = ["home/.tools", "home"].map(|it| root.join(it).display().to_string());
        options.env[0].1.push_str(&format!(":{tools}/bin"));
        options.env.push(("TOOLS".into(), tools));
        options.env.push(("TF_VAR_key".into(), home + "/key"));
    });
    write(
        &world.root.join("home/.tools/bin/old"),
        "#!/bin/sh\necho old\n",
    );
    write(&world.root.join("home/.cache/helm/index"), "index\n");
    let script = "sed s/old/new/ $TOOLS/bin/old > $TOOLS/bin/new; chmod +x ~/.tools/bin/new; old; new; \
        echo more >> ~/.cache/helm/index; cat ~/.cache/helm/index; echo $TF_VAR_key";
    assert_eq!(
        succeeded(
            world
                .run(&world.scripted(vec![world.sh(script)]).await)
                .await
        )
        .report
        .output,
        world.fill("old\nnew\nindex\nmore\n@/home/key")
    );
    assert!(!world.root.join("home/.tools/bin/new").exists());
}

#[tokio::test]
async fn ssh_takes_its_keys_and_hosts_from_the_runs_home() {
    let world = World::new();
    let script = "mkdir ~/.ssh; touch ~/.ssh/id_ed25519; printf 'Host a.invalid\\n IdentityFile ~/.ssh/deploy' > ~/.ssh/config; \
        ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/deploy; \
        ssh -v -o ProxyCommand=false a.invalid 2>&1 | grep -c \"identity file $HOME/.ssh/deploy type 3\"; \
        ssh -G a.invalid 2>/dev/null | grep -c -e \"^userknownhostsfile $HOME/.ssh/known_hosts \" -e '/.ssh/id_ed25519$'";
    let spec = world.scripted(vec![world.sh(script)]).await;
    assert_eq!(succeeded(world.run(&spec).await).report.output, "1\n2");
}

#[tokio::test]
async fn a_denied_write_names_the_flag_that_opens_the_folder() {
    let world = World::new();
    fs::create_dir(world.root.join("home/state")).unwrap();
    let source =
        "terraform {\n  backend \"local\" {\n    path = \"@/home/state/a.tfstate\"\n  }\n}\n";
    let spec = world.spec(&[("a/main.tf", source)]).await;
    assert_has(
        &failure(&world.run(&spec).await),
        &world.fill("--sandbox-allow-write=@/home/state"),
    );

    let innocent = world.sh("echo '@/scratch/x: Permission denied'; false");
    assert!(!failure(&world.run(&world.scripted(vec![innocent]).await).await).contains("sandbox"));
}

#[tokio::test]
async fn a_change_of_mode_brings_back_no_old_bytes() {
    let world = World::new();
    write(&world.root.join("home/.aws/credentials"), "old\n");
    let mut spec = world
        .spec(&[
            ("a/conf", "template\n"),
            ("a/go", "cat conf ~/.aws/credentials"),
        ])
        .await;
    spec.workflow = Some(Workflow {
        plan: vec![world.sh("chmod 600 ~/.aws/credentials")],
        apply: vec![world.sh("./go; stat -c %a ~/.aws/credentials")],
        ..Default::default()
    });
    let planned = succeeded(world.run_after("echo filled > a/conf", &spec, None).await);
    write(&world.root.join("home/.aws/credentials"), "new\n");
    let applied = world
        .run_after("chmod -R u+x a", &spec, Some(&planned))
        .await;
    assert_eq!(succeeded(applied).report.output, "filled\nnew\n600");
}
