use askama::{Template, filters::HtmlSafe};
use landfall_core::comment::CommandName;
use landfall_engine::queries::Underway;
use landfall_model::{AuditAction, Phase, RunId, RunState, Stop};
use schemars::JsonSchema;
use serde::Serialize;

use super::parts::*;
use crate::{Problem, site::Visit};

/// A command that has not ended.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "parts/work.html")]
pub struct Work {
    action: AuditAction,
    status: Status,
    pull: ScopeLink,
    actor: String,
    since: Time,
    runs: i64,
    runs_done: i64,
    /// Some of its runs that are started or queued.
    live: Vec<LiveRun>,
    /// The workflow hook that it is running.
    hook: Option<Hook>,
    cancelled_by: Option<String>,
    may_cancel: bool,
}

impl HtmlSafe for Work {}

#[derive(Serialize, JsonSchema)]
struct LiveRun {
    id: String,
    project: ProjectLink,
    status: Status,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RunningHook")]
struct Hook {
    description: String,
    /// Its log's id.
    run: String,
}

impl Work {
    pub async fn all(visit: &Visit, underway: Vec<Underway>) -> Result<Vec<Self>, Problem> {
        let mut all = Vec::new();
        for it in underway {
            let (spec, stop) = (&it.command.spec, it.command.stop);
            let may_cancel = stop != Some(Stop::Cancelled)
                && spec.name() != CommandName::Unlock
                && visit.may(spec.scope.repo(), CommandName::Cancel).await?;
            all.push(Self::new(it, may_cancel));
        }
        Ok(all)
    }

    fn new(
        Underway {
            command,
            runs,
            runs_done,
            live,
            hook,
            cancelled_by,
        }: Underway,
        may_cancel: bool,
    ) -> Self {
        let spec = &command.spec;
        let describe = |(id, project, state): (RunId, _, _)| LiveRun {
            id: id.to_string(),
            project: ProjectLink::new(spec.scope.repo(), &project),
            status: match state {
                _ if command.stop.is_some() => Status::Cancelling,
                RunState::Started => Status::Running,
                _ => Status::Queued,
            },
        };
        let live: Vec<_> = live.into_iter().take(12).map(describe).collect();
        let awaits_a_worker =
            !live.is_empty() && live.iter().all(|run| run.status == Status::Queued);
        Self {
            action: spec.as_ref().into(),
            hook: hook.map(|it| Hook {
                description: it.description,
                run: it.log.to_string(),
            }),
            cancelled_by,
            may_cancel,
            status: if command.stop.is_some() {
                Status::Cancelling
            } else if command.phase == Phase::Queued || awaits_a_worker {
                Status::Queued
            } else {
                Status::Running
            },
            pull: (&spec.scope.id()).into(),
            actor: spec.actor().to_owned(),
            since: command.created_at.into(),
            runs,
            runs_done,
            live,
        }
    }
}
