//! The steps of a workflow, their environment, and what the comment shows of them.

use std::{future::pending, time::Instant};

use landfall_core::workflow::{BuiltIn, OutputFilter, Script, Step};
use regex::Regex;

use super::{Run, words};
use crate::{
    End, Stage,
    host::{Env, vars},
    output::{redact, state_lock},
    scripts::{command_vars, project_name},
    session::{Launch, Listen, Ran},
    shim,
};

/// Where a script finds its project and its files. Providers' schemas are shared in spite of these.
pub const PLACE_VARS: [&str; 5] = [
    "REPO_REL_DIR",
    "PLANFILE",
    "SHOWFILE",
    "SUMMARY_FILE",
    "POLICYCHECKFILE",
];

impl Run<'_> {
    pub(super) async fn steps(&mut self, steps: &[Step]) -> Result<(), End> {
        for (index, step) in steps.iter().enumerate() {
            self.step(step, steps.get(index + 1)).await?;
        }
        Ok(())
    }

    pub(super) async fn step(&mut self, step: &Step, next: Option<&Step>) -> Result<(), End> {
        // A download of providers is no program of the session, and stops only when it is cancelled.
        let (overdue, cancel) = (self.session.overdue(), self.session.cancellation().clone());
        let stop_downloads = async {
            overdue.await;
            cancel.cancel();
            pending().await
        };
        tokio::select! {
            result = Box::pin(self.take_step(step, next)) => result,
            never = stop_downloads => never,
        }
    }

    async fn take_step(&mut self, step: &Step, next: Option<&Step>) -> Result<(), End> {
        // Left until now, because `env` steps may give what the download needs.
        if matches!(step, Step::BuiltIn { .. } | Step::Run { .. }) {
            for initialised in std::mem::take(&mut self.lacks_providers) {
                match self.install_providers(initialised).await {
                    // It may get them in a way of its own.
                    Err(End::Failed { .. })
                        if step.is_script() || super::is(step, BuiltIn::Init) =>
                    {
                        self.output = Default::default();
                    }
                    installed => installed?,
                }
            }
        }
        self.has_run_script |= step.is_script();
        match step {
            Step::BuiltIn { kind, extra_args } => {
                let args = self.expand(extra_args);
                match kind {
                    BuiltIn::Init => {
                        let before_plan = next.is_some_and(|it| super::is(it, BuiltIn::Plan));
                        self.init(args, before_plan).await
                    }
                    BuiltIn::Plan => self.plan(args).await,
                    BuiltIn::Apply => self.apply(args).await,
                    BuiltIn::Show => self.write_show_file().await,
                    BuiltIn::Import => self.change_state(&["import", "-input=false"], args).await,
                    BuiltIn::StateRm => self.state_step(args).await,
                    BuiltIn::PolicyCheck => self.conftest(&args).await,
                }
            }
            Step::Run { script, output } => self.run_script(script, output).await,
            Step::SetEnv { name, value } => {
                self.vars.insert(name.clone(), value.clone());
                Ok(())
            }
            Step::EnvFrom { name, script } => {
                let value = self.value_of(script).await?;
                self.vars.insert(
                    name.clone(),
                    value.strip_suffix('\n').unwrap_or(&value).to_owned(),
                );
                Ok(())
            }
            Step::MultiEnv { script, show_names } => {
                let pairs =
                    words::parse_multienv(&self.value_of(script).await?).map_err(|mistake| {
                        End::failed(format!(
                            "a multienv step must print NAME=value,NAME=value, but {mistake}"
                        ))
                    })?;
                if *show_names && !pairs.is_empty() {
                    self.output.push("Dynamic environment variables added:");
                    pairs
                        .iter()
                        .for_each(|(name, _)| self.output.push(&self.session.mask.apply(name)));
                }
                self.vars.extend(pairs);
                Ok(())
            }
        }
    }

    async fn run_script(&mut self, script: &Script, filters: &[OutputFilter]) -> Result<(), End> {
        let redactions = filters.iter().filter_map(|filter| match filter {
            OutputFilter::Redact(expression) => Some(Regex::new(expression)),
            _ => None,
        });
        let redactions: Vec<_> = redactions.collect::<Result<_, _>>().map_err(End::failed)?;
        self.session.filter.begin_with(&redactions);
        let listen = if filters.contains(&OutputFilter::StripRefreshing) {
            Listen::Plan
        } else {
            Listen::Log
        };
        let ran = self
            .exec(
                "run",
                Launch::script(script, &self.place.dir, self.script_env()),
                listen,
            )
            .await;
        self.redactions.extend_from_slice(&redactions);
        self.take_step_summary().await?;
        if ran.result.is_ok() && filters.contains(&OutputFilter::Hide) {
            if let Some(mut summary) = ran.transcript.plan.summary() {
                summary.warnings.clear();
                self.hidden_plans.add(summary, ran.transcript.plan.digest());
            }
            return Ok(());
        }
        self.show_edited(ran, |text| redact(text, &redactions))
    }

    async fn value_of(&mut self, script: &Script) -> Result<String, End> {
        let mut ran = self
            .exec(
                "run",
                Launch::script(script, &self.place.dir, self.script_env()),
                Listen::Value,
            )
            .await;
        let value = std::mem::take(&mut ran.value);
        self.show_if_failed(ran).map(|()| value)
    }

    pub(super) async fn exec(&mut self, phase: &str, launch: Launch, listen: Listen) -> Ran {
        let start = Instant::now();
        if launch.program != self.tools.terraform {
            self.open_door();
        }
        let mut ran = self.session.exec(launch, listen).await;
        self.take_note(phase, start, &mut ran);
        ran
    }

    /// Takes into the report what a program has shown.
    pub(super) fn take_note(&mut self, phase: &str, start: Instant, ran: &mut Ran) {
        self.report.add_time(phase, start);
        if self.spec.stage.writes_state() {
            self.progress
                .append(std::mem::take(&mut ran.transcript.progress));
            if let Some(plan) = ran.transcript.plan.summary() {
                self.progress.expect_replaced(super::replaced(&plan));
            }
        }
        if ran.result.as_ref().is_err_and(End::is_failure) {
            self.report.state_lock = state_lock::read(&ran.transcript.text.to_string());
        }
        self.report.used_mock_outputs |= ran.transcript.used_mock_outputs;
        self.report.remote_url = ran
            .transcript
            .remote_url
            .clone()
            .or(self.report.remote_url.take());
    }

    /// Adds a program's output to the comment.
    pub(super) fn show(&mut self, ran: Ran) -> Result<(), End> {
        self.show_edited(ran, str::to_owned)
    }

    pub(super) fn show_if_failed(&mut self, ran: Ran) -> Result<(), End> {
        if ran.result.is_ok() {
            Ok(())
        } else {
            self.show(ran)
        }
    }

    pub(super) fn show_edited(
        &mut self,
        ran: Ran,
        edit: impl Fn(&str) -> String,
    ) -> Result<(), End> {
        if matches!(self.spec.stage, Stage::Plan { .. })
            && let Some(mut summary) = ran.transcript.plan.summary()
        {
            for change in &mut summary.changes {
                change.address = edit(&change.address);
            }
            for name in &mut summary.changed_outputs {
                *name = edit(name);
            }
            for warning in &mut summary.warnings {
                (warning.title, warning.detail) = (edit(&warning.title), edit(&warning.detail));
            }
            self.plans.add(summary, ran.transcript.plan.digest());
        }
        self.output.append(&ran.transcript.text, edit);
        ran.result
    }

    pub(super) fn expand(&self, args: &[String]) -> Vec<String> {
        let env = self.terraform_env();
        args.iter().map(|arg| words::expand(arg, &env)).collect()
    }

    pub(super) fn project_vars(&self) -> Env {
        vars([
            ("WORKSPACE", &self.spec.project.workspace),
            ("DIR", &self.place.dir.display()),
            (
                "ATLANTIS_TERRAFORM_VERSION",
                &self.tools.choice.release.version,
            ),
        ])
    }

    /// For built-in steps, where the server's environment outranks ours.
    pub(super) fn terraform_env(&self) -> Env {
        let mut env = self.project_vars();
        env.extend(vars([("TF_IN_AUTOMATION", &true)]));
        env.extend(self.session.env.clone());
        self.finish_env(env)
    }

    pub(super) fn script_env(&self) -> Env {
        let spec = self.spec;
        let place = &self.place;
        let mut env = self.session.env.clone();
        env.extend(command_vars(&spec.context, project_name(&spec.project)));
        env.extend(self.project_vars());
        let values: [_; PLACE_VARS.len()] = [
            spec.project.dir.to_string(),
            place.plan_file.display().to_string(),
            place.show_file.display().to_string(),
            self.summary_file().display().to_string(),
            place.policy_file.display().to_string(),
        ];
        env.extend(PLACE_VARS.map(str::to_owned).into_iter().zip(values));
        let distribution = self.tools.choice.release.distribution.binary_name();
        env.extend(vars([("ATLANTIS_TERRAFORM_DISTRIBUTION", &distribution)]));
        if matches!(spec.stage, Stage::Plan { .. } | Stage::Apply { .. }) {
            env.extend(vars([
                ("ATLANTIS_PR_APPROVED", &spec.approved),
                ("ATLANTIS_PR_MERGEABLE", &spec.mergeable),
            ]));
        }
        self.finish_env(env)
    }

    fn finish_env(&self, mut env: Env) -> Env {
        env.entry("PATH".to_owned())
            .or_default()
            .insert_str(0, &format!("{}:", self.tools.shims.display()));
        env.extend(vars([(shim::SOCKET, &self.session.socket().display())]));
        env.extend(self.vars.clone());
        if self.spec.stage.is_preview() {
            env.entry("TF_CLI_ARGS_plan".to_owned())
                .or_default()
                .push_str(" -lock=false");
        }
        env
    }
}
