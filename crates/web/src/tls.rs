//! HTTPS, with a certificate that can be renewed while the server runs.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use anyhow::{Context, Result};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

type Stamps = [Option<SystemTime>; 2];

#[derive(Debug)]
struct Files {
    chain: PathBuf,
    key: PathBuf,
    crypto: Arc<CryptoProvider>,
}

#[derive(Debug)]
struct Renewing {
    files: Files,
    loaded: Mutex<(Stamps, Arc<CertifiedKey>)>,
}

pub fn acceptor(chain: PathBuf, key: PathBuf) -> Result<TlsAcceptor> {
    let crypto = landfall_https::crypto();
    let builder = ServerConfig::builder_with_provider(crypto.clone())
        .with_safe_default_protocol_versions()?;
    let files = Files { chain, key, crypto };
    let loaded = Mutex::new((files.stamps(), files.load()?));
    Ok(Arc::new(
        builder
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(Renewing { files, loaded })),
    )
    .into())
}

impl Files {
    fn stamps(&self) -> Stamps {
        [&self.chain, &self.key].map(|path| {
            path.metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        })
    }

    fn load(&self) -> Result<Arc<CertifiedKey>> {
        let chain = CertificateDer::pem_file_iter(&self.chain).and_then(Iterator::collect);
        let chain = chain
            .with_context(|| format!("cannot read --ssl-cert-file {}", self.chain.display()))?;
        let key = PrivateKeyDer::from_pem_file(&self.key);
        let key =
            key.with_context(|| format!("cannot read --ssl-key-file {}", self.key.display()))?;
        let pair = CertifiedKey::from_der(chain, key, &self.crypto);
        Ok(Arc::new(pair.context(
            "--ssl-cert-file and --ssl-key-file do not belong together",
        )?))
    }
}

impl ResolvesServerCert for Renewing {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let stamps = self.files.stamps();
        let mut loaded = self.loaded.lock().ok()?;
        if std::mem::replace(&mut loaded.0, stamps) != stamps {
            match self.files.load() {
                Ok(pair) => loaded.1 = pair,
                Err(error) => tracing::warn!("keeping the earlier certificate: {error:#}"),
            }
        }
        Some(loaded.1.clone())
    }
}
