//! The first step of a command, as the engine takes it: check out, survey, choose and judge.

use std::{collections::BTreeMap, sync::Arc};

use landfall_core::{
    ProjectId, Requirement, Revision, Scope,
    comment::{CommandName, Target},
    config::RepoOptions,
};
use landfall_model::{
    CommandKind, CommandSpec, Failure, Preparation, Prepared, Presence, ProjectSnapshot,
    PullProject, Refusal, Resurvey, Setup, Stored, asks_to_destroy, keep,
    requirements::Judge,
    survey::{self, Candidates, Pick, Survey, Surveyed},
};

use crate::{
    Simulation,
    forge::Stage,
    git::{CommitId, Dir, Git, Repo, Tree},
    names::{self, commit_of, sha},
    options::Options,
    queue::ScopeIndex,
};

/// The commits that a command works on.
#[derive(Clone, Copy)]
struct Commits {
    base: CommitId,
    checked_out: CommitId,
    /// The change is from the first of these to the second.
    change: [CommitId; 2],
}

/// Reads projects from a command's commits.
struct Inspector<'a> {
    git: &'a Git,
    options: &'a Options,
    repo: Repo,
    scope: &'a Scope,
    stored: &'a Stored,
    commits: Commits,
}

impl Simulation {
    /// With the tip of the base, if the change was surveyed against it.
    pub fn prepare(
        &mut self,
        scope: ScopeIndex,
        command: &CommandSpec,
    ) -> (Preparation, Option<CommitId>) {
        if matches!(command.name(), CommandName::Unlock | CommandName::Cancel) {
            return (Preparation::HooksOnly(None), None);
        }
        if self.luck.fetch_fails() {
            let failure = Failure::Errored("the fetch failed".into());
            return (Preparation::Failed(failure), None);
        }
        let stored = &self.server.scopes[&scope];
        let surveyed_base = stored.tracked.surveyed_base().map(commit_of);
        let is_due = survey::is_due(command, &self.server.rules, surveyed_base.is_some());
        let base = match &command.kind {
            // A late webhook names a tip that the last survey is already past.
            CommandKind::Survey { tip: Some(tip), .. } => {
                commit_of(tip).max(surveyed_base.unwrap_or(0))
            }
            _ => self.git.tip(self.server.repo(scope)),
        };
        if command.is_survey() && surveyed_base.is_none_or(|it| it == base) {
            let unchanged = Resurvey::Unchanged(sha(base));
            return (Preparation::Resurveyed(unchanged), None);
        }
        let Some(commits) = self.check_out(scope, command, base, is_due) else {
            let conflict = Refusal::Conflict {
                base: String::new(),
                files: vec![],
            };
            return (Preparation::Failed(Failure::Refused(conflict)), None);
        };
        let inspector = Inspector {
            git: &self.git,
            options: &self.options,
            repo: self.server.repo(scope),
            scope: &command.scope,
            stored: &self.server.scopes[&scope],
            commits,
        };
        if command.is_survey() {
            let found = Resurvey::Found(inspector.survey());
            return (Preparation::Resurveyed(found), Some(base));
        }
        let survey = is_due.then(|| inspector.survey());
        let preparation = self.choose(scope, command, &inspector, survey);
        let has_surveyed = is_due && matches!(preparation, Preparation::Ready(_));
        (preparation, has_surveyed.then_some(base))
    }

    /// `None` for a conflict.
    fn check_out(
        &mut self,
        scope: ScopeIndex,
        command: &CommandSpec,
        mut base: CommitId,
        surveys: bool,
    ) -> Option<Commits> {
        let head = commit_of(command.scope.head());
        if command.scope.pull().is_none() && !command.scope.is_on_base() {
            return Some(Commits {
                base: head,
                checked_out: head,
                change: [head, head],
            });
        }
        if command.scope.is_merged()
            && let Stage::Merged { commit, onto } = self.forge.pulls[scope].stage
        {
            return Some(Commits {
                base,
                checked_out: base,
                change: [onto, commit],
            });
        }
        if command.scope.is_on_base() {
            return Some(Commits {
                base,
                checked_out: base,
                change: [base, base],
            });
        }
        // A command that works on stored plans sees the files that the newest of them saw.
        if command.name() == CommandName::Apply && !surveys {
            let projects = self.server.scopes[&scope].projects.values();
            let planned_on = projects
                .map(PullProject::snapshot)
                .filter(|it| it.is_for(&command.scope) && it.presence == Presence::Head)
                .map(|it| commit_of(&it.revision.base));
            base = planned_on.max().unwrap_or(base);
        }
        let merge = self.git.trial_merge(head, base)?;
        Some(Commits {
            base,
            checked_out: merge,
            change: [base, merge],
        })
    }

