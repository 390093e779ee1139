//! HTTPS on loopback: the APIs, git, the provider mirror and the module registry.

use std::{
    collections::HashMap,
    net::SocketAddr,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::{
    body::{Body, Bytes},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    serve::Listener,
};
use landfall_https::crypto;
use percent_encoding::percent_decode_str;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::io::ReaderStream;

use super::{Answer, BASE_PATH, Call, Fault, Shared};
use crate::git;

const CHUNK: usize = 1 << 18;

/// A server's TLS settings, and the PEM of the throw-away authority that vouches for it.
pub fn certify(is_self_signed: bool) -> Result<(TlsAcceptor, String)> {
    let mut leaf = CertificateParams::new(["localhost", "hub.localhost"].map(String::from))?;
    let mut authority = if is_self_signed {
        leaf.clone()
    } else {
        CertificateParams::default()
    };
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "Landfall testbed");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (chain, key) = if is_self_signed {
        (
            vec![authority.der().clone()],
            authority.key().serialize_der(),
        )
    } else {
        let key = KeyPair::generate()?;
        leaf.extended_key_usages
            .push(ExtendedKeyUsagePurpose::ServerAuth);
        (
            vec![leaf.signed_by(&key, &authority)?.into()],
            key.serialize_der(),
        )
    };
    let config = rustls::ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key).into())?;
    Ok((Arc::new(config).into(), authority.pem()))
}

