//! Walks through a commit and its submodules, and brings what is needed into the mirrors.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use futures_util::future::{BoxFuture, try_join, try_join_all};
use landfall_core::{GitRemote, RepoId, Sha};

use super::{
    Address, Externals, Need, Part, Route, Routes,
    attempts::{Failure, Want},
    join,
    lack::{Kind, Lack, absences, tolerate, warnings},
};
use crate::{
    GitError, Mirror, Remote, Runner, disk,
    git::{Listing, Pointer, Submodule, Tag},
};

/// In one checkout, at all depths together.
const MOST_SUBMODULES: usize = 256;
const DEEPEST: usize = 10;
/// Objects above this size are fetched apart, so that the small ones do not wait for them.
const LARGE: u64 = 16 << 20;
const UNNEEDED: &str = "the project is not known to need it";

impl Runner {
    /// Fetches what `commit` refers to, as far as it is needed. The commit must be in the mirror of `repo`, which the
    /// server reaches at `origin`.
    pub async fn externals(
        &self,
        repo: &RepoId,
        origin: GitRemote,
        commit: &Sha,
        need: Need<'_>,
        routes: &impl Routes,
    ) -> Result<Externals, GitError> {
        if matches!(need, Need::Same(planned, _) if planned.is_empty()) {
            return Ok(Externals::default());
        }
        let mirror = self.mirror(repo);
        let mut found = Found::default();
        if mirror.has_externals(commit).await? {
            let walk = Walk {
                runner: self,
                repo,
                need,
                routes,
                submodules: AtomicUsize::new(0),
            };
            let top = Place {
                path: String::new(),
                depth: 0,
                mirror: mirror.clone(),
                remote: Remote::Forge(origin.clone()),
                commit: commit.clone(),
                unnamed: None,
            };
            found = walk
                .repository(top, &*mirror.listing(commit).await?)
                .await?;
        }
        let Found { parts, lacks } = found;
        let wanted = lacks.iter().filter(|it| it.want.is_some());
        let missed: Vec<_> = wanted.cloned().collect();
        let mut externals = Externals {
            parts,
            absent: match need {
                Need::Same(planned, _) => [planned.absent.clone(), absences(&missed)].concat(),
                Need::Chosen(_) => absences(&lacks),
            },
            warnings: warnings(&missed),
            missed,
            keeps_pointers: false,
            left_to_steps: vec![],
        };
        if let Need::Same(planned, _) = need {
            let tags = mirror.fetch_tags(&origin, planned.parts[0].tags.clone());
            externals.set_tags(&mirror, commit, tags.await?);
        }
        Ok(externals)
    }

    /// Whether `commit` or a submodule of it gives `wanted` as the address of a submodule or of LFS files. Only those
    /// that the server reads with its own credential are looked into.
    pub async fn refers_to(
        &self,
        repo: &RepoId,
        origin: GitRemote,
        commit: &Sha,
        wanted: &RepoId,
        routes: &impl Routes,
    ) -> Result<bool, GitError> {
        let mut pending = VecDeque::from([(repo.clone(), origin, commit.clone())]);
        for _ in 0..=MOST_SUBMODULES {
            let Some((repo, remote, commit)) = pending.pop_front() else {
                break;
            };
            let (mirror, remote) = (self.mirror(&repo), Remote::Forge(remote));
            if fetch_commit(&mirror, &remote, &commit, Want::Likely)
                .await
                .is_err()
            {
                continue;
            }
            let listing = mirror.listing(&commit).await?;
            let submodules = listing
                .submodules
                .iter()
                .take(MOST_SUBMODULES)
                .filter_map(|it| {
                    let address = Address::resolve(remote.url(), &it.declared.as_ref()?.url)?;
                    Some((address, Some(it.commit.clone())))
                });
            let lfs = listing.lfs_url.as_deref().and_then(lfs_repository);
            let named: Vec<_> = submodules.chain(lfs.map(|it| (it, None))).collect();
            for (address, commit) in named {
                if let Route::Own(repo, remote) = routes.to(&address).await? {
                    if repo == *wanted {
                        return Ok(true);
                    }
                    pending.extend(commit.map(|commit| (repo, remote, commit)));
                }
            }
        }
        Ok(false)
    }

