//! A run's log, from any replica.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    body::Body,
    extract::{
        Path, State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_TYPE, HOST, ORIGIN},
    },
    response::{IntoResponse, Response},
};
use futures_util::{Sink, SinkExt, Stream, StreamExt, TryStreamExt, stream};
use landfall_engine::Engine;
use landfall_model::RunId;
use landfall_runner::without_colours;

use crate::{
    App, Problem, layers,
    listen::Place,
    site::{self, Visit},
    views,
};

const POLL: Duration = Duration::from_millis(500);

/// A log that has stood still for this many polls has probably lost its writer.
const MOST_IDLE_POLLS: u32 = 7200;

/// A client has nothing to say on a log's WebSocket, and what it says is dropped.
const LARGEST_HEARD: usize = 64 << 10;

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
fn follow(
    engine: Arc<Engine>,
    id: RunId,
    place: &Place,
) -> Result<impl Stream<Item = anyhow::Result<Vec<u8>>> + use<>, Problem> {
    let leave = place.leave_to_follow().ok_or_else(|| {
        Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "too many logs are being followed; try again later",
        )
    })?;
    Ok(stream::try_unfold(Some(0), move |from| {
        let _held = &leave;
        let engine = engine.clone();
        async move {
            let Some(from) = from else { return Ok(None) };
            for _ in 0..MOST_IDLE_POLLS {
                let page = engine.queries().log(id, from).await?;
                if page.next != from {
                    return Ok(Some((page.bytes, (!page.ended).then_some(page.next))));
                }
                // It was there a moment ago, so it has just been swept.
                if from == 0 {
                    break;
                }
                tokio::time::sleep(POLL).await;
            }
            Ok(None)
        }
    }))
}

/// A page for a browser, and the text for anything else.
pub async fn page(
    visit: Visit,
    id: Path<String>,
    place: Extension<Arc<Place>>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    match crate::wants_page(&headers) {
        true => site::page::<views::Run>(visit).await,
        false if visit.has_query() => Err(Problem::bad_request(
            "a log as text takes no query parameter; /api/v1/runs/ID takes `from`",
        )),
        false => download(State(visit.engine), id, place).await,
    }
}

pub async fn download(
    State(engine): App,
    Path(id): Path<String>,
    place: Extension<Arc<Place>>,
) -> Result<Response, Problem> {
    let id = known(&engine, &id).await?;
    let plain = |bytes: Vec<u8>| without_colours(&String::from_utf8_lossy(&bytes)).into_owned();
    let text = Body::from_stream(follow(engine, id, &place)?.map_ok(plain));
    Ok(([(CONTENT_TYPE, "text/plain; charset=utf-8")], text).into_response())
}

/// A WebSocket opens with a GET, which the check of the other routes lets through.
fn is_from_another_host(engine: &Engine, headers: &HeaderMap) -> bool {
    headers.get(ORIGIN).is_some_and(|origin| {
        let origin = String::from_utf8_lossy(origin.as_bytes());
        let host = origin.split_once("://").map_or("", |(_, host)| host);
        headers.get(HOST).is_none_or(|own| own != host)
            && layers::own_origin(engine).is_none_or(|own| own != origin)
    })
}

pub async fn socket(
    State(engine): App,
    Path(id): Path<String>,
    place: Extension<Arc<Place>>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Problem> {
    if engine.settings.web.websocket_check_origin && is_from_another_host(&engine, &headers) {
        return Err(layers::from_another_site());
    }
    let id = known(&engine, &id).await?;
    let log = follow(engine, id, &place)?;
    let upgrade = upgrade
        .max_frame_size(LARGEST_HEARD)
        .max_message_size(LARGEST_HEARD);
    Ok(upgrade.on_upgrade(async move |socket: WebSocket| {
        let (lines, mut heard) = socket.split();
        // Only reading shows that the client has left a log that is silent.
        let gone = async { while let Some(Ok(_)) = heard.next().await {} };
        tokio::select! { _ = send_lines(log, lines) => {}, () = gone => {} }
    }))
}

async fn send_lines(
    log: impl Stream<Item = anyhow::Result<Vec<u8>>>,
    mut socket: impl Sink<Message, Error = axum::Error> + Unpin,
) -> anyhow::Result<()> {
    let mut log = std::pin::pin!(log);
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
