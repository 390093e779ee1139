//! Fetches a release, checks it, and puts its binary in place in one step.

use std::{
    fs::{self, File, Permissions},
    io::{self, Seek},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use flate2::read::GzDecoder;
use landfall_core::version::Version;
use landfall_https::causes;
use reqwest::{Client, Response};
use ring::digest::{Context, SHA256};
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use url::Url;

use crate::{
    Error,
    error::At,
    signature,
    site::{Files, Site},
};

/// For an index or a checksum list. Terraform's index is about 2 MB.
const MAX_DOCUMENT: u64 = 64 << 20;
const MAX_ARCHIVE: u64 = 1 << 30;
const LONGEST_DOWNLOAD: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub received: u64,
    pub total: Option<u64>,
}

/// Builds its client on first use, since loading the system's certificates is slow.
#[derive(Clone, Default)]
pub(crate) struct Downloader(Arc<OnceLock<Result<Client, String>>>);

impl Downloader {
    pub async fn document(&self, url: &str) -> Result<Vec<u8>, Error> {
        let mut body = self.open(url, MAX_DOCUMENT).await?;
        let mut document = Vec::new();
        while let Some(chunk) = body.next().await? {
            document.extend_from_slice(chunk.as_ref());
        }
        Ok(document)
    }

    pub async fn install(
        &self,
        site: &Site,
        version: &Version,
        own_key: Option<&Path>,
        destination: &Path,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<(), Error> {
        let files = site.files(version);
        let expected = self.checksum(&files, own_key).await?;

        let dir = destination
            .parent()
            .expect("a binary lies in a folder")
            .to_owned();
        fs::create_dir_all(&dir).at(&dir)?;
        let mut archive = tokio::fs::File::from_std(tempfile::tempfile_in(&dir).at(&dir)?);
        let mut digest = Context::new(&SHA256);
        let url = format!("{}/{}", files.folder, files.archive);
        let mut body = self.open(&url, MAX_ARCHIVE).await?;
        while let Some(chunk) = body.next().await? {
            digest.update(chunk.as_ref());
            archive.write_all(chunk.as_ref()).await.at(&dir)?;
            progress(body.progress);
        }
        archive.flush().await.at(&dir)?;
        if !hex::encode(digest.finish()).eq_ignore_ascii_case(&expected) {
            return Err(Error::Checksum(files.archive));
        }

        let archive = archive.into_std().await;
        let name = site.binary;
        let target = destination.to_owned();
        let unpacking = tokio::task::spawn_blocking(move || {
            let mut binary = NamedTempFile::new_in(dir)?;
            unpack(
                archive,
                files.archive.ends_with(".zip"),
                name,
                binary.as_file_mut(),
            )?;
            binary
                .as_file()
                .set_permissions(Permissions::from_mode(0o755))?;
            binary.as_file().sync_all()?;
            // Closed before it gets its name, since a file that is open for writing cannot be executed.
            Ok(binary.into_temp_path().persist(target)?)
        });
        unpacking
            .await
            .unwrap_or_else(|panic| Err(io::Error::other(panic)))
            .at(destination)
    }

    /// The archive's SHA-256 from the checksum list, once the list's signature holds.
    async fn checksum(&self, files: &Files, own_key: Option<&Path>) -> Result<String, Error> {
        let url = format!("{}/{}", files.folder, files.checksums);
        let list = self.document(&url).await?;
        if let Some(signing) = &files.signing {
            let mut keys = signature::parse_keys(signing.key.as_bytes());
            keys.extend(
                own_key
                    .map(signature::read_keys)
                    .transpose()?
                    .into_iter()
                    .flatten(),
            );
            let mut failures = Vec::new();
            for suffix in signing.suffixes {
                match self.document(&format!("{url}{suffix}")).await {
                    Ok(signature) if signature::is_signed(&list, &signature, &keys) => break,
                    Ok(_) => failures.push(Error::Signature(files.checksums.clone())),
                    Err(error) => failures.push(error),
                }
            }
            if failures.len() == signing.suffixes.len() {
                return Err(failures.swap_remove(0));
            }
        }
        let list = String::from_utf8_lossy(&list);
        let mut entries = list.lines().filter_map(|line| line.split_once(' '));
        let entry = entries.find(|(_, name)| name.trim().trim_start_matches('*') == files.archive);
        entry
            .map(|(checksum, _)| checksum.to_owned())
            .ok_or_else(|| Error::NotListed {
                list: files.checksums.clone(),
                archive: files.archive.clone(),
            })
    }

    async fn open<'a>(&self, url: &'a str, limit: u64) -> Result<Body<'a>, Error> {
        let client = self.0.get_or_init(|| {
            landfall_https::client(landfall_https::proxied().read_timeout(Duration::from_secs(60)))
                .map_err(causes)
        });
        let request = client
            .as_ref()
            .map_err(|cause| failure(url, cause.clone()))?
            .get(url)
            .timeout(LONGEST_DOWNLOAD);
        let response = request.send().await.and_then(Response::error_for_status);
        let response = response.map_err(|error| failure(url, causes(error)))?;
        Ok(Body {
            url,
            limit,
            progress: Progress {
                received: 0,
                total: response.content_length(),
            },
            response,
        })
    }
}

struct Body<'a> {
    url: &'a str,
    limit: u64,
    progress: Progress,
    response: Response,
}

impl Body<'_> {
    async fn next(&mut self) -> Result<Option<impl AsRef<[u8]> + use<>>, Error> {
        let chunk = self
            .response
            .chunk()
            .await
            .map_err(|error| failure(self.url, causes(error)))?;
        self.progress.received += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        if self.progress.received > self.limit {
            return Err(failure(
                self.url,
                format!("larger than {} MB", self.limit >> 20),
            ));
        }
        Ok(chunk)
    }
}

/// Leaves out any credentials that a mirror's address holds.
pub(crate) fn failure(url: &str, cause: String) -> Error {
    let url =
        Url::parse(url).map(|url| format!("{}{}", url.origin().ascii_serialization(), url.path()));
    Error::Download {
        url: url.unwrap_or_default(),
        cause,
    }
}

fn unpack(mut archive: File, is_zip: bool, name: &str, output: &mut File) -> io::Result<u64> {
    archive.rewind()?;
    if is_zip {
        return io::copy(&mut zip::ZipArchive::new(archive)?.by_name(name)?, output);
    }
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.path()?.file_name().is_some_and(|found| found == name)
            && entry.header().entry_type().is_file()
        {
            return io::copy(&mut entry, output);
        }
    }
    Err(io::Error::other(format!("the archive holds no {name}")))
}
