//! `init` from the store.
//!
//! The first attempt is offered what the lock file names. If Terraform asks for more, the store fetches that, and
//! there is another attempt.
//!
//! Terraform hashes a package up to three times in one `init`, which takes seconds for a large one. The store knows
//! the hash, so Terraform is shown a tiny stand-in, whose hash the lock file lists for the moment. Afterwards the real
//! package and the real hash take its place. Terraform still makes every other check itself.

use std::{collections::HashSet, fs, io, path::PathBuf, sync::LazyLock};

use futures_util::{StreamExt, stream};
use landfall_core::version::Constraints;
use regex::Regex;

use super::{
    Address, LOCK_FILE, Package, Project, ProviderStore,
    folder::Folder,
    lockfile::{self, list_item},
    project::{CONCURRENT_FETCHES, INSTALLED, place},
};

/// With one of these, `init` is left as it was written.
const UNSERVED_FLAGS: [&str; 4] = ["plugin-dir", "get-plugins", "from-module", "json"];
/// Terraform may name the configuration's providers and the state's in separate attempts.
const MAX_ATTEMPTS: usize = 4;

/// One try at `init`. Dropping it leaves no stand-in behind.
pub struct Attempt<'a> {
    store: &'a ProviderStore,
    project: Project<'a>,
    number: usize,
    offered: Vec<Package>,
    /// Where the stand-ins are in use, and for which packages.
    staged: Option<(Folder, Vec<Package>)>,
}

pub enum Next<'a> {
    /// The attempt's outcome stands. The packages stay in the store while they are held.
    Done(Vec<Package>),
    Again(Attempt<'a>),
    /// Run `init` as it was written.
    Plain,
}

impl ProviderStore {
    /// `args` are those that follow `init`.
    pub async fn init<'a>(&'a self, project: Project<'a>, args: &[String]) -> Next<'a> {
        self.unlink_installed(project);
        let from_env = ["TF_CLI_ARGS", "TF_CLI_ARGS_init"]
            .into_iter()
            .flat_map(|name| project.env.get(name));
        let words = args
            .iter()
            .map(String::as_str)
            .chain(from_env.flat_map(|text| text.split_whitespace()));
        let flags: Vec<_> = words
            .map(|word| word.trim_start_matches(['"', '\'', '-']))
            .collect();
        let is_usual = !flags
            .iter()
            .any(|flag| UNSERVED_FLAGS.iter().any(|name| flag.starts_with(name)));
        if !is_usual || !self.serves(project) {
            return Next::Plain;
        }
        let Some(mut locked) = project.locked() else {
            return Next::Plain;
        };
        if flags
            .iter()
            .any(|flag| flag.starts_with("upgrade") && *flag != "upgrade=false")
        {
            locked.clear();
        }
        if fs::create_dir_all(self.empty_dir()).is_err() {
            return Next::Plain;
        }
        Attempt::begin(self, project, 1, self.all_locked(project, &locked).await)
    }

    /// Terraform would otherwise try to unpack a download through the links into the store.
    pub fn unlink_installed(&self, project: Project<'_>) {
        // The second is Terraform 0.13's.
        [INSTALLED, ".terraform/plugins"]
            .into_iter()
            .for_each(|folder| self.unlink(project, folder));
    }

    /// A `-plugin-dir` that offers nothing, and so keeps Terraform from downloading.
    fn empty_dir(&self) -> PathBuf {
        self.dir().join(".empty")
    }
}

