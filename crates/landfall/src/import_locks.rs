//! `landfall import-locks`: a cut-over from Atlantis that drops no lock.

use std::process::ExitCode;

use anyhow::{Context, Result};
use landfall_core::{ProjectId, PullId, RepoId};
use landfall_model::locks::Claimant;
use serde::Deserialize;
use url::Url;

use crate::{
    connect,
    settings::{self, ServerArgs},
};

#[derive(clap::Args)]
pub struct ImportArgs {
    /// The address of the running Atlantis.
    #[arg(long, value_name = "URL")]
    from: Url,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    locks: Option<Vec<Lock>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Lock {
    name: String,
    project_name: String,
    project_repo: String,
    project_repo_path: String,
    workspace: String,
    user: String,
    #[serde(rename = "PullID")]
    pull: String,
    #[serde(rename = "PullURL")]
    pull_url: String,
}

impl Lock {
    fn claimant(&self) -> Result<Claimant> {
        let host = Url::parse(&self.pull_url)
            .ok()
            .and_then(|url| url.host_str().map(str::to_owned));
        let repo = RepoId {
            host: host.context("it belongs to no pull request")?,
            name: self.project_repo.parse()?,
        };
        let name = (!self.project_name.is_empty())
            .then(|| self.project_name.parse())
            .transpose()?;
        Ok(Claimant {
            scope: PullId {
                repo,
                number: self.pull.parse()?,
            }
            .into(),
            state: None,
            pull_url: self.pull_url.clone(),
            project: ProjectId {
                dir: self.project_repo_path.parse()?,
                workspace: self.workspace.parse()?,
                name,
            },
            user: self.user.clone(),
        })
    }
}

/// Can be run again: a lock that is there already stays as it is.
#[tokio::main(flavor = "current_thread")]
pub async fn run(args: ImportArgs) -> Result<ExitCode> {
    let settings = settings::load(args.server)?.settings;
    let forges = connect::forges(&settings)?;
    let store = connect::store(&settings, &settings::server_config(&settings)?, None).await?;
    let url = format!("{}/api/locks", args.from.as_str().trim_end_matches('/'));
    let client = landfall_https::client(landfall_https::proxied())?;
    let fetch = async {
        client
            .get(&url)
            .send()
            .await?
            .error_for_status()?
            .json::<Listing>()
            .await
    };
    let locks = fetch
        .await
        .context("cannot read Atlantis's locks")?
        .locks
        .unwrap_or_default();

    let mut failed = 0;
    for lock in &locks {
        let import = async {
            let claimant = lock.claimant()?;
            let host = &claimant.scope.repo().host;
            let forge = forges.iter().find(|forge| forge.host() == host);
            let forge = forge.context("this server has no credentials for its host")?;
            anyhow::Ok(
                match landfall_engine::import_lock(&store, forge.as_ref(), claimant).await? {
                    true => format!("held by #{}", lock.pull),
                    false => format!("left out, since #{} is closed", lock.pull),
                },
            )
        };
        let outcome = import.await.inspect_err(|_| failed += 1);
        println!(
            "{}: {}",
            lock.name,
            outcome.unwrap_or_else(|error| format!("NOT imported: {error:#}"))
        );
    }
    println!(
        "Read {} locks; {failed} could not be imported.",
        locks.len()
    );
    store.close().await;
    Ok(if failed == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
