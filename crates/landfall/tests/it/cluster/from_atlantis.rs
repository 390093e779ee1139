//! A values file of Atlantis's chart means here what it meant there.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use anyhow::{Context, Result};
use landfall_testbed::output;
use serde_json::{Value, json};

use super::{
    control::Control,
    kubelet::{items, text},
};

#[test]
fn values_carry_over() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let control = Control::start(folder.path().join("control"))?;
    the_service_account_keeps_its_name(&control)?;
    the_service_leads_through_a_proxy(&control)?;
    runs_go_round_the_proxy(&control)?;
    files_and_programs_can_be_found(&control)?;
    the_images_home_shows(&control)?;
    a_container_may_ask_for_root(&control)
}

/// One whose objects have the release's name.
struct Release<'a> {
    control: &'a Control,
    name: &'a str,
    pod: Value,
}

impl<'a> Release<'a> {
    fn install(control: &'a Control, name: &'a str, mut values: Value) -> Result<Self> {
        values["fullnameOverride"] = name.into();
        control.install(name, "sqlite", &values)?;
        let pod = pod_of(control, name)?;
        Ok(Self { control, name, pod })
    }

    fn spec(&self, api: &str, kind: &str) -> Result<Value> {
        let path = format!("{api}/namespaces/infra/{kind}/{}", self.name);
        Ok(self.control.get(&path)?["spec"].take())
    }

    fn variable(&self, name: &str) -> &Value {
        &find(&self.pod["containers"][0]["env"], "name", name)["value"]
    }

    fn mount(&self, path: &str) -> &Value {
        let mounts = &self.pod["containers"][0]["volumeMounts"];
        find(mounts, "mountPath", path)
    }
}

const NETWORKING: &str = "/apis/networking.k8s.io/v1";

fn pod_of(control: &Control, name: &str) -> Result<Value> {
    let path = format!("/apis/apps/v1/namespaces/infra/deployments/{name}");
    Ok(control.get(&path)?["spec"]["template"]["spec"].take())
}

fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    items(list)
        .find(|item| item[key] == value)
        .unwrap_or(&Value::Null)
}

fn each(list: &Value, key: &str) -> Value {
    items(list).map(|item| item[key].clone()).collect()
}

fn the_service_account_keeps_its_name(control: &Control) -> Result<()> {
    let earlier = json!({"serviceAccount": {"name": "old-landfall"}});
    control.install("old", "sqlite", &earlier)?;
    for (release, deployment, account) in [
        ("atlantis", "atlantis-landfall", "atlantis"),
        ("prod", "prod-landfall", "prod-atlantis"),
        ("landfall", "landfall", "landfall"),
        ("old", "old-landfall", "old-landfall"),
    ] {
        control.install(release, "sqlite", &json!({}))?;
        assert_eq!(pod_of(control, deployment)?["serviceAccountName"], account);
        control.get(&format!("serviceaccounts/{account}"))?;
    }

    let paths = json!([
        {"path": "/events", "service": "atlantis", "port": 80},
        {"path": "/", "service": "sign-in", "port": 4180},
    ]);
    control.install("atlantis", "sqlite", &json!({"ingress": {"paths": paths}}))?;
    assert_eq!(
        pod_of(control, "atlantis-landfall")?["serviceAccountName"],
        "atlantis"
    );
    let ingress = control.get(&format!(
        "{NETWORKING}/namespaces/infra/ingresses/atlantis-landfall"
    ))?;
    let backends = each(&ingress["spec"]["rules"][0]["http"]["paths"], "backend");
    assert_eq!(
        each(&backends, "service"),
        json!([
            {"name": "atlantis-landfall", "port": {"number": 80}},
            {"name": "sign-in", "port": {"number": 4180}},
        ])
    );
    Ok(())
}

fn proxy() -> Value {
    json!([{"name": "proxy", "image": "proxy", "ports": [{"name": "http", "containerPort": 4180}]}])
}

fn the_service_leads_through_a_proxy(control: &Control) -> Result<()> {
    let proxied = |port: u16, service: Value| json!({"containerPort": port, "service": service, "extraContainers": proxy()});
    let metrics = json!([{"name": "metrics", "port": 90, "targetPort": 9090}]);
    // The server's port, the Service's targets, and the ports that the policy opens.
    for (values, expected) in [
        (json!({}), json!(["4141", [4141], [4141]])),
        (
            json!({"containerPort": 8080}),
            json!(["8080", [8080], [8080]]),
        ),
        (
            json!({"service": {"targetPort": 8081}}),
            json!(["8081", [8081], [8081]]),
        ),
        (
            proxied(4142, json!({})),
            json!(["4142", [4141], [4142, 4141]]),
        ),
        (
            proxied(4141, json!({"targetPort": "http"})),
            json!(["4141", ["http"], [4141, "http"]]),
        ),
        (
            proxied(4141, json!({"targetPort": 4180, "extraPorts": metrics})),
            json!(["4141", [4180, 9090], [4141, 4180, 9090]]),
        ),
    ] {
        let release = Release::install(control, "ports", values.clone())?;
        let policy = release.spec(NETWORKING, "networkpolicies")?;
        let found = json!([
            release.variable("ATLANTIS_PORT"),
            each(&release.spec("/api/v1", "services")?["ports"], "targetPort"),
            each(&policy["ingress"][0]["ports"], "port"),
        ]);
        assert_eq!(found, expected, "{values}");
        // A name stands for the pod's first port that has it.
        assert_eq!(
            each(&release.pod["containers"][0]["ports"], "name"),
            json!(["atlantis"])
        );
    }
    Ok(())
}

