//! Records the statuses that are on the forge, so that the model corrects those that are untrue
//! and ends those that are pending.

use std::collections::BTreeMap;

use landfall_core::{ProjectId, StatusState, comment::CommandName};
use landfall_model::{
    HookStage,
    status::{Context as StatusContext, Key, Reason, Record, Status, Update},
};
use sqlx::AnyConnection;

use super::{
    old::Known,
    projects::{Converted, RunEnd},
    scopes::Context,
};
use crate::{Result, keys::project_of_key, statuses::save_status};

/// `is_live` is false for a scope that has ended, and has nothing left to say.
pub async fn seed(
    known: &Known,
    context: &Context,
    projects: &[Converted],
    is_live: bool,
    db: &mut AnyConnection,
) -> Result<()> {
    let scope = context.scope.id();
    let head = context.scope.head();
    let mut statuses = BTreeMap::new();
    let on_head = |context| Key {
        commit: head.clone(),
        context,
    };
    for (&name, (commit, state)) in &known.combined {
        if commit == head {
            statuses.insert(on_head(StatusContext::Combined(name)), plain(*state));
        }
    }
    for it in projects {
        let ends = [
            (CommandName::Plan, &it.plan_status),
            (CommandName::Apply, &it.apply_status),
        ];
        for (name, end) in ends {
            if let Some(end) = end
                && it.project.snapshot().head == *head
            {
                let context = StatusContext::Project(name, it.project.id().clone());
                statuses.insert(on_head(context), of_run(end));
            }
        }
    }
    if !known.pending.is_empty() {
        let select = sqlx::query_scalar("SELECT DISTINCT project FROM runs WHERE scope = $1");
        let keys: Vec<String> = select.bind(scope.to_string()).fetch_all(&mut *db).await?;
        let recorded = projects.iter().map(|it| it.project.id().clone());
        let ids: Vec<_> = recorded
            .chain(keys.iter().filter_map(|key| project_of_key(key)))
            .collect();
        for (commit, name) in &known.pending {
            if let Some(context) = parse_context(name, &ids) {
                let commit = commit.clone();
                statuses.insert(Key { commit, context }, plain(StatusState::Pending));
            }
        }
    }
    for (key, status) in statuses {
        let record = Record {
            status,
            is_on_forge: true,
        };
        let update = Update {
            key,
            record,
            is_live,
            send: None,
        };
        save_status(db, &scope, 0, &update).await?;
    }
    Ok(())
}

fn plain(state: StatusState) -> Status {
    Status {
        state,
        reason: match state {
            StatusState::Pending => Reason::InProgress,
            StatusState::Success => Reason::Succeeded,
            StatusState::Failure => Reason::Failed,
        },
        link: None,
        is_quiet: false,
    }
}

/// As the model would put it, so that a status which is still true is not sent again.
fn of_run(end: &RunEnd) -> Status {
    let mut status = plain(if end.falls_short {
        StatusState::Failure
    } else {
        StatusState::Success
    });
    if let Some(outline) = end.outline {
        status.reason = Reason::Planned(outline, None);
    }
    status.link.clone_from(&end.link);
    status
}

/// Reads `atlantis/plan`, `atlantis/plan: net/default` or `atlantis/pre_workflow_hook: Lint`.
fn parse_context(name: &str, projects: &[ProjectId]) -> Option<StatusContext> {
    let (prefix, subject) = match name.split_once(": ") {
        Some((prefix, subject)) => (prefix, Some(subject)),
        None => (name, None),
    };
    let (_, kind) = prefix.rsplit_once('/')?;
    let command = || CommandName::ALL.into_iter().find(|it| it.as_str() == kind);
    Some(match (kind, subject) {
        ("pre_workflow_hook", Some(hook)) => StatusContext::Hook(HookStage::Pre, hook.to_owned()),
        ("post_workflow_hook", Some(hook)) => StatusContext::Hook(HookStage::Post, hook.to_owned()),
        (_, Some(project)) => {
            let id = projects.iter().find(|id| id.to_string() == project)?;
            StatusContext::Project(command()?, id.clone())
        }
        (_, None) => StatusContext::Combined(command()?),
    })
}
