//! What stands above a run's log and its plan.

use askama::{Template, filters::HtmlSafe};
use landfall_core::{
    comment::CommandName,
    outcome::{PhaseTime, PlanSummary, Warning},
    upgrade::{Since, Upgrade},
};
use landfall_engine::queries::{AuditedRun, FoundRun};
use landfall_model::{
    AuditAction, Conclusion, Outcome, Run, RunId, RunKind, RunResult, RunState, Stop,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::outdated::{Outdated, Planned};
use crate::{Problem, site::Visit, views::parts::*};

/// The title of Terraform's and OpenTofu's warning.
const FAILED_CHECK: &str = "Check block assertion failed";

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
    queued_at: Time,
    /// Of its plan, which for an apply is the plan that it was given.
    counts: Tally,
    /// Set for a plan that no longer stands for its pull request.
    outdated: Option<Outdated>,
    /// It is older than `--retention`, so this is what the audit log has of it, and `queued_at` is when it ended.
    pub is_swept: bool,
    #[serde(flatten)]
    details: Details,
    #[serde(skip)]
    pub plan: Option<ItsPlan>,
    #[serde(skip)]
    pub shows_plan: bool,
    #[serde(skip)]
    may_cancel: bool,
}

impl HtmlSafe for Facts {}

/// What goes when the run is swept.
#[derive(Default, Serialize, JsonSchema)]
struct Details {
    /// Why the project is part of the pull request.
    reasons: Vec<String>,
    cancelled_by: Option<String>,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    release: Option<String>,
    /// Why that release was chosen.
    why: Option<String>,
    /// The versions that a pull request's plan moves.
    upgrades: Vec<Upgrade>,
    /// Why it failed or was refused.
    error: Option<String>,
    /// The policy sets that its plan has failed, whether or not their owners have approved since.
    failed_policies: Vec<FailedPolicy>,
    /// The assertions of `check` blocks that its plan has failed.
    failed_checks: Vec<FailedCheck>,
    phases: Vec<PhaseTime>,
    /// Its page on HCP Terraform, if it ran there.
    remote_url: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct FailedPolicy {
    set: String,
    output: String,
}

#[derive(Serialize, JsonSchema)]
struct FailedCheck {
    /// `file:line`.
    place: Option<String>,
    message: String,
}

/// The plan that a run has made or was given.
#[derive(Clone)]
pub struct ItsPlan {
    pub summary: PlanSummary,
    /// The log that has its values, or had.
    pub log: Option<RunId>,
}

impl ItsPlan {
    fn made_in(run: &Run) -> Option<Self> {
        let result = run.result.as_ref()?;
        Some(Self {
            summary: result.conclusion.summary()?.clone(),
            log: Some(result.made_by(run.id)),
        })
    }

    fn on_record(audited: AuditedRun) -> Option<Self> {
        let counted = audited.entry.counts.map(|counts| PlanSummary {
            has_changes: true,
            counts: Some(counts),
            ..PlanSummary::default()
        });
        let summary = audited.plan.or(counted)?;
        Some(Self { summary, log: None })
    }

    async fn of(visit: &Visit, run: &Run) -> Result<Option<Self>, Problem> {
        let Some(given) = run.result.as_ref().and_then(|it| it.details.plan) else {
            return Ok(Self::made_in(run));
        };
        let queries = visit.engine.queries();
        Ok(match queries.run(given).await? {
            Some(found) => Self::made_in(&found.run),
            None => queries.audited_run(run.id).await?.and_then(Self::on_record),
        })
    }
}

impl Details {
    fn new(visit: &Visit, found: &FoundRun) -> Self {
        let reasons = found.run.request.project.reasons.iter();
        let known = Self {
            reasons: reasons.map(|reason| plain(reason)).collect(),
            started_at: found.started_at.map(Into::into),
            finished_at: found.finished_at.map(Into::into),
            ..Self::default()
        };
        let Some(RunResult {
            conclusion,
            details,
        }) = &found.run.result
        else {
            return known;
        };
        // From the end of this run until the comment had arrived, which includes waiting for the command's other runs.
        let report = (found.published_at.zip(found.finished_at))
            .and_then(|(published, ended)| u64::try_from(published - ended).ok());
        let report = report.map(|millis| PhaseTime {
            phase: "report".into(),
            millis,
        });
        let choice = details.choice.as_ref();
        let policies = details.policies.iter().filter(|it| !it.passed);
        let warnings = conclusion.summary().into_iter().flat_map(|it| &it.warnings);
        let failed_check = |it: &Warning| {
            (it.title == FAILED_CHECK).then(|| FailedCheck {
                place: it.place.clone(),
                message: it.detail.clone(),
            })
        };
        Self {
            release: choice.map(|choice| choice.release.to_string()),
            why: choice.map(|choice| plain(&choice.why)),
            upgrades: details.upgrades.clone(),
            error: match conclusion {
                Conclusion::Errored { error, .. } => Some(error.clone()),
                Conclusion::Refused(refusal) => {
                    let reporter = visit.engine.reporter(found.command.scope.repo());
                    Some(reporter.refusal(refusal))
                }
                _ => None,
            },
            failed_policies: Vec::from_iter(policies.map(|it| FailedPolicy {
                set: it.set.clone(),
                output: it.output.clone(),
            })),
            failed_checks: warnings.filter_map(failed_check).collect(),
            phases: details.phases.iter().cloned().chain(report).collect(),
            remote_url: details.remote_url.as_deref().and_then(web_address),
            ..known
        }
    }
}

impl Facts {
    pub async fn find(visit: &Visit, id: RunId) -> Result<Option<Self>, Problem> {
        let queries = visit.engine.queries();
        if let Some(found) = queries.run(id).await? {
            return Self::of_run(visit, found).await.map(Some);
        }
        match queries.audited_run(id).await? {
            Some(audited) => Self::of_swept(visit, id, audited).await,
            None => Ok(None),
        }
    }

