//! Reads a commit straight from git's objects, with no checkout.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    sync::{Mutex, OnceLock, PoisonError},
};

use landfall_core::Sha;

use super::{ContentId, Entry, Kind, MAX_FILE_BYTES, SKIPPED};
use crate::path;

/// So many ids fit in the smallest pipe, so they can be written before any answer is read.
const IDS_PER_WRITE: usize = 48;

pub struct Objects {
    git_dir: PathBuf,
    /// 20 or 32, as the repository's hash has it.
    id_bytes: OnceLock<usize>,
    /// Set when a listing has left something out.
    has_skipped: OnceLock<()>,
    /// Started by the first read.
    batch: Mutex<Option<Batch>>,
}

struct Batch {
    child: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Objects {
    pub fn new(git_dir: &Path) -> Self {
        Self {
            git_dir: git_dir.to_owned(),
            id_bytes: OnceLock::new(),
            has_skipped: OnceLock::new(),
            batch: Mutex::new(None),
        }
    }

    pub fn has_listed_all(&self) -> bool {
        self.has_skipped.get().is_none()
    }

    fn git(&self) -> Command {
        let mut command = Command::new("git");
        command
            .arg("--no-replace-objects")
            .arg("--git-dir")
            .arg(&self.git_dir);
        command
    }

    pub fn list(&self, commit: &Sha) -> io::Result<HashMap<String, Vec<Entry>>> {
        let id_bytes = *self.id_bytes.get_or_init(|| commit.as_str().len() / 2);
        let output = self
            .git()
            .args(["ls-tree", "-r", "-t", "-z", "--full-tree", commit.as_str()])
            .output()?;
        if !output.status.success() {
            return Err(io::Error::other(
                String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            ));
        }
        let mut dirs = HashMap::from([(String::new(), Vec::new())]);
        let mut links = BTreeMap::<ContentId, Vec<&str>>::new();
        let listing = String::from_utf8_lossy(&output.stdout);
        for record in listing.split_terminator('\0') {
            let malformed = || io::Error::other(format!("git listed {record:?}"));
            let (about, file) = record.split_once('\t').ok_or_else(malformed)?;
            let (dir, name) = path::split(file);
            // A tree is listed before its entries, so a skipped one hides them all.
            let Some(entries) = dirs.get_mut(dir) else {
                continue;
            };
            if SKIPPED.contains(&name) || matches!(name, "" | "." | "..") {
                self.has_skipped.get_or_init(|| ());
                continue;
            }
            let mut id = ContentId::default();
            let digits = about.rsplit_once(' ').ok_or_else(malformed)?.1;
            hex::decode_to_slice(digits, &mut id[..id_bytes]).map_err(|_| malformed())?;
            let kind = match about.get(..3) {
                Some("040") => Kind::Dir,
                Some("160") => Kind::Submodule(id),
                Some("120") => {
                    links.entry(id).or_default().push(file);
                    continue;
                }
                _ => Kind::File(Some(id)),
            };
            let entry = Entry {
                name: name.to_owned(),
                kind,
            };
            let is_leaf = entry.is_leaf();
            entries.push(entry);
            if !is_leaf {
                dirs.insert(file.to_owned(), Vec::new());
            }
        }
        for (id, files) in links {
            let target = self.read(&[id])?.pop().flatten().unwrap_or_default();
            // No file system holds a longer target.
            let target = String::from_utf8_lossy(&target[..target.len().min(4096)]);
            for (dir, name) in files.into_iter().map(path::split) {
                let entry = Entry {
                    name: name.to_owned(),
                    kind: Kind::Link(target.to_string()),
                };
                dirs.entry(dir.to_owned()).or_default().push(entry);
            }
        }
        Ok(dirs)
    }

    pub fn read(&self, ids: &[ContentId]) -> io::Result<Vec<Option<Vec<u8>>>> {
        let id_bytes = self.id_bytes.get().copied().unwrap_or_default();
        let mut slot = self.batch.lock().unwrap_or_else(PoisonError::into_inner);
        // After a failure the process is out of step, and is not put back.
        let mut batch = match slot.take() {
            Some(batch) => batch,
            None => Batch::start(self.git())?,
        };
        let mut contents = Vec::with_capacity(ids.len());
        for ids in ids.chunks(IDS_PER_WRITE) {
            let request: String = ids
                .iter()
                .map(|id| hex::encode(&id[..id_bytes]) + "\n")
                .collect();
            batch.requests.write_all(request.as_bytes())?;
            for _ in ids {
                contents.push(batch.answer()?);
            }
        }
        *slot = Some(batch);
        Ok(contents)
    }
}

impl Batch {
    fn start(mut git: Command) -> io::Result<Self> {
        git.args(["cat-file", "--batch"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = git.spawn()?;
        let requests = child.stdin.take().expect("stdin is piped");
        let answers = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Ok(Self {
            child,
            requests,
            answers,
        })
    }

    fn answer(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut header = String::new();
        self.answers.read_line(&mut header)?;
        let size = header
            .trim_end()
            .rsplit_once(" blob ")
            .and_then(|(_, size)| size.parse::<u64>().ok());
        let size = size.ok_or_else(|| {
            io::Error::other(format!("git cat-file answered {:?}", header.trim_end()))
        })?;
        if size > MAX_FILE_BYTES {
            io::copy(&mut (&mut self.answers).take(size + 1), &mut io::sink())?;
            return Ok(None);
        }
        let mut bytes = vec![0; size as usize + 1];
        self.answers.read_exact(&mut bytes)?;
        bytes.pop();
        Ok(Some(bytes))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // It only reads, and these fail only when it has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
