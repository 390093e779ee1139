//! Workflows, steps and hooks as they are written.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{
    values::{NonEmpty, RegexText},
    yaml::Form,
};
use crate::{
    comment::CommandName,
    workflow::{BuiltIn, Hook, OutputFilter, Script, Step, Workflow},
};

pub(super) type RawWorkflows = BTreeMap<String, Option<RawWorkflow>>;

pub(super) fn workflows(raw: RawWorkflows) -> BTreeMap<String, Workflow> {
    raw.into_iter()
        .map(|(name, workflow)| (name, workflow.map(Workflow::from).unwrap_or_default()))
        .collect()
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RawWorkflow {
    /// Default steps: `init`, `plan`.
    plan: Option<Stage>,
    /// Default steps: `apply`.
    apply: Option<Stage>,
    /// Default steps: `show`, `policy_check`.
    policy_check: Option<Stage>,
    /// Default steps: `init`, `import`.
    import: Option<Stage>,
    /// Default steps: `init`, `state_rm`.
    state_rm: Option<Stage>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Stage {
    /// Run in order until one fails. `[]` runs nothing.
    steps: Option<Vec<CheckedStep>>,
}

impl From<RawWorkflow> for Workflow {
    fn from(raw: RawWorkflow) -> Self {
        let stage = |written: Option<Stage>, default| match written.and_then(|stage| stage.steps) {
            Some(steps) => steps.into_iter().map(|step| step.0).collect(),
            None => default,
        };
        let default = Self::default();
        Self {
            plan: stage(raw.plan, default.plan),
            apply: stage(raw.apply, default.apply),
            policy_check: stage(raw.policy_check, default.policy_check),
            import: stage(raw.import, default.import),
            state_rm: stage(raw.state_rm, default.state_rm),
        }
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Form<BuiltIn, StepMap>")]
struct CheckedStep(#[schemars(with = "Form<BuiltIn, StepMap>")] Step);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
struct StepMap {
    #[serde(default, deserialize_with = "present")]
    init: Option<BuiltInArgs>,
    #[serde(default, deserialize_with = "present")]
    plan: Option<BuiltInArgs>,
    #[serde(default, deserialize_with = "present")]
    show: Option<BuiltInArgs>,
    #[serde(default, deserialize_with = "present")]
    policy_check: Option<BuiltInArgs>,
    #[serde(default, deserialize_with = "present")]
    apply: Option<BuiltInArgs>,
    #[serde(default, deserialize_with = "present")]
    import: Option<BuiltInArgs>,
    #[serde(default, deserialize_with = "present")]
    state_rm: Option<BuiltInArgs>,
    /// A shell command.
    run: Option<Form<NonEmpty, RawScript>>,
    /// Sets one variable for the later steps of the stage.
    env: Option<RawEnv>,
    /// A shell command that prints `NAME=value,OTHER=value`, which the later steps of the stage get as variables.
    multienv: Option<Form<NonEmpty, RawScript>>,
}

/// Tells `- init:` from a step that is not `init`.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<BuiltInArgs>, D::Error> {
    Option::deserialize(deserializer).map(|args| Some(args.unwrap_or_default()))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BuiltInArgs {
    /// One argument each. `$NAME` is expanded; there is no shell.
    extra_args: Option<Vec<String>>,
}

type ShellArgs = Form<String, Vec<String>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RawScript {
    /// The shell command.
    command: NonEmpty,
    /// What the comment shows of the output. The log always has all of it.
    output: Option<Form<Output, Vec<Form<Output, FilterRegex>>>>,
    /// Default: `sh`.
    shell: Option<NonEmpty>,
    /// The shell's arguments. Default: `-c`.
    shell_args: Option<ShellArgs>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Output {
    Show,
    Hide,
    StripRefreshing,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FilterRegex {
    /// Each match is replaced by its first group, `<redacted>` and its second group.
    filter_regex: RegexText,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RawEnv {
    /// The variable's name.
    name: NonEmpty,
    /// The value, taken as written.
    #[schemars(extend("type" = ["string", "number", "boolean", "null"]))]
    value: Option<String>,
    /// A shell command whose output is the value.
    command: Option<NonEmpty>,
    /// Default: `sh`.
    shell: Option<NonEmpty>,
    /// The shell's arguments. Default: `-c`.
    shell_args: Option<ShellArgs>,
}

fn script(command: NonEmpty, shell: Option<NonEmpty>, shell_args: Option<ShellArgs>) -> Script {
    let mut script = Script::sh(command.0);
    if let Some(shell) = shell {
        script.shell = shell.0;
    }
    let shell_args = match shell_args {
        Some(Form::Short(words)) => words.split_whitespace().map(str::to_owned).collect(),
        Some(Form::Long(words)) => words,
        None => vec![],
    };
    if !shell_args.is_empty() {
        script.shell_args = shell_args;
    }
    script
}

impl Form<NonEmpty, RawScript> {
    fn into_parts(self) -> (Script, Vec<Form<Output, FilterRegex>>) {
        let raw = match self {
            Self::Short(command) => return (Script::sh(command.0), vec![]),
            Self::Long(raw) => raw,
        };
        let output = match raw.output {
            Some(Form::Short(one)) => vec![Form::Short(one)],
            Some(Form::Long(several)) => several,
            None => vec![],
        };
        (script(raw.command, raw.shell, raw.shell_args), output)
    }

    fn into_run(self) -> Step {
        let (script, output) = self.into_parts();
        let filters = output.into_iter().filter_map(|item| match item {
            Form::Short(Output::Show) => None,
            Form::Short(Output::Hide) => Some(OutputFilter::Hide),
            Form::Short(Output::StripRefreshing) => Some(OutputFilter::StripRefreshing),
            Form::Long(filter) => Some(OutputFilter::Redact(filter.filter_regex.0)),
        });
        Step::Run {
            script,
            output: filters.collect(),
        }
    }

    fn into_multienv(self) -> Step {
        let (script, output) = self.into_parts();
        Step::MultiEnv {
            script,
            show_names: matches!(output[..], [Form::Short(Output::Show)]),
        }
    }
}

impl RawEnv {
    fn into_step(self) -> Result<Step, &'static str> {
        let name = self.name.0;
        if name.contains(['=', '\0']) {
            return Err("a variable's name cannot hold `=`");
        }
        match (self.value, self.command) {
            (Some(_), Some(_)) => Err("an `env` step takes `value` or `command`, not both"),
            (None, Some(command)) => Ok(Step::EnvFrom {
                name,
                script: script(command, self.shell, self.shell_args),
            }),
            (_, None) if self.shell.is_some() || self.shell_args.is_some() => {
                Err("`shell` needs a `command`")
            }
            (value, None) => Ok(Step::SetEnv {
                name,
                value: value.unwrap_or_default(),
            }),
        }
    }
}

impl TryFrom<Form<BuiltIn, StepMap>> for CheckedStep {
    type Error = &'static str;

    fn try_from(form: Form<BuiltIn, StepMap>) -> Result<Self, &'static str> {
        let map = match form {
            Form::Short(kind) => {
                return Ok(Self(Step::BuiltIn {
                    kind,
                    extra_args: vec![],
                }));
            }
            Form::Long(map) => map,
        };
        let built_in = [
            (BuiltIn::Init, map.init),
            (BuiltIn::Plan, map.plan),
            (BuiltIn::Show, map.show),
            (BuiltIn::PolicyCheck, map.policy_check),
            (BuiltIn::Apply, map.apply),
            (BuiltIn::Import, map.import),
            (BuiltIn::StateRm, map.state_rm),
        ];
        let mut steps = built_in
            .into_iter()
            .filter_map(|(kind, args)| {
                Some(Step::BuiltIn {
                    kind,
                    extra_args: args?.extra_args.unwrap_or_default(),
                })
            })
            .chain(map.run.map(Form::into_run))
            .chain(map.multienv.map(Form::into_multienv))
            .chain(map.env.map(RawEnv::into_step).transpose()?);
        match (steps.next(), steps.next()) {
            (Some(step), None) => Ok(Self(step)),
            (None, _) => Err("this step is empty"),
            _ => Err("a step has one key; start the next step with `-`"),
        }
    }
}

// Unknown keys pass, as they do in Atlantis.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct RawHook {
    /// The shell command, run in the root of the checkout.
    run: NonEmpty,
    /// Names the hook's commit status.
    #[schemars(with = "Option<String>")]
    description: Option<Description>,
    /// Default: `sh`.
    shell: Option<NonEmpty>,
    /// The shell's arguments. Default: `-c`.
    shell_args: Option<ShellArgs>,
    /// The commands that it runs for, such as `plan, apply`. Default: all.
    commands: Option<String>,
}

/// It is part of a status's name, which is a key in the database.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
struct Description(String);

impl TryFrom<String> for Description {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.len() > 1000 {
            Err("a hook's description is too long: 1000 bytes are allowed")
        } else if text.contains('\0') {
            Err("a hook's description holds a NUL character")
        } else {
            Ok(Self(text))
        }
    }
}

impl RawHook {
    /// `stage` and `index` name a hook that has no description.
    pub fn for_command(&self, command: CommandName, stage: &str, index: usize) -> Option<Hook> {
        let Self {
            run,
            description,
            shell,
            shell_args,
            commands,
        } = self.clone();
        commands
            .is_none_or(|commands| commands.is_empty() || commands.contains(command.as_str()))
            .then(|| Hook {
                script: script(run, shell, shell_args),
                description: description
                    .map(|it| it.0)
                    .filter(|text| !text.is_empty())
                    .unwrap_or_else(|| format!("{stage} workflow hook #{index}")),
            })
    }
}
