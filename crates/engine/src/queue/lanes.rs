//! The queue, lane and priority of each task. Tasks in one lane go one at a time, in order.

use std::time::Duration;

use landfall_core::{ProjectId, ScopeId, comment::CommandName};
use landfall_model::{CommandSpec, Event, Message, Run, Task};
use landfall_store::{Queue, Work};

pub const STATUS_LANES: &str = "status ";
pub const COMMENT_LANES: &str = "comments ";
pub const PUBLISH_LANES: &str = "publish ";

/// Puts every apply ahead of every plan, and every drift check behind.
const PRIORITY_STEP: i64 = 1_000_000;

/// An index takes only so long a key.
const LONGEST_CONTEXT: usize = 1500;

pub fn work(scope: &ScopeId, task: impl Into<Task>) -> Work {
    let task = task.into();
    let (queue, lane) = match &task {
        Task::Event(_) => (Queue::Events, format!("events {scope}")),
        Task::Prepare(_) | Task::Finish(_) | Task::Tidy => (Queue::Steps, format!("steps {scope}")),
        Task::MergeGroup { head } => (Queue::Steps, format!("merge group {scope} {head}")),
        Task::Run(run) => (Queue::Runs, format!("run {run}")),
        Task::Send(message) => (Queue::Outbox, message_lane(scope, message)),
    };
    let calls_forge = match &task {
        Task::Event(event) => matches!(
            **event,
            Event::Pull { .. } | Event::Comment { .. } | Event::Api(_) | Event::Reconcile
        ),
        Task::Send(message) => !matches!(**message, Message::Notify { .. }),
        Task::Prepare(_) | Task::MergeGroup { .. } => true,
        Task::Run(_) | Task::Finish(_) | Task::Tidy => false,
    };
    let command = match task {
        Task::Prepare(command) | Task::Finish(command) => Some(command),
        _ => None,
    };
    Work {
        queue,
        scope: scope.clone(),
        lane,
        priority: 0,
        command,
        calls_forge,
        delay: Duration::ZERO,
        task,
    }
}

pub fn run_work(scope: &ScopeId, command: &CommandSpec, run: &Run) -> Work {
    // Every command's first run goes before any command's second, so a wide one starves nobody.
    let priority = if command.name() == CommandName::Apply {
        run.position - PRIORITY_STEP
    } else if command.checks_drift() {
        run.position + PRIORITY_STEP
    } else {
        run.position
    };
    Work {
        lane: run_lane(scope, run.project()),
        priority,
        command: Some(run.command),
        calls_forge: run.request.kind.changes_state(),
        ..work(scope, Task::Run(run.id))
    }
}

/// Projects that share a directory and a workspace share their `.terraform` too.
pub fn run_lane(scope: &ScopeId, project: &ProjectId) -> String {
    format!("runs {scope} {} {}", project.workspace, project.dir)
}

fn message_lane(scope: &ScopeId, message: &Message) -> String {
    match message {
        Message::Status { commit, status } => {
            let context = &status.context[..status.context.floor_char_boundary(LONGEST_CONTEXT)];
            format!("{STATUS_LANES}{} {commit} {context}", scope.repo())
        }
        Message::Comment { .. } | Message::Hide { .. } | Message::Merge { .. } => {
            format!("{COMMENT_LANES}{scope}")
        }
        Message::Publish(_) => format!("{PUBLISH_LANES}{scope}"),
        Message::React { comment, .. } => format!("reaction {scope} {}", comment.0),
        Message::DismissApprovals => format!("reviews {scope}"),
        Message::Notify { receiver, .. } => format!("notify {scope} {receiver}"),
    }
}
