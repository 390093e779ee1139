use askama::{Template, filters::HtmlSafe};
use landfall_core::{
    outcome::PhaseTime,
    upgrade::{Since, Upgrade},
};
use landfall_engine::{Engine, queries::FoundRun};
use landfall_model::{AuditAction, Conclusion, Outcome, RunId, RunState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::*;
use crate::{
    Problem, ansi, jobs,
    site::{View, Visit},
};

/// About 150,000 lines of a plan. A longer log comes in parts.
const MOST_BYTES: usize = 16 << 20;

/// A run and its log. Its id is unguessable, and opens it without a sign-in.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "run.html")]
pub struct Run {
    id: String,
    /// Absent for a hook's log and for the whole text of a long comment.
    run: Option<Facts>,
    log: Log,
}

#[derive(Deserialize, JsonSchema)]
pub struct Which {
    id: String,
    /// The `next` of the log's part before.
    from: Option<i64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Log {
    /// With the terminal's colour codes.
    pub text: String,
    /// The `from` that gives what follows.
    next: i64,
    /// Nothing follows, now or later.
    ended: bool,
    /// More is stored than one reply holds.
    pub cut: bool,
}

impl Log {
    pub async fn read(engine: &Engine, id: RunId, mut next: i64) -> Result<Self, Problem> {
        let mut bytes = Vec::new();
        loop {
            let page = engine.queries().log(id, next).await?;
            let is_at_end = page.ended || std::mem::replace(&mut next, page.next) == page.next;
            bytes.extend(page.bytes);
            if is_at_end || bytes.len() >= MOST_BYTES {
                let text = String::from_utf8_lossy(&bytes).into_owned();
                return Ok(Self {
                    text,
                    next: page.next,
                    ended: page.ended,
                    cut: !is_at_end,
                });
            }
        }
    }

    fn html(&self) -> String {
        ansi::to_html(&self.text)
    }
}

#[derive(Serialize, JsonSchema, Template)]
#[schemars(rename = "RunFacts")]
#[template(path = "parts/run.html")]
pub struct Facts {
    #[serde(skip)]
    id: RunId,
    action: AuditAction,
    pub status: Status,
    project: ProjectLink,
    pull: ScopeLink,
    actor: String,
    commit: Commit,
    /// Why the project is part of the pull request.
    reasons: Vec<String>,
    queued_at: Time,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    release: Option<String>,
    /// Why that release was chosen.
    why: Option<String>,
    /// The versions that a pull request's plan moves.
    upgrades: Vec<Upgrade>,
    counts: Tally,
    /// Why it failed or was refused.
    error: Option<String>,
    phases: Vec<PhaseTime>,
    /// Its page on HCP Terraform, if it ran there.
    remote_url: Option<String>,
    #[serde(skip)]
    pub has_plan: bool,
    #[serde(skip)]
    pub shows_plan: bool,
    #[serde(skip)]
    is_signed_in: bool,
}

impl HtmlSafe for Facts {}

impl Facts {
    pub async fn find(visit: &Visit, id: RunId) -> Result<Option<Self>, Problem> {
        let Some(found) = visit.engine.queries().run(id).await? else {
            return Ok(None);
        };
        let FoundRun {
            run,
            command,
            started_at,
            finished_at,
            published_at,
        } = found;
        let snapshot = &run.request.project;
        let repo = command.scope.repo();
        let conclusion = run.result.as_ref().map(|it| &it.conclusion);
        let details = run.result.as_ref().map(|it| &it.details);
        let choice = details.and_then(|it| it.choice.as_ref());
        // From the end of this run until the comment had arrived, which includes waiting for the command's other runs.
        let report = published_at
            .zip(finished_at)
            .and_then(|(published, ended)| u64::try_from(published - ended).ok());
        let report = report.map(|millis| PhaseTime {
            phase: "report".into(),
            millis,
        });
        Ok(Some(Self {
            id,
            action: (&run.request.kind).into(),
            status: match (run.state, conclusion) {
                (RunState::Waiting | RunState::Queued, _) => Status::Queued,
                (RunState::Started, _) => Status::Running,
                (RunState::Done, Some(conclusion)) => Outcome::from(conclusion).into(),
                (RunState::Done, None) => Status::Skipped,
            },
            project: ProjectLink::new(repo, snapshot.id()),
            pull: (&command.scope.id()).into(),
            actor: command.actor().to_owned(),
            commit: (&snapshot.head).into(),
            reasons: snapshot
                .reasons
                .iter()
                .map(|reason| plain(reason))
                .collect(),
            queued_at: run.created_at.into(),
            started_at: started_at.map(Into::into),
            finished_at: finished_at.map(Into::into),
            release: choice.map(|choice| choice.release.to_string()),
            why: choice.map(|choice| plain(&choice.why)),
            upgrades: details.map_or(vec![], |it| it.upgrades.clone()),
            counts: Tally(conclusion.and_then(|it| it.summary()?.counts)),
            error: match conclusion {
                Some(Conclusion::Errored { error, .. }) => Some(error.clone()),
                Some(Conclusion::Refused(refusal)) => {
                    Some(visit.engine.reporter(repo).refusal(refusal))
                }
                _ => None,
            },
            phases: details
                .into_iter()
                .flat_map(|it| it.phases.clone())
                .chain(report)
                .collect(),
            remote_url: details.and_then(|it| web_address(it.remote_url.as_ref()?)),
            has_plan: conclusion.is_some_and(|it| it.summary().is_some()),
            shows_plan: false,
            is_signed_in: visit.viewer.is_some(),
        }))
    }

    pub fn title(&self) -> String {
        format!("{} of {}", words(self.action), self.project.label())
    }

    fn is_unfinished(&self) -> bool {
        matches!(self.status, Status::Queued | Status::Running)
    }

    /// Each phase's name and duration, with where its bar starts and how long it is, in percent.
    fn bars(&self) -> Vec<(&str, String, f64, f64)> {
        let total = self
            .phases
            .iter()
            .map(|it| it.millis as f64)
            .sum::<f64>()
            .max(1.0);
        let mut end = 0.0;
        let bars = self.phases.iter().map(|PhaseTime { phase, millis }| {
            let duration = match millis {
                ..1000 => format!("{millis} ms"),
                1000..120_000 => format!("{:.1} s", *millis as f64 / 1000.0),
                _ => format!("{} min", millis / 60_000),
            };
            let share = 100.0 * *millis as f64 / total;
            end += share;
            (phase.as_str(), duration, end - share, share)
        });
        bars.collect()
    }
}

impl Run {
    fn is_live(&self) -> bool {
        !self.log.cut
            && self
                .run
                .as_ref()
                .map_or(!self.log.ended, Facts::is_unfinished)
    }
}

impl View for Run {
    type Parameters = Which;

    async fn load(visit: &Visit, which: Which) -> Result<Self, Problem> {
        let id = which.id.parse().map_err(|_| jobs::missing())?;
        // In this order, a run that is seen to have ended comes with all of its log.
        let run = Facts::find(visit, id).await?;
        let log = Log::read(&visit.engine, id, which.from.unwrap_or(0)).await?;
        if run.is_none() && log.next == 0 {
            Err(jobs::missing())
        } else {
            Ok(Self {
                id: id.to_string(),
                run,
                log,
            })
        }
    }

    fn title(&self) -> String {
        self.run.as_ref().map_or("Log".to_owned(), Facts::title)
    }
}
