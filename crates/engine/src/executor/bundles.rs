//! A run's files on their way to the store and back, a few pieces at a time.

use anyhow::Result;
use landfall_model::RunId;
use landfall_runner::{Bundle, Piece};
use landfall_store::NewPiece;
use tokio::sync::Semaphore;

use crate::{Engine, queue::retry_while_db_down};

const PIECES_AT_ONCE: usize = 4;

/// However many runs end together, only so many batches of theirs are in memory. A small one needs no turn.
static BATCHES: Semaphore = Semaphore::const_new(2);
const SMALL: usize = 256 << 10;

/// Each call makes a new bundle, so a worker that has lost its lease cannot overwrite its successor's plan.
pub async fn put(engine: &Engine, run: RunId, bundle: &Bundle) -> Result<String> {
    let id = uuid::Uuid::new_v4().to_string();
    let batches = bundle.pieces().chunks(PIECES_AT_ONCE);
    for (first, batch) in (0..).step_by(PIECES_AT_ONCE).zip(batches) {
        let is_large = batch.iter().map(Piece::size).sum::<usize>() > SMALL;
        let _turn = match is_large {
            true => Some(BATCHES.acquire().await?),
            false => None,
        };
        let batch = batch.to_vec();
        let read = |piece: Piece| {
            let digest = piece.digest().to_owned();
            piece.read().map(|bytes| NewPiece { digest, bytes })
        };
        let read = move || batch.into_iter().map(read).collect::<Result<Vec<_>, _>>();
        let pieces = tokio::task::spawn_blocking(read).await??;
        let put = || async { Ok(engine.store.put_pieces(run, &id, first, &pieces).await?) };
        retry_while_db_down(put).await?;
    }
    Ok(id)
}

/// `None` when it has expired or is gone from the bucket.
pub async fn get(engine: &Engine, id: &str) -> landfall_store::Result<Option<Bundle>> {
    let mut spool = engine.runner.spool().map_err(std::io::Error::other)?;
    let mut pieces = Vec::new();
    while let Some(bytes) = engine.store.piece(id, pieces.len()).await? {
        let add = move || spool.add(&bytes).map(|piece| (piece, spool));
        let added = tokio::task::spawn_blocking(add).await;
        let piece;
        (piece, spool) = added.map_err(std::io::Error::from)??;
        pieces.push(piece);
    }
    Ok((!pieces.is_empty()).then(|| Bundle::from_pieces(pieces)))
}
