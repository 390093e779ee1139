//! Reads who somebody is from what an OpenID Connect provider has said.

use landfall_core::settings::{Membership, SignInSettings};
use landfall_model::Viewer;
use serde_json::Value;

/// Anybody can open an account there under an address of any domain, and keeps it after losing the mailbox.
const GOOGLE: &str = "https://accounts.google.com";

const OVERAGE: &str = "The provider has left the groups out, as Microsoft Entra does for somebody in more than 200 \
                       (group overage). Have it send only the groups that are assigned to this application, or use \
                       app roles and --oidc-roles";

pub struct Claims<'a> {
    settings: &'a SignInSettings,
    /// The ID token, and perhaps the userinfo endpoint's answer. The first that has a claim counts.
    sources: Vec<Value>,
}

impl<'a> Claims<'a> {
    pub fn new(settings: &'a SignInSettings, id_token: Value) -> Self {
        Self {
            settings,
            sources: vec![id_token],
        }
    }

    pub fn add(&mut self, details: Value) {
        self.sources.push(details);
    }

    /// A name may have dots of its own, as a URL does, so it is tried whole first.
    fn get(&self, name: &str) -> Option<&Value> {
        let places = self.sources.iter().flat_map(|claims| {
            let nested = name.split('.').fold(claims, |within, key| &within[key]);
            [&claims[name], nested]
        });
        places.into_iter().find(|claim| !claim.is_null())
    }

    /// A claim may be one string or a list.
    fn strings(&self, name: &str) -> Vec<String> {
        let items = self.get(name).into_iter().flat_map(|claim| {
            let list = claim.as_array();
            list.map_or(std::slice::from_ref(claim), Vec::as_slice)
        });
        items.filter_map(Value::as_str).map(str::to_owned).collect()
    }

    fn domain(&self) -> Option<&str> {
        let hosted = self.get("hd").and_then(Value::as_str);
        if hosted.is_some() || self.sources[0]["iss"] == GOOGLE {
            return hosted;
        }
        // One source's word does not vouch for another's address.
        let mut verified = self
            .sources
            .iter()
            .filter(|it| it["email_verified"] == true);
        verified.find_map(|claims| Some(claims["email"].as_str()?.rsplit_once('@')?.1))
    }

    /// Whether a rule asks for what has not been said.
    pub fn lack_something(&self) -> bool {
        let settings = self.settings;
        let lacks_groups = self.get(&settings.oidc_groups_claim).is_none();
        let lacks_roles = self.get(&settings.oidc_roles_claim).is_none();
        (lacks_groups && !settings.oidc_groups.is_empty())
            || (lacks_roles && !settings.oidc_roles.is_empty())
            || (self.domain().is_none() && !settings.oidc_domains.is_empty())
    }

    fn has_overage(&self) -> bool {
        let groups = &self.settings.oidc_groups_claim;
        let is_elsewhere = self
            .get("_claim_names")
            .is_some_and(|names| names[groups].is_string())
            || self.get("hasgroups").is_some_and(|has| has == true);
        is_elsewhere && self.get(groups).is_none() && !self.settings.oidc_groups.is_empty()
    }

    /// The error says why no rule lets them in.
    pub fn member(&self) -> Result<Viewer, String> {
        let name = ["email", "preferred_username", "sub"]
            .into_iter()
            .find_map(|claim| self.get(claim)?.as_str());
        let name = name.unwrap_or_default().to_owned();
        let of = Membership {
            groups: self.strings(&self.settings.oidc_groups_claim),
            roles: self.strings(&self.settings.oidc_roles_claim),
            domain: self.domain().map(str::to_owned),
        };
        if self.has_overage() {
            tracing::warn!(user = name, "{OVERAGE}");
        }
        if self.settings.rules_for(&of).next().is_none() {
            return Err(format!("no rule lets {name} in. {}", self.reasons(&of)));
        }
        Ok(Viewer::Member { name, of })
    }

    fn reasons(&self, member: &Membership) -> String {
        let settings = self.settings;
        let unsent = |claim: &str| {
            let is_missing = self.get(claim).is_none();
            is_missing.then(|| format!("The provider has sent no claim \"{claim}\""))
        };
        let groups = match self.has_overage() {
            true => OVERAGE.to_owned(),
            false => unsent(&settings.oidc_groups_claim)
                .unwrap_or_else(|| "They are in no group that --oidc-groups names".to_owned()),
        };
        let roles = unsent(&settings.oidc_roles_claim)
            .unwrap_or_else(|| "They have no role that --oidc-roles names".to_owned());
        let domain = match &member.domain {
            Some(domain) => format!("--oidc-domains does not name {domain}"),
            None => "The provider vouches for no domain of theirs".to_owned(),
        };
        let all = [
            (&settings.oidc_groups, groups),
            (&settings.oidc_roles, roles),
            (&settings.oidc_domains, domain),
        ];
        let in_use = all.into_iter().filter(|(rules, _)| !rules.is_empty());
        let sentences: Vec<_> = in_use.map(|(_, reason)| reason + ".").collect();
        sentences.join(" ")
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use serde_json::json;

    use super::*;

    #[test]
    fn at_google_a_verified_address_is_no_proof_of_a_domain() {
        let flags = SignInSettings::augment_args(Command::new("server"))
            .get_matches_from(["server", "--oidc-domains=acme.test=read"]);
        let settings = SignInSettings::from_arg_matches(&flags).unwrap();
        let mut token = json!({"iss": GOOGLE, "email": "a@acme.test", "email_verified": true});
        assert!(Claims::new(&settings, token.clone()).member().is_err());
        token["hd"] = "acme.test".into();
        assert!(Claims::new(&settings, token).member().is_ok());
    }
}
