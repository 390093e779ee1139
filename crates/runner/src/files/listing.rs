//! What lies in a folder, and what has happened to it since.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    disk,
    error::{At, Result},
};

/// Differs once the entry has been changed, whatever a program does to hide that.
#[derive(Clone, Copy, PartialEq)]
enum Stamp {
    /// What is in it has stamps of its own.
    Folder {
        mode: u32,
    },
    Other {
        inode: u64,
        changed: i64,
    },
}

impl From<&Metadata> for Stamp {
    fn from(entry: &Metadata) -> Self {
        if entry.is_dir() {
            Self::Folder { mode: entry.mode() }
        } else {
            Self::Other {
                inode: entry.ino(),
                changed: disk::changed_at(entry),
            }
        }
    }
}

/// Every entry below a folder, by its relative path. No link is followed.
#[derive(Default)]
pub struct Listing(HashMap<OsString, Stamp>);

/// Relative paths, each folder before what is in it.
#[derive(Debug, Clone, Default)]
pub struct Changes {
    pub written: Vec<PathBuf>,
    pub removed: Vec<PathBuf>,
}

impl Listing {
    pub fn of(root: &Path) -> Self {
        let mut stamps = HashMap::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(root.join(&folder)).into_iter().flatten() {
                let Ok((name, metadata)) =
                    entry.and_then(|it| Ok((it.file_name(), it.metadata()?)))
                else {
                    continue;
                };
                let path = folder.join(name);
                if metadata.is_dir() {
                    pending.push(path.clone());
                }
                stamps.insert(path.into_os_string(), Stamp::from(&metadata));
            }
        }
        Self(stamps)
    }

    /// A listing to compare later ones with. A file system's clock moves in steps, so this waits until a further
    /// change would get a later stamp.
    pub fn baseline(root: &Path) -> Result<Self> {
        let listing = Self::of(root);
        let changed = |stamp: &Stamp| match stamp {
            Stamp::Other { changed, .. } => Some(*changed),
            Stamp::Folder { .. } => None,
        };
        let Some(latest) = listing.0.values().filter_map(changed).max() else {
            return Ok(listing);
        };
        // The coarsest clocks count seconds. One that has been set back would be waited for in vain.
        for _ in 0..1100 {
            if disk::now(root).at(root)? > latest {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(listing)
    }

    pub fn changes_since(&self, before: &Self) -> Changes {
        let differs = |(path, stamp): &(&OsString, &Stamp)| before.0.get(*path) != Some(stamp);
        let written = self.0.iter().filter(differs).map(|(path, _)| path);
        let is_folder = |path: &Path| {
            path.as_os_str().is_empty()
                || matches!(self.0.get(path.as_os_str()), Some(Stamp::Folder { .. }))
        };
        // What went with its folder needs no mention.
        let is_removed = |path: &&OsString| {
            !self.0.contains_key(*path) && Path::new(path).parent().is_some_and(is_folder)
        };
        Changes {
            written: sorted(written),
            removed: sorted(before.0.keys().filter(is_removed)),
        }
    }

    /// Whether all that was there before is still as it was.
    pub fn includes(&self, before: &Self) -> bool {
        let is_kept = |(path, stamp)| self.0.get(path) == Some(stamp);
        before.0.iter().all(is_kept)
    }
}

fn sorted<'a>(paths: impl Iterator<Item = &'a OsString>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = paths.map(PathBuf::from).collect();
    paths.sort_unstable();
    paths
}
