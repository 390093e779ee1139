//! Names that are checked once, where they enter, and are safe in a path or an argument from then on.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// In bytes. Together they fit into one row of a Postgres index, and a workspace into a file's name.
const LONGEST_REPO_NAME: usize = 500;
const LONGEST_DIR: usize = 1024;
const LONGEST_WORKSPACE: usize = 200;
const LONGEST_PROJECT_NAME: usize = 200;
/// A file's name has 255 bytes, and the rest are for its ending.
const LONGEST_FILE_STEM: usize = 230;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} is not a valid {what}: {rule}")]
pub struct InvalidName {
    what: &'static str,
    value: String,
    rule: String,
}

impl InvalidName {
    fn new(what: &'static str, value: &str, rule: impl Into<String>) -> Self {
        let start = &value[..value.floor_char_boundary(80)];
        Self {
            what,
            value: format!("{start}{}", if start == value { "" } else { "…" }),
            rule: rule.into(),
        }
    }
}

/// Input is parsed, which holds it to its greatest length. What is stored is deserialized, and may be older than that limit.
macro_rules! checked_name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $check:path, $longest:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }

            fn of_any_length(value: &str) -> Result<Self, InvalidName> {
                let clean = $check(value).map_err(|rule| InvalidName::new($what, value, rule))?;
                Ok(Self(clean.into()))
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(value: &str) -> Result<Self, InvalidName> {
                if value.len() > $longest {
                    let rule = format!("it is too long, with {} bytes where {} are allowed", value.len(), $longest);
                    return Err(InvalidName::new($what, value, rule));
                }
                Self::of_any_length(value)
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(value: String) -> Result<Self, InvalidName> {
                Self::of_any_length(&value)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_name!(
    /// A full commit id.
    Sha, "commit id", check_sha, 64
);
checked_name!(
    /// `owner/name`, with further segments where a host has subgroups.
    RepoName, "repository name", check_repo_name, LONGEST_REPO_NAME
);
checked_name!(
    /// A cleaned directory inside a repository. The root is `.`.
    RepoDir, "directory", clean_dir, LONGEST_DIR
);
checked_name!(
    /// A Terraform workspace.
    Workspace, "workspace", check_workspace, LONGEST_WORKSPACE
);
checked_name!(
    ProjectName,
    "project name",
    check_project_name,
    LONGEST_PROJECT_NAME
);

type Checked = Result<String, &'static str>;

fn require(holds: bool, value: &str, rule: &'static str) -> Checked {
    if holds {
        Ok(value.to_owned())
    } else {
        Err(rule)
    }
}

fn check_sha(value: &str) -> Checked {
    let holds =
        matches!(value.len(), 40 | 64) && value.bytes().all(|byte| byte.is_ascii_hexdigit());
    require(
        holds,
        &value.to_ascii_lowercase(),
        "it must be 40 or 64 hexadecimal digits",
    )
}

fn check_repo_name(value: &str) -> Checked {
    let plain = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    require(
        value.contains('/') && value.split('/').all(plain),
        value,
        "it must look like owner/name",
    )
}

fn clean_dir(value: &str) -> Checked {
    if value.contains(char::is_control) {
        return Err("it holds a control character");
    }
    let mut segments = Vec::new();
    for segment in value.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop().ok_or("it leads out of the repository")?),
            _ => segments.push(segment),
        }
    }
    Ok(if segments.is_empty() {
        ".".to_owned()
    } else {
        segments.join("/")
    })
}

fn check_workspace(value: &str) -> Checked {
    let holds = !matches!(value, "" | ".")
        && !value.starts_with(['-', '~'])
        && !value.contains("..")
        && !value.contains(|c: char| "/\\$".contains(c) || c.is_whitespace() || c.is_control());
    require(
        holds,
        value,
        "it must not be empty or `.`, start with `-` or `~`, or hold `/`, `\\`, `..`, `$` or spaces",
    )
}

fn check_project_name(value: &str) -> Checked {
    let holds = !value.is_empty()
        && value
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.~/".contains(c));
    require(holds, value, "it may hold only letters, digits and `-_.~/`")
}

impl Sha {
    pub fn short(&self) -> &str {
        &self.0[..7]
    }
}

