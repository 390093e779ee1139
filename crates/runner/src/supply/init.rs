//! `init`, with providers and modules from the stores.

use std::path::Path;

use landfall_toolchain::providers::Next;

use super::{Attempt, Call, Caller, Ended, Outlook, Supply};
use crate::{configuration::DATA_DIR, disk, lock, modules::Request};

/// A workflow may set it. The attempt's links would lead there, and not into the store.
const PLUGIN_CACHE: &str = "TF_PLUGIN_CACHE_DIR";
/// With another of these in its home, a run may get other code from the same address.
const ROUTES: [&str; 3] = [".gitconfig", ".config/git/config", ".ssh/config"];

impl Supply {
    pub async fn init(&self, call: Call<'_>, caller: &mut impl Caller) {
        // It finds all in place. The store would take that away for a moment, from under other commands.
        if self.is_initialised(call).await {
            caller.attempt(Attempt::default()).await;
            return;
        }
        lock(&self.initialised).remove(call.dir);
        let mut why_again = None;
        let ended = match self.init_from_store(call, caller, &mut why_again).await {
            Some(ended) => ended,
            None => {
                let project = self.project(call.dir, call.env);
                self.runner.providers.unlink_installed(project);
                caller
                    .attempt(Attempt {
                        why_again,
                        ..Attempt::default()
                    })
                    .await
            }
        };
        if ended == Ended::Succeeded {
            self.note_init(call.dir).await;
        }
    }

    async fn is_initialised(&self, call: Call<'_>) -> bool {
        let at_init = lock(&self.initialised).get(call.dir).cloned();
        let upgrades = call
            .flags("TF_CLI_ARGS_init")
            .iter()
            .any(|it| it.starts_with("upgrade"));
        let project = self.project(call.dir, call.env);
        at_init.is_some()
            && !upgrades
            && self.runner.providers.verified(project).len() == project.locked_versions().len()
            && self.configuration(call.dir).await.map(|it| it.digest()) == at_init
    }

    /// `None` when it is still to be run as it was written.
    async fn init_from_store(
        &self,
        call: Call<'_>,
        caller: &mut impl Caller,
        why_again: &mut Option<&'static str>,
    ) -> Option<Ended> {
        self.uses_store().then_some(())?;
        let first = self
            .runner
            .providers
            .init(self.project(call.dir, call.env), call.args);
        let mut next = self.unless_cancelled(first).await?;
        while let Next::Again(offer) = next {
            let is_trial = offer.offers_nothing();
            let attempt = Attempt {
                args: offer.args(),
                unset: Some(PLUGIN_CACHE),
                broker: None,
                outlook: if is_trial {
                    Outlook::Trial
                } else {
                    Outlook::MayBeRepeated
                },
                why_again: why_again.take(),
            };
            let ended = caller.attempt(attempt).await;
            let end = match &ended {
                Ended::Succeeded => offer.end(true, ""),
                Ended::Failed { output } => offer.end(false, output),
                Ended::Stopped => return Some(ended),
            };
            next = self.unless_cancelled(end).await?;
            if let Next::Done(packages) = next {
                lock(&self.held).extend(packages);
                return Some(ended);
            }
            *why_again =
                (!is_trial).then_some("The stored providers did not suffice, so init runs again.");
        }
        None
    }

    /// `dir` is as an `init` that has succeeded leaves it.
    pub async fn note_init(&self, dir: &Path) {
        self.hold_providers(dir);
        if self.uses_store()
            && let Some(configuration) = self.configuration(dir).await
        {
            lock(&self.initialised).insert(dir.to_owned(), configuration.digest());
        }
    }

    /// Puts in place the remote modules that this `init` would download. False if there were none to be had.
    pub async fn lay_modules(&self, call: Call<'_>) -> bool {
        let downloads_anyway = |flag: &String| {
            ["upgrade", "get=", "from-module"]
                .iter()
                .any(|name| flag.starts_with(name))
                && !["upgrade=false", "get=true"].contains(&flag.as_str())
        };
        let may_reroute = |name: &str| {
            ["GIT_", "SSH_", "XDG_"]
                .iter()
                .any(|start| name.starts_with(start))
                || ["HOME", "TF_CLI_CONFIG_FILE"].contains(&name)
        };
        if !self.runner.host.settings.module_store
            || call.env.contains_key("TF_DATA_DIR")
            || call
                .dir
                .join(DATA_DIR)
                .join("modules")
                .symlink_metadata()
                .is_ok()
            || call.flags("TF_CLI_ARGS_init").iter().any(downloads_anyway)
            || self.own_variables(call.env).any(may_reroute)
        {
            return false;
        }
        let request = Request {
            runner: &self.runner,
            around: &self.around,
            repo: self.scope.repo(),
            asked_at: self.asked_at,
            terraform: &self.terraform,
            distribution: self.release.distribution,
        };
        let lay = request.lay(call.dir, self.has_operators_routes());
        self.unless_cancelled(lay).await.unwrap_or(false)
    }

    async fn has_operators_routes(&self) -> bool {
        let Some((own, real)) = self.around.roots.home.clone().zip(self.runner.host.home()) else {
            return true;
        };
        let routes = |home: &Path| {
            // The rest of Terraform's configuration is credentials, and about providers.
            let registries = |name| {
                let text = disk::read_text(&home.join(name)).unwrap_or_default();
                let lines = text.lines().filter(|it| it.contains("modules.v1"));
                lines.collect::<String>()
            };
            (
                ROUTES.map(|name| disk::read(&home.join(name))),
                [".terraformrc", ".tofurc"].map(registries),
            )
        };
        let compare = self
            .around
            .policy
            .within(move || Ok(routes(&own) == routes(&real)));
        compare.await.unwrap_or(false)
    }
}
