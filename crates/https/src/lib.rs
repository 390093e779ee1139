//! How every outgoing connection is set up.

mod proxy;
mod trust;

use std::{env, error::Error, iter, sync::Arc, time::Duration};

use reqwest::{Client, ClientBuilder, Proxy};
use rustls::{ClientConfig, crypto::CryptoProvider};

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

/// Where a client starts that goes by `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
pub fn proxied() -> ClientBuilder {
    let proxies = proxy::Proxies::read(|name| env::var(name).ok());
    Client::builder().proxy(Proxy::custom(move |url| proxies.of(url)))
}

/// A client that trusts the system's roots and `SSL_CERT_FILE`, whatever roots the builder was given. It sends each
/// request once, and gives it 30 seconds unless the request says otherwise.
pub fn client(builder: ClientBuilder) -> reqwest::Result<Client> {
    let builder = match tls() {
        Ok(tls) => builder.tls_backend_preconfigured(tls),
        // The system has no roots. The library finds the same, and says so in its own kind of error.
        Err(_) => builder,
    };
    builder
        .user_agent(concat!("landfall/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(30))
        .pool_idle_timeout(Duration::from_secs(50))
        .retry(reqwest::retry::never())
        .build()
}

fn tls() -> Result<ClientConfig, rustls::Error> {
    let verifier = trust::Verifier::new(trust::named_roots(), crypto())?;
    Ok(ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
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
