//! What a change reaches, and which of those projects a command works on.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use landfall_core::{
    ProjectId, Sha,
    comment::{CommandName, Repair, Request, Target},
};

use crate::{
    CommandKind, CommandSpec, Presence, ProjectSnapshot, ProjectState, PullProject, Refusal, Rules,
    asks_to_destroy, flow::recheck,
};

pub type Projects = BTreeMap<ProjectId, PullProject>;

/// One look at all that a pull request's head reaches.
#[derive(Debug, Clone)]
pub struct Survey {
    /// The tip of the base branch.
    pub base: Sha,
    /// Those that the change reaches, and then the others that are on record.
    pub projects: Vec<Surveyed>,
    /// The projects that the change deletes and whose states may hold something, as they were before it.
    pub deleted: Vec<Arc<ProjectSnapshot>>,
}

#[derive(Debug, Clone)]
pub struct Surveyed {
    /// For a project that was applied and has left the change, it is what undoes that.
    pub snapshot: Arc<ProjectSnapshot>,
    pub is_reached: bool,
    /// Applied projects that are gone, and whose state is this one's now.
    pub succeeds: Vec<ProjectId>,
    /// Why it is planned only when a comment says exactly how.
    pub refusal: Option<Refusal>,
}

/// A project that a command works on.
#[derive(Debug, Clone)]
pub struct Pick {
    pub project: Arc<ProjectSnapshot>,
    pub refusal: Option<Refusal>,
}

impl From<Arc<ProjectSnapshot>> for Pick {
    fn from(project: Arc<ProjectSnapshot>) -> Self {
        Self {
            project,
            refusal: None,
        }
    }
}

impl Survey {
    pub fn get(&self, id: &ProjectId) -> Option<&Surveyed> {
        self.projects.iter().find(|it| it.snapshot.id() == id)
    }
}

impl Surveyed {
    /// The pull request is not done until this project is.
    fn is_owed(&self, tracked: &Projects) -> bool {
        let own = tracked.get(self.snapshot.id());
        let was_applied =
            !self.succeeds.is_empty() || own.is_some_and(|own| own.last_change().is_some());
        (self.is_reached || was_applied)
            && !own.is_some_and(|own| own.stays_skipped(&self.snapshot))
    }

    /// An unlisted workspace may be production, so a pull request must first have applied it by name.
    fn is_planned_unnamed(&self, tracked: &Projects) -> bool {
        let own = tracked.get(self.snapshot.id());
        !self.snapshot.is_unlisted
            || !self.is_reached
            || own.is_some_and(|it| it.last_change().is_some())
    }

    fn pick(&self) -> Pick {
        Pick {
            project: self.snapshot.clone(),
            refusal: self.refusal.clone(),
        }
    }
}

/// Whether a command should survey the pull request as it prepares.
pub fn is_due(command: &CommandSpec, rules: &Rules, is_known: bool) -> bool {
    let name = command.name();
    // Hooks may write the configuration, so only the plan's hooks show what a plan would reach.
    let sees_as_a_plan = || rules.pre_hooks(name) == rules.pre_hooks(CommandName::Plan);
    if command.kind == CommandKind::Merge {
        return sees_as_a_plan() || !is_known;
    }
    if command.reverts() || command.is_survey() {
        return true;
    }
    if !command.scope.is_open_pull() || command.is_read_only() {
        return false;
    }
    match name {
        CommandName::Plan | CommandName::Skip => true,
        CommandName::Import | CommandName::State => sees_as_a_plan(),
        CommandName::Apply => !is_known && sees_as_a_plan(),
        _ => false,
    }
}

/// What there is to choose from.
pub struct Candidates<'a> {
    pub tracked: &'a Projects,
    pub survey: Option<&'a Survey>,
    /// What each of the command's targets names. Without targets there is one list: every project
    /// for a drift check, and those that the change reaches for an import or a `state rm`.
    pub named: Vec<Vec<Arc<ProjectSnapshot>>>,
    /// Reads a project on record again, at the command's revision and with the same arguments.
    pub renew: &'a dyn Fn(&Arc<ProjectSnapshot>) -> Arc<ProjectSnapshot>,
}

