//! A run's plan and state files, on their way from the store and back.

use std::sync::Arc;

use anyhow::Result;
use landfall_core::{ProjectId, PullId, comment::CommandName};
use landfall_report::{Note, Refusal};
use landfall_runner::{End, Files, RunOutcome};

use crate::{
    Engine,
    documents::{Command, Job, Plan, Run, Subject},
    halt::Halt,
    outcome::Ran,
    worker::insist,
};

const LOCAL_STATE: &str = "terraform.tfstate";

/// The name under which a project's local state is kept.
fn state_name(project: &ProjectId, file: &str) -> String {
    let name = project
        .name
        .as_ref()
        .map(|name| format!("{name}/"))
        .unwrap_or_default();
    format!("{}/{}/{name}{file}", project.dir, project.workspace)
}

impl Engine {
    pub(crate) async fn files_for(
        &self,
        pull: &PullId,
        subject: &Subject,
        plan: Option<&Plan>,
    ) -> Result<Files, Halt> {
        let mut files = Files::default();
        if !subject.facts.has_backend {
            files.state = self
                .store
                .state(pull, &state_name(subject.id(), LOCAL_STATE))
                .await?;
        }
        if let Some(plan) = plan {
            files.bundle = Some(self.load_bundle(plan).await?);
        }
        Ok(files)
    }

    /// Stores the files that a run has made.
    pub(crate) async fn keep(
        self: &Arc<Self>,
        command: &Command,
        run: &Run,
        outcome: RunOutcome,
        is_wanted: bool,
    ) -> Result<Ran, Halt> {
        let (pull, Job { subject, act }) = (&command.document.pull, &run.job);
        let RunOutcome {
            report,
            bundle,
            state,
            errored_state,
        } = outcome;
        let mut ran = Ran {
            report,
            bundle: None,
            notes: vec![],
            findings: vec![],
        };
        if matches!(ran.report.end, End::Failed { .. })
            && act.status_name() == Some(CommandName::Plan)
        {
            ran.findings = [
                subject.facts.findings.clone(),
                self.findings_against_base(pull, subject).await,
            ]
            .concat();
        }
        // A plan's worker may have lost its lease, and its copy would then overwrite what an apply has written since.
        if let Some(state) = state.as_ref().filter(|_| act.changes_state() || is_wanted) {
            self.keep_state(&pull.id, &state_name(subject.id(), LOCAL_STATE), state)
                .await?;
        }
        if let Some(state) = &errored_state {
            let name = state_name(subject.id(), &format!("{}/errored.tfstate", run.id));
            self.keep_state(&pull.id, &name, state).await?;
            ran.notes.push(Note::ErroredState {
                url: self.state_url(&pull.id, &name),
            });
        }
        if let Some(bundle) = bundle {
            ran.bundle = Some(self.store.put_bundle(&pull.id, run.id, bundle).await?);
        }
        Ok(ran)
    }

    async fn keep_state(&self, pull: &PullId, name: &str, state: &[u8]) -> Result<()> {
        insist(|| async { Ok(self.store.put_state(pull, name, state.to_vec()).await?) }).await
    }

    async fn load_bundle(&self, plan: &Plan) -> Result<Vec<u8>, Halt> {
        let unusable = |why: String| Halt::Refused(Refusal::PlanUnusable { why });
        match self.store.bundle(&plan.bundle).await {
            Ok(Some(bundle)) => Ok(bundle),
            Ok(None) => Err(unusable(
                "it is older than `--retention`, or gone from the plan store".into(),
            )),
            Err(error @ landfall_store::Error::WrongKey) => Err(unusable(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }
}
