//! `landfall admin-link`: the way in for whoever can reach the server's database.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use landfall_core::{Secret, settings::Settings};
use landfall_store::{Options, Store};

#[derive(clap::Args)]
pub struct LinkArgs {
    /// The address that the link starts with.
    #[arg(long, value_name = "URL", env = "ATLANTIS_ATLANTIS_URL", default_value = "http://localhost:4141")]
    atlantis_url: url::Url,
    /// The server's data directory. Default: `~/.atlantis`.
    #[arg(long, value_name = "DIR", env = "ATLANTIS_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// The server's database, if it is Postgres.
    #[arg(long, value_name = "SECRET", env = "ATLANTIS_DATABASE_URL", hide_env_values = true)]
    database_url: Option<Secret>,
}

pub fn run(args: LinkArgs) -> Result<ExitCode> {
    let data_dir = args.data_dir.or_else(|| Some(std::env::home_dir()?.join(".atlantis"))).unwrap_or_default();
    ensure!(
        args.database_url.is_some() || data_dir.join("landfall.db").exists(),
        "{} holds no database: give the server's --data-dir or --database-url",
        data_dir.display()
    );
    // Nothing is encrypted here, so any key will do.
    let encryption_keys = vec![Secret::new(landfall_store::new_token())];
    let options = Options { data_dir, database_url: args.database_url, encryption_keys, bucket: None };
    tokio::runtime::Runtime::new()?.block_on(async {
        let store = Store::open(options).await.context("cannot open the database")?;
        println!("{}", landfall_web::admin_link(&store, args.atlantis_url.as_str()).await?);
        store.close().await;
        Ok(ExitCode::SUCCESS)
    })
}

/// What start-up says when nobody could sign in otherwise. The link itself stays out of the log, which many can read.
pub fn hint(settings: &Settings) -> Option<String> {
    let Settings { server, sign_in, web, store, .. } = settings;
    let place = if store.database_url.is_some() { ", with ATLANTIS_DATABASE_URL set" } else { "" };
    (sign_in.gh_oauth_client_id.is_none() && sign_in.oidc_issuer.is_none() && !web.web_basic_auth).then(|| {
        format!(
            "no way of signing in to the pages is set up. For a link that works once, run `landfall admin-link \
             --data-dir={} --atlantis-url={}` on this machine{place}",
            server.data_dir.display(),
            server.atlantis_url
        )
    })
}
