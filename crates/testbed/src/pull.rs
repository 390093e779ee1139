//! What people do on a pull request, and what they see there.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use serde_json::json;

use crate::{
    Files, World,
    hub::{Comment, Hook, PullState, Repo},
};

/// Only [`Pull::news`] and [`Pull::say`] wait for the servers.
pub struct Pull<'w> {
    pub repo: String,
    pub number: usize,
    world: &'w World,
    /// How many of the bot's comments have been read.
    read: AtomicUsize,
}

impl<'w> Pull<'w> {
    pub(crate) fn new(world: &'w World, repo: &str, number: usize) -> Self {
        Self {
            repo: repo.to_owned(),
            number,
            world,
            read: AtomicUsize::new(0),
        }
    }

    pub fn in_repo<T>(&self, act: impl FnOnce(&mut Repo) -> T) -> T {
        act(self.world.hub.state().repo(&self.repo))
    }

    /// Reads or changes the pull request behind the servers' backs.
    pub fn with<T>(&self, act: impl FnOnce(&mut PullState) -> T) -> T {
        self.in_repo(|repo| act(repo.pull(self.number)))
    }

    pub fn head(&self) -> String {
        self.with(|pull| pull.head.clone())
    }

    /// An unsent `pull_request` webhook.
    pub fn hook(&self, action: &str) -> Hook {
        self.world
            .hub
            .state()
            .pull_hook(&self.repo, self.number, json!({"action": action}))
    }

    pub fn announce(&self, action: &str) -> Result<&Self> {
        self.world.deliver(&self.hook(action)).map(|()| self)
    }

    /// Adds a commit, and tells no server.
    pub fn commit(&self, files: impl Into<Files>) -> Result<&Self> {
        self.in_repo(|repo| repo.push(self.number, files, false))
            .map(|()| self)
    }

    pub fn push(&self, files: impl Into<Files>) -> Result<&Self> {
        self.commit(files)?.announce("synchronize")
    }

    /// Replaces the branch with one commit on the tip of the base.
    pub fn force_push(&self, files: impl Into<Files>) -> Result<&Self> {
        self.in_repo(|repo| repo.push(self.number, files, true))?;
        self.announce("synchronize")
    }

    /// Presses "Update branch", and tells no server.
    pub fn update_branch(&self) -> Result<&Self> {
        self.in_repo(|repo| repo.update_branch(self.number))
            .map(|()| self)
    }

    pub fn change_base(&self, branch: &str) -> Result<&Self> {
        let from = self.with(|pull| std::mem::replace(&mut pull.base, branch.to_owned()));
        self.in_repo(|repo| repo.compare(self.number))?;
        let payload = json!({"action": "edited", "changes": {"base": {"ref": {"from": from}}}});
        let hook = self
            .world
            .hub
            .state()
            .pull_hook(&self.repo, self.number, payload);
        self.world.deliver(&hook).map(|()| self)
    }

    pub fn close(&self) -> Result<&Self> {
        self.with(|pull| pull.closed = true);
        self.announce("closed")
    }

    pub fn reopen(&self) -> Result<&Self> {
        self.with(|pull| pull.closed = false);
        self.announce("reopened")
    }

    pub fn merge(&self) -> Result<&Self> {
        self.in_repo(|repo| repo.merge(self.number))?;
        self.announce("closed")
    }

    pub fn merge_as(&self, user: &str) -> Result<&Self> {
        self.in_repo(|repo| repo.merge_as(self.number, user))?;
        self.announce("closed")
    }

    /// Makes every review name the present head as its commit, as GitHub may after a push.
    pub fn move_reviews_to_head(&self) {
        self.with(|pull| {
            for review in &mut pull.reviews {
                review.commit.clone_from(&pull.head);
            }
        });
    }

    /// `state` is `APPROVED`, `CHANGES_REQUESTED` or `COMMENTED`.
    pub fn review(&self, user: &str, state: &'static str) {
        self.world
            .hub
            .state()
            .add_review(&self.repo, self.number, user, state);
    }

    /// Writes a comment and returns its unsent webhook.
    pub fn write(&self, user: &str, text: &str) -> Hook {
        let mut state = self.world.hub.state();
        let comment = state.add_comment(&self.repo, self.number, user, text);
        state.comment_hook(&self.repo, self.number, &comment)
    }

    pub fn comment(&self, user: &str, text: &str) -> Result<&Self> {
        self.world.deliver(&self.write(user, text)).map(|()| self)
    }

    /// Comments as the author once the servers are idle, and returns only what the bot writes from then on.
    pub fn say(&self, text: &str) -> Result<String> {
        self.news()?;
        self.comment(&self.with(|pull| pull.author.clone()), text)?
            .news()
    }

    /// What the bot has written since the last look, once the servers are idle.
    pub fn news(&self) -> Result<String> {
        self.world.settle()?;
        let replies = self.replies();
        let fresh = &replies[self.read.swap(replies.len(), Ordering::Relaxed)..];
        Ok(fresh
            .iter()
            .map(|reply| reply.body.as_str())
            .collect::<Vec<_>>()
            .join("\n"))
    }

    pub(crate) fn mark_read(&self) {
        self.read.store(self.replies().len(), Ordering::Relaxed);
    }

    /// All the bot's comments.
    pub fn replies(&self) -> Vec<Comment> {
        let bot = self.world.hub.state().bot.clone();
        self.with(|pull| {
            pull.comments
                .iter()
                .filter(|comment| comment.author == bot)
                .cloned()
                .collect()
        })
    }

    /// The state of each context on the head commit.
    pub fn statuses(&self) -> BTreeMap<String, String> {
        let head = self.head();
        self.in_repo(|repo| {
            repo.latest_statuses(&head)
                .into_values()
                .map(|it| (it.context.clone(), it.state.clone()))
                .collect()
        })
    }

    /// The state of `atlantis/<name>`, or `none`.
    pub fn status(&self, name: &str) -> String {
        self.statuses()
            .remove(&format!("atlantis/{name}"))
            .unwrap_or("none".to_owned())
    }

    /// The projects with a green plan status, by name or else by directory, sorted.
    pub fn planned(&self) -> Vec<String> {
        let green = self
            .statuses()
            .into_iter()
            .filter(|(_, state)| state == "success");
        let project = |context: &str| {
            Some(
                context
                    .strip_prefix("atlantis/plan: ")?
                    .trim_end_matches("/default")
                    .to_owned(),
            )
        };
        green.filter_map(|(context, _)| project(&context)).collect()
    }
}
