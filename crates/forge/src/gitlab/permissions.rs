//! What the token may do, as far as GitLab tells.

use landfall_core::RepoId;
use serde::Deserialize;

use super::{DEVELOPER, GitLab};
use crate::{Forge, Need, Permission, Result, permitted};

const MAINTAINER: u32 = 40;

#[derive(Deserialize)]
struct Own {
    id: i64,
    #[serde(default)]
    bot: bool,
    #[serde(default)]
    is_admin: bool,
}

#[derive(Deserialize)]
struct Token {
    scopes: Vec<String>,
}

#[derive(Deserialize)]
struct Branch {
    protected: bool,
    developers_can_merge: bool,
}

impl GitLab {
    pub(super) async fn try_permission(&self, repo: &RepoId, need: &Need) -> Result<Permission> {
        let account = &self.account;
        let own: Own = account.fetch(account.call(&["user"])).await?;
        let role = match own.is_admin {
            true => Some(MAINTAINER),
            false => {
                self.role(self.repo_call(repo, &["members", "all", &own.id.to_string()]))
                    .await?
            }
        };
        // An OAuth token cannot ask about itself.
        let token = permitted(
            account
                .fetch::<Token>(account.call(&["personal_access_tokens", "self"]))
                .await,
        )?;
        let has = |scope: &str| {
            token
                .as_ref()
                .is_none_or(|it| it.scopes.iter().any(|own| own == scope))
        };
        Ok(match need {
            Need::Read => Permission::given(
                has("api")
                    || has("read_api") && (has("read_repository") || has("write_repository")),
                "the scope `api`",
            ),
            Need::Checks => Permission::Granted,
            Need::Teams(groups) => {
                for group in groups {
                    if permitted(
                        account
                            .send(account.call(&["groups", group, "members"]))
                            .await,
                    )?
                    .is_none()
                    {
                        return Ok(Permission::Missing(format!(
                            "access to the group `{group}`"
                        )));
                    }
                }
                Permission::Granted
            }
            _ if !has("api") => Permission::Missing("the scope `api`".to_owned()),
            Need::Comments => Permission::Granted,
            _ if role < Some(DEVELOPER) => Permission::Missing("the Developer role".to_owned()),
            Need::Statuses => Permission::Granted,
            Need::DismissApprovals => Permission::given(own.bot, "a project or group access token"),
            Need::Merge if role >= Some(MAINTAINER) => Permission::Granted,
            Need::Merge => {
                let name = self
                    .repository(repo)
                    .await?
                    .default_branch
                    .unwrap_or_default();
                let branch: Branch = account
                    .fetch(self.repo_call(repo, &["repository", "branches", &name]))
                    .await?;
                if branch.protected && !branch.developers_can_merge {
                    Permission::Doubtful(format!(
                        "Developers may not merge into `{name}`, so the account needs the Maintainer role or a rule of its own"
                    ))
                } else {
                    Permission::Granted
                }
            }
        })
    }
}
