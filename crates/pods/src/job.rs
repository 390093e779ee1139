//! From the operator's pod template to a Job that runs once.

use std::path::Path;

use landfall_core::{ProjectId, PullId, Secret};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{TICKET_VARIABLE, URL_VARIABLE};

/// Seconds for which an ended pod can still be looked at.
const KEPT_FOR: u32 = 600;

pub struct NewJob<'a> {
    pub id: Uuid,
    /// The name of a `PodTemplate`.
    pub template: &'a str,
    pub ticket: &'a Secret,
    pub server_url: &'a str,
    pub data_dir: &'a Path,
    pub pull: &'a PullId,
    pub project: &'a ProjectId,
}

pub fn name(id: Uuid) -> String {
    format!("landfall-{}", id.simple())
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

impl NewJob<'_> {
    /// `None` if the template has no container. The first one is the run's.
    pub(crate) fn manifest(&self, mut pod: Value) -> Option<Value> {
        let name = name(self.id);
        let container = pod.pointer_mut("/spec/containers/0")?;
        container["args"] = json!(["pod"]);
        push(
            &mut container["env"],
            json!({"name": URL_VARIABLE, "value": format!("{}/pods/{}", self.server_url, self.id)}),
        );
        let ticket = json!({"secretKeyRef": {"name": name, "key": "ticket"}});
        push(&mut container["env"], json!({"name": TICKET_VARIABLE, "valueFrom": ticket}));
        let (mounts, data_dir) = (&mut container["volumeMounts"], self.data_dir.to_str()?);
        if !mounts.as_array().into_iter().flatten().any(|mount| mount["mountPath"] == data_dir) {
            push(mounts, json!({"name": "landfall-data", "mountPath": data_dir}));
            push(&mut pod["spec"]["volumes"], json!({"name": "landfall-data", "emptyDir": {}}));
        }
        pod["spec"]["restartPolicy"] = "Never".into();
        let annotations = json!({"landfall/pull": self.pull.to_string(), "landfall/project": self.project.to_string()});
        Some(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": pod["metadata"]["labels"], "annotations": annotations},
            "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": KEPT_FOR, "template": pod},
        }))
    }

    /// The ticket stays out of the Job, which more people can read. `owner` is the Job as the cluster has it.
    pub(crate) fn secret(&self, owner: &Value) -> Value {
        let name = name(self.id);
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": owner["metadata"]["uid"]});
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "immutable": true,
            "stringData": {"ticket": self.ticket.expose()},
        })
    }
}
