//! The tags in a commit's history, which a clone of its branch would have.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use landfall_core::{GitRemote, Sha};
use serde::{Deserialize, Serialize};

use super::{
    GitError, Mirror, Remote,
    fetch::LARGEST_BATCH,
    remote::{ALIAS, NO_SUCH_COMMIT},
};
use crate::checkout::git_dir::is_plain;

/// In one checkout. Those of the newest commits are taken.
const MOST_TAGS: usize = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tag {
    pub name: String,
    pub commit: Sha,
    /// The object of an annotated tag.
    pub annotation: Option<Sha>,
}

impl Tag {
    pub fn packed_ref(&self) -> String {
        let id = self.annotation.as_ref().unwrap_or(&self.commit);
        format!("{id} refs/tags/{}\n", self.name)
    }
}

impl Mirror {
    /// Asks the forge once for each `occasion`. The commit must be here.
    pub(crate) async fn tags(
        &self,
        origin: &GitRemote,
        commit: &Sha,
        occasion: i64,
    ) -> Result<Vec<Tag>, GitError> {
        let cell = self.shared.tags.cell((occasion, commit.clone()));
        let tags = cell.get_or_try_init(|| self.tags_in_history(origin, commit, occasion));
        self.fetch_tags(origin, tags.await?.clone()).await
    }

    /// Where runs have needed tags before, asks for them while the commit is still being fetched.
    pub fn expect_tags(&self, origin: GitRemote, occasion: i64) {
        if !self.shared.tags.is_empty() {
            let mirror = self.clone();
            // After a failure, the run that needs them asks again.
            tokio::spawn(async move { mirror.tag_list(&origin, occasion).await });
        }
    }

    async fn tag_list(&self, origin: &GitRemote, occasion: i64) -> Result<Arc<String>, GitError> {
        let list = async || {
            let list = self.git("ls-remote").args(["--tags", "--", ALIAS]);
            self.talk(&Remote::Forge(origin.clone()), list)
                .await
                .map(Arc::new)
        };
        self.shared
            .tag_lists
            .cell(occasion)
            .get_or_try_init(list)
            .await
            .cloned()
    }

    async fn tags_in_history(
        &self,
        origin: &GitRemote,
        commit: &Sha,
        occasion: i64,
    ) -> Result<Vec<Tag>, GitError> {
        let listing = self.tag_list(origin, occasion).await?;
        let ids: BTreeMap<&str, Sha> = (listing.lines())
            .filter_map(|line| line.split_once("\trefs/tags/"))
            .filter_map(|(id, name)| Some((name, id.parse().ok()?)))
            .collect();
        let mut by_commit = HashMap::<_, Vec<_>>::new();
        for (name, id) in ids.iter().filter(|(name, _)| is_plain(name)) {
            let peeled = ids.get(&*format!("{name}^{{}}"));
            let commit = peeled.unwrap_or(id);
            by_commit.entry(commit.as_str()).or_default().push(Tag {
                name: (*name).to_owned(),
                commit: commit.clone(),
                annotation: peeled.map(|_| id.clone()),
            });
        }
        if by_commit.is_empty() {
            return Ok(Vec::new());
        }
        let history = self.git("rev-list").args([commit.as_str(), "--"]);
        let history = self.mend(history.run().await)?;
        let tags = history.lines().filter_map(|it| by_commit.remove(it));
        Ok(tags.flatten().take(MOST_TAGS).collect())
    }

    /// Brings their annotations. A tag whose annotation the forge no longer has goes on without it.
    pub(crate) async fn fetch_tags(
        &self,
        origin: &GitRemote,
        mut tags: Vec<Tag>,
    ) -> Result<Vec<Tag>, GitError> {
        for batch in tags.chunks_mut(LARGEST_BATCH) {
            let ids: Vec<_> = batch.iter().flat_map(|it| it.annotation.clone()).collect();
            if self.is_fetched(origin, &ids).await? {
                continue;
            }
            for tag in batch {
                if !self.is_fetched(origin, tag.annotation.as_slice()).await? {
                    tag.annotation = None;
                }
            }
        }
        Ok(tags)
    }

    async fn is_fetched(&self, origin: &GitRemote, ids: &[Sha]) -> Result<bool, GitError> {
        match self.fetch(origin, ids).await {
            Err(error) if error.mentions(&NO_SUCH_COMMIT) => Ok(false),
            fetched => fetched.map(|()| true),
        }
    }
}
