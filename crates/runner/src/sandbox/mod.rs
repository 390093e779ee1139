//! Which files a process may reach.

mod confinement;
mod stamp;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod system;
#[cfg(target_os = "linux")]
mod truncation;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::Bound,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub use confinement::Confinement;
pub use system::shield_this_process;
use tokio::{process::Command, sync::oneshot};

use self::stamp::Stamp;
use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    Write,
}

/// Access by path, where the longest marked prefix decides.
#[derive(Clone)]
pub struct Policy {
    marks: BTreeMap<PathBuf, Access>,
    confinement: Confinement,
    /// Shared with the clones that have the same marks. Building rules opens every tree that they grant.
    built: Arc<Mutex<Option<Built>>>,
}

struct Built {
    rules: system::Rules,
    made_from: Vec<Stamp>,
}

/// A policy as a list of whole trees to allow, which is all that Landlock can express.
#[derive(Default)]
struct Grants {
    trees: Vec<(PathBuf, Access)>,
    /// The list is right for as long as these hold.
    made_from: Vec<Stamp>,
}

impl Policy {
    pub fn new(everywhere: Access, confinement: Confinement) -> Self {
        Self {
            marks: BTreeMap::from([(PathBuf::from("/"), everywhere)]),
            confinement,
            built: Arc::default(),
        }
    }

    pub fn set(&mut self, path: impl AsRef<Path>, access: Access) {
        self.marks
            .extend(spellings(path.as_ref()).map(|path| (path, access)));
        self.built = Arc::default();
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
                self.built = Arc::default();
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
        (self.confinement.0.is_some() && !self.grants().trees.iter().any(is_granted))
            .then(|| folder.to_owned())
    }

    /// A folder with something less accessible inside is replaced by the entries that it has now.
    fn grants(&self) -> Grants {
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

        let mut grants = Grants::default();
        let mut pending = vec![(PathBuf::from("/"), Access::None, false)];
        while let Some((path, inherited, is_listed)) = pending.pop() {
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
                grants.made_from.push(Stamp::of_entries(&path));
                children.extend(crate::disk::entries(&path));
            } else if least > inherited && !is_listed {
                grants.made_from.push(Stamp::of_name(&path));
            }
            pending.extend(
                children
                    .into_iter()
                    .map(|child| (child, inherited.max(least), least < access)),
            );
            if least > inherited && identity(&path).is_some_and(|own| !guarded.contains(&own)) {
                grants.trees.push((path, least));
            }
        }
        grants
    }

    /// `None` where nothing is confined.
    fn rules(&self) -> Result<Option<system::Rules>> {
        let Some(kernel) = &self.confinement.0 else {
            return Ok(None);
        };
        let mut built = crate::lock(&self.built);
        let current = match built.take() {
            Some(earlier) if earlier.made_from.iter().all(Stamp::holds) => earlier,
            _ => {
                let Grants { trees, made_from } = self.grants();
                let rules = system::Rules::new(kernel, trees)?;
                Built { rules, made_from }
            }
        };
        built
            .insert(current)
            .rules
            .try_clone()
            .map(Some)
            .map_err(cannot_confine)
    }

    /// Makes `command` start confined, as the leader of a new session with no terminal to prompt on.
    pub fn confine(&self, command: &mut Command) -> Result<()> {
        let mut rules = self.rules()?;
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
            if let Some(rules) = policy.rules()? {
                rules.enforce().map_err(cannot_confine)?;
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
    use landfall_core::settings::Sandbox;

    use super::*;

    fn closed() -> Policy {
        Policy::new(Access::None, Confinement::required(Sandbox::On).unwrap())
    }

    #[tokio::test]
    async fn rules_follow_the_disk() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let write = |name: &str| crate::disk::write_atomically(&root.join(name), "").unwrap();
        write("listed/secret");
        write("own/first");
        let policy = closed()
            .with(root.join("listed"), Access::Read)
            .with(root.join("listed/secret"), Access::None)
            .with(root.join("own"), Access::Read)
            .with(root.join("late"), Access::Read);
        let can_read = async |name: &str| {
            let path = root.join(name);
            policy
                .within(move || Ok(fs::read(path).is_ok()))
                .await
                .unwrap()
        };
        // Only the rules for a folder that has been still for a moment are used again.
        let settle = async || {
            tokio::time::sleep(2 * stamp::TICK).await;
            assert!(!can_read("listed/secret").await);
        };

        settle().await;
        write("listed/new");
        assert!(can_read("listed/new").await);

        settle().await;
        write("late/new");
        assert!(can_read("late/new").await);

        settle().await;
        fs::rename(root.join("own"), root.join("other")).unwrap();
        write("own/second");
        assert!(can_read("own/second").await);
        assert!(!can_read("other/first").await);

        settle().await;
        fs::rename(root.join("listed/new"), root.join("listed/secret")).unwrap();
        assert!(!can_read("listed/secret").await);
    }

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
            let mut policy = closed();
            for _ in 0..random.usize(..8) {
                let path = files[random.usize(..27)]
                    .ancestors()
                    .nth(random.usize(..4))
                    .unwrap();
                policy.set(path, levels[random.usize(..3)]);
            }
            let grants = policy.grants().trees;
            for file in &files {
                let granted = grants
                    .iter()
                    .filter(|(tree, _)| file.starts_with(tree))
                    .map(|(_, access)| *access)
                    .max();
                assert_eq!(
                    granted.unwrap_or(Access::None),
                    policy.access(file),
                    "{file:?} in {:?}",
                    policy.marks
                );
            }
        }
    }
}