/// The command's projects, in the order of its comment.
pub fn choose(
    command: &CommandSpec,
    rules: &Rules,
    from: Candidates,
) -> Result<Vec<Pick>, Refusal> {
    let scope = &command.scope;
    let current = |id: &ProjectId| {
        from.tracked
            .get(id)
            .filter(|it| it.snapshot().is_for(scope))
    };
    let owed = || {
        from.survey
            .iter()
            .flat_map(|survey| &survey.projects)
            .filter(|it| it.is_owed(from.tracked))
    };
    let has_targets = !command.targets().is_empty();
    let mut seen = BTreeSet::new();
    let named = from.named.iter().flatten();
    let named: Vec<_> = named.filter(|it| seen.insert(it.id())).collect();
    let mut picks: Vec<Pick> = match (&command.kind, command.name()) {
        (CommandKind::Autoplan, _) => {
            let picks: Vec<_> = owed()
                .filter(|it| it.snapshot.project.autoplan && it.is_planned_unnamed(from.tracked))
                .map(Surveyed::pick)
                .collect();
            match rules.flags().autoplan_max_projects {
                Some(limit) if picks.len() > limit => {
                    return Err(Refusal::TooManyProjects {
                        count: picks.len(),
                        limit,
                    });
                }
                _ => picks,
            }
        }
        (CommandKind::Turn { projects }, _) => {
            let waits = |id: &&ProjectId| {
                from.tracked
                    .get(id)
                    .is_some_and(|it| matches!(it.state(), ProjectState::InLine(_)))
            };
            let pick = |id: &ProjectId| {
                let is_surveyed = from.survey.is_none_or(|survey| survey.get(id).is_some());
                match current(id) {
                    Some(waiting)
                        if is_surveyed || waiting.snapshot().presence != Presence::Head =>
                    {
                        Some((from.renew)(waiting.snapshot()).into())
                    }
                    None if is_surveyed => {
                        owed().find(|it| it.snapshot.id() == id).map(Surveyed::pick)
                    }
                    // It may have gained or lost its name while it waited.
                    _ => owed()
                        .find(|it| {
                            let other = it.snapshot.id();
                            other.has_same_place(id)
                                && !current(other).is_some_and(|it| it.is_attempted(scope))
                        })
                        .map(Surveyed::pick),
                }
            };
            projects.iter().filter(waits).filter_map(pick).collect()
        }
        (CommandKind::Recheck { held, others }, _) => {
            let mut tips: BTreeMap<_, _> = others.iter().map(|id| (id, None)).collect();
            tips.extend(held.iter().map(|it| (&it.project, Some(&it.tip))));
            let pick = |(id, tip)| recheck::pick(current(id)?, tip, from.survey, from.renew);
            tips.into_iter().filter_map(pick).collect()
        }
        (CommandKind::Thaw { projects }, _) => {
            let held = projects.iter().filter_map(current);
            let held = held.filter(|it| it.awaits_merges_apply(scope));
            held.map(|it| (from.renew)(it.snapshot()).into()).collect()
        }
        (CommandKind::Merge, _) => {
            let waiting = from
                .tracked
                .values()
                .filter(|it| it.is_attempted(scope) || from.survey.is_none());
            let waiting = waiting
                .filter(|it| !it.is_skipped(scope))
                .map(|it| (from.renew)(it.snapshot()));
            let unplanned = owed()
                .filter(|it| !current(it.snapshot.id()).is_some_and(|it| it.is_attempted(scope)));
            let all = waiting.chain(unplanned.map(|it| it.snapshot.clone()));
            all.filter(|project| project.applies_after_merge())
                .map(Pick::from)
                .collect()
        }
        (_, CommandName::Plan) if scope.is_merged() => {
            let is_named = |id: &ProjectId| {
                named.iter().any(|named| named.id() == id)
                    || command.targets().iter().any(|it| it.names(id))
            };
            let is_wanted = |it: &&PullProject| match has_targets {
                true => {
                    (it.snapshot().applies_after_merge() || it.is_leftover()) && is_named(it.id())
                }
                false => {
                    it.is_merged_unapplied(scope) || (it.is_leftover() && !it.is_undestroyed(scope))
                }
            };
            let pick = |it: &PullProject| {
                let mut project = (from.renew)(it.snapshot());
                if project.presence == Presence::Head || it.is_undestroyed(scope) {
                    Arc::make_mut(&mut project).extra_args.clear();
                }
                // Its state may have gone on elsewhere, and the old files would take that back.
                let is_refused = it.is_undestroyed(scope)
                    && project.presence == Presence::Base
                    && !asks_to_destroy(command.extra_args());
                Pick {
                    project,
                    refusal: is_refused.then_some(Refusal::OnlyDestroy),
                }
            };
            from.tracked.values().filter(is_wanted).map(pick).collect()
        }
        (_, CommandName::Plan) if command.is_untargeted_plan() => owed()
            .filter(|it| it.is_planned_unnamed(from.tracked))
            .map(Surveyed::pick)
            .collect(),
        (_, CommandName::Plan | CommandName::Import | CommandName::State | CommandName::Skip) => {
            let pick = |project: &Arc<ProjectSnapshot>| match from
                .survey
                .and_then(|it| it.get(project.id()))
            {
                Some(gone)
                    if gone.snapshot.presence == Presence::EarlierPush
                        && !asks_to_destroy(command.extra_args())
                        && command.name() == CommandName::Plan =>
                {
                    gone.pick()
                }
                _ => project.clone().into(),
            };
            named.into_iter().map(pick).collect()
        }
        // The rest work on stored plans, as those were made.
        (_, _) if has_targets => {
            let as_planned = |named: &Arc<ProjectSnapshot>| {
                current(named.id())
                    .map_or(named, PullProject::snapshot)
                    .clone()
            };
            named.into_iter().map(as_planned).map(Pick::from).collect()
        }
        (_, name) => {
            let is_spent = |it: &PullProject| {
                name == CommandName::Apply && matches!(it.state(), ProjectState::Spent { .. })
            };
            let planned = from
                .tracked
                .values()
                .filter(|it| it.snapshot().is_for(scope) && (it.plan().is_some() || is_spent(it)));
            planned.map(|it| it.snapshot().clone().into()).collect()
        }
    };
    picks.retain(|it| command.schedule_covers(rules, it.project.id()));
    if command.reverts() {
        picks.retain(|it| {
            from.survey
                .is_some_and(|all| all.get(it.project.id()).is_some())
        });
    }
    if let Some(request) = command.request() {
        picks = narrow(picks, request, &from)?;
    }
    let is_for_one = command.name() == CommandName::Import
        || matches!(
            command.repair(),
            Some(Repair::Move { .. } | Repair::ForceUnlock { .. })
        );
    if is_for_one && picks.len() > 1 {
        let ids = picks.iter().map(|it| it.project.id().clone());
        return Err(Refusal::SeveralProjects(ids.collect()));
    }
    // What a plan of this head has said of the state holds for whatever follows it.
    for Pick { project, .. } in &mut picks {
        if let Some(planned) = current(project.id()) {
            *project = project.reporting(planned.snapshot().reported.as_ref());
        }
    }
    Ok(with_arguments(picks, command))
}

