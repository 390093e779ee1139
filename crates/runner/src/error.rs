use std::{io, path::Path};

use crate::{End, GitError};

/// A complete message, with cause and place.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) trait At<T> {
    /// Names the file that an operation failed on.
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| {
            let lead = if cause.kind() == io::ErrorKind::StorageFull {
                "the server's disk is full: "
            } else {
                ""
            };
            Error(format!("{lead}{}: {cause}", path.as_ref().display()))
        })
    }
}

impl From<GitError> for Error {
    fn from(error: GitError) -> Self {
        Self(error.to_string())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self(error.to_string())
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::failed(error)
    }
}

impl From<landfall_toolchain::Error> for End {
    fn from(error: landfall_toolchain::Error) -> Self {
        Self::failed(error)
    }
}
