//! From the operator's pod template to a Job that runs once.

use std::path::Path;

use k8s_openapi::api::{batch::v1::Job, core::v1};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta},
};
use landfall_core::{ProjectId, ScopeId, Secret};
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
    pub scope: &'a ScopeId,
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
    pub(crate) fn manifest(&self, mut pod: Value) -> Option<DynamicObject> {
        let name = name(self.id);
        let container = pod.pointer_mut("/spec/containers/0")?;
        container["args"] = json!(["pod"]);
        push(
            &mut container["env"],
            json!({"name": URL_VARIABLE, "value": format!("{}/pods/{}", self.server_url, self.id)}),
        );
        let ticket = json!({"secretKeyRef": {"name": name, "key": "ticket"}});
        push(
            &mut container["env"],
            json!({"name": TICKET_VARIABLE, "valueFrom": ticket}),
        );
        let mounts = &mut container["volumeMounts"];
        let data_dir = self.data_dir.to_str()?;
        if !mounts
            .as_array()
            .into_iter()
            .flatten()
            .any(|mount| mount["mountPath"] == data_dir)
        {
            push(
                mounts,
                json!({"name": "landfall-data", "mountPath": data_dir}),
            );
            push(
                &mut pod["spec"]["volumes"],
                json!({"name": "landfall-data", "emptyDir": {}}),
            );
        }
        pod["spec"]["restartPolicy"] = "Never".into();
        let mut job = DynamicObject::new(&name, &ApiResource::erase::<Job>(&()));
        job.metadata.labels = serde_json::from_value(pod["metadata"]["labels"].clone()).ok();
        let annotations = [
            ("landfall/pull", self.scope.to_string()),
            ("landfall/project", self.project.to_string()),
        ];
        job.metadata.annotations = Some(
            annotations
                .map(|(key, value)| (key.to_owned(), value))
                .into(),
        );
        Some(job.data(json!({"spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": KEPT_FOR, "template": pod}})))
    }

    /// The ticket stays out of the Job, which more people can read. `owner` is the Job as the cluster has it.
    pub(crate) fn secret(&self, owner: &DynamicObject) -> v1::Secret {
        let owner_references = Some(
            owner
                .owner_ref(&ApiResource::erase::<Job>(&()))
                .into_iter()
                .collect(),
        );
        v1::Secret {
            metadata: ObjectMeta {
                name: Some(name(self.id)),
                owner_references,
                ..ObjectMeta::default()
            },
            immutable: Some(true),
            string_data: Some([("ticket".to_owned(), self.ticket.expose().to_owned())].into()),
            ..v1::Secret::default()
        }
    }
}
