use super::*;

/// The commands that succeed in a run.
async fn allowed(world: &World, commands: &[&str]) -> Vec<String> {
    let attempt = |(index, command)| format!("({command}) > /dev/null 2>&1 && echo {index}; ");
    let script: String = commands.iter().enumerate().map(attempt).collect();
    let outcome = succeeded(
        world
            .run(&world.scripted(vec![world.sh(&(script + "true"))]).await)
            .await,
    );
    outcome
        .report
        .output
        .lines()
        .map(|index| commands[index.parse::<usize>().unwrap()].to_owned())
        .collect()
}

async fn populated(flags: Tree<'_>) -> World {
    let world = World::with(flags, |root, options| {
        options.secret_files = vec![
            root.join("config.yaml"),
            root.join("home/.config/landfall/key"),
        ];
    });
    world.runner.keep_read_only([world.root.join("policies")]);
    let files = [
        "config.yaml",
        "home/.config/landfall/key",
        "home/.aws/config",
        "home/notes/x",
        "policies/p.rego",
        "data/landfall.db",
        "data/keys/k",
        "data/shared.tfvars",
        "data/mirrors/other/HEAD",
    ];
    files
        .iter()
        .for_each(|name| write(&world.root.join(name), "text"));
    let other = world.runner.checkout(&world.push(2, &[]).await, None).await;
    // As though it were still in use.
    std::mem::forget(other.unwrap());
    world
}

const GUARDED: [&str; 15] = [
    "cat @/config.yaml",
    "ln -s @/config.yaml link && cat link",
    "ln @/config.yaml hard",
    "cat ~/.config/landfall/key",
    "cat @/data/landfall.db",
    "cat @/data/keys/k",
    "cat @/data/mirrors/other/HEAD",
    "cat @/data/repos/acme/infra/2/default/README.md",
    "ls @/data/tmp",
    "touch $(cat ../.git/objects/info/alternates)/new",
    "touch @/data/shims/new",
    "touch @/bin/new",
    "echo x >> @/policies/p.rego",
    "echo x >> @/home/.aws/config",
    "echo x >> ~/notes/x",
];

#[tokio::test]
async fn a_run_cannot_reach_the_servers_files_or_shared_code() {
    assert_eq!(allowed(&populated(&[]).await, &GUARDED).await, [""; 0]);
    // The same commands do work without the sandbox.
    let unconfined = populated(&[("sandbox", "off")]).await;
    assert_eq!(allowed(&unconfined, &GUARDED).await, GUARDED);
    assert_has(&unconfined.runner.notes()[0], "--sandbox=off");
}

#[tokio::test]
async fn a_run_cannot_look_into_the_server_or_signal_it() {
    assert_eq!(
        allowed(
            &World::new(),
            &[
                "cat /proc/$PPID/environ",
                "ls /proc/$PPID/cwd/",
                "kill -0 $PPID"
            ]
        )
        .await,
        [""; 0]
    );
}

#[tokio::test]
async fn ordinary_work_is_possible() {
    let ordinary = [
        "cat ~/.aws/config ~/notes/x @/policies/p.rego @/data/shared.tfvars /etc/passwd",
        "mkdir ~/.aws/cache ~/.cache && echo x >> ~/.aws/config && git config --global user.name x",
        "mv $(mktemp) @/scratch/state && echo x > /dev/stderr && head -c1 /dev/urandom",
        "mkdir x && mv x ../y && git log",
    ];
    let world = populated(&[]).await;
    assert_eq!(allowed(&world, &ordinary).await, ordinary);
    assert_eq!(world.read("home/.aws/config"), "text");
    assert!(world.runner.notes().is_empty());
}

#[tokio::test]
async fn a_link_that_a_run_leaves_does_not_mislead_the_server() {
    let world = populated(&[]).await;
    let links = "ln -s @/data/keys/k $PLANFILE; ln -s @/data/keys/k terraform.tfstate";
    let outcome = world
        .run(&world.scripted(vec![world.sh(links)]).await)
        .await;
    let pieces = outcome.bundle.as_ref().unwrap().pieces();
    assert!(
        pieces
            .iter()
            .all(|it| !it.read().unwrap().starts_with(b"text"))
    );
    assert!(outcome.states.is_empty());
    let applied = world.apply(&world.spec(&[]).await, &outcome).await;
    assert!(matches!(applied.report.end, End::PlanAgain { .. }));
}

#[tokio::test]
async fn secrets_stay_out_of_the_environment_and_the_output() {
    let flags = [
        ("run-env-passthrough", "GITHUB_TOKEN"),
        ("tfe-token", "tfe-0123456789"),
        ("write-git-creds", "true"),
        ("gh-user", "bot"),
    ];
    let world = World::with(&flags, |_, options| {
        options.env.extend(
            [("GITHUB_TOKEN", TOKEN), ("COPY", TOKEN), ("KEPT", "yes")]
                .map(|(name, value)| (name.into(), value.into())),
        );
    });
    let script = "echo $KEPT-$COPY-$ATLANTIS_GH_TOKEN-$GITHUB_TOKEN; grep token ~/.terraformrc; \
        printf token-01; sleep 0.1; printf '23\\033[0m456789\\n'; \
        printf 'url=https://forge.test\\n' | git credential fill | grep password; git ls-remote --get-url ssh://git@forge.test/a/b";
    let spec = world.scripted(vec![world.sh(script)]).await;
    let remote = GitRemote {
        url: "https://forge.test/acme/infra.git".into(),
        user: "x".into(),
        token: Secret::new("read-only-token"),
    };
    let (log, mut lines) = tokio::sync::mpsc::channel(100);
    let outcome = world
        .runner
        .run(
            &spec,
            Files::default(),
            Io {
                log,
                git_credentials: Some(tokio::sync::watch::channel(remote).1),
                ..io()
            },
        )
        .await;
    let expected = "yes---<redacted>\n  token = \"<redacted>\"\n<redacted>\npassword=<redacted>\nhttps://forge.test/a/b";
    assert_eq!(succeeded(outcome).report.output, expected);
    let log: Vec<u8> = std::iter::from_fn(|| lines.try_recv().ok())
        .flatten()
        .collect();
    assert_eq!(String::from_utf8(log).unwrap().trim_end(), expected);
    assert_has(&world.runner.notes()[0], "personal token");
}

#[tokio::test]
async fn a_renewed_token_reaches_a_step_that_is_running_and_is_masked() {
    let world = World::with(&[("write-git-creds", "true")], |_, _| {});
    let script = "touch @/scratch/reached; until grep -q second ~/.git-credentials; do sleep 0.05; done; \
        cat ~/.git-credentials";
    let spec = world.scripted(vec![world.sh(script)]).await;
    let remote = |token| GitRemote {
        url: "https://forge.test/acme/infra.git".into(),
        user: "x".into(),
        token: Secret::new(token),
    };
    let (renew, renewals) = tokio::sync::watch::channel(remote("the-first-token"));
    let io = Io {
        git_credentials: Some(renewals),
        ..io()
    };
    let (outcome, ()) = tokio::join!(world.runner.run(&spec, Files::default(), io), async {
        eventually("the step", || world.root.join("scratch/reached").exists()).await;
        renew.send_replace(remote("the-second-token"));
    });
    assert_eq!(
        succeeded(outcome).report.output,
        "https://<redacted>@forge.test"
    );
}
