//! Compression and encryption of plans and state, which hold every secret that Terraform has seen.
//!
//! A sealed value is a format byte (1), a 12-byte nonce, and Zstandard data under ChaCha20-Poly1305. Its name is
//! authenticated with it, so one value cannot be passed off as another.

use std::{fs, io::Write, os::unix::fs::DirBuilderExt, path::Path};

use landfall_core::Secret;
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf, hmac,
    rand::{SecureRandom, SystemRandom},
};

use crate::{Error, Result, Store};

const FORMAT: u8 = 1;
const GENERATED: &str = "keys/encryption.key";

pub(crate) struct Keys {
    /// The first one encrypts.
    all: Vec<LessSafeKey>,
    for_digests: hmac::Key,
}

impl Keys {
    pub fn new(secrets: &[Secret]) -> Result<Self> {
        if secrets.is_empty() {
            return Err(Error::Setup(
                "--database-url needs --encryption-key".to_owned(),
            ));
        }
        let derive = |secret: &Secret| {
            let material =
                hkdf::Salt::new(hkdf::HKDF_SHA256, b"landfall").extract(secret.expose().as_bytes());
            let key = material
                .expand(&[b"seal"], &CHACHA20_POLY1305)
                .expect("one key is within HKDF's limit");
            LessSafeKey::new(UnboundKey::from(key))
        };
        Ok(Self {
            all: secrets.iter().map(derive).collect(),
            for_digests: hmac::Key::new(hmac::HMAC_SHA256, secrets[0].expose().as_bytes()),
        })
    }

    /// A plain digest would let a reader of the database test guesses. This one also changes with the key, so that no
    /// new plan shares a piece that an old key has sealed.
    pub fn disguise(&self, digest: &str) -> String {
        hex::encode(hmac::sign(&self.for_digests, digest.as_bytes()))
    }

    /// The data directory's own key, made on first use.
    pub fn generated(data_dir: &Path) -> Result<Secret> {
        let folder = data_dir.join("keys");
        let path = data_dir.join(GENERATED);
        if !path.exists() {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(hex::encode(random::<32>()).as_bytes())?;
            file.as_file().sync_all()?;
            file.persist_noclobber(&path).map_err(|error| error.error)?;
        }
        Ok(Secret::new(fs::read_to_string(path)?.trim()))
    }

    pub fn generated_earlier(data_dir: &Path) -> Result<Option<Secret>> {
        let exists = data_dir.join(GENERATED).try_exists()?;
        exists.then(|| Self::generated(data_dir)).transpose()
    }

    pub fn seal(&self, name: &str, plain: &[u8]) -> Result<Vec<u8>> {
        let nonce = random::<NONCE_LEN>();
        let mut body = zstd::bulk::compress(plain, 1)?;
        self.all[0]
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(name),
                &mut body,
            )
            .expect("a value in memory is within the cipher's limit");
        Ok([&[FORMAT][..], &nonce, &body].concat())
    }

    pub fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    /// The value under the first key. `None` if it is so already.
    pub fn reseal(&self, name: &str, sealed: &[u8]) -> Result<Option<Vec<u8>>> {
        if Self::open_with(&self.all[..1], name, sealed).is_ok() {
            return Ok(None);
        }
        self.seal(name, &self.open(name, sealed)?).map(Some)
    }

    pub fn open(&self, name: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        Self::open_with(&self.all, name, sealed)
    }

    fn open_with(keys: &[LessSafeKey], name: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let (nonce, body) = sealed
            .strip_prefix(&[FORMAT])
            .and_then(<[u8]>::split_first_chunk)
            .ok_or(Error::WrongKey)?;
        for key in keys {
            let mut body = body.to_vec();
            if let Ok(packed) = key.open_in_place(
                Nonce::assume_unique_for_key(*nonce),
                Aad::from(name),
                &mut body,
            ) {
                return Ok(zstd::decode_all(&*packed)?);
            }
        }
        Err(Error::WrongKey)
    }
}

impl Store {
    pub(crate) async fn seal(&self, name: String, plain: Vec<u8>) -> Result<Vec<u8>> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || store.0.keys.seal(&name, &plain))
            .await
            .map_err(std::io::Error::from)?
    }

    pub(crate) async fn unseal(
        &self,
        name: String,
        sealed: Option<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        let store = self.clone();
        let open = move || {
            sealed
                .map(|sealed| store.0.keys.open(&name, &sealed))
                .transpose()
        };
        tokio::task::spawn_blocking(open)
            .await
            .map_err(std::io::Error::from)?
    }
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the system has a source of randomness");
    bytes
}
