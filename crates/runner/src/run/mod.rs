//! One stage of one project's workflow.

mod archive;
mod changes;
mod conftest;
mod finish;
mod home;
mod init;
mod init_inputs;
mod install;
mod inventory;
mod mocks;
mod place;
mod policy;
mod providers;
mod repair;
mod sources;
mod start;
mod state;
mod step_summary;
mod steps;
mod terraform;
mod words;

use std::{fs, path::PathBuf, sync::Arc, time::Instant};

pub use init_inputs::InitResult;
use landfall_core::{
    outcome::{Action, PhaseTime, PlanSummary, StateLock},
    version::{Choice, VersionRequest},
    workflow::{BuiltIn, Step, Workflow},
};
pub use steps::PLACE_VARS;

use regex::Regex;

use self::{
    place::Place,
    start::{Start, StoredPlan},
};
use crate::{
    Checkout, End, Files, Io, RunOutcome, RunReport, RunSpec, Runner, Stage, State,
    checkout::Wanted,
    error::{At, Result},
    files::{Area, OwnFiles},
    host::Env,
    output::{Capture, Filter, ProgressReader, redact},
    plan::Plans,
    session::{Claim, HomeChoice, KillPolicy, Listen, RoomName, Session},
    shim::{self, Door},
    supply::Supply,
};

struct Tools {
    choice: Choice,
    terraform: PathBuf,
    /// Goes first on a script's `PATH`.
    shims: PathBuf,
}

impl Tools {
    async fn install(runner: &Runner, choice: Choice) -> Result<Self, End> {
        let terraform = runner.toolchains.install(&choice.release).await?;
        let links = runner.toolchains.shim_dir(&choice.release).await?;
        let shims = match runner.host.shim_program() {
            Some(program) => shim::install(program, &links, &terraform)?.unwrap_or(links),
            None => links,
        };
        Ok(Self {
            choice,
            terraform,
            shims,
        })
    }

    fn supply(&self, job: Job, session: &Session) -> Arc<Supply> {
        let tools = (self.choice.release.clone(), self.terraform.clone());
        Arc::new(Supply::new(
            job.runner,
            job.spec,
            session.surroundings(),
            tools,
        ))
    }
}

/// What stays the same if a run has to begin again.
#[derive(Clone, Copy)]
struct Job<'a> {
    runner: &'a Runner,
    spec: &'a RunSpec,
    start: &'a Start,
    states: &'a [State],
}

struct Run<'a> {
    runner: &'a Runner,
    spec: &'a RunSpec,
    start: &'a Start,
    states: &'a [State],
    report: &'a mut RunReport,
    door: Option<Door>,
    // Declared early, so that its processes are gone before the checkout is let go.
    session: Session,
    checkout: Checkout,
    home: HomeChoice,
    place: Place,
    tools: Tools,
    /// Set when the built-in steps go through Terragrunt.
    terragrunt: Option<PathBuf>,
    /// What `env` and `multienv` steps have set in this stage.
    vars: Env,
    output: Capture,
    plans: Plans,
    /// From steps whose output is hidden. They count only if no other step shows a plan.
    hidden_plans: Plans,
    progress: ProgressReader,
    /// The `filter_regex` patterns of the steps so far.
    redactions: Vec<Regex>,
    /// An `init` that was left out, by its arguments, in case Terraform asks for it after all.
    skipped_init: Option<Vec<String>>,
    /// Where the layers had providers that neither this disk nor the store has.
    lacks_providers: Vec<install::Initialised>,
    supply: Arc<Supply>,
    /// The plan's JSON as Terraform has shown it, where no program can change it.
    plan_json: Option<PathBuf>,
    /// A script may have written `$SHOWFILE` since.
    has_run_script: bool,
}