    async fn of_run(visit: &Visit, found: FoundRun) -> Result<Self, Problem> {
        let FoundRun { run, command, .. } = &found;
        let scope = command.scope.id();
        let status = match (run.state, &run.result) {
            (RunState::Done, Some(result)) => Outcome::from(&result.conclusion).into(),
            (RunState::Done, None) => Status::Skipped,
            _ if found.stop == Some(Stop::Cancelled) => Status::Cancelling,
            (RunState::Waiting | RunState::Queued, _) => Status::Queued,
            (RunState::Started, _) => Status::Running,
        };
        let plans = matches!(
            run.request.kind,
            RunKind::Plan { .. }
                | RunKind::Replan
                | RunKind::PreviewInLine { .. }
                | RunKind::Shadow
        );
        let outdated = match &run.result {
            Some(result) if plans && run.state == RunState::Done => {
                let planned = Planned {
                    made_by: result.made_by(run.id),
                    at: run.created_at,
                    has_plan: result.conclusion.summary().is_some(),
                    scope: &scope,
                    project: run.project(),
                };
                Outdated::find(visit, planned).await?
            }
            _ => None,
        };
        let plan = ItsPlan::of(visit, run).await?;
        Ok(Self {
            id: run.id,
            action: (&run.request.kind).into(),
            status,
            project: ProjectLink::new(scope.repo(), run.project()),
            pull: (&scope).into(),
            actor: command.actor().to_owned(),
            commit: (&run.request.project.head).into(),
            queued_at: run.created_at.into(),
            counts: Tally(plan.as_ref().and_then(|it| it.summary.counts)),
            outdated,
            is_swept: false,
            details: Details {
                cancelled_by: (found.cancelled_by.clone())
                    .filter(|_| matches!(status, Status::Cancelling | Status::Cancelled)),
                ..Details::new(visit, &found)
            },
            plan,
            shows_plan: false,
            may_cancel: matches!(status, Status::Queued | Status::Running)
                && visit.may(scope.repo(), CommandName::Cancel).await?,
        })
    }

    async fn of_swept(visit: &Visit, id: RunId, run: AuditedRun) -> Result<Option<Self>, Problem> {
        let entry = run.entry.clone();
        let (Some(scope), Some(project), Some(commit)) = (entry.scope, entry.project, entry.commit)
        else {
            return Ok(None);
        };
        let planned = Planned {
            made_by: id,
            at: entry.at,
            has_plan: entry.counts.is_some(),
            scope: &scope,
            project: &project,
        };
        let outdated = match entry.action {
            AuditAction::Plan => Outdated::find(visit, planned).await?,
            _ => None,
        };
        let plan = ItsPlan::on_record(run);
        Ok(Some(Self {
            id,
            action: entry.action,
            status: entry.outcome.map_or(Status::Interrupted, Into::into),
            project: ProjectLink::new(scope.repo(), &project),
            pull: (&scope).into(),
            actor: entry.actor,
            commit: (&commit).into(),
            queued_at: entry.at.into(),
            counts: Tally(plan.as_ref().and_then(|it| it.summary.counts)),
            outdated,
            is_swept: true,
            details: Details::default(),
            plan,
            shows_plan: false,
            may_cancel: false,
        }))
    }

    pub fn title(&self) -> String {
        format!("{} of {}", words(self.action), self.project.label())
    }

    pub fn is_unfinished(&self) -> bool {
        matches!(
            self.status,
            Status::Queued | Status::Running | Status::Cancelling
        )
    }

    /// An apply that may have done only a part of its plan.
    fn fell_short(&self) -> bool {
        self.action == AuditAction::Apply && self.plan.is_some() && self.status != Status::Succeeded
    }

    /// Each phase's name and duration, with where its bar starts and how long it is, in percent.
    fn bars(&self) -> Vec<(&str, String, f64, f64)> {
        let total = self
            .details
            .phases
            .iter()
            .map(|it| it.millis as f64)
            .sum::<f64>()
            .max(1.0);
        let mut end = 0.0;
        let bars = self
            .details
            .phases
            .iter()
            .map(|PhaseTime { phase, millis }| {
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
