//! The policy stage. Whatever goes wrong in it fails the sets, and not the plan.

use std::{ffi::OsStr, path::PathBuf, sync::LazyLock};

use landfall_core::{
    PolicyMode,
    outcome::PolicyResult,
    workflow::{BuiltIn, Step, Workflow},
};
use regex::Regex;
use serde_json::{Deserializer, Value};

use super::{Run, conftest, is, place::TERRAGRUNT_CACHE};
use crate::{
    End, Name, PolicyRun,
    checkout::Wanted,
    configuration::LOCK_FILE,
    disk,
    error::Result,
    files::Layer,
    output::pattern,
    session::{Claim, RoomName},
};

/// conftest may be told not to fail by its status, and a custom check has only its words.
pub fn reports_failure(output: &str) -> bool {
    static FAILURE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"^FAIL|[1-9][0-9]* failure|failures": ?\[\s*[^\]\s]"#));
    FAILURE.is_match(output.trim_start())
}

/// The JSON documents in a script's output, which may be several units' with lines of text between them.
fn documents(mut text: &str) -> Vec<(&str, Value)> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?m)^[{\[]|\{\s*"format_version""#));
    let mut found = Vec::new();
    while let Some(start) = START.find(text) {
        text = &text[start.start()..];
        let mut stream = Deserializer::from_str(text).into_iter();
        text = match stream.next() {
            Some(Ok(value)) => {
                let (document, rest) = text.split_at(stream.byte_offset());
                found.push((document, value));
                rest
            }
            _ => text.trim_start_matches(['{', '[']),
        };
    }
    found
}

/// Beside Terraform's plans, other JSON is what a hook has printed. Without them, it may be another tool's plan.
fn plans_among(mut documents: Vec<(&str, Value)>) -> Vec<(&str, Value)> {
    let is_terraforms = |(text, _): &(&str, Value)| text.contains("\"format_version\"");
    if documents.iter().any(is_terraforms) {
        documents.retain(is_terraforms);
    }
    documents
}

/// Which plan one pass of the stage judges.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    SavedPlan,
    /// What the plan stage has left in `$SHOWFILE`.
    ScriptsJson,
}

impl Run<'_> {
    pub(super) async fn check_policies(
        &mut self,
        policies: &PolicyRun,
        workflow: &Workflow,
    ) -> Result<(), End> {
        let read = |place: &super::Place| Ok(disk::read_text(&place.show_file));
        let left = match workflow.apply.iter().any(Step::is_script) {
            true => self.with_files(read).await?,
            false => None,
        };
        self.judge(policies, workflow, Subject::SavedPlan).await?;
        // Nobody can tell which of the plans a script applies, so all must pass.
        let others = left.map(|it| self.other_plans(&it, workflow));
        let Some(others) = others.filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        let first = self.with_files(read).await?;
        for other in others {
            self.judge_too(policies, workflow, other).await?;
        }
        // The apply's scripts may read both files, and neither must tell of the last pass alone.
        self.put_in_show_file(first.unwrap_or_default()).await?;
        if (workflow.policy_check.iter()).any(|it| is(it, BuiltIn::PolicyCheck)) {
            self.write_policy_file(policies).await?;
        }
        Ok(())
    }

    async fn put_in_show_file(&self, json: String) -> Result<()> {
        self.with_files(move |place| disk::write_atomically(&place.show_file, json))
            .await
    }

    async fn judge_too(
        &mut self,
        policies: &PolicyRun,
        workflow: &Workflow,
        scripts_json: String,
    ) -> Result<(), End> {
        let first = std::mem::take(&mut self.report.policies);
        self.put_in_show_file(scripts_json).await?;
        self.has_run_script = true;
        self.judge(policies, workflow, Subject::ScriptsJson).await?;
        let mut second = std::mem::replace(&mut self.report.policies, first).into_iter();
        for (result, other) in self.report.policies.iter_mut().zip(&mut second) {
            if !other.passed && result.passed {
                *result = other;
            } else if !other.passed && result.output != other.output {
                result.output = format!("{}\n{}", result.output, other.output);
            }
        }
        // A custom check may speak only when it fails.
        self.report.policies.extend(second);
        Ok(())
    }

    /// What the plan stage has left in `$SHOWFILE`, without the saved plan.
    fn other_plans(&self, left: &str, workflow: &Workflow) -> Vec<String> {
        let shown = self.plan_json.as_deref().and_then(disk::read_text);
        if shown.as_ref().is_some_and(|it| it.trim() == left.trim()) {
            return vec![];
        }
        let documents = plans_among(documents(left));
        // With no saved plan the file has been judged whole. But a tool such as `jq -e` goes by the last plan in it.
        if shown.is_none() && documents.len() < 2 {
            return vec![];
        }
        if documents.is_empty() {
            // Only a script can read what is no JSON, and only if no `show` replaces it.
            let stage = &workflow.policy_check;
            let is_read = stage.iter().any(|it| matches!(it, Step::Run { .. }))
                && !stage.iter().any(|it| is(it, BuiltIn::Show));
            return Vec::from_iter(is_read.then(|| left.to_owned()));
        }
        let saved = shown.and_then(|it| serde_json::from_str::<Value>(&it).ok());
        let others = documents
            .into_iter()
            .filter(|(_, value)| Some(value) != saved.as_ref());
        others.map(|(text, _)| text.to_owned()).collect()
    }

    async fn judge(
        &mut self,
        policies: &PolicyRun,
        workflow: &Workflow,
        subject: Subject,
    ) -> Result<(), End> {
        let plan_vars = std::mem::take(&mut self.vars);
        let mut trouble = None;
        let mut has_own_json = subject == Subject::ScriptsJson;
        for step in &workflow.policy_check {
            if subject == Subject::ScriptsJson && is(step, BuiltIn::Show) {
                continue;
            }
            let comment = std::mem::take(&mut self.output);
            let judges = matches!(step, Step::Run { .. }) || is(step, BuiltIn::PolicyCheck);
            let shown = match judges && !has_own_json {
                true => self.replace_plans_json(workflow).await,
                false => Ok(()),
            };
            has_own_json |= judges || is(step, BuiltIn::Show);
            let result = match shown {
                Ok(()) => self.step(step, None).await,
                failed => failed,
            };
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
        self.vars = plan_vars;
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

    /// The pull request's code may have written `$SHOWFILE`, so it is made again from the plan.
    async fn replace_plans_json(&mut self, workflow: &Workflow) -> Result<(), End> {
        let is_there = |place: &super::Place| Ok(place.show_file.symlink_metadata().is_ok());
        if !self.with_files(is_there).await? {
            return Ok(());
        }
        match self.write_show_file().await {
            // A script's plan need not be Terraform's.
            Err(End::Failed { .. }) if !workflow.apply.iter().any(|it| is(it, BuiltIn::Apply)) => {
                self.output = Default::default();
                Ok(())
            }
            shown => shown,
        }
    }

    /// A script in this stage works in the checkout. So that is made anew, and of all that the plan has written gets only
    /// the plan itself and Terraform's working folders, without which it cannot be shown. `layers` are the plan's.
    pub(super) async fn leave_only_the_plan(
        &mut self,
        state_copies: Vec<(Name, Name)>,
        layers: &[Layer],
    ) -> Result<()> {
        let place = &self.place;
        let own = [
            &place.plan_file,
            &place.show_file,
            &place.dir.join(LOCK_FILE),
            &self.data_dir(),
        ];
        let own = own.map(PathBuf::clone);
        let is_needed = move |path: PathBuf| {
            let is_working_folder =
                |name: &OsStr| name == TERRAGRUNT_CACHE || name == ".terragrunt-stack";
            own.iter().any(|it| path.starts_with(it)) || path.iter().any(is_working_folder)
        };
        let whole = layers.to_vec();
        let choose = move |_: &_| {
            let part = |layer: &Layer| {
                layer.only(|area, path| {
                    layer
                        .origin()
                        .of(area)
                        .is_some_and(|root| is_needed(root.join(path)))
                })
            };
            whole.iter().map(part).collect::<Result<Vec<_>>>()
        };
        let needed = self.with_files(choose).await?;

        let io = self.session.io().clone();
        let mut session = self
            .job()
            .open_session(RoomName::random(), Claim::Must, io)
            .await?;
        let hooks: Vec<_> = self.start.hooks.iter().cloned().collect();
        let wanted = Wanted {
            context: self.spec.context.clone(),
            dated: self.start.dated,
            is_for_scripts: true,
            layers: [hooks.clone(), needed].concat(),
            roots: session.roots.clone(),
        };
        self.checkout.start_over(&wanted).await?;
        session.enter(&self.checkout);
        session.furnish(wanted.layers).await?;
        session.filter = self.session.filter.clone();
        self.session = session;
        self.plan_json = None;
        self.link_providers([&hooks, layers].concat(), None).await?;
        self.lay_out_states(state_copies).await?;
        self.with_files(|place| conftest::remove_settings(&place.dir))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_units_json_is_found_among_lines_of_text() {
        let (one, two) = (
            r#"{"format_version":"1","a":{"format_version":"1"}}"#,
            "{\n \"b\": {}\n}",
        );
        let text = format!("[a] é {one}{one}\n--- b {{\n{{oops\n{two}\n");
        let found = documents(&text).into_iter().map(|(text, _)| text);
        assert_eq!(Vec::from_iter(found), [one, one, two]);
    }
}
