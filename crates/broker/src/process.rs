//! One provider process, started as Terraform would start it.

use std::{io, process::Stdio, sync::Arc, time::Duration};

use bytes::Bytes;
use h2::client::SendRequest;
use http::Request;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, Command},
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Provider,
    grpc::{self, EMPTY_MESSAGE, Reply},
    session::Run,
};

/// Fixed by the plugin protocol. It only tells a provider that it was not started by hand.
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
// Terraform's own limits.
const START_LIMIT: Duration = Duration::from_secs(60);
const EXIT_LIMIT: Duration = Duration::from_secs(2);

/// Dropping it ends the process.
pub struct Process {
    pub protocol: u8,
    sender: SendRequest<Bytes>,
    _end: DropGuard,
}

/// Takes whatever the provider has started with it.
struct Group {
    leader: Child,
    id: Option<Pid>,
}

impl Group {
    fn kill(&mut self) {
        if let Some(id) = self.id.take() {
            // Fails when all have gone already.
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Process {
    pub async fn start(provider: &Provider, run: &Arc<Run>) -> io::Result<Self> {
        timeout(START_LIMIT, Self::launch(provider, run)).await?
    }

    async fn launch(provider: &Provider, run: &Arc<Run>) -> io::Result<Self> {
        let mut command = Command::new(&provider.executable);
        command
            .current_dir(&run.place.dir)
            .env_clear()
            .envs(&run.place.env);
        command.envs([
            ("TF_PLUGIN_MAGIC_COOKIE", COOKIE),
            ("PLUGIN_PROTOCOL_VERSIONS", "5,6"),
        ]);
        // Unless told, it writes a trace of every call, which nobody reads.
        let name = provider
            .address
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_uppercase();
        let logs = ["TF_LOG_SDK".to_owned(), format!("TF_LOG_PROVIDER_{name}")];
        command.envs(
            logs.iter()
                .filter(|_| provider.is_cloud)
                .map(|log| (log, "off")),
        );
        command.env("PLUGIN_CLIENT_CERT", &run.identity.certificate);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        let spawner = run.clone();
        let leader = spawn_blocking(move || (spawner.place.spawn)(command)).await??;
        let id = leader
            .id()
            .and_then(|id| Pid::from_raw(id as i32))
            .expect("it has not been waited for");
        let mut group = Group {
            leader,
            id: Some(id),
        };

        let mut greeting = String::new();
        let mut stdout = BufReader::new(group.leader.stdout.take().expect("it is piped"));
        (&mut stdout).take(1 << 16).read_line(&mut greeting).await?;
        let (protocol, socket) = match greeting.split('|').collect::<Vec<_>>()[..] {
            ["1", "5", "unix", socket, "grpc", ..] => (5, socket),
            ["1", "6", "unix", socket, "grpc", ..] => (6, socket),
            _ => {
                return Err(io::Error::other(
                    "the provider did not announce a known protocol",
                ));
            }
        };
        let stream = run.identity.connect(socket, id.as_raw_pid()).await?;
        let mut settings = h2::client::Builder::new();
        settings
            .initial_window_size(grpc::WINDOW)
            .initial_connection_window_size(grpc::WINDOW);
        let (sender, connection) = settings.handshake(stream).await.map_err(io::Error::other)?;

        let end = run.over.child_token();
        let caller = sender.clone();
        let ended = end.clone();
        run.tasks.spawn(async move {
            // A provider that prints blocks unless someone reads. Terraform only logs it.
            let mut nowhere = tokio::io::sink();
            let printing = async {
                tokio::join!(
                    discard_output(&caller),
                    tokio::io::copy(&mut stdout, &mut nowhere)
                )
            };
            tokio::select! {
                _ = async { tokio::join!(connection, printing) } => {}
                () = dismiss(&caller, &ended, &mut group.leader) => {}
            }
            group.kill();
            // Only reaps it.
            let _ = group.leader.wait().await;
        });
        Ok(Self {
            protocol,
            sender,
            _end: end.drop_guard(),
        })
    }

    /// Calls a method of the provider that takes no arguments.
    pub async fn ask(&self, method: &str) -> io::Result<Reply> {
        self.call(
            grpc::request(&format!("tfplugin{}.Provider/{method}", self.protocol)),
            EMPTY_MESSAGE,
        )
        .await
    }

    pub async fn call(&self, head: Request<()>, body: Bytes) -> io::Result<Reply> {
        grpc::call(&self.sender, head, body).await
    }
}

async fn discard_output(provider: &SendRequest<Bytes>) -> Result<(), h2::Error> {
    let mut stream = grpc::begin(
        provider,
        grpc::request("plugin.GRPCStdio/StreamStdio"),
        EMPTY_MESSAGE,
    )
    .await?
    .into_body();
    while grpc::next_chunk(&mut stream).await?.is_some() {}
    Ok(())
}

/// Once `ended`, gives the provider a moment to tidy up.
async fn dismiss(provider: &SendRequest<Bytes>, ended: &CancellationToken, child: &mut Child) {
    ended.cancelled().await;
    let farewell = async {
        // The provider hangs up instead of answering.
        let _ = grpc::call(
            provider,
            grpc::request("plugin.GRPCController/Shutdown"),
            EMPTY_MESSAGE,
        )
        .await;
        child.wait().await
    };
    let _ = timeout(EXIT_LIMIT, farewell).await;
}
