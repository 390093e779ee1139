//! Who may give which command.

use anyhow::Result;
use landfall_core::{ProjectId, RepoId, User, comment::CommandName};
use landfall_forge::ForgeError;
use landfall_report::Notice;
use landfall_runner::{AuthzSpec, Context};

use crate::Engine;

/// The team that the holder of the API token is in, for a team allowlist and `team_authz`.
pub const API_TEAM: &str = "@api";

pub enum Verdict {
    /// `teams` is empty unless teams decided.
    Allowed {
        teams: Vec<String>,
    },
    Denied(Notice),
}

impl Engine {
    pub(crate) async fn may_command(
        &self,
        repo: &RepoId,
        user: &User,
        command: CommandName,
    ) -> Result<Verdict> {
        let verdict = self.judge(repo, user, command).await;
        // A token that may not ask is the operator's to mend, and the commenter should hear of it.
        match verdict.as_ref().map_err(anyhow::Error::downcast_ref) {
            Err(Some(ForgeError::Refused(why))) => Ok(Verdict::Denied(Notice::Errored(
                command,
                format!("cannot tell who may run {command}: {why}"),
            ))),
            _ => verdict,
        }
    }

    async fn judge(&self, repo: &RepoId, user: &User, command: CommandName) -> Result<Verdict> {
        let (mut teams, login) = (vec![], user.login.clone());
        let denial = if self.trusts_bot(&login) {
            None
        } else if self.teams_decide(repo)? {
            teams = self.teams_of(repo, &login).await?;
            let allowed = self
                .teams_allow(repo, &login, &teams, command, None)
                .await?;
            (!allowed).then_some(Notice::TeamForbids {
                user: login,
                command,
            })
        } else if user.is_bot {
            (command != CommandName::Plan).then_some(Notice::BotMayOnlyPlan {
                user: login,
                command,
            })
        } else {
            (!self.forge(repo)?.can_write(repo, &login).await?).then_some(Notice::NoWriteAccess {
                flag: self.traits(repo)?.teams_flag,
                user: login,
                command,
            })
        };
        Ok(denial.map_or(Verdict::Allowed { teams }, Verdict::Denied))
    }

    /// Whoever can push may have the push planned, unless teams decide.
    pub(crate) async fn may_autoplan(&self, repo: &RepoId, login: &str) -> Result<bool> {
        if !self.teams_decide(repo)? || self.trusts_bot(login) {
            return Ok(true);
        }
        self.teams_allow(
            repo,
            login,
            &self.teams_of(repo, login).await?,
            CommandName::Plan,
            None,
        )
        .await
    }

    pub(crate) fn trusts_bot(&self, login: &str) -> bool {
        let names = |name: &String| {
            login.eq_ignore_ascii_case(name) || login.eq_ignore_ascii_case(&format!("{name}[bot]"))
        };
        self.settings.pulls.allow_bots.iter().any(names)
    }

    pub(crate) fn teams_decide(&self, repo: &RepoId) -> Result<bool> {
        Ok(self.repo_config.current().team_authz.is_some() || !self.traits(repo)?.teams.is_empty())
    }

    async fn teams_of(&self, repo: &RepoId, login: &str) -> Result<Vec<String>> {
        let named = self.traits(repo)?.teams.teams();
        if named.is_empty() && self.repo_config.current().team_authz.is_none() {
            return Ok(vec![]);
        }
        Ok(self.forge(repo)?.teams(repo, login, &named).await?)
    }

    /// With `project`, the second check that `team_authz` makes.
    pub(crate) async fn teams_allow(
        &self,
        repo: &RepoId,
        user: &str,
        teams: &[String],
        command: CommandName,
        project: Option<(Context, ProjectId)>,
    ) -> Result<bool> {
        let Some(authz) = self.repo_config.current().team_authz.clone() else {
            return Ok(self.traits(repo)?.teams.allows(teams, command));
        };
        let mut args = authz.args;
        args.extend([command.to_string(), repo.name.to_string()]);
        args.extend(
            teams
                .iter()
                .map(|team| format!("{}/{team}", repo.name.owner())),
        );
        let (repo, user, command_name) = (repo.clone(), user.to_owned(), command.to_string());
        let allowed = self
            .runner
            .authorize(&AuthzSpec {
                command: authz.command,
                args,
                repo,
                user,
                command_name,
                project,
            })
            .await;
        Ok(allowed
            .inspect_err(|error| tracing::error!(%error, "team_authz did not run"))
            .unwrap_or(false))
    }
}
