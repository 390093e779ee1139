//! A pull request's projects: where each stands, and which of them can be read as one.

use std::collections::{BTreeMap, HashMap};

use landfall_core::{
    ProjectId, Scope, Sha,
    outcome::{Action, PlanSummary},
};
use landfall_model::{
    AuditAction, AuditEntry, Command, Conclusion, Outcome, ProjectState, PullProject, Run, RunId,
    Stop, Stored,
    standing::{Group, Standing, Summary, Wait},
};
use landfall_report::{Entry, Reporter};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Problem, site::Visit, views::parts::*};

const MOST_DESTROYS: usize = 10;
/// Of an error that `init` prints before the one that says what is wrong.
const PREAMBLE: &str = "encountered problems during initiali";

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PullProject")]
pub struct Member {
    pub project: ProjectLink,
    pub status: Status,
    /// Where it stands and what it waits for, in words.
    pub standing: Option<String>,
    /// What somebody has to do next.
    pub next: Option<String>,
    /// Why it is part of the pull request.
    pub reasons: Vec<String>,
    /// The places in this list of the projects that it depends on.
    pub upstream: Vec<usize>,
    /// Its latest plan or apply.
    pub run: Option<String>,
    /// The run that shows its plan.
    pub plan: Option<String>,
    pub counts: Tally,
    /// Its error, and the policies and checks that have failed.
    pub problems: Vec<String>,
    /// The first few of what its plan destroys or replaces.
    pub destroys: Vec<String>,
    pub more_destroys: usize,
    /// The values in which it departs from the plans that are otherwise like it.
    pub odd_values: Vec<String>,
}

/// The last plan and the last apply of a project.
#[derive(Default)]
struct Last {
    plan: Option<AuditEntry>,
    latest: Option<AuditEntry>,
    was_applied: bool,
}

impl Last {
    fn is_of(&self, head: &Sha) -> bool {
        self.latest
            .iter()
            .any(|it| it.commit.as_ref() == Some(head))
    }

    /// Otherwise these runs are of an earlier commit, or no longer count.
    fn still_tells_of(&self, project: &PullProject) -> bool {
        match project.state() {
            ProjectState::Unplanned
            | ProjectState::Superseded
            | ProjectState::Planning
            | ProjectState::Closed => false,
            // A plan may fail before it has a run, as in a hook.
            ProjectState::PlanFailed { .. } => self
                .plan
                .iter()
                .all(|it| !matches!(it.outcome, Some(Outcome::Changes | Outcome::NoChanges))),
            _ => true,
        }
    }
}

/// Projects that are shown as one.
#[derive(Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Row {
    pub places: Vec<usize>,
    /// Where they stand, if each says that of other projects.
    #[serde(skip)]
    pub standing: Option<String>,
    /// What somebody has to do next for just these, in Markdown.
    #[serde(skip)]
    pub next: Option<String>,
}

/// Of the rows, what needs attention comes first.
pub async fn load(
    visit: &Visit,
    stored: &Stored,
    summary: Option<&Summary>,
) -> Result<(Vec<Member>, Vec<Row>), Problem> {
    let (queries, scope) = (visit.engine.queries(), stored.tracked.scope());
    let mut last = BTreeMap::<ProjectId, Last>::new();
    for entry in queries.last_runs(&scope.id()).await? {
        let Some(project) = entry.project.clone() else {
            continue;
        };
        let last = last.entry(project).or_default();
        if entry.action == AuditAction::Plan {
            last.plan = Some(entry.clone());
        }
        last.was_applied |= entry.action == AuditAction::Apply;
        last.latest = Some(entry);
    }
    last.retain(|id, last| match stored.projects.get(id) {
        Some(it) if scope.is_open_pull() => it.snapshot().is_for(scope) && last.still_tells_of(it),
        Some(_) => true,
        // A scope that has ended forgets its projects, so their last runs stand in, unless a push took them back.
        None => !scope.is_open_pull() && (last.was_applied || last.is_of(scope.head())),
    });
    let entries = last
        .values()
        .flat_map(|it| it.plan.iter().chain(&it.latest));
    let ids: Vec<_> = entries.filter_map(|it| it.run).collect();
    let runs: HashMap<_, _> = queries
        .runs(&ids)
        .await?
        .into_iter()
        .map(|it| (it.id, it))
        .collect();
    for id in stored.projects.keys() {
        last.entry(id.clone()).or_default();
    }
    let reporter = visit.engine.reporter(scope.repo());
    let groups = summary.iter().flat_map(|it| &it.groups);
    let standings = groups.flat_map(|group| group.projects.iter().map(move |id| (id, group)));
    let list = List {
        stored,
        reporter: &reporter,
        summary,
        runs,
        standings: standings.collect(),
        places: last.keys().zip(0..).collect(),
    };
    let mut members: Vec<_> = last
        .iter()
        .map(|(id, last)| list.member(id, last))
        .collect();
    let entry = |(id, last): (&ProjectId, &Last)| list.entry(id, last);
    let entries: Vec<_> = last.iter().map(entry).collect();
    let alike = tokio::task::spawn_blocking(move || landfall_report::alike(&entries));
    let ids: Vec<_> = last.keys().collect();
    let group_of = |place: usize| list.standings.get(ids[place]).copied();
    let alike = alike.await.map_err(anyhow::Error::from)?;
    let groups = group(&mut members, alike, |place| {
        group_of(place).map(|it| &it.projects[0])
    });
    let differ = |places: &[usize]| {
        places
            .iter()
            .any(|&it| members[it].standing != members[places[0]].standing)
    };
    let row = |places: Vec<usize>| Row {
        next: list.next(places.iter().map(|&it| ids[it].clone()).collect()),
        standing: group_of(places[0])
            .filter(|_| differ(&places))
            .map(|it| plain(&reporter.stands(it))),
        places,
    };
    let rows = groups.into_iter().map(row).collect();
    Ok((members, rows))
}

