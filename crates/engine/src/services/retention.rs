//! Forgetting what is older than `--retention`.

use std::time::Duration;

use anyhow::Result;
use landfall_store::now;

use crate::Engine;

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

pub async fn sweep(engine: &Engine, round: Duration) -> Result<()> {
    if engine.store.take_turn("sweep", millis(round) / 2).await? {
        let horizon = now() - millis(engine.settings.store.retention);
        engine.store.sweep_bundles(horizon).await?;
        engine.store.sweep_history(horizon).await?;
    }
    Ok(())
}
