//! The chart on a real control plane, and the compose file: each one's settings serve a pull request.

mod control;
mod from_atlantis;
mod jobs;
mod kubelet;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use anyhow::Context;
use landfall_testbed::{
    API_SECRET, Launch, eventually,
    hub::{BOT, TOKEN, WEBHOOK_SECRET},
    output,
};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use self::{
    control::{Control, PATIENCE, helm},
    jobs::Jobs,
    kubelet::{Kubelet, environment, text},
};
use crate::{daemon::REPOSITORY, harness::*};

const KEY: &str = "a-key-for-the-tests-0123456789abcdef";

/// A server with these settings alone. Only its port, and the address made from that, are the test's.
fn launch<'w>(world: &'w Scene, args: &Value, env: BTreeMap<String, String>) -> Launch<'w> {
    assert_eq!(*args, json!(["server"]));
    let usual = "gh-hostname gh-user repo-allowlist data-dir database-url tf-download ATLANTIS_GH_TOKEN \
                 ATLANTIS_GH_WEBHOOK_SECRET ATLANTIS_API_SECRET ATLANTIS_ENCRYPTION_KEY";
    let launch = usual
        .split_whitespace()
        .fold(world.server().own_disk(), Launch::without);
    env.into_iter()
        .fold(launch, |launch, (name, value)| launch.env(&name, value))
}

fn plan_and_apply(world: &Scene, dir: &str) -> Result<()> {
    let pull = world.open([world.main_tf(dir, "one")])?;
    assert_says(&pull.news()?, ["1 to add"]);
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    Ok(())
}

/// The Deployment's pod, once the cluster has admitted one with this label.
fn replica<'w>(world: &'w Scene, control: &Control, revision: &str) -> Result<Launch<'w>> {
    let pod = eventually("a pod to be admitted", PATIENCE, || {
        Ok(control.pods(&format!("revision={revision}"))?.pop())
    })?;
    control.mount_account(
        text(&pod["spec"]["serviceAccountName"]),
        &world.scratch("account"),
    )?;
    Ok(launch(
        world,
        &pod["spec"]["containers"][0]["args"],
        environment(control, &pod, &world.scratch(""))?,
    ))
}

/// Stands in for the Service: passes each connection to the next replica that takes it.
fn service(control: &Control, replicas: Arc<Mutex<Vec<String>>>) -> Result<String> {
    let listener = control.runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    control.runtime.spawn(async move {
        while let Ok((mut caller, _)) = listener.accept().await {
            replicas.lock().unwrap().reverse();
            let urls = replicas.lock().unwrap().clone();
            tokio::spawn(async move {
                for url in urls {
                    if let Ok(mut replica) =
                        TcpStream::connect(url.trim_start_matches("http://")).await
                    {
                        return drop(
                            tokio::io::copy_bidirectional(&mut caller, &mut replica).await,
                        );
                    }
                }
            });
        }
    });
    Ok(url)
}

#[test]
fn the_chart_installs_upgrades_and_runs_jobs() -> Result<()> {
    install_and_upgrade(|jobs| {
        jobs.each_stage_has_its_own_account_and_no_secret_of_the_server()?;
        jobs.a_rule_gives_its_pod_a_renewed_token_and_its_secrets()?;
        jobs.an_apply_outlives_every_replica_and_is_taken_once()?;
        jobs.an_evicted_apply_is_reported_and_not_repeated()?;
        jobs.an_outcome_is_taken_after_the_cluster_has_given_its_pod_up()?;
        jobs.a_plan_moves_to_another_pod_and_can_be_cancelled()?;
        jobs.a_plan_that_runs_out_of_memory_says_so_and_is_not_repeated()?;
        jobs.jobs_do_what_commands_by_hand_do()?;
        jobs.a_pod_that_never_comes_costs_no_plan()?;
        jobs.flags_choose_the_pod_and_how_long_it_may_take(replica(
            jobs.world,
            jobs.control,
            "second",
        )?)
    })
}

#[test]
#[ignore = "takes six minutes"]
fn a_pod_that_falls_silent() -> Result<()> {
    install_and_upgrade(|jobs| jobs.a_silent_apply_is_given_up_and_still_heard_later())
}