impl RepoName {
    pub fn owner(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(owner, _)| owner)
    }

    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(_, name)| name)
    }
}

impl RepoDir {
    pub fn is_root(&self) -> bool {
        self.as_str() == "."
    }
}

impl ProjectName {
    /// A plan's files are named after the project and its workspace, with `::` for each `/`.
    pub(crate) fn check_beside(&self, workspace: &Workspace) -> Result<(), InvalidName> {
        let name = self.as_str();
        name.parse::<Self>()?;
        if name.len() + name.matches('/').count() + workspace.0.len() > LONGEST_FILE_STEM {
            let rule = format!(
                "it is too long for a file's name: with its workspace it may have {LONGEST_FILE_STEM} bytes, and `/` counts twice"
            );
            return Err(InvalidName::new("project name", name, rule));
        }
        Ok(())
    }
}

impl Default for RepoDir {
    fn default() -> Self {
        Self(".".into())
    }
}

impl Workspace {
    pub fn is_default(&self) -> bool {
        self.as_str() == "default"
    }
}

impl Default for Workspace {
    fn default() -> Self {
        Self("default".into())
    }
}

/// A repository. `host` has no port, as in the allowlist and in `repos.yaml`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RepoId {
    pub host: String,
    pub name: RepoName,
}

impl RepoId {
    /// What goes before the name in a path or a lock id. Atlantis leaves the host out of both, and so does a server's
    /// first host; the others must not collide with it.
    pub fn qualifier(&self, first_host: &str) -> String {
        if self.host == first_host {
            String::new()
        } else {
            format!("@{}/", self.host)
        }
    }
}

impl fmt::Display for RepoId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.name)
    }
}

impl FromStr for RepoId {
    type Err = InvalidName;

    fn from_str(value: &str) -> Result<Self, InvalidName> {
        let parts = value
            .split_once('/')
            .filter(|(host, _)| !host.contains(char::is_control));
        let repo = parts.and_then(|(host, name)| {
            Some(Self {
                host: host.to_owned(),
                name: name.parse().ok()?,
            })
        });
        let rule = "it must look like github.com/owner/name";
        repo.ok_or_else(|| InvalidName::new("repository", value, rule))
    }
}

/// A pull request.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PullId {
    pub repo: RepoId,
    pub number: i64,
}

impl fmt::Display for PullId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.repo, self.number)
    }
}

/// What tells one project of a repository from another.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProjectId {
    pub dir: RepoDir,
    pub workspace: Workspace,
    pub name: Option<ProjectName>,
}

impl ProjectId {
    /// Its directory and workspace, without its name.
    pub fn place(&self) -> Self {
        Self {
            name: None,
            ..self.clone()
        }
    }

    /// The same directory and workspace, under whatever name.
    pub fn has_same_place(&self, other: &Self) -> bool {
        self.dir == other.dir && self.workspace == other.workspace
    }

    /// The id by which Atlantis's routes know this project's lock.
    pub fn lock_id(&self, repo: &RepoName) -> String {
        format!(
            "{repo}/{}/{}/{}",
            self.dir,
            self.workspace,
            self.name.as_ref().map_or("", ProjectName::as_str)
        )
    }
}

/// The name, else `dir/workspace`: the form that status contexts use.
impl fmt::Display for ProjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => name.fmt(f),
            None => write!(f, "{}/{}", self.dir, self.workspace),
        }
    }
}

/// The commits that a run works on.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revision {
    pub head: Sha,
    /// The tip of the base branch at the time.
    pub base: Sha,
    /// What is checked out: the merge of the two, the head under the `branch` strategy, or the base to destroy a
    /// deleted project.
    pub commit: Sha,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_input_is_held_to_a_length() {
        let long = "é".repeat(101);
        let refusal = long.parse::<Workspace>().unwrap_err().to_string();
        assert!(refusal.ends_with(
            "…\" is not a valid workspace: it is too long, with 202 bytes where 200 are allowed"
        ));
        assert!(long[2..].parse::<Workspace>().is_ok());
        let stored: Workspace = serde_json::from_value(long.as_str().into()).unwrap();
        assert_eq!(stored.as_str(), long);
    }
}
