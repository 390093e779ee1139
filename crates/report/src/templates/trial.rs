//! Finds at start-up what would otherwise spoil a comment later.

use std::collections::BTreeSet;

use landfall_core::{ProjectId, comment::CommandName, outcome::PlanSummary, suggest};
use landfall_model::{Conclusion, PolicyVerdict, Refusal};
use serde_json::Value;

use super::{Templates, data::Call, sprig};
use crate::{Entry, Report, Reporter, SetupError};

const GO_FUNCTIONS: [&str; 19] = [
    "and", "call", "eq", "ge", "gt", "html", "index", "js", "le", "len", "lt", "ne", "not", "or",
    "print", "printf", "println", "slice", "urlquery",
];

impl Templates {
    /// `reporter` has no templates yet.
    pub(crate) fn try_out(&self, reporter: &Reporter) -> Result<(), SetupError> {
        let calls = sample_calls(reporter);
        self.check_names(&calls)?;
        for (name, data) in calls.iter().filter(|(name, _)| self.touched.contains(name)) {
            self.execute(name, data).map_err(|error| {
                let problem = format!("the template `{name}` cannot be rendered: {error}");
                match self.overrides.get(name) {
                    Some((_, path)) => SetupError::about(path, problem),
                    None => SetupError(format!("--markdown-template-overrides-dir: {problem}")),
                }
            })?;
        }
        Ok(())
    }

    fn check_names(&self, calls: &[Call]) -> Result<(), SetupError> {
        let sprig = sprig::functions();
        let functions = sprig
            .keys()
            .map(String::as_str)
            .chain(GO_FUNCTIONS)
            .collect();
        let templates = self.set.templates().into_iter().collect();
        // A string may be the key of a `dict`, and `split` makes keys of its own.
        let mut fields = self
            .overrides
            .values()
            .flat_map(|(mentions, _)| &mentions.strings)
            .map(String::as_str)
            .collect();
        calls
            .iter()
            .for_each(|(_, data)| collect_keys(data, &mut fields));
        for (mentions, path) in self.overrides.values() {
            let kinds: [(_, _, &BTreeSet<&str>); 3] = [
                ("function", &mentions.functions, &functions),
                ("template", &mentions.templates, &templates),
                ("field", &mentions.fields, &fields),
            ];
            for (kind, used, known) in kinds {
                if let Some((name, line)) = used
                    .iter()
                    .find(|(name, _)| !known.contains(name.as_str()) && !name.starts_with('_'))
                {
                    let hint = suggest::hint(name, known.iter().copied());
                    return Err(SetupError(format!(
                        "{}:{line}: there is no {kind} `{name}`{hint}",
                        path.display()
                    )));
                }
            }
        }
        Ok(())
    }
}

fn collect_keys<'a>(data: &'a Value, keys: &mut BTreeSet<&'a str>) {
    keys.extend(
        data.as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.as_str()),
    );
    let children = data
        .as_object()
        .into_iter()
        .flat_map(|map| map.values())
        .chain(data.as_array().into_iter().flatten());
    children.for_each(|child| collect_keys(child, keys));
}

/// Every template that starts a part of a comment, with data like that of real use.
pub(super) fn sample_calls(reporter: &Reporter) -> Vec<Call> {
    use CommandName::*;

    let mut calls = Vec::new();
    for lines in [1, 50] {
        let output = "  + resource \"terraform_data\" \"sample\" {}\n".repeat(lines)
            + "Plan: 1 to add, 0 to change, 0 to destroy.";
        let verdict = |passed| PolicyVerdict {
            set: "sample".into(),
            passed,
            output: output.clone(),
            approvals: 1,
            required: 2,
        };
        let planned = |has_changes| Conclusion::Planned {
            summary: PlanSummary {
                has_changes,
                ..PlanSummary::default()
            },
            output: output.clone(),
        };
        for command in [
            Plan,
            Apply,
            Import,
            State,
            Version,
            PolicyCheck,
            ApprovePolicies,
        ] {
            let mut endings = match command {
                Plan => vec![planned(true), planned(false)],
                PolicyCheck | ApprovePolicies => [true, false]
                    .map(|passed| Conclusion::Policies(vec![verdict(passed)]))
                    .into(),
                _ => vec![Conclusion::Succeeded {
                    output: output.clone(),
                }],
            };
            endings.extend([
                Conclusion::Refused(Refusal::NoPlan),
                Conclusion::Errored {
                    error: "exit status 1".into(),
                    output: output.clone(),
                },
            ]);
            for ending in endings {
                let entry = Entry::new(ProjectId::default(), ending);
                calls.extend(reporter.section_call(command, &entry, &output, usize::MAX, "Sample"));
                let log = (lines > 1).then(|| output.clone());
                let report = Report {
                    log,
                    ..Report::new(command, vec![entry; lines.min(2)])
                };
                calls.push(reporter.frame_call(&report, &reporter.frame(&report, None)));
            }
        }
    }
    calls.extend(
        ["failureWithLog", "unwrappedErrWithLog"]
            .map(|name| reporter.problem_call(name, Plan, "Sample", "Sample")),
    );
    calls
}
