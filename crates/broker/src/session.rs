//! The broker's part in one Terraform command.

use std::{
    collections::HashSet,
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{Mutex, SetOnce},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    Broker, Place, Provider, abridged::Abridged, pace::Pace, process::Process, profile::Profile,
    relay::Relay, tls::Identity,
};

/// Dropping it ends its providers, without waiting for them.
pub struct Session {
    run: Arc<Run>,
    relays: Vec<Arc<Relay>>,
    /// `TF_REATTACH_PROVIDERS`, with [`PID`] in it.
    reattach: String,
    _sockets: TempDir,
    _end: DropGuard,
}

/// Whether a command's result stands.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Stands,
    /// The state has a type that the configuration does not name. Repeat it with the whole schema.
    LackedType,
    /// Repeat it without the broker, so that the result and the error are Terraform's own.
    Troubled,
}

/// What a session's tasks share.
pub(crate) struct Run {
    pub place: Place,
    pub identity: Identity,
    pub pace: Pace,
    pub over: CancellationToken,
    /// Terraform has asked about a type that was left blank.
    pub lacks_type: CancellationToken,
    pub tasks: TaskTracker,
    terraform: SetOnce<u32>,
    troubled: AtomicBool,
}

impl Broker {
    /// An error means that the command should run without the broker.
    pub async fn open(&self, providers: Vec<Provider>, place: Place) -> io::Result<Session> {
        let sockets = tempfile::Builder::new()
            .prefix("b")
            .tempdir_in(&place.temp_dir)?;
        let lacks_type = CancellationToken::new();
        let run = Arc::new(Run {
            pace: Pace::new(
                self.services.clone(),
                place.project.clone(),
                lacks_type.child_token(),
            ),
            place,
            identity: Identity::generate()?,
            over: CancellationToken::new(),
            lacks_type,
            tasks: TaskTracker::new(),
            terraform: SetOnce::new(),
            troubled: AtomicBool::new(false),
        });
        let end = run.over.clone().drop_guard();
        let relays =
            try_join_all(providers.iter().map(|provider| self.relay(provider, &run))).await?;

        let mut entries = Vec::new();
        for (index, (provider, relay)) in providers.iter().zip(&relays).enumerate() {
            let socket = sockets.path().join(index.to_string());
            run.spawn(relay.clone().serve(UnixListener::bind(&socket)?));
            // `Test` keeps Terraform from killing the process named by `Pid`, and makes it heed `ProtocolVersion`.
            let fields = format!(
                r#""Protocol":"grpc","ProtocolVersion":{},"Test":true"#,
                relay.profile.protocol
            );
            let socket = format!(r#"{{"Network":"unix","String":{socket:?}}}"#);
            entries.push(format!(
                r#"{:?}:{{{fields},"Addr":{socket},"Pid":{PID}}}"#,
                provider.address
            ));
        }
        Ok(Session {
            run,
            relays,
            reattach: format!("{{{}}}", entries.join(",")),
            _sockets: sockets,
            _end: end,
        })
    }

    /// A schema is learnt before the run's Terraform starts, so that none of the pull request's code has a say in it.
    async fn relay(&self, provider: &Provider, run: &Arc<Run>) -> io::Result<Arc<Relay>> {
        let mut spare = None;
        let learn = async {
            let process = spare.insert(Arc::new(Process::start(provider, run).await?));
            Profile::ask(process).await.map(Arc::new)
        };
        let profile = self
            .profile(provider, &run.place.scope)
            .get_or_try_init(|| learn)
            .await?
            .clone();
        Ok(Arc::new(Relay {
            run: run.clone(),
            provider: provider.clone(),
            profile,
            abridged: OnceLock::new(),
            spare: Mutex::new(spare),
        }))
    }
}

/// Stands for a process id that is not known yet. No path or address can hold it.
const PID: char = '\0';
/// Most of what is left of Terraform's time goes into decoding schemas, and a quarter of that into collecting garbage.
/// Half as many collections cost half as much heap again.
const GOGC: &str = "200";

impl Session {
    /// The words to put before Terraform's path and arguments.
    ///
    /// Terraform drops a provider unless it can signal the process that is said to serve it. In a sandbox that leaves
    /// itself and its own ancestors there, and only a shell that then becomes Terraform knows its id in time.
    pub fn launcher(&self) -> [String; 4] {
        let quote = |piece| shlex::try_quote(piece).expect("only NUL cannot be quoted");
        let json = self
            .reattach
            .split(PID)
            .map(quote)
            .collect::<Vec<_>>()
            .join("$$");
        let script =
            format!(r#"export TF_REATTACH_PROVIDERS={json} GOGC="${{GOGC:-{GOGC}}}"; exec "$@""#);
        ["/bin/sh".into(), "-c".into(), script, "sh".into()]
    }

    /// In place of the launcher, for a Terraform that `parent` starts from within the sandbox.
    pub fn variables(&self, parent: u32) -> [(String, String); 2] {
        let gogc = self.run.place.env.get("GOGC").map_or(GOGC, String::as_str);
        [
            (
                "TF_REATTACH_PROVIDERS".into(),
                self.reattach.replace(PID, &parent.to_string()),
            ),
            ("GOGC".into(), gogc.into()),
        ]
    }

    /// The argument that has Terraform ask for many reads at once, if any provider would gain by that. From now on the
    /// broker decides how many are in flight, so all of the plan's providers must be among its own.
    pub fn widen(&self) -> Option<&'static str> {
        self.relays
            .iter()
            .any(|relay| relay.provider.is_cloud)
            .then(|| {
                self.run.pace.take_over();
                "-parallelism=80"
            })
    }

    /// Leaves blank the types of the clouds' schemas that are not among `words`. The command must ask the provider about
    /// each resource in its state, or fail on one that it cannot decode. False if nothing was left blank.
    pub fn abridge(&self, words: &HashSet<&[u8]>) -> bool {
        let abridge = |relay: &Arc<Relay>| {
            relay
                .abridged
                .set(Abridged::new(&relay.profile.schema, words)?)
                .ok()
        };
        self.relays
            .iter()
            .filter(|it| it.provider.is_cloud)
            .filter_map(abridge)
            .count()
            > 0
    }

    /// To be called with the id of the process that was launched, which is the only one that may connect.
    pub fn admission(&self) -> impl Fn(u32) + Send + Sync + use<> {
        let run = self.run.clone();
        // The first one named stays.
        move |terraform| run.terraform.set(terraform).unwrap_or_default()
    }

    /// Starts the providers now, for a command that will need more than their schemas.
    pub fn warm_up(&self) {
        for relay in &self.relays {
            self.run.spawn(relay.clone().warm_up());
        }
    }

    /// Ends the providers.
    pub async fn close(self) -> Verdict {
        self.run.over.cancel();
        self.run.tasks.close();
        self.run.tasks.wait().await;
        if self.run.lacks_type.is_cancelled() {
            Verdict::LackedType
        } else if self.run.troubled.load(Ordering::Relaxed) {
            Verdict::Troubled
        } else {
            Verdict::Stands
        }
    }
}

impl Run {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.over.clone().run_until_cancelled_owned(task));
    }

    pub async fn admits(&self, stream: &UnixStream) -> bool {
        let peer = stream
            .peer_cred()
            .ok()
            .and_then(|peer| u32::try_from(peer.pid()?).ok());
        peer == Some(*self.terraform.wait().await)
    }

    pub fn note(&self, trouble: &io::Error) {
        if !self.over.is_cancelled() && !self.troubled.swap(true, Ordering::Relaxed) {
            tracing::info!(%trouble, "the provider broker met something unusual");
        }
    }
}