    fn choose(
        &self,
        scope: ScopeIndex,
        command: &CommandSpec,
        inspector: &Inspector,
        survey: Option<Survey>,
    ) -> Preparation {
        let name = command.name();
        let named = match (command.targets(), name) {
            ([], CommandName::Import | CommandName::State) => vec![inspector.reached()],
            (targets, _) => {
                let named = |it| Some(vec![inspector.named(it, command, survey.as_ref())?]);
                match targets.iter().map(named).collect() {
                    Some(named) => named,
                    None => {
                        return Preparation::Failed(Failure::Errored("no such directory".into()));
                    }
                }
            }
        };
        let candidates = Candidates {
            tracked: &inspector.stored.projects,
            survey: survey.as_ref(),
            named,
            renew: &|project| inspector.renew(project),
        };
        let mut picks = survey::choose(command, &self.server.rules, candidates);
        if self.options.rule.is_some() || self.options.has_freezes {
            for pick in picks.iter_mut().flatten() {
                self.guard(
                    inspector.repo,
                    &mut Arc::make_mut(&mut pick.project).project,
                );
            }
        }
        if matches!(name, CommandName::Plan | CommandName::Skip) {
            let judge = Judge {
                rules: &self.server.rules,
                stored: inspector.stored,
            };
            for pick in picks.iter_mut().flatten() {
                let evidence = self.requirement_evidence(scope, name, &pick.project);
                pick.refusal = judge.check(name, &pick.project, None, &evidence).err();
            }
        }
        Preparation::Ready(Box::new(Prepared {
            setup: Setup {
                reviews: vec![],
                shown_before: vec![],
                revision: inspector.revision(inspector.commits.checked_out),
                automerge: self.options.automerge,
                abort_on_failure: false,
                parallel: None,
                approved: false,
                mergeable: false,
                deleted: vec![],
                circumstances: Some(String::new()),
                phases: vec![],
            },
            upstream: inspector.upstream(survey.as_ref(), picks.as_deref().unwrap_or_default()),
            earlier_plans: self.earlier_plans(
                inspector,
                command,
                picks.as_deref().unwrap_or_default(),
            ),
            survey,
            picks,
            options: RepoOptions {
                parallel_apply: Some(self.options.parallel_apply),
                ..RepoOptions::default()
            },
            teams: vec![],
            forbidden: vec![],
        }))
    }

    fn earlier_plans(
        &self,
        inspector: &Inspector,
        command: &CommandSpec,
        picks: &[Pick],
    ) -> keep::Evidence {
        let untouched = |pick: &Pick| {
            let (project, plan) =
                keep::candidate(inspector.stored, &self.server.rules, command, pick)?;
            let planned = self
                .git
                .tree(commit_of(&project.snapshot().revision.commit));
            let is_touched =
                planned.inputs_differ(Dir::of(project.id()), planned, inspector.tree());
            (!is_touched).then(|| self.server.run(plan.fingerprint.run).clone())
        };
        keep::Evidence {
            untouched: picks.iter().filter_map(untouched).collect(),
            last_applied_at: self.server.last_applied_at,
        }
    }
}

