//! The few calls to the Kubernetes API that Jobs need.

use std::{fs, path::PathBuf};

use anyhow::Context;
use landfall_core::settings::ExecutorSettings;
use reqwest::{Certificate, Client, Method, RequestBuilder, StatusCode};
use serde_json::Value;
use uuid::Uuid;

use crate::{NewJob, job};

#[derive(Debug, thiserror::Error)]
#[error("Kubernetes: {text}")]
pub struct ClusterError {
    status: Option<StatusCode>,
    text: String,
}

impl ClusterError {
    fn unanswered(error: impl Into<anyhow::Error>) -> Self {
        Self { status: None, text: format!("{:#}", error.into()) }
    }

    /// Whether the same call may work a little later.
    pub fn is_transient(&self) -> bool {
        self.status.is_none_or(|status| matches!(status.as_u16(), 401 | 408 | 409 | 429 | 500..))
    }
}

type Result<T> = std::result::Result<T, ClusterError>;

/// What has become of a Job's pod, and why.
pub enum Fate {
    Waiting(String),
    Running,
    Ended(String),
}

pub struct Cluster {
    client: Client,
    url: String,
    namespace: String,
    /// Read at each call, since the kubelet renews it.
    token_file: PathBuf,
}

impl Cluster {
    /// Reads the service account's files, and makes no call.
    pub fn new(settings: &ExecutorSettings) -> anyhow::Result<Self> {
        let read = |name: &str| {
            let path = settings.kubernetes_account_dir.join(name);
            let needs = || format!("--executor=kubernetes needs a service account, and cannot read {}", path.display());
            fs::read_to_string(&path).with_context(needs)
        };
        read("token")?;
        let authorities = Certificate::from_pem_bundle(read("ca.crt")?.as_bytes())?;
        Ok(Self {
            client: landfall_forge::http_client(Client::builder().no_proxy().tls_certs_only(authorities))?,
            url: settings.kubernetes_url.clone(),
            namespace: read("namespace")?.trim().to_owned(),
            token_file: settings.kubernetes_account_dir.join("token"),
        })
    }

    pub async fn start(&self, job: &NewJob<'_>) -> Result<()> {
        let mut template = self.send(self.core(Method::GET, &format!("podtemplates/{}", job.template))).await?;
        let manifest = job.manifest(template["template"].take()).ok_or_else(|| ClusterError {
            status: Some(StatusCode::UNPROCESSABLE_ENTITY),
            text: format!("the pod template {} has no container", job.template),
        })?;
        let created = self.send(self.jobs(Method::POST, "").json(&manifest)).await?;
        self.send(self.core(Method::POST, "secrets").json(&job.secret(&created))).await.map(drop)
    }

    /// The reasons are Kubernetes's own words, never a container's output.
    pub async fn fate(&self, id: Uuid) -> Result<Fate> {
        let name = job::name(id);
        let selector = [("labelSelector", format!("batch.kubernetes.io/job-name={name}"))];
        let pods = self.send(self.core(Method::GET, "pods").query(&selector)).await?;
        let Some(pod) = pods["items"].get(0) else {
            return match self.send(self.jobs(Method::GET, &format!("/{name}"))).await {
                Ok(job) if job["status"]["failed"].is_number() => Ok(Fate::Ended("it was deleted".into())),
                Ok(_) => Ok(Fate::Waiting(format!("no pod was admitted; `kubectl describe job {name}` says why"))),
                Err(error) if error.status == Some(StatusCode::NOT_FOUND) => {
                    Ok(Fate::Ended("its Job was deleted".into()))
                }
                Err(error) => Err(error),
            };
        };
        let status = &pod["status"];
        let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
        let own = containers.find(|container| container["name"] == pod["spec"]["containers"][0]["name"]);
        let state = own.map_or(&Value::Null, |container| &container["state"]);
        let words = |parts: &[&Value]| parts.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(": ");
        let has_ended =
            state["terminated"].is_object() || status["phase"] == "Failed" || status["phase"] == "Succeeded";
        Ok(if has_ended {
            Fate::Ended(words(&[
                &status["phase"],
                &status["reason"],
                &status["message"],
                &state["terminated"]["reason"],
            ]))
        } else if state["running"].is_object() {
            Fate::Running
        } else {
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let unmet = conditions.find(|condition| condition["status"] == "False").unwrap_or(&Value::Null);
            Fate::Waiting(words(&[&status["phase"], &unmet["message"], &state["waiting"]["reason"]]))
        })
    }

    /// For a Job whose pod was given no work. One that has ended goes by itself.
    pub async fn remove(&self, id: Uuid) {
        let request = self.jobs(Method::DELETE, &format!("/{}", job::name(id)));
        match self.send(request.query(&[("propagationPolicy", "Background")])).await {
            Err(error) if error.status != Some(StatusCode::NOT_FOUND) => {
                tracing::warn!(job = job::name(id), "cannot delete a Job that is not needed: {error}");
            }
            _ => {}
        }
    }

    fn core(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/api/v1/namespaces/{}/{path}", self.url, self.namespace))
    }

    fn jobs(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/apis/batch/v1/namespaces/{}/jobs{path}", self.url, self.namespace))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Value> {
        let token = tokio::fs::read_to_string(&self.token_file).await.map_err(ClusterError::unanswered)?;
        let response = request.bearer_auth(token.trim()).send().await.map_err(ClusterError::unanswered)?;
        let status = response.status();
        match response.json::<Value>().await {
            Ok(body) if status.is_success() => Ok(body),
            Ok(body) => {
                let text = body["message"].as_str().unwrap_or(status.as_str()).to_owned();
                Err(ClusterError { status: Some(status), text })
            }
            Err(_) => Err(ClusterError { status: None, text: format!("an unexpected reply with status {status}") }),
        }
    }
}
