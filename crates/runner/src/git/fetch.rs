//! Bringing commits from the forge into a mirror.

use std::{collections::BTreeSet, mem, sync::PoisonError};

use landfall_core::{GitRemote, Sha};

use super::{
    Git, GitError, Mirror, Remote, parse_sha,
    remote::{ALIAS, NO_SUCH_COMMIT, Service},
};

pub(super) const LARGEST_BATCH: usize = 500;
const FETCH: [&str; 5] = [
    "--progress",
    "--no-tags",
    "--no-write-fetch-head",
    "--no-auto-gc",
    "--no-recurse-submodules",
];

impl Mirror {
    /// Makes sure that the commits are here. Calls that arrive during a fetch share the next one.
    pub async fn fetch(&self, remote: &GitRemote, commits: &[Sha]) -> Result<(), GitError> {
        self.fetch_from(&Remote::Forge(remote.clone()), commits)
            .await
    }

    pub(crate) async fn fetch_from(
        &self,
        remote: &Remote,
        commits: &[Sha],
    ) -> Result<(), GitError> {
        let wanted = || {
            self.shared
                .wanted
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let own = self.missing(commits);
        if own.is_empty() {
            return Ok(());
        }
        wanted().extend(own);
        let _fetching = self.shared.fetching.lock().await;
        let own = self.missing(commits);
        if own.is_empty() {
            return Ok(());
        }
        let others = mem::take(&mut *wanted());
        let batch = self.missing(others.iter().take(LARGEST_BATCH).chain(&own));
        match self.download(remote, &batch).await {
            // Another caller's commit may be the one that does not exist.
            Err(error) if batch != own && !error.is_transient() => {
                self.download(remote, &own).await
            }
            result => result,
        }
    }

    /// Fetches the commit that a branch, a tag, a full ref or a whole or abbreviated id names now.
    pub async fn fetch_ref(&self, remote: &GitRemote, name: &str) -> Result<Sha, GitError> {
        let missing = || GitError::NoSuchRef {
            name: name.to_owned(),
        };
        if name.is_empty() || name.contains(|c: char| c.is_control() || " *?[\\:^~".contains(c)) {
            return Err(missing());
        }
        self.create(&remote.url)?;
        let commit = match name.parse() {
            Ok(commit) => commit,
            Err(_) => match self.look_up(remote, name).await? {
                Some(commit) => commit,
                None => self.expand(remote, name).await?.ok_or_else(missing)?,
            },
        };
        match self.fetch(remote, std::slice::from_ref(&commit)).await {
            Err(error) if error.mentions(&NO_SUCH_COMMIT) => Err(missing()),
            result => result.map(|()| commit),
        }
    }

    async fn look_up(&self, remote: &GitRemote, name: &str) -> Result<Option<Sha>, GitError> {
        // `^{}` is the commit behind an annotated tag.
        let forms = [
            format!("refs/heads/{name}"),
            format!("refs/tags/{name}"),
            format!("refs/{name}"),
            name.to_owned(),
        ];
        let forms: Vec<_> = forms
            .into_iter()
            .flat_map(|form| [format!("{form}^{{}}"), form])
            .collect();
        let listing = self
            .git("ls-remote")
            .args(["--", ALIAS])
            .args(forms.iter().map(String::as_str));
        let listing = self.talk(&Remote::Forge(remote.clone()), listing).await?;
        let listed: Vec<_> = listing
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .collect();
        let found = forms
            .iter()
            .find_map(|form| listed.iter().find(|(_, listed)| listed == form));
        found.map(|(commit, _)| parse_sha(commit)).transpose()
    }

    /// A forge expands no abbreviation, so this takes the history of every branch.
    async fn expand(&self, remote: &GitRemote, prefix: &str) -> Result<Option<Sha>, GitError> {
        if prefix.len() < 4 || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let branches = self
            .talk(
                &Remote::Forge(remote.clone()),
                self.git("ls-remote").args(["--heads", "--", ALIAS]),
            )
            .await?;
        let tips: Vec<Sha> = branches
            .lines()
            .filter_map(|line| line.split_once('\t')?.0.parse().ok())
            .collect();
        for tips in tips.chunks(LARGEST_BATCH) {
            self.fetch(remote, tips).await?;
        }
        let (found, commit) = self
            .git("rev-parse")
            .args(["--verify", "--quiet", &format!("{prefix}^{{commit}}")])
            .ask()
            .await?;
        found.then(|| parse_sha(&commit)).transpose()
    }

    pub(crate) fn has(&self, commit: &Sha) -> bool {
        self.missing([commit]).is_empty()
    }

    pub(super) fn missing<'a>(&self, commits: impl IntoIterator<Item = &'a Sha>) -> BTreeSet<Sha> {
        commits
            .into_iter()
            .filter(|commit| self.recall(&format!("fetched/{commit}")).is_none())
            .cloned()
            .collect()
    }

    pub(super) async fn talk(&self, remote: &Remote, git: Git) -> Result<String, GitError> {
        self.mend(
            remote
                .run(&self.host, self.git_dir(), git, Service::Git)
                .await,
        )
    }

    async fn download(&self, remote: &Remote, commits: &BTreeSet<Sha>) -> Result<(), GitError> {
        self.create(remote.url())?;
        // Offering the merges made here, which the forge has never seen, would only cost round trips.
        let fetch = self.git("fetch").args(FETCH).args([
            "--negotiation-tip=refs/fetched/*",
            "--",
            remote.address(),
        ]);
        self.talk(remote, fetch.args(commits.iter().map(Sha::as_str)))
            .await?;
        Ok(commits
            .iter()
            .try_for_each(|commit| self.keep(&format!("fetched/{commit}"), commit))?)
    }
}
