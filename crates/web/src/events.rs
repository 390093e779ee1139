//! `POST /events`: verified, stored, then answered.

use std::{error::Error, iter, sync::Arc};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
    middleware::{from_fn, map_response},
    response::Response,
    routing::{MethodRouter, post},
};
use futures_util::TryStreamExt;
use http_body_util::LengthLimitError;
use landfall_engine::{Engine, Receipt};
use landfall_forge::Webhook;
use tokio::sync::{Semaphore, SemaphorePermit};
use tower_http::{limit::RequestBodyLimitLayer, timeout::TimeoutError};

use crate::{App, metrics};

/// GitHub sends no larger payload.
const LIMIT: usize = 25 << 20;

/// A body is read before anyone can be known to have sent it, so only a few large ones are held at a time.
const LARGE: usize = 1 << 20;
static LARGE_BODIES: Semaphore = Semaphore::const_new(4);

type Answer = (StatusCode, String);

fn answer(status: StatusCode, text: impl std::fmt::Display) -> Answer {
    (status, format!("{text}\n"))
}

fn too_large() -> Answer {
    answer(
        StatusCode::PAYLOAD_TOO_LARGE,
        "the webhook is larger than the limit of 25 MiB",
    )
}

pub fn route() -> MethodRouter<Arc<Engine>> {
    let name_the_limit = async |response: Response| match response.status() {
        StatusCode::PAYLOAD_TOO_LARGE => Err(too_large()),
        _ => Ok(response),
    };
    post(receive)
        .route_layer(RequestBodyLimitLayer::new(LIMIT))
        .route_layer(map_response(name_the_limit))
        .route_layer(from_fn(metrics::observe_webhook))
}

async fn receive(State(engine): App, headers: HeaderMap, body: Body) -> Result<Answer, Answer> {
    let (body, _turn) = read(body).await.map_err(unread)?;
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

async fn read(body: Body) -> Result<(Vec<u8>, Option<SemaphorePermit<'static>>), axum::Error> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut turn = None;
    while let Some(chunk) = chunks.try_next().await? {
        if bytes.len() + chunk.len() > LARGE && turn.is_none() {
            turn = LARGE_BODIES.acquire().await.ok();
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, turn))
}

fn unread(error: axum::Error) -> Answer {
    match iter::successors(error.source(), |&cause| cause.source()).last() {
        Some(cause) if cause.is::<LengthLimitError>() => too_large(),
        Some(cause) if cause.is::<TimeoutError>() => answer(
            StatusCode::REQUEST_TIMEOUT,
            "the webhook took too long to arrive",
        ),
        _ => answer(StatusCode::BAD_REQUEST, error),
    }
}
