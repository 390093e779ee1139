//! `landfall check`: what starting the server would find, without starting it.

pub mod differences;
mod permissions;
mod repository;
mod rules;
mod trust;

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, ensure};
use differences::SetUp;
use landfall_core::{
    RepoId,
    config::ServerConfig,
    settings::{Sandbox, Settings},
};
use landfall_report::Reporter;
use landfall_runner::Confinement;
use landfall_store::Store;
use landfall_toolchain::Toolchains;

use crate::{
    connect,
    settings::{self, ServerArgs},
};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// A checkout whose `atlantis.yaml` and projects are checked too.
    dir: Option<PathBuf>,
    /// The repository to try the permissions on, and the checkout's id in `repos.yaml`, as `host/owner/name`.
    /// Default: that of the checkout's `origin` remote.
    #[arg(long, value_name = "ID")]
    repo: Option<String>,
    /// The branch that its pull requests go into.
    #[arg(long, value_name = "NAME", default_value = "main")]
    base_branch: String,
    /// Leave out what needs the network: the code hosts, Postgres, the plan bucket and the release lists.
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    server: ServerArgs,
}

/// Prints each verdict as it is reached.
#[derive(Default)]
struct Verdicts {
    errors: Vec<String>,
}

impl Verdicts {
    /// The exit code still counts when the reader has gone, as under `| head`.
    fn line(&self, label: &str, text: impl Display) {
        let _ = writeln!(
            std::io::stdout(),
            "{label:<7}{}",
            text.to_string().replace('\n', "\n       ")
        );
    }

    fn note(&self, text: impl Display) {
        self.line("note", text);
    }

    /// Reports a failure, and is silent about a success.
    fn need<T>(&mut self, subject: &str, result: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        result
            .map_err(|error| {
                self.line("error", format!("{subject}: {:#}", error.into()));
                self.errors.push(subject.to_owned());
            })
            .ok()
    }

