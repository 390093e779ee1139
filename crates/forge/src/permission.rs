//! What the settings need of a host's credentials, and what trying that has shown.

use crate::{ForgeError, Result, http::Reply};

#[derive(Debug, Clone, PartialEq)]
pub enum Need {
    /// The code, the pull requests, and who can write.
    Read,
    Statuses,
    Comments,
    /// Reading other programs' checks.
    Checks,
    /// Seeing who is in these teams, and perhaps in others.
    Teams(Vec<String>),
    DismissApprovals,
    Merge,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Permission {
    Granted,
    /// Names it as the host does.
    Missing(String),
    /// Says what is not known, or works only in part.
    Doubtful(String),
}

impl Permission {
    pub(crate) fn given(is_granted: bool, name: impl Into<String>) -> Self {
        if is_granted {
            Self::Granted
        } else {
            Self::Missing(name.into())
        }
    }
}

/// For a request that cannot succeed. A host asks for the permission before it looks at what was sent.
pub(crate) fn got_past_the_door(reply: Reply) -> Result<bool> {
    let is_invalid = matches!(reply.status.as_u16(), 400 | 409 | 422);
    match reply.success() {
        Err(ForgeError::Refused(_)) => Ok(is_invalid),
        Err(ForgeError::NotFound(_)) => Ok(false),
        other => other.map(|_| true),
    }
}
