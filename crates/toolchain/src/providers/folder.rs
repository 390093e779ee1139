//! Work inside a checkout, whose links a pull request controls. No link is followed, so nothing outside is touched.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::{
    fs::{
        AtFlags, CWD, Dir, FileType, Mode, OFlags, mkdirat, openat, readlinkat, renameat, statat,
        symlinkat, unlinkat,
    },
    io::Errno,
};

/// A lock file with a hundred providers takes a tenth of it.
const MAX_TEXT: u64 = 2 << 20;
const CLOSED: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

pub(super) struct Folder(OwnedFd);

impl Folder {
    /// Opens `path`, provided that it leads to a place inside `root`.
    pub fn open(root: &Path, path: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let path = path.canonicalize()?;
        let below = path.strip_prefix(&root).map_err(io::Error::other)?;
        Self(openat(
            CWD,
            &root,
            CLOSED | OFlags::DIRECTORY,
            Mode::empty(),
        )?)
        .descend(below)
    }

    pub fn descend(&self, path: &Path) -> io::Result<Self> {
        path.iter()
            .try_fold(self.child(".".as_ref())?, |folder, name| folder.child(name))
    }

    fn child(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(openat(
            &self.0,
            name,
            CLOSED | OFlags::DIRECTORY,
            Mode::empty(),
        )?))
    }

    pub fn read(&self, name: impl AsRef<OsStr>) -> io::Result<String> {
        let file = File::from(openat(
            &self.0,
            name.as_ref(),
            CLOSED | OFlags::NONBLOCK,
            Mode::empty(),
        )?);
        let facts = file.metadata()?;
        if !facts.is_file() || facts.len() > MAX_TEXT {
            return Err(io::ErrorKind::InvalidData.into());
        }
        io::read_to_string(file.take(MAX_TEXT))
    }

    /// Puts a new file with the same permissions in the old one's place, so that a hard link is not written through.
    pub fn replace(&self, name: &str, text: &str) -> io::Result<()> {
        let mode =
            Mode::from_raw_mode(statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode & 0o755);
        let draft = format!("{name}.new");
        let mut file = File::from(openat(
            &self.0,
            &draft,
            CLOSED | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
            mode,
        )?);
        let outcome = file
            .write_all(text.as_bytes())
            .and_then(|()| Ok(renameat(&self.0, &draft, &self.0, name)?));
        if outcome.is_err() {
            unlinkat(&self.0, &draft, AtFlags::empty())?;
        }
        outcome
    }

    pub fn links_to(&self, path: &Path, target: &Path) -> bool {
        let read = || {
            let parent = self.descend(path.parent()?).ok()?;
            readlinkat(&parent.0, path.file_name()?, Vec::new()).ok()
        };
        read().is_some_and(|found| found.as_bytes() == target.as_os_str().as_bytes())
    }

    /// Makes the folders on the way. Replaces a link, but not a folder.
    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(io::ErrorKind::InvalidInput)?;
        let parent =
            parent
                .iter()
                .try_fold(self.child(".".as_ref())?, |folder, name| {
                    match mkdirat(&folder.0, name, Mode::from_raw_mode(0o755)) {
                        Ok(()) | Err(Errno::EXIST) => folder.child(name),
                        Err(error) => Err(error.into()),
                    }
                })?;
        // If something is left in the way, the next call says so.
        let _ = unlinkat(&parent.0, name, AtFlags::empty());
        Ok(symlinkat(target, &parent.0, name)?)
    }

    /// Removes the links into `target` that lie up to `depth` levels down.
    pub fn unlink_all(&self, target: &Path, depth: usize) -> io::Result<()> {
        for entry in Dir::read_from(&self.0)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if let Ok(found) = readlinkat(&self.0, name, Vec::new()) {
                if Path::new(OsStr::from_bytes(found.as_bytes())).starts_with(target) {
                    unlinkat(&self.0, name, AtFlags::empty())?;
                }
            } else if depth > 1
                && name != "."
                && name != ".."
                && entry.file_type() != FileType::RegularFile
            {
                self.child(name)
                    .and_then(|child| child.unlink_all(target, depth - 1))
                    .unwrap_or_default();
            }
        }
        Ok(())
    }
}

/// Reads a file that may be reached through links, as long as it lies inside `root`.
pub(super) fn read_within(root: &Path, path: &Path) -> io::Result<String> {
    let path = path.canonicalize()?;
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    Folder::open(root, parent)?.read(name)
}
