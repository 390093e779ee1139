//! Words the model's notices and results, and puts them in the outbox.

use anyhow::Result;
use landfall_core::{Locking, comment::CommandName};
use landfall_model::{Command, CommandId, Mark, Message, Notice, Results, Run};
use landfall_report::{Entry, Limits, Pieces, Report};
use landfall_store::Work;
use uuid::Uuid;

use super::ScopeTx;
use crate::queue;

impl ScopeTx<'_> {
    pub(super) async fn post_notice(&mut self, notice: &Notice) -> Result<()> {
        let reporter = self.engine.reporter(self.state.id().repo());
        let mut text = reporter.notice(notice);
        match notice {
            Notice::Closed { .. } => {
                let files = self.db.state_files().await?;
                let urls: Vec<_> = files
                    .iter()
                    .map(|file| self.engine.links.state(self.state.id(), &file.name))
                    .collect();
                if !urls.is_empty() {
                    text += &reporter.kept_states(&urls);
                }
            }
            Notice::Failed(command, _) => tracing::info!(%command, "came to nothing: {text}"),
            _ => {}
        }
        let is_urgent = matches!(
            notice,
            Notice::Unlocked { .. } | Notice::Closed { .. } | Notice::Cancelled { .. }
        );
        self.post(None, is_urgent, |limits| reporter.fit(text, limits))
            .await?;
        Ok(())
    }

    pub(super) async fn post_results(&mut self, results: Results) -> Result<()> {
        let Results {
            command,
            title,
            runs,
            edges,
            unplanned,
            publishes,
        } = results;
        let reporter = self.engine.reporter(self.state.id().repo());
        let request = command.spec.request();
        let is_verbose =
            title == command.spec.name() && request.is_some_and(|request| request.verbose);
        let report = Report {
            command: title,
            log: is_verbose.then(|| verbose_log(&command, &runs)),
            entries: runs.into_iter().filter_map(|run| self.entry(run)).collect(),
            deleted: match command.phase.running() {
                Some(running) if title == CommandName::Plan => &running.setup.deleted,
                _ => &[],
            },
            edges,
            unplanned,
        };
        let except = self
            .post(publishes.then_some(command.id), false, |limits| {
                reporter.results(&report, limits)
            })
            .await?;
        // An earlier comment may hold the only copy of an excluded project's plan.
        if self.engine.settings.pulls.hide_prev_plan_comments
            && request.is_none_or(|it| it.excluded.is_empty())
        {
            // After the result and not before, so that the result does not wait for it.
            let mut words = vec![reporter.title(title).to_owned()];
            let targets = request.iter().flat_map(|it| &it.targets);
            words.extend(targets.filter_map(|it| Some(it.dir.as_ref()?.to_string())));
            self.enqueue(Message::Hide { words, except }).await?;
        }
        Ok(())
    }

    fn entry(&self, run: Run) -> Option<Entry> {
        let result = run.result?;
        let snapshot = &run.request.project;
        let links = &self.engine.links;
        let made_by = result.made_by(run.id);
        let is_locked = snapshot.project.locking == Locking::OnPlan;
        Some(Entry {
            project: snapshot.id().clone(),
            conclusion: result.conclusion,
            reasons: snapshot.reasons.clone(),
            choice: result.details.choice,
            extra_args: match run.request.kind.command() {
                CommandName::Plan => snapshot.extra_args.clone(),
                _ => vec![],
            },
            notes: result.details.notes,
            findings: result.details.findings,
            log_url: result.details.has_log.then(|| links.log(made_by)),
            lock_url: is_locked.then(|| links.lock(self.state.id().repo(), snapshot.id())),
        })
    }

    /// Posts a text in as many comments as it needs and may have. Returns the id that marks them.
    async fn post(
        &mut self,
        publishes: Option<CommandId>,
        is_urgent: bool,
        write: impl FnOnce(Limits) -> Pieces,
    ) -> Result<Uuid> {
        let text = Uuid::new_v4();
        let whole_log = Uuid::new_v4();
        let Pieces { comments, whole } = write(Limits {
            bytes: self
                .engine
                .forge(self.state.id().repo())?
                .capabilities()
                .comment_limit,
            comments: self.engine.settings.comments.max_comments_per_command,
            whole_url: &self.engine.links.log(whole_log),
        });
        if let Some(whole) = whole {
            self.db.put_log(whole_log, whole.as_bytes()).await?;
        }
        let last = comments.len() - 1;
        for (piece, body) in comments.into_iter().enumerate() {
            let publishes = if piece == last { publishes } else { None };
            let comment = Message::Comment {
                body,
                mark: Mark { text, piece },
                publishes,
            };
            let work = queue::work(self.engine, self.state.id(), comment);
            self.db.enqueue(Work { is_urgent, ..work }).await?;
        }
        Ok(text)
    }
}

fn verbose_log(command: &Command, runs: &[Run]) -> String {
    let spec = &command.spec;
    let mut lines = vec![format!(
        "command {}: {}, asked for by {}",
        command.id,
        spec.name(),
        spec.user
    )];
    if let Some(running) = command.phase.running() {
        let revision = &running.setup.revision;
        lines.push(format!(
            "head {}, base {}, checked out {}",
            revision.head, revision.base, revision.commit
        ));
    }
    for run in runs {
        let phases = run.result.iter().flat_map(|result| &result.details.phases);
        let phases: Vec<_> = phases
            .map(|it| format!("{} {} ms", it.phase, it.millis))
            .collect();
        lines.push(format!("{}: {}", run.project(), phases.join(", ")));
    }
    lines.join("\n")
}
