//! Every sentence that a pull request sees.

mod entry;
pub mod help;
pub mod markdown;
mod notice;
mod overview;
mod refusal;
mod results;
mod split;
pub mod status;
#[cfg(test)]
mod tests;

pub use entry::*;
use landfall_core::comment::CommandName;
pub use notice::Notice;
pub use refusal::Refusal;
pub use split::{Limits, Pieces};

/// What steers the wording.
#[derive(Debug, Clone, Default)]
pub struct Reporter {
    pub executable_name: String,
    pub apply_allowed: bool,
    pub disable_apply_all: bool,
    pub disable_folding: bool,
    pub diff_format: bool,
    pub hide_unchanged: bool,
}

impl Reporter {
    /// How a comment's first line names a command.
    pub fn title(&self, command: CommandName) -> &str {
        title(command)
    }
}

fn title(command: CommandName) -> &'static str {
    match command {
        CommandName::Version => "Version",
        CommandName::Plan => "Plan",
        CommandName::Apply => "Apply",
        CommandName::Unlock => "Unlock",
        CommandName::ApprovePolicies => "Approve Policies",
        CommandName::Cancel => "Cancel",
        CommandName::Import => "Import",
        CommandName::State => "State",
        CommandName::PolicyCheck => "Policy Check",
    }
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
