//! The life of a pod: one run, by the same runner that a replica has.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use landfall_core::{
    GitRemote, Secret,
    settings::{RunSettings, Settings},
};
use landfall_runner::{Confinement, End, Files, Io, Options, RunOutcome, Runner, Stage, Tokens};
use landfall_toolchain::Toolchains;
use tokio::{
    io::AsyncWriteExt,
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    line::{Dismissed, Line},
    wire::{Heartbeat, LARGEST_HEARTBEAT, RunPayload},
};

const LONGEST_WAIT_FOR_WORK: Duration = Duration::from_secs(30 * 60);
const HEARTBEAT_EVERY: Duration = Duration::from_millis(700);
/// Of the log, while no replica answers.
const MOST_HELD: usize = 16 << 20;
const DOWNLOAD_TRIES: u32 = 20;

/// `terminated` says that Kubernetes wants the pod gone. That stops a plan, and an apply goes on.
pub async fn serve(terminated: CancellationToken) -> Result<()> {
    match supervise(&Line::from_environment()?, &terminated).await {
        Err(error) if error.is::<Dismissed>() => {
            tracing::info!("{error}");
            Ok(())
        }
        result => result,
    }
}

async fn supervise(line: &Line, terminated: &CancellationToken) -> Result<()> {
    let waiting = terminated.run_until_cancelled(timeout(LONGEST_WAIT_FOR_WORK, line.payload()));
    let payload = waiting
        .await
        .context("terminated before any work")?
        .context("the server gave this pod no work")??;
    let writes_state = payload.spec.stage.writes_state();
    let cancel = if writes_state {
        CancellationToken::new()
    } else {
        terminated.child_token()
    };
    // Until it has heard this, the server may take the run for one that never began.
    if line
        .heartbeat(Heartbeat::default(), Bytes::new())
        .await?
        .stop
    {
        return line.report(End::Cancelled.into()).await;
    }
    tracing::info!(scope = %payload.spec.context.scope.id(), project = %payload.spec.project, "running");

    let (log, output) = mpsc::channel(256);
    let login = payload.git_credentials().map(watch::Sender::new);
    let (credentials, tokens) = payload.credentials.open();
    let renew_every = payload.runs.renew_tokens_every();
    let io = Io {
        credentials,
        log,
        cancel: cancel.clone(),
        git_credentials: login.as_ref().map(watch::Sender::subscribe),
    };
    let relay = async {
        let relayed = relay(line, output, &cancel, login, tokens, renew_every).await;
        if relayed.is_err() && !writes_state {
            cancel.cancel();
        }
        relayed
    };
    let (outcome, relayed) = tokio::join!(run(line, payload, io), relay);
    let outcome = outcome.unwrap_or_else(|error| {
        RunOutcome::from(End::Failed {
            error: format!("the pod cannot begin: {error:#}"),
        })
    });
    if outcome.report.end == End::Cancelled && !writes_state {
        ensure!(
            relayed?,
            "terminated; the server will plan again in another pod"
        );
    }
    line.report(outcome).await
}

