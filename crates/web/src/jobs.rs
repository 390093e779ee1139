//! A run's log, from any replica.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{
        Path, State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::{
        HeaderMap,
        header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
    },
    response::{IntoResponse, Response},
};
use futures_util::{Stream, TryStreamExt, stream};
use landfall_engine::Engine;
use landfall_model::RunId;
use landfall_runner::without_colours;

use crate::{
    App, Problem, auth,
    site::{self, Visit},
    views,
};

const POLL: Duration = Duration::from_millis(500);

/// A log that has stood still for this many polls has probably lost its writer.
const MOST_IDLE_POLLS: u32 = 7200;

pub fn missing() -> Problem {
    Problem::not_found("there is no such log: it has no output yet, or is older than --retention")
}

async fn known(engine: &Engine, id: &str) -> Result<RunId, Problem> {
    let id = id.parse().map_err(|_| missing())?;
    if engine.queries().log(id, 0).await?.next == 0 {
        Err(missing())
    } else {
        Ok(id)
    }
}

/// What is stored, then what comes, until the log ends.
fn follow(engine: Arc<Engine>, id: RunId) -> impl Stream<Item = anyhow::Result<Vec<u8>>> {
    stream::try_unfold(Some(0), move |from| {
        let engine = engine.clone();
        async move {
            let Some(from) = from else { return Ok(None) };
            for _ in 0..MOST_IDLE_POLLS {
                let page = engine.queries().log(id, from).await?;
                if page.next != from {
                    return Ok(Some((page.bytes, (!page.ended).then_some(page.next))));
                }
                tokio::time::sleep(POLL).await;
            }
            Ok(None)
        }
    })
}

/// A page for a browser, and the text for anything else.
pub async fn page(visit: Visit, id: Path<String>, headers: HeaderMap) -> Result<Response, Problem> {
    match crate::wants_page(&headers) {
        true => site::page::<views::Run>(visit).await,
        false => download(State(visit.engine), id).await,
    }
}

pub async fn download(State(engine): App, Path(id): Path<String>) -> Result<Response, Problem> {
    let id = known(&engine, &id).await?;
    let plain = |bytes: Vec<u8>| without_colours(&String::from_utf8_lossy(&bytes)).into_owned();
    let headers = [
        (CONTENT_TYPE, "text/plain; charset=utf-8"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, Body::from_stream(follow(engine, id).map_ok(plain))).into_response())
}

pub async fn socket(
    State(engine): App,
    Path(id): Path<String>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Problem> {
    if engine.settings.web.websocket_check_origin {
        auth::refuse_other_sites(&engine, &headers)?;
    }
    let id = known(&engine, &id).await?;
    Ok(upgrade.on_upgrade(async move |socket| drop(send_lines(engine, id, socket).await)))
}

async fn send_lines(engine: Arc<Engine>, id: RunId, mut socket: WebSocket) -> anyhow::Result<()> {
    let mut log = std::pin::pin!(follow(engine, id));
    let mut line = b"\r".to_vec();
    while let Some(bytes) = log.try_next().await? {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") {
                socket
                    .send(Message::binary(std::mem::replace(
                        &mut line,
                        b"\r".to_vec(),
                    )))
                    .await?;
            }
        }
    }
    if line.len() > 1 {
        socket
            .send(Message::binary([&line[..], b"\n"].concat()))
            .await?;
    }
    Ok(socket.send(Message::Close(None)).await?)
}
