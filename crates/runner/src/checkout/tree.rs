//! Putting a commit's files into a folder.
//!
//! The server's git works from the mirror and an index of its own. The `.git` in the folder is for scripts alone.

use std::{fs, io, path::PathBuf, sync::Arc};

use landfall_core::Sha;
use rustix::io::Errno;

use crate::{
    Mirror, disk,
    error::{At, Result},
    git::Git,
    host::Host,
    sandbox::Access,
};

pub struct Tree {
    host: Arc<Host>,
    pub mirror: Mirror,
    pub path: PathBuf,
    private: PathBuf,
}

impl Tree {
    pub fn new(host: Arc<Host>, mirror: Mirror, path: PathBuf, private: PathBuf) -> Self {
        Self {
            host,
            mirror,
            path,
            private,
        }
    }

    pub fn index(&self) -> PathBuf {
        self.private.join("index")
    }

    pub fn git(&self, name: &'static str) -> Result<Git> {
        let mut git = self.mirror.git(name);
        git.command
            .current_dir(&self.path)
            .env("GIT_WORK_TREE", &self.path)
            .env("GIT_INDEX_FILE", self.index());
        let mut policy = self
            .host
            .policy(Access::Read)
            .with("/dev/null", Access::Write);
        [&self.path, &self.private]
            .into_iter()
            .for_each(|dir| policy.set(dir, Access::Write));
        policy.confine(&mut git.command)?;
        Ok(git)
    }

    /// Makes every tracked file what it is in `commit`, and leaves the others.
    pub async fn reset(&self, commit: &Sha) -> Result<()> {
        fs::create_dir_all(&self.path).at(&self.path)?;
        self.read_tree(&["--reset", commit.as_str()]).await
    }

    /// For a tree that nothing has touched: looks only at the files that differ between the two commits.
    pub async fn advance(&self, from: &Sha, to: &Sha) -> Result<()> {
        self.read_tree(&["-m", from.as_str(), to.as_str()]).await
    }

    async fn read_tree(&self, args: &[&str]) -> Result<()> {
        let lock = self.private.join("index.lock");
        disk::remove(&lock).at(&lock)?;
        let git = self
            .git("read-tree")?
            .args(["-u", "--no-recurse-submodules"])
            .args(args.iter().copied());
        match self.mirror.mend(git.run().await) {
            // Git does not say why it could not write a file.
            Err(_) if disk::free_space(&self.path) < 1 << 20 => {
                Err(io::Error::from(Errno::NOSPC)).at(&self.path)
            }
            result => Ok(result.map(drop)?),
        }
    }
}