/// Leaves out what the comment excludes. Nothing runs if one of its words matches no project, since
/// a slip in `--exclude prod` would otherwise apply just what was to be spared.
fn narrow(
    mut picks: Vec<Pick>,
    request: &Request,
    from: &Candidates,
) -> Result<Vec<Pick>, Refusal> {
    if picks.is_empty() || request.is_for_all() {
        return Ok(picks);
    }
    let picked: BTreeSet<_> = picks.iter().map(|it| it.project.id()).collect();
    let is_idle = |(target, named): &(&Target, &Vec<Arc<ProjectSnapshot>>)| {
        !named.iter().any(|it| picked.contains(it.id()))
            && !picked.iter().any(|id| target.names(id))
    };
    let idle = request.targets.iter().zip(&from.named).filter(is_idle);
    let idle = idle.map(|(target, _)| target.clone()).collect();
    let surveyed = from.survey.iter().flat_map(|it| &it.projects);
    let mut known = picked;
    known.extend(from.tracked.keys());
    known.extend(surveyed.map(|it| it.snapshot.id()));
    check_matches(request, idle, &known)?;

    let excludes = request.excludes();
    picks.retain(|it| !excludes(it.project.id()));
    match picks.is_empty() {
        true => Err(Refusal::AllExcluded),
        false => Ok(picks),
    }
}

/// `idle` are the request's targets that have chosen nothing.
pub(crate) fn check_matches(
    request: &Request,
    idle: Vec<Target>,
    known: &BTreeSet<&ProjectId>,
) -> Result<(), Refusal> {
    let mut excluded = request.excluded.clone();
    excluded.retain(|it| !known.iter().copied().any(it.matcher()));
    if idle.is_empty() && excluded.is_empty() {
        return Ok(());
    }
    Err(Refusal::Unmatched {
        targets: idle,
        excluded,
        among: known.iter().copied().cloned().collect(),
    })
}

/// Gives a plan's projects the arguments of its comment.
fn with_arguments(mut picks: Vec<Pick>, command: &CommandSpec) -> Vec<Pick> {
    let arguments = command.extra_args();
    if command.name() == CommandName::Plan && !arguments.is_empty() {
        for pick in &mut picks {
            let own = &mut Arc::make_mut(&mut pick.project).extra_args;
            *own = crate::arguments::joined(own, arguments);
        }
    }
    picks
}
