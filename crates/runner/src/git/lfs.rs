//! A mirror's Git LFS objects. They lie where git-lfs looks for those of a repository that it borrows from.

use std::{
    fmt::Write as _,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use ring::digest::{Context, SHA256};

use super::{Git, GitError, Mirror, Remote, remote::Service};
use crate::{
    disk,
    error::{At, Error},
};

const VERSIONS: [&str; 2] = [
    "version https://git-lfs.github.com/spec/v1",
    "version https://hawser.github.com/spec/v1",
];
const UNUSED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a commit holds in the place of a file's content.
#[derive(Debug, Clone, PartialEq)]
pub struct Pointer {
    /// The content's SHA-256.
    oid: String,
    pub size: u64,
    /// The object is not the file: a program on the author's machine has transformed it.
    pub has_extension: bool,
}

impl Pointer {
    /// No pointer has this many bytes.
    pub(super) const TOO_LARGE: usize = 1024;

    pub(super) fn parse(blob: &[u8]) -> Option<Self> {
        let text = str::from_utf8(blob).ok()?.trim_start_matches('\u{feff}');
        let mut lines = text.trim().lines().filter(|line| !line.is_empty());
        lines.next().filter(|line| VERSIONS.contains(line))?;
        let (extensions, fields): (Vec<_>, Vec<_>) = lines.partition(|it| it.starts_with("ext-"));
        let [oid, size] = fields[..] else { return None };
        let oid = oid.strip_prefix("oid sha256:")?;
        let is_hash = oid.len() == 64
            && oid
                .bytes()
                .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        is_hash.then_some(Self {
            oid: oid.to_owned(),
            size: size.strip_prefix("size ")?.parse().ok()?,
            has_extension: !extensions.is_empty(),
        })
    }

    pub fn oid(&self) -> &str {
        &self.oid
    }

    fn path_in(&self, objects: &Path) -> PathBuf {
        let oid = &self.oid;
        objects.join(&oid[..2]).join(&oid[2..4]).join(oid)
    }

    fn describes(&self, file: &mut File) -> io::Result<bool> {
        if file.metadata()?.len() != self.size {
            return Ok(false);
        }
        let mut hash = Context::new(&SHA256);
        let mut chunk = vec![0; 1 << 16];
        loop {
            match file.read(&mut chunk)? {
                0 => return Ok(hex::encode(hash.finish()) == self.oid),
                read => hash.update(&chunk[..read]),
            }
        }
    }
}

impl Mirror {
    pub(crate) fn lfs_objects(&self) -> PathBuf {
        self.git_dir().join("lfs/objects")
    }

    pub(crate) fn lfs_object(&self, pointer: &Pointer) -> PathBuf {
        pointer.path_in(&self.lfs_objects())
    }

    /// Asking counts as a use.
    pub(crate) fn has_lfs(&self, pointer: &Pointer) -> bool {
        let path = self.lfs_object(pointer);
        path.metadata().is_ok_and(|it| it.len() == pointer.size) && disk::touch(&path).is_ok()
    }

    /// Downloads from the LFS server at `endpoint`, or else from the remote's. What arrives is kept even if the call
    /// fails.
    pub(crate) async fn fetch_lfs(
        &self,
        remote: &Remote,
        endpoint: Option<&str>,
        pointers: Vec<Pointer>,
    ) -> Result<(), GitError> {
        let layout = &self.host.layout;
        let size = pointers
            .iter()
            .fold(0, |sum, it| it.size.saturating_add(sum));
        if size > disk::free_space(layout.root()) {
            return Err(Error(format!("the server's disk has no room for {size} bytes")).into());
        }
        // Git-lfs fetches by commit. So it gets a repository whose one commit has these pointers and no `.lfsconfig`.
        let scratch = tempfile::tempdir_in(layout.tmp()).at(layout.tmp())?;
        let dir = scratch.path();
        // A folder that nobody has locked is taken for a dead server's.
        let _alive = File::open(dir)
            .and_then(|it| it.lock().map(|()| it))
            .at(dir)?;
        let git = |name| Git::new(&self.host, dir, name);
        git("init")
            .args(["--bare", "--quiet", "--template="])
            .run()
            .await?;
        let import = git("fast-import").args(["--quiet"]);
        import
            .input(&self.host, commit_of(&pointers).as_bytes())?
            .run()
            .await?;

        let endpoint = match remote {
            Remote::Forge(_) => Some(format!("{}/info/lfs", remote.address())),
            Remote::AsRun { .. } => endpoint.map(str::to_owned),
        };
        let settings = [
            ("remote.origin.url", Some(remote.address())),
            ("lfs.url", endpoint.as_deref()),
            ("lfs.storage", Some("lfs")),
            ("lfs.fetchrecentalways", Some("false")),
            ("lfs.transfer.maxretries", Some("2")),
        ];
        for (key, value) in settings {
            if let Some(value) = value {
                git("config").args(["--", key, value]).run().await?;
            }
        }
        let mut fetch = git("lfs").args(["fetch", "--include=", "--exclude=", "origin", "wanted"]);
        fetch.command.env_remove("GIT_LITERAL_PATHSPECS");
        let fetched = remote.run(&self.host, dir, fetch, Service::Lfs).await;

        let mirror = self.clone();
        let keep = move || {
            let objects = scratch.path().join("lfs/objects");
            pointers
                .iter()
                .try_for_each(|it| mirror.adopt_lfs(it, &it.path_in(&objects)))
        };
        tokio::task::spawn_blocking(keep)
            .await
            .map_err(Error::from)??;
        match fetched {
            Err(error) if error.mentions(&["is not a git command"]) => {
                Err(Error("git-lfs is not installed on the server".to_owned()).into())
            }
            fetched => fetched.map(drop),
        }
    }

    /// Moves a file into the mirror, if it is there and is what the pointer describes. Blocks.
    pub(crate) fn adopt_lfs(&self, pointer: &Pointer, from: &Path) -> Result<(), Error> {
        let Ok(mut file) = disk::open(from) else {
            return Ok(());
        };
        let to = self.lfs_object(pointer);
        let mut adopt = || {
            if pointer.describes(&mut file)? {
                file.sync_all()?;
                fs::create_dir_all(to.parent().unwrap_or(&to))?;
                fs::rename(from, &to)?;
            }
            Ok(())
        };
        adopt().at(&to)
    }

    pub(super) fn collect_lfs_garbage(&self) -> Result<(), Error> {
        let objects = disk::files_under(&self.lfs_objects(), |_| false).into_iter();
        objects
            .filter(|(path, _)| disk::age(path) > UNUSED_AFTER)
            .try_for_each(|(path, _)| disk::remove(&path).at(&path))
    }
}

/// The input of `git fast-import` for the branch `wanted`.
fn commit_of(pointers: &[Pointer]) -> String {
    let mut stream = "commit refs/heads/wanted\ncommitter Landfall <> 0 +0000\ndata 0\n".to_owned();
    let mut add = |path: &str, text: &str| {
        let _ = writeln!(stream, "M 644 inline {path}\ndata {}\n{text}", text.len());
    };
    add(".gitattributes", "*/* filter=lfs\n");
    for Pointer { oid, size, .. } in pointers {
        let text = format!("{}\noid sha256:{oid}\nsize {size}\n", VERSIONS[0]);
        add(&format!("{}/{oid}", &oid[..2]), &text);
    }
    stream
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pointer_parses_and_its_id_is_always_a_hash() {
        let text = format!("{}\noid sha256:{}\nsize 12\n", VERSIONS[0], "ab".repeat(32));
        let clean = Pointer::parse(text.as_bytes()).unwrap();
        assert_eq!((clean.size, clean.has_extension), (12, false));
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(Pointer::parse(from_windows.as_bytes()), Some(clean));
        let extended = text.replace("oid", "ext-0-crypt sha256:00\noid");
        assert!(Pointer::parse(extended.as_bytes()).unwrap().has_extension);
        assert_eq!(Pointer::parse(format!("{text}and more\n").as_bytes()), None);

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut bytes = text.clone().into_bytes();
            bytes[random.usize(..text.len())] = random.u8(..);
            bytes.truncate(text.len() - random.usize(..3));
            if let Some(pointer) = Pointer::parse(&bytes) {
                assert_eq!(hex::decode(pointer.oid).unwrap().len(), 32);
            }
        }
    }
}
