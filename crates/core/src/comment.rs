//! The grammar of commands written as pull-request comments.

mod arguments;
#[cfg(test)]
mod tests;
mod var_files;

use std::{fmt, str::FromStr};

pub use arguments::Flag;
use serde::{Deserialize, Serialize};
pub use var_files::check_var_files;

use crate::{MergeMethod, ProjectId, RepoDir, Workspace};

pub const DEFAULT_EXECUTABLE_NAME: &str = "atlantis";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandName {
    Version,
    Plan,
    Apply,
    Skip,
    Unlock,
    ApprovePolicies,
    Cancel,
    Import,
    State,
    /// Follows a plan. Nobody can ask for it in a comment.
    PolicyCheck,
}

impl CommandName {
    pub const ALL: [Self; 10] = [
        Self::Version,
        Self::Plan,
        Self::Apply,
        Self::Skip,
        Self::Unlock,
        Self::ApprovePolicies,
        Self::Cancel,
        Self::Import,
        Self::State,
        Self::PolicyCheck,
    ];

    /// The command that someone must be allowed in order to give this one.
    pub fn permission(self) -> Self {
        match self {
            Self::Skip => Self::Apply,
            other => other,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Version => "version",
            Self::Plan => "plan",
            Self::Apply => "apply",
            Self::Skip => "skip",
            Self::Unlock => "unlock",
            Self::ApprovePolicies => "approve_policies",
            Self::Cancel => "cancel",
            Self::Import => "import",
            Self::State => "state",
            Self::PolicyCheck => "policy_check",
        }
    }
}

impl fmt::Display for CommandName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("unknown command {0:?}{hint}", hint = crate::suggest::hint(.0, CommandName::ALL.map(CommandName::as_str)))]
pub struct UnknownCommand(String);

impl FromStr for CommandName {
    type Err = UnknownCommand;

    fn from_str(word: &str) -> Result<Self, UnknownCommand> {
        let known = Self::ALL
            .into_iter()
            .find(|name| name.as_str().eq_ignore_ascii_case(word));
        known.ok_or_else(|| UnknownCommand(word.to_owned()))
    }
}

/// What `-d`, `-w` and `-p` select.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// May be a glob.
    pub dir: Option<RepoDir>,
    pub workspace: Option<Workspace>,
    /// May be a regular expression.
    pub project: Option<String>,
}

impl Target {
    pub fn is_all(&self) -> bool {
        *self == Self::default()
    }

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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub action: Action,
    pub target: Target,
    pub verbose: bool,
    /// The words after `--`.
    pub extra_args: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Plan,
    Apply {
        automerge_disabled: bool,
        merge_method: Option<MergeMethod>,
    },
    Skip,
    Unlock,
    Cancel,
    Version,
    ApprovePolicies {
        set: Option<String>,
        clear: bool,
    },
    Import {
        address: String,
        id: String,
    },
    StateRm {
        addresses: Vec<String>,
    },
}

impl Request {
    /// The action with no flags or arguments.
    pub fn new(action: Action) -> Self {
        Self {
            action,
            target: Target::default(),
            verbose: false,
            extra_args: vec![],
        }
    }

    pub fn name(&self) -> CommandName {
        match self.action {
            Action::Plan => CommandName::Plan,
            Action::Apply { .. } => CommandName::Apply,
            Action::Skip => CommandName::Skip,
            Action::Unlock => CommandName::Unlock,
            Action::Cancel => CommandName::Cancel,
            Action::Version => CommandName::Version,
            Action::ApprovePolicies { .. } => CommandName::ApprovePolicies,
            Action::Import { .. } => CommandName::Import,
            Action::StateRm { .. } => CommandName::State,
        }
    }
}

/// The answer to a comment that is meant for us and runs nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Help,
    DidYouMean {
        typed: String,
    },
    Unparsable {
        problem: String,
    },
    UnknownCommand {
        typed: String,
    },
    Usage {
        command: CommandName,
        problem: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grammar {
    pub executable_name: String,
    /// Accounts whose mention stands for the executable name.
    pub bot_users: Vec<String>,
    pub allowed: Vec<CommandName>,
    pub blocked_extra_args: Vec<String>,
}

impl Grammar {
    /// `None` when the comment is not meant for us.
    pub fn parse(&self, text: &str) -> Option<Result<Request, Reply>> {
        let mut lines = text
            .trim_start_matches('\u{feff}')
            .trim()
            .trim_matches('`')
            .lines();
        let line = lines.next()?.trim();
        if lines.any(|later| !later.trim().is_empty()) {
            return None;
        }
        let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if self.is_addressed_by(first) {
            Some(self.parse_words(rest))
        } else {
            self.is_near_miss(first).then(|| {
                Err(Reply::DidYouMean {
                    typed: first.to_owned(),
                })
            })
        }
    }

    /// The commands that a comment may give.
    pub fn commands(&self) -> impl Iterator<Item = CommandName> {
        CommandName::ALL.into_iter().filter(|name| {
            *name != CommandName::PolicyCheck && self.allowed.contains(&name.permission())
        })
    }

    fn is_addressed_by(&self, word: &str) -> bool {
        let mentions_bot = |login: &str| {
            self.bot_users
                .iter()
                .any(|bot| bot.eq_ignore_ascii_case(login))
        };
        word.eq_ignore_ascii_case("run")
            || word.to_lowercase() == self.executable_name.to_lowercase()
            || word.strip_prefix('@').is_some_and(mentions_bot)
    }

    /// Teams that run several servers give them similar names, so only the default name is checked for typos.
    fn is_near_miss(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        word == "terraform"
            || (self.executable_name == DEFAULT_EXECUTABLE_NAME
                && strsim::levenshtein(&word, DEFAULT_EXECUTABLE_NAME) <= 2)
    }

    fn parse_words(&self, text: &str) -> Result<Request, Reply> {
        let unparsable = |problem: &str| Reply::Unparsable {
            problem: problem.to_owned(),
        };
        if text.contains('\0') {
            return Err(unparsable("it holds a NUL character"));
        }
        let words = shlex::split(text)
            .ok_or_else(|| unparsable("a quote is left open, or it ends in a backslash"))?;
        let (typed, words) = words.split_first().ok_or(Reply::Help)?;
        let typed = typed.to_lowercase();
        if matches!(typed.as_str(), "help" | "-h" | "--help") {
            return Err(Reply::Help);
        }
        let command = self
            .commands()
            .find(|name| name.as_str() == typed)
            .ok_or(Reply::UnknownCommand { typed })?;
        let usage = |problem| Reply::Usage { command, problem };
        let request = arguments::parse(command, words).map_err(usage)?;
        match request
            .extra_args
            .iter()
            .find(|argument| self.blocks(argument))
        {
            Some(blocked) => Err(usage(Some(format!(
                "flag {blocked:?} is not allowed in extra args"
            )))),
            None => Ok(request),
        }
    }

    fn blocks(&self, argument: &str) -> bool {
        let argument = with_one_dash(argument);
        self.blocked_extra_args.iter().any(|blocked| {
            argument
                .strip_prefix(with_one_dash(blocked))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('='))
        })
    }
}

/// Terraform reads `--flag` as `-flag`.
fn with_one_dash(argument: &str) -> &str {
    if argument.starts_with("--") {
        &argument[1..]
    } else {
        argument
    }
}
