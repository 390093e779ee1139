//! How people sign in to the pages.

use std::str::FromStr;

use clap::Args;
use serde::{Deserialize, Serialize};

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
    pub oidc_groups: Vec<AccessRule>,
    /// The claim that lists a person's roles. Dots lead into an object, as in `realm_access.roles`.
    #[arg(long, value_name = "NAME", default_value = "roles")]
    pub oidc_roles_claim: String,
    /// What each role may do, written as in `--oidc-groups`.
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub oidc_roles: Vec<AccessRule>,
    /// What the people of each domain may do, written as in `--oidc-groups`. The provider must vouch for the domain.
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub oidc_domains: Vec<AccessRule>,
}

/// What an OpenID Connect provider says that somebody belongs to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub groups: Vec<String>,
    pub roles: Vec<String>,
    pub domain: Option<String>,
}

impl SignInSettings {
    pub fn has_rules(&self) -> bool {
        !(self.oidc_groups.is_empty() && self.oidc_roles.is_empty() && self.oidc_domains.is_empty())
    }

    pub fn rules_for<'a>(&'a self, member: &'a Membership) -> impl Iterator<Item = &'a AccessRule> {
        let naming = |rules: &'a [AccessRule], names: &'a [String]| {
            rules.iter().filter(move |rule| names.contains(&rule.name))
        };
        let of_domain = self.oidc_domains.iter().filter(|rule| {
            let domain = member.domain.as_ref();
            domain.is_some_and(|domain| domain.eq_ignore_ascii_case(&rule.name))
        });
        naming(&self.oidc_groups, &member.groups)
            .chain(naming(&self.oidc_roles, &member.roles))
            .chain(of_domain)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Read,
    Write,
    Admin,
}

#[derive(Debug, Clone)]
pub struct AccessRule {
    /// Of a group, a role or a domain.
    pub name: String,
    pub right: Right,
    pub repos: RepoAllowlist,
}

impl FromStr for AccessRule {
    type Err = String;

    fn from_str(rule: &str) -> Result<Self, String> {
        let mistake = || {
            "expected a rule such as platform=admin or payments=write:github.com/acme/pay-*"
                .to_owned()
        };
        let (name, grant) = rule
            .rsplit_once('=')
            .filter(|(name, _)| !name.trim().is_empty())
            .ok_or_else(mistake)?;
        let (right, repos) = grant
            .split_once(':')
            .map_or((grant, None), |(right, repos)| (right, Some(repos)));
        let right = match (right.trim().to_lowercase().as_str(), repos) {
            ("read", _) => Right::Read,
            ("write", _) => Right::Write,
            ("admin", None) => Right::Admin,
            _ => return Err(mistake()),
        };
        let repos: RepoAllowlist = repos.unwrap_or("*").parse()?;
        if repos.is_empty() {
            Err(mistake())
        } else {
            Ok(Self {
                name: name.trim().to_owned(),
                right,
                repos,
            })
        }
    }
}
