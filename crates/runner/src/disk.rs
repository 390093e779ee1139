//! The folders of the data directory, and small operations on files.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use landfall_core::{RepoId, ScopeId};
use ring::digest::{SHA256, digest};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use crate::{
    error::{At, Result},
    files::Spool,
};

#[derive(Clone)]
pub struct Layout(PathBuf);

impl Layout {
    /// What no run may see, apart from the pieces that are granted to it.
    pub const PRIVATE: [&str; 17] = [
        "landfall.db",
        "landfall.db-wal",
        "landfall.db-shm",
        "landfall.db-journal",
        "atlantis.db",
        "keys",
        "repos",
        "runs",
        "checkouts",
        "idle",
        "states",
        "mirrors",
        "modules",
        "spares",
        "displaced",
        "tmp",
        "trash",
    ];

    pub fn create(data_dir: &Path) -> Result<Self> {
        fs::create_dir_all(data_dir).at(data_dir)?;
        let layout = Self(data_dir.canonicalize().at(data_dir)?);
        for dir in [
            layout.tmp(),
            layout.trash(),
            layout.helpers(),
            layout.0.join("repos"),
            layout.0.join("mirrors"),
            layout.modules(),
            // A sandbox opens only what exists when a script starts, and its `init` comes later.
            layout.providers(),
        ] {
            fs::create_dir_all(&dir).at(&dir)?;
        }
        Ok(layout)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    pub fn trash(&self) -> PathBuf {
        self.0.join("trash")
    }

    pub fn helpers(&self) -> PathBuf {
        self.0.join("helpers")
    }

    pub fn records(&self) -> PathBuf {
        self.0.join("checkouts")
    }

    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub fn idle(&self) -> PathBuf {
        self.0.join("idle")
    }

    pub fn states(&self) -> PathBuf {
        self.0.join("states")
    }

    pub fn is_private(&self, path: &Path) -> bool {
        let holds = |name: &&str| path.starts_with(self.0.join(name));
        Self::PRIVATE.iter().any(holds)
    }

    pub fn spool(&self) -> Result<Spool> {
        Spool::new(&self.tmp()).at(self.tmp())
    }

    pub fn mirrors(&self) -> PathBuf {
        self.0.join("mirrors")
    }

    pub fn providers(&self) -> PathBuf {
        self.0.join("providers")
    }

    pub fn modules(&self) -> PathBuf {
        self.0.join("modules")
    }

    pub fn spares(&self) -> PathBuf {
        self.0.join("spares")
    }

    /// Moves `path` out of sight at once, and deletes it in the background.
    pub fn discard(&self, path: &Path) -> Result<()> {
        if path.symlink_metadata().is_err() {
            return Ok(());
        }
        match tempfile::Builder::new()
            .disable_cleanup(true)
            .make_in(self.trash(), |name| fs::rename(path, name))
        {
            Ok(moved) => drop(std::thread::spawn(move || remove(moved.path()))),
            // Another file system, or a full one.
            Err(_) => remove(path).at(path)?,
        }
        Ok(())
    }
}

/// Where a scope's folders lie under the data directory or `--share-plan-dir`. Scripts rely on this form.
pub fn scope_path(scope: &ScopeId, first_host: Option<&str>) -> PathBuf {
    let qualifier = first_host
        .map(|first| scope.repo().qualifier(first))
        .unwrap_or_default();
    Path::new("repos")
        .join(qualifier + scope.repo().name.as_str())
        .join(scope.atlantis_number().to_string())
}

/// One file name that stands for a repository.
pub fn repo_key(repo: &RepoId) -> String {
    format!("{}-{}", repo.name.name(), &sha256(repo.to_string())[..16])
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

/// 32 hexadecimal digits.
pub fn random_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Readers see the old content or the new, whenever the server dies or the disk fills.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let dir = path.parent().unwrap_or(path);
        fs::create_dir_all(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(content.as_ref())?;
        file.persist(path)
            .map(drop)
            .map_err(|failure| failure.error)
    };
    write().at(path)
}

/// Opens a regular file only: a pipe that a run left in its place would block for ever.
pub fn open(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

pub fn read(path: &Path) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    io::copy(&mut open(path).ok()?, &mut content).ok()?;
    Some(content)
}

/// Writes through no link at `to`.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut from = open(from)?;
    remove(to)?;
    io::copy(&mut from, &mut File::create_new(to)?).map(drop)
}

pub fn read_text(path: &Path) -> Option<String> {
    read(path).map(|content| String::from_utf8_lossy(&content).into_owned())
}

/// Removes whatever is at `path`, following no link.
pub fn remove(path: &Path) -> io::Result<()> {
    fn make_writable(dir: &Path) {
        let _ = fs::set_permissions(dir, Permissions::from_mode(0o700));
        entries(dir)
            .filter(|path| is_real_dir(path))
            .for_each(|path| make_writable(&path));
    }
    let removed = if is_real_dir(path) {
        fs::remove_dir_all(path).or_else(|_| {
            make_writable(path);
            fs::remove_dir_all(path)
        })
    } else {
        fs::remove_file(path)
    };
    removed.or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// Nothing, for a folder that cannot be read.
pub fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Every file and link at or under `path`, leaving out the folders that `skip` names.
pub fn files_under(path: &Path, skip: impl Fn(&Path) -> bool) -> Vec<(PathBuf, Metadata)> {
    let mut found = Vec::new();
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() && !skip(&path) => pending.extend(entries(&path)),
            Ok(metadata) if metadata.is_file() || metadata.is_symlink() => {
                found.push((path, metadata))
            }
            _ => {}
        }
    }
    found
}

/// In bytes, on the file system that holds `path`.
pub fn free_space(path: &Path) -> u64 {
    rustix::fs::statvfs(path).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn is_real_dir(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
}

/// The last component, or nothing if it is not text.
pub fn name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

pub fn touch(path: &Path) -> io::Result<()> {
    File::open(path)?.set_modified(SystemTime::now())
}

/// Follows no link.
pub fn set_times(path: &Path, time: SystemTime) -> io::Result<()> {
    let since_1970 = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let time = Timespec::try_from(since_1970).map_err(io::Error::other)?;
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    Ok(rustix::fs::utimensat(
        CWD,
        path,
        &times,
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

/// The time since `path` was modified or touched.
pub fn age(path: &Path) -> Duration {
    path.symlink_metadata()
        .and_then(|metadata| metadata.modified())
        .map_or(Duration::MAX, |at| at.elapsed().unwrap_or_default())
}

/// The time, as [`changed_at`] would give it for a file in `dir`.
pub fn now(dir: &Path) -> io::Result<i64> {
    touch(dir)?;
    Ok(changed_at(&dir.metadata()?))
}

/// Works `..` out by the text alone.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// When a file last changed, in nanoseconds by the file system's clock. A program cannot set this.
pub fn changed_at(metadata: &Metadata) -> i64 {
    metadata
        .ctime()
        .saturating_mul(1_000_000_000)
        .saturating_add(metadata.ctime_nsec())
}
