//! Which servers' certificates are accepted: those that the platform accepts, and, as in Go, one that is itself a
//! trusted root. `openssl req -x509` marks its certificates as authorities, which rustls refuses in a server.

use std::{
    env,
    sync::{Arc, OnceLock},
};

use rustls::{
    DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use webpki::{EndEntityCert, KeyUsage};

type Roots = Vec<CertificateDer<'static>>;

/// Left to itself, the TLS library would ignore `SSL_CERT_FILE` on macOS.
pub fn named_roots() -> Roots {
    let Some(file) = env::var_os("SSL_CERT_FILE") else {
        return Vec::new();
    };
    let mut roots = rustls_native_certs::load_certs_from_paths(Some(file.as_ref()), None).certs;
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    roots
}

#[derive(Debug)]
pub struct Verifier {
    platform: rustls_platform_verifier::Verifier,
    named: Roots,
}

impl Verifier {
    pub fn new(named: Roots, crypto: Arc<CryptoProvider>) -> Result<Self, Error> {
        let platform =
            rustls_platform_verifier::Verifier::new_with_extra_roots(named.clone(), crypto)?;
        Ok(Self { platform, named })
    }

    fn is_root(&self, certificate: &CertificateDer<'_>) -> bool {
        // Most servers never get here, and so never hold these.
        static SYSTEM: OnceLock<Roots> = OnceLock::new();
        let system = || SYSTEM.get_or_init(|| rustls_native_certs::load_native_certs().certs);
        self.named.contains(certificate) || system().contains(certificate)
    }
}

/// webpki checks the dates first, so either of these complaints means that they hold.
fn is_current(certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
    EndEntityCert::try_from(certificate).is_ok_and(|parsed| {
        matches!(
            parsed.verify_for_usage(&[], &[], &[], now, KeyUsage::server_auth(), None, None),
            Err(webpki::Error::CaUsedAsEndEntity | webpki::Error::UnknownIssuer)
        )
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self
            .platform
            .verify_server_cert(certificate, chain, name, ocsp, now)
        {
            Err(_) if self.is_root(certificate) && is_current(certificate, now) => {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.platform
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.platform
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.platform.supported_verify_schemes()
    }
}

#[test]
fn a_root_serves_as_its_own_server_under_its_name_and_within_its_dates() {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
    let authority = |from, until| {
        let mut params = CertificateParams::new(["git.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) =
            (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        CertificateDer::from(params.self_signed(&KeyPair::generate().unwrap()).unwrap())
    };
    let [sound, expired, early, stranger] =
        [(2020, 2999), (2020, 2021), (2998, 2999), (2020, 2999)]
            .map(|(from, until)| authority(from, until));
    let roots = vec![sound.clone(), expired.clone(), early.clone()];
    let verifier = Verifier::new(roots, crate::crypto()).unwrap();
    let accepts = |certificate, name: &str| {
        let name = name.try_into().unwrap();
        verifier
            .verify_server_cert(certificate, &[], &name, &[], UnixTime::now())
            .is_ok()
    };
    assert!(accepts(&sound, "git.test"));
    assert!(!accepts(&sound, "other.test"));
    assert_eq!(
        [&expired, &early, &stranger].map(|it| accepts(it, "git.test")),
        [false; 3]
    );
}
