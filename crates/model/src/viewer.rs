//! Somebody who has signed in to the pages.

use landfall_core::settings::Membership;
use serde::{Deserialize, Serialize};

/// Who somebody is. What that allows is worked out at each request, from the settings of the day.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Viewer {
    /// Has the API token, the password or an admin link.
    Operator { name: String },
    /// An account on a code host.
    Account { host: String, login: String },
    /// Known to an OpenID Connect provider.
    Member {
        name: String,
        #[serde(default)]
        of: Membership,
    },
}

impl Viewer {
    pub fn name(&self) -> &str {
        let (Self::Operator { name }
        | Self::Account { login: name, .. }
        | Self::Member { name, .. }) = self;
        name
    }
}
