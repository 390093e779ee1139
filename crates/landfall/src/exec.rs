//! `landfall exec`: the current directory's own Terraform, chosen as the server would choose it.

use std::{
    env,
    ffi::OsString,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use landfall_core::{Project, Workspace, version::Choice};
use landfall_toolchain::Progress;

use crate::workdir::{ToolArgs, Workdir};

#[derive(clap::Args)]
pub struct ExecArgs {
    /// Terraform's own arguments, such as `plan -out=tfplan`.
    #[arg(required = true, trailing_var_arg = true, value_name = "ARGS")]
    args: Vec<OsString>,
    #[command(flatten)]
    tools: ToolArgs,
}

/// Returns only on failure: Terraform takes this process's place, so signals and the exit status are its own.
pub fn run(args: &ExecArgs) -> anyhow::Result<ExitCode> {
    let options = args
        .args
        .iter()
        .map_while(|arg| arg.to_str().filter(|arg| arg.starts_with('-')));
    let dir = options
        .filter_map(|option| option.strip_prefix("-chdir="))
        .last()
        .unwrap_or(".");
    let workdir = Workdir::open(Path::new(dir), &args.tools.terraform, None)?;
    let request = workdir.index.version(&project(&workdir));

    let toolchains = args.tools.toolchains()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let Choice { release, why } = runtime.block_on(toolchains.choose(&request))?;
    eprintln!("Using {release}: {}", why.replace(char::is_control, " "));
    // Drawn only once there is progress, and only on a terminal.
    let style = ProgressStyle::with_template("Downloading {wide_bar} {bytes}/{total_bytes}")?;
    let bar = ProgressBar::no_length().with_style(style);
    let draw = |Progress { received, total }| {
        bar.set_length(total.unwrap_or(received));
        bar.set_position(received);
    };
    let installed = runtime.block_on(toolchains.install_with_progress(&release, &draw));
    bar.finish_and_clear();
    let binary = installed?;
    Err(Command::new(&binary).args(&args.args).exec())
        .with_context(|| format!("cannot run {}", binary.display()))
}

/// Several projects may share the directory. `TF_WORKSPACE` then picks one, or else the default workspace does.
fn project(workdir: &Workdir) -> Project {
    let workspace: Workspace = env::var("TF_WORKSPACE")
        .ok()
        .and_then(|name| name.parse().ok())
        .unwrap_or_default();
    let here = workdir
        .catalog
        .configured()
        .iter()
        .filter(|project| project.id.dir == workdir.dir);
    match here.min_by_key(|project| project.id.workspace != workspace) {
        Some(project) => project.clone(),
        None => workdir.catalog.unlisted(workdir.dir.clone(), workspace),
    }
}
