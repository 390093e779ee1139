//! `POST /events`: verified, stored, then answered.

use std::time::Duration;

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use futures_util::StreamExt;
use landfall_engine::Receipt;
use landfall_forge::Webhook;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::App;

/// GitHub sends no larger payload.
const LIMIT: usize = 25 << 20;

/// A body is read before anyone can be known to have sent it, so only a few large ones are held at a time.
const LARGE: usize = 1 << 20;
static LARGE_BODIES: Semaphore = Semaphore::const_new(4);

type Answer = (StatusCode, String);

fn answer(status: StatusCode, text: impl std::fmt::Display) -> Answer {
    (status, format!("{text}\n"))
}

pub async fn receive(State(engine): App, headers: HeaderMap, body: Body) -> Result<Answer, Answer> {
    let reading = tokio::time::timeout(Duration::from_secs(30), read(body));
    let (body, _turn) = reading.await.map_err(|_| {
        answer(
            StatusCode::REQUEST_TIMEOUT,
            "the webhook took too long to arrive",
        )
    })??;
    let heard = engine
        .forges()
        .iter()
        .find_map(|forge| Some((forge, forge.receive(&headers, &body)?)));
    let (forge, webhook) = heard.ok_or_else(|| {
        answer(
            StatusCode::BAD_REQUEST,
            "Ignoring request: it is from no host that this server serves",
        )
    })?;
    let delivery = match webhook.inspect_err(|error| tracing::warn!("refused a webhook: {error}")) {
        Ok(Webhook::Delivery(delivery)) => delivery,
        Ok(Webhook::Ignored(why)) => return Ok(answer(StatusCode::OK, why)),
        Err(error) => return Err(answer(StatusCode::BAD_REQUEST, error)),
    };
    let repo = delivery.event.repo().clone();
    Ok(match engine.receive(forge.as_ref(), delivery).await {
        Ok(Receipt::Stored(text)) => answer(StatusCode::OK, text),
        Ok(Receipt::Repeated) => answer(
            StatusCode::OK,
            "Ignoring a delivery that has arrived before",
        ),
        Ok(Receipt::NotACommand(start)) => answer(
            StatusCode::OK,
            format_args!("Ignoring non-command comment: {start:?}"),
        ),
        Ok(Receipt::NotAllowlisted) => answer(
            StatusCode::FORBIDDEN,
            format_args!("{repo} is not allowlisted"),
        ),
        Err(error) => {
            tracing::warn!(%repo, "cannot store a webhook: {error:#}");
            answer(
                StatusCode::SERVICE_UNAVAILABLE,
                "the database is not available; deliver this again later",
            )
        }
    })
}

async fn read(body: Body) -> Result<(Vec<u8>, Option<SemaphorePermit<'static>>), Answer> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut size = 0;
    let mut turn = None;
    // Some of an oversized body is read and dropped, since a sender that is cut off never sees the answer.
    while size <= 4 * LIMIT
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|error| answer(StatusCode::BAD_REQUEST, error))?;
        size += chunk.len();
        if size > LARGE && turn.is_none() {
            turn = LARGE_BODIES.acquire().await.ok();
        }
        if size <= LIMIT {
            bytes.extend_from_slice(&chunk);
        }
    }
    if size > LIMIT {
        return Err(answer(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the webhook is larger than the limit of 25 MiB",
        ));
    }
    Ok((bytes, turn))
}
