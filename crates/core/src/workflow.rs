//! Workflows, hooks and policy sets, after validation.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workflow {
    pub plan: Vec<Step>,
    pub apply: Vec<Step>,
    pub policy_check: Vec<Step>,
    pub import: Vec<Step>,
    pub state_rm: Vec<Step>,
}

impl Default for Workflow {
    fn default() -> Self {
        use BuiltIn::*;
        let steps = |kinds: &[BuiltIn]| {
            kinds
                .iter()
                .map(|&kind| Step::BuiltIn {
                    kind,
                    extra_args: vec![],
                })
                .collect()
        };
        Self {
            plan: steps(&[Init, Plan]),
            apply: steps(&[Apply]),
            policy_check: steps(&[Show, PolicyCheck]),
            import: steps(&[Init, Import]),
            state_rm: steps(&[Init, StateRm]),
        }
    }
}

impl Workflow {
    /// Scripts may share files between projects, so their runs cannot be spread freely.
    pub fn has_scripts(&self) -> bool {
        let stages = [
            &self.plan,
            &self.apply,
            &self.policy_check,
            &self.import,
            &self.state_rm,
        ];
        stages.into_iter().flatten().any(Step::is_script)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    BuiltIn {
        kind: BuiltIn,
        extra_args: Vec<String>,
    },
    Run {
        script: Script,
        output: Vec<OutputFilter>,
    },
    SetEnv {
        name: String,
        value: String,
    },
    EnvFrom {
        name: String,
        script: Script,
    },
    MultiEnv {
        script: Script,
        show_names: bool,
    },
}

impl Step {
    pub fn is_script(&self) -> bool {
        !matches!(self, Self::BuiltIn { .. } | Self::SetEnv { .. })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuiltIn {
    Init,
    Plan,
    Show,
    PolicyCheck,
    Apply,
    Import,
    StateRm,
}

/// Runs as `shell shell_args… command`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub command: String,
    pub shell: String,
    pub shell_args: Vec<String>,
}

impl Script {
    pub fn sh(command: impl Into<String>) -> Self {
        Self {
            command: command.into(),
            shell: "sh".to_owned(),
            shell_args: vec!["-c".to_owned()],
        }
    }
}

/// Changes what the comment shows of a `run` step, never the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputFilter {
    Hide,
    StripRefreshing,
    /// A regular expression that is known to compile.
    Redact(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub script: Script,
    pub description: String,
}

/// A policy set, with what it inherits from the `policies` block filled in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicySet {
    pub name: String,
    pub path: String,
    pub owner_users: Vec<String>,
    pub owner_teams: Vec<String>,
    pub approve_count: usize,
    pub prevent_self_approve: bool,
    pub sticky_approvals: bool,
    /// A regular expression that is known to compile. It cuts the output into the items that an approval covers.
    pub item_regex: String,
}