impl Runner {
    /// The revision must be in the mirror.
    pub async fn run(&self, spec: &RunSpec, files: Files, io: Io) -> RunOutcome {
        let start = match Start::new(self, spec, &files).await {
            Ok(start) => start,
            Err(end) => return RunOutcome::from(end),
        };
        let job = Job {
            runner: self,
            spec,
            start: &start,
            states: &files.states,
        };
        let (mut outcome, home) = job.run_at(start.home.clone(), &io).await;
        let Some(home) = home.filter(|_| outcome.rescue.is_none()) else {
            return outcome;
        };
        let why =
            "\nThe state holds a path in another home, so the plan is made again with that one.\n";
        let _ = io.log.send(why.into()).await;
        match job.run_at(home, &io).await {
            (again, _) if again.report.end.is_failure() => {
                outcome.report.output += "\n\nThe state holds a path in another home, which this plan may change: planning with that \
 home, which cannot be written, has failed. The log has the error.";
                outcome
            }
            (again, _) => again,
        }
    }
}

impl Job<'_> {
    /// Also returns the home that the plan should have had.
    async fn run_at(self, mut home: HomeChoice, io: &Io) -> (RunOutcome, Option<HomeChoice>) {
        loop {
            let cancel = io.cancel.child_token();
            let claim = match self.spec.stage {
                Stage::Apply { .. } | Stage::ForceUnlock { .. } => Claim::Must,
                Stage::Plan { preview: true, .. }
                | Stage::StateList { .. }
                | Stage::Version { .. } => Claim::May(cancel.clone()),
                _ => Claim::Should,
            };
            let mut report = RunReport::default();
            let mut outcome = RunOutcome::default();
            let begun = Run::begin(
                self,
                &home,
                claim,
                Io {
                    cancel,
                    ..io.clone()
                },
                &mut report,
            );
            let result = match Box::pin(begun).await {
                Ok(run) => Box::pin(run.complete(&mut outcome)).await,
                Err(end) => Err(end),
            };
            // Another pull request's plan or apply needs the room.
            if result == Err(End::Cancelled) && !io.cancel.is_cancelled() {
                home.room = RoomName::random();
                continue;
            }
            report.end = result.clone().err().unwrap_or(End::Succeeded);
            return (RunOutcome { report, ..outcome }, result.unwrap_or_default());
        }
    }
}

fn replaced(plan: &PlanSummary) -> Vec<String> {
    plan.addresses(Action::Replace).map(str::to_owned).collect()
}

fn is(step: &Step, wanted: BuiltIn) -> bool {
    matches!(step, Step::BuiltIn { kind, .. } if *kind == wanted)
}

impl Stage {
    fn version_request(&self) -> Result<&VersionRequest, &Choice> {
        match self {
            Self::Apply { choice } => Err(choice),
            Self::Plan { version, .. }
            | Self::Import { version, .. }
            | Self::StateRm { version, .. }
            | Self::StateMv { version, .. }
            | Self::StateList { version, .. }
            | Self::ForceUnlock { version, .. }
            | Self::Version { version } => Ok(version),
        }
    }

    fn operands(&self) -> Vec<String> {
        match self {
            Self::Import { address, id, .. } => vec![address.clone(), id.clone()],
            Self::StateRm { addresses, .. } | Self::StateList { addresses, .. } => {
                addresses.clone()
            }
            Self::StateMv { from, to, .. } => vec![from.clone(), to.clone()],
            Self::ForceUnlock { id, .. } => vec![id.clone()],
            _ => Vec::new(),
        }
    }

    fn is_preview(&self) -> bool {
        matches!(self, Self::Plan { preview: true, .. })
    }

    /// One that can be applied.
    fn makes_plan(&self) -> bool {
        matches!(self, Self::Plan { preview: false, .. })
    }

    pub fn writes_state(&self) -> bool {
        !matches!(
            self,
            Self::Plan { .. } | Self::StateList { .. } | Self::Version { .. }
        )
    }
}

impl RunReport {
    fn add_time(&mut self, phase: &str, since: Instant) {
        let millis = u64::try_from(since.elapsed().as_millis()).unwrap_or(u64::MAX);
        match self.phases.iter_mut().find(|time| time.phase == phase) {
            Some(time) => time.millis += millis,
            None => self.phases.push(PhaseTime {
                phase: phase.to_owned(),
                millis,
            }),
        }
    }
}

