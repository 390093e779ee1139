//! How people sign in to the pages.

use std::str::FromStr;

use clap::Args;

use crate::{Secret, access::RepoAllowlist};

#[derive(Debug, Clone, Args)]
pub struct SignInSettings {
    /// Let people sign in with GitHub, through the OAuth App or GitHub App with this client id.
    #[arg(long, value_name = "TEXT")]
    pub gh_oauth_client_id: Option<String>,
    /// The client secret of that App.
    #[arg(long, value_name = "SECRET")]
    pub gh_oauth_client_secret: Option<Secret>,
    /// The GitHub logins that see every repository, may do everything on the pages, and may stop all applies.
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub web_admins: Vec<String>,
    /// Let people sign in with the OpenID Connect provider at this `https://` address.
    #[arg(long, value_name = "URL")]
    pub oidc_issuer: Option<String>,
    /// This server's client id there.
    #[arg(long, value_name = "TEXT")]
    pub oidc_client_id: Option<String>,
    /// Its client secret, unless it is a public client.
    #[arg(long, value_name = "SECRET")]
    pub oidc_client_secret: Option<Secret>,
    /// The scopes to ask for besides `openid`. Some providers send groups only for the scope `groups`.
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "profile,email"
    )]
    pub oidc_scopes: Vec<String>,
    /// The claim that lists a person's groups.
    #[arg(long, value_name = "NAME", default_value = "groups")]
    pub oidc_groups_claim: String,
    /// What each group may do: `GROUP=admin`, `GROUP=write` or `GROUP=read`. The last two may end in `:REPOSITORIES`.
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub oidc_groups: Vec<GroupRule>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Read,
    Write,
    Admin,
}

#[derive(Debug, Clone)]
pub struct GroupRule {
    pub group: String,
    pub role: Role,
    pub repos: RepoAllowlist,
}

impl FromStr for GroupRule {
    type Err = String;

    fn from_str(rule: &str) -> Result<Self, String> {
        let mistake = || {
            "expected a rule such as platform=admin or payments=write:github.com/acme/pay-*"
                .to_owned()
        };
        let (group, grant) = rule
            .rsplit_once('=')
            .filter(|(group, _)| !group.trim().is_empty())
            .ok_or_else(mistake)?;
        let (role, repos) = grant
            .split_once(':')
            .map_or((grant, None), |(role, repos)| (role, Some(repos)));
        let role = match (role.trim().to_lowercase().as_str(), repos) {
            ("read", _) => Role::Read,
            ("write", _) => Role::Write,
            ("admin", None) => Role::Admin,
            _ => return Err(mistake()),
        };
        let repos: RepoAllowlist = repos.unwrap_or("*").parse()?;
        if repos.is_empty() {
            Err(mistake())
        } else {
            Ok(Self {
                group: group.trim().to_owned(),
                role,
                repos,
            })
        }
    }
}