struct List<'a> {
    stored: &'a Stored,
    reporter: &'a Reporter,
    runs: HashMap<RunId, Run>,
    summary: Option<&'a Summary>,
    standings: BTreeMap<&'a ProjectId, &'a Group>,
    places: BTreeMap<&'a ProjectId, usize>,
}

impl List<'_> {
    fn run(&self, entry: Option<&AuditEntry>) -> Option<&Run> {
        self.runs.get(&entry?.run?)
    }

    fn conclusion(&self, entry: Option<&AuditEntry>) -> Option<&Conclusion> {
        Some(&self.run(entry)?.result.as_ref()?.conclusion)
    }

    /// `projects` stand alike.
    fn next(&self, projects: Vec<ProjectId>) -> Option<String> {
        let group = *self.standings.get(projects.first()?)?;
        let part = Group {
            projects,
            standing: group.standing.clone(),
            upstream: group.upstream.clone(),
            ..*group
        };
        self.reporter.next_for(&part, self.summary)
    }

    /// As the plan's comment has it.
    fn entry(&self, id: &ProjectId, last: &Last) -> Entry {
        let run = self.run(last.plan.as_ref());
        let Some((run, result)) = run.and_then(|it| Some((it, it.result.as_ref()?))) else {
            return Entry::new(id.clone(), Conclusion::cancelled());
        };
        Entry {
            choice: result.details.choice.clone(),
            extra_args: run.request.project.extra_args.clone(),
            ..Entry::new(id.clone(), result.conclusion.clone())
        }
    }

    fn member(&self, id: &ProjectId, last: &Last) -> Member {
        let scope = self.stored.tracked.scope();
        let project = self.stored.projects.get(id);
        let standing = self.standings.get(id);
        let status = match (
            project,
            last.latest.as_ref().map(|it| (it.action, it.outcome)),
        ) {
            _ if standing.is_some_and(|it| it.standing == Standing::Planning) => Status::Running,
            (Some(project), _) if *project.state() != ProjectState::Closed => {
                status_of(project, scope)
            }
            (_, Some((AuditAction::Apply, Some(Outcome::Succeeded)))) => Status::Applied,
            (_, Some((_, Some(outcome)))) => outcome.into(),
            _ => Status::NotPlanned,
        };
        let is_cancelled = |it: &Command| it.phase.is_active() && it.stop == Some(Stop::Cancelled);
        let status = match status {
            Status::Running if self.stored.commands.iter().any(is_cancelled) => Status::Cancelling,
            other => other,
        };
        let left = project
            .filter(|it| it.is_leftover() && scope.pull().is_some())
            .map(|_| match scope.is_merged() {
                true => "Merged, and not applied".to_owned(),
                false => "Applied, and never merged".to_owned(),
            });
        let plan = self
            .conclusion(last.plan.as_ref())
            .and_then(Conclusion::summary);
        let mut problems = Vec::from_iter(
            self.conclusion(last.latest.as_ref())
                .and_then(|it| self.error(it)),
        );
        let policies = project
            .and_then(PullProject::plan)
            .into_iter()
            .flat_map(|it| &it.policies);
        let waits_for_policies =
            standing.is_none_or(|it| it.standing == Standing::Waits(Wait::Policies));
        problems.extend(
            policies
                .filter(|it| !it.passed && waits_for_policies)
                .map(|it| format!("The policy set {} has failed", it.set)),
        );
        problems.extend(plan.into_iter().flat_map(failed_checks));
        let changes = plan.into_iter().flat_map(|it| &it.changes);
        let mut destroys = changes.filter(|it| it.action <= Action::Replace);
        Member {
            project: ProjectLink::new(scope.repo(), id),
            status,
            standing: standing.map(|it| self.words(it, project)).or(left),
            next: self.next(vec![id.clone()]).as_deref().map(plain),
            reasons: project
                .into_iter()
                .flat_map(|it| &it.snapshot().reasons)
                .map(|it| plain(it))
                .collect(),
            upstream: project
                .into_iter()
                .flat_map(PullProject::upstream)
                .filter_map(|it| self.places.get(it).copied())
                .collect(),
            run: self.run(last.latest.as_ref()).map(|it| it.id.to_string()),
            plan: plan
                .and(self.run(last.plan.as_ref()))
                .map(|it| it.id.to_string()),
            counts: Tally(last.plan.as_ref().and_then(|it| it.counts)),
            problems,
            destroys: Vec::from_iter(
                destroys
                    .by_ref()
                    .take(MOST_DESTROYS)
                    .map(|it| it.address.clone()),
            ),
            more_destroys: destroys.count(),
            odd_values: vec![],
        }
    }

    /// A group names all that any of its projects waits for, and this names only the project's own.
    fn words(&self, group: &Group, project: Option<&PullProject>) -> String {
        let own = project.into_iter().flat_map(PullProject::upstream);
        plain(
            &self.reporter.stands(&Group {
                standing: group.standing.clone(),
                projects: vec![],
                upstream: own
                    .filter(|it| group.upstream.contains(it))
                    .cloned()
                    .collect(),
                ..*group
            }),
        )
    }

    fn error(&self, conclusion: &Conclusion) -> Option<String> {
        match conclusion {
            // Terraform's own words say more than its exit status.
            Conclusion::Errored { error, output } => {
                let own = output
                    .lines()
                    .filter_map(|line| line.find("Error: ").map(|at| &line[at..]))
                    .find(|it| !it.contains(PREAMBLE));
                Some(own.unwrap_or(error).to_owned())
            }
            Conclusion::Refused(refusal) => Some(plain(&self.reporter.refusal(refusal))),
            _ => None,
        }
    }
}

