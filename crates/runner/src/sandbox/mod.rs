//! Which files a process may reach.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod system;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::Bound,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

pub use system::{shield_this_process, support};
use tokio::{process::Command, sync::oneshot};

use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    Write,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    None,
    Files,
    FilesAndSignals,
}

/// Access by path, where the longest marked prefix decides.
#[derive(Debug, Clone)]
pub struct Policy {
    marks: BTreeMap<PathBuf, Access>,
    enforced: bool,
}

impl Policy {
    pub fn new(everywhere: Access, enforced: bool) -> Self {
        Self {
            marks: BTreeMap::from([(PathBuf::from("/"), everywhere)]),
            enforced,
        }
    }

    pub fn set(&mut self, path: impl AsRef<Path>, access: Access) {
        self.marks
            .extend(spellings(path.as_ref()).map(|path| (path, access)));
    }

    pub fn with(mut self, path: impl AsRef<Path>, access: Access) -> Self {
        self.set(path, access);
        self
    }

    /// Lowers the access to `path`, and never raises it.
    pub fn limit(&mut self, path: &Path, most: Access) {
        for path in spellings(path) {
            if self.access(&path) > most {
                self.marks.insert(path, most);
            }
        }
    }

    fn access(&self, path: &Path) -> Access {
        path.ancestors()
            .find_map(|prefix| self.marks.get(prefix))
            .copied()
            .unwrap_or(Access::None)
    }

    /// The folder that has to be opened for `path` to be written, if this policy is what forbids that.
    pub fn closed_folder(&self, path: &Path) -> Option<PathBuf> {
        let real = path.ancestors().find_map(|it| it.canonicalize().ok())?;
        let folder = if real.is_dir() { &real } else { real.parent()? };
        let is_granted =
            |(tree, access): &(PathBuf, Access)| *access == Access::Write && real.starts_with(tree);
        (self.enforced && !self.grants().iter().any(is_granted)).then(|| folder.to_owned())
    }

    /// The same policy as a list of whole trees to allow, which is all that Landlock can express. A folder with
    /// something less accessible inside is replaced by the entries that it has now.
    fn grants(&self) -> Vec<(PathBuf, Access)> {
        // A rule holds for an inode, so a second mount of a guarded folder must get none.
        let identity = |path: &Path| {
            path.symlink_metadata()
                .ok()
                .map(|found| (found.dev(), found.ino()))
        };
        let guarded = self
            .marks
            .iter()
            .filter(|(_, access)| **access == Access::None);
        let guarded: BTreeSet<_> = guarded.flat_map(|(path, _)| path.ancestors()).collect();
        let guarded: BTreeSet<_> = guarded.into_iter().filter_map(identity).collect();

        let mut grants = Vec::new();
        let mut pending = vec![(PathBuf::from("/"), Access::None)];
        while let Some((path, inherited)) = pending.pop() {
            let access = self.access(&path);
            let after = self
                .marks
                .range::<Path, _>((Bound::Excluded(path.as_path()), Bound::Unbounded));
            let inside: Vec<_> = after
                .take_while(|(mark, _)| mark.starts_with(&path))
                .collect();
            let least = inside
                .iter()
                .map(|(_, access)| **access)
                .fold(access, Access::min);
            let step = |mark: &Path| {
                mark.ancestors()
                    .find(|above| above.parent() == Some(&path))
                    .map(Path::to_owned)
            };
            let mut children: BTreeSet<_> =
                inside.iter().filter_map(|(mark, _)| step(mark)).collect();
            if least < access {
                children.extend(crate::disk::entries(&path));
            }
            pending.extend(
                children
                    .into_iter()
                    .map(|child| (child, inherited.max(least))),
            );
            if least > inherited && identity(&path).is_some_and(|own| !guarded.contains(&own)) {
                grants.push((path, least));
            }
        }
        grants
    }

    /// Makes `command` start confined, as the leader of a new session with no terminal to prompt on.
    pub fn confine(&self, command: &mut Command) -> Result<()> {
        let mut rules = self
            .enforced
            .then(|| system::Rules::new(self.grants()))
            .transpose()?;
        let enter = move || {
            rustix::process::setsid()?;
            rules.take().map_or(Ok(()), system::Rules::enforce)
        };
        // SAFETY: the closure runs between fork and exec, and only makes system calls: it neither allocates nor locks.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(enter)
        };
        Ok(())
    }

    /// Runs `work` on a confined thread, so that a link which a run has left cannot lead the server elsewhere.
    pub async fn within<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        const STACK_FOR_PARSING: usize = 8 << 20;
        let policy = self.clone();
        let (sender, receiver) = oneshot::channel();
        let confined = move || {
            if policy.enforced {
                system::Rules::new(policy.grants())?
                    .enforce()
                    .map_err(cannot_confine)?;
            }
            work()
        };
        let thread = std::thread::Builder::new().stack_size(STACK_FOR_PARSING);
        thread
            .spawn(move || drop(sender.send(confined())))
            .map_err(cannot_confine)?;
        receiver
            .await
            .map_err(|_| Error("the work on the run's files broke off".to_owned()))?
    }
}

fn cannot_confine(cause: impl std::fmt::Display) -> Error {
    Error(format!("cannot set up the sandbox: {cause}"))
}

/// Where the name lies and, if it is a link, where that leads. The path need not exist.
fn spellings(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut folders = path.ancestors().skip(1);
    let name = folders.find_map(|dir| {
        Some(
            fs::canonicalize(dir)
                .ok()?
                .join(path.strip_prefix(dir).ok()?),
        )
    });
    name.into_iter().chain(fs::canonicalize(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grants_give_each_file_what_the_policy_says() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let names = ["a", "a-b", "b"];
        let files: Vec<_> = (0..27)
            .map(|n| {
                root.join(names[n / 9])
                    .join(names[n / 3 % 3])
                    .join(names[n % 3])
            })
            .collect();
        files
            .iter()
            .for_each(|file| crate::disk::write_atomically(file, "").unwrap());
        let mut random = fastrand::Rng::with_seed(4);
        let levels = [Access::None, Access::Read, Access::Write];
        for _ in 0..300 {
            let mut policy = Policy::new(Access::None, true);
            for _ in 0..random.usize(..8) {
                let path = files[random.usize(..27)]
                    .ancestors()
                    .nth(random.usize(..4))
                    .unwrap();
                policy.set(path, levels[random.usize(..3)]);
            }
            let grants = policy.grants();
            for file in &files {
                let granted = grants
                    .iter()
                    .filter(|(tree, _)| file.starts_with(tree))
                    .map(|(_, access)| *access)
                    .max();
                assert_eq!(
                    granted.unwrap_or(Access::None),
                    policy.access(file),
                    "{file:?} in {policy:?}"
                );
            }
        }
    }
}
