//! Which projects a command is about, and what is known of each.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use landfall_core::{
    ApplyMode, Locking, Project, ProjectId, RepoDir, Revision, Sha,
    comment::{CommandName, Target},
    settings::CheckoutStrategy,
};
use landfall_inspect::{Error, Selected, Tree};
use landfall_report::{DeletedProject, Refusal};
use landfall_runner::Checkout;

use crate::{
    Engine, digest,
    documents::{Order, Origin, Record, Standing, Subject},
    halt::Halt,
    locks::is_due,
    prepare::{Found, Pick},
    source::Source,
};

pub struct Selection {
    engine: Arc<Engine>,
    order: Order,
    revision: Revision,
    records: Vec<Record>,
    /// Where hooks have run, the files are read from their checkout and not from git.
    checkout: Option<Checkout>,
    leftovers: HashSet<String>,
    /// The commit that the change is measured from, and what differs.
    before: Sha,
    changed: Vec<String>,
}

impl Selection {
    pub async fn new(
        engine: &Arc<Engine>,
        order: &Order,
        revision: &Revision,
        mut records: Vec<Record>,
        checkout: Option<Checkout>,
    ) -> Result<Self, Halt> {
        let mirror = engine.runner.mirror(&order.pull.id.repo);
        let (mut before, mut changed) = (revision.base.clone(), vec![]);
        if order.origin == Origin::Turn {
            let claims = engine
                .store
                .view(&order.pull.id)
                .await?
                .own_claims()
                .await?;
            records.retain(|record| {
                is_due(record, &claims) || !matches!(record.standing, Standing::InLine)
            });
        } else if matches!(
            order.name(),
            CommandName::Plan | CommandName::Import | CommandName::State
        ) && order.pull.is_open()
        {
            if engine.settings.pulls.checkout_strategy == CheckoutStrategy::Branch {
                before = mirror.merge_base(&revision.head, &revision.base).await?;
            }
            changed = mirror.changed_files(&before, &revision.commit).await?;
            if let Some(checkout) = checkout
                .as_ref()
                .filter(|_| engine.settings.pulls.include_git_untracked_files)
            {
                changed.extend(checkout.untracked_files().await?);
            }
        }
        let leftovers = match &checkout {
            Some(checkout) => checkout.left_by_runs().await?,
            None => HashSet::new(),
        };
        let (engine, order, revision) = (engine.clone(), order.clone(), revision.clone());
        Ok(Self {
            engine,
            order,
            revision,
            records,
            checkout,
            leftovers,
            before,
            changed,
        })
    }

    pub async fn run(self) -> Result<Found, Halt> {
        let span = tracing::Span::current();
        let found = tokio::task::spawn_blocking(move || span.in_scope(|| self.find())).await;
        found.unwrap_or_else(|error| {
            Err(Halt::Errored(format!(
                "reading the repository failed: {error}"
            )))
        })
    }

    fn source_at(&self, commit: &Sha) -> Result<Source, Error> {
        Source::at(&self.engine, &self.order.pull, commit)
    }

    fn find(&self) -> Result<Found, Halt> {
        let source = match &self.checkout {
            Some(checkout) => {
                let tree = Tree::from_dir(checkout.path())?.with_leftovers(self.leftovers.clone());
                Source::new(&self.engine, &self.order.pull, tree)?
            }
            None => self.source_at(&self.revision.commit)?,
        };
        let mut found = Found {
            options: source.catalog.options.clone(),
            ..Found::default()
        };
        let subjects = match self.order.name() {
            CommandName::Plan if self.order.origin == Origin::Turn => self
                .again(&source, |record| {
                    matches!(record.standing, Standing::InLine)
                }),
            CommandName::Plan if !self.order.pull.is_open() => {
                let chosen = self.chosen_records(&source)?;
                self.again(&source, |record| {
                    record.subject.project.apply_mode == ApplyMode::AfterMerge && chosen(record)
                })
            }
            CommandName::Apply if self.order.origin == Origin::Merge => {
                self.again(&source, |record| {
                    let subject = &record.subject;
                    subject.project.apply_mode == ApplyMode::AfterMerge
                        && subject.is_for(&self.order.pull)
                        && record.standing.plan().is_some()
                })
            }
            CommandName::Plan | CommandName::Import | CommandName::State => {
                self.changed_or_targeted(&source, &mut found)?
            }
            _ => self.planned_or_targeted(&source)?,
        };
        if matches!(self.order.name(), CommandName::Import | CommandName::State)
            && subjects.len() > 1
        {
            Err(Refusal::SeveralProjects(
                subjects
                    .iter()
                    .map(|subject| subject.id().clone())
                    .collect(),
            ))?;
        }
        found.upstream = self.upstream(&source, &subjects, found.reached.is_none())?;
        found.picks = subjects
            .into_iter()
            .map(|subject| Pick {
                subject,
                refusal: None,
            })
            .collect();
        Ok(found)
    }

