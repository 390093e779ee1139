//! One stage of one project's workflow.

mod bundle;
mod changes;
mod init;
mod init_inputs;
mod mocks;
mod place;
mod policy;
mod providers;
mod state;
mod steps;
mod terraform;
mod words;

use std::{path::PathBuf, time::Instant};

use landfall_core::{
    outcome::{PhaseTime, PlanSummary},
    version::{Choice, VersionRequest},
    workflow::Workflow,
};
use landfall_toolchain::Toolchains;
use regex::Regex;

use self::{place::Place, state::LocalState};
use crate::{
    Checkout, End, Files, Io, RunOutcome, RunReport, RunSpec, Runner, Stage,
    error::Result,
    host::Env,
    output::{Capture, Plans, ProgressReader},
    session::{KillPolicy, Launch, Listen, Session},
};

struct Tools {
    choice: Choice,
    terraform: PathBuf,
    /// Goes first on a script's `PATH`.
    shims: PathBuf,
}

impl Tools {
    async fn install(toolchains: &Toolchains, choice: Choice) -> Result<Self, End> {
        let terraform = toolchains.install(&choice.release).await?;
        let shims = toolchains.shim_dir(&choice.release).await?;
        Ok(Self {
            choice,
            terraform,
            shims,
        })
    }
}

struct Run<'a> {
    runner: &'a Runner,
    spec: &'a RunSpec,
    report: &'a mut RunReport,
    // Declared first, so that its processes are gone before the checkout is let go.
    session: Session,
    checkout: Checkout,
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
    /// The restored plan needs providers that are not on this disk.
    lacks_providers: bool,
    providers: providers::Providers,
    /// The plan's JSON, once this run has made it.
    plan_json: Option<PathBuf>,
    started: i64,
}

impl Runner {
    /// The revision must be in the mirror. Runs that share a directory and workspace must not overlap.
    pub async fn run(&self, spec: &RunSpec, files: Files, io: Io) -> RunOutcome {
        let mut report = RunReport::default();
        let mut outcome = RunOutcome::default();
        let result = match Run::begin(self, spec, io, &mut report).await {
            Ok(run) => Box::pin(run.complete(files, &mut outcome)).await,
            Err(end) => Err(end),
        };
        report.end = result.err().unwrap_or(End::Succeeded);
        RunOutcome { report, ..outcome }
    }
}

impl Stage {
    fn version_request(&self) -> Result<&VersionRequest, &Choice> {
        match self {
            Self::Apply { choice } => Err(choice),
            Self::Plan { version, .. }
            | Self::Import { version, .. }
            | Self::StateRm { version, .. }
            | Self::Version { version } => Ok(version),
        }
    }

    fn operands(&self) -> Vec<String> {
        match self {
            Self::Import { address, id, .. } => vec![address.clone(), id.clone()],
            Self::StateRm { addresses, .. } => addresses.clone(),
            _ => Vec::new(),
        }
    }

    fn is_preview(&self) -> bool {
        matches!(self, Self::Plan { preview: true, .. })
    }

    pub fn writes_state(&self) -> bool {
        !matches!(self, Self::Plan { .. } | Self::Version { .. })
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

impl<'a> Run<'a> {
    async fn begin(
        runner: &'a Runner,
        spec: &'a RunSpec,
        io: Io,
        report: &'a mut RunReport,
    ) -> Result<Self, End> {
        let start = Instant::now();
        let toolchains = &runner.toolchains;
        let find_tools = async {
            let choice = match spec.stage.version_request() {
                Ok(request) => toolchains.choose(request).await?,
                Err(recorded) => recorded.clone(),
            };
            let terragrunt = if spec.workflow.is_none()
                && let Some(unit) = &spec.terragrunt
            {
                let constraint = unit.version_constraint.as_ref();
                Some(toolchains.terragrunt(constraint).await?)
            } else {
                None
            };
            Ok::<_, End>((Tools::install(toolchains, choice).await?, terragrunt))
        };
        let (found, checkout) = tokio::join!(
            io.cancel.run_until_cancelled(find_tools),
            runner.checkout_unless_cancelled(&spec.context, &spec.project.workspace, &io.cancel)
        );
        let (tools, terragrunt) = found.ok_or(End::Cancelled)??;
        let checkout = checkout?;
        report.choice = Some(tools.choice.clone());

        let kill_policy = if spec.stage.writes_state() {
            KillPolicy::NeverKill
        } else {
            KillPolicy::KillAfterGrace
        };
        let mut session = Session::open(&runner.host, Some(&checkout), io, kill_policy).await?;
        let place = Place::new(&runner.host, spec, &checkout, &mut session)?;
        report.add_time("checkout", start);
        Ok(Self {
            runner,
            spec,
            report,
            started: session.now()?,
            session,
            checkout,
            place,
            tools,
            terragrunt,
            vars: Env::new(),
            output: Capture::default(),
            plans: Plans::default(),
            hidden_plans: Plans::default(),
            progress: ProgressReader::default(),
            redactions: Vec::new(),
            skipped_init: None,
            lacks_providers: false,
            providers: Default::default(),
            plan_json: None,
        })
    }

    async fn complete(mut self, files: Files, outcome: &mut RunOutcome) -> Result<(), End> {
        let built_in = Workflow::default();
        let workflow = self.spec.workflow.as_ref().unwrap_or(&built_in);
        if let Err(end) = self.generate_stack().await {
            self.report.output = self.output.to_string();
            return Err(end);
        }
        self.place.check()?;
        if let Stage::Apply { .. } = self.spec.stage {
            self.restore(files.bundle, workflow).await?;
            self.hold_providers().await;
        }
        let state = LocalState::lay_out(&self, files.state).await?;

        let mut result = self.stage(workflow).await;
        self.session.end_processes().await;
        self.report_providers();
        self.report.progress = self
            .progress
            .finish(|address| steps::redact(address, &self.redactions));
        if result.is_ok() && matches!(self.spec.stage, Stage::Plan { preview: false, .. }) {
            result = self
                .bundle()
                .await
                .map(|bundle| outcome.bundle = Some(bundle))
                .map_err(End::from);
        }
        match self.collect_states(state).await {
            Ok(states) => (outcome.state, outcome.errored_state) = states,
            Err(error) => result = result.and(Err(error.into())),
        }
        self.report.output = self.output.to_string().trim_end().to_owned();
        self.checkout
            .renew_spare(&self.runner.checkouts.spares, &self.spec.context);
        result
    }

    async fn stage(&mut self, workflow: &Workflow) -> Result<(), End> {
        match &self.spec.stage {
            Stage::Plan {
                want_changes,
                policies,
                ..
            } => {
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
                let plan_vars = self.vars.clone();
                if let Some(policies) = policies {
                    self.check_policies(policies, &workflow.policy_check)
                        .await?;
                }
                self.vars = plan_vars;
                if *want_changes {
                    self.report.changes = self.changes().await?;
                }
                Ok(())
            }
            Stage::Apply { .. } => self.steps(&workflow.apply).await,
            Stage::Import { .. } => self
                .steps(&workflow.import)
                .await
                .and(self.discard_plan().await),
            Stage::StateRm { .. } => self
                .steps(&workflow.state_rm)
                .await
                .and(self.discard_plan().await),
            Stage::Version { .. } => {
                let launch = Launch {
                    program: self.tools.terraform.clone(),
                    ..self.launch(&["version"], &[])
                };
                let ran = self.exec("version", launch, Listen::Log).await;
                self.show(ran)
            }
        }
    }

    async fn discard_plan(&self) -> Result<(), End> {
        Ok(self.with_files(|place| place.discard_plan()).await?)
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
