//! Accepts connections.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use landfall_core::settings::ServerSettings;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::tls;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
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
        Ok(Self {
            socket,
            tls: files
                .map(|(chain, key)| tls::acceptor(chain, key))
                .transpose()?,
        })
    }

    /// After `stop`, requests that are under way get five seconds.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let connections = TaskTracker::new();
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            let Ok((stream, _)) =
                accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection"))
            else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let router = router.clone();
            let tls = self.tls.clone();
            let stop = stop.clone();
            connections.spawn(async move {
                let _ = stream.set_nodelay(true);
                let Some(tls) = tls else {
                    return converse(stream, router, stop).await;
                };
                if let Ok(Ok(stream)) =
                    tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await
                {
                    converse(stream, router, stop).await;
                }
            });
        }
        drop(self.socket);
        connections.close();
        let _ = tokio::time::timeout(Duration::from_secs(5), connections.wait()).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    stop: CancellationToken,
) {
    let mut builder = http1::Builder::new();
    // This also ends an idle connection, so it outlasts the minute for which load balancers keep theirs.
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(Duration::from_secs(75));
    let mut connection = std::pin::pin!(
        builder
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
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