    /// Adds the tags that the forge has now in the history of `commit`. It is asked once for each `occasion`.
    pub async fn add_tags(
        &self,
        externals: &mut Externals,
        repo: &RepoId,
        origin: &GitRemote,
        commit: &Sha,
        occasion: i64,
    ) -> Result<(), GitError> {
        let mirror = self.mirror(repo);
        let tags = mirror.tags(origin, commit, occasion).await?;
        externals.set_tags(&mirror, commit, tags);
        Ok(())
    }
}

impl Externals {
    fn set_tags(&mut self, mirror: &Mirror, commit: &Sha, tags: Vec<Tag>) {
        match self.parts.first_mut() {
            Some(top) => top.tags = tags,
            None if tags.is_empty() => {}
            None => self.parts.push(Part {
                path: String::new(),
                mirror: mirror.name().to_owned(),
                commit: commit.clone(),
                lfs: Vec::new(),
                tags,
            }),
        }
    }
}

struct Walk<'a, R> {
    runner: &'a Runner,
    repo: &'a RepoId,
    need: Need<'a>,
    routes: &'a R,
    submodules: AtomicUsize,
}

/// A repository in the checkout, whose commit is in its mirror.
struct Place {
    path: String,
    depth: usize,
    mirror: Mirror,
    remote: Remote,
    commit: Sha,
    /// For what lies in it and is not named as needed.
    unnamed: Option<Want>,
}

#[derive(Default)]
struct Found {
    parts: Vec<Part>,
    lacks: Vec<Lack>,
}