    fn changed_or_targeted(
        &self,
        source: &Source,
        found: &mut Found,
    ) -> Result<Vec<Subject>, Halt> {
        let is_plan = self.order.name() == CommandName::Plan;
        let mut selected = Vec::new();
        let mut subjects = Vec::new();
        if self.order.targets().is_empty() && self.order.checks_drift() {
            selected = source.estate.all(&source.catalog);
        } else if self.order.targets().is_empty() {
            selected = source.estate.reached(&source.catalog, &self.changed)?;
            found.reached =
                is_plan.then(|| selected.iter().map(|it| it.project.id.clone()).collect());
        }
        if self.order.origin == Origin::Autoplan {
            selected.retain(|it| it.project.autoplan);
            if let Some(limit) = self
                .engine
                .settings
                .pulls
                .autoplan_max_projects
                .filter(|&limit| selected.len() > limit)
            {
                Err(Refusal::TooManyProjects {
                    count: selected.len(),
                    limit,
                })?;
            }
        }
        // The base is read only when the change removes something. A mistake there is not this pull request's.
        let earlier = source
            .estate
            .may_have_deleted(&self.changed)
            .then(|| self.source_at(&self.before).ok())
            .flatten();
        let deleted = earlier
            .as_ref()
            .map(|it| {
                source
                    .estate
                    .deleted(&it.estate, &it.catalog, &self.changed)
            })
            .unwrap_or_default();
        let destroys = is_plan
            && self
                .order
                .request
                .extra_args
                .iter()
                .any(|it| matches!(it.as_str(), "-destroy" | "--destroy"));
        for target in self.order.targets() {
            let is_gone = |dir: &RepoDir| {
                deleted
                    .iter()
                    .any(|it| it.id.dir == *dir && it.moved_to.is_none())
            };
            if destroys && target.dir.as_ref().is_some_and(is_gone) {
                subjects.extend(self.deleted_subjects(target)?);
            } else {
                let restricts = (is_plan && self.order.pull.id.exists_on_forge())
                    .then_some(self.changed.as_slice());
                selected.extend(source.estate.targeted(&source.catalog, target, restricts)?);
            }
        }
        for Selected { project, reasons } in selected {
            let mut subject = self.subject(source, project, reasons, &self.revision);
            let moved_here = deleted
                .iter()
                .filter(|it| it.moved_to.as_ref() == Some(&subject.project.id.dir));
            let old_names: Vec<_> = moved_here
                .map(|it| it.id.lock_id(&self.order.pull.id.repo.name))
                .collect();
            subject.resources.extend(old_names);
            if !subjects
                .iter()
                .any(|other: &Subject| other.id() == subject.id())
            {
                subjects.push(subject);
            }
        }
        if found.reached.is_some() {
            let announce = |it: landfall_inspect::Deleted| DeletedProject {
                project: it.id,
                resources: it.resources,
                moved_to: it.moved_to,
            };
            found.deleted = deleted.into_iter().map(announce).collect();
        }
        Ok(subjects)
    }

    /// A project that the pull request deletes is planned as the base has it.
    fn deleted_subjects(&self, target: &Target) -> Result<Vec<Subject>, Halt> {
        let base = self.source_at(&self.revision.base)?;
        let revision = Revision {
            commit: self.revision.base.clone(),
            ..self.revision.clone()
        };
        let selected = base
            .estate
            .targeted(&base.catalog, target, None)?
            .into_iter();
        let reasons = || vec!["deleted by this pull request".to_owned()];
        Ok(selected
            .map(|it| Subject {
                is_deleted: true,
                ..self.subject(&base, it.project, reasons(), &revision)
            })
            .collect())
    }

