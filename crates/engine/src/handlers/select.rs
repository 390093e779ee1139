//! Which projects a command is about.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use landfall_core::{
    ProjectId, PullState, RepoId, Revision, Sha,
    comment::{CommandName, Target},
    config::RepoOptions,
    inputs::ModuleReads,
    outcome::Finding,
};
use landfall_inspect::Selected;
use landfall_model::{
    CommandSpec, DeletedProject, Presence, ProjectSnapshot, Refusal, Stored, asks_to_destroy,
    estate,
    ledger::Entry,
    survey::{self, Candidates, Pick, Projects, Survey},
};
use landfall_runner::{Checkout, Want};

use super::survey::Surveyor;
use crate::{
    Engine, externals,
    git::{Change, Git},
    queue::StepError,
    source::{self, Source},
};

pub struct Selection {
    command: Arc<CommandSpec>,
    revision: Revision,
    tracked: Projects,
    surveys: bool,
    includes_untracked: bool,
    change: Change,
    /// Where hooks have run, the files are read from their checkout.
    checkout: Option<Checkout>,
    /// What they have written there.
    written: Vec<String>,
    module_reads: BTreeMap<ProjectId, ModuleReads>,
    /// Only for a survey or a plan.
    ledger: Vec<Entry>,
}

pub struct Found {
    pub survey: Option<Survey>,
    pub picks: Result<Vec<Pick>, Refusal>,
    pub deleted: Vec<DeletedProject>,
    pub upstream: BTreeMap<ProjectId, Vec<ProjectId>>,
    pub options: RepoOptions,
    /// As in [`RepoIndex::omissions`](landfall_inspect::RepoIndex::omissions).
    pub omissions: Vec<Finding>,
    /// None is listed, and discovery is off.
    pub has_no_projects: bool,
}

impl Selection {
    pub async fn new(
        engine: &Engine,
        stored: &Stored,
        command: &Arc<CommandSpec>,
        revision: &Revision,
        surveys: bool,
    ) -> Result<Self, StepError> {
        let scope = &command.scope;
        let git = Git::new(engine, scope.repo());
        let change = match scope.pull().map(|pull| &pull.state) {
            Some(PullState::Open) if surveys || !command.uses_stored_plans() => {
                git.change(revision).await?
            }
            Some(PullState::Merged { commit, .. }) if surveys => {
                merged_change(&git, &revision.head, commit, stored.tracked.surveyed_base()).await?
            }
            _ => Change {
                before: revision.base.clone(),
                files: vec![],
            },
        };
        if surveys {
            let applied = stored.projects.values().filter_map(|it| it.last_change());
            let earlier: BTreeMap<_, _> = applied
                .map(|it| (&it.revision.commit, &it.revision))
                .collect();
            // One that a force push has taken away is missed only if its project must be undone, whose plan says so.
            for earlier in earlier
                .into_values()
                .filter(|it| it.commit != revision.commit)
            {
                if let Err(error @ StepError::Unavailable(_)) = git.ensure(earlier).await {
                    return Err(error);
                }
            }
        }
        Ok(Self {
            command: command.clone(),
            revision: revision.clone(),
            tracked: stored.projects.clone(),
            surveys,
            includes_untracked: engine.settings.pulls.include_git_untracked_files
                && scope.is_open_pull(),
            change,
            checkout: None,
            written: Vec::new(),
            module_reads: engine.store.module_reads(scope.repo()).await?,
            ledger: match surveys || command.name() == CommandName::Plan {
                true => engine.store.view(&scope.id()).await?.ledger().await?,
                false => vec![],
            },
        })
    }

    pub async fn read_from(
        &mut self,
        checkout: Checkout,
        written: &[String],
    ) -> Result<(), StepError> {
        if self.includes_untracked {
            self.change.files.extend(checkout.untracked_files().await?);
        }
        self.checkout = Some(checkout);
        self.written = written.to_vec();
        Ok(())
    }

    pub async fn find(self, engine: &Arc<Engine>) -> Result<Found, StepError> {
        let read = move |engine: &Engine| {
            let head = self.head(engine)?;
            let unread = self.unread_submodules(&head);
            Ok(match unread.is_empty() {
                true => Ok(self.find_in(engine, head)?),
                false => Err((self, unread)),
            })
        };
        let (this, unread) = match source::read(engine, read).await? {
            Ok(found) => return Ok(found),
            Err(unfinished) => unfinished,
        };
        let (spec, commit) = (&this.command, &this.revision.commit);
        let submodules = externals::for_reading(engine, spec, commit, &unread).await?;
        source::read(engine, move |engine| {
            let (scope, commit) = (&this.command.scope, &this.revision.commit);
            this.find_in(
                engine,
                Source::with_submodules(engine, scope, commit, &submodules)?,
            )
        })
        .await
    }