fn failed_checks(plan: &PlanSummary) -> impl Iterator<Item = String> {
    let failed = plan
        .warnings
        .iter()
        .filter(|it| it.title.starts_with("Check block assertion failed"));
    failed.map(|it| format!("A check has failed: {}", it.detail))
}

fn status_of(project: &PullProject, scope: &Scope) -> Status {
    if project.is_interrupted() && project.plan().is_none() {
        return Status::Interrupted;
    }
    if project.outdated().is_some() || !project.snapshot().is_for(scope) {
        return Status::Outdated;
    }
    let is_narrowed = project.snapshot().narrowing().is_some();
    match project.state() {
        ProjectState::Unplanned => Status::NotPlanned,
        ProjectState::Superseded => Status::Outdated,
        ProjectState::Planning | ProjectState::Applying(_) => Status::Running,
        ProjectState::InLine(_) => Status::InLine,
        ProjectState::AwaitsUpstream => Status::AwaitsUpstream,
        ProjectState::PlanFailed {
            was_cancelled: true,
        } => Status::Cancelled,
        ProjectState::PlanFailed { .. }
        | ProjectState::Retryable(_)
        | ProjectState::Spent { .. }
        | ProjectState::Shadowed(None) => Status::Failed,
        ProjectState::Planned(_) | ProjectState::Applied(_) if is_narrowed => Status::Narrowed,
        ProjectState::Planned(plan) if !plan.outline.has_changes => Status::NoChanges,
        ProjectState::Planned(_) | ProjectState::Shadowed(_) => Status::Planned,
        ProjectState::Applied(_) => Status::Applied,
        ProjectState::Discarded => Status::Discarded,
        ProjectState::Skipped { .. } => Status::Skipped,
        ProjectState::Closed => Status::Closed,
    }
}

impl Member {
    fn urgency(&self) -> u8 {
        match self.status {
            Status::Failed | Status::Interrupted => 0,
            Status::Applied | Status::NoChanges | Status::Skipped if self.problems.is_empty() => 5,
            _ if !self.destroys.is_empty() => 1,
            _ if !self.problems.is_empty() => 2,
            _ if !self.odd_values.is_empty() => 3,
            _ => 4,
        }
    }
}

/// Plans that are alike stay together as long as they stand alike. Among equals the rare come first.
/// `stands_like` is the same for those that differ at most in which projects they wait for.
fn group<K: Ord>(
    members: &mut [Member],
    alike: Vec<Vec<(usize, Vec<String>)>>,
    stands_like: impl Fn(usize) -> Option<K>,
) -> Vec<Vec<usize>> {
    let mut groups = Vec::new();
    for plans in alike {
        let mut parts = BTreeMap::<_, Vec<usize>>::new();
        for (place, odd_values) in plans {
            let member = &mut members[place];
            if member.plan.is_some() {
                member.odd_values = odd_values;
            }
            let counts = member.counts.0.map(|it| (it.add, it.change, it.destroy));
            let key = (
                member.status,
                counts,
                stands_like(place).ok_or_else(|| member.standing.clone()),
                member.problems.clone(),
                member.odd_values.clone(),
            );
            parts.entry(key).or_default().push(place);
        }
        groups.extend(parts.into_values());
    }
    groups.sort_by_key(|it| (members[it[0]].urgency(), it.len()));
    groups
}