/// From one replica on SQLite to two that run Jobs.
fn install_and_upgrade(scenarios: impl FnOnce(&Jobs) -> Result<()>) -> Result<()> {
    let world = Scene::on(true)?;
    let control = Control::start(world.root().join("control"))?;
    let github = json!({"github_token": TOKEN, "github_secret": *WEBHOOK_SECRET});
    control.call(
        Method::POST,
        "secrets",
        &json!({"metadata": {"name": "github"}, "stringData": github}),
    )?;
    let mut values = json!({
        "orgAllowlist": "localhost/acme/*",
        "github": {"user": BOT, "hostname": world.hub.hostname},
        "api": {"secret": *API_SECRET},
        "atlantisDataDirectory": world.data_dir(),
        "podTemplate": {"labels": {"revision": "first"}},
        "environment": {
            "ATLANTIS_TF_DOWNLOAD": false,
            "ATLANTIS_IDENTITY_TOKEN_LIFETIME": "3s",
            "ATLANTIS_KUBERNETES_URL": control.url,
            "ATLANTIS_KUBERNETES_ACCOUNT_DIR": world.scratch("account"),
        },
    });
    control.install("landfall", "sqlite", &values)?;
    let alone = replica(&world, &control, "first")?.start()?;
    plan_and_apply(&world, "first")?;
    assert!(alone.disk.join("landfall.db").exists());
    alone.kill();

    // This cluster knows no custom resources.
    let off = json!({"enabled": false});
    let built_in = json!({"route": {"main": off}, "servicemonitor": off, "podMonitor": off, "autoscaling": {"kind": "hpa"}});
    control.install("everything", "everything", &built_in)?;
    eventually("its pod", PATIENCE, || {
        Ok(control.pods("app.kubernetes.io/instance=everything")?.pop())
    })?;

    let urls = Arc::new(Mutex::new(Vec::new()));
    let nowhere = json!({"nodeSelector": {"pool": "none"}});
    let templates = json!({"apply": {"environment": {"STAGE": "apply"}}, "nowhere": nowhere, "stuck": nowhere, "prod": {}});
    values["executor"] = json!({"type": "kubernetes", "serverUrl": service(&control, urls.clone())?, "templates": templates});
    values["database"] = json!({"url": world.database_url});
    values["encryption"] = json!({"key": KEY});
    values["repoConfig"] = jobs::repo_config(&world)?.to_string().into();
    let refusal = control.install("landfall", "sqlite", &values).unwrap_err();
    assert_says(&format!("{refusal:#}"), ["this release is on SQLite"]);
    let mut moving = values.clone();
    moving["database"]["takeOver"] = true.into();
    control.install("landfall", "sqlite", &moving)?;
    let mover = control.get("/apis/apps/v1/namespaces/infra/deployments/landfall")?["spec"].take();
    assert!(
        mover["replicas"] == 1 && mover["strategy"]["type"] == "Recreate",
        "{mover}"
    );
    assert_says(
        &mover.to_string(),
        [r#""claimName":"landfall-data""#, "ATLANTIS_DATABASE_URL"],
    );

    values["podTemplate"]["labels"]["revision"] = "second".into();
    control.install("landfall", "sqlite", &values)?;
    assert_eq!(
        control.get("/apis/apps/v1/namespaces/infra/deployments/landfall")?["spec"]["replicas"],
        2
    );
    control
        .get("persistentvolumeclaims/landfall-data")
        .context("the upgrade must not delete SQLite's volume")?;
    let first = replica(&world, &control, "second")?.start()?;
    // Either may sign a run's token, and the address is its issuer.
    let second = replica(&world, &control, "second")?.flag("atlantis-url", &first.url);
    let replicas = [first, second.start()?];
    urls.lock()
        .unwrap()
        .extend(replicas.iter().map(|replica| replica.url.clone()));

    fs::create_dir(world.scratch("entrypoint.d"))?;
    for (number, mode) in [(10, 0o755), (2, 0o755), (3, 0o644)] {
        let script = world.scratch(&format!("entrypoint.d/{number}-note.sh"));
        fs::write(
            &script,
            format!(
                "#!/bin/sh\necho {number} >> {}\n",
                world.scratch("entered").display()
            ),
        )?;
        fs::set_permissions(script, fs::Permissions::from_mode(mode))?;
    }
    let kubelet = Kubelet::new(&control, &world);
    let jobs = Jobs {
        world: &world,
        control: &control,
        kubelet: &kubelet,
        replicas,
    };
    thread::scope(|scope| {
        let (_until_the_end, ended) = mpsc::channel::<()>();
        let kubelet = &kubelet;
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(150))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                kubelet.tend().unwrap();
            }
        });
        scenarios(&jobs)
    })
}

