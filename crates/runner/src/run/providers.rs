//! The provider store and the broker, as the steps use them. Whenever either fails, a step runs as written.

use std::{
    fs::File,
    io,
    path::Path,
    sync::{Arc, LazyLock},
    time::Instant,
};

use landfall_broker::{Place, Provider, Session};
use landfall_core::workflow::Script;
use landfall_toolchain::providers::{Next, Package, Project};
use regex::Regex;

use super::{Run, place::TERRAGRUNT_CACHE};
use crate::{
    End, disk,
    host::Env,
    output::pattern,
    session::{Launch, Listen, Ran},
};

/// A workflow may set it. A step that the store serves has no use for it.
const PLUGIN_CACHE: &str = "TF_PLUGIN_CACHE_DIR";

#[derive(Default)]
pub struct Providers {
    /// Kept from eviction for as long as the run lasts.
    held: Vec<Package>,
    /// A built-in step has taken care of them.
    are_installed: bool,
    /// `init` has found the lock file to fit the configuration, and no script has run since. Terraform does not check
    /// that again for a provider that the broker serves.
    are_checked: bool,
}

impl Providers {
    pub fn note_script(&mut self) {
        self.are_checked = false;
    }
}

impl Run<'_> {
    fn project<'a>(&'a self, env: &'a Env) -> Project<'a> {
        let release = &self.tools.choice.release;
        let terraform = &self.tools.terraform;
        Project {
            checkout: &self.place.root,
            dir: &self.place.dir,
            env,
            release,
            terraform,
        }
    }

    fn project_in<'a>(&'a self, dir: &'a Path, env: &'a Env) -> Project<'a> {
        // A script may have initialised a folder outside the checkout.
        let roots = &self.session.roots;
        let mut own = [&roots.tmp, &roots.home].into_iter().flatten();
        let checkout = own
            .find(|root| dir.starts_with(root))
            .unwrap_or(&self.place.root);
        Project {
            checkout,
            dir,
            ..self.project(env)
        }
    }

    fn uses_store(&self) -> bool {
        self.runner.host.settings.use_tf_plugin_cache
    }

    pub(super) fn report_providers(&mut self) {
        self.report.providers = self.project(&Env::new()).locked_versions();
    }

    pub(super) fn note_init(&mut self) {
        let held = self.runner.providers.hold(self.project(&Env::new()));
        self.providers = Providers {
            held,
            are_installed: true,
            are_checked: true,
        };
    }

    /// Keeps those of the lock file in `dir` from eviction.
    pub(super) fn hold_providers(&mut self, dir: &Path) {
        let held = self
            .runner
            .providers
            .hold(self.project_in(dir, &Env::new()));
        self.providers.held.extend(held);
        self.providers.are_installed = true;
    }

    /// Links those of the lock file in `dir` from the store, as far as it can get them.
    pub(super) async fn link_locked(&mut self, dir: &Path) {
        if self.uses_store() {
            let env = self.terraform_env();
            let linked = self
                .runner
                .providers
                .link_locked(self.project_in(dir, &env));
            let linked = self.unless_cancelled(linked).await;
            self.providers.held.extend(linked.into_iter().flatten());
        }
    }

    /// Whether [`Run::link_locked`] could bring back all that `init` has installed.
    pub(super) fn are_providers_stored(&self) -> bool {
        let env = self.terraform_env();
        let project = self.project(&env);
        self.runner.providers.verified(project).len() == project.locked_versions().len()
    }

    pub(super) async fn run_init(&mut self, args: &[String]) -> Ran {
        if self.uses_store() && self.terragrunt.is_none() {
            let start = Instant::now();
            let served = self.attempt_init(args).await;
            self.report.add_time("init", start);
            if let Some((ran, packages)) = served {
                self.providers.held.extend(packages);
                return ran;
            }
        }
        self.runner
            .providers
            .unlink(self.project(&Env::new()), ".terraform/providers");
        self.exec("init", self.launch(&["init"], args), Listen::Log)
            .await
    }

    async fn attempt_init(&self, args: &[String]) -> Option<(Ran, Vec<Package>)> {
        let env = self.terraform_env();
        let mut next = self
            .unless_cancelled(self.runner.providers.init(self.project(&env), args))
            .await?;
        while let Next::Again(attempt) = next {
            // Terraform's complaint about what it was not offered would only mislead the log's reader.
            let is_quiet = attempt.offers_nothing();
            let mut launch = self.launch(&["init"], &[attempt.args(), args.to_vec()].concat());
            launch.env.remove(PLUGIN_CACHE);
            let ran = self
                .session
                .exec(launch, if is_quiet { Listen::Quiet } else { Listen::Log })
                .await;
            if ran.result.as_ref().is_err_and(|end| !end.is_failure()) {
                return Some((ran, Vec::new()));
            }
            let output = ran.transcript.text.to_string();
            next = self
                .unless_cancelled(attempt.end(ran.result.is_ok(), &output))
                .await?;
            if let Next::Done(packages) = next {
                self.session
                    .log(if is_quiet { output } else { String::new() })
                    .await;
                return Some((ran, packages));
            }
            if !is_quiet {
                self.session
                    .log("The stored providers did not suffice, so init runs again.\n".to_owned())
                    .await;
            }
        }
        None
    }

    /// Spares a script's own `init` the download, unless the script may care what is in `.terraform`.
    pub(super) async fn link_providers_for(&mut self, script: &Script) {
        static INIT: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(terraform|tofu)\S* +init\b"));
        let is_plain_init =
            INIT.is_match(&script.command) && !script.command.contains(".terraform");
        if is_plain_init && !std::mem::replace(&mut self.providers.are_installed, true) {
            self.link_locked(&self.place.dir.clone()).await;
        }
    }

    pub(super) async fn exec_plan(&mut self, launch: Launch) -> Ran {
        let served = match self.terragrunt {
            Some(_) => self.plan_unit_from_store(launch.clone()).await,
            None => {
                self.exec_brokered("plan", launch.clone(), Listen::Plan)
                    .await
            }
        };
        match served {
            Some(ran) => ran,
            None => self.exec("plan", launch, Listen::Plan).await,
        }
    }

    pub(super) async fn exec_show(&mut self, launch: Launch, into: File) -> Ran {
        if let Ok(copy) = into.try_clone()
            && let Some(ran) = self
                .exec_brokered("show", launch.clone(), Listen::Into(copy))
                .await
        {
            return ran;
        }
        // A failed attempt may have written something. If it stays, the JSON does not parse.
        let _ = into.set_len(0).and_then(|()| io::Seek::rewind(&mut &into));
        self.exec("show", launch, Listen::Into(into)).await
    }

    /// Terragrunt runs `init` by itself, in a folder of its own, and is offered what the unit's lock file names.
    async fn plan_unit_from_store(&mut self, mut launch: Launch) -> Option<Ran> {
        let store = &self.runner.providers;
        let env = self.terraform_env();
        let is_served = self.uses_store() && !env.contains_key("TF_CLI_ARGS_init");
        let packages = if is_served {
            self.unless_cancelled(store.listed(self.project(&env)))
                .await?
        } else {
            Vec::new()
        };
        if !packages.is_empty() {
            let flags: Vec<_> = packages
                .iter()
                .map(|package| format!("-plugin-dir={}", package.mirror().display()))
                .collect();
            launch.env.insert(
                "TF_CLI_ARGS_init".to_owned(),
                shlex::try_join(flags.iter().map(String::as_str)).ok()?,
            );
            launch.env.remove(PLUGIN_CACHE);
            self.providers.held.extend(packages);
            let ran = self.exec("plan", launch, Listen::Plan).await;
            if !ran.failed_with(&[
                "Failed to query available provider packages",
                "Failed to install provider",
            ]) {
                return Some(ran);
            }
            self.session
                .log("The stored providers did not suffice, so the plan runs again.\n".to_owned())
                .await;
        }
        store.unlink(self.project(&env), TERRAGRUNT_CACHE);
        None
    }

    /// `None` when the command is still to be run without the broker.
    async fn exec_brokered(
        &mut self,
        phase: &str,
        mut launch: Launch,
        listen: Listen,
    ) -> Option<Ran> {
        let start = Instant::now();
        let broker = self.open_broker(&launch).await;
        self.report.add_time(phase, start);
        let broker = broker?;
        if matches!(listen, Listen::Plan) {
            broker.warm_up();
        }
        let [shell, words @ ..] = broker.launcher().map(str::to_owned);
        let terraform = std::mem::replace(&mut launch.program, shell.into());
        launch.args.splice(
            0..0,
            words.into_iter().chain([terraform.display().to_string()]),
        );
        launch.on_start = Some(Arc::new(broker.admission()));
        let ran = self.exec(phase, launch, listen).await;
        if broker.close().await || !ran.result.as_ref().is_err_and(End::is_failure) {
            return Some(ran);
        }
        self.session
            .log(format!(
                "The provider broker may be at fault, so {phase} runs again without it.\n"
            ))
            .await;
        None
    }

    async fn open_broker(&self, launch: &Launch) -> Option<Session> {
        let is_debugging = launch
            .env
            .iter()
            .any(|(name, value)| name.starts_with("TF_LOG") && !value.is_empty());
        // The broker starts Terraform through a shell, and some shells drop a name such as `TF_VAR_a-b`.
        let is_at_risk = |name: &String| name.starts_with("TF_") && name.contains(['-', '.']);
        // The tests that compare plans go back as far as Terraform 1.5.
        let is_usual = self.providers.are_checked
            && self.terragrunt.is_none()
            && self.is_at_least(1, 5)
            && !is_debugging
            && !launch.env.keys().any(is_at_risk);
        if !(is_usual && self.uses_store() && self.runner.host.settings.provider_broker) {
            return None;
        }
        let packages = self.runner.providers.verified(self.project(&launch.env));
        let describe = |package: &Package| {
            let executable = package.executable()?;
            let checksum = package.hash()?.to_owned();
            Some(Provider {
                address: package.address.to_string(),
                executable,
                checksum,
            })
        };
        // Another publisher's schema may depend on files or on the network.
        let providers: Vec<_> = packages
            .iter()
            .filter(|package| package.address.is_official())
            .filter_map(describe)
            .collect();
        if providers.is_empty() {
            return None;
        }
        let owner = self.spec.context.scope.id();
        // A workflow's variables may be the pull request's own doing.
        let scope = match self.vars.is_empty() {
            true => owner.repo().to_string(),
            false => disk::sha256(format!("{:?}", (owner, &self.vars))),
        };
        let mut env = launch.env.clone();
        env.insert("PWD".to_owned(), launch.dir.display().to_string());
        let dir = launch.dir.clone();
        let temp_dir = self.session.scratch();
        let place = Place {
            dir,
            env,
            spawn: Box::new(self.session.spawner()),
            temp_dir,
            scope,
        };
        let opened = self
            .unless_cancelled(self.runner.broker.open(providers, place))
            .await?;
        opened
            .inspect_err(|error| tracing::info!(%error, "running without the provider broker"))
            .ok()
    }

    /// After `None`, the next program to be started reports the cancellation.
    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.session.cancellation().run_until_cancelled(work).await
    }
}
