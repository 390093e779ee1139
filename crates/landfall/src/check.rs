//! `landfall check`: what starting the server would find, without starting it.

use std::process::ExitCode;

use crate::settings::{self, ServerArgs};

#[derive(clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: CheckArgs) -> anyhow::Result<ExitCode> {
    let loaded = settings::load(args.server)?;
    let config = settings::server_config(&loaded.settings)?;
    for note in loaded.notes.iter().chain(&config.notes) {
        println!("note: {note}");
    }
    println!("Runs will not see {} variables and {} files.", loaded.secret_env_names.len(), loaded.secret_files.len());
    Ok(ExitCode::SUCCESS)
}
