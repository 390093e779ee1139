//! Trying what a token or an App may do. A write is tried with a request that GitHub must reject as invalid.

use landfall_core::{RepoId, RepoName};
use serde::Deserialize;
use serde_json::json;

use super::{Credentials, GitHub};
use crate::{
    Access, Forge, ForgeError, NamedRepository, Need, Permission, Result, names_in_use,
    permission::got_past_the_door, permitted, rest::Call,
};

const NO_COMMIT: &str = "0000000000000000000000000000000000000000";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Classic,
    FineGrained,
    App,
}

impl GitHub {
    async fn kind(&self) -> Result<Kind> {
        let Credentials::User { token, .. } = &self.credentials else {
            return Ok(Kind::App);
        };
        Ok(match token.read().await?.expose() {
            token if token.starts_with("github_pat_") => Kind::FineGrained,
            token if token.starts_with("ghs_") => Kind::App,
            _ => Kind::Classic,
        })
    }

    pub(super) async fn visible_repositories(&self) -> Result<Vec<RepoName>> {
        #[derive(Deserialize)]
        struct Installed {
            repositories: Vec<NamedRepository>,
        }
        let site = &self.site;
        let installed = site
            .rest(["installation", "repositories"])
            .query("per_page", "100");
        let mut all = Vec::new();
        match &self.credentials {
            Credentials::App(app) => {
                for installation in app.installations(site).await? {
                    let token = app.issue(site, installation, Access::Read).await?;
                    let reply = token
                        .send(site, &installation.to_string(), &installed)
                        .await?;
                    all.extend(reply.success()?.json::<Installed>()?.repositories);
                }
            }
            Credentials::User { token, .. } => {
                let token = token.read().await?;
                let get = async |call: Call| {
                    site.send(site.host(), &call, token.expose())
                        .await?
                        .success()
                };
                all = if self.kind().await? == Kind::App {
                    get(installed).await?.json::<Installed>()?.repositories
                } else {
                    get(site
                        .rest(["user", "repos"])
                        .query("sort", "pushed")
                        .query("per_page", "100"))
                    .await?
                    .json()?
                };
            }
        }
        Ok(names_in_use(all))
    }

    pub(super) async fn try_permission(&self, repo: &RepoId, need: &Need) -> Result<Permission> {
        let kind = self.kind().await?;
        let verdict = |is_granted, permission: &str| {
            let name = match kind {
                Kind::Classic => "the scope `repo`, or the account's Write role".to_owned(),
                Kind::FineGrained => {
                    format!("the permission `{permission}`, or the account's Write role")
                }
                Kind::App => format!("the permission `{permission}`"),
            };
            Permission::given(is_granted, name)
        };
        let passes = async |call: Call| got_past_the_door(self.attempt(repo, &call).await?);
        let reads = |path: &[&str]| passes(self.repo_call(repo, path).query("per_page", "1"));
        let writes = |path: &[&str], body| passes(self.repo_call(repo, path).post(body));
        let serves = async |service| {
            let token = self.git_token(repo, Access::Write).await?;
            let reply = self
                .site
                .greet_git(&repo.name, service, token.expose())
                .await;
            Ok::<_, ForgeError>(permitted(reply)?.is_some())
        };
        Ok(match need {
            Need::Read if !serves("git-upload-pack").await? => verdict(false, "Contents: read"),
            Need::Read if !reads(&["pulls"]).await? => verdict(false, "Pull requests: read"),
            Need::Read => verdict(
                permitted(self.role(repo, self.login().await?).await)?.is_some(),
                "Metadata: read",
            ),
            Need::Statuses => verdict(
                writes(&["statuses", NO_COMMIT], json!({"state": ""})).await?,
                "Commit statuses: write",
            ),
            Need::Comments | Need::DismissApprovals => {
                verdict(writes(&["pulls"], json!({})).await?, "Pull requests: write")
            }
            Need::Merge => verdict(serves("git-receive-pack").await?, "Contents: write"),
            Need::Checks => {
                let branch = self
                    .repository(repo)
                    .await?
                    .default_branch
                    .unwrap_or_default();
                let checks = reads(&["commits", &branch, "check-runs"]).await?;
                match (checks, reads(&["actions", "runs"]).await?) {
                    (false, _) if kind != Kind::FineGrained => verdict(false, "Checks: read"),
                    (false, false) => Permission::Missing(
                        "the permission `Actions: read`, since no fine-grained token can have `Checks: read`".to_owned(),
                    ),
                    (false, true) => Permission::Doubtful(
                        "no fine-grained token can have `Checks: read`, so a required workflow, or a required check \
                         that is neither a status nor a job of GitHub Actions, blocks every apply".to_owned(),
                    ),
                    (true, false) => Permission::Doubtful(
                        "without `Actions: read`, a required workflow blocks every apply".to_owned(),
                    ),
                    (true, true) => Permission::Granted,
                }
            }
            Need::Teams(_) => {
                let listed = self
                    .send(repo, self.site.rest(["orgs", repo.name.owner(), "teams"]))
                    .await;
                if let Err(ForgeError::NotFound(_)) = listed {
                    return Ok(Permission::Doubtful(format!(
                        "GitHub shows no teams of {}",
                        repo.name.owner()
                    )));
                }
                // A classic token's scopes can be enough for the list and not for the query.
                let sees = permitted(listed)?.is_some()
                    && (kind != Kind::Classic
                        || permitted(self.teams(repo, self.login().await?, &[]).await)?.is_some());
                let name = match kind {
                    Kind::Classic => "the scope `read:org`",
                    _ => "the organisation permission `Members: read`",
                };
                Permission::given(sees, name)
            }
        })
    }
}