impl Inspector<'_> {
    fn tree(&self) -> &Tree {
        self.git.tree(self.commits.checked_out)
    }

    fn revision(&self, commit: CommitId) -> Revision {
        Revision {
            head: self.scope.head().clone(),
            base: sha(self.commits.base),
            commit: sha(commit),
        }
    }

    fn read(&self, dir: Dir, revision: Revision, presence: Presence) -> Option<ProjectSnapshot> {
        let tree = self.git.tree(commit_of(&revision.commit));
        let parsed = tree.configuration(dir)?;
        let mut project = self.options.project(tree.project(dir)?);
        if self.repo == 0 && self.options.rule.is_some_and(|rule| rule.dir == dir) {
            project.require_of_changes(&[Requirement::Approved]);
        }
        Some(ProjectSnapshot {
            project,
            head: self.scope.head().clone(),
            base_branch: self.scope.base_branch().to_owned(),
            revision,
            presence,
            reasons: vec![],
            extra_args: vec![],
            version: Default::default(),
            inputs: Default::default(),
            fingerprint: parsed.fingerprint(),
            committed: None,
            reads: vec![],
            findings: vec![],
            is_unlisted: false,
            inputs_are_complete: !self.options.incomplete[dir as usize],
            has_backend: true,
            state: self.options.address(self.repo, dir),
            likely_state: None,
            reported: None,
            former_ids: vec![],
            edits: Default::default(),
            terragrunt: None,
        })
    }

    fn at_head(&self, dir: Dir) -> Option<ProjectSnapshot> {
        self.read(dir, self.revision(self.commits.checked_out), Presence::Head)
    }

    fn on_base(&self, dir: Dir) -> Option<ProjectSnapshot> {
        self.read(dir, self.revision(self.commits.change[0]), Presence::Base)
    }

    fn is_reached(&self, dir: Dir) -> bool {
        let [before, after] = self.commits.change.map(|commit| self.git.tree(commit));
        after.is_reached(dir, before)
    }

    fn reached(&self) -> Vec<Arc<ProjectSnapshot>> {
        let dirs = Dir::ALL.into_iter().filter(|&dir| self.is_reached(dir));
        dirs.filter_map(|dir| self.at_head(dir))
            .map(Arc::new)
            .collect()
    }

    fn records(&self, dir: Dir) -> impl Iterator<Item = &PullProject> {
        let projects = self.stored.projects.values();
        projects.filter(move |it| Dir::of(it.id()) == dir)
    }

    fn survey(&self) -> Survey {
        let projects = Dir::ALL.into_iter().filter_map(|dir| self.survey_dir(dir));
        let mut projects: Vec<_> = projects.collect();
        projects.sort_by_key(|it| !it.is_reached);
        Survey {
            base: sha(self.commits.base),
            projects,
            deleted: vec![],
        }
    }

    fn survey_dir(&self, dir: Dir) -> Option<Surveyed> {
        let applied = || self.records(dir).filter(|it| it.last_change().is_some());
        let is_reached = self.is_reached(dir);
        let mut snapshot = match self.tree().project(dir) {
            Some(id) => {
                let is_on_record = self.stored.projects.contains_key(&id);
                if !is_reached && !is_on_record && applied().next().is_none() {
                    return None;
                }
                self.at_head(dir)?
            }
            None => self.undoing(dir, applied().next()?)?,
        };
        let others = applied().map(PullProject::id);
        let succeeds: Vec<_> = others.filter(|id| *id != snapshot.id()).cloned().collect();
        snapshot.former_ids.clone_from(&succeeds);
        Some(Surveyed {
            is_reached: is_reached && snapshot.presence == Presence::Head,
            snapshot: Arc::new(snapshot),
            succeeds,
            refusal: None,
        })
    }

    /// What sets right an applied project that the head no longer has.
    fn undoing(&self, dir: Dir, applied: &PullProject) -> Option<ProjectSnapshot> {
        let last_change = applied.last_change()?;
        let mut snapshot = self
            .on_base(dir)
            .or_else(|| self.read(dir, last_change.revision.clone(), Presence::EarlierPush))?;
        if last_change.destroyed || snapshot.presence == Presence::EarlierPush {
            snapshot.extra_args.push("-destroy".into());
        }
        Some(snapshot)
    }

    fn named(
        &self,
        target: &Target,
        command: &CommandSpec,
        survey: Option<&Survey>,
    ) -> Option<Arc<ProjectSnapshot>> {
        let dir = Dir::at(target.dir.as_ref()?);
        let mut surveyed = survey.iter().flat_map(|survey| &survey.projects);
        if let Some(found) = surveyed.find(|it| Dir::of(it.snapshot.id()) == dir) {
            return Some(found.snapshot.clone());
        }
        if let Some(project) = self.at_head(dir) {
            return Some(Arc::new(project));
        }
        if asks_to_destroy(command.extra_args()) {
            return self.on_base(dir).map(Arc::new);
        }
        let record = self.records(dir).next()?;
        (command.name() == CommandName::Apply).then(|| record.snapshot().clone())
    }

    fn renew(&self, old: &Arc<ProjectSnapshot>) -> Arc<ProjectSnapshot> {
        let dir = Dir::of(old.id());
        // What has ended must not destroy a project that its base has again.
        let is_back =
            self.scope.is_on_base() && self.tree().project(dir).as_ref() == Some(old.id());
        let fresh = match old.presence {
            _ if is_back => self.at_head(dir),
            Presence::Head => self.at_head(dir),
            Presence::Base => self.on_base(dir),
            Presence::EarlierPush => None,
        };
        match fresh {
            Some(fresh) if fresh.id() == old.id() => Arc::new(ProjectSnapshot {
                extra_args: old.extra_args.clone(),
                former_ids: old.former_ids.clone(),
                ..fresh
            }),
            _ => old.clone(),
        }
    }

    fn upstream(
        &self,
        survey: Option<&Survey>,
        picks: &[Pick],
    ) -> BTreeMap<ProjectId, Vec<ProjectId>> {
        let surveyed = survey.iter().flat_map(|survey| &survey.projects);
        let mut upstream: BTreeMap<_, _> = surveyed
            .map(|it| it.snapshot.id())
            .chain(picks.iter().map(|pick| pick.project.id()))
            .chain(self.stored.projects.keys())
            .map(|id| (id.clone(), vec![]))
            .collect();
        if let Some(read) = self.tree().configuration(Dir::App).and_then(|it| it.reads) {
            let in_dir = |dir| [false, true].map(|is_named| names::project_id(dir, is_named));
            let mut ids = in_dir(read).to_vec();
            ids.retain(|id| upstream.contains_key(id));
            for app in in_dir(Dir::App) {
                upstream.entry(app).and_modify(|it| it.clone_from(&ids));
            }
        }
        upstream
    }
}