    /// For commands that work on stored plans. The project's settings are today's, so that a requirement added
    /// since the plan holds; all else is as it was planned.
    fn planned_or_targeted(&self, source: &Source) -> Result<Vec<Subject>, Halt> {
        let current = || {
            self.records
                .iter()
                .filter(|record| record.subject.is_for(&self.order.pull))
        };
        let as_planned = |record: &Record| match record.subject.is_deleted {
            true => record.subject.clone(),
            false => {
                let project =
                    self.with_flags(source.estate.project(&source.catalog, record.subject.id()));
                Subject {
                    project,
                    ..record.subject.clone()
                }
            }
        };
        if self.order.targets().is_empty() {
            return Ok(current()
                .filter(|record| record.standing.plan().is_some())
                .map(as_planned)
                .collect());
        }
        let mut subjects = Vec::new();
        for target in self.order.targets() {
            let aims_at = |id: &ProjectId| match &target.project {
                Some(name) => id.name.as_ref().is_some_and(|own| own.as_str() == name),
                None => {
                    (
                        target.dir.clone().unwrap_or_default(),
                        target.workspace.clone().unwrap_or_default(),
                    ) == (id.dir.clone(), id.workspace.clone())
                }
            };
            if let Some(record) =
                current().find(|record| record.subject.is_deleted && aims_at(record.subject.id()))
            {
                subjects.push(as_planned(record));
                continue;
            }
            for Selected { project, reasons } in
                source.estate.targeted(&source.catalog, target, None)?
            {
                if !subjects.iter().any(|other| *other.id() == project.id) {
                    let planned = current()
                        .find(|record| *record.subject.id() == project.id)
                        .map(as_planned);
                    subjects.push(
                        planned.unwrap_or_else(|| {
                            self.subject(source, project, reasons, &self.revision)
                        }),
                    );
                }
            }
        }
        Ok(subjects)
    }

    fn chosen_records(&self, source: &Source) -> Result<impl Fn(&Record) -> bool, Halt> {
        let mut named = Vec::new();
        for target in self.order.targets() {
            named.extend(
                source
                    .estate
                    .targeted(&source.catalog, target, None)?
                    .into_iter()
                    .map(|it| it.project.id),
            );
        }
        let all = self.order.targets().is_empty();
        Ok(move |record: &Record| {
            if all {
                !matches!(record.standing, Standing::Applied)
            } else {
                named.contains(record.subject.id())
            }
        })
    }

    /// Projects that were selected before, at this revision and with the arguments that they had.
    fn again(&self, source: &Source, wanted: impl Fn(&Record) -> bool) -> Vec<Subject> {
        let renew = |Record { subject: old, .. }: &Record| {
            if old.is_deleted && old.is_for(&self.order.pull) {
                return old.clone();
            }
            let project = source.estate.project(&source.catalog, old.id());
            let mut new = self.subject(source, project, old.reasons.clone(), &self.revision);
            if old.is_for(&self.order.pull) && !matches!(self.order.origin, Origin::Comment { .. })
            {
                (new.extra_args, new.resources) = (old.extra_args.clone(), old.resources.clone());
            }
            new
        };
        self.records
            .iter()
            .filter(|record| wanted(record))
            .map(renew)
            .collect()
    }

    fn with_flags(&self, mut project: Project) -> Project {
        if self.engine.settings.pulls.disable_repo_locking {
            project.locking = Locking::Disabled;
        }
        project
    }

    fn subject(
        &self,
        source: &Source,
        project: Project,
        reasons: Vec<String>,
        revision: &Revision,
    ) -> Subject {
        let facts = source.estate.facts(&project);
        let own = project.id.lock_id(&self.order.pull.id.repo.name);
        // An address may hold a password, so only its digest is kept.
        let state = facts
            .state_address
            .as_deref()
            .map(|address| format!("state {}", digest(address)));
        Subject {
            project: self.with_flags(project),
            revision: revision.clone(),
            base_branch: self.order.pull.base_branch.clone(),
            facts: landfall_inspect::Facts {
                state_address: None,
                ..facts
            },
            reasons,
            extra_args: self.order.request.extra_args.clone(),
            resources: [Some(own), state].into_iter().flatten().collect(),
            is_deleted: false,
        }
    }

    /// `with_others` adds the projects that earlier commands have recorded.
    fn upstream(
        &self,
        source: &Source,
        subjects: &[Subject],
        with_others: bool,
    ) -> Result<Vec<(ProjectId, Vec<ProjectId>)>, Halt> {
        let others = self
            .records
            .iter()
            .map(|record| &record.subject)
            .filter(|it| with_others && it.is_for(&self.order.pull));
        let by_id: HashMap<_, _> = others
            .chain(subjects)
            .filter(|it| !it.is_deleted)
            .map(|it| (it.id(), &it.project))
            .collect();
        let mut projects: Vec<_> = by_id.into_values().cloned().collect();
        projects.sort_by(|a, b| a.id.cmp(&b.id));
        let ids = |indices: Vec<usize>| {
            indices
                .into_iter()
                .map(|index| projects[index].id.clone())
                .collect()
        };
        let upstream = source.estate.upstream(&source.catalog, &projects)?;
        Ok(projects
            .iter()
            .map(|project| project.id.clone())
            .zip(upstream.into_iter().map(ids))
            .collect())
    }
}
