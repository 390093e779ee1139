//! The policy stage. Whatever goes wrong in it fails the sets, and not the plan.

use std::sync::LazyLock;

use landfall_core::{PolicyMode, outcome::PolicyResult, workflow::Step};
use regex::Regex;

use super::Run;
use crate::{
    End, PolicyRun, Stage, disk,
    output::pattern,
    session::{Launch, Listen},
};

/// conftest may be told not to fail by its status, and a custom check has only its words.
fn reports_failure(output: &str) -> bool {
    static FAILURE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"^FAIL|[1-9][0-9]* failure|failures": ?\[\s*[^\]\s]"#));
    FAILURE.is_match(output.trim_start())
}

impl Run<'_> {
    pub(super) async fn check_policies(
        &mut self,
        policies: &PolicyRun,
        steps: &[Step],
    ) -> Result<(), End> {
        if policies.mode == PolicyMode::Off {
            return Ok(());
        }
        self.vars.clear();
        let mut trouble = None;
        for (index, step) in steps.iter().enumerate() {
            let comment = std::mem::take(&mut self.output);
            let result = self.step(step, &steps[..index], None).await;
            let output = std::mem::replace(&mut self.output, comment)
                .to_string()
                .trim_end()
                .to_owned();
            let error = match result {
                Ok(()) => None,
                Err(End::Failed { error }) => Some(error),
                Err(end) => return Err(end),
            };
            if policies.mode == PolicyMode::Custom
                && matches!(step, Step::Run { .. })
                && !output.is_empty()
            {
                let set = policies
                    .sets
                    .get(self.report.policies.len())
                    .map_or("Custom", |set| &set.name)
                    .to_owned();
                let passed = error.is_none() && !reports_failure(&output);
                self.report.policies.push(PolicyResult {
                    set,
                    passed,
                    output,
                });
            } else if let Some(error) = error {
                trouble = Some(format!("{error}\n{output}").trim_end().to_owned());
                break;
            }
        }
        let results = &mut self.report.policies;
        if let Some(trouble) = &trouble {
            for result in results.iter_mut().filter(|result| result.passed) {
                result.passed = false;
                result.output = format!("{}\n{trouble}", result.output);
            }
        }
        let output = trouble
            .unwrap_or_else(|| "The policy_check stage gave no result for this set.".to_owned());
        let unchecked = policies.sets.iter().skip(results.len());
        results.extend(unchecked.map(|set| PolicyResult {
            set: set.name.clone(),
            passed: false,
            output: output.clone(),
        }));
        Ok(())
    }

    pub(super) async fn conftest(&mut self, extra: &[String]) -> Result<(), End> {
        let Stage::Plan {
            policies: Some(policies),
            ..
        } = &self.spec.stage
        else {
            return Ok(());
        };
        let program = self
            .runner
            .toolchains
            .conftest(policies.conftest_version.as_ref())
            .await?;
        let split = |arg: &String| {
            shlex::split(arg)
                .ok_or_else(|| End::failed(format!("extra_args: {arg:?} has an open quote")))
        };
        let extra = extra
            .iter()
            .map(split)
            .collect::<Result<Vec<_>, _>>()?
            .concat();
        let input = self.place.show_file.display().to_string();

        let mut results = Vec::new();
        let mut listing = Vec::new();
        for set in &policies.sets {
            let args = ["test", "-p", &set.path, &input, "--no-color"]
                .map(str::to_owned)
                .into_iter()
                .chain(extra.clone());
            let title = "conftest".to_owned();
            let program = program.clone();
            let args = args.collect();
            let launch = Launch {
                title,
                program,
                args,
                ..self.launch(&["test"], &[])
            };
            let ran = self.exec("policies", launch, Listen::Log).await;
            // The path differs between pull requests, and an approval is tied to the text.
            let mut output = ran
                .transcript
                .text
                .to_string()
                .replace(&input, "<redacted plan file>")
                .trim()
                .to_owned();
            let passed = ran.result.is_ok() && !reports_failure(&output);
            match ran.result {
                Err(End::Failed { error }) if output.is_empty() => output = error,
                Err(end) if !end.is_failure() => return Err(end),
                _ => {}
            }
            listing.push(serde_json::json!({
                "PolicySetName": set.name, "PolicyOutput": output, "Passed": passed, "ReqApprovalCount": set.approve_count,
                "Approvals": [], "Hashes": [], "PolicyItemRegex": set.item_regex,
            }));
            results.push(PolicyResult {
                set: set.name.clone(),
                passed,
                output,
            });
        }
        // With several such steps, a set must pass them all.
        for result in results {
            match self
                .report
                .policies
                .iter_mut()
                .find(|earlier| earlier.set == result.set)
            {
                Some(earlier) => {
                    (earlier.passed, earlier.output) = (
                        earlier.passed && result.passed,
                        format!("{}\n{}", earlier.output, result.output),
                    )
                }
                None => self.report.policies.push(result),
            }
        }
        let listing = serde_json::Value::from(listing).to_string();
        Ok(self
            .with_files(move |place| disk::write_atomically(&place.policy_file, listing))
            .await?)
    }
}
