//! Which projects a comment names, and which it leaves out.

use std::{fmt, str::FromStr};

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{ProjectId, RepoDir, Workspace, patterns::DirGlob};

/// What one `-d` or `-p` selects, with the comment's `-w`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// May be a glob.
    pub dir: Option<RepoDir>,
    pub workspace: Option<Workspace>,
    /// May be a regular expression.
    pub project: Option<String>,
}

impl Target {
    /// Whether it names this project literally. Without a name, what is left out stands for the
    /// root and the default workspace.
    pub fn names(&self, id: &ProjectId) -> bool {
        match &self.project {
            Some(name) => id.name.as_ref().is_some_and(|own| own.as_str() == name),
            None => {
                self.dir.clone().unwrap_or_default() == id.dir
                    && self.workspace.clone().unwrap_or_default() == id.workspace
            }
        }
    }

    /// Like [`Self::names`], with patterns. It is for choosing among projects that are known
    /// already, without the repository's files.
    pub fn matcher(&self, takes_regexp: bool) -> impl Fn(&ProjectId) -> bool {
        let glob = self.dir.as_ref().and_then(glob_of);
        let workspace = self.workspace.clone().unwrap_or_default();
        let regexp = self.project.as_ref().filter(|_| takes_regexp);
        let regexp = regexp.and_then(|it| Regex::new(&format!("^(?:{it})$")).ok());
        move |id| {
            let name = regexp.as_ref().zip(id.name.as_ref());
            self.names(id)
                || name.is_some_and(|(regexp, name)| regexp.is_match(name.as_str()))
                || (id.workspace == workspace
                    && glob.as_ref().is_some_and(|it| it.matches(&id.dir)))
        }
    }
}

/// A value of `--exclude`: a project's name, its directory or `dir/workspace`, or a glob of these.
///
/// A word that can be read in several ways leaves out all that it could mean, since doing less than
/// was meant can be made up for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exclusion(RepoDir);

impl Exclusion {
    pub fn matcher(&self) -> impl Fn(&ProjectId) -> bool {
        let glob = glob_of(&self.0);
        let is_word =
            move |it: &RepoDir| *it == self.0 || glob.as_ref().is_some_and(|glob| glob.matches(it));
        move |id| {
            let name = id.name.as_ref().and_then(|it| it.as_str().parse().ok());
            let place = format!("{}/{}", id.dir, id.workspace)
                .parse::<RepoDir>()
                .ok();
            // `env/*` is not meant for `env` itself.
            let place = place.filter(|it| *it == self.0 || !id.workspace.is_default());
            is_word(&id.dir) || name.iter().chain(&place).any(&is_word)
        }
    }
}

impl FromStr for Exclusion {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        dir_or_glob(word).map(Self)
    }
}

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(super) fn dir_or_glob(word: &str) -> Result<RepoDir, String> {
    let dir: RepoDir = word.parse().map_err(|error| format!("{error}"))?;
    if DirGlob::is_glob(dir.as_str()) {
        DirGlob::new(dir.as_str()).map_err(|error| error.to_string())?;
    }
    Ok(dir)
}

fn glob_of(dir: &RepoDir) -> Option<DirGlob> {
    DirGlob::is_glob(dir.as_str())
        .then(|| DirGlob::new(dir.as_str()).ok())
        .flatten()
}