impl<'a> Attempt<'a> {
    fn begin(
        store: &'a ProviderStore,
        project: Project<'a>,
        number: usize,
        offered: Vec<Package>,
    ) -> Next<'a> {
        // Terraform lets an unpacked package pass when the lock file lists only archives, so it must see the download.
        let Some(locked) = project.locked() else {
            return Next::Plain;
        };
        let is_refused = |package: &Package| {
            locked
                .iter()
                .any(|entry| entry.binds(package) && !package.matches(entry))
        };
        if offered
            .iter()
            .any(|package| package.hash().is_some() && is_refused(package))
        {
            return Next::Plain;
        }
        let staged = stage(project, &offered).ok();
        Next::Again(Self {
            store,
            project,
            number,
            offered,
            staged,
        })
    }

    /// Such an attempt fails unless the project needs no provider.
    pub fn offers_nothing(&self) -> bool {
        self.offered.is_empty()
    }

    /// What to add to `init`'s arguments. It must run without `TF_PLUGIN_CACHE_DIR`, or its links would lead there.
    pub fn args(&self) -> Vec<String> {
        let staged = self.staged.iter().flat_map(|(_, staged)| staged);
        let staged: HashSet<_> = staged.map(|package| &package.address).collect();
        let mirrors = self
            .offered
            .iter()
            .map(|package| match staged.contains(&package.address) {
                true => package.stand_in_mirror(),
                false => package.mirror(),
            });
        mirrors
            .chain([self.store.empty_dir()])
            .map(|mirror| format!("-plugin-dir={}", mirror.display()))
            .collect()
    }

    /// `output` is all that Terraform printed.
    pub async fn end(mut self, succeeded: bool, output: &str) -> Next<'a> {
        static ABOUT_PROVIDERS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("Error: .*([Pp]rovider|[Pp]lugin)").expect("it compiles"));
        let store = self.store;
        let project = self.project;
        let mut offered = std::mem::take(&mut self.offered);
        let is_restored = self.unstage().is_ok();
        if is_restored && (succeeded || !ABOUT_PROVIDERS.is_match(output)) {
            return Next::Done(offered);
        }
        store.unlink_installed(project);

        let mut seen: HashSet<_> = offered
            .iter()
            .map(|package| package.address.clone())
            .collect();
        let wanted = sought(output, project)
            .into_iter()
            .filter(|(address, _)| seen.insert(address.clone()));
        let fetches: Vec<_> = wanted
            .map(|(address, constraints)| async move {
                store.newest(project.terraform, &address, constraints).await
            })
            .collect();
        if !is_restored || fetches.is_empty() || self.number == MAX_ATTEMPTS {
            return Next::Plain;
        }
        let mut fetches = stream::iter(fetches).buffered(CONCURRENT_FETCHES);
        while let Some(fetched) = fetches.next().await {
            let Some(package) = fetched else {
                return Next::Plain;
            };
            offered.push(package);
        }
        Self::begin(store, project, self.number + 1, offered)
    }

    fn unstage(&mut self) -> io::Result<()> {
        let Some((folder, staged)) = self.staged.take() else {
            return Ok(());
        };
        if let Ok(before) = folder.read(LOCK_FILE) {
            let mut text = before.clone();
            for hashes in staged.iter().flat_map(|package| &package.record.hashes) {
                let real = if text.contains(&hashes.package) {
                    String::new()
                } else {
                    list_item(&hashes.package)
                };
                text = text.replace(&list_item(&hashes.stand_in), &real);
            }
            if text != before {
                folder.replace(LOCK_FILE, &lockfile::with_sorted_hashes(&text))?;
            }
        }
        for package in staged {
            if folder.links_to(
                &place(&package),
                &package.stand_in_mirror().join(package.layout()),
            ) {
                folder.link(&place(&package), &package.dir())?;
            }
        }
        Ok(())
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        // The run is being abandoned, so nobody is left to tell.
        let _ = self.unstage();
    }
}

/// Lets the lock file accept the stand-ins, and returns the packages that have one.
///
/// Fails if the lock file is a link, which other projects may be reading, or `.terraform` is one.
fn stage(project: Project<'_>, offered: &[Package]) -> io::Result<(Folder, Vec<Package>)> {
    let folder = project.folder()?;
    let absent_is_fine = |error: io::Error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    };
    folder
        .descend(INSTALLED.as_ref())
        .map(drop)
        .or_else(absent_is_fine)?;
    if !project.is_at_least(0, 14) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let mut text = folder
        .read(LOCK_FILE)
        .or_else(|error| absent_is_fine(error).map(|()| String::new()))?;
    let locked = lockfile::parse(&text).ok_or(io::ErrorKind::InvalidData)?;

    let mut staged = Vec::new();
    let mut additions = Vec::new();
    for package in offered {
        let Some(hashes) = &package.record.hashes else {
            continue;
        };
        let entry = locked.iter().find(|entry| entry.binds(package));
        let list_start = entry
            .filter(|entry| package.matches(entry))
            .and_then(|entry| entry.list_start);
        additions.extend(list_start.map(|start| (start, list_item(&hashes.stand_in))));
        staged.push(package.clone());
    }
    additions.sort();
    for (start, item) in additions.iter().rev() {
        text.insert_str(*start, item);
    }
    if !additions.is_empty() {
        folder.replace(LOCK_FILE, &text)?;
    }
    Ok((folder, staged))
}

/// The providers that Terraform says it looked for. Only it knows those of remote modules and of the state.
fn sought(output: &str, project: Project<'_>) -> Vec<(Address, Constraints)> {
    static FINDING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"- Finding (?:latest version of ([^ \n]+)|([^ \n]+) versions matching "([^"\n]+)")\.\.\."#)
            .expect("it compiles")
    });
    let read = |found: regex::Captures| {
        let address = Address::parse(
            found.get(1).or(found.get(2))?.as_str(),
            project.release.distribution,
        )?;
        // Terraform 0.13 prints `>= 1` as `>= 1.*.*`.
        let constraints = found
            .get(3)
            .map(|text| Constraints::for_provider(&text.as_str().replace('*', "0")));
        Some((address, constraints.transpose().ok()?.unwrap_or_default()))
    };
    FINDING.captures_iter(output).filter_map(read).collect()
}
