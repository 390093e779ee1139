//! A client's socket. It holds the connection's place, which so outlasts an upgrade to a WebSocket.

use std::{
    io::{self, ErrorKind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf, copy, sink},
    net::TcpStream,
    runtime::Handle,
    time::{Sleep, sleep, timeout},
};

use super::{
    PATIENCE,
    places::{Place, Wait},
};

const LINGER: Duration = Duration::from_secs(5);

pub struct Socket {
    /// Gone only while it is being dropped.
    stream: Option<TcpStream>,
    place: Arc<Place>,
    /// Set while the client takes nothing of what is written.
    stall: Option<(Pin<Box<Sleep>>, Option<Wait>)>,
}

impl Socket {
    pub fn new(stream: TcpStream, place: Arc<Place>) -> Self {
        let _ = stream.set_nodelay(true);
        Self {
            stream: Some(stream),
            place,
            stall: None,
        }
    }

    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(self.stream.as_mut().expect("it is not dropped"))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = self.stream().poll_write(context, bytes);
        let Self { stall, place, .. } = &mut *self;
        if written.is_ready() {
            *stall = None;
            return written;
        }
        let (deadline, _) =
            stall.get_or_insert_with(|| (Box::pin(sleep(PATIENCE)), place.wait_for_reader()));
        let expiry = deadline.as_mut().poll(context);
        expiry.map(|()| Err(ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(context)
    }
}

/// Closing with input unread resets the connection, and a client that is still sending would never see its refusal.
impl Drop for Socket {
    fn drop(&mut self) {
        let (Some(mut stream), Ok(runtime)) = (self.stream.take(), Handle::try_current()) else {
            return;
        };
        let place = self.place.clone();
        runtime.spawn(async move {
            let _wait = place.wait();
            let drain = timeout(LINGER, async move {
                stream.shutdown().await?;
                copy(&mut stream, &mut sink()).await
            });
            place.evicted.run_until_cancelled(drain).await;
        });
    }
}
