//! `landfall admin-link`: the way in for whoever can reach the server's database.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use landfall_core::{Secret, settings::Settings};
use landfall_engine::Sessions;
use landfall_store::{Options, Store};

#[derive(clap::Args)]
pub struct LinkArgs {
    /// The server's config file.
    #[arg(long, value_name = "FILE")]
    config: Option<String>,
    /// The address that the link starts with.
    #[arg(long, value_name = "URL")]
    atlantis_url: Option<String>,
    /// The server's data directory.
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The server's database, if it is Postgres.
    #[arg(long, value_name = "SECRET")]
    database_url: Option<String>,
}

pub fn run(
    LinkArgs {
        config,
        atlantis_url,
        data_dir,
        database_url,
    }: LinkArgs,
) -> Result<ExitCode> {
    let flags = [
        ("config", config),
        ("atlantis-url", atlantis_url),
        ("data-dir", data_dir),
        ("database-url", database_url),
    ];
    let settings = crate::settings::load_some(flags)?;
    let Settings { server, store, .. } = &settings;
    let data_dir = server.data_dir.clone();
    let database_url = store.database_url.clone();
    ensure!(
        database_url.is_some() || data_dir.join("landfall.db").exists(),
        "{} holds no database: give the server's --config, --data-dir or --database-url",
        data_dir.display()
    );
    // Nothing is encrypted here, so any key will do.
    let encryption_keys = vec![Secret::new(landfall_store::new_token())];
    let options = Options {
        data_dir,
        database_url,
        encryption_keys,
        bucket: None,
        lease: store.lease,
        replica: None,
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        let store = Store::open(options)
            .await
            .context("cannot open the database")?;
        println!(
            "{}",
            landfall_web::admin_link(Sessions::new(&store, &settings), &server.atlantis_url)
                .await?
        );
        store.close().await;
        Ok(ExitCode::SUCCESS)
    })
}

/// What start-up says when nobody could sign in otherwise. The link itself stays out of the log, which many can read.
pub fn hint(settings: &Settings) -> Option<String> {
    let Settings {
        server,
        sign_in,
        web,
        store,
        ..
    } = settings;
    let place = if store.database_url.is_some() {
        ", with ATLANTIS_DATABASE_URL set"
    } else {
        ""
    };
    (sign_in.gh_oauth_client_id.is_none() && sign_in.oidc_issuer.is_none() && !web.web_basic_auth).then(|| {
        format!(
            "no way of signing in to the pages is set up. For a link that works once, run `landfall admin-link \
             --data-dir={} --atlantis-url={}` on this machine{place}",
            server.data_dir.display(),
            server.atlantis_url
        )
    })
}