pub struct Tls {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<std::io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Tls {
    pub fn new(tcp: TcpListener, acceptor: TlsAcceptor) -> Self {
        Self {
            tcp,
            acceptor,
            handshakes: JoinSet::new(),
        }
    }
}

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (tcp, peer) = Listener::accept(&mut self.tcp) => {
                    let acceptor = self.acceptor.clone();
                    self.handshakes.spawn(async move {
                        tcp.set_nodelay(true)?;
                        Ok((acceptor.accept(tcp).await?, peer))
                    });
                }
                Some(handshake) = self.handshakes.join_next() => {
                    if let Ok(Ok(connection)) = handshake {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

pub async fn respond(state: Shared, request: Parts, body: Bytes) -> Response {
    let latency = state.lock().latency;
    state.lock().last_request = Instant::now() + latency;
    pause(latency).await;
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
    let segments: Vec<_> = request.uri.path().split('/').skip(1).map(decode).collect();
    let response = match &segments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["api", "v3", ..] => api(&state, &request, &segments[2..], &body).await,
        ["api", "graphql"] => api(&state, &request, &segments[1..], &body).await,
        ["login" | "oidc", rest @ ..] => state.lock().sign_in_route(rest, &request, &body),
        [BASE_PATH, "api", "v4", ..] => api(&state, &request, &segments[3..], &body).await,
        [BASE_PATH, group, subgroup, name, rest @ ..] => {
            git_backend(
                &state,
                &request,
                &format!("{group}/{subgroup}"),
                name,
                &rest.join("/"),
                body,
            )
            .await
        }
        ["providers", _, namespace, name, file] => provider(&state, [namespace, name, file]).await,
        ["modules", owner, name, _, rest @ ..] => module(&state, &format!("{owner}/{name}"), rest),
        ["storage", oid, repo @ ..] => Ok(state.lock().lfs_storage(&request, &repo.join("/"), oid)),
        [owner, name, rest @ ..] => {
            git_backend(&state, &request, owner, name, &rest.join("/"), body).await
        }
        _ => Ok(StatusCode::NOT_FOUND.into_response()),
    };
    response.unwrap_or_else(|error| Answer::broken(error).into_response())
}

/// Even a sleep of no length waits for the timer's next tick.
async fn pause(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

fn text<'a>(request: &'a Parts, header: &str) -> &'a str {
    request
        .headers
        .get(header)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

async fn api(
    state: &Shared,
    request: &Parts,
    segments: &[String],
    body: &[u8],
) -> Result<Response> {
    let query: HashMap<_, _> = axum::extract::Query::try_from_uri(&request.uri)?.0;
    let mut call = Call {
        method: request.method.to_string(),
        path: format!("/{}", segments.join("/")),
        segments: segments.to_vec(),
        query,
        body: serde_json::from_slice(body).unwrap_or_default(),
        answer: Answer::not_found(),
        at: Instant::now(),
    };
    let fault = state.lock().fault.as_mut().and_then(|rule| rule(&call));
    if let Some(Fault::Delay(time)) = fault {
        pause(time).await;
    }
    let mut state = state.lock();
    let authorization = text(request, "authorization");
    let mut act = || match request.uri.path().starts_with("/api/") {
        true => state
            .metered(&call, authorization, text(request, "if-none-match"))
            .in_version(text(request, "x-github-api-version")),
        false => state.answer_as_gitlab(&call, authorization),
    };
    call.answer = match fault {
        Some(Fault::Instead(answer)) => answer,
        Some(Fault::After(answer)) => {
            act();
            answer
        }
        Some(Fault::Delay(_)) | None => act(),
    };
    call.at = Instant::now();
    let mut response = call.answer.clone().into_response();
    response
        .headers_mut()
        .entry("x-ratelimit-remaining")
        .or_insert(5000.into());
    state.calls.push(call);
    Ok(response)
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let body = (!self.body.is_null()).then_some(axum::Json(self.body));
        (
            status,
            axum::response::AppendHeaders(self.headers),
            body.ok_or(()),
        )
            .into_response()
    }
}

async fn provider(state: &Shared, path: [&str; 3]) -> Result<Response> {
    let is_plain = path
        .iter()
        .all(|part| !part.starts_with('.') && !part.contains('/'));
    let file = state
        .lock()
        .providers
        .as_ref()
        .map(|folder| folder.join(path.join("/")));
    let Some(file) = file.filter(|file| is_plain && file.is_file()) else {
        return Ok(StatusCode::NOT_FOUND.into_response());
    };
    let is_archive = path[2].ends_with(".zip");
    if is_archive {
        state.lock().downloads.push(path[2].to_owned());
    }
    let file = tokio::fs::File::open(file).await?;
    let kind = if is_archive {
        "application/zip"
    } else {
        "application/json"
    };
    let headers = [
        ("content-type", kind.to_owned()),
        ("content-length", file.metadata().await?.len().to_string()),
    ];
    Ok((
        headers,
        Body::from_stream(ReaderStream::with_capacity(file, CHUNK)),
    )
        .into_response())
}

/// Each tag of a repository, such as `v1.2.0`, is a version of the module of that name.
fn module(state: &Shared, repo: &str, path: &[&str]) -> Result<Response> {
    let state = state.lock();
    let Some(found) = state.repos.get(repo) else {
        return Ok(StatusCode::NOT_FOUND.into_response());
    };
    Ok(match path {
        ["versions"] => {
            let tags = found.git.run(&["tag"])?;
            let versions: Vec<_> = tags
                .lines()
                .map(|tag| json!({"version": tag.trim_start_matches('v')}))
                .collect();
            axum::Json(json!({"modules": [{"versions": versions}]})).into_response()
        }
        [version, "download"] => {
            let source = format!("git::{}/{repo}.git?ref=v{version}", state.site);
            (StatusCode::NO_CONTENT, [("x-terraform-get", source)]).into_response()
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    })
}

async fn git_backend(
    state: &Shared,
    request: &Parts,
    owner: &str,
    name: &str,
    rest: &str,
    body: Bytes,
) -> Result<Response> {
    let mut backend = tokio::process::Command::from(git::command());
    {
        let mut state = state.lock();
        let Some(grant) = state.issued_grant(text(request, "authorization")) else {
            return Ok((
                StatusCode::UNAUTHORIZED,
                [(header::WWW_AUTHENTICATE, "Basic realm=\"GitHub\"")],
            )
                .into_response());
        };
        let repo = state.present_name(&format!("{owner}/{}", name.trim_end_matches(".git")));
        if !state.repos.contains_key(&repo)
            || grant
                .account
                .as_ref()
                .is_some_and(|own| repo.split('/').next() != Some(own))
            || grant.starts > jiff::Timestamp::now()
        {
            return Ok((StatusCode::NOT_FOUND, "Repository not found.").into_response());
        }
        let pushes = request.uri.query() == Some("service=git-receive-pack");
        if !grant.has("contents", pushes) {
            return Ok(StatusCode::FORBIDDEN.into_response());
        }
        // Without a user, git would refuse even to say that it takes pushes.
        backend.envs(pushes.then_some(("REMOTE_USER", "bot")));
        if rest == "info/lfs/objects/batch" {
            return state.lfs_batch(&repo, &body);
        }
        if body.windows(5).any(|bytes| bytes == b"want ") {
            state.fetches.push(repo.clone());
        }
        backend
            .env("GIT_PROJECT_ROOT", &state.root)
            .env("PATH_INFO", format!("/{repo}.git/{rest}"));
    }
    backend.arg("http-backend").envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", request.method.as_str()),
        ("QUERY_STRING", request.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", text(request, "content-type")),
        ("CONTENT_LENGTH", &body.len().to_string()),
        ("HTTP_CONTENT_ENCODING", text(request, "content-encoding")),
        ("GIT_PROTOCOL", text(request, "git-protocol")),
    ]);
    let mut child = backend
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut input = child.stdin.take().context("git has no input")?;
    let mut output = BufReader::new(child.stdout.take().context("git has no output")?);
    tokio::spawn(async move {
        let written = input.write_all(&body).await;
        drop(input);
        written.and(child.wait().await)
    });

    let mut response = Response::builder();
    loop {
        let mut line = String::new();
        output.read_line(&mut line).await?;
        response = match line.trim_end().split_once(": ") {
            Some(("Status", status)) => {
                response.status(status.split(' ').next().unwrap_or_default())
            }
            Some((name, value)) => response.header(name, value),
            None => {
                return Ok(response.body(Body::from_stream(ReaderStream::with_capacity(
                    output, CHUNK,
                )))?);
            }
        };
    }
}
