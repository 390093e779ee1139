//! One transaction on one pull request, and the order of its commands.

use anyhow::{Context, Result};
use landfall_core::{
    ProjectId, PullId, PullRequest,
    comment::{Action, CommandName},
};
use landfall_report::{Conclusion, Limits, Notice, Pieces};
use landfall_store::{CommandId, CommandState, Tx};
use uuid::Uuid;

use crate::{
    Engine,
    documents::{Command, Known, Order, Origin, Record, Run, Stop},
    tasks::{Mark, Message, Task},
    worker::Held,
};

/// State, further work and messages change together or not at all. A decision never waits for anything but the
/// database.
pub struct Decision<'a> {
    pub engine: &'a Engine,
    pub tx: Tx,
    pub known: Known,
    /// A command or a lock came or went, so there may be something to start or to free.
    pub unsettled: bool,
    /// Somebody began to wait, or for someone else, so there may be a cycle.
    pub lines_moved: bool,
}

impl Engine {
    pub(crate) async fn begin(&self, pull: &PullId) -> Result<Decision<'_>> {
        let mut tx = self.store.begin(pull).await?;
        let known = tx
            .pull()
            .await?
            .context("the pull request is not in the database")?;
        Ok(Decision {
            engine: self,
            tx,
            known,
            unsettled: false,
            lines_moved: false,
        })
    }

    /// For a pull request that may be new to us.
    pub(crate) async fn meet(&self, pull: &PullRequest) -> Result<Decision<'_>> {
        let mut tx = self.store.begin(&pull.id).await?;
        let known = tx.pull().await?.unwrap_or_else(|| Known::new(pull.clone()));
        Ok(Decision {
            engine: self,
            tx,
            known,
            unsettled: false,
            lines_moved: false,
        })
    }

    /// Begins the decision that ends this work. `None` when the work has passed to another worker.
    pub(crate) async fn conclude_work(&self, held: &Held) -> Result<Option<Decision<'_>>> {
        let mut decision = self.begin(&held.pull).await?;
        Ok(decision.tx.complete(&held.lease).await?.then_some(decision))
    }
}

impl Known {
    pub fn new(pull: PullRequest) -> Self {
        let (autoplanned, combined, pending) = Default::default();
        Self {
            pull,
            autoplanned,
            combined,
            pending,
            without_statuses: false,
        }
    }
}

