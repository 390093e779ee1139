//! The code hosts other than GitHub.

use clap::Args;

use super::{Settings, syntax};
use crate::{Secret, access::TeamAllowlist};

#[derive(Debug, Clone, Args)]
pub struct GitlabSettings {
    /// `gitlab.com`, or your own GitLab, with its scheme, port and base path where it needs them.
    #[arg(long, value_name = "HOST", value_parser = syntax::site, default_value = "gitlab.com")]
    pub gitlab_hostname: String,
    /// The account to act as. Setting it turns GitLab on.
    #[arg(long, value_name = "LOGIN", value_parser = syntax::login)]
    pub gitlab_user: Option<String>,
    /// The token of `--gitlab-user`, with the scope `api`.
    #[arg(long, value_name = "SECRET")]
    pub gitlab_token: Option<Secret>,
    /// The secret token of GitLab's webhook. Required with `--gitlab-user`.
    #[arg(long, value_name = "SECRET")]
    pub gitlab_webhook_secret: Option<Secret>,
    /// Who may give which command, as `group/path:command`, with `*` for any. Default: developers and above.
    #[arg(
        long,
        value_name = "LIST",
        default_value = "",
        hide_default_value = true
    )]
    pub gitlab_group_allowlist: TeamAllowlist,
    /// Wait 16 seconds and not 2 for a commit's pipeline, before statuses get one of their own.
    #[arg(long)]
    pub gitlab_status_retry_enabled: bool,
    /// On GitLab, keep the apply status running from a plan with changes until its apply.
    #[arg(long)]
    pub pending_apply_status: bool,
}

#[derive(Debug, Clone, Args)]
pub struct GiteaSettings {
    /// The address of Gitea or Forgejo, as its `ROOT_URL` has it.
    #[arg(long, value_name = "URL", value_parser = syntax::base_url, default_value = "https://gitea.com")]
    pub gitea_base_url: String,
    /// The account to act as. Setting it turns Gitea on.
    #[arg(long, value_name = "LOGIN", value_parser = syntax::login)]
    pub gitea_user: Option<String>,
    /// The token of `--gitea-user`.
    #[arg(long, value_name = "SECRET")]
    pub gitea_token: Option<Secret>,
    /// The secret that Gitea's webhooks are signed with. Required with `--gitea-user`.
    #[arg(long, value_name = "SECRET")]
    pub gitea_webhook_secret: Option<Secret>,
    /// How many items to ask for in each page of a list.
    #[arg(long, value_name = "N", default_value = "30")]
    pub gitea_page_size: u32,
}

impl Settings {
    pub fn serves_github(&self) -> bool {
        self.github.gh_user.is_some() || self.github.gh_app_id.is_some()
    }

    /// The list for GitHub and Gitea. Atlantis lets GitLab's list govern every host, so that one stands in for a
    /// missing one, and no host loses its guard.
    pub fn team_allowlist(&self) -> &TeamAllowlist {
        match &self.pulls.gh_team_allowlist {
            own if own.is_empty() && self.gitlab.gitlab_user.is_some() => {
                &self.gitlab.gitlab_group_allowlist
            }
            own => own,
        }
    }
}
