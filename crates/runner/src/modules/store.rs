//! The write-once store, which no run can read. An entry appears whole, by a rename, and never changes afterwards.

use std::{
    collections::HashMap,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use landfall_core::RepoId;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::{
    disk::{self, Layout},
    error::{At, Result},
    lock,
    turns::Turns,
};

const PACKAGE: &str = "package";
const RECORD: &str = "record.json";
const KEEP_ANSWERS: Duration = Duration::from_secs(10 * 60);

pub struct ModuleStore {
    layout: Layout,
    /// By entry.
    pub(super) downloads: Turns<String>,
    /// By repository, since each may have credentials of its own.
    answers: Mutex<HashMap<(RepoId, String), Arc<Answer>>>,
}

pub(super) struct Answer {
    asked_at: SystemTime,
    pub text: OnceCell<Option<String>>,
}

pub struct Entry {
    /// Its time is that of the last use.
    pub dir: PathBuf,
    pub record: Record,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// Where in the package a registry has said that the module lies.
    pub inner: PathBuf,
    pub version: Option<String>,
    /// The git repository that it came from.
    pub origin: Option<String>,
    /// Access to those would have to be proved too, so the entry holds no package.
    pub has_submodules: bool,
}

impl ModuleStore {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            downloads: Turns::default(),
            answers: Mutex::default(),
        }
    }

    /// One that nobody has asked for before `since`.
    pub(super) fn answer(&self, repo: &RepoId, question: String, since: SystemTime) -> Arc<Answer> {
        let mut answers = lock(&self.answers);
        let key = (repo.clone(), question);
        if let Some(answer) = answers.get(&key).filter(|it| it.asked_at >= since) {
            return answer.clone();
        }
        answers.retain(|_, it| it.asked_at.elapsed().is_ok_and(|age| age < KEEP_ANSWERS));
        let answer = Arc::new(Answer {
            asked_at: SystemTime::now(),
            text: OnceCell::new(),
        });
        answers.insert(key, answer.clone());
        answer
    }

    pub(super) fn get(&self, name: &str) -> Option<Entry> {
        let dir = self.layout.modules().join(name);
        let record = serde_json::from_slice(&disk::read(&dir.join(RECORD))?).ok()?;
        // Only the order of eviction depends on this.
        let _ = disk::touch(&dir);
        Some(Entry { dir, record })
    }

    /// Moves `package` in. `draft` is a free path beside it. Blocks.
    pub(super) fn keep(
        &self,
        name: &str,
        record: &Record,
        package: &Path,
        draft: &Path,
    ) -> Result<()> {
        let entry = self.layout.modules().join(name);
        let keep = || -> io::Result<()> {
            fs::create_dir(draft)?;
            if !record.has_submodules {
                fs::rename(package, draft.join(PACKAGE))?;
            }
            fs::write(draft.join(RECORD), serde_json::to_vec(record)?)?;
            // Nothing checks an entry again, so a power cut must not leave it half written.
            for (path, found) in disk::files_under(draft, |_| false) {
                if found.is_file() {
                    fs::File::open(path)?.sync_all()?;
                }
            }

            fs::rename(draft, &entry)
        };
        keep().at(&entry)
    }
}

impl Entry {
    /// Blocks.
    pub fn copy(&self, to: &Path, is_first: bool) -> io::Result<()> {
        let package = self.dir.join(PACKAGE);
        let mut pending = vec![(package.clone(), to.to_owned())];
        while let Some((from, to)) = pending.pop() {
            fs::create_dir_all(&to)?;
            for child in fs::read_dir(&from)? {
                let child = child?;
                let (from, to) = (child.path(), to.join(child.file_name()));
                match child.file_type()? {
                    _ if !is_first && disk::name(&from).starts_with('.') => {}
                    // Git's samples are half of a small module's files.
                    _ if from == package.join(".git/hooks") => {}
                    kind if kind.is_dir() => pending.push((from, to)),
                    kind if kind.is_symlink() => symlink(fs::read_link(from)?, to)?,
                    _ => drop(fs::copy(from, to)?),
                }
            }
        }
        // Had it been evicted meanwhile, files could be missing without an error.
        fs::metadata(&self.dir).map(drop)
    }
}
