//! `landfall pod`: what the server starts in a run's pod.

use std::process::ExitCode;

use anyhow::Result;
use landfall_core::settings::Settings;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub fn run() -> Result<ExitCode> {
    crate::server::start_logging(&Settings::default());
    let runtime = tokio::runtime::Runtime::new()?;
    let served = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let terminated = CancellationToken::new();
        let on_signal = terminated.clone().drop_guard();
        tokio::spawn(async move {
            terminate.recv().await;
            drop(on_signal);
        });
        landfall_pods::serve(terminated).await
    });
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}
