//! Which repositories are served, and which teams may give which commands.

#[cfg(test)]
mod tests;

use std::str::FromStr;

use crate::{RepoId, comment::CommandName};

/// The items of a comma-separated list.
pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// `--repo-allowlist`. The default allows nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RepoAllowlist {
    allowed: Vec<String>,
    denied: Vec<String>,
}

impl RepoAllowlist {
    pub fn is_empty(&self) -> bool {
        self.allowed.is_empty()
    }

    pub fn allows(&self, repo: &RepoId) -> bool {
        let id = repo.to_string().to_lowercase();
        let any_matches = |rules: &[String]| rules.iter().any(|rule| wildcard_matches(rule, &id));
        any_matches(&self.allowed) && !any_matches(&self.denied)
    }

    fn rules(&self) -> impl Iterator<Item = &str> {
        self.allowed.iter().chain(&self.denied).map(String::as_str)
    }

    /// The rules whose host has a port. A repository's id has none.
    pub fn rules_with_port(&self) -> impl Iterator<Item = &str> {
        let has_port = |host: &str| {
            host.rsplit_once(':')
                .is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        self.rules()
            .filter(move |rule| rule.split('/').next().is_some_and(has_port))
    }

    /// The rules with text on both sides of a `*`. Atlantis ignores what stands before it.
    pub fn rules_with_inner_star(&self) -> impl Iterator<Item = &str> {
        self.rules()
            .filter(|rule| rule.trim_matches('*').contains('*'))
    }
}

impl FromStr for RepoAllowlist {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut allowlist = Self::default();
        for rule in items(&list.to_lowercase()) {
            if rule.contains("://") {
                return Err("a rule has no scheme: write it as github.com/owner/name".to_owned());
            }
            match rule.strip_prefix('!') {
                Some(denied) => allowlist.denied.push(denied.trim().to_owned()),
                None => allowlist.allowed.push(rule.to_owned()),
            }
        }
        Ok(allowlist)
    }
}

/// Each `*` stands for any text, slashes included.
fn wildcard_matches(rule: &str, text: &str) -> bool {
    let Some((start, rest)) = rule.split_once('*') else {
        return rule == text;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text
        .strip_prefix(start)
        .and_then(|text| text.strip_suffix(end));
    between
        .and_then(|text| {
            middle
                .split('*')
                .try_fold(text, |text, piece| Some(text.split_once(piece)?.1))
        })
        .is_some()
}

/// `--gh-team-allowlist`: `team:command` pairs, with `*` for any.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TeamAllowlist {
    grants: Vec<Grant>,
}

#[derive(Debug, Clone, PartialEq)]
struct Grant {
    team: String,
    command: String,
}

impl TeamAllowlist {
    pub fn is_empty(&self) -> bool {
        self.grants.is_empty()
    }

    /// Whether some pair grants the command to a member of `teams`. An empty list grants nothing.
    pub fn allows(&self, teams: &[String], command: CommandName) -> bool {
        self.grants.iter().any(|grant| {
            (grant.command == "*" || grant.command == command.as_str())
                && (grant.team == "*" || teams.iter().any(|team| team.to_lowercase() == grant.team))
        })
    }

    /// The teams that are named, each once, in lower case.
    pub fn teams(&self) -> Vec<String> {
        let mut teams: Vec<_> = self
            .grants
            .iter()
            .map(|grant| grant.team.clone())
            .filter(|team| team != "*")
            .collect();
        teams.sort();
        teams.dedup();
        teams
    }

    /// The command words that grant nothing, because no such command exists.
    pub fn unknown_commands(&self) -> impl Iterator<Item = &str> {
        let commands = self.grants.iter().map(|grant| grant.command.as_str());
        commands.filter(|command| *command != "*" && command.parse::<CommandName>().is_err())
    }
}

impl FromStr for TeamAllowlist {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let grant = |item: &str| match item
            .rsplit_once(':')
            .map(|(team, command)| (team.trim(), command.trim()))
        {
            Some((team, command)) if !team.is_empty() && !command.is_empty() => Ok(Grant {
                team: team.to_lowercase(),
                command: command.to_lowercase(),
            }),
            _ => Err(format!("{item:?} must look like team:command")),
        };
        Ok(Self {
            grants: items(list).map(grant).collect::<Result<_, _>>()?,
        })
    }
}
