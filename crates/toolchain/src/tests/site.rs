//! A release site on the loopback interface, with a signing key of its own.

use std::{
    collections::HashMap,
    fs,
    io::{Cursor, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use pgp::{
    composed::{
        DetachedSignature, KeyType, SecretKeyParamsBuilder, SignedPublicKey, SignedSecretKey,
        SubkeyParamsBuilder,
    },
    crypto::hash::HashAlgorithm,
    ser::Serialize,
    types::Password,
};
use ring::digest::{SHA256, digest};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;
use url::Url;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::site::platform;

#[derive(Default)]
pub struct Content {
    pub files: HashMap<String, Bytes>,
    pub requests: Vec<String>,
    /// Archives end halfway, after a header that promised them whole.
    pub cut_off: bool,
}

pub struct ReleaseSite {
    pub url: Url,
    pub content: Arc<Mutex<Content>>,
    key: SignedSecretKey,
}

impl ReleaseSite {
    pub async fn start() -> Self {
        Self::listen(None).await
    }

    /// As a provider mirror must be. Writes its certificate to `certificate`.
    pub async fn start_with_tls(certificate: &Path) -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(certificate, made.cert.pem()).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(landfall_https::crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into());
        Self::listen(Some(Arc::new(config.unwrap()).into())).await
    }

    async fn listen(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap())
            .parse()
            .unwrap();
        let content = Arc::<Mutex<Content>>::default();
        let shared = content.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let tls = tls.clone();
                let content = shared.clone();
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => answer(tls.accept(stream).await?, content).await,
                        None => answer(stream, content).await,
                    }
                });
            }
        });
        // Like HashiCorp's, it signs with a subkey.
        let subkey = SubkeyParamsBuilder::default()
            .key_type(KeyType::Ed25519Legacy)
            .can_sign(true)
            .build()
            .unwrap();
        let mut key = SecretKeyParamsBuilder::default();
        key.key_type(KeyType::Ed25519Legacy)
            .can_certify(true)
            .primary_user_id("mirror".into())
            .subkeys(vec![subkey]);
        Self {
            url,
            content,
            key: key.build().unwrap().generate(&mut rand::rng()).unwrap(),
        }
    }

    pub fn write_key(&self, dir: &Path) -> PathBuf {
        let file = dir.join("mirror.asc");
        fs::write(
            &file,
            SignedPublicKey::from(self.key.clone())
                .to_armored_string(Default::default())
                .unwrap(),
        )
        .unwrap();
        file
    }

    pub fn put(&self, path: &str, body: impl Into<Bytes>) {
        self.content
            .lock()
            .unwrap()
            .files
            .insert(path.to_owned(), body.into());
    }

    pub fn requests_for(&self, ending: &str) -> usize {
        self.content
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|path| path.ends_with(ending))
            .count()
    }

    pub fn list_terraform(&self, versions: &[&str]) {
        let (os, arch) = platform()
            .split_once('_')
            .map(|(os, arch)| (os.to_owned(), arch.to_owned()))
            .unwrap();
        let mut listing = serde_json::json!({"versions": {"1.99.0": {"builds": [{"os": "plan9", "arch": arch}]}}});
        for version in versions {
            listing["versions"][version] =
                serde_json::json!({"builds": [{"os": os, "arch": arch}]});
        }
        self.put("/terraform/index.json", listing.to_string());
    }

    /// Returns the paths of the archive and of the checksum list.
    pub fn publish_terraform(&self, version: &str, binary: &[u8]) -> (String, String) {
        let stem = format!("/terraform/{version}/terraform_{version}");
        let paths = (
            format!("{stem}_{}.zip", platform()),
            format!("{stem}_SHA256SUMS"),
        );
        self.publish(&paths.0, zip("terraform", binary), &paths.1, ".sig");
        paths
    }

    pub fn publish(&self, path: &str, archive: Vec<u8>, list_path: &str, signature_suffix: &str) {
        let list = checksum_line(path, &archive);
        let signer = &self.key.secret_subkeys[0].key;
        let hash = HashAlgorithm::Sha256;
        let signature = DetachedSignature::sign_binary_data(
            &mut rand::rng(),
            signer,
            &Password::empty(),
            hash,
            list.as_bytes(),
        );
        self.put(
            &format!("{list_path}{signature_suffix}"),
            signature.unwrap().to_bytes().unwrap(),
        );
        self.put(list_path, list);
        self.put(path, archive);
    }
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    content: Arc<Mutex<Content>>,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head).await? > 2 {}
    let path = head.split(' ').nth(1).unwrap_or_default();
    let (file, cut_off) = {
        let mut content = content.lock().unwrap();
        content.requests.push(path.to_owned());
        (
            content.files.get(path).cloned(),
            content.cut_off && path.ends_with(".zip"),
        )
    };
    let (status, body) = file.map_or(("404 Not Found", Bytes::new()), |body| ("200 OK", body));
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes()).await?;
    stream
        .write_all(&body[..if cut_off { body.len() / 2 } else { body.len() }])
        .await?;
    stream.shutdown().await
}

pub fn checksum_line(path: &str, archive: &[u8]) -> String {
    format!(
        "{}  {}\n",
        hex::encode(digest(&SHA256, archive)),
        path.rsplit('/').next().unwrap()
    )
}

pub fn zip(name: &str, content: &[u8]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    archive
        .start_file(
            name,
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored),
        )
        .unwrap();
    archive.write_all(content).unwrap();
    archive.finish().unwrap().into_inner()
}

pub fn tar_gz(name: &str, content: &[u8]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
    for (name, content) in [("LICENSE", b"text".as_slice()), (name, content)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, content).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}