    fn test(&mut self, subject: &str, result: Result<impl Display, impl Into<anyhow::Error>>) {
        if let Some(found) = self.need(subject, result) {
            self.line("ok", format!("{subject}: {found}"));
        }
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(mut args: CheckArgs) -> anyhow::Result<ExitCode> {
    // `--automerge false` leaves its word in this place, and the server would have something to say about it.
    if let Some(word) = args
        .dir
        .take_if(|dir| matches!(dir.to_str(), Some("true" | "false")))
    {
        args.server.stray.push(word.display().to_string());
    }
    let mut verdicts = Verdicts::default();
    check(&args, &mut verdicts).await;
    // Their lines may have left the screen by now.
    let subjects = verdicts.errors.join("; ");
    match verdicts.errors.len() {
        0 => Ok(ExitCode::SUCCESS),
        1 => anyhow::bail!("1 check failed: {subjects}"),
        count => anyhow::bail!("{count} checks failed: {subjects}"),
    }
}

async fn check(args: &CheckArgs, verdicts: &mut Verdicts) -> Option<()> {
    let loaded = verdicts.need("Settings", settings::load(args.server.clone()))?;
    let settings = &loaded.settings;
    verdicts.line("ok", "Settings");
    loaded.notes.iter().for_each(|note| verdicts.note(note));
    let variables = loaded.secret_env_names.iter().filter(|name| {
        std::env::var_os(name).is_some() && !settings.runs.run_env_passthrough.contains(name)
    });
    let files = match settings.runs.sandbox {
        Sandbox::On => loaded.secret_files.as_slice(),
        _ => &[],
    };
    let withheld: Vec<_> = variables
        .cloned()
        .chain(files.iter().map(|file| file.display().to_string()))
        .collect();
    if !withheld.is_empty() {
        verdicts.note(format!("kept from runs: {}", withheld.join(", ")));
    }
    if let Some(confinement) =
        verdicts.need("Sandbox", Confinement::required(settings.runs.sandbox))
    {
        match confinement.gap() {
            Some(gap) => verdicts.note(gap),
            None => verdicts.line("ok", "Sandbox"),
        }
    }

    let config = verdicts.need("Repository rules", settings::server_config(settings));
    if let Some(config) = &config {
        verdicts.line("ok", "Repository rules");
        config.notes.iter().for_each(|note| verdicts.note(note));
        if settings.pulls.enable_policy_checks {
            verdicts.test("Policies", policies(config));
        }
    }
    verdicts.test(
        "Comments",
        Reporter::new(settings).map(|_| "the templates and the language file can be used"),
    );
    verdicts.test("Data directory", data_dir(settings));
    let forges = verdicts
        .need("Code hosts", connect::forges(settings))
        .unwrap_or_default();
    if let Some((chain, key)) = settings
        .server
        .ssl_cert_file
        .clone()
        .zip(settings.server.ssl_key_file.clone())
    {
        verdicts.test(
            "TLS",
            landfall_web::tls_acceptor(chain, key)
                .map(|_| "the certificate and its key can be used"),
        );
    }

    // Offline, a version that is not installed may still be downloaded later, so nothing can be said about it.
    let toolchains = (!args.offline || !settings.terraform.tf_download)
        .then(|| Toolchains::new(&settings.server.data_dir, &settings.terraform));
    if let Some(toolchains) = &toolchains {
        verdicts.test("Default version", toolchains.check_default().await);
    }
    let mut signed_in = Vec::new();
    if args.offline {
        verdicts.note("what needs the network was not tried (--offline)");
    } else {
        for forge in forges {
            let login = forge.check().await;
            signed_in.extend(login.is_ok().then(|| Arc::clone(&forge)));
            verdicts.test(
                forge.capabilities().name,
                login.map(|login| format!("signed in as {login}")),
            );
        }
        storage(settings, config.as_ref(), verdicts).await;
    }

    let config = config?;
    let checkout = match &args.dir {
        Some(dir) => Some(
            repository::check(dir, args, settings, &config, toolchains.as_ref(), verdicts).await?,
        ),
        None => None,
    };
    let set_up = SetUp {
        settings,
        config: &config,
        checkout: checkout.as_ref(),
    };
    let named = match (&checkout, &args.repo) {
        (Some(checkout), _) => Some(checkout.repo.clone()),
        (None, Some(id)) => Some(verdicts.need("Repository", repository::named(id))?),
        (None, None) => None,
    };
    warn_of_waivers(&set_up, named.as_ref(), verdicts);
    for forge in signed_in {
        permissions::check(&*forge, named.as_ref(), &set_up, verdicts).await;
    }
    let trust = trust::describe(&set_up, named.as_ref());
    if !trust.is_empty() && !settings.server.atlantis_url.starts_with("https://") {
        verdicts.note("clouds trust only an issuer that they can reach over HTTPS, and --atlantis-url is none");
    }
    let _ = writeln!(
        std::io::stdout(),
        "{trust}\n{}",
        differences::describe(&set_up)
    );
    Some(())
}

fn warn_of_waivers(set_up: &SetUp, named: Option<&RepoId>, verdicts: &Verdicts) {
    let repos = named.map_or_else(|| set_up.config.named_repos(), |it| vec![it.clone()]);
    let projects = set_up.checkout.map(|it| it.projects.as_slice());
    for repo in BTreeSet::from_iter(repos) {
        for warning in rules::waivers(&set_up.config.rules(&repo, false), projects) {
            verdicts.line("warn", format!("{repo}: {warning}"));
        }
    }
}

async fn storage(settings: &Settings, config: Option<&ServerConfig>, verdicts: &mut Verdicts) {
    if settings.store.enable_external_stores
        && let Some(config) = config
    {
        verdicts.test(
            "Plan bucket",
            connect::bucket(settings, config)
                .await
                .map(|_| "it answers"),
        );
    }
    if let Some(url) = &settings.store.database_url {
        verdicts.test(
            "Database",
            Store::probe(url).await.map(|()| "Postgres answers"),
        );
    }
}

fn policies(config: &ServerConfig) -> anyhow::Result<String> {
    let sets = &config.policies.sets;
    // A relative path is looked for in each project, and a custom check has none.
    for set in sets.iter().filter(|set| set.path.starts_with('/')) {
        ensure!(
            Path::new(&set.path).exists(),
            "the set {:?} names {}, which does not exist",
            set.name,
            set.path
        );
    }
    Ok(format!("{} configured", sets.len()))
}

/// Tries the nearest directory that exists, so that the check creates nothing.
fn data_dir(settings: &Settings) -> anyhow::Result<impl Display> {
    let dir = &settings.server.data_dir;
    let existing = dir
        .ancestors()
        .find(|ancestor| ancestor.exists())
        .unwrap_or(dir);
    tempfile::tempfile_in(existing)
        .with_context(|| format!("cannot write in {}", existing.display()))?;
    if settings.store.database_url.is_none() {
        landfall_store::refuse_network_filesystem(existing)?;
    }
    Ok(dir.display())
}

/// The rules of one entry, whose `keys` begin on line 3, and a project in each directory.
#[cfg(test)]
fn example(
    keys: &str,
    dirs: &[&str],
) -> (
    landfall_core::config::RepoRules,
    Vec<landfall_core::Project>,
) {
    let config = ServerConfig::parse(&format!("repos:\n- id: /.*/\n{keys}"), "repos.yaml").unwrap();
    let rules = config.rules(&"github.com/acme/infra".parse().unwrap(), false);
    let catalog =
        landfall_core::config::Catalog::new(&rules, None, "main", Default::default(), &[]).unwrap();
    let project = |dir: &&str| catalog.unlisted(dir.parse().unwrap(), Default::default());
    (rules, dirs.iter().map(project).collect())
}