impl<R: Routes> Walk<'_, R> {
    fn repository<'a>(
        &'a self,
        place: Place,
        listing: &'a Listing,
    ) -> BoxFuture<'a, Result<Found, GitError>> {
        Box::pin(async move {
            let submodules = listing.submodules.iter();
            let submodules = try_join_all(submodules.map(|it| self.submodule(&place, listing, it)));
            let (mut found, inner) = try_join(self.lfs_files(&place, listing), submodules).await?;
            for Found { parts, lacks } in inner {
                found.parts.extend(parts);
                found.lacks.extend(lacks);
            }
            Ok(found)
        })
    }

    /// `was_there` finds the thing among what a plan had.
    fn want(
        &self,
        place: &Place,
        path: &str,
        kind: Kind,
        was_there: impl Fn(&Part) -> bool,
    ) -> Option<Want> {
        match self.need {
            Need::Same(planned, wants) if planned.parts.iter().any(was_there) => {
                wants(path, kind).max(Some(Want::Likely))
            }
            Need::Same(..) => None,
            Need::Chosen(wants) => wants(path, kind).max(place.unnamed),
        }
    }

    async fn submodule(
        &self,
        parent: &Place,
        siblings: &Listing,
        submodule: &Submodule,
    ) -> Result<Found, GitError> {
        let path = join(&parent.path, &submodule.path);
        let want = self.want(parent, &path, Kind::Submodule, |part| part.path == path);
        let lacking = |want, failure| {
            let (kind, path) = (Kind::Submodule, path.clone());
            let lacks = tolerate(vec![Lack {
                kind,
                path,
                want,
                failure,
            }])?;
            Ok(Found {
                lacks,
                ..Found::default()
            })
        };
        // A clone by hand leaves these two out as well, so only a plan that turns out to lack one fails.
        let missed = want.filter(|it| *it > Want::Maybe).and(Some(Want::Maybe));
        let declared = match &submodule.declared {
            None => {
                return lacking(
                    missed,
                    Failure::lasting(".gitmodules gives no address for it"),
                );
            }
            Some(it) if !it.is_updated => {
                return lacking(missed, Failure::lasting(".gitmodules says `update = none`"));
            }
            Some(declared) => declared,
        };
        let Some(want) = want else {
            return lacking(None, Failure::lasting(UNNEEDED));
        };
        let fetch = async {
            let count = self.submodules.fetch_add(1, Ordering::Relaxed);
            if count >= MOST_SUBMODULES || parent.depth >= DEEPEST {
                return Err(Failure::lasting(format!(
                    "a checkout gets at most {MOST_SUBMODULES} submodules, {DEEPEST} deep"
                )));
            }
            if !has_own_folder(&declared.name, siblings) {
                return Err(Failure::lasting("git does not accept its name"));
            }
            let address = Address::resolve(parent.remote.url(), &declared.url);
            let (mirror, remote, withheld) = self.reach(address).await?;
            let fetched = fetch_commit(&mirror, &remote, &submodule.commit, want).await;
            fetched.map_err(|failure| explain(failure, withheld.as_deref()))?;
            Ok((mirror.listing(&submodule.commit).await?, mirror, remote))
        };
        match fetch.await {
            Ok((listing, mirror, remote)) => {
                let place = Place {
                    path: path.clone(),
                    depth: parent.depth + 1,
                    mirror,
                    remote,
                    commit: submodule.commit.clone(),
                    // Inputs are not followed into a submodule, so a needed one may need all that it refers to.
                    unnamed: Some(want.min(Want::Likely)),
                };
                self.repository(place, &listing).await
            }
            Err(failure) => lacking(Some(want), failure),
        }
    }

    /// The last is as in [`Route::Withheld`].
    async fn reach(
        &self,
        address: Option<Address>,
    ) -> Result<(Mirror, Remote, Option<String>), Failure> {
        let refusal = || Failure::lasting("its address is not an https, http, ssh or git one");
        let (remote, withheld) = match self.routes.to(&address.ok_or_else(refusal)?).await? {
            Route::Own(repo, remote) => {
                return Ok((self.runner.mirror(&repo), Remote::Forge(remote), None));
            }
            Route::Other(remote) => (remote, None),
            Route::Withheld(remote, reason) => (remote, Some(reason)),
            Route::Closed(reason) => return Err(Failure::lasting(reason)),
        };
        // What a run can fetch depends on its repository and on whether it is given a token.
        let has_token = self.runner.host.settings.write_git_creds;
        let key = disk::sha256(format!("{} {has_token} {}", self.repo, remote.url()));
        let mirror = self.runner.mirrors.named(&format!("other-{}", &key[..32]));
        Ok((mirror, remote, withheld))
    }

    async fn lfs_files(&self, place: &Place, listing: &Listing) -> Result<Found, GitError> {
        let mut files = Vec::new();
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for (index, file) in listing.lfs_files.iter().enumerate() {
            let path = join(&place.path, &file.path.to_string_lossy());
            let want = self.want(place, &path, Kind::LfsFile, |it| {
                it.path == place.path && it.has_lfs(index)
            });
            let pointer = &file.pointer;
            let outcome = match want {
                None => Err(Failure::lasting(UNNEEDED)),
                Some(_) if pointer.has_extension => {
                    Err(Failure::lasting("it needs an LFS extension"))
                }
                Some(want) => {
                    if !place.mirror.has_lfs(pointer) {
                        let batch = batches.entry((want, pointer.size > LARGE));
                        batch.or_default().push((index, pointer));
                    }
                    Ok(())
                }
            };
            files.push((path, want, outcome));
        }
        for (index, failure) in self.fetch_lfs(place, listing, batches).await {
            files[index].2 = Err(failure);
        }

        let mut lfs: Vec<Range<usize>> = Vec::new();
        let mut lacks = Vec::new();
        for (index, (path, want, outcome)) in files.into_iter().enumerate() {
            match (outcome, lfs.last_mut()) {
                (Ok(()), Some(range)) if range.end == index => range.end += 1,
                (Ok(()), _) => lfs.push(index..index + 1),
                (Err(failure), _) => lacks.push(Lack {
                    kind: Kind::LfsFile,
                    path,
                    want,
                    failure,
                }),
            }
        }
        let part = Part {
            path: place.path.clone(),
            mirror: place.mirror.name().to_owned(),
            commit: place.commit.clone(),
            lfs,
            tags: Vec::new(),
        };
        Ok(Found {
            parts: vec![part],
            lacks: tolerate(lacks)?,
        })
    }

    /// Returns the files that have not come, by their places in the listing.
    async fn fetch_lfs(
        &self,
        place: &Place,
        listing: &Listing,
        batches: BTreeMap<(Want, bool), Vec<(usize, &Pointer)>>,
    ) -> Vec<(usize, Failure)> {
        if batches.is_empty() {
            return Vec::new();
        }
        let remote = match &listing.lfs_url {
            None => Ok((place.remote.clone(), None)),
            Some(url) => {
                let reached = self.reach(lfs_repository(url)).await;
                reached.map(|(_, remote, withheld)| (remote, withheld))
            }
        };
        let (remote, withheld) = match remote {
            Ok(reached) => reached,
            Err(failure) => {
                let files = batches.into_values().flatten();
                return files.map(|(index, _)| (index, failure.clone())).collect();
            }
        };
        let mut waits = Vec::new();
        for ((want, _), files) in &batches {
            let keys = files
                .iter()
                .map(|(_, it)| format!("{} {} {}", it.oid(), it.size, remote.url()));
            let attempts = place
                .mirror
                .attempts()
                .join(keys.collect(), *want, |places| {
                    let pointers = places.iter().map(|at| files[*at].1.clone()).collect();
                    let (mirror, remote, url) = (
                        place.mirror.clone(),
                        remote.clone(),
                        listing.lfs_url.clone(),
                    );
                    async move { mirror.fetch_lfs(&remote, url.as_deref(), pointers).await }
                });
            waits.extend(
                files
                    .iter()
                    .zip(attempts)
                    .map(|(file, attempt)| (file, attempt, *want)),
            );
        }
        let mut failed = Vec::new();
        for ((index, pointer), attempt, want) in waits {
            let failure = attempt.outcome(want).await.err();
            if !place.mirror.has_lfs(pointer) {
                let wrong =
                    || Failure::lasting("the LFS server sent no content of this hash and size");
                let failure = failure.unwrap_or_else(wrong);
                failed.push((*index, explain(failure, withheld.as_deref())));
            }
        }
        failed
    }
}

