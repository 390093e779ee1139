//! A run's plan and state files, on their way from the store and back.

use std::sync::Arc;

use anyhow::Result;
use landfall_core::{ProjectId, Scope, ScopeId, comment::CommandName, outcome::Finding};
use landfall_model::{
    CommandSpec, Conclusion, Note, Plan, ProjectSnapshot, Ran, Refusal, Run, RunDetails, RunId,
};
use landfall_runner::{End, Files, RunOutcome};

use crate::{
    Engine,
    queue::{StepError, retry_while_db_down},
    source::{self, Source},
};

const LOCAL_STATE: &str = "terraform.tfstate";

/// The name under which a project's state file is kept.
fn state_name(project: &ProjectId, file: &str) -> String {
    let name = project
        .name
        .as_ref()
        .map(|name| format!("{name}/"))
        .unwrap_or_default();
    format!("{}/{}/{name}{file}", project.dir, project.workspace)
}

pub async fn load(
    engine: &Engine,
    scope: &ScopeId,
    project: &ProjectSnapshot,
    plan: Option<&Plan>,
) -> Result<Files, StepError> {
    let mut files = Files::default();
    if !project.has_backend {
        files.state = engine
            .store
            .state(scope, &state_name(project.id(), LOCAL_STATE))
            .await?;
    }
    if let Some(plan) = plan {
        let why = match engine.store.bundle(&plan.bundle).await {
            Ok(Some(bundle)) => {
                return Ok(Files {
                    bundle: Some(bundle),
                    ..files
                });
            }
            Ok(None) => "it is older than `--retention`, or gone from the plan store".to_owned(),
            Err(error @ landfall_store::Error::WrongKey) => error.to_string(),
            Err(error) => return Err(error.into()),
        };
        return Err(Refusal::PlanUnusable { why }.into());
    }
    Ok(files)
}

/// Stores the files that a run has made.
pub async fn keep(
    engine: &Arc<Engine>,
    command: &CommandSpec,
    run: &Run,
    outcome: RunOutcome,
    is_wanted: bool,
) -> Result<Ran> {
    let RunOutcome {
        report,
        bundle,
        state,
        errored_state,
    } = outcome;
    let kind = &run.request.kind;
    let mut details = RunDetails {
        choice: report.choice,
        phases: report.phases,
        has_log: true,
        remote_url: report.remote_url,
        providers: report.providers,
        ..RunDetails::default()
    };
    if matches!(report.end, End::Failed { .. }) && kind.command() == CommandName::Plan {
        details.findings = findings(engine, &command.scope, &run.request.project).await;
    }
    // A plan's worker may have lost its lease, and its copy would then overwrite what an apply has written since.
    if let Some(state) = &state
        && (kind.changes_state() || is_wanted)
    {
        keep_state(
            engine,
            run.id,
            &state_name(run.project(), LOCAL_STATE),
            state,
        )
        .await?;
    }
    if let Some(state) = &errored_state {
        let name = state_name(run.project(), &format!("{}/errored.tfstate", run.id));
        keep_state(engine, run.id, &name, state).await?;
        details.notes.push(Note::ErroredState {
            url: engine.links.state(&command.scope.id(), &name),
        });
    }
    Ok(Ran {
        conclusion: conclusion(report.end, report.output),
        details,
        bundle: match bundle {
            Some(bundle) => Some(engine.store.put_bundle(run.id, bundle).await?),
            None => None,
        },
        summary: report.summary,
        changes: report.changes,
        policies: report.policies,
        used_mock_outputs: report.used_mock_outputs,
        progress: report.progress,
    })
}

async fn keep_state(engine: &Engine, run: RunId, name: &str, state: &[u8]) -> Result<()> {
    retry_while_db_down(|| async { Ok(engine.store.put_state(run, name, state.to_vec()).await?) })
        .await
}

fn conclusion(end: End, output: String) -> Conclusion {
    match end {
        End::Succeeded => Conclusion::Succeeded { output },
        End::Failed { error } => Conclusion::Errored { error, output },
        End::TimedOut => Conclusion::Errored {
            error: "a step took longer than --step-timeout".into(),
            output,
        },
        End::Cancelled => Conclusion::Cancelled { output },
        End::PlanAgain { why } => Refusal::PlanUnusable { why }.into(),
    }
}

/// What may explain a failed plan. Some findings need the base commit, which is read only now.
async fn findings(
    engine: &Arc<Engine>,
    scope: &Scope,
    project: &Arc<ProjectSnapshot>,
) -> Vec<Finding> {
    let known = project.findings.clone();
    let scope = scope.clone();
    let project = project.clone();
    let stranded = source::read(engine, move |engine| {
        let now = Source::at(engine, &scope, &project.revision.commit)?;
        let base = Source::at(engine, &scope, &project.revision.base)?;
        Ok(now.index.stranded(&base.index, &project.project))
    });
    [known, stranded.await.unwrap_or_default()].concat()
}