impl Job<'_> {
    async fn find_tools(self) -> Result<(Tools, Option<PathBuf>), End> {
        let (toolchains, spec) = (&self.runner.toolchains, self.spec);
        let choice = match spec.stage.version_request() {
            Ok(request) => toolchains.choose(request).await?,
            Err(recorded) => recorded.clone(),
        };
        let terragrunt = match spec.terragrunt.as_ref().filter(|_| spec.workflow.is_none()) {
            Some(unit) => Some(
                toolchains
                    .terragrunt(unit.version_constraint.as_ref())
                    .await?,
            ),
            None => None,
        };
        Ok((Tools::install(self.runner, choice).await?, terragrunt))
    }

    /// A session for the run's checkout, which is still to be furnished.
    async fn open_session(self, name: RoomName, claim: Claim, io: Io) -> Result<Session> {
        let Self { runner, spec, .. } = self;
        let kill_policy = match spec.stage.writes_state() {
            true => KillPolicy::NeverKill,
            false => KillPolicy::KillAfterGrace,
        };
        let room = runner.rooms.take(name, claim).await?;
        let usual = RoomName::of(spec.context.scope.repo(), &spec.project);
        room.stand_in_for(&usual)?;
        if matches!(spec.stage, Stage::ForceUnlock { .. }) {
            runner.rooms.outlast_stand_ins(&usual).await;
        }
        let mut session = Session::new(&runner.host, room, io, kill_policy)?;
        if spec.stage.writes_state() {
            session.mark_as_change(&spec.id);
        }
        session.roots.checkout = Some(self.start.root.clone());
        if let Some(shared) = &runner.host.settings.share_plan_dir {
            let plans = shared
                .join(runner.host.scope_path(&spec.context.scope.id()))
                .join(spec.project.workspace.as_str());
            fs::create_dir_all(&plans).at(&plans)?;
            session.open_folder(&plans);
            session.roots.plans = Some(plans);
        }
        Ok(session)
    }

    async fn find_place(
        self,
        home: &HomeChoice,
        claim: Claim,
        io: Io,
    ) -> Result<(Session, Checkout)> {
        let Self {
            runner,
            spec,
            start,
            ..
        } = self;
        let mut session = self.open_session(home.room.clone(), claim, io).await?;
        let wanted = Wanted {
            context: spec.context.clone(),
            dated: start.dated,
            is_for_scripts: spec.workflow.as_ref().is_some_and(Workflow::has_scripts),
            layers: start.checkout_layers(),
            roots: session.roots.clone(),
        };
        let (checkout, ()) = tokio::try_join!(
            runner.check_out(start.root.clone(), spec.project.workspace.clone(), wanted),
            session.furnish(start.home_layers())
        )?;
        session.enter(&checkout);
        if home.is_real {
            session.show_real_home();
        }
        Ok((session, checkout))
    }
}

impl<'a> Run<'a> {
    async fn begin(
        job: Job<'a>,
        home: &HomeChoice,
        claim: Claim,
        io: Io,
        report: &'a mut RunReport,
    ) -> Result<Self, End> {
        let Job {
            runner,
            spec,
            start,
            states,
        } = job;
        let began = Instant::now();
        let cancel = io.cancel.clone();
        let find_both = async { tokio::join!(job.find_tools(), job.find_place(home, claim, io)) };
        let (tools, place) = cancel
            .run_until_cancelled(find_both)
            .await
            .ok_or(End::Cancelled)?;
        let (tools, terragrunt) = tools?;
        let (mut session, checkout) = place?;
        if let Some(workflow) = &spec.workflow {
            session.filter = Filter::of(workflow).map_err(End::failed)?;
        }
        report.choice = Some(tools.choice.clone());

        let dir = place::project_dir(&start.root, &spec.project.dir);
        let names = match &start.plan {
            Some(StoredPlan::Layers { planned, .. }) => planned.names.clone(),
            Some(StoredPlan::Archive(_)) => OwnFiles::free_in(None, &spec.project),
            None => OwnFiles::free_in(Some(&dir), &spec.project),
        };
        report.add_time("checkout", began);
        Ok(Self {
            runner,
            spec,
            start,
            states,
            report,
            place: Place::new(&start.root, &session.roots, &spec.project.dir, names),
            home: HomeChoice {
                room: session.room().name.clone(),
                ..home.clone()
            },
            supply: tools.supply(job, &session),
            door: None,
            session,
            checkout,
            tools,
            terragrunt,
            vars: Env::new(),
            output: Capture::default(),
            plans: Plans::default(),
            hidden_plans: Plans::default(),
            progress: ProgressReader::default(),
            redactions: Vec::new(),
            skipped_init: None,
            lacks_providers: Vec::new(),

            plan_json: None,
            has_run_script: false,
        })
    }

