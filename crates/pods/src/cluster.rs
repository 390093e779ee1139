//! The few calls to the Kubernetes API that Jobs need.

use std::{fs, time::Duration};

use anyhow::Context;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Pod, PodTemplate, Secret},
};
use kube::{
    Api, Client, Config, Resource,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, PostParams},
};
use landfall_core::settings::ExecutorSettings;
use uuid::Uuid;

use crate::{NewJob, job};

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("Kubernetes: {text}")]
    Refused { code: u16, text: String },
    #[error("Kubernetes: {0:#}")]
    Unanswered(anyhow::Error),
    #[error("the pod template {0} has no container")]
    NoContainer(String),
}

impl From<kube::Error> for ClusterError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused {
                code: status.code,
                text: status.message,
            },
            other => Self::Unanswered(other.into()),
        }
    }
}

impl ClusterError {
    /// Whether the same call may work a little later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unanswered(_)
                | Self::Refused {
                    code: 401 | 408 | 409 | 429 | 500..,
                    ..
                }
        )
    }
}

type Result<T> = std::result::Result<T, ClusterError>;

/// What has become of a Job's pod. The reasons are Kubernetes's own words, never a container's output.
pub enum PodStatus {
    Waiting(String),
    Running,
    Ended(String),
}

impl PodStatus {
    fn of(pod: Pod) -> Self {
        let name = pod
            .spec
            .and_then(|spec| spec.containers.into_iter().next())
            .map(|container| container.name);
        let status = pod.status.unwrap_or_default();
        let mut containers = status.container_statuses.into_iter().flatten();
        let state = containers
            .find(|it| Some(&it.name) == name.as_ref())
            .and_then(|it| it.state)
            .unwrap_or_default();
        let words =
            |parts: Vec<Option<String>>| parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
        if state.terminated.is_some()
            || matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"))
        {
            let reason = state.terminated.and_then(|it| it.reason);
            Self::Ended(words(vec![
                status.phase,
                status.reason,
                status.message,
                reason,
            ]))
        } else if state.running.is_some() {
            Self::Running
        } else {
            let unmet = status
                .conditions
                .into_iter()
                .flatten()
                .find(|condition| condition.status == "False");
            // While an init container waits, the run's own says only that.
            let inits = status.init_container_statuses.into_iter().flatten();
            let mut waiting = inits
                .filter_map(|it| it.state?.waiting)
                .chain(state.waiting);
            let reason = waiting.find_map(|it| it.reason);
            Self::Waiting(words(vec![
                status.phase,
                unmet.and_then(|it| it.message),
                reason,
            ]))
        }
    }
}

pub struct Cluster(Client);

impl Cluster {
    /// Reads the service account's files, and makes no call. The client follows their renewal.
    pub fn new(settings: &ExecutorSettings) -> anyhow::Result<Self> {
        let dir = &settings.kubernetes_account_dir;
        let file = |name: &str| {
            let path = dir.join(name);
            let needs = || {
                format!(
                    "--executor=kubernetes needs a service account, and cannot read {}",
                    path.display()
                )
            };
            fs::File::open(&path).with_context(needs).map(|_| path)
        };
        let mut config = Config::new(settings.kubernetes_url.parse()?);
        config.auth_info.token_file = Some(file("token")?.display().to_string());
        config.default_namespace = fs::read_to_string(file("namespace")?)?.trim().to_owned();
        config.root_cert = Some(Vec::new());
        config.root_cert_file = Some(file("ca.crt")?);
        config.read_timeout = Some(Duration::from_secs(30));
        // The queue tries again, and can be cancelled meanwhile.
        config.default_retry = false;
        landfall_https::crypto();
        Ok(Self(Client::try_from(config).with_context(|| {
            format!("cannot use the account in {}", dir.display())
        })?))
    }

    pub async fn start(&self, job: &NewJob<'_>) -> Result<()> {
        let mut template = self.untyped::<PodTemplate>().get(job.template).await?;
        let manifest = job.manifest(template.data["template"].take());
        let manifest =
            manifest.ok_or_else(|| ClusterError::NoContainer(job.template.to_owned()))?;
        let created = self
            .untyped::<Job>()
            .create(&PostParams::default(), &manifest)
            .await?;
        let secrets = Api::<Secret>::default_namespaced(self.0.clone());
        secrets
            .create(&PostParams::default(), &job.secret(&created))
            .await?;
        Ok(())
    }

    pub async fn status(&self, id: Uuid) -> Result<PodStatus> {
        let name = job::name(id);
        let own = ListParams::default().labels(&format!("batch.kubernetes.io/job-name={name}"));
        if let Some(pod) = Api::<Pod>::default_namespaced(self.0.clone())
            .list(&own)
            .await?
            .into_iter()
            .next()
        {
            return Ok(PodStatus::of(pod));
        }
        Ok(match self.untyped::<Job>().get_opt(&name).await? {
            None => PodStatus::Ended("its Job was deleted".into()),
            Some(job) if job.data["status"]["failed"].is_number() => {
                PodStatus::Ended("it was deleted".into())
            }
            Some(_) => PodStatus::Waiting(format!(
                "no pod was admitted; `kubectl describe job {name}` says why"
            )),
        })
    }

    /// For a Job whose pod was given no work. One that has ended goes by itself.
    pub async fn remove(&self, id: Uuid) {
        let name = job::name(id);
        match self
            .untyped::<Job>()
            .delete(&name, &DeleteParams::background())
            .await
            .map_err(ClusterError::from)
        {
            Ok(_) | Err(ClusterError::Refused { code: 404, .. }) => {}
            Err(error) => tracing::warn!(
                job = name,
                "cannot delete a Job that is not needed: {error}"
            ),
        }
    }

    /// A typed object would silently lose the fields of a template that a newer Kubernetes has added.
    fn untyped<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        Api::default_namespaced_with(self.0.clone(), &ApiResource::erase::<K>(&()))
    }
}
