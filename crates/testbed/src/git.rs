//! A bare repository that is written without a work tree.

use std::{
    collections::BTreeMap,
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};

use crate::output;

/// A fixed author and date give the same commit ids in every run.
const AUTHOR: (&str, &str, &str) = ("Testbed", "testbed@example.com", "1700000000 +0000");

#[derive(Debug, Clone)]
pub enum Entry {
    File(Vec<u8>),
    Script(String),
    Symlink(String),
    /// Content that goes to LFS, while the commit gets a pointer.
    Lfs(Vec<u8>),
    /// The commit of another repository.
    Submodule(String),
    Deleted,
}

impl<T: Into<Vec<u8>>> From<T> for Entry {
    fn from(content: T) -> Self {
        Self::File(content.into())
    }
}

/// What one commit changes. An array or a vector of `(path, text)` converts to it.
#[derive(Debug, Clone, Default)]
pub struct Files(BTreeMap<String, Entry>);

impl Files {
    pub fn with(mut self, path: impl Into<String>, entry: impl Into<Entry>) -> Self {
        self.0.insert(path.into(), entry.into());
        self
    }
}

impl<P: Into<String>, E: Into<Entry>> FromIterator<(P, E)> for Files {
    fn from_iter<I: IntoIterator<Item = (P, E)>>(entries: I) -> Self {
        entries
            .into_iter()
            .fold(Self::default(), |files, (path, entry)| {
                files.with(path, entry)
            })
    }
}

impl<P: Into<String>, E: Into<Entry>, const N: usize> From<[(P, E); N]> for Files {
    fn from(entries: [(P, E); N]) -> Self {
        entries.into_iter().collect()
    }
}

impl<P: Into<String>, E: Into<Entry>> From<Vec<(P, E)>> for Files {
    fn from(entries: Vec<(P, E)>) -> Self {
        entries.into_iter().collect()
    }
}

/// Git, deaf to the user's configuration.
pub fn command() -> Command {
    let mut git = Command::new("git");
    git.env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        for (key, value) in [("NAME", AUTHOR.0), ("EMAIL", AUTHOR.1), ("DATE", AUTHOR.2)] {
            git.env(format!("GIT_{role}_{key}"), value);
        }
    }
    git
}

pub fn lfs_object(git_dir: &Path, oid: &str) -> PathBuf {
    git_dir.join(format!("lfs-{oid}"))
}

pub struct Git {
    path: PathBuf,
}

impl Git {
    pub fn create(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)?;
        let git = Self {
            path: path.to_owned(),
        };
        git.run(&[
            "init",
            "--quiet",
            "--bare",
            "--initial-branch=main",
            "--template=",
        ])?;
        let mut config = fs::OpenOptions::new()
            .append(true)
            .open(path.join("config"))?;
        config.write_all(b"[uploadpack]\nallowFilter = true\nallowAnySHA1InWant = true\n")?;
        Ok(git)
    }

    pub(crate) fn move_to(&mut self, path: &Path) -> Result<()> {
        fs::create_dir_all(path.parent().context("a repository needs a folder")?)?;
        fs::rename(&self.path, path)?;
        path.clone_into(&mut self.path);
        Ok(())
    }

    pub fn run(&self, args: &[&str]) -> Result<String> {
        output(command().current_dir(&self.path).args(args))
    }

    /// Makes a commit on `parent`, points each of `refs` at it, and returns its id.
    pub fn commit(&self, refs: &[String], parent: Option<&str>, files: &Files) -> Result<String> {
        let (name, email, date) = AUTHOR;
        let first = refs.first().context("a commit needs a ref")?;
        let mut stream = Vec::new();
        writeln!(
            stream,
            "commit {first}\nmark :1\ncommitter {name} <{email}> {date}\ndata {}\n{first}",
            first.len()
        )?;
        if let Some(parent) = parent {
            writeln!(stream, "from {parent}")?;
        }
        for (path, entry) in &files.0 {
            let pointer;
            let (mode, content) = match entry {
                Entry::File(content) => ("100644", &content[..]),
                Entry::Script(content) => ("100755", content.as_bytes()),
                Entry::Symlink(target) => ("120000", target.as_bytes()),
                Entry::Lfs(content) => {
                    pointer = self.store_in_lfs(content)?;
                    ("100644", pointer.as_bytes())
                }
                Entry::Submodule(commit) => {
                    writeln!(stream, "M 160000 {commit} {path}")?;
                    continue;
                }
                Entry::Deleted => {
                    writeln!(stream, "D {path}")?;
                    continue;
                }
            };
            writeln!(stream, "M {mode} inline {path}\ndata {}", content.len())?;
            stream.extend_from_slice(content);
            stream.push(b'\n');
        }
        for other in &refs[1..] {
            writeln!(stream, "\nreset {other}\nfrom :1")?;
        }
        writeln!(stream, "\nget-mark :1")?;
        self.import(&stream)
    }

    /// Returns the pointer.
    fn store_in_lfs(&self, content: &[u8]) -> Result<String> {
        let oid = hex::encode(digest(&SHA256, content));
        fs::write(lfs_object(&self.path, &oid), content)?;
        Ok(format!(
            "version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {}\n",
            content.len()
        ))
    }

    /// Reads a stream in the form of `git fast-export`, and returns what that asks to have printed.
    pub(crate) fn import(&self, stream: &[u8]) -> Result<String> {
        let mut import = command();
        import
            .current_dir(&self.path)
            .args(["fast-import", "--quiet", "--force"]);
        let mut import = import
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        import
            .stdin
            .take()
            .context("git has no input")?
            .write_all(stream)?;
        let done = import.wait_with_output()?;
        ensure!(done.status.success(), "git fast-import failed");
        Ok(String::from_utf8(done.stdout)?.trim().to_owned())
    }

    /// The merge commit, or `None` if there is a conflict.
    pub fn merge(&self, base: &str, head: &str) -> Result<Option<String>> {
        let Ok(tree) = self.run(&["merge-tree", "--write-tree", base, head]) else {
            return Ok(None);
        };
        Ok(Some(
            self.run(&[
                "commit-tree",
                tree.trim(),
                "-p",
                base,
                "-p",
                head,
                "-m",
                "Merge",
            ])?
            .trim()
            .to_owned(),
        ))
    }

    /// Each path that `head` has changed since it left `base`, with git's letter for how.
    pub fn changes(&self, base: &str, head: &str) -> Result<Vec<(String, String)>> {
        let diff = self.run(&[
            "diff",
            "--name-status",
            "--no-renames",
            "-z",
            &format!("{base}...{head}"),
        ])?;
        let fields: Vec<_> = diff.split_terminator('\0').collect();
        Ok(fields
            .chunks_exact(2)
            .map(|pair| (pair[1].to_owned(), pair[0].to_owned()))
            .collect())
    }
}