impl Decision<'_> {
    pub fn id(&self) -> PullId {
        self.known.pull.id.clone()
    }

    pub async fn commit(mut self) -> Result<()> {
        while std::mem::take(&mut self.unsettled) {
            self.advance().await?;
        }
        if self.lines_moved {
            self.break_cycle().await?;
        }
        self.tx
            .save_pull(self.known.pull.is_open(), &self.known)
            .await?;
        Ok(self.tx.commit().await?)
    }

    pub async fn add_command(&mut self, order: Order) -> Result<CommandId> {
        self.unsettled = true;
        Ok(self.tx.add_command(&order).await?)
    }

    pub async fn commands(&mut self) -> Result<Vec<Command>> {
        Ok(self.tx.unfinished_commands().await?)
    }

    /// Starts the next command if none is running.
    async fn advance(&mut self) -> Result<()> {
        let commands = self.commands().await?;
        // A plan that is still to come will want the locks that the pull request has now.
        let keeps_locks = |command: &Command| {
            command.document.name() == CommandName::Plan || command.state == CommandState::Active
        };
        if !commands.iter().any(keeps_locks) {
            self.settle_locks().await?;
        }
        let Some(mut next) = commands.into_iter().next() else {
            return if self.unsettled {
                Ok(())
            } else {
                self.settle_statuses().await
            };
        };
        if next.state != CommandState::Queued {
            return Ok(());
        }
        match (&next.document.request.action, &next.document.origin) {
            (Action::Unlock, Origin::Close) => self.close().await?,
            (Action::Unlock, Origin::Api { .. }) => self.unlock(false).await?,
            _ => {
                next.state = CommandState::Active;
                self.tx.save_command(&next).await?;
                return Ok(self
                    .tx
                    .enqueue(Task::Prepare(next.id).on(&self.id()))
                    .await?);
            }
        }
        self.end(next).await
    }

    pub async fn end(&mut self, mut command: Command) -> Result<()> {
        crate::measure::command_ended(&command);
        if command.document.checks_drift() {
            self.record_drift(&command).await?;
        }
        command.state = CommandState::Done;
        self.unsettled = true;
        Ok(self.tx.save_command(&command).await?)
    }

    /// Stops all that is queued or running, apart from the freeing of locks. Returns how many commands that were.
    pub async fn cancel_all(&mut self) -> Result<usize> {
        let mut commands = self.commands().await?;
        commands.retain(|command| command.document.name() != CommandName::Unlock);
        let count = commands.len();
        self.notice(Notice::Cancelled { commands: count }).await?;
        for command in commands {
            self.stop(command, Stop::Cancelled).await?;
        }
        Ok(count)
    }

    /// Stops a command: at once as far as it has not begun, and otherwise when its workers have answered.
    pub async fn stop(&mut self, mut command: Command, why: Stop) -> Result<()> {
        command.document.stop = Some(why);
        if why == Stop::Cancelled && command.document.origin == Origin::Turn {
            self.forfeit_turn().await?;
        }
        if command.state == CommandState::Queued {
            return self.end(command).await;
        }
        self.tx.save_command(&command).await?;
        for task in self.tx.withdraw_runs(command.id).await? {
            if let Task::Run(id) = task {
                let run: Run = self.tx.run(id).await?;
                self.end_run(
                    &mut command,
                    &run,
                    Conclusion::Cancelled {
                        output: String::new(),
                    }
                    .into(),
                )
                .await?;
            }
        }
        self.tx.cancel_work(command.id).await?;
        if command.state == CommandState::Active && command.document.setup.is_some() {
            self.go_on(command).await?;
        }
        Ok(())
    }

    pub async fn records(&mut self) -> Result<Vec<Record>> {
        Ok(self.tx.projects().await?)
    }

    /// The records that belong to this head and base branch.
    pub async fn records_for(&mut self, pull: &PullRequest) -> Result<Vec<Record>> {
        Ok(self
            .records()
            .await?
            .into_iter()
            .filter(|record| record.subject.is_for(pull))
            .collect())
    }

    pub async fn record(&mut self, project: &ProjectId) -> Result<Option<Record>> {
        Ok(self.tx.project(project).await?)
    }

    pub async fn save(&mut self, record: &Record) -> Result<()> {
        let bundle = record.standing.plan().map(|plan| plan.bundle.as_str());
        Ok(self
            .tx
            .save_project(record.subject.id(), bundle, record)
            .await?)
    }

    pub async fn send(&mut self, message: Message) -> Result<()> {
        Ok(self.tx.enqueue(message.on(&self.id())).await?)
    }

    pub async fn notice(&mut self, notice: Notice) -> Result<()> {
        let reporter = &self.engine.reporter;
        self.comment(None, |limits| {
            reporter.fit(reporter.notice(&notice), limits)
        })
        .await
        .map(drop)
    }

    /// Posts a text in as many comments as it needs and may have. Returns the id that marks them.
    pub async fn comment(
        &mut self,
        publishes: Option<CommandId>,
        write: impl FnOnce(Limits) -> Pieces,
    ) -> Result<Uuid> {
        let (text, whole_id, pull) = (Uuid::new_v4(), Uuid::new_v4(), self.id());
        if !pull.exists_on_forge() {
            return Ok(text);
        }
        let Pieces { comments, whole } = write(Limits {
            bytes: self.engine.traits(&pull.repo)?.comment_limit,
            comments: self.engine.settings.comments.max_comments_per_command,
            whole_url: &self.engine.log_url(whole_id),
        });
        if let Some(whole) = whole {
            self.tx.put_log(whole_id, whole.as_bytes()).await?;
        }
        let last = comments.len() - 1;
        for (piece, body) in comments.into_iter().enumerate() {
            let publishes = publishes.filter(|_| piece == last);
            self.send(Message::Comment {
                body,
                mark: Mark { text, piece },
                publishes,
            })
            .await?;
        }
        Ok(text)
    }
}
