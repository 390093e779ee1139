//! A provider accepts only the client whose certificate it was started with, as it does under Terraform.

use std::{io, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
};
use tokio::net::UnixStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

pub struct Identity {
    pub certificate: String,
    connector: TlsConnector,
}

impl Identity {
    pub fn generate() -> io::Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])
            .map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let mut config = ClientConfig::builder_with_provider(landfall_https::crypto())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(KnownByPid))
            .with_client_auth_cert(vec![made.cert.der().clone()], key.into())
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self {
            certificate: made.cert.pem(),
            connector: Arc::new(config).into(),
        })
    }

    /// Connects to `socket`, provided that the process `pid` listens there.
    pub async fn connect(&self, socket: &str, pid: i32) -> io::Result<TlsStream<UnixStream>> {
        let stream = UnixStream::connect(socket).await?;
        if stream.peer_cred()?.pid() != Some(pid) {
            return Err(io::Error::other(
                "another process listens on the provider's socket",
            ));
        }
        self.connector
            .connect(
                ServerName::try_from("localhost").expect("it is a host name"),
                stream,
            )
            .await
    }
}

/// The kernel has named the other end of the socket, so its certificate, made a moment ago, has nothing to add.
#[derive(Debug)]
struct KnownByPid;

impl ServerCertVerifier for KnownByPid {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_tls12_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![
            SignatureScheme::ECDSA_NISTP521_SHA512,
            SignatureScheme::ECDSA_NISTP256_SHA256,
        ]
    }
}
