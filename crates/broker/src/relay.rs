//! Stands in for one provider during one Terraform command.
//!
//! Terraform opens a connection for each instance of a provider. Its schema is answered from memory, and checks that
//! need no configuration go to a spare process. With its first other call, which is `Configure`, a connection gets a
//! process to itself: the spare, if nobody is using it.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use h2::{RecvStream, server::SendResponse};
use http::Request;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{Mutex, OnceCell},
};

use crate::{
    Provider,
    abridged::Abridged,
    grpc::{self, Reply},
    process::Process,
    profile::{self, Profile},
    session::Run,
};

pub struct Relay {
    pub run: Arc<Run>,
    pub provider: Provider,
    pub profile: Arc<Profile>,
    pub abridged: OnceLock<Abridged>,
    /// Has never been configured.
    pub spare: Mutex<Option<Arc<Process>>>,
}

impl Relay {
    pub async fn serve(self: Arc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => self.run.spawn(self.clone().converse(stream)),
                Err(error) => return self.run.note(&error),
            }
        }
    }

    /// Starts the spare while Terraform is still reading the schema.
    pub async fn warm_up(self: Arc<Self>) {
        if let Err(error) = self.shared().await {
            self.run.note(&error);
        }
    }

    async fn converse(self: Arc<Self>, stream: UnixStream) {
        if !self.run.admits(&stream).await {
            return self.run.note(&io::Error::other(
                "a process other than the run's Terraform connected",
            ));
        }
        let mut settings = h2::server::Builder::new();
        settings
            .initial_window_size(grpc::WINDOW)
            .initial_connection_window_size(grpc::WINDOW);
        // Terraform first connects and hangs up, to see that the provider is there.
        let Ok(mut connection) = settings.handshake::<_, Bytes>(stream).await else {
            return;
        };
        let own = OnceCell::new();
        let mut calls = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = calls.next() => {}
                call = connection.accept() => match call {
                    Some(Ok((request, respond))) => calls.push(self.answer(request, respond, &own)),
                    _ => return,
                },
            }
        }
    }

    async fn answer(
        &self,
        request: Request<RecvStream>,
        respond: SendResponse<Bytes>,
        own: &OnceCell<Arc<Process>>,
    ) {
        let reply = self.route(request, own).await.unwrap_or_else(|error| {
            self.run.note(&error);
            Reply::failure(grpc::UNAVAILABLE)
        });
        // Fails only when Terraform no longer waits for it.
        let _ = reply.send(respond);
    }

    async fn route(
        &self,
        request: Request<RecvStream>,
        own: &OnceCell<Arc<Process>>,
    ) -> io::Result<Reply> {
        let (head, mut stream) = request.into_parts();
        // The rest is the plugin library's own traffic, all of it optional.
        let Some((_, method)) = head.uri.path().split_once(".Provider/") else {
            return Ok(Reply::failure(grpc::UNIMPLEMENTED));
        };
        let body = grpc::read_body(&mut stream).await?;
        let request = grpc::message(&body).unwrap_or_default();
        let abridged = self.abridged.get();
        if abridged.is_some_and(|it| it.lacks_type_of(request)) {
            self.run.lacks_type.cancel();
        }
        // What has been opened is still closed.
        if self.run.lacks_type.is_cancelled() && method != "CloseEphemeralResource" {
            return Ok(Reply::failure(grpc::CANCELLED));
        }
        let process = match own.get() {
            Some(process) => process.clone(),
            None if method == profile::schema_method(self.profile.protocol) => {
                return Ok(abridged
                    .map_or(&self.profile.schema, |it| &it.schema)
                    .clone());
            }
            None if method == profile::IDENTITIES => return Ok(self.profile.identities.clone()),
            None if needs_no_configuration(method) => self.shared().await?,
            None => own.get_or_try_init(|| self.exclusive()).await?.clone(),
        };
        let call = process.call(Request::from_parts(head.clone(), ()), body.clone());
        let answer = self
            .run
            .pace
            .pass(method, self.provider.is_cloud, request, call)
            .await?;
        if answer.blames_width {
            self.run.note(&io::Error::other(
                "a read failed while more than ten were in flight",
            ));
        }
        Ok(answer.reply)
    }

    async fn shared(&self) -> io::Result<Arc<Process>> {
        let mut spare = self.spare.lock().await;
        Ok(match &*spare {
            Some(process) => process.clone(),
            None => spare.insert(self.start().await?).clone(),
        })
    }

    async fn exclusive(&self) -> io::Result<Arc<Process>> {
        let idle = self
            .spare
            .lock()
            .await
            .take_if(|process| Arc::strong_count(process) == 1);
        match idle {
            Some(process) => Ok(process),
            None => self.start().await,
        }
    }

    async fn start(&self) -> io::Result<Arc<Process>> {
        let process = Process::start(&self.provider, &self.run).await?;
        if self.profile.must_be_asked {
            process
                .ask(profile::schema_method(process.protocol))
                .await?;
        }
        Ok(Arc::new(process))
    }
}

fn needs_no_configuration(method: &str) -> bool {
    method.starts_with("Validate")
        || matches!(
            method,
            "PrepareProviderConfig"
                | "CallFunction"
                | "GetFunctions"
                | "GetMetadata"
                | "Stop"
                | "StopProvider"
        )
}
