use landfall_core::{InvalidName, RepoDir, Workspace, config::ConfigError};

/// Why no answer can be given, in words for the author of the pull request.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}")]
    Read(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error("found `atlantis.yml`, but the file must be named `atlantis.yaml`")]
    MisnamedConfig,
    #[error("`{0}` must be a file inside the repository, of at most 16 MiB")]
    UnreadableConfig(String),
    #[error("dir `{0}` does not exist, or holds no Terraform files")]
    NoSuchDirectory(RepoDir),
    #[error("dir `{0}` is a symlink that leads out of the repository, or round in a circle")]
    OutsideRepository(RepoDir),
    #[error("`-p` names a project of atlantis.yaml, and this repository has none: use `-d`")]
    NameWithoutConfig,
    #[error("no project with name `{name}` is defined in atlantis.yaml{hint}")]
    NoSuchProject { name: String, hint: String },
    #[error("`{pattern}` is not a valid pattern: {problem}")]
    BadPattern { pattern: String, problem: String },
    #[error(
        "must specify project name with `-p`: {names} all have dir `{dir}` and workspace `{workspace}`"
    )]
    Ambiguous {
        dir: RepoDir,
        workspace: Workspace,
        names: String,
    },
    #[error(
        "cannot run in workspace `{workspace}`: dir `{dir}` is only configured for {configured}"
    )]
    WorkspaceNotConfigured {
        dir: RepoDir,
        workspace: Workspace,
        configured: String,
    },
    #[error(
        "this pull request does not change dir `{0}`, and this server plans only what is changed"
    )]
    DirectoryNotChanged(RepoDir),
    #[error(
        "this server plans by name only if all changes lie inside the project, so use `-d`. These lie outside: {0}"
    )]
    ChangesOutsideProject(String),
    #[error("these projects depend on each other in a cycle: {0}")]
    Cycle(String),
}

/// A few names for a message.
pub(crate) fn listed(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    const SHOWN: usize = 10;
    let mut names = names.into_iter();
    let shown = names
        .by_ref()
        .take(SHOWN)
        .map(|name| format!("`{name}`"))
        .collect::<Vec<_>>()
        .join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
