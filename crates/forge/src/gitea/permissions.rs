//! Trying what the token may do. A write is tried with a request that Gitea must reject as invalid.

use landfall_core::RepoId;
use serde::Deserialize;
use serde_json::json;

use super::Gitea;
use crate::{Need, Permission, Result, permission::got_past_the_door, rest::Call};

#[derive(Deserialize)]
struct Repository {
    permissions: Role,
}

#[derive(Deserialize)]
struct Role {
    admin: bool,
}

impl Gitea {
    pub(super) async fn try_permission(&self, repo: &RepoId, need: &Need) -> Result<Permission> {
        let tried = async |call: Call, name: &str| {
            Ok(Permission::given(
                got_past_the_door(self.account.attempt(call).await?)?,
                name,
            ))
        };
        match need {
            Need::Read => {
                tried(
                    self.repo_call(repo, &["pulls"]),
                    "the scope `read:repository`",
                )
                .await
            }
            Need::Checks => Ok(Permission::Granted),
            Need::Comments => {
                let call = self
                    .repo_call(repo, &["issues", "0", "comments"])
                    .post(json!({}));
                tried(call, "the scope `write:issue`").await
            }
            // A branch takes the same scope and role as these.
            Need::Statuses | Need::Merge => {
                let call = self.repo_call(repo, &["branches"]).post(json!({}));
                tried(
                    call,
                    "the scope `write:repository`, or the account's write access",
                )
                .await
            }
            Need::Teams(_) => {
                let owner = repo.name.owner();
                let reply = self
                    .account
                    .attempt(self.account.call(&["orgs", owner, "teams"]))
                    .await?;
                if reply.status == 404 {
                    return Ok(Permission::Doubtful(format!(
                        "Gitea shows no teams of {owner}"
                    )));
                }
                let name = "the scope `read:organization`, or membership of the organisation";
                Ok(Permission::given(got_past_the_door(reply)?, name))
            }
            Need::DismissApprovals => {
                let own: Repository = self.account.fetch(self.repo_call(repo, &[])).await?;
                Ok(Permission::given(
                    own.permissions.admin,
                    "the account's administrator access",
                ))
            }
        }
    }
}