    fn job(&self) -> Job<'a> {
        Job {
            runner: self.runner,
            spec: self.spec,
            start: self.start,
            states: self.states,
        }
    }

    async fn complete(mut self, outcome: &mut RunOutcome) -> Result<Option<HomeChoice>, End> {
        let absent = self.spec.context.externals.absent();
        let lines = absent.iter().map(|line| format!("{line}\n"));
        self.session.log(lines.collect()).await;
        let result = async {
            self.furnish().await?;
            self.work(outcome).await
        };
        let result = result.await;
        if result.as_ref().is_err_and(End::is_failure) {
            absent.iter().for_each(|line| self.output.push(line));
        }
        let mut warnings = self.spec.context.externals.warnings().to_vec();
        warnings.retain(|line| result.is_ok() || !absent.contains(line));
        warnings.iter().for_each(|line| self.output.push(line));

        self.report.output = self.output.to_string().trim_end().to_owned();
        self.checkout
            .renew_spare(&self.runner.checkouts.spares, &self.spec.context);
        result
    }

    /// Adds to the checkout what no layer holds.
    async fn furnish(&mut self) -> Result<(), End> {
        let start = self.start;
        let mut data_dir = None;
        if let Some(StoredPlan::Archive(archive)) = &start.plan {
            let manifest = &archive.manifest;
            data_dir = manifest.has_providers.then(|| manifest.data_dir.clone());
            let (archive, hooks) = (archive.clone(), start.hooks.clone());
            self.with_files(move |place| {
                let fresh = hooks.map(|it| it.files_in(Area::Checkout)).transpose()?;
                archive.unpack(place, &fresh.unwrap_or_default())
            })
            .await?;
        }
        if let Some(plan) = &start.plan {
            self.progress.expect_replaced(plan.replaced().to_vec());
        }
        self.generate_stack().await?;
        self.place.check()?;
        self.link_providers(start.checkout_layers(), data_dir)
            .await?;
        let copies = start.planned().map(|it| it.state_copies.clone());
        self.lay_out_states(copies.unwrap_or_default()).await?;
        let occupant = self.session.room().occupant();
        Ok(self.checkout.guard_state(&self.spec.project, occupant)?)
    }

    async fn work(&mut self, outcome: &mut RunOutcome) -> Result<Option<HomeChoice>, End> {
        let built_in = Workflow::default();
        let workflow = self.spec.workflow.as_ref().unwrap_or(&built_in);
        let foreseen = self.foresee_state(workflow).await;
        let result = async {
            self.stage(workflow).await?;
            self.check_fetched().await
        };
        let result = result.await;
        let lock = self.report.state_lock.take();
        self.report.state_lock = lock.filter(|_| result.is_err()).map(|lock| StateLock {
            who: redact(&lock.who, &self.redactions),
            ..lock
        });
        self.take_inventory(foreseen, result.is_ok()).await;
        self.report_providers();
        self.report.modules = self.used_modules().await;
        self.report.progress = self
            .progress
            .finish(|address| redact(address, &self.redactions));
        let made = match self.take_stock(outcome).await {
            Ok(made) => made,
            Err(error) => return result.and(Err(error.into())),
        };
        let Stage::Plan {
            want_changes,
            policies,
            ..
        } = &self.spec.stage
        else {
            outcome.bundle = self.bundle_for_hooks(made).await;
            return result.map(|()| None);
        };
        // Also of a plan that has failed, perhaps for want of a submodule that they read.
        self.report.module_reads = self.module_reads(&made.changes).await?;
        if let Err(end) = result {
            self.report.findings = self.findings(&made.changes).await.unwrap_or_default();

            outcome.bundle = self.bundle_for_hooks(made).await;
            return Err(end);
        }

        made.states.check_backend()?;
        self.report.sources = self.sources(&made.changes).await?;
        let home = self.home_in_state(&made.changes).await?;
        let is_kept = self.spec.stage.makes_plan() || self.spec.keeps_files;
        let is_read_later = self.spec.keeps_files || workflow.apply.iter().any(Step::is_script);
        let policies = policies
            .as_ref()
            .filter(|it| it.mode != landfall_core::PolicyMode::Off);
        let is_judged_by_script =
            policies.is_some() && workflow.policy_check.iter().any(Step::is_script);
        let mut layers = Vec::new();
        // Before the policies, so that what is stored is what they judge.
        if is_kept || is_judged_by_script {
            layers.push(self.capture(made.changes.clone()).await?);
        }
        let planned = self.planned(made.states.copies.clone()).await?;
        if let Some(policies) = policies {
            if is_judged_by_script {
                self.leave_only_the_plan(made.states.copies, &layers)
                    .await?;
            }
            self.check_policies(policies, workflow).await?;
            if is_read_later {
                layers.push(self.capture_policy_files().await?);
            }
        }
        // Its inputs have turned out incomplete, so it is compared with a new plan once the base moves.
        let may_be_rechecked = self.report.module_reads.is_some() && self.spec.stage.makes_plan();
        let has_shown = self.read_plan(*want_changes || may_be_rechecked).await?;
        match policies.is_some() || has_shown {
            true => self.end_processes().await,
            false => self.checkout.stay_as_listed(),
        }
        if is_kept {
            let planned = self.spec.stage.makes_plan().then_some(planned);
            outcome.bundle = Some(self.bundle(layers, planned)?);
        }
        Ok(home)
    }

    /// Hooks can do without it, and the run's own result matters more.
    async fn bundle_for_hooks(&mut self, mut made: finish::Made) -> Option<crate::Bundle> {
        if !self.spec.keeps_files {
            return None;
        }
        // Nothing is applied from these files, so a state may be among them.
        for (area, changes) in &mut made.changes {
            let states = made.states.files.iter().filter(|(it, _)| it == area);
            changes.written.extend(states.map(|(_, path)| path.clone()));
        }
        let layer = self.capture(made.changes).await;
        match layer.and_then(|layer| self.bundle(vec![layer], None)) {
            Ok(bundle) => Some(bundle),
            Err(error) => {
                let text = format!("Post-workflow hooks will not see this run's files: {error}\n");
                self.session.log(text).await;
                None
            }
        }
    }

    async fn stage(&mut self, workflow: &Workflow) -> Result<(), End> {
        match &self.spec.stage {
            Stage::Plan { .. } => {
                self.discard_plan().await?;
                self.steps(&workflow.plan).await?;
                let mocks = self.used_mocks(self.report.used_mock_outputs).await?;
                self.report.used_mock_outputs = !mocks.is_empty();
                for line in mocks {
                    self.output.push(&self.session.mask.apply(&line));
                }
                // Output that cannot be read is never taken for "no changes".
                let unknown = PlanSummary {
                    has_changes: true,
                    ..Default::default()
                };
                self.report.summary = self
                    .plans
                    .total
                    .take()
                    .or(self.hidden_plans.total.take())
                    .or(Some(unknown));
                Ok(())
            }
            Stage::Apply { .. } => self.steps(&workflow.apply).await,
            Stage::Import { .. } => self.import(workflow).await.and(self.discard_plan().await),
            Stage::StateRm { .. } | Stage::StateMv { .. } => {
                self.repair(workflow).await.and(self.discard_plan().await)
            }
            Stage::StateList { .. } | Stage::ForceUnlock { .. } => self.repair(workflow).await,
            Stage::Version { .. } => {
                let launch = self.plain_launch(&["version"], &[]);
                let ran = self.exec("version", launch, Listen::Log).await;
                self.show(ran)
            }
        }
    }

    /// Only `--share-plan-dir` can hold an earlier one.
    async fn discard_plan(&self) -> Result<(), End> {
        if self.session.roots.plans.is_some() {
            self.with_files(|place| place.discard_plan()).await?;
        }
        Ok(())
    }

    /// Works on the project's files, confined to them.
    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Place) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.place.clone();
        self.session.files.within(move || work(&place)).await
    }
}
