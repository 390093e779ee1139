//! The routes that take the API token.

use axum::{
    Json,
    body::Bytes,
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use landfall_core::comment::{CommandName, Target};
use landfall_engine::{ApiCall, ApiResult, Engine, ShadowDifference};
use landfall_model::{Conclusion, PolicyVerdict};
use landfall_report::markdown::selector;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{App, Problem, locks::time, views::parts::scope_id};

/// The keys are in lower case, since Go reads them in any.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    repository: String,
    #[serde(rename = "ref")]
    git_ref: String,
    #[serde(rename = "type")]
    forge: String,
    #[serde(default)]
    pr: i64,
    base_branch: Option<String>,
    #[serde(default)]
    projects: Vec<String>,
    #[serde(default)]
    paths: Vec<PathBody>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PathBody {
    directory: Option<String>,
    workspace: Option<String>,
    project_name: Option<String>,
}

/// Lowers the keys, and drops those that are null or empty, which Go does not tell from absent ones.
pub(crate) fn as_go_reads(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let given = fields
                .into_iter()
                .filter(|(_, value)| !value.is_null() && value != "");
            given
                .map(|(key, value)| (key.to_lowercase(), as_go_reads(value)))
                .collect()
        }
        Value::Array(items) => items.into_iter().map(as_go_reads).collect(),
        other => other,
    }
}

impl Body {
    /// Atlantis takes these requests too, so they are not refused.
    fn warnings(&self) -> Vec<&'static str> {
        let has_idle_place = |path: &PathBody| {
            path.project_name.is_some() && (path.directory.is_some() || path.workspace.is_some())
        };
        let checks = [
            (
                self.projects.is_empty() && self.paths.is_empty(),
                "With neither `Projects` nor `Paths`, nothing runs.",
            ),
            (
                self.paths.iter().any(has_idle_place),
                "Beside a `project_name`, `Directory` and `Workspace` have no effect.",
            ),
            (
                self.pr > 0 && self.base_branch.is_some(),
                "With `PR`, `base_branch` has no effect: the pull request's own base counts.",
            ),
        ];
        let found = checks.into_iter().filter(|(holds, _)| *holds);
        found.map(|(_, warning)| warning).collect()
    }
}

fn parse(bytes: &[u8], applies: bool) -> anyhow::Result<(ApiCall, Vec<&'static str>)> {
    let body: Body = serde_json::from_value(as_go_reads(serde_json::from_slice(bytes)?))?;
    let warnings = body.warnings();
    let named = |name| Target {
        project: Some(name),
        ..Target::default()
    };
    let mut targets: Vec<_> = body.projects.into_iter().map(named).collect();
    for PathBody {
        directory,
        workspace,
        project_name,
    } in body.paths
    {
        let dir = Some(directory.unwrap_or_default().parse()?);
        let workspace = workspace.map(|name| name.parse()).transpose()?;
        targets.push(project_name.map_or(
            Target {
                dir,
                workspace,
                project: None,
            },
            named,
        ));
    }
    let Body {
        forge,
        git_ref,
        base_branch,
        ..
    } = body;
    let call = ApiCall {
        forge,
        repo: body.repository.parse()?,
        git_ref,
        pull: (body.pr > 0).then_some(body.pr),
        base_branch,
        targets,
        applies,
    };
    Ok((call, warnings))
}

pub async fn plan(State(engine): App, body: Bytes) -> Result<Response, Problem> {
    call(&engine, &body, false).await
}

pub async fn apply(State(engine): App, body: Bytes) -> Result<Response, Problem> {
    call(&engine, &body, true).await
}

async fn call(engine: &Engine, body: &[u8], applies: bool) -> Result<Response, Problem> {
    let (call, warnings) = parse(body, applies).map_err(|error| {
        Problem::new(StatusCode::BAD_REQUEST, format!("invalid request: {error}"))
    })?;
    let results = engine.call(call).await?;
    let results: Vec<_> = results
        .into_iter()
        .map(|result| describe(engine, result))
        .collect();
    let failed = results
        .iter()
        .any(|result| !result["Error"].is_null() || result["Failure"] != "");
    let mut body = json!({"Error": null, "Failure": "", "PlansDeleted": false, "ProjectResults": (!results.is_empty()).then_some(results)});
    if !warnings.is_empty() {
        body["Warnings"] = warnings.into();
    }
    Ok((
        if failed {
            StatusCode::INTERNAL_SERVER_ERROR
        } else {
            StatusCode::OK
        },
        Json(body),
    )
        .into_response())
}

