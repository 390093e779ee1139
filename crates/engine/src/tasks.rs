//! What the work queue holds, and the lane and priority of each kind.

use std::time::Duration;

use landfall_core::{
    CommentId, MergeMethod, PullId, PullRequest, Sha, Status, User, comment::Request,
};
use landfall_forge::PullChange;
use landfall_store::{CommandId, Queue, RunId, Work};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Event(Box<Event>),
    Prepare(CommandId),
    Run(RunId),
    Finish(CommandId),
    MergeGroup {
        head: Sha,
    },
    /// Deletes what a closed pull request has left.
    Tidy,
    Send(Box<Message>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Pull {
        change: PullChange,
        pull: Box<PullRequest>,
        sender: User,
    },
    Comment {
        id: CommentId,
        author: User,
        request: Request,
    },
    /// The forge's list of open pull requests disagrees with ours.
    Reconcile,
    /// A lock has been handed to this pull request.
    Turn,
    /// This pull request is the one to break a cycle of waiting.
    Yield,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Comment {
        body: String,
        /// Hidden in the comment, so that after an unclear failure it can be told whether the comment arrived.
        mark: Mark,
        /// The command whose result counts as seen once this has arrived.
        publishes: Option<CommandId>,
    },
    /// Hides earlier comments whose first line has all these words.
    Hide {
        words: Vec<String>,
        except: Uuid,
    },
    Status {
        commit: Sha,
        status: Status,
    },
    React {
        comment: CommentId,
        emoji: String,
    },
    DismissApprovals,
    Merge {
        head: Sha,
        method: Option<MergeMethod>,
        delete_branch: bool,
    },
    /// `receiver` is the address or channel of an entry in the `webhooks` setting, as a digest.
    Notify {
        receiver: String,
        body: serde_json::Value,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    /// Shared by the pieces of one text.
    pub text: Uuid,
    pub piece: usize,
}

pub const STATUS_LANES: &str = "status ";

impl Task {
    pub fn on(self, pull: &PullId) -> Work<Self> {
        let (queue, lane) = match &self {
            Self::Event(_) => (Queue::Events, format!("events {pull}")),
            Self::Prepare(_) | Self::Finish(_) | Self::Tidy => {
                (Queue::Steps, format!("steps {pull}"))
            }
            Self::MergeGroup { head } => (Queue::Steps, format!("merge group {pull} {head}")),
            Self::Run(run) => (Queue::Runs, format!("run {run}")),
            Self::Send(message) => (Queue::Outbox, message.lane(pull)),
        };
        let calls_forge = match &self {
            Self::Event(event) => !matches!(**event, Event::Turn | Event::Yield),
            Self::Send(message) => !matches!(**message, Message::Notify { .. }),
            Self::Prepare(_) | Self::MergeGroup { .. } => true,
            _ => false,
        };
        let command = match self {
            Self::Prepare(command) | Self::Finish(command) => Some(command),
            _ => None,
        };
        Work {
            queue,
            pull: pull.clone(),
            lane,
            priority: 0,
            command,
            calls_forge,
            delay: Duration::ZERO,
            task: self,
        }
    }
}

impl Event {
    pub fn on(self, pull: &PullId) -> Work<Task> {
        Task::Event(Box::new(self)).on(pull)
    }
}

impl Message {
    pub fn comment(body: String) -> Self {
        Self::Comment {
            body,
            mark: Mark {
                text: Uuid::new_v4(),
                piece: 0,
            },
            publishes: None,
        }
    }

    pub fn on(self, pull: &PullId) -> Work<Task> {
        Task::Send(Box::new(self)).on(pull)
    }

    fn lane(&self, pull: &PullId) -> String {
        match self {
            Self::Status { commit, status } => {
                let context = &status.context[..status.context.floor_char_boundary(1500)];
                format!("{STATUS_LANES}{} {commit} {context}", pull.repo)
            }
            Self::React { comment, .. } => format!("reaction {pull} {}", comment.0),
            Self::DismissApprovals => format!("reviews {pull}"),
            Self::Notify { receiver, .. } => format!("notify {pull} {receiver}"),
            Self::Comment { .. } | Self::Hide { .. } | Self::Merge { .. } => {
                format!("comments {pull}")
            }
        }
    }
}
