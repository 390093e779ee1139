//! Accepts connections.

mod places;
mod socket;

use std::{
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::{Body, HttpBody},
    http::{HeaderValue, Request, StatusCode, header::CONNECTION},
    response::Response,
};
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use landfall_core::settings::ServerSettings;
use rustix::process::{Resource, getrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::places::Place;
use self::{places::Places, socket::Socket};
use crate::tls;

const MOST_CONNECTIONS: u64 = 2048;
const LARGEST_HEAD: usize = 128 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's head to arrive, and for a client to take more of an answer. It also ends an idle connection, so it
/// outlasts the minute for which load balancers keep theirs.
const PATIENCE: Duration = Duration::from_secs(75);

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    pub most_connections: usize,
}

impl Listener {
    /// Binds all interfaces: IPv6 with IPv4 where the machine has both.
    pub fn bind(settings: &ServerSettings) -> Result<Self> {
        let listen = |socket: std::io::Result<TcpSocket>, address: std::net::IpAddr| {
            let socket = socket?;
            socket.set_reuseaddr(true)?;
            socket.bind((address, settings.port).into())?;
            socket.listen(4096)
        };
        let socket = listen(TcpSocket::new_v6(), Ipv6Addr::UNSPECIFIED.into())
            .or_else(|_| listen(TcpSocket::new_v4(), Ipv4Addr::UNSPECIFIED.into()))
            .with_context(|| format!("cannot listen on port {}", settings.port))?;
        let files = settings
            .ssl_cert_file
            .clone()
            .zip(settings.ssl_key_file.clone());
        // A request may open a connection of its own, and the runs need the rest.
        let share = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        Ok(Self {
            socket,
            most_connections: share.min(MOST_CONNECTIONS) as usize,
            tls: files
                .map(|(chain, key)| tls::acceptor(chain, key))
                .transpose()?,
        })
    }

    /// After `stop`, requests that are under way get five seconds.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let connections = TaskTracker::new();
        let places = Places::new(self.most_connections);
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            let Ok((stream, _)) =
                accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection"))
            else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Some(place) = stop.run_until_cancelled(places.admit()).await else {
                break;
            };
            let socket = Socket::new(stream, place.clone());
            let evicted = place.evicted.clone();
            let (router, tls, stop) = (router.clone(), self.tls.clone(), stop.clone());
            connections.spawn(evicted.run_until_cancelled_owned(async move {
                let Some(tls) = tls else {
                    return converse(socket, place, router, stop).await;
                };
                if let Ok(Ok(stream)) =
                    tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await
                {
                    converse(stream, place, router, stop).await;
                }
            }));
        }
        drop(self.socket);
        connections.close();
        let _ = tokio::time::timeout(Duration::from_secs(5), connections.wait()).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    place: Arc<Place>,
    router: Router,
    stop: CancellationToken,
) {
    let service = service_fn(move |request| answer(request, place.clone(), router.clone()));
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .max_buf_size(LARGEST_HEAD)
        .header_read_timeout(PATIENCE);
    let mut connection = std::pin::pin!(
        builder
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
    );
    if stop
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// Keeps the connection's place from the end of the request to the end of the answer.
async fn answer(
    mut request: Request<Incoming>,
    place: Arc<Place>,
    router: Router,
) -> Result<Response, Infallible> {
    match request.body().is_end_stream() {
        true => place.keep(),
        false => place.await_request(),
    }
    request.extensions_mut().insert(place.clone());
    let arrived = OnDrop(place.clone(), Place::keep);
    let request = request.map(|body| arrived.after(Body::new(body)));
    let mut response = TowerToHyperService::new(router).call(request).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response);
    }
    // Clients that keep asking are never idle for long, and must take turns with newcomers.
    if place.is_in_demand() {
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(CONNECTION, close);
    }
    Ok(response.map(|body| OnDrop(place, Place::await_request).after(body)))
}

struct OnDrop(Arc<Place>, fn(&Place));

impl OnDrop {
    /// Acts when the body has been used up or given up.
    fn after(self, body: Body) -> Body {
        // Unlike the other adapters, this one keeps the body's length known.
        Body::new(body.map_err(move |error| {
            let _held = &self;
            error
        }))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.1(&self.0);
    }
}
