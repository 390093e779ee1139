//! `landfall server`: puts the parts together, and stops them in order.

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use landfall_core::settings::{Executor, LogLevel, Settings};
use landfall_engine::{Engine, Parts};
use landfall_pods::Cluster;
use landfall_report::Reporter;
use landfall_runner::{Confinement, Options, Runner};
use landfall_store::ReplicaId;
use landfall_telemetry::trace;
use landfall_toolchain::Toolchains;
use landfall_web::Listener;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    connect,
    settings::{self, Loaded, ServerArgs},
};

/// What a plan with a large provider needs.
const MEMORY_PER_RUN: u64 = 700 << 20;
/// How long the database and the trace collector may each hold up the exit.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub fn run(args: ServerArgs) -> Result<ExitCode> {
    let loaded = settings::load(args)?;
    start_logging(&loaded.settings);
    raise_file_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // A task's futures lie deep within each other, and an unoptimised build keeps a copy of each on the stack.
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()?;
    runtime.block_on(serve(loaded))?;
    trace::stop(LAST_WORDS);
    runtime.shutdown_background();
    Ok(ExitCode::SUCCESS)
}

/// Runs inherit the limit, which helps Terraform from before Go raised its own. It stops short of the hard limit, which
/// may be a billion, because some programs close every possible file as they start.
fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS has no hard limit, and yet may refuse the first.
    for wanted in [65_536, 10_240] {
        let wanted = maximum.map_or(wanted, |hard| hard.min(wanted));
        let raised = Rlimit {
            current: current.map(|soft| soft.max(wanted)),
            maximum,
        };
        if setrlimit(Resource::Nofile, raised).is_ok() {
            return;
        }
    }
}

pub fn start_logging(settings: &Settings) {
    let level = match settings.server.log_level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    let lines = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(lines)
        .with(
            Targets::new()
                .with_target("landfall", level)
                .with_default(Level::ERROR),
        )
        .init();
}

fn start_tracing(settings: &Settings, replica: &ReplicaId) -> Result<()> {
    let Some(endpoint) = &settings.telemetry.otlp_endpoint else {
        return Ok(());
    };
    let headers = settings
        .telemetry
        .otlp_headers
        .0
        .iter()
        .map(|(name, value)| (name.as_str(), value.expose()));
    trace::start(endpoint, headers, replica.as_str()).context("cannot use --otlp-endpoint")
}

async fn serve(
    Loaded {
        settings,
        notes,
        secret_env_names,
        secret_files,
    }: Loaded,
) -> Result<()> {
    let settings = Arc::new(settings);
    let data_dir = &settings.server.data_dir;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Before the database is opened, since an upgrade of that cannot be taken back.
    let confinement = Confinement::required(settings.runs.sandbox)?;
    let forges = connect::forges(&settings)?;
    let cluster = (settings.executor.executor == Executor::Kubernetes)
        .then(|| Cluster::new(&settings.executor))
        .transpose()?;
    let repo_config = settings::repo_config(&settings)?;
    let config = repo_config.current();
    let reporter = Reporter::new(&settings)?;
    let replica = ReplicaId::of(data_dir)
        .with_context(|| format!("cannot use --data-dir {}", data_dir.display()))?;
    let toolchains = Arc::new(Toolchains::new(data_dir, &settings.terraform));
    let (store, default) = tokio::try_join!(
        connect::store(&settings, &config, Some(replica.clone())),
        async { Ok(toolchains.check_default().await?) }
    )?;
    let prefetching = toolchains.clone();
    // If this fails, the first run that needs it tries again and says why.
    tokio::spawn(async move { prefetching.install(&default).await.ok() });
    let first_host = forges.first().map(|forge| forge.host().to_owned());
    let options = Options {
        secret_env_names,
        secret_files,
        first_host,
        ..Options::new(&settings)
    };
    let runner = Runner::new(options, confinement, toolchains)?;
    runner.keep_read_only(settings.server.repo_config.clone());
    let listener = Listener::bind(&settings.server)?;
    for note in notes.iter().chain(&config.notes).chain(&runner.notes()) {
        tracing::warn!("{note}");
    }

    if let Some(hint) = crate::admin_link::hint(&settings) {
        tracing::warn!("{hint}");
    }

    let runs = settings
        .pulls
        .parallel_pool_size
        .unwrap_or_else(default_pool_size);
    start_tracing(&settings, &replica)?;
    let engine = Engine::new(Parts {
        settings: settings.clone(),
        repo_config,
        forges,
        store,
        replica,
        runner,
        cluster,
        reporter,
    });
    engine.start_metrics()?;
    engine.sessions().end_outdated().await?;
    engine.join().await?;
    tracing::info!(
        port = settings.server.port,
        runs,
        connections = listener.most_connections,
        "Landfall {} is listening",
        env!("CARGO_PKG_VERSION")
    );

    let drained = CancellationToken::new();
    let web = tokio::spawn(listener.serve(landfall_web::router(engine.clone()), drained.clone()));
    let work = tokio::spawn(engine.clone().work(runs));
    let stopping = engine.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("shutting down: running applies finish, and all other work is handed back");
        stopping.drain();
    });
    work.await?;
    drained.cancel();
    web.await?;
    let _ = tokio::time::timeout(LAST_WORDS, engine.close()).await;
    Ok(())
}

/// Runs wait for the network much of the time, so each core gets several, as far as memory allows.
fn default_pool_size() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let number = |path: &str, word: usize| {
        std::fs::read_to_string(path)
            .ok()?
            .split_whitespace()
            .nth(word)?
            .parse::<u64>()
            .ok()
    };
    let limits = [
        "/sys/fs/cgroup/memory.max",
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
    ]
    .map(|path| number(path, 0));
    let memory = limits
        .into_iter()
        .chain([number("/proc/meminfo", 1).map(|kib| kib << 10)])
        .flatten()
        .min();
    (4 * cores)
        .min(memory.map_or(usize::MAX, |bytes| (bytes / MEMORY_PER_RUN) as usize))
        .clamp(1, 64)
}
