//! Gives a run's Terraform commands the stores and the broker, whether a step or a script starts them. Whenever that
//! does not work out, the command runs as it was written.

mod brokered;
mod init;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::AtomicBool,
        atomic::{AtomicUsize, Ordering},
    },
    time::SystemTime,
};

pub use brokered::Brokered;
use landfall_core::{ProjectId, ScopeId, version::Release};
use landfall_toolchain::providers::{Package, Project};
use tokio_util::sync::CancellationToken;

use crate::{
    RunSpec, Runner,
    configuration::{Configuration, DATA_DIR},
    host::Env,
    lock,
    scripts::{command_vars, project_name},
    session::Surroundings,
    turns::Turns,
};

/// One run's.
pub struct Supply {
    runner: Runner,
    around: Surroundings,
    scope: ScopeId,
    project: ProjectId,
    asked_at: SystemTime,
    writes_state: bool,
    release: Release,
    pub terraform: PathBuf,
    command_vars: Env,
    /// Kept from eviction for as long as the run lasts.
    held: Mutex<Vec<Package>>,
    /// The configuration with which `init` has found each directory's lock file to fit. Terraform does not check that
    /// again for a provider that the broker serves.
    initialised: Mutex<HashMap<PathBuf, String>>,
    /// By directory, since a script may start several at once.
    pub inits: Turns<PathBuf>,
    needs_whole_schema: AtomicBool,
    /// By plan file.
    plan_dirs: Mutex<HashMap<PathBuf, PathBuf>>,
    /// How many plans programs have started.
    plan_count: AtomicUsize,
}

/// A Terraform command, as its caller has written it.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub dir: &'a Path,
    pub env: &'a Env,
    /// Those after the subcommand.
    pub args: &'a [String],
}

/// Starts one command, perhaps several times. The last attempt's output and status are the command's.
pub trait Caller: Send {
    fn attempt(&mut self, attempt: Attempt<'_>) -> impl Future<Output = Ended> + Send;
}

#[derive(Default)]
pub struct Attempt<'a> {
    /// They go first after the subcommand.
    pub args: Vec<String>,
    pub unset: Option<&'static str>,
    pub broker: Option<&'a landfall_broker::Session>,
    pub outlook: Outlook,
    /// Why the attempt before it does not count.
    pub why_again: Option<&'static str>,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub enum Outlook {
    #[default]
    Last,
    MayBeRepeated,
    /// It is made to learn what is missing, and its errors would only mislead.
    Trial,
}

#[derive(PartialEq)]
pub enum Ended {
    Succeeded,
    Failed {
        output: String,
    },
    /// By a signal, or it could not be started.
    Stopped,
}

impl Call<'_> {
    /// With those that `TF_CLI_ARGS` and `own_variable` add, and without the dashes.
    fn flags(&self, own_variable: &str) -> Vec<String> {
        let added = ["TF_CLI_ARGS", own_variable]
            .into_iter()
            .filter_map(|name| self.env.get(name));
        let words = added
            .flat_map(|text| shlex::Shlex::new(text))
            .chain(self.args.iter().cloned());
        words
            .filter_map(|word| Some(word.strip_prefix('-')?.trim_start_matches('-').to_owned()))
            .collect()
    }
}

impl Supply {
    pub fn new(
        runner: &Runner,
        spec: &RunSpec,
        around: Surroundings,
        (release, terraform): (Release, PathBuf),
    ) -> Self {
        Self {
            runner: runner.clone(),
            around,
            scope: spec.context.scope.id(),
            project: spec.project.clone(),
            asked_at: spec.asked_at,
            writes_state: spec.stage.writes_state(),
            release,
            terraform,
            command_vars: command_vars(&spec.context, project_name(&spec.project)),
            held: Mutex::default(),
            initialised: Mutex::default(),
            inits: Turns::default(),
            needs_whole_schema: AtomicBool::new(false),
            plan_dirs: Mutex::default(),
            plan_count: AtomicUsize::default(),
        }
    }

    /// The store touches nothing outside the one of the run's folders that holds `dir`.
    pub fn project<'a>(&'a self, dir: &'a Path, env: &'a Env) -> Project<'a> {
        let roots = &self.around.roots;
        let mut own = [&roots.tmp, &roots.home].into_iter().flatten();
        let root = own
            .find(|root| dir.starts_with(root))
            .or(roots.checkout.as_ref());
        Project {
            checkout: root.expect("a run has a checkout"),
            dir,
            env,
            release: &self.release,
            terraform: &self.terraform,
        }
    }

    /// Whether `dir`, which has no links in it, is in one of the run's folders.
    pub fn owns(&self, dir: &Path) -> bool {
        dir.starts_with(self.project(dir, &Env::new()).checkout)
    }

    pub fn cancel(&self) -> &CancellationToken {
        &self.around.cancel
    }

    fn uses_store(&self) -> bool {
        self.runner.host.settings.use_tf_plugin_cache
    }

    /// Keeps those of the lock file in `dir` from eviction.
    pub fn hold_providers(&self, dir: &Path) {
        let held = self.runner.providers.hold(self.project(dir, &Env::new()));
        lock(&self.held).extend(held);
    }

    /// Links those of the lock file in `dir` from the store, as far as it can get them.
    pub async fn link_locked(&self, dir: &Path, env: &Env) {
        if self.uses_store() {
            let linked = self.runner.providers.link_locked(self.project(dir, env));
            let linked = self.unless_cancelled(linked).await;
            lock(&self.held).extend(linked.into_iter().flatten());
        }
    }

    /// The names of the variables that the workflow or a script has set or taken away.
    fn own_variables<'a>(&'a self, env: &'a Env) -> impl Iterator<Item = &'a str> {
        let inherited = &self.around.env;
        let set = env.iter().filter(|(name, value)| {
            ![&self.command_vars, inherited]
                .iter()
                .any(|given| given.get(*name) == Some(value))
        });
        let unset = inherited
            .iter()
            .filter(|(name, _)| !env.contains_key(*name));
        set.chain(unset).map(|(name, _)| name.as_str())
    }

    async fn configuration(&self, dir: &Path) -> Option<Configuration> {
        let dir = dir.to_owned();
        let read = move || Ok(Configuration::read(&dir, &dir.join(DATA_DIR)));
        self.around.files.within(read).await.ok()?
    }

    /// Notes where a program has had the plan in a file made.
    pub fn note_plan(&self, call: Call<'_>) {
        self.plan_count.fetch_add(1, Ordering::Relaxed);
        let mut words = call.args.iter();
        while let Some(word) = words.next() {
            let file = match word.trim_start_matches('-') {
                "out" => words.next().map(String::as_str),
                flag => flag.strip_prefix("out="),
            };
            let makers = file.map(|file| (call.dir.join(file), call.dir.to_owned()));
            lock(&self.plan_dirs).extend(makers);
        }
    }

    /// Whether programs have started just one plan, and it is the one in this file.
    pub fn is_only_plan(&self, file: &Path) -> bool {
        self.plan_count.load(Ordering::Relaxed) == 1 && self.dir_of_plan(file).is_some()
    }

    /// Where the Terraform ran that a program has told to write this file.
    pub fn dir_of_plan(&self, file: &Path) -> Option<PathBuf> {
        lock(&self.plan_dirs).get(file).cloned()
    }

    /// After `None`, the next program to be started reports the cancellation.
    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.around.cancel.run_until_cancelled(work).await
    }
}
