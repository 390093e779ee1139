//! `plan` and `show`, with the broker in their providers' place.

use std::sync::atomic::Ordering::Relaxed;

use landfall_broker::{Place, Provider, Session, Verdict, is_cloud};
use landfall_core::version::Version;
use landfall_toolchain::providers::Package;

use super::{Attempt, Call, Caller, Ended, Outlook, Supply};
use crate::{configuration::Configuration, disk, lock, run::PLACE_VARS};

/// The tests that compare plans go back this far.
const OLDEST: Version = Version::new(1, 5, 0);

/// What the server, shells, Terragrunt and the usual workflows set, and no provider's schema depends on.
const HARMLESS_STARTS: [&str; 6] = [
    "ATLANTIS_",
    "LANDFALL_",
    "TF_VAR_",
    "TF_CLI_ARGS",
    "TG_",
    "TERRAGRUNT_",
];
const HARMLESS: &[&str] = &[
    "DIR",
    "WORKSPACE",
    "_",
    "OLDPWD",
    "PATH",
    "PWD",
    "SHLVL",
    "TRACEPARENT",
    "TF_INPUT",
    "TF_IN_AUTOMATION",
    "TF_PLUGIN_CACHE_DIR",
    "TF_WORKSPACE",
    "AWS_ACCESS_KEY_ID",
    "AWS_DEFAULT_REGION",
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SECURITY_TOKEN",
    "AWS_SESSION_TOKEN",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Brokered {
    Plan,
    Show,
}

struct Served {
    configuration: Configuration,
    /// Terraform starts none by itself, so the broker sees every call.
    has_all_providers: bool,
}

impl Supply {
    pub async fn run_brokered(&self, command: Brokered, call: Call<'_>, caller: &mut impl Caller) {
        let flags = call.flags("TF_CLI_ARGS_plan");
        let has_flag =
            |start: &str| command == Brokered::Plan && flags.iter().any(|it| it.starts_with(start));
        // Such a plan passes over resources, and would not ask about them.
        if has_flag("target") || has_flag("exclude") {
            self.needs_whole_schema.store(true, Relaxed);
        }
        let can_repeat = !has_flag("generate-config-out");
        let mut why_again = None;
        while self.has_broker()
            && can_repeat
            && let Some((broker, served)) = self.open_broker(call).await
        {
            let is_abridged = !self.needs_whole_schema.load(Relaxed)
                && broker.abridge(&served.configuration.words());
            let mut args = Vec::new();
            if command == Brokered::Plan {
                broker.warm_up();
                if served.has_all_providers
                    && served.configuration.can_plan_widely()
                    && !has_flag("parallelism")
                {
                    args.extend(broker.widen().map(str::to_owned));
                }
            }
            let attempt = Attempt {
                args,
                broker: Some(&broker),
                outlook: Outlook::MayBeRepeated,
                why_again,
                ..Attempt::default()
            };
            let ended = caller.attempt(attempt).await;
            let verdict = broker.close().await;
            // Even one that succeeds may have gone wrong: in a `check` block, a failed read is only a warning.
            let could_not_decode = match ended {
                Ended::Stopped => return,
                Ended::Succeeded => false,
                Ended::Failed { output } => {
                    is_abridged
                        && (command == Brokered::Show || output.contains("Failed to decode"))
                }
            };
            if verdict == Verdict::LackedType || could_not_decode {
                self.needs_whole_schema.store(true, Relaxed);
                why_again = Some(
                    "The state may hold a type that the configuration no longer names, so this runs again.",
                );
            } else if verdict == Verdict::Troubled {
                why_again =
                    Some("The provider broker may be at fault, so this runs again without it.");
                break;
            } else {
                return;
            }
        }
        caller
            .attempt(Attempt {
                why_again,
                ..Attempt::default()
            })
            .await;
    }

    pub fn has_broker(&self) -> bool {
        self.uses_store()
            && self.runner.host.settings.provider_broker
            && !self.writes_state
            && self.release.version >= OLDEST
    }

    async fn open_broker(&self, call: Call<'_>) -> Option<(Session, Served)> {
        let is_unusual = |(name, value): (&String, &String)| {
            let is_debugging = name.starts_with("TF_LOG") && !value.is_empty();
            // The broker may start Terraform through a shell, and some shells drop a name such as `TF_VAR_a-b`.
            is_debugging || (name.starts_with("TF_") && name.contains(['-', '.']))
        };
        let at_init = lock(&self.initialised).get(call.dir).cloned();
        let at_init = at_init.filter(|_| !call.env.iter().any(is_unusual))?;
        let project = self.project(call.dir, call.env);
        let packages = self.runner.providers.verified(project);
        // Another publisher's schema may depend on files or on the network.
        let official = packages
            .iter()
            .filter(|package| package.address.is_official());
        let providers: Vec<_> = official.filter_map(describe).collect();
        if providers.is_empty() {
            return None;
        }
        let configuration = self
            .configuration(call.dir)
            .await
            .filter(|it| it.digest() == at_init)?;
        let served = Served {
            configuration,
            has_all_providers: providers.len() == project.locked_versions().len(),
        };
        let place = Place {
            dir: call.dir.to_owned(),
            env: call.env.clone(),
            spawn: self.around.spawn.clone(),
            temp_dir: self.around.scratch.clone(),
            scope: self.schema_scope(call),
            project: format!("{} {}", self.scope.repo(), self.project),
        };
        let opened = self
            .unless_cancelled(self.runner.broker.open(providers, place))
            .await?;
        let broker = opened
            .inspect_err(|error| tracing::info!(%error, "running without the provider broker"));
        Some((broker.ok()?, served))
    }

    /// A variable may be the pull request's own doing.
    fn schema_scope(&self, call: Call<'_>) -> String {
        let may_sway = |name: &&str| {
            !HARMLESS.contains(name)
                && !PLACE_VARS.contains(name)
                && !HARMLESS_STARTS.iter().any(|it| name.starts_with(it))
        };
        let swaying = self.own_variables(call.env).filter(may_sway);
        let swaying: Vec<_> = swaying.map(|name| (name, call.env.get(name))).collect();
        match swaying.is_empty() {
            true => self.scope.repo().to_string(),
            false => disk::sha256(format!("{:?}", (&self.scope, swaying))),
        }
    }
}

fn describe(package: &Package) -> Option<Provider> {
    Some(Provider {
        address: package.address.to_string(),
        executable: package.executable()?,
        is_cloud: is_cloud(package.address.as_str()),
        checksum: package.hash()?.to_owned(),
    })
}
