//! Whole gRPC messages over HTTP/2, passed on without being understood.

use std::io;

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, client::SendRequest, server::SendResponse};
use http::{HeaderMap, HeaderValue, Request, Response, header::CONTENT_TYPE};

/// Large enough that a schema never waits for the window.
pub const WINDOW: u32 = 16 << 20;
/// The most that a provider itself accepts or sends.
const MAX_MESSAGE: usize = 256 << 20;
const STATUS: &str = "grpc-status";
const OK: &str = "0";
pub const CANCELLED: &str = "1";
pub const UNIMPLEMENTED: &str = "12";
pub const UNAVAILABLE: &str = "14";
/// A compression flag and a length stand before each message.
const PREFIX: usize = 5;
pub const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; PREFIX]);

#[derive(Clone)]
pub struct Reply {
    headers: HeaderMap,
    body: Bytes,
    /// `None` when the status is in the headers, as it is for most failures.
    trailers: Option<HeaderMap>,
}

impl Reply {
    pub fn failure(status: &'static str) -> Self {
        let mut headers = headers();
        headers.insert(STATUS, HeaderValue::from_static(status));
        Self {
            headers,
            body: Bytes::new(),
            trailers: None,
        }
    }

    #[cfg(test)]
    pub fn success(message: &[u8]) -> Self {
        Self {
            body: [&EMPTY_MESSAGE, message].concat().into(),
            ..Self::failure(OK)
        }
    }

    /// Like this successful reply, with another protobuf.
    pub fn with_message(&self, message: &[u8]) -> Option<Self> {
        let length = u32::try_from(message.len()).ok()?.to_be_bytes();
        Some(Self {
            body: [&[0], &length[..], message].concat().into(),
            ..self.clone()
        })
    }

    pub fn has_status(&self, status: &str) -> bool {
        self.trailers
            .as_ref()
            .unwrap_or(&self.headers)
            .get(STATUS)
            .is_some_and(|found| found == status)
    }

    /// The protobuf of a call that succeeded.
    pub fn message(&self) -> Option<&[u8]> {
        message(&self.body).filter(|_| self.has_status(OK))
    }

    pub fn send(self, mut to: SendResponse<Bytes>) -> Result<(), h2::Error> {
        let mut head = Response::new(());
        *head.headers_mut() = self.headers;
        let mut stream = to.send_response(head, self.trailers.is_none())?;
        if let Some(trailers) = self.trailers {
            stream.send_data(self.body, false)?;
            stream.send_trailers(trailers)?;
        }
        Ok(())
    }
}

/// The protobuf in a body, unless that is compressed.
pub fn message(body: &[u8]) -> Option<&[u8]> {
    body.get(PREFIX..).filter(|_| body[0] == 0)
}

fn headers() -> HeaderMap {
    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/grpc"))])
}

/// A call of our own to `method`, such as `plugin.GRPCController/Shutdown`.
pub fn request(method: &str) -> Request<()> {
    let mut request = Request::post(format!("http://localhost/{method}"))
        .body(())
        .expect("method names are plain");
    *request.headers_mut() = headers();
    request
        .headers_mut()
        .insert("te", HeaderValue::from_static("trailers"));
    request
}

pub async fn begin(
    to: &SendRequest<Bytes>,
    head: Request<()>,
    body: Bytes,
) -> Result<Response<RecvStream>, h2::Error> {
    let (response, mut stream) = to.clone().ready().await?.send_request(head, false)?;
    // A refusal may come before the body is sent. The response says so, as it does any other failure.
    let _ = stream.send_data(body, true);
    response.await
}

pub async fn call(to: &SendRequest<Bytes>, head: Request<()>, body: Bytes) -> io::Result<Reply> {
    let (head, mut stream) = begin(to, head, body)
        .await
        .map_err(io::Error::other)?
        .into_parts();
    if head.headers.contains_key(STATUS) {
        return Ok(Reply {
            headers: head.headers,
            body: Bytes::new(),
            trailers: None,
        });
    }
    let body = read_body(&mut stream).await?;
    let trailers = stream
        .trailers()
        .await
        .map_err(io::Error::other)?
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(Reply {
        headers: head.headers,
        body,
        trailers: Some(trailers),
    })
}

pub async fn read_body(stream: &mut RecvStream) -> io::Result<Bytes> {
    let mut body = BytesMut::new();
    while let Some(chunk) = next_chunk(stream).await.map_err(io::Error::other)? {
        if body.len() + chunk.len() > PREFIX + MAX_MESSAGE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.freeze())
}

pub async fn next_chunk(stream: &mut RecvStream) -> Result<Option<Bytes>, h2::Error> {
    let chunk = stream.data().await.transpose()?;
    stream
        .flow_control()
        .release_capacity(chunk.as_ref().map_or(0, Bytes::len))?;
    Ok(chunk)
}