async fn run(line: &Line, payload: RunPayload, io: Io) -> Result<RunOutcome> {
    let RunPayload {
        spec,
        bundles,
        states,
        data_dir,
        runs,
        terraform,
        tfe_token,
        origin,
        phases,
        credentials,
        ..
    } = payload;
    let runs = RunSettings {
        tfe_token: tfe_token.map(Secret::new),
        ..runs
    };
    let mut options = Options {
        data_dir,
        ..Options::new(&Settings {
            runs,
            ..Default::default()
        })
    };
    options.secrets.extend(line.secrets());
    let toolchains = Arc::new(Toolchains::new(&options.data_dir, &terraform));
    let confinement = Confinement::where_possible(options.runs.sandbox);
    let runner = Runner::new(options, confinement, toolchains)?;
    runner.withhold(credentials.withheld);
    if let Stage::Plan {
        policies: Some(policies),
        ..
    } = &spec.stage
    {
        runner.keep_read_only(policies.sets.iter().map(|set| set.path.clone().into()));
    }

    let mirror = runner.mirror(spec.context.scope.repo());
    let download = || async {
        let mut pack = line.objects().await?;
        let mut git = mirror.unpack(&origin)?;
        let mut input = git.stdin.take().context("git has no input")?;
        while let Some(chunk) = pack.chunk().await? {
            input.write_all(&chunk).await?;
        }
        drop(input);
        let done = git.wait_with_output().await?;
        ensure!(
            done.status.success(),
            "git: {}",
            String::from_utf8_lossy(&done.stderr).trim()
        );
        Ok(())
    };
    for attempt in 1.. {
        match io.cancel.run_until_cancelled(download()).await {
            None => return Ok(RunOutcome::from(End::Cancelled)),
            Some(Ok(())) => break,
            Some(Err(error)) if attempt == DOWNLOAD_TRIES => {
                return Err(error.context("cannot get the commits"));
            }
            Some(Err(error)) => tracing::warn!("will try again to get the commits: {error:#}"),
        }
        sleep(Duration::from_millis(250) * attempt).await;
    }

    if let Some(packed) = line.bundle(bundles.externals, runner.spool()?).await? {
        runner
            .unpack_externals(&spec.context.externals, packed)
            .await?;
    }
    let files = Files {
        hooks: line.bundle(bundles.hooks, runner.spool()?).await?,
        plan: line.bundle(bundles.plan, runner.spool()?).await?,
        states,
    };
    let mut outcome = runner.run(&spec, files, io).await;
    outcome.report.phases.splice(0..0, phases);
    Ok(outcome)
}

/// Sends the log until it ends, and never holds the run up. True if the server said to stop.
async fn relay(
    line: &Line,
    mut output: mpsc::Receiver<Bytes>,
    cancel: &CancellationToken,
    login: Option<watch::Sender<GitRemote>>,
    tokens: Option<watch::Sender<Tokens>>,
    renew_every: Duration,
) -> Result<bool> {
    let held = Mutex::new(BytesMut::new());
    let has_ended = CancellationToken::new();
    let held = || held.lock().unwrap_or_else(PoisonError::into_inner);
    let collect = async {
        let mut dropped = 0;
        while let Some(bytes) = output.recv().await {
            let mut held = held();
            if held.len() < MOST_HELD {
                held.extend_from_slice(&bytes)
            } else {
                dropped += bytes.len()
            }
        }
        if dropped > 0 {
            held().extend_from_slice(
                format!("\n[{dropped} bytes of this log could not be kept]\n").as_bytes(),
            );
        }
        has_ended.cancel();
        std::future::pending().await
    };
    let send = async {
        let mut offset = 0;
        let mut was_stopped = false;
        let mut renewed = Instant::now();
        while !(has_ended.is_cancelled() && held().is_empty()) {
            if held().len() < LARGEST_HEARTBEAT {
                has_ended.run_until_cancelled(sleep(HEARTBEAT_EVERY)).await;
            }
            let size = held().len().min(LARGEST_HEARTBEAT);
            let chunk = held().split_to(size).freeze();
            let wants_tokens = tokens.is_some() && renewed.elapsed() >= renew_every;
            let orders = line
                .heartbeat(
                    Heartbeat {
                        offset,
                        wants_tokens,
                    },
                    chunk,
                )
                .await?;
            if let Some((tokens, new)) = tokens.as_ref().zip(orders.tokens) {
                tokens.send_replace(new);
                renewed = Instant::now();
            }
            if let Some((login, token)) = login.as_ref().zip(orders.git_token)
                && login.borrow().token.expose() != token
            {
                login.send_modify(|it| it.token = Secret::new(token));
            }
            if orders.stop {
                was_stopped = true;
                cancel.cancel();
            }
            offset += size as u64;
        }
        Ok(was_stopped)
    };
    tokio::select! {
        result = send => result,
        never = collect => never,
    }
}