#[test]
fn the_chart_refuses_what_would_not_work() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (values, cause) in [
        (
            json!({"replicaCount": 2}),
            "more than one replica needs Postgres",
        ),
        (
            json!({"database": {"secretName": "postgres"}}),
            "Postgres needs encryption.key",
        ),
        (json!({"volumeClaim": {"enabled": false}}), "need a volume"),
        (
            json!({"servicemonitor": {"enabled": true}}),
            "in repoConfig",
        ),
        (json!({"redis": {"host": "redis"}}), "not kept in Redis"),
        (json!({"bitbucket": {"user": "bot"}}), "bitbucket"),
        (
            json!({"initConfig": {"enabled": true}}),
            "needs initConfig.script",
        ),
        (json!({"orgAllowList": "github.com/acme/*"}), "orgAllowList"),
        (
            json!({"executor": {"templates": {"plan": {"enviroment": {}}}}}),
            "enviroment",
        ),
    ] {
        let rendered = output(helm(folder.path(), "sqlite", &values)?.args(["template", "."]));
        assert_says(
            &rendered
                .err()
                .with_context(|| format!("{values} was taken"))?
                .to_string(),
            [cause],
        );
    }
    Ok(())
}

#[test]
fn the_executor_needs_a_service_account() -> Result<()> {
    let world = Scene::new()?;
    let launch = world
        .server()
        .flag("executor", "kubernetes")
        .flag("kubernetes-url", "https://127.0.0.1:1");
    let refusal = launch
        .flag("kubernetes-account-dir", world.scratch("none").display())
        .refusal()?;
    assert_says(&refusal, ["needs a service account", "none/token"]);
    Ok(())
}

#[test]
fn the_compose_files_replicas_share_their_work() -> Result<()> {
    let world = Scene::on(true)?;
    fs::copy(
        format!("{REPOSITORY}/docker-compose.yml"),
        world.scratch("docker-compose.yml"),
    )?;
    let mut filled = fs::read_to_string(format!("{REPOSITORY}/deploy/compose.env"))?;
    for (name, value) in [
        ("POSTGRES_PASSWORD", "the-databases-password"),
        ("ENCRYPTION_KEY", KEY),
        ("WEBHOOK_SECRET", *WEBHOOK_SECRET),
        ("API_SECRET", *API_SECRET),
        ("ATLANTIS_URL", "https://landfall.example.com"),
        ("ALLOWLIST", "localhost/acme/*"),
        ("GH_USER", BOT),
        ("GH_TOKEN", TOKEN),
    ] {
        filled = filled.replace(&format!("{name}=\n"), &format!("{name}={value}\n"));
    }
    fs::write(
        world.scratch(".env"),
        format!(
            "{filled}ATLANTIS_GH_HOSTNAME={}\nATLANTIS_TF_DOWNLOAD=false\n",
            world.hub.hostname
        ),
    )?;
    let mut compose = Command::new("docker-compose");
    compose
        .env_clear()
        .envs(world.env())
        .current_dir(world.scratch(""));
    let config: Value = serde_json::from_str(&output(compose.args(["config", "--format=json"]))?)?;

    let start = |name: &str| {
        let service = &config["services"][name];
        let mut env: BTreeMap<String, String> =
            serde_json::from_value(service["environment"].clone())?;
        assert_eq!(
            (&*env["POSTGRES_PASSWORD"], &*env["ATLANTIS_DATA_DIR"]),
            ("", text(&service["volumes"][0]["target"]))
        );
        // There is no container network, and no root to mount a volume in.
        let database = env.insert(
            "ATLANTIS_DATABASE_URL".into(),
            world.database_url.clone().context("no database")?,
        );
        assert_eq!(
            database.as_deref(),
            Some("postgres://landfall:the-databases-password@postgres:5432/landfall")
        );
        env.insert(
            "ATLANTIS_DATA_DIR".into(),
            world.data_dir().display().to_string(),
        );
        launch(&world, &service["command"], env).start()
    };
    let first = start("landfall-1")?;
    let pull = world.open([world.main_tf("net", "one")])?;
    assert_says(&pull.news()?, ["1 to add"]);
    start("landfall-2")?;
    first.kill();
    assert_says(&pull.say("atlantis apply")?, ["Apply complete!"]);
    Ok(())
}
