//! What a plan would do. Comments, statuses, pages, the API and drift checks all read this.
//!
//! It holds no value, so it cannot hold a sensitive one. Values are shown as Terraform has printed them.

use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PlanSummary {
    /// False only when Terraform said that there are no changes.
    pub has_changes: bool,
    /// `None` when there is nothing to count, or nothing is known.
    pub counts: Option<Counts>,
    /// The most harmful first. Of a very large plan, the least harmful are only counted.
    #[serde(default)]
    pub changes: Vec<PlannedChange>,
    pub changed_outside: bool,
    /// Terraform lists changes to outputs since version 0.14.
    pub changes_outputs: bool,
    /// The names of the outputs that exist, and that it changes or removes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_outputs: Vec<String>,
    /// It has looked at a resource that is in the state already.
    #[serde(default)]
    pub has_refreshed: bool,
    /// Failed checks are among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// Equal for equal changes and variables. `None` where the plan's text was all that could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

impl PlanSummary {
    pub fn addresses(&self, action: Action) -> impl Iterator<Item = &str> {
        let changes = self.changes.iter().filter(move |it| it.action == action);
        changes.map(|it| it.address.as_str())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PlannedChange {
    pub action: Action,
    /// An output's is `output.name`.
    pub address: String,
    /// Of an update, the attributes that get another value which is known already.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<String>,
}

impl PlannedChange {
    pub fn new(action: Action, address: impl Into<String>) -> Self {
        Self {
            action,
            address: address.into(),
            attributes: vec![],
        }
    }
}

/// In the order in which a reviewer should see them. What is also imported or moved goes by what is done to it then.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Effect")]
pub enum Action {
    Destroy,
    Replace,
    Forget,
    RemoveOutput,
    Update,
    Create,
    Import,
    Move,
    Read,
    ChangedOutside,
    Output,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub import: u64,
    pub add: u64,
    pub change: u64,
    pub destroy: u64,
    pub forget: u64,
    #[serde(default, rename = "move", skip_serializing_if = "is_zero")]
    pub moves: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub outputs: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Counts {
    pub fn only_destroys(self) -> bool {
        self.destroy > 0 && self.add + self.change == 0
    }

    /// What enters the state, changes in the cloud or leaves the state. A move does none of these.
    pub fn resources(self) -> u64 {
        [
            self.import,
            self.add,
            self.change,
            self.destroy,
            self.forget,
        ]
        .into_iter()
        .fold(0, u64::saturating_add)
    }

    pub fn plus(self, more: Self) -> Self {
        Self {
            import: self.import.saturating_add(more.import),
            add: self.add.saturating_add(more.add),
            change: self.change.saturating_add(more.change),
            destroy: self.destroy.saturating_add(more.destroy),
            forget: self.forget.saturating_add(more.forget),
            moves: self.moves.saturating_add(more.moves),
            outputs: self.outputs.saturating_add(more.outputs),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Warning {
    pub title: String,
    /// `file:line`.
    pub place: Option<String>,
    /// Its first paragraph, which for a failed check is the author's message.
    pub detail: String,
}

/// A plan's text without the lines that say nothing of this plan: progress, the legend, and fixed sentences.
pub fn essence(output: &str) -> String {
    static ROUTINE: LazyLock<Regex> = LazyLock::new(|| {
        let lines = [
            r"(module\.|data\.|[a-z][\w-]*\.)\S.*: (Refreshing state\.\.\.|Reading\.\.\.|Still reading\.\.\.|Read complete after \w+|Opening\.\.\.|Closing\.\.\.|(Opening|Open|Closing|Close) complete after \w+)( \[.*\])?",
            r"(Acquiring|Releasing) state lock\. This may take a few moments\.\.\.",
            r"(Terraform|OpenTofu) used the selected providers to generate the following execution\splan\. Resource\sactions\sare\sindicated\swith\sthe\sfollowing\ssymbols:(\n *(\+|-|~|-/\+|\+/-|<=|\.) [a-z() -]+)*",
            r"(Terraform|OpenTofu) will perform the following actions:",
            r"─{20,}",
            r#"Saved the plan to:\s\S.*\n+To perform exactly these actions, run the following command to apply:\n +\w+ apply ".*""#,
            r"INFO +Downloading Terraform configurations from .*",
            r"No changes\. Infrastructure is up-to-date\.",
            r"This means that Terraform did not detect any differences between your\sconfiguration and real physical resources that exist\. As a result, no\sactions need to be performed\.",
            r"No changes\. Your infrastructure matches the configuration\.",
            r"(Terraform|OpenTofu) has compared your real infrastructure against your configuration\sand\sfound\sno\sdifferences,\sso\sno\schanges\sare\sneeded\.",
        ];
        Regex::new(&format!(r"(?m)^({})(\n+|\z)", lines.join("|"))).expect("the pattern is valid")
    });
    // Terragrunt stamps each line. The name of a unit stays.
    static STAMP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^\d\d:\d\d:\d\d\.\d{3} (STD(OUT|ERR) (\[.*?\] )?\S+: ?)?")
            .expect("the pattern is valid")
    });
    let output = STAMP.replace_all(output, "$3");
    ROUTINE.replace_all(&output, "").trim_matches('\n').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_essence_of_a_plan_keeps_every_value_and_what_a_script_printed() {
        let kept = "  # a.b will be created\n+ resource \"a\" \"b\" {\n      + note = <<-EOT\n            \
                    a.b: Reading...\n        EOT\n    }\n\nPlan: 1 to add, 0 to change, 0 to destroy.\nscan: Reading...";
        let output = format!(
            "data.a.b[\"x y\"]: Reading...\nmodule.m.a.b: Refreshing state... [id=1]\n\
             data.a.b[\"x y\"]: Read complete after 0s [id=2]\n\n\
             OpenTofu used the selected providers to generate the following execution\n\
             plan. Resource actions are indicated with the following symbols:\n+ create\n <= read (data resources)\n\n\
             OpenTofu will perform the following actions:\n\n{kept}\n"
        );
        assert_eq!(essence(&output), kept);

        let saved = "\nSaved the plan to:\n/runs/a/default.tfplan\n\nTo perform exactly these actions, run the \
                     following command to apply:\n    tofu apply \"/runs/a/default.tfplan\"";
        let stamp = |line| format!("09:02:11.345 STDOUT tofu: {line}\n");
        assert_eq!(
            essence(&String::from_iter((output + saved).lines().map(stamp))),
            kept
        );
    }
}