fn runs_go_round_the_proxy(control: &Control) -> Result<()> {
    let values = json!({
        "containerPort": 4141,
        "service": {"targetPort": 4180},
        "extraContainers": proxy(),
        "executor": {"type": "kubernetes"},
    });
    let release = Release::install(control, "jobs", values)?;
    assert_eq!(
        release.variable("ATLANTIS_POD_SERVER_URL"),
        "http://jobs-direct.infra.svc:80"
    );
    let direct = control.get("services/jobs-direct")?["spec"].take();
    assert_eq!(direct["ports"][0]["targetPort"], 4141);
    assert_eq!(
        direct["selector"],
        release.spec("/api/v1", "services")?["selector"]
    );
    Ok(())
}

fn files_and_programs_can_be_found(control: &Control) -> Result<()> {
    let script = "#!/bin/sh\ncp /bin/tool \"$INIT_SHARED_DIR\"\n";
    let values = json!({
        "aws": {"credentials": "[default]", "config": "[profile prod]", "directory": "/etc/aws"},
        "serviceAccountSecrets": {"google": "e30="},
        "gitconfig": "[core]",
        "gitconfigReadOnly": false,
        "extraPath": "/tools",
        "initConfig": {"enabled": true, "script": script},
        "enableKubernetesBackend": true,
    });
    let release = Release::install(control, "files", values)?;
    for (path, content) in [
        (
            text(release.variable("AWS_SHARED_CREDENTIALS_FILE")),
            "[default]",
        ),
        (text(release.variable("AWS_CONFIG_FILE")), "[profile prod]"),
        ("/etc/google/service-account.json", "{}"),
        ("/etc/.gitconfig", "[core]"),
    ] {
        let key = text(&release.mount(path)["subPath"]);
        assert_eq!(control.secret("files", key)?, content);
    }

    assert!(text(release.variable("PATH")).starts_with("/tools:/plugins:/usr/local/sbin:"));
    let mounts = &find(&release.pod["initContainers"], "name", "init-config")["volumeMounts"];
    assert_eq!(
        find(mounts, "mountPath", "/plugins")["name"],
        release.mount("/plugins")["name"]
    );
    let key = text(&find(mounts, "mountPath", "/init-config.sh")["subPath"]);
    assert_eq!(control.get("configmaps/files")?["data"][key], script);

    let plain = Release::install(control, "files", json!({}))?;
    assert!(plain.variable("PATH").is_null() && plain.variable("AWS_CONFIG_FILE").is_null());
    Ok(())
}

fn the_images_home_shows(control: &Control) -> Result<()> {
    let writable = json!({"containerSecurityContext": {"readOnlyRootFilesystem": false}});
    let release = Release::install(control, "home", writable)?;
    assert!(release.mount("/home/atlantis").is_null() && release.pod["initContainers"].is_null());

    let release = Release::install(control, "home", json!({}))?;
    let copier = &release.pod["initContainers"][0];
    let target = &copier["volumeMounts"][0];
    assert_eq!(copier["image"], release.pod["containers"][0]["image"]);
    assert_eq!(target["name"], release.mount("/home/atlantis")["name"]);

    let (image, volume) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::create_dir(image.path().join(".tfenv"))?;
    let program = image.path().join(".tfenv/tfenv");
    fs::write(&program, "#!/bin/sh\necho found\n")?;
    fs::set_permissions(program, fs::Permissions::from_mode(0o755))?;
    let mut words = items(&copier["command"]).map(|word| {
        text(word)
            .replace(text(&target["mountPath"]), "\"$VOLUME\"")
            .replace("/home/atlantis", "\"$IMAGE\"")
    });
    let mut copy = Command::new(words.next().context("no command")?);
    copy.args(words)
        .envs([("IMAGE", image.path()), ("VOLUME", volume.path())]);
    // A pod's init containers run again when its node restarts.
    output(&mut copy)?;
    output(&mut copy)?;
    let copied = output(&mut Command::new(volume.path().join(".tfenv/tfenv")))?;
    assert_eq!(copied.trim(), "found");
    Ok(())
}

fn a_container_may_ask_for_root(control: &Control) -> Result<()> {
    let chown = json!({"name": "chown", "image": "alpine", "securityContext": {"runAsUser": 0}});
    for (values, is_refused) in [
        (json!({}), json!(true)),
        (json!({"initContainers": [chown]}), Value::Null),
        (
            json!({"statefulSet": {"securityContext": {"runAsUser": 0}}}),
            Value::Null,
        ),
    ] {
        let release = Release::install(control, "root", values)?;
        assert_eq!(release.pod["securityContext"]["runAsNonRoot"], is_refused);
    }
    Ok(())
}
