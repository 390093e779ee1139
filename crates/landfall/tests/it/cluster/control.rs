//! A real etcd, API server and controller manager, on loopback.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use landfall_testbed::{eventually, output};
use reqwest::{Certificate, Client, Method};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::daemon::{Daemon, REPOSITORY, free_port};

pub const NAMESPACE: &str = "infra";
pub const PATIENCE: Duration = Duration::from_secs(240);
const ADMIN_TOKEN: &str = "the-tests-own-administrator";

pub struct Control {
    pub url: String,
    pub runtime: Runtime,
    folder: PathBuf,
    client: Client,
    daemons: Vec<Daemon>,
}

impl Control {
    /// Makes [`NAMESPACE`], which enforces the restricted Pod Security level.
    pub fn start(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        let start = |program: &str, args: &str| {
            let mut command = Command::new(program);
            command
                .env_clear()
                .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            Daemon::start(
                command.args(args.split_whitespace()).current_dir(&folder),
                folder.join(format!("{program}.log")),
            )
        };
        let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.crt \
             -subj /CN=cluster -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
        output(
            Command::new("openssl")
                .args(certificate.split_whitespace())
                .current_dir(&folder),
        )?;
        fs::write(
            folder.join("tokens.csv"),
            format!("{ADMIN_TOKEN},admin,admin,system:masters\n"),
        )?;
        let etcd = free_port()?;
        let peer = free_port()?;
        let port = free_port()?;
        let etcd = format!("http://127.0.0.1:{etcd}");
        let peer = format!("http://127.0.0.1:{peer}");
        let url = format!("https://127.0.0.1:{port}");
        let store = format!(
            "--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        let server = format!(
            "--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 --tls-cert-file=ca.crt
             --tls-private-key-file=key.pem --token-auth-file=tokens.csv --authorization-mode=RBAC
             --service-account-issuer={url} --service-account-key-file=ca.crt --service-account-signing-key-file=key.pem
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement --watch-cache=false"
        );
        let daemons = vec![start("etcd", &store)?, start("kube-apiserver", &server)?];
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": folder.join("ca.crt")}}],
            "users": [{"name": "test", "user": {"token": ADMIN_TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}],
        });
        fs::write(folder.join("kubeconfig"), config.to_string())?;

        let trusted = Certificate::from_pem(&fs::read(folder.join("ca.crt"))?)?;
        landfall_https::crypto();
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([trusted])
            .timeout(std::time::Duration::from_secs(30))
            .build()?;
        let mut control = Self {
            url,
            runtime: Runtime::new()?,
            folder: folder.clone(),
            client,
            daemons,
        };
        eventually("the API server", PATIENCE, || {
            ensure!(
                control.daemons[1].child.try_wait()?.is_none(),
                "the API server has exited"
            );
            std::thread::sleep(Duration::from_millis(200));
            Ok(control.call(Method::GET, "/readyz", &Value::Null).ok())
        })?;
        let level = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        control.call(
            Method::POST,
            "/api/v1/namespaces",
            &json!({"metadata": {"name": NAMESPACE, "labels": level}}),
        )?;
        let controllers = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --controllers=deployment,replicaset,job";
        control
            .daemons
            .push(start("kube-controller-manager", controllers)?);
        Ok(control)
    }

    /// A path with no leading slash is one of the namespace's core objects.
    pub fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let within = if path.starts_with('/') {
            String::new()
        } else {
            format!("/api/v1/namespaces/{NAMESPACE}/")
        };
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let mut request = self
            .client
            .request(method, format!("{}{within}{path}", self.url))
            .bearer_auth(ADMIN_TOKEN);
        if !body.is_null() {
            request = request.header("content-type", kind).body(body.to_string());
        }
        self.runtime.block_on(async {
            let response = request.send().await?;
            let status = response.status();
            let text = response.text().await?;
            ensure!(status.is_success(), "{path} answered {status}: {text}");
            Ok(serde_json::from_str(&text).unwrap_or_default())
        })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, &Value::Null)
    }

    pub fn pods(&self, labels: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(
            self.get(&format!("pods?labelSelector={labels}"))?["items"].take(),
        )?)
    }

    pub fn secret(&self, name: &str, key: &str) -> Result<String> {
        let secret = self.get(&format!("secrets/{name}"))?;
        let value = secret["data"][key]
            .as_str()
            .with_context(|| format!("the Secret {name} has no {key}"))?;
        Ok(String::from_utf8(STANDARD.decode(value)?)?)
    }

    /// Writes what the kubelet would mount for a service account.
    pub fn mount_account(&self, account: &str, folder: &Path) -> Result<()> {
        let issued = self.call(
            Method::POST,
            &format!("serviceaccounts/{account}/token"),
            &json!({"spec": {}}),
        )?;
        fs::create_dir_all(folder)?;
        fs::write(
            folder.join("token"),
            issued["status"]["token"].as_str().context("no token")?,
        )?;
        fs::write(folder.join("namespace"), NAMESPACE)?;
        Ok(fs::copy(self.folder.join("ca.crt"), folder.join("ca.crt")).map(drop)?)
    }

    /// `preset` is a file in the chart's `ci` folder, which `values` add to.
    pub fn install(&self, release: &str, preset: &str, values: &Value) -> Result<()> {
        output(helm(&self.folder, preset, values)?.args(["upgrade", "--install", release, "."]))
            .map(drop)
    }
}

/// Runs in the chart's folder, and knows no cluster but that of a `kubeconfig` in `folder`.
pub fn helm(folder: &Path, preset: &str, values: &Value) -> Result<Command> {
    fs::write(folder.join("values.json"), values.to_string())?;
    let mut helm = Command::new("helm");
    helm.env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    helm.env("HOME", folder)
        .env("KUBECONFIG", folder.join("kubeconfig"));
    helm.current_dir(format!("{REPOSITORY}/charts/landfall"));
    helm.arg(format!("--values=ci/{preset}-values.yaml"))
        .arg(format!("--values={}/values.json", folder.display()));
    Ok(helm)
}
