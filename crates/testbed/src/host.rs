//! What people do on any code host, so that one conversation can be held on each.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{
    Files, Launch, Pull, REPO, Server, World,
    hub::{BASE_PATH, BOT, GitLab, TOKEN, Team, WEBHOOK_SECRET},
};

/// One repository. `author` and `reviewer` can write to it, `reader` cannot, and `reviewer` is in the team `ops`.
/// No method waits for a server.
pub trait Host {
    /// Adds the settings by which a server serves this host.
    fn attach<'w>(&self, launch: Launch<'w>) -> Launch<'w>;
    /// Sends the repository's webhooks to this server from now on.
    fn connect(&self, server: &Server) -> Result<()>;
    /// By `author`, into `main`. Returns its number.
    fn open(&self, files: Files, draft: bool) -> Result<usize>;
    fn push(&self, number: usize, files: Files) -> Result<()>;
    fn mark_ready(&self, number: usize) -> Result<()>;
    fn set_closed(&self, number: usize, closed: bool) -> Result<()>;
    fn comment(&self, number: usize, user: &str, text: &str) -> Result<()>;
    fn review(&self, number: usize, user: &str, approves: bool) -> Result<()>;
    /// The bot's comments, each with whether it is hidden or folded.
    fn replies(&self, number: usize) -> Result<Vec<(String, bool)>>;
    fn view(&self, number: usize) -> Result<View>;
}

/// A pull request's page, apart from the comments.
pub struct View {
    /// The state of each context on the head commit, in GitHub's words.
    pub statuses: BTreeMap<String, String>,
    pub reactions: Vec<String>,
    pub merged: bool,
    pub has_branch: bool,
}

pub(crate) fn is_folded(comment: &str) -> bool {
    comment.contains("<summary>Superseded")
}

/// A world's own stand-in.
pub struct StandIn<'w> {
    world: &'w World,
    pub repo: &'static str,
}

impl<'w> StandIn<'w> {
    pub fn github(world: &'w World) -> Self {
        let mut state = world.hub.state();
        state.permissions.insert("reader".into(), "read");
        for slug in ["ops", "acme/ops"] {
            state.teams.push(Team {
                slug: slug.into(),
                parent: None,
                members: vec!["reviewer".into()],
            });
        }
        Self { world, repo: REPO }
    }

    /// Turns the stand-in into GitLab, with the repository in a subgroup. The team is the group `acme/ops`.
    pub fn gitlab(world: &'w World) -> Result<Self> {
        let host = Self {
            repo: "acme/platform/infra",
            ..Self::github(world)
        };
        world.hub.state().gitlab = Some(GitLab::default());
        world.hub.state().create_repo(host.repo)?;
        Ok(host)
    }

    pub fn pull(&self, number: usize) -> Pull<'w> {
        Pull::new(self.world, self.repo, number)
    }
}

impl Host for StandIn<'_> {
    fn attach<'w>(&self, launch: Launch<'w>) -> Launch<'w> {
        if self.world.hub.state().gitlab.is_none() {
            return launch;
        }
        launch
            .without_github()
            .flag(
                "gitlab-hostname",
                format!("{}/{BASE_PATH}", self.world.hub.hostname),
            )
            .flag("gitlab-user", BOT)
            .env("ATLANTIS_GITLAB_TOKEN", TOKEN)
            .env("ATLANTIS_GITLAB_WEBHOOK_SECRET", *WEBHOOK_SECRET)
    }

    /// The world sends them to its front server.
    fn connect(&self, _: &Server) -> Result<()> {
        Ok(())
    }

    fn open(&self, files: Files, draft: bool) -> Result<usize> {
        Ok(self
            .world
            .prepare(self.repo, files, |pull| pull.draft = draft)?
            .announce("opened")?
            .number)
    }

    fn push(&self, number: usize, files: Files) -> Result<()> {
        self.pull(number).push(files).map(drop)
    }

    fn mark_ready(&self, number: usize) -> Result<()> {
        self.pull(number).with(|pull| pull.draft = false);
        self.pull(number).announce("ready_for_review").map(drop)
    }

    fn set_closed(&self, number: usize, closed: bool) -> Result<()> {
        let pull = self.pull(number);
        if closed { pull.close() } else { pull.reopen() }.map(drop)
    }

    fn comment(&self, number: usize, user: &str, text: &str) -> Result<()> {
        self.pull(number).comment(user, text).map(drop)
    }

    fn review(&self, number: usize, user: &str, approves: bool) -> Result<()> {
        self.pull(number).review(
            user,
            if approves {
                "APPROVED"
            } else {
                "CHANGES_REQUESTED"
            },
        );
        Ok(())
    }

    fn replies(&self, number: usize) -> Result<Vec<(String, bool)>> {
        let replies = self.pull(number).replies().into_iter();
        Ok(replies
            .map(|reply| (reply.body.clone(), reply.hidden || is_folded(&reply.body)))
            .collect())
    }

    fn view(&self, number: usize) -> Result<View> {
        let pull = self.pull(number);
        let (merged, branch) = pull.with(|pull| (pull.merge_commit.is_some(), pull.branch.clone()));
        let reactions = pull.with(|pull| {
            pull.comments
                .iter()
                .flat_map(|it| it.reactions.clone())
                .collect()
        });
        let has_branch = self
            .world
            .hub
            .state()
            .repo(self.repo)
            .branches
            .contains_key(&branch);
        Ok(View {
            statuses: pull.statuses(),
            reactions,
            merged,
            has_branch,
        })
    }
}