    fn head(&self, engine: &Engine) -> Result<Source, StepError> {
        let (scope, commit) = (&self.command.scope, &self.revision.commit);
        Ok(match &self.checkout {
            Some(checkout) => {
                Source::in_checkout(engine, scope, checkout.path(), commit, self.written.clone())?
            }
            None => Source::at(engine, scope, commit)?,
        })
    }

    /// The submodules that hold a project's own files. The command goes on without those of a project that it is not
    /// about, whyever they cannot be had.
    fn unread_submodules(&self, head: &Source) -> BTreeMap<String, Want> {
        let mut unread = BTreeMap::new();
        if self.checkout.is_some() {
            return unread;
        }
        let targets = self
            .command
            .targets()
            .iter()
            .filter_map(|it| it.dir.as_ref());
        let named: Vec<_> = targets
            .chain(self.tracked.keys().map(|id| &id.dir))
            .collect();
        for (submodule, dir) in head.index.unread_submodules(&head.catalog, &named) {
            let touches = |file: &String| *file == submodule || Path::new(file).starts_with(&dir);
            let is_meant =
                named.iter().any(|it| it.as_str() == dir) || self.change.files.iter().any(touches);
            let want = unread.entry(submodule).or_insert(Want::Maybe);
            if is_meant {
                *want = Want::Likely;
            }
        }
        unread
    }

    fn find_in(&self, engine: &Engine, mut head: Source) -> Result<Found, StepError> {
        head.index = head.index.with_module_reads(self.module_reads.clone());
        let command = &*self.command;
        let surveyor = Surveyor::new(
            engine,
            &command.scope,
            &head,
            &self.revision,
            &self.change,
            &self.ledger,
        );
        let survey = self
            .surveys
            .then(|| surveyor.survey(&self.tracked))
            .transpose()?;
        let candidates = Candidates {
            tracked: &self.tracked,
            survey: survey.as_ref(),
            named: self.named(&head, &surveyor, survey.as_ref())?,
            renew: &|old| surveyor.renew(old),
        };
        let rules = engine.rules(command.scope.repo());
        let mut picks = survey::choose(command, &rules, candidates);
        let mut upstream = BTreeMap::new();
        if let Ok(picks) = &mut picks {
            if let Some(request) = command.request().filter(|it| it.dependents) {
                if !rules.allows_dependents(&command.scope) {
                    let why = "--dependents plans projects that this pull request does not change, which is not allowed here";
                    return Err(StepError::Errored(why.to_owned()));
                }
                let excludes = request.excludes();
                let readers = dependents(command.scope.repo(), &head, picks)
                    .into_iter()
                    .filter(|it| !excludes(&it.project.id));
                picks.extend(readers.map(|it| Pick::from(surveyor.snapshot(it))));
            }
            if command.name() == CommandName::Plan && !command.is_survey() {
                surveyor.refuse_without_variables(command, picks);
                surveyor.note_edits(picks);
            }
            if command.uses_stored_plans() {
                picks
                    .iter_mut()
                    .for_each(|pick| surveyor.take_todays_settings(&mut pick.project));
            } else if command.name() == CommandName::Plan
                && !command.is_read_only()
                && !command.is_survey()
            {
                upstream = self.upstream(&head, picks, survey.as_ref())?;
            }
        }
        let deleted = if command.is_untargeted_plan() {
            surveyor.deleted_projects()
        } else {
            vec![]
        };
        let omissions = match command.is_whole_plan() && command.scope.is_open_pull() {
            true => head.index.omissions(&head.catalog, &self.change.files),
            false => vec![],
        };
        Ok(Found {
            omissions,
            survey,
            picks,
            deleted,
            upstream,
            options: head.catalog.options.clone(),
            has_no_projects: head.catalog.configured().is_empty() && !head.catalog.discovers(),
        })
    }

    /// As in [`Candidates::named`].
    fn named(
        &self,
        head: &Source,
        surveyor: &Surveyor,
        survey: Option<&Survey>,
    ) -> Result<Vec<Vec<Arc<ProjectSnapshot>>>, StepError> {
        let command = &*self.command;
        let snapshots = |selected: Vec<Selected>| {
            selected
                .into_iter()
                .map(|it| surveyor.snapshot(it))
                .collect()
        };
        if command.targets().is_empty() {
            return Ok(vec![match command.name() {
                CommandName::Plan if command.checks_drift() => snapshots(head.all()),
                CommandName::Import | CommandName::State => {
                    snapshots(head.reached(&self.change.files)?)
                }
                _ => vec![],
            }]);
        }
        let is_plan = command.name() == CommandName::Plan;
        let destroys = is_plan && asks_to_destroy(command.extra_args());
        let restriction =
            (is_plan && command.scope.is_open_pull()).then_some(self.change.files.as_slice());
        let named = |target| {
            if destroys && surveyor.deletes(target) {
                surveyor.as_on_base(target)
            } else if let Some(gone) = self.gone(head, target, survey) {
                Ok(vec![gone.clone()])
            } else {
                let found = head.index.targeted(&head.catalog, target, restriction)?;
                Ok(snapshots(found))
            }
        };
        command.targets().iter().map(named).collect()
    }

