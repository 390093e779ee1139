//! Forgetting what is older than `--retention` and `--audit-retention`.

use std::time::Duration;

use anyhow::Result;
use landfall_store::now;

use crate::{Engine, tx::ScopeTx};

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

pub async fn sweep(engine: &Engine, round: Duration) -> Result<()> {
    if engine.store.take_turn("sweep", millis(round) / 2).await? {
        let (store, flags) = (&engine.store, &engine.settings.store);
        let horizon = now() - millis(flags.retention);
        let history = store.sweep_history(horizon).await;
        let audit = match flags.audit_retention {
            Some(period) => store.sweep_audit(now() - millis(period)).await,
            None => Ok(()),
        };
        let states = store.reseal_states().await;
        // Last, since it gives the free space back.
        let bundles = sweep_plans(engine, horizon).await;
        history.and(audit).and(states)?;
        bundles?;
    }
    Ok(())
}

async fn sweep_plans(engine: &Engine, horizon: i64) -> Result<()> {
    for (scope, bundles) in engine.store.expiring_bundles(horizon).await? {
        let mut tx = ScopeTx::begin(engine, &scope).await?;
        tx.state.expire_plans(&bundles);
        tx.commit().await?;
    }
    Ok(engine.store.sweep_bundles(horizon).await?)
}
