//! What lies in a folder, and what has happened to it since.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsString,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::{
    disk,
    error::{At, Result},
};

/// Past so many entries, several threads share the rest of a listing.
const SHARED_FROM: usize = 2000;
const MOST_THREADS: usize = 4;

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
#[derive(Clone, Default)]
pub struct Listing(HashMap<OsString, Stamp>);

/// Relative paths, each folder before what is in it.
#[derive(Debug, Clone, Default)]
pub struct Changes {
    pub written: Vec<PathBuf>,
    pub removed: Vec<PathBuf>,
    /// Files whose mode or time has changed, and whose bytes are known not to.
    pub touched: Vec<PathBuf>,
}

impl Changes {
    /// A stamp cannot tell `chmod` from a write.
    pub fn set_touched_apart(&mut self, has_same_bytes: impl Fn(&Path) -> bool) {
        self.touched
            .extend(self.written.extract_if(.., |path| has_same_bytes(path)));
    }
}

impl Listing {
    pub fn of(root: &Path) -> Self {
        let mut listing = Self::default();
        listing.add_below(root, PathBuf::new());
        listing
    }

    fn add_below(&mut self, root: &Path, folder: PathBuf) {
        let mut pending = vec![folder];
        self.0.extend(walk(root, &mut pending, SHARED_FROM));
        if pending.is_empty() {
            return;
        }
        let threads = thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MOST_THREADS);
        thread::scope(|scope| {
            let shares = pending.chunks(pending.len().div_ceil(threads));
            let start = |share: &[PathBuf]| {
                let mut share = share.to_vec();
                scope.spawn(move || walk(root, &mut share, usize::MAX))
            };
            for walker in shares.map(start).collect::<Vec<_>>() {
                self.0.extend(walker.join().expect("a walk does not panic"));
            }
        });
    }

    /// What [`Listing::of`] would give, if nothing has changed but `files` with the folders above them, and all in `folder`.
    pub fn updated(mut self, root: &Path, files: &[PathBuf], folder: &Path) -> Self {
        let start = folder.as_os_str().as_encoded_bytes();
        self.0.retain(|path, _| {
            !(path.as_encoded_bytes().starts_with(start) && Path::new(path).starts_with(folder))
        });
        self.add_below(root, folder.to_owned());
        let paths = files
            .iter()
            .flat_map(|file| file.ancestors())
            .chain([folder]);
        let paths: BTreeSet<_> = paths.filter(|it| it.parent().is_some()).collect();
        for path in paths {
            // A link may stand where a folder was.
            let is_listed = path.parent().is_some_and(|it| self.has_folder(it));
            match root
                .join(path)
                .symlink_metadata()
                .ok()
                .filter(|_| is_listed)
            {
                Some(entry) => self.0.insert(path.into(), Stamp::from(&entry)),
                None => self.0.remove(path.as_os_str()),
            };
        }
        self
    }

    /// Whether both have `path`, and it has not changed in between.
    pub fn agrees_on(&self, other: &Self, path: &Path) -> bool {
        let stamp = self.0.get(path.as_os_str());
        stamp.is_some() && stamp == other.0.get(path.as_os_str())
    }

    /// Of this entry alone.
    pub fn of_one(root: &Path, path: &Path) -> Self {
        let entry = root.join(path).symlink_metadata();
        Self(
            entry
                .iter()
                .map(|it| (path.into(), Stamp::from(it)))
                .collect(),
        )
    }

    pub fn take_over(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    pub fn has_folder(&self, path: &Path) -> bool {
        path.as_os_str().is_empty()
            || matches!(self.0.get(path.as_os_str()), Some(Stamp::Folder { .. }))
    }

    /// Makes it fit to compare later listings with. A file system's clock moves in steps, so this waits until a further
    /// change would get a later stamp.
    pub fn into_baseline(self, root: &Path) -> Result<Self> {
        let changed = |stamp: &Stamp| match stamp {
            Stamp::Other { changed, .. } => Some(*changed),
            Stamp::Folder { .. } => None,
        };
        let Some(latest) = self.0.values().filter_map(changed).max() else {
            return Ok(self);
        };
        // The coarsest clocks count seconds. One that has been set back would be waited for in vain.
        for _ in 0..1100 {
            if disk::now(root).at(root)? > latest {
                break;
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(self)
    }

    pub fn changes_since(&self, before: &Self) -> Changes {
        let differs = |(path, stamp): &(&OsString, &Stamp)| before.0.get(*path) != Some(stamp);
        let written = self.0.iter().filter(differs).map(|(path, _)| path);
        // What went with its folder needs no mention.
        let is_removed = |path: &&OsString| {
            !self.0.contains_key(*path)
                && Path::new(path)
                    .parent()
                    .is_some_and(|it| self.has_folder(it))
        };
        Changes {
            written: sorted(written),
            removed: sorted(before.0.keys().filter(is_removed)),
            touched: Vec::new(),
        }
    }

    /// Whether all that was there before is still as it was.
    pub fn includes(&self, before: &Self) -> bool {
        let is_kept = |(path, stamp)| self.0.get(path) == Some(stamp);
        before.0.iter().all(is_kept)
    }
}

/// Lists the `pending` folders and those below them, until it has seen `most` entries.
fn walk(root: &Path, pending: &mut Vec<PathBuf>, most: usize) -> Vec<(OsString, Stamp)> {
    let mut stamps = Vec::new();
    while stamps.len() < most
        && let Some(folder) = pending.pop()
    {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten() {
            let Ok((name, metadata)) = entry.and_then(|it| Ok((it.file_name(), it.metadata()?)))
            else {
                continue;
            };
            let path = folder.join(name);
            if metadata.is_dir() {
                pending.push(path.clone());
            }
            stamps.push((path.into_os_string(), Stamp::from(&metadata)));
        }
    }
    stamps
}

fn sorted<'a>(paths: impl Iterator<Item = &'a OsString>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = paths.map(PathBuf::from).collect();
    paths.sort_unstable();
    paths
}