fn describe(engine: &Engine, result: ApiResult) -> Value {
    let ApiResult {
        command,
        repo,
        project,
        conclusion,
    } = result;
    let lock_url = engine.links.lock(&repo, &project);
    let mut result = json!({
        "Command": match command { CommandName::Apply => 0, CommandName::Plan => 1, _ => 3 },
        "SubCommand": "", "RepoRelDir": project.dir, "Workspace": project.workspace,
        "ProjectName": project.name.as_ref().map_or("", |name| name.as_str()),
        "Error": null, "Failure": "", "PlanSuccess": null, "PolicyCheckResults": null, "ApplySuccess": "",
        "VersionSuccess": "", "ImportSuccess": null, "StateRmSuccess": null, "SilencePRComments": null,
    });
    let comment = |command: &str| {
        format!(
            "{} {command} {}",
            engine.settings.comments.executable_name,
            selector(&project)
        )
    };
    let is_failure = conclusion.falls_short();
    let (key, value) = match conclusion {
        Conclusion::Planned { output, .. } => (
            "PlanSuccess",
            json!({"TerraformOutput": output, "LockURL": lock_url, "RePlanCmd": comment("plan"), "ApplyCmd": comment("apply"), "MergedAgain": false}),
        ),
        Conclusion::Succeeded { output } => ("ApplySuccess", output.into()),
        Conclusion::Policies(verdicts) => {
            result["Failure"] = if is_failure {
                "A policy set has failed."
            } else {
                ""
            }
            .into();
            let set = |it: PolicyVerdict| json!({"PolicySetName": it.set, "PolicyOutput": it.output, "Passed": it.passed, "ReqApprovalCount": it.required});
            (
                "PolicyCheckResults",
                json!({"PolicySetResults": verdicts.into_iter().map(set).collect::<Value>(), "LockURL": lock_url}),
            )
        }
        Conclusion::Errored { error, output } => (
            "Error",
            json!({"Message": format!("{error}\n{output}").trim_end()}),
        ),
        Conclusion::Refused(refusal) => {
            ("Failure", engine.reporter(&repo).refusal(&refusal).into())
        }
        Conclusion::Skipped => ("Failure", "It was skipped.".into()),
        Conclusion::Cancelled { .. } => ("Failure", "It was cancelled.".into()),
        Conclusion::Interrupted => (
            "Failure",
            "It was interrupted, and its outcome is unknown.".into(),
        ),
        Conclusion::InLine { .. } | Conclusion::AwaitsUpstream { .. } => (
            "Failure",
            "It is waiting for another project or pull request.".into(),
        ),
    };
    result[key] = value;
    result
}

#[derive(Deserialize, JsonSchema)]
pub struct StateQuery {
    /// `host/owner/name`.
    repository: String,
    pull: Option<i64>,
    branch_run: Option<u32>,
    name: Option<String>,
}

/// The state files that are kept for a pull request or a branch run or, with `name`, one of them.
pub async fn states(
    State(engine): App,
    Query(query): Query<StateQuery>,
) -> Result<Response, Problem> {
    let scope = scope_id(&query.repository, query.pull, query.branch_run)?;
    let Some(name) = query.name else {
        let files = engine.queries().state_files(&scope).await?.into_iter();
        let files: Value = files
            .map(|file| json!({"name": file.name, "saved_at": time(file.saved_at)}))
            .collect();
        return Ok(Json(json!({"states": files})).into_response());
    };
    let state = engine.queries().state(&scope, &name).await?;
    let missing = || Problem::not_found(format!("{scope} has no state named {name:?}"));
    Ok(state.ok_or_else(missing)?.into_response())
}

pub async fn shadow(State(engine): App) -> Result<Json<Vec<ShadowDifference>>, Problem> {
    if !engine.settings.pulls.shadow {
        return Err(Problem::new(
            StatusCode::NOT_FOUND,
            "this server does not run with --shadow",
        ));
    }
    Ok(Json(engine.shadow_differences().await?))
}