fn lfs_repository(url: &str) -> Option<Address> {
    Address::parse(url.trim_end_matches('/').trim_end_matches("/info/lfs"))
}

fn explain(failure: Failure, withheld: Option<&str>) -> Failure {
    match withheld {
        Some(why) => Failure {
            reason: format!("{why}. Without it: {}", failure.reason),
            ..failure
        },
        None => failure,
    }
}

async fn fetch_commit(
    mirror: &Mirror,
    remote: &Remote,
    commit: &Sha,
    want: Want,
) -> Result<(), Failure> {
    if mirror.has(commit) {
        return Ok(());
    }
    let attempts = mirror.attempts().join(vec![commit.to_string()], want, |_| {
        let (mirror, remote, commit) = (mirror.clone(), remote.clone(), commit.clone());
        async move { mirror.fetch_from(&remote, &[commit]).await }
    });
    try_join_all(attempts.into_iter().map(|it| it.outcome(want)))
        .await
        .map(drop)
}

/// A submodule's name becomes a folder in `.git/modules`, which must lie there and in no other submodule's.
fn has_own_folder(name: &str, siblings: &Listing) -> bool {
    let is_plain = |part| !["", ".", ".."].contains(&part);
    let names = siblings
        .submodules
        .iter()
        .filter_map(|it| it.declared.as_ref());
    name.split(['/', '\\']).all(is_plain)
        && !name.contains(char::is_control)
        && names
            .filter(|it| Path::new(name).starts_with(&it.name))
            .count()
            == 1
}
