//! The list of published releases. Only its first reader waits for the network.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use landfall_core::version::Version;
use ring::digest::{SHA256, digest};
use tempfile::NamedTempFile;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use crate::{
    download::{Downloader, failure},
    site::Site,
};

const KEEP_LIST: Duration = Duration::from_secs(15 * 60);
const KEEP_FAILURE: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(10);

/// The versions, or why they could not be had.
pub(crate) type Published = Result<Arc<[Version]>, String>;

#[derive(Clone)]
pub(crate) struct Index(Arc<Inner>);

struct Inner {
    site: Site,
    downloader: Downloader,
    file: PathBuf,
    known: Mutex<Option<Known>>,
}

struct Known {
    published: Published,
    until: Instant,
}

impl Index {
    pub fn new(site: Site, downloader: Downloader, cache_dir: &Path) -> Self {
        let address = hex::encode(&digest(&SHA256, site.index.as_bytes()).as_ref()[..8]);
        let file = cache_dir.join(format!("{}-{address}.json", site.binary));
        Self(Arc::new(Inner {
            site,
            downloader,
            file,
            known: Mutex::default(),
        }))
    }

    pub fn site(&self) -> &Site {
        &self.0.site
    }

    /// An answer that has grown old is given once more, and renewed in the background.
    pub async fn published(&self) -> Published {
        let mut slot = self.0.known.lock().await;
        let known = match &mut *slot {
            Some(known) => known,
            None => slot.insert(match self.0.read_file() {
                Some(known) => known,
                None => self.0.fetch().await,
            }),
        };
        if known.until <= Instant::now() {
            known.until = Instant::now() + KEEP_FAILURE;
            let index = self.0.clone();
            tokio::spawn(async move {
                let fresh = index.fetch().await;
                *index.known.lock().await = Some(fresh);
            });
        }
        known.published.clone()
    }
}

impl Inner {
    async fn fetch(&self) -> Known {
        let url = &self.site.index;
        let answer = timeout(PATIENCE, self.downloader.document(url)).await;
        let document = answer.unwrap_or_else(|_| Err(failure(url, "timed out".to_owned())));
        match document.and_then(|json| {
            self.site
                .read_index(&json)
                .map_err(|error| failure(url, error.to_string()))
        }) {
            Ok(versions) => {
                if let Err(error) = self.write_file(&versions) {
                    tracing::debug!(%error, "could not keep the release index");
                }
                Known {
                    published: Ok(versions.into()),
                    until: Instant::now() + KEEP_LIST,
                }
            }
            Err(error) => {
                tracing::warn!(%error, "the release index is unreachable, so ranges choose among installed versions");
                Known {
                    published: Err(error.to_string()),
                    until: Instant::now() + KEEP_FAILURE,
                }
            }
        }
    }

    fn read_file(&self) -> Option<Known> {
        let left = KEEP_LIST.checked_sub(
            fs::metadata(&self.file)
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .ok()?,
        )?;
        let versions = serde_json::from_slice(&fs::read(&self.file).ok()?).ok()?;
        Some(Known {
            published: Ok(versions),
            until: Instant::now() + left,
        })
    }

    fn write_file(&self, versions: &[Version]) -> io::Result<()> {
        let dir = self.file.parent().expect("the file lies in a folder");
        fs::create_dir_all(dir)?;
        let mut file = NamedTempFile::new_in(dir)?;
        file.write_all(&serde_json::to_vec(versions)?)?;
        file.persist(&self.file)?;
        Ok(())
    }
}
