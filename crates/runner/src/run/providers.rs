//! The run's supply of providers and modules, as the steps use it.

use std::{fs::File, io::Seek, sync::Arc, time::Instant};

use super::Run;
use crate::{
    End,
    host::Env,
    session::{Launch, Listen, Ran, Session},
    shim::Door,
    supply::{Attempt, Brokered, Call, Caller, Ended, Outlook},
};

/// A built-in step's Terraform. Its first argument is the subcommand.
struct Step<'a> {
    session: &'a Session,
    launch: &'a Launch,
    output: Output,
    last: Option<(Ran, Outlook)>,
}

enum Output {
    Log,
    Plan,
    Into(File),
}

impl Caller for Step<'_> {
    async fn attempt(&mut self, attempt: Attempt<'_>) -> Ended {
        if let Some(why) = attempt.why_again {
            self.session.log(format!("{why}\n")).await;
        }
        let mut launch = self.launch.clone();
        launch.args.splice(1..1, attempt.args);
        attempt
            .unset
            .iter()
            .for_each(|name| _ = launch.env.remove(*name));
        // Half of what a short `init` spends on its own start goes into collecting garbage.
        if matches!(self.output, Output::Log)
            && launch.args.iter().any(|it| it.starts_with("-plugin-dir"))
        {
            launch
                .env
                .entry("GOGC".to_owned())
                .or_insert_with(|| "400".to_owned());
        }
        if let Some(broker) = attempt.broker {
            let [shell, words @ ..] = broker.launcher();
            let terraform = std::mem::replace(&mut launch.program, shell.into());
            launch.args.splice(
                0..0,
                words.into_iter().chain([terraform.display().to_string()]),
            );
            launch.on_start = Some(Arc::new(broker.admission()));
        }
        let listen = match &self.output {
            _ if attempt.outlook == Outlook::Trial => Ok(Listen::Quiet),
            Output::Log => Ok(Listen::Log),
            Output::Plan => Ok(Listen::Plan),
            // An earlier attempt may have written something.
            Output::Into(file) => (file.set_len(0))
                .and_then(|()| (&*file).rewind())
                .and_then(|()| file.try_clone())
                .map(Listen::Into),
        };
        let ran = match listen {
            Ok(listen) => self.session.exec(launch, listen).await,
            Err(error) => End::failed(error).into(),
        };
        let ended = match &ran.result {
            Ok(()) => Ended::Succeeded,
            Err(End::Failed { .. }) => Ended::Failed {
                output: ran.transcript.text.to_string(),
            },
            Err(_) => Ended::Stopped,
        };
        self.last = Some((ran, attempt.outlook));
        ended
    }
}

impl Run<'_> {
    pub(super) fn report_providers(&mut self) {
        self.report.providers = self
            .supply
            .project(&self.place.dir, &Env::new())
            .locked_versions();
    }

    /// Whether the store could bring back all that `init` has installed.
    pub(super) fn are_providers_stored(&self) -> bool {
        let env = self.terraform_env();
        let project = self.supply.project(&self.place.dir, &env);
        self.runner.providers.verified(project).len() == project.locked_versions().len()
    }

    pub(super) async fn run_init(&mut self, args: &[String]) -> Ran {
        self.exec_supplied(self.launch(&["init"], args), Output::Log)
            .await
    }

    pub(super) async fn exec_plan(&mut self, launch: Launch) -> Ran {
        self.exec_supplied(launch, Output::Plan).await
    }

    pub(super) async fn exec_show(&mut self, launch: Launch, into: File) -> Ran {
        self.exec_supplied(launch, Output::Into(into)).await
    }

    async fn exec_supplied(&mut self, mut launch: Launch, output: Output) -> Ran {
        let start = Instant::now();
        // Terragrunt comes back through the shim.
        let is_terraform = launch.program == self.tools.terraform;
        if !is_terraform {
            self.open_door();
        }
        launch
            .env
            .insert("PWD".to_owned(), launch.dir.display().to_string());
        let call = Call {
            dir: &launch.dir,
            env: &launch.env,
            args: &launch.args[1..],
        };
        let mut step = Step {
            session: &self.session,
            launch: &launch,
            output,
            last: None,
        };
        match step.output {
            _ if !is_terraform => drop(step.attempt(Attempt::default()).await),
            Output::Log => Box::pin(self.supply.init(call, &mut step)).await,
            Output::Plan => {
                Box::pin(self.supply.run_brokered(Brokered::Plan, call, &mut step)).await
            }
            Output::Into(_) => {
                Box::pin(self.supply.run_brokered(Brokered::Show, call, &mut step)).await
            }
        }
        let (mut ran, outlook) = step.last.expect("a command gets at least one attempt");
        if outlook == Outlook::Trial {
            self.session.log(ran.transcript.text.to_string()).await;
        }
        self.take_note(&launch.args[0], start, &mut ran);
        ran
    }

    /// From now on, the `terraform` that a program finds on its `PATH` is supplied too.
    pub(super) fn open_door(&mut self) {
        if self.door.is_none() {
            let opened = Door::open(&self.session.socket(), self.supply.clone());
            self.door = opened
                .inspect_err(|error| tracing::info!(%error, "scripts run without the stores"))
                .ok();
        }
    }

    /// Ends whatever the programs left running, and what is being done for them.
    pub(super) async fn end_processes(&mut self) {
        self.session.end_processes().await;
        if let Some(door) = self.door.take() {
            door.close().await;
        }
        // Those that the broker was starting just then.
        self.session.end_processes().await;
    }
}