    /// The project that a target names, if the head no longer has it and it still counts.
    fn gone<'a>(
        &'a self,
        head: &Source,
        target: &Target,
        survey: Option<&'a Survey>,
    ) -> Option<&'a Arc<ProjectSnapshot>> {
        let command = &*self.command;
        let surveyed = survey
            .iter()
            .flat_map(|it| &it.projects)
            .map(|it| &it.snapshot);
        let is_new_plan = command.name() == CommandName::Plan && command.scope.is_open_pull();
        let tracked = self
            .tracked
            .values()
            .map(|it| it.snapshot())
            .filter(|it| it.is_for(&command.scope));
        let is_named = |it: &&Arc<ProjectSnapshot>| {
            target.names(it.id()) && (it.presence != Presence::Head || !head.has_project(it.id()))
        };
        match is_new_plan {
            true => surveyed.into_iter().find(is_named),
            false => surveyed.chain(tracked).find(is_named),
        }
    }

    /// What each project that the pull request will have depends on, among the others.
    fn upstream(
        &self,
        head: &Source,
        picks: &[Pick],
        survey: Option<&Survey>,
    ) -> Result<BTreeMap<ProjectId, Vec<ProjectId>>, StepError> {
        let command = &*self.command;
        let stays = |id: &ProjectId| {
            self.tracked.get(id).is_some_and(|it| {
                it.last_change().is_some()
                    || (!command.is_whole_plan() && it.snapshot().is_for(&command.scope))
            })
        };
        let surveyed = survey
            .iter()
            .flat_map(|it| &it.projects)
            .filter(|it| it.is_reached || stays(it.snapshot.id()));
        let all = surveyed
            .map(|it| &it.snapshot)
            .chain(picks.iter().map(|pick| &pick.project));
        let by_id: BTreeMap<_, _> = all
            .filter(|it| it.presence == Presence::Head)
            .map(|it| (it.id(), &it.project))
            .collect();
        let projects: Vec<_> = by_id.into_values().cloned().collect();
        let ids = |indices: Vec<usize>| {
            indices
                .into_iter()
                .map(|index| projects[index].id.clone())
                .collect()
        };
        let upstream = head.index.upstream(&head.catalog, &projects)?;
        Ok(projects
            .iter()
            .map(|project| project.id.clone())
            .zip(upstream.into_iter().map(ids))
            .collect())
    }
}

/// The other projects that read these ones' outputs.
fn dependents(repo: &RepoId, head: &Source, picks: &[Pick]) -> Vec<Selected> {
    let mut others: Vec<_> = head.all().into_iter().map(|it| it.project).collect();
    others.retain(|it| picks.iter().all(|pick| pick.project.id() != &it.id));
    let states: Vec<_> = picks
        .iter()
        .map(|it| (it.project.state_ref(repo), it.project.likely_state.as_ref()))
        .collect();
    let reasons = head.index.for_each_project(&others, |other| {
        let reads = head.index.reads(other);
        let is_read = |(state, likely): &&(_, _)| {
            reads
                .iter()
                .any(|read| estate::is_read_of(read, repo, state, *likely))
        };
        let read = states.iter().filter(is_read);
        Vec::from_iter(read.map(|(state, _)| format!("reads outputs of `{}`", state.project.dir)))
    });
    let selected = others
        .into_iter()
        .zip(reasons)
        .map(|(project, reasons)| Selected { project, reasons });
    selected.filter(|it| !it.reasons.is_empty()).collect()
}

/// What a pull request has brought to its base.
async fn merged_change(
    git: &Git<'_>,
    head: &Sha,
    merge: &Sha,
    surveyed_base: Option<&Sha>,
) -> Result<Change, StepError> {
    git.fetch(std::slice::from_ref(merge)).await?;
    let base = match surveyed_base {
        // A fast-forward leaves no commit that says where the base was.
        Some(base) if merge == head => {
            git.fetch(std::slice::from_ref(base)).await?;
            base.clone()
        }
        _ => git.mirror.first_parent(merge).await?,
    };
    git.change_between(git.mirror.merge_base(head, &base).await?, head)
        .await
}
