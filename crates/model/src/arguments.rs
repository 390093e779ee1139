//! What the words after `--` in a comment make of a plan or an apply.

use landfall_core::workflow::{BuiltIn, Step, Workflow};
use serde::{Deserialize, Serialize};

use crate::Refusal;

/// A flag with which a plan no longer brings the cloud to what the commit says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Narrowing {
    Target,
    Exclude,
    RefreshOnly,
    Destroy,
    Invoke,
    /// It plans against another state file.
    State,
    /// It prints a text in place of a plan.
    Help,
}

impl Narrowing {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Target => "-target",
            Self::Exclude => "-exclude",
            Self::RefreshOnly => "-refresh-only",
            Self::Destroy => "-destroy",
            Self::Invoke => "-invoke",
            Self::State => "-state",
            Self::Help => "-help",
        }
    }

    fn of(word: &str) -> Option<Self> {
        let (name, value) = flag(word)?;
        let is_on = !matches!(value, Some("false" | "False" | "FALSE" | "f" | "F" | "0"));
        match name {
            "target" | "target-file" => Some(Self::Target),
            "exclude" | "exclude-file" => Some(Self::Exclude),
            "refresh-only" if is_on => Some(Self::RefreshOnly),
            "destroy" if is_on => Some(Self::Destroy),
            "invoke" => Some(Self::Invoke),
            "state" | "state-out" => Some(Self::State),
            "help" | "h" | "version" | "v" => Some(Self::Help),
            _ => None,
        }
    }
}

/// The name and the attached value of `-name=value`, which Terraform also takes with two dashes.
fn flag(word: &str) -> Option<(&str, Option<&str>)> {
    let flag = word.strip_prefix("--").or_else(|| word.strip_prefix('-'))?;
    Some(match flag.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (flag, None),
    })
}

pub(crate) fn narrowings(args: &[String]) -> impl Iterator<Item = Narrowing> {
    args.iter().filter_map(|word| Narrowing::of(word))
}

pub fn asks_to_destroy(args: &[String]) -> bool {
    narrowings(args).any(|narrowing| narrowing == Narrowing::Destroy)
}

/// Whether the plan destroys all that is in the state, and not just a part.
pub fn destroys_all(args: &[String]) -> bool {
    asks_to_destroy(args) && narrowings(args).all(|narrowing| narrowing == Narrowing::Destroy)
}

/// The arguments of a workflow's built-in `plan` step. `None` if scripts make the plan, since those
/// may ignore a comment's words and hide what Terraform prints.
pub(crate) fn of_plan_step(workflow: Option<&Workflow>) -> Option<&[String]> {
    let Some(workflow) = workflow else {
        return Some(&[]);
    };
    workflow.plan.iter().find_map(|step| match step {
        Step::BuiltIn {
            kind: BuiltIn::Plan,
            extra_args,
        } => Some(extra_args.as_slice()),
        _ => None,
    })
}

/// Whether a comment's words are known to be passed on.
pub(crate) fn reach_the_plan(workflow: Option<&Workflow>) -> bool {
    let passes_on = |step: &Step| matches!(step, Step::Run { script, .. } if script.command.contains("COMMENT_ARGS"));
    of_plan_step(workflow).is_some() || workflow.is_some_and(|it| it.plan.iter().any(passes_on))
}

pub(crate) fn sets_variables(args: &[String]) -> bool {
    args.iter()
        .any(|word| matches!(flag(word), Some(("var" | "var-file", _))))
}

/// `own` without the options that `given` has too, and then those.
pub(crate) fn joined(own: &[String], given: &[String]) -> Vec<String> {
    fn options(args: &[String]) -> impl Iterator<Item = &[String]> {
        args.chunk_by(|_, next| flag(next).is_none())
    }
    let kept = options(own).filter(|it| options(given).all(|other| other != *it));
    kept.flatten().chain(given).cloned().collect()
}

pub(crate) fn may_skip_refresh(args: &[String]) -> bool {
    args.iter()
        .any(|word| flag(word).is_some_and(|(name, _)| name == "refresh"))
}

/// The flags with which `terraform apply` still applies the whole saved plan.
const APPLY_SWITCHES: [&str; 9] = [
    "auto-approve",
    "compact-warnings",
    "concise",
    "consolidate-errors",
    "consolidate-warnings",
    "input",
    "json",
    "lock",
    "no-color",
];
const APPLY_OPTIONS: [&str; 6] = [
    "backup",
    "deprecation",
    "lock-timeout",
    "parallelism",
    "var",
    "var-file",
];

/// Refuses the first word with which an apply could succeed without applying its plan.
///
/// Scripts give the words their own meaning, so for them only Terraform's known ones are refused.
pub(crate) fn check_for_apply(args: &[String], workflow: Option<&Workflow>) -> Result<(), Refusal> {
    let is_built_in = |step: &Step| {
        matches!(
            step,
            Step::BuiltIn {
                kind: BuiltIn::Apply,
                ..
            }
        )
    };
    let reaches_terraform = workflow.is_none_or(|workflow| workflow.apply.iter().any(is_built_in));
    let mut words = args.iter();
    while let Some(word) = words.next() {
        let is_harmless = match flag(word) {
            Some((name, value)) if APPLY_OPTIONS.contains(&name) => {
                value.is_some()
                    || words
                        .next()
                        .is_some_and(|value| Narrowing::of(value).is_none())
            }
            Some((name, _)) if APPLY_SWITCHES.contains(&name) => true,
            _ => !reaches_terraform && Narrowing::of(word).is_none(),
        };
        if !is_harmless {
            return Err(Refusal::NotAnApply {
                argument: word.clone(),
            });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use landfall_core::workflow::Script;

    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn each_spelling_of_a_narrowing_flag_is_known() {
        for (line, expected) in [
            ("-target=a.b", Some(Narrowing::Target)),
            ("-lock=false --target a.b", Some(Narrowing::Target)),
            ("-exclude-file=list", Some(Narrowing::Exclude)),
            ("--refresh-only=true", Some(Narrowing::RefreshOnly)),
            ("-destroy", Some(Narrowing::Destroy)),
            ("-refresh-only=false -destroy=0 -refresh=false", None),
            ("-var target=x -var-file=targets.tfvars -replace=a.b", None),
        ] {
            assert_eq!(narrowings(&words(line)).next(), expected, "{line}");
        }
    }

    #[test]
    fn an_option_that_is_given_again_goes_with_its_value() {
        let both = joined(
            &words("-destroy -var a=1 -var b=2"),
            &words("-var b=2 -destroy"),
        );
        assert_eq!(both, words("-var a=1 -var b=2 -destroy"));
    }

    #[test]
    fn an_apply_takes_only_words_that_leave_it_an_apply() {
        let scripted = Workflow {
            apply: vec![Step::Run {
                script: Script::sh("./apply $COMMENT_ARGS"),
                output: vec![],
            }],
            ..Workflow::default()
        };
        for (line, built_in, script) in [
            (
                "-no-color -parallelism 2 -lock-timeout=5m -var a=b",
                true,
                true,
            ),
            ("-help", false, false),
            ("--version", false, false),
            ("-parallelism -h", false, false),
            ("-parallelism", false, false),
            ("-target=a.b", false, false),
            ("-state-out=elsewhere", false, false),
            ("other.tfplan", false, true),
            ("--notify-team", false, true),
        ] {
            let passes = |workflow| check_for_apply(&words(line), workflow).is_ok();
            assert_eq!(
                (passes(None), passes(Some(&scripted))),
                (built_in, script),
                "{line}"
            );
        }
    }
}
