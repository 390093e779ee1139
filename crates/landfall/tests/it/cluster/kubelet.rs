//! Stands in for a node: runs the pod of each Job as a local process, with a disk and process ids of its own.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::Command,
    sync::{Mutex, MutexGuard},
};

use anyhow::{Context, Result};
use landfall_testbed::{World, output};
use reqwest::Method;
use serde_json::{Value, json};

use super::control::Control;
use crate::{
    daemon::{Daemon, REPOSITORY},
    harness::BINARY,
};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The variables of a pod's container. A ConfigMap's file is written into `folder`, and they name it there.
pub fn environment(
    control: &Control,
    pod: &Value,
    folder: &Path,
) -> Result<BTreeMap<String, String>> {
    let container = &pod["spec"]["containers"][0];
    let mut env = BTreeMap::new();
    for variable in items(&container["env"]) {
        let mut value = match &variable["valueFrom"]["secretKeyRef"] {
            Value::Null => text(&variable["value"]).to_owned(),
            secret => control.secret(text(&secret["name"]), text(&secret["key"]))?,
        };
        if let Some(mount) = items(&container["volumeMounts"])
            .find(|it| it["mountPath"] == value && it["subPath"].is_string())
        {
            let volume = items(&pod["spec"]["volumes"])
                .find(|it| it["name"] == mount["name"])
                .context("no such volume")?;
            let map = control.get(&format!(
                "configmaps/{}",
                text(&volume["configMap"]["name"])
            ))?;
            let key = text(&mount["subPath"]);
            fs::write(folder.join(key), text(&map["data"][key]))?;
            value = folder.join(key).display().to_string();
        }
        env.insert(text(&variable["name"]).to_owned(), value);
    }
    Ok(env)
}

pub struct Container {
    pub pod: Value,
    pub env: BTreeMap<String, String>,
    process: Daemon,
    has_ended: bool,
}

pub struct Kubelet<'a> {
    control: &'a Control,
    world: &'a World,
    containers: Mutex<Vec<Container>>,
}

impl<'a> Kubelet<'a> {
    pub fn new(control: &'a Control, world: &'a World) -> Self {
        Self {
            control,
            world,
            containers: Mutex::default(),
        }
    }

    /// All that it has started, oldest first.
    pub fn containers(&self) -> MutexGuard<'_, Vec<Container>> {
        self.containers.lock().unwrap()
    }

    /// Starts new pods, and reports those that have ended. One that asks for a node by label stays pending.
    pub fn tend(&self) -> Result<()> {
        for pod in self.control.pods("app.kubernetes.io/component=run")? {
            let mut containers = self.containers();
            let is_known = containers
                .iter()
                .any(|known| known.pod["metadata"]["uid"] == pod["metadata"]["uid"]);
            // Its Secret may be a moment behind.
            if !is_known
                && pod["spec"]["nodeSelector"].is_null()
                && let Ok(env) = environment(self.control, &pod, &self.world.scratch(""))
            {
                self.report(&pod, json!({"phase": "Running"}), json!({"running": {}}))?;
                let process = self.spawn(&pod, &env, text(&pod["metadata"]["name"]))?;
                containers.push(Container {
                    pod,
                    env,
                    process,
                    has_ended: false,
                });
            }
        }
        for container in self
            .containers()
            .iter_mut()
            .filter(|container| !container.has_ended)
        {
            if let Some(exit) = container.process.child.try_wait()? {
                container.has_ended = true;
                let phase = json!({"phase": if exit.success() { "Succeeded" } else { "Failed" }});
                self.report(
                    &container.pod,
                    phase,
                    json!({"terminated": {"exitCode": exit.code().unwrap_or(137)}}),
                )?;
            }
        }
        Ok(())
    }

    /// Goes through the image's entry point, less its tini.
    pub fn spawn(&self, pod: &Value, env: &BTreeMap<String, String>, name: &str) -> Result<Daemon> {
        let container = &pod["spec"]["containers"][0];
        let disk = self.world.root().join(name);
        let data = items(&container["volumeMounts"])
            .find(|mount| mount["name"] == "landfall-data")
            .context("no disk")?;
        fs::create_dir(&disk)?;
        let mut command = Command::new("unshare");
        command.args([
            "--map-root-user",
            "--mount",
            "--pid",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
        ]);
        command
            .args([r#"mount --bind "$1" "$2" && shift 2 && exec "$@""#, "sh"])
            .arg(&disk)
            .arg(text(&data["mountPath"]));
        command
            .arg("bash")
            .arg(format!("{REPOSITORY}/deploy/docker-entrypoint.sh"))
            .args(items(&container["args"]).map(text));
        let path = format!(
            "{}:{}",
            Path::new(BINARY).with_file_name("").display(),
            std::env::var("PATH")?
        );
        command
            .env_clear()
            .envs(self.world.env())
            .env("PATH", path)
            .envs(env)
            .current_dir(self.world.root());
        command.env(
            "LANDFALL_ENTRYPOINT_DIR",
            self.world.scratch("entrypoint.d"),
        );
        Daemon::start(&mut command, disk.with_added_extension("log"))
    }

    /// Signals the newest pod's first process. Draining its node sends `TERM`.
    pub fn signal_newest(&self, signal: &str) -> Result<()> {
        let outer = self
            .containers()
            .last()
            .context("no pod")?
            .process
            .child
            .id();
        let first = fs::read_to_string(format!("/proc/{outer}/task/{outer}/children"))?;
        output(Command::new("sh").args(["-c", r#"kill -s "$1" "$2""#, "sh", signal, first.trim()]))
            .map(drop)
    }

    /// Kills the newest pod, as a node that is short of memory does.
    pub fn evict_newest(&self) -> Result<()> {
        self.kill_newest(
            json!({"phase": "Failed", "reason": "Evicted"}),
            json!({"exitCode": 137}),
        )
    }

    /// Kills the newest pod, as the kernel does at the pod's own memory limit.
    pub fn starve_newest(&self) -> Result<()> {
        self.kill_newest(
            json!({"phase": "Failed"}),
            json!({"exitCode": 137, "reason": "OOMKilled"}),
        )
    }

    fn kill_newest(&self, status: Value, end: Value) -> Result<()> {
        let mut containers = self.containers();
        let container = containers.last_mut().context("no pod")?;
        container.process.child.kill()?;
        container.has_ended = true;
        self.report(&container.pod, status, json!({"terminated": end}))
    }

    /// Silences the newest pod until `CONT`, and deletes it, as for a node that is cut off.
    pub fn disown_newest(&self) -> Result<()> {
        self.signal_newest("STOP")?;
        let mut containers = self.containers();
        let container = containers.last_mut().context("no pod")?;
        container.has_ended = true;
        let path = format!("pods/{}", text(&container.pod["metadata"]["name"]));
        self.control
            .call(Method::DELETE, &path, &Value::Null)
            .map(drop)
    }

    fn report(&self, pod: &Value, mut status: Value, state: Value) -> Result<()> {
        status["containerStatuses"] =
            json!([{"name": pod["spec"]["containers"][0]["name"], "state": state}]);
        let path = format!("pods/{}/status", text(&pod["metadata"]["name"]));
        self.control
            .call(Method::PATCH, &path, &json!({"status": status}))
            .map(drop)
    }
}
