//! How every outgoing connection is set up.

use std::{env, error::Error, iter, sync::Arc, time::Duration};

use reqwest::{Certificate, Client, ClientBuilder};
use rustls::{RootCertStore, crypto::CryptoProvider};

/// The process's one TLS provider. A library that makes its own connections finds it installed after this call.
pub fn crypto() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring is so marked only for lacking post-quantum key exchange"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // Fails only if it is installed already.
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

/// A client that sends each request once, and gives it 30 seconds unless the request says otherwise.
pub fn client(builder: ClientBuilder) -> reqwest::Result<Client> {
    crypto();
    builder
        .user_agent(concat!("landfall/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(30))
        .pool_idle_timeout(Duration::from_secs(50))
        .tls_certs_merge(extra_roots())
        .retry(reqwest::retry::never())
        .build()
}

/// Left to itself, the TLS library would ignore `SSL_CERT_FILE` on macOS.
fn extra_roots() -> Vec<Certificate> {
    let Some(file) = env::var_os("SSL_CERT_FILE") else {
        return Vec::new();
    };
    let roots = rustls_native_certs::load_certs_from_paths(Some(file.as_ref()), None).certs;
    let usable = roots
        .iter()
        .filter(|&root| RootCertStore::empty().add(root.clone()).is_ok());
    usable
        .filter_map(|root| Certificate::from_der(root).ok())
        .collect()
}

/// The error and all that led to it, less the URL, which may hold a credential.
pub fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = iter::successors(Some(&error as &dyn Error), |&error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
