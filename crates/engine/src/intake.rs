//! A verified webhook becomes stored work, or is turned away.

use anyhow::Result;
use landfall_forge::{Delivery, Event as Heard, Forge, PullChange};
use landfall_report::{Notice, help};

use crate::{
    Engine,
    tasks::{Event, Message, Task},
};

/// What a webhook's sender is told.
#[derive(Debug, PartialEq)]
pub enum Receipt {
    Stored(&'static str),
    Repeated,
    NotACommand(String),
    NotAllowlisted,
}

impl Engine {
    /// When this returns `Stored`, the event will be acted on whatever happens to this process.
    pub async fn receive(&self, forge: &dyn Forge, delivery: Delivery) -> Result<Receipt> {
        let pull = delivery.event.pull_id().clone();
        let mut asks_for_something = true;
        let (work, answer) = match delivery.event {
            Heard::Pull {
                change,
                pull: request,
                sender,
            } => {
                asks_for_something = change == PullChange::Opened;
                let answer = match change {
                    PullChange::Closed => {
                        "Pull request cleaned up once its running applies have ended"
                    }
                    _ if request.draft && !self.settings.pulls.allow_draft_prs => {
                        "Ignoring non-actionable draft"
                    }
                    _ => "Processing...",
                };
                (
                    Event::Pull {
                        change,
                        pull: Box::new(request),
                        sender,
                    }
                    .on(&pull),
                    answer,
                )
            }
            Heard::Comment {
                id, author, body, ..
            } => {
                let grammar = self.grammar(forge);
                match grammar.parse(&body) {
                    None => {
                        return Ok(Receipt::NotACommand(
                            body[..body.floor_char_boundary(40)].to_owned(),
                        ));
                    }
                    Some(Ok(request)) => (
                        Event::Comment {
                            id,
                            author,
                            request,
                        }
                        .on(&pull),
                        "Processing...",
                    ),
                    Some(Err(reply)) => (
                        Message::comment(help::reply(&grammar, &reply)).on(&pull),
                        "Commenting back",
                    ),
                }
            }
            Heard::MergeGroup { head, .. } => {
                asks_for_something = false;
                (Task::MergeGroup { head }.on(&pull), "Processing...")
            }
        };
        if !self.settings.pulls.repo_allowlist.allows(&pull.repo) {
            if asks_for_something && !self.settings.pulls.silence_allowlist_errors {
                let notice = Message::comment(self.reporter.notice(&Notice::NotAllowlisted));
                self.store.accept(&delivery.id, notice.on(&pull)).await?;
            }
            return Ok(Receipt::NotAllowlisted);
        }
        Ok(if self.store.accept(&delivery.id, work).await? {
            Receipt::Stored(answer)
        } else {
            Receipt::Repeated
        })
    }
}
