//! A stateful GitHub Enterprise Server on loopback. It runs on threads of its own, so its callers may block.

mod auth;
mod gitlab;
mod graphql;
mod hooks;
mod json;
mod lfs;
mod limits;
mod rest;
mod serve;
mod sign_in;
mod snapshot;
mod state;

use std::{
    collections::HashMap,
    net::{Ipv4Addr, TcpListener},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, mpsc},
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::handler::HandlerWithoutStateExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::{self, Handle, Runtime};

pub use self::{
    auth::App,
    gitlab::{BASE_PATH, GitLab, Pipeline},
    hooks::Hook,
    limits::Limits,
    sign_in::{CLIENT_ID, CLIENT_SECRET, SignIn},
    state::*,
};

pub const BOT: &str = "landfall-bot";
pub const TOKEN: &str = "ghp_Testbed00000000000000000000000000000";
pub static WEBHOOK_SECRET: LazyLock<&str> = LazyLock::new(crate::new_secret);
pub const APP_ID: i64 = 31;
pub const APP_SLUG: &str = "landfall-app";
/// The one code that converts a manifest into an App.
pub const MANIFEST_CODE: &str = "testbed-manifest-code";

#[derive(Debug, Clone)]
pub struct Call {
    pub method: String,
    /// Decoded, and without `/api/v3`.
    pub path: String,
    pub segments: Vec<String>,
    pub query: HashMap<String, String>,
    pub body: Value,
    pub answer: Answer,
    /// When it was answered.
    pub at: Instant,
}

#[derive(Debug, Clone)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Value,
}

impl Answer {
    pub fn new(status: u16, body: Value) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body,
        }
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::new(status, json!({"message": message}))
    }

    pub fn not_found() -> Self {
        Self::error(404, "Not Found")
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    fn broken(error: anyhow::Error) -> Self {
        Self::error(500, &format!("the stand-in failed: {error:#}"))
    }
}

/// What goes wrong with an API call.
pub enum Fault {
    /// The call has no effect.
    Instead(Answer),
    /// The call has its effect, but the caller is told otherwise.
    After(Answer),
    Delay(Duration),
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Hub {
    /// `localhost:<port>`.
    pub hostname: String,
    /// The PEM of the certificate authority that a client must trust.
    pub authority: String,
    state: Shared,
    handle: Handle,
    runtime: Option<Runtime>,
    _repositories: TempDir,
}

impl Hub {
    pub fn start() -> Result<Self> {
        let (acceptor, authority) = serve::certify()?;
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        tcp.set_nonblocking(true)?;
        let hostname = format!("localhost:{}", tcp.local_addr()?.port());
        let repositories = tempfile::Builder::new().prefix("landfall-hub-").tempdir()?;
        let state = Shared(Arc::new(Mutex::new(State::new(
            format!("https://{hostname}"),
            repositories.path().into(),
        ))));

        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        let _inside = handle.enter();
        let listener = serve::Tls::new(tokio::net::TcpListener::from_std(tcp)?, acceptor);
        let shared = state.clone();
        let respond = move |request, body| serve::respond(shared, request, body);
        handle.spawn(axum::serve(listener, respond.into_make_service()).into_future());
        let handle = handle.clone();
        Ok(Self {
            hostname,
            authority,
            state,
            handle,
            runtime: Some(runtime),
            _repositories: repositories,
        })
    }

    /// Nothing is answered while the guard lives.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Shows `rule` every API call from now on, in place of any earlier rule.
    pub fn fault(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        self.state().fault = Some(Box::new(rule));
    }

    /// Spoils the next call with this method whose path ends so.
    pub fn fail_once(&self, method: &'static str, ending: &'static str, fault: Fault) {
        let mut fault = Some(fault);
        self.fault(move |call| {
            if call.method == method && call.path.ends_with(ending) {
                fault.take()
            } else {
                None
            }
        });
    }

    /// Runs a future on the hub's threads, and blocks until it ends.
    pub fn wait<T: Send + 'static>(
        &self,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = mpsc::channel();
        self.handle
            .spawn(async move { sender.send(future.await).is_ok() });
        receiver.recv()?
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        // Dropping a runtime blocks, which panics inside an async test.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
